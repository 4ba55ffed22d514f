//! How an origin is reached: its proxy, its TLS, and the addresses that it may have.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{ClientBuilder, Proxy};
use rustls::ClientConfig;
use url::Url;

use super::tls;
use crate::config::peer::hosts::is_loopback;
use crate::config::{Network, Route};
use crate::net::error::{Error, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many requests share one connection in HTTP/2. Servers are advised to allow at least 100.
pub const MAX_STREAMS: usize = 64;
const STREAM_WINDOW_BYTES: u32 = 2 << 20;

pub type AddressFilter = Arc<dyn Fn(IpAddr) -> bool + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Versions {
    /// HTTP/2 if the server offers it in TLS, and otherwise HTTP/1.1.
    Negotiated,
    Http2Only,
}

pub struct Origin {
    pub url: Url,
    pub network: Network,
    pub versions: Versions,
    filter: Option<AddressFilter>,
    /// Present if the origin or its proxy needs TLS. All of the origin's clients share it, since it is slow to load.
    tls: Option<ClientConfig>,
}

impl Origin {
    pub fn new(
        url: &Url,
        network: &Network,
        filter: Option<AddressFilter>,
        versions: Versions,
    ) -> Result<Origin, Error> {
        let needs_tls = url.scheme() == "https" || has_secure_proxy(url, network);
        let tls = needs_tls.then(|| tls::config(network, versions)).transpose().map_err(|error| {
            let cause = root_cause(&*error);
            if network.identity.is_some() { Error::ClientCertificate(cause) } else { Error::Transport(cause) }
        })?;
        Ok(Origin { url: url.clone(), network: network.clone(), versions, filter, tls })
    }

    /// Another origin on the same network, or this one in other versions.
    pub fn with(&self, url: &Url, versions: Versions) -> Result<Origin, Error> {
        Origin::new(url, &self.network, self.filter.clone(), versions)
    }

    pub fn has(&self, url: &Url) -> bool {
        url.scheme() == self.url.scheme() && url.host() == self.url.host() && url.port() == self.url.port()
    }

    pub fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// A builder of clients, with each of the ways in which reqwest re-sends a POST turned off.
    pub fn client_builder(&self) -> reqwest::Result<ClientBuilder> {
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("indoubt/", env!("CARGO_PKG_VERSION")))
            // With room for every stream's window, a response that nobody reads cannot hold up the others.
            .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
            .http2_initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS as u32);
        let mut builder = match &self.network.route {
            Route::Proxy(proxy) => builder.proxy(Proxy::all(proxy.as_str())?),
            Route::FromEnvironment if !is_loopback(&self.url) => builder,
            Route::FromEnvironment | Route::Direct => builder.no_proxy(),
        };
        if self.versions == Versions::Http2Only {
            builder = builder.http2_prior_knowledge();
        }
        if let Some(allows) = self.filter.clone() {
            let host = self.url.host_str().unwrap_or_default().into();
            builder = builder.dns_resolver(RestrictedResolver { host, allows });
        }
        Ok(match self.tls.clone() {
            Some(tls) => builder.tls_backend_preconfigured(tls),
            None => builder.tls_certs_only([]),
        })
    }
}

fn has_secure_proxy(url: &Url, network: &Network) -> bool {
    match &network.route {
        Route::Proxy(proxy) => proxy.scheme() == "https",
        Route::FromEnvironment if !is_loopback(url) => {
            let mut proxies = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].iter().flat_map(std::env::var);
            proxies.any(|proxy| proxy.starts_with("https:"))
        }
        Route::FromEnvironment | Route::Direct => false,
    }
}

/// Checks one host's addresses as they are connected to, so that a second lookup cannot differ.
/// Any other name is a proxy's.
struct RestrictedResolver {
    host: String,
    allows: AddressFilter,
}

impl Resolve for RestrictedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let is_restricted = name.as_str() == self.host;
        let allows = self.allows.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> = found.filter(|address| !is_restricted || allows(address.ip())).collect();
            if allowed.is_empty() {
                return Err("its name leads to an address that a server may not send us to".into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}
