//! Reads what was said in an item of a rollout, apart from its tool calls.

use crate::import::lenient_json::Fields;
use crate::import::observed::text_of;
use crate::journal::{MessagePart, TokenCounts};

/// How a message begins that Codex itself has written in the user's name.
const CONTEXT_STARTS: [&str; 9] = [
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<INSTRUCTIONS>",
    "<turn_aborted>",
    "<subagent_notification>",
    "<skill>",
    "<permissions",
    "<recommended_plugins>",
];

/// `kind` is the item's type. An event of the same text is left out, unless it comes from `codex exec --json`.
pub fn part(kind: &str, item: &Fields<'_>, is_event: bool) -> Option<MessagePart> {
    let text = || text_of(item.any(&["content", "text"])).into_owned();
    let count = |usage: &Fields<'_>| TokenCounts {
        input: usage.get("input_tokens").count(),
        cached: usage.get("cached_input_tokens").count(),
        output: usage.get("output_tokens").count(),
    };
    Some(match (kind, &*item.text("role")) {
        ("message", "user") => {
            let text =
                Some(text()).filter(|text| !CONTEXT_STARTS.iter().any(|start| text.trim_start().starts_with(start)))?;
            MessagePart::Prompt { text }
        }
        ("message", "assistant") => MessagePart::Text { text: text() },
        ("agent_message", _) if !is_event && item.has("text") => MessagePart::Text { text: text() },
        ("reasoning", _) => MessagePart::Thinking { text: text_of(item.any(&["summary", "text"])).into() },
        ("compacted", _) => MessagePart::Compaction { summary: item.text("message").into(), tokens_before: None },
        ("token_count", _) => {
            let usage = Some(item.get("info").get("last_token_usage")).filter(|usage| usage.is_some())?;
            MessagePart::Usage(count(&usage.fields()))
        }
        ("turn.completed", _) => MessagePart::Usage(count(&item.get("usage").fields())),
        ("turn_aborted", _) => MessagePart::Notice { text: format!("The turn was aborted: {}", item.text("reason")) },
        ("error", _) => MessagePart::Notice { text: item.text("message").into() },
        _ => return None,
    })
}
