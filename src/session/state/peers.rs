//! The peers of a session, their health, and the links that are open to them.

use std::fmt;
use std::ops::Deref;

use hashbrown::HashMap;

use super::callers;
use crate::config::{LlmApi, Protocol};
use crate::engine::{Call, CallIndex, CallKind, Callers, Digest, Outcome};
use crate::journal::{self, LinkId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Connecting,
    Up,
    Down(String),
}

/// The protocol of a peer, parsed from the name in the peer's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerProtocol {
    Mcp,
    A2a,
    Acp,
    Llm(LlmApi),
    /// The peer stands for a client's own tools in an imported trace.
    BuiltIn,
    /// A name from a later release.
    Unknown,
}

impl PeerProtocol {
    fn named(name: &str) -> PeerProtocol {
        let known = [
            (Protocol::Mcp.name(), PeerProtocol::Mcp),
            (Protocol::A2a.name(), PeerProtocol::A2a),
            (Protocol::Acp.name(), PeerProtocol::Acp),
            (journal::BUILT_IN, PeerProtocol::BuiltIn),
        ];
        match known.into_iter().find(|(known, _)| *known == name) {
            Some((_, protocol)) => protocol,
            None => LlmApi::named(name).map_or(PeerProtocol::Unknown, PeerProtocol::Llm),
        }
    }
}

/// A protocol violation by a peer.
#[derive(PartialEq, Eq)]
pub struct PeerFinding {
    pub peer: String,
    pub text: String,
}

impl fmt::Display for PeerFinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.peer, self.text)
    }
}

pub struct PeerState {
    pub record: journal::Peer,
    pub protocol: PeerProtocol,
    pub health: Health,
    /// The calls that listed the peer's tools or fetched its card.
    pub list_calls: Vec<CallIndex>,
    /// The name that an MCP server gave itself.
    pub server_name: Option<Box<str>>,
    /// How often the peer has said that its resources or prompts have changed.
    pub resource_list_changes: u64,
    /// The result of checking the peer's latest card.
    pub card: Option<journal::CardCheck>,
    /// The caller of every call to the peer, if the peer is a tapped stdio server.
    pub callers: Callers,
    latest_link: LinkId,
}

impl PeerState {
    pub fn speaks_acp(&self) -> bool {
        self.protocol == PeerProtocol::Acp
    }
}

/// Dereferences to the peers, in the order of their first records.
#[derive(Default)]
pub struct Peers {
    peers: Vec<PeerState>,
    open_links: HashMap<LinkId, Digest>,
    highest_link: LinkId,
}

impl Deref for Peers {
    type Target = [PeerState];

    fn deref(&self) -> &[PeerState] {
        &self.peers
    }
}

impl<'a> IntoIterator for &'a Peers {
    type Item = &'a PeerState;
    type IntoIter = std::slice::Iter<'a, PeerState>;

    fn into_iter(self) -> Self::IntoIter {
        self.peers.iter()
    }
}

impl Peers {
    /// Adds a peer, unless it is known.
    pub(super) fn add(&mut self, record: journal::Peer) {
        if self.find(record.identity).is_some() {
            return;
        }
        self.peers.push(PeerState {
            protocol: PeerProtocol::named(&record.protocol),
            callers: callers::of_peer(&record),
            record,
            health: Health::Connecting,
            list_calls: Vec::new(),
            server_name: None,
            resource_list_changes: 0,
            card: None,
            latest_link: LinkId::default(),
        });
    }

    pub(super) fn find(&self, identity: Digest) -> Option<&PeerState> {
        self.peers.iter().find(|peer| peer.record.identity == identity)
    }

    pub(super) fn find_mut(&mut self, identity: Digest) -> Option<&mut PeerState> {
        self.peers.iter_mut().find(|peer| peer.record.identity == identity)
    }

    pub(super) fn name_of(&self, identity: Digest) -> &str {
        self.find(identity).map_or("unknown", |peer| &peer.record.name)
    }

    pub(super) fn protocol_of(&self, identity: Digest) -> Option<PeerProtocol> {
        self.find(identity).map(|peer| peer.protocol)
    }

    /// The API that a call used, if it is a turn.
    pub(super) fn llm_api_of(&self, call: &Call) -> Option<LlmApi> {
        if call.kind() != CallKind::Turn {
            return None;
        }
        match self.protocol_of(call.target.identity)? {
            PeerProtocol::Llm(api) => Some(api),
            _ => None,
        }
    }

    pub(super) fn add_list_call(&mut self, identity: Digest, call: CallIndex) {
        if let Some(peer) = self.find_mut(identity) {
            peer.list_calls.push(call);
        }
    }

    pub(super) fn update_health(&mut self, identity: Digest, outcome: &Outcome) {
        let Some(peer) = self.find_mut(identity) else { return };
        match outcome {
            Outcome::Success | Outcome::Accepted | Outcome::Deferred | Outcome::Failure(_) => peer.health = Health::Up,
            Outcome::NotSent(cause) => peer.health = Health::Down(cause.text.to_string()),
            _ => {}
        }
    }

    /// The peer at the other end of a link, or the default digest if the link is not known to be open.
    pub(super) fn on_link(&self, link: LinkId) -> Digest {
        self.open_links.get(&link).copied().unwrap_or_default()
    }

    pub(super) fn protocol_on_link(&self, link: LinkId) -> Option<PeerProtocol> {
        self.protocol_of(self.on_link(link))
    }

    pub(super) fn next_link(&self) -> LinkId {
        LinkId(self.highest_link.0.saturating_add(1))
    }

    pub(super) fn open_link(&mut self, link: LinkId, identity: Digest) {
        self.highest_link = self.highest_link.max(link);
        self.open_links.insert(link, identity);
        if let Some(peer) = self.find_mut(identity) {
            peer.latest_link = link;
            peer.health = Health::Connecting;
        }
    }

    pub(super) fn close_link(&mut self, link: LinkId, reason: String) {
        self.open_links.remove(&link);
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.latest_link == link) {
            peer.health = Health::Down(reason);
        }
    }

    pub(super) fn forget_links(&mut self) {
        self.open_links.clear();
    }
}
