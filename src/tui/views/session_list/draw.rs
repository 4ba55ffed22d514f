//! Draws the table of agent sessions, and the details of one.

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::SessionsView;
use crate::engine::Time;
use crate::session::agent_sessions::AgentListing;
use crate::session::format_local_time;
use crate::tui::agent_list::{age, project_name};
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::view::{Canvas, View};
use crate::tui::widgets::{column, fit_end, highlight, labelled, panel, put, scrollbar, title};
use crate::util::text::{excerpt, plural, size, truncate};

const LABEL: usize = 9;
const AGE_WIDTH: usize = 5;
const CALLS_WIDTH: usize = 5;
/// How much of the first prompt the details show.
const MAX_PROMPT_WIDTH: usize = 600;

pub fn list(frame: &mut Frame<'_>, area: Rect, view: &mut SessionsView, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
    let theme = &shared.theme;
    let len = view.rows.len();
    let filter = if view.searched.is_empty() { String::new() } else { format!(" / {}", view.searched) };
    let remark = format!("{} of {len}{filter}{}", view.cursor.at + 1, view.status(shared));
    let inner = panel(frame, area, theme, title(theme, "Sessions", &remark), canvas.focus);
    let window = view.cursor.window(len, usize::from(inner.height).saturating_sub(1));
    let rows: Vec<_> = window.clone().filter_map(|at| Some((at, view.listing(at, &shared.agents)?))).collect();

    let width = usize::from(inner.width);
    let widest =
        |cell: &dyn Fn(&AgentListing) -> usize| rows.iter().map(|(_, listing)| cell(listing)).max().unwrap_or(0);
    let gap = usize::from(width >= 100);
    let project =
        widest(&|listing| project_name(&listing.heading.directory).width()).clamp(7, (width / 6).max(7)) + gap;
    let agent = if width >= 70 { widest(&|listing| listing.found.agent.len()).max(5) + gap } else { 0 };
    let findings = widest(&|listing| findings(listing, shared).width()).clamp(8, (width / 4).max(8));
    let fixed = [AGE_WIDTH + gap, project, agent, CALLS_WIDTH + gap, findings];
    let prompt = width.saturating_sub(fixed.iter().map(|width| width + 1).sum());
    let widths = [AGE_WIDTH + gap, project, prompt, agent, CALLS_WIDTH + gap, findings];
    let line = |cells: [Span<'_>; 6]| {
        Line::from_iter(cells.iter().zip(widths).map(|(cell, width)| column(&cell.content, width, cell.style)))
    };

    let titles = ["  AGE", "PROJECT", "FIRST PROMPT", "AGENT", "CALLS", "FINDINGS"];
    put(frame, inner, 0, line(titles.map(|title| Span::styled(title, theme.muted))));
    for (row, (at, listing)) in (1..).zip(rows) {
        put(frame, inner, row, line(cells(listing, shared)));
        canvas.hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::Row(at));
        if at == view.cursor.at {
            highlight(frame, inner, row, theme);
        }
    }
    scrollbar(frame, area, theme, window, len);
}

fn cells<'a>(listing: &'a AgentListing, shared: &Shared<'_>) -> [Span<'a>; 6] {
    let theme = &shared.theme;
    let is_live = is_live(listing, shared);
    let mark = if is_live { "●" } else { " " };
    let calls = shared.agents.summary(listing).and_then(Result::ok).map(|summary| summary.calls.to_string());
    let prompt = match excerpt(&listing.heading.first_prompt) {
        prompt if prompt.is_empty() => Span::styled("(no prompt)", theme.muted),
        prompt => Span::styled(prompt, if is_live { theme.title } else { Style::new() }),
    };
    [
        Span::styled(format!("{mark}{:>4}", short_age(age(listing))), if is_live { theme.good } else { theme.muted }),
        Span::styled(project_name(&listing.heading.directory), theme.accent),
        prompt,
        Span::styled(listing.found.agent, theme.muted),
        Span::raw(format!("{:>CALLS_WIDTH$}", calls.unwrap_or_default())),
        findings(listing, shared),
    ]
}

fn is_live(listing: &AgentListing, shared: &Shared<'_>) -> bool {
    shared.sessions.index_of(&listing.found.path).is_some_and(|session| shared.timeline().sessions[session].is_live)
}

fn findings(listing: &AgentListing, shared: &Shared<'_>) -> Span<'static> {
    let theme = &shared.theme;
    match shared.agents.summary(listing) {
        None => Span::styled("…", theme.muted),
        Some(Err(_)) => Span::styled("unreadable", theme.muted),
        Some(Ok(summary)) if summary.duplicates + summary.maybe_duplicates > 0 => {
            Span::styled(summary.status(), theme.bad)
        }
        Some(Ok(summary)) => Span::styled(summary.status(), theme.doubt),
    }
}

/// An age in its largest unit.
fn short_age(age: Duration) -> String {
    match age.as_secs() / 60 {
        0 => "now".into(),
        minutes @ 1..60 => format!("{minutes}m"),
        minutes @ 60..1_440 => format!("{}h", minutes / 60),
        minutes @ 1_440..525_600 => format!("{}d", minutes / 1_440),
        minutes => format!("{}y", minutes / 525_600),
    }
}

pub fn details(listing: &AgentListing, shared: &Shared<'_>, width: usize) -> Vec<Line<'static>> {
    let theme = &shared.theme;
    let AgentListing { found, heading, .. } = listing;
    let room = width.saturating_sub(LABEL + 1);
    let time = |at: jiff::Timestamp| format_local_time(Time(at.as_microsecond()), "%F %R");
    let started = heading.started.map(time).filter(|started| *started != time(found.modified));
    let active = started.map(|started| format!("{started} to ")).unwrap_or_default() + &time(found.modified);
    let (calls, findings) = match shared.agents.summary(listing) {
        Some(Ok(summary)) => (format!(" · {}", plural(summary.calls, "call")), findings(listing, shared)),
        Some(Err(problem)) => (String::new(), Span::styled(problem, theme.muted)),
        None => Default::default(),
    };
    let start = &heading.first_prompt[..heading.first_prompt.floor_char_boundary(4 * MAX_PROMPT_WIDTH)];
    let prompt = truncate(&start.split_whitespace().collect::<Vec<_>>().join(" "), MAX_PROMPT_WIDTH);
    let facts = [
        ("findings", findings),
        ("project", Span::styled(fit_end(&heading.directory, room), theme.accent)),
        ("active", Span::raw(format!("{active}{calls} · {}", size(found.bytes)))),
        ("session", Span::raw(format!("{} {}", found.agent, found.id))),
        ("prompt", Span::styled(prompt, theme.title)),
        ("file", Span::styled(fit_end(&found.path.to_string_lossy(), room), theme.muted)),
    ];
    let facts = facts.into_iter().filter(|(_, text)| !text.content.is_empty());
    facts
        .flat_map(|(label, text)| labelled(column(label, LABEL, theme.muted), &text.content, width, text.style))
        .collect()
}
