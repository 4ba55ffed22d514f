//! Several sessions as one list of calls, oldest first.

use std::collections::HashMap;
use std::time::Duration;

use super::Session;
use crate::call::{Call, Digest, State, Time};

/// How long a write counts as recent, for the `repeat` flag.
const RECENT: Duration = Duration::from_secs(600);

/// A call's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub session: u32,
    pub call: u32,
}

#[derive(Default)]
pub struct Timeline {
    pub sessions: Vec<Session>,
    /// Every call, oldest first.
    order: Vec<Spot>,
    /// How many of each session's calls are in `order`.
    merged: Vec<usize>,
    /// The latest call for each request that is still recent, and where in `order` recent begins.
    recent: HashMap<Digest, Spot>,
    recent_from: usize,
}

impl Timeline {
    pub fn new(sessions: Vec<Session>) -> Timeline {
        let mut timeline = Timeline { sessions, ..Timeline::default() };
        timeline.merge();
        timeline
    }

    pub fn order(&self) -> &[Spot] {
        &self.order
    }

    pub fn get(&self, spot: Spot) -> (&Session, &Call) {
        let session = &self.sessions[spot.session as usize];
        (session, &session.calls()[spot.call as usize])
    }

    /// Where a call is in the order, or the first of those that began at the same instant.
    pub fn position(&self, spot: Spot) -> usize {
        let opened = self.opened(spot);
        self.order.partition_point(|other| self.opened(*other) < opened)
    }

    /// The call at the top of this one's tree.
    pub fn root(&self, mut spot: Spot) -> Spot {
        while let (session, Call { parent: Some(parent), .. }) = self.get(spot) {
            let Some(number) = session.fold.number(*parent) else { break };
            spot.call = number as u32;
        }
        spot
    }

    fn opened(&self, spot: Spot) -> Time {
        self.get(spot).1.opened.wall
    }

    /// Takes in what the sessions have read since last time, and returns the first position in
    /// the order whose call, or any call in whose tree, may have changed.
    pub fn merge(&mut self) -> Option<usize> {
        let known = self.order.len();
        self.merged.resize(self.sessions.len(), 0);
        let mut touched = Vec::new();
        for (number, (session, merged)) in self.sessions.iter_mut().zip(&mut self.merged).enumerate() {
            let spot = |call: usize| Spot { session: number as u32, call: call as u32 };
            self.order.extend((*merged..session.calls().len()).map(spot));
            *merged = session.calls().len();
            touched.extend(session.fold.take_touched().map(spot));
        }

        let mut order = std::mem::take(&mut self.order);
        let earliest = order[known..].iter().map(|spot| self.opened(*spot)).min();
        let from = earliest.map_or(known, |earliest| order[..known].partition_point(|s| self.opened(*s) <= earliest));
        order[from..].sort_by_key(|spot| self.opened(*spot));
        self.order = order;
        self.mark_repeats(from, from < known);
        touched.into_iter().map(|spot| self.position(spot)).chain(earliest.map(|_| from)).min()
    }

    fn mark_repeats(&mut self, mut from: usize, is_reordered: bool) {
        let marked_from = from;
        if is_reordered {
            let horizon = self.opened(self.order[from]) - RECENT;
            from = self.order.partition_point(|spot| self.opened(*spot) < horizon);
            (self.recent, self.recent_from) = (HashMap::new(), from);
        }
        for position in from..self.order.len() {
            let spot = self.order[position];
            while self.opened(self.order[self.recent_from]) + RECENT < self.opened(spot) {
                let old = self.order[self.recent_from];
                let request = self.get(old).1.request;
                if self.recent.get(&request) == Some(&old) {
                    self.recent.remove(&request);
                }
                self.recent_from += 1;
            }
            let call = self.get(spot).1;
            if call.request == Digest::default() || call.state() == State::NotRun {
                continue;
            }
            let is_repeat = self.recent.insert(call.request, spot).is_some();
            if position >= marked_from {
                self.sessions[spot.session as usize].fold.calls[spot.call as usize].is_repeat = is_repeat;
            }
        }
    }
}
