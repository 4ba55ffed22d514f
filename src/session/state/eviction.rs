//! What lets a large recording be folded quickly and in little memory.

use super::SessionState;
use crate::engine::{Call, Digest};
use crate::journal::{Event, Preparse, Record};
use crate::protocol::mcp::Preparsed;

/// How many later calls there have to be before one may be forgotten.
const SIEVE_LAG: usize = 4_096;

/// Reads frames ahead of the fold, on the guess that they are for the peer that it met last.
pub(in crate::session) struct Scout(Digest);

impl Preparse for Scout {
    type Output<'a> = Preparsed<'a>;

    fn preparse<'a>(&self, record: &Record<'a>) -> Option<Preparsed<'a>> {
        match &record.event {
            Event::Send(frame) => Preparsed::of_sent(frame, self.0),
            Event::Recv(frame) => Preparsed::of_received(frame),
            _ => None,
        }
    }
}

/// Forgets the calls that went well, for a reader that is after the others.
pub(in crate::session) struct Sieve {
    pub is_wanted: Box<dyn Fn(&Call) -> bool + Send>,
    /// How many calls of work it has forgotten.
    pub forgotten: usize,
    /// One of them turned out to have more to its story.
    pub has_erred: bool,
}

impl SessionState {
    pub(in crate::session) fn scout(&self) -> Scout {
        Scout(self.peers.last().map(|peer| peer.record.identity).unwrap_or_default())
    }

    /// Leaves only the shell of an earlier call that is over and not wanted, marked so that no list shows it.
    pub(super) fn sift(&mut self) {
        let Some(number) = self.calls.len().checked_sub(SIEVE_LAG) else { return };
        let (Some(sieve), call) = (&mut self.sieve, &mut self.calls[number]) else { return };
        let is_over = matches!(&call.attempts[..], [only] if only.answered_at().is_some()) && !call.is_in_progress();
        let is_dull = is_over
            && call.tasks().is_empty()
            && call.generation == 0
            && call.missed_result(self.last.steady).is_none();
        if is_dull && call.is_listed() && !(sieve.is_wanted)(call) {
            sieve.forgotten += usize::from(call.is_own_work());
            call.evict();
            // The table of ids stays small enough for a cache that way, which saves a tenth of the time.
            self.numbers.remove(call.id, number);
        }
    }
}
