//! Takes a client's sends to an A2A peer through the engine, and reports their tasks to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::{Value, json};
use url::Url;

use super::Guard;
use super::refusal::Refusal;
use super::request::{GuardedRequest, RequestKind};
use super::write::Handled;
use crate::config::{Binding, ToolRules};
use crate::engine::guard::{self, GuardResponse};
use crate::engine::{Approval, Attempt, Call, ChunkRef, Claims, MessageRef, TaskId};
use crate::journal::{self, Event, placeholder};
use crate::protocol::a2a::task::{self, Assembly};
use crate::protocol::a2a::{self, Envelope, Op, ParsedRequest, ParsedResponse, Template};
use crate::protocol::wire_message::WireMessage;
use crate::runtime::{CallSpec, Connection, Error};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, Session};
use crate::tap::pending::PendingRequest;
use crate::tap::reply::{self, Action, GUARD_META};
use crate::util::json::{check_token_limit, parse_object};

/// JSON-RPC leaves this code to servers, and A2A has not taken it.
const GUARD_ERROR: i64 = -32000;
const CONFLICT: u16 = 409;

/// The end of a guarded send.
pub enum SendOutcome {
    /// The client is no longer waiting.
    Gone,
    /// The peer's own response to this very request: its body, or the rest of its stream.
    Peers(Vec<u8>),
    Error {
        status: u16,
        body: String,
    },
    /// A body, or the last events of a stream.
    Results(Vec<String>),
}

/// How the peer's own stream has told the sender that there is nothing to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamEnd {
    /// The task has ended, or the stream held a message or an error in its place.
    Final,
    /// The task needs input or a login.
    Interrupted,
}

/// One send, and what its sender has been told of its task so far.
pub struct GuardedSend<'a> {
    guard: &'a Guard,
    text: &'a str,
    request: &'a ParsedRequest<'a>,
    pending: &'a Rc<PendingRequest>,
    streamed: RefCell<StreamedTask>,
    was_edited: Cell<bool>,
}

#[derive(Default)]
struct StreamedTask {
    task: Assembly,
    /// The latest chunk that has been taken into account.
    latest: Option<MessageRef>,
    /// The stream whose next event continues what has been told, if there is one.
    source: Option<u64>,
    /// The task whose events have passed straight from the peer's response to this request.
    passed: Option<TaskId>,
    end: Option<StreamEnd>,
}

impl<'a> GuardedSend<'a> {
    pub fn new(
        guard: &'a Guard,
        text: &'a str,
        parsed: &'a ParsedRequest<'a>,
        pending: &'a Rc<PendingRequest>,
    ) -> GuardedSend<'a> {
        GuardedSend { guard, text, request: parsed, pending, streamed: RefCell::default(), was_edited: Cell::default() }
    }

    /// Takes the send through the engine. Give the result to [`GuardedSend::finish`].
    pub async fn serve(
        &self,
        connection: Result<Rc<Connection>, Error>,
        url: Url,
        traceparent: Option<String>,
    ) -> Handled {
        let GuardedSend { guard, text, request: parsed, pending, .. } = self;
        let params = parse_object(parsed.json);
        let arguments = parsed.message();
        match (connection, &guard.session, params) {
            (Ok(connection), Some(tap_session), Ok(params)) if arguments["role"] != Value::Null => {
                _ = tap_session.recorder.catch_up();
                let id = parsed.id.map(|_| pending.id.value());
                let traceparent = traceparent.or(parsed.traceparent());
                let original = Rc::new(Template { id, params, is_streamed: parsed.op == Op::Stream, url, traceparent });
                let spec = |rules: ToolRules| CallSpec {
                    a2a_template: Some(original.clone()),
                    ..CallSpec::tool_or_send(a2a::SEND_NAME, rules, Approval::Ask)
                };
                let rules = guard.setup.rules(a2a::SEND_NAME);
                let fingerprints =
                    tap_session.fingerprints(a2a::SEND, a2a::SEND_NAME, &arguments, rules.key_arg.as_deref());
                let write = GuardedRequest {
                    text,
                    pending,
                    connection: &connection,
                    tool: a2a::SEND_NAME,
                    claims: Claims::default(),
                    fingerprint: fingerprints[0],
                    fingerprints,
                    arguments,
                    key: parsed.key(),
                    rules: rules.for_sending(),
                    budget: parsed.budget(),
                    kind: RequestKind::Send { returns_immediately: parsed.returns_immediately() },
                    round: None,
                    spec: &spec,
                    was_reviewed: Cell::default(),
                    instead_of_passing: Cell::default(),
                };
                let handled = guard.handle(tap_session, &write).await;
                if let Handled::Respond { call, .. } = handled {
                    self.was_edited.set(write.was_edited(&tap_session.recorder.call(call)));
                }
                handled
            }
            (Err(error), ..) => guard.internal_error(pending, &error.summary()),
            _ => {
                guard.requests.record_frame(text, |frame| Event::Ask(frame));
                let problem = check_token_limit(text)
                    .err()
                    .map_or("it holds no message with a role that can be read".into(), |error| error.to_string());
                let text = format!("The guard did not send this, because {problem}.");
                Handled::Rejected(Refusal::new(GuardResponse::NotRun, text))
            }
        }
    }

    /// Composes and records the outcome. Call [`Guard::delivered`] once it is known whether that has been written.
    ///
    /// `response` is the peer's body or opening error, if the client can still be given that.
    pub fn finish(&self, handled: Handled, response: Option<Vec<u8>>) -> SendOutcome {
        self.end(handled, response).unwrap_or_else(|error| {
            self.end(self.guard.internal_error(self.pending, &error.summary()), None).unwrap_or(SendOutcome::Gone)
        })
    }

    fn end(&self, handled: Handled, response: Option<Vec<u8>>) -> Result<SendOutcome, Error> {
        let (call_index, response_kind, tap_session) = match (handled, &self.guard.session) {
            (Handled::Respond { call, response_kind }, Some(tap_session)) => (call, response_kind, tap_session),
            (Handled::Rejected(Refusal { response, text, call, .. }), _) => {
                let meta = reply::rejection_meta(response, call.or(self.pending.call()));
                let (status, body) = self.refusal(&format!("indoubt: {text}"), meta);
                self.guard.requests.record_frame(&body, |frame| Event::Tell(frame));
                return Ok(SendOutcome::Error { status, body });
            }
            _ => return Ok(SendOutcome::Gone),
        };
        let outcome = {
            let session = tap_session.recorder.session();
            let call = &session.calls()[call_index];
            match response {
                _ if self.stream_end().is_some() => SendOutcome::Peers(Vec::new()),
                Some(response) if self.passes_response(call, response_kind) => SendOutcome::Peers(response),
                _ => session.with_reveal(Reveal::Everything, || self.compose(&session, call, response_kind))?,
            }
        };
        let body = match &outcome {
            SendOutcome::Peers(body) => body.clone(),
            SendOutcome::Error { body, .. } => body.clone().into_bytes(),
            SendOutcome::Results(results) => results.join("\n").into_bytes(),
            SendOutcome::Gone => Vec::new(),
        };
        self.guard.requests.record_response(tap_session, self.pending, &body, response_kind)?;
        Ok(outcome)
    }

    /// Whether the guard has nothing to add to the peer's response to this very request.
    fn passes_response(&self, call: &Call, response_kind: GuardResponse) -> bool {
        let Some((_, request_index)) = self.pending.attachment.get() else { return false };
        let needs_note = |attempt: &Attempt| self.was_edited.get() && attempt.succeeded();
        guard::passed_attempt(call, request_index, response_kind).is_some_and(|attempt| !needs_note(attempt))
    }

    fn compose(
        &self,
        session: &Session,
        call: &Call,
        response_kind: GuardResponse,
    ) -> Result<SendOutcome, journal::Error> {
        let answer = session.payloads().answer(call)?;
        let note = |action: Action| {
            let mut note = action.describe(call);
            note["task"] = json!(call.task().map(|task| &task.id));
            note
        };
        let (status, body) = match (response_kind, answer) {
            (GuardResponse::Own | GuardResponse::HandedOver, Some(answer)) if is_incomplete(answer.json()) => {
                let task =
                    call.task().map(|task| format!(" Get task {} for its outcome.", task.id)).unwrap_or_default();
                self.refusal(&(reply::withheld(call) + &task), note(Action::Withheld))
            }
            (GuardResponse::Own | GuardResponse::HandedOver, Some(Answer::Error(error))) => self.error(&error),
            (GuardResponse::Own | GuardResponse::HandedOver, Some(answer)) => {
                if self.request.op == Op::Stream && call.task().is_some() {
                    return self.new_events(session, call).map(SendOutcome::Results);
                }
                let Some(mut result) = answer.parse_bounded() else {
                    let opening = task::as_send_result_verbatim(answer.json(), self.request.dialect);
                    return Ok(SendOutcome::Results(vec![self.result(&opening)]));
                };
                let action = if response_kind == GuardResponse::HandedOver {
                    Some(Action::HandedOver)
                } else if self.was_edited.get() {
                    Some(Action::Edited)
                } else if call.task().is_some_and(|task| task.attempt.is_none()) {
                    Some(Action::Verified)
                } else {
                    None
                };
                if let Some(action) = action {
                    task::annotate(&mut result, GUARD_META, note(action));
                }
                return Ok(SendOutcome::Results(vec![
                    self.result(&task::as_send_result(&result, self.request.dialect).to_string()),
                ]));
            }
            (GuardResponse::NotRun, _) => self.refusal(&reply::not_run(call), note(Action::NotRun)),
            (GuardResponse::AlreadyRan | GuardResponse::Own | GuardResponse::HandedOver, _) if call.runs().min > 0 => {
                let text = format!(
                    "indoubt: An equal message was already sent, so this one was not. {} If you mean to start it once more, send it again with a new messageId.",
                    reply::why(call)
                );
                self.refusal(&text, note(Action::AlreadyRan))
            }
            (GuardResponse::Own | GuardResponse::HandedOver, _) => {
                self.refusal(&reply::failed(call), note(Action::Failed))
            }
            _ => self.refusal(&reply::unknown(call, self.pending.on_doubt(call)), note(Action::Unknown)),
        };
        Ok(SendOutcome::Error { status, body })
    }

    /// Notes an event of the peer's response to this very request. Returns false for an error that opens the stream.
    pub fn may_pass(&self, event: &[u8]) -> bool {
        let mut streamed = self.streamed.borrow_mut();
        let json = WireMessage::event(event).json();
        let response = match Envelope::open(&json, false) {
            Some(Envelope::Result(result)) => ParsedResponse::parse(result),
            Some(Envelope::Error(..)) if streamed.passed.is_none() && streamed.end.is_none() => return false,
            Some(Envelope::Error(..)) => {
                streamed.end = Some(StreamEnd::Final);
                return true;
            }
            None => return true,
        };
        let Ok(response) = response else { return true };
        match &response.task {
            None if streamed.passed.is_none() => streamed.end = Some(StreamEnd::Final),
            // A peer may also stream messages, and the events of its own subtasks.
            Some(task) if streamed.passed.get_or_insert_with(|| task.clone()) == task => {
                streamed.task.add(&response);
                streamed.end = match response.status().map(|(phase, _)| phase) {
                    Some(phase) if phase.is_terminal() => Some(StreamEnd::Final),
                    Some(phase) if phase.is_interrupted() => Some(StreamEnd::Interrupted),
                    Some(_) => None,
                    None => streamed.end,
                };
            }
            _ => {}
        }
        true
    }

    pub fn stream_end(&self) -> Option<StreamEnd> {
        self.streamed.borrow().end
    }

    /// The events that a streaming sender is to get now, if it cannot get them from its own attempt.
    pub fn events(&self) -> Vec<String> {
        let Some((tap_session, (id, index))) = self.guard.session.as_ref().zip(self.pending.attachment.get()) else {
            return Vec::new();
        };
        let session = tap_session.recorder.session();
        let may_yet_stream = |call: &Call| guard::own_attempts(call, index).iter().any(Attempt::is_awaited);
        match session.call(id) {
            Some(call) if !may_yet_stream(call) && self.stream_end().is_none() => {
                session.with_reveal(Reveal::Everything, || self.new_events(&session, call)).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    /// Events pass as they came from the one stream that the sender has caught up with. What a poll or
    /// another stream adds is made from the difference, so no chunk comes twice.
    fn new_events(&self, session: &Session, call: &Call) -> Result<Vec<String>, journal::Error> {
        let mut streamed = self.streamed.borrow_mut();
        let dialect = self.request.dialect;
        let Some(task) = call.task().filter(|task| task.last_update.is_some()) else { return Ok(Vec::new()) };
        let Some(&last) = task.chunks.last() else { return Ok(Vec::new()) };
        let before = streamed.latest.replace(last.message);
        let is_new = |chunk: &&ChunkRef| {
            before.is_none_or(|(body, field)| (chunk.message.0.0, chunk.message.1) > (body.0, field))
        };
        let fresh = &task.chunks[task.chunks.len() - task.chunks.iter().rev().take_while(is_new).count()..];
        let stream = Some(last.source).filter(|source| *source != ChunkRef::ANSWER);
        let source = if before.is_none() && streamed.passed.is_none() { stream } else { streamed.source };
        let mut events = Vec::new();
        streamed.source = source;
        for chunk in fresh.iter().filter(|chunk| Some(chunk.source) == source) {
            let text = session.payloads().text_of(chunk.message)?.unwrap_or_default();
            if !is_incomplete(&text)
                && let Some(Envelope::Result(result)) = Envelope::open(&text, false)
            {
                if let Ok(response) = ParsedResponse::parse(result) {
                    streamed.task.add(&response);
                }
                events.push(self.result(result));
            }
        }
        if fresh.is_empty() || source == Some(last.source) {
            return Ok(events);
        }
        let current = session.payloads().task(task)?;
        if is_incomplete(&current) {
            return Ok(events);
        }
        let current: Value = serde_json::from_str(&current).unwrap_or_default();
        let is_ahead = streamed.task.is_ahead_of(&current);
        let missed = streamed.task.catch_up(current, dialect);
        streamed.source = if stream.is_some() && !is_ahead {
            stream
        } else if missed.is_empty() {
            source
        } else {
            None
        };
        events.extend(missed.iter().map(|event| self.result(&event.to_string())));
        Ok(events)
    }

    fn result(&self, json: &str) -> String {
        match self.request.dialect.binding {
            Binding::JsonRpc => reply::envelope(&self.pending.id, "result", json),
            _ => json.to_owned(),
        }
    }

    fn error(&self, json: &str) -> (u16, String) {
        let status = serde_json::from_str::<Value>(json).ok().and_then(|error| error["code"].as_u64());
        match self.request.dialect.binding {
            Binding::JsonRpc => (200, reply::envelope(&self.pending.id, "error", json)),
            _ => (
                status.filter(|status| (400..600).contains(status)).map_or(400, |status| status as u16),
                format!(r#"{{"error":{json}}}"#),
            ),
        }
    }

    fn refusal(&self, text: &str, note: Value) -> (u16, String) {
        let details = json!([{"@type": GUARD_META, GUARD_META: note}]);
        match self.request.dialect.binding {
            Binding::JsonRpc => self.error(&json!({"code": GUARD_ERROR, "message": text, "data": details}).to_string()),
            // 0.3's clients look for the message at the top.
            _ => {
                let error = json!({"code": CONFLICT, "status": "ABORTED", "message": text, "details": details});
                (CONFLICT, json!({"error": error, "message": text}).to_string())
            }
        }
    }
}

/// Whether an A2A peer's message has a placeholder or a mask where its content was.
fn is_incomplete(json: &str) -> bool {
    placeholder::is_withheld(json) || mask::holds_ours(json)
}
