//! An LLM's reply in one turn, whichever API it came by.

use serde::Serialize;
use serde_json::Value;

use crate::journal::{Block, ToolCall};
use crate::util::json::{Object, ParseError, parse_bounded};

/// The most blocks in one reply. A model that is stuck can go on making tool calls for ever.
pub(super) const MAX_BLOCKS: usize = 1_024;

/// Why the events of an LLM's reply cannot be put together.
#[derive(Debug, thiserror::Error)]
pub(super) enum MalformedReply {
    #[error("it began again in the middle")]
    Restarted,
    #[error("one of its blocks is not an object")]
    BlockNotAnObject,
    #[error("it has over 1,024 blocks")]
    TooManyBlocks,
    #[error("it continues a block that never began")]
    UnknownBlock,
    #[error("it has over 1,024 tool calls")]
    TooManyToolCalls,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LlmReply {
    pub content: Vec<Block>,
    pub finish: Option<FinishReason>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    /// The reply ended normally. Only the content shows whether it calls tools, since servers mix up the two reasons.
    Stop,
    /// The reply ran into the limit on its output, or the end of its context window.
    Length,
    Refusal,
    /// The turn continues when the reply is sent back unchanged.
    Pause,
    /// The server gave up on the reply.
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// All of the request, whether or not it came from a cache.
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl LlmReply {
    pub fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|block| match block {
            Block::Text { text } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn thinking(&self) -> String {
        let thoughts = self.content.iter().filter_map(|block| match block {
            Block::Thinking { thinking, .. } => Some(thinking.as_str()),
            _ => None,
        });
        thoughts.collect()
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.content.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            _ => None,
        })
    }
}

impl FinishReason {
    /// Reads a finish or stop reason. Servers have many words for an ordinary end.
    pub(super) fn parse(reason: &Value) -> Option<FinishReason> {
        Some(match reason.as_str()?.to_ascii_lowercase().as_str() {
            "" | "null" => return None,
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => FinishReason::Length,
            "refusal" | "content_filter" | "safety" | "sensitive" => FinishReason::Refusal,
            "pause_turn" => FinishReason::Pause,
            "abort" | "aborted" | "cancelled" | "timeout" | "insufficient_system_resource" => FinishReason::Error,
            other if ["error", "failed", "malformed"].iter().any(|word| other.contains(word)) => FinishReason::Error,
            _ => FinishReason::Stop,
        })
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Usage>>(all: I) -> Usage {
        all.fold(Usage::default(), |sum, usage| Usage {
            input_tokens: sum.input_tokens.saturating_add(usage.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(usage.output_tokens),
        })
    }
}

/// Why a tool call's arguments cannot be used. The text follows "its arguments".
#[derive(Debug, thiserror::Error)]
pub enum ArgumentsError {
    #[error("are not a JSON object")]
    NotObject,
    #[error("are not valid JSON ({0})")]
    Invalid(ParseError),
}

/// A tool call's arguments. Nothing is repaired, since a guess could be a write that nobody meant.
pub fn arguments_of(call: &ToolCall) -> Result<Object, ArgumentsError> {
    // Either API streams no text at all for a call with no arguments.
    if call.arguments.trim().is_empty() {
        return Ok(Object::new());
    }
    match parse_bounded(&call.arguments) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(ArgumentsError::NotObject),
        Err(error) => Err(ArgumentsError::Invalid(error)),
    }
}
