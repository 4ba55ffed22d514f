//! Reads the result that Claude Code gave its model, in which a timeout or a refusal is only a text.

use super::tools;
use crate::import::agents::ToolAction;
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::{CommandExit, ObservedCall, Outcome, prefix_of, text_of};
use crate::util::text::excerpt;

/// How a result begins if the call was stopped before it reached the tool.
const NOT_SENT_PREFIXES: [&str; 6] = [
    "<tool_use_error>InputValidationError",
    "<tool_use_error>Error: No such tool available",
    "<tool_use_error>Blocked:",
    "Claude requested permissions to ",
    "PreToolUse:",
    "Hook PreToolUse:",
];
/// The same for Claude Code's own tools. An MCP tool's own error may begin with these words.
const BUILT_IN_NOT_SENT_PREFIXES: [&str; 5] = [
    "This command requires approval",
    "This Bash command contains multiple operations",
    "This command uses shell operators that require approval",
    "Command contains ",
    "indoubt: ",
];
/// How a result begins if the user stopped the call, which may have been running by then.
const INTERRUPTED_PREFIXES: [&str; 6] = [
    "The user doesn't want to proceed",
    "The user doesn't want to take this action",
    "User rejected tool use",
    "[Request interrupted by user",
    "[Tool call interrupted",
    "Interrupted by user",
];
/// Only the permission prompt takes feedback, so a call that was refused with any had not begun.
const FEEDBACK: [&str; 2] = ["To tell you how to proceed, the user said:", "The user provided the following reason"];
const DROPPED_PREFIXES: [&str; 3] =
    ["<tool_use_error>Sibling tool call", "<tool_use_error>Cancelled", "[Tool result missing"];
/// What Claude Code says in place of an answer that it received and did not pass on.
const WITHHELD_WORDS: [&str; 3] =
    ["exceeds maximum allowed tokens", "not match the tool's output schema", "did not return structured content"];

/// A result, as a transcript or a hook has it.
pub struct ToolResult<'a> {
    pub content: Node<'a>,
    pub is_error: bool,
    /// The tool's own account of the call, with such fields as `interrupted`.
    pub details: Fields<'a>,
    /// Why Claude Code says that the call was refused, if it does.
    pub denial: &'a str,
}

impl ToolResult<'_> {
    /// The text that names the call's task, if the call goes on in the background.
    pub fn background_notice(&self, call: &ObservedCall) -> Option<String> {
        let text = text_of(self.content);
        let start = prefix_of(&text);
        let task = self.details.get("backgroundTaskId").string();
        let is_moved = if is_command(call) {
            let heading = start.lines().next().unwrap_or_default();
            heading.starts_with("Command ") && heading.contains("background") && heading.contains("ID:")
        } else if call.is_built_in {
            self.details.text("status") == "async_launched"
        } else {
            start.contains("is still running after") && start.contains("moved to the background")
        };
        let agent = self.details.text("agentId");
        (is_moved || task.is_some()).then(|| format!("{} {agent} {start}", task.unwrap_or_default()))
    }

    pub fn outcome(&self, call: &ObservedCall) -> Outcome {
        let ToolResult { content, is_error, denial, .. } = *self;
        let text = text_of(content);
        let start = prefix_of(&text);
        let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| start.starts_with(prefix));
        let is_interrupted = (is_error || start.len() < 64) && begins(&INTERRUPTED_PREFIXES);
        let rule = if call.is_built_in { "Permission to use " } else { "Permission to use mcp__" };
        // The message quotes the whole command before it says "denied".
        let is_forbidden = begins(&[rule, "Permission for this action "]) && text.contains("denied");
        let is_declined = is_interrupted && FEEDBACK.iter().any(|words| start.contains(words));
        let is_stopped = begins(&NOT_SENT_PREFIXES) || call.is_built_in && begins(&BUILT_IN_NOT_SENT_PREFIXES);
        // The shell's own message comes before the command's output, which may be anything.
        let heading =
            |prefix: &str| start.lines().take(2).any(|line| line.trim_start_matches("Error: ").starts_with(prefix));
        if is_error && (matches!(denial, "permission-rule" | "reject") || is_forbidden || is_stopped) {
            Outcome::not_sent(format!("Claude Code stopped it first ({})", excerpt(start)))
        } else if is_declined {
            Outcome::not_sent("the user declined it")
        } else if is_interrupted || !denial.is_empty() {
            Outcome::quit("it was refused or interrupted, and the transcript does not show whether it had begun")
        } else if is_error && (heading("Command timed out") || heading("<error>Command timed out")) {
            Outcome::timed_out(excerpt(start))
        } else if self.details.get("interrupted").is_true() || is_error && heading("[Request interrupted by user") {
            Outcome::quit("it was interrupted while it ran")
        } else if begins(&DROPPED_PREFIXES) {
            Outcome::lost(format!("Claude Code dropped it ({})", excerpt(start)))
        } else if is_command(call) {
            command_exit(&text, is_error)
        } else if !call.is_built_in && (is_error || begins(&["MCP error -", "Error: MCP error -"])) {
            // Some releases leave out `is_error` on the client's own errors.
            mcp_error(start).unwrap_or_else(|| Outcome::from_content(content, true))
        } else {
            Outcome::from_content(content, is_error)
        }
    }
}

pub fn is_command(call: &ObservedCall) -> bool {
    call.is_built_in && matches!(tools::action(&call.name, r#"{"command":""}"#), ToolAction::Command { .. })
}

fn command_exit(text: &str, is_error: bool) -> Outcome {
    let stated = text.trim_start_matches("Error: ").strip_prefix("Exit code ").filter(|_| is_error);
    let (code, output) = stated.map_or(("", text), |rest| rest.split_once('\n').unwrap_or((rest, "")));
    let is_placeholder = ["(Bash completed with no output)", "(No content)"].contains(&output);
    Outcome::Exited(CommandExit {
        code: if is_error { code.trim().parse().ok() } else { Some(0) },
        is_error,
        output: if is_placeholder { String::new() } else { output.to_owned() },
        shown: Some(text.to_owned()),
    })
}

/// Classifies the text of an MCP call's error. Returns `None` for the tool's own error.
fn mcp_error(text: &str) -> Option<Outcome> {
    if text.contains("never answered tool") && !text.contains("indoubt: ") {
        return Some(Outcome::lost(format!("no answer came ({})", excerpt(text))));
    }
    if WITHHELD_WORDS.iter().any(|words| text.contains(words)) && !text.contains("indoubt: ") {
        return Some(Outcome::unclear(format!("Claude Code withheld its answer ({})", excerpt(text))));
    }
    Outcome::from_mcp_error(text)
}

/// What a `<task-notification>` or a `TaskOutput` call says of a call in the background.
pub struct TaskState<'a> {
    pub status: &'a str,
    pub summary: &'a str,
    /// What a command printed, or an empty string.
    pub output: &'a str,
}

/// Returns `None` while the task runs.
pub fn of_task(call: &ObservedCall, &TaskState { status, summary, output }: &TaskState<'_>) -> Option<Outcome> {
    let stated_code = || {
        let rest = summary.rsplit_once("exit code ")?.1;
        rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    };
    Some(match status {
        "completed" | "failed" if is_command(call) => Outcome::Exited(CommandExit {
            code: stated_code().or((status == "completed").then_some(0)),
            is_error: status == "failed",
            output: if output.is_empty() { summary } else { output }.to_owned(),
            shown: None,
        }),
        "completed" => Outcome::text(summary, false),
        "failed" => mcp_error(summary).unwrap_or_else(|| Outcome::text(summary, true)),
        "killed" | "stopped" | "cancelled" => Outcome::quit(excerpt(summary)),
        _ => return None,
    })
}
