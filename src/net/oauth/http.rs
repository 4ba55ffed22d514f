//! Makes the requests of a login, with the peer's network settings and only to where a server may send us.

use std::sync::Mutex;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap};
use rmcp::transport::OAuthAddressPolicy;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use url::{Url, form_urlencoded};

use crate::config::peer::hosts::is_loopback;
use crate::config::{Network, OAuth, Resource};
use crate::net::http::{Client, Failure, Request};
use crate::net::{self, SendGate, sse};
use crate::secrets::redact;

const MAX_BODY_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A request of a login that got no answer.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {url}: {cause}")]
pub struct RequestFailed {
    /// The URL without its credentials.
    url: String,
    cause: FetchError,
}

/// Why neither indoubt nor a browser may follow a URL.
#[derive(Debug, thiserror::Error)]
pub enum ForbiddenUrl {
    #[error("it is not an http(s) URL")]
    NotHttp,
    #[error("it is an address that a server may not send us to")]
    Address,
    #[error("it is not https, as the peer is")]
    NotHttps,
}

/// Why a request got no answer.
#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("{0}")]
    Forbidden(ForbiddenUrl),
    #[error(transparent)]
    Network(#[from] net::Error),
    #[error(transparent)]
    Send(#[from] Failure),
    #[error("its answer is over the limit of 1 MiB")]
    TooLarge,
    #[error("no answer came in time")]
    Timeout,
}

pub struct OAuthHttp {
    /// The peer's URL, without the parts that may be credentials.
    pub resource: Url,
    /// The peer's headers, which a gateway may want for its metadata too.
    headers: HeaderMap,
    network: Network,
    /// The origins that the user has named.
    configured_origins: Vec<url::Origin>,
    /// The configured `resource` and `audience` of a token.
    target: (Resource, Option<String>),
    last_failure: Mutex<Option<String>>,
}

impl OAuthHttp {
    pub fn new(url: &Url, headers: HeaderMap, network: Network, settings: &OAuth) -> OAuthHttp {
        let mut resource = url.clone();
        resource.set_query(None);
        resource.set_fragment(None);
        let named = [&settings.issuer, &settings.authorization_url, &settings.token_url].into_iter().flatten();
        let named = named.flat_map(|url| Url::parse(url)).map(|url| url.origin()).chain([url.origin()]).collect();
        let target = (settings.resource.clone(), settings.audience.clone());
        OAuthHttp { resource, headers, network, configured_origins: named, target, last_failure: Mutex::default() }
    }

    /// The parameters of a login page or of a request for a token, with the target that the user gave, if any.
    pub fn with_target(&self, form: &[u8]) -> Option<String> {
        if self.target == Default::default() {
            return None;
        }
        let (resource, audience) = &self.target;
        let is_kept = |name: &str| match name {
            "resource" => *resource == Resource::Peer,
            "audience" => audience.is_none(),
            _ => true,
        };
        let mut params = form_urlencoded::Serializer::new(String::new());
        params.extend_pairs(form_urlencoded::parse(form).filter(|(name, _)| is_kept(name)));
        if let Resource::Named(name) = resource {
            params.append_pair("resource", name);
        }
        params.extend_pairs(audience.iter().map(|audience| ("audience", audience)));
        Some(params.finish())
    }

    /// The cause of the latest failed request.
    pub fn last_failure(&self) -> Option<String> {
        self.last_failure.lock().ok()?.clone()
    }

    /// A company's authorization server is often on its private network, as its peers are.
    fn policy(&self) -> OAuthAddressPolicy {
        OAuthAddressPolicy::new(&self.resource).allowing_private_addresses()
    }

    /// Refuses a URL that neither we nor a browser should be sent to.
    pub fn check(&self, url: &Url) -> Result<(), ForbiddenUrl> {
        if self.configured_origins.contains(&url.origin()) {
            return Ok(());
        }
        if !matches!(url.scheme(), "http" | "https") {
            return Err(ForbiddenUrl::NotHttp);
        }
        if !self.policy().allows_url(url) || (is_loopback(url) && !is_loopback(&self.resource)) {
            return Err(ForbiddenUrl::Address);
        }
        if url.scheme() == "http" && self.resource.scheme() == "https" && !is_loopback(url) {
            return Err(ForbiddenUrl::NotHttps);
        }
        Ok(())
    }

    /// Sends a request once, and reads its whole response.
    pub async fn send(&self, request: Request) -> Result<hyper::Response<Vec<u8>>, RequestFailed> {
        let url = redact::url(&request.url);
        let fetched = tokio::time::timeout(REQUEST_TIMEOUT, self.fetch(request)).await;
        fetched.unwrap_or(Err(FetchError::Timeout)).map_err(|cause| RequestFailed { url, cause })
    }

    async fn fetch(&self, mut request: Request) -> Result<hyper::Response<Vec<u8>>, FetchError> {
        self.check(&request.url).map_err(FetchError::Forbidden)?;
        let origin = request.url.origin();
        let policy = self.policy();
        let client = if self.configured_origins.contains(&origin) {
            Client::new(&request.url, &self.network)?
        } else {
            Client::restricted(&request.url, &self.network, move |ip| policy.allows_resolved_ip(ip))?
        };
        if origin == self.resource.origin() {
            for (name, value) in &self.headers {
                request.headers.entry(name).or_insert(value.clone());
            }
        }
        let mut reply = client.send(request, &SendGate::default()).await?;
        let mut response = hyper::Response::new(Vec::new());
        *response.status_mut() = reply.status();
        *response.headers_mut() = reply.headers().clone();
        // A server that needs no token for a GET may answer it with a stream that never ends.
        if sse::is_event_stream(reply.headers()) {
            return Ok(response);
        }
        while let Some(chunk) = reply.relay().await.0? {
            if response.body().len() + chunk.len() > MAX_BODY_BYTES {
                return Err(FetchError::TooLarge);
            }
            response.body_mut().extend_from_slice(&chunk);
        }
        Ok(response)
    }
}

impl OAuthHttpClient for OAuthHttp {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let (head, mut body) = request.request.into_parts();
            let url = Url::parse(&head.uri.to_string())?;
            let is_form =
                head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-www-form-urlencoded");
            if is_form && let Some(form) = self.with_target(&body) {
                body = form.into_bytes();
            }
            let request = Request { method: head.method, url, headers: head.headers, body: body.into() };
            self.send(request).await.map_err(|failure| {
                if let Ok(mut last) = self.last_failure.lock() {
                    *last = Some(failure.to_string());
                }
                failure.into()
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_cannot_send_us_to_this_machine_or_away_from_https() {
        let allows = |peer: &str, issuer: Option<&str>, url: &str| {
            let settings = OAuth { issuer: issuer.map(Into::into), ..OAuth::default() };
            let http = OAuthHttp::new(&peer.parse().unwrap(), HeaderMap::new(), Network::default(), &settings);
            http.check(&url.parse().unwrap()).is_ok()
        };
        let remote = "https://shop.example/mcp";
        let local = "http://127.0.0.1:8000/mcp";
        for url in ["https://127.0.0.1/a", "https://localhost/a", "https://[fe80::1]/a", "http://id.example/a"] {
            assert!(!allows(remote, None, url), "{url}");
            assert!(allows(remote, Some(url), url), "{url}");
        }
        for url in ["file:///a", "javascript:a", "ssh://id.example"] {
            assert!(!allows(local, None, url), "{url}");
        }
        assert!(allows(remote, None, "https://id.example/a"));
        assert!(allows(local, None, "http://localhost:9/a"));
    }
}
