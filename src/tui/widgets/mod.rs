//! The pieces that every view is made of.

pub mod call_state;
pub mod cells;
pub mod cursor;
pub mod document;
pub mod fuzzy;
pub mod input;
pub mod markdown;
pub mod popup;
pub mod spans;

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding};
use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::theme::Theme;
use crate::engine::Budget;
use crate::util::text::{cell, sanitize, sanitize_lines, truncate};
use cells::simplify_emoji;
use input::Input;

/// The most text that is wrapped for one paragraph. Drawing must stay cheap however much text a peer sends.
const MAX_WRAPPED_BYTES: usize = 32 << 10;

/// Whether a widget gets the keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    Focused,
    Unfocused,
}

impl Focus {
    pub fn when(has_focus: bool) -> Focus {
        if has_focus { Focus::Focused } else { Focus::Unfocused }
    }
}

/// Draws a titled border, and returns the room inside it.
pub fn panel(frame: &mut Frame<'_>, area: Rect, theme: &Theme, title: Line<'_>, focus: Focus) -> Rect {
    let border = if focus == Focus::Focused { theme.focus } else { theme.border };
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(border).padding(Padding::horizontal(1));
    let inner = block.inner(area);
    frame.render_widget(block, area);
    let title = shortened(title, area.width.saturating_sub(2).into());
    let title_area = Rect::new(area.x + 1, area.y, title.width() as u16, 1);
    frame.render_widget(ratatui::widgets::Clear, title_area);
    frame.render_widget(title.style(theme.base), title_area);
    inner
}

/// Truncates a line to `width` columns, and marks the cut.
fn shortened(line: Line<'_>, width: usize) -> Line<'_> {
    if line.width() <= width {
        return line;
    }
    let mut room = width;
    let spans = line.spans.into_iter().map_while(|span| {
        let is_whole = span.width() < room;
        let text = if is_whole { span.content } else { truncate(&format!("{} ", span.content), room).into() };
        room = if is_whole { room - text.width() } else { 0 };
        (is_whole || !text.is_empty()).then(|| Span::styled(text, span.style))
    });
    spans.collect()
}

pub fn title<'a>(theme: &Theme, name: &str, remark: &str) -> Line<'a> {
    let remark = (!remark.is_empty()).then(|| Span::styled(format!("{} ", truncate(remark, 200)), theme.muted));
    Line::from_iter([Span::styled(format!(" {} ", truncate(name, 200)), theme.title)].into_iter().chain(remark))
}

/// Draws a line in one row of an area, if the area has that row.
pub fn put(frame: &mut Frame<'_>, area: Rect, row: u16, line: Line<'_>) {
    if row < area.height {
        frame.render_widget(line, Rect { y: area.y + row, height: 1, ..area });
    }
}

/// Marks a row as the selected one, out to the borders and with a pointer that needs no colour.
pub fn highlight(frame: &mut Frame<'_>, inner: Rect, row: u16, theme: &Theme) {
    if row < inner.height {
        let area = Rect::new(inner.x - 1, inner.y + row, inner.width + 2, 1);
        frame.render_widget(Span::styled("▌", theme.accent), area);
        if theme.selection.add_modifier.contains(Modifier::REVERSED) {
            // Reversed, each colour or dim word in the row would become a patch of background.
            let style = Style::new().fg(Color::Reset).not_dim().patch(theme.selection);
            frame.buffer_mut().set_style(Rect { x: inner.x, width: inner.width + 1, ..area }, style);
        } else {
            frame.buffer_mut().set_style(area, theme.selection);
        }
    }
}

/// Shows on a panel's right border which part of a list is in view, unless all of it is.
pub fn scrollbar(frame: &mut Frame<'_>, area: Rect, theme: &Theme, window: Range<usize>, len: usize) {
    let track = usize::from(area.height.saturating_sub(2));
    if window.len() < len && track > 0 {
        let thumb = (window.len() * track / len).max(1);
        let top = window.start * (track - thumb) / (len - window.len());
        for row in top..top + thumb {
            frame.render_widget(
                Span::styled("┃", theme.muted),
                Rect::new(area.right() - 1, area.y + 1 + row as u16, 1, 1),
            );
        }
    }
}

/// A table's cell, with the gap that follows it.
pub fn column<'a>(text: &str, width: usize, style: Style) -> Span<'a> {
    Span::styled(if width == 0 { String::new() } else { cell(text, width) + " " }, style)
}

/// Like `truncate`, but keeps the end of the text.
pub fn fit_end(text: &str, width: usize) -> String {
    let mut start = text.ceil_char_boundary(text.len().saturating_sub(4 * width));
    if start == 0 && sanitize(text).width() <= width {
        return sanitize(text).into_owned();
    }
    while start < text.len() && sanitize(&text[start..]).width() >= width {
        start = text.ceil_char_boundary(start + 1);
    }
    format!("…{}", sanitize(&text[start..]))
}

pub fn wrapped<'a>(text: &str, width: usize, style: Style) -> Vec<Line<'a>> {
    let text = simplify_emoji(sanitize_lines(&text[..text.floor_char_boundary(MAX_WRAPPED_BYTES)]));
    // Keys, ids and options stay in one piece, to be copied.
    let options = Options::new(width.max(8)).word_splitter(WordSplitter::NoHyphenation);
    let options = options.word_separator(WordSeparator::Custom(words));
    let rows = text.split('\n').flat_map(|line| {
        // The rest of an indented line stays under its start.
        let indent = &line[..(line.len() - line.trim_start_matches(' ').len()).min(width / 2)];
        textwrap::wrap(line, options.clone().subsequent_indent(indent))
    });
    rows.map(|row| Line::styled(row.into_owned(), style)).collect()
}

/// A row may end at a space, or between two wide characters, since their scripts have no spaces. A URI is one word.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    if line.is_ascii() {
        return WordSeparator::AsciiSpace.find_words(line);
    }
    let characters = line.grapheme_indices(true);
    let pairs = characters.clone().zip(characters.skip(1));
    let mut is_uri = false;
    let ends = pairs.filter_map(move |((_, before), (at, after))| {
        is_uri = before != " " && (is_uri || line[..at].ends_with("://"));
        let is_between_wide = before.width() > 1 && after.width() > 1 && !"、。，！？」）".contains(after);
        ((is_between_wide && !is_uri) || (before == " " && after != " ")).then_some(at)
    });
    let word = |start: &mut usize, end| Some(Word::from(&line[std::mem::replace(start, end)..end]));
    Box::new(ends.chain([line.len()]).scan(0, word))
}

/// A paragraph that hangs from a label.
pub fn labelled<'a>(label: Span<'a>, text: &str, width: usize, style: Style) -> Vec<Line<'a>> {
    let indent = Span::raw(" ".repeat(label.width()));
    let rows = wrapped(text, width.saturating_sub(label.width()), style);
    let leads = std::iter::once(label).chain(std::iter::repeat(indent));
    rows.into_iter()
        .zip(leads)
        .map(|(row, lead)| Line::from(vec![lead, Span::styled(row.to_string(), style)]))
        .collect()
}

/// The remaining budget, as a bar that is `cells` wide.
pub fn budget_bar<'a>(budget: Budget, cells: usize, is_running: bool, theme: &Theme) -> [Span<'a>; 2] {
    let left = budget.remaining.as_secs_f64() / budget.total.as_secs_f64().max(f64::MIN_POSITIVE);
    let full = ((left * cells as f64).ceil() as usize).min(cells);
    let style = if !is_running {
        theme.muted
    } else if left < 0.15 {
        theme.bad
    } else if left < 0.4 {
        theme.doubt
    } else {
        theme.running
    };
    [Span::styled("━".repeat(full), style), Span::styled("┄".repeat(cells - full), theme.border)]
}

/// Draws a field's text, scrolled so that its cursor is in view, and puts the terminal's cursor there.
pub fn input(frame: &mut Frame<'_>, area: Rect, input: &Input, style: Style, focus: Focus) {
    let has_focus = focus == Focus::Focused;
    let width = usize::from(area.width);
    let text = input.text();
    let before = if has_focus { input.before_cursor() } else { String::new() };
    let mut start = before.floor_char_boundary(before.len().saturating_sub(4 * width));
    while start < before.len() && sanitize(&before[start..]).width() + 2 > width {
        start = before.ceil_char_boundary(start + 1);
    }
    put(frame, area, 0, Line::styled(truncate(&text[start..], width), style));
    if has_focus && !area.is_empty() {
        frame.set_cursor_position((area.x + sanitize(&before[start..]).width() as u16, area.y));
    }
}

/// Draws lines from the top of an area, as far as they fit.
pub fn put_lines<'a>(frame: &mut Frame<'_>, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    for (row, line) in (0..area.height).zip(lines) {
        put(frame, area, row, line);
    }
}

/// A heading with a paragraph of advice below it.
pub fn advice_lines<'a>(heading: &str, text: &str, width: usize, theme: &Theme) -> Vec<Line<'a>> {
    [wrapped(heading, width, theme.title), wrapped(text, width, theme.muted)].concat()
}

/// Lines of TOML for the user to copy, after a blank line.
pub fn config_example<'a>(config: &[&str], theme: &Theme) -> Vec<Line<'a>> {
    let rows = config.iter().map(|row| Line::styled(format!("  {row}"), theme.json_string));
    std::iter::once(Line::default()).chain(rows).collect()
}
