//! Tests a tool's claimed contract, by sending one key more than once and counting the effects.
//!
//! `plan` works out what to send, `trial` sends it, and `findings` reports the result.

mod change;
mod findings;
mod plan;
mod trial;

pub use findings::{Findings, Verdict};
pub use plan::{Probe, plan};
