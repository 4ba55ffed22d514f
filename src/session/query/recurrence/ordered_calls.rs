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

    /// A call's flags, for a change that the lists then get to know of.
    pub fn recurrence_mut(&mut self, call_ref: CallRef) -> &mut Recurrence {
        self.mark_changed(call_ref);
        &mut self.sessions[call_ref.session as usize].state.calls[call_ref.call].recurrence
    }

    pub fn mark_changed(&mut self, call_ref: CallRef) {
        self.sessions[call_ref.session as usize].state.calls.mark_changed(call_ref.call);
    }
}
