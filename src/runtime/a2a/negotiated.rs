//! The interface and the options that are used with a peer, as chosen from its card.

use std::time::{Duration, Instant};

use reqwest::header::{CACHE_CONTROL, HeaderMap};

use crate::config::Version;
use crate::protocol::a2a::{ApiKeyLocation, Card, Dialect, Interface};

/// How long a card that says nothing about caching is kept.
const DEFAULT_FRESHNESS: Duration = Duration::from_secs(300);

/// How to talk to a peer, as its card and the config allow.
pub struct Negotiated {
    /// A tap has no card, and uses the interface that its client used.
    pub card: Option<Card>,
    pub interface: Interface,
    pub streams: bool,
    /// Where to ask for a list of tasks, which only 1.0 has, and whether the card offers that.
    pub(super) list_interface: Interface,
    pub(super) is_list_offered: bool,
    pub(super) key_place: Option<ApiKeyLocation>,
    pub(super) expiry: Option<Instant>,
}

impl Negotiated {
    pub fn new(interface: Interface, streams: bool) -> Negotiated {
        let list_interface =
            Interface { dialect: Dialect { version: Version::V1_0, ..interface.dialect }, ..interface.clone() };
        let is_list_offered = list_interface.dialect == interface.dialect;
        Negotiated { card: None, interface, streams, list_interface, is_list_offered, key_place: None, expiry: None }
    }

    /// An ACP server can neither list its runs nor stream one again.
    pub(super) fn from_manifests(card: Card, interface: Interface, headers: &HeaderMap) -> Negotiated {
        let expiry = Instant::now().checked_add(freshness(headers));
        Negotiated { card: Some(card), is_list_offered: false, expiry, ..Negotiated::new(interface, false) }
    }
}

pub(super) fn freshness(headers: &HeaderMap) -> Duration {
    let control = headers.get(CACHE_CONTROL).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase();
    let mut ages = control.split(',').map(str::trim).filter_map(|directive| match directive {
        "no-store" | "no-cache" => Some(0),
        _ => directive.strip_prefix("max-age=")?.parse().ok(),
    });
    ages.next().map_or(DEFAULT_FRESHNESS, Duration::from_secs)
}
