//! Identifiers for calls and their parts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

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

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("every constructor admits only ASCII")
    }
}

impl TryFrom<&str> for CallId {
    type Error = &'static str;

    fn try_from(text: &str) -> Result<CallId, &'static str> {
        <[u8; 8]>::try_from(text.as_bytes())
            .ok()
            .filter(|bytes| bytes.iter().all(u8::is_ascii_alphanumeric))
            .map(CallId)
            .ok_or("a call's id is eight letters or digits")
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

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Key, String> {
        if text.is_empty() || text.len() > Key::MAX_BYTES {
            return Err(format!("a key is 1 to {} bytes long", Key::MAX_BYTES));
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecordRef(pub u32);

/// The record that holds an answer, and the answer's index among the messages in that record.
pub type MessageRef = (RecordRef, u16);
