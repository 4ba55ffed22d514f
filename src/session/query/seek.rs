//! Moves a timeline through its past. Every session in it shows what was known at one moment.

use std::time::Duration;

use crate::engine::{Call, CallIndex, Time};
use crate::session::state::RewindPoint;
use crate::session::{CallRef, ProblemKind, RecordPosition, Session, Timeline};

/// How many handshakes and lookups a step passes over in one session, on its way to a call.
const MAX_SKIPPED_CALLS: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SeekDirection {
    Forward,
    Backward,
}

/// The time in which some session was being recorded, with the gaps between sessions left out.
pub struct Axis(Vec<(Time, Time)>);

impl Axis {
    pub fn length(&self) -> Duration {
        self.0.iter().map(|(from, to)| to.since(*from)).sum()
    }

    /// The offset of a time along the axis.
    pub fn offset(&self, wall: Time) -> Duration {
        self.0.iter().map(|(from, to)| wall.min(*to).since(*from)).sum()
    }

    /// The time at an offset along the axis, or the end of the axis.
    pub fn time(&self, mut offset: Duration) -> Time {
        for (from, to) in &self.0 {
            match offset.checked_sub(to.since(*from)).filter(|rest| !rest.is_zero()) {
                Some(rest) => offset = rest,
                None => return *from + offset,
            }
        }
        self.0.last().map(|(_, to)| *to).unwrap_or_default()
    }

    /// The cell that a time falls in, when the axis is drawn in `cells` cells.
    pub fn cell(&self, wall: Time, cells: usize) -> usize {
        let part = self.offset(wall).as_secs_f64() / self.length().as_secs_f64().max(f64::MIN_POSITIVE);
        ((part * cells as f64) as usize).min(cells.saturating_sub(1))
    }
}

fn rewind_to(session: &mut Session, rows: usize, wall: Time) {
    let moments = session.state.moments();
    // A session that has ended stands still, and so do the budgets in it.
    let is_over = rows >= moments.len() && !session.is_live && session.is_caught_up;
    let last = moments.get(rows.saturating_sub(1)).copied().unwrap_or(session.state.last_moment());
    let point = RewindPoint { rows, now: last.steady + wall.since(last.wall) };
    session.state.rewind(if is_over { None } else { Some(point) });
}

/// The first record of each call that a step stops at, among some calls.
fn first_rows(session: &Session, calls: impl Iterator<Item = CallIndex>) -> impl Iterator<Item = usize> {
    let is_stop = |call: &Call| call.is_listed() && call.parent.is_none();
    calls
        .take(MAX_SKIPPED_CALLS)
        .filter(move |call| is_stop(&session.calls()[*call]))
        .map(|call| session.rows().span(call).start)
}

impl Timeline {
    /// The sessions that steps and jumps go by.
    fn focused_sessions(&self) -> impl Iterator<Item = (usize, &Session)> {
        self.sessions.iter().enumerate().filter(|(index, _)| self.focus.is_none_or(|focus| focus == *index))
    }

    pub fn is_past(&self) -> bool {
        self.shown.is_some()
    }

    pub fn axis(&self) -> Axis {
        let extent = |session: &Session| {
            session
                .state
                .moments()
                .first()
                .zip(session.state.moments().last())
                .map(|(first, last)| (first.wall, last.wall))
        };
        let mut stretches: Vec<(Time, Time)> =
            self.focused_sessions().filter_map(|(_, session)| extent(session)).collect();
        stretches.sort();
        stretches.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        Axis(stretches)
    }

    /// The record with this row in a session, wherever the timeline stands.
    pub fn record_position(&self, session: usize, row: usize) -> Option<RecordPosition> {
        Some(RecordPosition { wall: self.sessions.get(session)?.rows().time_of(row)?, session, row })
    }

    /// The call that a record is about.
    pub fn call_at(&self, position: RecordPosition) -> Option<CallRef> {
        let call = self.sessions.get(position.session)?.rows().call_at(position.row)?;
        Some(CallRef { session: position.session as u32, call })
    }

    /// Shows what was known at a time on the wall clock.
    pub fn seek(&mut self, wall: Time) {
        self.go_to(RecordPosition { wall, session: usize::MAX, row: 0 });
    }

    /// Shows what was known just after a record.
    pub fn go_to(&mut self, position: RecordPosition) {
        for (index, session) in self.sessions.iter_mut().enumerate() {
            let is_known = |wall: Time| (wall, index) < (position.wall, position.session);
            let rows = if index == position.session {
                position.row + 1
            } else {
                session.state.moments().partition_point(|moment| is_known(moment.wall))
            };
            rewind_to(session, rows, position.wall);
        }
        self.shown = Some(position);
    }

    pub fn return_to_present(&mut self) {
        for session in &mut self.sessions {
            session.state.rewind(None);
        }
        self.shown = None;
    }

    pub fn first_record(&self) -> Option<RecordPosition> {
        self.focused_sessions().filter_map(|(index, _)| self.record_position(index, 0)).min()
    }

    /// The latest record that is known.
    pub fn latest_record(&self) -> Option<RecordPosition> {
        self.focused_sessions()
            .filter_map(|(index, session)| self.record_position(index, session.rows().count().checked_sub(1)?))
            .max()
    }

    /// The record that comes next after the moment that is shown.
    pub fn next_record(&self) -> Option<RecordPosition> {
        self.focused_sessions().filter_map(|(index, session)| self.record_position(index, session.rows().count())).min()
    }

    /// The record before the record at `position`.
    pub fn record_before(&self, position: RecordPosition) -> Option<RecordPosition> {
        let earlier = self.focused_sessions().filter_map(|(index, session)| {
            let rows = if index == position.session {
                position.row
            } else {
                session
                    .state
                    .moments()
                    .partition_point(|moment| (moment.wall, index) < (position.wall, position.session))
            };
            self.record_position(index, rows.checked_sub(1)?)
        });
        earlier.max()
    }

    /// The last record at which one more call is known, unless that is the last call.
    pub fn next_call(&self) -> Option<RecordPosition> {
        let coming = self.focused_sessions().flat_map(|(index, session)| {
            let rows =
                first_rows(session, CallIndex::range(session.state.known_call_count()..session.calls().len())).take(2);
            rows.filter_map(move |row| self.record_position(index, row))
        });
        let mut coming: Vec<RecordPosition> = coming.collect();
        coming.sort();
        // The calls of a batch begin in one record.
        let (first, second) = coming.first().zip(coming.get(1))?;
        self.record_before(*second).max(Some(*first))
    }

    /// The last record at which one call less is known.
    pub fn previous_call(&self) -> Option<RecordPosition> {
        let latest = self.focused_sessions().filter_map(|(index, session)| {
            self.record_position(
                index,
                first_rows(session, CallIndex::range(0..session.state.known_call_count()).rev()).next()?,
            )
        });
        self.record_before(latest.max()?)
    }

    /// The nearest record that brought a problem, after or before the latest one that is known.
    pub fn find_problem(&self, direction: SeekDirection) -> Option<(RecordPosition, CallRef)> {
        let is_forward = direction == SeekDirection::Forward;
        let latest = self.latest_record().filter(|latest| self.shown.is_some_and(|shown| shown.wall == latest.wall));
        let nearest = self.focused_sessions().flat_map(|(index, session)| {
            // The mark that the timeline stands on is not one to go back to.
            let is_on_mark = !is_forward && latest.is_some_and(|latest| latest.session == index);
            let rows = session.rows().count() - usize::from(is_on_mark);
            ProblemKind::ALL.into_iter().filter_map(move |kind| {
                let marks = session.state.problem_marks(kind);
                let passed = marks.partition_point(|mark| (mark.row as usize) < rows);
                let mark = marks.get(if is_forward { passed } else { passed.checked_sub(1)? })?;
                let call = CallRef { session: index as u32, call: mark.call };
                Some((self.record_position(index, mark.row as usize)?, call))
            })
        });
        if is_forward { nearest.min_by_key(|(found, _)| *found) } else { nearest.max_by_key(|(found, _)| *found) }
    }

    /// The most severe problem in each cell, when the axis is drawn in `cells` cells.
    pub fn problems_by_cell(&self, axis: &Axis, cells: usize) -> Vec<Option<ProblemKind>> {
        let mut worst = vec![None; cells];
        for (session, kind) in
            self.focused_sessions().flat_map(|(_, session)| ProblemKind::ALL.map(|kind| (session, kind)))
        {
            let cell = |row: u32| axis.cell(session.state.moments()[row as usize].wall, cells);
            let mut marks = session.state.problem_marks(kind);
            while let Some(at) = marks.first().map(|mark| cell(mark.row)).filter(|at| *at < cells) {
                worst[at] = worst[at].max(Some(kind));
                marks = &marks[marks.partition_point(|mark| cell(mark.row) <= at).max(1)..];
            }
        }
        worst
    }
}
