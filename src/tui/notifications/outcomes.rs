//! Reports the outcome of an operator's action, once its call is idle again.

use crate::engine::{Call, CancelState, Goal, State, Task};
use crate::session::{CallLocator, Severity};
use crate::tui::feedback::Feedback;
use crate::tui::sessions::OpenSessions;

pub struct PendingOutcome {
    pub locator: CallLocator,
    /// How many attempts the call had before the action.
    pub attempts: usize,
    /// `None` for a cancellation.
    pub goal: Option<Goal>,
}

#[derive(Default)]
pub struct PendingOutcomes(Vec<PendingOutcome>);

impl PendingOutcomes {
    pub fn add(&mut self, pending: PendingOutcome) {
        self.0.push(pending);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Shows the outcome of the first action that has finished. Returns whether there was one.
    pub fn report_next(&mut self, sessions: &OpenSessions, feedback: &mut Feedback) -> bool {
        let finished = self.0.iter().enumerate().find_map(|(at, pending)| Some((at, pending.finished_call(sessions)?)));
        let Some((at, call)) = finished else { return false };
        if let Some((text, severity)) = self.0.remove(at).describe(call) {
            feedback.show_toast(text, severity);
        }
        true
    }
}

impl PendingOutcome {
    fn finished_call<'a>(&self, sessions: &'a OpenSessions) -> Option<&'a Call> {
        let (session, call) = sessions.timeline.get(sessions.locate(&self.locator)?);
        // A call continues when only its spare task is cancelled.
        let is_spare_cancelled = self.goal.is_none() && !call.is_halting() && !call.is_cancelling();
        (session.is_caught_up && (!call.is_active() || is_spare_cancelled)).then_some(call)
    }

    fn describe(&self, call: &Call) -> Option<(String, Severity)> {
        let Some(goal) = self.goal else { return describe_cancellation(call) };
        let is_refused = goal == Goal::Complete && call.attempts.len() == self.attempts && call.runs().max > 0;
        let verdict = format!("{}: {}, runs {}", call.target.title(), call.state().label(), call.runs());
        let severity = if call.state() == State::Done { Severity::Good } else { Severity::Doubt };
        Some((if is_refused { format!("Not sent again. {verdict}") } else { verdict }, severity))
    }
}

/// The outcome of the latest request to cancel one of a call's tasks.
fn describe_cancellation(call: &Call) -> Option<(String, Severity)> {
    let task: &Task = call.tasks().iter().max_by_key(|task| task.cancel.as_ref().map(|cancel| cancel.requested))?;
    let id = format!("{:.12}", task.id);
    Some(match (task.cancel_state()?, &task.cancel.as_ref()?.problem) {
        (CancelState::Confirmed, _) => {
            (format!("Cancel confirmed for task {id}. That undoes nothing."), Severity::Good)
        }
        (CancelState::TooLate, _) => {
            (format!("Too late to cancel: task {id} {}.", task.phase.predicate()), Severity::Doubt)
        }
        (CancelState::Requested, None) => {
            (format!("Cancel requested, and not confirmed: task {id} may still be running."), Severity::Doubt)
        }
        (CancelState::Requested, Some(problem)) => {
            (format!("Cancelling task {id} failed: {}", problem.text), Severity::Bad)
        }
    })
}
