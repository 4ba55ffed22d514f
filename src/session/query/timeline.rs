//! Several sessions as one list of calls, oldest first.

use std::num::NonZeroU64;
use std::time::Duration;

use hashbrown::HashMap;

use crate::engine::{Acceptance, Call, CallId, CallIndex, Digest, Relation, State, TaskPhase, Time};
use crate::session::Session;

/// How long a write counts as recent, for the `repeat` flag.
const RECENT: Duration = Duration::from_secs(600);
/// How many tables the latest requests are spread over. At a million calls, one table stalls the TUI for two frames
/// each time that it grows.
const TABLES: usize = 64;
/// How many of a trace's latest calls are searched for a parent.
const MAX_TRACED: usize = 64;

/// A call's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallRef {
    pub session: u32,
    pub call: CallIndex,
}

/// A record's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordPosition {
    pub wall: Time,
    pub session: usize,
    pub(super) row: usize,
}

#[derive(Default)]
pub struct Timeline {
    pub sessions: Vec<Session>,
    /// The moment that is shown, unless that is the present.
    pub shown: Option<RecordPosition>,
    /// The session that time travel is limited to, if any.
    pub focus: Option<usize>,
    /// Every call, oldest first.
    order: Vec<CallRef>,
    /// How many of each session's calls are in `order`.
    merged: Vec<usize>,
    /// The position of the latest call for each request, in [`TABLES`] tables.
    latest: Vec<HashMap<u64, u32>>,
    /// Each position that replaced another in `latest`, with the replaced position, so that it can be restored.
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
            Some(_) => &self.order[..self.order.partition_point(|call_ref| self.is_known(*call_ref))],
        }
    }

    /// Every call, whatever moment is shown.
    pub fn full_order(&self) -> &[CallRef] {
        &self.order
    }

    fn is_known(&self, call_ref: CallRef) -> bool {
        self.sessions[call_ref.session as usize].state.is_known(call_ref.call)
    }

    pub fn get(&self, call_ref: CallRef) -> (&Session, &Call) {
        let session = &self.sessions[call_ref.session as usize];
        (session, &session.calls()[call_ref.call])
    }

    /// Where a call is in the order, or the first of those that began at the same instant.
    pub fn position(&self, call_ref: CallRef) -> usize {
        let opened = self.opened(call_ref);
        self.order.partition_point(|other| self.opened(*other) < opened)
    }

    /// The root of a call's tree.
    pub fn root(&self, mut call_ref: CallRef) -> CallRef {
        while let Some(parent) = self.parent(call_ref) {
            call_ref = parent;
        }
        call_ref
    }

    pub fn parent(&self, call_ref: CallRef) -> Option<CallRef> {
        let (session, call) = self.get(call_ref);
        let own = || session.state.call_index(call.parent?).filter(|parent| *parent < call_ref.call);
        self.parents.get(&call_ref).copied().or_else(|| own().map(|index| CallRef { call: index, ..call_ref }))
    }

    pub fn children(&self, call_ref: CallRef) -> impl Iterator<Item = CallRef> {
        let own = self.get(call_ref).0.state.children(call_ref.call).iter();
        own.map(move |call| CallRef { call: *call, ..call_ref })
            .chain(self.children.get(&call_ref).into_iter().flatten().copied())
            .filter(|child| self.is_known(*child))
    }

    /// The calls in a subtree that have something to cancel, each before those under it.
    pub fn cancellable(&self, root: CallRef) -> Vec<CallRef> {
        let mut all = vec![root];
        let mut next = 0;
        while let Some(call_ref) = all.get(next).copied() {
            all.extend(self.children(call_ref));
            next += 1;
        }
        all.retain(|call_ref| self.get(*call_ref).1.is_cancellable());
        all
    }

    /// Hides every call of a session whose recording is gone.
    pub fn hide(&mut self, session: usize) {
        let calls = &mut self.sessions[session].state.calls;
        for call in calls.iter_mut() {
            call.hide();
        }
        calls.first_changed = (!calls.is_empty()).then_some(CallIndex::FIRST);
    }

    fn call_mut(&mut self, call_ref: CallRef) -> &mut Call {
        &mut self.sessions[call_ref.session as usize].state.calls[call_ref.call]
    }

    /// Hides the earlier copies of a call that was taken over. Returns those that it hid.
    fn supersede(&mut self, call_ref: CallRef) -> Vec<CallRef> {
        let Call { id, generation, .. } = *self.get(call_ref).1;
        if generation == 0 && !self.latest_generations.contains_key(&id) {
            return Vec::new();
        }
        let latest = *self
            .latest_generations
            .entry(id)
            .and_modify(|latest| *latest = generation.max(*latest))
            .or_insert(generation);
        let earlier: Vec<CallRef> = self.copies_of(id).filter(|copy| self.get(*copy).1.generation < latest).collect();
        for copy in &earlier {
            self.call_mut(*copy).mark_moved();
        }
        earlier
    }

    /// The call with an id in each session that has one.
    fn copies_of(&self, id: CallId) -> impl Iterator<Item = CallRef> {
        (0..)
            .zip(&self.sessions)
            .filter_map(move |(index, session)| Some(CallRef { session: index, call: session.state.call_index(id)? }))
    }

    fn set_parent(&mut self, call_ref: CallRef, parent: CallRef) {
        self.call_mut(call_ref).parent = Some(self.get(parent).1.id);
        self.parents.insert(call_ref, parent);
        self.children.entry(parent).or_default().push(call_ref);
    }

    /// Finds a call's parent in another session: the call that it compensates, or else the latest call of its trace
    /// that another tap had open when it began.
    fn nest(&mut self, call_ref: CallRef) {
        let call = self.get(call_ref).1;
        if let Some(undone) = call.compensates()
            && call.parent.is_none()
        {
            let is_earlier = |other: &CallRef| self.get(*other).1.opened.wall < call.opened.wall;
            if let Some(parent) = self.copies_of(undone).filter(is_earlier).last() {
                self.set_parent(call_ref, parent);
            }
            return;
        }
        let Some(trace) = call.trace else { return };
        let was_open = |other: &&CallRef| {
            let (session, outer) = self.get(**other);
            let ended = match outer.task() {
                Some(task) => (task.phase != TaskPhase::Working).then_some(task.since),
                None => outer.attempts.last().and_then(|attempt| attempt.outcome.as_ref()).map(|(at, _)| *at),
            };
            // A task that was left working may go on making calls long after its session has ended.
            let is_open = outer.is_active() || (outer.task().is_some() && ended.is_none());
            let open_for = ended.unwrap_or(session.now()).since(outer.opened.steady);
            let is_earlier = outer.opened.wall < call.opened.wall;
            other.session != call_ref.session
                && is_earlier
                && (is_open || call.opened.wall <= outer.opened.wall + open_for)
        };
        let parent = self.traces.get(&trace).and_then(|calls| calls.iter().rfind(was_open)).copied();
        if let Some(parent) = parent
            && call.parent.is_none()
        {
            self.set_parent(call_ref, parent);
        }
        let calls = self.traces.entry(trace).or_default();
        calls.retain(|other| *other != call_ref);
        calls.drain(..calls.len().saturating_sub(MAX_TRACED));
        calls.push(call_ref);
    }

    fn opened(&self, call_ref: CallRef) -> Time {
        self.get(call_ref).1.opened.wall
    }

    /// Merges what the sessions have read since last time, and returns the first position in
    /// the order whose call, or any call in whose tree, may have changed.
    pub fn merge(&mut self) -> Option<usize> {
        let known = self.order.len();
        self.merged.resize(self.sessions.len(), 0);
        let mut changed = Vec::new();
        for (index, (session, merged)) in self.sessions.iter_mut().zip(&mut self.merged).enumerate() {
            let call_ref = |call: CallIndex| CallRef { session: index as u32, call };
            self.order.extend(CallIndex::range(*merged..session.calls().len()).map(call_ref));
            *merged = session.calls().len();
            changed.extend(session.state.calls.first_changed.take().map(call_ref));
        }

        let mut order = std::mem::take(&mut self.order);
        let earliest = order[known..].iter().map(|call_ref| self.opened(*call_ref)).min();
        let from = earliest
            .map_or(known, |earliest| order[..known].partition_point(|call_ref| self.opened(*call_ref) <= earliest));
        for position in (from..known).rev() {
            self.unmark_repeat(position as u32, order[position]);
        }
        order[from..].sort_by_key(|call_ref| self.opened(*call_ref));
        self.order = order;
        for position in from..self.order.len() {
            changed.extend(self.supersede(self.order[position]));
            self.nest(self.order[position]);
        }
        for position in from..self.order.len() {
            self.mark_repeat(position);
        }
        changed.into_iter().map(|call_ref| self.position(call_ref)).chain(earliest.map(|_| from)).min()
    }

    /// The table that a call's request belongs in, and its key there.
    fn table_of(&mut self, call_ref: CallRef) -> (&mut HashMap<u64, u32>, u64) {
        let request = u128::from_le_bytes(self.get(call_ref).1.request.0);
        self.latest.resize_with(TABLES, HashMap::new);
        (&mut self.latest[(request >> 64) as usize % TABLES], request as u64)
    }

    fn mark_repeat(&mut self, position: usize) {
        let call_ref = self.order[position];
        let call = self.get(call_ref).1;
        if call.request == Digest::default() || !call.is_present() || call.state() == State::NotRun {
            return;
        }
        let (table, key) = self.table_of(call_ref);
        let earlier = table.insert(key, position as u32).filter(|earlier| (*earlier as usize) < position);
        self.displaced.extend(earlier.map(|earlier| (position as u32, earlier)));
        let is_recent = |earlier: u32| self.opened(self.order[earlier as usize]) + RECENT >= self.opened(call_ref);
        let is_another_users = |earlier: u32| {
            let earlier = &self.get(self.order[earlier as usize]).1.callers;
            let caller = self.get(call_ref).1.callers.latest();
            caller.is_some_and(|caller| earlier.relation(caller, Acceptance::Accepted) == Relation::Different)
        };
        let earlier = earlier.filter(|earlier| !is_another_users(*earlier));
        // A probe repeats its requests on purpose.
        self.call_mut(call_ref).is_repeat = earlier.is_some_and(is_recent) && !self.get(call_ref).1.rules.is_key_reused;
    }

    /// Undoes [`Timeline::mark_repeat`] for the last position, which is about to be given to an earlier call.
    fn unmark_repeat(&mut self, position: u32, call_ref: CallRef) {
        let earlier = self.displaced.pop_if(|(by, _)| *by == position);
        let (table, key) = self.table_of(call_ref);
        if table.get(&key) == Some(&position) {
            table.remove(&key);
            table.extend(earlier.map(|(_, earlier)| (key, earlier)));
        }
    }
}
