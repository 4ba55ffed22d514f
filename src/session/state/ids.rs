//! Derives ids and keys for observed calls, whose records have none.
//!
//! The ids depend only on the session and the record's time, so they are the same wherever reading began, and in every
//! later release.

use super::calls::CallTable;
use crate::engine::{CallId, Key, Time};

#[derive(Default)]
pub(super) struct IdGenerator {
    /// Makes the ids and keys of this session's calls differ from another's.
    seed: u64,
    /// The time and batch index of the latest id that was derived.
    latest: (Time, u16),
    /// How many ids for that time and index were already taken.
    collisions: u64,
}

impl IdGenerator {
    pub fn new(session_id: &str) -> IdGenerator {
        let seed = u128::from_be_bytes(crate::util::json::digest(&session_id.into()).0) as u64;
        IdGenerator { seed, ..IdGenerator::default() }
    }

    pub fn call_id(&mut self, calls: &CallTable, now: Time, batch_index: u16) -> CallId {
        // Frames that came together share a time, and each would otherwise try the ids of all before it.
        if self.latest != (now, batch_index) {
            self.latest = (now, batch_index);
            self.collisions = 0;
        }
        loop {
            let id = CallId::from_bits(self.bits(now, batch_index, self.collisions));
            if calls.index_of(id).is_none() {
                return id;
            }
            self.collisions += 1;
        }
    }

    pub fn key(&self, call: CallId, now: Time, batch_index: u16) -> Key {
        let salt = call.as_str().bytes().fold(0, |salt, byte| salt << 8 | u64::from(byte));
        let bits = u128::from(self.bits(now, batch_index, salt)) << 64 | u128::from(self.bits(now, batch_index, !salt));
        uuid::Builder::from_custom_bytes(bits.to_be_bytes()).into_uuid().into()
    }

    fn bits(&self, now: Time, batch_index: u16, salt: u64) -> u64 {
        [now.0 as u64, batch_index.into(), salt].into_iter().fold(self.seed, |state, word| mix(state ^ mix(word)))
    }
}

/// SplitMix64's finaliser, which is written out here because a library's generator may change.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
