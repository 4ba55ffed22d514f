//! The user's own sessions: one recording each, in one directory.

mod adoptions;
pub mod agent_summaries;
pub mod bare_replies;
pub mod catalog;
pub mod copy;
mod database;
pub mod disk;
mod files;
pub mod hook_state;
pub mod index;
mod lock;
mod markers;
mod matching;
pub mod prune;
mod related;
pub mod resumable;
mod skipped;
pub mod watcher;
pub mod writes;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Index, Session};
use crate::config::Home;
use crate::engine::{Call, CallId, Flag, State};
use crate::journal::{self, FORMAT, Header, Writer};
use crate::platform;
use crate::session::query::recurrence::is_missed_write;
use crate::session::query::terms::{Field, Terms};
use crate::util::parallel;
use crate::util::text::plural;
use catalog::{Selected, Selection};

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

    fn is_notable(&self) -> bool {
        let Summary { in_doubt, duplicates, orphans, attention, unsettled, open_tasks, missed, stopped, .. } = *self;
        self.live || in_doubt + duplicates + orphans + attention + unsettled + open_tasks + missed + stopped > 0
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

    fn lock_path(&self, name: &str) -> PathBuf {
        self.home.data().join("locks").join(name)
    }

    /// Every recording, oldest first.
    pub fn paths(&self) -> Result<Vec<PathBuf>, journal::Error> {
        recordings_in(&self.home.sessions())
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
    fn load_all(&self, unreadable: impl FnMut(journal::Error)) -> Result<Vec<Session>, journal::Error> {
        let paths = self.paths()?;
        let mut all = Selected::default();
        for (path, read) in
            paths.iter().zip(parallel::map("Reading sessions", &paths, |path| Session::load_recording(path)))
        {
            all.add(path, read);
        }
        Ok(all.reporting(unreadable))
    }

    /// The selected sessions that can be read, oldest first. `unreadable` is told of the others.
    pub fn load(
        &self,
        selection: Selection<'_>,
        unreadable: impl FnMut(journal::Error),
    ) -> Result<Vec<Session>, Error> {
        Ok(catalog::sessions(self, selection, &HashSet::new())?.reporting(unreadable))
    }

    /// Every session's summary, oldest first. Only those that have changed are read.
    pub fn list(&self, unreadable: impl FnMut(journal::Error)) -> Result<Vec<Listing>, Error> {
        self.select(Selection::All, unreadable)
    }

    /// The summaries of some sessions, oldest first. `unreadable` is told of each recording that may be missing.
    pub fn select(
        &self,
        selection: Selection<'_>,
        unreadable: impl FnMut(journal::Error),
    ) -> Result<Vec<Listing>, Error> {
        Ok(catalog::listings(self, selection)?.reporting(unreadable))
    }

    /// Like [`Store::select`], for a search whose answer has to be whole. A recording that cannot be read for the
    /// moment is an error.
    pub fn select_for_search(&self, selection: Selection<'_>) -> Result<Vec<Listing>, Error> {
        let Selected { found, unreadable } = catalog::listings(self, selection)?;
        let mut failure = None;
        for (path, error) in unreadable {
            if error.is_permanent() {
                skipped::report(&path, &error);
            } else {
                failure = Some(error);
            }
        }
        failure.map_or(Ok(found), |error| Err(error.into()))
    }

    /// The call with this id, or with an id or key that starts so.
    pub fn find(&self, prefix: &str) -> Result<CallLocator, Error> {
        let mut found = Index::open(self)?.find(prefix)?;
        let is_moved = |locator: &CallLocator| {
            Session::load(&locator.path)
                .is_ok_and(|session| session.call(locator.call).is_some_and(|call| !call.is_present()))
        };
        if found.is_empty() || matches!(&found[..], [only] if is_moved(only)) {
            // The index of keys has only intents, and not what a tap observed or took over, or any handshake.
            let has_prefix = |terms: Terms<'_>| {
                !prefix.is_empty()
                    && [Field::Id, Field::Key]
                        .into_iter()
                        .any(|field| terms.any(field, |name| name.starts_with(prefix)))
            };
            let selected = catalog::sessions(self, Selection::ByTerms(&has_prefix), &HashSet::new())?;
            found = selected.found.iter().flat_map(|session| session.calls_with_prefix(prefix)).collect();
            let mut failures = selected.unreadable.into_iter().filter(|(_, error)| !error.is_permanent());
            if let Some((_, error)) = failures.next().filter(|_| found.is_empty()) {
                return Err(error.into());
            }
            // A crash can leave a call in two sessions, and then the later one has more of it.
            found.reverse();
            found.dedup_by_key(|locator| locator.call);
        }
        super::single_match(prefix, found)
    }
}

fn is_gone(error: &journal::Error) -> bool {
    matches!(error, journal::Error::Read { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn recordings_in(directory: &Path) -> Result<Vec<PathBuf>, journal::Error> {
    Ok(recording_names(directory)?.into_iter().map(|name| directory.join(name)).collect())
}

/// Oldest first.
fn recording_names(directory: &Path) -> Result<Vec<OsString>, journal::Error> {
    // An entry's own type saves a system call for each regular file.
    let may_be_file = |entry: &DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_file())
            || !matches!(journal::regular_file(&entry.path()), Err(journal::Error::NotAFile(_)))
    };
    let entries = named_entries(directory)?.into_iter();
    let mut names: Vec<OsString> = entries.filter(|(_, entry)| may_be_file(entry)).map(|(name, _)| name).collect();
    names.sort_unstable();
    Ok(names)
}

/// Whatever has the name of a recording, even if it is no regular file, in no order.
fn named_entries(directory: &Path) -> Result<Vec<(OsString, DirEntry)>, journal::Error> {
    let with_name = |entry: io::Result<DirEntry>| entry.map(|entry| (entry.file_name(), entry));
    let mut entries: Vec<_> = match std::fs::read_dir(directory).and_then(|entries| entries.map(with_name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.map_err(journal::Error::reading(directory))?,
    };
    entries.retain(|(name, _)| name.as_encoded_bytes().strip_suffix(b".jsonl").is_some_and(|stem| !stem.is_empty()));
    Ok(entries)
}
