//! Compensates the steps of a run that has failed, and says which effects remain.

use serde_json::json;

use super::{HaltReason, Progress, Run, RunEnd, RunEvent, StepCall, predicate, settled};
use crate::config::rules::compensate::CallTemplate;
use crate::engine::{GroupOutcome, State};
use crate::harness::compensate::{FillError, check_earlier, compensating_call, fill};
use crate::journal::group_method;
use crate::runtime::{CallGroup, Error, NewCall, NewGroup};
use crate::session::CallLocator;
use crate::util::text::plural;

impl Run<'_> {
    /// A step's compensation, filled in.
    pub(super) fn compensation(&self, step_call: &StepCall<'_>) -> Option<Result<CallTemplate, FillError>> {
        let (_, template) = step_call.step.compensate.as_ref()?;
        let results = self.results.borrow();
        Some(fill(template, &results[&step_call.step.id], &[("steps", &results), ("run", &self.id)]))
    }

    /// Finishes the unwinding of an earlier run, and sends none of its steps.
    pub(super) async fn resume_unwinding(&self, known: Vec<Option<CallLocator>>) -> Result<RunEnd, Error> {
        for (step, handle) in self.playbook.steps.iter().zip(known) {
            let Some(handle) = handle else { continue };
            let step_call = self.collect_result(step, handle, true)?;
            self.calls.borrow_mut().push(step_call);
        }
        self.unwind().await
    }

    /// Compensates the steps that are done, the last first. A compensation that fails does not stop the others.
    pub(super) async fn unwind(&self) -> Result<RunEnd, Error> {
        let mut done = self.calls.borrow().clone();
        done.retain(|step_call| step_call.state == State::Done);
        let budget = self.playbook.compensation_budget;
        let parent = Some(self.group.id());
        let new =
            NewGroup { method: group_method::UNWIND, name: "compensate".into(), arguments: json!({}), budget, parent };
        let has_compensation = done.iter().any(|step_call| step_call.step.compensate.is_some());
        let group = if has_compensation { Some(CallGroup::open(self.runtime, new)?) } else { None };
        let mut summary = UnwindSummary::default();
        for step_call in done.iter().rev() {
            let id = &step_call.step.id;
            let (Some((peer, _)), Some(template), Some(group)) =
                (&step_call.step.compensate, self.compensation(step_call), &group)
            else {
                if self.runtime.read_call(&step_call.handle, |_, call| call.is_write())? {
                    summary.left.push(format!("Step `{id}` has no compensation, so its effect stands."));
                }
                continue;
            };
            let new = template
                .map_err(Error::from)
                .and_then(|template| compensating_call(step_call.handle.call, peer.clone(), template, self.approval));
            let compensated = match new {
                Ok(new) => self.compensate(group, step_call, new).await,
                Err(error) => Err(error),
            };
            match compensated {
                Ok((State::Done, true)) => summary.confirmed.push(id),
                Ok((State::Done, false)) => summary.unconfirmed.push(id),
                Ok((state, _)) => summary.failed.push(format!("The compensation of `{id}` {}.", predicate(state))),
                Err(error) => summary.failed.push(format!("Step `{id}` could not be compensated: {error}.")),
            }
            self.runtime.check_recordings()?;
            if self.runtime.read_call(&step_call.handle, |_, call| call.runs().max > 1)? {
                summary
                    .left
                    .push(format!("Step `{id}` may have run more than once, and a compensation undoes one run."));
            }
        }
        let how = if summary.failed.is_empty() { GroupOutcome::Done } else { GroupOutcome::Failed };
        if let Some(group) = &group {
            group.end(how, &summary.sentences().join(" "))?;
        }

        let blocker = self.blocking_step();
        let is_unwinding =
            !summary.confirmed.is_empty() || !summary.unconfirmed.is_empty() || !summary.failed.is_empty();
        let cause = match blocker.as_ref().map(|step_call| (&step_call.step.id, step_call.state)) {
            Some((id, State::NotRun)) => format!("Step `{id}` did not run."),
            Some((id, state)) => {
                format!(
                    "Step `{id}` {}, and may itself have had an effect, which was not compensated.",
                    predicate(state)
                )
            }
            None => "A step of this run has been compensated, so it goes no further.".into(),
        };
        let halt = HaltReason::Step(blocker.as_ref().map_or(State::Failed, |step_call| step_call.state));
        let can_resume = !summary.failed.is_empty() || (!is_unwinding && halt == HaltReason::Step(State::NotRun));
        let why = [vec![cause], summary.sentences()].concat().join(" ");
        Ok(RunEnd { outcome: GroupOutcome::Failed, why, stop: Some(halt), can_resume })
    }

    /// Returns the compensation's state, and whether a verification confirms it.
    async fn compensate(
        &self,
        group: &CallGroup,
        step_call: &StepCall<'_>,
        new: NewCall,
    ) -> Result<(State, bool), Error> {
        check_earlier(self.runtime, step_call.handle.call, &new.peer)?;
        let (handle, was_known) = self.run_call(group, new).await?;
        (self.report)(RunEvent::Finished(Progress { step: &step_call.step.id, handle: &handle, was_known }));
        self.runtime.read_call(&handle, |_, call| (settled(call.state()), call.is_confirmed() && !call.is_send()))
    }
}

/// The outcome of an unwinding.
#[derive(Default)]
struct UnwindSummary<'a> {
    /// The steps that were compensated, with and without a verification that confirms it.
    confirmed: Vec<&'a String>,
    unconfirmed: Vec<&'a String>,
    failed: Vec<String>,
    left: Vec<String>,
}

impl UnwindSummary<'_> {
    fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for (steps, basis) in
            [(&self.confirmed, "which verification confirms"), (&self.unconfirmed, "by the peer's claim")]
        {
            if !steps.is_empty() {
                let ids: Vec<String> = steps.iter().map(|id| format!("`{id}`")).collect();
                sentences.push(format!("Compensated {} ({}), {basis}.", plural(ids.len(), "step"), ids.join(", ")));
            }
        }
        sentences.extend_from_slice(&self.failed);
        sentences.extend_from_slice(&self.left);
        sentences
    }
}
