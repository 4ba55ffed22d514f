//! The Stats view: sums by peer and tool. The sums are only kept up to date while the view is on screen.

mod draw;

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::incremental::IncrementalScan;
use crate::session::{Stats, Tally, Timeline};
use crate::tui::keymap::{Command, Motion, ViewId};
use crate::tui::shared::Shared;
use crate::tui::topic::{Tab, Topic};
use crate::tui::view::{Canvas, Change, DetailsTitle, Outcome, View, split_for_rows};
use crate::tui::widgets::advice_lines;
use crate::tui::widgets::cursor::Cursor;
use crate::util::text::is_terminal_control;

/// How many calls are uncounted between two checks of the deadline.
const STRIDE: usize = 256;

#[derive(Default)]
pub struct StatsView {
    pub stats: Stats,
    groups: Vec<usize>,
    cursor: Cursor,
    scan: IncrementalScan,
    /// Whether the sums still count calls from after the moment that is shown.
    is_ahead: bool,
}

impl StatsView {
    fn selected(&self) -> Option<&Tally> {
        self.groups.get(self.cursor.at).map(|group| self.stats.tally(*group))
    }
}

impl View for StatsView {
    fn title(&self) -> &'static str {
        "Stats"
    }

    fn apply(&mut self, change: Change, _shared: &Shared<'_>) {
        match change {
            Change::Filter => self.scan.restart(),
            Change::Calls { from: Some(from) } => self.scan.invalidate(from),
            Change::Calls { from: None } | Change::Records | Change::Seek | Change::Time { .. } => {}
        }
    }

    /// Updates the sums until `deadline`. Returns whether anything changed.
    fn advance(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        let timeline = shared.timeline();
        let filter = &shared.filter;
        let len = timeline.order().len();
        let counted = self.stats.counted();
        if counted < len {
            self.scan.invalidate(counted);
        }
        while self.stats.counted() > len && (self.stats.counted() == counted || Instant::now() < deadline) {
            for _ in (len..self.stats.counted()).take(STRIDE) {
                self.stats.uncount();
            }
        }
        self.is_ahead = self.stats.counted() > len;
        let scanned = self.scan.run(len, filter, deadline, |position| self.stats.count(timeline, filter, position));
        if scanned.is_none() && counted == self.stats.counted() {
            return false;
        }
        let selected = self.groups.get(self.cursor.at).copied();
        self.groups = self.stats.groups().collect();
        self.cursor.at = self.groups.iter().position(|group| Some(*group) == selected).unwrap_or(0);
        true
    }

    fn is_busy(&self, _timeline: &Timeline) -> bool {
        self.scan.is_busy() || self.is_ahead
    }

    fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.groups.len());
    }

    fn click(&mut self, row: usize) -> Outcome {
        self.cursor.at = row;
        Outcome::Handled
    }

    fn handle(&mut self, command: Command, shared: &Shared<'_>) -> Outcome {
        match (command, self.selected()) {
            (Command::Open, Some(tally)) => Outcome::ShowCalls(add_terms(&shared.filter_text, &filter_for(tally))),
            (Command::Copy, Some(tally)) => Outcome::Copy(tally.json().to_string()),
            (Command::Open | Command::Copy, None) => Outcome::Handled,
            _ => Outcome::Ignored,
        }
    }

    fn shows_hint(&self, command: Command, _shared: &Shared<'_>) -> Option<bool> {
        match command {
            Command::Open => Some(self.selected().is_some()),
            _ => None,
        }
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        split_for_rows(area, self.groups.len() + 3)
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw::list(frame, area, self, shared, canvas);
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let text = "Outcomes, retries, latency and budgets appear here.";
        Some(advice_lines("There are no calls to sum up.", text, width, &shared.theme))
    }

    fn topic(&self, _timeline: &Timeline, _tab: Tab) -> Option<Topic> {
        self.groups.get(self.cursor.at).map(|group| Topic::Description(ViewId::Stats, group.to_string()))
    }

    fn details_title(&self, _timeline: &Timeline) -> DetailsTitle {
        DetailsTitle::without_tabs(self.selected().map(draw::heading).unwrap_or_default())
    }

    fn describe(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        Some(self.selected().map(|tally| draw::about(tally, &shared.theme, width)).unwrap_or_default())
    }
}

/// Appends the terms that a filter does not have yet.
fn add_terms(filter: &str, terms: &str) -> String {
    let mut text = filter.to_owned();
    for term in terms.split_whitespace() {
        if !filter.split_whitespace().any(|known| known == term) {
            text += &format!(" {term}");
        }
    }
    text
}

/// The filter for the calls that a row sums up.
fn filter_for(tally: &Tally) -> String {
    let word = |field: &str, value: &String| {
        // A glob's `?` stands in for any character that is special in the filter syntax.
        let is_awkward =
            |character: char| character.is_whitespace() || is_terminal_control(character) || "\",*".contains(character);
        format!("{field}:{}", value.replace(is_awkward, "?"))
    };
    let words =
        [tally.peer.as_ref().map(|value| word("peer", value)), tally.name.as_ref().map(|value| word("name", value))];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
