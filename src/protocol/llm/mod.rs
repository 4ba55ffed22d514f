//! The adapter for language models: a conversation into a request, and a response into facts.
//!
//! It speaks OpenAI's chat completions, as the many servers that copy it do, and Anthropic's
//! messages. It must never know what to do about a reply.

mod anthropic;
mod decoder;
mod openai;
mod outcome;
mod parse_response;
mod request;
mod tool;

#[cfg(test)]
mod tests;

pub use decoder::StreamDecoder;
pub use outcome::Remedy;
pub use parse_response::{FinishReason, LlmReply, Usage, arguments_of};
pub use request::{Message, RequestBody, RequestSettings, headers};
pub use tool::{ToolNames, ToolSpec};

/// The method of a call that asks a model for one turn.
pub const TURN: &str = "model/turn";
