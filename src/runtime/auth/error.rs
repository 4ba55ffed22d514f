//! Why a request has no credential that may be sent. No error quotes a credential.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use reqwest::header::InvalidHeaderValue;
use tokio::task::JoinError;

use crate::net::oauth;
use crate::util::text::duration;

/// A `login` field holds the command that logs in to the peer, and a `title` names a credential helper.
#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("there are no other credentials")]
    NoOtherCredentials,
    #[error("the peer has `require_user`, and {0}")]
    UserRequired(NotAUser),
    #[error(transparent)]
    OAuth(#[from] oauth::Error),
    #[error(transparent)]
    RefreshAborted(#[from] JoinError),
    #[error("{cause}; run `{login}`")]
    UnreadableLogin { cause: oauth::Error, login: String },
    #[error("it does not say which scope is lacking; try `{login} --scope SCOPE`")]
    UnknownScope { login: String },
    #[error("it wants the scope `{scopes}`, which this login has already asked for")]
    ScopeAlreadyRequested { scopes: String },
    #[error("it also refused the token that had just been issued for it")]
    NewTokenRefused,
    #[error("it needs more scope: run `{login} {option}`")]
    NeedsScope { login: String, option: String },
    #[error("give it credentials in its `headers`, or if it has OAuth, run `{login}`")]
    NeedsCredentials { login: String },
    #[error("it needs a login: run `{login}`")]
    NeedsLogin { login: String },
    #[error("the login page that another tap had opened ended without a login")]
    OtherLoginFailed,
    #[error("there are no credentials, because {title} {cause}")]
    Helper { title: String, cause: HelperError },
    #[error(transparent)]
    InvalidToken(#[from] InvalidHeaderValue),
    #[error("it also refused what {title} had just printed; check its account and its scope")]
    HelperOutputRefused { title: String },
    #[error("{title} printed the same credential again; check its account and its scope")]
    HelperOutputUnchanged { title: String },
    #[error(
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY hold no keys to sign with; \
         export them, or set the peer's `sigv4.command`"
    )]
    NoAwsKeys,
    #[error("the AWS keys in the environment are the only ones; export others")]
    NoOtherAwsKeys,
    #[error("its URL or its headers cannot be signed with SigV4")]
    Unsignable,
}

/// Why a request does not speak for a user. An `identity` is the summary of a token's claims.
#[derive(Debug, thiserror::Error)]
pub enum NotAUser {
    #[error("its token is not a user's ({identity}); log in as one")]
    Workload { identity: String },
    #[error("its credential does not say that it is a user's ({identity}); use a token that does")]
    Unstated { identity: String },
    #[error("there is no token; run `{login}`")]
    NotLoggedIn { login: String },
    #[error("no token names one; give the peer a user's token")]
    NoToken,
}

/// Why a credential helper gave no credential. The text follows the helper's title.
#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    #[error("cannot be started ({0}); install it, or give its path")]
    Spawn(io::Error),
    #[error("could not be read: {0}")]
    Read(io::Error),
    #[error("did not finish within {}; if it is only slow, raise its `timeout`", duration(*.0))]
    Timeout(Duration),
    #[error("printed more than the limit of 64 KiB; it must print only the credential")]
    TooLarge,
    #[error("failed ({0}); run it yourself to see why, as you may have to log in")]
    Failed(ExitStatus),
    #[error("printed something that is not UTF-8 text")]
    NotUtf8,
    #[error("printed JSON that is not valid")]
    InvalidJson,
    #[error("printed JSON with no `accessToken`, `access_token` or `token`")]
    NoTokenField,
    #[error("printed no token, or more than one word; it must print only the token, or JSON that holds it")]
    NotOneWord,
    #[error(
        "did not print JSON with `Version` 1, `AccessKeyId` and `SecretAccessKey`, \
         as `aws configure export-credentials --format process` does"
    )]
    NoAwsKeys,
    #[error("printed an `Expiration` that is not an RFC 3339 time")]
    InvalidExpiration,
}
