//! The commands that reach a peer, a recording or the config. Each takes the parts of the state that it needs, checks
//! what it can, and leaves an overlay, a toast or an `Effect` in the `Feedback`.

pub mod agent_sessions;
pub mod calls;
pub mod completion;
pub mod confirm;
pub mod debugger;
pub mod dialogs;
pub mod edit;
pub mod elicitation;
pub mod files;
pub mod find_peer;
pub mod findings;
pub mod forms;
pub mod harness;
pub mod login;
pub mod lookup;
pub mod message_fields;
pub mod peers;
pub mod prompts;
pub mod quit;
pub mod recordings;
pub mod resources;
mod rivals;
pub mod session_list;
pub mod submit;
pub mod tasks;
pub mod themes;
pub mod trust;
