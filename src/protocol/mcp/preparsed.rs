//! Parses a frame without any state, so any thread can do that ahead of the decoder.
//!
//! The decoder reads a message and then its fields. Here both are read in one pass, which gives up at
//! anything unusual.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::ParsedRequest;
use super::outcome::ResultFlags;
use super::parse_request::Params;
use crate::engine::Digest;
use crate::journal::Frame;
use crate::protocol::jsonrpc::{ObjectOnly, object};

/// The two commonest kinds of frame.
#[allow(clippy::large_enum_variant, reason = "a box would be made on one thread and freed on another")]
pub enum Preparsed<'a> {
    Request { id: &'a RawValue, request: ParsedRequest<'a> },
    Success { id: &'a RawValue },
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: Option<&'a str>,
    #[serde(borrow)]
    params: Option<ObjectOnly<Params<'a>>>,
    #[serde(borrow)]
    result: Option<ObjectOnly<ResultFlags<'a>>>,
    error: Option<IgnoredAny>,
}

impl<'a> Preparsed<'a> {
    /// `peer` is a guess at where a request went, and a wrong one costs only time.
    pub fn of_sent(frame: &Frame<'a>, peer: Digest) -> Option<Preparsed<'a>> {
        let Message { id, method, params, .. } = message(frame)?;
        let mut request = ParsedRequest::read(method?, params?.0);
        if frame.call.is_none() {
            request.precompute_fingerprint(peer);
        }
        Some(Preparsed::Request { id, request })
    }

    pub fn of_received(frame: &Frame<'a>) -> Option<Preparsed<'a>> {
        let Message { id, method: None, result: Some(flags), error: None, .. } = message(frame)? else { return None };
        flags.0.is_plain_success().then_some(Preparsed::Success { id })
    }
}

fn message<'a>(frame: &Frame<'a>) -> Option<Message<'a>> {
    if frame.shape.is_some() {
        return None;
    }
    object(frame.json?.get())
}
