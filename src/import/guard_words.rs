//! Reads a guard's verdict from what the guard told the model, for a transcript whose tap left no recording here.
//!
//! The phrases are those of every release, so none is ever removed.

use super::lenient_json::Node;
use super::observed::{Outcome, prefix_of, text_of};
use crate::journal::ReportedOutcomeKind as Kind;

pub const PREFIX: &str = "indoubt: ";

/// The notes that a guard adds to a tool's own result.
const NOTES: [&str; 2] = [
    "indoubt: This request repeats one whose answer you did not get",
    "indoubt: This call was sent again after an earlier attempt, and it ran only once",
];
/// What the first sentence of a guard's own result says. The first row that fits decides.
const VERDICTS: [(&str, Kind); 9] = [
    ("The outcome of this call is unknown", Kind::StillUnknown),
    ("An equal call already ran", Kind::AlreadyRan),
    ("because an equal call (", Kind::NotSent),
    ("This call ran, ", Kind::RanOnce),
    ("This call did not run", Kind::NotSent),
    ("This call was not sent", Kind::NotSent),
    ("This was not sent", Kind::NotSent),
    ("this one was not sent", Kind::NotSent),
    ("This command was not run", Kind::NotSent),
];
/// What clients put before an error. A label is followed by one word and a colon.
const CLIENT_WORDS: [&str; 5] = ["Error: ", "<error>", "<tool_use_error>", "McpError: ", "ToolException: "];
const CLIENT_LABELS: [&str; 2] = ["MCP error ", "Error calling tool "];
const RAN_DESPITE_ERROR: &str = "The call ran and succeeded, so do not send it again.";

/// The verdict in an MCP tool's outcome, with a clause for the "why" sentence.
pub fn verdict(outcome: &Outcome) -> Option<(Kind, &'static str)> {
    let (Outcome::Result(json) | Outcome::Error(json)) = outcome else { return None };
    if !json.contains(PREFIX) {
        return None;
    }
    let fields = Node::parse(json).fields();
    let text = text_of(fields.any(&["content", "message"]));
    let kind = verdict_of_text(&text, !outcome.is_plain_result())?;
    let clause = match kind {
        Kind::StillUnknown => "a guard reported its outcome as unknown",
        Kind::Unclear => "its error quotes a guard's words, which may be about another call",
        _ => "a guard answered it",
    };
    Some((kind, clause))
}

/// What remains of a text after the words that a client puts before a tool's error.
fn without_client_words(mut text: &str) -> &str {
    loop {
        let labelled = || CLIENT_LABELS.iter().find_map(|label| text.strip_prefix(label)?.split_once(": "));
        let rest = CLIENT_WORDS.iter().find_map(|words| text.strip_prefix(words));
        match rest.or_else(|| labelled().filter(|(name, _)| !name.contains(' ')).map(|(_, rest)| rest)) {
            Some(rest) => text = rest.trim_start(),
            None => return text,
        }
    }
}

/// A tool may quote a guard, so a note counts only on a line of its own in a result, and a verdict only at the start.
pub fn verdict_of_text(text: &str, is_error: bool) -> Option<Kind> {
    let is_note = |line: &str| NOTES.iter().any(|note| line.starts_with(note));
    let has_note = text.lines().any(is_note);
    let heading = text.strip_prefix("Wall time: ").and_then(|rest| rest.split_once("\nOutput:"));
    let body = heading.filter(|(time, _)| !time.contains('\n')).map_or(text, |(_, body)| body).trim_start();
    let own = if is_error { without_client_words(body) } else { body };
    if is_note(own) || has_note && !is_error {
        return Some(Kind::RanOnce);
    }
    let Some(words) = prefix_of(own).strip_prefix(PREFIX) else {
        let is_quoted = has_note || VERDICTS.iter().any(|(phrase, _)| text.contains(phrase));
        return (is_error && is_quoted && text.contains(PREFIX)).then_some(Kind::Unclear);
    };
    if text.contains(RAN_DESPITE_ERROR) {
        return Some(Kind::Success);
    }
    let sentence = words.split(". ").next().unwrap_or(words);
    let (phrase, kind) = VERDICTS.into_iter().find(|(phrase, _)| sentence.contains(phrase))?;
    Some(if phrase.contains("equal") && sentence.contains("already ran") { Kind::AlreadyRan } else { kind })
}
