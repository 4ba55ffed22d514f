//! The records of a conversation with an LLM. Every type here is part of the recording format.
//!
//! An LLM's replies are in frames, like any peer's answer. These records hold the rest of the conversation.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::guard::GuardResponse;
use crate::engine::{CallId, Digest};
use crate::journal::ExchangeId;

#[derive(Debug, Serialize, Deserialize)]
pub struct ConversationRecord {
    /// The group of the conversation's first prompt.
    pub conversation: CallId,
    pub step: ConversationStep,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConversationStep {
    Begin(Box<ConversationStart>),
    Prompt {
        text: String,
    },
    /// A turn that a fork has copied from the original conversation.
    #[serde(rename = "recall")]
    Forked(Box<ForkedTurn>),
    /// The LLM is about to be asked, by this call.
    Turn {
        call: CallId,
        window: ContextWindow,
    },
    /// A tool call of the latest turn, by its place in that turn, is served by this call.
    Use {
        index: usize,
        #[serde(flatten)]
        by: ServingCall,
    },
    /// The LLM is given this output for a tool call of the latest turn.
    #[serde(rename = "told")]
    ToolResult {
        index: usize,
        #[serde(rename = "told")]
        output: ToolOutput,
    },
    /// Something that the user should know, such as that a peer is down.
    Notice {
        text: String,
    },
    End {
        why: PromptEnd,
        text: String,
    },
    /// A step that a later release added.
    #[serde(untagged)]
    Unknown(Value),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConversationStart {
    pub model: String,
    /// The names of the peers whose tools were asked for.
    pub peers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fork: Option<ForkPoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForkPoint {
    pub session: String,
    pub conversation: CallId,
    /// The first turn that is not the original's.
    pub turn: usize,
    /// The writes of the original whose outcome the copied turns do not show.
    pub unseen: Vec<ServingCall>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForkedTurn {
    pub api: String,
    pub content: Vec<Block>,
    /// The result of each tool call in `content`.
    pub results: Vec<ForkedToolResult>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForkedToolResult {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<ServingCall>,
    #[serde(rename = "told")]
    pub output: ToolOutput,
}

/// The call that serves an LLM's tool call, which may be an earlier call in another session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServingCall {
    pub call: CallId,
    /// For a write, the fingerprint of the peer's name, the tool and the arguments without a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write: Option<Digest>,
}

/// The result that an LLM is given for a tool call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolOutput {
    pub text: String,
    pub is_error: bool,
    /// How the output relates to the call that served the tool call, if there is such a call.
    #[serde(rename = "telling", skip_serializing_if = "Option::is_none")]
    pub guard_response: Option<GuardResponse>,
    /// Whether the operator put this output in place of the result.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub edited: bool,
}

/// The parts of a conversation that a request leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContextWindow {
    /// The turns up to this number are dropped, with their tool calls and results.
    pub dropped: usize,
    /// The remaining results are truncated to this many bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_bytes: Option<usize>,
    /// The turns up to this number are sent without their thinking.
    #[serde(rename = "unthought")]
    pub thinking_dropped_through: usize,
}

/// Why the loop stopped working on a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptEnd {
    Answered,
    Truncated,
    Refused,
    Turns,
    Calls,
    Budget,
    Cancelled,
    /// The LLM gave no reply.
    #[serde(other)]
    Failed,
}

/// One part of an LLM's reply, in terms that fit either API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    /// Thinking, or anything else that only its own API understands. That API wants `echo` back.
    Thinking {
        thinking: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        echo: Value,
    },
    ToolCall(ToolCall),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    /// The id is empty if the server gave none.
    pub id: String,
    pub name: String,
    /// The arguments as the LLM wrote them, which need not be JSON.
    pub arguments: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub echo: Value,
}

/// A request's full body is the body of an earlier `exchange` on its link, cut to the first `messages` messages, and
/// followed by the messages in this frame.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SharedPrefix {
    pub exchange: ExchangeId,
    pub messages: usize,
}
