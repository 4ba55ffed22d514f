//! The ways in which the runtime fails.

use crate::config;
use crate::engine::CallId;
use crate::engine::Cause;
use crate::journal;
use crate::session;

/// The result of a step whose failure is recorded as part of a call, such as connecting to its peer.
pub type CauseResult<T> = Result<T, Box<Cause>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    /// The request does not fit the call or its input. The text says what to do instead.
    #[error("{0}")]
    Refused(String),
    #[error("another indoubt process is holding the index of writes, and may be suspended; resume it or end it")]
    IndexBusy,
    #[error("the process that works on call {0} does not answer, and may be suspended; resume it or end it")]
    OwnerUnresponsive(CallId),
    #[error("{peer}: {cause}")]
    Unreachable { peer: String, cause: String },
}

impl Error {
    /// The message without the advice that a storage error has. See [`journal::Error::summary`].
    pub fn summary(&self) -> String {
        match self {
            Error::Journal(error) => error.summary(),
            Error::Session(error) => error.summary(),
            _ => self.to_string(),
        }
    }
}
