//! The Agent Communication Protocol: requests into bytes, and bytes into facts.
//!
//! A run is a task by another name, and a session is a context. So this adapter only translates
//! between ACP's JSON and the shapes of A2A 1.0, and `a2a` follows a run as it does a task.

pub mod manifest;
pub mod request;
pub mod run;

/// The member of a call's message that names one of a server's agents.
pub const AGENT: &str = "agentName";
/// The response header that names a run before its body does.
pub const RUN_HEADER: &str = "run-id";
