//! Saves or opens the files in a result: a task's artifacts, and a server's images, sounds and resources.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;

use super::context::Context;
use super::output;
use crate::engine::TaskPhase;
use crate::platform::desktop;
use crate::session::{CallLocator, SavedArtifact, Session, save_artifacts};

#[derive(Args)]
pub struct FileArgs {
    /// Save the files in its result in this directory. No file there is overwritten
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Open those files with your desktop's programs
    #[arg(long)]
    open: bool,
}

impl FileArgs {
    /// A failure is only printed: the exit code has to give the call's outcome, and the files are still in the recording.
    pub fn save_or_open(&self, context: &Context, locator: &CallLocator) {
        let directory = match &self.save {
            Some(directory) => directory.clone(),
            None if self.open => context.runtime.store.viewing_directory(locator.call),
            None => return,
        };
        match save_to(locator, &directory) {
            Ok(saved) => {
                if self.open {
                    open_all(&saved);
                }
                for artifact in &saved {
                    output::note(&describe(artifact));
                }
            }
            Err(error) => output::error(&format!("{error}\n`indoubt save {}` tries again.", locator.call)),
        }
    }
}

pub fn save_to(locator: &CallLocator, directory: &Path) -> Result<Vec<SavedArtifact>> {
    let session = Session::load(&locator.path)?;
    let call = session.call(locator.call).context("the call is no longer in its recording")?;
    let saved = save_artifacts(&session, call, directory)?;
    if !saved.is_empty() && call.task().is_some_and(|task| task.phase != TaskPhase::Completed) {
        output::warn("its task has not completed, so these files may not be whole");
    }
    Ok(saved)
}

/// Opens saved files with the desktop's programs.
pub fn open_all(saved: &[SavedArtifact]) {
    for path in SavedArtifact::files(saved).take(desktop::MAX_OPENED) {
        if let Err(problem) = desktop::open_file(path) {
            output::warn(&format!("{}: {problem}", path.display()));
        }
    }
}

pub fn describe(saved: &SavedArtifact) -> String {
    match saved {
        SavedArtifact::File(path) => format!("saved {}", path.display()),
        SavedArtifact::Link(link) => format!("not fetched: {link}"),
    }
}
