//! The interface through which each protocol reads its calls' payloads from their records.
//!
//! A new protocol implements [`PayloadReader`], and is listed in [`reader_of`].

mod a2a;
mod llm;
mod mcp;

use super::answer::Answer;
use super::catalog::CatalogSearch;
use crate::engine::{Call, MessageRef};
use crate::journal::{self, Frame};
use crate::protocol::mcp::Catalog;
use crate::session::{PeerProtocol, Session};
pub(super) use a2a::assemble_task;

pub(super) trait PayloadReader {
    /// Whether the call's method belongs to this protocol.
    fn handles(&self, call: &Call) -> bool;

    /// The protocol to report for a call to a peer that speaks `peer`.
    fn protocol(&self, peer: Option<PeerProtocol>) -> CallProtocol;

    /// The JSON of a call's arguments in the frame of its request.
    fn arguments(&self, call: &Call, frame: &Frame<'_>) -> Option<String>;

    /// A call's arguments in a few words, if the protocol can do better than to list their fields.
    fn summarize(&self, _call: &Call, _arguments: &str) -> Option<String> {
        None
    }

    /// The answer to a call that ended with `message`.
    fn answer(&self, session: &Session, call: &Call, message: MessageRef) -> Result<Option<Answer>, journal::Error>;

    /// Reads a call that listed a peer's tools. Returns `None` if the search has to go on to an earlier call.
    fn catalog<'a>(&self, _search: &mut CatalogSearch<'a>, _call: &'a Call) -> Result<Option<Catalog>, journal::Error> {
        Ok(None)
    }
}

/// An MCP client may send any method, so MCP gets every call that no other protocol handles.
pub(super) fn reader_of(call: &Call) -> &'static dyn PayloadReader {
    const READERS: [&dyn PayloadReader; 2] = [&llm::LlmReader, &a2a::A2aReader];
    READERS.into_iter().find(|reader| reader.handles(call)).unwrap_or(&mcp::McpReader)
}

/// The protocol that a call was made in.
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
    pub fn of(session: &Session, call: &Call) -> CallProtocol {
        if call.is_group() {
            return CallProtocol::Internal;
        }
        reader_of(call).protocol(session.state.peer(call.target.identity).map(|peer| peer.protocol))
    }

    /// The name in JSON output and exports.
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
