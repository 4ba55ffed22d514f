//! How peers have broken their protocols, apart from what a call says of its own answer.

use super::app::{App, View};
use super::overlay::{Overlay, Report};
use crate::replay::comparison::Line;
use crate::session::{Session, Tone};

/// What marks a finding, wherever one is shown.
pub const MARK: &str = "§";

impl App<'_> {
    /// The sessions in sight that have findings: the live ones, the picked one and the selected call's, or
    /// else every file. Findings have no time, so the past shows none.
    pub fn faulted_sessions(&self) -> impl Iterator<Item = &Session> {
        let shown = self.selected().map(|spot| spot.session as usize);
        let shown = shown.or((self.view == View::Wire).then_some(self.wire.session));
        let timeline = &self.library.timeline;
        let is_in_sight = move |(number, session): &(usize, &Session)| {
            !self.is_live || session.is_live || [shown, timeline.focus].contains(&Some(*number))
        };
        let sessions = timeline.sessions.iter().enumerate().filter(is_in_sight).map(|(_, session)| session);
        sessions.filter(|session| !session.fold.findings.is_empty() && !self.is_past())
    }

    pub fn show_findings(&mut self) {
        if self.refuses_in_past() {
            return;
        }
        let tell = |session: &Session| {
            let findings = session.fold.findings.iter();
            let findings = findings.map(|text| Line { tone: Tone::Doubt, text: format!("{MARK} {text}") });
            let heading = Line { tone: Tone::Plain, text: format!("In session {}:", session.id()) };
            Vec::from_iter([heading].into_iter().chain(findings))
        };
        match Vec::from_iter(self.faulted_sessions().flat_map(tell)) {
            lines if lines.is_empty() => self
                .say(format!("No session in sight has a finding. A call that has one is marked {MARK}."), Tone::Plain),
            lines => self.overlays.push(Overlay::Report(Report::new("Protocol findings".into(), lines))),
        }
    }
}
