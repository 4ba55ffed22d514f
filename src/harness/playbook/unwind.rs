//! Compensates the steps of a run that has failed, and says what stands afterwards.

use serde_json::json;

use super::{HaltReason, Progress, Run, RunEnd, RunEvent, StepCall, predicate, settled};
use crate::config::rules::compensate::CallTemplate;
use crate::engine::{GroupOutcome, State};
use crate::harness::compensate::{check_earlier, compensating_call, fill};
use crate::journal::scope;
use crate::runtime::{CallGroup, Error, NewCall, NewGroup};
use crate::session::CallLocator;
use crate::util::text::plural;

impl Run<'_> {
    /// A step's compensation, filled in.
    pub(super) fn compensation(&self, made: &StepCall<'_>) -> Option<Result<CallTemplate, String>> {
        let ((_, deed), results) = (made.step.compensate.as_ref()?, self.results.borrow());
        Some(fill(deed, &results[&made.step.id], &[("steps", &results), ("run", &self.id)]))
    }

    /// Finishes the unwinding of an earlier run, and sends none of its steps.
    pub(super) async fn resume_unwinding(&self, known: Vec<Option<CallLocator>>) -> Result<RunEnd, Error> {
        for (step, handle) in self.playbook.steps.iter().zip(known).filter_map(|(step, it)| Some((step, it?))) {
            let made = self.collect_result(step, handle, true)?;
            self.calls.borrow_mut().push(made);
        }
        self.unwind().await
    }

    /// Compensates the steps that are done, the last first. One that fails does not stop the others.
    pub(super) async fn unwind(&self) -> Result<RunEnd, Error> {
        let mut done = self.calls.borrow().clone();
        done.retain(|made| made.state == State::Done);
        let (budget, parent) = (self.playbook.compensation_budget, Some(self.scope.id()));
        let new = NewGroup { method: scope::UNWIND, name: "compensate".into(), arguments: json!({}), budget, parent };
        let scope =
            done.iter().any(|it| it.step.compensate.is_some()).then(|| self.desk.open_group(new)).transpose()?;
        let mut tally = UnwindSummary::default();
        for made in done.iter().rev() {
            let id = &made.step.id;
            let Some(((peer, _), (deed, scope))) =
                made.step.compensate.as_ref().zip(self.compensation(made).zip(scope.as_ref()))
            else {
                let is_write = self.desk.read_call(&made.handle, |_, call| call.is_write())?;
                tally.left.extend(is_write.then(|| format!("Step `{id}` has no compensation, so its effect stands.")));
                continue;
            };
            let new = deed
                .map_err(Error::Refused)
                .and_then(|it| compensating_call(made.handle.call, peer.clone(), it, self.approval));
            match async { self.compensate(scope, made, new?).await }.await {
                Ok((State::Done, is_confirmed)) => tally.undone.push((id, is_confirmed)),
                Ok((state, _)) => tally.failed.push(format!("The compensation of `{id}` {}.", predicate(state))),
                Err(error) => tally.failed.push(format!("Step `{id}` could not be compensated: {error}.")),
            }
            self.desk.check_recordings()?;
            if self.desk.read_call(&made.handle, |_, call| call.runs().max > 1)? {
                tally.left.push(format!("Step `{id}` may have run more than once, and a compensation undoes one run."));
            }
        }
        let how = if tally.failed.is_empty() { GroupOutcome::Done } else { GroupOutcome::Failed };
        scope.iter().try_for_each(|scope| scope.end(how, &tally.sentences().join(" ")))?;

        let (stopper, has_turned) = (self.blocking_step(), !tally.undone.is_empty() || !tally.failed.is_empty());
        let cause = match stopper.as_ref().map(|made| (&made.step.id, made.state)) {
            Some((id, State::NotRun)) => format!("Step `{id}` did not run."),
            Some((id, state)) => {
                format!(
                    "Step `{id}` {}, and may itself have had an effect, which was not compensated.",
                    predicate(state)
                )
            }
            None => "A step of this run has been compensated, so it goes no further.".into(),
        };
        let halt = HaltReason::Step(stopper.as_ref().map_or(State::Failed, |made| made.state));
        let may_go_on = !tally.failed.is_empty() || (!has_turned && halt == HaltReason::Step(State::NotRun));
        Ok((GroupOutcome::Failed, [vec![cause], tally.sentences()].concat().join(" "), Some(halt), may_go_on))
    }

    /// Returns the compensation's state, and whether a verification confirms it.
    async fn compensate(&self, scope: &CallGroup, made: &StepCall<'_>, new: NewCall) -> Result<(State, bool), Error> {
        check_earlier(self.desk, made.handle.call, &new.peer)?;
        let (handle, was_known) = self.run_call(scope, new).await?;
        (self.report)(RunEvent::Finished(Progress { step: &made.step.id, handle: &handle, was_known }));
        self.desk
            .read_call(&handle, |_, call| (settled(call.state()), call.is_confirmed() && !call.rules.finds_tasks()))
    }
}

/// What came of an unwinding.
#[derive(Default)]
struct UnwindSummary<'a> {
    /// The steps that were compensated, and for each whether a verification confirms that.
    undone: Vec<(&'a String, bool)>,
    failed: Vec<String>,
    left: Vec<String>,
}

impl UnwindSummary<'_> {
    fn sentences(&self) -> Vec<String> {
        let list = |confirmed: bool, basis: &str| {
            let ids: Vec<String> =
                self.undone.iter().filter(|it| it.1 == confirmed).map(|it| format!("`{}`", it.0)).collect();
            (!ids.is_empty())
                .then(|| format!("Compensated {} ({}), {basis}.", plural(ids.len(), "step"), ids.join(", ")))
        };
        let undone = [list(true, "which verification confirms"), list(false, "by the peer's claim")];
        undone.into_iter().flatten().chain(self.failed.clone()).chain(self.left.clone()).collect()
    }
}
