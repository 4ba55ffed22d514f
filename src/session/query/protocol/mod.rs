//! The interface through which each protocol reads its calls' payloads from their records.
//!
//! A new protocol implements [`PayloadReader`], and is listed in [`READERS`].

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

    /// The label of a frame that was sent, if the frame is in this protocol and is not labelled as JSON-RPC is.
    fn label_sent(&self, _session: &Session, _row: usize, _frame: &Frame<'_>) -> Option<Label> {
        None
    }

    /// Like `label_sent`, for a received frame whose message is `content`.
    fn label_received(&self, _session: &Session, _row: usize, _frame: &Frame<'_>, _content: &str) -> Option<Label> {
        None
    }
}

/// Every reader but MCP's.
const READERS: [&dyn PayloadReader; 2] = [&llm::LlmReader, &a2a::A2aReader];

/// An MCP client may send any method, so MCP gets every call that no other protocol handles.
pub(super) fn reader_of(call: &Call) -> &'static dyn PayloadReader {
    READERS.into_iter().find(|reader| reader.handles(call)).unwrap_or(&mcp::McpReader)
}

pub fn label_sent(session: &Session, row: usize, frame: &Frame<'_>) -> Option<Label> {
    READERS.into_iter().find_map(|reader| reader.label_sent(session, row, frame))
}

pub fn label_received(session: &Session, row: usize, frame: &Frame<'_>, content: &str) -> Option<Label> {
    READERS.into_iter().find_map(|reader| reader.label_received(session, row, frame, content))
}

/// The kind of a record in a word or two, for the Wire view.
pub struct Label {
    pub text: String,
    pub is_failure: bool,
}

impl Label {
    pub fn failure(text: &str) -> Label {
        Label { text: text.into(), is_failure: true }
    }
}

impl<T: Into<String>> From<T> for Label {
    fn from(text: T) -> Label {
        Label { text: text.into(), is_failure: false }
    }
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
