//! Runs a playbook's steps, and unwinds them when one fails.
//!
//! A run keeps no state of its own. Each key derives from the run's id, so the done-markers say how far
//! it got, and a compensation among them says that it has begun to unwind.

mod checks;
mod run_lock;
mod unwind;

use std::cell::RefCell;
use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::compensate::{FillError, call_from_template, check_peer, derive_key, key_for, placeholder_values};
use crate::config::playbook::{Playbook, Step};
use crate::config::rules::compensate::Values;
use crate::engine::{Approval, CallId, GroupOutcome, Key, State, StopReason};
use crate::journal::{Event, Undo, group_method};
use crate::runtime::{self, Action, CallGroup, Error, NewCall, NewGroup, Runtime, breakpoints};
use crate::secrets::mask::Reveal;
use crate::session::{CallLocator, Index};
use run_lock::RunLock;

pub enum RunEvent<'a> {
    /// Another process is running under the same id, and has to end first.
    Waiting,
    Finished(Progress<'a>),
}

/// A step or a compensation that is no longer running.
pub struct Progress<'a> {
    pub step: &'a str,
    pub handle: &'a CallLocator,
    /// An earlier run with this id made the call.
    pub was_known: bool,
}

pub struct Outcome {
    /// The run's group, which says how it ended and why.
    pub handle: CallLocator,
    pub stop: Option<HaltReason>,
    /// Whether running again with the same id would take it further.
    pub can_resume: bool,
}

/// Why a run stopped before its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HaltReason {
    /// A step in this state.
    Step(State),
    /// A step that could not be built.
    InvalidStep,
    Cancelled,
}

/// A run's id, for a user who gave none.
pub fn new_id() -> String {
    CallId::from_bits(uuid::Uuid::new_v4().as_u64_pair().1).into()
}

/// Runs a playbook, or resumes the run that had this `id`. An error means that no step was sent.
pub async fn run(
    runtime: &Runtime,
    playbook: &Playbook,
    id: &str,
    approval: Approval,
    report: &dyn Fn(RunEvent<'_>),
) -> Result<Outcome, Error> {
    let _lock = RunLock::acquire(runtime, id, || report(RunEvent::Waiting)).await?;
    let keys: Vec<Key> = playbook.steps.iter().map(|step| derive_key(&json!(["run", id, step.id]))).collect();
    let known = Index::lock(&runtime.store)?.calls_with_keys(&keys)?;
    let compensation_keys: Vec<Key> = known.iter().flatten().map(|handle| key_for(handle.call)).collect();
    let is_unwinding = Index::lock(&runtime.store)?.calls_with_keys(&compensation_keys)?.iter().any(Option::is_some);
    let mut checked_peers = HashSet::new();
    for (step, handle) in playbook.steps.iter().zip(&known) {
        let Some(handle) = handle else { continue };
        check_peer(runtime, handle, &step.peer).map_err(|error| step_error(step, error))?;
        // Neither a later step nor a compensation may go to another account than the earlier steps did.
        if checked_peers.insert(&step.peer.name) {
            runtime::check_caller(runtime, handle, &step.peer).await.map_err(|error| step_error(step, error))?;
        }
    }

    let arguments = json!({"id": id, "steps": playbook.steps.len()});
    let new = NewGroup {
        method: group_method::RUN,
        name: playbook.name.clone(),
        arguments,
        budget: playbook.budget,
        parent: None,
    };
    let group = CallGroup::open(runtime, new)?;
    let results = RefCell::new(json!({}));
    let run = Run { runtime, playbook, id: id.into(), approval, report, group, results, calls: RefCell::default() };
    let end = if is_unwinding { run.resume_unwinding(known).await? } else { run.run_steps(keys, &known).await? };
    run.group.end(end.outcome, &end.why)?;
    Ok(Outcome { handle: run.group.handle.clone(), stop: end.stop, can_resume: end.can_resume })
}

/// How a run ended.
struct RunEnd {
    outcome: GroupOutcome,
    why: String,
    stop: Option<HaltReason>,
    can_resume: bool,
}

struct Run<'a> {
    runtime: &'a Runtime,
    playbook: &'a Playbook,
    id: Value,
    approval: Approval,
    report: &'a dyn Fn(RunEvent<'_>),
    group: CallGroup,
    /// The placeholder values of each step that is done, by the step's id.
    results: RefCell<Value>,
    /// The steps that have a call, in the playbook's order.
    calls: RefCell<Vec<StepCall<'a>>>,
}

#[derive(Clone)]
struct StepCall<'a> {
    step: &'a Step,
    handle: CallLocator,
    state: State,
}

impl<'a> Run<'a> {
    async fn run_steps(&self, keys: Vec<Key>, known: &[Option<CallLocator>]) -> Result<RunEnd, Error> {
        let unsent =
            self.playbook.steps.iter().zip(known).filter(|(_, locator)| locator.is_none()).map(|(step, _)| step);
        tokio::select! {
            checked = checks::tools(self.runtime, unsent) => if let Err(unlisted) = checked {
                let why = unlisted.to_string();
                let stop = Some(HaltReason::InvalidStep);
                return Ok(RunEnd { outcome: GroupOutcome::Failed, why, stop, can_resume: false });
            },
            _ = self.group.wait_for_stop() => {}
        }
        let mut keys = keys.into_iter();
        for stage in self.playbook.stages() {
            // All the calls of a stage are built first, so that if one step is invalid, none is sent.
            let calls = stage.iter().zip(&mut keys).map(|(step, key)| self.prepare(step, key));
            let mut first_error = None;
            match calls.collect::<Result<Vec<NewCall>, Error>>() {
                Ok(calls) => {
                    for result in join_all(stage.iter().zip(calls).map(|(step, new)| self.step(step, new))).await {
                        match result {
                            Ok(step_call) => self.calls.borrow_mut().push(step_call),
                            Err(error) => _ = first_error.get_or_insert(error),
                        }
                    }
                }
                Err(error) => first_error = Some(error),
            }
            self.runtime.check_recordings()?;
            if let Some(end) = self.end_after_stage(first_error).await? {
                return Ok(end);
            }
        }
        let why = match self.playbook.steps.len() {
            1 => "Its one step is done.".into(),
            count => format!("All {count} steps are done."),
        };
        Ok(RunEnd { outcome: GroupOutcome::Done, why, stop: None, can_resume: false })
    }

    /// How the run ends after the latest stage, unless it continues.
    async fn end_after_stage(&self, first_error: Option<Error>) -> Result<Option<RunEnd>, Error> {
        let blocker = self.blocking_step();
        let is_cancelled = self.group.stop_reason() == Some(StopReason::Cancelled);
        let stop = |outcome: GroupOutcome, why: String, halt: HaltReason| {
            Ok(Some(RunEnd { outcome, why, stop: Some(halt), can_resume: true }))
        };
        let halt = blocker.as_ref().map_or(HaltReason::Cancelled, |step_call| HaltReason::Step(step_call.state));
        let at =
            blocker.as_ref().map(|step_call| format!("Step `{}` {}", step_call.step.id, predicate(step_call.state)));
        if is_cancelled && (at.is_some() || self.calls.borrow().len() < self.playbook.steps.len()) {
            let at = at.map(|at| format!(" {at}.")).unwrap_or_default();
            return stop(
                GroupOutcome::Canceled,
                format!("The run was cancelled, and nothing was compensated.{at}"),
                halt,
            );
        }
        match (blocker.map(|step_call| step_call.state), first_error) {
            (Some(state @ (State::InDoubt | State::NeedsInput)), _) => {
                let how = if state == State::InDoubt { GroupOutcome::Doubt } else { GroupOutcome::NeedsInput };
                stop(how, format!("{}, so the run stopped and compensated nothing.", at.unwrap_or_default()), halt)
            }
            (_, Some(error)) => {
                stop(GroupOutcome::Failed, format!("{error}\nNothing was compensated."), HaltReason::InvalidStep)
            }
            (Some(_), None) => self.unwind().await.map(Some),
            (None, None) => Ok(None),
        }
    }

    /// The step that decides what becomes of the run. A doubt outweighs a failure beside it.
    fn blocking_step(&self) -> Option<StepCall<'a>> {
        let rank = |step_call: &&StepCall<'a>| match step_call.state {
            State::InDoubt => 0,
            State::NeedsInput => 1,
            _ => 2,
        };
        self.calls.borrow().iter().filter(|step_call| step_call.state != State::Done).min_by_key(rank).cloned()
    }

    fn prepare(&self, step: &Step, key: Key) -> Result<NewCall, Error> {
        let template =
            step.template.fill(&Values(&[("steps", &self.results.borrow()), ("run", &self.id), ("key", &json!(key))]));
        let template = template.map_err(|missing| {
            FillError::new(missing, self.results.borrow().as_object().into_iter().flat_map(|steps| steps.values()))
        });
        let new = template
            .map_err(Error::from)
            .and_then(|template| call_from_template(step.peer.clone(), template, self.approval));
        Ok(NewCall { key: Some(key), overrides: step.limits.clone(), ..new.map_err(|error| step_error(step, error))? })
    }

    async fn step(&self, step: &'a Step, new: NewCall) -> Result<StepCall<'a>, Error> {
        let (handle, was_known) = self.run_call(&self.group, new).await.map_err(|error| step_error(step, error))?;
        let recorder = &self.group.live_session.recorder;
        let number = if was_known { None } else { recorder.session().state.call_index(handle.call) };
        if let Some(number) = number {
            breakpoints::review_result(recorder, number).await?;
        }
        let step_call = self.collect_result(step, handle, was_known)?;
        if number.is_some()
            && let Some(Ok(by)) = self.compensation(&step_call)
        {
            recorder.record(Event::Undo(Undo { call: step_call.handle.call, by }))?;
        }
        Ok(step_call)
    }

    /// Makes a call in a group, or resumes the one that has its key, and waits until it is idle.
    async fn run_call(&self, group: &CallGroup, mut new: NewCall) -> Result<(CallLocator, bool), Error> {
        // A call of an earlier run continues in that run's session, where this group does not bind it.
        let own = new.peer.rules(&new.tool, &new.overrides).rules.budget;
        new.overrides.budget = own.into_iter().chain(group.remaining()).min();
        new.parent = Some(group.id());
        let started = runtime::start_call(self.runtime, new).await?;
        let handle = started.handle;
        let cancelled = async {
            if group.wait_for_stop().await != StopReason::Cancelled
                || !started.was_known
                || (self.runtime.live_session_of(&handle).is_some()
                    && self.runtime.act(&handle, 0, Action::Cancel).await.is_ok())
            {
                std::future::pending::<()>().await;
            }
        };
        let idle = async {
            tokio::join!(self.runtime.wait_until_idle(&handle), runtime::sync_answered_task(self.runtime, &handle)).0
        };
        tokio::select! {
            idle = idle => idle?,
            () = cancelled => {}
        }
        Ok((handle, started.was_known))
    }

    fn collect_result(&self, step: &'a Step, handle: CallLocator, was_known: bool) -> Result<StepCall<'a>, Error> {
        let (state, parts) = self.runtime.read_call(&handle, |session, call| {
            (settled(call.state()), placeholder_values(session, call, Reveal::Everything))
        })?;
        self.results.borrow_mut()[&step.id] = parts?;
        (self.report)(RunEvent::Finished(Progress { step: &step.id, handle: &handle, was_known }));
        Ok(StepCall { step, handle, state })
    }
}

/// A call that another process is still working on is as unknown as any doubt.
fn settled(state: State) -> State {
    if matches!(state, State::Held | State::Running) { State::InDoubt } else { state }
}

fn predicate(state: State) -> &'static str {
    match state {
        State::Done => "is done",
        State::Failed => "failed",
        State::NotRun => "did not run",
        State::Canceled => "was canceled",
        State::NeedsInput => "needs input",
        State::InDoubt | State::Held | State::Running => "is in doubt",
    }
}

fn step_error(step: &Step, error: Error) -> Error {
    Error::Refused(format!("{}: step `{}` was not sent: {error}", step.location, step.id))
}
