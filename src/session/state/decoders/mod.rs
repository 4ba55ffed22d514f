//! The interface through which each protocol turns its records into events of calls.
//!
//! A new protocol implements [`ProtocolDecoder`], and is listed in `SessionState::split`.

mod a2a;
mod llm;
mod mcp;

use super::context::Context;
use super::observe::StoppedRequest;
use crate::engine::CallIndex;
use crate::journal::{Event, ExchangeId, Frame, LinkId};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::Preparsed;
pub(super) use a2a::A2aDecoder;
pub use llm::ConversationDecoder;
pub(super) use mcp::McpDecoder;
pub use mcp::{ObservedIndex, OpenAttempt};

/// Something that the session's owner has to act on, such as a server's own request. Only MCP has these.
pub(super) type OwnerSignal = crate::protocol::mcp::Signal;

/// Identifies one HTTP exchange in a session.
pub(super) type ExchangeKey = (LinkId, ExchangeId);

pub(super) enum Decoded {
    /// The record is left to the next decoder.
    Declined,
    Claimed(Vec<OwnerSignal>),
}

impl Decoded {
    const CLAIMED: Decoded = Decoded::Claimed(Vec::new());
}

/// Whether a tap passes a response on to its client, or a fault keeps it back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relaying {
    Relayed,
    Withheld,
}

pub(super) trait ProtocolDecoder {
    /// Applies a record, if it belongs to this protocol. `preparsed` is an optional shortcut for parsing its frame.
    fn decode(&mut self, context: &mut Context<'_>, event: &Event<'_>, preparsed: Option<&Preparsed<'_>>) -> Decoded;

    fn link_opened(&mut self, _link: LinkId) {}

    /// Ends the requests that were open on a link.
    fn link_closed(&mut self, _context: &mut Context<'_>, _link: LinkId, _reason: &str) {}

    /// Nobody is working on a call any more, so anything that was held back for it has to be applied.
    fn run_ended(&mut self, _context: &mut Context<'_>, _call: CallIndex) {}

    /// The session's owner is gone, and all its links with it.
    fn owner_gone(&mut self) {}

    /// Finds or begins the call of a client's request that a fault stopped, if the request belongs to this protocol.
    fn stopped_request(&mut self, _context: &mut Context<'_>, _frame: &Frame<'_>) -> Option<StoppedRequest> {
        None
    }

    fn set_relaying(&mut self, _exchange: ExchangeKey, _relaying: Relaying) {}

    /// The attempt that a frame answers for a second time, on a resumed stream.
    fn answered_again(&self, _frame: &Frame<'_>) -> Option<AttemptRef> {
        None
    }
}

/// Every protocol's decoder, in the order in which they are offered a record.
pub(super) struct Decoders<'a>(pub [&'a mut dyn ProtocolDecoder; 3]);

impl Decoders<'_> {
    pub fn decode(
        &mut self,
        context: &mut Context<'_>,
        event: &Event<'_>,
        preparsed: Option<&Preparsed<'_>>,
    ) -> Decoded {
        for decoder in &mut self.0 {
            if let Decoded::Claimed(signals) = decoder.decode(context, event, preparsed) {
                return Decoded::Claimed(signals);
            }
        }
        Decoded::Declined
    }

    pub fn link_opened(&mut self, link: LinkId) {
        for decoder in &mut self.0 {
            decoder.link_opened(link);
        }
    }

    pub fn link_closed(&mut self, context: &mut Context<'_>, link: LinkId, reason: &str) {
        for decoder in &mut self.0 {
            decoder.link_closed(context, link, reason);
        }
    }

    pub fn run_ended(&mut self, context: &mut Context<'_>, call: CallIndex) {
        for decoder in &mut self.0 {
            decoder.run_ended(context, call);
        }
    }

    pub fn owner_gone(&mut self) {
        for decoder in &mut self.0 {
            decoder.owner_gone();
        }
    }

    pub fn stopped_request(&mut self, context: &mut Context<'_>, frame: &Frame<'_>) -> Option<StoppedRequest> {
        self.0.iter_mut().find_map(|decoder| decoder.stopped_request(context, frame))
    }

    pub fn set_relaying(&mut self, exchange: ExchangeKey, relaying: Relaying) {
        for decoder in &mut self.0 {
            decoder.set_relaying(exchange, relaying);
        }
    }

    pub fn answered_again(&self, frame: &Frame<'_>) -> Option<AttemptRef> {
        self.0.iter().find_map(|decoder| decoder.answered_again(frame))
    }
}

/// The HTTP exchange that a record of a response belongs to.
fn responding_exchange(event: &Event<'_>) -> Option<ExchangeKey> {
    match event {
        Event::Recv(frame) => Some((frame.link, frame.exchange?)),
        Event::Response(response) => Some((response.link, response.exchange)),
        Event::End(end) => Some((end.link, end.exchange)),
        _ => None,
    }
}
