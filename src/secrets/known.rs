//! The values that are known to be secrets, and a search for their repeats.
//!
//! A tap may learn a new token with each request. An Aho-Corasick automaton would have to be built again each time,
//! so values are indexed by their last bytes instead. Adding one takes constant time, and so does each byte searched.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::recent::Recent;
use super::{Found, Kind, names};

/// A shorter value would match too much other text. This is also the length of the suffix that values are indexed by.
pub const MIN_BYTES: usize = 6;
const MAX_BYTES: usize = 16 << 10;
/// Past this, the values that were learned longest ago are forgotten, apart from a peer's configured credentials.
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// How many values are compared with the end of a streamed text. Any other is found once it is whole.
const MAX_UNFINISHED: usize = 1_024;
const FILTER_BITS: u32 = 18;

pub struct Known {
    values: Recent<(Box<str>, Kind)>,
    /// The lengths of the values that end in each suffix, longest first.
    lengths: HashMap<u64, SmallVec<[u32; 2]>>,
    /// One bit for the hash of each suffix, which rules out nearly every place without a look-up.
    filter: Vec<u64>,
    /// Whether JSON may escape a character in any value.
    pub has_escapable: bool,
}

impl Default for Known {
    fn default() -> Known {
        let values = Recent::new(MAX_TOTAL_BYTES);
        Known { values, lengths: HashMap::new(), filter: Vec::new(), has_escapable: false }
    }
}

impl Known {
    /// Returns whether the value is new.
    pub fn add(&mut self, name: &str, value: &str, kind: Kind) -> bool {
        if !(MIN_BYTES..=MAX_BYTES).contains(&value.len()) {
            return false;
        }
        let is_new = self.values.touch(value.as_bytes()).is_none_or(|(_, known)| *known < kind);
        if !is_new {
            return false;
        }
        self.has_escapable |= value.contains(|c: char| c < ' ' || c == '"' || c == '\\' || !c.is_ascii());
        if self.values.insert(value.as_bytes(), (names::for_mask(name), kind), 0) {
            self.lengths.clear();
            self.filter.clear();
            for value in self.values.keys() {
                index(&mut self.lengths, &mut self.filter, value);
            }
        } else {
            index(&mut self.lengths, &mut self.filter, value.as_bytes());
        }
        true
    }

    pub fn pin(&mut self, value: &str) {
        self.values.pin(value.as_bytes());
    }

    /// The repeats of values that are at least of this kind, from the end of the text to its start.
    pub fn find<'a>(&'a self, text: &'a str, least: Kind) -> impl Iterator<Item = Found> + 'a {
        let mut end = if self.values.is_empty() { 0 } else { text.len() };
        std::iter::from_fn(move || {
            let found = self.find_last(&text.as_bytes()[..end], least)?;
            end = found.range.start;
            Some(found)
        })
    }

    /// The start of a value at the very end of a text. Only an LLM's stream asks, so no index is kept for this.
    pub fn find_unfinished(&self, text: &str) -> Option<Found> {
        const MIN_START_BYTES: usize = 4;
        self.values.keys().take(MAX_UNFINISHED).find_map(|value| {
            let mut starts = memchr::memmem::find_iter(text.as_bytes(), &value[..MIN_START_BYTES]);
            let start = starts.find(|start| value.starts_with(&text.as_bytes()[*start..]))?;
            let (name, kind) = self.values.get(value)?.clone();
            Some(Found { range: start..text.len(), name, kind, number_depth: None })
        })
    }

    fn find_last(&self, bytes: &[u8], least: Kind) -> Option<Found> {
        let mut window = 0;
        for (start, byte) in bytes.iter().enumerate().rev() {
            window = shift_in(window, *byte);
            let (word, bit) = filter_slot(window);
            if self.filter[word] & bit == 0 || start + MIN_BYTES > bytes.len() {
                continue;
            }
            let end = start + MIN_BYTES;
            for length in self.lengths.get(&window).into_iter().flatten() {
                let Some(start) = end.checked_sub(*length as usize) else { continue };
                if let Some((name, kind)) = self.values.get(&bytes[start..end]).filter(|(_, kind)| *kind >= least) {
                    return Some(Found { range: start..end, name: name.clone(), kind: *kind, number_depth: None });
                }
            }
        }
        None
    }
}

fn index(lengths: &mut HashMap<u64, SmallVec<[u32; 2]>>, filter: &mut Vec<u64>, value: &[u8]) {
    let suffix = value.iter().rev().take(MIN_BYTES).fold(0, |window, byte| shift_in(window, *byte));
    let (word, bit) = filter_slot(suffix);
    filter.resize(1 << (FILTER_BITS - 6), 0);
    filter[word] |= bit;
    let lengths = lengths.entry(suffix).or_default();
    let length = value.len() as u32;
    if let Err(place) = lengths.binary_search_by(|other| length.cmp(other)) {
        lengths.insert(place, length);
    }
}

/// Moves a window of [`MIN_BYTES`] bytes one byte towards the start of the text.
fn shift_in(window: u64, byte: u8) -> u64 {
    (window << 8 | u64::from(byte)) & ((1 << (8 * MIN_BYTES)) - 1)
}

/// The word and the bit of the filter for a suffix, by Fibonacci hashing.
fn filter_slot(suffix: u64) -> (usize, u64) {
    let hash = suffix.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS);
    ((hash >> 6) as usize, 1 << (hash & 63))
}
