//! How a host is reached: its proxy, the certificates of both ends, and the addresses that it may have.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, ClientBuilder, Identity, Proxy};
use url::Url;

use crate::config::peer::hosts::is_loopback;
use crate::config::{Network, Route};

pub fn apply(builder: ClientBuilder, url: &Url, network: &Network) -> reqwest::Result<ClientBuilder> {
    let (mut builder, has_secure_proxy) = match &network.route {
        Route::Proxy(proxy) => (builder.proxy(Proxy::all(proxy.as_str())?), proxy.scheme() == "https"),
        Route::FromEnvironment if !is_loopback(url) => {
            let mut proxies = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].iter().flat_map(std::env::var);
            (builder, proxies.any(|proxy| proxy.starts_with("https:")))
        }
        Route::FromEnvironment | Route::Direct => (builder.no_proxy(), false),
    };
    if url.scheme() == "http" && !has_secure_proxy {
        // Loading the system's certificates is slow, and fails where there are none.
        return Ok(builder.tls_certs_only([]));
    }
    if let Some(pem) = &network.ca_bundle {
        builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem.as_bytes())?);
    }
    if let Some(pem) = &network.identity {
        builder = builder.identity(Identity::from_pem(pem.as_bytes())?);
    }
    Ok(builder)
}

/// Appends advice to the cause of a failure, where a key of the config can fix it.
pub fn add_advice(cause: String) -> String {
    const ADVICE: [(&str, &str); 4] = [
        ("UnknownIssuer", "if you trust its CA, name that in the peer's `ca_file`"),
        ("alert: CertificateRequired", "give the peer a `client_cert`"),
        ("alert: UnknownCA", "it does not accept the peer's `client_cert`"),
        ("proxy authorization required", "put a user and a password in the proxy's URL"),
    ];
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => format!("{cause}; {advice}"),
        None => cause,
    }
}

/// Checks one host's addresses as they are connected to, so that a second lookup cannot differ.
/// Any other name is a proxy's.
pub struct RestrictedResolver {
    pub host: String,
    pub allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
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
