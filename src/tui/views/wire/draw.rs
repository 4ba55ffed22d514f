//! Records, one to a row: a session's in the Wire view, and a call's in its Wire tab.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::session::{Direction, format_local_time};
use crate::tui::app::App;
use crate::tui::details::Pane;
use crate::tui::screen::Hit;
use crate::tui::widgets::{column, highlight, panel, put, scrollbar, title};
use crate::util::text::truncate;

/// How the label of a frame begins if that is bad news.
const FAILURES: [&str; 5] = ["error", "noise", "unterminated", "HTTP 4", "HTTP 5"];

pub fn list(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    let (len, id) = (app.wire.len(), app.wire_session().map_or("", |session| session.id()));
    let narrowed =
        if app.filter_text.is_empty() { format!("in session {id}") } else { format!("/ {}", app.filter_text) };
    let remark = format!("{} of {len} {narrowed}", app.wire.cursor.at + 1);
    let inner = panel(frame, area, &app.theme, title(&app.theme, "Wire", &remark), !app.details.has_focus);
    let window = app.wire.cursor.window(len, inner.height.into());
    for (line, at) in (0..).zip(window.clone()) {
        let Some(row) = app.wire.row(at) else { continue };
        put(frame, inner, line, record_line(app, app.wire.session, row, inner.width.into(), true));
        app.hits.add(Rect { y: inner.y + line, height: 1, ..inner }, Hit::Row(at));
        if at == app.wire.cursor.at {
            highlight(frame, inner, line, &app.theme);
        }
    }
    scrollbar(frame, area, &app.theme, window, len);
}

/// Returns which rows it drew, and how many there are.
pub fn frames(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) -> (Range<usize>, usize) {
    let (Some(spot), Pane::Frames(rows)) = (app.selected(), &app.details.pane) else { return (0..0, 0) };
    let (len, window) = (rows.len(), app.details.cursor.window(rows.len(), area.height.into()));
    for ((line, at), row) in (0..).zip(window.clone()).zip(rows[window.clone()].to_vec()) {
        put(frame, area, line, record_line(app, spot.session as usize, row, area.width.into(), false));
        if app.details.has_focus && at == app.details.cursor.at {
            highlight(frame, area, line, &app.theme);
        }
    }
    (window, len)
}

fn record_line<'a>(app: &mut App<'_>, number: usize, row: usize, width: usize, names_call: bool) -> Line<'a> {
    let (session, theme) = (&app.sessions.timeline.sessions[number], &app.theme);
    let Some(record) = app.details.line(session, number, row) else {
        return Line::styled("This record can no longer be read.", theme.bad);
    };
    let (mark, body) = match record.direction {
        Direction::In if FAILURES.iter().any(|start| record.label.starts_with(start)) => (theme.bad, Style::new()),
        Direction::Out => (theme.accent, Style::new()),
        Direction::In => (theme.good, Style::new()),
        Direction::Stderr => (theme.doubt, theme.doubt),
        Direction::Other => (theme.muted, theme.muted),
    };
    let call = record.call.map_or("", |call| session.calls()[call].target.title());
    let mut line = Line::from(vec![
        column(&format_local_time(record.wall, "%T%.3f"), 12, theme.muted),
        column(call, if names_call && width >= 90 { 16 } else { 0 }, theme.muted),
        column(record.direction.arrow(), 1, mark),
        column(record.label.trim_start_matches("notifications/"), if width >= 110 { 22 } else { 15 }, mark),
    ]);
    line.push_span(Span::styled(truncate(&record.preview, width.saturating_sub(line.width())), body));
    line
}
