//! One peer in the Catalog, and the items that it offers.

use serde_json::Value;

use super::server_info::ServerInfo;
use crate::config::Peer;
use crate::engine::CallKind;
use crate::journal::CardCheck;
use crate::protocol::mcp::resources::{self, Entry};
use crate::protocol::mcp::{Catalog, Tool};
use crate::session::{Health, Offering, PeerProtocol};

#[derive(Default)]
pub struct PeerEntry {
    pub name: String,
    /// The peer's settings, if it is configured or was connected to by hand.
    pub peer: Option<Peer>,
    pub catalog: Catalog,
    /// The result of checking an A2A peer's card.
    pub card: Option<CardCheck>,
    /// The tools that cannot be called over the peer's connection, each with the reason.
    pub dropped: Vec<(String, String)>,
    pub info: ServerInfo,
    pub listing: ListingState,
    /// Whether a later attempt to list the tools failed.
    pub is_stale: bool,
    /// The state of the peer's connection, if it has one in a live session.
    pub health: Option<Health>,
    /// Why the last request to list the tools failed.
    pub error: Option<String>,
    pub was_requested: bool,
    /// The protocol in the peer's latest record. Only [`Offering`] interprets it.
    pub(super) recorded_protocol: Option<PeerProtocol>,
    /// Whether the peer was still unknown at the moment that is shown, or has nothing to show.
    pub(super) is_hidden: bool,
    /// The session that the catalog came from, and how many of its lists had ended.
    pub(super) source: Option<(usize, usize)>,
    /// That session's results of checking the card. They can change, because the check follows the card's arrival.
    pub(super) card_facts: Vec<(&'static str, String)>,
}

/// The progress of listing a server's resources and prompts.
#[derive(Default)]
pub struct ListingState {
    pub is_due: bool,
    pub in_flight: bool,
    pub error: Option<String>,
    /// How many changes the server has announced in the live sessions.
    pub(super) changes: u64,
}

/// Something that a peer offers.
#[derive(Clone, Copy)]
pub enum CatalogItem<'a> {
    Tool(&'a Tool),
    Resource(&'a Entry),
}

impl<'a> CatalogItem<'a> {
    /// URIs differ only at their ends, so a resource goes by its name where it has one.
    pub fn name(self) -> &'a str {
        match self {
            CatalogItem::Resource(entry) if !entry.text("name").is_empty() => entry.text("name"),
            _ => self.identity().1,
        }
    }

    /// The kind and address, which are unique among a peer's items.
    pub(super) fn identity(self) -> (Option<resources::ListKind>, &'a str) {
        match self {
            CatalogItem::Tool(tool) => (None, tool.name()),
            CatalogItem::Resource(entry) => (Some(entry.kind), entry.address()),
        }
    }

    pub fn description(self) -> &'a str {
        match self {
            CatalogItem::Tool(tool) => tool.description(),
            CatalogItem::Resource(entry) => {
                Some(entry.description()).filter(|text| *text != self.name()).unwrap_or_default()
            }
        }
    }

    pub fn definition(self) -> &'a Value {
        match self {
            CatalogItem::Tool(tool) => tool.definition(),
            CatalogItem::Resource(entry) => &entry.definition,
        }
    }
}

impl PeerEntry {
    pub(super) fn len(&self) -> usize {
        self.catalog.tools.len() + self.info.entries.len()
    }

    /// The tools come first, and then the resources and prompts.
    pub(super) fn item(&self, at: usize) -> Option<CatalogItem<'_>> {
        match at.checked_sub(self.catalog.tools.len()) {
            None => Some(CatalogItem::Tool(&self.catalog.tools[at])),
            Some(at) => self.info.entries.get(at).map(CatalogItem::Resource),
        }
    }

    pub fn drop_reason(&self, tool: &Tool) -> Option<&str> {
        self.dropped.iter().find(|(name, _)| name == tool.name()).map(|(_, reason)| reason.as_str())
    }

    pub fn offering(&self) -> Offering {
        Offering::of(self.peer.as_ref(), self.recorded_protocol, &self.catalog)
    }

    /// Whether the peer's items are used by sending a message, and not by calling a tool.
    pub fn takes_messages(&self) -> bool {
        self.offering().call_kind == CallKind::Send
    }

    /// Whether the peer is only a name in a recording, such as that of a URL which served no card.
    pub(super) fn is_blank(&self) -> bool {
        let has_facts = !self.catalog.card_summary.is_empty() || !self.info.facts().is_empty();
        self.peer.is_none() && self.health.is_none() && self.len() == 0 && !has_facts
    }
}
