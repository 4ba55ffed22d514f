//! What is known of the user's agent sessions, whether or not they are open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::worker::agent_watcher::SearchId;
use crate::session::AgentSummary;
use crate::session::agent_sessions::AgentListing;

/// A session that changed this recently is opened without being asked for, and a doubt this recent is in Attention.
pub const RECENT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct AgentList {
    /// The newest first.
    listings: Arc<[AgentListing]>,
    is_complete: bool,
    /// The latest findings that were read, which stay while a session that has changed is read again.
    summaries: HashMap<PathBuf, Result<AgentSummary, String>>,
    search: SearchId,
    /// Whether each session that has been searched matches.
    matches: HashMap<PathBuf, bool>,
    /// Increases whenever the list or the matches change.
    version: u64,
}

impl AgentList {
    /// Whether every session has been listed, and not only the latest.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn listings(&self) -> &[AgentListing] {
        &self.listings
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn set_listings(&mut self, listings: Arc<[AgentListing]>, is_complete: bool) {
        self.is_complete = is_complete;
        for listing in std::mem::replace(&mut self.listings, listings).iter() {
            if let Some(summary) = listing.summary.filter(|_| !self.summaries.contains_key(&listing.found.path)) {
                self.summaries.insert(listing.found.path.clone(), Ok(summary));
            }
        }
        self.version += 1;
    }

    /// A session's findings, or why it cannot be read, once either is known.
    pub fn summary<'a>(&'a self, listing: &'a AgentListing) -> Option<Result<&'a AgentSummary, &'a str>> {
        let read = || self.summaries.get(&listing.found.path).map(|read| read.as_ref().map_err(String::as_str));
        listing.summary.as_ref().map(Ok).or_else(read)
    }

    pub fn set_summary(&mut self, path: PathBuf, summary: Result<AgentSummary, String>) {
        self.summaries.insert(path, summary);
    }

    /// Forgets the matches so far, and returns the id that those of the next search must have.
    pub fn begin_search(&mut self) -> SearchId {
        self.search = self.search.next();
        self.matches.clear();
        self.version += 1;
        self.search
    }

    pub fn set_match(&mut self, search: SearchId, path: PathBuf, is_match: bool) {
        if search == self.search && self.matches.insert(path, is_match).unwrap_or(false) != is_match {
            self.version += 1;
        }
    }

    pub fn is_match(&self, path: &Path) -> bool {
        self.matches.get(path) == Some(&true)
    }

    /// How many sessions the search has yet to read.
    pub fn unsearched(&self) -> usize {
        self.listings().len().saturating_sub(self.matches.len())
    }
}

/// How long ago a session last changed.
pub fn age(listing: &AgentListing) -> Duration {
    Timestamp::now().duration_since(listing.found.modified).try_into().unwrap_or_default()
}

/// The last part of a project's directory.
pub fn project_name(directory: &str) -> &str {
    directory.rsplit('/').find(|part| !part.is_empty()).unwrap_or(directory)
}
