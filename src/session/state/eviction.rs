//! Evicts the calls that went well, so that a reader that wants only the others needs little memory.

use super::calls::CallTable;
use crate::engine::{Call, CallIndex, Time};

/// How many later calls there have to be before one may be evicted.
const EVICTION_LAG: usize = 4_096;

pub struct Eviction {
    is_wanted: Box<dyn Fn(&Call) -> bool + Send>,
    evicted_work: usize,
    /// A later record was, or may have been, about an evicted call.
    was_premature: bool,
}

impl Eviction {
    pub fn new(is_wanted: impl Fn(&Call) -> bool + Send + 'static) -> Eviction {
        Eviction { is_wanted: Box::new(is_wanted), evicted_work: 0, was_premature: false }
    }

    /// Evicts nothing more. Any call of an agent may be joined with another session's, or be a later call's parent.
    pub(super) fn keep_all(&mut self) {
        self.is_wanted = Box::new(|_| true);
    }

    /// How many calls of work were evicted, or `None` if one of them was still needed.
    pub fn finish(self) -> Option<usize> {
        (!self.was_premature).then_some(self.evicted_work)
    }

    /// Evicts the call that has just become old enough, if that call is finished and not wanted.
    pub(super) fn evict_next(&mut self, calls: &mut CallTable, now: Time) {
        let Some(index) = calls.len().checked_sub(EVICTION_LAG).map(CallIndex::new) else { return };
        let call = &calls[index];
        let is_finished = matches!(&call.attempts[..], [only] if only.answered_at().is_some())
            && !call.is_in_progress()
            && call.tasks().is_empty()
            && call.generation == 0
            && call.missed_result(now).is_none();
        if is_finished && call.is_listed() && !(self.is_wanted)(call) {
            self.evicted_work += usize::from(call.is_own_work());
            calls.evict(index);
        }
    }

    pub(super) fn before_event(&mut self, call: &Call) {
        self.was_premature |= call.is_evicted();
    }

    /// A record names an id that finds no call.
    pub(super) fn saw_unknown_call(&mut self) {
        self.was_premature |= self.evicted_work > 0;
    }
}
