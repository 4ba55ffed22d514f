//! The guards' processes, and the copies of calls that their sessions hold.

use std::sync::Arc;
use std::time::Duration;

use super::World;
use super::client::Transport;
use super::driver::Lookup;
use super::matching::Phase;
use crate::engine::retry::{PriorCall, SessionFacts};
use crate::engine::sim::peer::random_duration;
use crate::engine::{Call, CallEvent, CallId, CallKind, CallTarget, Digest, Moment, RecordRef, Time, snapshot};

pub struct Guard {
    /// The id of its session.
    pub session: String,
    pub transport: Transport,
    /// How far its steady clock is ahead of the wall clock.
    pub skew: Duration,
    pub is_live: bool,
    pub is_hung_up: bool,
    /// When it exits, once its client has hung up.
    pub exit_due: Option<Time>,
}

/// A call, as one session has it.
pub struct CallCopy {
    pub write: usize,
    pub guard: usize,
    pub call: Call,
    pub lookup: Option<Lookup>,
    pub operator_due: Option<Time>,
    pub awaits_approval: bool,
    /// Whether it has changed since it was last indexed.
    pub is_changed: bool,
}

impl Guard {
    pub fn is_listening(&self) -> bool {
        self.is_live && !self.is_hung_up
    }

    pub fn moment(&self, wall: Time) -> Moment {
        Moment { steady: wall + self.skew, wall }
    }
}

impl World<'_> {
    pub(super) fn start_guard(&mut self, transport: Transport) -> usize {
        self.cover("several guards at once", self.guards.iter().any(Guard::is_listening));
        self.guards.push(Guard {
            session: format!("guard {}", self.guards.len()),
            transport,
            skew: random_duration(&mut self.rng, Duration::from_secs(3_600)),
            is_live: true,
            is_hung_up: false,
            exit_due: None,
        });
        self.guards.len() - 1
    }

    /// A client closes its guard's input. The guard waits a few seconds for its answers, unless it is killed first.
    pub(super) fn hang_up(&mut self, guard: usize) {
        if !self.guards[guard].is_listening() {
            return;
        }
        self.log(format_args!("the client of guard {guard} hangs up"));
        self.guards[guard].is_hung_up = true;
        self.guards[guard].exit_due = Some(self.within(&[1, 2_000, 5_000]));
        self.mark_session_changed(guard);
    }

    pub(super) fn exit(&mut self, guard: usize) {
        for request in 0..self.requests.len() {
            if self.requests[request].guard == guard && self.requests[request].is_open() {
                self.leave(request, false);
            }
        }
        self.crash(guard);
    }

    pub(super) fn crash_any_guard(&mut self) {
        let live: Vec<_> = (0..self.guards.len()).filter(|guard| self.guards[*guard].is_live).collect();
        if let Some(guard) = self.rng.choice(live) {
            self.crash(guard);
        }
    }

    /// A guard's process ends, and records nothing more.
    pub(super) fn crash(&mut self, guard: usize) {
        self.log(format_args!("guard {guard} ends"));
        self.guards[guard].is_live = false;
        self.guards[guard].exit_due = None;
        for request in self.requests.iter_mut().filter(|request| request.guard == guard) {
            request.phase = Phase::Over;
        }
        self.mark_session_changed(guard);
        for copy in 0..self.copies.len() {
            if self.copies[copy].guard != guard {
                continue;
            }
            self.copies[copy].lookup = None;
            self.disconnect_peer(copy);
            if self.copies[copy].call.is_in_progress() {
                self.record(copy, CallEvent::OwnerGone);
            }
        }
        self.lose_connections(guard);
    }

    fn mark_session_changed(&mut self, guard: usize) {
        for copy in self.copies.iter_mut().filter(|copy| copy.guard == guard) {
            copy.is_changed |= copy.call.is_in_progress() || copy.call.open_attempt().is_some();
        }
        self.wake_waiting_requests();
    }

    /// Begins a call for a request, and returns its first copy.
    pub(super) fn begin_call(&mut self, request: usize) -> usize {
        let write = self.add_write(request);
        let target = CallTarget {
            peer: "shop".into(),
            identity: Digest::default(),
            method: "call".into(),
            name: self.tool.name.into(),
            kind: CallKind::Tool,
        };
        let id = CallId::from_bits(self.rng.u64(..));
        let guard = self.requests[request].guard;
        let fingerprint = self.requests[request].arguments.fingerprint();
        let mut call = Call::new(id, Arc::new(target), RecordRef(0), fingerprint, self.guards[guard].moment(self.now));
        // The guard makes up a key for a client that sends none.
        call.key = self.requests[request].key.clone().or_else(|| id.as_str().parse().ok());
        self.add_copy(write, guard, call)
    }

    /// The copy of a call in a guard's session. The guard takes the call over if another one has the latest copy.
    pub(super) fn take_over(&mut self, write: usize, guard: usize) -> usize {
        let previous = self.writes[write].latest_copy;
        let CallCopy { call: old, guard: holder, .. } = &self.copies[previous];
        if *holder == guard {
            return previous;
        }
        self.log(format_args!("guard {guard} takes write {write} over"));
        let history = snapshot::history(old, self.guards[*holder].moment(self.now));
        let now = self.guards[guard].moment(self.now);
        let mut call = Call::new(old.id, old.target.clone(), old.arguments, old.request, now);
        call.rules = old.rules.clone();
        call.key = old.key.clone();
        call.claims = old.claims;
        call.callers = old.callers.clone();
        call.generation = old.generation + 1;
        snapshot::inherit(&mut call, &history, old.answer(), now);
        call.opened = call.attempts.first().map_or(now, |first| first.started);
        self.check_inherited(old, &call);

        let is_holder_live = self.guards[*holder].is_live;
        self.cover(if call.generation == 1 { "inherited" } else { "inherited twice" }, true);
        self.cover("inherited from a live guard", is_holder_live);
        // The notice to the other session may be lost.
        if !self.one_in(4) {
            self.record(previous, CallEvent::Moved);
        }
        self.add_copy(write, guard, call)
    }

    fn add_copy(&mut self, write: usize, guard: usize, call: Call) -> usize {
        self.writes[write].latest_copy = self.copies.len();
        let (lookup, operator_due) = (None, None);
        self.copies.push(CallCopy {
            write,
            guard,
            call,
            lookup,
            operator_due,
            awaits_approval: false,
            is_changed: true,
        });
        self.copies.len() - 1
    }

    pub(super) fn record(&mut self, index: usize, event: CallEvent) {
        let CallCopy { write, guard, .. } = self.copies[index];
        match &event {
            CallEvent::RunRequested(run) => self.log(format_args!("write {write}, guard {guard}: Run({:?})", run.goal)),
            CallEvent::Prepared { .. } => {}
            event => self.log(format_args!("write {write}, guard {guard}: {event:?}")),
        }
        self.copies[index].call.apply(self.guards[guard].moment(self.now), event);
        self.copies[index].is_changed = true;
        self.check_runs(write);
        self.wake_waiting_requests();
    }

    /// A copy of a call, as its session describes it to the index.
    pub(super) fn summarise(&self, copy: usize) -> PriorCall {
        let CallCopy { write, guard, call, .. } = &self.copies[copy];
        let guard = &self.guards[*guard];
        let facts = SessionFacts {
            id: &guard.session,
            is_tap: true,
            is_live: guard.is_live,
            has_client_hung_up: guard.is_hung_up,
            clock: guard.moment(self.now),
        };
        let prior = PriorCall::of(call, &facts);
        PriorCall { shape: prior.needs_shape().then(|| self.writes[*write].arguments.shape().clone()), ..prior }
    }

    pub(super) fn latest_call(&self, write: usize) -> &Call {
        &self.copies[self.writes[write].latest_copy].call
    }

    pub(super) fn write_of(&self, id: CallId) -> usize {
        self.copies.iter().find(|copy| copy.call.id == id).expect("the index made up a call").write
    }
}
