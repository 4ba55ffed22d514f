//! Takes a request from its arrival until it has a call or is turned away, as `tap::guard::retry_match` does.

use std::time::Duration;

use super::serving::Reply;
use super::tool::Arguments;
use super::{Turn, World};
use crate::engine::guard::{GuardResponse, RetryTerms};
use crate::engine::retry::{
    self, Action, BATCH_WINDOW, ChallengeId, Decision, History, Match, Policy, PriorCall, Response,
};
use crate::engine::{Acceptance, CallEvent, CallId, CallKind, Caller, ClientKey, Digest, Goal, Key, Time};
use crate::session::Query;

pub struct Request {
    pub intent: usize,
    pub guard: usize,
    pub arguments: Arguments,
    pub key: Option<Key>,
    pub caller: Caller,
    pub sent_at: Time,

    // What its guard knows.
    pub phase: Phase,
    /// The copy of its call, and its index among that copy's client requests.
    pub attachment: Option<(usize, usize)>,
    /// The earlier calls that its response is about, if that turns out to be a challenge.
    pub challenged: Vec<CallId>,
    pub challenge: Option<ChallengeId>,
    pub has_left: bool,
    pub answered_at: Option<Time>,
    /// When it was last answered or cancelled.
    pub last_news: Time,
    /// Its response was written, and nothing since suggests that the client did not read it.
    pub is_delivery_known: bool,
    /// It has used up a challenge.
    pub is_confirmed: bool,
    /// Its own challenge has been used up.
    pub has_cleared: bool,
    /// What the server made of the caller's credential, once it has been asked.
    probed: Option<Acceptance>,
    verified: Vec<CallId>,
    /// The call in another guard that it is a retry of, while that guard still works on it.
    awaited: Option<(PriorCall, RetryTerms)>,

    // What its client knows.
    /// When the client stopped reading, with or without a word.
    pub given_up_at: Option<Time>,
    pub is_given_up_silently: bool,
    pub cancellation_due: Option<Time>,
    pub read: Option<(Time, Reply)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    /// It waits for the index's lock, or for a probe of its credential.
    Delayed {
        until: Time,
    },
    /// It waits for a change in an earlier call.
    Waiting {
        next_look: Time,
    },
    Verifying {
        copy: usize,
    },
    Refused {
        reply: Reply,
        held_until: Time,
    },
    Attached,
    Over,
}

impl Request {
    /// Whether the guard has yet to answer it or to learn that the client left.
    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Over)
    }

    /// Whether its client would still read a response.
    pub fn is_read(&self) -> bool {
        self.given_up_at.is_none() && self.read.is_none()
    }
}

impl World<'_> {
    pub(super) fn arrive(&mut self, intent: usize, guard: usize, arguments: Arguments) -> usize {
        let (request, client) = (self.requests.len(), self.intents[intent].client);
        let caller = self.clients[client].caller();
        self.log(format_args!(
            "request {request}: intent {intent} of client {client} asks guard {guard} for {arguments:?}, with credential {}",
            caller.credential.unwrap_or_default().0[0]
        ));
        let phase = Phase::Delayed { until: self.within(&[0, 0, 0, 0, 0, 50, 50, 2_000]) };
        self.requests.push(Request {
            intent,
            guard,
            arguments,
            key: self.intents[intent].key.clone(),
            caller,
            sent_at: self.now,
            phase,
            attachment: None,
            challenged: Vec::new(),
            challenge: None,
            has_left: false,
            answered_at: None,
            last_news: self.now,
            is_delivery_known: false,
            is_confirmed: false,
            has_cleared: false,
            probed: None,
            verified: Vec::new(),
            awaited: None,
            given_up_at: None,
            is_given_up_silently: false,
            cancellation_due: None,
            read: None,
        });
        request
    }

    /// What a guard would do next about a request, and when.
    pub(super) fn request_turn(&self, request: usize) -> Option<(Time, Turn)> {
        let due = match self.requests[request].phase {
            Phase::Over => return None,
            Phase::Attached => return self.serving_turn(request),
            Phase::Delayed { until: due }
            | Phase::Waiting { next_look: due }
            | Phase::Refused { held_until: due, .. } => due,
            Phase::Verifying { copy } if self.copies[copy].call.has_active_run() => self.wait_end(request),
            Phase::Verifying { .. } => self.now,
        };
        Some((due, Turn::Match { request }))
    }

    /// A request that waits sees a change when it next polls.
    pub(super) fn wake_waiting_requests(&mut self) {
        for request in 0..self.requests.len() {
            if let Phase::Waiting { next_look } = self.requests[request].phase {
                self.requests[request].phase = Phase::Waiting { next_look: next_look.min(self.within(&[0, 50])) };
            }
        }
    }

    fn wait_end(&self, request: usize) -> Time {
        self.requests[request].sent_at + self.client_of(request).rules.wait_limit()
    }

    pub(super) fn match_request(&mut self, index: usize) {
        let request = &mut self.requests[index];
        if let Phase::Refused { reply, .. } = request.phase {
            return self.respond(index, reply);
        }
        if self.guards[request.guard].is_hung_up {
            self.cover("left while it waited", true);
            return self.respond(index, Reply::refusal(GuardResponse::NotRun));
        }
        let (awaited, guard, sent_at) = (request.awaited.take(), request.guard, request.sent_at);
        self.catch_up();
        if let Some((awaited, terms)) = awaited
            && let Some(latest) = self.index.table.call(awaited.id).unwrap()
            && latest.generation == awaited.generation
            && let Some(terms) = latest.terms_after_wait(terms, &self.guards[guard].session, sent_at)
        {
            return self.retry(index, &latest, terms);
        }
        let (decision, calls) = self.decide(index);
        if let Some(challenge) = decision.clears {
            self.check_cleared(index, challenge, &decision);
            self.index.table.remove_challenge(challenge).unwrap();
        }
        self.cover_decision(&decision, &calls);
        self.requests[index].challenged.clone_from(&decision.challenged);
        self.carry_out(index, decision.action(&calls));
    }

    /// Asks the matcher, with the earlier calls that the index finds.
    fn decide(&self, index: usize) -> (Decision, Vec<PriorCall>) {
        let request = &self.requests[index];
        let fingerprints = &[request.arguments.fingerprint()];
        let key = request.key.as_ref().map(ClientKey::from);
        let query = Query { tool: self.tool.name, fingerprints, key, arrived: request.sent_at };
        let earlier = self.index.table.earlier_calls(Digest::default(), &query).unwrap();
        let asked = retry::Request {
            fingerprints,
            shape: Some(request.arguments.shape()),
            key,
            round: None,
            caller: Some(&request.caller),
            acceptance: request.probed.unwrap_or(Acceptance::Unproven),
            session: &self.guards[request.guard].session,
            arrived: request.sent_at,
            is_wait_over: self.now >= self.wait_end(index),
            policy: Policy::new(CallKind::Tool, self.tool.name, &self.client_of(index).rules, self.tool.claims),
        };
        let history =
            History { verified: &request.verified, is_caller_probed: request.probed.is_some(), ..earlier.history() };
        let decision = retry::decide(&asked, &history);
        let write = decision.decisive.map(|found| self.write_of(earlier.calls[found.position].id));
        self.log(format_args!("request {index}, against write {write:?}: {decision:?}"));
        self.check_index_is_complete(&asked, &history, &decision);
        (decision, earlier.calls)
    }

    fn carry_out(&mut self, request: usize, action: Action<'_>) {
        self.check_action(request, action);
        match action {
            Action::Begin => {
                let copy = self.begin_call(request);
                self.attach(request, copy, RetryTerms::default());
                self.start_run(request, Goal::Complete);
            }
            Action::Retry(call, terms) => self.retry(request, call, terms),
            Action::ProveCaller => {
                let acceptance = if self.one_in(6) { Acceptance::Unproven } else { Acceptance::Accepted };
                self.cover("caller proven", acceptance == Acceptance::Accepted);
                self.requests[request].probed = Some(acceptance);
                self.requests[request].phase = Phase::Delayed { until: self.within(&[5, 300]) };
            }
            Action::Wait => self.wait(request),
            Action::Verify(call) => self.verify(request, call),
            Action::Refuse(found, call) => self.refuse(request, &found, call),
        }
    }

    fn wait(&mut self, request: usize) {
        let wait_end = self.wait_end(request);
        assert!(self.now < wait_end, "request {request} waits for longer than its client does");
        self.requests[request].phase = Phase::Waiting { next_look: wait_end };
    }

    fn retry(&mut self, request: usize, retried: &PriorCall, terms: RetryTerms) {
        let guard = self.requests[request].guard;
        if !retried.is_in_flight_elsewhere(&self.guards[guard].session) {
            let copy = self.take_over(self.write_of(retried.id), guard);
            self.cover("joined", self.copies[copy].call.open_attempt().is_some());
            return self.attach(request, copy, terms);
        }
        self.requests[request].challenged = vec![retried.id];
        if self.now >= self.wait_end(request) {
            self.cover("waited in vain for another guard", true);
            self.index.note_blocked(retried.id, self.now);
            return self.respond(request, Reply::refusal(GuardResponse::Unknown));
        }
        self.cover("waited for another guard", true);
        self.requests[request].awaited = Some((retried.clone(), terms));
        self.wait(request);
    }

    fn verify(&mut self, request: usize, earlier: &PriorCall) {
        let guard = self.requests[request].guard;
        self.requests[request].verified.push(earlier.id);
        if !earlier.can_be_verified_in(&self.guards[guard].session) {
            return self.match_request(request);
        }
        let write = self.write_of(earlier.id);
        let is_own = self.copies[self.writes[write].latest_copy].guard == guard;
        let copy = self.take_over(write, guard);
        if !is_own {
            self.copies[copy].call.opened = self.guards[guard].moment(earlier.opened);
        }
        if !self.copies[copy].call.has_active_run() {
            self.request_run(copy, request, Goal::Verify);
        }
        self.requests[request].phase = Phase::Verifying { copy };
    }

    fn refuse(&mut self, request: usize, found: &Match, earlier: &PriorCall) {
        let is_challenge = found.response == Response::Challenge;
        if !is_challenge {
            self.index.note_blocked(earlier.id, self.now);
        }
        let reply = Reply { is_challenge, ..Reply::refusal(GuardResponse::Unknown) };
        let held_until = self.requests[request].sent_at + if is_challenge { BATCH_WINDOW } else { Duration::ZERO };
        self.requests[request].phase = Phase::Refused { reply, held_until };
    }

    fn attach(&mut self, index: usize, copy: usize, terms: RetryTerms) {
        let request = &mut self.requests[index];
        let call = &mut self.copies[copy].call;
        call.callers.add(request.caller.clone());
        request.attachment = Some((copy, call.client_requests().len()));
        request.phase = Phase::Attached;
        let (key, waited) = (request.key.as_ref().map(ClientKey::from), self.now.since(request.sent_at));
        self.record(copy, CallEvent::ClientRequested { terms, key, waited });
    }
}
