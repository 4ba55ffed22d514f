//! What is known about a call, and what to do about it next.
//!
//! A [`Call`] is a fold of [`Fact`]s. Its verdict and the engine's next [`Command`] are both
//! pure functions of that fold, so recovering from a crash is nothing more than folding again.
//!
//! This module must never know a clock, a file, a socket, a random number or a protocol's name.
//! That is what lets `sim` run it through any number of fault schedules.

mod call;
pub mod decide;
pub mod guard;
mod id;
mod time;

#[cfg(test)]
mod sim;
#[cfg(test)]
mod tests;

pub use call::attempt::{Again, Attempt, Cause, End, Leave, Outcome};
pub use call::caller::{Acceptance, Caller, Callers, Relation};
pub use call::event::{Approval, Fact, Goal, Order, Stop};
pub use call::evidence::{Finding, Look, PagingSign, Purpose, Reading};
pub use call::fault::*;
pub use call::group::Ending;
pub use call::pause::{Pause, Point};
pub use call::question::{Question, Round, Via};
pub use call::rules::{Approve, Claims, Contract, Hints, Proof, Rules, Source};
pub use call::runs::Runs;
pub use call::snapshot::Past;
pub use call::task::{CancelState, News, Phase, Piece, Task, TaskId};
pub use call::verdict::{Flag, State};
pub use call::{Budget, Call, CallKind, Gaps, KeyOrigin, Subject};
pub use id::{Body, CallId, Digest, Key, Reply};
pub use time::{Moment, Time};
