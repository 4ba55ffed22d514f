//! The Waterfall tab: where the selected call, and those under it, spent their time.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::session::{Activity, CallRef, Lane, Severity, Waterfall};
use crate::tui::shared::Shared;
use crate::tui::widgets::{column, wrapped};
use crate::util::text::{duration, truncate};

const MAX_LABEL: usize = 28;
/// From this width, there is room to say how each step went.
const MIN_WIDTH_FOR_TEXT: usize = 72;

pub fn lines<'a>(call_ref: CallRef, shared: &Shared<'_>, width: usize) -> Vec<Line<'a>> {
    let theme = &shared.theme;
    let waterfall = Waterfall::of(shared.timeline(), call_ref);
    let name = |lane: &Lane| "  ".repeat(lane.depth) + &truncate(&lane.label, MAX_LABEL);
    let label = waterfall.lanes.iter().map(|lane| name(lane).width()).max().unwrap_or(0).min(width / 3);
    let room = width.saturating_sub(label + 11);
    let cells = if width >= MIN_WIDTH_FOR_TEXT { room * 11 / 20 } else { room };

    let mut lines = wrapped(&waterfall.summary(), width, theme.title);
    let end = duration(waterfall.length());
    let scale = format!("{:1$}0s{end:>2$}", "", label + 8, cells);
    lines.push(Line::styled(scale, theme.muted));
    for lane in &waterfall.lanes {
        let style = match (lane.activity, lane.severity) {
            (Activity::Wait, _) => theme.muted,
            (Activity::Hold, _) => theme.held,
            (Activity::Verify, _) => theme.accent,
            (_, Severity::Plain) => theme.running,
            (_, severity) => theme.severity(severity),
        };
        let is_call = lane.activity == Activity::Call;
        let (before, bar) = waterfall.bar(lane, cells);
        let after = cells.saturating_sub(before + bar.width());
        lines.push(Line::from(vec![
            column(&name(lane), label, if is_call { theme.title } else { theme.muted }),
            column(&format!("{:>6}", duration(lane.to.since(lane.from))), 6, Style::new()),
            Span::styled(format!("│{:before$}", ""), theme.border),
            Span::styled(bar, style),
            Span::styled(format!("{:after$}│ ", ""), theme.border),
            Span::styled(
                truncate(&lane.text, room - cells),
                if is_call { theme.severity(lane.severity) } else { theme.muted },
            ),
        ]));
    }
    if waterfall.is_truncated {
        lines.push(Line::styled("The rest of the tree is left out.", theme.muted));
    }
    lines
}
