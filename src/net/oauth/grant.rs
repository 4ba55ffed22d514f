//! The tokens of a login. A grant is stored as JSON, so its field names are a released format.

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderValue;
use rmcp::transport::auth::OAuthTokenResponse;
use serde::{Deserialize, Serialize};

use super::Error;
use super::challenge::union;
use crate::config::Secrets;

/// How long before its expiry a token is replaced, unless that is more than half of its life.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(30);
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// Who gave a grant to whom, and for what.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GrantTerms {
    pub issuer: String,
    /// A digest of the peer's `oauth` table. A grant counts only while that is the same.
    pub settings: String,
    /// The header that led to the issuer.
    pub challenge: Option<String>,
    pub client_id: String,
    /// The secret of a dynamic registration. A secret from the config is never stored.
    pub client_secret: Option<String>,
    pub asked: Vec<String>,
}

/// This type holds credentials, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub(super) terms: GrantTerms,
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    pub scopes: Vec<String>,
    pub expires: Option<Timestamp>,
    /// When to replace the access token.
    pub due: Option<Timestamp>,
}

impl Grant {
    pub(super) fn new(terms: GrantTerms, response: &OAuthTokenResponse) -> Result<Grant, Error> {
        let response = serde_json::to_value(response).unwrap_or_default();
        let text = |name: &str| response[name].as_str().map(str::to_owned).filter(|text| !text.is_empty());
        let is_valid =
            |token: &String| token.len() <= MAX_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
        let access_token = text("access_token").filter(is_valid);
        let access_token = access_token.ok_or(Error("the token that was issued cannot go in a header".into()))?;
        if text("token_type").is_some_and(|kind| kind.eq_ignore_ascii_case("dpop")) {
            return Err(Error("the token that was issued needs DPoP, and indoubt has only bearer tokens".into()));
        }
        let lifetime = response["expires_in"].as_i64().map(SignedDuration::from_secs);
        let after = |span: SignedDuration| Timestamp::now().checked_add(span).ok();
        Ok(Grant {
            access_token,
            refresh_token: text("refresh_token"),
            scopes: text("scope").map_or_else(|| terms.asked.clone(), |scope| union([&scope])),
            expires: lifetime.and_then(after),
            due: lifetime.and_then(|lifetime| after(lifetime - EXPIRY_MARGIN.min(lifetime / 2))),
            terms,
        })
    }

    pub fn issuer(&self) -> &str {
        &self.terms.issuer
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Timestamp::now())
    }

    /// Whether this grant's login has already asked for all of these scopes.
    pub fn has_asked_for(&self, scopes: &[String]) -> bool {
        scopes.iter().all(|scope| self.terms.asked.contains(scope))
    }

    pub fn header(&self) -> Option<HeaderValue> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.access_token)).ok()?;
        header.set_sensitive(true);
        Some(header)
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add("access_token", &self.access_token);
        if let Some(token) = &self.refresh_token {
            secrets.add("refresh_token", token);
        }
        if let Some(secret) = &self.terms.client_secret {
            secrets.add("client_secret", secret);
        }
        secrets
    }
}
