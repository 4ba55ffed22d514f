//! A language model's server that follows the test's script, in either API.
//!
//! It refuses a request that breaks one of its API's documented rules, as the real one would.

use std::collections::HashSet;
use std::ops::Deref;

use serde_json::{Value, json};

use super::{Arrival, Generation, Home, Server, Transport, Turn};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    OpenAi,
    Anthropic,
}

impl Api {
    pub const BOTH: [Api; 2] = [Api::OpenAi, Api::Anthropic];

    /// Picks what belongs to this API.
    pub fn pick<T>(self, openai: T, anthropic: T) -> T {
        if self == Api::OpenAi { openai } else { anthropic }
    }
}

/// A tool's name, and its arguments as the model writes them.
pub type ToolCall<'a> = (&'a str, &'a str);

pub struct Model {
    server: Server,
    api: Api,
}

/// One request, and what a script can do with it.
pub struct ModelRequest<'a> {
    turn: &'a Turn,
    pub api: Api,
}

impl Model {
    pub fn scripted(api: Api, script: impl Fn(&ModelRequest<'_>) + Send + Sync + 'static) -> Model {
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match check(api, turn) {
            Ok(()) => script(&ModelRequest { turn, api }),
            Err(rule) => {
                ModelRequest { turn, api }.refuse(400, &[], "invalid_request_error", &format!("broken rule: {rule}"));
            }
        });
        Model { server, api }
    }

    /// Answers each request with the next of these lists of tool calls. For an empty one, and after
    /// the last, it says `Done.`
    pub fn calling(api: Api, turns: &'static [&'static [ToolCall<'static>]]) -> Model {
        Model::scripted(api, move |request| match turns.get(request.nth - 1) {
            Some([]) | None => request.say("Done."),
            Some(calls) => request.call(calls),
        })
    }

    /// Its table in a config. `settings` is the rest of that table.
    pub fn table(&self, settings: &str) -> String {
        let api = self.api.pick("openai", "anthropic");
        let url = self.server.target().replace("/mcp", "/v1");
        format!("[model]\napi = '{api}'\nbase_url = '{url}'\nname = 'tiny'\n{settings}\n")
    }

    /// A home with this model and no peer.
    pub fn alone(&self, settings: &str) -> Home {
        let home = Home::empty();
        home.configure(&self.table(settings));
        home
    }

    /// A home with this model, where `server` is the peer `shop` with these `rules`.
    pub fn with(&self, settings: &str, server: &Server, rules: &str) -> Home {
        Home::with(server, &format!("{rules}\n{}", self.table(settings)))
    }

    pub fn requests(&self) -> Vec<Arrival> {
        self.server.arrivals()
    }

    /// The body of the latest request.
    #[track_caller]
    pub fn latest(&self) -> Value {
        self.requests().pop().unwrap().json
    }

    /// The results of tool calls in the latest request.
    #[track_caller]
    pub fn tool_results(&self) -> Vec<String> {
        results(&self.latest())
    }

    /// The name and the schema of each tool in the latest request.
    #[track_caller]
    pub fn tools(&self) -> Vec<(String, Value)> {
        tools(self.api, &self.latest())
    }

    /// Lets every script that is in [`Turn::pause`] go on.
    pub fn release(&self) {
        self.server.release();
    }
}

impl Deref for ModelRequest<'_> {
    type Target = Turn;

    fn deref(&self) -> &Turn {
        self.turn
    }
}

impl ModelRequest<'_> {
    pub fn say(&self, text: &str) {
        self.play(&self.events(text, &[])).hang_up();
    }

    pub fn call(&self, calls: &[ToolCall<'_>]) {
        self.play(&self.events("", calls)).hang_up();
    }

    pub fn tool_results(&self) -> Vec<String> {
        results(&self.json)
    }

    pub fn tool_names(&self) -> Vec<String> {
        tools(self.api, &self.json).into_iter().map(|(name, _)| name).collect()
    }

    /// Begins a stream with these events, and leaves it open.
    pub fn play(&self, events: &[String]) -> &Turn {
        self.stream().write(events.concat())
    }

    /// The events of a whole reply, with its text and its arguments in two pieces each. It counts
    /// a token for every four bytes of the request.
    pub fn events(&self, text: &str, calls: &[ToolCall<'_>]) -> Vec<String> {
        let halves = |text: &str| {
            let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
            [first, second].into_iter().filter(|half| !half.is_empty()).map(str::to_owned).collect::<Vec<String>>()
        };
        let tokens = self.turn.text.len() / 4;
        let mut events = Vec::new();
        let id = |index: usize| format!("call_{}_{index}", self.nth);
        let calls = Vec::from_iter(calls.iter().enumerate().map(|(index, call)| (index, id(index), call)));
        if self.api == Api::OpenAi {
            let chunk = |delta: Value| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
            events.push(chunk(json!({"role": "assistant", "content": ""})));
            events.extend(halves(text).iter().map(|half| chunk(json!({"content": half}))));
            for (index, id, (name, arguments)) in &calls {
                let function = json!({"name": name, "arguments": ""});
                let first = json!({"index": index, "id": id, "type": "function", "function": function});
                let rest = halves(arguments)
                    .into_iter()
                    .map(|piece| json!({"index": index, "function": {"arguments": piece}}));
                events.extend([first].into_iter().chain(rest).map(|piece| chunk(json!({"tool_calls": [piece]}))));
            }
            let reason = if calls.is_empty() { "stop" } else { "tool_calls" };
            events.push(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}));
            events.push(json!({"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 7}}));
            return events.iter().map(|event| self.event(event)).chain(["data: [DONE]\n\n".into()]).collect();
        }
        let message =
            json!({"role": "assistant", "content": [], "usage": {"input_tokens": tokens, "output_tokens": 1}});
        events.extend([json!({"type": "message_start", "message": message}), json!({"type": "ping"})]);
        let said = (!text.is_empty()).then(|| (json!({"type": "text", "text": ""}), "text_delta", "text", text));
        let uses = calls.iter().map(|(_, id, (name, arguments))| {
            let block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
            (block, "input_json_delta", "partial_json", *arguments)
        });
        for (index, (block, kind, member, whole)) in said.into_iter().chain(uses).enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            let delta =
                |piece| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, member: piece}});
            events.extend(halves(whole).into_iter().map(delta));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta = json!({"stop_reason": if calls.is_empty() { "end_turn" } else { "tool_use" }});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}}));
        events.push(json!({"type": "message_stop"}));
        events.iter().map(|event| self.event(event)).collect()
    }

    pub fn event(&self, data: &Value) -> String {
        let name = data["type"].as_str().map(|name| format!("event: {name}\n"));
        format!("{}data: {data}\n\n", name.unwrap_or_default())
    }

    /// An error in its API's format.
    pub fn error_body(&self, kind: &str, message: &str) -> Value {
        let openai = json!({"error": {"message": message, "type": kind, "param": null, "code": kind}});
        self.api.pick(openai, json!({"type": "error", "error": {"type": kind, "message": message}}))
    }

    pub fn refuse(&self, status: u16, headers: &[&str], kind: &str, message: &str) {
        let headers = [headers, &["content-type: application/json"]].concat();
        self.head(status, &headers).write(self.error_body(kind, message).to_string()).hang_up();
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn results(body: &Value) -> Vec<String> {
    let parts = items(&body["messages"]).flat_map(|message| items(&message["content"]).chain([message]));
    let results = parts.filter(|part| part["role"] == "tool" || part["type"] == "tool_result");
    results.map(|result| result["content"].as_str().unwrap().to_owned()).collect()
}

fn tools(api: Api, body: &Value) -> Vec<(String, Value)> {
    let tools = items(&body["tools"]).map(|tool| api.pick(&tool["function"], tool));
    tools
        .map(|tool| (tool["name"].as_str().unwrap().into(), tool[api.pick("parameters", "input_schema")].clone()))
        .collect()
}

fn check(api: Api, request: &Arrival) -> Result<(), &'static str> {
    let demand = |holds: bool, rule: &'static str| holds.then_some(()).ok_or(rule);
    let is_name = |name: &str| {
        (1..=64).contains(&name.len())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character))
    };
    let body = &request.json;
    let mut names = HashSet::new();
    demand(request.request_line.contains(api.pick("POST /v1/chat/completions ", "POST /v1/messages ")), "the path")?;
    for (name, schema) in tools(api, body) {
        demand(is_name(&name) && names.insert(name), "tool names are plain and unique")?;
        let is_choice = ["anyOf", "oneOf", "allOf"].iter().any(|word| schema.get(word).is_some());
        demand(schema["type"] == "object" && !is_choice, "a schema is a plain object")?;
    }
    let mut awaited = Vec::<&Value>::new();
    let mut ids = HashSet::new();
    let mut role = &Value::Null;
    for message in items(&body["messages"]) {
        let blocks = |kind: &'static str| items(&message["content"]).filter(move |block| block["type"] == kind);
        let answered = blocks("tool_result").map(|block| &block["tool_use_id"]).chain(message.get("tool_call_id"));
        for id in answered {
            awaited.remove(awaited.iter().position(|awaited_id| *awaited_id == id).ok_or("a result follows its call")?);
        }
        demand(awaited.is_empty() || message["role"] == "tool", "each call is followed by its result")?;
        for call in items(&message["tool_calls"]).chain(blocks("tool_use")) {
            let function = api.pick(&call["function"], call);
            let arguments = function["arguments"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            demand(arguments.as_ref().unwrap_or(&call["input"]).is_object(), "arguments are an object")?;
            demand(function["name"].as_str().is_some_and(is_name), "a call's name is plain")?;
            demand(call["id"].as_str().is_some_and(|id| is_name(id) && ids.insert(id)), "ids are plain and unique")?;
            awaited.push(&call["id"]);
        }
        if api == Api::Anthropic {
            let expected = if *role == "user" { "assistant" } else { "user" };
            demand(message["role"] == expected && message["content"][0].is_object(), "roles alternate")?;
            demand(
                blocks("text").all(|block| block["text"].as_str().is_some_and(|text| !text.trim().is_empty())),
                "no blanks",
            )?;
        }
        role = &message["role"];
    }
    let is_versioned = request.headers.contains_key("anthropic-version") && body["max_tokens"].is_u64();
    demand(api == Api::OpenAi || is_versioned, "there is a version and a limit")?;
    demand(awaited.is_empty() && !role.is_null(), "the last call has its result")
}
