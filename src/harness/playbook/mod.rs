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

use super::compensate::{check_peer, derive_key, doing, explain, key_for, parts};
use crate::config::playbook::{Playbook, Step};
use crate::config::rules::compensate::Values;
use crate::engine::{Approval, CallId, Ending, Key, State, Stop};
use crate::journal::{Event, Undo, scope};
use crate::runtime::{Action, Desk, Error, NewCall, NewScope, Scope};
use crate::secrets::mask::Reveal;
use crate::session::{Handle, Index};
use checks::Turn;

pub enum News<'a> {
    /// Another process is running under the same id, and has to end first.
    Waiting,
    Rested(Progress<'a>),
}

/// A step or a compensation that has come to rest.
pub struct Progress<'a> {
    pub step: &'a str,
    pub handle: &'a Handle,
    /// An earlier run with this id made the call.
    pub was_known: bool,
}

pub struct Outcome {
    /// The run's scope, which says how it ended and why.
    pub handle: Handle,
    pub stop: Option<Halt>,
    /// Whether running again with the same id would take it further.
    pub may_go_on: bool,
}

/// What kept a run from its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// A step in this state.
    Step(State),
    /// A step that could not be put together.
    Mistake,
    Cancelled,
}

/// A run's id, for a user who gave none.
pub fn new_id() -> String {
    CallId::from_bits(uuid::Uuid::new_v4().as_u64_pair().1).into()
}

/// Runs a playbook, or goes on with the run that had this `id`. An error means that no step was sent.
pub async fn run(
    desk: &Desk,
    playbook: &Playbook,
    id: &str,
    approval: Approval,
    report: &dyn Fn(News<'_>),
) -> Result<Outcome, Error> {
    let _turn = Turn::take(desk, id, || report(News::Waiting)).await?;
    let keys: Vec<Key> = playbook.steps.iter().map(|step| derive_key(&json!(["run", id, step.id]))).collect();
    let known = Index::lock(&desk.store)?.holders(&keys)?;
    let undoings: Vec<Key> = known.iter().flatten().map(|handle| key_for(handle.call)).collect();
    let has_turned = Index::lock(&desk.store)?.holders(&undoings)?.iter().any(Option::is_some);
    let mut checked_peers = HashSet::new();
    for (step, handle) in playbook.steps.iter().zip(&known) {
        let Some(handle) = handle else { continue };
        check_peer(desk, handle, &step.peer).map_err(|error| mistake(step, error))?;
        // Neither a later step nor a compensation may go to another account than the earlier steps did.
        if checked_peers.insert(&step.peer.name) {
            desk.check_caller(handle, &step.peer).await.map_err(|error| mistake(step, error))?;
        }
    }

    let arguments = json!({"id": id, "steps": playbook.steps.len()});
    let new =
        NewScope { method: scope::RUN, name: playbook.name.clone(), arguments, budget: playbook.budget, parent: None };
    let (scope, done) = (desk.open_scope(new)?, RefCell::new(json!({})));
    let run = Run { desk, playbook, id: id.into(), approval, report, scope, results: done, made: RefCell::default() };
    let (how, why, stop, may_go_on) = match has_turned {
        true => run.turn_back(known).await?,
        false => run.go_on(keys, &known).await?,
    };
    run.scope.end(how, &why)?;
    Ok(Outcome { handle: run.scope.handle.clone(), stop, may_go_on })
}

/// How a run ended and why, what stopped it, and whether it may go on.
type Verdict = (Ending, String, Option<Halt>, bool);

struct Run<'a> {
    desk: &'a Desk,
    playbook: &'a Playbook,
    id: Value,
    approval: Approval,
    report: &'a dyn Fn(News<'_>),
    scope: Scope,
    /// What placeholders can name of each step that is done.
    results: RefCell<Value>,
    /// The steps that have a call, in the playbook's order.
    made: RefCell<Vec<Made<'a>>>,
}

#[derive(Clone)]
struct Made<'a> {
    step: &'a Step,
    handle: Handle,
    state: State,
}

impl<'a> Run<'a> {
    async fn go_on(&self, keys: Vec<Key>, known: &[Option<Handle>]) -> Result<Verdict, Error> {
        let unsent = self.playbook.steps.iter().zip(known).filter(|(_, it)| it.is_none()).map(|(step, _)| step);
        tokio::select! {
            checked = checks::tools(self.desk, unsent) => if let Err(slip) = checked {
                return Ok((Ending::Failed, slip, Some(Halt::Mistake), false));
            },
            _ = self.scope.halted() => {}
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
                made.map_or_else(|error| _ = mistaken.get_or_insert(error), |made| self.made.borrow_mut().push(made));
            }
            self.desk.check()?;
            if let Some(verdict) = self.judge(mistaken).await? {
                return Ok(verdict);
            }
        }
        let why = match self.playbook.steps.len() {
            1 => "Its one step is done.".into(),
            count => format!("All {count} steps are done."),
        };
        Ok((Ending::Done, why, None, false))
    }

    /// What the latest stage means for the run, unless it is to go on.
    async fn judge(&self, mistaken: Option<Error>) -> Result<Option<Verdict>, Error> {
        let (stopper, is_cancelled) = (self.stopper(), self.scope.halt() == Some(Stop::Cancelled));
        let stop = |how: Ending, why: String, halt: Halt| Ok(Some((how, why, Some(halt), true)));
        let halt = stopper.as_ref().map_or(Halt::Cancelled, |made| Halt::Step(made.state));
        let at = stopper.as_ref().map(|made| format!("Step `{}` {}", made.step.id, predicate(made.state)));
        match (stopper.map(|made| made.state), mistaken) {
            _ if is_cancelled && (at.is_some() || self.made.borrow().len() < self.playbook.steps.len()) => {
                let at = at.map(|at| format!(" {at}.")).unwrap_or_default();
                stop(Ending::Canceled, format!("The run was cancelled, and nothing was compensated.{at}"), halt)
            }
            (Some(state @ (State::InDoubt | State::NeedsInput)), _) => {
                let how = if state == State::InDoubt { Ending::Doubt } else { Ending::NeedsInput };
                stop(how, format!("{}, so the run stopped and compensated nothing.", at.unwrap_or_default()), halt)
            }
            (_, Some(error)) => stop(Ending::Failed, format!("{error}\nNothing was compensated."), Halt::Mistake),
            (Some(_), None) => self.unwind().await.map(Some),
            (None, None) => Ok(None),
        }
    }

    /// The step that decides what becomes of the run. A doubt outweighs a failure beside it.
    fn stopper(&self) -> Option<Made<'a>> {
        let rank = |made: &&Made<'a>| [State::InDoubt, State::NeedsInput].iter().position(|it| *it == made.state);
        let made = self.made.borrow();
        made.iter().filter(|made| made.state != State::Done).min_by_key(|made| rank(made).unwrap_or(2)).cloned()
    }

    fn prepare(&self, step: &Step, key: Key) -> Result<NewCall, Error> {
        let deed =
            step.deed.fill(&Values(&[("steps", &self.results.borrow()), ("run", &self.id), ("key", &json!(key))]));
        let deed =
            deed.map_err(|it| explain(it, self.results.borrow().as_object().into_iter().flat_map(|it| it.values())));
        let new = deed.map_err(Error::Refused).and_then(|deed| doing(step.peer.clone(), deed, self.approval));
        Ok(NewCall { key: Some(key), overrides: step.limits.clone(), ..new.map_err(|it| mistake(step, it))? })
    }

    async fn step(&self, step: &'a Step, new: NewCall) -> Result<Made<'a>, Error> {
        let (handle, was_known) = self.make(&self.scope, new).await.map_err(|it| mistake(step, it))?;
        let recorder = &self.scope.owner.recorder;
        let number = recorder.session().fold.number(handle.call).filter(|_| !was_known);
        if let Some(number) = number {
            recorder.review(number).await?;
        }
        let made = self.take_in(step, handle, was_known)?;
        if let Some(by) = self.undo(&made).and_then(Result::ok).filter(|_| number.is_some()) {
            recorder.record(Event::Undo(Undo { call: made.handle.call, by }))?;
        }
        Ok(made)
    }

    /// Makes a call under a scope, or goes on with the one that has its key, until it is at rest.
    async fn make(&self, scope: &Scope, mut new: NewCall) -> Result<(Handle, bool), Error> {
        // A call of an earlier run goes on in that run's session, where this scope does not bind it.
        let own = new.peer.rules(&new.tool, &new.overrides).rules.budget;
        (new.overrides.budget, new.parent) = (own.into_iter().chain(scope.remaining()).min(), Some(scope.id()));
        let started = self.desk.call(new).await?;
        let handle = started.handle;
        let cancelled = async {
            if scope.halted().await != Stop::Cancelled
                || !started.was_known
                || (self.desk.owner_of(&handle).is_some() && self.desk.act(&handle, 0, Action::Cancel).await.is_ok())
            {
                std::future::pending().await
            }
        };
        let rested = async { tokio::join!(self.desk.rest(&handle), self.desk.keep_in_step(&handle)).0 };
        tokio::select! {
            rested = rested => rested?,
            () = cancelled => {}
        }
        Ok((handle, started.was_known))
    }

    fn take_in(&self, step: &'a Step, handle: Handle, was_known: bool) -> Result<Made<'a>, Error> {
        let (state, parts) = self
            .desk
            .read(&handle, |session, call| (settled(call.state()), parts(session, call, Reveal::Everything)))?;
        self.results.borrow_mut()[&step.id] = parts?;
        (self.report)(News::Rested(Progress { step: &step.id, handle: &handle, was_known }));
        Ok(Made { step, handle, state })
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

fn mistake(step: &Step, error: Error) -> Error {
    Error::Refused(format!("{}: step `{}` was not sent: {error}", step.place, step.id))
}
