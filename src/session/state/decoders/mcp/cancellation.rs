//! Decides which call a client's cancellation is for. Clients number their requests alike, so its id is not enough.

use std::time::Duration;

use crate::engine::retry::MissedResult;
use crate::engine::{AbandonReason, Call, CallEvent, Callers, FaultSite, Relation};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::{CancelHabits, CancelReason};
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

/// What a cancellation shows of an attempt that has been answered, if anything.
pub(super) fn after_answer(context: &Context<'_>, cancelled: AttemptRef, reason: CancelReason) -> Option<CallEvent> {
    let call = &context.calls[cancelled.call];
    let quit = CallEvent::Abandoned { attempt: cancelled.attempt, why: AbandonReason::Quit };
    // An evicted call has no attempts, and the event has to show that it was still needed.
    let Some(attempt) = call.attempts.get(cancelled.attempt) else {
        return (!CancelHabits::of(&call.rules).cancels_after_answer || reason == CancelReason::Timeout)
            .then_some(quit);
    };
    let site = FaultSite::Attempt(cancelled.attempt);
    let Some(answered_at) = attempt.answered_at().filter(|_| !call.is_answer_withheld(site)) else { return Some(quit) };
    let released_at = call.faults().iter().rfind(|fault| fault.target == site).and_then(|fault| fault.released);
    let now = context.now.steady;
    let since_answer = now.since(released_at.unwrap_or(answered_at));
    Some(match CancelHabits::of(&call.rules).after_answer(reason, now.since(attempt.started.steady), since_answer)? {
        MissedResult::Certainly => quit,
        MissedResult::Possibly => CallEvent::ClientMayHaveLeft,
    })
}

/// Applies a cancellation without a session, which ends a request only if no other can be meant. `answered` has the
/// latest first.
pub(super) fn apply_shared(
    context: &mut Context<'_>,
    open: &[AttemptRef],
    answered: &[AttemptRef],
    reason: CancelReason,
) {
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
    if let ([AttemptRef { call, attempt }], [_]) = (open, &candidates[..]) {
        context.emit(*call, CallEvent::Abandoned { attempt: *attempt, why: AbandonReason::Quit });
        context.emit(*call, CallEvent::CancelRequested { attempt: *attempt });
        return;
    }
    let is_ambiguous = candidates.len() > 1;
    for candidate in candidates {
        let event = if open.contains(&candidate) {
            Some(CallEvent::ClientMayHaveLeft)
        } else {
            after_answer(context, candidate, reason)
        };
        if let Some(event) = event {
            context.emit(candidate.call, if is_ambiguous { CallEvent::ClientMayHaveLeft } else { event });
        }
    }
}
