//! Offers a verify rule for a write in doubt that has none.

use crate::session::{CallLocator, CallRef, Severity};
use crate::tui::call_actions::CallActions;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::overlays::{Dialog, DialogOption};
use crate::tui::sessions::OpenSessions;

/// A dialog whose `text` says why a call could not be verified, with an option to copy the suggested rule.
pub fn offer(locator: &CallLocator, text: String, sessions: &OpenSessions) -> Dialog {
    let copy =
        |rule| DialogOption { keys: &["y"], label: "copy the rule", is_dangerous: false, effect: Effect::Copy(rule) };
    let options = Vec::from_iter(suggested_rule(sessions.locate(locator), sessions).map(copy));
    Dialog { title: "Nothing to verify with".into(), text, options }
}

pub fn copy(selected: Option<CallRef>, sessions: &OpenSessions, feedback: &mut Feedback) {
    match suggested_rule(selected, sessions) {
        Some(rule) => feedback.copy(rule),
        None => feedback.show_toast("Select a write in doubt that has no verify rule.", Severity::Plain),
    }
}

fn suggested_rule(call_ref: Option<CallRef>, sessions: &OpenSessions) -> Option<String> {
    CallActions::new(sessions, call_ref?).suggested_rule()
}
