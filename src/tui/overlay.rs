//! What can lie on top of a view and take the keyboard from it.

use std::path::PathBuf;

use super::app::Effect;
use super::catalog::fuzzy;
use super::cursor::Cursor;
use super::document::Document;
use super::form::Form;
use super::input::Input;
use super::keymap::Command;
use crate::call::TaskId;
use crate::session::Spot;

pub enum Overlay {
    Help(Cursor),
    /// A question that one key answers. No other key does more than close it.
    Dialog(Dialog),
    Prompt(Prompt),
    Picker(Picker),
    Form(Box<Form>),
    Viewer {
        title: String,
        document: Document,
    },
}

pub struct Dialog {
    pub title: String,
    pub text: String,
    pub answers: Vec<Answer>,
}

pub struct Answer {
    /// The first is the one that is shown.
    pub keys: &'static [&'static str],
    pub label: &'static str,
    pub is_dangerous: bool,
    pub effect: Effect,
}

pub enum Question {
    /// It holds the text to go back to, since the list changes as the user types.
    Filter(String),
    Search(String),
    DenyReason(Spot),
    Connect,
    ConnectAgent,
    /// A message for a task that waits for one, or that has ended.
    Task(Spot, TaskId),
}

pub struct Prompt {
    pub question: Question,
    pub input: Input,
    pub problem: Option<String>,
}

pub enum Choice {
    Command(Command),
    Session(PathBuf),
    Theme(String),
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

impl Overlay {
    pub fn notice(title: &str, text: String) -> Overlay {
        Overlay::Dialog(Dialog { title: title.into(), text, answers: Vec::new() })
    }

    pub fn prompt(question: Question, text: &str) -> Overlay {
        Overlay::Prompt(Prompt { question, input: Input::new(text), problem: None })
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
    }

    pub fn chosen(mut self) -> Option<Choice> {
        let at = *self.matching.get(self.cursor.at)?;
        Some(self.entries.swap_remove(at).2)
    }
}
