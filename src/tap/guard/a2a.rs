//! Takes an agent's sends to another agent through the engine, and retells their tasks to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::{Value, json};
use url::Url;

use super::Guard;
use super::write::{GuardedRequest, Handled, RequestKind, internal_error};
use crate::config::{Binding, ToolRules};
use crate::engine::guard::GuardResponse;
use crate::engine::{Approval, Call, ChunkRef, MessageRef, Outcome};
use crate::journal::{self, Event, placeholder};
use crate::protocol::a2a::task::{self, Assembly};
use crate::protocol::a2a::{self, Envelope, Op, ParsedRequest, ParsedResponse, Template};
use crate::runtime::{CallSpec, Connection, Error};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, Session};
use crate::tap::pending::PendingRequest;
use crate::tap::reply;
use crate::tap::session::first_line;
use crate::util::json::{check_token_limit, parse_object};

/// JSON-RPC leaves this code to servers, and A2A has not taken it.
const GUARD_ERROR: i64 = -32000;
const CONFLICT: u16 = 409;

/// The end of a guarded send.
pub enum SendOutcome {
    /// The agent is no longer waiting.
    Gone,
    /// The peer's own refusal or error is to be passed on as it came, if it is at hand. Otherwise this is.
    Error { status: u16, body: String, is_peers: bool },
    /// A body, or the last events of a stream.
    Results(Vec<String>),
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
    /// The latest piece that has been taken into account.
    latest: Option<MessageRef>,
    /// The stream whose next event continues what has been told, if there is one.
    source: Option<u64>,
}

impl Guard {
    /// Whether a send may simply be forwarded, because the user says that this agent only reads.
    pub fn can_forward_sends(&self) -> bool {
        self.setup.reload();
        self.session.iter().for_each(|station| station.apply_privacy_rules());
        self.can_forward(&self.setup.rules(a2a::SEND_NAME), None)
    }
}

impl<'a> GuardedSend<'a> {
    pub fn new(
        guard: &'a Guard,
        text: &'a str,
        asking: &'a ParsedRequest<'a>,
        waiter: &'a Rc<PendingRequest>,
    ) -> GuardedSend<'a> {
        GuardedSend {
            guard,
            text,
            request: asking,
            pending: waiter,
            streamed: RefCell::default(),
            was_edited: Cell::default(),
        }
    }

    /// Sees it through. Call [`Guard::delivered`] once it is known whether the ending has gone out.
    pub async fn serve(
        &self,
        connection: Result<Rc<Connection>, Error>,
        url: Url,
        traceparent: Option<String>,
    ) -> SendOutcome {
        let GuardedSend { guard, text, request: asking, pending: waiter, .. } = self;
        let (params, arguments) = (parse_object(asking.json), asking.message());
        let attended = match (connection, &guard.session, params) {
            (Ok(connection), Some(station), Ok(params)) if arguments["role"] != Value::Null => {
                _ = station.recorder.catch_up();
                let (id, traceparent) = (asking.id.map(|_| waiter.id.value()), traceparent.or(asking.traceparent()));
                let original = Rc::new(Template { id, params, is_streamed: asking.op == Op::Stream, url, traceparent });
                let plan = |rules: ToolRules| CallSpec {
                    a2a_template: Some(original.clone()),
                    ..CallSpec::tool_or_send(a2a::SEND_NAME, rules, Approval::Ask)
                };
                let rules = guard.setup.rules(a2a::SEND_NAME);
                let fingerprints =
                    station.fingerprints(a2a::SEND, a2a::SEND_NAME, &arguments, rules.key_arg.as_deref());
                let write = GuardedRequest {
                    text,
                    pending: waiter,
                    connection: &connection,
                    fingerprint: fingerprints[0],
                    fingerprints,
                    arguments,
                    key: asking.key(),
                    rules: rules.for_sending(),
                    budget: asking.budget(),
                    kind: RequestKind::Send { returns_at_once: asking.returns_immediately() },
                    round: None,
                    plan: &plan,
                    was_reviewed: Default::default(),
                };
                let attended = guard.handle(station, &write).await;
                if let Handled::Respond { call, .. } = attended {
                    self.was_edited.set(write.was_edited(&station.recorder.call(call)));
                }
                attended
            }
            (Err(error), ..) => internal_error(waiter, &first_line(&error)),
            _ => {
                guard.record_frame(text, |frame| Event::Ask(frame));
                let problem =
                    check_token_limit(text).err().unwrap_or("it holds no message with a role that can be read".into());
                Handled::Rejected(GuardResponse::NotRun, format!("The guard did not send this, because {problem}."))
            }
        };
        self.end(attended)
            .unwrap_or_else(|error| self.end(internal_error(waiter, &first_line(&error))).unwrap_or(SendOutcome::Gone))
    }

    fn end(&self, attended: Handled) -> Result<SendOutcome, Error> {
        let (number, telling, station) = match (attended, &self.guard.session) {
            (Handled::Respond { call, telling }, Some(station)) => (call, telling, station),
            (Handled::Rejected(telling, text), _) => {
                let (status, body) = self.refusal(&format!("indoubt: {text}"), json!({"action": telling}));
                self.guard.record_frame(&body, |frame| Event::Tell(frame));
                return Ok(SendOutcome::Error { status, body, is_peers: false });
            }
            _ => return Ok(SendOutcome::Gone),
        };
        let ending = {
            let session = station.recorder.session();
            session.with_reveal(Reveal::Everything, || self.compose(&session, &session.calls()[number], telling))?
        };
        let body = match &ending {
            SendOutcome::Error { body, .. } => body.clone(),
            SendOutcome::Results(results) => results.join("\n"),
            SendOutcome::Gone => String::new(),
        };
        self.guard.record_response(station, self.pending, &body, telling).map(|()| ending)
    }

    fn compose(&self, session: &Session, call: &Call, telling: GuardResponse) -> Result<SendOutcome, journal::Error> {
        let answer = session.answer(call)?;
        let note = |action: &str| {
            let task = call.task().map(|task| &task.id);
            json!({"action": action, "call": call.id, "key": call.key, "task": task, "state": call.idle_state(), "runs": call.runs()})
        };
        let last = call.attempts.last().and_then(|attempt| attempt.result());
        let is_peers = matches!(
            (telling, last),
            (GuardResponse::Own, Some(Outcome::Failure(_))) | (GuardResponse::NotRun, Some(Outcome::Refused(_)))
        );
        let (status, body) = match (telling, answer) {
            (GuardResponse::Own | GuardResponse::HandedOver, Some(answer)) if is_incomplete(answer.json()) => {
                let task =
                    call.task().map(|task| format!(" Get task {} for its outcome.", task.id)).unwrap_or_default();
                self.refusal(&(reply::withheld(call) + &task), note("withheld"))
            }
            (GuardResponse::Own | GuardResponse::HandedOver, Some(Answer::Error(error))) => self.error(&error),
            (GuardResponse::Own | GuardResponse::HandedOver, Some(answer))
                if !is_peers || self.streamed.borrow().latest.is_some() =>
            {
                if self.request.op == Op::Stream && call.task().is_some() {
                    return self.new_events(session, call).map(SendOutcome::Results);
                }
                let Some(mut result) = answer.parse_bounded() else {
                    let opening = task::as_send_result_verbatim(answer.json(), self.request.dialect);
                    return Ok(SendOutcome::Results(vec![self.result(&opening)]));
                };
                let action = match telling {
                    GuardResponse::HandedOver => Some("handed_over"),
                    _ if self.was_edited.get() => Some("edited"),
                    _ => call.task().filter(|task| task.attempt.is_none()).map(|_| "verified"),
                };
                action.into_iter().for_each(|action| task::annotate(&mut result, "dev.indoubt/guard", note(action)));
                return Ok(SendOutcome::Results(vec![
                    self.result(&task::as_send_result(&result, self.request.dialect).to_string()),
                ]));
            }
            (GuardResponse::NotRun, _) => self.refusal(&reply::not_run(call), note("not_run")),
            (GuardResponse::AlreadyRan | GuardResponse::Own | GuardResponse::HandedOver, _) if call.runs().min > 0 => {
                let text = format!(
                    "indoubt: An equal message was already sent, so this one was not. {} If you mean to start it once more, send it again with a new messageId.",
                    reply::why(call)
                );
                self.refusal(&text, note("already_ran"))
            }
            _ => self.refusal(&reply::unknown(call), note("unknown")),
        };
        Ok(SendOutcome::Error { status, body, is_peers })
    }

    /// The events that a streaming sender is to get now.
    pub fn events(&self) -> Vec<String> {
        let Some((station, (id, _))) = self.guard.session.as_ref().zip(self.pending.attachment.get()) else {
            return Vec::new();
        };
        let session = station.recorder.session();
        session
            .with_reveal(Reveal::Everything, || self.new_events(&session, session.call(id)?).ok())
            .unwrap_or_default()
    }

    /// Events pass as they came from the one stream that the sender is level with. What a poll or
    /// another stream adds is made from the difference, so no chunk comes twice.
    fn new_events(&self, session: &Session, call: &Call) -> Result<Vec<String>, journal::Error> {
        let (mut told, dialect) = (self.streamed.borrow_mut(), self.request.dialect);
        let Some((task, last)) =
            call.task().and_then(|task| Some((task, *task.chunks.last().filter(|_| task.last_update.is_some())?)))
        else {
            return Ok(Vec::new());
        };
        let before = told.latest.replace(last.message);
        let is_new = |piece: &&ChunkRef| {
            before.is_none_or(|(body, member)| (piece.message.0.0, piece.message.1) > (body.0, member))
        };
        let fresh = &task.chunks[task.chunks.len() - task.chunks.iter().rev().take_while(is_new).count()..];
        let stream = Some(last.source).filter(|source| *source != ChunkRef::ANSWER);
        let (source, mut events) = (if before.is_none() { stream } else { told.source }, Vec::new());
        told.source = source;
        for piece in fresh.iter().filter(|piece| Some(piece.source) == source) {
            let text = session.text_of(piece.message)?.unwrap_or_default();
            if let Some(Envelope::Result(result)) = Envelope::open(&text, false).filter(|_| !is_incomplete(&text)) {
                ParsedResponse::parse(result).iter().for_each(|said| told.task.add(said));
                events.push(self.result(result));
            }
        }
        let now = (!fresh.is_empty() && source != Some(last.source)).then(|| session.task(task)).transpose()?;
        if let Some(now) = now.filter(|now| !is_incomplete(now)) {
            let now: Value = serde_json::from_str(&now).unwrap_or_default();
            let is_ahead = told.task.is_ahead_of(&now);
            let missed = told.task.catch_up(now, dialect);
            told.source = stream.filter(|_| !is_ahead).or(source.filter(|_| missed.is_empty()));
            events.extend(missed.iter().map(|event| self.result(&event.to_string())));
        }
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
                status.filter(|it| (400..600).contains(it)).map_or(400, |it| it as u16),
                format!(r#"{{"error":{json}}}"#),
            ),
        }
    }

    fn refusal(&self, text: &str, note: Value) -> (u16, String) {
        let details = json!([{"@type": "dev.indoubt/guard", "dev.indoubt/guard": note}]);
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

/// Whether something that an agent said has a marker or a mask where its content was.
fn is_incomplete(json: &str) -> bool {
    placeholder::is_withheld(json) || mask::holds_ours(json)
}
