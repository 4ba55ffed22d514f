//! A position in a list that may be far longer than the screen.

use std::ops::Range;

use crate::tui::keymap::Motion;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub at: usize,
    /// The first row on screen, and how many rows fitted when the list was last drawn.
    top: usize,
    height: usize,
}

impl Cursor {
    pub fn go(&mut self, motion: Motion, len: usize) {
        self.at = self.moved(self.at, motion).min(len.saturating_sub(1));
    }

    /// Moves the window itself, for text that has no selected row.
    pub fn scroll(&mut self, motion: Motion) {
        self.top = self.moved(self.top, motion);
    }

    fn moved(&self, from: usize, motion: Motion) -> usize {
        let page = self.height.saturating_sub(1).max(1);
        match motion {
            Motion::Up => from.saturating_sub(1),
            Motion::Down => from.saturating_add(1),
            Motion::PageUp => from.saturating_sub(page),
            Motion::PageDown => from.saturating_add(page),
            Motion::Top => 0,
            Motion::Bottom => usize::MAX,
        }
    }

    /// Like [`Cursor::window`], with the selected row in the middle when the list is first drawn.
    pub fn centered_window(&mut self, len: usize, height: usize) -> Range<usize> {
        if self.height == 0 {
            self.top = self.at.saturating_sub(height / 2);
        }
        self.window(len, height)
    }

    /// The rows to draw, which include the selected row.
    pub fn window(&mut self, len: usize, height: usize) -> Range<usize> {
        self.at = self.at.min(len.saturating_sub(1));
        self.top = self.top.max((self.at + 1).saturating_sub(height)).min(self.at);
        self.scrolled(len, height)
    }

    /// The rows to draw, for text that has no selected row.
    pub fn scrolled(&mut self, len: usize, height: usize) -> Range<usize> {
        self.top = self.top.min(len.saturating_sub(height));
        self.height = height;
        self.top..len.min(self.top + height)
    }
}

/// Whether a node of a tree shows its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Open,
    Closed,
}

/// The direction of one step through a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Next,
    Previous,
}

impl Step {
    /// The index after this step from `at`, wrapping around at both ends. `len` must not be zero.
    pub fn wrapping(self, at: usize, len: usize) -> usize {
        match self {
            Step::Next => (at + 1) % len,
            Step::Previous => (at + len - 1) % len,
        }
    }
}
