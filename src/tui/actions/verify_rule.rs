//! Offers a verify rule for a write in doubt that has none.

use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};

impl App<'_> {
    /// Shows why a call could not be verified, and offers the rule that is named there.
    pub fn offer_rule(&mut self, call_ref: Option<CallRef>, text: String) {
        let copy = |rule| DialogOption {
            keys: &["y"],
            label: "copy the rule",
            is_dangerous: false,
            effect: Effect::Copy(rule),
        };
        let options = Vec::from_iter(call_ref.and_then(|call_ref| self.actions(call_ref).suggested_rule()).map(copy));
        self.overlays.push(Overlay::Dialog(Dialog { title: "Nothing to verify with".into(), text, options }));
    }

    pub fn copy_rule(&mut self) {
        match self.selected().and_then(|call_ref| self.actions(call_ref).suggested_rule()) {
            Some(rule) => self.copy(rule),
            None => self.show_toast("Select a write in doubt that has no verify rule.", Severity::Plain),
        }
    }
}
