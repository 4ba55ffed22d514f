//! The fold as it stood at any earlier record.
//!
//! Folding again from the start would take seconds, so the facts are kept, and only the few calls
//! that were still to change are folded anew. The present versions of those are put aside meanwhile.

use std::collections::{BTreeSet, HashMap};

use super::SessionState;
use crate::engine::{Call, CallEvent, Claims, Moment, RecordRef, Time};
use crate::session::query::problem_marks::{ProblemKind, ProblemMark, ProblemMarks};

/// For each so many calls, the latest change to any of them is noted.
const BLOCK: usize = 256;
/// A move over more facts than this is not searched for the calls that it changes.
const SHORT_MOVE: usize = 4_096;
const NONE: u32 = u32::MAX;

struct Entry {
    /// How many records it takes to know this.
    rows: u32,
    call: u32,
    /// The same call's entry before it.
    previous: u32,
    fact: CallEvent,
}

#[derive(Default)]
pub(super) struct Past {
    moments: Vec<Moment>,
    entries: Vec<Entry>,
    /// Each call's last entry.
    lasts: Vec<u32>,
    blocks: Vec<u32>,
    /// How a call began, where its present version no longer shows that.
    births: HashMap<usize, Call>,
    marks: ProblemMarks,
    cut: Option<Cut>,
}

struct Cut {
    rows: usize,
    now: Time,
    present: HashMap<usize, Call>,
    active: BTreeSet<usize>,
}

impl Past {
    pub fn note_record(&mut self, at: Moment) {
        self.moments.push(at);
    }

    /// Keeps a fact that is about to be applied to a call.
    pub fn note_fact(&mut self, number: usize, call: &Call, fact: &CallEvent) {
        self.lasts.resize(self.lasts.len().max(number + 1), NONE);
        self.blocks.resize(self.lasts.len().div_ceil(BLOCK), 0);
        if self.lasts[number] == NONE && !call.attempts.is_empty() {
            self.births.insert(number, call.clone());
        } else if matches!(fact, CallEvent::RunRequested(_)) && call.engine_run.is_none() && !call.attempts.is_empty() {
            self.births.entry(number).or_insert_with(|| blank(call, call.arguments, call.claims));
        }
        let (rows, previous) = (self.moments.len() as u32, self.lasts[number]);
        (self.lasts[number], self.blocks[number / BLOCK]) = (self.entries.len() as u32, rows);
        self.entries.push(Entry { rows, call: number as u32, previous, fact: fact.clone() });
    }

    /// Looks at a call that a fact has just been applied to.
    pub fn note_change(&mut self, number: usize, call: &Call) {
        self.marks.update(number, call, &self.moments);
    }

    fn changes_after(&self, call: usize, rows: usize) -> bool {
        self.entries.get(self.lasts[call] as usize).is_some_and(|last| last.rows as usize > rows)
    }

    fn refold(&self, number: usize, call: &Call, first_row: u32, rows: usize) -> Call {
        let back = |entry: &&Entry| self.entries.get(entry.previous as usize);
        let entries: Vec<&Entry> = std::iter::successors(self.entries.get(self.lasts[number] as usize), back).collect();
        // An intent's call has claims only once it is prepared, and a tapped one from the start.
        let claims = if call.engine_run.is_some() { Claims::default() } else { call.claims };
        let mut earlier =
            self.births.get(&number).cloned().unwrap_or_else(|| blank(call, RecordRef(first_row), claims));
        (earlier.parent, earlier.is_repeat, earlier.is_step) = (call.parent, call.is_repeat, call.is_step);
        for entry in entries.into_iter().rev().take_while(|entry| entry.rows as usize <= rows) {
            earlier.apply(self.moments[entry.rows as usize - 1], entry.fact.clone());
        }
        earlier
    }
}

/// A call before anything has happened to it.
fn blank(call: &Call, arguments: RecordRef, claims: Claims) -> Call {
    let mut blank = Call::new(call.id, call.target.clone(), arguments, call.request, call.opened);
    (blank.key, blank.key_origin, blank.batch_index) = (call.key.clone(), call.key_origin, call.batch_index);
    (blank.rules, blank.claims, blank.trace, blank.gaps) = (call.rules.clone(), claims, call.trace, call.gaps);
    blank.callers = call.callers.clone();
    blank
}

impl SessionState {
    /// How many records are known, and the time on the steady clock, unless this is the present.
    pub(in crate::session) fn rewind_point(&self) -> Option<(usize, Time)> {
        self.past.as_ref()?.cut.as_ref().map(|cut| (cut.rows, cut.now))
    }

    /// When each record was written. It is empty unless the past is kept.
    pub(in crate::session) fn moments(&self) -> &[Moment] {
        self.past.as_ref().map_or(&[], |past| &past.moments)
    }

    /// Whether a call has begun, as of the cut.
    pub fn is_known(&self, call: usize) -> bool {
        self.rewind_point().is_none_or(|(rows, _)| (self.spans[call].start as usize) < rows)
    }

    /// How many calls have begun, as of the cut.
    pub(in crate::session) fn known_call_count(&self) -> usize {
        self.rewind_point()
            .map_or(self.calls.len(), |(rows, _)| self.spans.partition_point(|it| (it.start as usize) < rows))
    }

    /// The records that brought one kind of trouble, wherever the cut is.
    pub(in crate::session) fn problem_marks(&self, trouble: ProblemKind) -> &[ProblemMark] {
        self.past.as_ref().map_or(&[], |past| past.marks.of(trouble))
    }

    /// The calls that someone is waiting for at the end of the recording, wherever the cut is.
    pub fn calls_in_progress(&self) -> impl Iterator<Item = (usize, &Call)> {
        let cut = self.past.as_ref().and_then(|past| past.cut.as_ref());
        let present = move |call: usize| cut.and_then(|cut| cut.present.get(&call)).unwrap_or(&self.calls[call]);
        cut.map_or(&self.active, |cut| &cut.active).iter().map(move |call| (*call, present(*call)))
    }

    /// Shows what was known after so many records, at a time no earlier than the last of them.
    /// `None` returns to the present, which is where the fold must be to take in more.
    pub(in crate::session) fn rewind(&mut self, to: Option<(usize, Time)>) {
        let Some(mut past) = self.past.take() else { return };
        let from = past.cut.as_ref().map_or(self.rows.len(), |cut| cut.rows);
        let mut lowest = past.cut.as_ref().and_then(|cut| cut.present.keys().min().copied());
        if let Some(cut) = past.cut.take() {
            self.active = cut.active;
            for (number, mut present) in cut.present {
                // A timeline may have learned these meanwhile.
                (present.parent, present.is_repeat) = (self.calls[number].parent, self.calls[number].is_repeat);
                self.calls[number] = present;
            }
        }
        if let Some((rows, now)) = to {
            let known = self.spans.partition_point(|span| (span.start as usize) < rows).min(past.lasts.len());
            let blocks = past.blocks.iter().enumerate().filter(|(_, latest)| **latest as usize > rows);
            let calls = blocks.flat_map(|(block, _)| block * BLOCK..known.min((block + 1) * BLOCK));
            let mut cut = Cut { rows, now, present: HashMap::new(), active: self.active.clone() };
            self.active.retain(|call| *call < known);
            for number in calls.filter(|number| past.changes_after(*number, rows)) {
                let earlier = past.refold(number, &self.calls[number], self.spans[number].start, rows);
                _ = if earlier.is_in_progress() { self.active.insert(number) } else { self.active.remove(&number) };
                cut.present.insert(number, std::mem::replace(&mut self.calls[number], earlier));
                lowest = Some(lowest.map_or(number, |lowest| lowest.min(number)));
            }
            past.cut = Some(cut);
        }
        let to = to.map_or(self.rows.len(), |(rows, _)| rows);
        let after = |rows: usize| past.entries.partition_point(|entry| entry.rows as usize <= rows);
        let between = &past.entries[after(from.min(to))..after(from.max(to))];
        if between.len() <= SHORT_MOVE {
            lowest = between.iter().map(|entry| entry.call as usize).min();
        }
        self.touched = self.touched.into_iter().chain(lowest).min();
        self.past = Some(past);
    }
}
