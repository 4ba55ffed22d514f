//! The Attention view: the holds, questions, doubts and orphans that wait for the operator.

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

/// How many of the latest calls in the queue a hint takes into account.
const MAX_COUNTED: usize = 1_024;

pub struct AttentionView {
    pub list: CallList,
    /// The same list with no filter, so that the count in the header never hides a call that waits.
    pub unfiltered: CallList,
}

impl Default for AttentionView {
    fn default() -> AttentionView {
        AttentionView { list: CallList::of_attention(), unfiltered: CallList::of_attention() }
    }
}

impl View for AttentionView {
    fn title(&self) -> &'static str {
        "Attention"
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        match change {
            Change::Filter => self.list.set_filter(&shared.filter),
            Change::Calls { from } => {
                self.list.follow_timeline(shared.timeline(), from);
                self.unfiltered.follow_timeline(shared.timeline(), from);
            }
            Change::Records | Change::Seek | Change::Time { .. } => {}
        }
    }

    fn advance(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        self.list.advance(shared.timeline(), deadline) | self.unfiltered.advance(shared.timeline(), deadline)
    }

    /// Only the count in the header is visible then, so its list goes first.
    fn advance_in_background(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        self.unfiltered.advance(shared.timeline(), deadline) | self.list.advance(shared.timeline(), deadline)
    }

    fn has_background_work(&self) -> bool {
        self.list.is_busy() || self.unfiltered.is_busy()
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

    fn shows_hint(&self, command: Command, shared: &Shared<'_>) -> Option<bool> {
        if command != Command::CancelOrphans {
            return None;
        }
        let latest = self.unfiltered.rows.iter().rev().take(MAX_COUNTED);
        Some(latest.filter(|row| shared.sessions.is_orphan(row.call_ref)).nth(1).is_some())
    }

    fn badge(&self) -> Option<usize> {
        Some(self.unfiltered.rows.len()).filter(|count| *count > 0)
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let text = "Holds, questions, doubts and orphans from every session appear here.";
        Some(advice_lines("✓ Nothing needs you.", text, width, &shared.theme))
    }

    fn empty_in_past(&self) -> (&'static str, &'static str) {
        ("Nothing needed you at this moment.", "Press } for the next trouble.")
    }
}
