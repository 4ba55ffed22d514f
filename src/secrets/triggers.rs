//! Finds any of many short words in a text, in any ASCII case.
//!
//! Every byte that a tap relays passes through here. An automaton has to finish one byte before it can begin the next,
//! and takes about three times as long as these independent look-ups in a table of prefixes.

use memchr::memmem;

const PREFIX_BYTES: usize = 3;
const SLOT_BITS: u32 = 14;

/// A set of words, each with a `T`. At most 255 of them may have different prefixes.
pub struct Triggers<T> {
    /// For the hash of each prefix, the number of its group. Most are 0, which is the empty group.
    slots: Box<[u8; 1 << SLOT_BITS]>,
    groups: Vec<Vec<(&'static str, T)>>,
    /// The words that are shorter than a prefix. They have no letters.
    signs: Vec<(&'static str, T)>,
}

impl<T: Copy> Triggers<T> {
    pub fn new(words: impl Iterator<Item = (&'static str, T)>) -> Triggers<T> {
        let mut triggers = Triggers { slots: Box::new([0; _]), groups: vec![Vec::new()], signs: Vec::new() };
        for (word, value) in words {
            let Some(prefix) = word.as_bytes().first_chunk() else {
                triggers.signs.push((word, value));
                continue;
            };
            let group = &mut triggers.slots[slot(prefix)];
            if *group == 0 {
                *group = u8::try_from(triggers.groups.len()).expect("there are few triggers");
                triggers.groups.push(Vec::new());
            }
            triggers.groups[usize::from(*group)].push((word, value));
        }
        triggers
    }

    /// Each occurrence with its offset, overlapping ones included. They are in order, apart from the signs, which follow.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, T)> {
        let bytes = text.as_bytes();
        let candidates =
            std::iter::successors(self.next_candidate(bytes, 0), |(at, _)| self.next_candidate(bytes, at + 1));
        let words = candidates.flat_map(move |(at, group)| {
            let is_there = move |word: &str| {
                bytes.get(at..at + word.len()).is_some_and(|there| there.eq_ignore_ascii_case(word.as_bytes()))
            };
            group.iter().filter(move |(word, _)| is_there(word)).map(move |(_, value)| (at, *value))
        });
        words.chain(self.signs.iter().flat_map(|(sign, value)| memmem::find_iter(bytes, sign).map(|at| (at, *value))))
    }

    fn next_candidate(&self, bytes: &[u8], from: usize) -> Option<(usize, &[(&'static str, T)])> {
        let at = from + bytes[from..].array_windows().position(|prefix| self.slots[slot(prefix)] != 0)?;
        Some((at, &self.groups[usize::from(self.slots[slot(bytes[at..].first_chunk()?)])]))
    }
}

/// A Fibonacci hash, which is the same for either case of a letter.
fn slot(&[first, second, third]: &[u8; PREFIX_BYTES]) -> usize {
    let folded = u32::from_le_bytes([first, second, third, 0]) | 0x0020_2020;
    (folded.wrapping_mul(0x9e37_79b1) >> (u32::BITS - SLOT_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_a_plain_search_does(text in "([kKeEyY@_ é]|key|KEY>|eyJ){0,20}") {
            let words = ["key", "key>", "eyJ", "y_k", "@"];
            let mut found: Vec<(usize, &str)> = Triggers::new(words.into_iter().zip(words)).find(&text).collect();
            let lower = text.to_ascii_lowercase();
            let mut expected = Vec::new();
            for word in words {
                expected.extend(lower.match_indices(&word.to_ascii_lowercase()).map(|(at, _)| (at, word)));
            }
            found.sort();
            expected.sort();
            prop_assert_eq!(found, expected);
        }
    }
}
