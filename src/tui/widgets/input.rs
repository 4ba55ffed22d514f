//! One line of text that the user edits.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui_textarea::{CursorMove, TextArea};

use crate::tui::keymap::key_name;

/// The text keeps its control characters, which are escaped only for drawing.
#[derive(Clone, Default)]
pub struct Input(TextArea<'static>);

impl Input {
    pub fn new(text: &str) -> Input {
        let mut area = TextArea::from(text.split('\n'));
        area.move_cursor(CursorMove::Bottom);
        area.move_cursor(CursorMove::End);
        Input(area)
    }

    pub fn text(&self) -> String {
        self.0.lines().join("\n")
    }

    pub fn before_cursor(&self) -> String {
        let cursor = self.0.cursor();
        let lines = self.0.lines();
        let whole = lines[..cursor.0].iter().map(|line| format!("{line}\n"));
        whole.chain([lines[cursor.0].chars().take(cursor.1).collect()]).collect()
    }

    /// Returns whether the text changed.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        match (key.code, key_name(key).as_str()) {
            (KeyCode::Enter | KeyCode::Tab, _) => false,
            (_, "ctrl-u") => self.0.delete_line_by_head(),
            _ => self.0.input(key),
        }
    }

    pub fn paste(&mut self, text: &str) {
        self.0.insert_str(text.replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\n'));
    }
}
