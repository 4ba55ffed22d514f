//! Reads the payloads of requests to an LLM.

use super::{CallProtocol, PayloadReader};
use crate::engine::{Call, CallKind, MessageRef};
use crate::journal::{self, Frame};
use crate::session::{Answer, PeerProtocol, Session};

pub(super) struct LlmReader;

impl PayloadReader for LlmReader {
    fn handles(&self, call: &Call) -> bool {
        call.kind() == CallKind::Turn
    }

    fn protocol(&self, _: Option<PeerProtocol>) -> CallProtocol {
        CallProtocol::Llm
    }

    /// A turn that the LLM loop made has its arguments in its intent. Only a tapped JSON-RPC request with a turn's
    /// method has them in a frame.
    fn arguments(&self, call: &Call, frame: &Frame<'_>) -> Option<String> {
        super::mcp::McpReader.arguments(call, frame)
    }

    fn answer(&self, session: &Session, call: &Call, (last, _): MessageRef) -> Result<Option<Answer>, journal::Error> {
        session.conversations().turn_answer(call, last)
    }
}
