//! The rows of the Wire view: one session's records, narrowed to the calls that pass the filter.

pub mod draw;

use std::time::Instant;

use crate::session::{Filter, Session};
use crate::tui::keymap::Motion;
use crate::tui::widgets::cursor::Cursor;

#[derive(Default)]
pub struct WireView {
    pub session: usize,
    pub cursor: Cursor,
    is_following: bool,
    /// The rows that pass, if there is a filter.
    passing: Option<Vec<u32>>,
    scanned: usize,
    /// The last call that was tested, since a call's rows come in runs.
    tested: Option<(usize, bool)>,
}

impl WireView {
    pub fn new(session: usize, filter: &Filter) -> WireView {
        WireView { session, is_following: true, passing: (!filter.is_empty()).then(Vec::new), ..WireView::default() }
    }

    pub fn len(&self) -> usize {
        self.passing.as_ref().map_or(self.scanned, Vec::len)
    }

    /// The number in its session of a row of this list.
    pub fn row(&self, at: usize) -> Option<usize> {
        (at < self.len()).then(|| self.passing.as_ref().map_or(at, |rows| rows[at] as usize))
    }

    pub fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.len());
        self.is_following = motion == Motion::Bottom;
    }

    pub fn pick(&mut self, at: usize) {
        (self.cursor.at, self.is_following) = (at, false);
    }

    pub fn follow(&mut self) {
        self.go(Motion::Bottom);
    }

    pub fn is_behind(&self, session: &Session) -> bool {
        self.scanned < session.row_count()
    }

    /// Forgets the records from this one on, which are no longer known or may no longer pass.
    pub fn rewind(&mut self, row: usize) {
        (self.scanned, self.tested) = (self.scanned.min(row), None);
        self.passing.iter_mut().for_each(|rows| rows.truncate(rows.partition_point(|it| (*it as usize) < row)));
    }

    /// Goes on until `deadline`. Returns whether it did anything.
    pub fn advance(&mut self, session: &Session, filter: &Filter, deadline: Instant) -> bool {
        let before = self.scanned;
        match &mut self.passing {
            None => self.scanned = session.row_count(),
            Some(rows) => {
                while self.scanned < session.row_count() && (self.scanned == before || Instant::now() < deadline) {
                    if let Some(call) = session.row_call(self.scanned) {
                        let known = self.tested.filter(|(tested, _)| *tested == call);
                        let tested = known.unwrap_or_else(|| (call, filter.matches(session, &session.calls()[call])));
                        rows.extend(tested.1.then_some(self.scanned as u32));
                        self.tested = Some(tested);
                    }
                    self.scanned += 1;
                }
            }
        }
        if self.is_following || (self.cursor.at >= self.len() && !self.is_behind(session)) {
            self.cursor.go(Motion::Bottom, self.len());
        }
        self.scanned > before
    }
}
