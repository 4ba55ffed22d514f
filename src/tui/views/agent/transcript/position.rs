//! The selected entry of a conversation, where it stands on the screen, and how keys move it.

use super::blocks::Blocks;
use crate::session::state::outline::{EntryIndex, EntryKind};
use crate::tui::keymap::Motion;

/// How many rows a key scrolls an entry that does not fit on the screen.
const SCROLL_ROWS: isize = 3;
/// How many of the latest entries are searched for a call that waits for the operator.
const MAX_SEARCHED: usize = 64;
/// How many turns without content a step passes over.
const MAX_EMPTY_TURNS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    /// No key has been pressed. A live session is followed, and any other is shown from its start.
    #[default]
    Initial,
    Following,
    Pinned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub selected: Option<EntryIndex>,
    /// The row of the screen at which the selected entry begins. It is negative if the entry's start has scrolled off.
    pub row: isize,
    mode: Mode,
}

impl Position {
    pub fn is_pinned(&self) -> bool {
        self.mode == Mode::Pinned
    }

    pub fn is_following(&self) -> bool {
        self.mode == Mode::Following
    }

    pub fn pin(&mut self) {
        self.mode = Mode::Pinned;
    }

    pub fn follow(&mut self) {
        self.mode = Mode::Following;
    }

    pub fn pick(&mut self, entry: EntryIndex, row: usize) {
        *self = Position { selected: Some(entry), row: row as isize, mode: Mode::Pinned };
    }

    /// Selects an entry from afar, with room above it for the turn that led to it.
    pub fn jump_to(&mut self, entry: EntryIndex, height: usize) {
        self.pick(entry, height / 2);
    }

    pub fn show_start(&mut self) {
        self.row = self.row.max(0);
        self.pin();
    }

    /// Moves the selection to the end if it follows that, or if its entry is later than the moment that is shown.
    pub fn refresh(&mut self, blocks: &Blocks<'_>) {
        let tree = blocks.tree;
        if self.mode == Mode::Initial && (tree.session.is_live || tree.timeline.is_past()) {
            self.follow();
        }
        if self.mode == Mode::Initial {
            self.selected = first(blocks);
        } else if self.is_following() || self.selected.is_none_or(|entry| !tree.transcript.contains(entry)) {
            self.selected = waiting_call(blocks).or_else(|| last(blocks));
        }
    }

    pub fn go(&mut self, motion: Motion, blocks: &mut Blocks<'_>, height: usize) {
        let height = height as isize;
        self.pin();
        match motion {
            Motion::Up => _ = self.up(SCROLL_ROWS, blocks, height),
            Motion::Down => _ = self.down(SCROLL_ROWS, blocks, height),
            Motion::PageUp | Motion::PageDown => {
                let step = if motion == Motion::PageUp { Position::up } else { Position::down };
                let mut left = (height - 2).max(1);
                while left > 0
                    && let Some(moved) = step(self, left, blocks, height)
                {
                    left -= moved;
                }
            }
            Motion::Top => {
                self.selected = first(blocks);
                self.row = height;
            }
            Motion::Bottom => {
                self.follow();
                self.refresh(blocks);
            }
        }
    }

    /// Scrolls to the rest of the selected entry, or else selects the next. Returns how many rows that passed over.
    fn down(&mut self, max_scroll: isize, blocks: &mut Blocks<'_>, height: isize) -> Option<isize> {
        let from = self.selected?;
        let hidden = self.row + blocks.height(from) - height;
        if hidden > 0 {
            self.row -= hidden.min(max_scroll);
            return Some(hidden.min(max_scroll));
        }
        let mut passed = blocks.height(from);
        let mut to = blocks.next(from)?;
        for _ in 0..MAX_EMPTY_TURNS {
            if is_selectable(to, blocks) {
                break;
            }
            passed += blocks.height(to);
            to = blocks.next(to)?;
        }
        self.selected = Some(to);
        self.row = (self.row + passed).min(height - blocks.height(to)).max(0);
        Some(passed)
    }

    /// Like `down`, in the other direction. An entry that does not fit is entered at its end.
    fn up(&mut self, max_scroll: isize, blocks: &mut Blocks<'_>, height: isize) -> Option<isize> {
        let from = self.selected?;
        if self.row < 0 {
            let scrolled = (-self.row).min(max_scroll);
            self.row += scrolled;
            return Some(scrolled);
        }
        let mut to = blocks.previous(from)?;
        let mut passed = blocks.height(to);
        for _ in 0..MAX_EMPTY_TURNS {
            if is_selectable(to, blocks) {
                break;
            }
            to = blocks.previous(to)?;
            passed += blocks.height(to);
        }
        self.selected = Some(to);
        // One row is left above the entry, for the heading of its turn.
        self.row = (self.row - passed).max((height - blocks.height(to)).min(1));
        Some(passed)
    }
}

/// A turn's entry is only a heading.
fn is_selectable(entry: EntryIndex, blocks: &Blocks<'_>) -> bool {
    !matches!(blocks.tree.transcript.get(entry).kind, EntryKind::Turn(_))
}

fn first(blocks: &Blocks<'_>) -> Option<EntryIndex> {
    nearest_selectable(blocks.tree.transcript.first()?, blocks, Blocks::next)
}

fn last(blocks: &Blocks<'_>) -> Option<EntryIndex> {
    nearest_selectable(blocks.last()?, blocks, Blocks::previous)
}

fn nearest_selectable<'a>(
    from: EntryIndex,
    blocks: &Blocks<'a>,
    step: fn(&Blocks<'a>, EntryIndex) -> Option<EntryIndex>,
) -> Option<EntryIndex> {
    let mut entries = std::iter::successors(Some(from), |entry| step(blocks, *entry)).take(MAX_EMPTY_TURNS);
    entries.find(|entry| is_selectable(*entry, blocks)).or(Some(from))
}

/// The earliest of the recent calls that wait for the operator.
fn waiting_call(blocks: &Blocks<'_>) -> Option<EntryIndex> {
    let tree = blocks.tree;
    let waits = |entry: &EntryIndex| {
        tree.judged_call(*entry).is_some_and(|call_ref| tree.timeline.get(call_ref).1.awaits_operator())
            && blocks.is_visible(*entry)
    };
    tree.transcript.latest_first().take(MAX_SEARCHED).filter(waits).last()
}
