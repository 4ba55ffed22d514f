//! A call that another program reports without its frames, put into the frames that it would have had.

use std::borrow::Cow;

use super::lenient_json::{Node, quote};
use super::sink::{EventTime, Sink};
use crate::engine::TraceGaps;
use crate::journal::{BUILT_IN, Event, Frame, LinkId, ReportedOutcome, ReportedOutcomeKind, ReportedRequest};
use crate::protocol::mcp;
use crate::util::json;
use crate::util::text::excerpt;

/// How much of a text is searched for what a client says of a call. The rest is the tool's own.
const PREFIX_BYTES: usize = 400;

#[derive(Clone, Default)]
pub enum Arguments {
    #[default]
    Unknown,
    /// A JSON object that is worth showing, but was masked or shortened, so equal ones prove nothing.
    Partial(String),
    Exact(String),
}

impl Arguments {
    /// Reads an object, or one that is spelled in a string. Anything else becomes the member `input`.
    pub fn of(node: Node<'_>) -> Arguments {
        let text = node.string();
        let object = text.as_deref().map(Node::parse).unwrap_or(node);
        match text.as_deref() {
            _ if object.is_object() => Arguments::Exact(json::compact(object.json())),
            Some("") => Arguments::Unknown,
            _ if node.is_some() => Arguments::Exact(format!(r#"{{"input":{}}}"#, json::compact(node.json()))),
            _ => Arguments::Unknown,
        }
    }

    /// The same, from a tool that may mask or shorten what it passes on.
    pub fn of_telemetry(node: Node<'_>) -> Arguments {
        const MASKS: [&str; 6] = ["redacted", "[scrubbed", "truncated", "[masked", "[secret:", "***"];
        let is_object = node.is_object() || node.string().is_some_and(|text| Node::parse(&text).is_object());
        let is_masked = |json: String| MASKS.iter().any(|mask| json.contains(mask));
        match Arguments::of(node) {
            Arguments::Exact(json) if !is_object || is_masked(json.to_ascii_lowercase()) => Arguments::Partial(json),
            other => other,
        }
    }

    pub fn json(&self) -> Option<&str> {
        match self {
            Arguments::Unknown => None,
            Arguments::Partial(json) | Arguments::Exact(json) => Some(json),
        }
    }
}

#[derive(Clone)]
pub enum Outcome {
    /// An MCP result, as JSON on one line.
    Result(String),
    /// A JSON-RPC error, likewise.
    Error(String),
    /// What is known where there is no answer to show, with a clause for the "why" sentence.
    Reported(ReportedOutcomeKind, String),
}

impl Outcome {
    /// The result of a tool that said this: a text, MCP's content blocks, or any other JSON.
    pub fn from_content(content: Node<'_>, is_error: bool) -> Outcome {
        let is_block = |block: &Node<'_>| matches!(&*block.get("type").text(), "text" | "image" | "audio" | "resource");
        let blocks = match content.json().as_bytes() {
            _ if !content.is_some() => "[]".into(),
            [b'"', ..] => format!(r#"[{{"type":"text","text":{}}}]"#, quote(&content.text())),
            [b'[', ..] if content.items().iter().all(is_block) => json::compact(content.json()),
            _ => format!(r#"[{{"type":"text","text":{}}}]"#, quote(content.json())),
        };
        Outcome::Result(format!(r#"{{"content":{blocks}{}}}"#, if is_error { r#","isError":true"# } else { "" }))
    }

    pub fn text(text: &str, is_error: bool) -> Outcome {
        Outcome::from_content(Node::parse(&quote(text)), is_error)
    }

    /// What an error shows that a client passed on as text, unless it is simply the tool's own.
    pub fn from_error_text(code: Option<i64>, text: &str) -> Option<Outcome> {
        const SILENCES: [&str; 9] = [
            "request timed out",
            "operation timed out",
            "timed out after",
            "no response or progress",
            "aborterror",
            "connection closed",
            "fetch failed",
            "socket hang up",
            "econnreset",
        ];
        const TRANSPORTS: [&str; 4] =
            ["error posting to endpoint", "streamable http error", "transport dropped", "session expired"];
        let opening = prefix_of(text).to_ascii_lowercase();
        match code {
            // A tool can pass on a refusal from further along, so in a text that proves nothing.
            Some(-32700 | -32600 | -32601 | -32602 | -32020 | -32022) => None,
            Some(-32000 | -32001) if let Some(silence) = Outcome::from_no_response(text) => Some(silence),
            Some(code) => Some(Outcome::error(code, text)),
            None if SILENCES.iter().any(|sign| opening.contains(sign)) => Outcome::from_no_response(text),
            None if TRANSPORTS.iter().any(|sign| opening.contains(sign)) => {
                Some(Outcome::Reported(ReportedOutcomeKind::Lost, format!("no answer came ({})", excerpt(text))))
            }
            None => None,
        }
    }

    pub fn error(code: i64, message: &str) -> Outcome {
        Outcome::Error(format!(r#"{{"code":{code},"message":{}}}"#, quote(message)))
    }

    /// An error's words, or the name of its class, if they say that the client got no answer.
    pub fn from_no_response(words: &str) -> Option<Outcome> {
        const TIMED_OUT: [&str; 5] = ["timed out", "timeout", "deadline", "no response or progress", "etimedout"];
        const QUIT: [&str; 5] = ["aborterror", "was aborted", "cancelled", "canceled", "interrupted"];
        const LOST: [&str; 12] = [
            "connection closed",
            "connection reset",
            "connection lost",
            "connectionerror",
            "transport closed",
            "transport error",
            "transport send error",
            "closedresource",
            "socket hang up",
            "broken pipe",
            "econnreset",
            "fetch failed",
        ];
        let (opening, said) = (prefix_of(words).to_ascii_lowercase(), excerpt(words));
        let has = |signs: &[&str]| signs.iter().any(|sign| opening.contains(sign));
        match () {
            () if has(&TIMED_OUT) => Some(Outcome::Reported(ReportedOutcomeKind::TimedOut, said)),
            () if has(&QUIT) => Some(Outcome::Reported(ReportedOutcomeKind::Quit, said)),
            () if has(&LOST) => Some(Outcome::Reported(ReportedOutcomeKind::Lost, format!("no answer came ({said})"))),
            () => None,
        }
    }

    /// Whether the caller heard nothing from the peer.
    pub fn is_no_response(&self) -> bool {
        matches!(
            self,
            Outcome::Reported(ReportedOutcomeKind::TimedOut | ReportedOutcomeKind::Quit | ReportedOutcomeKind::Lost, _)
        )
    }
}

/// One attempt, from its start to its end.
#[derive(Clone, Default)]
pub struct ObservedCall {
    pub peer: String,
    /// It is a tool of the agent itself, and no MCP server's.
    pub is_built_in: bool,
    /// Empty for a tool call.
    pub method: String,
    pub name: String,
    pub arguments: Arguments,
    /// The request's `_meta`, as JSON.
    pub meta: Option<String>,
    pub is_read: bool,
    /// The file shows that the request left, and not only that the agent asked for it.
    pub was_sent: bool,
    pub started: EventTime,
    /// What became of it, in order. An answer may follow the caller's leaving.
    pub outcomes: Vec<(EventTime, Outcome)>,
    pub note: Option<String>,
}

impl ObservedCall {
    /// A tool by the name that a model calls it: `mcp__SERVER__TOOL`, or else one of the agent's own.
    pub fn of_tool(agent: &str, name: &str) -> ObservedCall {
        match name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
            Some((peer, name)) => ObservedCall { peer: peer.into(), name: name.into(), ..ObservedCall::default() },
            None => {
                ObservedCall { peer: agent.into(), name: name.into(), is_built_in: true, ..ObservedCall::default() }
            }
        }
    }

    fn request(&self, id: u64) -> String {
        let method = if self.method.is_empty() { mcp::CALL_TOOL } else { &self.method };
        let label = if method == "resources/read" { "uri" } else { "name" };
        let params = [
            (!self.name.is_empty()).then(|| format!(r#""{label}":{}"#, quote(&self.name))),
            self.arguments.json().map(|json| format!(r#""arguments":{json}"#)),
            self.meta.as_ref().map(|json| format!(r#""_meta":{json}"#)),
        ];
        let params = params.into_iter().flatten().collect::<Vec<String>>().join(",");
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{{{params}}}}}"#, quote(method))
    }
}

impl Sink {
    pub fn report(&mut self, report: &ObservedCall) {
        let link = self.link(&report.peer, if report.is_built_in { BUILT_IN } else { "mcp" }, "");
        self.requests += 1;
        let (id, mut at) = (self.requests, report.started);
        let has_arguments = matches!(&*report.method, "" | mcp::CALL_TOOL | "prompts/get");
        let gaps = TraceGaps {
            arguments: has_arguments && !matches!(report.arguments, Arguments::Exact(_)),
            times: at.is_estimate || report.outcomes.iter().any(|(at, _)| at.is_estimate),
            sending: !report.was_sent,
            frames: true,
        };
        let reported = Some(ReportedRequest { gaps, is_read: report.is_read });
        self.record(at, Event::Send(Frame { reported, ..Frame::new(link, report.request(id).as_bytes()) }));
        report.note.iter().for_each(|note| self.record_outcome(at, link, id, ReportedOutcomeKind::Noted, note));
        for (then, outcome) in &report.outcomes {
            at = at.max(*then);
            let answer = match outcome {
                Outcome::Result(json) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{json}}}"#),
                Outcome::Error(json) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{json}}}"#),
                Outcome::Reported(how, text) => {
                    self.record_outcome(at, link, id, *how, text);
                    continue;
                }
            };
            self.record(at, Event::Recv(Frame::new(link, answer.as_bytes())));
        }
    }

    fn record_outcome(&mut self, at: EventTime, link: LinkId, id: u64, how: ReportedOutcomeKind, text: &str) {
        self.record(
            at,
            Event::Fate(ReportedOutcome { link, exchange: None, id: Some(id.to_string()), how, text: text.into() }),
        );
    }
}

/// The start of a text.
pub fn prefix_of(text: &str) -> &str {
    text[..text.floor_char_boundary(PREFIX_BYTES)].trim_start()
}

/// The text of some content, which is a string or a list of blocks.
pub fn text_of(content: Node<'_>) -> Cow<'_, str> {
    let texts = || content.items().into_iter().filter_map(|block| block.get("text").string());
    content.string().unwrap_or_else(|| texts().collect::<Vec<_>>().join("\n").into())
}
