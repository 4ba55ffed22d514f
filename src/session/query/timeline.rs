//! Several sessions as one list of calls, oldest first.

use std::num::NonZeroU64;
use std::path::PathBuf;

use hashbrown::HashMap;

use super::join::{Joins, Source};
use super::recurrence::{Link, OrderedCalls, Recurrences};
use crate::engine::{Call, CallId, CallIndex, TaskPhase, Time};
use crate::session::Session;

/// How many of a trace's latest calls are searched for a parent.
const MAX_TRACED: usize = 64;

/// A call's place in a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// Every call that has not been evicted, oldest first.
    order: Vec<CallRef>,
    /// How many of each session's calls have been merged.
    merged: Vec<usize>,
    recurrences: Recurrences,
    joins: Joins,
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

    /// A timeline of the calls in some sessions, each as the best of the recordings at `evidence` shows it.
    ///
    /// A recording that cannot be read only costs its evidence.
    pub fn with_evidence(mut sessions: Vec<Session>, evidence: &[PathBuf]) -> Timeline {
        let listed = sessions.len();
        sessions.extend(evidence.iter().filter_map(|path| Session::load(path).ok()));
        let mut timeline = Timeline::new(sessions);
        for position in 0..timeline.order.len() {
            let call_ref = timeline.order[position];
            if call_ref.session as usize >= listed && timeline.in_transcript(call_ref).is_none() {
                timeline.call_mut(call_ref).hide();
            }
        }
        timeline
    }

    /// The call that stands for this one in lists, and has its verdict. That is another if a better source saw it too.
    pub fn counterpart(&self, call_ref: CallRef) -> CallRef {
        self.joins.winner(call_ref)
    }

    /// A call as an agent's own file has it, which is the call itself if it comes from such a file.
    pub fn in_transcript(&self, call_ref: CallRef) -> Option<CallRef> {
        let is_own = Source::of(self.get(call_ref).0) == Some(Source::Transcript);
        if is_own { Some(call_ref) } else { self.joins.transcript_call(call_ref) }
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

    /// The requests that may have been retries of a call, after the call that it may have been a retry of.
    pub fn links(&self, call_ref: CallRef) -> impl Iterator<Item = Link> {
        self.recurrences.links.of(&self.sessions, call_ref)
    }

    /// How many requests a guard has challenged or blocked because of a call.
    pub fn stopped_requests(&self, call: &Call) -> usize {
        call.stopped_retries() + self.recurrences.links.count_refused(&self.sessions, call.id)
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
        for index in CallIndex::range(0..calls.len()) {
            calls[index].hide();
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
        for (index, (session, merged)) in (0..).zip(self.sessions.iter().zip(&mut self.merged)) {
            let new = CallIndex::range(*merged..session.calls().len());
            let new = new.filter(|call| !session.calls()[*call].is_evicted());
            self.order.extend(new.map(|call| CallRef { session: index, call }));
            *merged = session.calls().len();
        }

        let mut order = std::mem::take(&mut self.order);
        let earliest = order[known..].iter().map(|call_ref| self.opened(*call_ref)).min();
        let from = earliest
            .map_or(known, |earliest| order[..known].partition_point(|call_ref| self.opened(*call_ref) <= earliest));
        for position in (from..known).rev() {
            let CallRef { session, call } = order[position];
            self.recurrences.equal_calls.pop(position, &self.sessions[session as usize].calls()[call]);
        }
        order[from..].sort_by_key(|call_ref| self.opened(*call_ref));
        self.order = order;
        let mut changed = Vec::new();
        for position in from..self.order.len() {
            changed.extend(self.supersede(self.order[position]));
            self.nest(self.order[position]);
        }
        self.find_recurrences(from);
        for (index, session) in (0..).zip(&mut self.sessions) {
            changed.extend(session.state.calls.first_changed.take().map(|call| CallRef { session: index, call }));
        }
        changed.into_iter().map(|call_ref| self.position(call_ref)).chain(earliest.map(|_| from)).min()
    }

    /// Sets the flags that show only beside other calls, given that the calls from a position on are new there.
    fn find_recurrences(&mut self, first_new: usize) {
        let mut calls = OrderedCalls { sessions: &mut self.sessions, order: &self.order };
        let mut joined = Vec::new();
        if !self.recurrences.is_up_to_date(calls.sessions) {
            // Each call is examined once, so that has to be by all that is known, whatever moment is shown.
            let shown = Vec::from_iter(calls.sessions.iter().map(|session| session.state.rewind_point()));
            for session in calls.sessions.iter_mut() {
                session.state.rewind_unnoticed(None);
            }
            joined = self.joins.update(&mut calls, first_new);
            self.recurrences.update(&mut calls, first_new);
            for (session, point) in calls.sessions.iter_mut().zip(shown) {
                session.state.rewind_unnoticed(point);
            }
        }
        self.recurrences.links.refresh(&mut calls);
        for hidden in joined {
            let winner = self.counterpart(hidden);
            let parent = self.parent(hidden).filter(|parent| self.opened(*parent) < self.opened(winner));
            if let Some(parent) = parent.filter(|_| self.get(winner).1.parent.is_none()) {
                self.set_parent(winner, parent);
                self.call_mut(winner).is_step = true;
            }
        }
    }
}
