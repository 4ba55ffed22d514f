//! Keeps content out of a recording where a rule says so, and leaves in what verdicts depend on.
//!
//! The hasher stands between a record and the file. Every reader reads the stripped record, so live and replay still
//! agree. Only bodies are read from the whole lines in [`crate::journal::payload_cache`].

mod allowlist;
mod hash_key;
mod observed;
mod policy;
mod records;
mod strip;
mod traffic;

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::Value;

use super::fingerprint;
use crate::config::Peer;
use crate::engine::{CallId, Digest};
use crate::journal::{LinkId, payload_cache, placeholder};
use crate::protocol::a2a;
use crate::protocol::mcp::key;
use crate::util::json::Object;
pub use hash_key::HashKey;
use observed::ObservedCalls;
use policy::Policy;
use strip::Stripper;
use traffic::Traffic;

/// Past so many withheld calls in a session, every call's decisions are withheld.
const MAX_CALLS: usize = 1 << 20;

#[derive(Default)]
struct PeerState {
    policy: Policy,
    traffic: Traffic,
    observed: ObservedCalls,
}

/// The rules by which one session withholds content. Rules are only added, so the answer to a withheld request is never
/// kept.
pub struct PayloadHasher {
    key: HashKey,
    /// The peer of each link that is open.
    links: HashMap<LinkId, Digest>,
    peers: HashMap<Digest, PeerState>,
    /// The calls that are withheld, and whether each is a send.
    calls: HashMap<CallId, bool>,
}

impl PayloadHasher {
    pub fn new(hash_key: HashKey, links: HashMap<LinkId, Digest>) -> PayloadHasher {
        PayloadHasher { key: hash_key, links, peers: HashMap::new(), calls: HashMap::new() }
    }

    pub fn key(&self) -> &HashKey {
        &self.key
    }

    pub fn links(&mut self) -> &mut HashMap<LinkId, Digest> {
        &mut self.links
    }

    /// Adds the rules of a peer that withholds something.
    pub fn apply_privacy_rules(&mut self, identity: Digest, peer: &Peer) {
        let peer_state = self.peers.entry(identity).or_default();
        peer_state.policy.peer = Some(peer.clone());
        peer_state.traffic.is_a2a |= peer.is_agent();
    }

    /// Withholds a call, and from now on every call of that name on that peer.
    pub fn mark_hashed(&mut self, peer: Digest, call: CallId, method: &str, name: &str) {
        let peer_state = self.peers.entry(peer).or_default();
        peer_state.traffic.is_a2a |= method == a2a::SEND;
        peer_state.policy.add(name);
        self.add_call(call, method);
    }

    pub fn has_peer(&self, peer: Digest) -> bool {
        self.peers.contains_key(&peer)
    }

    pub fn is_hashed(&self, peer: Digest, method: &str, name: &str) -> bool {
        self.peers.get(&peer).is_some_and(|peer_state| !peer_state.policy.keeps(method, name))
    }

    pub fn key_arg(&self, peer: Digest, tool: &str) -> Option<String> {
        self.peers.get(&peer)?.policy.key_arg(tool)
    }

    /// The stripped line to write, and the cache partition for the whole line. Returns `None` if nothing is withheld.
    pub fn apply(&mut self, line: &[u8]) -> Option<(Vec<u8>, payload_cache::CachePartition)> {
        let (kept, partition) = self.withhold(String::from_utf8_lossy(line).trim_end())?;
        Some(((kept + "\n").into_bytes(), partition))
    }

    fn add_call(&mut self, call: CallId, method: &str) {
        if self.calls.len() < MAX_CALLS {
            self.calls.insert(call, method == a2a::SEND);
        }
    }

    /// The method by which a call's content is withheld, if it is.
    fn method_of(&self, call: CallId) -> Option<&'static str> {
        let is_send = self.calls.get(&call).copied().or((self.calls.len() >= MAX_CALLS).then_some(false))?;
        Some(if is_send { a2a::SEND } else { crate::protocol::mcp::CALL_TOOL })
    }
}

impl HashKey {
    /// A withheld call's name as it is recorded. A resource's is its URI, which is content.
    pub fn recorded_name<'a>(&self, method: &str, name: &'a str) -> Cow<'a, str> {
        if method.starts_with("resources/") && !name.is_empty() { self.placeholder(name).into() } else { name.into() }
    }

    /// The fingerprint of a request as it is recorded, which is what a decoder derives from a tapped frame.
    pub fn fingerprint(&self, peer: Digest, method: &str, name: &str, bare: &Value, key_arg: Option<&str>) -> Digest {
        let kept = Stripper { key: self, is_a2a: false, key_arg }.arguments(method, &bare.to_string(), &[]);
        fingerprint::plain(
            peer,
            method,
            &self.recorded_name(method, name),
            &serde_json::from_str(&kept).unwrap_or_default(),
            &[],
        )
    }

    /// The arguments that were `recorded`, if their placeholder is that of the ones `given` again.
    pub fn restore_arguments(&self, method: &str, recorded: &Value, mut given: Value) -> Option<Value> {
        let mut kept = recorded.as_object()?.clone();
        let is_send = method == a2a::SEND;
        let marker = kept.shift_remove(placeholder::FIELD)?;
        // Apart from its placeholder, a tool call has only the path to its key, and a message only its ids.
        let mut key_at = key::KeyPath::new();
        let mut inner = if is_send { None } else { Some(&kept) };
        while let Some((name, value)) = inner.and_then(|fields| fields.iter().next()) {
            key_at.push(name.clone());
            inner = value.as_object();
        }
        let carried = key::get(recorded, &key_at).and_then(|key| key.parse().ok());
        given = key::without(given, &key_at);
        let fields: &mut Object = given.as_object_mut()?;
        fields.retain(|name, _| !is_send || allowlist::FieldKind::Message.field(name, true).is_none());
        if marker != self.value_placeholder(&given) {
            return None;
        }
        match carried {
            Some(key) => _ = key::fill(&mut given, &key_at, &key),
            None => given.as_object_mut()?.extend(kept),
        }
        Some(given).filter(|given| !placeholder::contains_placeholder(&given.to_string()))
    }
}
