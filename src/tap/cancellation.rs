//! Decides which of a client's cancellations a guard passes on.
//!
//! An abort has to reach the server, so that the work stops. A timeout is held back, so that the
//! answer is there when the client retries.

use std::time::Duration;

use crate::config::{OnCancel, ToolRules};
use crate::protocol::mcp::{CancelHabits, CancelReason};

/// What is to happen to a call whose client has stopped waiting for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// The server is told to stop.
    Abort,
    /// The call continues, so that a retry can get its answer.
    KeepRunning,
}

/// How the cancellation of one request is judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct CancelPolicy {
    on_cancel: OnCancel,
    pub habits: CancelHabits,
}

impl CancelPolicy {
    pub fn of(rules: &ToolRules) -> CancelPolicy {
        let habits = CancelHabits { stated_timeout: rules.stated_client_timeout, ..CancelHabits::of(&rules.rules) };
        CancelPolicy { on_cancel: rules.on_cancel, habits }
    }

    /// Whether to forward a cancellation that came after the client had `waited` this long.
    pub fn is_abort(self, reason: &str, waited: Duration) -> bool {
        match self.on_cancel {
            OnCancel::Forward => true,
            OnCancel::Keep => false,
            OnCancel::Auto => !self.habits.is_timeout(CancelReason::of(reason), waited),
        }
    }
}
