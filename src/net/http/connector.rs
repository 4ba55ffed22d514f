//! How an origin is reached: its proxy, its TLS, and the addresses that it may have.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderValue};
use hyper::rt::{Read, Write};
use hyper::{Uri, Version};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{self, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tower_service::Service;
use url::{Position, Url};

use super::connection::{Connection, GatedBody, Message};
use super::{Request, tls};
use crate::config::peer::hosts::is_loopback;
use crate::config::{Network, Route};
use crate::net::SendGate;
use crate::net::error::{AnyError, Error, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Probes at this interval keep a NAT from forgetting a silent connection, and three lost ones end it.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("indoubt/", env!("CARGO_PKG_VERSION")));

pub type AddressFilter = Arc<dyn Fn(IpAddr) -> bool + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Versions {
    /// HTTP/2 if the server offers it in TLS, and otherwise HTTP/1.1.
    Negotiated,
    Http2Only,
}

pub struct Connector {
    url: Url,
    /// The scheme, host and port of `url`.
    origin: Uri,
    network: Network,
    versions: Versions,
    resolver: Resolver,
    proxy: Option<Intercept>,
    /// Present if the origin or its proxy needs TLS.
    tls: Option<ClientConfig>,
}

impl Connector {
    pub fn new(
        url: &Url,
        network: &Network,
        filter: Option<AddressFilter>,
        versions: Versions,
    ) -> Result<Connector, Error> {
        let origin = format!("{}://{}", url.scheme(), authority(url)).parse::<Uri>().ok();
        let origin = origin
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::Transport("its URL is not one of HTTP or HTTPS".into()))?;
        let proxy = match &network.route {
            Route::Proxy(proxy) => {
                let proxy = Matcher::builder().all(proxy.as_str()).build().intercept(&origin);
                Some(proxy.ok_or_else(|| Error::Transport("its proxy's URL is not valid".into()))?)
            }
            Route::FromEnvironment if !is_loopback(url) => Matcher::from_env().intercept(&origin),
            Route::FromEnvironment | Route::Direct => None,
        };
        let needs_tls = is_https(&origin) || proxy.as_ref().is_some_and(|proxy| is_https(proxy.uri()));
        let tls = needs_tls.then(|| tls::config(network)).transpose().map_err(|error| {
            let cause = root_cause(&*error);
            if network.identity.is_some() { Error::ClientCertificate(cause) } else { Error::Transport(cause) }
        })?;
        let resolver = Resolver { host: url.host_str().unwrap_or_default().into(), filter };
        Ok(Connector { url: url.clone(), origin, network: network.clone(), versions, resolver, proxy, tls })
    }

    /// A connector with the same network, for another origin or other versions.
    pub fn with(&self, url: &Url, versions: Versions) -> Result<Connector, Error> {
        Connector::new(url, &self.network, self.resolver.filter.clone(), versions)
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn versions(&self) -> Versions {
        self.versions
    }

    pub fn serves(&self, url: &Url) -> bool {
        url.scheme() == self.url.scheme() && authority(url) == authority(&self.url)
    }

    /// Whether a new connection costs so little that none is worth opening in advance.
    pub fn is_instant(&self) -> bool {
        self.tls.is_none() && self.proxy.is_none() && is_loopback(&self.url)
    }

    /// Whether the server itself, and not only its operating system, takes part in opening a connection.
    pub fn has_handshake(&self) -> bool {
        is_https(&self.origin)
    }

    pub async fn connect(&self) -> Result<Connection, AnyError> {
        // The future is large, and few requests need it.
        tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(self.route())).await.map_err(|_| "the connection timed out")?
    }

    async fn route(&self) -> Result<Connection, AnyError> {
        let mut tcp = HttpConnector::new_with_resolver(self.resolver.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // The time is shared among the host's addresses.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_retries(Some(3));
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(TCP_KEEPALIVE * 2));

        let Some(proxy) = &self.proxy else { return self.begin(tcp, &self.origin).await };
        let address = proxy.uri().clone();
        match (address.scheme_str().unwrap_or_default(), &self.tls) {
            (scheme @ ("socks4" | "socks4a"), _) => {
                self.begin(SocksV4::new(address.clone(), tcp).local_dns(scheme == "socks4"), &self.origin).await
            }
            (scheme @ ("socks5" | "socks5h"), _) => {
                let mut socks = SocksV5::new(address.clone(), tcp).local_dns(scheme == "socks5");
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                self.begin(socks, &self.origin).await
            }
            (_, Some(tls)) if is_https(&self.origin) => {
                let mut tunnel = Tunnel::new(address, HttpsConnector::from((tcp, tls.clone())))
                    .with_headers([(header::USER_AGENT, USER_AGENT)].into_iter().collect());
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                self.begin(tunnel, &self.origin).await
            }
            _ => self.begin(tcp, &address).await,
        }
    }

    /// Connects to `to` by way of `transport`, in TLS if its scheme asks for that.
    async fn begin<T>(&self, mut transport: T, to: &Uri) -> Result<Connection, AnyError>
    where
        T: Service<Uri, Future: Send + 'static, Error: Into<AnyError>>,
        T::Response: Read + Write + connect::Connection + Unpin + Send + 'static,
    {
        let version = |is_http2| if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        let is_http2_only = self.versions == Versions::Http2Only;
        let Some(mut tls) = self.tls.clone() else {
            let io = transport.call(to.clone()).await.map_err(Into::into)?;
            return Ok(Connection::begin(io, version(is_http2_only)).await?);
        };
        if is_https(&self.origin) {
            tls.alpn_protocols = if is_http2_only { vec!["h2".into()] } else { vec!["h2".into(), "http/1.1".into()] };
        }
        let io = HttpsConnector::from((transport, tls)).call(to.clone()).await?;
        let is_http2 = is_http2_only || connect::Connection::connected(&io).is_negotiated_h2();
        Ok(Connection::begin(io, version(is_http2)).await?)
    }

    /// A request as it is written on one of this connector's connections.
    pub fn message(&self, request: &Request, version: Version, gate: &SendGate) -> Result<Message, AnyError> {
        let Request { method, url, headers, body } = request;
        let mut message = Message::new(GatedBody { bytes: body.clone(), gate: gate.clone() });
        *message.method_mut() = method.clone();
        // Without a tunnel, a proxy reads each request itself.
        let forwarding_proxy = self
            .proxy
            .as_ref()
            .filter(|proxy| !is_https(&self.origin) && matches!(proxy.uri().scheme_str(), Some("http" | "https")));
        let path = &url[Position::BeforePath..Position::AfterQuery];
        *message.uri_mut() = if version == Version::HTTP_2 || forwarding_proxy.is_some() {
            format!("{}://{}{path}", url.scheme(), authority(url)).try_into()?
        } else {
            path.try_into()?
        };
        let own = message.headers_mut();
        own.clone_from(headers);
        own.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        own.entry(header::USER_AGENT).or_insert(USER_AGENT);
        if version != Version::HTTP_2 {
            own.entry(header::HOST).or_insert(authority(url).try_into()?);
        }
        if let Some(credentials) = basic_auth(url) {
            own.entry(header::AUTHORIZATION).or_insert(credentials);
        }
        if let Some(credentials) = forwarding_proxy.and_then(Intercept::basic_auth) {
            own.entry(header::PROXY_AUTHORIZATION).or_insert(credentials.clone());
        }
        if !body.is_empty() {
            own.insert(header::CONTENT_LENGTH, body.len().into());
        } else if !gate.release() {
            // With no body to hold back, the head is the whole request.
            return Err("the request was withdrawn".into());
        }
        Ok(message)
    }
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// The host, and the port unless it is the scheme's own.
fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// The header for the user and the password in a URL, if it has either.
fn basic_auth(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Checks one host's addresses as they are connected to, so that a second lookup cannot differ.
/// Any other name is a proxy's.
#[derive(Clone)]
struct Resolver {
    host: String,
    filter: Option<AddressFilter>,
}

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = AnyError;
    type Future = BoxFuture<'static, Result<Self::Response, AnyError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let filter = self.filter.clone().filter(|_| name.as_str() == self.host);
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> =
                found.filter(|address| filter.as_ref().is_none_or(|allows| allows(address.ip()))).collect();
            if allowed.is_empty() {
                return Err("its name leads to an address that a server may not send us to".into());
            }
            Ok(allowed.into_iter())
        })
    }
}
