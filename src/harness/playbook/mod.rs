//! Runs a playbook's steps, and unwinds them when one fails.
//!
//! A run keeps no state of its own. Each key derives from the run's id, so the done-markers say how far
//! it got, and a compensation among them says that it has turned back.

mod checks;
mod unwind;

use std::cell::RefCell;
use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::compensate::{call_from_template, check_peer, derive_key, explain, key_for, placeholder_values};
use crate::config::playbook::{Playbook, Step};
use crate::config::rules::compensate::Values;
use crate::engine::{Approval, CallId, GroupOutcome, Key, State, StopReason};
use crate::journal::{Event, Undo, scope};
use crate::runtime::{Action, CallGroup, Error, NewCall, NewGroup, Runtime};
use crate::secrets::mask::Reveal;
use crate::session::{CallLocator, Index};
use checks::RunLock;

pub enum RunEvent<'a> {
    /// Another process is running under the same id, and has to end first.
    Waiting,
    Finished(Progress<'a>),
}

/// A step or a compensation that has come to rest.
pub struct Progress<'a> {
    pub step: &'a str,
    pub handle: &'a CallLocator,
    /// An earlier run with this id made the call.
    pub was_known: bool,
}

pub struct Outcome {
    /// The run's scope, which says how it ended and why.
    pub handle: CallLocator,
    pub stop: Option<HaltReason>,
    /// Whether running again with the same id would take it further.
    pub can_resume: bool,
}

/// What kept a run from its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HaltReason {
    /// A step in this state.
    Step(State),
    /// A step that could not be put together.
    InvalidStep,
    Cancelled,
}

/// A run's id, for a user who gave none.
pub fn new_id() -> String {
    CallId::from_bits(uuid::Uuid::new_v4().as_u64_pair().1).into()
}

/// Runs a playbook, or goes on with the run that had this `id`. An error means that no step was sent.
pub async fn run(
    desk: &Runtime,
    playbook: &Playbook,
    id: &str,
    approval: Approval,
    report: &dyn Fn(RunEvent<'_>),
) -> Result<Outcome, Error> {
    let _turn = RunLock::acquire(desk, id, || report(RunEvent::Waiting)).await?;
    let keys: Vec<Key> = playbook.steps.iter().map(|step| derive_key(&json!(["run", id, step.id]))).collect();
    let known = Index::lock(&desk.store)?.calls_with_keys(&keys)?;
    let undoings: Vec<Key> = known.iter().flatten().map(|handle| key_for(handle.call)).collect();
    let has_turned = Index::lock(&desk.store)?.calls_with_keys(&undoings)?.iter().any(Option::is_some);
    let mut checked_peers = HashSet::new();
    for (step, handle) in playbook.steps.iter().zip(&known) {
        let Some(handle) = handle else { continue };
        check_peer(desk, handle, &step.peer).map_err(|error| step_error(step, error))?;
        // Neither a later step nor a compensation may go to another account than the earlier steps did.
        if checked_peers.insert(&step.peer.name) {
            desk.check_caller(handle, &step.peer).await.map_err(|error| step_error(step, error))?;
        }
    }

    let arguments = json!({"id": id, "steps": playbook.steps.len()});
    let new =
        NewGroup { method: scope::RUN, name: playbook.name.clone(), arguments, budget: playbook.budget, parent: None };
    let (scope, done) = (desk.open_group(new)?, RefCell::new(json!({})));
    let run = Run { desk, playbook, id: id.into(), approval, report, scope, results: done, calls: RefCell::default() };
    let (how, why, stop, may_go_on) = match has_turned {
        true => run.resume_unwinding(known).await?,
        false => run.run_steps(keys, &known).await?,
    };
    run.scope.end(how, &why)?;
    Ok(Outcome { handle: run.scope.handle.clone(), stop, can_resume: may_go_on })
}

/// How a run ended and why, what stopped it, and whether it may go on.
type RunEnd = (GroupOutcome, String, Option<HaltReason>, bool);

struct Run<'a> {
    desk: &'a Runtime,
    playbook: &'a Playbook,
    id: Value,
    approval: Approval,
    report: &'a dyn Fn(RunEvent<'_>),
    scope: CallGroup,
    /// What placeholders can name of each step that is done.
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
        let unsent = self.playbook.steps.iter().zip(known).filter(|(_, it)| it.is_none()).map(|(step, _)| step);
        tokio::select! {
            checked = checks::tools(self.desk, unsent) => if let Err(slip) = checked {
                return Ok((GroupOutcome::Failed, slip, Some(HaltReason::InvalidStep), false));
            },
            _ = self.scope.wait_for_stop() => {}
        }
        let mut keys = keys.into_iter();
        for stage in self.playbook.stages() {
            // A group is put together whole, so that a mistake in one of its steps sends none of them.
            let calls = stage.iter().zip(&mut keys).map(|(step, key)| self.prepare(step, key));
            let (mut mistaken, mut made) = (None, Vec::new());
            match calls.collect::<Result<Vec<NewCall>, Error>>() {
                Ok(calls) => made = join_all(stage.iter().zip(calls).map(|(step, new)| self.step(step, new))).await,
                Err(error) => mistaken = Some(error),
            }
            for made in made {
                made.map_or_else(|error| _ = mistaken.get_or_insert(error), |made| self.calls.borrow_mut().push(made));
            }
            self.desk.check_recordings()?;
            if let Some(verdict) = self.end_after_stage(mistaken).await? {
                return Ok(verdict);
            }
        }
        let why = match self.playbook.steps.len() {
            1 => "Its one step is done.".into(),
            count => format!("All {count} steps are done."),
        };
        Ok((GroupOutcome::Done, why, None, false))
    }

    /// What the latest stage means for the run, unless it is to go on.
    async fn end_after_stage(&self, mistaken: Option<Error>) -> Result<Option<RunEnd>, Error> {
        let (stopper, is_cancelled) = (self.blocking_step(), self.scope.stop_reason() == Some(StopReason::Cancelled));
        let stop = |how: GroupOutcome, why: String, halt: HaltReason| Ok(Some((how, why, Some(halt), true)));
        let halt = stopper.as_ref().map_or(HaltReason::Cancelled, |made| HaltReason::Step(made.state));
        let at = stopper.as_ref().map(|made| format!("Step `{}` {}", made.step.id, predicate(made.state)));
        match (stopper.map(|made| made.state), mistaken) {
            _ if is_cancelled && (at.is_some() || self.calls.borrow().len() < self.playbook.steps.len()) => {
                let at = at.map(|at| format!(" {at}.")).unwrap_or_default();
                stop(GroupOutcome::Canceled, format!("The run was cancelled, and nothing was compensated.{at}"), halt)
            }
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
        let rank = |made: &&StepCall<'a>| [State::InDoubt, State::NeedsInput].iter().position(|it| *it == made.state);
        let made = self.calls.borrow();
        made.iter().filter(|made| made.state != State::Done).min_by_key(|made| rank(made).unwrap_or(2)).cloned()
    }

    fn prepare(&self, step: &Step, key: Key) -> Result<NewCall, Error> {
        let deed =
            step.template.fill(&Values(&[("steps", &self.results.borrow()), ("run", &self.id), ("key", &json!(key))]));
        let deed =
            deed.map_err(|it| explain(it, self.results.borrow().as_object().into_iter().flat_map(|it| it.values())));
        let new =
            deed.map_err(Error::Refused).and_then(|deed| call_from_template(step.peer.clone(), deed, self.approval));
        Ok(NewCall { key: Some(key), overrides: step.limits.clone(), ..new.map_err(|it| step_error(step, it))? })
    }

    async fn step(&self, step: &'a Step, new: NewCall) -> Result<StepCall<'a>, Error> {
        let (handle, was_known) = self.run_call(&self.scope, new).await.map_err(|it| step_error(step, it))?;
        let recorder = &self.scope.live_session.recorder;
        let number = recorder.session().state.call_index(handle.call).filter(|_| !was_known);
        if let Some(number) = number {
            recorder.review_result(number).await?;
        }
        let made = self.collect_result(step, handle, was_known)?;
        if let Some(by) = self.compensation(&made).and_then(Result::ok).filter(|_| number.is_some()) {
            recorder.record(Event::Undo(Undo { call: made.handle.call, by }))?;
        }
        Ok(made)
    }

    /// Makes a call under a scope, or goes on with the one that has its key, until it is at rest.
    async fn run_call(&self, scope: &CallGroup, mut new: NewCall) -> Result<(CallLocator, bool), Error> {
        // A call of an earlier run goes on in that run's session, where this scope does not bind it.
        let own = new.peer.rules(&new.tool, &new.overrides).rules.budget;
        (new.overrides.budget, new.parent) = (own.into_iter().chain(scope.remaining()).min(), Some(scope.id()));
        let started = self.desk.call(new).await?;
        let handle = started.handle;
        let cancelled = async {
            if scope.wait_for_stop().await != StopReason::Cancelled
                || !started.was_known
                || (self.desk.live_session_of(&handle).is_some()
                    && self.desk.act(&handle, 0, Action::Cancel).await.is_ok())
            {
                std::future::pending().await
            }
        };
        let rested =
            async { tokio::join!(self.desk.wait_until_idle(&handle), self.desk.sync_answered_task(&handle)).0 };
        tokio::select! {
            rested = rested => rested?,
            () = cancelled => {}
        }
        Ok((handle, started.was_known))
    }

    fn collect_result(&self, step: &'a Step, handle: CallLocator, was_known: bool) -> Result<StepCall<'a>, Error> {
        let (state, parts) = self.desk.read_call(&handle, |session, call| {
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
