//! Several sessions as one list of calls, oldest first.

use std::num::NonZeroU64;
use std::time::Duration;

use hashbrown::HashMap;

use crate::engine::{Acceptance, Call, CallId, Digest, Relation, State, TaskPhase, Time};
use crate::session::{RecordPosition, Session};

/// How long a write counts as recent, for the `repeat` flag.
const RECENT: Duration = Duration::from_secs(600);
const TABLES: usize = 64;
/// How many of a trace's latest calls are searched for a parent.
const MAX_TRACED: usize = 64;

/// A call's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallRef {
    pub session: u32,
    pub call: u32,
}

#[derive(Default)]
pub struct Timeline {
    pub sessions: Vec<Session>,
    /// The moment that is shown, unless that is the present.
    pub shown: Option<RecordPosition>,
    /// The one session that time travel goes by, if it is not all of them.
    pub focus: Option<usize>,
    /// Every call, oldest first.
    order: Vec<CallRef>,
    /// How many of each session's calls are in `order`.
    merged: Vec<usize>,
    /// The position of the latest call for each request, in tables small enough to grow unnoticed.
    latest: Vec<HashMap<u64, u32>>,
    /// Each position that took another's place there, and that other, so that it can be undone.
    displaced: Vec<(u32, u32)>,
    /// The latest copy of each call that one tap has taken over from another.
    latest_generations: HashMap<CallId, u16>,
    /// The latest calls in each distributed trace, and the tree that they make across sessions.
    traces: HashMap<NonZeroU64, Vec<CallRef>>,
    parents: HashMap<CallRef, CallRef>,
    children: HashMap<CallRef, Vec<CallRef>>,
}

impl Timeline {
    pub fn new(sessions: Vec<Session>) -> Timeline {
        let mut timeline = Timeline { sessions, ..Timeline::default() };
        timeline.merge();
        timeline
    }

    /// The calls that have begun by the moment that is shown, oldest first.
    pub fn order(&self) -> &[CallRef] {
        match self.shown {
            None => &self.order,
            Some(_) => &self.order[..self.order.partition_point(|spot| self.is_known(*spot))],
        }
    }

    /// Every call, whatever moment is shown.
    pub fn full_order(&self) -> &[CallRef] {
        &self.order
    }

    fn is_known(&self, spot: CallRef) -> bool {
        self.sessions[spot.session as usize].state.is_known(spot.call as usize)
    }

    pub fn get(&self, spot: CallRef) -> (&Session, &Call) {
        let session = &self.sessions[spot.session as usize];
        (session, &session.calls()[spot.call as usize])
    }

    /// Where a call is in the order, or the first of those that began at the same instant.
    pub fn position(&self, spot: CallRef) -> usize {
        let opened = self.opened(spot);
        self.order.partition_point(|other| self.opened(*other) < opened)
    }

    /// The call at the top of this one's tree.
    pub fn root(&self, mut spot: CallRef) -> CallRef {
        while let Some(parent) = self.parent(spot) {
            spot = parent;
        }
        spot
    }

    pub fn parent(&self, spot: CallRef) -> Option<CallRef> {
        let (session, call) = self.get(spot);
        let own = || session.state.call_index(call.parent?).filter(|it| *it < spot.call as usize);
        self.parents.get(&spot).copied().or_else(|| own().map(|number| CallRef { call: number as u32, ..spot }))
    }

    pub fn children(&self, spot: CallRef) -> impl Iterator<Item = CallRef> {
        let own = self.get(spot).0.state.children(spot.call as usize).iter();
        own.map(move |call| CallRef { call: *call as u32, ..spot })
            .chain(self.children.get(&spot).into_iter().flatten().copied())
            .filter(|child| self.is_known(*child))
    }

    /// The calls in a subtree that have something to cancel, each before those under it.
    pub fn cancellable(&self, root: CallRef) -> Vec<CallRef> {
        let (mut all, mut next) = (vec![root], 0);
        while let Some(spot) = all.get(next).copied() {
            all.extend(self.children(spot));
            next += 1;
        }
        all.retain(|spot| self.get(*spot).1.is_cancellable());
        all
    }

    /// Hides every call of a session whose recording is gone.
    pub fn hide(&mut self, session: usize) {
        let fold = &mut self.sessions[session].state;
        fold.calls.iter_mut().for_each(|call| call.is_moved = true);
        fold.touched = (!fold.calls.is_empty()).then_some(0);
    }

    fn call_mut(&mut self, spot: CallRef) -> &mut Call {
        &mut self.sessions[spot.session as usize].state.calls[spot.call as usize]
    }

    /// Hides the earlier copies of a call that was taken over. Returns those that it hid.
    fn supersede(&mut self, spot: CallRef) -> Vec<CallRef> {
        let Call { id, generation, .. } = *self.get(spot).1;
        if generation == 0 && !self.latest_generations.contains_key(&id) {
            return Vec::new();
        }
        let latest =
            *self.latest_generations.entry(id).and_modify(|it| *it = generation.max(*it)).or_insert(generation);
        let copies = (0..)
            .zip(&self.sessions)
            .filter_map(|(session, it)| Some(CallRef { session, call: it.state.call_index(id)? as u32 }));
        let earlier: Vec<CallRef> = copies.filter(|copy| self.get(*copy).1.generation < latest).collect();
        earlier.iter().for_each(|copy| self.call_mut(*copy).is_moved = true);
        earlier
    }

    fn set_parent(&mut self, spot: CallRef, parent: CallRef) {
        self.call_mut(spot).parent = Some(self.get(parent).1.id);
        self.parents.insert(spot, parent);
        self.children.entry(parent).or_default().push(spot);
    }

    /// A call belongs under the one that it compensates, or else under the latest one of its trace that
    /// another tap had open when it began.
    fn nest(&mut self, spot: CallRef) {
        let call = self.get(spot).1;
        if let Some(undone) = call.compensates().filter(|_| call.parent.is_none()) {
            let found =
                |(session, it): (u32, &Session)| Some(CallRef { session, call: it.state.call_index(undone)? as u32 });
            let is_earlier = |other: &CallRef| self.get(*other).1.opened.wall < call.opened.wall;
            let parent = (0..).zip(&self.sessions).filter_map(found).filter(is_earlier).last();
            return parent.into_iter().for_each(|parent| self.set_parent(spot, parent));
        }
        let Some(trace) = call.trace else { return };
        let was_open = |other: &&CallRef| {
            let (session, outer) = self.get(**other);
            let heard = match outer.task() {
                Some(task) => Some(task.since).filter(|_| task.phase != TaskPhase::Working),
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
            self.set_parent(spot, parent);
        }
        let calls = self.traces.entry(trace).or_default();
        calls.retain(|other| *other != spot);
        calls.drain(..calls.len().saturating_sub(MAX_TRACED));
        calls.push(spot);
    }

    fn opened(&self, spot: CallRef) -> Time {
        self.get(spot).1.opened.wall
    }

    /// Takes in what the sessions have read since last time, and returns the first position in
    /// the order whose call, or any call in whose tree, may have changed.
    pub fn merge(&mut self) -> Option<usize> {
        let known = self.order.len();
        self.merged.resize(self.sessions.len(), 0);
        let mut touched = Vec::new();
        for (number, (session, merged)) in self.sessions.iter_mut().zip(&mut self.merged).enumerate() {
            let spot = |call: usize| CallRef { session: number as u32, call: call as u32 };
            self.order.extend((*merged..session.calls().len()).map(spot));
            *merged = session.calls().len();
            touched.extend(session.state.take_touched().map(spot));
        }

        let mut order = std::mem::take(&mut self.order);
        let earliest = order[known..].iter().map(|spot| self.opened(*spot)).min();
        let from = earliest.map_or(known, |earliest| order[..known].partition_point(|s| self.opened(*s) <= earliest));
        (from..known).rev().for_each(|position| self.unmark_repeat(position as u32, order[position]));
        order[from..].sort_by_key(|spot| self.opened(*spot));
        self.order = order;
        for position in from..self.order.len() {
            touched.extend(self.supersede(self.order[position]));
            self.nest(self.order[position]);
        }
        (from..self.order.len()).for_each(|position| self.mark_repeat(position));
        touched.into_iter().map(|spot| self.position(spot)).chain(earliest.map(|_| from)).min()
    }

    /// The table that a call's request belongs in, and its key there.
    fn table_of(&mut self, spot: CallRef) -> (&mut HashMap<u64, u32>, u64) {
        let request = u128::from_le_bytes(self.get(spot).1.request.0);
        self.latest.resize_with(TABLES, HashMap::new);
        (&mut self.latest[(request >> 64) as usize % TABLES], request as u64)
    }

    fn mark_repeat(&mut self, position: usize) {
        let spot = self.order[position];
        let call = self.get(spot).1;
        if call.request == Digest::default() || call.is_moved || call.state() == State::NotRun {
            return;
        }
        let (table, key) = self.table_of(spot);
        let earlier = table.insert(key, position as u32).filter(|earlier| (*earlier as usize) < position);
        self.displaced.extend(earlier.map(|earlier| (position as u32, earlier)));
        let is_recent = |earlier: u32| self.opened(self.order[earlier as usize]) + RECENT >= self.opened(spot);
        let is_another_users = |earlier: u32| {
            let earlier = &self.get(self.order[earlier as usize]).1.callers;
            let caller = self.get(spot).1.callers.latest();
            caller.is_some_and(|caller| earlier.relation(caller, Acceptance::Accepted) == Relation::Different)
        };
        let earlier = earlier.filter(|earlier| !is_another_users(*earlier));
        // A probe means its repeats.
        self.call_mut(spot).is_repeat = earlier.is_some_and(is_recent) && !self.get(spot).1.rules.is_key_reused;
    }

    /// Undoes that for the last position, which is about to be given to an earlier call.
    fn unmark_repeat(&mut self, position: u32, spot: CallRef) {
        let earlier = self.displaced.pop_if(|(by, _)| *by == position);
        let (table, key) = self.table_of(spot);
        if table.get(&key) == Some(&position) {
            table.remove(&key);
            table.extend(earlier.map(|(_, earlier)| (key, earlier)));
        }
    }
}
