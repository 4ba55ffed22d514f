//! A scope stands for a whole playbook, conversation or probe, and is the parent of its calls.
//!
//! It is a call that sends nothing itself, so that trees, budgets and cancelling need no second kind.

use serde::{Deserialize, Serialize};

use crate::engine::{Call, State};

/// How a scope ended. This is written to recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Failed,
    /// It stopped at a call whose outcome was unknown.
    Doubt,
    /// It stopped at a call that asked for input.
    NeedsInput,
    Canceled,
}

impl Call {
    pub fn is_scope(&self) -> bool {
        self.subject.kind == crate::engine::CallKind::Group
    }

    /// How a scope ended, and a sentence on why.
    pub fn ending(&self) -> Option<&(Ending, Box<str>)> {
        self.rest.as_ref()?.ending.as_ref()
    }

    pub(in crate::engine) fn scope_state(&self) -> State {
        match self.ending().map(|(how, _)| how) {
            None if self.is_driven() => State::Running,
            Some(Ending::Done) => State::Done,
            Some(Ending::Failed) => State::Failed,
            Some(Ending::NeedsInput) => State::NeedsInput,
            Some(Ending::Canceled) => State::Canceled,
            Some(Ending::Doubt) | None => State::InDoubt,
        }
    }

    pub(in crate::engine) fn why_scope(&self) -> String {
        match self.ending() {
            Some((_, why)) => why,
            None if self.is_halting() => "It is being cancelled.",
            None if self.is_held() => "A call under it waits for the operator, which costs no budget.",
            None if self.is_driven() => "It is under way.",
            None => "Its process ended first; the calls under it show how far it got.",
        }
        .into()
    }
}
