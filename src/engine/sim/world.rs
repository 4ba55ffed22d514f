//! One schedule: a driver for the engine, an operator, and the promises checked after every step.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::Coverage;
use super::peer::{Arrival, Peer, random_duration};
use crate::engine::decide::{self, Command};
use crate::engine::tests::blank_call;
use crate::engine::*;

/// The situations that a full run has to reach.
pub const REQUIRED_COVERAGE: [&str; 16] = [
    "done",
    "failed",
    "not_run",
    "in_doubt",
    "duplicate",
    "maybe_duplicate",
    "orphan",
    "over_budget",
    "late_reply",
    "overlap",
    "found",
    "resent once absent",
    "resent with its key",
    "rival",
    "crash before sending",
    "held",
];
const MAX_STEPS: u32 = 5_000;
const HOUR: Duration = Duration::from_secs(3_600);

pub struct World {
    rng: Rng,
    is_verbose: bool,
    now: Moment,
    rules: Arc<Rules>,
    claims: Claims,
    peer: Peer,
    call: Call,
    /// Effects that the lookup also sees: older ones, and those of a conflicting call, with when each shows.
    others: Vec<Time>,
    forced: u32,
    approved: bool,
    /// When the current engine run's budget runs out, kept apart from the engine's own arithmetic.
    deadline: Time,
    coverage: Coverage,
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let mut millis = |choices: &[u64]| Duration::from_millis(choices[rng.usize(..choices.len())]);
        let budget = millis(&[1, 400, 5_000, 60_000]);
        let timeout = millis(&[100, 1_000, 10_000]);
        let settle = millis(&[50, 1_000, 8_000]);
        let retention = millis(&[300, 5_000, 600_000]);
        let contracts = [None, None, Some(Contract::Unsafe), Some(Contract::AtMostOnce), Some(Contract::Read)];
        let rules = Rules {
            contract: contracts[rng.usize(..contracts.len())],
            hints: [HintPolicy::Ignore, HintPolicy::Classify, HintPolicy::Classify, HintPolicy::Trust][rng.usize(..4)],
            approve: if rng.u8(..5) == 0 { ApprovalPolicy::Always } else { ApprovalPolicy::Never },
            approval_timeout: Some(Duration::from_secs(60)),
            budget: Some(budget),
            timeout: Some(timeout),
            attempts: rng.u32(1..6),
            settle: (rng.u8(..3) > 0).then_some(settle),
            retention: rng.bool().then_some(retention),
            key_header: false,
            verify: (rng.u8(..4) > 0).then(|| VerifySpec {
                tool: "lookup".into(),
                unique: rng.bool(),
                finds_tasks: false,
                proves_only_ran: rng.u8(..4) == 0,
                on_error: [OnError::BeforeRetry, OnError::BeforeRetry, OnError::AtOnce, OnError::Never][rng.usize(..4)],
            }),
            ..Rules::default()
        };
        // The peer's claims are drawn apart from its behaviour, so they are often lies.
        let claims = Claims {
            read_only: rng.u8(..4) == 0,
            idempotent: rng.bool(),
            key_argument: rng.bool(),
            ..Claims::default()
        };
        let honours_key = claims.key_argument && (rules.contract == Some(Contract::AtMostOnce) || rng.bool());
        let peer = Peer::new(honours_key.then(|| rules.retention.unwrap_or(budget)), rules.settle);
        let others = vec![Time(0); rng.usize(..3)];
        World {
            call: blank_call(rng.u64(..)),
            rng,
            is_verbose,
            now: Moment::default(),
            rules: Arc::new(rules),
            claims,
            peer,
            others,
            forced: 0,
            approved: false,
            deadline: Time(0),
            coverage: Coverage::new(),
        }
    }

    pub fn run(mut self) -> Coverage {
        if self.is_verbose {
            println!("{:?}\n{:?}", self.rules, self.claims);
        }
        self.drive(Goal::Complete);
        for _ in 0..self.rng.u8(..5) {
            let pause = [Duration::from_millis(100), Duration::from_secs(10), HOUR][self.rng.usize(..3)];
            self.pause(pause);
            self.operate();
        }
        self.advance_to(self.now.steady + HOUR, false);
        self.coverage.insert(self.call.state().name());
        assert!(self.call.explain().ends_with('.'));
        self.coverage
    }

    fn operate(&mut self) {
        match self.rng.u8(..6) {
            0 | 1 => self.drive(Goal::Complete),
            2 => self.drive(Goal::Verify),
            3 => {
                self.forced += 1;
                self.drive(Goal::Force);
            }
            // The operator tells the truth, which takes waiting until nothing is under way.
            4 if !self.peer.is_busy() => self.record(CallEvent::Resolved { ran: self.peer.effects() > 0 }),
            // The machine sleeps: only the wall clock moves.
            _ => self.now.wall = self.now.wall + random_duration(&mut self.rng, HOUR),
        }
    }

    fn drive(&mut self, goal: Goal) {
        let approval = [Approval::Ask, Approval::Ask, Approval::Granted, Approval::NobodyToAsk][self.rng.usize(..4)];
        self.deadline = self.now.steady + self.rules.budget.unwrap();
        self.record(CallEvent::RunRequested(RunRequest { goal, approval, rules: self.rules.clone() }));
        let attempts_before = self.call.attempts.len();
        for _ in 0..MAX_STEPS {
            let Some(command) = decide::next(&self.call, self.now) else {
                assert!(self.call.attempts.len() - attempts_before <= self.rules.attempts as usize, "over the cap");
                assert!(goal != Goal::Verify || self.call.attempts.len() == attempts_before, "verify sent the call");
                return;
            };
            match self.rng.u8(..60) {
                0 => self.crash(),
                1 => self.record(CallEvent::Cancelled),
                _ => self.execute(command),
            }
        }
        panic!("the engine never stopped");
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Prepare if self.rng.u8(..10) == 0 => {
                self.record(CallEvent::Sending);
                let attempt = self.call.attempts.len() - 1;
                let outcome = Outcome::NotSent(Cause::transient("refused"));
                self.record(CallEvent::Concluded { attempt, outcome, answer: None });
            }
            Command::Prepare => {
                self.pause(Duration::from_millis(50));
                self.record(CallEvent::Prepared { claims: self.claims, arguments: None });
            }
            Command::Hold => self.hold(),
            Command::Approve => self.approve(),
            Command::Verify { purpose, budget } => self.verify(purpose, budget.unwrap()),
            Command::Send { budget } => self.send(budget.unwrap()),
            Command::Abandon { attempt, why } => {
                self.record(CallEvent::Abandoned { attempt, why });
                if self.rng.u8(..20) == 0 {
                    return self.crash();
                }
                self.peer.close_attempt(&mut self.rng, attempt, self.now.steady);
                self.record(CallEvent::CancelRequested { attempt });
            }
            Command::Wait { until } => {
                let until = until.expect("with these rules, every wait has an end");
                assert!(until > self.now.steady, "a wait that is already over would spin");
                self.advance_to(until, true);
            }
            Command::Stop(why) => self.record(CallEvent::Stopped(why)),
            Command::Task { .. } | Command::Reply { .. } | Command::Authorize | Command::Relist => {
                unreachable!("this peer has no tasks, questions, tokens or headers")
            }
        }
    }

    fn hold(&mut self) {
        self.coverage.insert("held");
        self.record(CallEvent::Held);
        let asked = self.now.steady;
        self.pause(Duration::from_secs(50));
        self.deadline = self.deadline + self.now.steady.since(asked);
        match self.rng.u8(..5) {
            0 => self.record(CallEvent::Denied { reason: None }),
            1 => {}
            _ => self.approve(),
        }
    }

    fn approve(&mut self) {
        self.approved = true;
        self.record(CallEvent::Approved { edit: None });
    }

    fn send(&mut self, budget: Duration) {
        assert!(budget >= Duration::from_millis(1), "an attempt started on a spent budget");
        assert_eq!(self.now.steady + budget, self.deadline, "the budget carried is not what is left");
        assert!(self.approved || self.rules.approve == ApprovalPolicy::Never, "sent without approval");
        let runs = self.call.runs();
        if self.forced == 0 && runs.max == 0 && self.call.basis().verification {
            self.coverage.insert("resent once absent");
        } else if self.forced == 0 && runs.max > 0 && self.rules.contract == Some(Contract::AtMostOnce) {
            self.coverage.insert("resent with its key");
        }
        self.record(CallEvent::Sending);
        if self.rng.u8(..25) == 0 {
            self.coverage.insert("crash before sending");
            return self.crash();
        }
        self.peer.receive(&mut self.rng, self.call.attempts.len() - 1, self.now.steady, self.now.wall);
    }

    fn verify(&mut self, purpose: VerifyPurpose, budget: Duration) {
        let asked = self.now.steady;
        let each_way = budget.min(Duration::from_millis(600)) / 2;
        if self.rng.u8(..12) == 0 {
            self.others.push(asked + random_duration(&mut self.rng, Duration::from_secs(1)));
        }
        self.pause(each_way);
        let unique = self.rules.verify.as_ref().unwrap().unique;
        let others = self.others.iter().filter(|shows| !unique && **shows <= self.now.steady).count() as u32;
        let count = self.peer.visible(self.now.steady) + others;
        self.pause(each_way);
        let finding = match self.rng.u8(..10) {
            0 => EffectCount::Failed("no answer".into()),
            _ => EffectCount::Effects(count),
        };
        let lookup = Digest::default();
        let baseline = if purpose == VerifyPurpose::Check { self.call.baseline(lookup) } else { None };
        let has_conflict = baseline
            .is_some_and(|baseline| self.others.iter().any(|shows| *shows > Time(0) && *shows >= baseline.started));
        let rival = has_conflict.then(|| CallId::from_bits(0));
        let took_us = self.now.steady.since(asked).as_micros() as u64;
        self.record(CallEvent::Verified(VerifyRun { purpose, by: None, lookup, took_us, finding, rival }));
        match self.call.verifications().last().unwrap().verdict {
            VerifyVerdict::Found { .. } => self.coverage.insert("found"),
            VerifyVerdict::Conflict(_) => self.coverage.insert("rival"),
            _ => false,
        };
    }

    /// The process dies some time after its last record, and another takes over some time later.
    fn crash(&mut self) {
        self.record(CallEvent::OwnerGone);
        let unseen = self.now.steady + random_duration(&mut self.rng, Duration::from_secs(5));
        while let Some(at) = self.peer.next_event().filter(|at| *at <= unseen) {
            self.jump(at);
            self.peer.advance(self.now.steady);
        }
        self.jump(unseen);
        self.peer.disconnect(&mut self.rng, unseen);
        self.pause(Duration::from_secs(2));
        self.record(CallEvent::Adopted);
    }

    fn pause(&mut self, most: Duration) {
        let until = self.now.steady + random_duration(&mut self.rng, most) + Duration::from_micros(1);
        self.advance_to(until, false);
    }

    /// Moves time on to `until`, or only to the first arrival if someone `is_listening`.
    fn advance_to(&mut self, until: Time, is_listening: bool) {
        while let Some(at) = self.peer.next_event().filter(|at| *at <= until) {
            self.jump(at);
            let arrivals = self.peer.advance(self.now.steady);
            self.check();
            let has_arrived = !arrivals.is_empty();
            for arrival in arrivals {
                let event = match arrival {
                    Arrival::Progress(attempt) => CallEvent::Progressed { attempt, fraction: None },
                    Arrival::Reply(attempt, outcome) => {
                        self.peer.close_attempt(&mut self.rng, attempt, self.now.steady);
                        CallEvent::Concluded { attempt, outcome, answer: None }
                    }
                };
                self.record(event);
            }
            if is_listening && has_arrived {
                return;
            }
        }
        self.jump(until);
    }

    fn jump(&mut self, to: Time) {
        let step = to.since(self.now.steady);
        self.now = Moment { steady: self.now.steady + step, wall: self.now.wall + step };
    }

    fn record(&mut self, event: CallEvent) {
        if self.is_verbose {
            println!("{:>12}  {event:?}", self.now.steady.0);
        }
        self.call.apply(self.now, event);
        self.check();
    }

    fn check(&mut self) {
        let runs = self.call.runs();
        let truth = self.peer.effects();
        assert!((runs.min..=runs.max).contains(&truth), "it ran {truth} times, and the verdict says {runs}");
        let may_repeat = match self.rules.contract {
            Some(contract) => contract == Contract::Read,
            None => self.rules.hints == HintPolicy::Trust,
        };
        assert!(may_repeat || truth <= 1 + self.forced, "a write ran {truth} times, forced {} times", self.forced);
        self.coverage.extend(self.call.flags().map(Flag::name));
    }
}
