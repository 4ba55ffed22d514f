//! What a call's story needs from the recording besides its answer: who sent it, and what to do about a doubt.

use crate::engine::{Call, State};
use crate::journal;
use crate::session::{CallRef, Session, Severity, VerifySuggestion};
use crate::tui::app::{App, Effect};
use crate::tui::overlays::{Dialog, DialogOption, Overlay};

#[derive(Default)]
pub struct CallContext {
    /// In whose name it was sent, as labels and text that is not yet safe to draw.
    pub identity: Vec<(&'static str, String)>,
    pub suggestion: Option<VerifySuggestion>,
    pub lacks_arguments: bool,
}

impl CallContext {
    pub fn of(session: &Session, call: &Call) -> Result<CallContext, journal::Error> {
        Ok(CallContext {
            identity: session.identity_lines(call)?,
            suggestion: (call.state() == State::InDoubt).then(|| session.verify_suggestion(call)).flatten(),
            lacks_arguments: session.lacks_arguments(call)?,
        })
    }
}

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
