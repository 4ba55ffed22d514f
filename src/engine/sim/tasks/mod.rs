//! One send to an A2A peer that answers with tasks, and an operator who comes back to it.
//!
//! What the peer keeps to, because the verdict rests on it:
//!
//! - With `settle`, every task is listed within that time of its message, and none is forgotten
//!   before the caller has its id. A bare success that the caller never sees is in no list, so it
//!   breaks that assumption, and the schedule is then held only to the promises that do not rest on it.
//! - With `at-most-once`, it runs one message for the key.
//! - A message that was repeated on the way leaves no trace on the wire. Its second task counts
//!   towards the upper bound only once there are more tasks known than attempts to explain them.

mod agent;
mod driver;
mod invariants;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::Coverage;
use super::peer::{pick, random_duration};
use crate::engine::tests::blank_call_of;
use crate::engine::{decide, *};
use agent::{A2aPeer, Arrival};
pub use invariants::REQUIRED_COVERAGE;
use invariants::RunLog;

const HOUR: Duration = Duration::from_secs(3_600);

pub struct World {
    rng: Rng,
    is_verbose: bool,
    now: Time,
    rules: Arc<Rules>,
    peer: A2aPeer,
    call: Call,
    run_log: RunLog,
    /// When the operator or a crash next breaks in on the engine.
    interruption: Option<Time>,
    forced: u32,
    /// The most by which the known tasks have outnumbered the attempts.
    proven_duplicates: u32,
    /// How many attempts there were when the operator last said that it ran.
    resolved_as_run: Option<usize>,
    coverage: Coverage,
}

fn id(job: usize) -> TaskId {
    job.to_string().as_str().into()
}

fn job_of(task: &Task) -> usize {
    task.id.as_str().parse().unwrap()
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let mut millis = |choices: &[u64]| Duration::from_millis(pick(&mut rng, choices));
        let budget = millis(&[1, 400, 5_000, 5_000, 30_000]);
        let timeout = millis(&[100, 3_000, 20_000]);
        let settle = millis(&[50, 1_000, 8_000]);
        let honours_key = rng.u8(..6) == 0;
        let rules = Rules {
            contract: honours_key.then_some(Contract::AtMostOnce),
            retention: Some(HOUR * 24),
            budget: Some(budget),
            timeout: Some(timeout),
            attempts: rng.u32(1..5),
            settle: rng.bool().then_some(settle),
            verify: Some(VerifySpec::task_search()),
            ..Rules::default()
        };
        World {
            peer: A2aPeer::new(rng.fork(), rules.settle, honours_key),
            call: blank_call_of(CallKind::Send, rng.u64(..)),
            rng,
            is_verbose,
            now: Time(0),
            rules: Arc::new(rules),
            run_log: RunLog::default(),
            interruption: None,
            forced: 0,
            proven_duplicates: 0,
            resolved_as_run: None,
            coverage: Coverage::new(),
        }
    }

    pub fn run(mut self) -> Coverage {
        if self.is_verbose {
            println!("{:?}", self.rules);
        }
        self.start_run(Goal::Complete);
        self.drive();
        for _ in 0..self.rng.u8(..5) {
            let pause = self.some_time(&[100, 5_000, 100_000]);
            self.advance_to(self.now + pause, |_| false);
            self.operate();
            self.drive();
        }
        self.advance_to(self.now + HOUR, |_| false);
        self.check_idle();
        self.coverage
    }

    fn some_time(&mut self, millis: &[u64]) -> Duration {
        let most = Duration::from_millis(pick(&mut self.rng, millis));
        random_duration(&mut self.rng, most) + Duration::from_micros(1)
    }

    fn operate(&mut self) {
        match self.rng.u8(..10) {
            0 | 1 => self.start_run(Goal::Complete),
            2 | 3 => self.start_run(Goal::Verify),
            4 => self.start_run(Goal::Attach),
            5 | 6 => {
                self.forced += 1;
                self.start_run(Goal::Force);
            }
            7 | 8 => {
                self.start_run(Goal::Verify);
                self.cancel();
            }
            // The operator tells the truth, which takes waiting until no message is on its way.
            _ => {
                if self.peer.is_expecting() {
                    return;
                }
                let ran = self.peer.runs() > 0;
                self.resolved_as_run = ran.then_some(self.call.attempts.len());
                self.record(CallEvent::Resolved { ran });
            }
        }
    }

    fn start_run(&mut self, goal: Goal) {
        self.run_log = RunLog::new(goal, self.now + self.rules.budget.unwrap(), self.call.attempts.len());
        self.interruption = (self.rng.u8(..3) == 0).then(|| self.now + self.some_time(&[300, 5_000, 10_000]));
        if self.rng.u8(..5) == 0 {
            let from = self.now + self.some_time(&[100, 5_000]);
            self.peer.outage = (from, from + self.some_time(&[1_000, 40_000]));
        }
        self.record(CallEvent::RunRequested(RunRequest {
            goal,
            approval: Approval::NobodyToAsk,
            rules: self.rules.clone(),
        }));
    }

    /// The operator cancels one open task, or the whole call.
    fn cancel(&mut self) {
        let open: Vec<usize> = self.call.tasks().iter().filter(|task| task.phase.is_open()).map(job_of).collect();
        match self.rng.choice(open) {
            Some(job) if self.rng.bool() => {
                self.coverage.insert(if self.call.awaited_attempt().is_some() {
                    "one cancelled in silence"
                } else {
                    "one cancelled"
                });
                self.run_log.unwanted.push((job, self.now));
                self.record(CallEvent::Task(id(job), TaskUpdate::Unwanted));
            }
            _ => {
                self.run_log.cancelled.get_or_insert(self.now);
                self.record(CallEvent::Cancelled);
            }
        }
    }

    fn crash(&mut self) {
        self.coverage.insert("crash");
        self.record(CallEvent::OwnerGone);
        for attempt in 0..self.call.attempts.len() {
            self.peer.close(attempt);
        }
        let pause = self.some_time(&[5_000]);
        self.advance_to(self.now + pause, |_| false);
        self.record(CallEvent::Adopted);
    }

    fn interrupt(&mut self) {
        if self.rng.u8(..3) == 0 { self.crash() } else { self.cancel() }
    }

    fn next(&self) -> Option<decide::Command> {
        decide::next(&self.call, Moment { steady: self.now, wall: self.now })
    }

    /// Moves time on to `until` and returns true, unless a new event is reason to `stop` first.
    fn advance_to(&mut self, until: Time, stop: impl Fn(&World) -> bool) -> bool {
        loop {
            let interruption = if self.call.has_active_run() { self.interruption } else { None };
            let Some(at) = self.peer.next_event().into_iter().chain(interruption).min().filter(|at| *at <= until)
            else {
                self.now = self.now.max(until);
                return true;
            };
            self.now = self.now.max(at);
            if interruption == Some(at) {
                self.interruption = None;
                self.interrupt();
            } else if let Some((attempt, arrival)) = self.peer.advance(self.now) {
                self.apply_arrival(attempt, arrival);
            } else {
                self.check();
                continue;
            }
            if stop(self) {
                return false;
            }
        }
    }

    fn apply_arrival(&mut self, attempt: usize, arrival: Arrival) {
        match arrival {
            Arrival::End(outcome) => self.record(CallEvent::Concluded { attempt, outcome, answer: None }),
            Arrival::Opening(job, phase) => {
                // One frame holds all of this, so nothing sees it half applied.
                self.apply(CallEvent::Task(id(job), TaskUpdate::Named { attempt: Some(attempt) }));
                self.apply(CallEvent::Concluded { attempt, outcome: Outcome::Accepted, answer: None });
                self.peer.jobs[job].is_known = true;
                self.report_task(job, Some(phase), attempt as u64, true);
            }
            Arrival::Update(job, phase) => self.report_task(job, phase, attempt as u64, false),
        }
    }

    fn report_task(&mut self, job: usize, phase: Option<TaskPhase>, source: u64, is_whole: bool) {
        let chunk = ChunkRef { message: (RecordRef(0), 0), source, is_whole };
        self.record(CallEvent::Task(id(job), TaskUpdate::Reported { status: phase.map(|phase| (phase, None)), chunk }));
    }

    fn apply(&mut self, event: CallEvent) {
        if self.is_verbose {
            println!("{:>12}  {event:?}", self.now.0);
        }
        self.call.apply(Moment { steady: self.now, wall: self.now }, event);
    }

    fn record(&mut self, event: CallEvent) {
        self.apply(event);
        self.check();
    }
}
