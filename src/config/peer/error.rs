//! Why a peer's address cannot be made ready for use.

use std::io;

use reqwest::header::HeaderName;

use crate::config::Error;
use crate::config::clients::{EntryProblem, VariableError};

/// The text follows "the peer `x`". A value that may be a credential is never quoted.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error(transparent)]
    Entry(#[from] EntryProblem),
    #[error(transparent)]
    Variable(#[from] VariableError),
    #[error("needs a `command` or a `url`; without one, its rules apply only to a tap of its name")]
    OnlyRules,
    #[error("has a directory that cannot be used: {0}")]
    Directory(io::Error),
    #[error("has a `{key}` that is not valid: {cause}")]
    InvalidUrl { key: &'static str, cause: url::ParseError },
    #[error("has a `{key}` that does not start with http:// or https://")]
    NotHttp { key: &'static str },
    #[error("has a header `{0}` with a line break or another character that HTTP forbids")]
    InvalidHeader(String),
    #[error("needs the variable {variable} for its header `{header}`, and that is unset or empty; set it")]
    UnsetHeader { header: String, variable: String },
    #[error(
        "fills the header `{0}` twice, among `headers`, a user in its `url`, `token`, `sigv4` and \
         `session_header`; keep one"
    )]
    HeaderFilledTwice(HeaderName),
    #[error("has an `api_key` with a line break or another character that HTTP forbids")]
    InvalidApiKey,
    #[error("needs `{key}` to be the path of a file, and not its text")]
    PemInPlaceOfPath { key: &'static str },
    #[error("has a `{key}` that cannot be used: {cause}")]
    UnreadableFile { key: &'static str, cause: Error },
    #[error("has a `ca_file` that holds no certificate in PEM")]
    InvalidCaBundle,
    #[error(
        "needs a certificate in `client_cert`, and its key there or in `client_key`, \
         both in PEM and with no passphrase"
    )]
    InvalidClientCertificate,
    #[error("needs `proxy` to be \"none\", or a URL that starts with http://, https://, socks5:// or socks5h://")]
    InvalidProxy,
    #[error("has `oauth`, and also an `Authorization` header or a user in its `url`; keep one")]
    OAuthBesideAuthorization,
    #[error("needs `oauth.{key}` to be an http(s) URL")]
    InvalidOAuthUrl { key: &'static str },
    #[error("needs `oauth.client_metadata_url` to be an https URL with a path")]
    InvalidClientMetadataUrl,
    #[error(
        "has `token` or `sigv4`, and a project's file may not use your cloud logins; \
         copy the peer to your own config, or pass the file with --config"
    )]
    CloudLoginInProject,
    #[error("needs `sigv4.{key}` to be a name of letters, digits and hyphens")]
    InvalidSigV4Name { key: &'static str },
}
