//! Saves or opens the files in a result: an agent's artifacts, and a server's images, sounds and resources.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use clap::Args;

use super::context::Context;
use super::output;
use crate::engine::TaskPhase;
use crate::platform::desktop;
use crate::session::{CallLocator, SavedArtifact, Session};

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
    /// The exit code has to say what became of the call, and its files are still in the recording.
    pub fn save_or_open(&self, context: &Context, handle: &CallLocator) {
        let place = self.save.clone().or_else(|| self.open.then(|| context.desk.store.viewing_directory(handle.call)));
        match place.map(|directory| save_to(handle, &directory, self.open)) {
            Some(Ok(saved)) => saved.iter().for_each(|saved| output::note(&describe(saved))),
            Some(Err(error)) => output::error(&format!("{error}\n`indoubt save {}` tries again.", handle.call)),
            None => {}
        }
    }
}

pub fn save_to(handle: &CallLocator, directory: &Path, opens: bool) -> Result<Vec<SavedArtifact>> {
    let session = Session::load(&handle.path)?;
    let call = session.call(handle.call).context("the call is no longer in its recording")?;
    let saved = session.save_artifacts(call, directory).map_err(|problem| anyhow!(problem))?;
    if !saved.is_empty() && call.task().is_some_and(|task| task.phase != TaskPhase::Completed) {
        output::warn("its task has not completed, so these files may not be whole");
    }
    for path in SavedArtifact::files(&saved).take(if opens { desktop::MAX_OPENED } else { 0 }) {
        desktop::open_file(path).unwrap_or_else(|problem| output::warn(&format!("{}: {problem}", path.display())));
    }
    Ok(saved)
}

pub fn describe(saved: &SavedArtifact) -> String {
    match saved {
        SavedArtifact::File(path) => format!("saved {}", path.display()),
        SavedArtifact::Link(link) => format!("not fetched: {link}"),
    }
}
