//! The records of a conversation that another program had with its LLM. Its tool calls are `observed` records.

use serde::{Deserialize, Serialize};

/// What is known of a coding agent's session. A later record replaces the fields that it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSession {
    /// The agent's name, such as `claude-code`.
    pub agent: String,
    /// The id that the agent gave the session.
    pub id: String,
    /// The directory of the project.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub directory: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub title: String,
    /// The recording is a hook's, and not that of the agent's own file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_hook: bool,
}

impl AgentSession {
    pub fn update(&mut self, later: AgentSession) {
        let AgentSession { agent, id, directory, title, is_hook } = self;
        *is_hook |= later.is_hook;
        for (field, value) in [(agent, later.agent), (id, later.id), (directory, later.directory), (title, later.title)]
        {
            if !value.is_empty() {
                *field = value;
            }
        }
    }
}

/// Names the conversation of a subagent. The session's main conversation has the empty name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ThreadId(pub String);

impl ThreadId {
    pub fn is_main(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedMessage {
    #[serde(default, skip_serializing_if = "ThreadId::is_main")]
    pub thread: ThreadId,
    pub part: MessagePart,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum MessagePart {
    /// Says what a subagent's thread is. This may come at any point of the thread, or never.
    Subagent {
        /// The `source_id` of the call that started it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        started_by: Option<String>,
        #[serde(default)]
        name: String,
    },
    /// What the user typed, or what a subagent was asked to do.
    Prompt {
        text: String,
    },
    /// The LLM begins a reply. The thread's text, thinking, usage and calls belong to it until the next one.
    Turn {
        #[serde(default)]
        model: String,
    },
    Text {
        text: String,
    },
    Thinking {
        text: String,
    },
    /// The tokens of the latest turn. A later record replaces an earlier one.
    Usage(TokenCounts),
    /// The agent has replaced the conversation so far with a summary, which the file may not hold.
    Compaction {
        #[serde(default)]
        summary: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tokens_before: Option<u64>,
    },
    /// Something that the agent told its user, such as an interrupt, an API error or a slash command's output.
    Notice {
        text: String,
    },
    /// A part that a later release added.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenCounts {
    /// All of the request, whether or not it came from a cache.
    pub input: u64,
    /// The part of `input` that came from a cache.
    pub cached: u64,
    /// All of the reply, with its thinking.
    pub output: u64,
}
