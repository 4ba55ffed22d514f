//! Draws the details pane.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::records::{CallColumn, record_line};
use super::topic::Tab;
use super::{Pane, story, waterfall};
use crate::tui::app::App;
use crate::tui::hits::Hit;
use crate::tui::views::view::DetailsTitle;
use crate::tui::widgets::document::draw::draw_document;
use crate::tui::widgets::{highlight, panel, put, put_lines, scrollbar};
use crate::util::text::truncate;

pub fn draw_details(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    app.hits.add(area, Hit::Details);
    let title = title_with_tabs(area, app);
    let inner = panel(frame, area, &app.shared.theme, title, app.details.has_focus);
    let (window, len) = match &mut app.details.pane {
        Pane::Document(document) => draw_document(frame, inner, &app.shared.theme, document, app.details.has_focus),
        Pane::Frames(_) => frames(frame, inner, app),
        Pane::Prose(_) | Pane::Task(_) | Pane::Empty => {
            let lines = prose(app, inner.width.into());
            let window = app.details.cursor.scrolled(lines.len(), inner.height.into());
            put_lines(frame, inner, lines[window.clone()].iter().cloned());
            scrollbar(frame, area, &app.shared.theme, window, lines.len());
            return;
        }
    };
    for (row_area, row) in inner.rows().zip(window.clone()) {
        app.hits.add(row_area, Hit::DetailRow(row));
    }
    scrollbar(frame, area, &app.shared.theme, window, len);
}

fn title_with_tabs(area: Rect, app: &mut App<'_>) -> Line<'static> {
    let view = app.current_view();
    let DetailsTitle { name, has_tabs } = view.details_title(app.shared.timeline());
    let tabs = if has_tabs { view.tabs() } else { &[] };
    let theme = &app.shared.theme;
    let taken = 6 + tabs.iter().map(|(_, label)| label.len() + 2).sum::<usize>();
    let name = truncate(&name, usize::from(area.width).saturating_sub(taken).max(8));
    let mut title = Line::from(Span::styled(format!(" {name} "), theme.title));
    for (tab, label) in tabs {
        // The brackets mark the open tab on a terminal with no colour.
        let span = if *tab == app.details.tab {
            Span::styled(format!("[{label}]"), theme.accent.bold())
        } else {
            Span::styled(format!(" {label} "), theme.muted)
        };
        app.hits.add(Rect::new(area.x + 1 + title.width() as u16, area.y, span.width() as u16, 1), Hit::Tab(*tab));
        title.push_span(span);
    }
    title
}

fn prose(app: &App<'_>, width: usize) -> Vec<Line<'static>> {
    if let Some(lines) = app.current_view().describe(&app.shared, width) {
        return lines;
    }
    if app.details.tab == Tab::Waterfall { waterfall::lines(app, width) } else { story::lines(app, width) }
}

/// Returns which rows it drew, and how many there are.
fn frames(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) -> (Range<usize>, usize) {
    let (Some(call_ref), Pane::Frames(rows)) = (app.selected(), &app.details.pane) else { return (0..0, 0) };
    let len = rows.len();
    let window = app.details.cursor.window(rows.len(), area.height.into());
    for ((line, at), row) in (0..).zip(window.clone()).zip(rows[window.clone()].to_vec()) {
        put(
            frame,
            area,
            line,
            record_line(
                &app.shared,
                &mut app.summaries,
                call_ref.session as usize,
                row,
                area.width.into(),
                CallColumn::Hidden,
            ),
        );
        if app.details.has_focus && at == app.details.cursor.at {
            highlight(frame, area, line, &app.shared.theme);
        }
    }
    (window, len)
}
