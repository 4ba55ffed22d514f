//! What indoubt's plugin for opencode passes to the hook, and what it takes back.

use serde_json::json;

use super::{outcome, tools};
use crate::import::agents::hook::{self, HookEvent, HookEventKind, HookInputError, HookOutput, HookReply};
use crate::import::observed::ObservedCall;

pub fn read(input: &str) -> Result<HookEvent, HookInputError> {
    let (fields, name) = hook::parse(input, "hook")?;
    let call = || {
        let name = fields.get("tool").string().ok_or(HookInputError::Missing("tool"))?;
        let servers =
            Vec::from_iter(fields.get("servers").items().into_iter().map(|server| server.text().into_owned()));
        Ok(ObservedCall {
            source_id: fields.text("callID").into(),
            arguments: hook::arguments(fields.get("args")),
            directory: fields.text("directory").into(),
            ..tools::named(&name, &servers)
        })
    };
    let kind = match &*name {
        "tool.execute.before" => HookEventKind::Before(call()?),
        "tool.execute.after" | "tool.error" => {
            let call = call()?;
            let outcome = if name == "tool.error" {
                outcome::of_error(&call, &fields.text("error"))
            } else {
                outcome::of_output(&call, &fields.get("output").fields())
            };
            HookEventKind::After(
                ObservedCall { was_sent: outcome.shows_sending() || outcome.is_lost(), ..call },
                outcome,
            )
        }
        "session.error" => HookEventKind::Interrupted,
        "session.idle" => HookEventKind::TurnEnded,
        _ => HookEventKind::Other,
    };
    Ok(HookEvent {
        session: fields.text("sessionID").into(),
        directory: fields.text("directory").into(),
        transcript: None,
        can_ask: false,
        rewriting: hook::Rewriting::Replaces,
        kind,
    })
}

pub fn write_reply(reply: &HookReply) -> HookOutput {
    match reply {
        HookReply::Continue => None,
        HookReply::Deny { reason } | HookReply::Ask { reason } => Some(json!({"deny": reason})),
        HookReply::Rewrite { arguments, .. } => Some(json!({"args": arguments})),
        HookReply::Inform { text } => Some(json!({"inform": text})),
    }
}
