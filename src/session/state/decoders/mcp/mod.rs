//! Feeds each link's frames and observed calls to its MCP decoder, and applies what that signals to the calls and the peers.

mod cancellation;
mod definitions;
mod hang_up;
mod observed;
mod questions;
mod reported;
mod requests;
mod tasks;
mod unmarked_errors;

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;

use super::{Decoded, OwnerSignal, ProtocolDecoder};
use crate::engine::{CallEvent, CallIndex, Callers, Digest, TaskId};
use crate::journal::{Event, Frame, LinkId};
use crate::protocol::jsonrpc::{AttemptRef, Message, texts_of};
use crate::protocol::mcp::{ClientChannel, Decoder, ParsedRequest, Preparsed, Signal};
use crate::session::state::context::Context;
use crate::session::state::observe::StoppedRequest;
use crate::session::state::paging::PageFile;
use crate::session::state::peers::PeerProtocol;
pub use observed::{ObservedIndex, OpenAttempt};

#[derive(Default)]
pub(in crate::session::state) struct McpDecoder {
    links: HashMap<LinkId, Box<Decoder>>,
    servers: ServerState,
    pub observed: ObservedIndex,
}

/// The state of the servers, which outlasts any link.
#[derive(Default)]
struct ServerState {
    definitions: definitions::Definitions,
    requests: questions::ServerRequests,
    tasks: tasks::McpTasks,
}

impl ProtocolDecoder for McpDecoder {
    fn decode(&mut self, context: &mut Context<'_>, event: &Event<'_>, preparsed: Option<&Preparsed<'_>>) -> Decoded {
        let link = match event {
            Event::Send(frame) | Event::Recv(frame) => frame.link,
            Event::Response(response) => response.link,
            Event::End(end) => end.link,
            Event::Hangup(hangup) => hangup.link,
            Event::Fate(reported) => reported.link,
            Event::Observed(observed) => observed.link,
            Event::Outcome(outcome) => outcome.link,
            _ => return Decoded::Declined,
        };
        // The link's `open` may be the line that is damaged, and its frames still count.
        let decoder = self.links.entry(link).or_default();
        let peer = context.peers.on_link(link);
        if matches!(event, Event::Send(_) | Event::Observed(_)) {
            decoder.is_built_in = context.peers.protocol_of(peer) == Some(PeerProtocol::BuiltIn);
            decoder.is_bridged = context.peers.find(peer).is_some_and(|peer| peer.record.remote.is_some());
        }
        let record = context.records.latest();
        let mut sender = Callers::default();
        match event {
            Event::Send(frame) => {
                if frame.http.is_some() {
                    sender = context.sender_of(peer, frame);
                }
                let definitions = &mut self.servers.definitions;
                let origin = requests::Origin::of(frame);
                decoder.sent(frame, preparsed, record, |request, batch_index, introduced| {
                    requests::begin_attempt(
                        context,
                        definitions,
                        &requests::Sent { peer, origin, request, batch_index, introduced },
                    )
                });
            }
            Event::Recv(frame) => decoder.received(frame, preparsed, record),
            Event::Response(response) => decoder.responded(response, context.now.wall),
            Event::End(end) => decoder.ended(end),
            Event::Hangup(hangup) => hang_up::apply(context, decoder, hangup.how),
            Event::Fate(outcome) => reported::apply(context, decoder, outcome),
            Event::Observed(call) => self.observed.begin(context, &mut self.servers.definitions, decoder, call),
            Event::Outcome(outcome) => self.observed.apply_outcome(context, decoder, peer, outcome),
            _ => {}
        }
        let for_owner = self.servers.handle_signals(context, decoder, peer, &sender, Some(event));
        match event {
            Event::Recv(frame) => self.servers.definitions.check_outputs(context, frame),
            Event::Outcome(_) => self.servers.definitions.skip_output_checks(),
            _ => {}
        }
        Decoded::Claimed(for_owner)
    }

    fn link_opened(&mut self, link: LinkId) {
        self.links.insert(link, Box::default());
    }

    fn link_closed(&mut self, context: &mut Context<'_>, link: LinkId, reason: &str) {
        let mut decoder = self.links.remove(&link).unwrap_or_default();
        decoder.closed(reason);
        let peer = context.peers.on_link(link);
        self.servers.handle_signals(context, &mut decoder, peer, &Callers::default(), None);
    }

    fn owner_gone(&mut self) {
        self.links.clear();
    }

    fn stopped_request(&mut self, context: &mut Context<'_>, frame: &Frame<'_>) -> Option<StoppedRequest> {
        let text = texts_of(frame).0.into_iter().next()?;
        let messages = Message::parse(&text);
        let request = ParsedRequest::new(messages.first()?);
        let origin = requests::Origin::of(frame);
        let introduced =
            &self.link(frame.link).map(|link| link.client_on(&ClientChannel::of(frame))).unwrap_or_default();
        let peer = context.peers.on_link(frame.link);
        let sent = requests::Sent { peer, origin, request: &request, batch_index: 0, introduced };
        Some(requests::place_stopped(context, &self.servers.definitions, &sent))
    }

    fn answered_again(&self, frame: &Frame<'_>) -> Option<AttemptRef> {
        self.link(frame.link)?.answered_again(frame)
    }
}

impl McpDecoder {
    pub fn link(&self, link: LinkId) -> Option<&Decoder> {
        self.links.get(&link).map(Box::as_ref)
    }

    pub fn is_input_answered(&self, peer: Digest, task: &TaskId, key: &str) -> bool {
        self.servers.tasks.is_input_answered(peer, task, key)
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.servers.tasks.page_out(file)
    }
}

impl ServerState {
    /// Applies a decoder's signals, and returns those that are for the session's owner. The `sender` is the caller of
    /// the HTTP request that brought them, if one did.
    fn handle_signals(
        &mut self,
        context: &mut Context<'_>,
        decoder: &mut Decoder,
        peer: Digest,
        sender: &Callers,
        record: Option<&Event<'_>>,
    ) -> Vec<OwnerSignal> {
        let mut for_owner = Vec::new();
        for signal in decoder.take_signals() {
            match signal {
                Signal::Event(call, mut event) => {
                    if let CallEvent::Concluded { outcome, answer: Some((_, batch_index)), .. } = &mut event
                        && let Some(record) = record
                        && let Some(corrected) =
                            unmarked_errors::correct(context.peers, &context.calls[call], outcome, record, *batch_index)
                    {
                        *outcome = corrected;
                    }
                    self.apply_event(context, peer, sender, call, event);
                }
                Signal::Named(name) => {
                    if let Some(peer) = context.peers.find_mut(peer) {
                        peer.server_name = Some(name);
                    }
                }
                Signal::Violation(waiting_call, text) => {
                    context.report_violation(peer, &text);
                    if let Some(call) = waiting_call {
                        context.emit(call, CallEvent::ProtocolViolated(text));
                    }
                }
                Signal::Listed(tools, has_header_rules) => {
                    let transport = if has_header_rules {
                        definitions::HeaderRules::Apply
                    } else {
                        definitions::HeaderRules::Ignore
                    };
                    self.definitions.add_tools(context, peer, &tools, transport);
                }
                Signal::ResourcesOrPromptsChanged => {
                    if let Some(peer) = context.peers.find_mut(peer) {
                        peer.resource_list_changes += 1;
                    }
                }
                Signal::Round(attempt, question) => questions::ask_in_round(context, attempt, question),
                Signal::ServerRequest { id, method, question } => {
                    let is_assigned = question.is_some_and(|(question, call, task)| {
                        self.requests.assign(context, peer, question, call, task)
                    });
                    if !is_assigned {
                        for_owner.push(Signal::ServerRequest { id, method, question: None });
                    }
                }
                Signal::ServerRequestClosed(source, is_answer) => {
                    if let Some(call) = self.requests.remove(source) {
                        context.emit(call, CallEvent::QuestionClosed { source, is_answer });
                    }
                }
                Signal::Task(id, event, request, message) => {
                    let signal = tasks::TaskSignal { peer, id, event: *event, request, message };
                    self.tasks.apply(context, &mut self.definitions, &signal);
                }
                Signal::SharedCancellation { open, answered, reason } => {
                    cancellation::apply_shared(context, &open, &answered, reason);
                }
                Signal::LateCancellation(attempt, reason) => {
                    if let Some(event) = cancellation::after_answer(context, attempt, reason) {
                        self.apply_event(context, peer, sender, attempt.call, event);
                    }
                }
                Signal::Warning(text) => context.warn(peer, &text),
                other => for_owner.push(other),
            }
        }
        for_owner
    }

    fn apply_event(
        &mut self,
        context: &mut Context<'_>,
        peer: Digest,
        sender: &Callers,
        call: CallIndex,
        event: CallEvent,
    ) {
        match &event {
            CallEvent::Concluded { outcome, answer, .. } => {
                context.peers.update_health(peer, outcome);
                self.definitions.queue_output_check(call, outcome, *answer);
            }
            CallEvent::ProtocolViolated(text) if !context.calls[call].target.is_work() => {
                context.add_finding(peer, &format!("{}: {text}", context.calls[call].target.method));
            }
            _ => {}
        }
        if let Some(event) = cancellation::for_caller(&context.calls[call], sender, event) {
            context.emit(call, event);
        }
    }
}
