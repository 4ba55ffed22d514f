//! Helpers with which the decoders make calls of a client's own requests, which no intent record announces.

use super::context::Context;
use super::retries::ObservedRequest;
use crate::engine::{CallId, CallIndex, Callers, Digest, Key, KeyOrigin};
use crate::journal::Frame;

/// Where a request that a fault stopped belongs.
pub(super) enum StoppedRequest {
    /// The request is an attempt of this call.
    Attempt(CallIndex),
    /// The request is part of this call, whose attempts are the guard's or wait for input.
    Aside(CallIndex),
}

pub(super) fn header<'a>(frame: &'a Frame<'_>, name: &str) -> Option<&'a str> {
    frame.http.as_ref()?.headers.get(name).map(String::as_str)
}

pub(super) fn derive_id(context: &mut Context<'_>, batch_index: u16) -> CallId {
    context.ids.call_id(context.calls, context.now.steady, batch_index)
}

/// Gives a new call the client's own key, or else a derived one.
pub(super) fn set_key(context: &mut Context<'_>, index: CallIndex, given: Option<Key>, batch_index: u16) {
    let call = &mut context.calls[index];
    call.key_origin = if given.is_some() { KeyOrigin::Agents } else { KeyOrigin::Derived };
    call.key = Some(given.unwrap_or_else(|| context.ids.key(call.id, context.now.steady, batch_index)));
}

/// Begins a call that only makes work possible, such as a handshake or a list.
pub(super) fn begin_setup(
    context: &mut Context<'_>,
    peer: Digest,
    id: Option<CallId>,
    sender: Callers,
    method: &str,
    name: &str,
    batch_index: u16,
) -> CallIndex {
    let id = id.unwrap_or_else(|| derive_id(context, batch_index));
    let index = context.begin_call(id, peer, method, name);
    let call = &mut context.calls[index];
    call.callers = sender;
    call.rules = context.tap_rules.for_setup();
    index
}

/// The call of the same caller that a request is a retry of.
pub(super) fn retried_by(
    context: &Context<'_>,
    request: Digest,
    key: Option<&Key>,
    sender: &Callers,
) -> Option<CallIndex> {
    context.retries.retried_by(
        context.calls,
        &ObservedRequest { fingerprint: request, key, round: None, sender },
        context.now,
    )
}

/// Where a stopped request belongs, unless it is to be matched as a forwarded one would be.
pub(super) fn place_of_stopped(
    context: &Context<'_>,
    request: Digest,
    retried: Option<CallIndex>,
) -> Option<StoppedRequest> {
    if let Some(index) = retried
        && (!context.calls[index].client_requests().is_empty() || context.calls[index].has_active_run())
    {
        return Some(StoppedRequest::Aside(index));
    }
    context.retries.stopped_before_guard.get(&request).copied().map(StoppedRequest::Attempt)
}
