//! Keeps the challenges that a client has been given in the index, where any guard of the peer finds them.

use super::Guard;
use super::request::GuardedRequest;
use crate::engine::CallId;
use crate::engine::retry::is_challenge_in_time;
use crate::runtime::Error;
use crate::session::LockedWrites;
use crate::tap::session::TapSession;

/// Notes a challenge `about` some earlier calls, which is about to be given to the client.
///
/// A challenge that comes so late that the client may have given up on it clears nothing.
pub async fn record(
    guard: &Guard,
    session: &TapSession,
    request: &GuardedRequest<'_>,
    about: &[CallId],
) -> Result<(), Error> {
    let (pending, fingerprint) = (request.pending, request.challenge_fingerprint());
    let is_in_time = is_challenge_in_time(&request.rules.rules, request.call_kind(), pending.received_at.elapsed());
    if about.is_empty() || pending.has_left() || pending.may_have_left.get() {
        return Ok(());
    }
    if !is_in_time {
        guard.late_challenges.add(fingerprint);
        return Ok(());
    }
    guard.late_challenges.remove(fingerprint);
    let add = |mut writes: LockedWrites<'_>| {
        Ok(writes.add_challenge(
            fingerprint,
            &request.connection.caller(),
            about,
            session.recorder.now().wall,
            Some(session.recorder.session().id()),
        )?)
    };
    let added = guard.writes.with_lock(&session.recorder, session.address.identity, || pending.has_left(), add).await?;
    pending.challenge.set(added.map(|id| (id, fingerprint)));
    Ok(())
}
