//! The rows of a list of calls, brought up to date a slice at a time so that no key has to wait.

mod draw;
pub mod view;

use std::collections::HashSet;
use std::time::Instant;

use super::incremental::IncrementalScan;
use crate::engine::{Call, CallKind, Time};
use crate::session::{CallRef, Filter, Source, Timeline};
use crate::tui::keymap::Motion;
use crate::tui::widgets::cursor::{Cursor, Fold};

const MAX_DEPTH: u8 = 16;
/// How many rows are searched for one call, or for one that needs the operator.
const MAX_SEARCHED: usize = 16_384;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub call_ref: CallRef,
    /// The position in the timeline of the call at the top of its tree.
    position: u32,
    pub depth: u8,
}

#[derive(Default)]
pub struct CallList {
    pub rows: Vec<Row>,
    pub cursor: Cursor,
    filter: Filter,
    /// The filter only names a session, which leaves the trees in it whole.
    pub is_scoped: bool,
    pub shows_all: bool,
    is_queue: bool,
    /// A call from before this time is left out if only an agent's transcript has it.
    horizon: Option<Time>,
    /// Whether the selection moves on to each new call.
    is_following: bool,
    /// The calls that the operator has folded, or unfolded, against their default.
    toggled: HashSet<CallRef>,
    scan: IncrementalScan,
    /// How many calls the timeline had when it was last looked at.
    timeline_len: usize,
}

impl CallList {
    pub fn of_all() -> CallList {
        CallList { is_following: true, ..CallList::default() }
    }

    /// The operator's queue. Its selection never follows, so that a key lands on the call it was meant for.
    pub fn of_attention() -> CallList {
        CallList { is_queue: true, ..CallList::default() }
    }

    pub fn selected(&self) -> Option<CallRef> {
        self.rows.get(self.cursor.at).map(|row| row.call_ref)
    }

    pub fn is_busy(&self) -> bool {
        self.scan.is_busy()
    }

    pub fn is_tree(&self) -> bool {
        !self.is_queue && (self.filter.is_empty() || self.is_scoped)
    }

    /// A playbook's steps and an LLM's tool calls are unfolded by default, and verify lookups are folded.
    pub fn is_unfolded(&self, timeline: &Timeline, call_ref: CallRef) -> bool {
        let call = timeline.get(call_ref).1;
        (call.is_group() || call.kind() == CallKind::Turn) != self.toggled.contains(&call_ref)
    }

    fn invalidate(&mut self, from: usize) {
        self.scan.invalidate(from);
    }

    /// Drops the rows from after the moment that is shown, or makes room for those up to it.
    pub fn follow_timeline(&mut self, timeline: &Timeline, changed_from: Option<usize>) {
        if let Some(from) = changed_from {
            self.invalidate(from);
        }
        let known = timeline.order().len();
        if known > self.timeline_len {
            self.scan.invalidate(self.timeline_len);
        }
        self.timeline_len = known;
        self.rows.truncate(self.row_at(known));
        self.cursor.at = self.cursor.at.min(self.rows.len().saturating_sub(1));
    }

    /// The first row of the calls from a position on.
    fn row_at(&self, position: usize) -> usize {
        self.rows.partition_point(|row| (row.position as usize) < position)
    }

    /// How many rows of the screen the list could fill, with its border and column titles.
    pub fn height(&self) -> usize {
        self.rows.len().max(4) + 3
    }

    pub fn set_filter(&mut self, filter: &Filter) {
        self.filter = filter.clone();
        self.restart();
    }

    pub fn set_horizon(&mut self, horizon: Time, timeline: &Timeline) {
        let previous = self.horizon.replace(horizon);
        // The rows are in the order of time, so only those between the two horizons can have become too old.
        let opened = |row: &Row| timeline.get(row.call_ref).1.opened.wall;
        let from = self.rows.partition_point(|row| Some(opened(row)) < previous);
        let mut passed = self.rows[from..].iter().take_while(|row| opened(row) < horizon);
        if let Some(row) = passed.find(|row| self.is_too_old(timeline, row.call_ref)) {
            self.invalidate(row.position as usize);
        }
    }

    fn is_too_old(&self, timeline: &Timeline, call_ref: CallRef) -> bool {
        let (session, call) = timeline.get(call_ref);
        Some(call.opened.wall) < self.horizon && Source::of(session) == Some(Source::Transcript)
    }

    /// Shows or hides the calls that are not work, such as handshakes and lists.
    pub fn toggle_all(&mut self) {
        self.shows_all = !self.shows_all;
        self.restart();
    }

    /// Scans the timeline again from its start, because the rule for which calls are listed has changed.
    pub fn restart(&mut self) {
        self.scan.restart();
    }

    pub fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.rows.len());
        self.is_following = motion == Motion::Bottom && !self.is_queue;
    }

    pub fn pick(&mut self, row: usize) {
        self.cursor.at = row.min(self.rows.len().saturating_sub(1));
        self.is_following = false;
    }

    /// Selects a call, and returns whether it is in the list.
    pub fn select(&mut self, timeline: &Timeline, call_ref: CallRef) -> bool {
        // A call's row is near the call's position in the timeline, or else near the position of its root.
        let near = |anchor: CallRef| {
            let from = self.row_at(timeline.position(anchor));
            Some(from + self.rows[from..].iter().take(MAX_SEARCHED).position(|row| row.call_ref == call_ref)?)
        };
        let Some(row) = near(call_ref).or_else(|| near(timeline.root(call_ref))) else { return false };
        self.pick(row);
        true
    }

    /// Unfolds every ancestor of a call.
    pub fn unfold_ancestors(&mut self, timeline: &Timeline, call_ref: CallRef) {
        for above in std::iter::successors(timeline.parent(call_ref), |child| timeline.parent(*child)) {
            if !self.is_unfolded(timeline, above) {
                self.toggle(above);
                self.invalidate(timeline.position(timeline.root(call_ref)));
            }
        }
    }

    fn toggle(&mut self, call_ref: CallRef) {
        if !self.toggled.remove(&call_ref) {
            self.toggled.insert(call_ref);
        }
    }

    pub fn follow(&mut self) {
        self.go(Motion::Bottom);
    }

    pub fn stop_following(&mut self) {
        self.is_following = false;
    }

    pub fn set_fold(&mut self, timeline: &Timeline, fold: Fold) {
        let is_unfolded = fold == Fold::Open;
        let Some(row) = self.rows.get(self.cursor.at).copied() else { return };
        self.is_following = false;
        if is_unfolded != self.is_unfolded(timeline, row.call_ref) {
            self.toggle(row.call_ref);
        } else if !is_unfolded {
            self.select(timeline, timeline.root(row.call_ref));
        }
        self.invalidate(row.position as usize);
    }

    /// Updates the rows until `deadline`. Returns whether it did any work.
    pub fn advance(&mut self, timeline: &Timeline, deadline: Instant) -> bool {
        let order = timeline.order();
        let selected = self.selected();
        let mut fresh = Vec::new();
        let mut scan = std::mem::take(&mut self.scan);
        let scanned = scan.run(order.len(), &self.filter, deadline, |position| {
            let (session, call) = timeline.get(order[position]);
            let is_elsewhere = |parent| self.is_scoped && session.state.call_index(parent).is_none();
            if !self.is_tree() || call.parent.is_none_or(is_elsewhere) {
                self.collect_rows(
                    timeline,
                    Row { call_ref: order[position], position: position as u32, depth: 0 },
                    &mut fresh,
                );
            }
        });
        self.scan = scan;
        let Some(scanned) = scanned else { return false };

        let stale = self.row_at(scanned.start)..self.row_at(scanned.end);
        let kept = fresh.iter().position(|row| Some(row.call_ref) == selected).map(|row| stale.start + row);
        let shifted =
            (self.cursor.at >= stale.end && selected.is_some()).then(|| self.cursor.at - stale.len() + fresh.len());
        self.rows.splice(stale, fresh);
        self.cursor.at = kept.or(shifted).unwrap_or(self.cursor.at).min(self.rows.len().saturating_sub(1));
        if self.is_following && timeline.is_past() {
            self.follow();
        } else if self.is_following {
            self.follow_new_rows(timeline, selected);
        }
        true
    }

    /// Moves the selection to the last row, but stops at a call that needs the operator. On the first fill, when there
    /// was no `previous` selection, it stops at the latest such call.
    fn follow_new_rows(&mut self, timeline: &Timeline, previous: Option<CallRef>) {
        let needs_attention = |row: &Row| timeline.get(row.call_ref).1.needs_attention();
        let rest = &self.rows[self.cursor.at.min(self.rows.len())..];
        let waiting = match previous {
            None => rest.iter().rposition(needs_attention),
            Some(_) => rest.iter().take(MAX_SEARCHED).position(needs_attention),
        };
        self.cursor.at += waiting.unwrap_or(rest.len().saturating_sub(1));
    }

    /// Whether the list includes calls of this kind, whatever the filter.
    pub fn includes(&self, call: &Call) -> bool {
        if self.is_queue { call.needs_attention() } else { call.is_listed() || (self.shows_all && call.is_present()) }
    }

    fn collect_rows(&self, timeline: &Timeline, row: Row, rows: &mut Vec<Row>) {
        let (session, call) = timeline.get(row.call_ref);
        if !self.includes(call) || self.is_too_old(timeline, row.call_ref) || !self.filter.matches(session, call) {
            return;
        }
        rows.push(row);
        if self.is_tree() && row.depth < MAX_DEPTH && self.is_unfolded(timeline, row.call_ref) {
            for call_ref in timeline.children(row.call_ref) {
                self.collect_rows(timeline, Row { call_ref, depth: row.depth + 1, ..row }, rows);
            }
        }
    }
}
