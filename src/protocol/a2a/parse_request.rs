//! Recognises an A2A request, and reads its operation, task and parameters.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Dialect, Op, proto};
use crate::config::{Binding, Version};
use crate::engine::{Key, TaskId};
use crate::journal::Frame;
use crate::net::grpc;
use crate::protocol::jsonrpc::{self, Message, value};
use crate::util::json::parse_bounded;
use crate::util::text::without_bom;

/// Every field is taken raw, so that one of the wrong type does not hide the others.
#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow, alias = "request")]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    configuration: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

pub struct ParsedRequest<'a> {
    pub op: Op,
    pub dialect: Dialect,
    /// The task that the request asks about. A send names its task in its message.
    pub task: Option<TaskId>,
    pub id: Option<&'a RawValue>,
    /// The request's parameters as they were written.
    pub json: &'a str,
    params: Params<'a>,
    /// The URL shows that the request answers a task, although the message does not.
    resumes: bool,
}

impl<'a> ParsedRequest<'a> {
    /// Reads a recorded request, whose body is `text`.
    pub fn of(frame: &Frame<'_>, text: &'a str) -> Option<ParsedRequest<'a>> {
        let http = frame.http.as_ref().filter(|http| !http.headers.contains_key("mcp-protocol-version"))?;
        if http.headers.get("content-type").is_some_and(|kind| kind == grpc::CONTENT_TYPE) {
            let op = proto::op_at(&http.url)?;
            let params = jsonrpc::object::<Params<'a>>(text).unwrap_or_default();
            let task = jsonrpc::text(params.id).map(|id| TaskId::from(&*id));
            return Some(ParsedRequest {
                op,
                dialect: Dialect::GRPC,
                task,
                id: None,
                json: text,
                params,
                resumes: false,
            });
        }
        ParsedRequest::new(&http.method, &http.url, http.headers.get(super::VERSION_HEADER).map(String::as_str), text)
    }

    /// A request whose operation and task are known from its URL alone.
    pub(super) fn from_route(
        op: Op,
        dialect: Dialect,
        task: Option<TaskId>,
        json: &'a str,
        resumes: bool,
    ) -> ParsedRequest<'a> {
        ParsedRequest { op, dialect, task, id: None, json, params: Params::default(), resumes }
    }

    pub fn new(method: &str, url: &str, version: Option<&str>, body: &'a str) -> Option<ParsedRequest<'a>> {
        let body = without_bom(body).trim_start();
        if let Some(message) = jsonrpc::object::<Message<'a>>(body).filter(|message| message.method.is_some()) {
            return ParsedRequest::over_rpc(&message);
        }
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let (op, task, base) = route(method, path)?;
        let is_old = version.map_or(base.ends_with("/v1"), |version| version.starts_with("0."));
        let dialect = Dialect { version: if is_old { Version::V0_3 } else { Version::V1_0 }, binding: Binding::Rest };
        let params = jsonrpc::object(body).unwrap_or_default();
        Some(ParsedRequest { op, dialect, task, id: None, json: body, params, resumes: false })
    }

    fn over_rpc(message: &Message<'a>) -> Option<ParsedRequest<'a>> {
        let names = [Version::V1_0, Version::V0_3].into_iter().flat_map(|version| Op::ALL.map(|op| (version, op)));
        let mut names = names.filter(|(version, op)| message.method.as_deref() == Some(op.rpc_method(*version)));
        let (version, op) = names.find(|(_, op)| *op != Op::Card)?;
        let params: Params<'a> = message.params();
        let task = jsonrpc::text(params.id).map(|id| TaskId::from(&*id));
        // MCP has a `tasks/get` and a `tasks/cancel` too, which name their task by `taskId`.
        if version == Version::V0_3 && matches!(op, Op::Get | Op::Cancel) && task.is_none() {
            return None;
        }
        let dialect = Dialect { version, binding: Binding::JsonRpc };
        let json = message.params.map_or("{}", RawValue::get);
        Some(ParsedRequest { op, dialect, task, id: message.id, json, params, resumes: false })
    }

    /// A send's message, or any other request's parameters.
    pub fn arguments(&self) -> &'a str {
        self.params.message.map_or(if self.json.is_empty() { "{}" } else { self.json }, RawValue::get)
    }

    /// The request's message, or its text if the message is too large or nested too deeply to parse.
    pub fn message(&self) -> Value {
        parse_bounded(self.arguments()).unwrap_or_else(|_| self.arguments().into())
    }

    pub fn key(&self) -> Option<Key> {
        self.ids().message_id?.parse().ok()
    }

    /// Whether the request is a send that answers a task.
    pub fn is_answer(&self) -> bool {
        self.resumes || self.ids().task_id.is_some_and(|id| !id.is_empty())
    }

    fn ids(&self) -> Ids {
        self.params.message.and_then(|message| jsonrpc::object(message.get())).unwrap_or_default()
    }

    pub fn budget(&self) -> Option<Duration> {
        value(self.params.metadata)["budgetMs"].as_f64().map(|millis| Duration::from_millis(millis as u64))
    }

    pub fn traceparent(&self) -> Option<String> {
        value(self.params.metadata)["traceparent"].as_str().map(str::to_owned)
    }

    /// Whether the sender wants no more than the task's id from this request.
    pub fn returns_immediately(&self) -> bool {
        let configuration = value(self.params.configuration);
        self.op == Op::Send
            && match self.dialect.version {
                Version::V1_0 => {
                    configuration["returnImmediately"] == true || configuration["return_immediately"] == true
                }
                Version::V0_3 => configuration["blocking"] == false,
            }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ids {
    #[serde(alias = "message_id")]
    message_id: Option<String>,
    #[serde(alias = "task_id")]
    task_id: Option<String>,
}

/// The operation at a path, the task that the path names, and the part of the path before both.
pub(super) fn route<'a>(method: &str, path: &'a str) -> Option<(Op, Option<TaskId>, &'a str)> {
    let (before, last) = path.trim_end_matches('/').rsplit_once('/')?;
    let last = percent_encoding::percent_decode_str(last).decode_utf8_lossy();
    let op = match (method, &*last, before.strip_suffix("/tasks")) {
        ("POST", "message:send", _) => Op::Send,
        ("POST", "message:stream", _) => Op::Stream,
        (_, _, Some(base)) => {
            let (op, id) = match (method, last.rsplit_once(':')) {
                ("POST", Some((id, "cancel"))) => (Op::Cancel, id),
                (_, Some((id, "subscribe"))) => (Op::Subscribe, id),
                ("GET", _) => (Op::Get, &*last),
                _ => return None,
            };
            return Some((op, Some(id.into()), base));
        }
        ("GET", "tasks", _) => Op::List,
        ("GET", "extendedAgentCard" | "authenticatedExtendedCard", _) => Op::ExtendedCard,
        ("GET", "card", _) if before.ends_with("/v1") => Op::ExtendedCard,
        ("GET", "agent-card.json" | "agent.json", _) => Op::Card,
        ("GET", ..) if before.ends_with("/agentCard") => Op::Card,
        _ => return None,
    };
    Some((op, None, before))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(method: &str, url: &str, body: &str) -> String {
        let request = ParsedRequest::new(method, url, None, body);
        request.map_or("no".into(), |request| {
            format!("{:?} {:?} {}", request.op, request.task.map(|id| id.to_string()), request.dialect)
        })
    }

    #[test]
    fn every_dialect_is_recognised_and_mcp_is_not() {
        let rpc = |method: &str, params: &str| format!(r#"{{"id":1,"method":"{method}","params":{params}}}"#);
        assert_eq!(read("POST", "http://a/", &rpc("SendMessage", "{}")), "Send None A2A 1.0 over JSON-RPC");
        assert_eq!(
            read("POST", "http://a/", &rpc("tasks/get", r#"{"id":"t"}"#)),
            r#"Get Some("t") A2A 0.3 over JSON-RPC"#
        );
        assert_eq!(read("POST", "http://a/x/message%3Astream", "{}"), "Stream None A2A 1.0 over HTTP+JSON");
        assert_eq!(read("POST", "http://a/v1/tasks/a%2Fb:cancel", ""), r#"Cancel Some("a/b") A2A 0.3 over HTTP+JSON"#);
        assert_eq!(read("POST", "http://a/mcp", &rpc("tasks/get", r#"{"taskId":"t"}"#)), "no");
        assert_eq!(read("POST", "http://a/tasks", &rpc("tools/call", "{}")), "no");
        assert_eq!(read("GET", "http://a/mcp", ""), "no");
    }
}
