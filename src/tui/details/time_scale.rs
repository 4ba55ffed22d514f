//! Draws the entries of a call's story on a track, in proportion to time.

use std::time::Duration;

use ratatui::text::Span;

use crate::engine::{Attempt, AttemptEnd, Call, Outcome, Time};
use crate::session::{Severity, TimelineEntry};
use crate::tui::theme::Theme;
use crate::tui::widgets::column;

/// Maps times to cells. Idle stretches are shortened, or an action taken an hour later would
/// squeeze every attempt into one cell.
pub struct Scale {
    /// Points in time, and how far along the track each is.
    marks: Vec<(Time, Duration)>,
    pub cells: usize,
}

impl Scale {
    pub fn new(entries: &[TimelineEntry], cells: usize) -> Scale {
        let mut times: Vec<Time> = entries.iter().flat_map(|entry| [entry.from, entry.to]).collect();
        times.sort();
        let longest = entries.iter().map(|entry| entry.to.since(entry.from)).max().unwrap_or_default();
        let mut along = Duration::ZERO;
        let mut previous = times.first().copied().unwrap_or_default();
        let marks = times.into_iter().map(|time| {
            along += time.since(previous).min(longest);
            previous = time;
            (time, along)
        });
        Scale { marks: marks.collect(), cells }
    }

    fn cell(&self, time: Time) -> usize {
        let along = self.marks.iter().find(|(at, _)| *at >= time).map_or(Duration::ZERO, |(_, along)| *along);
        let total = self.marks.last().map_or(0.0, |(_, total)| total.as_secs_f64()).max(f64::MIN_POSITIVE);
        // The last two cells are kept for the tail of a doubt.
        (along.as_secs_f64() / total * (self.cells - 3) as f64).round() as usize
    }

    pub fn track<'a>(&self, entry: &TimelineEntry, call: &Call, theme: &Theme) -> Vec<Span<'a>> {
        let from = self.cell(entry.from);
        let to = self.cell(entry.to);
        let attempt = entry.attempt.map(|number| &call.attempts[number]);
        let mut bar = match attempt {
            Some(attempt) if to > from => format!("├{}{}", "━".repeat(to - from - 1), ending(attempt)),
            Some(attempt) => ending(attempt).to_owned(),
            None if to > from => format!("◇{}◇", "·".repeat(to - from - 1)),
            None => "◆".into(),
        };
        // An attempt that may have run stays open to the end of the track.
        if attempt.is_some() && entry.severity == Severity::Doubt && !call.runs().is_exact() {
            bar += &format!("{}?", "╌".repeat(self.cells - to - 2));
        }
        let style = if attempt.is_some_and(Attempt::is_awaited) {
            theme.running
        } else if entry.severity == Severity::Plain {
            theme.muted
        } else {
            theme.severity(entry.severity)
        };
        vec![Span::raw(" ".repeat(from)), column(&bar, self.cells - from, style)]
    }
}

/// The glyph at the end of an attempt's bar.
fn ending(attempt: &Attempt) -> &'static str {
    match attempt.result() {
        Some(Outcome::Success | Outcome::Accepted) => return "✓",
        Some(Outcome::Deferred) => return "◇",
        _ => {}
    }
    if attempt.needs_input() {
        return "…";
    }
    match attempt.end() {
        None => "▶",
        Some((_, AttemptEnd::NotSent | AttemptEnd::Refused)) => "○",
        Some(_) => "✕",
    }
}
