//! The sessions that the user's coding agents have written by themselves. Their files are only ever read.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::store::agent_summaries::{AgentSummary, SummaryCache};
use super::{Filter, Listing, Session, Store, Timeline};
use crate::import;
use crate::import::agents::{self, AGENTS, FoundSession, Places, SessionHeading};
use crate::journal;
use crate::util::parallel;

/// How many directories below a named one are searched.
const MAX_DEPTH: usize = 8;
const EXTENSIONS: [&str; 6] = ["jsonl", "ndjson", "json", "har", "gz", "zst"];

#[derive(Clone, Debug)]
pub struct AgentListing {
    pub found: FoundSession,
    pub heading: SessionHeading,
    /// Absent until the session has been read as it now is.
    pub summary: Option<AgentSummary>,
}

impl AgentListing {
    /// Whether the session's heading, one of its prompts or one of its calls matches. This may read the session.
    pub fn matches(&self, filter: &Filter) -> bool {
        let heading =
            [self.found.agent, &self.found.id, &self.heading.directory, &self.heading.first_prompt].join("\n");
        filter.matches_text(&heading)
            || Session::load(&self.found.path)
                .is_ok_and(|session| filter.matches_session(&Timeline::new(vec![session]), &heading))
    }
}

pub struct AgentSessions {
    store: Store,
    places: Option<Places>,
    /// Each session's heading, with the session as it was when that was read.
    headings: HashMap<PathBuf, (FoundSession, SessionHeading)>,
    cache: SummaryCache,
    /// The user's own sessions, as of the latest scan. They are listed when first needed.
    own: Option<Vec<Listing>>,
    /// What the latest scan could not read.
    pub problems: Vec<String>,
}

impl AgentSessions {
    pub fn of_user(store: &Store) -> AgentSessions {
        let (places, cache) = (Places::of_user(), SummaryCache::load(store));
        AgentSessions { store: store.clone(), places, headings: HashMap::new(), cache, own: None, problems: Vec::new() }
    }

    /// Every session in which something was said, the latest first. Only the start of a new session is read.
    pub fn scan(&mut self) -> Vec<AgentListing> {
        self.scan_latest(usize::MAX).0
    }

    /// Like [`AgentSessions::scan`], and reads only the latest `max_new` of the new sessions. Also returns whether that was all.
    pub fn scan_latest(&mut self, max_new: usize) -> (Vec<AgentListing>, bool) {
        self.problems.clear();
        let found = find_in(self.places.as_ref(), |error| self.problems.push(error.to_string()));
        let is_known = |session: &&FoundSession| {
            self.headings.get(&session.path).is_some_and(|(then, heading)| heading.has_prompt() || then == *session)
        };
        let new = Vec::from_iter(found.iter().rev().filter(|session| !is_known(session)).take(max_new));
        let is_complete = new.len() < max_new;
        for (session, heading) in
            new.iter().zip(parallel::map("Listing sessions", &new, |session| import::read_heading(&session.path)))
        {
            let heading = heading.map_err(|error| self.problems.push(error.summary())).unwrap_or_default();
            self.headings.insert(session.path.clone(), ((*session).clone(), heading));
        }
        self.look_at_home();
        let listing = |found: FoundSession| {
            let heading = self.headings.get(&found.path)?.1.clone();
            let has_messages = heading.started.is_some() || !heading.first_prompt.is_empty();
            has_messages.then(|| AgentListing { heading, summary: self.cache.get(&found), found })
        };
        (found.into_iter().rev().filter_map(listing).collect(), is_complete)
    }

    /// Makes later summaries go by the user's own sessions as they are now. A scan does this too.
    pub fn look_at_home(&mut self) {
        self.own = None;
        self.cache.look_at_home();
    }

    /// Reads the sessions that have no summary yet. Returns why some could not be read.
    pub fn summarise(&mut self, listings: &mut [AgentListing]) -> Vec<journal::Error> {
        let unread = Vec::from_iter(listings.iter_mut().filter(|listing| listing.summary.is_none()));
        if unread.is_empty() {
            return Vec::new();
        }
        let own = self.own.get_or_insert_with(|| self.store.list(drop).unwrap_or_default());
        let summaries = parallel::map("Reading sessions", &unread, |listing| {
            let session = Session::load(&listing.found.path)?;
            let evidence = Store::evidence_among(own, &[&session]);
            Ok(AgentSummary::of(&Timeline::with_evidence(vec![session], &evidence)))
        });
        let mut errors = Vec::new();
        for (listing, summary) in unread.into_iter().zip(summaries) {
            listing.summary = summary.map_err(|error| errors.push(error)).ok();
            self.cache.extend(&listing.found, listing.summary);
        }
        errors
    }
}

/// The user's agent sessions, the least recently changed first. `unreadable` is told of what cannot be listed.
pub fn find(unreadable: impl FnMut(io::Error)) -> Vec<FoundSession> {
    find_in(Places::of_user().as_ref(), unreadable)
}

fn find_in(places: Option<&Places>, mut unreadable: impl FnMut(io::Error)) -> Vec<FoundSession> {
    let all = places.into_iter().flat_map(|places| AGENTS.into_iter().flat_map(|agent| agent.find_sessions(places)));
    let mut found = Vec::from_iter(all.filter_map(|session| session.map_err(&mut unreadable).ok()));
    found.sort_by(|one, other| (one.modified, &one.path).cmp(&(other.modified, &other.path)));
    found
}

/// The files below a directory that may hold a session, or the sessions in a database. Returns `None` for any other path.
pub fn contents_of(path: &Path, unreadable: &mut impl FnMut(journal::Error)) -> Option<Vec<PathBuf>> {
    if !path.is_dir() {
        let sessions = agents::sessions_in_database(path)?;
        return Some(sessions.map_err(|cause| unreadable(journal::Error::reading(path)(cause))).unwrap_or_default());
    }
    let mut files = Vec::new();
    let mut directories = vec![(path.to_owned(), 0)];
    while let Some((directory, depth)) = directories.pop() {
        let entries = directory.read_dir().map_err(|cause| unreadable(journal::Error::reading(&directory)(cause)));
        for entry in entries.into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_skipped = ["node_modules", ".git", "tool-results"].iter().any(|name| path.ends_with(name));
                directories.extend((depth < MAX_DEPTH && !is_skipped).then_some((path, depth + 1)));
            } else if path.is_file() && path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own == *known))
            {
                files.extend((!is_companion(&path)).then_some(path));
            } else if !path.is_dir() {
                files.extend(contents_of(&path, unreadable).unwrap_or_default());
            }
        }
    }
    files.sort();
    Some(files)
}

/// Whether a file is a subagent's, and is read with its parent's.
pub fn is_companion(path: &Path) -> bool {
    AGENTS.iter().any(|agent| agent.is_companion(path))
}
