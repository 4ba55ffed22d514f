//! Finds the pieces of a secret that an LLM streams, a few characters to an event.
//!
//! Each event is recorded before the next arrives. So a piece is judged by the text before it, and by what the two
//! would be if a secret went on after them.

use super::known::Known;
use super::{Finder, Found, Kind, Level, text};

/// How much of the text so far is kept, which is more than most secrets have.
const CONTEXT_BYTES: usize = 512;
/// Makes any well-known prefix a whole token, and any value that has begun a long one.
const CONTINUATION: &str = "0A1B2C3D4E5F6G7H8J9K0L1M";

#[derive(Default)]
pub struct Stream {
    before: String,
    /// The pieces in the record that was searched last.
    pub latest: String,
}

impl Stream {
    pub fn advance(&mut self) {
        if !self.latest.is_empty() {
            self.before += &std::mem::take(&mut self.latest);
            self.before.drain(..self.before.ceil_char_boundary(self.before.len().saturating_sub(CONTEXT_BYTES)));
        }
    }

    /// The parts of the next piece that belong to a secret, finished or not.
    pub fn find(&self, piece: &str, known: &Known) -> Vec<Found> {
        let so_far = self.before.clone() + piece;
        let continued = so_far.clone() + CONTINUATION;
        let mut found = text::find(&continued, &Level::Recording, Finder::MAX_SECRETS);
        // A mask in place of `null` or a number would make a tool call's arguments invalid.
        found.retain(|secret| !continued[..secret.range.start].trim_end().ends_with("\":"));
        found.extend(known.find(&so_far, Kind::Content));
        found.extend(known.find_unfinished(&so_far));
        for secret in &mut found {
            let within = |offset: usize| offset.clamp(self.before.len(), so_far.len()) - self.before.len();
            secret.range = within(secret.range.start)..within(secret.range.end);
        }
        found.retain(|secret| !secret.range.is_empty());
        found
    }
}
