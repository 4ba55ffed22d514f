//! How long a client waited for an outcome, which is all that shows of a client that gives up silently.

use super::BATCH_GAP;
use crate::engine::{Call, FaultEffect, Time};

/// A quick test that a write passes if its answer took so long that its client may have sent another in its place.
pub fn is_slow_write(call: &Call) -> bool {
    let rules = &call.rules;
    let patience = match rules.silent_timeout(call.kind()) {
        Some(timeout) => Some(timeout.min(BATCH_GAP)),
        None => rules.client_moves_on_after,
    };
    let wait = latest_wait(call).and_then(|(since, until)| Some(until?.since(since)));
    wait.zip(patience).is_some_and(|(wait, patience)| wait > patience) && call.is_write()
}

/// Whether a stated `client_timeout` had run out on a call by this time, on the steady clock.
pub fn has_client_timed_out(call: &Call, time: Time) -> bool {
    // A client that is known to cancel would have said so, and a script waits for as long as the answer takes.
    let timeout = call.rules.client_timeout.filter(|_| !call.rules.client_cancels && !call.is_piped());
    timeout.is_some_and(|timeout| {
        let wait = latest_wait(&call.as_of(time));
        wait.is_some_and(|(since, until)| until.unwrap_or(time).min(time).since(since) > timeout)
    })
}

/// When the client last asked for a call, and when its answer came.
fn latest_wait(call: &Call) -> Option<(Time, Option<Time>)> {
    let (since, answered_at) = match call.client_requests().last() {
        Some(request) => (request.received_at, request.response.map(|(at, _)| at)),
        None => {
            let attempt = call.attempts.iter().rfind(|attempt| attempt.is_from_client)?;
            (call.last_requested_at(), attempt.answered_at())
        }
    };
    let delay = call.faults().last().filter(|fault| fault.effect == FaultEffect::Delay && fault.at >= since);
    Some((since, delay.map_or(answered_at, |fault| fault.released)))
}
