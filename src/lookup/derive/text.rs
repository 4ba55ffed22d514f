//! Turns a line of prose, or a string, into a rule's `contains`.
//!
//! Each placeholder has text on both sides. Without that, `Pay` would match `Pay rent`.

use std::ops::Range;

use serde_json::Value;

use super::Deriver;
use crate::lookup::arguments::Argument;
use crate::lookup::error::NoRule;
use crate::lookup::literal::{is_wording, leading_wording, trailing_wording};
use crate::lookup::places::overlapping;

const WORDING_NOTE: &str = "It expects the same wording each time, and finds nothing if that changes.";

type Occurrence<'a> = (Range<usize>, &'a Argument);

/// How a text is written in the result that a rule searches.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Prose,
    JsonString,
}

impl Form {
    /// What comes before the whole text, and after it.
    fn edge(self) -> &'static str {
        match self {
            Form::Prose => "\n",
            Form::JsonString => "\"",
        }
    }

    fn write(self, text: &str) -> String {
        match self {
            Form::Prose => text.to_owned(),
            Form::JsonString => {
                let quoted = Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
        }
    }
}

impl Deriver<'_> {
    /// The arguments in one line of a text, with the wording between and around them. An argument may go on beyond
    /// the line.
    pub(super) fn needle(&mut self, text: &str, line: Range<usize>, form: Form) -> Result<String, NoRule> {
        let occurrences = self.call.occurrences(text);
        let in_line = overlapping(&occurrences, &line);
        if in_line.is_empty() {
            let wording = text[line].trim();
            if !is_wording(wording) {
                return Err(NoRule::Variable);
            }
            self.notes.push(WORDING_NOTE.into());
            return Ok(form.write(wording));
        }

        // An id or a time between two arguments splits the line, and the rule can have only one piece of it.
        let pieces = in_line.chunk_by(|(one, _), (next, _)| is_wording(&text[one.end..next.start]));
        let anchored = pieces.filter_map(|piece| {
            Some((start_anchor(text, piece.first()?, form)?, piece, end_anchor(text, piece.last()?, form)?))
        });
        let weight = |piece: &[Occurrence<'_>]| {
            let new = piece.iter().filter(|(_, argument)| argument.identifies() && !self.is_used(argument)).count();
            (new, piece.iter().map(|(range, _)| range.len()).sum::<usize>())
        };
        let Some((mut needle, piece @ [(first, _), ..], end)) = anchored.max_by_key(|(_, piece, _)| weight(piece))
        else {
            return Err(NoRule::Unanchored);
        };

        let mut done = first.start;
        let mut has_wording = needle.contains(char::is_alphabetic) || end.contains(char::is_alphabetic);
        for (range, argument) in piece {
            has_wording |= text[done..range.start].contains(char::is_alphabetic);
            needle += &form.write(&text[done..range.start]);
            needle += &self.placeholder(argument);
            done = range.end;
        }
        if has_wording {
            self.notes.push(WORDING_NOTE.into());
        }
        Ok(needle + &end)
    }
}

/// The text that shows where an argument begins: the wording before it, and the start of its line if that is next.
fn start_anchor(text: &str, (range, argument): &Occurrence<'_>, form: Form) -> Option<String> {
    let before = &text[..range.start];
    let wording = trailing_wording(before);
    let beyond = &before[..before.len() - wording.len()];
    let unindented = beyond.trim_end_matches(is_padding);
    if unindented.is_empty() {
        return Some(form.edge().to_owned() + &form.write(before));
    }
    if let Some(earlier) = unindented.strip_suffix('\n') {
        return Some(form.write(&before[earlier.len()..]));
    }
    if is_anchor(wording, argument) {
        return Some(form.write(wording));
    }
    let mark = beyond.chars().next_back().filter(is_mark)?;
    Some(form.write(&format!("{mark}{wording}")))
}

/// The text that shows where an argument ends: the wording after it, and the end of its line if that is next.
fn end_anchor(text: &str, (range, argument): &Occurrence<'_>, form: Form) -> Option<String> {
    let after = &text[range.end..];
    let wording = leading_wording(after);
    let beyond = &after[wording.len()..];
    let unpadded = beyond.trim_start_matches(is_padding);
    if unpadded.is_empty() {
        return Some(form.write(after) + form.edge());
    }
    if let Some(later) = unpadded.strip_prefix('\n') {
        return Some(form.write(&after[..after.len() - later.len()]));
    }
    if is_anchor(wording, argument) {
        return Some(form.write(wording));
    }
    let mark = beyond.chars().next().filter(is_mark)?;
    Some(form.write(&format!("{wording}{mark}")))
}

/// One space ends a number, but a text may go on after it.
fn is_anchor(wording: &str, argument: &Argument) -> bool {
    !wording.is_empty() && (wording != " " || argument.value.is_number())
}

fn is_padding(character: char) -> bool {
    " \t\r".contains(character)
}

/// Whether a character beyond the wording is the same for every call. An opening brace would begin a placeholder.
fn is_mark(character: &char) -> bool {
    !character.is_alphanumeric() && *character != '{'
}
