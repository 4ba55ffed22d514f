//! Corrects the outcome of a tool call whose result is an error by its rules, or by its server's rule pack.

use crate::config::packs;
use crate::engine::{Call, CallKind, Outcome};
use crate::journal::Event;
use crate::protocol::jsonrpc::with_message;
use crate::protocol::mcp::{error_patterns, task};
use crate::session::state::peers::{PeerProtocol, Peers};

/// The outcome in place of `outcome`, if the answer at `batch_index` in the record calls for another.
pub(super) fn correct(
    peers: &Peers,
    call: &Call,
    outcome: &Outcome,
    record: &Event<'_>,
    batch_index: u16,
) -> Option<Outcome> {
    if call.kind() != CallKind::Tool || !matches!(outcome, Outcome::Success | Outcome::Failure(_)) {
        return None;
    }
    let (pack, patterns) = match call.rules.errors.as_deref() {
        Some(patterns) => (call.rules.pack.as_ref().map(|pack| pack.name.as_str()), patterns),
        None => {
            let peer = peers.find(call.target.identity).filter(|peer| peer.protocol == PeerProtocol::Mcp)?;
            let (pack, patterns) = packs::error_patterns(peer.server_name.as_deref(), &call.target.name)?;
            (Some(pack), patterns)
        }
    };
    let recognise = |result: &str| error_patterns::recognise(patterns, pack, result);
    let corrected = match record {
        Event::Recv(frame) if !patterns.is_empty() => with_message(frame, batch_index, |message| {
            let result = message.result?.get();
            recognise(task::embedded(result).unwrap_or(Ok(result)).ok()?)
        }),
        Event::Outcome(observed) => recognise(observed.result?.get()),
        _ => None,
    };
    // An error that is marked as one keeps its own words, unless the pattern raises a doubt.
    corrected.filter(|corrected| *outcome == Outcome::Success || matches!(corrected, Outcome::Unclear(_)))
}
