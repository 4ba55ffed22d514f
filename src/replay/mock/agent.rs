//! A mock of a recorded A2A peer, for a client of any dialect.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Notifier;
use super::script::{RecordedResponse, Request, ResponseIndex, ResponseKind};
use crate::engine::{Call, CallIndex, Task, TaskId, TaskPhase, Time};
use crate::journal;
use crate::protocol::a2a::{self, Dialect, Envelope, Op, ParsedRequest, ParsedResponse, convert, message, task};
use crate::replay::{diff, normalize};
use crate::session::{Session, Timeline};
use crate::util::text::{excerpt, nearest};

/// The fields of a card about the real peer's interfaces, security and signatures.
const OMITTED_CARD_FIELDS: [&str; 6] = [
    "additionalInterfaces",
    "security",
    "securityRequirements",
    "securitySchemes",
    "signatures",
    "supportsAuthenticatedExtendedCard",
];

pub enum AgentResponse {
    /// A card, a message, a task or a page of tasks, in the client's dialect.
    Result(Value),
    /// A task that is to be waited for or followed.
    Task(TaskId),
    /// A JSON-RPC error.
    Error(Value),
    NoResponse,
    Disconnect,
}

/// A recorded task that a client has started.
struct StartedTask {
    current: Value,
    /// The task after its cancellation, if the recording has one.
    cancelled: Option<Value>,
    dialect: Dialect,
}

pub struct MockAgent {
    timeline: Timeline,
    responses: ResponseIndex,
    card: Value,
    /// The started tasks, which cannot outnumber those in the recording.
    tasks: HashMap<TaskId, StartedTask>,
    /// The client's id for each recorded message and context, so that the client finds its own ids in a task.
    ids: HashMap<String, String>,
}

impl MockAgent {
    pub fn new(session: Session, peer: String, notify: Notifier) -> Result<MockAgent, journal::Error> {
        let responses = ResponseIndex::new(&session, &peer, notify)?;
        let recorded = diff::card(&session, &peer)?;
        let mut card = json!({
            "name": peer, "description": "A recorded agent.", "version": "recorded", "skills": [],
            "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        });
        let fields = recorded.iter().filter_map(|card| card.json().as_object()).flatten();
        for (name, value) in fields {
            if !OMITTED_CARD_FIELDS.contains(&name.as_str()) {
                card[name] = value.clone();
            }
        }
        card["capabilities"] = json!({"streaming": recorded.is_none_or(|card| card.supports_streaming())});
        Ok(MockAgent {
            timeline: Timeline::new(vec![session]),
            responses,
            card,
            tasks: HashMap::new(),
            ids: HashMap::new(),
        })
    }

    fn session(&self) -> &Session {
        &self.timeline.sessions[0]
    }

    /// Answers a request that reached us at `origin`.
    pub fn handle_request(&mut self, parsed: &ParsedRequest<'_>, origin: &str, query: &str) -> AgentResponse {
        let dialect = parsed.dialect;
        let id = match parsed.op {
            Op::Card | Op::ExtendedCard => return AgentResponse::Result(self.card(origin)),
            Op::Send | Op::Stream => return self.send(parsed).unwrap_or_else(|cause| error(-32603, cause.to_string())),
            Op::List => return AgentResponse::Result(self.list(parsed, query)),
            Op::Get | Op::Cancel | Op::Subscribe => parsed.task.clone().unwrap_or_else(|| "".into()),
        };
        let Some(started) = self.tasks.get_mut(&id) else {
            let near = nearest(id.as_str(), self.tasks.keys().map(TaskId::as_str));
            let near = near.map(|near| format!(" The nearest is `{}`.", excerpt(near))).unwrap_or_default();
            return error(-32001, format!("No message so far has started a task `{id}`.{near}"));
        };
        let phase = task::phase_of(&started.current);
        match parsed.op {
            Op::Subscribe if phase.is_terminal() => return error(-32004, format!("Task `{id}` has ended.")),
            Op::Subscribe => return AgentResponse::Task(id),
            Op::Cancel if let Some(cancelled) = started.cancelled.take() => started.current = cancelled,
            Op::Cancel if phase != TaskPhase::Canceled => {
                return error(-32002, format!("In the recording, task `{id}` was not cancelled at this point."));
            }
            _ => {}
        }
        AgentResponse::Result(self.task(&id, dialect, false))
    }

    /// The card in the shapes of both versions, with every interface pointing at `origin`.
    fn card(&self, origin: &str) -> Value {
        let mut card = self.card.clone();
        let offers = [("1.0", "JSONRPC"), ("1.0", "HTTP+JSON"), ("0.3", "JSONRPC"), ("0.3", "HTTP+JSON")];
        let offer = |(version, binding)| json!({"url": origin, "protocolBinding": binding, "protocolVersion": version});
        card["supportedInterfaces"] = offers.into_iter().map(offer).collect();
        card["url"] = origin.into();
        card["protocolVersion"] = "0.3.0".into();
        card["preferredTransport"] = "JSONRPC".into();
        card
    }

    /// A started task as it stands, or as it did when it had just been sent a message.
    pub fn task(&self, id: &TaskId, dialect: Dialect, is_fresh: bool) -> Value {
        let Some(started) = self.tasks.get(id) else { return Value::Null };
        let mut now = convert::result(self.renamed(started.current.clone()), started.dialect, dialect);
        if is_fresh && let Some(fields) = now.as_object_mut() {
            fields.shift_remove("artifacts");
            fields.insert("status".into(), json!({"state": convert::state(TaskPhase::Working, dialect)}));
        }
        now
    }

    fn list(&self, parsed: &ParsedRequest<'_>, query: &str) -> Value {
        let params = normalize::parse(parsed.json);
        let mut pairs = url::form_urlencoded::parse(query.as_bytes());
        let in_query = pairs.find(|(name, _)| name == "contextId").map(|(_, context)| context);
        let context = message::context(&params).or(in_query.as_deref());
        let tasks = self.tasks.keys().map(|id| self.task(id, parsed.dialect, false));
        let tasks: Vec<Value> = tasks.filter(|task| context.is_none() || message::context(task) == context).collect();
        json!({"nextPageToken": "", "pageSize": tasks.len(), "totalSize": tasks.len(), "tasks": tasks})
    }

    fn send(&mut self, parsed: &ParsedRequest<'_>) -> Result<AgentResponse, journal::Error> {
        let message = parsed.message();
        let request = Request {
            method: a2a::SEND,
            name: a2a::SEND_NAME,
            arguments: normalize::message_parts(&message, parsed.dialect),
        };
        let response = match self.responses.next(&self.timeline.sessions[0], &request) {
            Ok(response) => response,
            // A2A wants a list of typed objects as an error's data.
            Err(error) => return Ok(AgentResponse::Error(json!({"code": error["code"], "message": error["message"]}))),
        };
        let call = self.session().calls()[response.call].clone();
        let from = normalize::dialect(self.session(), &call);
        let recorded = normalize::arguments(self.session(), &call)?.0;
        let keys = call.key.iter().cloned().chain(self.session().state.key_aliases(response.call));
        for key in keys {
            self.rename(Some(key.as_str()), message::key(&message));
        }
        self.rename(message::context(&recorded), message::context(&message));
        let started = response.task.and_then(|task| call.tasks().get(task));
        if let Some(task) = started {
            let started = self.start(response, &call, task, from)?;
            self.rename(message::context(&started.current), message::context(&message));
            self.tasks.insert(task.id.clone(), started);
        }
        let (text, is_success) = match (response.kind, started) {
            (ResponseKind::NoResponse, _) => return Ok(AgentResponse::NoResponse),
            (ResponseKind::Disconnect | ResponseKind::NotInTrace(_), _) => return Ok(AgentResponse::Disconnect),
            (ResponseKind::Answer(_, true), Some(task)) => return Ok(AgentResponse::Task(task.id.clone())),
            (ResponseKind::Answer(reply, is_success), _) => {
                (self.session().payloads().text_of(reply)?.unwrap_or_default(), is_success)
            }
        };
        Ok(match Envelope::open(&text, !is_success) {
            Some(Envelope::Result(result)) if let Ok(parsed_response) = ParsedResponse::parse(result) => {
                AgentResponse::Result(convert::result(
                    self.renamed(parsed_response.value_unbounded()),
                    from,
                    parsed.dialect,
                ))
            }
            Some(Envelope::Error(json, _)) => AgentResponse::Error(as_rpc(normalize::parse(json))),
            _ => AgentResponse::Disconnect,
        })
    }

    /// The task as it stood before the recorded client next answered or cancelled it.
    fn start(
        &mut self,
        response: RecordedResponse,
        call: &Call,
        task: &Task,
        dialect: Dialect,
    ) -> Result<StartedTask, journal::Error> {
        let answered = task
            .continued_by
            .and_then(|continuation| self.session().call(continuation))
            .map(|continuation| continuation.opened.wall);
        let cancel = match &task.cancel {
            Some(cancel) if answered.is_none() && task.phase == TaskPhase::Canceled => {
                Some(call.opened.wall + cancel.requested.since(call.opened.steady))
            }
            _ => None,
        };
        let last = normalize::parse(&self.session().payloads().task(task)?);
        let earlier = answered.or(cancel).map(|wall| self.as_of(wall, response.call, &task.id)).transpose()?.flatten();
        let mut now = earlier.unwrap_or_else(|| last.clone());
        // If only a search found the task, the recording has just its id and its phase.
        if !now.is_object() {
            now = json!({"id": task.id, "contextId": "", "status": {"state": convert::state(task.phase, dialect)}});
        }
        Ok(StartedTask { current: now, cancelled: cancel.map(|_| last), dialect })
    }

    fn as_of(&mut self, wall: Time, call: CallIndex, id: &TaskId) -> Result<Option<Value>, journal::Error> {
        self.timeline.seek(wall);
        let session = self.session();
        let task = session.calls()[call].tasks().iter().find(|task| task.id == *id);
        let json = task.map(|task| session.payloads().task(task)).transpose();
        self.timeline.return_to_present();
        Ok(json?.map(|json| normalize::parse(&json)))
    }

    fn rename(&mut self, recorded: Option<&str>, given: Option<&str>) {
        const MAX_ID_BYTES: usize = 1 << 10;
        if let (Some(recorded), Some(given)) = (recorded, given)
            && given.len() <= MAX_ID_BYTES
        {
            self.ids.insert(recorded.to_owned(), given.to_owned());
        }
    }

    fn renamed(&self, mut result: Value) -> Value {
        let mut open = vec![&mut result];
        while let Some(object) = open.pop() {
            for (name, value) in object.as_object_mut().into_iter().flatten() {
                match (name.as_str(), value) {
                    ("messageId" | "contextId", Value::String(id)) => *id = self.ids.get(id).unwrap_or(id).clone(),
                    ("history", Value::Array(messages)) => open.extend(messages),
                    ("status" | "message", inner) => open.push(inner),
                    _ => {}
                }
            }
        }
        result
    }
}

fn error(code: i64, message: String) -> AgentResponse {
    AgentResponse::Error(json!({"code": code, "message": message}))
}

/// Converts a recorded error to JSON-RPC. Over HTTP+JSON, its code was an HTTP status.
fn as_rpc(error: Value) -> Value {
    let code = match error["code"].as_i64() {
        Some(..0) => return error,
        Some(404) => -32001,
        Some(400) => -32602,
        _ => -32603,
    };
    json!({"code": code, "message": error["message"].as_str().map_or_else(|| excerpt(&error.to_string()), str::to_owned)})
}
