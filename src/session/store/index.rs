//! Keys and session summaries across all sessions, in SQLite.
//!
//! The recordings are the only truth. Before it answers about a key, the index reads whatever
//! they have gained since last time, so a crash cannot leave it wrong, and deleting it loses
//! nothing that a recording still holds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Params, params};

use super::index_buffer::{BufferContents, BufferedWrite, IndexBuffer};
use crate::engine::{CallId, Contract, Digest, Key, Time};
use crate::journal::{self, Approve, Entry, Event, Intent, Reader, Record, Restore, Resume};
use crate::platform;
use crate::session::{CallLocator, Error, Listing, Store, Summary};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS scans (file TEXT PRIMARY KEY, bytes INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS calls (
        id TEXT NOT NULL, file TEXT NOT NULL, peer TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (id, file)
    );
    CREATE INDEX IF NOT EXISTS calls_by_key ON calls (key, peer);
    CREATE TABLE IF NOT EXISTS writes (
        request TEXT NOT NULL, file TEXT NOT NULL, id TEXT NOT NULL, peer TEXT NOT NULL, at INTEGER NOT NULL,
        PRIMARY KEY (request, file, id)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS writes_by_time ON writes (peer, at);
    CREATE INDEX IF NOT EXISTS writes_by_request ON writes (request, at);
    CREATE TABLE IF NOT EXISTS settled (file TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (file, id)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS challenges (
        id INTEGER PRIMARY KEY, request TEXT NOT NULL, call TEXT NOT NULL, caller TEXT NOT NULL, at INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS summaries (
        file TEXT PRIMARY KEY, bytes INTEGER NOT NULL, release TEXT NOT NULL, summary TEXT NOT NULL
    );";
const INSERT_CALL: &str = "INSERT OR IGNORE INTO calls VALUES (?1, ?2, ?3, ?4)";
const INSERT_WRITE: &str = "INSERT OR REPLACE INTO writes VALUES (?1, ?2, ?3, ?4, ?5)";
/// A copy that waits for its task to be followed was not asked for again, so it sorts before every write that was.
const INSERT_FOLLOWED: &str = "INSERT OR IGNORE INTO writes VALUES (?1, ?2, ?3, ?4, 0)";
/// An edited write goes by what was asked for and by what was sent.
const INSERT_EDIT: &str = "INSERT OR IGNORE INTO writes SELECT ?1, file, id, peer, min(at) FROM writes WHERE file = ?2 AND id = ?3 GROUP BY id";
/// A summary holds verdicts, and another release may reach better ones.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The index, held by one process at a time. Hold it from asking about a key until the intent
/// that claims the key is recorded, and of several racing processes exactly one will claim it.
pub struct Index {
    store: Store,
    db: Connection,
    path: PathBuf,
    /// It is the lock too. An index in memory has none.
    buffer: Option<IndexBuffer>,
    /// The file that `db` is open on, which someone may delete.
    inode: Option<platform::FileId>,
}

impl Index {
    /// How many writes `equal_writes` and `latest_writes` return at most.
    pub const LATEST_WRITES: usize = 8;

    pub fn lock(store: &Store) -> Result<Index, Error> {
        let data = store.home.data();
        let path = store.home.data().join("index.sqlite");
        let buffer =
            platform::create_private_directory(data).and_then(|()| IndexBuffer::open(&data.join("index.lock")));
        let buffer = buffer.and_then(|buffer| buffer.lock().map(|()| buffer)).map_err(journal::Error::writing(data))?;
        // The log of an index that was deleted must not be replayed into a new one.
        let db = if path.exists() { open(&path).or_else(|_| rebuild(&path))? } else { rebuild(&path)? };
        Ok(Index { store: store.clone(), db, inode: platform::FileId::of(&path), path, buffer: Some(buffer) })
    }

    /// For queries only. Where the home cannot be written to, an index in memory will do.
    pub(in crate::session) fn lock_or_in_memory(store: &Store) -> Result<Index, Error> {
        Index::lock(store).or_else(|_| {
            let path = PathBuf::from("in memory");
            let db = Connection::open_in_memory().and_then(|db| db.execute_batch(SCHEMA).map(|()| db));
            let db = db.map_err(|cause| Error::Index { path: path.clone(), cause })?;
            Ok(Index { store: store.clone(), db, path, buffer: None, inode: None })
        })
    }

    /// Opens the index for a guard, which keeps it open and takes it with [`Index::with_lock`]. Guards
    /// record each write as they begin it, so the recordings have to be read only now.
    pub fn open_shared(store: &Store) -> Result<Index, Error> {
        let mut index = Index::lock(store)?;
        index.with_rebuild_on_corruption(|index| index.catch_up().map(drop))?;
        index.unlock();
        Ok(index)
    }

    /// Does something while no other process can.
    pub fn with_lock<T, E: From<Error>>(&mut self, action: impl FnOnce(&Index) -> Result<T, E>) -> Result<T, E> {
        if platform::FileId::of(&self.path) != self.inode || !self.buffer.iter().all(IndexBuffer::is_shared) {
            *self = Index::open_shared(&self.store)?;
        }
        let locked = self.buffer.as_ref().map_or(Ok(()), IndexBuffer::lock);
        let result = match locked {
            Ok(()) => action(self),
            Err(error) => Err(Error::from(journal::Error::writing(&self.path)(error)).into()),
        };
        self.unlock();
        result
    }

    fn unlock(&self) {
        if let Some(buffer) = &self.buffer {
            buffer.unlock();
        }
    }

    /// Records that a write was asked for `at` a time on the wall clock.
    pub fn record_write(&self, peer: Digest, request: Digest, at: Time, call: &CallLocator) -> Result<(), Error> {
        let Some(buffer) = &self.buffer else { return Ok(()) };
        let write = BufferedWrite { request, file: file_name(&call.path), call: call.call, peer, at: at.0 };
        Ok(buffer.add(&write).map_err(journal::Error::writing(&self.path))?)
    }

    /// The latest writes with this request, the newest first.
    pub fn equal_writes(&self, request: Digest) -> Result<Vec<CallLocator>, Error> {
        let request = String::from(request);
        self.flush_buffer(|buffered| buffered.contains(&request))?;
        self.locators(
            "SELECT file, id FROM writes WHERE request = ?1 ORDER BY at DESC LIMIT ?2",
            params![request, Index::LATEST_WRITES as i64],
        )
    }

    /// Every write with this request that is not in the `own` session and not [marked](Index::mark_settled), the
    /// newest first. Ask for the latest ones before, which flushes the buffer.
    pub fn unsettled_writes(&self, request: Digest, own: &Path) -> Result<Vec<CallLocator>, Error> {
        let sql = "SELECT file, id FROM writes WHERE request = ?1 AND (file < ?2 OR file > ?2) AND NOT EXISTS
                   (SELECT 1 FROM settled WHERE settled.file = writes.file AND settled.id = writes.id) ORDER BY at DESC";
        self.locators(sql, [String::from(request), file_name(own)])
    }

    /// Notes that no request can be a retry of this write any more, so that its recording need not be read again.
    pub fn mark_settled(&self, write: &CallLocator) -> Result<(), Error> {
        self.execute(
            "INSERT OR IGNORE INTO settled VALUES (?1, ?2)",
            params![file_name(&write.path), write.call.as_str()],
        )
    }

    /// The same as `latest_writes`, with those that no guard has recorded here, such as the operator's. This has to
    /// read the recordings.
    pub fn all_equal_writes(&self, requests: &[Digest]) -> Result<Vec<CallLocator>, Error> {
        self.catch_up().and_then(|_| self.latest_writes(requests))
    }

    /// The latest writes of a request that may have been recorded with any of these fingerprints.
    pub fn latest_writes(&self, requests: &[Digest]) -> Result<Vec<CallLocator>, Error> {
        if let [only] = requests {
            return self.equal_writes(*only);
        }
        let requests: Vec<String> = requests.iter().copied().map(String::from).collect();
        self.flush_buffer(|buffered| requests.iter().any(|request| buffered.contains(request)))?;
        // Each part is limited by itself, so that a request that has been made very often is not sorted whole.
        let latest = format!("ORDER BY at DESC LIMIT {}", Index::LATEST_WRITES);
        let part = format!("SELECT * FROM (SELECT file, id, at FROM writes WHERE request = ? {latest})");
        let sql = format!("SELECT file, id FROM ({}) {latest}", vec![part; requests.len()].join(" UNION ALL "));
        self.locators(&sql, rusqlite::params_from_iter(requests))
    }

    /// Whether any other write to a peer was asked for after a time on the wall clock.
    pub fn has_other_write(&self, peer: Digest, request: Digest, since: Time) -> Result<bool, Error> {
        let peer = String::from(peer);
        self.flush_buffer(|buffered| buffered.contains(&peer))?;
        let sql = "SELECT file, id FROM writes WHERE peer = ?1 AND at > ?2 AND request != ?3 LIMIT 1";
        Ok(!self.locators(sql, params![peer, since.0, String::from(request)])?.is_empty())
    }

    /// Flushes buffered writes to SQLite when the buffer is full, or before a query that needs them.
    fn flush_buffer(&self, is_needed: impl FnOnce(&BufferContents) -> bool) -> Result<(), Error> {
        let Some(buffer) = &self.buffer else { return Ok(()) };
        let buffered = buffer.read().map_err(journal::Error::reading(&self.path))?;
        if !buffered.is_full() && !is_needed(&buffered) {
            return Ok(());
        }
        let flush = || {
            let transaction = self.db.unchecked_transaction()?;
            let mut insert = self.db.prepare_cached(INSERT_WRITE)?;
            for BufferedWrite { request, file, call, peer, at } in buffered.iter() {
                insert.execute(params![String::from(request), file, call.as_str(), String::from(peer), at])?;
            }
            transaction.commit()
        };
        // After a crash between these two, the same writes are only flushed again.
        flush().map_err(self.to_error())?;
        Ok(buffer.clear().map_err(journal::Error::writing(&self.path))?)
    }

    /// The call that has this key on this peer.
    pub fn call_with_key(&mut self, peer: Digest, key: &Key) -> Result<Option<CallLocator>, Error> {
        let sql = "SELECT file, id FROM calls WHERE key = ?1 AND peer = ?2 ORDER BY file LIMIT 1";
        // A recording that cannot be read may hold the key, so that is an error here.
        self.with_rebuild_on_corruption(|index| {
            if let Some(unreadable) = index.catch_up()? {
                return Err(unreadable.into());
            }
            let holder = index.locators(sql, params![key.as_str(), String::from(peer)])?.pop();
            holder.map(|locator| index.store.restore_from_marker(index, locator)).transpose()
        })
    }

    /// The call that has each of these keys, on whichever peer.
    pub fn calls_with_keys(&mut self, keys: &[Key]) -> Result<Vec<Option<CallLocator>>, Error> {
        let sql = "SELECT file, id FROM calls WHERE key = ?1 ORDER BY file LIMIT 1";
        self.with_rebuild_on_corruption(|index| {
            if let Some(unreadable) = index.catch_up()? {
                return Err(unreadable.into());
            }
            keys.iter().map(|key| Ok(index.locators(sql, [key.as_str()])?.pop())).collect()
        })
    }

    /// Forgets how far it has read a session and its markers, before one takes the place of the other.
    pub(in crate::session) fn reset_scan(&self, path: &Path) -> Result<(), Error> {
        let file = file_name(path);
        let marker = self.scan_name(&self.store.marker_of(path));
        for table in ["scans", "summaries"] {
            let sql = format!("DELETE FROM {table} WHERE file IN (?1, ?2)");
            self.db.execute(&sql, [&file, &marker]).map_err(self.to_error())?;
        }
        Ok(())
    }

    /// A marker file has its session's name, and other bytes.
    fn scan_name(&self, path: &Path) -> String {
        let prefix = if path.starts_with(self.store.home.markers()) { "markers/" } else { "" };
        format!("{prefix}{}", file_name(path))
    }

    /// Notes a key's new holder at once, so that the key stays used if its recording is deleted.
    pub fn claim_key(&self, peer: Digest, key: &Key, holder: &CallLocator) -> Result<(), Error> {
        let values = params![holder.call.as_str(), file_name(&holder.path), String::from(peer), key.as_str()];
        self.db.execute(INSERT_CALL, values).map(drop).map_err(self.to_error())
    }

    /// The calls with exactly this id or key, or else with one that starts so.
    pub(in crate::session) fn find(&mut self, prefix: &str) -> Result<Vec<CallLocator>, Error> {
        let queries = [
            "SELECT file, id FROM calls WHERE id = ?1",
            "SELECT file, id FROM calls WHERE key = ?1 LIMIT 9",
            "SELECT file, id FROM calls WHERE ?1 != '' AND
                 (id BETWEEN ?1 AND ?1 || char(1114111) OR key BETWEEN ?1 AND ?1 || char(1114111)) LIMIT 99",
        ];
        self.with_rebuild_on_corruption(|index| {
            index.catch_up()?;
            for sql in queries {
                let mut found = index.locators(sql, [prefix])?;
                found.retain(|locator| locator.path.exists());
                if !found.is_empty() {
                    return Ok(found);
                }
            }
            Ok(Vec::new())
        })
    }

    pub(in crate::session) fn summaries(&mut self) -> Result<HashMap<PathBuf, (u64, Summary)>, Error> {
        let sql = "SELECT file, bytes, summary FROM summaries WHERE release = ?1";
        let rows: Vec<(String, i64, String)> = self.with_rebuild_on_corruption(|index| index.rows(sql, [RELEASE]))?;
        let read = |(file, bytes, summary): (String, i64, String)| {
            Some((self.store.home.sessions().join(file), (bytes as u64, serde_json::from_str(&summary).ok()?)))
        };
        Ok(rows.into_iter().filter_map(read).collect())
    }

    pub(in crate::session) fn save_summaries(&mut self, listings: &[Listing]) -> Result<(), Error> {
        let save = || {
            let transaction = self.db.unchecked_transaction()?;
            for listing in listings {
                let summary = serde_json::to_string(&listing.summary).unwrap_or_default();
                let values = params![file_name(&listing.path), listing.bytes as i64, RELEASE, summary];
                transaction.execute("INSERT OR REPLACE INTO summaries VALUES (?1, ?2, ?3, ?4)", values)?;
            }
            transaction.commit()
        };
        save().map_err(self.to_error())
    }

    /// Indexes every intent that is new. Returns the error of a recording that it could not read.
    fn catch_up(&self) -> Result<Option<journal::Error>, Error> {
        let scans: HashMap<String, i64> = self.rows("SELECT file, bytes FROM scans", [])?.into_iter().collect();
        let transaction = self.db.unchecked_transaction().map_err(self.to_error())?;
        let mut unreadable = None;
        for path in self.store.paths_with_markers()? {
            let scanned = scans.get(&self.scan_name(&path)).map_or(0, |bytes| *bytes as u64);
            let len = path.metadata().map_or(scanned, |metadata| metadata.len());
            if len == scanned {
                continue;
            }
            // It can be shorter than it was only if the machine died before all of it reached the disk.
            match self.scan(&path, if len < scanned { 0 } else { scanned }) {
                Ok(()) | Err(Error::Journal(journal::Error::Empty(_) | journal::Error::Foreign(_))) => {}
                Err(Error::Journal(error)) => unreadable = Some(error),
                Err(error) => return Err(error),
            }
        }
        transaction.commit().map_err(self.to_error())?;
        Ok(unreadable)
    }

    fn scan(&self, path: &Path, from: u64) -> Result<(), Error> {
        let mut reader = Reader::open(path)?;
        let file = file_name(path);
        let mut insert = self.db.prepare(INSERT_CALL).map_err(self.to_error())?;
        let mut write = self.db.prepare(INSERT_WRITE).map_err(self.to_error())?;
        let mut inserted = Ok(0);
        let started = Time(reader.header().started.as_microsecond());
        reader.skip_to(from);
        reader.read(u64::MAX, |entry| {
            let (Entry::Record(_, Record { t, event }), Ok(_)) = (entry, &inserted) else { return };
            let (id, peer, request, rules) = match &event {
                Event::Intent(intent) => (intent.call, intent.peer, intent.request, &intent.order.rules),
                Event::Inherit(copy) if copy.only_followed => {
                    let values = params![String::from(copy.request), file, copy.call.as_str(), String::from(copy.peer)];
                    inserted = self.db.execute(INSERT_FOLLOWED, values);
                    return;
                }
                Event::Inherit(copy) => (copy.call, copy.peer, copy.request, &copy.rules),
                Event::Restore(Restore { call, marks: Some((peer, key)), .. }) => {
                    inserted = insert.execute(params![call.as_str(), file, String::from(*peer), key.as_str()]);
                    return;
                }
                Event::Approve(Approve { call, request, arguments: Some(_) })
                | Event::Resume(Resume { call, request, arguments: Some(_), .. }) => {
                    inserted = self.db.execute(INSERT_EDIT, params![String::from(*request), file, call.as_str()]);
                    return;
                }
                _ => return,
            };
            if let Event::Intent(Intent { key: Some(key), .. }) = &event {
                inserted = insert.execute(params![id.as_str(), file, String::from(peer), key.as_str()]);
            }
            if rules.contract != Some(Contract::Read) && inserted.is_ok() {
                let at = started + Duration::from_micros(t);
                inserted = write.execute(params![String::from(request), file, id.as_str(), String::from(peer), at.0]);
            }
        })?;
        let values = params![self.scan_name(path), reader.extent().0 as i64];
        let saved = inserted.and_then(|_| self.db.execute("INSERT OR REPLACE INTO scans VALUES (?1, ?2)", values));
        saved.map(drop).map_err(self.to_error())
    }

    /// Runs an operation, and once more on a new index if this one turns out to be corrupt.
    fn with_rebuild_on_corruption<T>(
        &mut self,
        operation: impl Fn(&mut Index) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match operation(self) {
            Err(Error::Index { cause, .. }) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                self.db = rebuild(&self.path)?;
                operation(self)
            }
            other => other,
        }
    }

    fn locators(&self, sql: &str, params: impl Params) -> Result<Vec<CallLocator>, Error> {
        let locator = |(file, id): (String, String)| {
            Some(CallLocator { path: self.store.locate(&file), call: CallId::try_from(id.as_str()).ok()? })
        };
        Ok(self.rows(sql, params)?.into_iter().filter_map(locator).collect())
    }

    pub(in crate::session) fn execute(&self, sql: &str, params: impl Params) -> Result<(), Error> {
        self.db
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map(drop)
            .map_err(self.to_error())
    }

    pub(in crate::session) fn rows<T>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Error>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        let rows = self
            .db
            .prepare_cached(sql)
            .and_then(|mut query| query.query_map(params, |row| T::try_from(row))?.collect());
        rows.map_err(self.to_error())
    }

    fn to_error(&self) -> impl Fn(rusqlite::Error) -> Error {
        |cause| Error::Index { path: self.path.clone(), cause }
    }
}

fn open(path: &Path) -> Result<Connection, Error> {
    platform::private_file().append(true).create(true).open(path).map_err(journal::Error::writing(path))?;
    let db = Connection::open(path).and_then(|db| db.execute_batch(SCHEMA).map(|()| db));
    db.map_err(|cause| Error::Index { path: path.to_owned(), cause })
}

fn rebuild(path: &Path) -> Result<Connection, Error> {
    for extension in ["sqlite", "sqlite-journal", "sqlite-wal", "sqlite-shm"] {
        _ = std::fs::remove_file(path.with_extension(extension));
    }
    open(path)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::Home;

    const PEER: Digest = Digest([0xee; 16]);

    fn request(number: u64) -> Digest {
        Digest(u128::from(number).to_be_bytes())
    }

    fn record_write(index: &mut Index, number: u64) -> CallLocator {
        let locator =
            CallLocator { path: index.store.home.sessions().join("a.jsonl"), call: CallId::from_bits(number) };
        let recorded = index.with_lock(|index| {
            assert_eq!(index.equal_writes(request(number))?, []);
            index.record_write(PEER, request(number), Time(number as i64), &locator)
        });
        recorded.map(|()| locator).unwrap()
    }

    fn two_guards(directory: &Path) -> [Index; 2] {
        [(); 2].map(|()| Index::open_shared(&Store { home: Home::at(directory) }).unwrap())
    }

    #[test]
    fn every_query_sees_a_write_that_another_guard_has_only_buffered() {
        let directory = tempfile::tempdir().unwrap();
        let [mut one, mut other] = two_guards(directory.path());
        let first = record_write(&mut one, 1);
        assert_eq!(other.with_lock(|index| index.equal_writes(request(1))).unwrap(), [first]);
        let second = record_write(&mut one, 2);
        assert_eq!(other.with_lock(|index| index.latest_writes(&[request(9), request(2)])).unwrap(), [second]);
        assert!(!other.with_lock(|index| index.has_other_write(PEER, request(9), Time(2))).unwrap());
        record_write(&mut one, 3);
        assert!(other.with_lock(|index| index.has_other_write(PEER, request(9), Time(2))).unwrap());
    }

    #[test]
    fn a_full_buffer_is_flushed_and_a_torn_line_corrupts_no_other() {
        let directory = tempfile::tempdir().unwrap();
        let [mut one, mut other] = two_guards(directory.path());
        let buffer = directory.path().join("index.lock");
        fs::write(&buffer, "\n{\"request\":\"00\0\0").unwrap();
        let recorded: Vec<CallLocator> = (0..500).map(|number| record_write(&mut one, number)).collect();
        assert!(buffer.metadata().unwrap().len() < 10_000);
        for (number, locator) in (0..).zip(recorded) {
            assert_eq!(other.with_lock(|index| index.equal_writes(request(number))).unwrap(), [locator]);
        }
    }

    #[test]
    fn guards_share_the_index_again_after_their_lock_was_deleted() {
        let directory = tempfile::tempdir().unwrap();
        let [mut old, _] = two_guards(directory.path());
        fs::remove_file(directory.path().join("index.lock")).unwrap();
        let [mut new, _] = two_guards(directory.path());
        let recorded = record_write(&mut old, 1);
        assert_eq!(new.with_lock(|index| index.equal_writes(request(1))).unwrap(), [recorded]);
    }
}
