//! Cancels several calls at once: every orphan, or a call's subtree.

use crate::session::{CallRef, Severity};
use crate::tui::call_actions::CallActions;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::overlays::{Dialog, DialogOption};
use crate::tui::sessions::OpenSessions;
use crate::tui::views::call_list::CallList;
use crate::tui::worker::request::Request;
use crate::util::text::{plural, truncate};

/// How many calls the dialog names.
const MAX_NAMED: usize = 6;

/// `queue` lists the calls that wait for the operator.
pub fn cancel_orphans(queue: &CallList, sessions: &OpenSessions, feedback: &mut Feedback) {
    let waiting = queue.rows.iter().map(|row| row.call_ref);
    let orphans: Vec<CallRef> = waiting.filter(|call_ref| sessions.is_orphan(*call_ref)).collect();
    if orphans.is_empty() {
        feedback.show_toast("There are no orphans.", Severity::Plain);
    } else {
        feedback.open_dialog(confirm_cancel(&orphans, "orphan", sessions));
    }
}

/// The dialog cancels exactly these calls, and none that appear while it is open.
pub fn confirm_cancel(call_refs: &[CallRef], noun: &str, sessions: &OpenSessions) -> Dialog {
    let calls = || call_refs.iter().map(|call_ref| CallActions::new(sessions, *call_ref));
    let name = |actions: CallActions<'_>| truncate(&format!("• {} {}", actions.call.target.peer, actions.label()), 66);
    let mut lines: Vec<String> = calls().take(MAX_NAMED).map(name).collect();
    if call_refs.len() > MAX_NAMED {
        lines.push(format!("  and {} more", call_refs.len() - MAX_NAMED));
    }
    let locators = calls().map(|actions| actions.session.locator(actions.call));
    let effect = Effect::Request(Request::CancelAll(locators.collect()));
    Dialog {
        title: format!("Cancel {}?", plural(call_refs.len(), noun)),
        text: lines.join("\n") + "\n\nA peer may refuse, and cancelling undoes nothing.",
        options: vec![DialogOption { keys: &["y"], label: "ask each peer to cancel", is_dangerous: true, effect }],
    }
}
