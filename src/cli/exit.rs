//! Exit codes.

use crate::engine::{Call, State, StopReason};

/// The meaning of a command's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done,
    Failed,
    Usage,
    InDoubt,
    NotRun,
    NeedsInput,
    /// The exit code of the server behind a stdio tap.
    Server(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::InDoubt => 3,
            Exit::NotRun => 4,
            Exit::NeedsInput => 5,
            Exit::Server(code) => code,
        }
    }

    pub fn of(call: &Call) -> Exit {
        match call.state() {
            State::NotRun if call.stop_reason() == Some(StopReason::NoKey) => Exit::Usage,
            state => Exit::of_state(state),
        }
    }

    pub fn of_state(state: State) -> Exit {
        match state {
            State::Done => Exit::Done,
            State::Failed | State::Canceled => Exit::Failed,
            // A call that another process is still working on has an unknown outcome, like a call in doubt.
            State::InDoubt | State::Running | State::Held => Exit::InDoubt,
            State::NotRun => Exit::NotRun,
            State::NeedsInput => Exit::NeedsInput,
        }
    }
}
