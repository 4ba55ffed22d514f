//! Who may talk to a listener. A web page can reach a loopback port too, by its address or by
//! pointing a name of its own at it, so both `Origin` and `Host` are checked.

use std::net::IpAddr;

use reqwest::header::{HOST, HeaderMap, ORIGIN};
use url::{Host, Url};

use crate::config::peer::hosts::is_loopback;

#[derive(Default)]
pub struct Allowlist {
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

/// The header for which a request is refused.
#[derive(Debug, thiserror::Error)]
pub enum NotAllowed {
    #[error("This Host is not allowed. Start indoubt with --allow-host to allow it.")]
    Host,
    #[error("This Origin is not allowed. Start indoubt with --allow-origin to allow it.")]
    Origin,
}

impl Allowlist {
    /// Refuses a request whose `Origin` or `Host` is not allowed for a listener at the address `bound`.
    pub fn check(&self, headers: &HeaderMap, bound: IpAddr) -> Result<(), NotAllowed> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(HOST).and_then(|host| Url::parse(&format!("http://{host}")).ok());
        let is_known_host = host.is_some_and(|url| {
            // An address cannot be pointed somewhere else, as a name can.
            let is_address = matches!(url.host(), Some(Host::Ipv4(_) | Host::Ipv6(_)));
            is_loopback(&url)
                || (is_address && !bound.is_loopback())
                || self
                    .hosts
                    .iter()
                    .any(|allowed| url.host_str().is_some_and(|host| host.eq_ignore_ascii_case(allowed)))
        });
        let is_known_origin = text(ORIGIN).is_none_or(|origin| {
            Url::parse(origin).is_ok_and(|url| is_loopback(&url))
                || self.origins.iter().any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
        });
        if !is_known_host {
            return Err(NotAllowed::Host);
        }
        if !is_known_origin {
            return Err(NotAllowed::Origin);
        }
        Ok(())
    }
}
