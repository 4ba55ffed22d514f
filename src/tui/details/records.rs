//! One line for a record, in the Wire view and in a call's Wire tab.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::session::{Direction, format_local_time};
use crate::tui::shared::Shared;
use crate::tui::summaries::Summaries;
use crate::tui::widgets::column;
use crate::util::text::truncate;

/// Whether a line has a column for the name of its call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallColumn {
    Shown,
    Hidden,
}

pub fn record_line<'a>(
    shared: &Shared<'_>,
    summaries: &mut Summaries,
    number: usize,
    row: usize,
    width: usize,
    call_column: CallColumn,
) -> Line<'a> {
    let session = &shared.timeline().sessions[number];
    let theme = &shared.theme;
    let Some(record) = summaries.record(session, number, row) else {
        return Line::styled("This record can no longer be read.", theme.bad);
    };
    let (mark, body) = match record.direction {
        Direction::In if record.is_failure => (theme.bad, Style::new()),
        Direction::Out => (theme.accent, Style::new()),
        Direction::In => (theme.good, Style::new()),
        Direction::Stderr => (theme.doubt, theme.doubt),
        Direction::Other => (theme.muted, theme.muted),
    };
    let call = record.call.map_or("", |call| session.calls()[call].target.title());
    let mut line = Line::from(vec![
        column(&format_local_time(record.wall, "%T%.3f"), 12, theme.muted),
        column(call, if call_column == CallColumn::Shown && width >= 90 { 16 } else { 0 }, theme.muted),
        column(record.direction.arrow(), 1, mark),
        column(record.label.trim_start_matches("notifications/"), if width >= 110 { 22 } else { 15 }, mark),
    ]);
    line.push_span(Span::styled(truncate(&record.preview, width.saturating_sub(line.width())), body));
    line
}
