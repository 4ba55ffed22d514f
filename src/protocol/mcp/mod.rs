//! The Model Context Protocol.
//!
//! - `request`, `parse_request`, `parse_response`, `decoder` and `outcome` have the jobs that [`super`] lists.
//! - `server` reads a handshake, `catalog` the list of tools, and `resources` the other lists.
//! - `client` reads what a client says of itself, and `cancellation` what its cancellations show.
//! - `key` finds the argument for an execution key, and `param_headers` those that are repeated in headers.
//! - `elicitation` is a server's questions, and `task` a call that goes on in the background.
//! - `error_patterns` finds the errors that a server does not mark.
//! - `observed` reads a call that a source reports without its frames.
//! - `pending` holds the decoder's open requests, and `preparsed` is its fast path for common frames.

mod cancellation;
mod catalog;
mod client;
mod decoder;
pub mod elicitation;
pub mod error_patterns;
pub mod key;
pub mod observed;
mod outcome;
pub mod param_headers;
mod parse_request;
mod parse_response;
mod pending;
mod preparsed;
pub mod request;
mod requester;
pub mod resources;
mod server;
pub mod task;

pub use cancellation::{CROSSING_TIME, CancelHabits, CancelReason};
pub use catalog::{Catalog, Tool};
pub use client::{ClientChannel, ClientInfo};
pub use decoder::{Decoder, Signal, TaskEvent, Update};
pub use outcome::{HEADER_MISMATCH, SessionFate, is_refused_before_dispatch, session_fate, task_outcome};
pub use parse_request::{ParsedRequest, trace};
pub use parse_response::ToolResult;
pub use pending::{Id, IdType, RequestKey};
pub use preparsed::Preparsed;
pub use requester::{Requester, progress_in};
pub use server::{ProtocolGeneration, Server};

pub const CALL_TOOL: &str = "tools/call";
pub const LIST_TOOLS: &str = "tools/list";
pub const READ: &str = "resources/read";
pub const GET_PROMPT: &str = "prompts/get";
pub const COMPLETE: &str = "completion/complete";
pub const DISCOVER: &str = "server/discover";
pub const INITIALIZE: &str = "initialize";
pub const LISTEN: &str = "subscriptions/listen";
pub const CANCELLED: &str = "notifications/cancelled";
pub const PROGRESS: &str = "notifications/progress";
pub const SESSION_HEADER: &str = "mcp-session-id";

/// Whether a method's parameters have a field `arguments`.
pub fn has_own_arguments(method: &str) -> bool {
    matches!(method, CALL_TOOL | GET_PROMPT)
}

/// Whether a method does something for the user, rather than making that possible.
pub fn is_work(method: &str) -> bool {
    matches!(method, CALL_TOOL | READ | GET_PROMPT)
}
