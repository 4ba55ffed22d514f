//! What can lie on top of a view and take the keyboard from it.

pub mod draw;
pub mod form;

use std::path::PathBuf;

use super::actions::debugger::DebugTarget;
use super::app::Effect;
use super::keymap::{Command, DebugCommand};
use super::views::agent::ConversationRef;
use super::views::catalog::fuzzy;
use super::widgets::cursor::Cursor;
use super::widgets::document::Document;
use super::widgets::input::Input;
use super::worker::harness::ConversationStart;
use crate::config::project::ProjectFile;
use crate::engine::{PausePoint, TaskId};
use crate::replay::comparison::Line;
use crate::replay::export::Format;
use crate::session::CallRef;
use crate::util::text::truncate;
use form::Form;

pub enum Overlay {
    Help(Cursor),
    /// A question that one key answers. No other key does more than close it.
    Dialog(Dialog),
    Prompt(Prompt),
    Picker(Picker),
    Form(Box<Form>),
    Report(Report),
    Viewer {
        title: String,
        document: Document,
    },
}

pub struct Dialog {
    pub title: String,
    pub text: String,
    pub options: Vec<DialogOption>,
}

pub struct DialogOption {
    /// The first is the one that is shown.
    pub keys: &'static [&'static str],
    pub label: &'static str,
    pub is_dangerous: bool,
    pub effect: Effect,
}

pub enum PromptKind {
    /// It holds the text to go back to, since the list changes as the user types.
    Filter(String),
    Search(String),
    DenyReason(CallRef),
    Connect,
    ConnectAgent,
    /// A message for a task that waits for one, or that has ended.
    Task(CallRef, TaskId),
    ExportTo(PathBuf, Format),
    /// The live peer for a recording, and the recorded peer whose reads it is to get.
    ReplayAgainst(PathBuf, Option<String>),
    PruneAge,
    Breakpoints(DebugTarget, PausePoint),
    Faults(DebugTarget),
    Playbook,
    Prompt(ConversationStart),
}

pub struct Prompt {
    pub kind: PromptKind,
    pub input: Input,
    pub problem: Option<String>,
}

pub enum Choice {
    Command(Command),
    Session(PathBuf),
    /// Two sessions to compare.
    Compare(usize, usize),
    Theme(String),
    Debug(DebugCommand, DebugTarget),
    Conversation(ConversationRef),
}

pub struct Picker {
    pub title: &'static str,
    pub input: Input,
    /// For each choice: its label, and a remark to the right of it.
    pub entries: Vec<(String, String, Choice)>,
    /// The entries that match the input, the best first.
    pub matching: Vec<usize>,
    pub cursor: Cursor,
}

/// What a command on a whole recording has found.
pub struct Report {
    pub title: String,
    pub cursor: Cursor,
    /// The project's file that it shows, if the user can trust it from here.
    pub to_trust: Option<ProjectFile>,
    lines: Vec<Line>,
    /// The lines, as they were wrapped to this width.
    rows: (usize, Vec<Line>),
}

impl Report {
    pub const MAX_COLUMNS: usize = 2_000;

    pub fn new(title: String, lines: Vec<Line>) -> Report {
        let lines = lines.into_iter().map(|line| Line { text: truncate(&line.text, Report::MAX_COLUMNS), ..line });
        Report { title, cursor: Cursor::default(), to_trust: None, lines: lines.collect(), rows: (0, Vec::new()) }
    }

    pub fn text(&self) -> String {
        Vec::from_iter(self.lines.iter().map(|line| line.text.as_str())).join("\n")
    }

    pub fn rows(&mut self, width: usize) -> &[Line] {
        if self.rows.0 != width {
            let wrap = |line: &Line| {
                let rows = textwrap::wrap(&line.text, textwrap::Options::new(width.max(8)).subsequent_indent("    "));
                Vec::from_iter(rows.into_iter().map(|row| Line { text: row.into_owned(), tone: line.tone }))
            };
            self.rows = (width, self.lines.iter().flat_map(wrap).collect());
        }
        &self.rows.1
    }
}

impl Overlay {
    pub fn notice(title: &str, text: String) -> Overlay {
        Overlay::Dialog(Dialog { title: title.into(), text, options: Vec::new() })
    }

    pub fn prompt(question: PromptKind, text: &str) -> Overlay {
        Overlay::Prompt(Prompt { kind: question, input: Input::new(text), problem: None })
    }
}

impl Picker {
    pub fn new(title: &'static str, entries: impl Iterator<Item = (String, String, Choice)>) -> Picker {
        let entries: Vec<(String, String, Choice)> = entries.collect();
        Picker {
            title,
            input: Input::default(),
            matching: (0..entries.len()).collect(),
            entries,
            cursor: Cursor::default(),
        }
    }

    pub fn search(&mut self) {
        let labels: Vec<String> = self.entries.iter().map(|(label, ..)| label.clone()).collect();
        (self.matching, self.cursor.at) = (fuzzy(&self.input.text(), &labels), 0);
        // A name that is being typed out goes before anything that only has those letters.
        let typed = self.input.text();
        self.matching.sort_by_key(|at| !labels[*at].starts_with(typed.trim()));
    }

    pub fn chosen(mut self) -> Option<Choice> {
        let at = *self.matching.get(self.cursor.at)?;
        Some(self.entries.swap_remove(at).2)
    }
}
