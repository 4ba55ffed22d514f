//! The part of the fold that follows a model's turns, and notes which records make up each conversation.

use std::collections::HashMap;

use super::Fold;
use crate::config::Api;
use crate::engine::{Body, CallId, Fact};
use crate::journal::{Event, ExchangeId, Frame, LinkId, Talk, TalkStep};
use crate::protocol::jsonrpc::Ticket;
use crate::protocol::llm::{self, Hearing};

#[derive(Default)]
pub struct Talks {
    /// Each conversation's records, in the order in which the conversations began.
    pub(in crate::session) threads: Vec<(CallId, Vec<Body>)>,
    /// The thread of each turn.
    turns: HashMap<usize, usize>,
    pub(in crate::session) requests: HashMap<(LinkId, ExchangeId), Body>,
    /// The exchanges that are open. A reply is kept only until it is known what came of it.
    open: HashMap<(LinkId, ExchangeId), (Ticket, Option<Hearing>)>,
}

impl Talks {
    /// Whether more is expected on an exchange with a model.
    pub fn is_listening(&self, link: LinkId, exchange: ExchangeId) -> bool {
        self.open.get(&(link, exchange)).is_some_and(|(_, hearing)| hearing.is_some())
    }
}

impl Fold {
    /// The API that a call went by, if it is a turn.
    pub fn api_of(&self, call: usize) -> Option<Api> {
        let subject = Some(&self.calls[call].subject).filter(|subject| &*subject.method == llm::TURN)?;
        Api::named(&self.peer(subject.identity)?.record.protocol)
    }

    /// Takes in a record if it belongs to a conversation with a model, and says whether it did.
    pub(super) fn overhear_model(&mut self, event: &Event<'_>) -> bool {
        let at = match event {
            Event::Talk(talk) => return self.note_talk(talk),
            Event::Send(frame) => return self.model_asked(frame).is_some(),
            _ if self.talks.open.is_empty() => return false,
            Event::Recv(Frame { link, exchange: Some(exchange), .. }) => (*link, *exchange),
            Event::Response(response) => (response.link, response.exchange),
            Event::End(end) => (end.link, end.exchange),
            _ => return false,
        };
        let Some((Ticket { call, attempt }, mut hearing)) = self.talks.open.remove(&at) else { return false };
        hearing.iter_mut().for_each(|hearing| hearing.take_in(event, self.last.wall));
        if let Some(outcome) = hearing.take_if(|it| it.outcome().is_some()).and_then(|it| it.outcome().cloned()) {
            self.take_pulse(self.calls[call].subject.identity, &outcome);
            let answer = outcome.is_answer().then_some((self.body(), 0));
            self.change(call, Fact::Concluded { attempt, outcome, answer });
        } else if hearing.as_ref().is_some_and(Hearing::is_streaming) {
            self.change(call, Fact::Progressed { attempt, fraction: None });
        }
        if !matches!(event, Event::End(_)) {
            self.talks.open.insert(at, (Ticket { call, attempt }, hearing));
        }
        self.add_to_turn(call);
        true
    }

    fn model_asked(&mut self, frame: &Frame<'_>) -> Option<()> {
        let (at, call) = ((frame.link, frame.exchange?), self.number(frame.call?)?);
        let hearing = Hearing::new(self.api_of(call)?);
        self.change(call, Fact::Sending);
        let ticket = Ticket { call, attempt: self.calls[call].attempts.len() - 1 };
        self.talks.open.insert(at, (ticket, Some(hearing)));
        self.talks.requests.insert(at, self.body());
        self.add_to_turn(call);
        Some(())
    }

    fn add_to_turn(&mut self, call: usize) {
        let body = self.body();
        self.attribute(call);
        self.talks.turns.get(&call).into_iter().for_each(|thread| self.talks.threads[*thread].1.push(body));
    }

    fn note_talk(&mut self, Talk { conversation, step }: &Talk) -> bool {
        let (body, threads) = (self.body(), &mut self.talks.threads);
        let thread = threads.iter().rposition(|(id, _)| id == conversation).unwrap_or_else(|| {
            threads.push((*conversation, Vec::new()));
            threads.len() - 1
        });
        threads[thread].1.push(body);
        let about = match step {
            TalkStep::Turn { call, .. } => {
                self.number(*call).inspect(|call| _ = self.talks.turns.insert(*call, thread))
            }
            TalkStep::Use { by, .. } => self.number(by.call),
            _ => None,
        };
        about.or(self.number(*conversation)).into_iter().for_each(|call| self.attribute(call));
        true
    }
}
