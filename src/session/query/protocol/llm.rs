//! Reads the payloads of requests to an LLM.

use super::{CallProtocol, Label, PayloadReader};
use crate::engine::{Call, CallKind, MessageRef};
use crate::journal::{self, Frame, Shape};
use crate::protocol::llm;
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

    fn label_sent(&self, session: &Session, row: usize, _: &Frame<'_>) -> Option<Label> {
        is_in_turn(session, row).then(|| llm::TURN.into())
    }

    fn label_received(&self, session: &Session, row: usize, frame: &Frame<'_>, _: &str) -> Option<Label> {
        if !is_in_turn(session, row) {
            return None;
        }
        match frame.shape {
            Some(Shape::Event) => Some("event".into()),
            Some(_) => None,
            None => Some("body".into()),
        }
    }
}

fn is_in_turn(session: &Session, row: usize) -> bool {
    session.rows().call_at(row).is_some_and(|call| session.calls()[call].kind() == CallKind::Turn)
}
