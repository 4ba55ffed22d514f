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
    Some((
        kind,
        if kind == Kind::StillUnknown { "a guard reported its outcome as unknown" } else { "a guard answered it" },
    ))
}

/// A tool's result may quote a guard, so a note counts only on a line of its own, and a verdict only at the start.
pub fn verdict_of_text(text: &str, is_error: bool) -> Option<Kind> {
    if text.lines().any(|line| NOTES.iter().any(|note| line.starts_with(note))) {
        return Some(Kind::RanOnce);
    }
    let (before, words) = prefix_of(text).split_once(PREFIX)?;
    if !is_error && !before.is_empty() {
        return None;
    }
    if text.contains(RAN_DESPITE_ERROR) {
        return Some(Kind::Success);
    }
    let sentence = words.split(". ").next().unwrap_or(words);
    let (phrase, kind) = VERDICTS.into_iter().find(|(phrase, _)| sentence.contains(phrase))?;
    Some(if phrase.contains("equal") && sentence.contains("already ran") { Kind::AlreadyRan } else { kind })
}
