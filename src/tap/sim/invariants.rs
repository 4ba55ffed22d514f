//! What the guard promises, judged by what the client meant and what the peer did.

use std::time::Duration;

use super::World;
use crate::engine::guard::GuardResponse;
use crate::engine::{ApprovalPolicy, Call, State, Time};

const TEN_MINUTES: Duration = Duration::from_secs(600);

/// How an intent came to a write.
#[derive(Clone, Copy)]
pub struct Origin {
    /// When it first asked for that write.
    since: Time,
    /// Other intents had asked for the write before it, and another write came in between.
    is_after_another: bool,
    /// They had last asked for it over ten minutes before.
    is_long_after: bool,
}

impl World {
    pub(super) fn origin(&self, intent: usize, write: usize) -> Origin {
        let mut earlier = self.requests.iter().filter(|request| request.write == write);
        if let Some(first) = earlier.clone().find(|request| request.intent == intent) {
            return first.origin;
        }
        let last = earlier.next_back().map_or(self.now, |request| request.at);
        let mut between = self.requests.iter().filter(|request| request.at > last);
        Origin {
            since: self.now,
            is_after_another: between
                .any(|request| self.intents[request.intent].fingerprint != self.intents[intent].fingerprint),
            is_long_after: self.now.since(last) > TEN_MINUTES,
        }
    }

    pub(super) fn is_asked_for(&self, write: usize) -> bool {
        self.requests.iter().any(|request| request.write == write && request.is_open)
    }

    pub(super) fn check_runs(&self, write: usize) {
        let runs = self.writes[write].call.runs();
        let truth = self.writes[write].peer.effects();
        assert!((runs.min..=runs.max).contains(&truth), "write {write} ran {truth} times, and the verdict says {runs}");
    }

    pub(super) fn check_inherited(&self, write: usize, old: &Call) {
        assert_eq!(self.writes[write].call.runs(), old.runs(), "the verdict changed on its way to another session");
        let signs = |call: &Call| {
            Vec::from_iter(call.attempts.iter().map(|attempt| attempt.last_activity.since(attempt.started.steady)))
        };
        assert_eq!(signs(&self.writes[write].call), signs(old), "a sign of life was lost on the way");
    }

    /// An outcome is handed over once, and the next equal request is a new call.
    pub(super) fn check_retry(&self, write: usize) {
        let is_settled =
            self.requests.iter().rfind(|request| request.write == write).is_some_and(|request| request.is_settled);
        let is_in_doubt = self.writes[write].call.state() == State::InDoubt;
        assert!(!is_settled || is_in_doubt, "a meant repeat was taken for a retry of write {write}");
    }

    pub(super) fn check_send(&self, write: usize) {
        assert!(self.is_asked_for(write), "write {write} was sent after its caller had left");
        assert!(self.writes[write].is_approved || self.rules.approve == ApprovalPolicy::Never, "sent without approval");
    }

    /// The one duplicate that is allowed: of a tool with no contract, once `block_for` has passed.
    pub(super) fn check_block_expired(&mut self, write: usize) {
        let first_sent = self.writes[write].call.attempts[0].started.wall;
        assert!(self.rules.contract.is_none(), "a declared contract lapsed");
        assert!(Some(self.now.since(first_sent)) >= self.rules.block_for, "a block lapsed early");
        self.writes[write].forced += 1;
        self.cover("lapsed", true);
    }

    pub(super) fn check_response(&mut self, write: usize, response: GuardResponse) {
        let peer = &self.writes[write].peer;
        let call = &self.writes[write].call;
        let state = call.idle_state();
        // An answer that can still come is waited for, unless the block on the write lapses first.
        let may_yet_come = call.open_attempt().is_some_and(|attempt| attempt + 1 == call.attempts.len());
        let is_given_up = !may_yet_come || self.rules.contract.is_none();
        let (situation, is_true) = match response {
            GuardResponse::Own => ("told: own", peer.effects() > 0 || state == State::Failed),
            GuardResponse::HandedOver => ("told: handed over", peer.effects() > 0 || state == State::Failed),
            GuardResponse::AlreadyRan => ("told: already ran", peer.effects() > 0 || state == State::Failed),
            GuardResponse::Unknown => ("told: unknown", state == State::InDoubt && is_given_up),
            GuardResponse::NotRun => ("told: not run", peer.effects() == 0 && !peer.is_busy()),
        };
        assert!(is_true, "{response:?} is not true of write {write}");
        self.cover(situation, true);
    }

    /// An outcome may be presented as an intent's own only if no other intent was given it, and if the intent either
    /// caused it or looks exactly like a retry of the one that did.
    pub(super) fn check_received(&mut self, request: usize, response: GuardResponse) {
        let intent = self.requests[request].intent;
        let origin = self.requests[request].origin;
        let is_repeat = self
            .writes
            .iter()
            .any(|write| write.call.request == self.intents[intent].fingerprint && write.outcome_given_at.is_some());
        let write = &mut self.writes[self.requests[request].write];
        match response {
            GuardResponse::Own | GuardResponse::HandedOver => {
                let is_unheard = write.outcome_given_at.replace(self.now).is_none_or(|at| write.last_sent > Some(at));
                assert!(is_unheard, "intent {intent} was swallowed: its outcome was another's");
                let has_caused = match write.call.idle_state() {
                    State::Done => write.peer.has_run_since(origin.since),
                    _ => write.last_sent >= Some(origin.since),
                };
                assert!(has_caused || !origin.is_after_another, "intent {intent} was swallowed after another write");
                assert!(has_caused || !origin.is_long_after, "intent {intent} was swallowed by an old outcome");
                self.cover("meant repeat ran", is_repeat && has_caused);
            }
            GuardResponse::AlreadyRan => {
                self.cover("meant repeat was warned", is_repeat);
                self.cover("warned after A, B, A", origin.is_after_another);
            }
            GuardResponse::Unknown | GuardResponse::NotRun => {}
        }
    }

    /// Effects are never undone, so a duplicate at any time is still there at the end.
    pub(super) fn check_end(&self) {
        for (index, write) in self.writes.iter().enumerate() {
            assert!(write.peer.effects() <= 1 + write.forced, "write {index} ran {} times", write.peer.effects());
        }
        // Nothing says which of several equal requests under way a retry is for.
        if self.client.is_parallel {
            return;
        }
        for (index, intent) in self.intents.iter().enumerate() {
            let ran = intent.writes.iter().filter(|write| self.writes[**write].peer.effects() > 0).count();
            assert!(ran <= 1, "intent {index} ran as {ran} separate writes");
        }
    }
}
