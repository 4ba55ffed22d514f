//! Several sessions as one list of calls, oldest first.

use std::num::NonZeroU64;
use std::time::Duration;

use hashbrown::HashMap;

use super::Session;
use crate::call::{Call, CallId, Digest, Phase, State, Time};

/// How long a write counts as recent, for the `repeat` flag.
const RECENT: Duration = Duration::from_secs(600);
/// How many of a trace's latest calls are searched for a parent.
const MAX_TRACED: usize = 64;

/// A call's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub session: u32,
    pub call: u32,
}

#[derive(Default)]
pub struct Timeline {
    pub sessions: Vec<Session>,
    /// The time on the wall clock that is shown, unless that is the present.
    pub moment: Option<Time>,
    /// Every call, oldest first.
    order: Vec<Spot>,
    /// How many of each session's calls are in `order`.
    merged: Vec<usize>,
    /// The latest call for each request that is still recent, and where in `order` recent begins.
    recent: HashMap<Digest, Spot>,
    recent_from: usize,
    /// The latest copy of each call that one tap has taken over from another.
    heirs: HashMap<CallId, u16>,
    /// The latest calls in each distributed trace, and the tree that they make across sessions.
    traces: HashMap<NonZeroU64, Vec<Spot>>,
    parents: HashMap<Spot, Spot>,
    children: HashMap<Spot, Vec<Spot>>,
}

impl Timeline {
    pub fn new(sessions: Vec<Session>) -> Timeline {
        let mut timeline = Timeline { sessions, ..Timeline::default() };
        timeline.merge();
        timeline
    }

    /// The calls that have begun by the moment that is shown, oldest first.
    pub fn order(&self) -> &[Spot] {
        match self.moment {
            None => &self.order,
            Some(_) => &self.order[..self.order.partition_point(|spot| self.is_known(*spot))],
        }
    }

    /// Every call, whatever moment is shown.
    pub fn whole_order(&self) -> &[Spot] {
        &self.order
    }

    fn is_known(&self, spot: Spot) -> bool {
        self.sessions[spot.session as usize].fold.is_known(spot.call as usize)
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
        while let Some(parent) = self.parent(spot) {
            spot = parent;
        }
        spot
    }

    fn parent(&self, spot: Spot) -> Option<Spot> {
        let (session, call) = self.get(spot);
        let own = || session.fold.number(call.parent?).filter(|it| *it < spot.call as usize);
        self.parents.get(&spot).copied().or_else(|| own().map(|number| Spot { call: number as u32, ..spot }))
    }

    pub fn children(&self, spot: Spot) -> impl Iterator<Item = Spot> {
        let own = self.get(spot).0.fold.children(spot.call as usize).iter();
        own.map(move |call| Spot { call: *call as u32, ..spot })
            .chain(self.children.get(&spot).into_iter().flatten().copied())
            .filter(|child| self.is_known(*child))
    }

    /// The calls in a subtree that have something to cancel, each before those under it.
    pub fn cancellable(&self, root: Spot) -> Vec<Spot> {
        let (mut all, mut next) = (vec![root], 0);
        while let Some(spot) = all.get(next).copied() {
            all.extend(self.children(spot));
            next += 1;
        }
        all.retain(|spot| self.get(*spot).1.is_cancellable());
        all
    }

    fn call_mut(&mut self, spot: Spot) -> &mut Call {
        &mut self.sessions[spot.session as usize].fold.calls[spot.call as usize]
    }

    /// Hides the earlier copies of a call that was taken over. Returns those that it hid.
    fn supersede(&mut self, spot: Spot) -> Vec<Spot> {
        let Call { id, generation, .. } = *self.get(spot).1;
        if generation == 0 && !self.heirs.contains_key(&id) {
            return Vec::new();
        }
        let latest = *self.heirs.entry(id).and_modify(|it| *it = generation.max(*it)).or_insert(generation);
        let copies = (0..)
            .zip(&self.sessions)
            .filter_map(|(session, it)| Some(Spot { session, call: it.fold.number(id)? as u32 }));
        let earlier: Vec<Spot> = copies.filter(|copy| self.get(*copy).1.generation < latest).collect();
        earlier.iter().for_each(|copy| self.call_mut(*copy).is_moved = true);
        earlier
    }

    /// A call belongs under the latest one of its trace that another tap had open when it began.
    fn nest(&mut self, spot: Spot) {
        let call = self.get(spot).1;
        let Some(trace) = call.trace else { return };
        let was_open = |other: &&Spot| {
            let (session, outer) = self.get(**other);
            let heard = match outer.task() {
                Some(task) => Some(task.since).filter(|_| task.phase != Phase::Working),
                None => outer.attempts.last().and_then(|it| it.outcome.as_ref()).map(|(at, _)| *at),
            };
            // A task that was left working may go on making calls long after its session has ended.
            let is_open = outer.is_active() || (outer.task().is_some() && heard.is_none());
            let open_for = heard.unwrap_or(session.now()).since(outer.opened.steady);
            let is_earlier = outer.opened.wall < call.opened.wall;
            other.session != spot.session && is_earlier && (is_open || call.opened.wall <= outer.opened.wall + open_for)
        };
        let parent = self.traces.get(&trace).and_then(|calls| calls.iter().rfind(was_open)).copied();
        if let Some(parent) = parent.filter(|_| call.parent.is_none()) {
            self.call_mut(spot).parent = Some(self.get(parent).1.id);
            self.parents.insert(spot, parent);
            self.children.entry(parent).or_default().push(spot);
        }
        let calls = self.traces.entry(trace).or_default();
        calls.retain(|other| *other != spot);
        calls.drain(..calls.len().saturating_sub(MAX_TRACED));
        calls.push(spot);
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
        for position in from..self.order.len() {
            touched.extend(self.supersede(self.order[position]));
            self.nest(self.order[position]);
        }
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
            if call.request == Digest::default() || call.is_moved || call.state() == State::NotRun {
                continue;
            }
            let is_repeat = self.recent.insert(call.request, spot).is_some();
            if position >= marked_from {
                self.call_mut(spot).is_repeat = is_repeat;
            }
        }
    }
}
