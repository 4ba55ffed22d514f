//! Describes a peer's catalog without naming its protocol, for the code that shows the catalog and builds its forms.

use serde_json::{Value, json};

use super::catalog::message_schema;
use super::protocol::CallProtocol;
use crate::config::{Peer, Protocol};
use crate::engine::{Call, CallKind};
use crate::protocol::mcp::Catalog;
use crate::session::{PeerProtocol, PeerState, Session};

/// The kind of item that a peer lists in its catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offering {
    /// The word for one item, such as "tool" or "skill".
    pub noun: &'static str,
    /// The kind of call that uses an item.
    pub call_kind: CallKind,
}

impl Offering {
    pub fn of_peer(peer: &Peer) -> Offering {
        Offering::of(Some(peer), None, &Catalog::default())
    }

    /// Combines what the config, a recording and the latest catalog say about one peer.
    pub fn of(configured: Option<&Peer>, recorded: Option<PeerProtocol>, catalog: &Catalog) -> Offering {
        let agent = configured.filter(|peer| peer.is_agent());
        let has_card = !catalog.card_summary.is_empty();
        let protocol = match agent {
            Some(agent) => agent.protocol,
            None if recorded == Some(PeerProtocol::Acp) => Protocol::Acp,
            None if has_card => Protocol::A2a,
            None => Protocol::Mcp,
        };
        let call_kind = if agent.is_some() || has_card { CallKind::Send } else { CallKind::Tool };
        Offering { noun: protocol.noun(), call_kind }
    }
}

/// Whether a recorded peer can have a catalog. An LLM has none.
pub fn has_catalog(peer: &PeerState) -> bool {
    !matches!(peer.protocol, PeerProtocol::Llm(_))
}

/// The fields for typing a send's message again, when the recording has withheld it.
pub fn retyped_message_schema(session: &Session, call: &Call) -> Value {
    let mut schema = message_schema();
    if CallProtocol::of(session, call) == CallProtocol::Acp {
        let description = "The agent to send it to, if the server has several.";
        schema["properties"]["agent"] = json!({"type": "string", "description": description});
    }
    schema
}
