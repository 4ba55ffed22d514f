//! Keeps the challenges that a client has been given in the index, where any guard of the peer finds them.

use std::time::Duration;

use super::Guard;
use super::request::GuardedRequest;
use crate::engine::CallId;
use crate::runtime::Error;
use crate::session::LockedWrites;
use crate::tap::session::TapSession;

/// How long a challenge is held back, so that an equal request that was sent alongside cannot pass as its answer.
pub const BATCH_WINDOW: Duration = Duration::from_millis(200);

/// Notes a challenge `about` some earlier calls, which is about to be given to the client.
///
/// A challenge that comes so late that the client may have given up on it clears nothing.
pub async fn record(
    guard: &Guard,
    session: &TapSession,
    request: &GuardedRequest<'_>,
    about: &[CallId],
) -> Result<(), Error> {
    let pending = request.pending;
    let limit = request.rules.rules.silent_timeout(request.call_kind());
    let is_late = limit.is_some_and(|limit| pending.received_at.elapsed() > limit.max(2 * BATCH_WINDOW));
    if about.is_empty() || is_late || pending.may_have_left.get() {
        return Ok(());
    }
    let add = |mut writes: LockedWrites<'_>| {
        Ok(writes.add_challenge(
            request.fingerprint,
            &request.connection.caller(),
            about,
            session.recorder.now().wall,
        )?)
    };
    let added = guard.writes.with_lock(&session.recorder, session.address.identity, || pending.has_left(), add).await?;
    pending.challenge.set(added);
    Ok(())
}
