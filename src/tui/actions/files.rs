//! Saves and opens the files in a result: an A2A peer's artifacts, and an MCP server's images, sounds and resources.

use std::path::Path;

use crate::platform::desktop;
use crate::session::{CallRef, SavedArtifact, Severity, save_artifacts};
use crate::tui::app::App;
use crate::tui::overlays::Overlay;
use crate::util::text::plural;

impl App<'_> {
    pub fn save(&mut self, call_ref: CallRef, directory: &Path) {
        let Some(saved) = self.write_files(call_ref, directory) else { return };
        let is_partial = self.get(call_ref).1.sent_task().is_some_and(|task| task.phase.is_open());
        let remark = if is_partial { ", as far as it has come" } else { "" };
        let describe = |saved: &SavedArtifact| match saved {
            SavedArtifact::File(path) => format!("Saved {}{remark}.", path.display()),
            SavedArtifact::Link(link) => format!("Not fetched: {link}"),
        };
        match &saved[..] {
            [only @ SavedArtifact::File(_)] => self.show_toast(describe(only), Severity::Good),
            all => self.overlays.push(Overlay::notice("Files", Vec::from_iter(all.iter().map(describe)).join("\n"))),
        }
    }

    /// Saves a call's files in indoubt's own directory, and opens them on the desktop.
    pub fn open_files(&mut self, call_ref: CallRef) {
        let place = self.shared.sessions.store.viewing_directory(self.get(call_ref).1.id);
        let Some(saved) = self.write_files(call_ref, &place) else { return };
        let problem = |(number, saved): (usize, &SavedArtifact)| match saved {
            SavedArtifact::Link(link) => Some(format!("Not fetched: {link}")),
            SavedArtifact::File(path) if number >= desktop::MAX_OPENED => {
                Some(format!("Only saved: {}", path.display()))
            }
            SavedArtifact::File(path) => {
                desktop::open_file(path).err().map(|why| format!("Saved {}, but {why}.", path.display()))
            }
        };
        let problems: Vec<String> = saved.iter().enumerate().filter_map(problem).collect();
        if problems.is_empty() {
            self.show_toast(format!("Opening {}.", plural(saved.len(), "file")), Severity::Good);
        } else {
            self.overlays.push(Overlay::notice("Not opened", problems.join("\n")));
        }
    }

    /// Returns `None` if nothing was written, after showing the reason.
    fn write_files(&mut self, call_ref: CallRef, directory: &Path) -> Option<Vec<SavedArtifact>> {
        let (session, call) = self.get(call_ref);
        match save_artifacts(session, call, directory) {
            Ok(saved) if saved.is_empty() => self.show_toast("It has no artifacts or other files.", Severity::Plain),
            Ok(saved) => return Some(saved),
            Err(problem) => self.overlays.push(Overlay::notice("Saving failed", problem.to_string())),
        }
        None
    }
}
