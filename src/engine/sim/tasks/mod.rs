//! One send to an agent that answers with tasks, and an operator who comes back to it.
//!
//! What the agent keeps to, because the verdict rests on it:
//!
//! - With `settle`, every task is listed within that time of its message, and none is forgotten
//!   before the caller has its id. A bare success that the caller never sees is in no list, so it
//!   breaks that word, and the schedule is then held only to the promises that do not rest on it.
//! - With `at-most-once`, it runs one message for the key.
//! - A message that was repeated on the way leaves no trace on the wire. Its second task counts
//!   towards the upper bound only once there are more tasks known than attempts to explain them.

mod agent;
mod driver;
mod invariants;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::Marks;
use super::peer::{pick, span};
use crate::engine::tests::blank_call;
use crate::engine::{decide, *};
use agent::{Agent, Arrival};
pub use invariants::MARKS;
use invariants::Stint;

const HOUR: Duration = Duration::from_secs(3_600);

pub struct World {
    rng: Rng,
    is_verbose: bool,
    now: Time,
    rules: Arc<Rules>,
    agent: Agent,
    call: Call,
    stint: Stint,
    /// When the operator or a crash next breaks in on the engine.
    interruption: Option<Time>,
    forced: u32,
    /// The most by which the known tasks have outnumbered the attempts.
    proven_twins: u32,
    /// How many attempts there were when the operator last said that it ran.
    vouched: Option<usize>,
    marks: Marks,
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
        let (budget, timeout) = (millis(&[1, 400, 5_000, 5_000, 30_000]), millis(&[100, 3_000, 20_000]));
        let settle = millis(&[50, 1_000, 8_000]);
        let honours_key = rng.u8(..6) == 0;
        let rules = Rules {
            contract: honours_key.then_some(Contract::AtMostOnce),
            retention: Some(HOUR * 24),
            budget: Some(budget),
            timeout: Some(timeout),
            attempts: rng.u32(1..5),
            settle: rng.bool().then_some(settle),
            verify: Some(Proof::of_tasks()),
            ..Rules::default()
        };
        World {
            agent: Agent::new(rng.fork(), rules.settle, honours_key),
            call: blank_call(rng.u64(..)),
            rng,
            is_verbose,
            now: Time(0),
            rules: Arc::new(rules),
            stint: Stint::default(),
            interruption: None,
            forced: 0,
            proven_twins: 0,
            vouched: None,
            marks: Marks::new(),
        }
    }

    pub fn run(mut self) -> Marks {
        if self.is_verbose {
            println!("{:?}", self.rules);
        }
        self.order(Goal::Complete);
        self.drive();
        for _ in 0..self.rng.u8(..5) {
            let pause = self.some_time(&[100, 5_000, 100_000]);
            self.pass(self.now + pause, |_| false);
            self.operate();
            self.drive();
        }
        self.pass(self.now + HOUR, |_| false);
        self.check_at_rest();
        self.marks
    }

    fn some_time(&mut self, millis: &[u64]) -> Duration {
        let most = Duration::from_millis(pick(&mut self.rng, millis));
        span(&mut self.rng, most) + Duration::from_micros(1)
    }

    fn operate(&mut self) {
        match self.rng.u8(..10) {
            0 | 1 => self.order(Goal::Complete),
            2 | 3 => self.order(Goal::Verify),
            4 => self.order(Goal::Attach),
            5 | 6 => {
                self.forced += 1;
                self.order(Goal::Force);
            }
            7 | 8 => {
                self.order(Goal::Verify);
                self.cancel();
            }
            // The operator tells the truth, which takes waiting until no message is on its way.
            _ if !self.agent.is_expecting() => {
                let ran = self.agent.runs() > 0;
                self.vouched = ran.then_some(self.call.attempts.len());
                self.record(Fact::Resolved { ran });
            }
            _ => {}
        }
    }

    fn order(&mut self, goal: Goal) {
        self.stint = Stint::new(goal, self.now + self.rules.budget.unwrap(), self.call.attempts.len());
        self.interruption = (self.rng.u8(..3) == 0).then(|| self.now + self.some_time(&[300, 5_000, 10_000]));
        if self.rng.u8(..5) == 0 {
            let from = self.now + self.some_time(&[100, 5_000]);
            self.agent.outage = (from, from + self.some_time(&[1_000, 40_000]));
        }
        self.record(Fact::Ordered(Order { goal, approval: Approval::NobodyToAsk, rules: self.rules.clone() }));
    }

    /// The operator cancels one open task, or the whole call.
    fn cancel(&mut self) {
        let open: Vec<usize> = self.call.tasks().iter().filter(|task| task.phase.is_open()).map(job_of).collect();
        match self.rng.choice(open).filter(|_| self.rng.bool()) {
            Some(job) => {
                self.marks.insert(if self.call.awaited().is_some() {
                    "one cancelled in silence"
                } else {
                    "one cancelled"
                });
                self.stint.unwanted.push((job, self.now));
                self.record(Fact::Task(id(job), News::Unwanted));
            }
            None => {
                self.stint.cancelled.get_or_insert(self.now);
                self.record(Fact::Cancelled);
            }
        }
    }

    fn crash(&mut self) {
        self.marks.insert("crash");
        self.record(Fact::OwnerGone);
        (0..self.call.attempts.len()).for_each(|attempt| self.agent.close(attempt));
        let pause = self.some_time(&[5_000]);
        self.pass(self.now + pause, |_| false);
        self.record(Fact::Adopted);
    }

    fn interrupt(&mut self) {
        if self.rng.u8(..3) == 0 { self.crash() } else { self.cancel() }
    }

    fn next(&self) -> Option<decide::Command> {
        decide::next(&self.call, Moment { steady: self.now, wall: self.now })
    }

    /// Moves time on to `until` and returns true, unless a new fact is reason to `stop` first.
    fn pass(&mut self, until: Time, stop: impl Fn(&World) -> bool) -> bool {
        loop {
            let interruption = self.interruption.filter(|_| self.call.is_driven());
            let Some(at) = self.agent.next_event().into_iter().chain(interruption).min().filter(|at| *at <= until)
            else {
                self.now = self.now.max(until);
                return true;
            };
            self.now = self.now.max(at);
            if interruption == Some(at) {
                self.interruption = None;
                self.interrupt();
            } else if let Some((attempt, arrival)) = self.agent.advance(self.now) {
                self.take_in(attempt, arrival);
            } else {
                self.check();
                continue;
            }
            if stop(self) {
                return false;
            }
        }
    }

    fn take_in(&mut self, attempt: usize, arrival: Arrival) {
        match arrival {
            Arrival::End(outcome) => self.record(Fact::Concluded { attempt, outcome, answer: None }),
            Arrival::Opening(job, phase) => {
                // One frame holds all of this, so nothing sees it half folded.
                self.apply(Fact::Task(id(job), News::Named { attempt: Some(attempt) }));
                self.apply(Fact::Concluded { attempt, outcome: Outcome::Accepted, answer: None });
                self.agent.jobs[job].is_known = true;
                self.hear(job, Some(phase), attempt as u64, true);
            }
            Arrival::Update(job, phase) => self.hear(job, phase, attempt as u64, false),
        }
    }

    fn hear(&mut self, job: usize, phase: Option<Phase>, source: u64, is_whole: bool) {
        let piece = Piece { reply: (Body(0), 0), source, is_whole };
        self.record(Fact::Task(id(job), News::Heard { status: phase.map(|phase| (phase, None)), piece }));
    }

    fn apply(&mut self, fact: Fact) {
        if self.is_verbose {
            println!("{:>12}  {fact:?}", self.now.0);
        }
        self.call.apply(Moment { steady: self.now, wall: self.now }, fact);
    }

    fn record(&mut self, fact: Fact) {
        self.apply(fact);
        self.check();
    }
}
