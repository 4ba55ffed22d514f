//! Makes calls of a tapped client's A2A messages, and matches their retries.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::engine::{Call, CallIndex, CallKind, Callers, Digest, Key, VerifySpec};
use crate::journal::Frame;
use crate::protocol::a2a::{self, ParsedRequest, message};
use crate::protocol::mcp;
use crate::session::state::callers::is_same;
use crate::session::state::context::Context;
use crate::session::state::observe::{self, StoppedRequest};
use crate::session::state::takeover;

#[derive(Default)]
pub(super) struct ObservedSends {
    /// The other keys under which a tapped client has sent a call again.
    aliases: HashMap<CallIndex, Vec<Key>>,
}

impl ObservedSends {
    pub fn aliases_of(&self, call: CallIndex) -> &[Key] {
        self.aliases.get(&call).map_or(&[], Vec::as_slice)
    }

    /// Finds the send that a message repeats, or begins a new one.
    pub fn observe(
        &mut self,
        context: &mut Context<'_>,
        peer: Digest,
        frame: &Frame<'_>,
        request: &ParsedRequest<'_>,
    ) -> CallIndex {
        let fingerprint = fingerprint(peer, frame, request);
        let key = request.key();
        let sender = context.sender_of(peer, frame);
        let repeated = repeated_send(context, peer, fingerprint, key.as_ref(), &sender)
            .or_else(|| takeover::activate(context, |copy| copy.is_retried_by(fingerprint, &sender)));
        if let Some(call) = repeated {
            if let Some(key) = key {
                let is_new = context.retries.add_key(context.calls, peer, key.clone(), call);
                if is_new {
                    self.aliases.entry(call).or_default().push(key);
                }
            }
            return call;
        }

        let mut rules = context.tap_rules.find(a2a::SEND_NAME).map(|found| found.rules.clone()).unwrap_or_default();
        Arc::make_mut(&mut rules).verify = Some(VerifySpec::task_search());
        let id = observe::derive_id(context, 0);
        let index = context.begin_call(id, peer, a2a::SEND, a2a::SEND_NAME);
        observe::set_key(context, index, key, 0);
        let call = &mut context.calls[index];
        call.request = fingerprint;
        call.rules = rules;
        call.callers = sender;
        let traceparent = observe::header(frame, "traceparent").map(str::to_owned).or_else(|| request.traceparent());
        call.trace = traceparent.as_deref().and_then(mcp::trace);
        context.add_retry_candidate(index, fingerprint);
        index
    }
}

/// Where a message that a fault stopped belongs, unless it is to be matched as a forwarded one would be.
pub(super) fn place_of_stopped(
    context: &Context<'_>,
    peer: Digest,
    frame: &Frame<'_>,
    request: &ParsedRequest<'_>,
) -> Option<StoppedRequest> {
    let fingerprint = fingerprint(peer, frame, request);
    let repeated = repeated_send(context, peer, fingerprint, request.key().as_ref(), &context.sender_of(peer, frame));
    observe::place_of_stopped(context, fingerprint, repeated)
}

/// Indexes a call by the key that it sends, if any.
pub(super) fn add_sent_key(context: &mut Context<'_>, peer: Digest, call: CallIndex) {
    if let Some(key) = context.calls[call].sent_key().cloned() {
        context.retries.add_key(context.calls, peer, key, call);
    }
}

/// If a guard has taken a client's request for a retry, that request's own key names the call from now on.
pub(super) fn add_key_of_guarded_retry(context: &mut Context<'_>, frame: &Frame<'_>) {
    let Some(index) = context.call_of(frame) else { return };
    let call = &context.calls[index];
    let is_retry = call.client_requests().last().is_some_and(|request| request.terms.can_reuse_result);
    if call.kind() != CallKind::Send || !is_retry {
        return;
    }
    let text = frame.payload().lossy().0;
    if let Some(key) = ParsedRequest::new("POST", "/message:send", None, &text).and_then(|request| request.key()) {
        context.retries.add_key(context.calls, call.target.identity, key, index);
    }
}

fn fingerprint(peer: Digest, frame: &Frame<'_>, request: &ParsedRequest<'_>) -> Digest {
    frame.request_or(message::fingerprint(peer, &request.message()))
}

/// The send that a message repeats. A client makes up a key for each message, so a retry may well have a new one.
fn repeated_send(
    context: &Context<'_>,
    peer: Digest,
    request: Digest,
    key: Option<&Key>,
    sender: &Callers,
) -> Option<CallIndex> {
    let is_senders = |call: &Call| is_same(&call.callers, sender);
    let resent = context.retries.resent_by(context.calls, peer, request, key, is_senders);
    resent.or_else(|| observe::retried_by(context, request, None, sender))
}
