//! What an operator can do to a call of a live session, or to the session as a whole.

pub mod actions;
mod answer;
mod approval;
pub mod debugger;
pub mod lookup;
pub mod replay;
pub mod request;
pub mod resolve_peer;
mod runs;
mod tasks;
