//! An answer: which request it is for, and what it says of that.

use serde_json::value::RawValue;

use super::{Decoder, Signal, TaskEvent};
use crate::engine::{CallEvent, MessageRef, Outcome, Question, QuestionChannel, RecordRef};
use crate::journal::ExchangeId;
use crate::protocol::jsonrpc::{AttemptRef, Message};
use crate::protocol::mcp::Catalog;
use crate::protocol::mcp::elicitation::InputRequests;
use crate::protocol::mcp::outcome::{self, HttpContext, IdMatch};
use crate::protocol::mcp::pending::{Id, Kind, Request, RequestKey};
use crate::protocol::mcp::task::{Op, Status};
use crate::util::text::excerpt;

/// How many of a server's tools are known by name.
const MAX_LISTED: usize = 100_000;

impl Decoder {
    /// Takes in a success of which there is no more to say, and returns whether it was one.
    pub(super) fn try_plain_success(&mut self, id: Id, exchange: Option<ExchangeId>, body: RecordRef) -> bool {
        let is_in_order = |http: &HttpContext| http.status == Some(200) && http.is_json_or_events;
        let is_plain = exchange.is_none_or(|it| self.exchanges.get(&it).is_some_and(|it| is_in_order(&it.http)));
        let handle = (exchange, id);
        let Some(&Request { attempt: ticket, kind: Kind::Work | Kind::Other, .. }) =
            self.pending.open.get(&handle).filter(|_| is_plain)
        else {
            return false;
        };
        self.pending.settle(handle);
        self.emit(
            ticket,
            CallEvent::Concluded { attempt: ticket.attempt, outcome: Outcome::Success, answer: Some((body, 0)) },
        );
        true
    }

    /// The request that an answer is for. On a request's own exchange it can be for no other.
    pub(super) fn request_for(&self, id: &Id, exchange: Option<ExchangeId>) -> Option<RequestKey> {
        match exchange.and_then(|exchange| self.exchanges.get(&exchange)).map(|carrier| &carrier.requests[..]) {
            Some([only]) => Some((exchange, only.clone())),
            Some([_, ..]) => Some((exchange, id.clone())),
            _ if self.pending.open.contains_key(&(None, id.clone())) => Some((None, id.clone())),
            _ => self.pending.only(self.session(exchange), |request, _| request.untyped() == id.untyped()),
        }
    }

    pub(super) fn handle_response(
        &mut self,
        message: &Message<'_>,
        exchange: Option<ExchangeId>,
        reply: MessageRef,
        is_lossy: bool,
    ) {
        let id = message.id.map_or_else(Id::null, Id::of);
        let http = exchange.and_then(|exchange| self.exchanges.get(&exchange)).map(|carrier| &carrier.http);
        if http.is_some_and(|http| http.is_session_lost(message.error)) {
            self.signals.push(Signal::SessionLost);
        }
        let found = self.request_for(&id, exchange).and_then(|handle| Some((self.pending.open.get(&handle)?, handle)));
        let Some((&Request { attempt: ticket, context: known, ref kind, .. }, handle)) = found else {
            if http.is_none_or(|http| http.status == Some(200)) {
                self.report_unmatched(&id, exchange);
            }
            return;
        };

        // The status of a stream that resumes another says nothing about the request.
        let http = http.filter(|_| handle.0 == exchange);
        let has_own_id = handle.1 == id || handle.1.untyped() == id.untyped();
        let is_anonymous = id.json() == "null" && message.error.is_some();
        let (kind, is_modern) = (kind.clone(), http.is_some_and(|http| http.is_modern));
        let tie = match (has_own_id, is_anonymous) {
            (true, _) => IdMatch::Own,
            (false, true) => IdMatch::Null,
            (false, false) => IdMatch::Other,
        };
        let outcome = outcome::response(message, http, tie, known);
        if matches!(kind, Kind::Handshake | Kind::Tools) {
            self.is_version_rejected = outcome::rejects_version(message);
        }
        let is_mislabelled = outcome == Outcome::Success && http.is_some_and(|http| !http.is_json_or_events);
        let is_plain_refusal = matches!(outcome, Outcome::Refused(_)) && http.is_some();
        let notes = [
            (handle.1 != id && !is_anonymous && !is_plain_refusal).then(|| {
                format!("the answer's id is {}, and the request's was {}", excerpt(id.json()), excerpt(handle.1.json()))
            }),
            is_lossy.then(|| "the answer is not valid UTF-8; the recording keeps its bytes".into()),
            is_mislabelled
                .then(|| "the answer has the wrong content type, so strict clients will report failure".into()),
            outcome::framing_problem(message).map(Into::into),
        ];
        notes.into_iter().flatten().for_each(|note| self.emit(ticket, CallEvent::ProtocolViolated(note)));
        // After an answer under the wrong id, the right one may still follow on the same stream.
        if has_own_id || is_anonymous {
            self.pending.settle(handle);
        }
        self.emit(
            ticket,
            CallEvent::Concluded { attempt: ticket.attempt, outcome: outcome.clone(), answer: Some(reply) },
        );
        match (kind, message.result.filter(|_| has_own_id && message.error.is_none())) {
            (Kind::Work, Some(result)) => self.handle_unfinished(ticket, &outcome, result, reply),
            (Kind::Tools, Some(page)) => {
                let tools = Catalog::parse_tools(page);
                let room = MAX_LISTED.saturating_sub(self.listed.len());
                self.listed.extend(tools.iter().take(room).map(|tool| tool.name().into()));
                self.signals.push(Signal::Listed(tools, is_modern));
            }
            (Kind::Handshake, Some(result)) => {
                self.revision = crate::protocol::mcp::request::revision(result).or(self.revision.take())
            }
            (Kind::Task(op, task), _) if has_own_id => {
                let news = task_event(op, message, &outcome)
                    .filter(|it| !matches!(it, TaskEvent::Status(it) if it.id != task));
                self.signals.extend(news.map(|news| Signal::Task(task, news.into(), Some(ticket), reply)));
            }
            _ => {}
        }
    }

    /// Takes in a result that is a question or a task.
    fn handle_unfinished(&mut self, ticket: AttemptRef, outcome: &Outcome, result: &RawValue, reply: MessageRef) {
        match outcome {
            Outcome::NeedsInput => match InputRequests::parse(result.get()) {
                // The next round would be the very same request.
                asked if asked.is_empty() => {
                    self.emit(
                        ticket,
                        CallEvent::ProtocolViolated("its `input_required` result asks for nothing".into()),
                    );
                }
                asked => {
                    let mut question = Question::new(QuestionChannel::Round, reply, asked.summary());
                    question.round = crate::protocol::mcp::elicitation::round(asked.state.as_deref());
                    self.signals.push(Signal::Round(ticket, question));
                }
            },
            Outcome::Deferred if let Some(status) = Status::parse(result.get()) => {
                self.signals.push(Signal::Task(
                    status.id.clone(),
                    TaskEvent::Started(status).into(),
                    Some(ticket),
                    reply,
                ));
            }
            _ => {}
        }
    }

    fn report_unmatched(&mut self, id: &Id, exchange: Option<ExchangeId>) {
        let low_bits = |id: &Id| id.untyped().parse::<i128>().ok().map(|number| number as u32);
        let is_truncated = |request: &Id, _: &Request| low_bits(request).is_some() && low_bits(request) == low_bits(id);
        let truncated = self.pending.only(self.session(exchange), is_truncated);
        let hint =
            truncated.map(|(_, request)| format!("; it may be {} cut to 32 bits", request.json())).unwrap_or_default();
        self.report_violation(None, format!("an answer with id {} matches no open request{hint}", excerpt(id.json())));
    }
}

/// What the answer to a request about a task says of that task.
fn task_event(op: Op, message: &Message<'_>, outcome: &Outcome) -> Option<TaskEvent> {
    match (op, message.result, message.error) {
        (Op::Get | Op::Cancel, Some(result), None) => Status::parse(result.get()).map(TaskEvent::Status),
        (Op::Get, None, Some(_)) => matches!(outcome, Outcome::Failure(_)).then_some(TaskEvent::Unknown),
        (Op::Update, Some(_), None) => Some(TaskEvent::Answered),
        (Op::Result, Some(result), None) => Some(TaskEvent::Ended(outcome::task_result(result), false)),
        (Op::Result, None, Some(error)) => Some(TaskEvent::Ended(outcome::task_error(error), true)),
        _ => None,
    }
}
