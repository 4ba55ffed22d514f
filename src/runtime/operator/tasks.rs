//! The operator's actions on a call's tasks.

use super::request::Limits;
use super::runs::start_run;
use crate::engine::{Approval, Call, CallId, CallIndex, Goal, State, TaskId};
use crate::journal::{CallOnly, Event, TaskNote, TaskStep};
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;

/// Asks the engine to cancel one of a call's tasks, or all of them, finding them first if need be.
pub fn cancel_tasks(
    live: &LiveSession,
    index: CallIndex,
    call: &Call,
    only: Option<&str>,
    against: Option<&str>,
) -> Result<&'static str, Error> {
    let refuse = |problem: String| Error::Refused(format!("call {} {problem}", call.id));
    let only = only.map(|prefix| find_task_by_prefix(call, prefix)).transpose()?;
    let is_open = call.tasks().iter().any(|task| task.phase.is_open() && only.as_ref().is_none_or(|id| *id == task.id));
    let may_have_more = only.is_none()
        && (call.is_active() || (call.state() != State::Failed && !call.runs().is_exact() && call.is_send()));
    if call.has_unnamed_task() && !may_have_more {
        return Err(refuse("started, and cannot be cancelled, since no answer gave the id of its run".into()));
    } else if !is_open && !may_have_more {
        return Err(refuse(format!(
            "is {}, and has no such task left to cancel",
            call.state().name().replace('_', " ")
        )));
    }
    if let Some(tap) = live.tap.borrow().clone()
        && call.awaited_attempt().is_some()
        && !call.has_active_run()
    {
        tap.cancel(index)?;
    }
    if !call.has_active_run() {
        start_run(live, index, Goal::Verify, Approval::NobodyToAsk, Limits::default(), None, against)?;
    }
    live.recorder.record(match only {
        Some(task) => Event::Task(TaskNote { call: call.id, task, step: TaskStep::Unwanted }),
        None => Event::Cancel(CallOnly { call: call.id }),
    })?;
    Ok(if call.attempts.is_empty() { "stopped" } else { "cancel requested" })
}

pub fn transfer_task(live: &LiveSession, call: &Call, task: TaskId, to: CallId) -> Result<&'static str, Error> {
    live.recorder.record(Event::Task(TaskNote { call: call.id, task, step: TaskStep::HandedOn(to) }))?;
    Ok("its task has been answered")
}

fn find_task_by_prefix(call: &Call, prefix: &str) -> Result<TaskId, Error> {
    let ids = || call.tasks().iter().map(|task| &task.id);
    let fitting: Vec<&TaskId> = ids().filter(|id| id.as_str().starts_with(prefix)).collect();
    match (ids().find(|id| id.as_str() == prefix), &fitting[..]) {
        (Some(only), _) | (None, &[only]) => Ok(only.clone()),
        _ => Err(Error::Refused(format!(
            "call {id} has not exactly one task whose id starts with `{prefix}`; `indoubt show {id}` lists them",
            id = call.id
        ))),
    }
}
