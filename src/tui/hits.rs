//! Maps the areas of the last frame to the targets of a mouse click.

use ratatui::layout::{Position, Rect};

use super::keymap::Command;
use super::topic::Tab;

/// The target of a click.
#[derive(Clone, Copy, Debug)]
pub enum Hit {
    Command(Command),
    Tab(Tab),
    Row(usize),
    Details,
    DetailRow(usize),
    OverlayRow(usize),
    /// The timeline.
    Track,
}

/// The clickable areas of the last frame. Later entries lie on top.
#[derive(Default)]
pub struct Hits(Vec<(Rect, Hit)>);

impl Hits {
    pub fn add(&mut self, area: Rect, hit: Hit) {
        self.0.push((area, hit));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn track(&self) -> Option<Rect> {
        self.0.iter().find(|(_, hit)| matches!(hit, Hit::Track)).map(|(area, _)| *area)
    }

    pub fn at(&self, position: Position) -> Option<Hit> {
        self.0.iter().rfind(|(area, _)| area.contains(position)).map(|(_, hit)| *hit)
    }
}
