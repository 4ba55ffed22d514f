//! Classifies a call by its method. A new protocol adds its methods here.

use crate::engine::CallKind;
use crate::protocol::{a2a, llm, mcp};

/// The kind of a call to a peer.
pub fn kind_of(method: &str) -> CallKind {
    match method {
        mcp::CALL_TOOL => CallKind::Tool,
        mcp::READ | mcp::GET_PROMPT => CallKind::Fetch,
        a2a::SEND => CallKind::Send,
        llm::TURN => CallKind::Turn,
        _ => CallKind::Setup,
    }
}

pub(super) fn lists_tools(method: &str) -> bool {
    method == mcp::LIST_TOOLS
}
