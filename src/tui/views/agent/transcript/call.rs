//! The rows of a tool call in a conversation: its verdict and flags, around what was read of it.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::body::Body;
use super::folds::{Tree, has_finding};
use crate::engine::{Attempt, Call, Flag, Outcome, State};
use crate::session::Session;
use crate::session::state::outline::EntryIndex;
use crate::tui::theme::Theme;
use crate::tui::widgets::call_state::{state_label, state_style};
use crate::tui::widgets::spans::{hanging, justified};
use crate::tui::widgets::wrapped;
use crate::util::text::duration;

/// How many rows the reason for a verdict gets. The story has all of it.
const MAX_REASON_ROWS: usize = 3;

/// `hidden` is the number of entries that are folded away under the call.
pub fn lines(
    tree: Tree<'_>,
    entry: EntryIndex,
    body: &Body,
    hidden: usize,
    theme: &Theme,
    width: usize,
) -> Vec<Line<'static>> {
    let Some(((own, number), judged)) = tree.transcript.call(entry).zip(tree.judged_call(entry)) else {
        return Vec::new();
    };
    let (session, call) = tree.timeline.get(judged);
    let attempts = &tree.session.calls()[own].attempts;
    let attempt = attempts.get(number);
    let is_latest = number + 1 >= attempts.len();

    let (label, style) = match attempt {
        Some(attempt) if !is_latest => earlier_verdict(attempt, theme),
        _ => verdict(session, call, theme),
    };
    let (glyph, word) = label.split_once(' ').unwrap_or((&label, ""));
    let mut left = vec![Span::styled(format!("{glyph} "), style.bold())];
    left.extend(body.head.iter().cloned());
    left.extend((hidden > 0).then(|| Span::styled(format!(" ▸{hidden}"), theme.accent)));
    let took = attempt.and_then(|attempt| Some(attempt.end()?.0.since(attempt.started.steady)));
    let right = match took {
        _ if !is_latest || call.state() != State::Done || call.paused().is_some() => {
            Span::styled(word.to_owned(), style)
        }
        Some(took) if !call.gaps.times => Span::styled(duration(took), theme.muted),
        _ => Span::default(),
    };

    let mut lines = vec![justified(left, vec![right], width)];
    lines.extend(body.lines.iter().cloned());
    let mut note = |mark: &'static str, text: &str, style: Style| {
        let mut rows = wrapped(text, width.saturating_sub(4), style);
        rows.truncate(MAX_REASON_ROWS);
        lines.extend(hanging(Span::styled(mark, style), rows));
    };
    if let Some(attempt) = attempt.filter(|attempt| attempt.answer.is_none() && attempt.end().is_some())
        && !attempt.succeeded()
        && !(is_latest && call.needs_attention())
    {
        note("  ↳ ", &attempt.describe_outcome(), style);
    }
    if !is_latest {
        return lines;
    }
    if call.needs_attention() {
        note("  ↳ ", &call.explain(), style);
    }
    // A retry that its contract made safe overlaps as a matter of course.
    for flag in call.flags().filter(|flag| *flag != Flag::Overlap) {
        let runs = if call.is_write() && has_finding(call) { format!(", runs {}", call.runs()) } else { String::new() };
        note("  ⚑ ", &format!("{}{runs}: {}", flag.name().replace('_', " "), flag.meaning()), theme.bad);
    }
    lines
}

fn verdict(session: &Session, call: &Call, theme: &Theme) -> (String, Style) {
    // A read in doubt has harmed nothing, and must not look like a write that may have.
    let is_harmless = call.state() == State::InDoubt && !call.needs_attention();
    (state_label(session, call), if is_harmless { theme.muted } else { state_style(call, theme) })
}

/// What became of an attempt that a later turn tried again.
fn earlier_verdict(attempt: &Attempt, theme: &Theme) -> (String, Style) {
    let state = match attempt.result() {
        _ if attempt.succeeded() => State::Done,
        _ if attempt.never_ran() => State::NotRun,
        Some(Outcome::Failure(_)) => State::Failed,
        _ => State::InDoubt,
    };
    (state.label().into(), theme.state(state))
}
