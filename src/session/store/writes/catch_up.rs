//! Reads what the recordings have gained since they were indexed, in slices of time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::batch::{Batch, read_step};
use super::progress::{self, Progress};
use super::publish::{Published, publish};
use crate::engine::Digest;
use crate::journal;
use crate::platform::{self, FileVersion};
use crate::session::store::database::Failure;
use crate::session::store::files::{self, Sweep};
use crate::session::store::{file_name, skipped};
use crate::session::{Session, Store};
use crate::util::progress::Progress as ProgressBar;

/// How many new recordings are read between two looks at the clock.
const STEP_RECORDINGS: usize = 64;
/// A session that has ended stays loaded only if it is at least this large, since a takeover may need it next.
const KEEP_LOADED_BYTES: u64 = 1 << 20;
/// How long a session stays loaded once it needs no watching.
const KEEP_LOADED_FOR: Duration = Duration::from_secs(30);

/// The time that is left for reading recordings.
pub(super) struct Slice(Duration);

impl Slice {
    pub const fn of(length: Duration) -> Slice {
        Slice(length)
    }

    pub const fn unlimited() -> Slice {
        Slice(Duration::MAX)
    }

    pub fn is_spent(&self) -> bool {
        self.0.is_zero()
    }

    fn spend_on<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.0 = self.0.saturating_sub(began.elapsed());
        result
    }
}

struct Loaded {
    session: Session,
    inode: u64,
    last_used: Instant,
}

/// Indexes other processes' recordings. It keeps the live ones loaded, so that it reads each byte of them once.
pub(super) struct Indexer {
    store: Store,
    /// By the name of the file.
    loaded: HashMap<String, Loaded>,
    /// The recordings that the last slice did not get to. Listing them again for each slice would take quadratic time.
    backlog: Vec<String>,
    /// The same, for those that have never been indexed.
    new: Vec<String>,
    /// The new recordings that have been read. It may take several slices to fill.
    batch: Batch,
    /// The files that this build can never read, as they were then. The index is not told, since a newer build may
    /// share it.
    skipped: HashMap<String, FileVersion>,
}

impl Indexer {
    pub fn new(store: &Store) -> Indexer {
        Indexer {
            store: store.clone(),
            loaded: HashMap::new(),
            backlog: Vec::new(),
            new: Vec::new(),
            batch: Batch::default(),
            skipped: HashMap::new(),
        }
    }

    /// Indexes everything about `peer`, unless the slice is spent first. `own` is taken from memory.
    pub fn catch_up(
        &mut self,
        db: &Connection,
        peer: Digest,
        own: Option<&Session>,
        slice: &mut Slice,
    ) -> Result<(), Failure> {
        let own_name = own.map(|own| file_name(own.path()));
        if let Some(own) = own {
            self.publish_own(db, own, slice)?;
        }
        if self.waiting() > 0 {
            self.index_waiting(db, peer, slice)?;
            if slice.is_spent() {
                return Ok(());
            }
        }
        files::note_changes(db, &self.store, Sweep::IfDirectoryChanged)?;
        let mut watched = Progress::to_watch(db, peer)?;
        watched.retain(|progress| Some(&progress.name) != own_name.as_ref());
        if !self.loaded.is_empty() {
            let names: HashSet<&String> = watched.iter().map(|progress| &progress.name).collect();
            self.loaded.retain(|name, loaded| names.contains(name) || loaded.last_used.elapsed() < KEEP_LOADED_FOR);
        }
        for progress in watched {
            let is_known = self.loaded.contains_key(&progress.name) || self.skipped.contains_key(&progress.name);
            if progress.session.is_empty() && !is_known {
                self.new.push(progress.name);
                continue;
            }
            if !slice.is_spent() {
                self.refresh(db, peer, &progress, slice)?;
            }
            if slice.is_spent() {
                self.backlog.push(progress.name);
            }
        }
        self.index_waiting(db, peer, slice)
    }

    /// How many recordings are waiting to be read or written.
    fn waiting(&self) -> usize {
        self.new.len() + self.batch.recording_count() + self.backlog.len()
    }

    /// Indexes the recordings that are waiting, unless the slice is spent first.
    fn index_waiting(&mut self, db: &Connection, peer: Digest, slice: &mut Slice) -> Result<(), Failure> {
        let bar = ProgressBar::of_items("Indexing writes", self.waiting());
        while !slice.is_spent() {
            let before = self.waiting();
            if !self.new.is_empty() && !self.batch.is_full() {
                slice.spend_on(|| self.read_new(db, peer))?;
            } else if self.batch.recording_count() > 0 {
                self.backlog.extend(slice.spend_on(|| std::mem::take(&mut self.batch).write(db))?);
            } else if let Some(name) = self.backlog.pop() {
                // Another process may have indexed it meanwhile.
                self.refresh(db, peer, &Progress::of(db, &name)?, slice)?;
                if slice.is_spent() {
                    self.backlog.push(name);
                }
            } else {
                break;
            }
            bar.advance((before - self.waiting()) as u64);
        }
        Ok(())
    }

    /// Reads some of the new recordings into the batch.
    fn read_new(&mut self, db: &Connection, peer: Digest) -> rusqlite::Result<()> {
        let mut names = Vec::new();
        for name in self.new.drain(self.new.len().saturating_sub(STEP_RECORDINGS)..) {
            // Another process may have indexed it meanwhile.
            if Progress::of(db, &name)?.is_to_watch(peer) {
                names.push(name);
            }
        }
        self.batch.read(db, &self.store, peer, names)
    }

    fn publish_own(&self, db: &Connection, own: &Session, slice: &mut Slice) -> Result<(), Failure> {
        let inode = match own.path().metadata() {
            Ok(file) => platform::inode(&file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(journal::Error::Deleted(own.path().to_owned()).into());
            }
            Err(error) => return Err(journal::Error::reading(own.path())(error).into()),
        };
        // The first batch is the usual cost of a write, and does not count as catching up.
        let mut published = publish(db, &self.store, own, inode)?;
        while published == Published::Part && !slice.is_spent() {
            published = slice.spend_on(|| publish(db, &self.store, own, inode))?;
        }
        if published == Published::Outdated {
            // Only the owner's event loop can apply the rest of its session.
            *slice = Slice::of(Duration::ZERO);
        }
        Ok(())
    }

    /// Indexes one recording, if it has changed.
    pub fn refresh(
        &mut self,
        db: &Connection,
        peer: Digest,
        indexed: &Progress,
        slice: &mut Slice,
    ) -> Result<(), Failure> {
        let path = self.store.locate(&indexed.name);
        let version = FileVersion::of(&path);
        if version.is_some() && self.skipped.get(&indexed.name) == version.as_ref() {
            return Ok(());
        }
        match self.try_refresh(db, peer, indexed, &path, slice) {
            Err(Failure::Recording(journal::Error::Read { cause, .. })) if cause.kind() == io::ErrorKind::NotFound => {
                self.loaded.remove(&indexed.name);
                if slice.spend_on(|| progress::forget(db, &self.store, &indexed.name))? {
                    return self.refresh(db, peer, &Progress::of(db, &indexed.name)?, slice);
                }
                Ok(())
            }
            // The owner has yet to write the header, so the file stays among the recordings to watch.
            Err(Failure::Recording(journal::Error::Empty(_))) => Ok(()),
            Err(Failure::Recording(error)) if error.is_permanent() => {
                self.loaded.remove(&indexed.name);
                progress::reset(db, indexed)?;
                self.skipped.extend(version.map(|version| (indexed.name.clone(), version)));
                skipped::report(&path, &error);
                Ok(())
            }
            other => other,
        }
    }

    fn try_refresh(
        &mut self,
        db: &Connection,
        peer: Digest,
        indexed: &Progress,
        path: &Path,
        slice: &mut Slice,
    ) -> Result<(), Failure> {
        let (file, is_live) = journal::inspect(path)?;
        if indexed.covers(&file) && indexed.is_live == is_live {
            return Ok(());
        }
        while !slice.is_spent() {
            if slice.spend_on(|| self.step(db, peer, &indexed.name))? == Published::All {
                break;
            }
        }
        Ok(())
    }

    /// Reads the next part of a recording, and publishes a batch of changes once there is no more to read.
    fn step(&mut self, db: &Connection, peer: Digest, name: &str) -> Result<Published, Failure> {
        let Loaded { session, inode, .. } = load(&mut self.loaded, &self.store, name)?;
        session.page_out();
        if let Some(other) = read_step(session, peer)? {
            self.loaded.remove(name);
            progress::set_only_peer(db, name, other)?;
            return Ok(Published::All);
        }
        if !session.is_caught_up {
            return Ok(Published::Part);
        }
        let published = publish(db, &self.store, session, *inode)?;
        if published == Published::All && !session.is_live && session.extent().read < KEEP_LOADED_BYTES {
            self.loaded.remove(name);
        }
        Ok(published)
    }

    /// The session in the file with this name, read to its end.
    pub fn session(&mut self, name: &str) -> Result<&Session, journal::Error> {
        let session = &mut load(&mut self.loaded, &self.store, name)?.session;
        session.poll(u64::MAX)?;
        Ok(session)
    }
}

/// Opens a session, unless it is loaded and its file has only grown since.
fn load<'a>(
    loaded: &'a mut HashMap<String, Loaded>,
    store: &Store,
    name: &str,
) -> Result<&'a mut Loaded, journal::Error> {
    let path = store.locate(name);
    let file = path.metadata().map_err(journal::Error::reading(&path))?;
    let inode = platform::inode(&file);
    let is_current = |known: &Loaded| {
        known.inode == inode && known.session.path() == path && known.session.extent().read <= file.len()
    };
    let entry = match loaded.entry(name.to_owned()) {
        Entry::Occupied(known) if is_current(known.get()) => known.into_mut(),
        entry => {
            let mut session = Session::open_recording(&path)?;
            session.enable_paging();
            entry.insert_entry(Loaded { session, inode, last_used: Instant::now() }).into_mut()
        }
    };
    entry.last_used = Instant::now();
    Ok(entry)
}
