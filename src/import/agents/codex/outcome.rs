//! Reads how a call ended, from Codex's event about it or from the output that its model was given.

use super::tools;
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::{CommandExit, ObservedCall, Outcome, prefix_of, text_of};
use crate::util::json;
use crate::util::text::excerpt;

/// How an output begins if the call was stopped before it reached the tool.
const NOT_SENT_PREFIXES: [&str; 7] = [
    "exec command rejected",
    "patch rejected",
    "rejected by user",
    "user rejected MCP tool call",
    "unsupported call",
    "unsupported custom tool call",
    "failed to parse function arguments",
];

/// What an error says if a hook or the approval policy stopped the call.
const NOT_SENT_WORDS: [&str; 3] =
    ["blocked by PreToolUse hook", "interactive approval is unavailable", "requires approval, but approval policy"];

pub fn is_refusal(text: &str) -> bool {
    let first_line = prefix_of(text).lines().next().unwrap_or_default();
    NOT_SENT_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        || NOT_SENT_WORDS.iter().any(|words| first_line.contains(words))
}

/// The id under which a command or a script goes on, if its output says that it has not ended.
pub fn running_id(output: Node<'_>) -> Option<String> {
    let text = text_of(output.get("content").or(output));
    let mut heading = prefix_of(&text).lines().take_while(|line| *line != "Output:");
    heading.find_map(|line| {
        let id =
            line.strip_prefix("Process running with session ID ").or(line.strip_prefix("Script running with cell ID "));
        id.map(|id| id.trim().to_owned())
    })
}

/// Whether the output of a poll says that the command or the script has ended. The poll itself may have failed.
pub fn states_end(output: Node<'_>) -> bool {
    const ENDS: [&str; 5] =
        ["Process exited with code ", "Exit code: ", "Script completed", "Script failed", "Script terminated"];
    let text = text_of(output.get("content").or(output));
    let mut heading = prefix_of(&text).lines().take_while(|line| *line != "Output:");
    heading.any(|line| ENDS.iter().any(|end| line.starts_with(end)))
}

/// The outcome that an event reports for its call.
pub fn of_event(item: &Fields<'_>, call: &ObservedCall) -> Option<Outcome> {
    let is_built_in = call.is_built_in;
    let result = item.get("result");
    let error = item.get("error");
    let status = item.text("status");
    let fields = result.fields();
    let result = fields.get("Ok").or(result);
    let error = fields.get("Err").or(error.get("message")).or(error);
    let has_failed = status == "failed" || item.get("success").json() == "false";
    let code = item.any(&["exit_code", "exitCode"]).number();
    let output = item.any(&["aggregated_output", "formatted_output", "stdout"]);
    Some(if status == "declined" {
        Outcome::not_sent("its approval was declined")
    } else if error.is_some() {
        classify_error_text(&error.string().unwrap_or(error.json().into()))
    } else if is_built_in && code == Some(124.0) {
        Outcome::timed_out(String::new())
    } else if tools::is_command(call)
        && let Some(code) = code
    {
        exited(code, &output.text())
    } else if is_built_in && (code.is_some() || has_failed || status == "completed" || item.has("success")) {
        Outcome::from_content(output, has_failed || code.is_some_and(|code| code != 0.0))
    } else if result.is_object() && (has_failed || result.get("is_error").is_true()) {
        Outcome::from_content(result.get("content"), true)
    } else if result.is_object() {
        Outcome::Result(json::compact(result.json()))
    } else if has_failed {
        Outcome::unclear("it failed, and the rollout does not say how")
    } else if status == "completed" {
        Outcome::success()
    } else {
        return None;
    })
}

/// Classifies an error of Codex's own MCP client, which is never the tool's answer.
fn classify_error_text(text: &str) -> Outcome {
    let coded = text.split_once("Mcp error: ").and_then(|(_, rest)| rest.split_once(':'));
    let code = coded.and_then(|(code, _)| code.parse().ok());
    // The first lines name the tool, and a tool may be named `set_timeout`.
    let cause = coded.or_else(|| text.rsplit_once("Caused by:")).map_or(text, |(_, cause)| cause).trim();
    if is_refusal(text) || is_refusal(cause) {
        not_sent(text)
    } else if code.is_some() {
        Outcome::from_error_text(code, cause).unwrap_or_else(|| Outcome::text(text, true))
    } else {
        Outcome::from_client_error(cause, format!("Codex reported an error ({})", excerpt(cause)))
    }
}

/// Codex gives -1 for a process that it ended itself.
fn exited(code: f64, output: &str) -> Outcome {
    if code < 0.0 { Outcome::lost("Codex ended it") } else { Outcome::exited(code as i64, output) }
}

pub fn not_sent(text: &str) -> Outcome {
    Outcome::not_sent(format!("Codex stopped it first ({})", excerpt(text)))
}

/// Classifies the output that was given to the model.
pub fn of_output(output: Node<'_>, call: &ObservedCall) -> Outcome {
    let is_built_in = call.is_built_in;
    let text = text_of(output.get("content").or(output));
    // The output may be JSON in a string, and either may be under a heading of a few lines.
    let (heading, body) =
        text.split_once("Output:\n").filter(|(heading, _)| heading.len() < 200).unwrap_or(("", &text));
    let inner = Node::parse(body);
    let wrapped = Node::parse(body).fields();
    let blocks = Some(text_of(wrapped.get("content").or(inner))).filter(|blocks| !is_built_in && !blocks.is_empty());
    let start = prefix_of(blocks.as_deref().unwrap_or(body));
    let stated = heading.lines().chain(prefix_of(&text).lines().take(1)).find_map(|line| {
        line.strip_prefix("Exit code: ").or(line.strip_prefix("Process exited with code "))?.trim().parse().ok()
    });
    let code = if is_built_in { wrapped.get("metadata").get("exit_code").number().or(stated) } else { None };
    let is_aborted = |line: &str| line == "aborted" || line.starts_with("aborted by user");
    let client_errors = ["tool call error", "tool call failed", "err: ", "timed out awaiting", "user cancelled"];
    if code.is_none() && (is_refusal(prefix_of(&text)) || !is_built_in && is_refusal(start)) {
        not_sent(start)
    } else if start.len() < 100 && start.lines().any(is_aborted) {
        Outcome::quit(excerpt(start))
    } else if code == Some(124.0) || is_built_in && code != Some(0.0) && start.starts_with("command timed out") {
        Outcome::timed_out(String::new())
    } else if !is_built_in && client_errors.iter().any(|prefix| start.starts_with(prefix)) {
        classify_error_text(start)
    } else {
        let failures = [
            "apply_patch verification failed",
            "execution error",
            "exec_command failed",
            "write_stdin failed",
            "failed ",
            "Script failed",
        ];
        let has_failed = code.is_some_and(|code| code != 0.0)
            || is_built_in && failures.iter().any(|prefix| text.starts_with(prefix))
            || output.get("success").json() == "false"
            || wrapped.get("isError").is_true();
        let inner = if wrapped.has("metadata") { wrapped.get("output").string() } else { None };
        match inner {
            _ if tools::is_command(call) => {
                let shown = inner.is_none().then(|| text.to_string());
                let output = inner.map_or_else(|| body.to_owned(), String::from);
                Outcome::Exited(CommandExit { code: code.map(|code| code as i64), is_error: has_failed, output, shown })
            }
            Some(inner) => Outcome::text(&inner, has_failed),
            None if text.is_empty() => Outcome::from_content(output, has_failed),
            None => Outcome::text(&text, has_failed),
        }
    }
}
