//! Taps and guards.

pub mod a2a_guard;
pub mod a2a_plain;
pub mod approvals;
mod bridge;
pub mod bridge_login;
pub mod callers;
mod client_login;
pub mod clients;
pub mod elicitation;
pub mod faults;
pub mod guard;
pub mod holds;
pub mod http;
mod long_runs;
pub mod notes;
pub mod operator;
pub mod plain;
pub mod plumbing;
pub mod restarts;
mod reworded;
pub mod similar_requests;
pub mod transparency;
