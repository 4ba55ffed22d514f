//! Decodes an LLM's turns, and notes which records make up each conversation.

use hashbrown::HashMap;

use super::{Decoded, ExchangeKey, ProtocolDecoder, responding_exchange};
use crate::engine::{CallEvent, CallId, CallIndex, RecordRef};
use crate::journal::{ConversationRecord, ConversationStep, Event, ExchangeId, Frame, LinkId};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::llm::StreamDecoder;
use crate::protocol::mcp::Preparsed;
use crate::session::state::context::Context;

#[derive(Default)]
pub struct ConversationDecoder {
    /// Each conversation's records, in the order in which the conversations began.
    conversations: Vec<(CallId, Vec<RecordRef>)>,
    /// The index of each turn's conversation.
    turns: HashMap<CallIndex, usize>,
    requests: HashMap<ExchangeKey, RecordRef>,
    open: HashMap<ExchangeKey, OpenExchange>,
}

struct OpenExchange {
    attempt: AttemptRef,
    /// The reply so far. It is kept only until its outcome is known.
    reply: Option<StreamDecoder>,
}

impl ProtocolDecoder for ConversationDecoder {
    fn decode(&mut self, context: &mut Context<'_>, event: &Event<'_>, _: Option<&Preparsed<'_>>) -> Decoded {
        match event {
            Event::Conversation(record) => {
                self.apply_step(context, record);
                Decoded::CLAIMED
            }
            Event::Send(frame) => self.decode_request(context, frame),
            _ => self.decode_response(context, event),
        }
    }
}

impl ConversationDecoder {
    /// Whether more is expected on an exchange with an LLM.
    pub fn is_awaiting_reply(&self, link: LinkId, exchange: ExchangeId) -> bool {
        self.open.get(&(link, exchange)).is_some_and(|open| open.reply.is_some())
    }

    /// The conversations, oldest first.
    pub(in crate::session) fn ids(&self) -> impl DoubleEndedIterator<Item = CallId> {
        self.conversations.iter().map(|(id, _)| *id)
    }

    pub(in crate::session) fn records_of(&self, conversation: CallId) -> &[RecordRef] {
        self.conversations.iter().rfind(|(id, _)| *id == conversation).map_or(&[], |(_, records)| records)
    }

    /// The record of the request that was sent on an exchange.
    pub(in crate::session) fn request_on(&self, link: LinkId, exchange: ExchangeId) -> Option<RecordRef> {
        self.requests.get(&(link, exchange)).copied()
    }

    fn decode_request(&mut self, context: &mut Context<'_>, frame: &Frame<'_>) -> Decoded {
        let Some(exchange) = frame.exchange else { return Decoded::Declined };
        let Some(call) = context.call_of(frame) else { return Decoded::Declined };
        let Some(api) = context.peers.llm_api_of(&context.calls[call]) else { return Decoded::Declined };
        let attempt = context.begin_attempt(call, CallEvent::Sending);
        self.open.insert((frame.link, exchange), OpenExchange { attempt, reply: Some(StreamDecoder::new(api)) });
        self.requests.insert((frame.link, exchange), context.records.latest());
        self.add_to_turn(context, call);
        Decoded::CLAIMED
    }

    fn decode_response(&mut self, context: &mut Context<'_>, event: &Event<'_>) -> Decoded {
        let Some(exchange) = responding_exchange(event) else { return Decoded::Declined };
        let Some(open) = self.open.get_mut(&exchange) else { return Decoded::Declined };
        let AttemptRef { call, attempt } = open.attempt;
        if let Some(reply) = &mut open.reply {
            reply.apply(event, context.now.wall);
            if let Some(outcome) = reply.outcome().cloned() {
                open.reply = None;
                context.peers.update_health(context.calls[call].target.identity, &outcome);
                let answer = outcome.is_answer().then_some((context.records.latest(), 0));
                context.apply_to_call(call, CallEvent::Concluded { attempt, outcome, answer });
            } else if reply.is_streaming() {
                context.apply_to_call(call, CallEvent::Progressed { attempt, fraction: None });
            }
        }
        if matches!(event, Event::End(_)) {
            self.open.remove(&exchange);
        }
        self.add_to_turn(context, call);
        Decoded::CLAIMED
    }

    fn add_to_turn(&mut self, context: &mut Context<'_>, call: CallIndex) {
        context.records.attribute(call);
        if let Some(&conversation) = self.turns.get(&call) {
            self.conversations[conversation].1.push(context.records.latest());
        }
    }

    fn apply_step(&mut self, context: &mut Context<'_>, record: &ConversationRecord) {
        let known = self.conversations.iter().rposition(|(id, _)| *id == record.conversation);
        let conversation = known.unwrap_or_else(|| {
            self.conversations.push((record.conversation, Vec::new()));
            self.conversations.len() - 1
        });
        self.conversations[conversation].1.push(context.records.latest());
        let about = match &record.step {
            ConversationStep::Turn { call, .. } => {
                let turn = context.calls.index_of(*call);
                if let Some(turn) = turn {
                    self.turns.insert(turn, conversation);
                }
                turn
            }
            ConversationStep::Use { by, .. } => context.calls.index_of(by.call),
            _ => None,
        };
        if let Some(call) = about.or(context.calls.index_of(record.conversation)) {
            context.records.attribute(call);
        }
    }
}
