//! The time that a call has taken, and the time that it has left.

use std::time::Duration;

use crate::engine::{Call, TaskPhase, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub total: Duration,
    pub remaining: Duration,
    /// The budget is only a guess at how long a tapped client waits, and limits nothing.
    pub is_assumed: bool,
}

/// When the budget of the latest engine run runs out, or ran out, unless a person is waited for after `now`.
pub(super) fn end(call: &Call, now: Time) -> Option<Time> {
    let (run, total) = call.engine_run.as_ref().zip(call.rules.budget)?;
    let free = if call.rules.is_callers_budget { Duration::ZERO } else { run.waited(now) };
    Some(run.started + total + free)
}

/// The budget of the latest engine run. The remainder stands still once the engine has stopped.
pub(super) fn of_run(call: &Call, now: Time) -> Option<Budget> {
    let (run, total) = call.engine_run.as_ref().zip(call.rules.budget)?;
    let now = run.stopped.map_or(now, |(at, _)| at);
    Some(Budget { total, remaining: end(call, now)?.since(now).min(total), is_assumed: false })
}

/// The budget to show: the engine's, or else what a tapped client sent or is assumed to have.
pub(super) fn shown(call: &Call, now: Time) -> Option<Budget> {
    if let Some(budget) = of_run(call, now) {
        return Some(budget);
    }
    let (started, ended, sent_budget) = match call.client_requests().last() {
        Some(request) => (request.matched_at, request.ended(), None),
        None => {
            let attempt = call.attempts.last()?;
            (attempt.started.steady, attempt.end().map(|(at, _)| at), attempt.budget_left)
        }
    };
    let total = sent_budget.or(call.rules.client_timeout)?;
    let remaining = total.saturating_sub(ended.unwrap_or(now).since(started));
    Some(Budget { total, remaining, is_assumed: sent_budget.is_none() })
}

/// The time from the first attempt's start to the end of the last one's wait, or of its task.
pub(super) fn elapsed(call: &Call, now: Time) -> Option<Duration> {
    if call.is_group()
        && let Some(run) = &call.engine_run
    {
        return Some(run.stopped.map_or(now, |(at, _)| at).since(run.started));
    }
    if call.gaps.times {
        return None;
    }
    let (first, last) = call.attempts.first().zip(call.attempts.last())?;
    let task_ended = call.task().and_then(|task| match task.phase {
        TaskPhase::Working if call.is_active() || call.is_watched() => Some(now),
        TaskPhase::Working => task.last_update,
        _ => Some(task.since),
    });
    let ended = last.end().map_or(now, |(at, _)| at);
    Some(task_ended.map_or(ended, |task_ended| task_ended.max(ended)).since(first.started.steady))
}
