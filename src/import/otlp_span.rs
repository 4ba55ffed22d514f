//! What one OpenTelemetry span says of a call, under any of the conventions in use.

use std::borrow::Cow;

use super::event_time::EventTime;
use super::lenient_json::{Fields, Node, quote};
use super::observed::{Arguments, Outcome};
use super::otlp_claude;
use super::otlp_logfire::{self, LogfireRequest};
use crate::protocol::error_text::{self, ErrorClass, Loss};
use crate::protocol::mcp;
use crate::util::json;
use crate::util::text::excerpt;

const NAME: [&str; 8] = [
    "gen_ai.tool.name",
    "mcp.tool.name",
    "mcpsnoop.call.tool_name",
    "tool.name",
    "ai.toolCall.name",
    "traceloop.entity.name",
    "gen_ai.prompt.name",
    "mcp.resource.uri",
];
const ARGUMENTS: [&str; 9] = [
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.arguments",
    "gen_ai.tool.input",
    GOOGLE_ARGUMENTS,
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "traceloop.entity.input",
    "input.value",
];
const GOOGLE_ARGUMENTS: &str = "gcp.vertex.agent.tool_call_args";
const RESULT: [&str; 8] = [
    "gen_ai.tool.call.result",
    "gen_ai.tool.output",
    "gcp.vertex.agent.tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "tool_response",
    "traceloop.entity.output",
    "output.value",
];
/// What the Python SDK puts before the method in the name of a span.
const PYTHON_SDK_TITLES: [&str; 2] = ["MCP send ", "MCP handle "];
/// How deeply a structured attribute is followed.
const MAX_DEPTH: usize = 48;

/// Who wrote a span. One call can have one of each, the outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Tool,
    Client,
    Server,
}

/// The attributes of a span, an event or a resource.
#[derive(Default)]
pub struct Attributes<'a>(Fields<'a>);

impl<'a> Attributes<'a> {
    pub fn of(owner: &Fields<'a>) -> Attributes<'a> {
        let list = owner.get("attributes");
        let pairs = list.items().into_iter().map(Node::fields).map(|pair| (pair.text("key"), pair.get("value")));
        Attributes(if list.is_object() { list.fields() } else { pairs.collect() })
    }

    /// An attribute's value, without OTLP's typed wrapper.
    pub fn get(&self, name: &str) -> Node<'a> {
        let value = self.0.get(name);
        if value.is_object() {
            value.fields().iter().next().map(|(_, inner)| *inner).unwrap_or_default()
        } else {
            value
        }
    }

    pub fn text(&self, name: &str) -> Cow<'a, str> {
        self.get(name).text()
    }

    /// The text of the first of these attributes that is not empty.
    pub fn first(&self, names: &[&str]) -> Option<Cow<'a, str>> {
        names.iter().map(|name| self.text(name)).find(|text| !text.is_empty())
    }

    /// The first of these attributes that is present, as ordinary JSON, unless it is nested too deeply.
    pub fn json(&self, names: &[&str]) -> Option<String> {
        to_plain_json(Some(self.0.any(names)).filter(|node| node.is_some())?, 0)
    }
}

fn to_plain_json(value: Node<'_>, depth: usize) -> Option<String> {
    let fields = value.fields();
    let Some((kind, inner)) = fields.iter().next() else {
        return Some(if value.is_object() { "null" } else { value.json() }.into());
    };
    let values = || (depth < MAX_DEPTH).then(|| inner.get("values").items().into_iter());
    Some(match &**kind {
        "arrayValue" | "array_value" => {
            format!(
                "[{}]",
                values()?.map(|item| to_plain_json(item, depth + 1)).collect::<Option<Vec<String>>>()?.join(",")
            )
        }
        "kvlistValue" | "kvlist_value" => {
            let pair = |entry: Fields<'_>| {
                Some(format!("{}:{}", quote(&entry.text("key")), to_plain_json(entry.get("value"), depth + 1)?))
            };
            format!("{{{}}}", values()?.map(Node::fields).map(pair).collect::<Option<Vec<String>>>()?.join(","))
        }
        "intValue" | "int_value" if let Ok(number) = inner.text().parse::<i128>() => number.to_string(),
        other if other.ends_with("Value") || other.ends_with("_value") => inner.json().into(),
        _ => value.json().into(),
    })
}

pub struct Span<'a> {
    pub fields: Fields<'a>,
    pub attributes: Attributes<'a>,
    /// The child spans that hold the outcome of one of Claude Code's tools.
    pub steps: Vec<Span<'a>>,
    logfire: Option<LogfireRequest>,
}

impl<'a> Span<'a> {
    pub fn new(fields: Fields<'a>) -> Span<'a> {
        let mut span = Span { attributes: Attributes::of(&fields), fields, steps: Vec::new(), logfire: None };
        span.logfire = LogfireRequest::of(&span);
        span
    }

    pub fn trace(&self) -> Cow<'a, str> {
        self.fields.any(&["traceId", "trace_id"]).text()
    }

    pub fn id(&self) -> Cow<'a, str> {
        self.fields.any(&["spanId", "span_id"]).text()
    }

    pub fn parent(&self) -> Cow<'a, str> {
        self.fields.any(&["parentSpanId", "parent_span_id"]).text()
    }

    pub fn started(&self) -> EventTime {
        let time = self.fields.any(&["startTimeUnixNano", "start_time_unix_nano"]).time();
        time.map_or(EventTime { is_estimate: true, ..EventTime::default() }, EventTime::at)
    }

    pub fn ended(&self) -> EventTime {
        let time = self.fields.any(&["endTimeUnixNano", "end_time_unix_nano"]).time();
        time.map_or(EventTime { is_estimate: true, ..self.started() }, EventTime::at)
    }

    fn status_code(&self) -> String {
        self.fields.get("status").get("code").text().to_ascii_uppercase()
    }

    pub fn has_error_status(&self) -> bool {
        let code = self.status_code();
        code == "2" || code.ends_with("ERROR")
    }

    /// Whether this is one of Claude Code's tools. A step stands for its tool if the trace lacks the tool's own span.
    pub fn is_claude_tool(&self) -> bool {
        otlp_claude::is_tool(self) || otlp_claude::is_step(self)
    }

    /// The method of an MCP span.
    pub fn method(&self) -> Option<Cow<'a, str>> {
        if let Some(request) = &self.logfire {
            return Some(request.method.clone().into());
        }
        let is_mcp = || self.attributes.first(&["rpc.system", "rpc.system.name"]).is_some_and(|system| system == "mcp");
        self.attributes
            .first(&["mcp.method.name"])
            .or_else(|| if is_mcp() { self.attributes.first(&["rpc.method"]) } else { None })
    }

    /// `None` for a span that is not a call, such as a model's turn or a notification.
    pub fn role(&self) -> Option<Role> {
        let is = |name: &str, value: &str| self.attributes.text(name).eq_ignore_ascii_case(value);
        let is_tool = || {
            is("gen_ai.operation.name", "execute_tool")
                || is("openinference.span.kind", "tool")
                || is("traceloop.span.kind", "tool")
                || self.attributes.first(&["ai.toolCall.name"]).is_some()
                || self.attributes.first(&["gen_ai.operation.name"]).is_none()
                    && (self.attributes.first(&NAME[..1]).is_some()
                        || self.fields.text("name").starts_with("execute_tool "))
        };
        match self.method() {
            _ if otlp_logfire::is_pending(self) => None,
            _ if self.is_claude_tool() => Some(Role::Tool),
            Some(method) if method.starts_with("notifications/") => None,
            Some(_) if let Some(request) = &self.logfire => Some(request.role),
            Some(_) if matches!(&*self.fields.text("kind"), "2" | "SPAN_KIND_SERVER" | "SERVER") => Some(Role::Server),
            Some(_) => Some(Role::Client),
            // Google's agents sum up parallel calls in a span of this name, beside their own spans.
            None => (is_tool() && !self.name().starts_with("(merged")).then_some(Role::Tool),
        }
    }

    /// The name of the span's tool or prompt, or the URI of its resource. An unknown name is empty.
    pub fn name(&self) -> String {
        let title = self.fields.text("name");
        let method = self.method();
        let target = match &method {
            _ if self.is_claude_tool() => return otlp_claude::tool_name(self).into(),
            Some(method) if !mcp::is_work(method) => return String::new(),
            Some(_) if let Some(request) = &self.logfire => &request.target,
            Some(method) => {
                let title = PYTHON_SDK_TITLES.iter().find_map(|start| title.strip_prefix(start)).unwrap_or(&title);
                title.strip_prefix(&**method).unwrap_or_default()
            }
            None => title.strip_prefix("execute_tool").unwrap_or(&title),
        };
        self.attributes.first(&NAME).map_or_else(|| target.trim().to_owned(), Cow::into_owned)
    }

    pub fn arguments(&self) -> Arguments {
        if let Some(request) = &self.logfire {
            return request.arguments.clone();
        }
        let json = self.attributes.json(&ARGUMENTS).unwrap_or_default();
        if json.is_empty() && self.is_claude_tool() {
            return otlp_claude::arguments(self);
        }
        // Google's agents write `"{}"` when they are configured to capture nothing.
        if json == r#""{}""# && self.attributes.get(GOOGLE_ARGUMENTS).is_some() {
            return Arguments::Unknown;
        }
        Arguments::of_telemetry(Node::parse(&json))
    }

    fn result_json(&self) -> Option<String> {
        self.attributes.json(if self.logfire.is_some() { &["response"] } else { &RESULT })
    }

    /// The call's result, if the span captured it.
    pub fn result(&self, is_error: bool) -> Option<Outcome> {
        let json = self.result_json()?;
        let node = Node::parse(&json);
        let text = Node::parse(&json).string();
        let inner = text.as_deref().map_or(node, Node::parse);
        let fields = inner.fields();
        let is_flagged = fields.any(&["isError", "is_error"]).is_true();
        let is_whole = fields.get("content").json().starts_with('[') || fields.has("structuredContent");
        let is_faithful = fields.get("isError").is_true() == (is_error || is_flagged);
        Some(if is_whole && is_faithful {
            Outcome::Result(json::compact(inner.json()))
        } else {
            Outcome::from_content(node, is_error || is_flagged)
        })
    }

    pub fn outcome(&self, role: Role) -> Outcome {
        if self.is_claude_tool() {
            return otlp_claude::outcome(self);
        }
        if let Some(error) = self.logfire.as_ref().and_then(|request| request.error.clone()) {
            return error;
        }
        if self.attributes.get("mcpsnoop.call.tool_error").is_true() {
            return Outcome::failure("the tool reported an error");
        }
        if self.attributes.get("mcpsnoop.call.is_error").is_true() {
            return Outcome::unclear("the peer answered with an error that the trace does not hold");
        }
        if !matches!(&*self.attributes.text("mcpsnoop.call.status"), "" | "ok" | "late_result" | "error") {
            return Outcome::lost("the trace holds no answer");
        }
        let status = self.fields.get("status").fields();
        let events = self.fields.get("events").items().into_iter().map(Node::fields);
        let thrown = events
            .rev()
            .find(|event| event.text("name") == "exception")
            .map(|event| Attributes::of(&event))
            .unwrap_or_default();
        let class = self.attributes.text("error.type");
        let message = status.text("message");
        let code = self.attributes.first(&["rpc.response.status_code", "rpc.jsonrpc.error_code", "error.type"]);
        let code = code.and_then(|code| code.parse::<i64>().ok()).filter(|code| *code < 0);
        let stated = self.status_code();
        let has_failed = self.has_error_status();
        let is_ok = stated == "1" || stated.ends_with("OK");
        let details = [class.clone(), message.clone(), thrown.text("exception.type"), thrown.text("exception.message")];
        let details = details.into_iter().filter(|detail| !detail.is_empty()).collect::<Vec<_>>().join(": ");
        let quoted = if details.is_empty() { String::new() } else { format!(" ({})", excerpt(&details)) };
        let failure = || {
            let reason = format!("the tool reported an error{quoted}");
            let result = self.result_json().unwrap_or_default();
            if error_text::classify(&format!("{details}\n{result}")).is_lost_reply() {
                return Outcome::unclear(format!("{reason}, which says that a reply was lost further along"));
            }
            self.result(true).unwrap_or(Outcome::failure(reason))
        };
        if class == "tool_error" {
            return failure();
        }
        // A server answers with its error, unless its handler was cancelled.
        let may_lack_answer =
            || role != Role::Server || error_text::classify(&details) == ErrorClass::LostReply(Loss::Abort);
        match code {
            None if !has_failed && class.is_empty() && (is_ok || thrown.first(&["exception.type"]).is_none()) => {
                match self.result(false) {
                    Some(result) => result,
                    None if self.ended().is_estimate && !is_ok => Outcome::lost("its span has no end"),
                    // Logfire records every response, and no error for a task that was cancelled.
                    None if self.logfire.is_some() => Outcome::lost("its span has no response"),
                    None => Outcome::success(),
                }
            }
            None | Some(-32000 | -32001)
                if may_lack_answer()
                    && let Some(no_response) = Outcome::from_no_response(&details) =>
            {
                no_response
            }
            Some(code) => Outcome::error(code, &message),
            None if role == Role::Client => {
                Outcome::from_client_error(&details, format!("it ended with an error{quoted}"))
            }
            None => failure(),
        }
    }
}
