//! Tracks whether the user is typing, so that a form which opens by itself gets no key meant for something else.

use std::time::{Duration, Instant};

use super::feedback::Feedback;
use super::shared::Shared;

/// How long a person takes to notice a change on screen, and to hold back a key.
pub const REACTION_TIME: Duration = Duration::from_millis(600);

#[derive(Default)]
pub struct Typing {
    /// When a key was last pressed. A key that sent a request does not count, because the user expects its result.
    pub last_key_at: Option<Instant>,
}

impl Typing {
    /// Whether a form may open without the user asking for it.
    pub fn is_idle(&self, shared: &Shared<'_>, feedback: &Feedback) -> bool {
        feedback.overlays.is_empty()
            && !shared.is_past()
            && self.last_key_at.is_none_or(|at| at.elapsed() >= 2 * REACTION_TIME)
    }
}
