//! The Story tab: the verdict, what it rests on, and the attempts on a timeline.

use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Pane, artifacts};
use crate::engine::actions::is_answerable;
use crate::engine::{Attempt, AttemptEnd, Call, Outcome, State, Time};
use crate::session::{Session, Severity, TimelineEntry, advice, timeline_entries};
use crate::tui::app::App;
use crate::tui::keymap::{Command, binding};
use crate::tui::question::shown_question;
use crate::tui::theme::Theme;
use crate::tui::widgets::call_state::{FINDING_MARK, PAUSED, state_style};
use crate::tui::widgets::{budget_bar, column, labelled, wrapped};
use crate::util::text::{duration, plural, sanitize};

const LABEL: usize = 10;
/// The most steps that are drawn. A call with more shows its latest.
const MAX_ENTRIES: usize = 200;
/// The most files that are named.
const MAX_FILES: usize = 6;

pub fn lines<'a>(app: &App<'_>, width: usize) -> Vec<Line<'a>> {
    let Some(call_ref) = app.selected() else { return Vec::new() };
    let (session, call) = app.get(call_ref);
    let theme = &app.shared.theme;
    let now = session.now();
    let state = call.state();
    let label = |text: &str| column(text, LABEL, theme.muted);
    let fact = |name: &str, text: &str, style: Style| labelled(label(name), text, width, style);
    let offer = |command: Command, effect: &str| {
        let key = Span::styled(format!("{:>1$} ", binding(command).keys[0], LABEL), theme.accent.bold());
        labelled(key, effect, width, theme.accent)
    };

    let output = if let Pane::Task(output) = &app.details.pane { Some(output) } else { None };
    let prose = if let Pane::Prose(Some(text)) = &app.details.pane { Some(text.as_str()) } else { None };
    let asked = shown_question(call).zip(prose).map(|((_, question), text)| (question, text));
    let asking = call.sent_task().filter(|task| is_answerable(call) && task.cancel.is_none());
    let question = asking.zip(output.map(|output| output.status_text.as_str()).filter(|remark| !remark.is_empty()));
    // Long arguments push the timeline out of sight, so a hold's time left is in its verdict too.
    let held_since = call.engine_run.as_ref().and_then(|run| run.held_since).filter(|_| state == State::Held);
    let why = match held_since.and_then(|since| call.hold_expiry(since, now)) {
        Some(at) => format!("Not sent. It waits for your approval, and expires in {}.", duration(at.since(now))),
        // The question has a row of its own.
        None if let Some((task, _)) = question => format!("Task {} {}.", task.id, task.phase.predicate()),
        None if asked.is_some_and(|(question, _)| question.is_pending() && !question.is_ours) => {
            "The server waits for your agent to answer.".into()
        }
        None if asked.is_some() && call.awaits_answer() => "The server waits for your answer.".into(),
        None => call.explain(),
    };
    let verdict = if call.paused().is_some() { PAUSED } else { state.label() };
    let mut lines = labelled(
        column(verdict, LABEL.max(verdict.chars().count()), state_style(call, theme).bold()),
        &why,
        width,
        theme.title,
    );
    // What is being approved has to be visible beside the key that approves it.
    if let Some(arguments) = prose.filter(|_| state == State::Held) {
        lines.extend(fact("arguments", arguments, theme.held));
    }
    lines.extend(question.into_iter().flat_map(|(_, question)| fact("question", question, theme.doubt)));
    lines.extend(asked.into_iter().flat_map(|(_, question)| fact("question", question, theme.doubt)));
    if let Some(page) = app.shared.login_page(&call.target.peer).filter(|_| call.has_active_run()) {
        lines.extend(fact("login", &page.url, theme.doubt));
        lines.extend(offer(Command::LogIn, "opens or copies that page, and takes the address that it leads to"));
    }
    let context = &app.details.call_context;
    if context.suggestion.is_some() && app.is_enabled(Command::Verify, call_ref) {
        lines.extend(offer(Command::Verify, "has no rule to look with, and offers one to copy"));
    }
    for (action, effect) in advice(call) {
        let command = match action {
            "approve" => Command::Approve,
            "approve --always" => Command::Grant,
            "deny" => Command::Deny,
            "verify" => Command::Verify,
            "resolve" => Command::Resolve,
            "retry" | "retry --force" => Command::Retry,
            "answer" => Command::Answer,
            "replay" => Command::Replay,
            "attach" => Command::Attach,
            "continue" => Command::Resume,
            "step" => Command::Step,
            _ => Command::Cancel,
        };
        if app.is_enabled(command, call_ref) {
            lines.extend(offer(command, &effect));
        }
    }

    if let Some((name, text)) = app.current_view().story_fact() {
        lines.extend(fact(name, text, Style::new()));
    }

    let (shown, is_whole) =
        output.map(|output| artifacts::lines(output, LABEL, width, state == State::Running, theme)).unwrap_or_default();
    lines.extend(shown);
    lines.extend(
        call.violations().iter().flat_map(|text| fact("protocol", &format!("{FINDING_MARK} {text}"), theme.doubt)),
    );
    let files = &app.details.files.descriptions;
    lines.extend(files.iter().take(MAX_FILES).flat_map(|file| fact("file", file, theme.accent)));
    if let Some(rest @ 1..) = files.len().checked_sub(MAX_FILES) {
        lines.extend(fact("", &format!("and {}", plural(rest, "more file")), theme.muted));
    }
    // A question and a task's handle have been shown already.
    let is_described =
        state == State::Held || asked.is_some() || (call.deferred_task().is_some() && call.runs().min == 0);
    let is_described = is_described || (app.details.files.has_no_text && files.len() <= MAX_FILES);
    let answer = match output {
        Some(output) if !is_whole => &output.preview,
        Some(output) if question.is_none() => &output.status_text,
        _ => prose.filter(|_| !is_described).unwrap_or_default(),
    };
    let mut answer = if answer.is_empty() { Vec::new() } else { fact("answer", answer, Style::new()) };
    // Where nothing went wrong, the answer is the story.
    if output.is_none() && state == State::Done && call.attempts.len() == 1 && is_uneventful(call) {
        lines.append(&mut answer);
    }

    let mut entries = timeline_entries(call, now);
    entries.drain(..entries.len().saturating_sub(MAX_ENTRIES));
    let scale = Scale::new(&entries, (width / 5).clamp(10, 30));
    lines.extend((!entries.is_empty()).then(Line::default));
    let beside = |label: Span<'a>, track: Vec<Span<'a>>, text: &str, style: Style| {
        let indent = LABEL + 2 + scale.cells;
        let mut lead = Line::from([vec![label], track].concat());
        lead.push_span(" ".repeat(indent.saturating_sub(lead.width())));
        let leads = std::iter::once(lead.spans).chain(std::iter::repeat(vec![Span::raw(" ".repeat(indent))]));
        let rows = wrapped(text, width.saturating_sub(indent), style).into_iter().zip(leads);
        rows.map(|(row, lead)| Line::from([lead, vec![Span::styled(row.to_string(), row.style)]].concat()))
            .collect::<Vec<Line<'a>>>()
    };
    for entry in &entries {
        lines.extend(beside(
            label(&entry.label),
            scale.track(entry, call, theme),
            &entry.text,
            theme.severity(entry.severity),
        ));
    }

    lines.push(Line::default());
    for flag in call.flags() {
        lines.extend(fact("flag", &format!("⚑ {}: {}", flag.name().replace('_', " "), flag.meaning()), theme.bad));
    }
    for note in call.notes().iter().filter(|note| !call.violations().contains(note)) {
        lines.extend(fact("note", note, theme.doubt));
    }
    lines.extend(
        call.key
            .iter()
            .flat_map(|key| fact("key", &format!("{}{}", sanitize(key.as_str()), call.key_note()), Style::new())),
    );
    if let Some(budget) = call.budget(now) {
        let bar = budget_bar(budget, scale.cells, call.is_active(), theme).to_vec();
        lines.extend(beside(label("budget"), bar, &budget.describe(), Style::new()));
    }
    lines.extend(origin(session, call).into_iter().flat_map(|text| fact("from", text, Style::new())));
    let dialect = session.state.dialect(call_ref.call as usize);
    lines.extend(dialect.into_iter().flat_map(|dialect| fact("speaks", &dialect.to_string(), Style::new())));
    lines.extend(context.identity.iter().flat_map(|(name, text)| fact(name, text, Style::new())));
    if context.lacks_arguments {
        let text = "record = \"hash\" kept only the size and a hash of its content";
        lines.extend(fact("withheld", text, Style::new()));
    }
    if call.is_group() {
        lines.extend(fact("call", call.id.as_str(), Style::new()));
        return lines;
    }
    lines.extend(fact("contract", &call.describe_contract(), Style::new()));
    let basis = format!("runs {}, resting on: {}", call.runs(), call.basis().names().join(", "));
    lines.extend(fact("call", &format!("{} · {basis}", call.id), Style::new()));
    lines.extend((!answer.is_empty()).then(Line::default));
    lines.extend(answer);
    if let Some(suggestion) = &context.suggestion {
        let lead = format!("{} Here is one for your config, which `:copy rule` copies:", suggestion.introduction());
        lines.push(Line::default());
        lines.extend(fact("verify", &lead, Style::new()));
        lines.extend(fact("", &suggestion.config, theme.json_string));
    }
    lines
}

fn is_uneventful(call: &Call) -> bool {
    call.flags().next().is_none()
        && call.notes().len() == call.violations().len()
        && call.faults().is_empty()
        && call.pauses().is_empty()
        && call.verifications().is_empty()
        && call.resolutions().is_empty()
        && call.client_requests().len() <= 1
}

/// Who made a call in a tap's session, which decides whether anything protects it.
fn origin(session: &Session, call: &Call) -> Option<&'static str> {
    let text = match (call.client_requests().is_empty(), &call.engine_run) {
        (false, _) => "your agent, through the guard",
        (true, None) => "your agent, forwarded as it was",
        (true, Some(_)) => "indoubt, not your agent",
    };
    session.state.is_tap.then_some(text)
}

/// Maps times to cells. Idle stretches are shortened, or an action taken an hour later would
/// squeeze every attempt into one cell.
struct Scale {
    /// Points in time, and how far along the track each is.
    marks: Vec<(Time, Duration)>,
    cells: usize,
}

impl Scale {
    fn new(entries: &[TimelineEntry], cells: usize) -> Scale {
        let mut times: Vec<Time> = entries.iter().flat_map(|entry| [entry.from, entry.to]).collect();
        times.sort();
        let longest = entries.iter().map(|entry| entry.to.since(entry.from)).max().unwrap_or_default();
        let mut along = Duration::ZERO;
        let mut previous = times.first().copied().unwrap_or_default();
        let marks = times.into_iter().map(|time| {
            along += time.since(previous).min(longest);
            previous = time;
            (time, along)
        });
        Scale { marks: marks.collect(), cells }
    }

    fn cell(&self, time: Time) -> usize {
        let along = self.marks.iter().find(|(at, _)| *at >= time).map_or(Duration::ZERO, |(_, along)| *along);
        let total = self.marks.last().map_or(0.0, |(_, total)| total.as_secs_f64()).max(f64::MIN_POSITIVE);
        // The last two cells are kept for the tail of a doubt.
        (along.as_secs_f64() / total * (self.cells - 3) as f64).round() as usize
    }

    fn track<'a>(&self, entry: &TimelineEntry, call: &Call, theme: &Theme) -> Vec<Span<'a>> {
        let from = self.cell(entry.from);
        let to = self.cell(entry.to);
        let attempt = entry.attempt.map(|number| &call.attempts[number]);
        let mut bar = match attempt {
            Some(attempt) if to > from => format!("├{}{}", "━".repeat(to - from - 1), ending(attempt)),
            Some(attempt) => ending(attempt).to_owned(),
            None if to > from => format!("◇{}◇", "·".repeat(to - from - 1)),
            None => "◆".into(),
        };
        // An attempt that may have run stays open to the end of the track.
        if attempt.is_some() && entry.severity == Severity::Doubt && !call.runs().is_exact() {
            bar += &format!("{}?", "╌".repeat(self.cells - to - 2));
        }
        let style = if attempt.is_some_and(Attempt::is_awaited) {
            theme.running
        } else if entry.severity == Severity::Plain {
            theme.muted
        } else {
            theme.severity(entry.severity)
        };
        vec![Span::raw(" ".repeat(from)), column(&bar, self.cells - from, style)]
    }
}

fn ending(attempt: &Attempt) -> &'static str {
    match (attempt.result(), attempt.end()) {
        (Some(Outcome::Success | Outcome::Accepted), _) => "✓",
        (Some(Outcome::Deferred), _) => "◇",
        _ if attempt.needs_input() => "…",
        (_, None) => "▶",
        (_, Some((_, AttemptEnd::NotSent | AttemptEnd::Refused))) => "○",
        _ => "✕",
    }
}
