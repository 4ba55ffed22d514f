//! A driver for the guard and the engine. It does what `tap::guard` and the runtime's call driver do, without I/O.

use std::time::Duration;

use super::invariants::Origin;
use super::{Turn, World};
use crate::engine::decide::{self, Command};
use crate::engine::guard::{self, GuardCommand, GuardResponse, Timeouts};
use crate::engine::retry::{self, History, Policy, PriorCall, SessionFacts};
use crate::engine::sim::peer::{Arrival, Peer, random_duration};
use crate::engine::snapshot;
use crate::engine::tests::blank_call;
use crate::engine::*;

/// The latest copy of a call, with the truth about it.
pub struct Write {
    pub call: Call,
    pub peer: Peer,
    pub operator_due: Option<Time>,
    pub awaits_approval: bool,
    pub is_approved: bool,
    /// How many times it was sent because its block had expired.
    pub forced: u32,
    pub last_sent: Option<Time>,
    /// When its outcome was last given to an intent as that intent's own.
    pub outcome_given_at: Option<Time>,
    /// Whether the present process holds it, and the skew of the one that does.
    is_in_this_process: bool,
    skew: Duration,
    /// Its time in the index of writes.
    indexed_at: Time,
    lookup: Option<Lookup>,
}

struct Lookup {
    purpose: VerifyPurpose,
    asked: Time,
    due: Time,
    count: u32,
}

pub struct Request {
    pub intent: usize,
    pub write: usize,
    pub at: Time,
    /// Whether the guard has yet to answer it or to learn that the client left.
    pub is_open: bool,
    /// Whether the client read its answer within `client_timeout`, and that answer left no doubt.
    pub is_settled: bool,
    pub origin: Origin,
    index: usize,
}

pub enum Step {
    Engine(usize, Command),
    LookupDone(usize),
    Guard(usize, GuardCommand),
}

impl Write {
    fn moment(&self, wall: Time) -> Moment {
        Moment { steady: wall + self.skew, wall }
    }
}

impl World {
    /// What the engine and the guard would do next, and when.
    pub(super) fn steps(&self) -> Vec<(Time, Turn)> {
        let mut steps = Vec::new();
        let mut add = |wait: Option<Option<Time>>, step: Step| {
            let due = wait.map_or(Some(self.now), |until| until.map(|until| until - self.skew));
            assert!(wait.is_none() || due.is_none_or(|due| due > self.now), "a wait that is over would spin");
            steps.extend(due.map(|due| (due, Turn::Guard(step))));
        };
        let mut lookups = Vec::new();
        for (index, write) in self.writes.iter().enumerate() {
            if let Some(lookup) = &write.lookup {
                lookups.push((lookup.due, Turn::Guard(Step::LookupDone(index))));
            } else if let Some(command) = decide::next(&write.call, write.moment(self.now)) {
                let wait = if let Command::Wait { until } = command { Some(until) } else { None };
                add(wait, Step::Engine(index, command));
            }
        }
        let timeouts = Timeouts { budget: self.rules.budget, timeout: self.rules.timeout, retry_wait: None };
        for (index, request) in self.requests.iter().enumerate().filter(|(_, request)| request.is_open) {
            let next = guard::next(&self.writes[request.write].call, request.index, timeouts, self.now + self.skew);
            let next = next.expect("the guard forgot a request");
            add(if let GuardCommand::Wait { until } = next { Some(until) } else { None }, Step::Guard(index, next));
        }
        steps.append(&mut lookups);
        steps
    }

    pub(super) fn take_step(&mut self, step: Step) {
        match step {
            Step::Engine(write, command) => self.execute(write, command),
            Step::LookupDone(write) => self.finish_lookup(write),
            Step::Guard(request, next) => self.execute_guard_command(request, next),
        }
    }

    /// Finds the call that a request is a retry of, or begins one, and returns the request's number.
    pub(super) fn arrive(&mut self, intent: usize) -> usize {
        let fingerprint = self.intents[intent].fingerprint;
        let summarise = |write: &Write| {
            let clock = write.moment(self.now);
            let is_live = write.is_in_this_process;
            PriorCall::of(
                &write.call,
                &SessionFacts { id: "", is_tap: true, is_live, has_client_hung_up: false, clock },
            )
        };
        let calls: Vec<PriorCall> = self.writes.iter().map(summarise).collect();
        let others = self.writes.iter().filter(|other| other.call.request != fingerprint);
        let history = History {
            calls: &calls,
            last_other_write: others.map(|other| other.indexed_at).max(),
            ..History::default()
        };
        let request = retry::Request {
            fingerprints: &[fingerprint],
            shape: None,
            key: None,
            round: None,
            caller: None,
            acceptance: Acceptance::Unproven,
            session: "",
            arrived: self.now,
            is_wait_over: false,
            policy: Policy { can_verify: false, ..Policy::new(CallKind::Tool, "charge", &self.rules, self.claims) },
        };
        let retried = retry::decide(&request, &history).decisive.and_then(|found| Some((found.position, found.retry?)));
        let found = retried.map(|(position, _)| position);
        let mut terms = retried.map(|(_, terms)| terms).unwrap_or_default();
        if terms.on_doubt == guard::OnDoubt::Challenge {
            terms.on_doubt = guard::OnDoubt::Resend;
        }
        if let Some(write) = found {
            self.check_retry(write);
        }
        let write = found.unwrap_or_else(|| self.begin(fingerprint));
        if !self.writes[write].is_in_this_process {
            self.inherit(write);
        }
        self.writes[write].indexed_at = self.now;

        let request_index = self.writes[write].call.client_requests().len();
        let origin = self.origin(intent, write);
        self.cover("joined", self.writes[write].call.open_attempt().is_some());
        self.cover("sent alongside", found.is_none() && self.is_equal_awaited(fingerprint));
        self.requests.push(Request {
            intent,
            write,
            at: self.now,
            is_open: true,
            is_settled: false,
            origin,
            index: request_index,
        });
        self.record(write, CallEvent::ClientRequested { terms, key: None, waited: Duration::ZERO });
        if found.is_none() {
            self.start_run(write, request_index, Goal::Complete);
        }
        self.requests.len() - 1
    }

    fn is_equal_awaited(&self, fingerprint: Digest) -> bool {
        self.intents.iter().any(|intent| intent.fingerprint == fingerprint && intent.awaited.is_some())
    }

    fn begin(&mut self, request: Digest) -> usize {
        let mut call = blank_call(self.rng.u64(..));
        call.request = request;
        call.opened = Moment { steady: self.now + self.skew, wall: self.now };
        let retention = if self.claims.key_argument { self.rules.retention } else { None };
        let mut peer = Peer::new(retention, self.rules.settle);
        // With no `settle`, an answered write is taken to show at once, and so conflicts with no other.
        if self.rules.settle.is_none() {
            peer.lag = Duration::ZERO;
        }
        self.writes.push(Write {
            call,
            peer,
            operator_due: None,
            awaits_approval: false,
            is_approved: false,
            forced: 0,
            last_sent: None,
            outcome_given_at: None,
            is_in_this_process: true,
            skew: self.skew,
            indexed_at: self.now,
            lookup: None,
        });
        self.writes.len() - 1
    }

    fn inherit(&mut self, index: usize) {
        self.log(format_args!("write {index}: inherited"));
        let write = &mut self.writes[index];
        let old = &write.call;
        let history = snapshot::history(&write.call, write.moment(self.now));
        let now = Moment { steady: self.now + self.skew, wall: self.now };
        let mut call = Call::new(old.id, old.target.clone(), old.arguments, old.request, now);
        call.rules = old.rules.clone();
        call.claims = old.claims;
        call.generation = old.generation + 1;
        snapshot::inherit(&mut call, &history, None, now);
        call.opened = call.attempts.first().map_or(now, |first| first.started);
        let old = std::mem::replace(&mut write.call, call);
        write.is_in_this_process = true;
        write.skew = self.skew;
        self.cover(if old.generation == 0 { "inherited" } else { "inherited twice" }, true);
        self.check_inherited(index, &old);
    }

    fn start_run(&mut self, write: usize, request_index: usize, goal: Goal) {
        self.record(
            write,
            CallEvent::RunRequested(RunRequest { goal, approval: Approval::Ask, rules: self.rules.clone() }),
        );
        self.record(write, CallEvent::RunStartedFor { request: request_index });
    }

    fn execute_guard_command(&mut self, request: usize, next: GuardCommand) {
        let Request { write, index: request_index, .. } = self.requests[request];
        match next {
            GuardCommand::Wait { .. } => unreachable!("a wait is never due"),
            GuardCommand::StartRun(goal) => {
                if goal == Goal::Force {
                    self.check_block_expired(write);
                }
                self.start_run(write, request_index, goal);
            }
            GuardCommand::Cancel { attempt, .. } => self.cancel_attempt(write, attempt),
            GuardCommand::Respond(response) => self.respond(request, response),
        }
    }

    fn respond(&mut self, request: usize, response: GuardResponse) {
        let Request { write, index: request_index, .. } = self.requests[request];
        self.requests[request].is_open = false;
        self.record(write, CallEvent::Responded { request: request_index, response });
        self.check_response(write, response);
        if response == GuardResponse::Unknown && self.rng.u8(..3) == 0 {
            self.schedule_operator(write);
        }
        match self.rng.u8(..30) {
            0 => self.crash(),
            1 => {
                self.cover("crash after answering", true);
                self.answer(request, response);
                self.crash();
            }
            luck => {
                self.record(write, CallEvent::Delivered { request: request_index });
                if luck < 5 {
                    return self.cancel_across_answer(request);
                }
                let is_prompt = Some(self.now.since(self.requests[request].at)) <= self.rules.client_timeout;
                self.requests[request].is_settled = is_prompt && response != GuardResponse::Unknown;
                self.answer(request, response);
            }
        }
    }

    /// The guard learns that the client is no longer waiting.
    pub(super) fn leave(&mut self, request: usize, aborts: bool) {
        let Request { write, index: request_index, .. } = self.requests[request];
        self.requests[request].is_open = false;
        self.cover("left during a hold", self.writes[write].call.state() == State::Held);
        self.record(write, CallEvent::ClientLeft { request: request_index, aborts });
        let call = &self.writes[write].call;
        if aborts
            && !call.is_active()
            && let Some(attempt) = call.open_attempt()
        {
            self.cancel_attempt(write, attempt);
        }
    }

    fn execute(&mut self, write: usize, command: Command) {
        match command {
            Command::Prepare => self.record(write, CallEvent::Prepared { claims: self.claims, arguments: None }),
            Command::Hold => {
                self.record(write, CallEvent::Held);
                self.writes[write].awaits_approval = true;
                self.schedule_operator(write);
            }
            Command::Verify { purpose, budget } => {
                let due = self.now
                    + random_duration(&mut self.rng, budget.unwrap_or(Duration::MAX).min(Duration::from_secs(1)));
                self.writes[write].lookup = Some(Lookup { purpose, asked: self.now, due, count: self.count(write) });
            }
            Command::Send { .. } => self.send(write),
            Command::Abandon { attempt, why } => {
                self.record(write, CallEvent::Abandoned { attempt, why });
                if why != AbandonReason::Kept {
                    self.cancel_attempt(write, attempt);
                }
            }
            Command::Stop(why) => self.record(write, CallEvent::Stopped(why)),
            Command::Task { .. } | Command::Reply { .. } | Command::Authorize | Command::Relist => {
                unreachable!("this peer has no tasks, questions, tokens or headers")
            }
            Command::Approve | Command::Wait { .. } => unreachable!("nothing is granted, and a wait is never due"),
        }
    }

    fn send(&mut self, index: usize) {
        self.check_send(index);
        self.record(index, CallEvent::Sending);
        self.writes[index].last_sent = Some(self.now);
        if self.rng.u8(..30) == 0 {
            self.cover("crash before sending", true);
            return self.crash();
        }
        let write = &mut self.writes[index];
        write.peer.receive(&mut self.rng, write.call.attempts.len() - 1, self.now, self.now);
    }

    fn cancel_attempt(&mut self, write: usize, attempt: usize) {
        self.writes[write].peer.close_attempt(&mut self.rng, attempt, self.now);
        self.record(write, CallEvent::CancelRequested { attempt });
    }

    /// The writes whose effects a lookup for this one sees besides its own.
    fn conflicting_writes(&self, index: usize) -> impl Iterator<Item = &Write> {
        let call = &self.writes[index].call;
        let unique = self.rules.verify.as_ref().is_some_and(|spec| spec.unique);
        self.writes
            .iter()
            .filter(move |other| !unique && other.call.request == call.request && other.call.id != call.id)
    }

    fn count(&self, write: usize) -> u32 {
        self.conflicting_writes(write).chain([&self.writes[write]]).map(|counted| counted.peer.visible(self.now)).sum()
    }

    fn finish_lookup(&mut self, write: usize) {
        let Lookup { purpose, asked, count, .. } = self.writes[write].lookup.take().unwrap();
        // The peer may have done its counting at either end of the read.
        let finding = match self.rng.u8(..11) {
            0 => EffectCount::Failed("no answer".into()),
            1..=5 => EffectCount::Effects(count),
            _ => EffectCount::Effects(self.count(write)),
        };
        let lookup = Digest::default();
        let baseline = if purpose == VerifyPurpose::Check { self.writes[write].call.baseline(lookup) } else { None };
        let rival = baseline.map(|baseline| baseline.started - self.skew).and_then(|since| {
            self.conflicting_writes(write)
                .find(|other| other.call.may_show_after(since + other.skew))
                .map(|other| other.call.id)
        });
        self.cover("rival", rival.is_some());
        let took_us = self.now.since(asked).as_micros() as u64;
        self.record(write, CallEvent::Verified(VerifyRun { purpose, by: None, lookup, took_us, finding, rival }));
    }

    pub(super) fn advance_peer(&mut self, write: usize) {
        for arrival in self.writes[write].peer.advance(self.now) {
            let event = match arrival {
                Arrival::Progress(attempt) => CallEvent::Progressed { attempt, fraction: None },
                Arrival::Reply(attempt, outcome) => {
                    self.writes[write].peer.close_attempt(&mut self.rng, attempt, self.now);
                    CallEvent::Concluded { attempt, outcome, answer: None }
                }
            };
            self.record(write, event);
        }
        self.check_runs(write);
    }

    /// The guard's process dies, and the next request reaches a new one with a clock of its own.
    pub(super) fn crash(&mut self) {
        self.log(format_args!("the guard crashes"));
        for index in 0..self.writes.len() {
            let write = &mut self.writes[index];
            if std::mem::take(&mut write.is_in_this_process) {
                write.lookup = None;
                write.peer.disconnect(&mut self.rng, self.now);
                self.record(index, CallEvent::OwnerGone);
            }
        }
        for request in &mut self.requests {
            request.is_open = false;
        }
        self.skew = random_duration(&mut self.rng, Duration::from_secs(3_600));
        self.miss_all();
    }

    pub(super) fn record(&mut self, write: usize, event: CallEvent) {
        self.log(format_args!("write {write}: {event:?}"));
        let moment = self.writes[write].moment(self.now);
        self.writes[write].call.apply(moment, event);
        self.check_runs(write);
    }
}
