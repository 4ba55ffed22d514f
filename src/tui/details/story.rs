//! The Story tab: the verdict, what it rests on, and the attempts on a timeline.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::time_scale::Scale;
use super::{Pane, TaskOutput, artifacts};
use crate::engine::actions::is_answerable;
use crate::engine::{Call, Question, State, Task};
use crate::replay::side_by_side::{LineKind, SEPARATOR, Table};
use crate::session::{
    CallRef, CallStory, LinkedRequest, NextAction, Session, StoryField, next_actions, suggest_lookup, timeline_entries,
};
use crate::tui::call_actions::CallActions;
use crate::tui::details::Details;
use crate::tui::keymap::{Command, binding};
use crate::tui::question::shown_question;
use crate::tui::shared::Shared;
use crate::tui::theme::Theme;
use crate::tui::view::View;
use crate::tui::widgets::call_state::{FINDING_MARK, PAUSED, state_style};
use crate::tui::widgets::{budget_bar, column, labelled, wrapped};
use crate::util::text::{duration, plural};

const LABEL: usize = 10;
/// The most steps that are drawn. A call with more shows its latest.
const MAX_ENTRIES: usize = 200;
/// How much of a command is shown.
const MAX_SUBJECT_BYTES: usize = 1_000;
/// The most files that are named.
const MAX_FILES: usize = 6;
/// In a narrower pane, a table takes the room of the labels too.
const INDENTED_TABLE_WIDTH: usize = 72;

pub fn lines(
    call_ref: CallRef,
    details: &Details,
    view: &dyn View,
    shared: &Shared<'_>,
    width: usize,
) -> Vec<Line<'static>> {
    let (session, call) = shared.get(call_ref);
    let writer =
        StoryWriter { details, view, shared, theme: &shared.theme, call_ref, session, call, width, lines: Vec::new() };
    writer.write()
}

/// Builds the story of one call, a section at a time.
struct StoryWriter<'a> {
    details: &'a Details,
    view: &'a dyn View,
    shared: &'a Shared<'a>,
    theme: &'a Theme,
    call_ref: CallRef,
    session: &'a Session,
    call: &'a Call,
    width: usize,
    lines: Vec<Line<'static>>,
}

impl<'a> StoryWriter<'a> {
    fn write(mut self) -> Vec<Line<'static>> {
        let call = self.call;
        self.verdict();
        self.what_it_waits_for();
        self.next_actions();
        self.links();
        if let Some((label, text)) = self.view.story_fact() {
            self.fact(label, text, Style::new());
        }
        let shows_whole_artifacts = self.artifacts();
        self.violations_and_files();

        let answer = match self.task_output() {
            Some(output) if !shows_whole_artifacts => &output.preview,
            Some(output) if self.task_question().is_none() => &output.status_text,
            _ => self.answer_preview(),
        };
        // Where nothing went wrong, the answer matters most, and goes above the timeline.
        let is_answer_first = self.task_output().is_none()
            && call.state() == State::Done
            && call.attempts.len() == 1
            && CallStory::is_uneventful(call);
        if is_answer_first && !answer.is_empty() {
            self.fact("answer", answer, Style::new());
        }

        let scale = self.timeline();
        self.gap();
        self.properties(&scale);
        if call.is_group() {
            self.facts(&[StoryField::Basis], Style::new());
            return self.lines;
        }
        self.facts(&[StoryField::Contract, StoryField::Pack, StoryField::Basis], Style::new());
        if !is_answer_first && !answer.is_empty() {
            self.gap();
            self.fact("answer", answer, Style::new());
        }
        self.lines
    }

    fn verdict(&mut self) {
        let label = if self.call.paused().is_some() { PAUSED } else { self.call.state().label() };
        let label = column(label, LABEL.max(label.chars().count()), state_style(self.call, self.theme).bold());
        self.lines.extend(labelled(label, &self.explanation(), self.width, self.theme.title));
    }

    fn explanation(&self) -> String {
        let call = self.call;
        let now = self.session.now();
        // Long arguments push the timeline off the screen, so a hold's time left is in its verdict too.
        if call.state() == State::Held
            && let Some(since) = call.engine_run.as_ref().and_then(|run| run.held_since)
            && let Some(expiry) = call.hold_expiry(since, now)
        {
            return format!("Not sent. It waits for your approval, and expires in {}.", duration(expiry.since(now)));
        }
        // The text of a question has a row of its own.
        if let Some((task, _)) = self.task_question() {
            return format!("Task {} {}.", task.id, task.phase.predicate());
        }
        match self.server_question() {
            Some((question, _)) if question.is_pending() && !question.is_ours => {
                "The server waits for your agent to answer.".into()
            }
            Some(_) if call.awaits_answer() => "The server waits for your answer.".into(),
            _ => call.explain(),
        }
    }

    /// What the call does, and the approval, answer or login that it needs.
    fn what_it_waits_for(&mut self) {
        // What is being approved has to be visible beside the key that approves it.
        let is_held = self.call.state() == State::Held;
        if let Some((label, subject)) = &self.details.call_context.subject {
            let cut = subject.floor_char_boundary(MAX_SUBJECT_BYTES);
            let rest = if cut < subject.len() { "… (there is more in the Arguments tab)" } else { "" };
            self.fact(
                label,
                &format!("{}{rest}", &subject[..cut]),
                if is_held { self.theme.held } else { Style::new() },
            );
        } else if is_held && let Some(arguments) = self.prose() {
            self.fact("arguments", arguments, self.theme.held);
        }
        if let Some((_, text)) = self.task_question() {
            self.fact("question", text, self.theme.doubt);
        }
        if let Some((_, text)) = self.server_question() {
            self.fact("question", text, self.theme.doubt);
        }
        if self.call.has_active_run()
            && let Some(page) = self.shared.login_page(&self.call.target.peer)
        {
            self.fact("login", &page.url, self.theme.doubt);
            self.offer(Command::LogIn, "opens or copies that page, and takes the address that it leads to");
        }
    }

    fn next_actions(&mut self) {
        for suggested in suggest_lookup(self.session, self.call).into_iter().chain(next_actions(self.call)) {
            let command = command_for(suggested.action);
            if CallActions::new(&self.shared.sessions, self.call_ref).is_enabled(command) {
                self.offer(command, &suggested.effect);
            }
        }
    }

    /// The requests that may have been retries, each beside the one before it.
    fn links(&mut self) {
        let linked = &self.details.call_context.linked;
        for (position, story) in linked.shown.iter().enumerate() {
            let is_sent = matches!(story.link.other, LinkedRequest::Call(_));
            self.fact(story.label(), &story.text, if is_sent { self.theme.bad } else { self.theme.doubt });
            if let Some(table) = &story.table {
                self.table(table);
            }
            if is_sent && position == 0 {
                self.offer(Command::GoToLinked, "goes to that call");
            }
        }
        if let Some(remainder) = linked.remainder() {
            self.fact("", &remainder, self.theme.muted);
        }
    }

    fn table(&mut self, table: &Table) {
        let indent = if self.width >= INDENTED_TABLE_WIDTH { LABEL + 1 } else { 0 };
        for line in table.lines(self.width - indent) {
            let style = match line.kind {
                LineKind::Titles => self.theme.muted,
                LineKind::Differs => self.theme.doubt,
                LineKind::Equal => Style::new(),
            };
            let mut row = Line::from(vec![Span::raw(" ".repeat(indent)), Span::styled(line.name, style)]);
            for value in line.values {
                row.extend([Span::styled(SEPARATOR, self.theme.border), Span::styled(value, style)]);
            }
            self.lines.push(row);
        }
        if let Some(remainder) = table.remainder() {
            self.fact("", &remainder, self.theme.muted);
        }
    }

    /// Returns whether every artifact is shown in full.
    fn artifacts(&mut self) -> bool {
        let Some(output) = self.task_output() else { return true };
        let is_growing = self.call.state() == State::Running;
        let (lines, is_whole) = artifacts::lines(output, LABEL, self.width, is_growing, self.theme);
        self.lines.extend(lines);
        is_whole
    }

    fn violations_and_files(&mut self) {
        for text in self.call.violations() {
            self.fact("protocol", &format!("{FINDING_MARK} {text}"), self.theme.doubt);
        }
        let files = &self.details.files.descriptions;
        for file in files.iter().take(MAX_FILES) {
            self.fact("file", file, self.theme.accent);
        }
        if files.len() > MAX_FILES {
            self.fact("", &format!("and {}", plural(files.len() - MAX_FILES, "more file")), self.theme.muted);
        }
    }

    /// Returns the scale that the entries were drawn on.
    fn timeline(&mut self) -> Scale {
        let mut entries = timeline_entries(self.call, self.session.now());
        entries.drain(..entries.len().saturating_sub(MAX_ENTRIES));
        let scale = Scale::new(&entries, (self.width / 5).clamp(10, 30));
        if !entries.is_empty() {
            self.gap();
        }
        for entry in &entries {
            let track = scale.track(entry, self.call, self.theme);
            self.with_track(&entry.label, track, &scale, &entry.text, self.theme.severity(entry.severity));
        }
        scale
    }

    fn properties(&mut self, scale: &Scale) {
        let call = self.call;
        for flag in call.flags() {
            self.fact("flag", &format!("⚑ {}: {}", flag.name().replace('_', " "), flag.meaning()), self.theme.bad);
        }
        self.facts(&[StoryField::Notes], self.theme.doubt);
        self.facts(&[StoryField::Key], Style::new());
        if let Some(budget) = call.budget(self.session.now()) {
            let bar = budget_bar(budget, scale.cells, call.is_active(), self.theme).to_vec();
            self.with_track("budget", bar, scale, &budget.describe(), Style::new());
        }
        self.facts(&[StoryField::Origin, StoryField::Client, StoryField::Dialect], Style::new());
        let context = &self.details.call_context;
        for (label, text) in &context.identity {
            self.fact(label, text, Style::new());
        }
        if context.lacks_arguments {
            self.fact("withheld", "record = \"hash\" kept only the size and a hash of its content", Style::new());
        }
    }

    fn task_output(&self) -> Option<&'a TaskOutput> {
        match &self.details.pane {
            Pane::Task(output) => Some(output),
            _ => None,
        }
    }

    /// The text that the pane has read: held arguments, a question, or the start of the answer.
    fn prose(&self) -> Option<&'a str> {
        match &self.details.pane {
            Pane::Prose(text) => text.as_deref(),
            _ => None,
        }
    }

    /// An MCP server's question, and its text.
    fn server_question(&self) -> Option<(&'a Question, &'a str)> {
        let (_, question) = shown_question(self.call)?;
        Some((question, self.prose()?))
    }

    /// The A2A task that waits for an answer, and its question.
    fn task_question(&self) -> Option<(&'a Task, &'a str)> {
        let task = self.call.sent_task()?;
        let text = self.task_output()?.status_text.as_str();
        let is_asking = is_answerable(self.call) && task.cancel.is_none() && !text.is_empty();
        is_asking.then_some((task, text))
    }

    /// The start of the answer, or nothing if other rows have shown all that it holds.
    fn answer_preview(&self) -> &'a str {
        let call = self.call;
        let files = &self.details.files;
        let is_task_handle = call.deferred_task().is_some() && call.runs().min == 0;
        let is_only_files = files.has_no_text && files.descriptions.len() <= MAX_FILES;
        if call.state() == State::Held || self.server_question().is_some() || is_task_handle || is_only_files {
            return "";
        }
        self.prose().unwrap_or_default()
    }

    fn gap(&mut self) {
        self.lines.push(Line::default());
    }

    fn fact(&mut self, label: &str, text: &str, style: Style) {
        self.lines.extend(labelled(column(label, LABEL, self.theme.muted), text, self.width, style));
    }

    fn facts(&mut self, fields: &[StoryField], style: Style) {
        for fact in CallStory::new(self.session, self.call).facts(fields) {
            self.fact(fact.label, &fact.text, style);
        }
    }

    /// A key, and what pressing it would do.
    fn offer(&mut self, command: Command, effect: &str) {
        let key = Span::styled(format!("{:>1$} ", binding(command).keys[0], LABEL), self.theme.accent.bold());
        self.lines.extend(labelled(key, effect, self.width, self.theme.accent));
    }

    /// Like `fact`, with a track between the label and the text.
    fn with_track(&mut self, label: &str, track: Vec<Span<'static>>, scale: &Scale, text: &str, style: Style) {
        let indent = LABEL + 2 + scale.cells;
        let mut line = Line::from(column(label, LABEL, self.theme.muted));
        line.extend(track);
        line.push_span(" ".repeat(indent.saturating_sub(line.width())));
        for row in wrapped(text, self.width.saturating_sub(indent), style) {
            line.push_span(Span::styled(row.to_string(), row.style));
            self.lines.push(line);
            line = Line::from(Span::raw(" ".repeat(indent)));
        }
    }
}

fn command_for(action: NextAction) -> Command {
    match action {
        NextAction::Approve => Command::Approve,
        NextAction::ApproveAlways => Command::Grant,
        NextAction::Deny => Command::Deny,
        NextAction::Verify => Command::Verify,
        NextAction::Resolve => Command::Resolve,
        NextAction::Retry | NextAction::ForceRetry => Command::Retry,
        NextAction::Answer => Command::Answer,
        NextAction::Replay => Command::Replay,
        NextAction::Attach => Command::Attach,
        NextAction::Continue => Command::Resume,
        NextAction::Step => Command::Step,
        NextAction::Cancel | NextAction::CancelSpareTask => Command::Cancel,
    }
}
