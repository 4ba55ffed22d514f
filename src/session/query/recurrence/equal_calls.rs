//! Chains each call of a timeline to the one before it that has the same fingerprint.

use hashbrown::HashMap;

use super::has_fingerprint;
use crate::engine::Call;

/// How many tables the latest requests are spread over. At a million calls, one table stalls the TUI for two frames
/// each time that it grows.
const TABLES: usize = 64;

#[derive(Default)]
pub(in crate::session) struct EqualCalls {
    /// The position of the latest call for each request, in [`TABLES`] tables.
    latest: Vec<HashMap<u64, u32>>,
    /// Each position that replaced another in `latest`, in order, with the replaced position.
    displaced: Vec<(u32, u32)>,
}

impl EqualCalls {
    /// Adds the call at a position that is later than any other here.
    pub fn push(&mut self, position: usize, call: &Call) {
        if has_fingerprint(call) {
            let (table, key) = self.table_of(call);
            let earlier = table.insert(key, position as u32).filter(|earlier| (*earlier as usize) < position);
            self.displaced.extend(earlier.map(|earlier| (position as u32, earlier)));
        }
    }

    /// Undoes [`EqualCalls::push`] for the last position, which is about to be given to an earlier call.
    pub fn pop(&mut self, position: usize, call: &Call) {
        let position = position as u32;
        let earlier = self.displaced.pop_if(|(by, _)| *by == position);
        let (table, key) = self.table_of(call);
        if table.get(&key) == Some(&position) {
            table.remove(&key);
            table.extend(earlier.map(|(_, earlier)| (key, earlier)));
        }
    }

    /// The positions of the calls that equal the one at this position and came before it, the latest first.
    pub fn before(&self, position: usize) -> impl Iterator<Item = usize> {
        let previous = |position: &usize| {
            let at = self.displaced.binary_search_by_key(&(*position as u32), |(by, _)| *by).ok()?;
            Some(self.displaced[at].1 as usize)
        };
        std::iter::successors(previous(&position), previous)
    }

    /// The table that a call's request belongs in, and its key there.
    fn table_of(&mut self, call: &Call) -> (&mut HashMap<u64, u32>, u64) {
        let request = u128::from_le_bytes(call.request.0);
        self.latest.resize_with(TABLES, HashMap::new);
        (&mut self.latest[(request >> 64) as usize % TABLES], request as u64)
    }
}
