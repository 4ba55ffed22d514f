//! A conversation with an LLM, read from the recording.
//!
//! The LLM loop builds its requests from a [`Conversation`] too, so the views show exactly what the LLM was given.

use crate::config::LlmApi;
use crate::engine::{Call, CallId, CallIndex, Outcome, RecordRef, Time};
use crate::journal::{
    self, ContextWindow, ConversationStart, ConversationStep, Event, ExchangeId, ForkedTurn, Frame, PromptEnd,
    ServingCall, ToolCall, ToolOutput,
};
use crate::protocol::llm::{self, LlmReply, Remedy, StreamDecoder, Usage};
use crate::session::{Answer, Session};

/// A conversation as far as it has been read. [`Conversation::refresh`] reads only the records that are new.
pub struct Conversation {
    /// The group of the conversation's first prompt.
    pub id: CallId,
    pub opening: ConversationStart,
    pub entries: Vec<ConversationEntry>,
    /// How many of the conversation's records came before each entry, and how many have been read.
    starts: Vec<usize>,
    read: usize,
    /// The latest attempt of the last entry, until its reply is whole.
    attempt: Option<(Option<ExchangeId>, StreamDecoder)>,
}

pub enum ConversationEntry {
    Prompt(String),
    Turn(Box<Turn>),
    Notice(String),
    /// The loop has stopped working on a prompt, and says why in a sentence.
    End(PromptEnd, String),
}

#[derive(Default)]
pub struct Turn {
    /// Turns are numbered from 1. A turn that got no whole reply leaves its number to the next.
    pub number: usize,
    /// The call that asked the LLM. A turn that a fork has copied has none.
    pub call: Option<CallId>,
    pub api: Option<LlmApi>,
    /// The parts of the conversation that the turn's request left out.
    pub window: ContextWindow,
    /// How many times the request was sent. Each time, the reply starts again.
    pub attempts: usize,
    /// The LLM's reply so far.
    pub reply: LlmReply,
    pub is_complete: bool,
    /// The change that would make the server accept a request that it refused.
    pub remedy: Option<Remedy>,
    /// The HTTP status of the response to its latest attempt.
    pub status: Option<u16>,
    /// The reply's tool calls, once the reply is whole.
    pub tool_uses: Vec<ToolUse>,
}

pub struct ToolUse {
    pub request: ToolCall,
    /// The call that serves the request, which may be in another session, or none if no call was made.
    pub served_by: Option<ServingCall>,
    pub result: Option<ToolOutput>,
}

/// The conversations of a session.
#[derive(Clone, Copy)]
pub struct Conversations<'a> {
    pub(in crate::session) session: &'a Session,
}

impl<'a> Conversations<'a> {
    /// The conversations that have begun by the moment that is shown, oldest first.
    pub fn ids(self) -> impl DoubleEndedIterator<Item = CallId> {
        self.session.state.conversations.ids().filter(move |id| !self.records_of(*id).is_empty())
    }

    pub fn read(self, id: CallId) -> Result<Conversation, journal::Error> {
        let mut conversation = Conversation::new(id);
        conversation.refresh(self.session).map(|_| conversation)
    }

    /// The conversation that a group, a turn or a tool call is part of.
    pub fn containing(self, call: CallIndex) -> Option<CallId> {
        let mut upwards =
            std::iter::once(call).chain(self.session.state.ancestors(call)).map(|call| self.session.calls()[call].id);
        upwards.find(|id| !self.records_of(*id).is_empty())
    }

    fn records_of(self, conversation: CallId) -> &'a [RecordRef] {
        let records = self.session.state.conversations.records_of(conversation);
        &records[..records.partition_point(|record| (record.0 as usize) < self.session.rows().count())]
    }

    /// A turn's reply once it is whole, or its server's error. The reply ends at the record `last`.
    pub(super) fn turn_answer(self, turn: &Call, last: RecordRef) -> Result<Option<Answer>, journal::Error> {
        let Some(number) = self.session.state.call_index(turn.id) else { return Ok(None) };
        let mut conversation = Conversation::new(turn.id);
        conversation.begin(ConversationEntry::Turn(Box::new(Turn {
            api: self.session.state.api_of(number),
            ..Turn::default()
        })));
        for row in self.session.rows().about(number).take_while(|row| *row <= last.0 as usize) {
            self.session
                .rows()
                .read(RecordRef(row as u32), |record| conversation.apply_exchange_event(&record.event))?;
        }
        let cause = conversation.attempt.as_ref().and_then(|(_, decoder)| decoder.outcome()?.cause());
        let error = cause.map(|cause| Answer::Error(serde_json::json!({"message": cause.text}).to_string()));
        let reply = conversation.turns().next().and_then(|turn| serde_json::to_string(&turn.reply).ok());
        Ok(error.or(reply.map(Answer::Result)))
    }

    /// The exact body of the request in this row, if its frame leaves out what it repeats.
    pub(in crate::session) fn full_request(self, row: usize, frame: &Frame<'_>) -> Option<String> {
        let part =
            |frame: &Frame<'_>| Some((frame.repeats.clone(), llm::RequestBody::parse(&frame.payload().lossy().0)?));
        let mut parts = Vec::new();
        let mut row = RecordRef(row as u32);
        let mut next = part(frame).filter(|(repeats, _)| repeats.is_some())?;
        while let (Some(repeats), rest) = next {
            parts.push((repeats.messages, rest));
            row = self
                .session
                .state
                .conversations
                .request_on(frame.link, repeats.exchange)
                .filter(|earlier| earlier.0 < row.0)?;
            let earlier = self
                .session
                .rows()
                .read(row, |record| if let Event::Send(frame) = &record.event { part(frame) } else { None });
            next = earlier.ok()??;
        }
        Some(parts.into_iter().rfold(next.1, |body, (shared, rest)| body.followed_by(shared, rest)).to_json())
    }
}

impl Conversation {
    /// A conversation of which no record has been read yet.
    pub fn new(id: CallId) -> Conversation {
        Conversation {
            id,
            opening: ConversationStart::default(),
            entries: Vec::new(),
            starts: Vec::new(),
            read: 0,
            attempt: None,
        }
    }

    /// Brings the conversation to the moment that the session shows, earlier or later. Returns the index of the first
    /// entry that may have changed, if any.
    pub fn refresh(&mut self, session: &Session) -> Result<Option<usize>, journal::Error> {
        let records = session.conversations().records_of(self.id);
        if records.len() == self.read {
            return Ok(None);
        }
        if records.len() < self.read {
            // A record changes only the last entry, so only the entry that the rewind cuts into has to be read again.
            let kept = self.starts.partition_point(|start| *start < records.len()).saturating_sub(1);
            self.read = if kept > 0 { self.starts[kept] } else { 0 };
            self.entries.truncate(kept);
            self.starts.truncate(kept);
            self.attempt = None;
        }
        let first = self.entries.len().saturating_sub(1);
        while let Some(body) = records.get(self.read) {
            session.rows().read(*body, |record| match record.event {
                Event::Conversation(conversation) => self.apply_step(session, conversation.step),
                other => self.apply_exchange_event(&other),
            })?;
            self.read += 1;
        }
        self.show_attempt();
        Ok(Some(first))
    }

    /// The turns that got a whole reply, in order.
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.all_turns().filter(|turn| turn.is_complete)
    }

    /// All turns in order, including those that failed or are under way.
    pub fn all_turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.entries
            .iter()
            .filter_map(|entry| if let ConversationEntry::Turn(turn) = entry { Some(&**turn) } else { None })
    }

    /// The tokens that the LLM's servers have counted, in the latest attempt of each turn.
    pub fn usage(&self) -> Usage {
        self.all_turns().filter_map(|turn| turn.reply.usage).sum()
    }

    /// The parts of the conversation that the latest request left out.
    pub fn window(&self) -> ContextWindow {
        self.all_turns().next_back().map(|turn| turn.window).unwrap_or_default()
    }

    pub fn next_number(&self) -> usize {
        self.turns().next_back().map_or(0, |turn| turn.number) + 1
    }

    fn apply_step(&mut self, session: &Session, step: ConversationStep) {
        let number = self.next_number();
        match step {
            ConversationStep::Begin(opening) => self.opening = *opening,
            ConversationStep::Prompt { text } => self.begin(ConversationEntry::Prompt(text)),
            ConversationStep::Notice { text } => self.begin(ConversationEntry::Notice(text)),
            ConversationStep::End { why, text } => self.begin(ConversationEntry::End(why, text)),
            ConversationStep::Forked(forked) => {
                self.begin(ConversationEntry::Turn(Box::new(Turn::from_fork(number, *forked))));
            }
            ConversationStep::Turn { call, window } => {
                let api = session.state.call_index(call).and_then(|call| session.state.api_of(call));
                self.begin(ConversationEntry::Turn(Box::new(Turn {
                    number,
                    call: Some(call),
                    api,
                    window,
                    ..Turn::default()
                })));
            }
            ConversationStep::Use { index, by } => {
                if let Some(tool_use) = self.latest_use(index) {
                    tool_use.served_by = Some(by);
                }
            }
            ConversationStep::ToolResult { index, output } => {
                if let Some(tool_use) = self.latest_use(index) {
                    tool_use.result = Some(output);
                }
            }
            ConversationStep::Unknown(_) => {}
        }
    }

    fn begin(&mut self, entry: ConversationEntry) {
        self.show_attempt();
        self.attempt = None;
        self.entries.push(entry);
        self.starts.push(self.read);
    }

    fn apply_exchange_event(&mut self, event: &Event<'_>) {
        let Some(ConversationEntry::Turn(turn)) = self.entries.last_mut() else { return };
        let exchange = match event {
            Event::Send(frame) if !turn.is_complete => {
                turn.attempts += 1;
                self.attempt = turn.api.map(|api| (frame.exchange, StreamDecoder::new(api)));
                return;
            }
            Event::Recv(frame) => frame.exchange,
            Event::Response(response) => Some(response.exchange),
            Event::End(end) => Some(end.exchange),
            _ => return,
        };
        // The rest of an abandoned attempt's response may be recorded after the next attempt has begun.
        let Some((_, decoder)) = self.attempt.as_mut().filter(|(own, _)| *own == exchange) else { return };
        decoder.apply(event, Time::default());
        if decoder.outcome() == Some(&Outcome::Success) {
            turn.complete(decoder.reply());
            self.attempt = None;
        }
    }

    fn show_attempt(&mut self) {
        if let (Some(ConversationEntry::Turn(turn)), Some((_, decoder))) = (self.entries.last_mut(), &self.attempt) {
            turn.reply = decoder.reply();
            turn.remedy = decoder.remedy();
            turn.status = decoder.status();
        }
    }

    fn latest_use(&mut self, index: usize) -> Option<&mut ToolUse> {
        if let ConversationEntry::Turn(turn) = self.entries.last_mut()? { turn.tool_uses.get_mut(index) } else { None }
    }
}

impl Turn {
    fn complete(&mut self, reply: LlmReply) {
        self.tool_uses =
            reply.tool_calls().map(|call| ToolUse { request: call.clone(), served_by: None, result: None }).collect();
        self.reply = reply;
        self.is_complete = true;
        self.remedy = None;
    }

    fn from_fork(number: usize, ForkedTurn { api, content, results }: ForkedTurn) -> Turn {
        let mut turn = Turn { number, api: LlmApi::named(&api), ..Turn::default() };
        turn.complete(LlmReply { content, ..LlmReply::default() });
        for (tool_use, result) in turn.tool_uses.iter_mut().zip(results) {
            tool_use.served_by = result.by;
            tool_use.result = Some(result.output);
        }
        turn
    }
}
