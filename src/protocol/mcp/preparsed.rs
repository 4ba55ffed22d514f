//! What a frame says by itself. Reading that needs no state, so any thread can do it ahead of the decoder.
//!
//! The decoder reads a message and then its members. Here both are read in one pass, which gives up at
//! anything unusual.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::Asking;
use super::outcome::Marks;
use super::parse_request::Params;
use crate::engine::Digest;
use crate::journal::Frame;
use crate::protocol::jsonrpc::{Members, object};

/// The two commonest kinds of frame.
#[allow(clippy::large_enum_variant, reason = "a box would be made on one thread and freed on another")]
pub enum Gist<'a> {
    Request { id: &'a RawValue, asking: Asking<'a> },
    Success { id: &'a RawValue },
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: Option<&'a str>,
    #[serde(borrow)]
    params: Option<Members<Params<'a>>>,
    #[serde(borrow)]
    result: Option<Members<Marks<'a>>>,
    error: Option<IgnoredAny>,
}

impl<'a> Gist<'a> {
    /// `peer` is a guess at where a request went, and a wrong one costs only time.
    pub fn of_sent(frame: &Frame<'a>, peer: Digest) -> Option<Gist<'a>> {
        let Message { id, method, params, .. } = message(frame)?;
        let mut asking = Asking::read(method?, params?.0);
        if frame.call.is_none() {
            asking.foresee(peer);
        }
        Some(Gist::Request { id, asking })
    }

    pub fn of_received(frame: &Frame<'a>) -> Option<Gist<'a>> {
        let Message { id, method: None, result: Some(marks), error: None, .. } = message(frame)? else { return None };
        marks.0.is_plain_success().then_some(Gist::Success { id })
    }
}

fn message<'a>(frame: &Frame<'a>) -> Option<Message<'a>> {
    object(frame.json.filter(|_| frame.shape.is_none())?.get())
}
