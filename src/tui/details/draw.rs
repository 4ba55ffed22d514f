//! Draws the details pane.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::records::{CallColumn, record_line};
use super::{Details, Pane, story, waterfall};
use crate::tui::hits::{Hit, Hits};
use crate::tui::shared::Shared;
use crate::tui::topic::Tab;
use crate::tui::view::{Canvas, DetailsTitle, View};
use crate::tui::widgets::document::draw::draw_document;
use crate::tui::widgets::{Focus, highlight, panel, put, put_lines, scrollbar};
use crate::util::text::truncate;

pub fn draw_details(
    frame: &mut Frame<'_>,
    area: Rect,
    details: &mut Details,
    view: &dyn View,
    shared: &Shared<'_>,
    canvas: &mut Canvas<'_>,
) {
    canvas.hits.add(area, Hit::Details);
    let title = title_with_tabs(area, details, view, shared, canvas.hits);
    let inner = panel(frame, area, &shared.theme, title, Focus::when(details.has_focus));
    let (window, len) = match &mut details.pane {
        Pane::Document(document) => {
            draw_document(frame, inner, &shared.theme, document, Focus::when(details.has_focus))
        }
        Pane::Frames(_) => frames(frame, inner, details, view, shared, canvas),
        Pane::Prose(_) | Pane::Task(_) | Pane::Empty => {
            let lines = prose(details, view, shared, inner.width.into());
            let window = details.cursor.scrolled(lines.len(), inner.height.into());
            put_lines(frame, inner, lines[window.clone()].iter().cloned());
            scrollbar(frame, area, &shared.theme, window, lines.len());
            return;
        }
    };
    for (row_area, row) in inner.rows().zip(window.clone()) {
        canvas.hits.add(row_area, Hit::DetailRow(row));
    }
    scrollbar(frame, area, &shared.theme, window, len);
}

fn title_with_tabs(
    area: Rect,
    details: &Details,
    view: &dyn View,
    shared: &Shared<'_>,
    hits: &mut Hits,
) -> Line<'static> {
    let DetailsTitle { name, has_tabs } = view.details_title(shared.timeline());
    let tabs = if has_tabs { view.tabs() } else { &[] };
    let theme = &shared.theme;
    let taken = 6 + tabs.iter().map(|(_, label)| label.len() + 2).sum::<usize>();
    let name = truncate(&name, usize::from(area.width).saturating_sub(taken).max(8));
    let mut title = Line::from(Span::styled(format!(" {name} "), theme.title));
    for (tab, label) in tabs {
        // The brackets mark the open tab on a terminal with no colour.
        let span = if *tab == details.tab {
            Span::styled(format!("[{label}]"), theme.accent.bold())
        } else {
            Span::styled(format!(" {label} "), theme.muted)
        };
        hits.add(Rect::new(area.x + 1 + title.width() as u16, area.y, span.width() as u16, 1), Hit::Tab(*tab));
        title.push_span(span);
    }
    title
}

fn prose(details: &Details, view: &dyn View, shared: &Shared<'_>, width: usize) -> Vec<Line<'static>> {
    if let Some(lines) = view.describe(shared, width) {
        return lines;
    }
    let Some(call_ref) = view.selected_call(shared.timeline()) else { return Vec::new() };
    if details.tab == Tab::Waterfall {
        waterfall::lines(call_ref, shared, width)
    } else {
        story::lines(call_ref, details, view, shared, width)
    }
}

/// Returns which rows it drew, and how many there are.
fn frames(
    frame: &mut Frame<'_>,
    area: Rect,
    details: &mut Details,
    view: &dyn View,
    shared: &Shared<'_>,
    canvas: &mut Canvas<'_>,
) -> (Range<usize>, usize) {
    let (Some(call_ref), Pane::Frames(rows)) = (view.selected_call(shared.timeline()), &details.pane) else {
        return (0..0, 0);
    };
    let len = rows.len();
    let window = details.cursor.window(rows.len(), area.height.into());
    for ((line, at), row) in (0..).zip(window.clone()).zip(rows[window.clone()].to_vec()) {
        put(
            frame,
            area,
            line,
            record_line(
                shared,
                canvas.summaries,
                call_ref.session as usize,
                row,
                area.width.into(),
                CallColumn::Hidden,
            ),
        );
        if details.has_focus && at == details.cursor.at {
            highlight(frame, area, line, &shared.theme);
        }
    }
    (window, len)
}
