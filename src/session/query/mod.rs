//! Reads what the session state does not keep, and selects and sums calls.

pub mod artifacts;
pub mod conversation;
pub mod filter;
pub mod identity;
pub mod payloads;
pub mod problem_marks;
pub mod questions;
pub mod seek;
pub mod stats;
pub mod timeline;
pub mod withheld;
