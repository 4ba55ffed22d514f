//! What is known about a call, and what to do about it next.
//!
//! A [`Call`] is the result of applying a sequence of [`CallEvent`]s. Its verdict and the engine's next
//! [`Command`](decide::Command) are both pure functions of that state, so recovering from a crash is only
//! applying the events again.
//!
//! This module must never know a clock, a file, a socket, a random number or a protocol's name.
//! That is what lets `sim` run it through any number of fault schedules.

pub mod actions;
mod call;
pub mod decide;
pub mod guard;
mod id;
pub mod retry;
mod time;

#[cfg(test)]
pub mod sim;
#[cfg(test)]
mod tests;

pub use crate::util::digest::Digest;
pub use call::attempt::{AbandonReason, Attempt, AttemptEnd, Cause, Outcome, Rejection, Retryability};
pub use call::budget::Budget;
pub use call::caller::{Acceptance, Caller, Callers, Relation};
pub use call::client_request::Intervention;
pub use call::event::{Approval, CallEvent, Goal, RunRequest, StopReason};
pub use call::evidence::{EffectCount, PagingSign, ResolvedBy, VerifyPurpose, VerifyRun, VerifyVerdict};
pub use call::explain::Explainer;
pub use call::fault::*;
pub use call::group::GroupOutcome;
pub use call::pause::{Pause, PausePoint};
pub use call::question::{Question, QuestionChannel, Round};
pub use call::rules::{
    ApprovalPolicy, Claims, CommandClass, Contract, ContractSource, ErrorPattern, HintPolicy, Identity, OnError,
    PackUse, Repeats, Rules, VerifySpec,
};
pub use call::runs::Runs;
pub use call::snapshot::{self, HistoryEntry};
pub use call::target::{CallKind, CallTarget};
pub use call::task::{CancelState, ChunkRef, StatusMessage, Task, TaskId, TaskPhase, TaskUpdate};
pub use call::verdict::{Flag, State};
pub use call::{Call, KeyOrigin, Recurrence, TraceGaps};
pub use id::{CallId, CallIndex, ClientKey, Key, MessageRef, PerCall, RecordRef};
pub use time::{Moment, Time};
