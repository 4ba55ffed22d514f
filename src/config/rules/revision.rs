//! The revisions of MCP that a user can choose among.

use std::str::FromStr;

use crate::config::InvalidValue;

pub const MODERN: &str = "2026-07-28";
/// The revisions that begin with a handshake, the newest first.
pub const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The newest revision to offer a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(&'static str);

impl Revision {
    /// The revision's name, if the revision begins with a handshake.
    pub fn legacy(self) -> Option<&'static str> {
        Some(self.0).filter(|name| *name != MODERN)
    }
}

impl FromStr for Revision {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Revision, InvalidValue> {
        let known: Vec<&str> = [MODERN].into_iter().chain(LEGACY).collect();
        known.iter().copied().find(|name| *name == text).map(Revision).ok_or(InvalidValue::UnknownChoice(known))
    }
}
