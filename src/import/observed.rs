//! A call that another program reports without its frames.

use std::borrow::Cow;

use super::event_time::EventTime;
use super::lenient_json::{Node, quote};
use crate::journal::{ReportedOutcomeKind, ThreadId};
use crate::protocol::error_text::{self, ErrorClass, Loss};
use crate::util::json;
use crate::util::text::excerpt;

/// How much of a result is searched for the client's own error message. The rest is the tool's output.
const PREFIX_BYTES: usize = 400;

#[derive(Clone, Default)]
pub enum Arguments {
    #[default]
    Unknown,
    /// A JSON object that was masked or shortened. It can be shown, but two equal ones may have differed.
    Partial(String),
    Exact(String),
}

impl Arguments {
    /// Reads an object, or a string that holds one. Anything else becomes the field `input`.
    pub fn of(node: Node<'_>) -> Arguments {
        let text = node.string();
        let object = text.as_deref().map(Node::parse).unwrap_or(node);
        if object.is_object() {
            Arguments::Exact(json::compact(object.json()))
        } else if !node.is_some() || text.as_deref() == Some("") {
            Arguments::Unknown
        } else {
            Arguments::Exact(format!(r#"{{"input":{}}}"#, json::compact(node.json())))
        }
    }

    /// Like [`Arguments::of`], for telemetry that may mask or shorten what it passes on.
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
    /// A JSON-RPC error object, as JSON on one line.
    Error(String),
    /// A shell command has ended by itself. What that proves depends on the command.
    Exited(CommandExit),
    /// The outcome where the file holds no answer, with a clause for the "why" sentence.
    Reported(ReportedOutcomeKind, String),
}

#[derive(Clone, Debug, Default)]
pub struct CommandExit {
    /// The exit code, if the agent gives one.
    pub code: Option<i64>,
    /// The agent reports a failure, with or without a code.
    pub is_error: bool,
    /// What the command printed, without the agent's own headings.
    pub output: String,
    /// What the model was shown, if that has headings.
    pub shown: Option<String>,
}

impl Outcome {
    /// The call succeeded, and the file does not hold its result.
    pub fn success() -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::Success, String::new())
    }

    /// The tool reported an error, which the file does not hold.
    pub fn failure(reason: impl Into<String>) -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::Failure, reason.into())
    }

    /// An answer came, and the file does not show what it was.
    pub fn unclear(reason: impl Into<String>) -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::Unclear, reason.into())
    }

    /// The client stopped the call before it reached the tool.
    pub fn not_sent(reason: impl Into<String>) -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::NotSent, reason.into())
    }

    /// The client stopped waiting at its timeout.
    pub fn timed_out(reason: impl Into<String>) -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::TimedOut, reason.into())
    }

    /// The user or the client cancelled the call.
    pub fn quit(reason: impl Into<String>) -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::Quit, reason.into())
    }

    /// No answer reached the client.
    pub fn lost(reason: impl Into<String>) -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::Lost, reason.into())
    }

    /// A tool's result with this content: a text, MCP's content blocks, or any other JSON.
    pub fn from_content(content: Node<'_>, is_error: bool) -> Outcome {
        let is_block = |block: &Node<'_>| matches!(&*block.get("type").text(), "text" | "image" | "audio" | "resource");
        let blocks = match content.json().as_bytes() {
            b"null" => "[]".into(),
            [b'"', ..] => format!(r#"[{{"type":"text","text":{}}}]"#, quote(&content.text())),
            [b'[', ..] if content.items().iter().all(is_block) => json::compact(content.json()),
            _ => format!(r#"[{{"type":"text","text":{}}}]"#, quote(content.json())),
        };
        Outcome::Result(format!(r#"{{"content":{blocks}{}}}"#, if is_error { r#","isError":true"# } else { "" }))
    }

    /// The call goes on in the background.
    pub fn backgrounded() -> Outcome {
        Outcome::Reported(ReportedOutcomeKind::Backgrounded, "it was moved to the background".into())
    }

    pub fn is_backgrounded(&self) -> bool {
        matches!(self, Outcome::Reported(ReportedOutcomeKind::Backgrounded, _))
    }

    pub fn is_lost(&self) -> bool {
        matches!(self, Outcome::Reported(ReportedOutcomeKind::Lost, _))
    }

    /// A command's end, where the agent gives its exit code.
    pub fn exited(code: i64, output: &str) -> Outcome {
        Outcome::Exited(CommandExit { code: Some(code), is_error: code != 0, output: output.to_owned(), shown: None })
    }

    pub fn text(text: &str, is_error: bool) -> Outcome {
        Outcome::from_content(Node::parse(&quote(text)), is_error)
    }

    /// Classifies an error that a client passed on as text. Returns `None` for the tool's own error.
    pub fn from_error_text(code: Option<i64>, text: &str) -> Option<Outcome> {
        let prefix = prefix_of(text);
        let is_transport_error =
            || error_text::has_transport_wording(prefix) && error_text::classify(text) != ErrorClass::RetryRequested;
        match code {
            // A tool can pass on another server's refusal, so these codes prove nothing in a text.
            Some(-32700 | -32600 | -32601 | -32602 | -32020 | -32022) => None,
            Some(-32000 | -32001) if let Some(no_response) = Outcome::from_no_response(text) => Some(no_response),
            Some(code) => Some(Outcome::error(code, text)),
            None if error_text::has_client_wording(prefix)
                && let Some(no_response) = Outcome::from_no_response(text) =>
            {
                Some(no_response)
            }
            None if is_transport_error() => Some(Outcome::lost(format!("no answer came ({})", excerpt(text)))),
            None => None,
        }
    }

    pub fn error(code: i64, message: &str) -> Outcome {
        Outcome::Error(format!(r#"{{"code":{code},"message":{}}}"#, quote(message)))
    }

    /// The outcome of an error's text or class name, if that says that the client got no answer.
    pub fn from_no_response(error: &str) -> Option<Outcome> {
        let quoted = excerpt(error);
        match error_text::classify(error) {
            ErrorClass::LostReply(Loss::Timeout) => Some(Outcome::timed_out(quoted)),
            ErrorClass::LostReply(Loss::Abort) => Some(Outcome::quit(quoted)),
            ErrorClass::LostReply(Loss::Connection | Loss::ServerError) => {
                Some(Outcome::lost(format!("no answer came ({quoted})")))
            }
            ErrorClass::RetryRequested | ErrorClass::Rejected | ErrorClass::Other => None,
        }
    }

    /// The outcome of an error that an MCP client raised, and that is not known to be the tool's answer.
    pub fn from_client_error(error: &str, reason: String) -> Outcome {
        match error_text::classify(error) {
            ErrorClass::RetryRequested => Outcome::failure(reason),
            _ => Outcome::from_no_response(error).unwrap_or_else(|| Outcome::unclear(reason)),
        }
    }

    /// Classifies the text of an MCP call's error, as clients that use the TypeScript SDK give it.
    pub fn from_mcp_error(text: &str) -> Option<Outcome> {
        let coded = text.split_once("MCP error ").and_then(|(_, rest)| rest.split_once(':'));
        // A guard's words may quote the error of an earlier attempt.
        if prefix_of(text).contains(super::guard_words::PREFIX) {
            return None;
        }
        Outcome::from_error_text(
            coded.and_then(|(code, _)| code.parse().ok()),
            coded.map_or(text, |(_, message)| message.trim()),
        )
    }

    /// Whether the outcome shows that the call's request left, if that has an outcome of its own.
    pub fn shows_sending(&self) -> bool {
        use ReportedOutcomeKind::{Lost, NotSent, Quit};
        !matches!(self, Outcome::Reported(Quit | Lost | NotSent, _))
    }

    /// Whether this is a result that is not marked as an error.
    pub fn is_plain_result(&self) -> bool {
        matches!(self, Outcome::Result(json) if !Node::parse(json).get("isError").is_true())
    }

    /// Whether the caller received nothing from the peer.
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
    /// The id that the trace gives the call, or an empty string.
    pub source_id: String,
    /// The tool belongs to the client itself, and not to an MCP server.
    pub is_built_in: bool,
    /// The MCP method, or an empty string for a tool call.
    pub method: String,
    pub name: String,
    pub arguments: Arguments,
    /// The request's `_meta`, as JSON.
    pub meta: Option<String>,
    pub is_read: bool,
    /// The file shows that the request left, and not only that the client asked for it.
    pub was_sent: bool,
    pub started: EventTime,
    /// The outcomes, in order. An answer may follow the caller's leaving.
    pub outcomes: Vec<(EventTime, Outcome)>,
    pub note: Option<String>,
    /// The conversation that asked for the call.
    pub thread: ThreadId,
    /// The `source_id` of the call that this call is a step of: a script, or the start of a subagent.
    pub parent: Option<String>,
    /// The agent's working directory, or an empty string.
    pub directory: String,
    /// How much of the call has been recorded already.
    pub recorded: Option<Recorded>,
}

/// The part of a call that was recorded while it was still open.
#[derive(Clone, Copy)]
pub struct Recorded {
    pub(super) id: u64,
    pub(super) outcomes: usize,
    pub(super) has_note: bool,
    pub(super) was_sent: bool,
}

impl ObservedCall {
    /// Gives the call an outcome that its file states, in place of any that was assumed and has not been recorded.
    pub fn end(&mut self, at: EventTime, outcome: Outcome) {
        let unrecorded = self.outcomes.split_off(self.recorded.map_or(0, |recorded| recorded.outcomes));
        self.outcomes.extend(unrecorded.into_iter().filter(|(_, outcome)| outcome.is_backgrounded()));
        self.was_sent |= outcome.shows_sending();
        self.outcomes.push((at, outcome));
    }

    /// A call of the tool that a model knows by `name`: `mcp__SERVER__TOOL`, or else a tool of the client itself.
    pub fn of_tool(client: &str, name: &str) -> ObservedCall {
        match name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
            Some((peer, name)) => ObservedCall { peer: peer.into(), name: name.into(), ..ObservedCall::default() },
            None => {
                ObservedCall { peer: client.into(), name: name.into(), is_built_in: true, ..ObservedCall::default() }
            }
        }
    }
}

pub fn prefix_of(text: &str) -> &str {
    text[..text.floor_char_boundary(PREFIX_BYTES)].trim_start()
}

/// The text of some content, which is a string or a list of blocks.
pub fn text_of(content: Node<'_>) -> Cow<'_, str> {
    let texts = || content.items().into_iter().filter_map(|block| block.get("text").string());
    content.string().unwrap_or_else(|| texts().collect::<Vec<_>>().join("\n").into())
}
