//! The engine's work on a call, from a request to start until it stops.

use std::time::Duration;

use crate::engine::{AbandonReason, Approval, Goal, StopReason, Time};

/// The engine's work on one [`RunRequest`](crate::engine::RunRequest).
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct EngineRun {
    pub goal: Goal,
    pub started: Time,
    pub held_since: Option<Time>,
    /// Since when the run has waited for a person's input or login. `answered` is when the last such wait ended.
    pub asked_since: Option<Time>,
    pub(in crate::engine) answered: Option<Time>,
    /// The time spent waiting for a person in holds that have ended. The budget does not pay for it.
    pub(in crate::engine) waited: Duration,
    pub stopped: Option<(Time, StopReason)>,
    pub denial: Option<String>,
    pub(in crate::engine) approval: Approval,
    /// Someone is there to answer the peer's questions.
    pub(in crate::engine) is_attended: bool,
    pub(in crate::engine) is_prepared: bool,
    /// A stop that has been asked for, and the reason for abandoning an attempt that is in flight.
    pub(in crate::engine) halt: Option<(StopReason, AbandonReason)>,
    /// When the operator first cancelled the run.
    pub(in crate::engine) cancelled: Option<Time>,
    pub(in crate::engine) first_attempt: usize,
    pub(in crate::engine) first_verification: usize,
}

impl EngineRun {
    /// The time spent waiting for a person.
    pub fn waited(&self, now: Time) -> Duration {
        self.waited + self.held_since.or(self.asked_since).map_or(Duration::ZERO, |since| now.since(since))
    }

    pub(in crate::engine) fn end_hold(&mut self, at: Time) {
        self.waited = self.waited(at);
        self.held_since = None;
        self.asked_since = None;
    }

    pub(in crate::engine) fn begin_input_wait(&mut self, at: Time) {
        self.asked_since.get_or_insert(at);
    }

    pub(in crate::engine) fn end_input_wait(&mut self, at: Time) {
        if self.asked_since.is_some() {
            self.end_hold(at);
            self.answered = Some(at);
        }
    }
}
