//! Offers a verify rule for a write in doubt that has none.

use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};

impl App<'_> {
    fn suggested_rule(&self, spot: Option<CallRef>) -> Option<String> {
        let (session, call) = self.get(spot?);
        Some(session.verify_suggestion(call)?.config)
    }

    /// Shows why a call could not be verified, and offers the rule that is named there.
    pub fn offer_rule(&mut self, spot: Option<CallRef>, text: String) {
        let copy = |rule| DialogOption {
            keys: &["y"],
            label: "copy the rule",
            is_dangerous: false,
            effect: Effect::Copy(rule),
        };
        let answers = Vec::from_iter(self.suggested_rule(spot).map(copy));
        self.overlays.push(Overlay::Dialog(Dialog { title: "Nothing to verify with".into(), text, options: answers }));
    }

    pub fn copy_rule(&mut self) {
        match self.suggested_rule(self.selected()) {
            Some(rule) => self.copy(rule),
            None => self.show_toast("Select a write in doubt that has no verify rule.", Severity::Plain),
        }
    }
}
