//! The keys of dialogs, and of the overlays that are only read: the help, reports and the viewer.

use crossterm::event::KeyEvent;

use super::trust;
use crate::config::ConfigLoader;
use crate::runtime::Action;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{self, Command, KeyContext};
use crate::tui::overlays::report::Report;
use crate::tui::overlays::{Dialog, Overlay};
use crate::tui::widgets::cursor::Fold;
use crate::tui::worker::request::Request;

/// Returns the dialog if it stays open.
pub fn press(mut dialog: Dialog, key: KeyEvent, feedback: &mut Feedback) -> Option<Dialog> {
    let key = keymap::key_name(key);
    let Some(at) = dialog.options.iter().position(|option| option.keys.contains(&key.as_str())) else {
        // A notice can arrive in the middle of typing. If any key closed it, it would go unread.
        let is_closed = ["esc", "ctrl-c", "q", "n", "enter"].contains(&key.as_str());
        return (!is_closed).then_some(dialog);
    };
    match dialog.options.swap_remove(at).effect {
        Effect::Copy(text) => feedback.copy(text),
        effect => {
            let settles_call = matches!(
                effect,
                Effect::Request(Request::Act { action: Action::Resolve { .. }, .. } | Request::Lookup(..))
            );
            feedback.effects.push(effect);
            // If a form or a lookup's result opened this dialog, that has now been acted on.
            feedback.overlays.pop_if(|beneath| {
                matches!(beneath, Overlay::Form(_)) || (settles_call && matches!(beneath, Overlay::Places(_)))
            });
        }
    }
    None
}

/// Returns the overlay if it stays open.
pub fn press_in_reader(
    mut overlay: Overlay,
    key: KeyEvent,
    loader: &ConfigLoader,
    feedback: &mut Feedback,
) -> Option<Overlay> {
    let Some(command) = keymap::command(key, KeyContext::Main) else { return Some(overlay) };
    match (&mut overlay, command) {
        (_, Command::Back | Command::Quit | Command::Help) => return None,
        (reader, Command::Go(motion)) => reader.scroll(motion),
        (Overlay::Report(Report { to_trust: Some(file), .. }), Command::Approve) => {
            trust::accept(loader, file, feedback);
            return None;
        }
        (Overlay::Report(report), Command::Copy) => feedback.copy(report.text()),
        (Overlay::Viewer { document, .. }, Command::Fold) => document.set_fold(Fold::Closed),
        (Overlay::Viewer { document, .. }, Command::Unfold) => document.set_fold(Fold::Open),
        (Overlay::Viewer { document, .. }, Command::Copy) => feedback.copy(document.selection()),
        (Overlay::Viewer { document, .. }, Command::Open) => {
            if let Some(document) = document.open() {
                feedback.open(Overlay::Viewer { title: "String".into(), document });
            }
        }
        _ => {}
    }
    Some(overlay)
}
