//! Why a step of a client's login cannot be passed on.

use hyper::{Response, StatusCode};
use serde_json::json;

use crate::net::oauth::DiscoveryError;
use crate::net::server::{Body, json_response};
use crate::secrets::Secrets;
use crate::tap::warnings::warn;

/// No text quotes a code, a token or a secret.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    #[error("the server now has another authorization server; log in again")]
    IssuerChanged,
    #[error("this redirect belongs to no login that the tap is waiting for; log in again")]
    UnknownState,
    #[error("this redirect does not come from the server's authorization server")]
    WrongIssuer,
    #[error("the `redirect_uri` is not a URL")]
    InvalidRedirect,
}

impl LoginError {
    /// An OAuth error response. Clients seldom show one, so the user is told too.
    pub fn into_response(self, secrets: &Secrets) -> Response<Body> {
        let (status, code) = match self {
            LoginError::Discovery(DiscoveryError::NoResourceMetadata) => (StatusCode::NOT_FOUND, "invalid_request"),
            LoginError::Discovery(_) => (StatusCode::BAD_GATEWAY, "server_error"),
            LoginError::IssuerChanged => (StatusCode::BAD_REQUEST, "invalid_client"),
            LoginError::UnknownState | LoginError::WrongIssuer | LoginError::InvalidRedirect => {
                (StatusCode::BAD_REQUEST, "invalid_request")
            }
        };
        // A metadata URL repeats the path of the server's URL.
        let cause = secrets.mask_credentials(&self.to_string());
        // Many clients look for metadata whether or not the server needs a login.
        if status != StatusCode::NOT_FOUND {
            warn(&format!("The client's login failed: {cause}."));
        }
        json_response(status, json!({"error": code, "error_description": format!("indoubt: {cause}")}).to_string())
    }
}
