//! Summarises a call for the retry matcher.

use serde_json::Value;

use crate::engine::Call;
use crate::engine::retry::{PriorCall, SessionFacts, Shape};
use crate::journal::placeholder;
use crate::protocol::mcp::key;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::json::parse_bounded;

impl Session {
    /// The summary has a shape if a similar request can still match the call after the session's last record.
    pub fn prior_call(&self, call: &Call) -> PriorCall {
        let facts = SessionFacts {
            id: self.id(),
            is_tap: self.state.is_tap,
            is_live: self.is_live,
            has_client_hung_up: self.state.is_client_disconnected,
            clock: self.state.last_moment(),
        };
        let mut prior = PriorCall::of(call, &facts);
        if prior.needs_shape() {
            prior.shape = shape_of(self, call);
        }
        prior
    }
}

/// The shape of a call's arguments as they are on disk, so that it tells no more than the recording does.
///
/// An imported call whose trace lacks the arguments has none.
pub fn shape_of(session: &Session, call: &Call) -> Option<Shape> {
    if call.gaps.arguments {
        return None;
    }
    let read = || {
        if session.withheld().includes_arguments(call).ok()? {
            return None;
        }
        let (json, key_at) = session.with_reveal(Reveal::MarkedMasks, || session.payloads().arguments(call)).ok()?;
        Some(key::without(parse_bounded::<Value>(&json).ok()?, &key_at))
    };
    let is_hidden = |text: &str| mask::holds_ours(text) || placeholder::contains_placeholder(text);
    Some(read().map_or_else(Shape::hidden, |arguments| Shape::of(call.kind(), &arguments, &is_hidden)))
}
