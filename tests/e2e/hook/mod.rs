//! `indoubt hook`, with the tests in the place of the agent.

mod approvals;
mod replies;
mod retries;

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{BINARY, Home, Running};

const POST: &str = "curl -sS -X POST 'http://shop.test/charge?order=A-1017'";
const TIMED_OUT: &str = "Exit code 28\ncurl: (28) Operation timed out after 1001 milliseconds with 0 bytes received";

fn start(home: &Home, arguments: &str, input: &Value) -> Running {
    let mut hook = home.spawn_reading(BINARY, &format!("hook {arguments}"), Stdio::piped());
    hook.feed(input.to_string());
    hook.close_input();
    hook
}

/// What a hook printed, or null.
#[track_caller]
fn reply(hook: Running) -> Value {
    hook.wait().exits(0).rows().pop().unwrap_or_default()
}

/// A session of Claude Code.
struct Agent<'a> {
    home: &'a Home,
    session: &'a str,
    options: &'a str,
}

impl<'a> Agent<'a> {
    fn new(home: &'a Home) -> Agent<'a> {
        Agent { home, session: "s-1", options: "" }
    }

    fn event(&self, name: &str, id: &str, tool: &str, input: &Value) -> Value {
        json!({
            "session_id": self.session, "cwd": self.home.cwd(), "transcript_path": self.home.cwd().join("s-1.jsonl"),
            "hook_event_name": name, "tool_use_id": id, "tool_name": tool, "tool_input": input,
        })
    }

    fn send(&self, event: &Value) -> Running {
        start(self.home, &format!("claude-code {}", self.options), event)
    }

    /// Asks before a tool, and returns the reason of a denial.
    #[track_caller]
    fn ask(&self, id: &str, tool: &str, input: &Value) -> Option<String> {
        denial(&reply(self.send(&self.event("PreToolUse", id, tool, input))))
    }

    #[track_caller]
    fn ask_to_run(&self, id: &str, line: &str) -> Option<String> {
        self.ask(id, "Bash", &json!({"command": line}))
    }

    /// Makes a call that is let through, and reports its error, or else its success.
    #[track_caller]
    fn call(&self, id: &str, tool: &str, input: &Value, error: Option<&str>) {
        assert_eq!(self.ask(id, tool, input), None);
        let mut event = self.event(if error.is_some() { "PostToolUseFailure" } else { "PostToolUse" }, id, tool, input);
        event["error"] = json!(error);
        event["tool_response"] =
            if tool == "Bash" { json!({"stdout": "ok"}) } else { json!([{"type": "text", "text": "ok"}]) };
        assert_eq!(reply(self.send(&event)), Value::Null);
    }

    #[track_caller]
    fn run(&self, id: &str, line: &str, error: Option<&str>) {
        self.call(id, "Bash", &json!({"command": line}), error);
    }
}

/// Returns `None` for no reply. No reply may grant a permission.
#[track_caller]
fn denial(reply: &Value) -> Option<String> {
    let output = reply.as_object()?.get("hookSpecificOutput").unwrap();
    assert_eq!(output["permissionDecision"], "deny");
    Some(output["permissionDecisionReason"].as_str().unwrap().to_owned())
}

#[track_caller]
fn assert_blocked(reason: Option<String>) {
    assert!(reason.as_ref().is_some_and(|reason| reason.contains("only the user can settle it")), "{reason:?}");
}

#[track_caller]
fn assert_challenged(reason: Option<String>) {
    assert!(reason.as_ref().is_some_and(|reason| reason.contains("again unchanged")), "{reason:?}");
}
