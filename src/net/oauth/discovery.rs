//! Fetches a server's OAuth metadata as whole documents, for a proxy that has to pass them on.
//!
//! A client behind that proxy cannot check the documents against the real URLs, so the checks are made here.

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use serde_json::Value;
use url::Url;

use super::challenge::metadata_url;
use super::http::{ForbiddenUrl, OAuthHttp, RequestFailed};
use crate::config::{Network, OAuth};
use crate::net::http::Request;
use crate::secrets::redact;
use crate::util::json::{Object, parse_object};
use crate::util::text::excerpt;

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
pub const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";
const OPENID_METADATA: &str = "/.well-known/openid-configuration";

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error(transparent)]
    Request(#[from] RequestFailed),
    #[error("the server has no OAuth metadata")]
    NoResourceMetadata,
    #[error("the server's OAuth metadata is for {0}, which is another resource")]
    OtherResource(String),
    #[error("the authorization server {0} has no metadata")]
    NoServerMetadata(String),
    #[error("the metadata of the authorization server {0} is for another issuer")]
    OtherIssuer(String),
    #[error("the OAuth metadata has no URL in `{0}`")]
    NoUrl(&'static str),
    #[error("the `{field}` in the OAuth metadata is refused, because {cause}")]
    Forbidden { field: &'static str, cause: ForbiddenUrl },
}

/// The protected resource metadata of RFC 9728.
pub struct ResourceMetadata {
    pub document: Object,
    /// The server's name for itself, to which its tokens are bound.
    pub resource: String,
    /// The first of its authorization servers.
    pub issuer: Url,
}

/// The authorization server metadata of RFC 8414.
pub struct ServerMetadata {
    pub document: Object,
}

pub struct Discovery {
    http: OAuthHttp,
}

impl Discovery {
    /// `url` is the server's. No request carries its headers or a token.
    pub fn new(url: &Url, network: Network) -> Discovery {
        Discovery { http: OAuthHttp::new(url, HeaderMap::new(), network, &OAuth::default()) }
    }

    /// The metadata of the resource at `target`. `named` is where a challenge has said that it is.
    pub async fn resource(&self, target: &Url, named: Option<Url>) -> Result<ResourceMetadata, DiscoveryError> {
        let root = at_path(target, "");
        let usual =
            [at_path(target, &format!("{RESOURCE_METADATA}{}", trimmed(target))), at_path(target, RESOURCE_METADATA)];
        let mut found = self.first_with("resource", named.into_iter().chain(usual)).await?;
        if found.is_none() {
            let challenge = self.get(target.clone()).await?;
            found = self.first_with("resource", metadata_url(challenge.headers(), target)).await?;
        }
        let Some(document) = found else {
            // In revision 2025-03-26, a server is its own authorization server.
            let own = self.first_with("issuer", [at_path(target, SERVER_METADATA)]).await?;
            own.ok_or(DiscoveryError::NoResourceMetadata)?;
            let resource = at_path(target, target.path()).into();
            return Ok(ResourceMetadata { document: Object::new(), resource, issuer: root });
        };
        let resource = document["resource"].as_str().unwrap_or_default().to_owned();
        if !Url::parse(&resource).is_ok_and(|resource| covers(&resource, target)) {
            return Err(DiscoveryError::OtherResource(excerpt(&redact::word(&resource))));
        }
        let issuer = match document.get("authorization_servers").and_then(|servers| servers.get(0)) {
            Some(issuer) => self.allowed_url("authorization_servers", Some(issuer))?,
            None => root,
        };
        Ok(ResourceMetadata { document, resource, issuer })
    }

    pub async fn server(&self, issuer: &Url) -> Result<ServerMetadata, DiscoveryError> {
        let path = trimmed(issuer);
        let paths = [
            format!("{SERVER_METADATA}{path}"),
            format!("{OPENID_METADATA}{path}"),
            format!("{path}{OPENID_METADATA}"),
        ];
        let found = self.first_with("issuer", paths.map(|path| at_path(issuer, &path))).await?;
        let metadata =
            ServerMetadata { document: found.ok_or_else(|| DiscoveryError::NoServerMetadata(redact::url(issuer)))? };
        let is_same = |own: Url| own.origin() == issuer.origin() && trimmed(&own) == path;
        if !Url::parse(metadata.issuer()).is_ok_and(is_same) {
            return Err(DiscoveryError::OtherIssuer(redact::url(issuer)));
        }
        Ok(metadata)
    }

    /// One of an authorization server's endpoints, if both indoubt and a browser may go there.
    pub fn endpoint(&self, server: &ServerMetadata, field: &'static str) -> Result<Url, DiscoveryError> {
        self.allowed_url(field, server.document.get(field))
    }

    pub async fn send(&self, request: Request) -> Result<hyper::Response<Vec<u8>>, DiscoveryError> {
        Ok(self.http.send(request).await?)
    }

    fn allowed_url(&self, field: &'static str, value: Option<&Value>) -> Result<Url, DiscoveryError> {
        let url = value.and_then(Value::as_str).and_then(|url| Url::parse(url).ok());
        let url = url.ok_or(DiscoveryError::NoUrl(field))?;
        self.http.check(&url).map_err(|cause| DiscoveryError::Forbidden { field, cause })?;
        Ok(url)
    }

    /// The first of these documents that has a string in `field`.
    async fn first_with(
        &self,
        field: &str,
        urls: impl IntoIterator<Item = Url>,
    ) -> Result<Option<Object>, DiscoveryError> {
        for url in urls {
            let response = self.get(url).await?;
            let document = parse_object(&String::from_utf8_lossy(response.body())).unwrap_or_default();
            if response.status().is_success() && document.get(field).is_some_and(Value::is_string) {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }

    async fn get(&self, url: Url) -> Result<hyper::Response<Vec<u8>>, DiscoveryError> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        self.send(Request { method: Method::GET, url, headers, body: Bytes::new() }).await
    }
}

impl ServerMetadata {
    pub fn issuer(&self) -> &str {
        self.document.get("issuer").and_then(Value::as_str).unwrap_or_default()
    }

    /// Whether it promises to name itself in the `iss` of each redirect, as in RFC 9207.
    pub fn sends_issuer(&self) -> bool {
        self.document.get("authorization_response_iss_parameter_supported") == Some(&Value::Bool(true))
    }
}

fn trimmed(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

/// A path on a URL's origin, without that URL's credentials.
fn at_path(url: &Url, path: &str) -> Url {
    let mut other = url.clone();
    other.set_path(path);
    other.set_query(None);
    other.set_fragment(None);
    _ = other.set_password(None);
    _ = other.set_username("");
    other
}

/// Whether a token for `resource` is meant for `target`. A server could otherwise collect another one's tokens.
fn covers(resource: &Url, target: &Url) -> bool {
    resource.origin() == target.origin()
        && format!("{}/", trimmed(target)).starts_with(&format!("{}/", trimmed(resource)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_its_own_origin_and_whole_segments() {
        let target = "https://shop.example/v1/mcp?key=1".parse().unwrap();
        let is_covered = |resource: &str| covers(&resource.parse().unwrap(), &target);
        assert!(
            ["https://shop.example", "https://shop.example/v1/", "https://shop.example/v1/mcp"]
                .into_iter()
                .all(is_covered)
        );
        assert!(
            !["https://bank.example", "http://shop.example", "https://shop.example/v1/m"].into_iter().any(is_covered)
        );
    }
}
