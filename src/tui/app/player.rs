//! The state of playback through a recording.

use std::time::Instant;

use crate::tui::widgets::cursor::Step;

/// Each speed, and what it is called.
const SPEEDS: [(f64, &str); 11] = [
    (0.001, ".001×"),
    (0.01, ".01×"),
    (0.1, "0.1×"),
    (0.25, "¼×"),
    (0.5, "½×"),
    (1.0, "1×"),
    (2.0, "2×"),
    (4.0, "4×"),
    (16.0, "16×"),
    (64.0, "64×"),
    (256.0, "256×"),
];

const NORMAL_SPEED: usize = 5;

pub struct Player {
    speed: usize,
    pub skips_idle: bool,
    /// When the moment last moved on, while it is playing.
    pub ticked: Option<Instant>,
    /// Whether the mouse has hold of the timeline.
    pub is_dragged: bool,
}

impl Default for Player {
    fn default() -> Player {
        Player { speed: NORMAL_SPEED, skips_idle: true, ticked: None, is_dragged: false }
    }
}

impl Player {
    pub fn is_playing(&self) -> bool {
        self.ticked.is_some()
    }

    pub fn change_speed(&mut self, step: Step) {
        self.speed = match step {
            Step::Next => (self.speed + 1).min(SPEEDS.len() - 1),
            Step::Previous => self.speed.saturating_sub(1),
        };
    }

    /// How many seconds of the recording play in one second.
    pub fn rate(&self) -> f64 {
        SPEEDS[self.speed].0
    }

    pub fn speed(&self) -> &'static str {
        SPEEDS[self.speed].1
    }
}
