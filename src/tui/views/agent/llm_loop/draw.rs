//! Draws a conversation, with the verdict of each tool call and the result that the LLM was given.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{LoopView, RowContent, TranscriptRow};
use crate::engine::State;
use crate::journal::PromptEnd;
use crate::session::query::conversation::{ToolUse, Turn};
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::view::{Canvas, View};
use crate::tui::widgets::call_state::{state_label, state_style};
use crate::tui::widgets::{column, highlight, labelled, panel, put, scrollbar, title};
use crate::util::text::{duration, excerpt, size, truncate};

const LABEL: usize = 7;
/// How many rows a tool's result or the LLM's thinking gets. The details pane has the full text.
const MAX_ASIDE_ROWS: usize = 3;

pub fn list(frame: &mut Frame<'_>, area: Rect, view: &mut LoopView, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
    let Some(conversation) = view.conversation() else { return };
    let usage = conversation.usage();
    let opening = &conversation.opening;
    let tokens =
        (usage.input_tokens > 0).then(|| format!(" · {} tokens in, {} out", usage.input_tokens, usage.output_tokens));
    let fork = opening.fork.as_ref().map(|fork| format!(" · fork of {} at turn {}", fork.conversation, fork.turn));
    let remark =
        format!("{}{}{}{}", opening.model, tokens.unwrap_or_default(), view.status(shared), fork.unwrap_or_default());
    let inner = panel(frame, area, &shared.theme, title(&shared.theme, "Agent", &remark), canvas.focus);

    let width = usize::from(inner.width);
    let height = usize::from(inner.height);
    let at = view.at;
    let len = view.rows.len();
    let block = |number: usize| (number, lines(view, shared, view.rows[number], width));
    let rows = |blocks: &[(usize, Vec<Line<'_>>)]| blocks.iter().map(|(_, lines)| lines.len()).sum::<usize>();
    // The window grows around the selection: back to where it began, on to the end, and back again if there is room.
    let mut blocks = Vec::from_iter((at < len).then(|| block(at)));
    for (floor, grows_down) in [(view.top, true), (0, false)] {
        while let Some(earlier) = blocks.first().filter(|(first, _)| *first > floor).map(|(first, _)| block(first - 1))
            && rows(&blocks) + if grows_down { earlier.1.len() } else { 1 } <= height
        {
            blocks.insert(0, earlier);
        }
        while let Some(next) = blocks.last().map(|(last, _)| last + 1).filter(|next| *next < len)
            && grows_down
            && rows(&blocks) < height
        {
            blocks.push(block(next));
        }
    }
    let window = blocks.first().zip(blocks.last()).map_or(0..0, |(first, last)| first.0..last.0 + 1);
    // Overflow is cut from the top, unless that would hide the start of a pinned selection.
    let above = rows(&blocks[..at.saturating_sub(window.start).min(blocks.len())]);
    let is_cut_above = window.end == len && (window.start < view.top || window.len() == 1 || at + 1 == len);
    let excess = if is_cut_above { rows(&blocks).saturating_sub(height) } else { 0 };
    let skipped = if view.is_pinned { excess.min(above) } else { excess };

    let mut is_marked = false;
    let all = blocks.into_iter().flat_map(|(number, lines)| lines.into_iter().map(move |line| (number, line)));
    for (row, (number, line)) in (0..inner.height).zip(all.skip(skipped)) {
        let is_first = number == at && line.width() > 0 && !std::mem::replace(&mut is_marked, true);
        put(frame, inner, row, line);
        canvas.hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::Row(number));
        if is_first {
            highlight(frame, inner, row, &shared.theme);
        }
    }
    view.top = window.start;
    scrollbar(frame, area, &shared.theme, window, len);
}

fn lines<'a>(view: &LoopView, shared: &Shared<'_>, transcript_row: TranscriptRow, width: usize) -> Vec<Line<'a>> {
    let theme = &shared.theme;
    let paragraph =
        |label: &str, text: &str, style: Style| labelled(column(label, LABEL, style.bold()), text, width, style);
    match view.content(transcript_row) {
        Some(RowContent::Prompt(text)) => paragraph("you", text, theme.accent),
        Some(RowContent::Turn(turn)) => turn_lines(view, shared, turn, transcript_row, width),
        Some(RowContent::ToolCall(tool_call)) => tool_call_lines(shared, tool_call, transcript_row, width),
        Some(RowContent::Notice(text)) => paragraph("note", text, theme.doubt),
        Some(RowContent::End(PromptEnd::Answered, text)) => {
            [paragraph("end", text, theme.muted), vec![Line::default()]].concat()
        }
        Some(RowContent::End(_, text)) => [paragraph("stopped", text, theme.bad), vec![Line::default()]].concat(),
        None => Vec::new(),
    }
}

fn turn_lines<'a>(
    view: &LoopView,
    shared: &Shared<'_>,
    turn: &Turn,
    transcript_row: TranscriptRow,
    width: usize,
) -> Vec<Line<'a>> {
    let theme = &shared.theme;
    let call = transcript_row.call_ref.map(|call_ref| shared.timeline().get(call_ref));
    let is_dropped = view.conversation().is_some_and(|conversation| turn.number <= conversation.window().dropped);
    let facts = [
        is_dropped.then(|| "dropped from the context since".to_owned()),
        turn.call.is_none().then(|| "from the recording".to_owned()),
        call.and_then(|(session, call)| call.elapsed(session.now())).map(duration),
        (turn.attempts > 1).then(|| format!("attempt {}", turn.attempts)),
        turn.reply.usage.map(|usage| format!("{} in, {} out", usage.input_tokens, usage.output_tokens)),
        (turn.window.dropped > 0).then(|| format!("without the turns up to {}", turn.window.dropped)),
        turn.window.result_bytes.map(|bytes| format!("results cut to {}", size(bytes as u64))),
    ];
    let mut head = Line::from(column(&format!("turn {}", turn.number), LABEL, theme.title));
    if let Some((session, call)) = call.filter(|(_, call)| call.state() != State::Done) {
        head.push_span(Span::styled(format!("{}  ", state_label(session, call)), state_style(call, theme)));
    }
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    head.push_span(Span::styled(truncate(&facts, width.saturating_sub(head.width())), theme.muted));

    let mut lines = vec![Line::default(), head];
    lines.extend(aside(&turn.reply.thinking(), "∴ ", width, theme.muted.italic()));
    let text = turn.reply.text();
    let style = if is_dropped { theme.muted } else { Style::new() };
    if !text.trim().is_empty() {
        lines.extend(labelled(indent(""), text.trim(), width, style));
    }
    lines
}

fn tool_call_lines<'a>(
    shared: &Shared<'_>,
    tool_call: &ToolUse,
    transcript_row: TranscriptRow,
    width: usize,
) -> Vec<Line<'a>> {
    let theme = &shared.theme;
    let result = tool_call.result.as_ref();
    let (verdict, style) = match transcript_row.call_ref.map(|call_ref| shared.timeline().get(call_ref)) {
        Some((session, call)) if call.is_write() && !call.awaits_operator() => {
            (format!("{}, runs {}", state_label(session, call), call.runs()), state_style(call, theme))
        }
        Some((session, call)) => (state_label(session, call), state_style(call, theme)),
        None if tool_call.served_by.is_some() => ("· elsewhere".into(), theme.muted),
        None if result.is_some_and(|result| result.is_error) => ("○ not sent".into(), theme.bad),
        None => ("· indoubt".into(), theme.muted),
    };
    let mut head = Line::from(vec![indent(""), Span::styled(format!("{verdict}  "), style)]);
    for (text, style) in
        [(format!("{} ", tool_call.request.name), theme.title), (excerpt(&tool_call.request.arguments), theme.muted)]
    {
        head.push_span(Span::styled(truncate(&text, width.saturating_sub(head.width())), style));
    }
    let mut lines = vec![head];
    if let Some(result) = result {
        let style = if result.is_error || result.edited { theme.doubt } else { theme.muted };
        lines.extend(aside(&result.text, if result.edited { "↳ (edited) " } else { "↳ " }, width, style));
    }
    lines
}

fn indent<'a>(mark: &str) -> Span<'a> {
    Span::raw(format!("{:1$}{mark}", "", LABEL + 1))
}

/// The first rows of a secondary text, such as a tool's result or the LLM's thinking.
fn aside<'a>(text: &str, mark: &str, width: usize, style: Style) -> Vec<Line<'a>> {
    let start = &text[..text.floor_char_boundary(8 * width * MAX_ASIDE_ROWS)];
    let flat = start.split_whitespace().collect::<Vec<_>>().join(" ");
    if flat.is_empty() {
        return Vec::new();
    }
    let mut lines = labelled(indent(mark).style(style), &flat, width.saturating_sub(2), style);
    if lines.len() > MAX_ASIDE_ROWS {
        lines.truncate(MAX_ASIDE_ROWS);
        lines[MAX_ASIDE_ROWS - 1].push_span(Span::styled(" …", style));
    }
    lines
}
