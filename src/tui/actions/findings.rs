//! Shows the protocol violations that are not in any call's own answer.

use crate::replay::comparison::Line;
use crate::session::{Session, Severity};
use crate::tui::feedback::Feedback;
use crate::tui::keymap::ViewId;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::report::Report;
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::widgets::call_state::FINDING_MARK;

/// The sessions whose findings are shown in the current view.
pub fn visible_sessions<'a>(shared: &'a Shared<'_>, panes: &Panes) -> impl Iterator<Item = &'a Session> {
    let selected = if panes.view == ViewId::Wire {
        Some(panes.views.wire.session)
    } else {
        panes.selected(shared).map(|call_ref| call_ref.session as usize)
    };
    shared.sessions_with_findings(selected)
}

pub fn show(shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    if feedback.refuses_in_past(shared) {
        return;
    }
    let mut lines = Vec::new();
    for session in visible_sessions(shared, panes) {
        lines.push(Line { tone: Severity::Plain, text: format!("In session {}:", session.id()) });
        for finding in &session.state.findings {
            lines.push(Line { tone: Severity::Doubt, text: format!("{FINDING_MARK} {finding}") });
        }
    }
    if lines.is_empty() {
        let text = format!("No session in sight has a finding. A call that has one is marked {FINDING_MARK}.");
        feedback.show_toast(text, Severity::Plain);
    } else {
        feedback.open(Overlay::Report(Report::new("Protocol findings".into(), lines)));
    }
}
