//! How far each recording has been indexed, and which recordings have to be looked at again.
//!
//! [`files`](crate::session::store::files) marks the recordings that are new, changed or gone. Besides those, only the
//! live ones need watching.

use std::fs::Metadata;

use rusqlite::{Connection, Result, Row, params};

use super::PriorCallTable;
use crate::engine::{Digest, Time};
use crate::platform;
use crate::session::Store;
use crate::session::store::database::{begin, execute, rows};
use crate::session::store::files::Version;

pub(super) const SCHEMA: &str = "
    CREATE TABLE recordings (
        name TEXT PRIMARY KEY, session TEXT NOT NULL DEFAULT '', inode INTEGER NOT NULL DEFAULT 0,
        bytes INTEGER NOT NULL DEFAULT 0, next_record INTEGER NOT NULL DEFAULT 0, clock_offset INTEGER NOT NULL DEFAULT 0,
        is_live INTEGER NOT NULL DEFAULT 0, is_complete INTEGER NOT NULL DEFAULT 0, only_peer BLOB NOT NULL DEFAULT x''
    ) WITHOUT ROWID;
    CREATE INDEX recordings_by_session ON recordings (session);
    CREATE INDEX recordings_to_watch ON recordings (only_peer) WHERE is_live OR NOT is_complete;";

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

    /// Whether [`Progress::to_watch`] would list this recording.
    pub fn is_to_watch(&self, peer: Digest) -> bool {
        (self.is_live || !self.is_complete) && self.only_peer.is_none_or(|only| only == peer)
    }

    /// The taps of other peers that may have more to be indexed, and that may have changed after `since`.
    pub fn of_other_peers(db: &Connection, peer: Digest, since: Time) -> Result<Vec<Progress>> {
        let sql = "SELECT recordings.* FROM (
                       SELECT name FROM files WHERE is_watched UNION ALL
                       SELECT name FROM files WHERE modified > ?2 AND NOT is_watched
                   ) AS recent CROSS JOIN recordings ON recordings.name = CAST(recent.name AS TEXT)
                   WHERE (is_live OR NOT is_complete) AND only_peer NOT IN (x'', ?1)";
        rows(db, sql, params![peer.0, since.0])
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

/// Has a recording looked at again by the guards of every peer, unless its row accounts for the `version` that its
/// file has now. A file that is gone has none.
pub(in crate::session::store) fn mark_changed(db: &Connection, name: &str, version: Option<Version>) -> Result<()> {
    let sql = "INSERT INTO recordings (name) VALUES (?1) ON CONFLICT DO UPDATE SET is_complete = 0, only_peer = x''
               WHERE inode IS NOT ?2 OR (bytes != ?3 AND is_complete AND NOT is_live)";
    execute(db, sql, params![name, version.map(|file| file.inode), version.map(|file| file.bytes)])
}

/// Leaves a tap's recording to the guards of its own peer.
pub(super) fn set_only_peer(db: &Connection, name: &str, peer: Digest) -> Result<()> {
    execute(db, "UPDATE recordings SET only_peer = ?2 WHERE name = ?1", params![name, peer.0])
}

/// Removes a recording that no longer exists, with its calls.
///
/// Returns whether another file has taken its name, as a session's markers do.
pub(super) fn forget(db: &Connection, store: &Store, name: &str) -> Result<bool> {
    let transaction = begin(db)?;
    PriorCallTable::new(db).remove_source(name)?;
    execute(db, "DELETE FROM recordings WHERE name = ?1", [name])?;
    let is_replaced = store.locate(name).exists();
    if is_replaced {
        mark_changed(db, name, None)?;
    }
    transaction.commit().map(|()| is_replaced)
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
