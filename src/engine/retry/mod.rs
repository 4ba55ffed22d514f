//! Decides what happens to a write that resembles an earlier one.
//!
//! [`decide`] is the one matcher. It takes a [`Request`] and a [`History`] of the earlier calls that could match it,
//! each as a [`PriorCall`], and returns a [`Decision`]: pass, hand over, challenge or block, with a reason.
//! `table` has the rules, in the order of the table in `docs/reference/guard.md`.

mod action;
mod challenge;
mod client_wait;
mod decision;
pub(super) mod delivery;
mod hang_up;
mod matcher;
mod observer;
mod policy;
mod prior;
mod request;
mod shape;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use action::Action;
pub use challenge::{
    BATCH_WINDOW, CHALLENGE_LIFETIME, Challenge, ChallengeId, challenge_ignores_plumbing, is_challenge_in_time,
};
pub use client_wait::{has_client_timed_out, is_slow_write};
pub use decision::{Decision, Likeness, Match, Reason, Response, Step};
pub use delivery::{BATCH_GAP, Delivery, MissedResult};
pub use hang_up::HangUp;
pub use matcher::{History, decide, made_by_hand};
pub use observer::{AfterMiss, after_miss, could_double, is_repeat, likeness_to_unsettled};
pub use policy::{Policy, ToolClass};
pub use prior::{Origin, PriorCall, SessionFacts, Status};
pub use request::Request;
pub use shape::{Shape, remove_context, remove_plumbing};

/// How long a call counts as recent: for a hand-over, for a similar request, and for a repeat that needs confirming.
pub const RECENT: Duration = Duration::from_secs(600);
