//! The Agent Communication Protocol.
//!
//! A run is a task by another name, and a session is a context. So this module only translates between ACP's
//! JSON and the shapes of A2A 1.0. It has no `decoder` and no `outcome`, since [`super::a2a`] follows a run as it does a task.
//!
//! - `request`, `parse_request` and `parse_response` have the jobs that [`super`] lists.
//! - `convert` turns a run into a task, and `run` assembles a run from its events.
//! - `manifest` turns a server's manifests into a card.

mod convert;
pub mod manifest;
mod parse_request;
mod parse_response;
pub mod request;
pub mod run;

pub use convert::{as_task, is_run};
pub use parse_response::{parse_run_id, whole_run};

/// The field of a call's message that names one of a server's agents.
pub const AGENT: &str = "agentName";
/// The response header that names a run before its body does.
pub const RUN_HEADER: &str = "run-id";
