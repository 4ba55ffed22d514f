//! The engine's part in tasks: finding the one whose id was lost, following it, and cancelling it.

use std::time::Duration;

use super::{Command, Decider, MIN_BUDGET, backoff, is_baseline};
use crate::engine::call::evidence::VerifyRecord;
use crate::engine::guard::ClientRequest;
use crate::engine::{
    AbandonReason, Goal, Outcome, Retryability, StopReason, Task, TaskPhase, Time, VerifyPurpose, VerifyVerdict,
};

/// How long a request may be out before its task is looked for, and how often that is then asked about.
const TASK_SEARCH_DELAY: Duration = Duration::from_secs(2);
const MAX_TASK_SEARCH_DELAY: Duration = Duration::from_secs(16);
/// The fresh budget for finding a task in order to cancel it, and again for seeing that through.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
const CONFIRMATION_PAUSE: Duration = Duration::from_millis(250);
/// How often to try each of those two. A task may take a moment to be listed.
const MAX_TRIES: usize = 3;
/// How long a task may be out of reach where no `timeout` applies.
const DEFAULT_UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Something to do about a task. Each is a read or can safely be done twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskOp {
    /// Ask once where it stands, and record `Heard`, `Forgotten` or `Missed`.
    Refresh { until: Option<Time> },
    /// Listen for as long as it works and is wanted, or until asking is `Missed`.
    Follow { until: Option<Time> },
    /// Record `CancelRequested`, ask the peer, and record `CancelFailed` unless it tells of the task.
    Cancel { until: Time },
}

impl Decider<'_> {
    /// What can be done while an attempt says nothing, as behind a proxy that holds its stream back.
    pub(super) fn silent_attempt_step(&self, attempt: usize) -> Option<Command> {
        let (now, sent) = (self.now.steady, self.call.attempts[attempt].started.steady);
        if let Some(step) = most_urgent(self.cancellations(false)) {
            return Some(step);
        }
        let until = self.within_budget(now + CANCEL_GRACE);
        let found = || self.indexed_tasks().filter(|(_, task)| task.named_at >= sent);
        if let Some((number, task)) = found().next().filter(|(_, task)| !task.phase.is_terminal()) {
            let due = task.last_contact().map_or(now, |at| at + TASK_SEARCH_DELAY / 2);
            return Some(
                self.when_due(due, Command::Task { task: number, op: TaskOp::Refresh { until: Some(until) } }),
            );
        }
        // While the count is open, the task that has ended may be an earlier attempt's.
        if found().next().is_some() && self.call.runs().is_exact() {
            return Some(Command::Abandon { attempt, why: AbandonReason::Overtaken });
        }
        let looks = self.checks_since(sent);
        if !self.call.rules.finds_tasks() || looks.iter().any(|look| look.verdict == VerifyVerdict::Failed) {
            return None;
        }
        let pause = (TASK_SEARCH_DELAY * (1 << looks.len().min(8))).min(MAX_TASK_SEARCH_DELAY);
        Some(self.when_due(looks.last().map_or(sent, |look| look.finished) + pause, search(Some(until.since(now)))))
    }

    /// The next step for its tasks, if they need one before anything else is decided.
    pub(super) fn task_step(&self) -> Option<Command> {
        // A guarded agent follows a tool call's task by itself.
        let is_deferred =
            !self.call.tasks().is_empty() && !self.call.client_requests().iter().any(ClientRequest::is_open);
        if !(self.call.rules.finds_tasks() || is_deferred)
            || self.run.halt.is_some_and(|(why, _)| why != StopReason::Cancelled)
        {
            return None;
        }
        let Some(since) = self.stopping_since() else {
            let may_ask = !self.is_budget_spent() && !self.is_forced();
            let ask = || self.search_once().or_else(|| self.follow()).or_else(|| self.refresh());
            return most_urgent(self.cancellations(false)).or_else(|| may_ask.then(ask)?);
        };
        most_urgent(self.cancellations(true).chain(self.search_to_cancel(since))).or_else(|| {
            let was_cut_short = self.call.tasks().iter().any(|task| cancel_tries(task) > 0 && !task.is_unwanted);
            (was_cut_short && self.run.cancelled.is_none()).then_some(Command::Stop(StopReason::Budget))
        })
    }

    /// Since when all of its work is to be stopped. A mere verification stops nothing, however long it takes.
    fn stopping_since(&self) -> Option<Time> {
        let spent =
            self.call.budget_end(self.now.steady).filter(|_| self.is_budget_spent() && self.run.goal != Goal::Verify);
        self.run.cancelled.or(spent.map(|end| end - MIN_BUDGET))
    }

    /// The next step for each task that is to be cancelled.
    fn cancellations(&self, is_over: bool) -> impl Iterator<Item = Command> {
        // A task that waits for a person costs no budget.
        let is_doomed = move |task: &Task| {
            task.is_unwanted || self.run.cancelled.is_some() || (is_over && task.phase == TaskPhase::Working)
        };
        self.indexed_tasks()
            .filter(move |(_, task)| task.phase.is_open() && is_doomed(task))
            .filter_map(|it| self.cancel(it))
    }

    /// A task that nobody can name cannot be cancelled, so it is looked for even on a spent budget.
    fn search_to_cancel(&self, since: Time) -> Option<Command> {
        let (ended, _) = self.call.attempts.iter().rfind(|attempt| !attempt.never_ran())?.end()?;
        let looks = self.checks_since(ended.max(since));
        let has_failed = looks.last().is_some_and(|last| last.verdict == VerifyVerdict::Failed);
        if !self.call.rules.finds_tasks() || self.call.runs().is_exact() || has_failed || looks.len() >= MAX_TRIES {
            return None;
        }
        let due = looks.last().map_or(self.now.steady, |last| last.finished + backoff(looks.len()));
        Some(self.when_due(due, search(Some(CANCEL_GRACE))))
    }

    /// One search shows a second task for the key, or the task that an error left behind.
    fn search_once(&self) -> Option<Command> {
        let since = match self.attempts().last().and_then(|attempt| attempt.outcome.as_ref()) {
            _ if !self.call.rules.finds_tasks() => return None,
            Some((at, Outcome::Failure(_))) => *at,
            _ if self.run.goal == Goal::Verify && self.call.runs().min > 0 => self.run.started,
            _ => return None,
        };
        self.checks_since(since).is_empty().then_some(search(self.budget))
    }

    fn cancel(&self, (number, task): (usize, &Task)) -> Option<Command> {
        let (now, tend) = (self.now.steady, |chore: TaskOp| Command::Task { task: number, op: chore });
        let request = tend(TaskOp::Cancel { until: now + CANCEL_GRACE });
        let Some(cancel) = task.cancel.as_ref().filter(|cancel| cancel.tries > 0) else { return Some(request) };
        let Some((failed, problem)) = cancel.failed.zip(cancel.problem.as_ref()) else {
            let until = cancel.requested + CANCEL_GRACE;
            let due = task.last_contact().unwrap_or(cancel.requested).max(cancel.requested) + CONFIRMATION_PAUSE;
            return (due.max(now) < until).then(|| self.when_due(due, tend(TaskOp::Refresh { until: Some(until) })));
        };
        match problem.retryability {
            // A refusal may mean that it has ended meanwhile, and a lost answer that it was cancelled.
            _ if task.last_contact() < Some(failed) => Some(tend(TaskOp::Refresh { until: Some(now + CANCEL_GRACE) })),
            Retryability::After(pause) if cancel.tries < MAX_TRIES && pause <= CANCEL_GRACE => {
                Some(self.when_due(failed + backoff(cancel.tries).max(pause), request))
            }
            _ => None,
        }
    }

    fn follow(&self) -> Option<Command> {
        let own = self.call.tasks().iter().rfind(|task| task.attempt >= Some(self.run.first_attempt));
        let id = &own.filter(|task| !task.is_unwanted).or(self.call.deferred_task()).or(self.call.task())?.id;
        let (number, task) = self.indexed_tasks().find(|(_, task)| task.id == *id)?;
        let is_patient = self.run.goal != Goal::Verify;
        let has_more = match task.phase {
            TaskPhase::Working => is_patient,
            _ if !self.call.is_deferred_to(task) => false,
            // Its question has yet to be fetched, or has been answered.
            TaskPhase::InputRequired => is_patient && self.call.questions().iter().all(|it| it.closed.is_some()),
            // Its result or its status has yet to be fetched.
            phase => matches!(phase, TaskPhase::Completed | TaskPhase::Failed | TaskPhase::Ended),
        };
        if !has_more || task.is_unwanted {
            return None;
        }
        let follow = Command::Task { task: number, op: TaskOp::Follow { until: self.deadline() } };
        let Some((at, cause, count)) = task.poll_failure.as_ref().filter(|miss| miss.0 >= self.run.started) else {
            return Some(follow);
        };
        let awaited_since = self.run.answered.unwrap_or(self.run.started);
        let silent_for = at.since(task.last_update.unwrap_or(task.named_at).max(awaited_since));
        Some(match cause.retryability {
            Retryability::After(pause)
                if silent_for < self.call.rules.timeout.unwrap_or(DEFAULT_UNREACHABLE_TIMEOUT) =>
            {
                self.when_due(self.within_budget(*at + self.jitter(backoff(*count)).max(pause)), follow)
            }
            _ => Command::Stop(StopReason::Doubt),
        })
    }

    /// Asks about each open task that has not been heard of since the last one came to rest.
    fn refresh(&self) -> Option<Command> {
        let rested = self.call.tasks().iter().filter(|task| task.phase != TaskPhase::Working).map(|task| task.since);
        let since = rested.chain([self.run.started]).max();
        let (task, _) =
            self.indexed_tasks().find(|(_, task)| !task.phase.is_terminal() && task.last_contact() < since)?;
        Some(Command::Task { task, op: TaskOp::Refresh { until: self.deadline() } })
    }

    fn when_due(&self, due: Time, command: Command) -> Command {
        if due <= self.now.steady { command } else { Command::Wait { until: Some(due) } }
    }

    fn within_budget(&self, time: Time) -> Time {
        self.deadline().map_or(time, |deadline| deadline.min(time))
    }

    fn indexed_tasks(&self) -> impl Iterator<Item = (usize, &Task)> {
        self.call.tasks().iter().enumerate()
    }

    fn checks_since(&self, time: Time) -> Vec<&VerifyRecord> {
        self.verifications().iter().filter(|sighting| !is_baseline(sighting) && sighting.started >= time).collect()
    }
}

fn search(budget: Option<Duration>) -> Command {
    Command::Verify { purpose: VerifyPurpose::Check, budget }
}

/// Every task is told to stop, and every lost one is looked for, before any is waited for.
fn most_urgent(steps: impl Iterator<Item = Command>) -> Option<Command> {
    steps.min_by_key(|step| match step {
        Command::Task { op: TaskOp::Cancel { .. }, .. } => (0, None),
        Command::Verify { .. } => (1, None),
        Command::Wait { until } => (3, *until),
        _ => (2, None),
    })
}

/// How often the latest order has asked for a task to be cancelled.
fn cancel_tries(task: &Task) -> usize {
    task.cancel.as_ref().map_or(0, |cancel| cancel.tries)
}
