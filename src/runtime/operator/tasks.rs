//! The operator's actions on a call's tasks.

use crate::engine::{Approval, Call, CallId, CallIndex, Goal, State, TaskId};
use crate::journal::{CallOnly, Event, TaskNote, TaskStep};
use crate::protocol::a2a::message;
use crate::runtime::{Action, Error, Limits, LiveSession, Runtime};
use crate::session::{CallLocator, Session};
use crate::util::poll;

impl Runtime {
    /// If a call answers a task, updates the calls in other sessions that have that task. First the task is
    /// transferred to the answering call, and once that is idle they refresh the task.
    pub async fn sync_answered_task(&self, answer: &CallLocator) -> Result<(), Error> {
        let mut session = Session::load(&answer.path)?;
        let Some(call) = session.call(answer.call).filter(|call| call.is_send()) else { return Ok(()) };
        let message = serde_json::from_str(&session.arguments(call)?.0).unwrap_or_default();
        let Some(task) = message::task(&message) else { return Ok(()) };
        let peer = call.target.clone();
        let mut earlier = Vec::new();
        for listing in
            self.store.list(drop)?.iter().filter(|other| other.summary.open_tasks > 0 && other.path != answer.path)
        {
            let other = Session::load(&listing.path)?;
            let calls = other.state.calls_with_task(peer.identity, &task).iter().map(|index| &other.calls()[*index]);
            earlier.extend(calls.filter(|call| call.is_listed()).map(|call| other.locator(call)));
        }
        if earlier.is_empty() {
            return Ok(());
        }
        let hand_on = Action::HandOn { task: task.clone(), to: answer.call };
        type Test = fn(&Call) -> bool;
        let steps: [(Test, Action); 2] = [
            (|call| call.is_active() && call.tasks().is_empty(), hand_on),
            (Call::is_active, Action::order(Goal::Verify, Approval::NobodyToAsk)),
        ];
        for (is_waiting, action) in steps {
            while session.call(answer.call).is_some_and(is_waiting) {
                poll::pause_or(self.changed()).await;
                self.check_recordings()?;
                session.poll(u64::MAX)?;
            }
            if session.call(answer.call).is_some_and(|call| call.tasks().iter().any(|known| known.id == task)) {
                for handle in &earlier {
                    self.act(handle, 0, action.clone()).await?;
                }
            }
        }
        Ok(())
    }
}

impl LiveSession {
    /// Asks the engine to cancel one of a call's tasks, or all of them, finding them first if need be.
    pub fn cancel_tasks(
        &self,
        index: CallIndex,
        call: &Call,
        only: Option<&str>,
        against: Option<&str>,
    ) -> Result<&'static str, Error> {
        let refuse = |problem: String| Error::Refused(format!("call {} {problem}", call.id));
        let only = only.map(|prefix| find_task_by_prefix(call, prefix).map_err(refuse)).transpose()?;
        let is_open =
            call.tasks().iter().any(|task| task.phase.is_open() && only.as_ref().is_none_or(|id| *id == task.id));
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
        if let Some(tap) = self.tap.borrow().clone()
            && call.awaited_attempt().is_some()
            && !call.has_active_run()
        {
            tap.cancel(index)?;
        }
        if !call.has_active_run() {
            self.start_run(index, Goal::Verify, Approval::NobodyToAsk, Limits::default(), None, against)?;
        }
        self.recorder.record(match only {
            Some(task) => Event::Task(TaskNote { call: call.id, task, step: TaskStep::Unwanted }),
            None => Event::Cancel(CallOnly { call: call.id }),
        })?;
        Ok(if call.attempts.is_empty() { "stopped" } else { "cancel requested" })
    }

    pub fn transfer_task(&self, call: &Call, task: TaskId, to: CallId) -> Result<&'static str, Error> {
        self.recorder.record(Event::Task(TaskNote { call: call.id, task, step: TaskStep::HandedOn(to) }))?;
        Ok("its task has been answered")
    }
}

fn find_task_by_prefix(call: &Call, prefix: &str) -> Result<TaskId, String> {
    let ids = || call.tasks().iter().map(|task| &task.id);
    let fitting: Vec<&TaskId> = ids().filter(|id| id.as_str().starts_with(prefix)).collect();
    match (ids().find(|id| id.as_str() == prefix), &fitting[..]) {
        (Some(only), _) | (None, &[only]) => Ok(only.clone()),
        _ => Err(format!(
            "has not exactly one task whose id starts with `{prefix}`; `indoubt show {}` lists them",
            call.id
        )),
    }
}
