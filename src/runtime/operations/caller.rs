//! Checks that a peer, as it is configured now, is the caller of a recorded call.

use crate::config::Peer;
use crate::engine::Call;
use crate::journal::Credential;
use crate::runtime::api::Runtime;
use crate::runtime::error::Error;
use crate::runtime::operator::resolve_peer::{OnDifference, is_own_caller, with_tapped_environment};
use crate::runtime::peer::caller::CallerHasher;
use crate::session::{CallLocator, Session, identities};
use crate::util::commands;

/// Refuses to go on from a recorded call through its own peer, if that peer is now another caller.
pub async fn check_caller(runtime: &Runtime, handle: &CallLocator, peer: &Peer) -> Result<(), Error> {
    let session = Session::load(&runtime.store.relocate(handle.clone()).path)?;
    let identity = peer.address()?.identity;
    let Some(call) = session.call(handle.call).filter(|call| call.target.identity == identity) else {
        return Ok(());
    };
    match caller_mismatch(runtime, &session, call, peer).await? {
        Some(problem) => Err(Error::Refused(format!("call {} may be another account's: {problem}", call.id))),
        None => Ok(()),
    }
}

/// Why a peer is not a call's own caller, by its config or by the subject of its token.
pub async fn caller_mismatch(
    runtime: &Runtime,
    session: &Session,
    call: &Call,
    peer: &Peer,
) -> Result<Option<String>, Error> {
    let peer = with_tapped_environment(&runtime.loader, session, peer.clone(), OnDifference::Refuse)?;
    if !is_own_caller(call, &CallerHasher::new(&runtime.store.home).of_peer(&peer, &peer.address()?)) {
        return Ok(Some(format!(
            "it was made with other credentials or variables.\n\
             If the account is the same, say so with `indoubt verify {} {}`.",
            call.id,
            commands::option("--against", &peer.name)
        )));
    }
    // The token is loaded only if there is a subject to compare it with.
    if identities(session, call)?.last().is_none_or(|then| then.credential != Credential::Jwt) {
        return Ok(None);
    }
    let connection = runtime.own_session()?.connection(peer)?;
    // Without a token nothing can be sent, and a stored outcome is all that there is to give.
    _ = connection.credentials.prepare().await;
    Ok(connection.subject_mismatch(session, call)?)
}
