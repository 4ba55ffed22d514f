//! Why a tap cannot start. Once it runs, a tap only warns, and continues to forward.

use std::io;

use crate::config::{self, InvalidValue};
use crate::runtime;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    ListenAddress(#[from] InvalidValue),
    /// The address cannot be bound, or no HTTP client can be built for the server.
    #[error("{0}")]
    Network(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot start `{program}`: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("the server has no pipe")]
    NoPipe,
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
