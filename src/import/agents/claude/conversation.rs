//! Reads what was said in a line of a transcript, apart from its tool calls.

use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::text_of;
use crate::journal::{MessagePart, TokenCounts};

/// Claude Code adds these elements to a user's message for the model alone.
const HIDDEN_ELEMENTS: [&str; 5] =
    ["system-reminder", "ide_opened_file", "ide_selection", "ide_diagnostics", "local-command-caveat"];
const OUTPUT_ELEMENTS: [&str; 4] = ["local-command-stdout", "local-command-stderr", "bash-stdout", "bash-stderr"];

/// The text in the first element of this name, unless that is empty.
pub fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.split_once(&format!("<{name}>"))?.1;
    Some(rest.split_once(&format!("</{name}>"))?.0.trim()).filter(|text| !text.is_empty())
}

/// What the user typed or was shown, in a line with no result.
pub fn of_user(line: &Fields<'_>, text: &str) -> Option<MessagePart> {
    if line.get("isCompactSummary").is_true() {
        return Some(MessagePart::Compaction { summary: text.into(), tokens_before: None });
    }
    if line.get("isMeta").is_true() {
        return None;
    }
    let text = without_hidden_elements(text);
    let notice = |text: &str| Some(MessagePart::Notice { text: text.into() });
    if text.starts_with("[Request interrupted by user") {
        return notice("Interrupted by the user");
    }
    if !text.starts_with('<') {
        return Some(MessagePart::Prompt { text });
    }
    if let Some(name) = element(&text, "command-name") {
        let typed = format!("{name} {}", element(&text, "command-args").unwrap_or_default());
        return Some(MessagePart::Prompt { text: typed.trim_end().into() });
    }
    if let Some(command) = element(&text, "bash-input") {
        return Some(MessagePart::Prompt { text: format!("! {command}") });
    }
    if text.starts_with("<task-notification>") {
        return notice(element(&text, "summary")?);
    }
    if OUTPUT_ELEMENTS.iter().any(|name| text[1..].starts_with(name)) {
        return notice(&Vec::from_iter(OUTPUT_ELEMENTS.iter().filter_map(|name| element(&text, name))).join("\n"));
    }
    Some(MessagePart::Prompt { text })
}

fn without_hidden_elements(text: &str) -> String {
    let mut kept = text.to_owned();
    for name in HIDDEN_ELEMENTS.iter().filter(|name| text.contains(**name)) {
        let (opening, closing) = (format!("<{name}>"), format!("</{name}>"));
        let mut pieces = kept.split(&opening);
        let before = pieces.next().into_iter();
        kept = before.chain(pieces.map(|piece| piece.split_once(&closing).map_or(piece, |(_, after)| after))).collect();
    }
    kept.trim().to_owned()
}

pub fn of_assistant(line: &Fields<'_>, block: &Fields<'_>) -> Option<MessagePart> {
    match &*block.text("type") {
        "text" if line.get("isApiErrorMessage").is_true() => {
            Some(MessagePart::Notice { text: block.text("text").into() })
        }
        "text" => Some(MessagePart::Text { text: block.text("text").into() }),
        "thinking" => Some(MessagePart::Thinking { text: block.text("thinking").into() }),
        _ => None,
    }
}

/// A prompt that the user typed while the model was at work.
pub fn of_attachment(line: &Fields<'_>) -> Option<MessagePart> {
    let attachment = line.get("attachment").fields();
    (attachment.text("type") == "queued_command").then(|| of_user(line, &text_of(attachment.get("prompt"))))?
}

pub fn usage(usage: Node<'_>) -> Option<TokenCounts> {
    let fields = usage.fields();
    let count = |name: &str| fields.get(name).count();
    let cached = count("cache_read_input_tokens");
    let input = count("input_tokens").saturating_add(count("cache_creation_input_tokens")).saturating_add(cached);
    Some(TokenCounts { input, cached, output: count("output_tokens") })
        .filter(|counts| *counts != TokenCounts::default())
}
