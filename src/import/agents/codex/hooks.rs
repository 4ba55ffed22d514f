//! Codex's hooks. Codex ignores a hook's "ask", and takes new arguments only together with a permission.

use serde_json::json;

use super::{outcome, tools};
use crate::import::agents::hook::{self, HookEvent, HookEventKind, HookInputError, HookOutput, HookReply};
use crate::import::lenient_json::Node;
use crate::import::observed::{CommandExit, ObservedCall, Outcome};
use crate::util::json;

pub fn read(input: &str) -> Result<HookEvent, HookInputError> {
    let (fields, name) = hook::parse(input, "hook_event_name")?;
    let kind = match &*name {
        "PreToolUse" => HookEventKind::Before(hook::call(&fields, tools::named)?),
        "PostToolUse" => {
            let call = ObservedCall { was_sent: true, ..hook::call(&fields, tools::named)? };
            let outcome = outcome_of(&call, fields.get("tool_response"));
            HookEventKind::After(call, outcome)
        }
        "Interrupt" => HookEventKind::Interrupted,
        "Stop" | "SessionEnd" => HookEventKind::TurnEnded,
        _ => HookEventKind::Other,
    };
    Ok(hook::event(&fields, kind))
}

fn outcome_of(call: &ObservedCall, response: Node<'_>) -> Outcome {
    match outcome::of_output(response, call) {
        _ if !call.is_built_in && response.get("content").is_some() => Outcome::Result(json::compact(response.json())),
        // A command's response is what it printed, with no exit code.
        _ if tools::is_command(call) && !response.is_object() => {
            Outcome::Exited(CommandExit { output: response.text().into(), ..CommandExit::default() })
        }
        outcome => outcome,
    }
}

pub fn write_reply(input: &str, reply: &HookReply) -> HookOutput {
    match reply {
        HookReply::Continue => None,
        HookReply::Deny { reason } | HookReply::Ask { reason } | HookReply::Rewrite { reason, .. } => {
            hook::permission_output(input, "deny", reason)
        }
        HookReply::Inform { text } => hook::specific_output(input, json!({"additionalContext": text})),
    }
}
