//! A group stands for a whole playbook, conversation or probe, and is the parent of its calls.
//!
//! A group is a call that sends nothing itself, so that trees, budgets and cancelling need no second kind.

use serde::{Deserialize, Serialize};

use crate::engine::{Call, State};

/// How a group ended. This is written to recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupOutcome {
    Done,
    Failed,
    /// The group stopped at a call whose outcome was unknown.
    Doubt,
    /// The group stopped at a call that asked for input.
    NeedsInput,
    Canceled,
}

pub(super) fn state(group: &Call) -> State {
    match group.group_outcome().map(|(how, _)| how) {
        None if group.has_active_run() => State::Running,
        Some(GroupOutcome::Done) => State::Done,
        Some(GroupOutcome::Failed) => State::Failed,
        Some(GroupOutcome::NeedsInput) => State::NeedsInput,
        Some(GroupOutcome::Canceled) => State::Canceled,
        Some(GroupOutcome::Doubt) | None => State::InDoubt,
    }
}
