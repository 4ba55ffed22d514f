//! The error type of the config.

/// Something wrong with the config, or with how a peer was named. It says where and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);
