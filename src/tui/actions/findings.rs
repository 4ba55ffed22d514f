//! How peers have broken their protocols, apart from what a call says of its own answer.

use crate::replay::comparison::Line;
use crate::session::{Session, Severity};
use crate::tui::app::{App, ViewId};
use crate::tui::overlays::{Overlay, Report};

/// What marks a finding, wherever one is shown.
pub const MARK: &str = "§";

impl App<'_> {
    /// The sessions in sight that have findings: the live ones, the picked one and the selected call's, or
    /// else every file. Findings have no time, so the past shows none.
    pub fn sessions_with_findings(&self) -> impl Iterator<Item = &Session> {
        let shown = self.selected().map(|spot| spot.session as usize);
        let shown = shown.or((self.view == ViewId::Wire).then_some(self.wire.session));
        let timeline = &self.sessions.timeline;
        let is_in_sight = move |(number, session): &(usize, &Session)| {
            !self.is_live || session.is_live || [shown, timeline.focus].contains(&Some(*number))
        };
        let sessions = timeline.sessions.iter().enumerate().filter(is_in_sight).map(|(_, session)| session);
        sessions.filter(|session| !session.state.findings.is_empty() && !self.is_past())
    }

    pub fn show_findings(&mut self) {
        if self.refuses_in_past() {
            return;
        }
        let tell = |session: &Session| {
            let findings = session.state.findings.iter();
            let findings = findings.map(|text| Line { tone: Severity::Doubt, text: format!("{MARK} {text}") });
            let heading = Line { tone: Severity::Plain, text: format!("In session {}:", session.id()) };
            Vec::from_iter([heading].into_iter().chain(findings))
        };
        match Vec::from_iter(self.sessions_with_findings().flat_map(tell)) {
            lines if lines.is_empty() => self.show_toast(
                format!("No session in sight has a finding. A call that has one is marked {MARK}."),
                Severity::Plain,
            ),
            lines => self.overlays.push(Overlay::Report(Report::new("Protocol findings".into(), lines))),
        }
    }
}
