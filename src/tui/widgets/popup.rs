//! The box that an overlay is drawn in.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::widgets::{Block, Clear};

use super::{Focus, cells, panel, title};
use crate::tui::theme::Theme;
use crate::util::text::truncate;

/// Clears a centred box whose inside is at most `size`. Returns the box's outer and inner areas.
pub fn popup(frame: &mut Frame<'_>, area: Rect, theme: &Theme, name: &str, size: (u16, u16)) -> (Rect, Rect) {
    let outer =
        area.centered(Constraint::Length(size.0.saturating_add(4)), Constraint::Length(size.1.saturating_add(2)));
    cells::clear_overhang(frame.buffer_mut(), outer);
    frame.render_widget(Clear, outer);
    frame.render_widget(Block::new().style(theme.base), outer);
    (outer, panel(frame, outer, theme, title(theme, &truncate(name, usize::from(outer.width) - 6), ""), Focus::Focused))
}
