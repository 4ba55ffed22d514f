//! Lays out Markdown as styled rows. HTML stays text, and a link shows where it leads.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::cells::simplify_emoji;
use super::spans::{padded, wrap};
use crate::tui::theme::Theme;
use crate::util::text::{sanitize, sanitize_lines};

/// The narrowest that a table's column gets. A table with more columns than fit is written as plain rows.
const MIN_COLUMN_WIDTH: usize = 6;
const COLUMN_GAP: &str = " │ ";

type Cell = Vec<Span<'static>>;

pub fn markdown_lines(text: &str, width: usize, style: Style, theme: &Theme) -> Vec<Line<'static>> {
    let mut writer = Writer::new(width, style, theme);
    for event in
        Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
    {
        writer.handle(event);
    }
    writer.end_row();
    writer.lines
}

/// A list item or a quotation, which indents the rows inside it.
struct Container {
    /// The start of its next row, and of the rows after that.
    lead: Span<'static>,
    indent: Span<'static>,
}

struct Writer<'a> {
    theme: &'a Theme,
    width: usize,
    lines: Vec<Line<'static>>,
    /// The text of the paragraph or the cell that is being read.
    spans: Vec<Span<'static>>,
    styles: Vec<Style>,
    containers: Vec<Container>,
    /// The next number of each open list, unless the list has bullets.
    lists: Vec<Option<u64>>,
    /// The target of each open link.
    links: Vec<String>,
    table: Vec<Vec<Cell>>,
    is_in_code_block: bool,
    /// How many rows there were when the latest heading ended.
    heading_end: usize,
}

impl<'a> Writer<'a> {
    fn new(width: usize, style: Style, theme: &'a Theme) -> Writer<'a> {
        Writer {
            theme,
            width,
            lines: Vec::new(),
            spans: Vec::new(),
            styles: vec![style],
            containers: Vec::new(),
            lists: Vec::new(),
            links: Vec::new(),
            table: Vec::new(),
            is_in_code_block: false,
            heading_end: 0,
        }
    }

    fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) if self.is_in_code_block => self.code_rows(&text),
            Event::Html(text) => {
                for line in text.lines() {
                    self.text(line, Style::new());
                    self.end_row();
                }
            }
            Event::Text(text) | Event::InlineHtml(text) => self.text(&text, Style::new()),
            Event::Code(text) => self.text(&text, self.theme.json_number),
            // Models break lines where they mean to, as in a chat.
            Event::SoftBreak | Event::HardBreak => self.end_row(),
            Event::TaskListMarker(is_done) => self.text(if is_done { "[x] " } else { "[ ] " }, self.theme.muted),
            Event::Rule => {
                self.begin_block();
                self.push_row(Line::from(Span::styled("─".repeat(self.room()), self.theme.border)));
            }
            Event::InlineMath(text) | Event::DisplayMath(text) | Event::FootnoteReference(text) => {
                self.text(&text, Style::new());
            }
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        let theme = self.theme;
        let mut style = Style::new();
        match tag {
            Tag::Paragraph | Tag::HtmlBlock | Tag::Table(_) => self.begin_block(),
            Tag::Heading { level, .. } => {
                self.begin_block();
                style = if level <= HeadingLevel::H2 { theme.accent.bold() } else { theme.title };
            }
            Tag::CodeBlock(_) => {
                self.begin_block();
                self.is_in_code_block = true;
            }
            Tag::BlockQuote(_) => {
                self.begin_block();
                let rule = Span::styled("▎ ", theme.border);
                self.containers.push(Container { lead: rule.clone(), indent: rule });
                style = theme.muted;
            }
            Tag::List(first) => {
                self.begin_block();
                self.lists.push(first);
            }
            Tag::Item => self.begin_item(),
            Tag::TableHead | Tag::TableRow => {
                style = if self.table.is_empty() { theme.title } else { style };
                self.table.push(Vec::new());
            }
            Tag::Emphasis => style = style.italic(),
            Tag::Strong => style = style.bold(),
            Tag::Strikethrough => style = style.crossed_out(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push(dest_url.into_string());
                style = theme.accent.underlined();
            }
            _ => {}
        }
        self.styles.push(self.style().patch(style));
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph => self.end_row(),
            TagEnd::Heading(_) => {
                self.end_row();
                self.heading_end = self.lines.len();
            }
            TagEnd::CodeBlock => self.is_in_code_block = false,
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_row();
                self.containers.pop();
            }
            TagEnd::List(_) => _ = self.lists.pop(),
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.spans);
                if let Some(row) = self.table.last_mut() {
                    row.push(cell);
                }
            }
            TagEnd::Table => self.end_table(),
            TagEnd::Link | TagEnd::Image => {
                let target = self.links.pop().unwrap_or_default();
                if self.spans.last().is_none_or(|label| label.content != target) {
                    self.text(&format!(" ({target})"), self.theme.muted);
                }
            }
            _ => {}
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn text(&mut self, text: &str, style: Style) {
        let text = simplify_emoji(sanitize(&text.replace('\t', " ")).into_owned());
        self.spans.push(Span::styled(text, self.style().patch(style)));
    }

    /// The containers that indent a row. Those that would take over half of it do not.
    fn indenting(&self) -> usize {
        let mut used = 0;
        let fits = |container: &&Container| {
            used += container.indent.width();
            used <= self.width / 2
        };
        self.containers.iter().take_while(fits).count()
    }

    fn room(&self) -> usize {
        let indent: usize = self.containers[..self.indenting()].iter().map(|container| container.indent.width()).sum();
        self.width - indent
    }

    /// Leaves a blank row before a block, except at the start, after a heading, and inside a list or a quotation.
    fn begin_block(&mut self) {
        self.end_row();
        if self.lines.len() > self.heading_end && self.containers.is_empty() {
            self.lines.push(Line::default());
        }
    }

    fn begin_item(&mut self) {
        let bullet = match self.lists.last_mut() {
            Some(Some(number)) => format!("{}. ", std::mem::replace(number, number.saturating_add(1))),
            _ => "• ".into(),
        };
        let lead = Span::styled(bullet, self.theme.muted);
        self.containers.push(Container { indent: Span::raw(" ".repeat(lead.width())), lead });
    }

    fn end_row(&mut self) {
        for row in wrap(&std::mem::take(&mut self.spans), self.room()) {
            self.push_row(row);
        }
    }

    fn push_row(&mut self, mut row: Line<'static>) {
        let indenting = self.indenting();
        let containers = self.containers[..indenting].iter_mut();
        row.spans
            .splice(..0, containers.map(|container| std::mem::replace(&mut container.lead, container.indent.clone())));
        self.lines.push(row);
    }

    fn code_rows(&mut self, text: &str) {
        let room = self.room();
        for line in text.lines() {
            let text = Span::styled(simplify_emoji(sanitize_lines(line)), self.theme.json_string);
            let mut rows = wrap(&[text], room.saturating_sub(2));
            rows.resize(rows.len().max(1), Line::default());
            for mut row in rows {
                row.spans.insert(0, Span::raw(" "));
                self.push_row(padded(row, room, self.theme.bar));
            }
        }
    }

    fn end_table(&mut self) {
        let rows = std::mem::take(&mut self.table);
        let gap = Span::styled(COLUMN_GAP, self.theme.border);
        let Some(widths) = column_widths(&rows, self.room()) else {
            for row in rows {
                self.spans = row.join(&gap);
                self.end_row();
            }
            return;
        };
        for (number, row) in rows.iter().enumerate() {
            let cells: Vec<Vec<Line<'static>>> =
                row.iter().zip(&widths).map(|(cell, width)| wrap(cell, *width)).collect();
            for at in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let part = |(cell, width): (&Vec<Line<'static>>, &usize)| {
                    padded(cell.get(at).cloned().unwrap_or_default(), *width, Style::new()).spans
                };
                self.push_row(Line::from(cells.iter().zip(&widths).map(part).collect::<Vec<_>>().join(&gap)));
            }
            if number == 0 {
                let rule = widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join("─┼─");
                self.push_row(Line::from(Span::styled(rule, self.theme.border)));
            }
        }
    }
}

/// The width of each column, where the widest are narrowed until the table fits in `room`.
fn column_widths(rows: &[Vec<Cell>], room: usize) -> Option<Vec<usize>> {
    let count = rows.first()?.len();
    let room = room.checked_sub(COLUMN_GAP.chars().count() * count.saturating_sub(1))?;
    let widest = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.iter().map(Span::width).sum()).max().unwrap_or(0)
    };
    let natural: Vec<usize> = (0..count).map(widest).collect();
    let limited = |limit: usize| natural.iter().map(move |width| limit.min(*width));
    let limit = (MIN_COLUMN_WIDTH..=room).rev().find(|limit| limited(*limit).sum::<usize>() <= room)?;
    Some(limited(limit).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, width: usize) -> Vec<String> {
        let lines = markdown_lines(text, width, Style::new(), &Theme::default());
        lines.iter().map(|line| line.to_string().trim_end().to_owned()).collect()
    }

    #[test]
    fn lists_hang_and_markup_is_dropped() {
        let text = "# Plan\n1. **one** two three\n   - `x`\n2. [docs](http://a)\n\n```sh\nls\n\n  -l\n```";
        let expected = ["Plan", "1. one two", "   three", "   • x", "2. docs", "   (http://a)", "", " ls", "", "   -l"];
        assert_eq!(rows(text, 14), expected);
    }

    #[test]
    fn a_table_narrows_its_widest_column() {
        let text = "| a | b |\n| - | - |\n| 1 | one two three |";
        assert_eq!(rows(text, 12), ["a │ b", "──┼─────────", "1 │ one two", "  │ three"]);
    }

    #[test]
    fn controls_and_html_stay_text() {
        assert_eq!(rows("<b>a</b> &#27;[2J \u{7}", 40), ["<b>a</b> ␛[2J ␇"]);
    }

    #[test]
    fn deep_nesting_stays_inside_any_width() {
        for width in 8..20 {
            let lines =
                markdown_lines(&format!("{} 注文 text", "> -".repeat(500)), width, Style::new(), &Theme::default());
            assert!(lines.iter().all(|line| line.width() <= width), "{lines:?}");
        }
    }
}
