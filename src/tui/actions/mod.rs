//! The commands that reach a peer, a recording or the config. Each checks what it can, and then queues an `Effect`.

pub mod call_actions;
pub mod calls;
pub mod confirm;
pub mod debugger;
pub mod edit;
pub mod elicitation;
pub mod files;
pub mod findings;
pub mod harness;
pub mod login;
pub mod message_fields;
pub mod peers;
pub mod recordings;
pub mod resources;
pub mod submit;
pub mod tasks;
pub mod trust;
pub mod verify_rule;
