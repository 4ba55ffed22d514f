//! Identifiers for calls and their parts.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut, Range};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::util::digest::Digest;
use crate::util::json::digest_of;

/// A call's short name: eight characters that are easy to read out and to type.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "&str")]
pub struct CallId([u8; 8]);

impl CallId {
    /// Encodes the low 40 bits in base 32.
    pub fn from_bits(bits: u64) -> CallId {
        const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        CallId(std::array::from_fn(|index| ALPHABET[(bits >> (5 * index)) as usize & 31]))
    }

    /// A number that no other id has.
    pub fn as_number(self) -> NonZeroU64 {
        NonZeroU64::new(u64::from_le_bytes(self.0)).expect("an id is letters and digits")
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("every constructor admits only ASCII")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a call's id is eight letters or digits")]
pub struct InvalidCallId;

impl TryFrom<&str> for CallId {
    type Error = InvalidCallId;

    fn try_from(text: &str) -> Result<CallId, InvalidCallId> {
        <[u8; 8]>::try_from(text.as_bytes())
            .ok()
            .filter(|bytes| bytes.iter().all(u8::is_ascii_alphanumeric))
            .map(CallId)
            .ok_or(InvalidCallId)
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> String {
        id.as_str().to_owned()
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A call's position among the calls of its session, in the order in which they began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallIndex(u32);

impl CallIndex {
    pub const FIRST: CallIndex = CallIndex(0);

    pub const fn new(position: usize) -> CallIndex {
        CallIndex(position as u32)
    }

    /// The indices of the calls at these positions.
    pub fn range(positions: Range<usize>) -> impl DoubleEndedIterator<Item = CallIndex> {
        positions.map(CallIndex::new)
    }

    /// How many calls began before this call.
    pub const fn position(self) -> usize {
        self.0 as usize
    }
}

/// A list with one item for each call of a session. Only a [`CallIndex`] can index the list.
pub struct PerCall<T>(Vec<T>);

impl<T> PerCall<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, index: CallIndex) -> Option<&T> {
        self.0.get(index.position())
    }

    pub fn as_slice(&self) -> &[T] {
        &self.0
    }

    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.0.iter_mut()
    }

    pub fn iter_indexed(&self) -> impl DoubleEndedIterator<Item = (CallIndex, &T)> {
        self.iter_from(CallIndex::FIRST)
    }

    /// The items from `first` on, each with its index.
    pub fn iter_from(&self, first: CallIndex) -> impl DoubleEndedIterator<Item = (CallIndex, &T)> {
        CallIndex::range(first.position()..self.len()).map(|index| (index, &self[index]))
    }

    /// The index that the next item will get.
    pub fn next_index(&self) -> CallIndex {
        CallIndex::new(self.len())
    }

    pub fn push(&mut self, item: T) -> CallIndex {
        let index = self.next_index();
        self.0.push(item);
        index
    }

    /// The item of a call. If the list is too short, it is first extended with copies of `filler`.
    pub fn get_or_fill(&mut self, index: CallIndex, filler: T) -> &mut T
    where
        T: Clone,
    {
        self.0.resize(self.len().max(index.position() + 1), filler);
        &mut self[index]
    }
}

impl<T> Default for PerCall<T> {
    fn default() -> PerCall<T> {
        PerCall(Vec::new())
    }
}

impl<T> Index<CallIndex> for PerCall<T> {
    type Output = T;

    fn index(&self, index: CallIndex) -> &T {
        &self.0[index.position()]
    }
}

impl<T> IndexMut<CallIndex> for PerCall<T> {
    fn index_mut(&mut self, index: CallIndex) -> &mut T {
        &mut self.0[index.position()]
    }
}

impl<'a, T> IntoIterator for &'a PerCall<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> std::slice::Iter<'a, T> {
        self.iter()
    }
}

/// The hash of a key that a client chose itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ClientKey(pub Digest);

impl From<&Key> for ClientKey {
    fn from(key: &Key) -> ClientKey {
        ClientKey(digest_of(key))
    }
}

/// An execution key. It is opaque, and only ever compared for equality.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(Box<str>);

impl Key {
    const MAX_BYTES: usize = 1024;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Enough of the key to recognise it in a list.
    pub fn short(&self) -> &str {
        self.0.char_indices().nth(8).map_or(&self.0, |(end, _)| &self.0[..end])
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a key is 1 to {} bytes long", Key::MAX_BYTES)]
pub struct InvalidKey;

impl FromStr for Key {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Key, InvalidKey> {
        if text.is_empty() || text.len() > Key::MAX_BYTES {
            return Err(InvalidKey);
        }
        Ok(Key(text.into()))
    }
}

impl From<uuid::Uuid> for Key {
    fn from(uuid: uuid::Uuid) -> Key {
        Key((&*uuid.hyphenated().encode_lower(&mut [0; 36])).into())
    }
}

/// Refers to the journal record that holds arguments or an answer. A call keeps these, and never the payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordRef(pub u32);

/// The record that holds an answer, and the answer's index among the messages in that record.
pub type MessageRef = (RecordRef, u16);
