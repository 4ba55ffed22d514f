//! What is known about a call, and what to do about it next.
//!
//! A [`Call`] is a fold of [`Fact`]s. Its verdict and the engine's next [`Command`] are both
//! pure functions of that fold, so recovering from a crash is nothing more than folding again.
//!
//! This module must never know a clock, a file, a socket, a random number or a protocol's name.
//! That is what lets `sim` run it through any number of fault schedules.

mod attempt;
mod caller;
pub mod engine;
mod evidence;
mod fact;
mod fault;
mod fold;
pub mod guard;
mod history;
mod id;
mod model;
mod pause;
mod question;
mod rules;
mod runs;
mod scope;
mod task;
mod time;
mod verdict;
mod why;

#[cfg(test)]
mod sim;
#[cfg(test)]
mod tests;

pub use attempt::{Again, Attempt, Cause, End, Leave, Outcome};
pub use caller::{Acceptance, Caller, Callers, Relation};
pub use evidence::{Finding, Look, PagingSign, Purpose, Reading};
pub use fact::{Approval, Fact, Goal, Order, Stop};
pub use fault::*;
pub use history::Past;
pub use id::{Body, CallId, Digest, Key, Reply};
pub use model::{Budget, Call, Gaps, KeyOrigin, Subject};
pub use pause::{Pause, Point};
pub use question::{Question, Round, Via};
pub use rules::{Approve, Claims, Contract, Hints, Proof, Rules, Source};
pub use runs::Runs;
pub use scope::Ending;
pub use task::{CancelState, News, Phase, Piece, Task, TaskId};
pub use time::{Moment, Time};
pub use verdict::{Flag, State};
