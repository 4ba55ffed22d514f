//! Reads how a call ended, from the state of its part or from what a plugin is given.

use super::tools;
use crate::import::lenient_json::Fields;
use crate::import::observed::{CommandExit, ObservedCall, Outcome, prefix_of};
use crate::util::json;
use crate::util::text::excerpt;

/// How an error begins if the call was stopped before it reached the tool.
const NOT_SENT_PREFIXES: [&str; 4] = [
    "The user rejected permission",
    "The user has specified a rule",
    "The user dismissed this question",
    "Model tried to call unavailable tool",
];
/// opencode adds its own remarks after a command's output, within this many bytes of the end.
const REMARK_BYTES: usize = 600;

/// `state` has the call's `output` and `metadata`, or else an MCP result.
pub fn of_output(call: &ObservedCall, state: &Fields<'_>) -> Outcome {
    let output = state.text("output");
    if !call.is_built_in && state.has("content") {
        let is_error = if state.get("isError").is_true() { r#","isError":true"# } else { "" };
        return Outcome::Result(format!(r#"{{"content":{}{is_error}}}"#, json::compact(state.get("content").json())));
    }
    if call.is_built_in && call.name == "invalid" {
        return Outcome::not_sent(format!("opencode stopped it first ({})", excerpt(&output)));
    }
    if !call.is_built_in || !tools::SHELLS.contains(&&*call.name) {
        return Outcome::text(&output, false);
    }
    let code = state.get("metadata").get("exit").number().map(|code| code as i64);
    let remarks = &output[output.floor_char_boundary(output.len().saturating_sub(REMARK_BYTES))..];
    match code {
        None if remarks.contains("terminated command after exceeding timeout") => Outcome::timed_out(String::new()),
        None if remarks.contains("User aborted the command") => Outcome::quit("the user interrupted it while it ran"),
        None if state.get("metadata").fields().has("exit") => Outcome::lost("a signal ended it"),
        code => {
            let output = if output == "(no output)" { String::new() } else { output.into() };
            Outcome::Exited(CommandExit { code, output, ..CommandExit::default() })
        }
    }
}

pub fn of_error(call: &ObservedCall, error: &str) -> Outcome {
    let error = error.strip_prefix("Error: ").unwrap_or(error);
    let start = prefix_of(error);
    let is_from_hook = call.is_built_in && start.starts_with("indoubt: ");
    if is_from_hook || NOT_SENT_PREFIXES.iter().any(|prefix| start.starts_with(prefix)) {
        Outcome::not_sent(format!("opencode stopped it first ({})", excerpt(start)))
    } else if start.starts_with("Tool execution aborted") {
        Outcome::quit("it was interrupted, and the session does not show whether it had begun")
    } else if call.is_built_in {
        Outcome::text(error, true)
    } else {
        Outcome::from_mcp_error(error).unwrap_or_else(|| Outcome::text(error, true))
    }
}
