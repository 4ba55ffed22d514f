//! Finds secrets and masks them, for recordings, errors and exports alike.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`redact`] | Leaves credentials out of command lines, URLs and headers, and collects their values. |
//! | [`Finder`] | Finds secrets in JSON and text: by name, by shape, and as repeats of known values. |
//! | [`mask`] | Puts masks in their place, tells our masks from text that looks like one, and restores them. |
//!
//! Nothing here reads or writes a recording.

mod finder;
mod json;
mod known;
pub mod mask;
mod names;
mod recent;
pub mod redact;
mod stream;
mod text;
mod triggers;

#[cfg(test)]
mod tests;

use std::ops::Range;

pub use finder::{Finder, Level, MaskRules, Scope};
pub use redact::Secrets;

/// Whose secret a value is, which decides who may be shown it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Part of a call's arguments or its result, which the caller may see.
    Content,
    /// A credential that a peer is reached with. Neither the screen nor an LLM is shown it.
    Credential,
}

/// One secret within some text.
#[derive(Clone, Debug)]
pub struct Found {
    pub range: Range<usize>,
    /// The field, variable or shape that made it one.
    pub name: Box<str>,
    pub kind: Kind,
    /// For a JSON number, how many strings it is nested in. The mask needs quotes, which are escaped that many times.
    pub number_depth: Option<u8>,
}

impl Found {
    fn content(range: Range<usize>, name: &str) -> Found {
        Found { range, name: names::label(name).into(), kind: Kind::Content, number_depth: None }
    }
}

/// Sorts secrets by their position, and joins those that overlap.
pub fn merge(mut found: Vec<Found>) -> Vec<Found> {
    found.sort_by_key(|secret| secret.range.start);
    found.dedup_by(|next, first| {
        if next.range.start >= first.range.end {
            return false;
        }
        first.range.end = first.range.end.max(next.range.end);
        if next.kind > first.kind {
            first.kind = next.kind;
            first.name = next.name.clone();
        }
        true
    });
    found
}

/// Replaces each of the [merged](merge) secrets with the text that `mask_of` gives for it and its bytes.
pub fn replace(bytes: &[u8], found: &[Found], mut mask_of: impl FnMut(&Found, &[u8]) -> String) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    let mut done = 0;
    for secret in found {
        let quote = secret.number_depth.map(|depth| "\\".repeat((1 << depth) - 1) + "\"").unwrap_or_default();
        let mask = mask_of(secret, &bytes[secret.range.clone()]);
        replaced.extend_from_slice(&bytes[done..secret.range.start]);
        replaced.extend_from_slice(format!("{quote}{mask}{quote}").as_bytes());
        done = secret.range.end;
    }
    replaced.extend_from_slice(&bytes[done..]);
    replaced
}

/// Like [`replace`], for text.
pub fn replace_in_text(text: &str, found: &[Found], mask_of: impl FnMut(&Found, &[u8]) -> String) -> String {
    String::from_utf8_lossy(&replace(text.as_bytes(), found, mask_of)).into_owned()
}
