//! What can lie on top of a view and take the keyboard from it.

pub mod draw;
pub mod form;
pub mod picker;
pub mod prompt;
pub mod report;

use super::effect::Effect;
use super::widgets::cursor::Cursor;
use super::widgets::document::Document;
use super::widgets::input::Input;
use form::Form;
use picker::Picker;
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

impl Overlay {
    pub fn notice(title: &str, text: String) -> Overlay {
        Overlay::Dialog(Dialog { title: title.into(), text, options: Vec::new() })
    }

    pub fn prompt(question: PromptKind, text: &str) -> Overlay {
        Overlay::Prompt(Prompt { kind: question, input: Input::new(text), problem: None })
    }
}
