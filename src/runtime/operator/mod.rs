//! What an operator can do to a call or a session.

pub mod actions;
mod answer;
pub mod breakpoints;
pub mod login;
pub mod replay;
pub mod resolve_peer;
mod tasks;
