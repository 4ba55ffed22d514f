//! The artifacts of an A2A task, in the Story tab.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::TaskOutput;
use crate::tui::theme::Theme;
use crate::tui::widgets::{column, wrapped};
use crate::util::text::{plural, truncate};

/// How many artifacts are shown, and how many rows of each.
const MAX_SHOWN: usize = 3;
const MAX_ROWS: usize = 4;

/// The last rows of each of the latest artifacts, where new output appears, and whether nothing was left out.
pub fn lines<'a>(
    output: &TaskOutput,
    label: usize,
    width: usize,
    is_growing: bool,
    theme: &Theme,
) -> (Vec<Line<'a>>, bool) {
    let room = width.saturating_sub(label + 1);
    let hidden = output.artifacts.len().saturating_sub(MAX_SHOWN);
    let mut lines = Vec::new();
    let mut is_whole = hidden == 0;
    for artifact in &output.artifacts[hidden..] {
        let tail = artifact.tail.trim_end();
        let rows = if tail.is_empty() { Vec::new() } else { wrapped(tail, room.saturating_sub(2), Style::new()) };
        let from = rows.len().saturating_sub(MAX_ROWS);
        is_whole &= from == 0;
        let remarks = [
            Some(artifact.size.as_str()),
            is_growing.then_some("so far"),
            (from > 0).then_some("· only its end is shown here"),
        ];
        let name = Span::styled(truncate(&artifact.name, room / 2), theme.title);
        let remark = format!(" {}", remarks.into_iter().flatten().collect::<Vec<_>>().join(" "));
        let style = if is_growing { theme.running } else { theme.muted };
        lines.push(Line::from(vec![column("artifact", label, theme.muted), name, Span::styled(remark, style)]));
        lines.extend(rows[from..].iter().map(|row| {
            Line::from(vec![
                column("", label, Style::new()),
                Span::styled("│ ", theme.border),
                Span::raw(row.to_string()),
            ])
        }));
    }
    if hidden > 0 {
        let rest = Span::styled(format!("and {} in the Result tab", plural(hidden, "earlier one")), theme.muted);
        lines.push(Line::from(vec![column("", label, Style::new()), rest]));
    }
    (lines, is_whole)
}
