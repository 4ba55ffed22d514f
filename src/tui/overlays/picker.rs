//! A list of choices with a fuzzy search.

use std::path::PathBuf;

use crossterm::event::KeyEvent;

use super::prompt::DebugTarget;
use crate::lookup::Read;
use crate::session::CallLocator;
use crate::tui::keymap::{self, BINDINGS, Binding, Command, DebugCommand, Group, Motion};
use crate::tui::sessions::ConversationRef;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::fuzzy::fuzzy;
use crate::tui::widgets::input::Input;

pub enum Choice {
    Command(Command),
    Session(PathBuf),
    AgentSession(PathBuf),
    /// Two sessions to compare.
    Compare(usize, usize),
    Theme(String),
    Debug(DebugCommand, DebugTarget),
    Conversation(ConversationRef),
    /// The open session of a coding agent.
    Transcript(usize),
    /// A read that may show a call's effect.
    Read(CallLocator, Box<Read>),
}

pub struct Picker {
    pub title: String,
    pub input: Input,
    /// For each choice: its label, and a remark to the right of it.
    pub entries: Vec<(String, String, Choice)>,
    /// The entries that match the input, the best first.
    pub matching: Vec<usize>,
    pub cursor: Cursor,
}

/// A picker after a key.
pub enum PickerState {
    Open(Box<Picker>),
    Chosen(Choice),
    Closed,
}

impl Picker {
    pub fn new(title: impl Into<String>, entries: impl Iterator<Item = (String, String, Choice)>) -> Picker {
        let entries: Vec<(String, String, Choice)> = entries.collect();
        Picker {
            title: title.into(),
            input: Input::default(),
            matching: (0..entries.len()).collect(),
            entries,
            cursor: Cursor::default(),
        }
    }

    /// The command palette.
    pub fn of_commands() -> Picker {
        let is_listed = |binding: &&Binding| {
            !matches!(binding.group, Group::Form | Group::Move) && binding.command != Command::Palette
        };
        let entries = BINDINGS.iter().filter(is_listed).map(|binding| {
            let key = binding.keys.first().copied().unwrap_or_default();
            (format!("{:<15} {}", binding.name, binding.help), key.to_owned(), Choice::Command(binding.command))
        });
        Picker::new("Commands", entries)
    }

    pub fn press(mut self, key: KeyEvent) -> PickerState {
        match keymap::key_name(key).as_str() {
            "esc" | "ctrl-c" => return PickerState::Closed,
            "enter" => return self.chosen().map_or(PickerState::Closed, PickerState::Chosen),
            "up" | "ctrl-p" | "shift-tab" => self.go(Motion::Up),
            "down" | "ctrl-n" | "tab" => self.go(Motion::Down),
            "pgup" => self.go(Motion::PageUp),
            "pgdn" => self.go(Motion::PageDown),
            _ => {
                if self.input.press(key) {
                    self.search();
                }
            }
        }
        PickerState::Open(Box::new(self))
    }

    pub fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.matching.len());
    }

    pub fn search(&mut self) {
        let labels: Vec<String> = self.entries.iter().map(|(label, ..)| label.clone()).collect();
        self.matching = fuzzy(&self.input.text(), &labels);
        self.cursor.at = 0;
        // A label that starts with the input goes before a label that only matches it fuzzily.
        let typed = self.input.text();
        self.matching.sort_by_key(|at| !labels[*at].starts_with(typed.trim()));
    }

    pub fn chosen(mut self) -> Option<Choice> {
        let at = *self.matching.get(self.cursor.at)?;
        Some(self.entries.swap_remove(at).2)
    }
}
