//! Tracks a link's observed attempts, so that a result proves the same with or without its frame.

use serde_json::value::{RawValue, to_raw_value};

use super::Decoder;
use crate::engine::RecordRef;
use crate::journal::ObservedOutcome;
use crate::protocol::jsonrpc::{AttemptRef, Message};
use crate::protocol::mcp::pending::{Id, RequestKey};
use crate::protocol::mcp::{ParsedRequest, observed};

impl Decoder {
    pub fn open_observed(&mut self, id: &str, request: &ParsedRequest<'_>, attempt: AttemptRef, record: RecordRef) {
        self.open_request(key_of(id), request, attempt, None, (record, 0));
    }

    /// The observed attempt with this id, until its final outcome.
    pub fn observed_attempt(&self, id: &str) -> Option<AttemptRef> {
        self.pending.attempt(&key_of(id))
    }

    /// Closes an observed attempt that has ended without a result or an error.
    pub fn close_observed(&mut self, id: &str) {
        self.pending.settle(key_of(id));
    }

    /// Concludes an open observed attempt from its result or its error.
    pub fn answer_observed(&mut self, outcome: &ObservedOutcome<'_>, record: RecordRef) {
        let id = as_json(&outcome.id);
        self.handle_response(&Message { id: Some(&id), ..observed::response(outcome) }, None, (record, 0), false);
    }
}

fn as_json(id: &str) -> Box<RawValue> {
    to_raw_value(id).unwrap_or_default()
}

fn key_of(id: &str) -> RequestKey {
    (None, Id::of(&as_json(id)))
}
