//! Claude Code's hooks.

use serde_json::json;

use super::NAME;
use super::outcome::{self, ToolResult};
use crate::import::agents::hook::{self, HookEvent, HookEventKind, HookInputError, HookOutput, HookReply};
use crate::import::lenient_json::{Fields, Node, quote};
use crate::import::observed::{ObservedCall, Outcome};

/// The modes in which Claude Code shows its permission prompt. With `-p` it denies the call instead.
const ASKING_MODES: [&str; 3] = ["default", "acceptEdits", "plan"];

pub fn read(input: &str) -> Result<HookEvent, HookInputError> {
    let (fields, name) = hook::parse(input, "hook_event_name")?;
    let call = || hook::call(&fields, |name| ObservedCall::of_tool(NAME, name));
    let kind = match &*name {
        "PreToolUse" => HookEventKind::Before(call()?),
        "PostToolUse" | "PostToolUseFailure" => {
            let call = ObservedCall { was_sent: true, ..call()? };
            let outcome = outcome_of(&fields, &call, name == "PostToolUseFailure");
            HookEventKind::After(call, outcome)
        }
        "Stop" | "SessionEnd" => HookEventKind::TurnEnded,
        _ => HookEventKind::Other,
    };
    let can_ask = ASKING_MODES.contains(&&*fields.text("permission_mode"));
    Ok(HookEvent { can_ask, rewriting: hook::Rewriting::Replaces, ..hook::event(&fields, kind) })
}

fn outcome_of(fields: &Fields<'_>, call: &ObservedCall, is_error: bool) -> Outcome {
    if fields.get("is_interrupt").is_true() {
        return Outcome::quit("it was interrupted while it ran");
    }
    let response = fields.get("tool_response");
    let details = response.fields();
    let printed = quote(format!("{}\n{}", details.text("stdout"), details.text("stderr")).trim());
    let content = if is_error {
        fields.get("error")
    } else if outcome::is_command(call) && response.is_object() {
        Node::parse(&printed)
    } else {
        details.get("content").or(response)
    };
    let is_error = is_error || details.get("isError").is_true();
    let result = ToolResult { content, is_error, details, denial: "" };
    if result.background_notice(call).is_some() { Outcome::backgrounded() } else { result.outcome(call) }
}

pub fn write_reply(input: &str, reply: &HookReply) -> HookOutput {
    match reply {
        HookReply::Continue => None,
        HookReply::Deny { reason } => hook::permission_output(input, "deny", reason),
        HookReply::Ask { reason } => hook::permission_output(input, "ask", reason),
        // With no `permissionDecision`, the new input goes through the agent's own permission checks.
        HookReply::Rewrite { arguments, .. } => hook::specific_output(input, json!({"updatedInput": arguments})),
        HookReply::Inform { text } => hook::specific_output(input, json!({"additionalContext": text})),
    }
}
