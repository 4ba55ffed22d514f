//! Saves and opens the files in a result: an A2A peer's artifacts, and an MCP server's images, sounds and resources.

use std::path::Path;

use crate::platform::desktop;
use crate::session::{CallRef, SavedArtifact, Severity, save_artifacts};
use crate::tui::feedback::Feedback;
use crate::tui::sessions::OpenSessions;
use crate::util::text::plural;

pub fn save(call_ref: CallRef, directory: &Path, sessions: &OpenSessions, feedback: &mut Feedback) {
    let Some(saved) = write(call_ref, directory, sessions, feedback) else { return };
    let is_partial = sessions.timeline.get(call_ref).1.sent_task().is_some_and(|task| task.phase.is_open());
    let remark = if is_partial { ", as far as it has come" } else { "" };
    let describe = |saved: &SavedArtifact| match saved {
        SavedArtifact::File(path) => format!("Saved {}{remark}.", path.display()),
        SavedArtifact::Link(link) => format!("Not fetched: {link}"),
    };
    match &saved[..] {
        [only @ SavedArtifact::File(_)] => feedback.show_toast(describe(only), Severity::Good),
        all => feedback.open_notice("Files", all.iter().map(describe).collect::<Vec<_>>().join("\n")),
    }
}

/// Saves a call's files in indoubt's own directory, and opens them on the desktop.
pub fn open(call_ref: CallRef, sessions: &OpenSessions, feedback: &mut Feedback) {
    let directory = sessions.store.viewing_directory(sessions.timeline.get(call_ref).1.id);
    let Some(saved) = write(call_ref, &directory, sessions, feedback) else { return };
    let problem = |(index, saved): (usize, &SavedArtifact)| match saved {
        SavedArtifact::Link(link) => Some(format!("Not fetched: {link}")),
        SavedArtifact::File(path) if index >= desktop::MAX_OPENED => Some(format!("Only saved: {}", path.display())),
        SavedArtifact::File(path) => {
            desktop::open_file(path).err().map(|why| format!("Saved {}, but {why}.", path.display()))
        }
    };
    let problems: Vec<String> = saved.iter().enumerate().filter_map(problem).collect();
    if problems.is_empty() {
        feedback.show_toast(format!("Opening {}.", plural(saved.len(), "file")), Severity::Good);
    } else {
        feedback.open_notice("Not opened", problems.join("\n"));
    }
}

/// Returns `None` if nothing was written, after showing the reason.
fn write(
    call_ref: CallRef,
    directory: &Path,
    sessions: &OpenSessions,
    feedback: &mut Feedback,
) -> Option<Vec<SavedArtifact>> {
    let (session, call) = sessions.timeline.get(call_ref);
    match save_artifacts(session, call, directory) {
        Ok(saved) if saved.is_empty() => feedback.show_toast("It has no artifacts or other files.", Severity::Plain),
        Ok(saved) => return Some(saved),
        Err(problem) => feedback.open_notice("Saving failed", problem),
    }
    None
}
