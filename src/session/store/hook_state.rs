//! What the hooks of one agent's session pass on to each other, since each is a process of its own.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use super::lock::FileLock;
use crate::engine::Digest;
use crate::journal;
use crate::platform;
use crate::session::Error;
use crate::util::json::digest_of;

/// How long another hook of the same session may take.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Losing this costs an approval at most, because the recordings have every call.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookState {
    /// The name of the session's recording.
    pub recording: String,
    /// The peers and tools that the operator has approved for the rest of the session.
    pub granted: Vec<(Digest, String)>,
    /// The fingerprints of edited calls that the operator has approved, and that the LLM has been asked to send.
    pub approved: Vec<Digest>,
    /// The ids of the calls that run with the operator's arguments, and of which the LLM has yet to be told so.
    pub edited: Vec<String>,
}

/// A session's state, while no other hook of that session can read it.
pub struct LockedHookState {
    pub state: HookState,
    saved: HookState,
    path: PathBuf,
    _lock: FileLock,
}

impl Store {
    pub fn has_hook_state(&self, agent: &str, session: &str) -> bool {
        self.hook_state_path(agent, session).exists()
    }

    pub fn lock_hook_state(&self, agent: &str, session: &str) -> Result<LockedHookState, Error> {
        let path = self.hook_state_path(agent, session);
        let lock = FileLock::acquire(&path, LOCK_TIMEOUT)?;
        let bytes = std::fs::read(&path).map_err(journal::Error::reading(&path))?;
        let state: HookState = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(LockedHookState { saved: state.clone(), state, path, _lock: lock })
    }

    fn hook_state_path(&self, agent: &str, session: &str) -> PathBuf {
        self.lock_path(&format!("hook-{}", String::from(digest_of(&(agent, session)))))
    }
}

impl LockedHookState {
    /// The file is written in place, since a new one would not be the one that is locked.
    pub fn save(&mut self) -> Result<(), journal::Error> {
        if self.state != self.saved {
            let file = platform::private_file().write(true).truncate(true).open(&self.path);
            let written = file.and_then(|file| Ok(serde_json::to_writer(file, &self.state)?));
            written.map_err(journal::Error::writing(&self.path))?;
            self.saved = self.state.clone();
        }
        Ok(())
    }
}
