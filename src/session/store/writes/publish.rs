//! Brings the index's rows for one session up to date with that session's state.
//!
//! Any process that has read a recording may publish it. Each transaction starts from the progress that it finds in the
//! index, so publishers need not know of each other, and none puts an older state over a newer one.

use std::collections::HashSet;
use std::path::PathBuf;

use rusqlite::Connection;

use super::PriorCallTable;
use super::progress::Progress;
use crate::engine::retry::PriorCall;
use crate::engine::{CallId, Digest};
use crate::journal;
use crate::platform;
use crate::session::store::database::{Failure, begin};
use crate::session::store::file_name;
use crate::session::{Session, Store};

/// About how many changed calls one transaction writes, so that other writers get their turn.
const BATCH_CALLS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Published {
    /// The index is as current as the session, or more so.
    All,
    /// There is more to publish.
    Part,
    /// Another process has begun to publish a later state, so the session has to be read further.
    Outdated,
}

pub(super) enum Prepared {
    /// There is nothing to write, for this reason.
    Nothing(Published),
    Rows(Box<Rows>),
}

/// One batch of a session's changes.
pub(super) struct Rows {
    path: PathBuf,
    /// The length of the file when it was read.
    file_bytes: u64,
    before: Progress,
    after: Progress,
    /// Whether the index's rows are from another file of the same name.
    is_replaced: bool,
    present: Vec<PriorCall>,
    moved: Vec<CallId>,
}

/// The peer of a tap's session.
pub(super) fn only_peer(session: &Session) -> Option<Digest> {
    let mut peers = session.state.peers.iter().map(|peer| peer.record.identity);
    peers.next().filter(|first| session.state.is_tap && peers.all(|other| other == *first))
}

/// Publishes the next batch of changes of a session, which was read from the file with this `inode`.
pub(super) fn publish(db: &Connection, store: &Store, session: &Session, inode: u64) -> Result<Published, Failure> {
    match prepare(db, store, session, inode)? {
        Prepared::Nothing(published) => Ok(published),
        Prepared::Rows(rows) => {
            let transaction = begin(db)?;
            let published = rows.write(db)?;
            transaction.commit()?;
            Ok(published)
        }
    }
}

/// Derives the rows that [`publish`] writes. This reads the recording, so no transaction should be open.
pub(super) fn prepare(db: &Connection, store: &Store, session: &Session, inode: u64) -> Result<Prepared, Failure> {
    let path = session.path();
    let name = file_name(path);
    let table = PriorCallTable::new(db);
    let clock = session.state.last_moment();
    let clock_offset = clock.wall.0.saturating_sub(clock.steady.0);
    let bytes = session.extent().read;

    let indexed = Progress::of(db, &name)?;
    let file = path.metadata().map_err(journal::Error::reading(path))?;
    if platform::inode(&file) != inode {
        return Ok(Prepared::Nothing(Published::Outdated));
    }
    // A recording can be shorter than it was only if the machine died before all of it reached the disk.
    let is_replaced = indexed.inode != inode || indexed.bytes > file.len();
    if !is_replaced && indexed.bytes > bytes {
        return Ok(Prepared::Nothing(if indexed.is_complete { Published::All } else { Published::Outdated }));
    }
    if !is_replaced && indexed.is_complete && (indexed.bytes, indexed.is_live) == (bytes, session.is_live) {
        return Ok(Prepared::Nothing(Published::All));
    }

    // Every stored time moves with the wall clock.
    let first_record = if is_replaced || indexed.clock_offset != clock_offset { 0 } else { indexed.next_record };
    let changes = session.state.changes_since(first_record, BATCH_CALLS);
    let mut ids: HashSet<CallId> = changes.writes.iter().map(|index| session.calls()[*index].id).collect();
    if changes.is_last && !session.is_live {
        // The end of the process changes these without a record of its own.
        ids.extend(table.in_flight(&name)?);
        ids.extend(session.state.calls_in_progress().map(|(_, call)| call.id));
    }
    let is_marker = path.starts_with(store.home.markers());
    let writes = ids.into_iter().filter_map(|id| session.call(id)).filter(|call| call.is_write());
    let (present, moved): (Vec<_>, Vec<_>) = writes.partition(|call| call.is_present());
    let summarise = |call| {
        let prior = session.prior_call(call);
        PriorCall { shape: prior.shape.filter(|_| !is_marker), ..prior }
    };
    let present: Vec<PriorCall> = present.into_iter().map(summarise).collect();

    let progress = Progress {
        name,
        session: session.id().to_owned(),
        inode,
        bytes,
        next_record: changes.next_record,
        clock_offset,
        is_live: session.is_live,
        is_complete: changes.is_last,
        only_peer: only_peer(session),
    };
    Ok(Prepared::Rows(Box::new(Rows {
        path: path.to_owned(),
        file_bytes: session.extent().total,
        before: indexed,
        after: progress,
        is_replaced,
        present,
        moved: moved.into_iter().map(|call| call.id).collect(),
    })))
}

impl Rows {
    pub fn call_count(&self) -> usize {
        self.present.len() + self.moved.len()
    }

    /// Writes the rows, unless they have become outdated. The caller holds a transaction, in which nothing has been
    /// written if the recording is the cause of an error.
    pub fn write(&self, db: &Connection) -> Result<Published, Failure> {
        let name = &self.after.name;
        if Progress::of(db, name)? != self.before {
            return Ok(Published::Part);
        }
        // A change since the session was read may have been noted already, and nothing would bring it up again.
        if !self.after.is_live {
            let file = self.path.metadata().map_err(journal::Error::reading(&self.path))?;
            if file.len() > self.file_bytes || platform::inode(&file) != self.after.inode {
                return Ok(Published::Outdated);
            }
        }
        let table = PriorCallTable::new(db);
        if self.is_replaced {
            table.remove_source(name)?;
        }
        for call in &self.present {
            table.put(name, call)?;
        }
        for id in &self.moved {
            table.remove(name, *id)?;
        }
        self.after.save(db)?;
        Ok(if self.after.is_complete { Published::All } else { Published::Part })
    }
}
