//! Reads the result that Gemini CLI gave its model.

use super::tools;
use crate::import::lenient_json::Node;
use crate::import::observed::{CommandExit, ObservedCall, Outcome, prefix_of, text_of};
use crate::util::text::excerpt;

/// How a result begins if the call was stopped before it reached the tool.
const NOT_SENT_PREFIXES: [&str; 9] = [
    "Tool execution blocked",
    "Tool execution denied",
    "Tool execution for \"",
    "Tool \"",
    "params ",
    "[Operation Cancelled] Reason: User denied",
    "[Operation Cancelled] Reason: User did not allow",
    "Command was cancelled by user before it could start",
    "Command rejected",
];
const CANCELLED_PREFIXES: [&str; 3] = ["[Operation Cancelled]", "Command was cancelled by user", "Tool call cancelled"];
const BACKGROUND_PREFIXES: [&str; 2] = ["Command is running in background", "Command moved to background"];
/// The lines that follow a command's output.
const TRAILERS: [&str; 6] =
    ["Error: ", "Exit Code: ", "Signal: ", "Background PIDs: ", "Process Group PGID: ", "Stderr: "];

pub fn of_result(call: &ObservedCall, text: &str, is_error: bool) -> Outcome {
    let text = without_envelope(text);
    let start = prefix_of(text);
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| start.starts_with(prefix));
    let is_command = call.is_built_in && call.name == tools::SHELL;
    if (is_error || is_command) && begins(&NOT_SENT_PREFIXES) {
        Outcome::not_sent(format!("Gemini CLI stopped it first ({})", excerpt(start)))
    } else if (is_error || is_command) && begins(&CANCELLED_PREFIXES) {
        Outcome::quit("it was cancelled, and the session does not show whether it had begun")
    } else if is_command && start.starts_with("Command was automatically cancelled") {
        Outcome::timed_out(excerpt(start))
    } else if is_command && begins(&BACKGROUND_PREFIXES) {
        Outcome::backgrounded()
    } else if is_command {
        command_exit(text, is_error)
    } else if is_error && !call.is_built_in {
        mcp_error(text)
    } else {
        Outcome::text(text, is_error)
    }
}

/// Gemini CLI wraps what a tool returns in an element that marks it as untrusted, once for each block.
fn without_envelope(text: &str) -> &str {
    // A hook's context may follow the element.
    let inner = || text.strip_prefix("<untrusted_context")?.split_once(">\n")?.1.rsplit_once("</untrusted_context>");
    inner().map_or(text, |(inner, _)| inner).trim_end()
}

fn command_exit(text: &str, is_error: bool) -> Outcome {
    let mut output = text;
    let mut code = (!is_error).then_some(0);
    while let Some((before, last)) =
        output.rsplit_once('\n').filter(|(_, last)| TRAILERS.iter().any(|name| last.starts_with(name)))
    {
        if last.strip_prefix("Signal: ").is_some_and(|signal| signal != "(none)" && signal != "0") {
            return Outcome::lost(format!("it was ended ({last})"));
        }
        code = last.strip_prefix("Exit Code: ").and_then(|code| code.parse().ok()).or(code);
        // The command's own last line may begin in the same way.
        if last.starts_with("Error: ") && last != "Error: (none)" {
            break;
        }
        output = before;
    }
    let output = output.split_once("Output: ").map_or(output, |(_, printed)| printed);
    Outcome::Exited(CommandExit {
        code,
        is_error,
        output: if output == "(empty)" { String::new() } else { output.into() },
        shown: None,
    })
}

/// The error quotes the call's arguments and then the response, as JSON.
fn mcp_error(text: &str) -> Outcome {
    let quoted = text.rsplit_once(" with response: [").map(|(_, rest)| format!("[{rest}")).unwrap_or_default();
    let response = Node::parse(&quoted).items().first().map(|part| part.get("functionResponse").get("response"));
    let error = response.unwrap_or_default().get("error");
    if let Some(message) = error.get("message").string() {
        return Outcome::from_mcp_error(&message).unwrap_or_else(|| Outcome::text(&message, true));
    }
    let content = error.get("content").or(response.unwrap_or_default().get("content"));
    if content.is_some() {
        return Outcome::text(&text_of(content), true);
    }
    Outcome::from_mcp_error(text).unwrap_or_else(|| Outcome::text(text, true))
}
