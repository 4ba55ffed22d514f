//! The operations of the CLI, the TUI and the harnesses on a [`super::Runtime`], one job in each file.

pub mod answered_task;
pub mod caller;
pub mod group;
pub mod login;
pub mod new_call;
pub mod probe;
pub mod replay;
pub mod resources;
pub mod sampling;
