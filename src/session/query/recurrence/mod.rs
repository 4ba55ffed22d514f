//! Finds what shows only beside other calls: repeats, loops, and writes that follow a missed outcome.
//!
//! A [`Timeline`](crate::session::Timeline) passes each call here once it has its place in the order. The results are
//! each call's [`Recurrence`](crate::engine::Recurrence), and the [`Link`]s between calls.

mod equal_calls;
mod filtered;
mod links;
mod loops;
mod missed_writes;
mod ordered_calls;
mod pair;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::engine::retry::{self, RECENT};
use crate::engine::{Call, CallIndex, Digest, Time};
use crate::session::{CallRef, Session};
use equal_calls::EqualCalls;
pub use filtered::load_for_flags;
pub use links::{Link, LinkKind, LinkedRequest};
use links::{Links, Resend};
use loops::Loops;
pub use loops::loop_horizons;
use missed_writes::MissedWrites;
pub use missed_writes::is_missed_write;
pub(super) use ordered_calls::OrderedCalls;
use pair::Pair;

/// How many equal calls are passed over, as another caller's or as not run, in search of one that a call repeats.
const MAX_EQUAL_CALLS: usize = 32;

#[derive(Default)]
pub(super) struct Recurrences {
    pub equal_calls: EqualCalls,
    pub links: Links,
    missed_writes: MissedWrites,
    loops: Loops,
    /// How much of each session has been examined.
    examined: Vec<Progress>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Progress {
    records: usize,
    calls: usize,
    /// The end of a session's process changes its calls without a record.
    is_over: bool,
    last_record_at: Time,
}

/// The calls that have to be examined again.
struct Affected {
    /// Every call from this position on.
    first_position: usize,
    /// The linked calls that have changed. A guard records a call's key and claims after its start.
    resends: BTreeSet<CallRef>,
}

impl Progress {
    fn of(session: &Session) -> Progress {
        Progress {
            records: session.state.records.len(),
            calls: session.calls().len(),
            is_over: session.is_caught_up && !session.is_live,
            last_record_at: session.state.last_moment().wall,
        }
    }
}

impl Recurrences {
    pub fn is_up_to_date(&self, sessions: &[Session]) -> bool {
        sessions.iter().map(Progress::of).eq(self.examined.iter().copied())
    }

    /// Examines the calls from the position `first_new` on, and the older ones that new records bear on.
    ///
    /// The sessions have to show the present.
    pub fn update(&mut self, calls: &mut OrderedCalls<'_>, first_new: usize) {
        let Affected { first_position, resends } = self.take_in_changes(calls);
        let first_affected = first_position.min(first_new);
        for position in Vec::from_iter(resends.into_iter().filter_map(|call_ref| calls.position_of(call_ref))) {
            if position < first_affected {
                self.examine_write(calls, position);
            }
        }
        for position in first_affected..calls.order.len() {
            let call_ref = calls.order[position];
            let (session, call) = calls.get(call_ref);
            if !call.is_present_in_session() || !call.target.is_work() {
                continue;
            }
            if position >= first_new {
                self.equal_calls.push(position, call);
                self.missed_writes.update(call_ref, session, call);
                self.loops.examine(calls, call_ref);
            }
            self.examine_write(calls, position);
        }
        self.loops.examine_waiting(calls);
    }

    /// Notes the older calls that have changed.
    fn take_in_changes(&mut self, calls: &OrderedCalls<'_>) -> Affected {
        let mut affected = Affected { first_position: calls.order.len(), resends: BTreeSet::new() };
        self.examined.resize(calls.sessions.len(), Progress::default());
        for (index, session) in (0..).zip(calls.sessions.iter()) {
            let before = std::mem::replace(&mut self.examined[index as usize], Progress::of(session));
            if before.calls == 0 || before == Progress::of(session) {
                continue;
            }
            let changes = session.state.changes_since(before.records, usize::MAX);
            for call in changes.calls.into_iter().filter(|call| *call < CallIndex::new(before.calls)) {
                let call_ref = CallRef { session: index, call };
                let call = &session.calls()[call];
                if self.links.has_resend(call_ref) {
                    affected.resends.insert(call_ref);
                }
                let was_missed = self.missed_writes.contains(call_ref);
                if self.missed_writes.update(call_ref, session, call) {
                    // A request is judged by what had happened when it was sent, which a new record cannot change.
                    let since = if was_missed { before.last_record_at } else { call.opened.wall };
                    affected.first_position = affected.first_position.min(calls.first_position_at(since));
                    self.links.earlier_call_changed(call_ref, call);
                }
            }
        }
        affected
    }

    fn examine_write(&mut self, calls: &mut OrderedCalls<'_>, position: usize) {
        let call_ref = calls.order[position];
        let call = calls.get(call_ref).1;
        // A probe repeats its requests on purpose.
        if !call.is_write() || !has_fingerprint(call) || call.rules.is_key_reused {
            return;
        }
        let equal = self.latest_equal(calls, position);
        let is_repeat = equal.is_some_and(|earlier| Pair::new(calls, earlier, call_ref).ask(retry::is_repeat));
        let equal = equal.filter(|earlier| self.missed_writes.contains(*earlier));
        let resend = equal
            .and_then(|earlier| Resend::of(&Pair::new(calls, earlier, call_ref)))
            .into_iter()
            .chain(self.missed_writes.resent_by(calls, call_ref))
            .max_by_key(|resend| (resend.holds(calls), resend.is_linked(calls.sessions)));
        if calls.get(call_ref).1.recurrence.is_repeat != is_repeat {
            calls.recurrence_mut(call_ref).is_repeat = is_repeat;
        }
        self.links.set(calls, call_ref, resend);
    }

    /// The latest equal call that the call at this position could double.
    fn latest_equal(&self, calls: &OrderedCalls<'_>, position: usize) -> Option<CallRef> {
        let later = calls.order[position];
        let earlier = self.equal_calls.before(position).take(MAX_EQUAL_CALLS).map(|position| calls.order[position]);
        earlier
            .filter(|earlier| calls.get(*earlier).1.is_present())
            .find(|earlier| Pair::new(calls, *earlier, later).ask(retry::could_double))
    }
}

/// A client's own tools have no fingerprint, and neither has a call whose trace lacks the arguments.
fn has_fingerprint(call: &Call) -> bool {
    call.request != Digest::default()
}

/// The end of the time in which a similar write can follow a call, on the wall clock.
fn similarity_ends(session: &Session, call: &Call) -> Time {
    pair::summary_of(session, call, session.is_live).last_active + RECENT
}
