//! A peer's `oauth` table. An MCP server that lets clients register needs none.

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::error::AddressError;
use crate::config::clients::VariableError;
use crate::config::section::Section;
use crate::config::{Error, InvalidValue};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    #[default]
    AuthorizationCode,
    ClientCredentials,
}

/// When a call that is refused may send a person to a login page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prompt {
    /// When somebody is at the terminal.
    #[default]
    Auto,
    Always,
    Never,
}

/// Where a request for a token carries the client's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuthMethod {
    Basic,
    Post,
}

/// The `resource` parameter of a login.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Resource {
    /// The peer's own URL, as MCP requires.
    #[default]
    Peer,
    Named(String),
    Omitted,
}

/// These settings may hold a credential, so they have no `Debug`. In an `Address`, their variables are filled in.
#[derive(Clone, Default, PartialEq)]
pub struct OAuth {
    pub flow: Flow,
    pub prompt: Prompt,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_auth: Option<ClientAuthMethod>,
    /// The path of a key that signs in place of a secret. In an `Address`, it is the key itself.
    pub private_key: Option<String>,
    pub signing_algorithm: Option<String>,
    pub client_metadata_url: Option<String>,
    pub scopes: Option<Vec<String>>,
    pub audience: Option<String>,
    pub resource: Resource,
    pub redirect_uri: Option<Url>,
    pub issuer: Option<String>,
    pub authorization_url: Option<String>,
    pub token_url: Option<String>,
}

/// Keys of an `oauth` table that do not go together.
#[derive(Debug, thiserror::Error)]
enum OAuthConflict {
    #[error("needs a `client_id`")]
    NoClientId,
    #[error("needs either a `client_secret` or a `private_key`")]
    NotOneCredential,
    #[error(r#"has a `private_key`, which goes with `grant = "client_credentials"`"#)]
    KeyWithoutGrant,
    #[error("needs `private_key` and `signing_algorithm` together")]
    KeyOrAlgorithmAlone,
    #[error(r#"needs `authorization_url` and `token_url` together, or else `grant = "client_credentials"`"#)]
    OneEndpointAlone,
}

impl OAuth {
    pub fn from_section(mut section: Section<'_>) -> Result<OAuth, Error> {
        let oauth = OAuth {
            flow: section.take("grant")?.unwrap_or_default(),
            prompt: section.take("prompt")?.unwrap_or_default(),
            client_id: section.take("client_id")?,
            client_secret: section.take("client_secret")?,
            client_auth: section.take("client_auth")?,
            private_key: section.take("private_key")?,
            signing_algorithm: section.take_with("signing_algorithm", algorithm)?,
            client_metadata_url: section.take("client_metadata_url")?,
            scopes: section.take("scopes")?,
            audience: section.take("audience")?,
            resource: section.take_with("resource", resource)?.unwrap_or_default(),
            redirect_uri: section.take_with("redirect_uri", redirect_uri)?,
            issuer: section.take("issuer")?,
            authorization_url: section.take("authorization_url")?,
            token_url: section.take("token_url")?,
        };
        section.finish()?;
        oauth.check().map_err(|problem| section.error(format_args!("`oauth` {problem}")))?;
        Ok(oauth)
    }

    fn check(&self) -> Result<(), OAuthConflict> {
        let has_secret = self.client_secret.is_some();
        let has_key = self.private_key.is_some();
        let is_machine = self.flow == Flow::ClientCredentials;
        if (has_secret || is_machine || self.token_url.is_some()) && self.client_id.is_none() {
            return Err(OAuthConflict::NoClientId);
        }
        if is_machine && has_secret == has_key {
            return Err(OAuthConflict::NotOneCredential);
        }
        if !is_machine && has_key {
            return Err(OAuthConflict::KeyWithoutGrant);
        }
        if has_key != self.signing_algorithm.is_some() {
            return Err(OAuthConflict::KeyOrAlgorithmAlone);
        }
        if !is_machine && self.token_url.is_some() != self.authorization_url.is_some() {
            return Err(OAuthConflict::OneEndpointAlone);
        }
        Ok(())
    }

    /// Fills in variables with `fill`, and checks the URLs.
    pub fn resolve(
        &self,
        mut fill: impl FnMut(&Option<String>) -> Result<Option<String>, VariableError>,
    ) -> Result<OAuth, AddressError> {
        let mut url = |key: &'static str, text: &Option<String>| {
            let is_web = |text: &String| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            match fill(text)? {
                Some(text) if !is_web(&text) => Err(AddressError::InvalidOAuthUrl { key }),
                text => Ok(text),
            }
        };
        let filled = OAuth {
            client_metadata_url: url("client_metadata_url", &self.client_metadata_url)?,
            issuer: url("issuer", &self.issuer)?,
            authorization_url: url("authorization_url", &self.authorization_url)?,
            token_url: url("token_url", &self.token_url)?,
            client_id: fill(&self.client_id)?,
            client_secret: fill(&self.client_secret)?.map(|secret| secret.trim().to_owned()),
            private_key: fill(&self.private_key)?,
            audience: fill(&self.audience)?,
            resource: match &self.resource {
                Resource::Named(name) => Resource::Named(fill(&Some(name.clone()))?.unwrap_or_default()),
                other => other.clone(),
            },
            ..self.clone()
        };
        let document = filled.client_metadata_url.as_deref().and_then(|url| Url::parse(url).ok());
        if document.is_some_and(|url| url.scheme() != "https" || url.path() == "/") {
            return Err(AddressError::InvalidClientMetadataUrl);
        }
        Ok(filled)
    }
}

fn resource(value: toml::Value) -> Result<Resource, InvalidValue> {
    match value {
        toml::Value::String(name) if !name.is_empty() => Ok(Resource::Named(name)),
        toml::Value::Boolean(is_sent) => Ok(if is_sent { Resource::Peer } else { Resource::Omitted }),
        _ => Err(InvalidValue::Resource),
    }
}

fn algorithm(name: String) -> Result<String, InvalidValue> {
    const KNOWN: [&str; 5] = ["RS256", "RS384", "RS512", "ES256", "ES384"];
    KNOWN.contains(&name.as_str()).then_some(name).ok_or_else(|| InvalidValue::UnknownChoice(KNOWN.into()))
}

fn redirect_uri(text: String) -> Result<Url, InvalidValue> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let url = Url::parse(&text).ok().filter(|url| url.scheme() == "http" && is_loopback(url));
    url.ok_or(InvalidValue::RedirectUri)
}
