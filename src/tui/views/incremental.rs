//! Goes over the part of a timeline that has changed, a slice at a time so that no key has to wait.

use std::ops::Range;
use std::time::Instant;

use crate::session::Filter;

#[derive(Default)]
pub struct IncrementalScan {
    /// The first position that is out of date, and the position at which a second pass has to start.
    next: Option<usize>,
    again: Option<usize>,
}

impl IncrementalScan {
    pub fn is_busy(&self) -> bool {
        self.next.is_some()
    }

    pub fn invalidate(&mut self, from: usize) {
        match self.next {
            None => self.next = Some(from),
            Some(next) if from < next => self.again = Some(self.again.map_or(from, |again| again.min(from))),
            Some(_) => {}
        }
    }

    pub fn restart(&mut self) {
        self.next = Some(0);
        self.again = None;
    }

    /// Visits positions below `len` until `deadline`, and returns those that it visited.
    pub fn run(
        &mut self,
        len: usize,
        filter: &Filter,
        deadline: Instant,
        mut visit: impl FnMut(usize),
    ) -> Option<Range<usize>> {
        let from = self.next?.min(len);
        // A filter may have to read each call from the disk.
        let stride = if filter.is_empty() { 64 } else { 4 };
        let mut to = from;
        while to < len && (to == from || to % stride != 0 || Instant::now() < deadline) {
            visit(to);
            to += 1;
        }
        self.next = if to < len { Some(to) } else { self.again.take() };
        Some(from..to)
    }
}
