//! Decodes exchanges with A2A and ACP peers, and gives each task's updates to its calls.

mod card;
mod push;
mod sends;
mod tasks;

use std::io;
use std::sync::Arc;

use super::{Decoded, ExchangeKey, ProtocolDecoder, Relaying, responding_exchange};
use crate::engine::{CallEvent, CallIndex, Digest, Key, TaskUpdate};
use crate::journal::{Event, Frame, LinkId, TaskNote, TaskStep};
use crate::protocol::a2a::{Decoder, Dialect, Origin, ParsedRequest, Signal};
use crate::protocol::mcp::Preparsed;
use crate::session::state::callers::is_same;
use crate::session::state::context::Context;
use crate::session::state::observe::{self, StoppedRequest};
use crate::session::state::paging::{PageFile, PagedMap};
use crate::session::state::peers::PeerProtocol;
use crate::session::state::takeover;

#[derive(Default)]
pub(in crate::session::state) struct A2aDecoder {
    exchanges: Decoder,
    dialects: PagedMap<CallIndex, Option<Dialect>>,
    sends: sends::ObservedSends,
    tasks: tasks::TaskRouter,
    pushes: push::Notifications,
}

impl ProtocolDecoder for A2aDecoder {
    fn decode(&mut self, context: &mut Context<'_>, event: &Event<'_>, _: Option<&Preparsed<'_>>) -> Decoded {
        match event {
            Event::Send(frame) => return self.decode_request(context, frame),
            Event::Ask(frame) => {
                sends::add_key_of_guarded_retry(context, frame);
                return Decoded::Declined;
            }
            Event::Push(frame) => self.pushes.apply(context, &mut self.tasks, frame),
            Event::Card(check) => card::apply_check(context, check.clone()),
            Event::Task(TaskNote { call, task, step: TaskStep::Found }) => {
                if let Some(call) = context.calls.index_of(*call) {
                    self.tasks.assign(context, call, task.clone(), None);
                }
            }
            _ => return self.decode_response(context, event),
        }
        Decoded::CLAIMED
    }

    fn link_closed(&mut self, context: &mut Context<'_>, link: LinkId, reason: &str) {
        let signals = self.exchanges.closed(link, reason);
        self.handle_signals(context, link, None, signals);
    }

    /// The task will not be fetched any more, so the end that its subscription reported is applied as it is.
    fn run_ended(&mut self, context: &mut Context<'_>, call: CallIndex) {
        self.exchanges.drop_suspected_refusal(call);
        if let Some((task, update)) = self.exchanges.take_pending_status(call) {
            context.apply_to_call(call, CallEvent::Task(task, update));
        }
    }

    fn owner_gone(&mut self) {
        self.exchanges = Decoder::default();
    }

    fn stopped_request(&mut self, context: &mut Context<'_>, frame: &Frame<'_>) -> Option<StoppedRequest> {
        let text = frame.payload().lossy().0;
        let request = ParsedRequest::of(frame, &text)?;
        let peer = context.peers.on_link(frame.link);
        if let Some(place) = sends::place_of_stopped(context, peer, frame, &request) {
            return Some(place);
        }
        let call = self.sends.observe(context, peer, frame, &request);
        self.set_dialect(call, request.dialect);
        if !context.is_guarded(call) {
            sends::add_sent_key(context, peer, call);
        }
        Some(StoppedRequest::Attempt(call))
    }

    fn set_relaying(&mut self, exchange: ExchangeKey, relaying: Relaying) {
        self.exchanges.set_muted(exchange, relaying == Relaying::Withheld);
    }
}

impl A2aDecoder {
    pub fn exchanges(&self) -> &Decoder {
        &self.exchanges
    }

    pub fn dialect(&self, call: CallIndex) -> Option<Dialect> {
        *self.dialects.get(&call)?
    }

    fn set_dialect(&mut self, call: CallIndex, dialect: Dialect) {
        *self.dialects.get_or_default(call) = (dialect != Dialect::ACP).then_some(dialect);
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.dialects.page_out(file)
    }

    pub fn key_aliases(&self, call: CallIndex) -> Vec<Key> {
        self.sends.aliases_of(call).to_vec()
    }

    pub fn push_count(&self, call: CallIndex) -> usize {
        self.pushes.count(call)
    }

    fn decode_request(&mut self, context: &mut Context<'_>, frame: &Frame<'_>) -> Decoded {
        let Some(exchange) = frame.exchange else { return Decoded::Declined };
        let text = frame.payload().lossy().0;
        let peer = context.peers.on_link(frame.link);
        let request = match context.peers.protocol_of(peer) {
            Some(PeerProtocol::Acp) => ParsedRequest::of_acp(frame, &text),
            _ => ParsedRequest::of(frame, &text),
        };
        let Some(request) = request else { return Decoded::Declined };

        let own_call = context.call_of(frame);
        let (call, attempt_event) = match own_call {
            Some(call) => (call, request.op.is_send().then_some(CallEvent::Sending)),
            None => self.observe(context, peer, frame, &request),
        };
        let attempt = attempt_event.map(|event| context.begin_attempt(call, event).attempt);
        if attempt.is_some() {
            self.set_dialect(call, request.dialect);
            sends::add_sent_key(context, peer, call);
            if request.op.is_card() {
                context.peers.add_list_call(peer, call);
            }
        }
        let origin = Origin { call, attempt, is_tapped: own_call.is_none() };
        let signals = self.exchanges.sent((frame.link, exchange), &request, origin, context.records.latest());
        self.handle_signals(context, frame.link, Some(origin), signals);
        context.records.attribute(call);
        Decoded::CLAIMED
    }

    /// The call of a client's own request, with the event that begins an attempt if the request is one.
    fn observe(
        &mut self,
        context: &mut Context<'_>,
        peer: Digest,
        frame: &Frame<'_>,
        request: &ParsedRequest<'_>,
    ) -> (CallIndex, Option<CallEvent>) {
        if let Some(task) = &request.task {
            takeover::follow_task(context, peer, task);
        }
        if request.op.is_send() {
            let call = self.sends.observe(context, peer, frame, request);
            return (call, Some(CallEvent::Observed { budget: request.budget() }));
        }
        if let Some(task) = &request.task {
            let sender = context.sender_of(peer, frame);
            let is_senders = |holder: &&CallIndex| is_same(&context.calls[**holder].callers, &sender);
            if let Some(&holder) = context.tasks.holders(peer, task).iter().rfind(is_senders) {
                return (holder, None);
            }
        }
        let sender = context.sender_of(peer, frame);
        let call = observe::begin_setup(context, peer, frame.call, sender, request.op.name(), "", 0);
        (call, Some(CallEvent::Observed { budget: None }))
    }

    fn decode_response(&mut self, context: &mut Context<'_>, event: &Event<'_>) -> Decoded {
        let Some((link, exchange)) = responding_exchange(event) else { return Decoded::Declined };
        let Some(origin) = self.exchanges.origin(link, exchange) else { return Decoded::Declined };
        let signals = match event {
            Event::Recv(frame) => self.exchanges.received(frame, context.records.latest()),
            Event::End(end) => self.exchanges.ended(end),
            Event::Response(response) => self.exchanges.responded(response, context.now.wall),
            _ => Vec::new(),
        };
        self.handle_signals(context, link, Some(origin), signals);
        context.records.attribute(origin.call);
        Decoded::CLAIMED
    }

    fn handle_signals(
        &mut self,
        context: &mut Context<'_>,
        link: LinkId,
        origin: Option<Origin>,
        signals: Vec<Signal>,
    ) {
        // The operator may have reached a call's peer under another name or address.
        let peer = origin.map_or(context.peers.on_link(link), |origin| context.calls[origin.call].target.identity);
        for signal in signals {
            match signal {
                Signal::Event(call, CallEvent::Task(task, TaskUpdate::Named { attempt })) => {
                    self.tasks.assign(context, call, task, attempt);
                }
                Signal::Event(call, event) => {
                    if let CallEvent::Concluded { outcome, .. } = &event {
                        context.peers.update_health(peer, outcome);
                    }
                    context.emit(call, event);
                }
                Signal::TaskHasKey(task, key) => self.tasks.assign_by_key(context, peer, origin, task, &key),
                Signal::TaskUpdate(task, update) => self.tasks.deliver(context, peer, origin, &task, &update),
            }
        }
    }
}
