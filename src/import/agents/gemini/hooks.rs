//! Gemini CLI's hooks. They give a call no id, and a hook's "ask" hangs where there is no terminal.

use serde_json::json;

use super::{outcome, tools};
use crate::import::agents::hook::{self, HookEvent, HookEventKind, HookInputError, HookOutput, HookReply};
use crate::import::observed::{ObservedCall, text_of};

pub fn read(input: &str) -> Result<HookEvent, HookInputError> {
    let (fields, name) = hook::parse(input, "hook_event_name")?;
    let server = fields.get("mcp_context").fields();
    let title = format!("{} ({} MCP Server)", server.text("tool_name"), server.text("server_name"));
    let call = || hook::call(&fields, |name| tools::named(name, if server.has("server_name") { &title } else { "" }));
    let kind = match &*name {
        "BeforeTool" => HookEventKind::Before(call()?),
        "AfterTool" => {
            let call = ObservedCall { was_sent: true, ..call()? };
            let response = fields.get("tool_response").fields();
            let text = text_of(response.get("llmContent").or(response.get("error").get("message")));
            let outcome = outcome::of_result(&call, &text, response.get("error").is_some());
            HookEventKind::After(call, outcome)
        }
        "AfterAgent" | "SessionEnd" => HookEventKind::TurnEnded,
        _ => HookEventKind::Other,
    };
    Ok(HookEvent { transcript: None, rewriting: hook::Rewriting::Merges, ..hook::event(&fields, kind) })
}

pub fn write_reply(input: &str, reply: &HookReply) -> HookOutput {
    match reply {
        HookReply::Continue => None,
        HookReply::Deny { reason } | HookReply::Ask { reason } => Some(json!({"decision": "deny", "reason": reason})),
        HookReply::Rewrite { arguments, .. } => hook::specific_output(input, json!({"tool_input": arguments})),
        HookReply::Inform { text } => hook::specific_output(input, json!({"additionalContext": text})),
    }
}
