//! Which protocol a call was made in.

use crate::engine::{Call, CallKind};
use crate::journal;
use crate::protocol::a2a;
use crate::session::{PeerProtocol, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallProtocol {
    Mcp,
    A2a,
    Acp,
    Llm,
    /// A client's own tool, in an imported trace.
    BuiltIn,
    /// A group, which sends nothing.
    Internal,
}

impl CallProtocol {
    /// Its name in JSON output and exports.
    pub fn name(self) -> &'static str {
        match self {
            CallProtocol::Mcp => "mcp",
            CallProtocol::A2a => "a2a",
            CallProtocol::Acp => "acp",
            CallProtocol::Llm => "model",
            CallProtocol::BuiltIn => journal::BUILT_IN,
            CallProtocol::Internal => "indoubt",
        }
    }
}

impl Session {
    pub fn protocol(&self, call: &Call) -> CallProtocol {
        let peer = self.state.peer(call.target.identity).map(|peer| peer.protocol);
        if call.kind() == CallKind::Group {
            CallProtocol::Internal
        } else if call.kind() == CallKind::Turn {
            CallProtocol::Llm
        } else if peer == Some(PeerProtocol::Acp) {
            CallProtocol::Acp
        } else if a2a::has_method(&call.target.method) {
            CallProtocol::A2a
        } else if peer == Some(PeerProtocol::BuiltIn) {
            CallProtocol::BuiltIn
        } else {
            CallProtocol::Mcp
        }
    }

    pub fn protocol_name(&self, call: &Call) -> &'static str {
        self.protocol(call).name()
    }
}
