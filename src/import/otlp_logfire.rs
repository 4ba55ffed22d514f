//! Logfire's spans for version 1 of the Python MCP SDK. They hold each request and response as JSON text.

use std::borrow::Cow;

use super::lenient_json::Node;
use super::observed::{Arguments, Outcome};
use super::otlp_span::{Role, Span};

/// How the name of a span begins. The method follows.
const TITLES: [(&str, Role); 3] = [
    ("MCP request: ", Role::Client),
    ("MCP server handle request: ", Role::Server),
    ("MCP client handle request: ", Role::Server),
];

/// What one of Logfire's MCP spans says of its request.
pub struct LogfireRequest {
    pub role: Role,
    pub method: String,
    /// The tool, prompt or resource, or an empty string.
    pub target: String,
    pub arguments: Arguments,
    /// The JSON-RPC error that a server answered with.
    pub error: Option<Outcome>,
}

impl LogfireRequest {
    pub fn of(span: &Span<'_>) -> Option<LogfireRequest> {
        let title = span.fields.text("name");
        let (rest, role) = TITLES.into_iter().find_map(|(start, role)| Some((title.strip_prefix(start)?, role)))?;
        let (method, titled) = rest.split_once(' ').unwrap_or((rest, ""));
        let request = json_of(span, "request");
        let params = Node::parse(&request).get("params").fields();
        let arguments = match params.get("arguments") {
            arguments if arguments.is_some() => Arguments::of_telemetry(arguments),
            _ if params.has("name") => Arguments::Exact("{}".into()),
            _ => Arguments::Unknown,
        };
        let response = json_of(span, "response");
        let response = Node::parse(&response).fields();
        let code = response.text("code").parse().ok().filter(|_| response.has("message"));
        Some(LogfireRequest {
            role,
            method: method.into(),
            target: params.any(&["name", "uri"]).string().map_or_else(|| titled.into(), Cow::into_owned),
            arguments,
            error: code.map(|code| Outcome::error(code, &response.text("message"))),
        })
    }
}

/// Whether a span only announces that another has started. It repeats that span's name and attributes.
pub fn is_pending(span: &Span<'_>) -> bool {
    span.attributes.text("logfire.span_type") == "pending_span"
}

/// An attribute that holds JSON, as text or as a structure.
fn json_of(span: &Span<'_>, name: &str) -> String {
    span.attributes
        .get(name)
        .string()
        .map(Cow::into_owned)
        .or_else(|| span.attributes.json(&[name]))
        .unwrap_or_default()
}
