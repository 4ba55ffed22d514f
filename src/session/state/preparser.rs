//! Parses MCP frames on other threads, ahead of the state that they are applied to.

use crate::engine::Digest;
use crate::journal::{Event, Preparse, Record};
use crate::protocol::mcp::Preparsed;

pub struct Preparser {
    /// A request's fingerprint depends on its peer, which is guessed to be the latest one.
    likely_peer: Digest,
}

impl Preparser {
    pub(super) fn new(likely_peer: Digest) -> Preparser {
        Preparser { likely_peer }
    }
}

impl Preparse for Preparser {
    type Output<'a> = Preparsed<'a>;

    fn preparse<'a>(&self, record: &Record<'a>) -> Option<Preparsed<'a>> {
        match &record.event {
            Event::Send(frame) => Preparsed::of_sent(frame, self.likely_peer),
            Event::Recv(frame) => Preparsed::of_received(frame),
            _ => None,
        }
    }
}
