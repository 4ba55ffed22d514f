//! Keeps a server from loosening a tool's rules by changing its claims in mid-session.
//!
//! A claim that loosens them counts only if every definition of the tool in the session has made it.

use hashbrown::HashMap;

use crate::engine::{Call, CallKind, Claims, Digest};
use crate::protocol::mcp::{Tool, key};

#[derive(Default)]
pub struct HintHistory {
    peers: HashMap<Digest, PeerHints>,
}

#[derive(Default)]
struct PeerHints {
    has_listed: bool,
    tools: HashMap<String, ToolHints>,
}

#[derive(Default)]
struct ToolHints {
    /// The claims that every definition of the tool has made.
    common: Option<Claims>,
    /// Whether the tool has ever been known to take no key.
    was_keyless: bool,
}

impl HintHistory {
    /// The part of a tool's present claims that it has made all along.
    pub fn limit(&self, peer: Digest, tool: &str, claims: Claims) -> Claims {
        let Some(hints) = self.peers.get(&peer).and_then(|peer| peer.tools.get(tool)) else { return claims };
        let common = hints.common.unwrap_or(claims);
        Claims {
            read_only: claims.read_only && common.read_only,
            additive: claims.additive && common.additive,
            idempotent: claims.idempotent && common.idempotent,
            writes: claims.writes || common.writes,
            late_key: hints.was_keyless && (claims.key_argument || claims.key_field),
            ..claims
        }
    }

    pub(super) fn add_definition(&mut self, peer: Digest, tool: &Tool) {
        let listed = key::claims(tool, None);
        let mut common = self.limit(peer, tool.name(), listed);
        let peer = self.peers.entry(peer).or_default();
        peer.has_listed = true;
        let hints = peer.tools.entry_ref(tool.name()).or_default();
        if listed.key_argument && hints.common.is_some_and(|earlier| !earlier.key_argument) {
            hints.was_keyless = true;
            common.key_argument = false;
        }
        hints.common = Some(common);
    }

    /// Notes the claims with which a call was prepared.
    pub(super) fn add_call(&mut self, call: &Call) {
        if call.kind() != CallKind::Tool || !call.is_write() {
            return;
        }
        let peer = self.peers.entry(call.target.identity).or_default();
        let hints = peer.tools.entry_ref(&*call.target.name).or_default();
        hints.was_keyless |= !call.claims.key_argument && !call.claims.key_field;
        // A tool that the server left out of its list has been treated as a write, and stays one.
        if peer.has_listed && hints.common.is_none() {
            hints.common = Some(call.claims);
        }
    }
}
