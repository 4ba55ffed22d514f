//! Which hosts are this machine, and where a listener binds.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use url::{Host, Url};

use crate::config::InvalidValue;

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Reads `HOST:PORT`. A port alone means loopback.
pub fn parse_listen_address(text: &str) -> Result<SocketAddr, InvalidValue> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port)),
        Err(_) => {
            let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
            found.ok_or_else(|| InvalidValue::ListenAddress(text.into()))
        }
    }
}
