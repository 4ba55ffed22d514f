//! Applies a stdio client's hang-up to the calls that are still open.

use crate::engine::CallEvent;
use crate::engine::retry::HangUp;
use crate::protocol::mcp::Decoder;
use crate::session::state::context::Context;

pub(super) fn apply(context: &mut Context<'_>, decoder: &mut Decoder, hang_up: HangUp) {
    for index in context.active.clone() {
        let call = &context.calls[index];
        let is_piped = hang_up.still_awaits(context.now.steady.since(call.last_requested_at()));
        // The hang-up changes what a later guard makes of each of these calls, so each gets an event.
        context.apply_to_call(index, CallEvent::Piped(is_piped));
    }
    decoder.client_closed(|call| context.calls[call].is_piped());
}
