//! Indexes many small recordings in one transaction.
//!
//! Ids and fingerprints are random, so each call changes other pages of the index. Only a large transaction writes
//! fewer pages than it has calls, and writing them costs far more than reading the recordings.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::progress;
use super::publish::{Prepared, Published, Rows, only_peer, prepare};
use crate::engine::Digest;
use crate::journal;
use crate::platform;
use crate::session::store::database::{Failure, begin};
use crate::session::{Session, Store};
use crate::util::parallel;

/// How much of a recording is read first, to learn whether it is the tap of another peer.
const HEAD_BYTES: u64 = 2 << 10;
/// How much is read between two looks at the clock.
const STEP_BYTES: u64 = 512 << 10;
/// A larger recording is indexed in steps, with transactions of its own.
const MAX_RECORDING_BYTES: u64 = 128 << 10;
/// A batch is full once it has this many recordings and calls.
const MAX_ROWS: usize = 4_096;
/// A transaction ends after this long, well before another writer stops waiting for it.
const MAX_TRANSACTION: Duration = Duration::from_millis(100);
/// SQLite's cache while a batch is written. With less, a transaction writes the same pages out again and again.
const CACHE_KIB: i64 = 24 << 10;

/// Reads the next part of a recording. Returns the peer of its tap, if that is not `peer`.
pub(super) fn read_step(session: &mut Session, peer: Digest) -> Result<Option<Digest>, journal::Error> {
    session.poll(if session.state.peers.is_empty() { HEAD_BYTES } else { STEP_BYTES })?;
    Ok(only_peer(session).filter(|only| *only != peer))
}

enum Change {
    /// The file with this inode is the tap of another peer.
    OnlyPeer {
        path: PathBuf,
        inode: u64,
        peer: Digest,
    },
    Rows(Box<Rows>),
}

/// Recordings that have been read, and have yet to be written to the index.
#[derive(Default)]
pub(super) struct Batch {
    /// With the name of each file.
    changes: Vec<(String, Change)>,
    rows: usize,
    /// The recordings that have to be indexed one by one, which also reports what is wrong with them.
    left: Vec<String>,
}

impl Batch {
    pub fn recording_count(&self) -> usize {
        self.changes.len() + self.left.len()
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MAX_ROWS
    }

    /// Reads the recordings with these names, as far as they matter to `peer`.
    pub fn read(&mut self, db: &Connection, store: &Store, peer: Digest, names: Vec<String>) -> rusqlite::Result<()> {
        let sessions = parallel::map("Reading sessions", &names, |name| read_if_small(&store.locate(name), peer));
        for (name, read) in names.into_iter().zip(sessions) {
            self.rows += 1;
            match read {
                Some((session, inode, Some(peer))) => {
                    self.changes.push((name, Change::OnlyPeer { path: session.path().to_owned(), inode, peer }));
                }
                Some((session, inode, None)) => match prepare(db, store, &session, inode) {
                    Ok(Prepared::Rows(rows)) => {
                        self.rows += rows.call_count();
                        self.changes.push((name, Change::Rows(rows)));
                    }
                    Ok(Prepared::Nothing(_)) | Err(Failure::Recording(_)) => self.left.push(name),
                    Err(Failure::Sql(cause)) => return Err(cause),
                },
                None => self.left.push(name),
            }
        }
        Ok(())
    }

    /// Writes what has been read. Returns the names of the recordings that it has not finished.
    pub fn write(self, db: &Connection) -> rusqlite::Result<Vec<String>> {
        let usual: i64 = db.pragma_query_value(None, "cache_size", |row| row.get(0))?;
        // A negative size is in KiB.
        db.pragma_update(None, "cache_size", -CACHE_KIB)?;
        let left = self.write_changes(db);
        db.pragma_update(None, "cache_size", usual)?;
        left
    }

    fn write_changes(mut self, db: &Connection) -> rusqlite::Result<Vec<String>> {
        let mut changes = self.changes.into_iter().peekable();
        while changes.peek().is_some() {
            let transaction = begin(db)?;
            let began = Instant::now();
            for (name, change) in changes.by_ref() {
                if !change.write(db, &name)? {
                    self.left.push(name);
                }
                if began.elapsed() >= MAX_TRANSACTION {
                    break;
                }
            }
            transaction.commit()?;
        }
        Ok(self.left)
    }
}

impl Change {
    /// Returns whether the recording needs nothing more.
    fn write(&self, db: &Connection, name: &str) -> rusqlite::Result<bool> {
        match self {
            Change::OnlyPeer { path, inode, peer } => {
                let is_same_file = path.metadata().is_ok_and(|file| platform::inode(&file) == *inode);
                if is_same_file {
                    progress::set_only_peer(db, name, *peer)?;
                }
                Ok(is_same_file)
            }
            Change::Rows(rows) => match rows.write(db) {
                Ok(published) => Ok(published == Published::All),
                Err(Failure::Recording(_)) => Ok(false),
                Err(Failure::Sql(cause)) => Err(cause),
            },
        }
    }
}

/// Returns a session, its file's inode, and the peer of its tap if that is not `peer`. Only in that case may the
/// session be live or large, because the rest of it is not read.
fn read_if_small(path: &Path, peer: Digest) -> Option<(Session, u64, Option<Digest>)> {
    let inode = platform::inode(&path.metadata().ok()?);
    let mut session = Session::open_recording(path).ok()?;
    loop {
        let other = read_step(&mut session, peer).ok()?;
        if other.is_none() && (session.is_live || session.extent().total > MAX_RECORDING_BYTES) {
            return None;
        }
        if other.is_some() || session.is_caught_up {
            return Some((session, inode, other));
        }
    }
}
