//! The table of calls, in the Calls and Attention views.

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::{CallList, Row};
use crate::engine::{Call, CancelState, Flag, State};
use crate::session::format_local_time;
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::summaries::Summaries;
use crate::tui::view::Canvas;
use crate::tui::widgets::call_state::{FINDING_MARK, state_label, state_style};
use crate::tui::widgets::{budget_bar, column, fit_end, highlight, panel, put, scrollbar, title};
use crate::util::text::{duration, truncate};

/// The width of each column. Zero leaves it out.
struct Columns {
    time: usize,
    peer: usize,
    call: usize,
    key: usize,
    state: usize,
    runs: usize,
    ledger: usize,
    tries: usize,
    bar: usize,
    budget: usize,
    took: usize,
}

impl Columns {
    /// Narrows or drops the least important columns until the call's name has room.
    fn fitting(width: usize, peer: usize, state: usize, has_ledger: bool) -> Columns {
        let gap = usize::from(width >= 100);
        let mut columns = Columns {
            time: 8 + gap,
            peer: peer + gap,
            call: 0,
            key: 8 + gap,
            state: state + gap,
            runs: 4 + gap,
            ledger: if has_ledger { 6 + gap } else { 0 },
            tries: 5 + gap,
            bar: 8,
            budget: 5 + gap,
            took: 5,
        };
        // Each cut is made if the name has less than this much room.
        type Cut = (usize, fn(&mut Columns));
        let cuts: [Cut; 8] = [
            (30, |columns| columns.peer = columns.peer.min(12)),
            (30, |columns| columns.bar = 4),
            (22, |columns| columns.time = 0),
            (22, |columns| columns.took = 0),
            (22, |columns| columns.peer = columns.peer.min(8)),
            (22, |columns| columns.tries = 0),
            (22, |columns| columns.key = 0),
            (22, |columns| {
                columns.bar = 0;
                columns.budget = 0;
            }),
        ];
        let mut cuts = cuts.into_iter();
        loop {
            let fixed = [
                columns.time,
                columns.peer,
                columns.key,
                columns.state,
                columns.runs,
                columns.ledger,
                columns.tries,
                columns.bar,
                columns.budget,
                columns.took,
            ];
            columns.call = width.saturating_sub(fixed.iter().filter(|width| **width > 0).map(|width| width + 1).sum());
            match cuts.next().filter(|(least, _)| columns.call < *least) {
                Some((_, cut)) => cut(&mut columns),
                None => return columns,
            }
        }
    }
}

pub fn draw_calls(
    frame: &mut Frame<'_>,
    area: Rect,
    name: &str,
    list: &mut CallList,
    shared: &Shared<'_>,
    canvas: &mut Canvas<'_>,
) {
    let len = list.rows.len();
    let filter = if shared.filter_text.is_empty() { String::new() } else { format!(" / {}", shared.filter_text) };
    let all = if list.shows_all { ", with handshakes and lists" } else { "" };
    let remark = format!("{} of {len}{all}{filter}{}", list.cursor.at + 1, shared.status_marks(list.selected()));
    let inner = panel(frame, area, &shared.theme, title(&shared.theme, name, &remark), canvas.focus);
    let window = list.cursor.window(len, usize::from(inner.height).saturating_sub(1));

    let rows = list.rows[window.clone()].to_vec();
    let widest = |text: fn(&Call) -> &str| {
        rows.iter().map(|row| text(shared.timeline().get(row.call_ref).1).width()).max().unwrap_or(0)
    };
    let peer = widest(|call| &call.target.peer).clamp(4, 18);
    let state = widest(|call| call.state().label()).max(10);
    let columns = Columns::fitting(inner.width.into(), peer, state, shared.demo.is_some());
    let titles = [
        ("TIME", columns.time),
        ("PEER", columns.peer),
        ("CALL", columns.call.saturating_sub(1)),
        ("KEY", columns.key),
        ("STATE", columns.state),
        ("RUNS", columns.runs),
        ("LEDGER", columns.ledger),
        ("TRIES", columns.tries),
        ("BUDGET", if columns.bar == 0 { 0 } else { columns.bar + 1 + columns.budget }),
        (" TOOK", columns.took),
    ];
    put(frame, inner, 0, Line::from_iter(titles.map(|(title, width)| column(title, width, shared.theme.muted))));
    for ((line, at), row) in (1..).zip(window.clone()).zip(rows) {
        put(frame, inner, line, call_line(list, row, &columns, shared, canvas.summaries));
        canvas.hits.add(Rect { y: inner.y + line, height: 1, ..inner }, Hit::Row(at));
        if at == list.cursor.at {
            highlight(frame, inner, line, &shared.theme);
        }
    }
    scrollbar(frame, area, &shared.theme, window, len);
}

fn call_line<'a>(
    list: &CallList,
    row: Row,
    columns: &Columns,
    shared: &Shared<'_>,
    summaries: &mut Summaries,
) -> Line<'a> {
    let name = name_cell(list, row, columns.call.saturating_sub(1), shared, summaries);
    let (session, call) = shared.timeline().get(row.call_ref);
    let theme = &shared.theme;
    let now = session.now();
    let state = call.state();
    let runs = call.runs();
    let label = state_label(session, call);
    let runs_style = match (call.is_write(), runs.min, runs.max) {
        (true, 2.., _) => theme.bad,
        (true, ..) if !runs.is_exact() && !call.is_active() => theme.doubt,
        _ => Style::new(),
    };
    // A read in doubt has harmed nothing, and must not look like a write that may have.
    let is_harmless = state == State::InDoubt && !call.needs_attention() && call.paused().is_none();
    let truth = shared.demo.as_ref().and_then(|demo| demo.ledger.effects_of(call));

    let mut line = Line::from(vec![
        column(&format_local_time(call.opened.wall, "%T"), columns.time, theme.muted),
        column(&call.target.peer, columns.peer, Style::new()),
    ]);
    line.extend(name);
    line.extend([
        column(call.key.as_ref().map_or("", |key| key.short()), columns.key, theme.muted),
        column(&label, columns.state, if is_harmless { theme.muted } else { state_style(call, theme) }),
        column(&if call.is_group() { String::new() } else { runs.to_string() }, columns.runs, runs_style),
        column(
            &truth.map_or("read".into(), |truth| truth.to_string()),
            columns.ledger,
            if truth.is_some() { theme.accent } else { theme.muted },
        ),
        column(&if call.is_group() { String::new() } else { call.tries().to_string() }, columns.tries, Style::new()),
    ]);
    match call.budget(now) {
        Some(budget) if columns.bar > 0 => {
            let left =
                if budget.remaining.as_millis() == 0 { "spent".into() } else { short_duration(budget.remaining) };
            line.extend(budget_bar(budget, columns.bar, call.is_active(), theme));
            line.extend([Span::raw(" "), column(&left, columns.budget, theme.muted)]);
        }
        None if columns.bar > 0 => line.push_span(column("", columns.bar + 1 + columns.budget, Style::new())),
        _ => {}
    }
    line.push_span(column(
        &format!("{:>5}", call.elapsed(now).map(short_duration).unwrap_or_default()),
        columns.took,
        Style::new(),
    ));
    line
}

/// A duration in five columns, so `59m` for `59m59s`.
fn short_duration(span: Duration) -> String {
    let mut text = duration(span);
    if text.len() > 5 {
        text.truncate(text.find(char::is_alphabetic).map_or(5, |unit| unit + 1));
    }
    text
}

/// The call's place in its tree, its name, its gravest flag, and as much of its arguments as fits.
fn name_cell<'a>(
    list: &CallList,
    row: Row,
    width: usize,
    shared: &Shared<'_>,
    summaries: &mut Summaries,
) -> Vec<Span<'a>> {
    let (session, call) = shared.timeline().get(row.call_ref);
    let timeline = shared.timeline();
    let children = if list.is_tree() {
        timeline.children(row.call_ref).filter(|child| list.includes(timeline.get(*child).1)).count()
    } else {
        0
    };
    let branch = match row.depth {
        0 => String::new(),
        depth => format!("{}└ ", "  ".repeat(usize::from(depth) - 1)),
    };
    let fold = if children == 0 {
        String::new()
    } else if list.is_unfolded(timeline, row.call_ref) {
        " ▾".into()
    } else {
        format!(" ▸{children}")
    };
    // A confirmed cancellation is already the call's state, and needs no mark.
    let cancel = call.tasks().iter().find_map(|task| match task.cancel_state()? {
        CancelState::Requested => Some(" ⊘ requested"),
        CancelState::TooLate => Some(" ⊘ too late"),
        CancelState::Confirmed => None,
    });
    // A retry that its contract made safe overlaps as a matter of course, and a cancellation says more than "orphan".
    let is_notable = |flag: &Flag| *flag != Flag::Overlap && (*flag != Flag::Orphan || cancel.is_none());
    let flag = call.flags().find(is_notable).map(|flag| format!(" ⚑ {}", flag.name().replace('_', " ")));
    let theme = &shared.theme;
    let summary = format!(" {}", summaries.arguments(session, row.call_ref));
    let name_style =
        if call.target.is_work() && (row.depth == 0 || (call.is_step && crate::runtime::is_replayable(call))) {
            theme.title
        } else {
            theme.muted
        };
    let finding = if call.violations().is_empty() { String::new() } else { format!(" {FINDING_MARK} protocol") };
    // A long name leaves room for the marks after it. URIs differ at their ends.
    let marks = [&fold, &finding].into_iter().chain(&flag).filter(|mark| !mark.is_empty()).count();
    let room = width.saturating_sub(branch.width() + 4 * marks).max(8);
    let name = match &*call.target.method {
        crate::protocol::mcp::READ => fit_end(call.target.title(), room),
        _ => truncate(call.target.title(), room),
    };
    let parts = [
        (branch, theme.muted),
        (name, name_style),
        (fold, theme.accent),
        (flag.unwrap_or_default(), theme.bad),
        (cancel.unwrap_or_default().to_owned(), theme.doubt),
        (finding, theme.doubt),
        (summary, theme.muted),
    ];

    let mut room = width;
    let mut spans: Vec<Span<'a>> = Vec::new();
    for (text, style) in parts {
        // A stub of one or two characters says nothing.
        let text = if room < 4 && text.width() > room { String::new() } else { truncate(&text, room) };
        room -= text.width().min(room);
        spans.push(Span::styled(text, style));
    }
    spans.push(Span::raw(" ".repeat(room + 1)));
    spans
}
