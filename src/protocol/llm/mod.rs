//! The APIs of LLMs: OpenAI's chat completions, which many servers copy, and Anthropic's messages.
//!
//! - `request`, `parse_request`, `parse_response`, `decoder` and `outcome` have the jobs that [`super`] lists.
//! - `openai` and `anthropic` hold what differs between the APIs, in both directions.
//! - `conversation` is the input of a request, and `tool` fits a tool's name and schema to both APIs.

mod anthropic;
mod conversation;
mod decoder;
mod openai;
mod outcome;
mod parse_request;
mod parse_response;
mod request;
mod tool;

#[cfg(test)]
mod tests;

pub use conversation::Message;
pub use decoder::StreamDecoder;
pub use outcome::Remedy;
pub use parse_response::{FinishReason, LlmReply, Usage, arguments_of};
pub use request::{RequestBody, RequestSettings, headers};
pub use tool::{ToolNames, ToolSpec};

/// The method of a call that asks a model for one turn.
pub const TURN: &str = "model/turn";
