//! What an operator can do with an agent and its tasks, beyond what goes for every call.

use std::rc::Rc;
use std::time::Duration;

use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, Call, CallId, Goal, State, TaskId};
use crate::journal::{CallOnly, Event, TaskNote, TaskStep};
use crate::protocol::a2a::message;
use crate::runtime::Negotiated;
use crate::runtime::{Action, Error, Limits, LiveSession, Runtime};
use crate::session::{CallLocator, Session};

/// Fetching a card gets at least this long, however short `timeout` is.
const MIN_CARD_TIMEOUT: Duration = Duration::from_secs(10);

impl Runtime {
    /// Fetches an agent's card, and settles how it would be talked to.
    pub async fn card(&self, peer: Peer, is_refresh: bool) -> Result<Rc<Negotiated>, Error> {
        let (name, timeout) = (peer.name.clone(), peer.setup_rules(&RuleOverrides::default()).rules.timeout);
        peer.address()?;
        let connection = self.own_session()?.connection(peer)?;
        let met = async {
            let agent = connection.a2a_client()?;
            if is_refresh {
                agent.forget_card();
            }
            agent.negotiated(timeout.unwrap_or_default().max(MIN_CARD_TIMEOUT)).await
        };
        let met = met.await;
        connection.recorder.check()?;
        met.map_err(|cause| Error::Unreachable { peer: name, cause: connection.address.secrets.mask_text(&cause.text) })
    }

    /// If a call answers a task, this keeps the calls of other sessions that have that task in step
    /// with it: first it takes the task over, and once it is at rest they ask where the task stands.
    pub async fn sync_answered_task(&self, answer: &CallLocator) -> Result<(), Error> {
        let mut session = Session::load(&answer.path)?;
        let Some(call) = session.call(answer.call).filter(|call| call.rules.finds_tasks()) else { return Ok(()) };
        let asked = serde_json::from_str(&session.arguments(call)?.0).unwrap_or_default();
        let (Some(task), peer) = (message::task(&asked), call.target.clone()) else { return Ok(()) };
        let mut earlier = Vec::new();
        for listing in self.store.list(drop)?.iter().filter(|it| it.summary.open_tasks > 0 && it.path != answer.path) {
            let other = Session::load(&listing.path)?;
            let calls = other.state.calls_with_task(peer.identity, &task).iter().map(|number| &other.calls()[*number]);
            earlier.extend(calls.filter(|call| call.is_listed()).map(|call| other.locator(call)));
        }
        let hand_on = Action::HandOn { task: task.clone(), to: answer.call };
        type Test = fn(&Call) -> bool;
        let steps: [(Test, Action); 2] = [
            (|call| call.is_active() && call.tasks().is_empty(), hand_on),
            (Call::is_active, Action::order(Goal::Verify, Approval::NobodyToAsk)),
        ];
        for (is_waiting, action) in steps.into_iter().filter(|_| !earlier.is_empty()) {
            while session.call(answer.call).is_some_and(is_waiting) {
                _ = tokio::time::timeout(Duration::from_millis(100), self.changed()).await;
                self.check_recordings()?;
                session.poll(u64::MAX)?;
            }
            if session.call(answer.call).is_some_and(|call| call.tasks().iter().any(|it| it.id == task)) {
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
        number: usize,
        call: &Call,
        only: Option<&str>,
        against: Option<&str>,
    ) -> Result<&'static str, Error> {
        let refuse = |problem: String| Error::Refused(format!("call {} {problem}", call.id));
        let only = only.map(|prefix| find_task_by_prefix(call, prefix).map_err(refuse)).transpose()?;
        let is_open =
            call.tasks().iter().any(|task| task.phase.is_open() && only.as_ref().is_none_or(|id| *id == task.id));
        let may_have_more = only.is_none()
            && (call.is_active()
                || (call.state() != State::Failed && !call.runs().is_exact() && call.rules.finds_tasks()));
        if call.has_unnamed_task() && !may_have_more {
            return Err(refuse("started, and cannot be cancelled, since no answer gave the id of its run".into()));
        } else if !is_open && !may_have_more {
            return Err(refuse(format!(
                "is {}, and has no such task left to cancel",
                call.state().name().replace('_', " ")
            )));
        }
        if let Some(tap) =
            self.tap.borrow().clone().filter(|_| call.awaited_attempt().is_some() && !call.has_active_run())
        {
            tap.cancel(number)?;
        }
        if !call.has_active_run() {
            self.start_run(number, Goal::Verify, Approval::NobodyToAsk, Limits::default(), None, against)?;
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
