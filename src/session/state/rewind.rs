//! The session's state as it stood at any earlier record.
//!
//! Applying every record again would take seconds. So the events of each call are kept, and only the few calls that
//! were still to change are rebuilt from them. The present versions of those calls are put aside meanwhile.

use std::collections::{BTreeSet, HashMap};

use super::calls::CallTable;
use super::problem_marks::{ProblemKind, ProblemMark, ProblemMarks};
use super::records::RecordIndex;
use crate::engine::{Call, CallEvent, CallIndex, Claims, Moment, PerCall, RecordRef, Time};

/// The latest change is noted for each block of this many calls, so that a rewind skips unchanged blocks.
const BLOCK: usize = 256;
/// A move over more events than this is not searched for the calls that it changes.
const SHORT_MOVE: usize = 4_096;
const NO_EVENT: u32 = u32::MAX;

/// An earlier moment of a session.
#[derive(Clone, Copy)]
pub struct RewindPoint {
    /// How many records are known.
    pub rows: usize,
    /// The time on the steady clock, which is no earlier than the last of those records.
    pub now: Time,
}

struct LoggedEvent {
    /// How many records had been applied by then.
    rows: u32,
    call: CallIndex,
    /// The index of the same call's previous event.
    previous: u32,
    event: CallEvent,
}

#[derive(Default)]
pub(super) struct History {
    /// When each record was written.
    moments: Vec<Moment>,
    events: Vec<LoggedEvent>,
    /// The index of each call's last event.
    last_events: PerCall<u32>,
    /// For each block of calls, how many records had been applied at its latest change.
    blocks: Vec<u32>,
    /// How a call began, where its present version no longer shows that.
    initial_versions: HashMap<CallIndex, Call>,
    pub marks: ProblemMarks,
    rewound: Option<Rewound>,
}

/// The point that is shown, and the present state that was put aside to show it.
struct Rewound {
    point: RewindPoint,
    present_calls: HashMap<CallIndex, Call>,
    present_active: BTreeSet<CallIndex>,
}

impl History {
    pub fn add_record(&mut self, at: Moment) {
        self.moments.push(at);
    }

    /// Logs an event that is about to be applied to a call.
    pub fn before_event(&mut self, index: CallIndex, call: &Call, event: &CallEvent) {
        let previous = *self.last_events.get_or_fill(index, NO_EVENT);
        self.blocks.resize(self.last_events.len().div_ceil(BLOCK), 0);
        if previous == NO_EVENT && !call.attempts.is_empty() {
            self.initial_versions.insert(index, call.clone());
        } else if matches!(event, CallEvent::RunRequested(_)) && call.engine_run.is_none() && !call.attempts.is_empty()
        {
            self.initial_versions.entry(index).or_insert_with(|| blank(call, call.arguments, call.claims));
        }
        let rows = self.moments.len() as u32;
        self.last_events[index] = self.events.len() as u32;
        self.blocks[index.position() / BLOCK] = rows;
        self.events.push(LoggedEvent { rows, call: index, previous, event: event.clone() });
    }

    pub fn after_event(&mut self, index: CallIndex, call: &Call) {
        self.marks.update(index, call, &self.moments);
    }

    pub fn moments(&self) -> &[Moment] {
        &self.moments
    }

    pub fn problem_marks(&self, kind: ProblemKind) -> &[ProblemMark] {
        self.marks.of(kind)
    }

    pub fn point(&self) -> Option<RewindPoint> {
        self.rewound.as_ref().map(|rewound| rewound.point)
    }

    /// The calls that are active in the present, while an earlier point is shown.
    pub fn present_active(&self) -> Option<&BTreeSet<CallIndex>> {
        self.rewound.as_ref().map(|rewound| &rewound.present_active)
    }

    /// The present version of a call, while an earlier one is shown.
    pub fn present_version(&self, call: CallIndex) -> Option<&Call> {
        self.rewound.as_ref()?.present_calls.get(&call)
    }

    pub fn rewind(
        &mut self,
        to: Option<RewindPoint>,
        calls: &mut CallTable,
        records: &RecordIndex,
        active: &mut BTreeSet<CallIndex>,
    ) {
        let from_rows = self.point().map_or(records.len(), |point| point.rows);
        let to_rows = to.map_or(records.len(), |point| point.rows);
        let first_restored = self.first_put_aside();
        self.restore_present(calls, active);
        if let Some(point) = to {
            self.show(point, calls, records, active);
        }

        let events_before = |rows: usize| self.events.partition_point(|logged| logged.rows as usize <= rows);
        let crossed = &self.events[events_before(from_rows.min(to_rows))..events_before(from_rows.max(to_rows))];
        let first_changed = if crossed.len() <= SHORT_MOVE {
            crossed.iter().map(|logged| logged.call).min()
        } else {
            first_restored.into_iter().chain(self.first_put_aside()).min()
        };
        if let Some(call) = first_changed {
            calls.mark_changed(call);
        }
    }

    fn first_put_aside(&self) -> Option<CallIndex> {
        self.rewound.as_ref()?.present_calls.keys().min().copied()
    }

    fn restore_present(&mut self, calls: &mut CallTable, active: &mut BTreeSet<CallIndex>) {
        let Some(rewound) = self.rewound.take() else { return };
        *active = rewound.present_active;
        for (index, mut present) in rewound.present_calls {
            // A timeline may have set these fields while the earlier version was shown.
            present.parent = calls[index].parent;
            present.recurrence = calls[index].recurrence;
            calls[index] = present;
        }
    }

    fn show(
        &mut self,
        point: RewindPoint,
        calls: &mut CallTable,
        records: &RecordIndex,
        active: &mut BTreeSet<CallIndex>,
    ) {
        let known = records.calls_begun_before(point.rows).min(self.last_events.len());
        let mut rewound = Rewound { point, present_calls: HashMap::new(), present_active: active.clone() };
        active.retain(|call| call.position() < known);
        let changed_blocks = self.blocks.iter().enumerate().filter(|(_, latest)| **latest as usize > point.rows);
        for index in
            changed_blocks.flat_map(|(block, _)| CallIndex::range(block * BLOCK..known.min((block + 1) * BLOCK)))
        {
            if self.last_event(index).is_none_or(|last| last.rows as usize <= point.rows) {
                continue;
            }
            let first_record = RecordRef(records.span(index).start as u32);
            let earlier = self.rebuild(index, &calls[index], first_record, point.rows);
            if earlier.is_in_progress() {
                active.insert(index);
            } else {
                active.remove(&index);
            }
            rewound.present_calls.insert(index, std::mem::replace(&mut calls[index], earlier));
        }
        self.rewound = Some(rewound);
    }

    fn last_event(&self, call: CallIndex) -> Option<&LoggedEvent> {
        self.events.get(self.last_events[call] as usize)
    }

    /// A call as it stood after the first `rows` records.
    fn rebuild(&self, index: CallIndex, call: &Call, first_record: RecordRef, rows: usize) -> Call {
        let previous = |logged: &&LoggedEvent| self.events.get(logged.previous as usize);
        let latest_first: Vec<&LoggedEvent> = std::iter::successors(self.last_event(index), previous).collect();
        // An intent's call has claims only once it is prepared, and a tapped one from the start.
        let claims = if call.engine_run.is_some() { Claims::default() } else { call.claims };
        let mut earlier =
            self.initial_versions.get(&index).cloned().unwrap_or_else(|| blank(call, first_record, claims));
        earlier.parent = call.parent;
        earlier.recurrence = call.recurrence;
        earlier.is_step = call.is_step;
        for logged in latest_first.into_iter().rev().take_while(|logged| logged.rows as usize <= rows) {
            earlier.apply(self.moments[logged.rows as usize - 1], logged.event.clone());
        }
        earlier
    }
}

/// A call before anything has happened to it.
fn blank(call: &Call, arguments: RecordRef, claims: Claims) -> Call {
    let mut blank = Call::new(call.id, call.target.clone(), arguments, call.request, call.opened);
    blank.key = call.key.clone();
    blank.key_origin = call.key_origin;
    blank.batch_index = call.batch_index;
    blank.rules = call.rules.clone();
    blank.claims = claims;
    blank.trace = call.trace;
    blank.gaps = call.gaps;
    blank.callers = call.callers.clone();
    blank
}
