//! The engine's part in tasks: finding the one whose id was lost, following it, and cancelling it.

use std::time::Duration;

use super::{Command, Decider, MIN_BUDGET, backoff};

use crate::engine::guard::ClientRequest;
use crate::engine::{
    AbandonReason, Goal, Outcome, Retryability, StopReason, Task, TaskPhase, Time, VerifyPurpose, VerifyVerdict,
};

/// How long a request may be in flight before its task is searched for. Once found, the task is polled twice as often.
const TASK_SEARCH_DELAY: Duration = Duration::from_secs(2);
const MAX_TASK_SEARCH_DELAY: Duration = Duration::from_secs(16);
/// The fresh budget for finding a task in order to cancel it, and again for confirming the cancellation.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
const CONFIRMATION_PAUSE: Duration = Duration::from_millis(250);
/// How often to try each of those two. A task may take a moment to be listed.
const MAX_TRIES: usize = 3;
/// How long a task may be unreachable where no `timeout` applies.
const DEFAULT_UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(60);

/// An operation on a task. Each is a read or can safely be done twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskOp {
    /// Poll the task once, and record `Reported`, `Forgotten` or `PollFailed`.
    Refresh { until: Option<Time> },
    /// Follow the task for as long as it is working and wanted, or until `PollFailed` is recorded.
    Follow { until: Option<Time> },
    /// Record `CancelRequested`, ask the peer, and record `CancelFailed` unless the peer reports on the task.
    Cancel { until: Time },
}

impl Decider<'_> {
    /// What can be done while an attempt is silent, as behind a proxy that buffers its stream.
    pub(super) fn silent_attempt_step(&self, attempt: usize) -> Option<Command> {
        let now = self.now.steady;
        let sent = self.call.attempts[attempt].started.steady;
        if let Some(step) = most_urgent(self.requested_cancellations()) {
            return Some(step);
        }
        let until = self.within_budget(now + CANCEL_GRACE);
        let found = || self.indexed_tasks().filter(|(_, task)| task.named_at >= sent);
        if let Some((index, task)) = found().next().filter(|(_, task)| !task.phase.is_terminal()) {
            let due = task.last_contact().map_or(now, |at| at + TASK_SEARCH_DELAY / 2);
            return Some(self.when_due(due, Command::Task { task: index, op: TaskOp::Refresh { until: Some(until) } }));
        }
        // While the count is open, the task that has ended may be an earlier attempt's.
        if found().next().is_some() && self.call.runs().is_exact() {
            return Some(Command::Abandon { attempt, why: AbandonReason::Overtaken });
        }
        let checks = self.checks_since(sent);
        if !self.call.rules.finds_tasks() || checks.iter().any(|check| check.verdict == VerifyVerdict::Failed) {
            return None;
        }
        let pause = (TASK_SEARCH_DELAY * (1 << checks.len().min(8))).min(MAX_TASK_SEARCH_DELAY);
        Some(self.when_due(checks.last().map_or(sent, |check| check.finished) + pause, search(Some(until.since(now)))))
    }

    /// The next step for the call's tasks, if they need one before anything else is decided.
    pub(super) fn task_step(&self) -> Option<Command> {
        let call = self.call;
        // A guarded client follows a tool call's task by itself.
        let is_deferred = !call.tasks().is_empty() && !call.client_requests().iter().any(ClientRequest::is_open);
        let is_halted = self.run.halt.is_some_and(|(why, _)| why != StopReason::Cancelled);
        if !(call.is_send() || is_deferred) || is_halted {
            return None;
        }
        if let Some(since) = self.stopping_since() {
            return self.stopping_step(since);
        }
        if let Some(step) = most_urgent(self.requested_cancellations()) {
            return Some(step);
        }
        if self.is_budget_spent() || self.is_forced() {
            return None;
        }
        self.search_once().or_else(|| self.follow()).or_else(|| self.refresh())
    }

    /// The next step in cancelling all of the call's work.
    fn stopping_step(&self, since: Time) -> Option<Command> {
        // A task that waits for a person costs no budget, so a spent budget does not cancel it.
        let cancellations =
            self.cancellations(|task| self.is_cancel_requested(task) || task.phase == TaskPhase::Working);
        if let Some(step) = most_urgent(cancellations.chain(self.search_to_cancel(since))) {
            return Some(step);
        }
        let was_cut_short = self.call.tasks().iter().any(|task| cancel_tries(task) > 0 && !task.is_unwanted);
        (was_cut_short && self.run.cancelled.is_none()).then_some(Command::Stop(StopReason::Budget))
    }

    /// Since when all of the call's work is to be stopped. A verification stops nothing, however long it takes.
    fn stopping_since(&self) -> Option<Time> {
        if self.run.cancelled.is_some() {
            return self.run.cancelled;
        }
        if !self.is_budget_spent() || self.run.goal == Goal::Verify {
            return None;
        }
        self.call.budget_end(self.now.steady).map(|end| end - MIN_BUDGET)
    }

    fn is_cancel_requested(&self, task: &Task) -> bool {
        task.is_unwanted || self.run.cancelled.is_some()
    }

    /// The next step for each task that the operator wants cancelled.
    fn requested_cancellations(&self) -> impl Iterator<Item = Command> {
        self.cancellations(|task| self.is_cancel_requested(task))
    }

    /// The next step in cancelling each of the selected tasks that is still open.
    fn cancellations(&self, selects: impl Fn(&Task) -> bool) -> impl Iterator<Item = Command> {
        self.indexed_tasks()
            .filter(move |(_, task)| task.phase.is_open() && selects(task))
            .filter_map(|(index, task)| self.cancel(index, task))
    }

    /// A task that nobody can name cannot be cancelled, so it is looked for even on a spent budget.
    fn search_to_cancel(&self, since: Time) -> Option<Command> {
        let (ended, _) = self.call.attempts.iter().rfind(|attempt| !attempt.never_ran())?.end()?;
        let checks = self.checks_since(ended.max(since));
        let has_failed = checks.last().is_some_and(|last| last.verdict == VerifyVerdict::Failed);
        if !self.call.rules.finds_tasks() || self.call.runs().is_exact() || has_failed || checks.len() >= MAX_TRIES {
            return None;
        }
        let due = checks.last().map_or(self.now.steady, |last| last.finished + backoff(checks.len()));
        Some(self.when_due(due, search(Some(CANCEL_GRACE))))
    }

    /// One search shows a second task for the key, or the task that an error left behind.
    fn search_once(&self) -> Option<Command> {
        if !self.call.rules.finds_tasks() {
            return None;
        }
        let since =
            if let Some((at, Outcome::Failure(_))) = self.attempts().last().and_then(|last| last.outcome.as_ref()) {
                *at
            } else if self.run.goal == Goal::Verify && self.call.runs().min > 0 {
                self.run.started
            } else {
                return None;
            };
        self.checks_since(since).is_empty().then_some(search(self.budget))
    }

    fn cancel(&self, index: usize, task: &Task) -> Option<Command> {
        let now = self.now.steady;
        let request = Command::Task { task: index, op: TaskOp::Cancel { until: now + CANCEL_GRACE } };
        let refresh = |until: Time| Command::Task { task: index, op: TaskOp::Refresh { until: Some(until) } };
        let Some(cancel) = task.cancel.as_ref().filter(|cancel| cancel.tries > 0) else { return Some(request) };
        let Some((failed, problem)) = cancel.failed.zip(cancel.problem.as_ref()) else {
            let until = cancel.requested + CANCEL_GRACE;
            let due = task.last_contact().unwrap_or(cancel.requested).max(cancel.requested) + CONFIRMATION_PAUSE;
            return (due.max(now) < until).then(|| self.when_due(due, refresh(until)));
        };
        // A refusal may mean that the task has ended meanwhile, and a lost answer that it was cancelled.
        if task.last_contact() < Some(failed) {
            return Some(refresh(now + CANCEL_GRACE));
        }
        match problem.retryability {
            Retryability::After(pause) if cancel.tries < MAX_TRIES && pause <= CANCEL_GRACE => {
                Some(self.when_due(failed + backoff(cancel.tries).max(pause), request))
            }
            _ => None,
        }
    }

    fn follow(&self) -> Option<Command> {
        let own = self.call.tasks().iter().rfind(|task| task.attempt >= Some(self.run.first_attempt));
        let id = &own.filter(|task| !task.is_unwanted).or(self.call.deferred_task()).or(self.call.task())?.id;
        let (index, task) = self.indexed_tasks().find(|(_, task)| task.id == *id)?;
        let may_wait = self.run.goal != Goal::Verify;
        let is_deferred = self.call.is_deferred_to(task);
        let has_more = match task.phase {
            TaskPhase::Working => may_wait,

            // The task's question has yet to be fetched, or has been answered.
            TaskPhase::InputRequired => {
                is_deferred && may_wait && self.call.questions().iter().all(|question| question.closed.is_some())
            }
            // The task's result or status has yet to be fetched.
            phase => is_deferred && matches!(phase, TaskPhase::Completed | TaskPhase::Failed | TaskPhase::Ended),
        };
        if !has_more || task.is_unwanted {
            return None;
        }
        let follow = Command::Task { task: index, op: TaskOp::Follow { until: self.deadline() } };
        let Some((at, cause, count)) = task.poll_failure.as_ref().filter(|(at, ..)| *at >= self.run.started) else {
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

    /// Polls each open task that has not been reported on since the last one stopped working.
    fn refresh(&self) -> Option<Command> {
        let stopped_working =
            self.call.tasks().iter().filter(|task| task.phase != TaskPhase::Working).map(|task| task.since);
        let since = stopped_working.chain([self.run.started]).max();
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

/// How often the latest engine run has asked for a task to be cancelled.
fn cancel_tries(task: &Task) -> usize {
    task.cancel.as_ref().map_or(0, |cancel| cancel.tries)
}
