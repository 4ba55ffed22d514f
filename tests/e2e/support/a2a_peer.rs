//! An A2A agent that lives in the test's own process, follows its script, and knows which tasks it started.
//!
//! Scripts are written in 1.0, and what they say is translated for the dialect at hand.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::server::Arrival;
use super::{Generation, Home, Server, Transport, Turn, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// 1.0 over JSON-RPC.
    Rpc,
    /// 1.0 over HTTP+JSON.
    Rest,
    /// 0.3 over JSON-RPC, which has no list.
    Old,
}

impl Dialect {
    pub const NEW: [Dialect; 2] = [Dialect::Rpc, Dialect::Rest];
    pub const ALL: [Dialect; 3] = [Dialect::Rpc, Dialect::Rest, Dialect::Old];
}

/// A request as it reached the agent.
#[derive(Clone)]
pub struct LoggedRequest {
    /// `card`, `extended`, `send`, `get`, `list`, `cancel` or `subscribe`.
    pub op: &'static str,
    /// Its parameters, from its body, its path and its query.
    pub params: Value,
    pub arrival: Arrival,
}

/// What the agent remembers. The test and its script can both change it.
#[derive(Default)]
pub struct PeerState {
    tasks: Mutex<Vec<Value>>,
    requests: Mutex<Vec<LoggedRequest>>,
}

pub struct A2aPeer {
    server: Server,
    peer_state: Arc<PeerState>,
}

/// One request, and what a script can do with it.
pub struct PeerRequest<'a> {
    pub turn: &'a Turn,
    pub op: &'static str,
    pub params: Value,
    /// Which request of its `op` this is, from 1.
    pub nth: usize,
    dialect: Dialect,
    peer_state: &'a PeerState,
}

impl A2aPeer {
    pub fn scripted(dialect: Dialect, script: impl Fn(&PeerRequest<'_>) + Send + Sync + 'static) -> A2aPeer {
        let peer_state = Arc::new(PeerState::default());
        let shared = peer_state.clone();
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
            let (op, params) = parse_request(turn);
            let mut requests = shared.requests.lock().unwrap();
            requests.push(LoggedRequest { op, params: params.clone(), arrival: turn.arrival.clone() });
            let nth = requests.iter().filter(|earlier| earlier.op == op).count();
            drop(requests);
            script(&PeerRequest { turn, op, params, nth, dialect, peer_state: &shared });
        });
        A2aPeer { server, peer_state }
    }

    pub fn standard(dialect: Dialect) -> A2aPeer {
        A2aPeer::scripted(dialect, |request| request.handle_normally())
    }

    /// An agent that gives only the requests of this `op` to `script`.
    pub fn on(
        dialect: Dialect,
        op: &'static str,
        script: impl Fn(&PeerRequest<'_>) + Send + Sync + 'static,
    ) -> A2aPeer {
        A2aPeer::scripted(
            dialect,
            move |request| if request.op == op { script(request) } else { request.handle_normally() },
        )
    }

    pub fn url(&self) -> String {
        self.server.target().trim_end_matches("/mcp").to_owned()
    }

    /// Its table in a config. `rules` is the rest of that table.
    pub fn peer(&self, name: &str, rules: &str) -> String {
        format!("[peers.{name}]\nprotocol = 'a2a'\nurl = '{}'\n{rules}\n", self.url())
    }

    /// A home where it is the peer `courier`.
    pub fn home(&self, rules: &str) -> Home {
        let home = Home::empty();
        home.configure(&self.peer("courier", rules));
        home
    }

    /// Lets every script that is in [`Turn::pause`] go on.
    pub fn release(&self) {
        self.server.release();
    }
}

impl Deref for A2aPeer {
    type Target = PeerState;

    fn deref(&self) -> &PeerState {
        &self.peer_state
    }
}

impl PeerState {
    pub fn got(&self, op: &str) -> Vec<LoggedRequest> {
        self.requests.lock().unwrap().iter().filter(|request| request.op == op).cloned().collect()
    }

    #[track_caller]
    pub fn awaits(&self, op: &str) -> LoggedRequest {
        eventually(op, || self.got(op).into_iter().next())
    }

    /// How many sends arrived, and how many tasks there are.
    pub fn sends(&self) -> (usize, usize) {
        (self.got("send").len(), self.tasks().len())
    }

    pub fn tasks(&self) -> Vec<Value> {
        self.tasks.lock().unwrap().clone()
    }

    /// The state of each task, such as `input_required`.
    pub fn states(&self) -> Vec<String> {
        self.tasks().iter().map(state_of).collect()
    }

    pub fn task(&self, id: &str) -> Option<Value> {
        self.tasks().into_iter().find(|task| task["id"] == id)
    }

    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) -> Value {
        let mut tasks = self.tasks.lock().unwrap();
        let task = tasks.iter_mut().find(|task| task["id"] == id).unwrap();
        change(task);
        task.clone()
    }

    /// Forgets every task, as a restart does.
    pub fn forget(&self) {
        self.tasks.lock().unwrap().clear();
    }

    /// Puts a task in a state, and returns the event that says so.
    pub fn set(&self, id: &str, state: &str) -> Value {
        let mut status = json!({"state": format!("TASK_STATE_{}", state.to_uppercase())});
        if state.ends_with("required") {
            status["message"] = json!({"messageId": "q", "role": "ROLE_AGENT", "parts": [{"text": "Which door?"}]});
        }
        let task = self.edit(id, |task| task["status"] = status.clone());
        json!({"statusUpdate": {"taskId": id, "contextId": task["contextId"], "status": status}})
    }

    /// Adds text to a task's one artifact, and returns the event that says so.
    pub fn chunk(&self, id: &str, text: &str) -> Value {
        let artifact = json!({"artifactId": "label", "parts": [{"text": text}]});
        let task = self.edit(id, |task| {
            if task["artifacts"].is_null() {
                task["artifacts"] = json!([artifact]);
            } else {
                task["artifacts"][0]["parts"].as_array_mut().unwrap().push(json!({"text": text}));
            }
        });
        let appends = task["artifacts"][0] != artifact;
        json!({"artifactUpdate": {"taskId": id, "contextId": task["contextId"], "artifact": artifact, "append": appends}})
    }

    /// Completes a task with the output `shipped`, and returns the events.
    pub fn finish(&self, id: &str) -> [Value; 2] {
        [self.chunk(id, "shipped"), self.set(id, "completed")]
    }
}

impl Deref for PeerRequest<'_> {
    type Target = PeerState;

    fn deref(&self) -> &PeerState {
        self.peer_state
    }
}

impl PeerRequest<'_> {
    /// Starts a task for the message, or resumes the one that it answers. Ids count from `t1`.
    pub fn start(&self) -> String {
        let message = &self.params["message"];
        let mut tasks = self.tasks.lock().unwrap();
        let id = message["taskId"].as_str().map_or(format!("t{}", tasks.len() + 1), str::to_owned);
        if message["taskId"].is_null() {
            let context = message["contextId"].as_str().map_or(format!("c-{id}"), str::to_owned);
            tasks.push(json!({"id": id, "contextId": context, "history": []}));
        }
        let task = tasks.iter_mut().find(|task| task["id"] == id).unwrap();
        task["history"].as_array_mut().unwrap().push(message.clone());
        task["status"] = json!({"state": "TASK_STATE_WORKING"});
        id
    }

    /// The task that it asks about.
    pub fn id(&self) -> &str {
        self.params["id"].as_str().unwrap_or_default()
    }

    pub fn is_streamed(&self) -> bool {
        format!("{} {}", self.turn.json["method"], self.turn.request_line).to_lowercase().contains("stream")
    }

    /// Opens a stream with the task as it stands.
    pub fn open(&self, id: &str) -> &Self {
        self.turn.stream();
        self.emit(json!({"task": self.task(id)}))
    }

    pub fn emit(&self, event: Value) -> &Self {
        self.turn.write(format!("data: {}\n\n", self.wrap(event)));
        self
    }

    pub fn answer(&self, result: Value) {
        self.turn.send(self.wrap(result));
    }

    pub fn hang_up(&self) {
        self.turn.hang_up();
    }

    /// Answers with one of A2A's errors.
    pub fn refuse(&self, code: i64, message: &str) {
        if self.dialect != Dialect::Rest {
            return self.turn.send(self.turn.error(code, message));
        }
        let (status, reason) = match code {
            -32001 => (404, "TASK_NOT_FOUND"),
            -32002 => (400, "TASK_NOT_CANCELABLE"),
            -32004 => (400, "UNSUPPORTED_OPERATION"),
            -32603 => (500, "INTERNAL"),
            _ => (400, "INVALID_ARGUMENT"),
        };
        let error = json!({"code": status, "message": message, "details": [{"reason": reason}]});
        self.turn.respond(status, "application/json", json!({"error": error}));
    }

    pub fn card(&self) -> Value {
        let url = format!("http://{}/a2a", self.turn.headers["host"]);
        let mut card = json!({"name": "Courier", "description": "Ships orders.", "version": "2.1",
            "capabilities": {"streaming": true}, "skills": [{"id": "ship", "description": "Ships an order."}]});
        let binding = if self.dialect == Dialect::Rest { "HTTP+JSON" } else { "JSONRPC" };
        match self.dialect {
            Dialect::Old => (card["url"], card["protocolVersion"]) = (url.into(), "0.3.0".into()),
            _ => {
                card["supportedInterfaces"] =
                    json!([{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]);
            }
        }
        card
    }

    /// Does what a standard agent would. A task completes at once, unless its message is `linger`, or names a
    /// state such as `failed` to go to.
    pub fn handle_normally(&self) {
        let state = self.task(self.id()).as_ref().map(state_of);
        let is_open = state.as_ref().is_some_and(|state| state == "working" || state.ends_with("required"));
        match self.op {
            "card" => self.turn.send(self.card()),
            "send" => self.work(&self.start()),
            "list" if self.dialect != Dialect::Old => {
                let context = &self.params["contextId"];
                let tasks = self.tasks().into_iter().filter(|task| context.is_null() || task["contextId"] == *context);
                self.answer(json!({"tasks": tasks.collect::<Vec<Value>>(), "nextPageToken": ""}));
            }
            "get" | "cancel" | "subscribe" if state.is_none() => self.refuse(-32001, "Task not found"),
            "get" => self.answer(self.task(self.id()).unwrap()),
            "cancel" if is_open => {
                self.set(self.id(), "canceled");
                self.answer(self.task(self.id()).unwrap());
            }
            "cancel" => self.refuse(-32002, "Task cannot be canceled"),
            "subscribe" if is_open => self.open(self.id()).stream_until_idle(self.id()),
            "subscribe" => self.refuse(-32004, "Task is in a terminal state"),
            _ => self.refuse(-32601, "Method not found"),
        }
    }

    fn work(&self, id: &str) {
        let events = || match self.params["message"]["parts"][0]["text"].as_str().unwrap_or_default() {
            "linger" => Vec::new(),
            state @ ("input_required" | "auth_required" | "failed" | "rejected") => vec![self.set(id, state)],
            _ => self.finish(id).to_vec(),
        };
        let opening = json!({"task": self.task(id)});
        let events = events();
        let configuration = &self.params["configuration"];
        if self.is_streamed() {
            self.turn.stream();
            let is_lingering = events.is_empty();
            for event in [opening].into_iter().chain(events) {
                self.emit(event);
            }
            if is_lingering { self.stream_until_idle(id) } else { self.hang_up() }
        } else if configuration["returnImmediately"] == true || configuration["blocking"] == false {
            self.answer(opening);
        } else {
            self.answer(json!({"task": self.await_idle(id)}));
        }
    }

    /// Keeps a stream open until its task stops working.
    pub fn stream_until_idle(&self, id: &str) {
        self.emit(json!({"task": self.await_idle(id)})).hang_up();
    }

    fn await_idle(&self, id: &str) -> Option<Value> {
        let is_over = || self.turn.state.is_over.load(std::sync::atomic::Ordering::SeqCst);
        let is_idle = |task: &Option<Value>| is_over() || task.as_ref().is_none_or(|task| state_of(task) != "working");
        eventually("the task to come to rest", || Some(self.task(id)).filter(is_idle))
    }

    fn wrap(&self, result: Value) -> Value {
        match self.dialect {
            Dialect::Rest => result,
            Dialect::Rpc => self.turn.result(result),
            Dialect::Old => self.turn.result(to_old_dialect(result)),
        }
    }
}

fn state_of(task: &Value) -> String {
    task["status"]["state"].as_str().unwrap_or_default().trim_start_matches("TASK_STATE_").to_lowercase()
}

fn parse_request(turn: &Turn) -> (&'static str, Value) {
    let target = turn.request_line.split(' ').nth(1).unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let name = turn.json["method"].as_str().unwrap_or(path).to_lowercase();
    let keywords = [("extended", "extended"), ("card", "card"), ("message", "send"), ("cancel", "cancel")];
    let keywords =
        keywords.into_iter().chain([("subscribe", "subscribe"), ("get", "get"), ("tasks/", "get"), ("tasks", "list")]);
    let op = keywords.into_iter().find(|(keyword, _)| name.contains(keyword)).map_or("other", |(_, op)| op);
    if turn.json["method"].is_string() {
        return (op, turn.json["params"].clone());
    }
    let mut params: BTreeMap<String, Value> = serde_json::from_str(&turn.text).unwrap_or_default();
    params.extend(url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.into(), value.into())));
    params.extend(path.split_once("/tasks/").map(|(_, rest)| ("id".into(), rest.split(':').next().into())));
    (op, json!(params))
}

/// The same in 0.3.
fn to_old_dialect(mut value: Value) -> Value {
    let kinds = [("task", "task"), ("message", "message")];
    for (member, kind) in
        kinds.into_iter().chain([("statusUpdate", "status-update"), ("artifactUpdate", "artifact-update")])
    {
        if value[member].is_object() {
            value = value[member].take();
            value["kind"] = kind.into();
            break;
        }
    }
    fn walk(value: &mut Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    walk(item);
                }
            }
            Value::Object(members) => {
                for member in members.values_mut() {
                    walk(member);
                }
                if members.contains_key("text") {
                    members.insert("kind".to_owned(), "text".into());
                }
            }
            Value::String(text) => {
                if let Some(name) = text.strip_prefix("TASK_STATE_").or(text.strip_prefix("ROLE_")) {
                    *text = name.to_lowercase().replace('_', "-");
                }
            }
            _ => {}
        }
    }
    walk(&mut value);
    value
}

/// The parameters of a send, as a tapped client writes them.
pub fn message(key: &str, text: &str) -> Value {
    json!({"message": {"messageId": key, "role": "ROLE_USER", "parts": [{"text": text}]}})
}

/// The text of all the artifacts in a call's result.
pub fn output(call: &Value) -> String {
    let parts =
        call["result"]["artifacts"].as_array().into_iter().flatten().flat_map(|artifact| artifact["parts"].as_array());
    parts.flatten().filter_map(|part| part["text"].as_str()).collect()
}
