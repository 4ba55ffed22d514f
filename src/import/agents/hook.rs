//! What an agent tells a hook, and what a hook replies, in terms that fit every agent.

use crate::import::observed::{ObservedCall, Outcome};

pub struct HookEvent {
    /// The id that the agent gave its session, as in [`FoundSession`](super::FoundSession).
    pub session: String,
    /// The agent's working directory.
    pub directory: String,
    pub kind: HookEventKind,
}

/// The calls here have no times and no outcomes. Their `source_id` is empty if the agent gives none.
pub enum HookEventKind {
    Before(ObservedCall),
    After(ObservedCall, Outcome),
    /// The user has interrupted the turn, so nobody waits for its calls.
    Interrupted,
    /// The turn is over, and any call of it that had no `After` will get none.
    TurnEnded,
    /// An event that says nothing about a call.
    Other,
}

/// No reply grants a permission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookReply {
    /// The agent goes on as it would have without the hook.
    Continue,
    /// The tool must not run, and the LLM is told why.
    Deny { reason: String },
    /// The agent asks its user. An agent that cannot be relied on to ask denies the call.
    Ask { reason: String },
    /// The tool is to get these arguments, as a JSON object. An agent that would take that as a permission denies the call.
    Rewrite { arguments: String, reason: String },
    /// After a tool, the LLM is told this as well as the result.
    Inform { text: String },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HookOutput {
    pub stdout: String,
    pub stderr: String,
    pub exit_code: u8,
}

#[derive(Debug, thiserror::Error)]
pub enum HookInputError {
    #[error("its input is not a JSON object")]
    NotJson,
    #[error("its input has no `{0}`")]
    Missing(&'static str),
}
