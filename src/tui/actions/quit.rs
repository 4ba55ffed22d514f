//! Quits, and asks first if calls are in flight.

use crate::engine::Call;
use crate::engine::actions::is_answerable;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::overlays::{Dialog, DialogOption};
use crate::tui::sessions::OpenSessions;
use crate::tui::views::call_list::CallList;
use crate::util::text::plural;

/// `queue` lists the calls that wait for the operator.
pub fn quit(sessions: &OpenSessions, queue: &CallList, feedback: &mut Feedback) {
    let quit = DialogOption { keys: &["y", "q", "ctrl-c"], label: "quit", is_dangerous: true, effect: Effect::Quit };
    match sessions.in_flight().count() {
        0 => feedback.effects.push(Effect::Quit),
        count => feedback.open_dialog(Dialog {
            title: format!("Quit with {} in flight?", plural(count, "call")),
            text: warning(sessions, queue),
            options: vec![quit],
        }),
    }
}

/// Describes the effect of quitting on the calls in flight, and on the tasks that wait.
fn warning(sessions: &OpenSessions, queue: &CallList) -> String {
    let (sends, calls): (Vec<&Call>, Vec<&Call>) = sessions.in_flight().partition(|call| call.has_tasks());
    let is_ours = |call: &&Call| call.engine_run.as_ref().is_some_and(|run| run.goal.may_send());
    let mut waiting = queue.rows.iter().map(|row| sessions.timeline.get(row.call_ref).1);
    let is_asking = waiting.any(|call| call.is_send() && is_answerable(call));
    let mut paragraphs = Vec::new();
    if !calls.is_empty() {
        paragraphs.push(
            "Quitting cancels what is in flight. A write that was already sent may still run, and will be in doubt.",
        );
    }
    if sends.iter().any(is_ours) {
        paragraphs.push(
            "Each task that was sent from here is cancelled, which undoes nothing. One whose peer does not \
             confirm that is listed as an orphan at the next start.",
        );
    }
    if !sends.iter().all(is_ours) {
        paragraphs.push("A task that you are only attached to goes on, and is listed as an orphan.");
    }
    if is_asking {
        paragraphs.push("A task that waits for your answer goes on waiting.");
    }
    paragraphs.join("\n\n")
}
