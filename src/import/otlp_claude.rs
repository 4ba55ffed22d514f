//! Claude Code's own spans. A tool's span never has an error: its child spans hold the permission and the outcome.

use std::borrow::Cow;

use super::lenient_json::{Node, quote};
use super::observed::{Arguments, Outcome};
use super::otlp_span::Span;
use crate::protocol::error_text;
use crate::util::text::excerpt;

/// The peer of Claude Code's built-in tools, whatever the trace calls its service.
pub const PEER: &str = "claude-code";
pub const SERVER_NAME: &str = "anthropic.mcp.server.name";

const TOOL: &str = "claude_code.tool";
const PERMISSION: &str = "claude_code.tool.blocked_on_user";
const EXECUTION: &str = "claude_code.tool.execution";

pub fn is_tool(span: &Span<'_>) -> bool {
    span.fields.text("name") == TOOL
}

/// Whether a span is the permission check or the execution of its parent's call.
pub fn is_step(span: &Span<'_>) -> bool {
    matches!(&*span.fields.text("name"), PERMISSION | EXECUTION)
}

/// The name of the tool, which is `mcp__SERVER__TOOL` unless another attribute names the server.
pub fn tool_name<'a>(span: &Span<'a>) -> Cow<'a, str> {
    let names = match span.attributes.first(&[SERVER_NAME]) {
        Some(_) => ["gen_ai.tool.name", "tool_name"],
        None => ["tool_name", "gen_ai.tool.name"],
    };
    span.attributes.first(&names).unwrap_or_default()
}

pub fn arguments(tool: &Span<'_>) -> Arguments {
    if let Some(command) = tool.attributes.first(&["full_command"]) {
        return Arguments::of_telemetry(Node::parse(&format!(r#"{{"command":{}}}"#, quote(&command))));
    }
    // Detailed tracing adds the whole input, after a heading in brackets.
    let input = tool.attributes.text("tool_input");
    let input = Node::parse(input.find('{').map_or("", |start| &input[start..]));
    if input.is_object() {
        return Arguments::of_telemetry(input);
    }
    match tool.attributes.first(&["file_path"]) {
        Some(path) => Arguments::Partial(format!(r#"{{"file_path":{}}}"#, quote(&path))),
        None => Arguments::Unknown,
    }
}

pub fn was_executed(tool: &Span<'_>) -> bool {
    step(tool, EXECUTION).is_some()
}

pub fn outcome(tool: &Span<'_>) -> Outcome {
    if let Some(execution) = step(tool, EXECUTION) {
        return execution_outcome(execution);
    }
    match step(tool, PERMISSION).map(|permission| &permission.attributes) {
        Some(permission) if permission.text("decision") == "reject" => {
            Outcome::not_sent(match permission.first(&["source"]) {
                Some(source) => format!("its permission was refused ({})", excerpt(&source)),
                None => "its permission was refused".into(),
            })
        }
        _ => Outcome::lost("the trace has no span of its execution"),
    }
}

fn step<'a, 'b>(tool: &'b Span<'a>, name: &str) -> Option<&'b Span<'a>> {
    tool.steps.iter().rfind(|step| step.fields.text("name") == name)
}

fn execution_outcome(execution: &Span<'_>) -> Outcome {
    let success = execution.attributes.get("success");
    let is_unsuccessful = success.json() == "false" || success.text().eq_ignore_ascii_case("false");
    let error = execution.attributes.first(&["error"]);
    if !is_unsuccessful && !execution.has_error_status() && error.is_none() {
        return Outcome::success();
    }
    let message = error.unwrap_or_else(|| execution.fields.get("status").get("message").text());
    let class = execution.attributes.text("error_class");
    if let Some(outcome) = Outcome::from_error_text(None, &message).or_else(|| Outcome::from_no_response(&class)) {
        return outcome;
    }
    let quoted = if message.is_empty() { String::new() } else { format!(" ({})", excerpt(&message)) };
    if error_text::classify(&message).is_lost_reply() {
        return Outcome::unclear(format!("it ended with an error{quoted}, which says that a reply was lost"));
    }
    Outcome::failure(format!("the tool reported an error{quoted}"))
}
