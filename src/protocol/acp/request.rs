//! Builds the requests that indoubt sends to an ACP server.

use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use crate::config::Mode;

/// The most manifests that a server gives in one answer.
const MAX_AGENTS: &str = "1000";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    /// Every manifest, or that of one agent.
    Agents(Option<&'a str>),
    Start,
    Resume(&'a str),
    Get(&'a str),
    Cancel(&'a str),
    Session(&'a str),
}

impl Route<'_> {
    pub fn to_request_line(self, base: &Url) -> (Method, Url) {
        let (method, path): (Method, &[&str]) = match self {
            Route::Agents(None) => (Method::GET, &["agents"]),
            Route::Agents(Some(name)) => (Method::GET, &["agents", name]),
            Route::Start => (Method::POST, &["runs"]),
            Route::Resume(run) => (Method::POST, &["runs", run]),
            Route::Get(run) => (Method::GET, &["runs", run]),
            Route::Cancel(run) => (Method::POST, &["runs", run, "cancel"]),
            Route::Session(session) => (Method::GET, &["sessions", session]),
        };
        let mut url = base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if self == Route::Agents(None) {
            url.query_pairs_mut().append_pair("limit", MAX_AGENTS);
        }
        (method, url)
    }

    /// What the route does, in a word or two.
    pub fn label(self) -> &'static str {
        match self {
            Route::Agents(_) => "list agents",
            Route::Start => "create run",
            Route::Resume(_) => "resume run",
            Route::Get(_) => "get run",
            Route::Cancel(_) => "cancel run",
            Route::Session(_) => "get session",
        }
    }
}

/// The body that starts a run with a call's message, in the session that is the message's context.
pub fn start(message: &Value, agent: &str, mode: Mode) -> Value {
    let mut body = json!({"agent_name": agent, "input": [encode_message(message)], "mode": mode.name()});
    if let Some(session) = message["contextId"].as_str() {
        body["session_id"] = session.into();
    }
    body
}

/// The body that resumes a run with a call's message.
pub fn resume(message: &Value, mode: Mode) -> Value {
    json!({"await_resume": {"type": "message", "message": encode_message(message)}, "mode": mode.name()})
}

fn encode_message(message: &Value) -> Value {
    let part = |given: &Value| {
        let (kind, mut part) = match (given["text"].as_str(), given["raw"].as_str(), given["url"].as_str()) {
            (Some(text), ..) => ("text/plain", json!({"content": text})),
            (_, Some(raw), _) => ("application/octet-stream", json!({"content": raw, "content_encoding": "base64"})),
            (.., Some(url)) => ("application/octet-stream", json!({"content_url": url})),
            _ => ("application/json", json!({"content": given.get("data").unwrap_or(given).to_string()})),
        };
        part["content_type"] = given["mediaType"].as_str().unwrap_or(kind).into();
        if let Some(name) = given["filename"].as_str() {
            part["name"] = name.into();
        }
        part
    };
    json!({"role": "user", "parts": Value::from_iter(message["parts"].as_array().into_iter().flatten().map(part))})
}
