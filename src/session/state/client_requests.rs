//! Applies a guard's records of its client's requests.

use std::time::Duration;

use super::context::Context;
use super::takeover;
use crate::engine::guard::RetryTerms;
use crate::engine::{CallEvent, CallId, CallIndex};
use crate::journal::{ClientRequestRecord, ClientRequestStep};

pub(super) fn apply(context: &mut Context<'_>, record: ClientRequestRecord) {
    let ClientRequestRecord { call: id, visit: request, step } = record;
    let event = match step {
        ClientRequestStep::Came { may_pose, waited_ms, key, same_key, on_doubt } => {
            let activated = takeover::activate(context, |copy| copy.id == id);
            let Some(index) = activated.or_else(|| context.calls.index_of(id)) else { return };
            let call = &context.calls[index];
            if call.client_requests().is_empty() && call.generation == 0 {
                context.add_retry_candidate(index, call.request);
            }
            absorb_stopped_requests(context, index);
            // A script may have closed its input before the guard found the request's call.
            let received_at = context.now.steady - Duration::from_millis(waited_ms);
            if context.hang_up.is_some_and(|(at, hang_up)| hang_up.still_awaits(at.since(received_at))) {
                context.apply_to_call(index, CallEvent::Piped(true));
            }
            let terms = RetryTerms { can_reuse_result: may_pose, has_same_key: same_key, on_doubt };
            CallEvent::ClientRequested { terms, key, waited: Duration::from_millis(waited_ms) }
        }
        ClientRequestStep::MayHaveLeft => CallEvent::ClientMayHaveLeft,
        ClientRequestStep::Ordered => CallEvent::RunStartedFor { request },
        ClientRequestStep::Left { aborts } => CallEvent::ClientLeft { request, aborts },
        ClientRequestStep::Told(response) => CallEvent::Responded { request, response },
        ClientRequestStep::Delivered => CallEvent::Delivered { request },
    };
    context.emit_by_id(id, event);
}

/// A client is told of the operator's edit, so its retry may have either the old or the new arguments.
pub(super) fn allow_retry_of_edit(context: &mut Context<'_>, id: CallId) {
    if let Some(index) = context.calls.index_of(id)
        && !context.calls[index].client_requests().is_empty()
    {
        context.add_retry_candidate(index, context.calls[index].request);
    }
}

/// When a request reaches the guard, its call takes over the faults of the equal requests that were stopped.
fn absorb_stopped_requests(context: &mut Context<'_>, call: CallIndex) {
    let Some(stopped) = context.retries.stopped_before_guard.remove(&context.calls[call].request) else { return };
    for fault in context.calls[stopped].faults().to_vec() {
        context.apply_to_call(call, CallEvent::Faulted(fault.first_event()));
    }
    context.apply_to_call(stopped, CallEvent::Moved);
}
