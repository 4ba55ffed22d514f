//! A short hash that stands for a value.

use serde::{Deserialize, Serialize, Serializer};

/// A fingerprint: equal for equal requests, peers or lookups, and otherwise different.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "&str")]
pub struct Digest(pub [u8; 16]);

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(uuid::Uuid::from_bytes(self.0).simple().encode_lower(&mut [0; 32]))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> String {
        format!("{:032x}", u128::from_be_bytes(digest.0))
    }
}

impl TryFrom<&str> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: &str) -> Result<Digest, Self::Error> {
        u128::from_str_radix(hex, 16).map(|bits| Digest(bits.to_be_bytes()))
    }
}
