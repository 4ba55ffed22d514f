//! Reads what the session state does not keep, and selects and sums calls.

pub mod answer;
pub mod artifacts;
pub mod catalog;
pub mod conversation;
pub mod filter;
pub mod http_status;
pub mod identity;
pub mod join;
mod message_context;
pub mod offering;
pub mod own_tool;
pub mod payloads;
pub mod prior_call;
pub mod protocol;
pub mod questions;
pub mod recurrence;
pub mod rows;
pub mod seek;
pub mod stats;
pub mod terms;
pub mod timeline;
pub mod transcript;
pub mod unsettled;
pub mod withheld;
