//! How peers have broken their protocols, apart from what a call says of its own answer.

use crate::replay::comparison::Line;
use crate::session::{Session, Severity};
use crate::tui::app::App;
use crate::tui::keymap::ViewId;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::report::Report;
use crate::tui::widgets::call_state::FINDING_MARK;

impl App<'_> {
    /// The sessions whose findings are shown in the current view.
    pub fn sessions_with_findings(&self) -> impl Iterator<Item = &Session> {
        let selected = if self.view == ViewId::Wire {
            Some(self.views.wire.session)
        } else {
            self.selected().map(|call_ref| call_ref.session as usize)
        };
        self.shared.sessions_with_findings(selected)
    }

    pub fn show_findings(&mut self) {
        if self.refuses_in_past() {
            return;
        }
        let mut lines = Vec::new();
        for session in self.sessions_with_findings() {
            lines.push(Line { tone: Severity::Plain, text: format!("In session {}:", session.id()) });
            for finding in &session.state.findings {
                lines.push(Line { tone: Severity::Doubt, text: format!("{FINDING_MARK} {finding}") });
            }
        }
        if lines.is_empty() {
            let text = format!("No session in sight has a finding. A call that has one is marked {FINDING_MARK}.");
            self.show_toast(text, Severity::Plain);
        } else {
            self.overlays.push(Overlay::Report(Report::new("Protocol findings".into(), lines)));
        }
    }
}
