//! The engine's part in tasks: finding the one whose id was lost, following it, and cancelling it.

use std::time::Duration;

use super::{Command, Step, backoff, is_baseline};
use crate::call::evidence::Sighting;
use crate::call::{Again, Goal, Leave, Outcome, Phase, Purpose, Reading, Stop, Task, Time};

/// How long a request may be out before its task is looked for, and how often that is then asked about.
const IMPATIENCE: Duration = Duration::from_secs(2);
const MAX_IMPATIENCE: Duration = Duration::from_secs(16);
/// The fresh budget for finding a task in order to cancel it, and again for seeing that through.
const GRACE: Duration = Duration::from_secs(3);
const CONFIRMATION_PAUSE: Duration = Duration::from_millis(250);
/// How often to try each of those two. A task may take a moment to be listed.
const MAX_TRIES: usize = 3;
/// How long a task may be out of reach where no `timeout` applies.
const DEFAULT_SILENCE: Duration = Duration::from_secs(60);

/// Something to do about a task. Each is a read or can safely be done twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Ask once where it stands, and record `Heard`, `Forgotten` or `Missed`.
    Refresh { until: Option<Time> },
    /// Listen for as long as it works and is wanted, or until asking is `Missed`.
    Follow { until: Option<Time> },
    /// Record `CancelRequested`, ask the peer, and record `CancelFailed` unless it tells of the task.
    Cancel { until: Time },
}

impl Step<'_> {
    /// What can be done while an attempt says nothing, as behind a proxy that holds its stream back.
    /// If that is nothing yet, it returns when to ask again.
    pub(super) fn look_ahead(&self, attempt: usize) -> Result<Command, Option<Time>> {
        let (now, sent) = (self.now.steady, self.call.attempts[attempt].started.steady);
        let until = self.deadline().into_iter().chain([now + GRACE]).min();
        let mut found = self.numbered().filter(|(_, task)| task.named >= sent);
        let (due, command) = match found.next() {
            Some((_, task)) if task.phase.is_terminal() => (now, Command::Leave { attempt, why: Leave::Overtaken }),
            Some((number, task)) => {
                let due = task.last_contact().map_or(now, |at| at + IMPATIENCE / 2);
                (due, Command::Tend { task: number, chore: Chore::Refresh { until } })
            }
            None => {
                let looks = self.looks_since(sent);
                if !self.call.rules.finds_tasks() || looks.iter().any(|look| look.reading == Reading::Failed) {
                    return Err(None);
                }
                let pause = (IMPATIENCE * (1 << looks.len().min(8))).min(MAX_IMPATIENCE);
                let look = Command::Look { purpose: Purpose::Check, budget: until.map(|until| until.since(now)) };
                (looks.last().map_or(sent, |look| look.answered) + pause, look)
            }
        };
        if due <= now { Ok(command) } else { Err(Some(due)) }
    }

    /// The next step for its tasks, if they need one before anything else is decided.
    pub(super) fn tend(&self) -> Option<Command> {
        let is_cancelled = match self.drive.halt {
            _ if !self.call.rules.finds_tasks() => return None,
            Some((Stop::Cancelled, _)) => true,
            Some(_) => return None,
            None => false,
        };
        let is_over = is_cancelled || (self.is_spent() && self.drive.goal != Goal::Verify);
        if let Some(search) = is_over.then(|| self.search_to_cancel()).flatten() {
            return Some(search);
        }
        // A task that waits for a person costs no budget.
        let is_doomed = |task: &Task| match task.phase {
            Phase::Working => task.is_unwanted || is_over,
            phase => phase.is_open() && (task.is_unwanted || is_cancelled),
        };
        let mut steps = self.numbered().filter(|(_, task)| is_doomed(task)).filter_map(|it| self.cancel(it));
        // Every task is asked before any is waited for.
        let step = steps.clone().find(|step| matches!(step, Command::Tend { chore: Chore::Cancel { .. }, .. }));
        if let Some(step) = step.or(steps.next()) {
            return Some(step);
        }
        if is_over {
            let was_cut_short = self.call.tasks().iter().any(|task| cancel_tries(task) > 0 && !task.is_unwanted);
            return (was_cut_short && !is_cancelled).then_some(Command::Stop(Stop::Budget));
        }
        if self.is_spent() || self.is_forced() {
            return None;
        }
        self.search_once().or_else(|| self.follow()).or_else(|| self.refresh())
    }

    /// A task that nobody can name cannot be cancelled, so it is looked for even on a spent budget.
    fn search_to_cancel(&self) -> Option<Command> {
        let (now, ended) = (self.now.steady, self.call.suspects().next_back()?.end()?.0);
        let looks = self.looks_since(ended);
        let due = match looks.last() {
            _ if self.call.runs().is_exact() || looks.len() >= MAX_TRIES => return None,
            None => now,
            Some(last) if last.reading == Reading::Absent => last.answered + backoff(looks.len()),
            Some(_) => return None,
        };
        Some(self.at(due, Command::Look { purpose: Purpose::Check, budget: Some(GRACE) }))
    }

    /// One search shows a second task for the key, or the task that an error left behind.
    fn search_once(&self) -> Option<Command> {
        let since = match self.attempts().last().and_then(|attempt| attempt.outcome.as_ref()) {
            Some((at, Outcome::Failure(_))) => *at,
            _ if self.drive.goal == Goal::Verify && self.call.runs().min > 0 => self.drive.started,
            _ => return None,
        };
        self.looks_since(since).is_empty().then_some(Command::Look { purpose: Purpose::Check, budget: self.budget })
    }

    fn cancel(&self, (number, task): (usize, &Task)) -> Option<Command> {
        let tend = |chore: Chore| Command::Tend { task: number, chore };
        let Some(cancel) = task.cancel.as_ref().filter(|_| cancel_tries(task) > 0) else {
            return Some(tend(Chore::Cancel { until: self.now.steady + GRACE }));
        };
        let (asked, until) = (cancel.requested, cancel.requested + GRACE);
        let contact = task.last_contact().filter(|at| *at > asked);
        match (cancel.problem.as_ref().map(|problem| problem.again), contact) {
            // A refusal may mean that it has ended meanwhile, and a lost answer that it was cancelled.
            (Some(_), None) => Some(tend(Chore::Refresh { until: Some(self.now.steady + GRACE) })),
            (Some(Again::After(_)), Some(at)) if cancel_tries(task) < MAX_TRIES => {
                let due = at + backoff(cancel_tries(task));
                Some(self.at(due, tend(Chore::Cancel { until: self.now.steady + GRACE })))
            }
            (Some(_), Some(_)) => None,
            (None, _) => {
                let due = contact.unwrap_or(asked) + CONFIRMATION_PAUSE;
                (due.max(self.now.steady) < until).then(|| self.at(due, tend(Chore::Refresh { until: Some(until) })))
            }
        }
    }

    fn follow(&self) -> Option<Command> {
        let own = self.call.tasks().iter().rfind(|task| task.attempt >= Some(self.drive.first_attempt));
        let id = &own.filter(|task| !task.is_unwanted).or(self.call.task())?.id;
        let (number, task) = self.numbered().find(|(_, task)| task.id == *id)?;
        if task.phase != Phase::Working || task.is_unwanted || self.drive.goal == Goal::Verify {
            return None;
        }
        let follow = Command::Tend { task: number, chore: Chore::Follow { until: self.deadline() } };
        let Some((at, cause, count)) = task.miss.as_ref().filter(|miss| miss.0 >= self.drive.started) else {
            return Some(follow);
        };
        let silent_for = at.since(task.heard.unwrap_or(task.named).max(self.drive.started));
        Some(match cause.again {
            Again::After(pause) if silent_for < self.call.rules.timeout.unwrap_or(DEFAULT_SILENCE) => {
                let due = *at + self.jitter(backoff(*count)).max(pause);
                self.at(self.deadline().map_or(due, |deadline| due.min(deadline)), follow)
            }
            _ => Command::Stop(Stop::Doubt),
        })
    }

    /// Asks about each open task that has not been heard of since the last one came to rest.
    fn refresh(&self) -> Option<Command> {
        let rested = self.call.tasks().iter().filter(|task| task.phase != Phase::Working).map(|task| task.since);
        let since = rested.chain([self.drive.started]).max();
        let (task, _) = self.numbered().find(|(_, task)| !task.phase.is_terminal() && task.last_contact() < since)?;
        Some(Command::Tend { task, chore: Chore::Refresh { until: self.deadline() } })
    }

    fn at(&self, due: Time, command: Command) -> Command {
        if due <= self.now.steady { command } else { Command::Wait { until: Some(due) } }
    }

    fn numbered(&self) -> impl Iterator<Item = (usize, &Task)> + Clone {
        self.call.tasks().iter().enumerate()
    }

    fn looks_since(&self, time: Time) -> Vec<&Sighting> {
        self.sightings().iter().filter(|sighting| !is_baseline(sighting) && sighting.asked >= time).collect()
    }
}

/// How often the latest order has asked for a task to be cancelled.
fn cancel_tries(task: &Task) -> usize {
    task.cancel.as_ref().map_or(0, |cancel| cancel.tries)
}
