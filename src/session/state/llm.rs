//! The part of the fold that follows a model's turns, and notes which records make up each conversation.

use std::collections::HashMap;

use super::SessionState;
use crate::config::LlmApi;
use crate::engine::{CallEvent, CallId, RecordRef};
use crate::journal::{ConversationRecord, ConversationStep, Event, ExchangeId, Frame, LinkId};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::llm::{self, StreamDecoder};

#[derive(Default)]
pub struct Conversations {
    /// Each conversation's records, in the order in which the conversations began.
    pub(in crate::session) threads: Vec<(CallId, Vec<RecordRef>)>,
    /// The thread of each turn.
    turns: HashMap<usize, usize>,
    pub(in crate::session) requests: HashMap<(LinkId, ExchangeId), RecordRef>,
    /// The exchanges that are open. A reply is kept only until it is known what came of it.
    open: HashMap<(LinkId, ExchangeId), (AttemptRef, Option<StreamDecoder>)>,
}

impl Conversations {
    /// Whether more is expected on an exchange with a model.
    pub fn is_awaiting_reply(&self, link: LinkId, exchange: ExchangeId) -> bool {
        self.open.get(&(link, exchange)).is_some_and(|(_, hearing)| hearing.is_some())
    }
}

impl SessionState {
    /// The API that a call went by, if it is a turn.
    pub fn api_of(&self, call: usize) -> Option<LlmApi> {
        let subject = Some(&self.calls[call].target).filter(|subject| &*subject.method == llm::TURN)?;
        LlmApi::named(&self.peer(subject.identity)?.record.protocol)
    }

    /// Takes in a record if it belongs to a conversation with a model, and says whether it did.
    pub(super) fn overhear_model(&mut self, event: &Event<'_>) -> bool {
        let at = match event {
            Event::Talk(talk) => return self.note_talk(talk),
            Event::Send(frame) => return self.model_asked(frame).is_some(),
            _ if self.conversations.open.is_empty() => return false,
            Event::Recv(Frame { link, exchange: Some(exchange), .. }) => (*link, *exchange),
            Event::Response(response) => (response.link, response.exchange),
            Event::End(end) => (end.link, end.exchange),
            _ => return false,
        };
        let Some((AttemptRef { call, attempt }, mut hearing)) = self.conversations.open.remove(&at) else {
            return false;
        };
        hearing.iter_mut().for_each(|hearing| hearing.apply(event, self.last.wall));
        if let Some(outcome) = hearing.take_if(|it| it.outcome().is_some()).and_then(|it| it.outcome().cloned()) {
            self.take_pulse(self.calls[call].target.identity, &outcome);
            let answer = outcome.is_answer().then_some((self.body(), 0));
            self.change(call, CallEvent::Concluded { attempt, outcome, answer });
        } else if hearing.as_ref().is_some_and(StreamDecoder::is_streaming) {
            self.change(call, CallEvent::Progressed { attempt, fraction: None });
        }
        if !matches!(event, Event::End(_)) {
            self.conversations.open.insert(at, (AttemptRef { call, attempt }, hearing));
        }
        self.add_to_turn(call);
        true
    }

    fn model_asked(&mut self, frame: &Frame<'_>) -> Option<()> {
        let (at, call) = ((frame.link, frame.exchange?), self.call_index(frame.call?)?);
        let hearing = StreamDecoder::new(self.api_of(call)?);
        self.change(call, CallEvent::Sending);
        let ticket = AttemptRef { call, attempt: self.calls[call].attempts.len() - 1 };
        self.conversations.open.insert(at, (ticket, Some(hearing)));
        self.conversations.requests.insert(at, self.body());
        self.add_to_turn(call);
        Some(())
    }

    fn add_to_turn(&mut self, call: usize) {
        let body = self.body();
        self.attribute(call);
        self.conversations
            .turns
            .get(&call)
            .into_iter()
            .for_each(|thread| self.conversations.threads[*thread].1.push(body));
    }

    fn note_talk(&mut self, ConversationRecord { conversation, step }: &ConversationRecord) -> bool {
        let (body, threads) = (self.body(), &mut self.conversations.threads);
        let thread = threads.iter().rposition(|(id, _)| id == conversation).unwrap_or_else(|| {
            threads.push((*conversation, Vec::new()));
            threads.len() - 1
        });
        threads[thread].1.push(body);
        let about = match step {
            ConversationStep::Turn { call, .. } => {
                self.call_index(*call).inspect(|call| _ = self.conversations.turns.insert(*call, thread))
            }
            ConversationStep::Use { by, .. } => self.call_index(by.call),
            _ => None,
        };
        about.or(self.call_index(*conversation)).into_iter().for_each(|call| self.attribute(call));
        true
    }
}
