//! The Stats view: a row for each peer and tool, and the histogram of the selected one.

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::StatsView;
use crate::engine::State;
use crate::session::{Tally, percent};
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::theme::Theme;
use crate::tui::view::Canvas;
use crate::tui::widgets::{column, highlight, labelled, panel, put, scrollbar, title};
use crate::util::text::{duration, plural, truncate};

const LABEL: usize = 10;
const MIN_NAME_WIDTH: usize = 14;
const MAX_SPARK: usize = 24;
/// Each column's title, and its rank in the order in which columns are dropped from a narrow screen.
const COLUMNS: [(&str, u8); 11] = [
    ("CALLS", 0),
    ("DONE", 4),
    ("FAILED", 1),
    ("DOUBT", 0),
    ("OTHER", 7),
    ("RETRIES", 3),
    ("P50", 0),
    ("P90", 6),
    ("P99", 2),
    ("MAX", 8),
    ("BUDGET", 5),
];

fn name(tally: &Tally) -> &str {
    tally.name.as_deref().or(tally.peer.as_deref()).unwrap_or("all")
}

/// Several peers may have a tool of one name.
pub fn heading(tally: &Tally) -> String {
    match (&tally.peer, &tally.name) {
        (Some(peer), Some(name)) => format!("{peer} {name}"),
        _ => name(tally).into(),
    }
}

fn cells(tally: &Tally, theme: &Theme) -> [(String, Style); COLUMNS.len()] {
    let count =
        |count: usize, style: Style| if count == 0 { ("·".into(), theme.border) } else { (count.to_string(), style) };
    let latency = |percent: usize| (tally.latency(percent).map(duration).unwrap_or_default(), Style::new());
    let [done, failed, doubt] = [State::Done, State::Failed, State::InDoubt].map(|state| tally.count(state));
    let used = tally.budget_used(100);
    [
        count(tally.calls, Style::new()),
        count(done, theme.good),
        count(failed, theme.bad),
        count(doubt, theme.doubt),
        count(tally.calls - done - failed - doubt, theme.muted),
        count(tally.retries, Style::new()),
        latency(50),
        latency(90),
        latency(99),
        latency(100),
        (used.map(percent).unwrap_or_default(), if used >= Some(0.85) { theme.bad } else { theme.muted }),
    ]
}

pub fn list(frame: &mut Frame<'_>, area: Rect, view: &mut StatsView, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
    let theme = &shared.theme;
    let filter = if shared.filter_text.is_empty() { String::new() } else { format!(" / {}", shared.filter_text) };
    let remark = format!("{}{filter}", plural(view.stats.total().calls, "call"));
    let inner = panel(frame, area, theme, title(theme, "Stats", &remark), canvas.focus);
    let window = view.cursor.window(view.groups.len(), usize::from(inner.height).saturating_sub(1));
    let tallies: Vec<_> = view.groups[window.clone()].iter().map(|group| view.stats.tally(*group)).collect();

    // No count is wider than the total's, and no duration is wider than five.
    let totals = cells(view.stats.total(), theme);
    let room = usize::from(inner.width);
    let gap = 1 + usize::from(room >= 100);
    let mut widths: [usize; COLUMNS.len()] =
        std::array::from_fn(|at| COLUMNS[at].0.len().max(totals[at].0.width()).max(5) + gap);
    let longest =
        tallies.iter().map(|tally| truncate(name(tally), 40).width() + 2).max().unwrap_or(0).max(MIN_NAME_WIDTH);
    for rank in (1..=8).rev() {
        let spark = if rank > 5 { 9 } else { 0 };
        if widths.iter().sum::<usize>() + longest.min(18) + 1 + spark > room {
            for ((_, column_rank), width) in COLUMNS.iter().zip(&mut widths) {
                if *column_rank == rank {
                    *width = 0;
                }
            }
        }
    }
    let free = room.saturating_sub(widths.iter().sum::<usize>() + 1);
    let named = longest.min(free.saturating_sub(9).max(18)).min(free);
    let spark = Some((free - named).saturating_sub(2).min(MAX_SPARK)).filter(|cells| *cells >= 7).unwrap_or(0);

    let line = |first: Span<'static>, cells: [(String, Style); COLUMNS.len()], last: Span<'static>| {
        let cells = cells.into_iter().zip(widths).filter(|(_, width)| *width > 0);
        let cells = cells.map(|((text, style), width)| Span::styled(format!("{text:>width$}"), style));
        Line::from_iter([first].into_iter().chain(cells).chain([Span::raw("  "), last]))
    };
    let range = view.stats.total().range();
    let titles = COLUMNS.map(|(title, _)| (title.to_owned(), theme.muted));
    put(
        frame,
        inner,
        0,
        line(column("PEER, TOOL", named, theme.muted), titles, Span::styled(scale(range, spark), theme.muted)),
    );
    for ((row, at), tally) in (1..).zip(window.clone()).zip(tallies) {
        let first = match &tally.name {
            Some(name) => column(&format!("  {}", truncate(name, named)), named, Style::new()),
            None => column(name(tally), named, theme.title),
        };
        put(
            frame,
            inner,
            row,
            line(first, cells(tally, theme), Span::styled(tally.sparkline(range, spark), theme.accent)),
        );
        canvas.hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::Row(at));
        if at == view.cursor.at {
            highlight(frame, inner, row, theme);
        }
    }
    scrollbar(frame, area, theme, window, view.groups.len());
}

/// The heading of the small histograms, which all have the same scale.
fn scale((least, most): (Duration, Duration), cells: usize) -> String {
    let least = duration(least);
    let most = duration(most);
    let between = cells.saturating_sub(least.len() + most.len());
    if between > 0 {
        format!("{least}{}{most}", "┄".repeat(between))
    } else if cells > 0 {
        "LATENCY".into()
    } else {
        String::new()
    }
}

pub fn about<'a>(tally: &Tally, theme: &Theme, width: usize) -> Vec<Line<'a>> {
    let fact = |name: &str, text: &str| labelled(column(name, LABEL, theme.muted), text, width, Style::new());
    let states = State::ALL.into_iter().filter(|state| tally.count(*state) > 0);
    let outcomes =
        states.map(|state| Span::styled(format!("{} {}   ", state.label(), tally.count(state)), theme.state(state)));
    let flagged = tally
        .flagged()
        .map(|(flag, count)| Span::styled(format!("⚑ {} {count}   ", flag.name().replace('_', " ")), theme.bad));
    let mut lines = vec![Line::from(column("outcomes", LABEL, theme.muted))];
    for span in outcomes.chain(flagged) {
        match lines.last_mut().filter(|line| line.width() + span.width() <= width + 3) {
            Some(line) => line.push_span(span),
            None => lines.push(Line::from(vec![column("", LABEL, Style::new()), span])),
        }
    }
    let spread = |at: &dyn Fn(usize) -> Option<String>| {
        let points = [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)].into_iter();
        Some(
            points
                .map(|(name, percent)| Some(format!("{name} {}", at(percent)?)))
                .collect::<Option<Vec<_>>>()?
                .join(" · "),
        )
    };
    lines.extend(fact("retries", &format!("{} in {}", tally.retries, plural(tally.calls, "call"))));
    if tally.stopped > 0 {
        lines.extend(fact("stopped", &format!("a guard challenged or blocked {}", plural(tally.stopped, "request"))));
    }
    lines.extend(
        spread(&|rank| tally.budget_used(rank).map(percent))
            .iter()
            .flat_map(|text| fact("budget", &format!("{text} used"))),
    );
    lines.extend(spread(&|rank| tally.latency(rank).map(duration)).iter().flat_map(|text| fact("latency", text)));

    let buckets = tally.histogram();
    let tallest = buckets.iter().map(|bucket| bucket.calls).max().unwrap_or(0).max(1);
    let cells = width.saturating_sub(LABEL + 3 + tallest.to_string().len()).min(60);
    let mut was_empty = false;
    for bucket in buckets {
        // Consecutive empty buckets share one row.
        if std::mem::replace(&mut was_empty, bucket.calls == 0) && bucket.calls == 0 {
            lines.pop();
        }
        let count = if bucket.calls == 0 { String::new() } else { format!(" {}", bucket.calls) };
        lines.push(Line::from(vec![
            column(&format!("{:>LABEL$}", format!("< {}", duration(bucket.below))), LABEL, theme.muted),
            Span::styled("│", theme.border),
            Span::styled("■".repeat((bucket.calls * cells).div_ceil(tallest)), theme.accent),
            Span::raw(count),
        ]));
    }
    lines
}
