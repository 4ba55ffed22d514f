//! Implements [`View`] once for every view whose rows are a [`CallList`].

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::CallList;
use super::draw::draw_calls;
use crate::session::{CallRef, Timeline};
use crate::tui::keymap::{Command, Motion};
use crate::tui::shared::Shared;
use crate::tui::view::{Canvas, Change, EMPTY_IN_PAST, Outcome, View, split_for_rows};

/// What differs between the views that list calls. An item that [`View`] has too means the same here.
pub trait CallListView {
    const TITLE: &'static str;
    const EMPTY_IN_PAST: (&'static str, &'static str) = EMPTY_IN_PAST;

    fn list(&self) -> &CallList;

    fn list_mut(&mut self) -> &mut CallList;

    /// A second list, whose length the header shows beside the view's tab.
    fn counted_list(&self) -> Option<&CallList> {
        None
    }

    /// Updates that second list until `deadline`. Returns whether it did any work.
    fn advance_counted_list(&mut self, _timeline: &Timeline, _deadline: Instant) -> bool {
        false
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>);

    fn handle(&mut self, _command: Command, _shared: &Shared<'_>) -> Outcome {
        Outcome::Ignored
    }

    fn shows_hint(&self, _command: Command, _shared: &Shared<'_>) -> Option<bool> {
        None
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>>;
}

impl<V: CallListView> View for V {
    fn title(&self) -> &'static str {
        V::TITLE
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        CallListView::apply(self, change, shared);
    }

    fn advance(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        self.list_mut().advance(shared.timeline(), deadline) | self.advance_counted_list(shared.timeline(), deadline)
    }

    /// Only the count in the header is visible then, so its list goes first.
    fn advance_in_background(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        self.advance_counted_list(shared.timeline(), deadline) | self.list_mut().advance(shared.timeline(), deadline)
    }

    fn has_background_work(&self) -> bool {
        self.list().is_busy() || self.counted_list().is_some_and(CallList::is_busy)
    }

    fn is_busy(&self, _timeline: &Timeline) -> bool {
        self.list().is_busy()
    }

    fn selected_call(&self, _timeline: &Timeline) -> Option<CallRef> {
        self.list().selected()
    }

    fn go(&mut self, motion: Motion) {
        self.list_mut().go(motion);
    }

    fn click(&mut self, row: usize) -> Outcome {
        self.list_mut().pick(row);
        Outcome::Handled
    }

    fn handle(&mut self, command: Command, shared: &Shared<'_>) -> Outcome {
        CallListView::handle(self, command, shared)
    }

    fn shows_hint(&self, command: Command, shared: &Shared<'_>) -> Option<bool> {
        CallListView::shows_hint(self, command, shared)
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        split_for_rows(area, self.list().height())
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw_calls(frame, area, V::TITLE, self.list_mut(), shared, canvas);
    }

    fn badge(&self) -> Option<usize> {
        self.counted_list().map(|list| list.rows.len()).filter(|count| *count > 0)
    }

    fn status(&self, shared: &Shared<'_>) -> String {
        shared.status_marks(self.list().selected())
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        CallListView::empty_lines(self, shared, width)
    }

    fn empty_in_past(&self) -> (&'static str, &'static str) {
        V::EMPTY_IN_PAST
    }
}
