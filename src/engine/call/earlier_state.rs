//! A call as it stood at an earlier time, so that a later request is judged by what had happened when it was sent.

use crate::engine::{AbandonReason, Attempt, Call, Time};

impl Call {
    /// A copy without what began or ended after `time`, on the steady clock.
    ///
    /// The copy is for the retry matcher. A task keeps its latest phase, since a call has no history of those.
    pub fn as_of(&self, time: Time) -> Call {
        let mut call = self.clone();
        call.attempts.retain(|attempt| attempt.started.steady <= time);
        for attempt in &mut call.attempts {
            attempt.abandoned.take_if(|(at, _)| *at > time);
            attempt.outcome.take_if(|(at, _)| *at > time);
            attempt.closed_at.take_if(|at| *at > time);
            attempt.last_activity = attempt.last_activity.min(time);
        }
        call.engine_run.take_if(|run| run.started > time);
        if let Some(run) = &mut call.engine_run {
            run.stopped.take_if(|(at, _)| *at > time);
        }
        let Some(extras) = &mut call.extras else { return call };
        extras.client_requests.retain(|request| request.matched_at <= time);
        for request in &mut extras.client_requests {
            request.left.take_if(|at| *at > time);
            request.response.take_if(|(at, _)| *at > time);
        }
        extras.verifications.retain(|record| record.finished <= time);
        extras.resolutions.retain(|resolution| resolution.at <= time);
        extras.faults.retain(|fault| fault.at <= time);
        extras.tasks.retain(|task| task.named_at <= time);
        call
    }

    /// A quick test that every call passes whose client has, at some time, certainly missed its outcome.
    pub fn shows_signs_of_a_miss(&self) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.abandoned.is_some() || attempt.leaves_doubt() || attempt.is_in_background)
            || self.client_requests().iter().any(|request| request.left.is_some())
            || self.tasks().iter().any(|task| task.is_dropped)
            || !self.faults().is_empty()
            || self.confirmed_at().is_some()
            || (self.rules.class.is_some() && self.extras.as_ref().is_some_and(|extras| extras.may_have_left.is_some()))
    }

    /// Whether the call is over, and its client neither got an answer nor ever said that it had stopped waiting.
    pub fn ended_in_silence(&self) -> bool {
        let is_silent = |attempt: &Attempt| {
            attempt.answered_at().is_none()
                && !matches!(attempt.abandoned, Some((_, AbandonReason::Quit | AbandonReason::Timeout)))
        };
        !self.is_active() && self.attempts.iter().all(is_silent)
    }
}
