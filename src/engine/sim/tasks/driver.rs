//! Does what the engine says, in the way that the host does.

use std::mem::discriminant;
use std::time::Duration;

use super::agent::trouble;
use super::{World, id, job_of};
use crate::engine::decide::{Chore, Command};
use crate::engine::*;

const MAX_STEPS: u32 = 2_000;
const MAX_STEPS_AT_ONCE: u32 = 12;
const PATIENCE: Duration = Duration::from_secs(10);

/// Why a request brought no answer.
enum Miss {
    /// The engine wants something else by now.
    Dropped,
    Late,
    Failed(Box<Cause>),
}

impl Miss {
    fn cause(self) -> Option<Box<Cause>> {
        match self {
            Miss::Dropped => None,
            Miss::Late => Some(Cause::passing("no answer came in time")),
            Miss::Failed(cause) => Some(cause),
        }
    }
}

impl World {
    pub(super) fn drive(&mut self) {
        let mut at_once = 0;
        for _ in 0..MAX_STEPS {
            let (Some(command), before) = (self.next(), self.now) else { return };
            match self.rng.u8(..80) {
                0 => self.interrupt(),
                _ => self.obey(command),
            }
            at_once = if self.now == before { at_once + 1 } else { 0 };
            assert!(at_once < MAX_STEPS_AT_ONCE, "the engine spins on {command:?}");
        }
        panic!("the engine never stopped");
    }

    fn obey(&mut self, command: Command) {
        if self.is_verbose {
            println!("{:>12}> {command:?}", self.now.0);
        }
        self.check_command(command);
        match command {
            Command::Prepare => {
                let claims = Claims { key_field: self.rules.contract.is_some(), ..Claims::default() };
                self.record(Fact::Prepared { claims, arguments: None });
            }
            Command::Send { .. } => {
                self.record(Fact::Sending);
                match self.rng.u8(..30) {
                    0 => self.crash(),
                    _ => self.agent.receive(self.call.attempts.len() - 1, self.now),
                }
            }
            Command::Leave { attempt, why } => {
                self.record(Fact::Left { attempt, why });
                self.agent.close(attempt);
                let outcome = Outcome::Lost(Cause::passing("the connection closed with no answer"));
                self.record(Fact::Concluded { attempt, outcome, answer: None });
            }
            Command::Look { purpose, budget } => self.search(purpose, budget.unwrap()),
            Command::Authorize | Command::Relist | Command::Reply { .. } => unreachable!("these are for servers"),
            Command::Tend { task, chore } => {
                let job = job_of(&self.call.tasks()[task]);
                match chore {
                    Chore::Refresh { until } => self.refresh(job, until.unwrap()),
                    Chore::Follow { until } => self.follow(job, until.unwrap()),
                    Chore::Cancel { until } => self.cancel_task(job, until),
                }
            }
            Command::Wait { until } => {
                let until = until.expect("with these rules, every wait has an end");
                assert!(until > self.now, "a wait that is already over would spin");
                self.pass(until, |_| true);
            }
            Command::Stop(why) => {
                self.record(Fact::Stopped(why));
                self.check_at_rest();
            }
            Command::Hold | Command::Approve => unreachable!("nothing needs approval"),
        }
    }

    /// Lets time pass during a request. One that only asks is dropped once the engine wants something else.
    fn spend(&mut self, time: Duration, until: Time, only_asks: bool) -> Result<(), Miss> {
        let wanted = |world: &World| {
            world.next().map(|command| match command {
                Command::Tend { task, chore } => (discriminant(&command), Some((task, discriminant(&chore)))),
                _ => (discriminant(&command), None),
            })
        };
        let (first, was_halting, due) = (wanted(self), self.call.is_halting(), self.now + time);
        let is_needless = |world: &World| wanted(world) != first || world.call.is_halting() != was_halting;
        match self.pass(due.min(until), |world| !world.call.is_driven() || (only_asks && is_needless(world))) {
            false => Err(Miss::Dropped),
            true if due > until => Err(Miss::Late),
            true => Ok(()),
        }
    }

    /// One way of a request, there or back.
    fn travel(&mut self, until: Time, only_asks: bool) -> Result<(), Miss> {
        let is_lost = self.rng.u8(..16) == 0;
        let time = if is_lost && self.rng.bool() { PATIENCE } else { self.some_time(&[2, 20, 300]) };
        self.spend(time, until, only_asks)?;
        if is_lost || !self.agent.is_reachable(self.now) { Err(Miss::Failed(trouble(&mut self.rng))) } else { Ok(()) }
    }

    fn search(&mut self, purpose: Purpose, budget: Duration) {
        let (asked, known) = (self.now, self.call.tasks().len());
        let listed = self.travel(asked + budget, true).map(|()| self.agent.list(self.now));
        let finding = match listed.and_then(|listed| self.travel(asked + budget, true).map(|()| listed)) {
            Err(Miss::Dropped) => return,
            Ok(listed) if self.agent.has_list && listed.len() >= known => {
                for job in &listed {
                    self.agent.jobs[*job].is_known = true;
                    self.record(Fact::Task(id(*job), News::Named { attempt: None }));
                    if self.rng.u8(..60) == 0 {
                        return self.crash();
                    }
                }
                Finding::Effects(listed.len() as u32)
            }
            _ => Finding::Failed("there was no list".into()),
        };
        let took_us = self.now.since(asked).as_micros() as u64;
        self.record(Fact::Looked(Look { purpose, by: None, lookup: Digest::default(), took_us, finding, rival: None }));
    }

    fn get(&mut self, job: usize, until: Time) -> Result<(), Miss> {
        self.travel(until, true)?;
        let (phase, is_forgotten) = (self.agent.jobs[job].phase, self.agent.jobs[job].is_forgotten);
        self.travel(until, true)?;
        match is_forgotten {
            true => self.record(Fact::Task(id(job), News::Forgotten)),
            false => self.hear(job, Some(phase), Piece::ANSWER, true),
        }
        Ok(())
    }

    fn refresh(&mut self, job: usize, until: Time) {
        if let Some(cause) = self.get(job, until).err().and_then(Miss::cause) {
            self.record(Fact::Task(id(job), News::Missed(cause)));
        }
    }

    fn follow(&mut self, job: usize, until: Time) {
        let pause = self.some_time(&[100, 4_000]);
        if let Err(Miss::Failed(cause)) = self.spend(pause, until, true).and_then(|()| self.get(job, until)) {
            self.record(Fact::Task(id(job), News::Missed(cause)));
        }
    }

    fn cancel_task(&mut self, job: usize, until: Time) {
        self.record(Fact::Task(id(job), News::CancelRequested));
        let answer = self.travel(until, false).and_then(|()| {
            let is_open = self.agent.jobs[job].phase.is_open() && !self.agent.jobs[job].is_forgotten;
            self.stint.reached.push(job);
            if is_open {
                self.agent.cancel(job, self.now);
            }
            let phase = self.agent.jobs[job].phase;
            self.travel(until, false)?;
            is_open.then_some(phase).ok_or_else(|| Miss::Failed(Cause::lasting("the agent cannot cancel it")))
        });
        match answer.map_err(Miss::cause) {
            Ok(phase) => self.hear(job, Some(phase), Piece::ANSWER, true),
            Err(Some(cause)) => {
                self.stint.refused.extend((cause.again == Again::Never).then_some(job));
                self.record(Fact::Task(id(job), News::CancelFailed(cause)));
            }
            Err(None) => {}
        }
    }
}
