//! What a call is addressed to.

use crate::engine::Digest;

/// A call's kind is decided once, from its method, when its first record is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CallKind {
    /// A handshake, a list or a poll, which only makes work possible.
    Setup,
    /// A call of an MCP tool.
    Tool,
    /// A resource read or a prompt, which its protocol defines as a read.
    Fetch,
    /// A message to an A2A or ACP peer, which may start a task.
    Send,
    /// A request to an LLM.
    Turn,
    /// A playbook, a conversation or a probe. A group sends nothing, and is the parent of other calls.
    Group,
}

/// What is called, and where. Calls to the same tool share one target.
#[derive(Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct CallTarget {
    pub peer: Box<str>,
    /// Tells apart peers that share a name.
    pub identity: Digest,
    pub method: Box<str>,
    pub name: Box<str>,
    pub kind: CallKind,
}

impl CallTarget {
    /// Whether the call does something for the user, rather than making such calls possible.
    pub fn is_work(&self) -> bool {
        self.kind != CallKind::Setup
    }

    /// The name, or the method where there is no name.
    pub fn title(&self) -> &str {
        if self.name.is_empty() { &self.method } else { &self.name }
    }
}
