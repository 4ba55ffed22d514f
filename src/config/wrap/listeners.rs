//! Tells whether a URL leads to a tap on this machine, without connecting to it.

use std::cell::LazyCell;
use std::ops::Range;

use url::Url;

use crate::config::clients::{TapKind, option_values, runs_subcommand};
use crate::config::peer::hosts::is_loopback;
use crate::platform;

/// The ports that `wrap` suggests for listening taps.
pub const SUGGESTED_PORTS: Range<u16> = 7701..7800;

/// The taps that are listening now, by port. The processes are listed only once a URL on loopback needs them.
pub struct Listeners(LazyCell<Vec<(u16, TapKind)>>);

impl Default for Listeners {
    fn default() -> Listeners {
        Listeners(LazyCell::new(|| {
            platform::command_lines("indoubt").iter().filter_map(|words| listener(words)).collect()
        }))
    }
}

impl Listeners {
    pub fn at(&self, url: &str) -> Option<TapKind> {
        let port = loopback_url(url)?.port_or_known_default()?;
        self.0.iter().find(|(bound, _)| *bound == port).map(|(_, kind)| *kind)
    }
}

/// Whether a URL is one that `wrap` may have suggested for a tap, which need not be running.
pub fn is_suggested(url: &str) -> bool {
    loopback_url(url)
        .is_some_and(|url| url.path() == "/" && url.port().is_some_and(|port| SUGGESTED_PORTS.contains(&port)))
}

fn loopback_url(url: &str) -> Option<Url> {
    Url::parse(url).ok().filter(is_loopback)
}

fn listener(command: &[String]) -> Option<(u16, TapKind)> {
    let address = option_values(command, "--listen").last().filter(|_| runs_subcommand(command, "tap"))?;
    let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
    let is_on_loopback = ["", "localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]"].contains(&host);
    let kind = if command.iter().any(|word| word == "--guard") { TapKind::Guard } else { TapKind::Plain };
    Some((port.parse().ok().filter(|_| is_on_loopback)?, kind))
}
