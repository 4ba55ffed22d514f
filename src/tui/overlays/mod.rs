//! The overlays, which lie on top of a view and take the keyboard from it.

pub mod draw;
pub mod form;
pub mod picker;
pub mod places;
pub mod prompt;
pub mod report;

use super::effect::Effect;
use super::keymap::Motion;
use super::widgets::cursor::Cursor;
use super::widgets::document::Document;
use super::widgets::input::Input;
use form::Form;
use picker::Picker;
use places::PlaceList;
use prompt::{Prompt, PromptKind};
use report::Report;

pub enum Overlay {
    Help(Cursor),
    /// A question that one key answers. No other key does more than close it.
    Dialog(Dialog),
    Prompt(Prompt),
    Picker(Picker),
    Form(Box<Form>),
    Report(Report),
    Places(Box<PlaceList>),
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
    /// The dialog shows only the first key.
    pub keys: &'static [&'static str],
    pub label: &'static str,
    pub is_dangerous: bool,
    pub effect: Effect,
}

impl Overlay {
    pub fn notice(title: &str, text: String) -> Overlay {
        Overlay::Dialog(Dialog { title: title.into(), text, options: Vec::new() })
    }

    /// Moves through the overlay's content, if it can scroll.
    pub fn scroll(&mut self, motion: Motion) {
        match self {
            Overlay::Help(cursor) => cursor.scroll(motion),
            Overlay::Report(report) => report.cursor.scroll(motion),
            Overlay::Viewer { document, .. } => document.go(motion),
            Overlay::Picker(picker) => picker.go(motion),
            Overlay::Places(list) => list.go(motion),
            Overlay::Form(form) => form.scroll(motion),
            Overlay::Dialog(_) | Overlay::Prompt(_) => {}
        }
    }

    pub fn prompt(kind: PromptKind, text: &str) -> Overlay {
        Overlay::Prompt(Prompt { kind, input: Input::new(text), problem: None })
    }
}
