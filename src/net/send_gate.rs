//! Proof that a request never left.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

const WAITING: u8 = 0;
const RELEASED: u8 = 1;
const SEALED: u8 = 2;

/// Decides, once and for all, whether a request's bytes may leave.
///
/// The transport releases the gate just before the first byte, and a caller that gives up seals it. Whichever comes
/// first wins, so a sealed request is known not to have been sent, and cannot slip out later from behind a stalled
/// connection.
#[derive(Clone, Debug, Default)]
pub struct SendGate(Arc<AtomicU8>);

impl SendGate {
    /// Returns whether the bytes may leave.
    pub(super) fn release(&self) -> bool {
        self.0.compare_exchange(WAITING, RELEASED, SeqCst, SeqCst) != Err(SEALED)
    }

    pub(super) fn is_released(&self) -> bool {
        self.0.load(SeqCst) == RELEASED
    }

    /// Takes a release back, because the first write failed with nothing written.
    pub(super) fn revoke(&self) {
        self.0.store(SEALED, SeqCst);
    }

    /// Returns whether no byte has left, in which case none ever will.
    pub fn seal(&self) -> bool {
        self.0.compare_exchange(WAITING, SEALED, SeqCst, SeqCst) != Err(RELEASED)
    }
}
