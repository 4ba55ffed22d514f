//! Does what the engine says, in the way that the runtime does.

use std::mem::discriminant;
use std::time::Duration;

use super::agent::random_cause;
use super::{World, id, job_of};
use crate::engine::decide::{Command, TaskOp};
use crate::engine::*;

const MAX_STEPS: u32 = 2_000;
const MAX_STEPS_AT_ONCE: u32 = 12;
const HANG_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum RequestKind {
    Read,
    Cancel,
}

/// Why a request brought no answer.
enum NoAnswer {
    /// The engine wants something else by now.
    Dropped,
    Late,
    Failed(Box<Cause>),
}

impl NoAnswer {
    fn cause(self) -> Option<Box<Cause>> {
        match self {
            NoAnswer::Dropped => None,
            NoAnswer::Late => Some(Cause::transient("no answer came in time")),
            NoAnswer::Failed(cause) => Some(cause),
        }
    }
}

impl World {
    pub(super) fn drive(&mut self) {
        let mut at_once = 0;
        for _ in 0..MAX_STEPS {
            let Some(command) = self.next() else { return };
            let before = self.now;
            match self.rng.u8(..80) {
                0 => self.interrupt(),
                _ => self.execute(command),
            }
            at_once = if self.now == before { at_once + 1 } else { 0 };
            assert!(at_once < MAX_STEPS_AT_ONCE, "the engine spins on {command:?}");
        }
        panic!("the engine never stopped");
    }

    fn execute(&mut self, command: Command) {
        if self.is_verbose {
            println!("{:>12}> {command:?}", self.now.0);
        }
        self.check_command(command);
        match command {
            Command::Prepare => {
                let claims = Claims { key_field: self.rules.contract.is_some(), ..Claims::default() };
                self.record(CallEvent::Prepared { claims, arguments: None });
            }
            Command::Send { .. } => {
                self.record(CallEvent::Sending);
                match self.rng.u8(..30) {
                    0 => self.crash(),
                    _ => self.peer.receive(self.call.attempts.len() - 1, self.now),
                }
            }
            Command::Abandon { attempt, why } => {
                self.record(CallEvent::Abandoned { attempt, why });
                self.peer.close(attempt);
                let outcome = Outcome::Lost(Cause::transient("the connection closed with no answer"));
                self.record(CallEvent::Concluded { attempt, outcome, answer: None });
            }
            Command::Verify { purpose, budget } => self.search(purpose, budget.unwrap()),
            Command::Authorize | Command::Relist | Command::Reply { .. } => unreachable!("these are for servers"),
            Command::Task { task, op } => {
                let job = job_of(&self.call.tasks()[task]);
                match op {
                    TaskOp::Refresh { until } => self.refresh(job, until.unwrap()),
                    TaskOp::Follow { until } => self.follow(job, until.unwrap()),
                    TaskOp::Cancel { until } => self.cancel_task(job, until),
                }
            }
            Command::Wait { until } => {
                let until = until.expect("with these rules, every wait has an end");
                assert!(until > self.now, "a wait that is already over would spin");
                self.advance_to(until, |_| true);
            }
            Command::Stop(why) => {
                self.record(CallEvent::Stopped(why));
                self.check_idle();
            }
            Command::Hold | Command::Approve => unreachable!("nothing needs approval"),
        }
    }

    /// Lets time pass during a request. A read is dropped once the engine wants something else.
    fn spend(&mut self, time: Duration, until: Time, kind: RequestKind) -> Result<(), NoAnswer> {
        let wanted = |world: &World| {
            world.next().map(|command| match command {
                Command::Task { task, op } => (discriminant(&command), Some((task, discriminant(&op)))),
                _ => (discriminant(&command), None),
            })
        };
        let first = wanted(self);
        let was_halting = self.call.is_halting();
        let due = self.now + time;
        let is_needless = |world: &World| wanted(world) != first || world.call.is_halting() != was_halting;
        let is_dropped =
            |world: &World| !world.call.has_active_run() || (kind == RequestKind::Read && is_needless(world));
        if !self.advance_to(due.min(until), is_dropped) {
            Err(NoAnswer::Dropped)
        } else if due > until {
            Err(NoAnswer::Late)
        } else {
            Ok(())
        }
    }

    /// One way of a request, there or back.
    fn travel(&mut self, until: Time, kind: RequestKind) -> Result<(), NoAnswer> {
        let is_lost = self.rng.u8(..16) == 0;
        let time = if is_lost && self.rng.bool() { HANG_TIME } else { self.some_time(&[2, 20, 300]) };
        self.spend(time, until, kind)?;
        if is_lost || !self.peer.is_reachable(self.now) {
            Err(NoAnswer::Failed(random_cause(&mut self.rng)))
        } else {
            Ok(())
        }
    }

    fn search(&mut self, purpose: VerifyPurpose, budget: Duration) {
        let asked = self.now;
        let known = self.call.tasks().len();
        let listed = self.travel(asked + budget, RequestKind::Read).map(|()| self.peer.list(self.now));
        let finding = match listed.and_then(|listed| self.travel(asked + budget, RequestKind::Read).map(|()| listed)) {
            Err(NoAnswer::Dropped) => return,
            Ok(listed) if self.peer.has_list && listed.len() >= known => {
                for job in &listed {
                    self.peer.jobs[*job].is_known = true;
                    self.record(CallEvent::Task(id(*job), TaskUpdate::Named { attempt: None }));
                    if self.rng.u8(..60) == 0 {
                        return self.crash();
                    }
                }
                EffectCount::Effects(listed.len() as u32)
            }
            _ => EffectCount::Failed("there was no list".into()),
        };
        let took_us = self.now.since(asked).as_micros() as u64;
        self.record(CallEvent::Verified(VerifyRun {
            purpose,
            by: None,
            lookup: Digest::default(),
            took_us,
            finding,
            rival: None,
        }));
    }

    fn get(&mut self, job: usize, until: Time) -> Result<(), NoAnswer> {
        self.travel(until, RequestKind::Read)?;
        let phase = self.peer.jobs[job].phase;
        let is_forgotten = self.peer.jobs[job].is_forgotten;
        self.travel(until, RequestKind::Read)?;
        if is_forgotten {
            self.record(CallEvent::Task(id(job), TaskUpdate::Forgotten));
        } else {
            self.report_task(job, Some(phase), ChunkRef::ANSWER, true);
        }
        Ok(())
    }

    fn refresh(&mut self, job: usize, until: Time) {
        if let Some(cause) = self.get(job, until).err().and_then(NoAnswer::cause) {
            self.record(CallEvent::Task(id(job), TaskUpdate::PollFailed(cause)));
        }
    }

    fn follow(&mut self, job: usize, until: Time) {
        let pause = self.some_time(&[100, 4_000]);
        if let Err(NoAnswer::Failed(cause)) =
            self.spend(pause, until, RequestKind::Read).and_then(|()| self.get(job, until))
        {
            self.record(CallEvent::Task(id(job), TaskUpdate::PollFailed(cause)));
        }
    }

    fn cancel_task(&mut self, job: usize, until: Time) {
        self.record(CallEvent::Task(id(job), TaskUpdate::CancelRequested));
        let answer = self.travel(until, RequestKind::Cancel).and_then(|()| {
            let is_open = self.peer.jobs[job].phase.is_open() && !self.peer.jobs[job].is_forgotten;
            self.run_log.reached.push(job);
            if is_open {
                self.peer.cancel(job, self.now);
            }
            let phase = self.peer.jobs[job].phase;
            self.travel(until, RequestKind::Cancel)?;
            is_open.then_some(phase).ok_or_else(|| NoAnswer::Failed(Cause::permanent("the agent cannot cancel it")))
        });
        match answer.map_err(NoAnswer::cause) {
            Ok(phase) => self.report_task(job, Some(phase), ChunkRef::ANSWER, true),
            Err(Some(cause)) => {
                if cause.retryability == Retryability::Never {
                    self.run_log.refused.push(job);
                }
                self.record(CallEvent::Task(id(job), TaskUpdate::CancelFailed(cause)));
            }
            Err(None) => {}
        }
    }
}
