//! The user's own sessions: one recording each, in one directory.

pub mod agent_summaries;
pub mod bare_replies;
pub mod copy;
mod database;
pub mod disk;
pub mod hook_state;
pub mod index;
mod lock;
mod markers;
pub mod prune;
mod related;
pub mod resumable;
mod skipped;
pub mod writes;

use std::collections::HashMap;
use std::fs::{DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Index, Session};
use crate::config::Home;
use crate::engine::{Call, CallId, Flag, State};
use crate::journal::{self, FORMAT, Header, Writer};
use crate::platform;
use crate::session::query::recurrence::is_missed_write;
use crate::util::progress;
use crate::util::text::plural;

type Observer = Box<dyn Fn(&Session) + Send + Sync>;
static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Names a call for any process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallLocator {
    pub path: PathBuf,
    pub call: CallId,
}

/// What is worth knowing of a session without opening it. `sessions --json` prints these fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub started: Timestamp,
    pub live: bool,
    pub peers: Vec<String>,
    pub calls: usize,
    pub in_doubt: usize,
    pub duplicates: usize,
    pub orphans: usize,
    /// Calls in the operator's queue.
    pub attention: usize,
    /// Writes whose number of runs is not known exactly.
    pub unsettled: usize,
    /// Calls with a task that had not ended when it was last heard of.
    #[serde(default)]
    pub open_tasks: usize,
    /// An agent's writes whose outcome it may have missed.
    pub missed: usize,
    /// Requests that its guard challenged or blocked.
    pub stopped: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    #[serde(flatten)]
    pub summary: Summary,
    pub path: PathBuf,
    pub bytes: u64,
    #[serde(skip)]
    pub modified: Timestamp,
}

impl Summary {
    /// What stands out, in a few words.
    pub fn status(&self) -> String {
        let counts = [
            (self.in_doubt, format!("{} in doubt", self.in_doubt)),
            (self.duplicates, plural(self.duplicates, "duplicate")),
            (self.orphans, plural(self.orphans, "orphan")),
            (self.stopped, format!("{} stopped", self.stopped)),
            (usize::from(self.live), "live".into()),
        ];
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(_, words)| words).collect::<Vec<String>>().join(", ")
    }

    fn of(session: &Session) -> Summary {
        let calls = || session.calls().iter().filter(|call| call.is_own_work() || call.needs_attention());
        let count = |test: fn(&Call) -> bool| calls().filter(|call| test(call)).count();
        Summary {
            id: session.id().to_owned(),
            started: session.started(),
            live: session.is_live,
            peers: session.state.peers.iter().map(|peer| peer.record.name.clone()).collect(),
            calls: count(|_| true),
            in_doubt: count(|call| call.state() == State::InDoubt),
            duplicates: count(|call| call.has(Flag::Duplicate)),
            orphans: count(|call| call.has(Flag::Orphan)),
            attention: count(Call::needs_attention),
            unsettled: count(Call::is_unsettled),
            open_tasks: count(|call| call.tasks().iter().any(|task| task.phase.is_open())),
            missed: calls().filter(|call| is_missed_write(session, call)).count(),
            stopped: session.calls().iter().map(Call::stopped_retries).sum::<usize>()
                + session.state.refused_requests().len(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    pub home: Home,
}

impl Store {
    /// Where a call's files are put so that they can be opened.
    pub fn viewing_directory(&self, call: CallId) -> PathBuf {
        self.home.data().join("opened").join(call.as_str())
    }

    /// Sets who is told, for the rest of this process, of each session that it begins or takes over.
    pub fn set_ownership_observer(observer: impl Fn(&Session) + Send + Sync + 'static) {
        _ = OBSERVER.set(Box::new(observer));
    }

    pub fn notify_ownership(session: &Session) {
        if let Some(observer) = OBSERVER.get() {
            observer(session);
        }
    }

    /// Begins a new session.
    pub fn create(&self) -> Result<(Writer, Session), journal::Error> {
        let directory = self.home.sessions();
        let started = Timestamp::now();
        platform::create_private_directory(&directory).map_err(journal::Error::writing(&directory))?;
        // The names sort by age.
        let millis = started.subsec_millisecond();
        let session =
            format!("{}{millis:03}-{:.4}", started.strftime("%Y%m%d-%H%M%S"), CallId::from_bits(fastrand::u64(..)));
        let path = directory.join(format!("{session}.jsonl"));
        let header = Header { format: FORMAT, session, started, version: env!("CARGO_PKG_VERSION").into() };
        Ok((Writer::create(&path, &header)?, Session::load(&path)?))
    }

    /// Tells the index that a recording has a new owner. Call this once that owner has appended a record.
    pub fn announce_adoption(&self) -> Result<(), journal::Error> {
        let directory = self.home.sessions();
        match File::open(&directory).and_then(|opened| opened.set_modified(SystemTime::now())) {
            // The recording is outside the home, which has no sessions yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            touched => touched.map_err(journal::Error::writing(&directory)),
        }
    }

    fn lock_path(&self, name: &str) -> PathBuf {
        self.home.data().join("locks").join(name)
    }

    /// Every recording, oldest first.
    pub fn paths(&self) -> Result<Vec<PathBuf>, journal::Error> {
        recordings_in(&self.home.sessions())
    }

    /// Every file that may hold a key: the sessions, and the markers of those that were pruned.
    pub(super) fn paths_with_markers(&self) -> Result<Vec<PathBuf>, journal::Error> {
        Ok([self.paths()?, self.marker_paths()?].concat())
    }

    /// What is left of the sessions that were pruned, oldest first.
    pub(super) fn marker_paths(&self) -> Result<Vec<PathBuf>, journal::Error> {
        recordings_in(&self.home.markers())
    }

    /// The recording of this name, or what is left of it once it has been pruned.
    pub(super) fn locate(&self, name: &str) -> PathBuf {
        let path = self.home.sessions().join(name);
        if path.exists() {
            return path;
        }
        let marker = self.marker_of(&path);
        if marker.exists() { marker } else { path }
    }

    /// The path by which this store knows a file, if it is one of the user's own sessions.
    pub fn own_session_path(&self, path: &Path) -> Option<PathBuf> {
        let (real, directory) = path.canonicalize().ok().zip(self.home.sessions().canonicalize().ok())?;
        if real.parent() != Some(&directory) {
            return None;
        }
        Some(self.home.sessions().join(real.file_name()?))
    }

    /// Every session that can be read. `unreadable` is told of the others.
    pub fn load_all(&self, mut unreadable: impl FnMut(journal::Error)) -> Result<Vec<Session>, journal::Error> {
        Ok(progress::track("Reading sessions", self.paths()?)
            .filter_map(|path| load_or_report(&path, &mut unreadable))
            .collect())
    }

    /// Every session's summary, oldest first. Only those that have changed are read.
    pub fn list(&self, mut unreadable: impl FnMut(journal::Error)) -> Result<Vec<Listing>, Error> {
        self.list_with(|_, error| unreadable(error))
    }

    fn list_with(&self, mut unreadable: impl FnMut(&Path, journal::Error)) -> Result<Vec<Listing>, Error> {
        let paths = entries_in(&self.home.sessions())?;
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let mut index = Index::open(self)?;
        let mut known: HashMap<PathBuf, (u64, Summary)> = index.summaries()?;
        let mut listings = Vec::new();
        let mut fresh = Vec::new();
        for path in progress::track("Listing sessions", paths) {
            let mut unreadable = |error| unreadable(&path, error);
            let metadata = match journal::regular_file(&path) {
                Ok(metadata) => metadata,
                // Another process has pruned the session meanwhile.
                Err(journal::Error::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    unreadable(error);
                    continue;
                }
            };
            let modified = metadata.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
            let listing = |(bytes, summary): (u64, Summary)| Listing {
                summary,
                path: path.clone(),
                bytes,
                modified: modified.unwrap_or(Timestamp::MAX),
            };
            if let Some(cached) = known.remove(&path).filter(|(bytes, _)| *bytes == metadata.len()) {
                listings.push(listing(cached));
            } else if let Some(session) = load_or_report(&path, &mut unreadable) {
                let listing = listing((session.extent().total, Summary::of(&session)));
                if !session.is_live {
                    fresh.push(listing.clone());
                }
                listings.push(listing);
            }
        }
        index.save_summaries(&fresh);
        Ok(listings)
    }

    /// Like [`Store::list`], for a search whose answer could be in any session. A recording that cannot be read for the
    /// moment is an error.
    pub fn list_for_search(&self) -> Result<Vec<Listing>, Error> {
        let mut unreadable = None;
        let listings = self.list_with(|path, error| {
            if error.is_permanent() {
                skipped::report(path, &error);
            } else if !matches!(path.try_exists(), Ok(false)) {
                unreadable = Some(error);
            }
        })?;
        unreadable.map_or(Ok(listings), |error| Err(error.into()))
    }

    /// The call with this id, or with an id or key that starts so.
    pub fn find(&self, prefix: &str) -> Result<CallLocator, Error> {
        let mut found = Index::open(self)?.find(prefix)?;
        let is_moved = |locator: &CallLocator| {
            Session::load(&locator.path)
                .is_ok_and(|session| session.call(locator.call).is_some_and(|call| !call.is_present()))
        };
        if found.is_empty() || matches!(&found[..], [only] if is_moved(only)) {
            // Only intents are indexed, and not what a tap observed or took over, or any handshake.
            let sessions = self.paths()?.into_iter().filter_map(|path| Session::load(&path).ok());
            found = sessions.flat_map(|session| session.calls_with_prefix(prefix)).collect();
            // A crash can leave a call in two sessions, and then the later one has more of it.
            found.reverse();
            found.dedup_by_key(|locator| locator.call);
        }
        super::single_match(prefix, found)
    }
}

fn load_or_report(path: &Path, unreadable: &mut impl FnMut(journal::Error)) -> Option<Session> {
    match Session::load_recording(path) {
        // The file's owner has yet to write the header, or died first.
        Err(journal::Error::Empty(_)) => None,
        other => other.map_err(unreadable).ok(),
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn recordings_in(directory: &Path) -> Result<Vec<PathBuf>, journal::Error> {
    // An entry's own type saves a system call for each regular file.
    let may_be_file = |entry: &DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_file())
            || !matches!(journal::regular_file(&entry.path()), Err(journal::Error::NotAFile(_)))
    };
    paths_in(directory, may_be_file)
}

/// Whatever has the name of a recording, even if it is no regular file.
fn entries_in(directory: &Path) -> Result<Vec<PathBuf>, journal::Error> {
    paths_in(directory, |_| true)
}

fn paths_in(directory: &Path, is_wanted: impl Fn(&DirEntry) -> bool) -> Result<Vec<PathBuf>, journal::Error> {
    let entries: Vec<DirEntry> = match std::fs::read_dir(directory).and_then(Iterator::collect) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.map_err(journal::Error::reading(directory))?,
    };
    let mut paths: Vec<PathBuf> = entries.into_iter().filter(is_wanted).map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    Ok(paths)
}
