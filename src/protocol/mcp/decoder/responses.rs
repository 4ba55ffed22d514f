//! Matches a response to its request, and reports what it shows about that attempt.

use serde_json::value::RawValue;

use super::{Decoder, Signal, TaskEvent};
use crate::engine::{CallEvent, MessageRef, Outcome, Question, QuestionChannel, RecordRef};
use crate::journal::ExchangeId;
use crate::protocol::jsonrpc::{AttemptRef, Message};
use crate::protocol::mcp::Catalog;
use crate::protocol::mcp::elicitation::InputRequests;
use crate::protocol::mcp::outcome::{self, HttpContext, IdMatch};
use crate::protocol::mcp::pending::{Id, Kind, Request, RequestKey};
use crate::protocol::mcp::server;
use crate::protocol::mcp::task::{Op, Status};
use crate::util::text::excerpt;

/// How many of a server's tools are known by name.
const MAX_LISTED: usize = 100_000;

impl Decoder {
    /// Handles a success of which there is no more to report, and returns whether it was one.
    pub(super) fn try_plain_success(&mut self, id: Id, exchange: Option<ExchangeId>, body: RecordRef) -> bool {
        let is_in_order = |http: &HttpContext| http.status == Some(200) && http.is_json_or_events;
        let is_plain = exchange
            .is_none_or(|exchange| self.exchanges.get(&exchange).is_some_and(|carrier| is_in_order(&carrier.http)));
        if !is_plain {
            return false;
        }
        let key = (exchange, id);
        let Some(&Request { attempt, kind: Kind::Work | Kind::Other, .. }) = self.pending.open.get(&key) else {
            return false;
        };
        self.pending.settle(key);
        self.emit(
            attempt,
            CallEvent::Concluded { attempt: attempt.attempt, outcome: Outcome::Success, answer: Some((body, 0)) },
        );
        true
    }

    /// The request that an answer is for. On a request's own exchange it can be for no other.
    pub(super) fn request_for(&self, id: &Id, exchange: Option<ExchangeId>) -> Option<RequestKey> {
        match exchange.and_then(|exchange| self.exchanges.get(&exchange)).map(|carrier| &carrier.requests[..]) {
            Some([only]) => Some((exchange, only.clone())),
            Some([_, ..]) => Some((exchange, id.clone())),
            None | Some([]) if self.pending.open.contains_key(&(None, id.clone())) => Some((None, id.clone())),
            None | Some([]) => {
                self.pending.only(self.session(exchange), |request, _| request.untyped() == id.untyped())
            }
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
        let found = self.request_for(&id, exchange).and_then(|key| Some((self.pending.open.get(&key)?, key)));
        let Some((&Request { attempt, context, ref kind, .. }, key)) = found else {
            if http.is_none_or(|http| http.status == Some(200)) {
                self.report_unmatched(&id, exchange);
            }
            return;
        };

        // The status of a stream that resumes another says nothing about the request.
        let http = if key.0 == exchange { http } else { None };
        let has_own_id = key.1 == id || key.1.untyped() == id.untyped();
        let has_null_id = id.json() == "null" && message.error.is_some();
        let kind = kind.clone();
        let is_modern = http.is_some_and(|http| http.is_modern);
        let id_match = match (has_own_id, has_null_id) {
            (true, _) => IdMatch::Own,
            (false, true) => IdMatch::Null,
            (false, false) => IdMatch::Other,
        };
        let outcome = outcome::response(message, http, id_match, context);
        if matches!(kind, Kind::Handshake | Kind::Tools) {
            self.is_version_rejected = outcome::rejects_version(message);
        }
        let is_mislabelled = outcome == Outcome::Success && http.is_some_and(|http| !http.is_json_or_events);
        let is_plain_refusal = matches!(outcome, Outcome::Refused(_)) && http.is_some();
        let mut violations: Vec<String> = Vec::new();
        if key.1 != id && !has_null_id && !is_plain_refusal {
            violations.push(format!(
                "the answer's id is {}, and the request's was {}",
                excerpt(id.json()),
                excerpt(key.1.json())
            ));
        }
        if is_lossy {
            violations.push("the answer is not valid UTF-8; the recording keeps its bytes".into());
        }
        if is_mislabelled {
            violations.push("the answer has the wrong content type, so strict clients will report failure".into());
        }
        if let Some(problem) = outcome::framing_problem(message) {
            violations.push(problem.into());
        }
        for violation in violations {
            self.emit(attempt, CallEvent::ProtocolViolated(violation));
        }
        // After an answer under the wrong id, the right one may still follow on the same stream.
        if has_own_id || has_null_id {
            self.pending.settle(key);
        }
        self.emit(
            attempt,
            CallEvent::Concluded { attempt: attempt.attempt, outcome: outcome.clone(), answer: Some(reply) },
        );
        let result = if has_own_id && message.error.is_none() { message.result } else { None };
        if matches!(kind, Kind::Handshake | Kind::Tools) {
            self.signals.extend(result.and_then(server::name).map(Signal::Named));
        }
        match (kind, result) {
            (Kind::Work, Some(result)) => self.handle_unfinished(attempt, &outcome, result, reply),
            (Kind::Tools, Some(page)) => {
                let tools = Catalog::parse_tools(page);
                let room = MAX_LISTED.saturating_sub(self.listed.len());
                self.listed.extend(tools.iter().take(room).map(|tool| tool.name().into()));
                self.signals.push(Signal::Listed(tools, is_modern));
            }
            (Kind::Handshake, Some(result)) => {
                self.revision = server::revision(result).or(self.revision.take());
            }
            (Kind::Task(op, task), _) if has_own_id => {
                let Some(event) = task_event(op, message, &outcome) else { return };
                let is_other_task = matches!(&event, TaskEvent::Status(status) if status.id != task);
                if !is_other_task {
                    self.signals.push(Signal::Task(task, event.into(), Some(attempt), reply));
                }
            }
            _ => {}
        }
    }

    /// Handles a result that is a question or a task.
    fn handle_unfinished(&mut self, attempt: AttemptRef, outcome: &Outcome, result: &RawValue, reply: MessageRef) {
        match outcome {
            Outcome::NeedsInput => match InputRequests::parse(result.get()) {
                // The next round would be the very same request.
                requests if requests.is_empty() => {
                    self.emit(
                        attempt,
                        CallEvent::ProtocolViolated("its `input_required` result asks for nothing".into()),
                    );
                }
                requests => {
                    let mut question = Question::new(QuestionChannel::Round, reply, requests.summary());
                    question.round = crate::protocol::mcp::elicitation::round(requests.state.as_deref());
                    self.signals.push(Signal::Round(attempt, question));
                }
            },
            Outcome::Deferred if let Some(status) = Status::parse(result.get()) => {
                self.signals.push(Signal::Task(
                    status.id.clone(),
                    TaskEvent::Started(status).into(),
                    Some(attempt),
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

/// The task event in the answer to a request about a task.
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
