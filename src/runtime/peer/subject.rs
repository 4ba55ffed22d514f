//! Keeps the runtime from going on with a call as another caller.
//!
//! A call's recorded [`crate::engine::Caller`] covers the peer's config. A login or a token helper can give another
//! subject while the config stays the same, so the token is compared too.

use reqwest::header::HeaderMap;

use crate::engine::{Attempt, Call};
use crate::journal::{self, Credential};
use crate::net::oauth;
use crate::session::{Session, identities};
use crate::util::text::truncate;

/// Why a request with these headers would not be in the name of a call's own caller, if that is known.
pub fn mismatch(session: &Session, call: &Call, headers: &HeaderMap) -> Result<Option<String>, journal::Error> {
    // The user may well log in as somebody else after a refusal.
    if call.attempts.iter().all(Attempt::never_ran) {
        return Ok(None);
    }
    let Some(then) = identities(session, call)?.pop() else { return Ok(None) };
    let is_other = match oauth::identity(headers) {
        Some(now) => {
            let are_jwts = then.credential == Credential::Jwt && now.credential == Credential::Jwt;
            are_jwts && then.subject.is_some() && now.subject.is_some() && then.subject != now.subject
        }
        // A tap of format 1 recorded no caller, and only this shows that its client had a credential.
        None => session.state.is_tap && call.callers.is_empty() && then.credential != Credential::Sigv4,
    };
    Ok(is_other.then(|| format!("it was sent in another name ({}); log in as that", truncate(&then.summary(), 200))))
}
