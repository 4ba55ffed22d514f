//! The Calls view: every call, as a tree.

use std::collections::BTreeSet;
use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::call_list::CallList;
use super::call_list::draw::draw_calls;
use super::view::{Canvas, Change, Outcome, View, split_for_rows};
use crate::session::{CallRef, Timeline};
use crate::tui::keymap::{Command, Motion};
use crate::tui::shared::Shared;
use crate::tui::widgets::advice_lines;
use crate::tui::widgets::cursor::Fold;

pub struct CallsView {
    pub list: CallList,
}

impl Default for CallsView {
    fn default() -> CallsView {
        CallsView { list: CallList::of_all() }
    }
}

impl View for CallsView {
    fn title(&self) -> &'static str {
        "Calls"
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        match change {
            Change::Filter => {
                self.list.set_filter(&shared.filter);
                self.list.is_scoped =
                    shared.timeline().focus.is_some() && shared.filter_text.split_whitespace().count() == 1;
            }
            Change::Calls { from } => self.list.follow_timeline(shared.timeline(), from),
            Change::Seek => self.list.follow(),
            Change::Records | Change::Time { .. } => {}
        }
    }

    fn advance(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        self.list.advance(shared.timeline(), deadline)
    }

    fn advance_in_background(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        self.advance(shared, deadline)
    }

    fn has_background_work(&self) -> bool {
        self.list.is_busy()
    }

    fn is_busy(&self, _timeline: &Timeline) -> bool {
        self.list.is_busy()
    }

    fn selected_call(&self, _timeline: &Timeline) -> Option<CallRef> {
        self.list.selected()
    }

    fn go(&mut self, motion: Motion) {
        self.list.go(motion);
    }

    fn click(&mut self, row: usize) -> Outcome {
        self.list.pick(row);
        Outcome::Handled
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        split_for_rows(area, self.list.height())
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw_calls(frame, area, self.title(), &mut self.list, shared, canvas);
    }

    fn status(&self, shared: &Shared<'_>) -> String {
        shared.status_marks(self.list.selected())
    }

    fn handle(&mut self, command: Command, shared: &Shared<'_>) -> Outcome {
        match command {
            Command::Fold => self.list.set_fold(shared.timeline(), Fold::Closed),
            Command::Unfold => self.list.set_fold(shared.timeline(), Fold::Open),
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let taps = shared.timeline().sessions.iter().filter(|session| session.has_live_tap());
        let tapped: BTreeSet<&str> =
            taps.flat_map(|session| &session.state.peers).map(|peer| peer.record.name.as_str()).collect();
        if !shared.is_live || tapped.is_empty() {
            return None;
        }
        let heading = format!("● Tapping {}.", Vec::from_iter(tapped).join(", "));
        let text =
            "Your agent's calls appear here as it makes them. Press A to list handshakes too, or 4 for every frame.";
        Some(advice_lines(&heading, text, width, &shared.theme))
    }
}
