//! The record of checking an A2A peer's card.

use serde::{Deserialize, Serialize};

use crate::engine::Digest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardCheck {
    /// The peer's identity.
    pub peer: Digest,
    pub signature: SignatureStatus,
    /// Which key signed the card, or why that is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// The fields in which the card differs from the peer's previous card.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignatureStatus {
    Verified,
    Unsigned,
    Invalid,
    /// The card is signed, but there was no key to check the signature with.
    Unchecked,
}

impl SignatureStatus {
    pub fn describe(self, detail: &str) -> String {
        let name = format!("{self:?}").to_lowercase();
        if detail.is_empty() { name } else { format!("{name} ({detail})") }
    }
}

impl CardCheck {
    /// Labelled lines for a person to read.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![("signature", self.signature.describe(&self.detail))];
        if !self.changed.is_empty() {
            facts.push(("changed", format!("{}, since it was last fetched", self.changed.join(", "))));
        }
        facts
    }
}
