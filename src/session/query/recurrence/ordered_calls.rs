//! The calls of a timeline, borrowed while their flags are set.

use crate::engine::{Call, Recurrence, Time};
use crate::session::{CallRef, Session};

pub(in crate::session) struct OrderedCalls<'a> {
    pub sessions: &'a mut [Session],
    /// Every call, oldest first.
    pub order: &'a [CallRef],
}

impl OrderedCalls<'_> {
    pub fn get(&self, call_ref: CallRef) -> (&Session, &Call) {
        let session = &self.sessions[call_ref.session as usize];
        (session, &session.calls()[call_ref.call])
    }

    /// The position of the first call that began at this time on the wall clock, or later.
    pub fn first_position_at(&self, wall: Time) -> usize {
        self.order.partition_point(|call_ref| self.get(*call_ref).1.opened.wall < wall)
    }

    pub fn position_of(&self, call_ref: CallRef) -> Option<usize> {
        let first = self.first_position_at(self.get(call_ref).1.opened.wall);
        Some(first + self.order[first..].iter().position(|other| *other == call_ref)?)
    }

    /// A call's flags, for a change that the lists then get to know of.
    pub fn recurrence_mut(&mut self, call_ref: CallRef) -> &mut Recurrence {
        let calls = &mut self.sessions[call_ref.session as usize].state.calls;
        calls.mark_changed(call_ref.call);
        &mut calls[call_ref.call].recurrence
    }
}
