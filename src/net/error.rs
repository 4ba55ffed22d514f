//! Why a client could not be built, or a response broke off.

use super::network;
use crate::util::text::size;

/// A failure of an HTTP client. The text never holds a URL, since a URL may hold a credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Transport(String),
    #[error("{0}; check `client_cert` and `client_key`")]
    ClientCertificate(String),
    #[error("the body stalled")]
    Stalled,
    #[error("the response was over the limit of {}", size(*limit as u64))]
    TooLarge { limit: usize },
    #[error("the response ended within a message")]
    PartialMessage,
    #[error("the response ended with no gRPC status")]
    NoGrpcStatus,
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Error {
        Error::Transport(root_cause(&error.without_url()))
    }
}

pub(super) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

pub(super) fn root_cause(error: &reqwest::Error) -> String {
    network::add_advice(causes(error).last().map(ToString::to_string).unwrap_or_default())
}
