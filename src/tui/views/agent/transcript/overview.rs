//! The details pane beside a prompt or a reply: facts about the whole session, its findings, and its tokens by turn.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::folds::Tree;
use crate::engine::Time;
use crate::journal::TokenCounts;
use crate::session::format_local_time;
use crate::session::present::tokens::{describe_tokens, short_count};
use crate::session::state::outline::{EntryIndex, EntryKind, Thread};
use crate::tui::theme::Theme;
use crate::tui::widgets::{column, labelled};
use crate::util::text::{duration, plural, truncate};

const LABEL: usize = 9;
const MAX_FINDINGS: usize = 8;
/// How many subagents are searched for findings.
const MAX_THREADS: usize = 64;
const CHART_ROWS: u64 = 4;
const BARS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

pub fn lines(tree: Tree<'_>, selected: Option<EntryIndex>, theme: &Theme, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (label, text) in facts(tree).into_iter().filter(|(_, text)| !text.is_empty()) {
        lines.extend(labelled(column(label, LABEL, theme.muted), &text, width, Style::new()));
    }
    let room = width.saturating_sub(LABEL + 1);
    let sections = [("findings", findings(tree, theme, room)), ("context", context_chart(tree, selected, theme, room))];
    for (label, section) in sections.into_iter().filter(|(_, section)| !section.is_empty()) {
        lines.push(Line::default());
        for (row, mut line) in section.into_iter().enumerate() {
            line.spans.insert(0, column(if row == 0 { label } else { "" }, LABEL, theme.muted));
            lines.push(line);
        }
    }
    lines
}

fn facts(tree: Tree<'_>) -> Vec<(&'static str, String)> {
    let Tree { session, transcript, .. } = tree;
    let agent = session.state.agent.clone().unwrap_or_default();
    let started = Time(session.started().as_microsecond());
    let latest = session.rows().time_of(session.rows().count().saturating_sub(1)).unwrap_or(started);
    let threads = transcript.outline.threads();
    let count = |entries: fn(&Thread) -> &Vec<EntryIndex>| {
        threads.iter().map(|thread| transcript.known(entries(thread)).len()).sum()
    };
    let begun = threads.iter().filter(|thread| !transcript.known(&thread.turns).is_empty()).count();
    let mut work = vec![plural(count(|thread| &thread.turns), "turn"), plural(count(|thread| &thread.calls), "call")];
    work.extend((begun > 1).then(|| plural(begun - 1, "subagent")));
    let tokens = transcript.total_tokens();
    let tokens = match tokens.cached {
        _ if tokens == TokenCounts::default() => String::new(),
        0 => describe_tokens(tokens),
        cached => format!("{}; {} came from a cache", describe_tokens(tokens), short_count(cached)),
    };
    vec![
        ("title", agent.title),
        ("agent", agent.agent),
        ("project", agent.directory),
        ("session", session.id().to_owned()),
        ("started", format!("{}, for {}", format_local_time(started, "%F %T"), duration(latest.since(started)))),
        ("work", work.join(" · ")),
        ("tokens", tokens),
    ]
}

fn findings(tree: Tree<'_>, theme: &Theme, width: usize) -> Vec<Line<'static>> {
    let threads = tree.transcript.outline.threads().iter().take(MAX_THREADS);
    let found = threads.flat_map(|thread| tree.findings(&thread.calls)).take(MAX_FINDINGS);
    let lines = found.map(|(_, call)| {
        let (verdict, style) = match call.flags().next() {
            Some(flag) => (format!("⚑ {} ", flag.name().replace('_', " ")), theme.bad),
            None => (format!("{} ", call.state().label()), theme.state(call.state())),
        };
        let verdict = Span::styled(verdict, style);
        let name = format!("{} at {}", call.target.title(), format_local_time(call.opened.wall, "%T"));
        let name = Span::raw(truncate(&name, width.saturating_sub(verdict.width())));
        Line::from(vec![verdict, name])
    });
    lines.collect()
}

/// A bar chart of the tokens that each turn of the main conversation was given. A long one is sampled.
fn context_chart(tree: Tree<'_>, selected: Option<EntryIndex>, theme: &Theme, width: usize) -> Vec<Line<'static>> {
    let transcript = tree.transcript;
    let turns = transcript.outline.main_thread().map_or(&[][..], |thread| transcript.known(&thread.turns));
    let bars = turns.len().min(width);
    let input = |bar: usize| match transcript.get(turns[bar * turns.len() / bars]).kind {
        EntryKind::Turn(turn) => transcript.tokens(turn).map_or(0, |tokens| tokens.input),
        _ => 0,
    };
    let inputs: Vec<u64> = (0..bars).map(input).collect();
    let Some(peak) = inputs.iter().copied().max().filter(|peak| *peak > 0 && bars > 1) else { return Vec::new() };
    let current =
        selected.map(|entry| turns.partition_point(|turn| *turn <= entry).saturating_sub(1) * bars / turns.len());
    let bar_width = (width / bars).clamp(1, 3);

    let row = |row: u64| {
        let cells = inputs.iter().enumerate().map(|(bar, input)| {
            let eighths = (*input as f64 / peak as f64 * (8 * CHART_ROWS) as f64).ceil() as u64;
            let glyph = BARS[eighths.saturating_sub(8 * row).min(8) as usize];
            let text = format!("{:bar_width$}", glyph.repeat((bar_width - 1).max(1)));
            Span::styled(text, if Some(bar) == current { theme.accent } else { theme.border })
        });
        Line::from_iter(cells)
    };
    let caption = truncate(&format!("tokens given to each turn, up to {}", short_count(peak)), width);
    (0..CHART_ROWS).rev().map(row).chain([Line::from(Span::styled(caption, theme.muted))]).collect()
}
