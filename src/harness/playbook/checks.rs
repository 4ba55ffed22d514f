//! What has to hold before a run sends its first step.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;

use crate::config::RuleOverrides;
use crate::config::playbook::Step;
use crate::journal;
use crate::platform;
use crate::protocol::mcp::Tool;
use crate::runtime::{CacheUse, Runtime};
use crate::util::poll;
use crate::util::text::nearest;

/// A step whose tool is not in its peer's list.
#[derive(Debug, thiserror::Error)]
#[error(
    "{location}: step `{step}` calls `{tool}`, which `{peer}` does not list; the nearest is `{nearest}`.\n\
     No step was sent. To call it all the same, add `unlisted = true`."
)]
pub struct UnlistedTool {
    location: String,
    step: String,
    tool: String,
    peer: String,
    nearest: String,
}

/// Looks for misspelt tool names. A peer that is down may be up by the time of its step.
pub async fn tools(runtime: &Runtime, steps: impl Iterator<Item = &Step>) -> Result<(), UnlistedTool> {
    let mut catalogs = HashMap::new();
    for step in steps.filter(|step| !step.is_unlisted) {
        let Some(name) = &step.template.tool else { continue };
        if !catalogs.contains_key(&step.peer.name) {
            let once = RuleOverrides { attempts: Some(1), ..step.limits.clone() };
            catalogs.insert(&step.peer.name, runtime.tools(step.peer.clone(), &once, CacheUse::Allow).await.ok());
        }
        let Some(catalog) = catalogs[&step.peer.name].as_ref().filter(|catalog| catalog.find(name).is_none()) else {
            continue;
        };
        if let Some(near) = nearest(name, catalog.tools.iter().map(Tool::name)) {
            return Err(UnlistedTool {
                location: step.location.clone(),
                step: step.id.clone(),
                tool: name.clone(),
                peer: step.peer.name.clone(),
                nearest: near.into(),
            });
        }
    }
    Ok(())
}

/// The exclusive right to run under an id, so that one process cannot continue while another unwinds.
pub struct RunLock {
    path: PathBuf,
    _lock: File,
}

impl RunLock {
    pub async fn acquire(runtime: &Runtime, id: &str, on_waiting: impl FnOnce()) -> Result<RunLock, journal::Error> {
        let directory = runtime.store.home.data().join("run");
        let path = directory.join(format!("{}.lock", String::from(crate::util::json::digest(&id.into()))));
        let try_lock = || -> io::Result<Option<File>> {
            let file = platform::create_private_directory(&directory).and_then(|()| File::create(&path))?;
            match file.try_lock() {
                // The lock's last holder may have removed this very file meanwhile.
                Ok(()) => Ok(platform::is_linked(&file.metadata()?).then_some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        let mut on_waiting = Some(on_waiting);
        loop {
            if let Some(_lock) = try_lock().map_err(journal::Error::writing(&path))? {
                return Ok(RunLock { path, _lock });
            }
            if let Some(on_waiting) = on_waiting.take() {
                on_waiting();
            }
            poll::pause().await;
        }
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}
