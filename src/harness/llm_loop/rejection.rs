//! Why one of an LLM's tool calls never became a call.

use crate::util::text::{excerpt, plural};

/// The LLM reads the text after "This call was not run, because".
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("your reply was cut off before its end; make shorter calls, or fewer")]
    ReplyCutOff,
    #[error("your reply was stopped before its end")]
    ReplyStopped,
    #[error("the limit of {} is reached; answer with what you have", plural(*.0, "tool call"))]
    CallLimit(usize),
    #[error("the conversation was cancelled or ran out of time")]
    Halted,
    #[error("the conversation was interrupted first")]
    Interrupted,
    #[error("there is no tool named `{}`; the nearest is `{nearest}`", excerpt(name))]
    UnknownTool { name: String, nearest: String },
    #[error("its arguments {cause}: {}", excerpt(arguments))]
    UnreadableArguments { arguments: String, cause: Box<dyn std::error::Error> },
    #[error("a message takes `text`, `data`, `task` and `context`, and no `file`")]
    FileInMessage,
    #[error("it does not fit: {0}")]
    NotAMessage(serde_json::Error),
    #[error("its arguments hold the mask of a secret, whose value you do not have")]
    MaskedSecret,
    /// The runtime would refuse the request.
    #[error("{0}")]
    Unsendable(Box<dyn std::error::Error>),
    #[error("it could not be compared with earlier writes: {}", excerpt(&.0.to_string()))]
    NotCompared(crate::runtime::Error),
    #[error("`call` must be the id of a call in this conversation, whose latest are: {latest}")]
    UnknownCall { latest: String },
}
