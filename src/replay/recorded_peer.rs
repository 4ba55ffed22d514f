//! Chooses the peer of a recording that is to be served or replayed.

use std::path::PathBuf;

use crate::engine::Call;
use crate::session::{CallProtocol, PeerProtocol, Session};
use crate::util::text::{nearest, truncate};

#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("{}: it has no peer and no calls; `indoubt sessions` shows which recordings do", .0.display())]
    NoPeers(PathBuf),
    #[error("{}: it has no peer named `{name}`. Did you mean `{nearest}`? It has: {list}", file.display())]
    NoSuchPeer { file: PathBuf, name: String, nearest: String, list: String },
    #[error("{}: it has several peers ({list}); choose one with --peer", file.display())]
    Ambiguous { file: PathBuf, list: String },
}

/// The names of a recording's peers, each once. An LLM's server is not a peer.
pub fn names(session: &Session) -> Vec<&str> {
    let peers = session.state.peers.iter().filter(|peer| !matches!(peer.protocol, PeerProtocol::Llm(_)));
    let mut names: Vec<&str> = peers.map(|peer| peer.record.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// Chooses the `wanted` peer, or else the `likely` peer, or else the only peer.
pub fn choose(session: &Session, wanted: Option<&str>, likely: Option<&str>) -> Result<String, ChoiceError> {
    let names = names(session);
    if let Some(name) = wanted.or(likely).filter(|name| names.contains(name)) {
        return Ok(name.into());
    }
    let file = session.path().to_owned();
    let list = truncate(&names.join(", "), 300);
    match (wanted, &names[..]) {
        (_, []) => Err(ChoiceError::NoPeers(file)),
        (Some(name), _) => {
            let nearest = nearest(name, names.iter().copied()).unwrap_or_default().to_owned();
            Err(ChoiceError::NoSuchPeer { file, name: name.into(), nearest, list })
        }
        (None, [only]) => Ok((*only).into()),
        (None, _) => Err(ChoiceError::Ambiguous { file, list }),
    }
}

/// Whether a call went to a peer that takes messages and has a card. Unlike `Call::is_send`, this also holds for a
/// request for that card.
pub(super) fn is_call_to_agent(session: &Session, call: &Call) -> bool {
    matches!(CallProtocol::of(session, call), CallProtocol::A2a | CallProtocol::Acp)
}
