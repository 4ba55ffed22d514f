//! Turns a line of prose, or a string, into a rule's `contains`.

use std::ops::Range;

use super::Deriver;
use crate::lookup::arguments::Argument;
use crate::lookup::error::NoRule;
use crate::lookup::literal::{is_wording, leading_wording, trailing_wording};
use crate::lookup::places::overlapping;

const WORDING_NOTE: &str = "It expects the same wording each time, and finds nothing if that changes.";

impl Deriver<'_> {
    /// The arguments in one line of a text, with the wording between and around them. An argument may go on beyond
    /// the line.
    pub(super) fn needle(&mut self, text: &str, line: Range<usize>) -> Result<String, NoRule> {
        let occurrences = self.call.occurrences(text);
        let in_line = overlapping(&occurrences, &line);
        // An id or a time between two arguments splits the line, and the rule can have only one piece of it.
        let pieces = in_line.chunk_by(|(one, _), (next, _)| is_wording(&text[one.end..next.start]));
        let weight = |piece: &&[(Range<usize>, &Argument)]| {
            let new = piece.iter().filter(|(_, argument)| argument.identifies() && !self.is_used(argument)).count();
            (new, piece.iter().map(|(range, _)| range.len()).sum::<usize>())
        };
        let Some(piece @ [(first, _), ..]) = pieces.max_by_key(weight) else {
            let wording = text[line].trim();
            if !is_wording(wording) {
                return Err(NoRule::Variable);
            }
            self.notes.push(WORDING_NOTE.into());
            return Ok(wording.to_owned());
        };

        let before = trailing_wording(text.get(line.start..first.start).unwrap_or_default());
        let mut needle = String::new();
        let mut done = first.start - before.len();
        let mut has_wording = false;
        for (range, argument) in piece {
            has_wording |= text[done..range.start].contains(char::is_alphabetic);
            needle += &text[done..range.start];
            needle += &self.placeholder(argument);
            done = range.end;
        }
        let after = leading_wording(text.get(done..line.end).unwrap_or_default());
        if has_wording || after.contains(char::is_alphabetic) {
            self.notes.push(WORDING_NOTE.into());
        }
        Ok(needle + after)
    }
}
