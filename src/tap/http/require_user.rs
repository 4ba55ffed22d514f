//! A peer's `require_user`, applied to the tokens that a tapped client brings.

use hyper::HeaderMap;

use crate::journal::Principal;
use crate::net::http::Request;
use crate::net::oauth;
use crate::tap::ambiguous_requests;

/// Why a request does not speak for a user.
#[derive(Debug, thiserror::Error)]
pub enum NotAUser {
    #[error("the peer has `require_user`, and this token is a workload's")]
    Workload,
    #[error("the peer has `require_user`, and this credential does not say that it is a user's")]
    UnknownPrincipal,
    #[error("the peer has `require_user`, and this request has no token")]
    NoToken,
}

/// Refuses a request that, with the `headers` that it will be sent with, does not speak for a user.
///
/// A request with no credential passes unless it may be a write, since the server's 401 is what makes a client log in.
pub fn check(request: &Request, headers: &HeaderMap) -> Result<(), NotAUser> {
    let may_write = || {
        ambiguous_requests::mentions_a_write(&request.body)
            || ambiguous_requests::is_like_a_send_path(request.url.path())
    };
    match oauth::identity(headers).map(|identity| identity.kind) {
        Some(Principal::User) => Ok(()),
        Some(Principal::Workload) => Err(NotAUser::Workload),
        Some(Principal::Unknown) => Err(NotAUser::UnknownPrincipal),
        None if may_write() => Err(NotAUser::NoToken),
        None => Ok(()),
    }
}
