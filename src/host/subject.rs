//! Notices that a login or a token helper now gives another subject than a call was sent as.
//!
//! The config stays the same then, so the call's recorded [`crate::call::Caller`] does not show it.

use reqwest::header::HeaderMap;

use super::job::Job;
use super::{Connection, Desk, Error};
use crate::call::{Attempt, Call};
use crate::config::{Endpoint, Peer};
use crate::journal::{self, Credential, Event, Unsent};
use crate::oauth;
use crate::session::Session;
use crate::text::fit;

/// Why a request with these headers would not be in the name of a call's own caller, if that is known.
pub(super) fn mismatch(session: &Session, call: &Call, headers: &HeaderMap) -> Result<Option<String>, journal::Error> {
    // The user may well log in as somebody else after a refusal.
    if call.attempts.iter().all(Attempt::is_void) {
        return Ok(None);
    }
    let Some(then) = session.identities(call)?.pop() else { return Ok(None) };
    let is_other = match oauth::identity(headers) {
        Some(now) => {
            let are_jwts = then.credential == Credential::Jwt && now.credential == Credential::Jwt;
            are_jwts && then.subject.is_some() && now.subject.is_some() && then.subject != now.subject
        }
        // A tap of format 1 recorded no caller, and only this shows that its client had a credential.
        None => session.fold.is_tap && call.callers.is_empty() && then.credential != Credential::Sigv4,
    };
    Ok(is_other.then(|| format!("it was sent in another name ({}); log in as that", fit(&then.summary(), 200))))
}

impl Connection {
    /// The same for this connection's requests, once its token has been loaded. A tap chooses its caller by itself.
    pub(super) fn subject_mismatch(&self, session: &Session, call: &Call) -> Result<Option<String>, journal::Error> {
        let Endpoint::Http { headers, .. } = &self.address.endpoint else { return Ok(None) };
        if self.is_lent() {
            return Ok(None);
        }
        let mut headers = headers.clone();
        self.credentials.add_token(&mut headers);
        mismatch(session, call, &headers)
    }
}

impl Job {
    pub(super) fn subject_mismatch(&self) -> Result<Option<String>, journal::Error> {
        self.connection.subject_mismatch(&self.recorder.session(), &self.recorder.call(self.number))
    }

    /// Records an attempt that was not sent, if it would be sent as another subject. Returns whether it did.
    pub(super) fn refuse_other_subject(&self) -> Result<bool, journal::Error> {
        let Some(reason) = self.subject_mismatch()? else { return Ok(false) };
        self.recorder.record(Event::Unsent(Unsent { call: self.id, attempt: None, reason, again_ms: None }))?;
        Ok(true)
    }
}

impl Desk {
    /// The same for a new use of a call's key. The token is loaded only if the call had a subject to compare it with.
    pub(super) async fn subject_mismatch(
        &self,
        session: &Session,
        call: &Call,
        peer: &Peer,
    ) -> Result<Option<String>, Error> {
        let has_subject = session.identities(call)?.last().is_some_and(|then| then.credential == Credential::Jwt);
        if !has_subject {
            return Ok(None);
        }
        let connection = self.own()?.connection(peer.clone())?;
        // Without a token nothing can be sent, and the stored outcome is all that there is to give.
        _ = connection.credentials.prepare().await;
        Ok(connection.subject_mismatch(session, call)?)
    }
}
