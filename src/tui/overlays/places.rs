//! The result of a lookup, as a tree of the places that the operator can point at.

use std::collections::HashSet;
use std::sync::Arc;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::lookup::LookupResult;
use crate::session::CallLocator;
use crate::tui::hits::{Hit, Hits};
use crate::tui::keymap::Motion;
use crate::tui::theme::Theme;
use crate::tui::widgets::cells::simplify_emoji;
use crate::tui::widgets::cursor::{Cursor, Fold};
use crate::tui::widgets::popup::popup;
use crate::tui::widgets::{highlight, put, put_lines, scrollbar, wrapped};
use crate::util::json;
use crate::util::text::truncate;

const MAX_WIDTH: u16 = 110;
/// The most rows for the text above the places.
const MAX_HEAD_ROWS: usize = 5;

pub struct PlaceList {
    pub call: CallLocator,
    pub result: Arc<LookupResult>,
    pub cursor: Cursor,
    /// The call's name and arguments, to compare the places with.
    label: String,
    open: HashSet<usize>,
    /// The places that are not within a closed one.
    rows: Vec<usize>,
}

impl PlaceList {
    pub fn new(call: CallLocator, label: String, result: Arc<LookupResult>) -> PlaceList {
        let open = result.places.initially_open();
        let mut list = PlaceList { call, label, cursor: Cursor::default(), open, rows: Vec::new(), result };
        list.select(list.result.places.likeliest.unwrap_or(0));
        list
    }

    pub fn selected(&self) -> Option<usize> {
        self.rows.get(self.cursor.at).copied()
    }

    pub fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.rows.len());
    }

    /// Closing a place that is not open closes the one that it is in.
    pub fn set_fold(&mut self, fold: Fold) {
        let Some(mut index) = self.selected() else { return };
        let place = &self.result.places.all[index];
        if fold == Fold::Open {
            self.open.insert(index);
        } else if !(place.has_children && self.open.remove(&index))
            && let Some(parent) = place.parent
        {
            self.open.remove(&parent);
            index = parent;
        }
        self.select(index);
    }

    fn select(&mut self, index: usize) {
        self.rows = self.result.places.visible(&self.open);
        self.cursor.at = self.rows.partition_point(|row| *row < index);
    }

    fn row<'a>(&self, index: usize, width: usize, theme: &Theme) -> Line<'a> {
        let places = &self.result.places;
        let place = &places.all[index];
        let mark = if places.likeliest == Some(index) { "› " } else { "  " };
        let fold = match (place.has_children, self.open.contains(&index)) {
            (true, true) => "▾ ",
            (true, false) => "▸ ",
            (false, _) if place.label.is_empty() => "",
            (false, _) => "  ",
        };
        let text =
            truncate(&format!("{}{fold}{}", "  ".repeat(place.depth), place.describe()), width.saturating_sub(2));
        let style = if place.arguments.is_empty() { Style::new() } else { theme.json_string };
        Line::from(vec![Span::styled(mark, theme.accent.bold()), Span::styled(simplify_emoji(text), style)])
    }
}

pub fn draw_places(frame: &mut Frame<'_>, area: Rect, theme: &Theme, list: &mut PlaceList, hits: &mut Hits) {
    let width = area.width.saturating_sub(6).min(MAX_WIDTH);
    let result = list.result.clone();
    let summary = match &result.problem {
        Some(problem) => format!("Nothing to point at: {problem}"),
        None => result.describe_likeliest("The row at ›"),
    };
    let mut head =
        wrapped(&truncate(&format!("Call: {}", list.label), 3 * usize::from(width) / 2), width.into(), theme.title);
    head.extend(wrapped(&summary, width.into(), theme.muted));
    head.truncate(MAX_HEAD_ROWS);
    let head_rows = head.len() as u16 + u16::from(!list.rows.is_empty());

    let title = format!("{} {}", result.tool, json::brief(&result.arguments.to_string(), &[]));
    let height = u16::try_from(list.rows.len()).unwrap_or(u16::MAX).saturating_add(head_rows);
    let (outer, inner) = popup(frame, area, theme, title.trim_end(), (width, height));
    let [top, body] = Layout::vertical([Constraint::Length(head_rows), Constraint::Fill(1)]).areas(inner);
    put_lines(frame, top, head);
    let window = list.cursor.centered_window(list.rows.len(), usize::from(body.height).max(1));
    for (row, at) in (0..body.height).zip(window.clone()) {
        put(frame, body, row, list.row(list.rows[at], body.width.into(), theme));
        hits.add(Rect { y: body.y + row, height: 1, ..body }, Hit::OverlayRow(at));
        if at == list.cursor.at {
            highlight(frame, body, row, theme);
        }
    }
    scrollbar(frame, outer, theme, window, list.rows.len());
}
