//! The results of a command: overlays and toasts for the user, and effects for the event loop.

use std::time::{Duration, Instant};

use super::effect::Effect;
use super::keymap::{Command, Travel, binding};
use super::overlays::form::Form;
use super::overlays::picker::Picker;
use super::overlays::prompt::PromptKind;
use super::overlays::{Dialog, Overlay};
use super::shared::Shared;
use super::worker::request::Request;
use crate::session::Severity;
use crate::util::text::size;

const TOAST_TIME: Duration = Duration::from_secs(4);
/// Terminals drop a longer clipboard request, or stall on it.
const MAX_COPY_BYTES: usize = 1 << 20;

/// A one-line message that replaces the hint bar for a few seconds.
pub struct Toast {
    pub text: String,
    pub severity: Severity,
    expires_at: Instant,
}

#[derive(Default)]
pub struct Feedback {
    /// The last overlay is on top, and has the keyboard.
    pub overlays: Vec<Overlay>,
    pub toast: Option<Toast>,
    pub effects: Vec<Effect>,
}

impl Feedback {
    pub fn show_toast(&mut self, text: impl Into<String>, severity: Severity) {
        self.toast = Some(Toast { text: text.into(), severity, expires_at: Instant::now() + TOAST_TIME });
    }

    /// Returns whether a toast was removed.
    pub fn expire_toast(&mut self) -> bool {
        self.toast.take_if(|toast| toast.expires_at <= Instant::now()).is_some()
    }

    pub fn open(&mut self, overlay: Overlay) {
        self.overlays.push(overlay);
    }

    pub fn open_notice(&mut self, title: &str, text: impl std::fmt::Display) {
        self.open(Overlay::notice(title, text.to_string()));
    }

    pub fn open_dialog(&mut self, dialog: Dialog) {
        self.open(Overlay::Dialog(dialog));
    }

    pub fn open_prompt(&mut self, kind: PromptKind, text: &str) {
        self.open(Overlay::prompt(kind, text));
    }

    pub fn open_picker(&mut self, picker: Picker) {
        self.open(Overlay::Picker(picker));
    }

    pub fn open_form(&mut self, form: Form) {
        self.open(Overlay::Form(Box::new(form)));
    }

    pub fn request(&mut self, request: Request) {
        self.effects.push(Effect::Request(request));
    }

    pub fn copy(&mut self, text: String) {
        let bytes = size(text.len() as u64);
        if text.len() > MAX_COPY_BYTES {
            self.show_toast(
                format!("{bytes} is over the clipboard's limit of 1 MiB; use `indoubt show --json`."),
                Severity::Bad,
            );
            return;
        }
        self.show_toast(format!("Copied {bytes}."), Severity::Plain);
        self.effects.push(Effect::Copy(text));
    }

    /// Returns whether the past is shown, and if so tells the user that the command was refused. A call's state in the
    /// past may not be its state now.
    pub fn refuses_in_past(&mut self, shared: &Shared<'_>) -> bool {
        if shared.is_past() {
            let key = binding(Command::Travel(Travel::End)).keys[0];
            self.show_toast(
                format!("This is the past, so nothing was done. Press {key} for the present."),
                Severity::Doubt,
            );
        }
        shared.is_past()
    }
}
