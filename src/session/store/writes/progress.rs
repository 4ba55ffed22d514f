//! How far each recording has been indexed, and which recordings have to be looked at again.
//!
//! A recording changes only while a process owns it. An owner that begins or takes over a recording changes the
//! modification time of the sessions' directory. So until that time changes, only live recordings need watching.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, Result, Row, params};

use super::PriorCallTable;
use crate::engine::Digest;
use crate::journal;
use crate::platform;
use crate::session::Store;
use crate::session::store::database::{Failure, begin, execute, rows};
use crate::session::store::entries_in;

pub(super) const SCHEMA: &str = "
    CREATE TABLE recordings (
        name TEXT PRIMARY KEY, session TEXT NOT NULL DEFAULT '', inode INTEGER NOT NULL DEFAULT 0,
        bytes INTEGER NOT NULL DEFAULT 0, next_record INTEGER NOT NULL DEFAULT 0, clock_offset INTEGER NOT NULL DEFAULT 0,
        is_live INTEGER NOT NULL DEFAULT 0, is_complete INTEGER NOT NULL DEFAULT 0, only_peer BLOB NOT NULL DEFAULT x''
    ) WITHOUT ROWID;
    CREATE INDEX recordings_by_session ON recordings (session);
    CREATE INDEX recordings_to_watch ON recordings (only_peer) WHERE is_live OR NOT is_complete;
    CREATE TABLE listing (modified TEXT NOT NULL);";

/// Two changes to a directory can get the same time if they are closer together than this.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(20);
/// The same, on a file system that keeps only whole seconds.
const COARSE_TIMESTAMP_GRANULARITY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// The file's name, which a session shares with its markers.
    pub name: String,
    /// The session's id.
    pub session: String,
    pub inode: u64,
    /// No row is from a later state of the recording than this many bytes.
    pub bytes: u64,
    /// The calls that changed before this record have been indexed.
    pub next_record: usize,
    /// How far the session's wall clock was ahead of its steady clock, in microseconds.
    pub clock_offset: i64,
    pub is_live: bool,
    /// Whether every change within `bytes` has been indexed.
    pub is_complete: bool,
    /// The peer of a tap, whose recording matters to no other.
    pub only_peer: Option<Digest>,
}

impl TryFrom<&Row<'_>> for Progress {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> Result<Progress> {
        Ok(Progress {
            name: row.get(0)?,
            session: row.get(1)?,
            inode: row.get::<_, i64>(2)? as u64,
            bytes: row.get::<_, i64>(3)? as u64,
            next_record: row.get::<_, i64>(4)? as usize,
            clock_offset: row.get(5)?,
            is_live: row.get(6)?,
            is_complete: row.get(7)?,
            only_peer: row.get::<_, Vec<u8>>(8)?.try_into().ok().map(Digest),
        })
    }
}

impl Progress {
    pub fn of(db: &Connection, name: &str) -> Result<Progress> {
        let found = rows(db, "SELECT * FROM recordings WHERE name = ?1", [name])?.pop();
        Ok(found.unwrap_or_else(|| Progress { name: name.to_owned(), ..Progress::default() }))
    }

    /// If the user has copied a recording, the longer file counts.
    pub fn of_session(db: &Connection, id: &str) -> Result<Option<Progress>> {
        Ok(rows(db, "SELECT * FROM recordings WHERE session = ?1 ORDER BY bytes DESC LIMIT 1", [id])?.pop())
    }

    /// The recordings that may have gained something about this peer.
    pub fn to_watch(db: &Connection, peer: Digest) -> Result<Vec<Progress>> {
        rows(db, "SELECT * FROM recordings WHERE (is_live OR NOT is_complete) AND only_peer IN (x'', ?1)", [peer.0])
    }

    /// The taps of other peers that may have more to be indexed.
    pub fn of_other_peers(db: &Connection, peer: Digest) -> Result<Vec<Progress>> {
        rows(db, "SELECT * FROM recordings WHERE (is_live OR NOT is_complete) AND only_peer NOT IN (x'', ?1)", [peer.0])
    }

    /// Whether this is how far the file has been indexed, and there is no more of it.
    pub fn covers(&self, file: &Metadata) -> bool {
        self.is_complete && self.inode == platform::inode(file) && self.bytes == file.len()
    }

    pub fn save(&self, db: &Connection) -> Result<()> {
        let only_peer = self.only_peer.as_ref().map_or(&[][..], |peer| &peer.0);
        let values = params![
            self.name,
            self.session,
            self.inode as i64,
            self.bytes as i64,
            self.next_record as i64,
            self.clock_offset,
            self.is_live,
            self.is_complete,
            only_peer
        ];
        // An update leaves alone the indexes whose columns it does not set, which saves two pages for each write.
        let sql = "UPDATE recordings SET bytes = ?4, next_record = ?5, clock_offset = ?6
                   WHERE (name, session, inode, is_live, is_complete, only_peer) = (?1, ?2, ?3, ?7, ?8, ?9)";
        if db.prepare_cached(sql)?.execute(values)? == 0 {
            execute(db, "INSERT OR REPLACE INTO recordings VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)", values)?;
        }
        Ok(())
    }
}

/// Has a recording looked at again, by the guards of every peer.
pub(super) fn mark_changed(db: &Connection, name: &str) -> Result<()> {
    let sql = "INSERT INTO recordings (name) VALUES (?1) ON CONFLICT DO UPDATE SET is_complete = 0, only_peer = x''";
    execute(db, sql, [name])
}

/// Leaves a tap's recording to the guards of its own peer.
pub(super) fn set_only_peer(db: &Connection, name: &str, peer: Digest) -> Result<()> {
    execute(db, "UPDATE recordings SET only_peer = ?2 WHERE name = ?1", params![name, peer.0])
}

/// Removes a recording that no longer exists, with its calls.
pub(super) fn forget(db: &Connection, name: &str) -> Result<()> {
    let transaction = begin(db)?;
    PriorCallTable::new(db).remove_source(name)?;
    execute(db, "DELETE FROM recordings WHERE name = ?1", [name])?;
    // The session's markers may have taken its place since the directories were listed.
    execute(db, "DELETE FROM listing", [])?;
    transaction.commit()
}

/// Removes the calls of a file that cannot be read any more. The file stays among the recordings to watch.
pub(super) fn reset(db: &Connection, indexed: &Progress) -> Result<()> {
    let unread = Progress { name: indexed.name.clone(), ..Progress::default() };
    if *indexed == unread {
        return Ok(());
    }
    let transaction = begin(db)?;
    PriorCallTable::new(db).remove_source(&indexed.name)?;
    unread.save(db)?;
    transaction.commit()
}

/// Marks the recordings that are new, changed or gone, if a directory has changed since any process last did so.
pub(super) fn list_if_changed(db: &Connection, store: &Store) -> std::result::Result<(), Failure> {
    let times = [modified(&store.home.sessions())?, modified(&store.home.markers())?];
    let stamp = format!("{} {}", times[0].as_nanosecond(), times[1].as_nanosecond());
    if rows::<(String,)>(db, "SELECT modified FROM listing", [])?.iter().any(|(listed,)| *listed == stamp) {
        return Ok(());
    }
    let would_show_next_change = times.into_iter().all(is_past_granularity);

    let known: Vec<Progress> = rows(db, "SELECT * FROM recordings", [])?;
    let mut known: HashMap<&str, &Progress> = known.iter().map(|progress| (&*progress.name, progress)).collect();
    // A session comes after its markers, and so takes their place.
    let paths = [entries_in(&store.home.markers())?, entries_in(&store.home.sessions())?].concat();
    let files: HashMap<&str, &Path> =
        paths.iter().filter_map(|path| Some((path.file_name()?.to_str()?, &**path))).collect();
    let mut changed = Vec::new();
    for (name, path) in files {
        let is_accounted_for = |progress: &Progress| {
            progress.is_live || !progress.is_complete || path.metadata().is_ok_and(|file| progress.covers(&file))
        };
        if !known.remove(name).is_some_and(is_accounted_for) {
            changed.push(name);
        }
    }

    let transaction = begin(db)?;
    for name in changed.into_iter().chain(known.into_keys()) {
        mark_changed(db, name)?;
    }
    execute(db, "DELETE FROM listing", [])?;
    if would_show_next_change {
        execute(db, "INSERT INTO listing VALUES (?1)", [stamp])?;
    }
    Ok(transaction.commit()?)
}

fn modified(directory: &Path) -> std::result::Result<Timestamp, journal::Error> {
    match directory.metadata().and_then(|metadata| metadata.modified()) {
        Ok(time) => Ok(Timestamp::try_from(time).unwrap_or_default()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Timestamp::UNIX_EPOCH),
        Err(error) => Err(journal::Error::reading(directory)(error)),
    }
}

fn is_past_granularity(modified: Timestamp) -> bool {
    let granularity =
        if modified.subsec_nanosecond() == 0 { COARSE_TIMESTAMP_GRANULARITY } else { TIMESTAMP_GRANULARITY };
    Timestamp::now().duration_since(modified).unsigned_abs() > granularity
}
