//! Moves a timeline through its past. Every session in it shows what was known at one moment.

use super::{Session, Timeline};
use crate::call::Time;

/// One record's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant {
    pub wall: Time,
    session: usize,
    row: usize,
}

impl Session {
    /// How many records are known at the moment that is shown.
    pub fn row_count(&self) -> usize {
        self.fold.cut().map_or(self.fold.rows.len(), |(rows, _)| rows)
    }

    fn show(&mut self, rows: usize, wall: Time) {
        let moments = self.fold.moments();
        // A session that has ended stands still, and so do the budgets in it.
        let is_over = rows >= moments.len() && !self.is_live;
        let last = moments.get(rows.saturating_sub(1)).copied().unwrap_or(self.fold.last());
        self.fold.rewind((!is_over).then_some((rows, last.steady + wall.since(last.wall))));
    }
}

impl Timeline {
    /// The times of its first and its last record.
    pub fn extent(&self) -> Option<(Time, Time)> {
        let moments = || self.sessions.iter().map(|session| session.fold.moments());
        let first = moments().filter_map(|it| Some(it.first()?.wall)).min();
        first.zip(moments().filter_map(|it| Some(it.last()?.wall)).max())
    }

    /// The record with this number in a session, wherever the timeline stands.
    pub fn instant(&self, session: usize, row: usize) -> Option<Instant> {
        Some(Instant { wall: self.sessions.get(session)?.fold.moments().get(row)?.wall, session, row })
    }

    /// Shows what was known at a time on the wall clock.
    pub fn seek(&mut self, wall: Time) {
        self.go_to(Instant { wall, session: usize::MAX, row: 0 });
    }

    /// Shows what was known just after a record.
    pub fn go_to(&mut self, instant: Instant) {
        for (number, session) in self.sessions.iter_mut().enumerate() {
            let is_known = |wall: Time| (wall, number) < (instant.wall, instant.session);
            let rows = match number == instant.session {
                true => instant.row + 1,
                false => session.fold.moments().partition_point(|moment| is_known(moment.wall)),
            };
            session.show(rows, instant.wall);
        }
        self.moment = Some(instant.wall);
    }

    pub fn return_to_present(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.fold.rewind(None));
        self.moment = None;
    }

    /// The record that comes next after the moment that is shown.
    pub fn next_instant(&self) -> Option<Instant> {
        self.sessions.iter().enumerate().filter_map(|(number, it)| self.instant(number, it.row_count())).min()
    }

    /// The record before the latest one that is known.
    pub fn previous_instant(&self) -> Option<Instant> {
        let known = self.sessions.iter().enumerate().flat_map(|(number, session)| {
            (1..=2).filter_map(move |back| self.instant(number, session.row_count().checked_sub(back)?))
        });
        let mut known: Vec<Instant> = known.collect();
        known.sort();
        known.pop().and(known.pop())
    }
}
