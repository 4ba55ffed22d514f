//! Lays out rows of styled text. The text must be safe to draw already.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::shortened;

/// Puts `right` at the right edge, and cuts `left` if the two do not fit.
pub fn justified<'a>(left: Vec<Span<'a>>, right: Vec<Span<'a>>, width: usize) -> Line<'a> {
    let room = width.saturating_sub(right.iter().map(Span::width).sum());
    let mut line = shortened(Line::from(left), room.saturating_sub(usize::from(room < width)));
    line.push_span(" ".repeat(room.saturating_sub(line.width())));
    line.extend(right);
    line
}

/// Fills a row to `width`, with `style` beneath the styles that it has.
pub fn padded(mut line: Line<'_>, width: usize, style: Style) -> Line<'_> {
    line.push_span(" ".repeat(width.saturating_sub(line.width())));
    let style = style.patch(line.style);
    line.spans.into_iter().map(|span| Span::styled(span.content, style.patch(span.style))).collect()
}

/// Puts a mark before the first row, and indents the others as far.
pub fn hanging<'a>(mark: Span<'a>, lines: Vec<Line<'a>>) -> Vec<Line<'a>> {
    let indent = Span::raw(" ".repeat(mark.width()));
    let leads = std::iter::once(mark).chain(std::iter::repeat(indent));
    let hang = |(line, lead): (Line<'a>, Span<'a>)| {
        let spans = line.spans.into_iter().map(|span| Span::styled(span.content, line.style.patch(span.style)));
        std::iter::once(lead).chain(spans).collect()
    };
    lines.into_iter().zip(leads).map(hang).collect()
}

/// Wraps styled text at spaces. A word that is wider than a row is broken.
pub fn wrap(spans: &[Span<'_>], width: usize) -> Vec<Line<'static>> {
    let width = width.max(2);
    let graphemes: Vec<(&str, Style)> =
        spans.iter().flat_map(|span| span.content.graphemes(true).map(|grapheme| (grapheme, span.style))).collect();
    let mut lines = Vec::new();
    let mut rest = &graphemes[..];
    while !rest.is_empty() {
        let mut used = 0;
        let overflow = rest.iter().position(|(grapheme, _)| {
            used += grapheme.width();
            used > width
        });
        let is_space = |(grapheme, _): &(&str, Style)| *grapheme == " ";
        let end = match overflow {
            // Scripts with wide characters have no spaces, so a row may end before any of those.
            Some(at) if rest[at].0.width() > 1 => at.max(1),
            Some(at) => rest[..=at].iter().rposition(is_space).filter(|space| *space > 0).unwrap_or(at.max(1)),
            None => rest.len(),
        };
        let runs = rest[..end].chunk_by(|one, other| one.1 == other.1);
        lines.push(
            runs.map(|run| Span::styled(run.iter().map(|(text, _)| *text).collect::<String>(), run[0].1)).collect(),
        );
        rest = &rest[end..];
        rest = &rest[rest.iter().take_while(|grapheme| is_space(grapheme)).count()..];
    }
    lines
}
