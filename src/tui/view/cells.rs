//! Keeps wide letters from pushing a row out of line.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

/// Asks for the letter before it, such as `⚠`, to be drawn as an emoji.
pub const AS_EMOJI: char = '\u{fe0f}';

/// Terminals disagree on whether [`AS_EMOJI`] widens its letter. Without it, all of them draw that
/// letter in one cell, and the blank that was laid out beside it in the next.
pub fn settle_widths(buffer: &mut Buffer) {
    for at in 1..buffer.content.len() {
        let cell = &mut buffer.content[at - 1];
        // In a joined emoji, the first letter has already decided the width.
        let Some(letter) = cell.symbol().strip_suffix(AS_EMOJI).filter(|it| !it.contains('\u{200d}')) else { continue };
        let (letter, style) = (letter.to_owned(), cell.style());
        cell.set_symbol(&letter);
        // The blank was to be hidden, so it has no background yet.
        buffer.content[at].set_style(style);
    }
}

/// Blanks the wide letters that reach into an area from its left, since each would hide a cell of it.
pub fn clear_overhang(buffer: &mut Buffer, area: Rect) {
    let Some(x) = area.x.checked_sub(1) else { return };
    for y in area.top()..area.bottom() {
        if let Some(cell) = buffer.cell_mut((x, y)).filter(|cell| cell.symbol().width() > 1) {
            cell.set_symbol(" ");
        }
    }
}
