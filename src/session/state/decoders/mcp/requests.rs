//! Finds the call of each MCP request. A client's own request continues a call, retries one, or begins one.

use std::sync::Arc;

use super::definitions::Definitions;
use crate::engine::{Call, CallEvent, CallId, CallIndex, Callers, Contract, Digest, Key, Rules};
use crate::journal::{Frame, HttpRequest, ReportedRequest};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::{self, ClientInfo, ParsedRequest};
use crate::session::state::callers::is_same;
use crate::session::state::context::Context;
use crate::session::state::observe::{self, StoppedRequest};
use crate::session::state::peers::PeerProtocol;
use crate::session::state::retries::ObservedRequest;
use crate::session::state::takeover;

const KEY_HEADER: &str = "idempotency-key";

/// One request, from a frame or from an `observed` record.
pub(super) struct Sent<'a, 'r> {
    pub peer: Digest,
    pub origin: Origin<'a>,
    pub request: &'a ParsedRequest<'r>,
    pub batch_index: u16,
    /// The client that has introduced itself on the request's channel.
    pub introduced: &'a ClientInfo,
}

/// What a record says about its request, apart from the request itself.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub call: Option<CallId>,
    /// The recorded fingerprint, which replaces the derived one.
    pub fingerprint: Option<Digest>,
    pub http: Option<&'a HttpRequest>,
    pub reported: ReportedRequest,
    /// The rules of an observed call, which replace those of the session's tap.
    pub rules: Option<&'a Arc<Rules>>,
}

impl<'a> Origin<'a> {
    pub fn of(frame: &'a Frame<'_>) -> Origin<'a> {
        Origin {
            call: frame.call,
            fingerprint: frame.request.as_deref().copied(),
            http: frame.http.as_deref(),
            reported: frame.reported.unwrap_or_default(),
            rules: None,
        }
    }

    fn header(self, name: &str) -> Option<&'a str> {
        self.http?.headers.get(name).map(String::as_str)
    }
}

/// The values by which two requests are compared.
struct RequestIdentity {
    fingerprint: Digest,
    /// The client's own key, if it sent one.
    key: Option<Key>,
    is_key_an_argument: bool,
}

impl Sent<'_, '_> {
    fn sender(&self, context: &Context<'_>) -> Callers {
        context.callers_on(self.peer, self.origin.http.and_then(|http| http.caller.as_ref()))
    }

    fn identify(&self, context: &Context<'_>, name: &str) -> RequestIdentity {
        let key_argument = context.tap_rules.find(name).and_then(|rules| rules.key_arg.as_deref());
        let (derived, key) = self.request.identify(self.peer, key_argument, self.origin.header(KEY_HEADER));
        RequestIdentity {
            fingerprint: self.origin.fingerprint.unwrap_or(derived),
            is_key_an_argument: matches!(key, Some((_, true))),
            key: key.map(|(key, _)| key),
        }
    }
}

/// Returns the attempt that a request is, or that it continues.
pub(super) fn begin_attempt(
    context: &mut Context<'_>,
    definitions: &mut Definitions,
    sent: &Sent<'_, '_>,
) -> AttemptRef {
    let round = sent.request.round();
    let attempt = match sent.origin.call.and_then(|id| context.calls.index_of(id)) {
        Some(call) if round.is_some() && context.calls[call].rounds().is_awaited() => {
            continue_with_input(context, call)
        }
        Some(call) => context.begin_attempt(call, CallEvent::Sending),
        None => observe(context, definitions, sent),
    };
    if let Some(round) = round {
        context.apply_to_call(attempt.call, CallEvent::InputSent(round));
    }
    // A changed definition is a finding, so without any there is nothing to look up.
    if !context.findings.is_empty() {
        definitions.report_change(context, attempt.call);
    }
    attempt
}

/// Finds or begins the call of a request that a fault stopped.
pub(super) fn place_stopped(
    context: &mut Context<'_>,
    definitions: &Definitions,
    sent: &Sent<'_, '_>,
) -> StoppedRequest {
    let RequestIdentity { fingerprint, key, .. } = sent.identify(context, &sent.request.name());
    let sender = sent.sender(context);
    let is_senders = |call: &Call| is_same(&call.callers, &sender);
    if let Some(round) = sent.request.round()
        && let Some(call) = context.retries.continued_by(context.calls, fingerprint, round, is_senders)
    {
        return StoppedRequest::Aside(call);
    }
    let retried = observe::retried_by(context, fingerprint, key.as_ref(), &sender);
    observe::place_of_stopped(context, fingerprint, retried)
        .unwrap_or_else(|| StoppedRequest::Attempt(observe_work(context, definitions, sent)))
}

/// A round of input belongs to the attempt that asked for it.
fn continue_with_input(context: &mut Context<'_>, call: CallIndex) -> AttemptRef {
    let attempt = context.calls[call].attempts.len() - 1;
    context.emit(call, CallEvent::Continued { attempt });
    AttemptRef { call, attempt }
}

/// The attempt of a request that no intent record announces.
fn observe(context: &mut Context<'_>, definitions: &Definitions, sent: &Sent<'_, '_>) -> AttemptRef {
    let Sent { peer, origin, request, batch_index, .. } = *sent;
    let observed = CallEvent::Observed { budget: request.budget() };
    if let Some(round) = request.round() {
        let RequestIdentity { fingerprint, key, .. } = sent.identify(context, &request.name());
        let sender = sent.sender(context);
        let is_senders = |call: &Call| is_same(&call.callers, &sender);
        let with_input = ObservedRequest { fingerprint, key: key.as_ref(), round: Some(round), sender: &sender };
        if let Some(call) = context.retries.retried_by(context.calls, &with_input, context.now) {
            return context.begin_attempt(call, observed);
        }
        if let Some(call) = context.retries.continued_by(context.calls, fingerprint, round, is_senders) {
            return continue_with_input(context, call);
        }
    }
    let call = if mcp::is_work(request.method) {
        observe_work(context, definitions, sent)
    } else {
        let sender = sent.sender(context);
        observe::begin_setup(context, peer, origin.call, sender, request.method, &request.name(), batch_index)
    };
    context.begin_attempt(call, observed)
}

/// Finds the call that a request for work retries, or begins a new one.
fn observe_work(context: &mut Context<'_>, definitions: &Definitions, sent: &Sent<'_, '_>) -> CallIndex {
    let Sent { peer, origin, request, batch_index, .. } = *sent;
    let name = request.name();
    let RequestIdentity { fingerprint, key, is_key_an_argument } = sent.identify(context, &name);
    let ReportedRequest { gaps, is_read } = origin.reported;
    let sender = sent.sender(context);
    if !gaps.arguments
        && let Some(call) = observe::retried_by(context, fingerprint, key.as_ref(), &sender)
    {
        context.calls[call].gaps.times |= gaps.times;
        return call;
    }
    let inherited =
        takeover::activate(context, |copy| copy.is_retried_by(fingerprint, &sender) && copy.matches_key(key.as_ref()));
    if let Some(call) = inherited {
        return call;
    }

    let mut claims = definitions.claims(peer, &name).unwrap_or_default();
    claims.read_only |= is_read;
    claims.key_argument = is_key_an_argument;
    let of_tap = || context.tap_rules.find(&name).map(|found| found.rules.clone());
    let mut rules = origin.rules.cloned().or_else(of_tap).unwrap_or_default();
    rules = context.calls.rules_with_client(rules, request.client(sent.introduced.clone()));
    if request.method != mcp::CALL_TOOL {
        Arc::make_mut(&mut rules).contract = Some(Contract::Read);
    } else if rules.key_header && origin.header(KEY_HEADER).is_none() {
        Arc::make_mut(&mut rules).key_header = false;
    }
    // A client runs the same command of its own over and over, and that is not worth a `repeat` flag.
    let is_built_in = gaps.frames && context.peers.protocol_of(peer) == Some(PeerProtocol::BuiltIn);
    // Of a coding agent's own tools, only a command that may be a remote write is recorded with a fingerprint.
    let is_compared = !gaps.arguments && (rules.class.is_none() || origin.fingerprint.is_some());
    let has_fingerprint = is_compared && (!is_built_in || rules.class.is_some());

    let id = origin.call.unwrap_or_else(|| observe::derive_id(context, batch_index));
    let index = context.begin_call(id, peer, request.method, &name);
    observe::set_key(context, index, key, batch_index);
    let call = &mut context.calls[index];
    call.request = if has_fingerprint { fingerprint } else { Digest::default() };
    call.rules = rules;
    call.claims = claims;
    call.batch_index = batch_index;
    call.trace = request.traceparent().as_deref().or(origin.header("traceparent")).and_then(mcp::trace);
    call.gaps = gaps;
    call.callers = sender;
    if is_compared {
        context.add_retry_candidate(index, fingerprint);
    }
    index
}
