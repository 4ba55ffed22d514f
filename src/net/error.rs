//! Why a client could not be built, or a response broke off.

use crate::util::text::size;

pub(super) type AnyError = Box<dyn std::error::Error + Send + Sync>;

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

/// The innermost cause of a failure, with advice where a key of the config can fix it.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    const ADVICE: [(&str, &str); 4] = [
        ("UnknownIssuer", "if you trust its CA, name that in the peer's `ca_file`"),
        ("alert: CertificateRequired", "give the peer a `client_cert`"),
        ("alert: UnknownCA", "it does not accept the peer's `client_cert`"),
        ("proxy authorization required", "put a user and a password in the proxy's URL"),
    ];
    let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => format!("{cause}; {advice}"),
        None => cause,
    }
}
