//! What a frame says by itself. Reading that needs no state, so any thread can do it ahead of the decoder.

use serde_json::value::RawValue;

use super::{Asking, judge};
use crate::call::{Digest, Outcome};
use crate::journal::Frame;
use crate::rpc::{Message, object};

/// The two commonest kinds of frame. The decoder reads any other for itself.
#[allow(clippy::large_enum_variant, reason = "a box would be made on one thread and freed on another")]
pub enum Gist<'a> {
    Request { id: &'a RawValue, asking: Asking<'a> },
    Success(Message<'a>),
}

impl<'a> Gist<'a> {
    /// `peer` is a guess at where a request went, and a wrong one costs only time.
    pub fn of_sent(frame: &Frame<'a>, peer: Digest) -> Option<Gist<'a>> {
        let message = message(frame)?;
        let (id, mut asking) = (message.id?, Asking::ahead(&message)?);
        if frame.call.is_none() {
            asking.foresee(peer);
        }
        Some(Gist::Request { id, asking })
    }

    pub fn of_received(frame: &Frame<'a>) -> Option<Gist<'a>> {
        let is_answer = |message: &Message<'_>| message.id.is_some() && message.method.is_none();
        message(frame)
            .filter(|it| is_answer(it) && judge::response(it, None, true) == Outcome::Success)
            .map(Gist::Success)
    }
}

fn message<'a>(frame: &Frame<'a>) -> Option<Message<'a>> {
    object(frame.json.filter(|_| frame.shape.is_none())?.get())
}
