//! Keeps the runtime from going on with a call as another caller.
//!
//! A call's recorded [`crate::engine::Caller`] covers the peer's config. A login or a token helper can give another
//! subject while the config stays the same, so the token is compared too.

use reqwest::header::HeaderMap;

use super::CallDriver;
use crate::config::{Endpoint, Peer};
use crate::engine::{Attempt, Call};
use crate::journal::{self, Credential};
use crate::net::oauth;
use crate::runtime::operator::resolve_peer::{is_own_caller, with_tapped_environment};
use crate::runtime::{CallerHasher, Connection, Error, Runtime};
use crate::session::{CallLocator, Session};
use crate::util::commands;
use crate::util::text::truncate;

/// Why a request with these headers would not be in the name of a call's own caller, if that is known.
pub fn mismatch(session: &Session, call: &Call, headers: &HeaderMap) -> Result<Option<String>, journal::Error> {
    // The user may well log in as somebody else after a refusal.
    if call.attempts.iter().all(Attempt::never_ran) {
        return Ok(None);
    }
    let Some(then) = session.identities(call)?.pop() else { return Ok(None) };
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

impl Connection {
    /// The same for this connection's requests, once its token has been loaded. A tap chooses its caller by itself.
    pub fn subject_mismatch(&self, session: &Session, call: &Call) -> Result<Option<String>, journal::Error> {
        let Endpoint::Http { headers, .. } = &self.address.endpoint else { return Ok(None) };
        if self.is_borrowed() {
            return Ok(None);
        }
        let mut headers = headers.clone();
        self.credentials.add_token(&mut headers);
        mismatch(session, call, &headers)
    }
}

impl CallDriver {
    pub fn subject_mismatch(&self) -> Result<Option<String>, journal::Error> {
        self.connection.subject_mismatch(&self.recorder.session(), &self.call())
    }

    /// Records an attempt that was not sent, if it would be sent as another subject. Returns whether it did.
    pub fn refuse_other_subject(&self) -> Result<bool, journal::Error> {
        let Some(reason) = self.subject_mismatch()? else { return Ok(false) };
        self.record_unsent(reason)?;
        Ok(true)
    }
}

impl Runtime {
    /// Refuses to go on from a recorded call through its own peer, if that peer is now another caller.
    pub async fn check_caller(&self, handle: &CallLocator, peer: &Peer) -> Result<(), Error> {
        let session = Session::load(&self.store.relocate(handle.clone()).path)?;
        let identity = peer.address()?.identity;
        let Some(call) = session.call(handle.call).filter(|call| call.target.identity == identity) else {
            return Ok(());
        };
        match self.caller_mismatch(&session, call, peer).await? {
            Some(problem) => Err(Error::Refused(format!("call {} may be another account's: {problem}", call.id))),
            None => Ok(()),
        }
    }

    /// Why a peer is not a call's own caller, by its config or by the subject of its token.
    pub async fn caller_mismatch(&self, session: &Session, call: &Call, peer: &Peer) -> Result<Option<String>, Error> {
        let peer = with_tapped_environment(&self.source, session, peer.clone(), false)?;
        if !is_own_caller(call, &CallerHasher::new(&self.store.home).of_peer(&peer, &peer.address()?)) {
            return Ok(Some(format!(
                "it was made with other credentials or variables.\n\
                 If the account is the same, say so with `indoubt verify {} {}`.",
                call.id,
                commands::option("--against", &peer.name)
            )));
        }
        // The token is loaded only if there is a subject to compare it with.
        if session.identities(call)?.last().is_none_or(|then| then.credential != Credential::Jwt) {
            return Ok(None);
        }
        let connection = self.own_session()?.connection(peer)?;
        // Without a token nothing can be sent, and a stored outcome is all that there is to give.
        _ = connection.credentials.prepare().await;
        Ok(connection.subject_mismatch(session, call)?)
    }
}
