//! The rows of the Stats view. The sums are only kept up to date while it is on screen.

pub mod draw;

use std::time::Instant;

use super::incremental::IncrementalScan;
use crate::session::{Filter, Stats, Tally, Timeline};
use crate::tui::widgets::cursor::Cursor;

/// How many calls are taken back between two looks at the clock.
const STRIDE: usize = 256;

#[derive(Default)]
pub struct StatsView {
    pub stats: Stats,
    pub groups: Vec<usize>,
    pub cursor: Cursor,
    pub scan: IncrementalScan,
    /// Whether it still counts calls from after the moment that is shown.
    is_ahead: bool,
}

impl StatsView {
    pub fn selected(&self) -> Option<&Tally> {
        self.groups.get(self.cursor.at).map(|group| self.stats.tally(*group))
    }

    pub fn is_busy(&self) -> bool {
        self.scan.is_busy() || self.is_ahead
    }

    /// Goes on until `deadline`. Returns whether it did anything.
    pub fn advance(&mut self, timeline: &Timeline, filter: &Filter, deadline: Instant) -> bool {
        let (len, counted) = (timeline.order().len(), self.stats.counted());
        if counted < len {
            self.scan.invalidate(counted);
        }
        while self.stats.counted() > len && (self.stats.counted() == counted || Instant::now() < deadline) {
            (len..self.stats.counted()).take(STRIDE).for_each(|_| self.stats.uncount());
        }
        self.is_ahead = self.stats.counted() > len;
        let swept = self.scan.run(len, filter, deadline, |position| self.stats.count(timeline, filter, position));
        if swept.is_none() && counted == self.stats.counted() {
            return false;
        }
        let selected = self.groups.get(self.cursor.at).copied();
        self.groups = self.stats.groups().collect();
        self.cursor.at = self.groups.iter().position(|group| Some(*group) == selected).unwrap_or(0);
        true
    }
}

/// The filter for the calls that a row sums up.
pub fn filter_for(tally: &Tally) -> String {
    let word = |field: &str, value: &String| {
        // A glob's `?` stands in for whatever the filter's own syntax would trip over.
        let is_awkward = |letter: char| {
            letter.is_whitespace() || crate::util::text::is_terminal_control(letter) || "\",*".contains(letter)
        };
        format!("{field}:{}", value.replace(is_awkward, "?"))
    };
    let words = [tally.peer.as_ref().map(|it| word("peer", it)), tally.name.as_ref().map(|it| word("name", it))];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}
