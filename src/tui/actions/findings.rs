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
            self.selected().map(|spot| spot.session as usize)
        };
        self.shared.sessions_with_findings(selected)
    }

    pub fn show_findings(&mut self) {
        if self.refuses_in_past() {
            return;
        }
        let tell = |session: &Session| {
            let findings = session.state.findings.iter();
            let findings = findings.map(|text| Line { tone: Severity::Doubt, text: format!("{FINDING_MARK} {text}") });
            let heading = Line { tone: Severity::Plain, text: format!("In session {}:", session.id()) };
            Vec::from_iter([heading].into_iter().chain(findings))
        };
        match Vec::from_iter(self.sessions_with_findings().flat_map(tell)) {
            lines if lines.is_empty() => self.show_toast(
                format!("No session in sight has a finding. A call that has one is marked {FINDING_MARK}."),
                Severity::Plain,
            ),
            lines => self.overlays.push(Overlay::Report(Report::new("Protocol findings".into(), lines))),
        }
    }
}
