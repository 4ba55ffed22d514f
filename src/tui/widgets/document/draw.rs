//! Coloured JSON with its folds, or wrapped text.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{Content, Document, Tree};
use crate::tui::theme::Theme;
use crate::tui::widgets::{Focus, highlight, put};
use crate::util::json::{Outline, Token};
use crate::util::text::{plural, sanitize_lines, truncate};

/// Returns which rows it drew, and how many there are.
pub fn draw_document(
    frame: &mut Frame<'_>,
    area: Rect,
    theme: &Theme,
    document: &mut Document,
    focus: Focus,
) -> (Range<usize>, usize) {
    let width = usize::from(area.width);
    let height = usize::from(area.height);
    match &mut document.content {
        Content::Json(tree) => {
            let window = document.cursor.window(tree.shown.len(), height);
            for (row, at) in (0..).zip(window.clone()) {
                put(frame, area, row, json_line(tree, tree.shown[at], width, theme));
                if focus == Focus::Focused && at == document.cursor.at {
                    highlight(frame, area, row, theme);
                }
            }
            (window, tree.shown.len())
        }
        Content::Text(prose) => {
            let len = prose.rows(width).len();
            let window = document.cursor.scrolled(len, height);
            for (row, range) in (0..).zip(prose.rows(width)[window.clone()].to_vec()) {
                put(frame, area, row, Line::raw(sanitize_lines(prose.text[range].trim_end_matches('\r'))));
            }
            (window, len)
        }
    }
}

fn json_line<'a>(tree: &Tree, number: u32, width: usize, theme: &Theme) -> Line<'a> {
    let outline = &tree.outline;
    let mut line = &tree.outline.lines[number as usize];
    let marker = match line.token {
        Token::Open if tree.is_folded(number) => "▸ ",
        Token::Open => "▾ ",
        _ => "  ",
    };
    let mut shown = Line::from(vec![Span::styled(marker, theme.muted), Span::raw(Outline::indent(line))]);
    if !line.key.is_empty() {
        shown.extend([
            Span::styled(truncate(outline.key(line), width / 2), theme.json_key),
            Span::styled(": ", theme.muted),
        ]);
    }
    let style = match line.token {
        Token::String => theme.json_string,
        Token::Number => theme.json_number,
        Token::Literal => theme.json_word,
        Token::Open | Token::Close | Token::Empty => theme.muted,
    };
    shown.push_span(Span::styled(truncate(outline.value(line), width.saturating_sub(shown.width() + 1)), style));
    if tree.is_folded(number) {
        let hidden = plural((line.partner - number - 1) as usize, "line");
        line = &outline.lines[line.partner as usize];
        shown.push_span(Span::styled(format!(" … {hidden} {}", outline.value(line)), theme.muted));
    }
    if line.has_comma {
        shown.push_span(Span::styled(",", theme.muted));
    }
    shown
}
