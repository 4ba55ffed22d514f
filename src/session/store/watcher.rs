//! Tells a viewer which sessions have begun or come back to life. It works without the index, so it waits for nobody.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use super::adoptions::{self, Adopted, Position};
use super::{Store, recording_names};
use crate::journal;

pub struct SessionWatcher {
    store: Store,
    began: SystemTime,
    directory_changed: Option<SystemTime>,
    log: Position,
    /// The recordings that were there at the start, and that have not been reported.
    dormant: HashSet<OsString>,
}

impl SessionWatcher {
    pub fn new(store: &Store) -> SessionWatcher {
        SessionWatcher {
            store: store.clone(),
            began: SystemTime::now(),
            directory_changed: directory_changed(store),
            log: adoptions::since(store, &Position::default()).map(|(_, log)| log).unwrap_or_default(),
            dormant: HashSet::new(),
        }
    }

    /// The latest `count` recordings, oldest first. From now on, the others are reported only once they change.
    pub fn start_with_latest(&mut self, count: usize) -> Result<Vec<PathBuf>, journal::Error> {
        let mut names = recording_names(&self.store.home.sessions())?;
        let latest = names.split_off(names.len().saturating_sub(count));
        self.dormant = names.into_iter().collect();
        Ok(self.paths(latest))
    }

    /// Whether a recording has been added, removed or taken over since the last call.
    pub fn has_news(&mut self) -> bool {
        let changed = directory_changed(&self.store);
        let has_directory_changed = std::mem::replace(&mut self.directory_changed, changed) != changed;
        let Ok((adopted, log)) = adoptions::since(&self.store, &self.log) else { return has_directory_changed };
        match adopted {
            Adopted::Named(names) => {
                for name in names {
                    self.dormant.remove(&name);
                }
            }
            Adopted::Unknown => self.wake_edited(),
        }
        std::mem::replace(&mut self.log, log) != self.log || has_directory_changed
    }

    /// Looks at every dormant recording, to find those that changed with no announcement.
    pub fn wake_edited(&mut self) {
        let directory = self.store.home.sessions();
        let is_edited = |name: &OsString| {
            let modified = directory.join(name).metadata().and_then(|file| file.modified());
            modified.is_ok_and(|modified| self.began <= modified && modified <= SystemTime::now())
        };
        self.dormant.retain(|name| !is_edited(name));
    }

    /// The recordings that are not dormant, oldest first.
    pub fn active(&self) -> Vec<PathBuf> {
        let mut names = recording_names(&self.store.home.sessions()).unwrap_or_default();
        names.retain(|name| !self.dormant.contains(name));
        self.paths(names)
    }

    pub fn dormant_count(&self) -> usize {
        self.dormant.len()
    }

    fn paths(&self, names: Vec<OsString>) -> Vec<PathBuf> {
        let directory = self.store.home.sessions();
        names.into_iter().map(|name| directory.join(name)).collect()
    }
}

fn directory_changed(store: &Store) -> Option<SystemTime> {
    store.home.sessions().metadata().and_then(|metadata| metadata.modified()).ok()
}
