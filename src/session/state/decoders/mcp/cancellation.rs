//! Decides which call a client's cancellation is for. Clients number their requests alike, so its id is not enough.

use std::time::Duration;

use crate::engine::{AbandonReason, Call, CallEvent, Callers, Relation};
use crate::protocol::jsonrpc::AttemptRef;
use crate::session::state::callers::relation;
use crate::session::state::context::Context;

/// How long after an answer a cancellation may still arrive that was sent before the client had read it.
const CROSSING_WINDOW: Duration = Duration::from_secs(2);

/// Adjusts an event that a `sender`'s cancellation caused, by whether that sender is the call's caller. Any other event
/// passes unchanged.
pub(super) fn for_caller(call: &Call, sender: &Callers, event: CallEvent) -> Option<CallEvent> {
    if !matches!(event, CallEvent::Abandoned { .. } | CallEvent::CancelRequested { .. } | CallEvent::ClientMayHaveLeft)
    {
        return Some(event);
    }
    match relation(&call.callers, sender) {
        Relation::Same => Some(event),
        Relation::Unknown => Some(CallEvent::ClientMayHaveLeft),
        Relation::Different => None,
    }
}

/// Applies a cancellation without a session, which ends a request only if no other can be meant. `answered` has the
/// latest first.
pub(super) fn apply_shared(context: &mut Context<'_>, open: &[AttemptRef], answered: &[AttemptRef]) {
    let may_have_crossed = |candidate: &&AttemptRef| {
        let attempt = context.calls[candidate.call].attempts.get(candidate.attempt);
        attempt
            .and_then(|attempt| attempt.answered_at())
            .is_some_and(|at| context.now.steady.since(at) < CROSSING_WINDOW)
    };
    let mut candidates: Vec<AttemptRef> =
        open.iter().chain(answered.iter().filter(may_have_crossed)).copied().collect();
    if candidates.is_empty() {
        candidates.extend(answered.first());
    }
    if let [AttemptRef { call, attempt }] = candidates[..] {
        context.emit(call, CallEvent::Abandoned { attempt, why: AbandonReason::Quit });
        if !open.is_empty() {
            context.emit(call, CallEvent::CancelRequested { attempt });
        }
        return;
    }
    for candidate in candidates {
        context.emit(candidate.call, CallEvent::ClientMayHaveLeft);
    }
}
