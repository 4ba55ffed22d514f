//! Keeps wide characters from pushing a row out of line.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Terminals disagree on the width of an emoji that is made of several characters, such as `⚠` with the request to
/// draw it as one, a family or a skin tone. They agree on its first character, so this function returns only that.
fn first_of_emoji(character: &str) -> Option<&str> {
    let mut parts = character.chars();
    let first = parts.next()?;
    let is_composing = |part: char| match part {
        '\u{fe0f}' | '\u{20e3}' | '\u{1f3fb}'..='\u{1f3ff}' => true,
        // Some scripts need the joiner, and all of their characters come before the symbols.
        '\u{200d}' => first >= '\u{2190}',
        _ => false,
    };
    parts.any(is_composing).then(|| &character[..first.len_utf8()])
}

/// Like [`simplify_emoji_cells`], for text that is measured one character at a time.
pub fn simplify_emoji(text: String) -> String {
    if text.is_ascii() {
        text
    } else {
        text.graphemes(true).map(|grapheme| first_of_emoji(grapheme).unwrap_or(grapheme)).collect()
    }
}

/// Keeps only the first character of each emoji that has several, and blanks the emoji's other cells.
pub fn simplify_emoji_cells(buffer: &mut Buffer) {
    for at in 0..buffer.content.len() {
        let cell = &mut buffer.content[at];
        let Some(first) = first_of_emoji(cell.symbol()).map(str::to_owned) else { continue };
        let width = cell.symbol().width();
        let style = cell.style();
        cell.set_symbol(&first);
        // The emoji used to cover these cells, so they have no background yet.
        for cell in buffer.content[at..].iter_mut().take(width) {
            cell.set_style(style);
        }
    }
}

/// Blanks the wide characters that an area is about to cut in half, and keeps their background.
pub fn clear_overhang(buffer: &mut Buffer, area: Rect) {
    for x in [area.left(), area.right()].into_iter().filter_map(|x| x.checked_sub(1)) {
        for y in area.top()..area.bottom() {
            if let Some(cell) = buffer.cell_mut((x, y)).filter(|cell| cell.symbol().width() > 1) {
                let style = cell.set_symbol(" ").style();
                if let Some(hidden) = buffer.cell_mut((x + 1, y)) {
                    hidden.set_style(style);
                }
            }
        }
    }
}
