//! Draws the Wire view: a session's records, one to a row.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::WireView;
use crate::tui::details::records::{CallColumn, record_line};
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::view::Canvas;
use crate::tui::widgets::{highlight, panel, put, scrollbar, title};

pub fn list(frame: &mut Frame<'_>, area: Rect, view: &mut WireView, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
    let len = view.len();
    let id = view.current_session(shared.timeline()).map_or("", |session| session.id());
    let narrowed =
        if shared.filter_text.is_empty() { format!("in session {id}") } else { format!("/ {}", shared.filter_text) };
    let remark = format!("{} of {len} {narrowed}", view.cursor.at + 1);
    let inner = panel(frame, area, &shared.theme, title(&shared.theme, "Wire", &remark), canvas.focus);
    let window = view.cursor.window(len, inner.height.into());
    for (line, at) in (0..).zip(window.clone()) {
        let Some(row) = view.row(at) else { continue };
        put(
            frame,
            inner,
            line,
            record_line(shared, canvas.summaries, view.session, row, inner.width.into(), CallColumn::Shown),
        );
        canvas.hits.add(Rect { y: inner.y + line, height: 1, ..inner }, Hit::Row(at));
        if at == view.cursor.at {
            highlight(frame, inner, line, &shared.theme);
        }
    }
    scrollbar(frame, area, &shared.theme, window, len);
}
