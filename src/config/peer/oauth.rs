//! A peer's `oauth` table. An MCP server that lets clients register needs none.

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::config::Error;
use crate::config::section::Section;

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

/// It may hold a credential, so it has no `Debug`. In an `Address`, its variables are filled in.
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

    fn check(&self) -> Result<(), &'static str> {
        let has_secret = self.client_secret.is_some();
        let has_key = self.private_key.is_some();
        let is_machine = self.flow == Flow::ClientCredentials;
        if (has_secret || is_machine || self.token_url.is_some()) && self.client_id.is_none() {
            return Err("needs a `client_id`");
        }
        if is_machine && has_secret == has_key {
            return Err("needs either a `client_secret` or a `private_key`");
        }
        if !is_machine && has_key {
            return Err(r#"has a `private_key`, which goes with `grant = "client_credentials"`"#);
        }
        if has_key != self.signing_algorithm.is_some() {
            return Err("needs `private_key` and `signing_algorithm` together");
        }
        if !is_machine && self.token_url.is_some() != self.authorization_url.is_some() {
            return Err(
                r#"needs `authorization_url` and `token_url` together, or else `grant = "client_credentials"`"#,
            );
        }
        Ok(())
    }

    /// An error follows "the peer `x`".
    pub fn resolve(
        &self,
        mut fill: impl FnMut(&Option<String>) -> Result<Option<String>, String>,
    ) -> Result<OAuth, String> {
        let mut url = |key: &str, text: &Option<String>| {
            let is_web = |text: &String| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            match fill(text)? {
                Some(text) if !is_web(&text) => Err(format!("needs `oauth.{key}` to be an http(s) URL")),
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
            return Err("needs `oauth.client_metadata_url` to be an https URL with a path".into());
        }
        Ok(filled)
    }
}

fn resource(value: toml::Value) -> Result<Resource, String> {
    match value {
        toml::Value::String(name) if !name.is_empty() => Ok(Resource::Named(name)),
        toml::Value::Boolean(is_sent) => Ok(if is_sent { Resource::Peer } else { Resource::Omitted }),
        _ => Err("it must be the name of a resource, or false to send none".into()),
    }
}

fn algorithm(name: String) -> Result<String, String> {
    const KNOWN: [&str; 5] = ["RS256", "RS384", "RS512", "ES256", "ES384"];
    KNOWN.contains(&name.as_str()).then_some(name).ok_or(format!("it must be one of {}", KNOWN.join(", ")))
}

fn redirect_uri(text: String) -> Result<Url, String> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let url = Url::parse(&text).ok().filter(|url| url.scheme() == "http" && is_loopback(url));
    url.ok_or("indoubt listens there, so it must be on loopback, such as http://127.0.0.1:8976/callback".into())
}
