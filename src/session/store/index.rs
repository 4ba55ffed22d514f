//! Keys across all sessions.
//!
//! The recordings are the only truth. Before it answers about a key, the index reads whatever
//! they have gained since last time, so a crash cannot leave it wrong, and deleting it loses
//! nothing that a recording still holds.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, Params, Row, params};

use super::database::{Database, Failure, Tables, begin, execute, rows};
use super::files::{self, FileName, Sweep, Version};
use super::lock::FileLock;
use super::{catalog, file_name, is_gone, writes};
use crate::engine::{CallId, Digest, Key};
use crate::journal::{self, Entry, Event, Intent, Reader, Record, Restore};
use crate::session::{CallLocator, Error, Store};
use crate::util::parallel;
use crate::util::progress::Progress;

pub(super) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS calls (
        id TEXT NOT NULL, file TEXT NOT NULL, peer TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (id, file)
    );
    CREATE INDEX IF NOT EXISTS calls_by_key ON calls (key, peer);";
const TABLES: Tables = &[files::TABLES, &["calls"]];
/// How long a process waits for its turn to look up a key.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(5);
/// If the recordings have gained more than this, they are read without the lock first.
const MAX_LOCKED_SCAN_BYTES: i64 = 4 << 20;
/// How many rows one transaction writes at most, so that other writers get their turn.
const BATCH_ROWS: usize = 1_024;

/// A row of `calls`: the call's id, its recording's name, its peer and its key.
pub(super) type KeyRow = (String, String, String, String);

/// A recording that has changed since it was scanned for keys.
struct Unscanned {
    file: FileName,
    version: Version,
    from: i64,
}

/// The index of keys. Hold it [locked](Index::lock) from asking about a key until the intent that claims the key is
/// recorded, and of several racing processes exactly one will claim it.
pub struct Index {
    store: Store,
    lock: Option<FileLock>,
    database: Database,
}

impl Index {
    pub fn lock(store: &Store) -> Result<Index, Error> {
        let mut database = Database::open(store, TABLES)?;
        database.make_whole(MAX_LOCK_WAIT)?;
        Ok(Index { store: store.clone(), lock: Some(lock_keys(store)?), database })
    }

    /// Opens the index for queries. This takes no lock, and works in a home that cannot be written to.
    pub(in crate::session) fn open(store: &Store) -> Result<Index, Error> {
        Ok(Index { store: store.clone(), lock: None, database: Database::open(store, TABLES)? })
    }

    /// The call that has this key on this peer.
    pub fn call_with_key(&mut self, peer: Digest, key: &Key) -> Result<Option<CallLocator>, Error> {
        let sql = "SELECT file, id FROM calls WHERE key = ?1 AND peer = ?2 ORDER BY file LIMIT 1";
        let holder =
            self.ask_about_keys(|db, store| locators(db, store, sql, [key.as_str(), &String::from(peer)]))?.pop();
        holder.map(|locator| self.store.restore_from_marker(self, locator)).transpose()
    }

    /// The call that has each of these keys, on whichever peer.
    pub fn calls_with_keys(&mut self, keys: &[Key]) -> Result<Vec<Option<CallLocator>>, Error> {
        let sql = "SELECT file, id FROM calls WHERE key = ?1 ORDER BY file LIMIT 1";
        self.ask_about_keys(|db, store| {
            keys.iter().map(|key| Ok(locators(db, store, sql, [key.as_str()])?.pop())).collect()
        })
    }

    /// Runs a query once the index has every key. A recording that cannot be read may hold one, so that is an error.
    fn ask_about_keys<T>(&mut self, query: impl Fn(&Connection, &Store) -> rusqlite::Result<T>) -> Result<T, Error> {
        let store = &self.store;
        let ask = |db: &Connection, changed: &[Unscanned]| match scan_all(db, store, changed)? {
            Some(unreadable) => Err(Failure::from(unreadable)),
            None => Ok(query(db, store)?),
        };
        let quick_answer = self.database.run(|db| {
            let changed = unscanned(db, store)?;
            let bytes: i64 = changed.iter().map(|recording| recording.version.bytes - recording.from).sum();
            (bytes <= MAX_LOCKED_SCAN_BYTES).then(|| ask(db, &changed)).transpose()
        })?;
        if let Some(answer) = quick_answer
            && !self.database.make_whole(MAX_LOCK_WAIT)?
        {
            return Ok(answer);
        }
        self.lock = None;
        self.database.run(|db| Ok(scan_all(db, store, &unscanned(db, store)?)?))?;
        self.database.make_whole(MAX_LOCK_WAIT)?;
        self.lock = Some(lock_keys(store)?);
        self.database.run(|db| ask(db, &unscanned(db, store)?))
    }

    /// Forgets how far it has read a session and its markers, before one takes the place of the other.
    pub(in crate::session) fn reset_scan(&self, path: &Path) {
        let name = path.file_name().unwrap_or_default();
        let db = self.database.connection();
        // If this fails, the next scan still finds that the file has changed.
        _ = begin(db).and_then(|transaction| {
            execute(db, "UPDATE files SET scanned = 0, is_scanned = 0 WHERE name = ?1", [name.as_encoded_bytes()])?;
            catalog::forget(db, &FileName { name: name.to_owned(), is_marker: false })?;
            writes::PriorCallTable::new(db).drop_shapes(&file_name(path))?;
            transaction.commit()
        });
    }

    /// Notes a key's new holder at once, so that the key stays used if its recording is deleted.
    pub fn claim_key(&mut self, peer: Digest, key: &Key, holder: &CallLocator) -> Result<(), Error> {
        let row = [key_row(holder.call, &holder.path, peer, key)];
        self.database.run(|db| Ok(insert_keys(db, &row)?))
    }

    /// The calls with exactly this id or key, or else with one that starts so.
    pub(in crate::session) fn find(&mut self, prefix: &str) -> Result<Vec<CallLocator>, Error> {
        let queries = [
            "SELECT file, id FROM calls WHERE id = ?1",
            "SELECT file, id FROM calls WHERE key = ?1 LIMIT 9",
            "SELECT file, id FROM calls WHERE ?1 != '' AND
                 (id BETWEEN ?1 AND ?1 || char(1114111) OR key BETWEEN ?1 AND ?1 || char(1114111)) LIMIT 99",
        ];
        let store = &self.store;
        self.database.run(|db| {
            scan_all(db, store, &unscanned(db, store)?)?;
            for sql in queries {
                let mut found = locators(db, store, sql, [prefix])?;
                found.retain(|locator| locator.path.exists());
                if !found.is_empty() {
                    return Ok(found);
                }
            }
            Ok(Vec::new())
        })
    }
}

/// The keys that only a damaged index knows, as far as it can still be read.
pub(super) fn keys_without_recording(db: &Connection, store: &Store) -> Vec<KeyRow> {
    let Ok(mut statement) = db.prepare("SELECT id, file, peer, key FROM calls NOT INDEXED") else { return Vec::new() };
    let Ok(found) = statement.query_map([], |row| KeyRow::try_from(row)) else { return Vec::new() };
    found.map_while(Result::ok).filter(|(_, file, ..)| !store.locate(file).exists()).collect()
}

pub(super) fn insert_keys(db: &Connection, keys: &[KeyRow]) -> rusqlite::Result<()> {
    keys.chunks(BATCH_ROWS).try_for_each(|batch| {
        let transaction = begin(db)?;
        for (id, file, peer, key) in batch {
            execute(db, "INSERT OR IGNORE INTO calls VALUES (?1, ?2, ?3, ?4)", [id, file, peer, key])?;
        }
        transaction.commit()
    })
}

fn lock_keys(store: &Store) -> Result<FileLock, Error> {
    FileLock::acquire(&store.home.data().join("index.lock"), MAX_LOCK_WAIT)
}

fn key_row(call: CallId, recording: &Path, peer: Digest, key: &Key) -> KeyRow {
    (call.into(), file_name(recording), peer.into(), key.as_str().to_owned())
}

fn unscanned(db: &Connection, store: &Store) -> Result<Vec<Unscanned>, Failure> {
    files::refresh(db, store, Sweep::UnlessRecent)?;
    let sql = "SELECT name, is_marker, inode, bytes, modified, scanned FROM files WHERE NOT is_scanned";
    let read = |row: &Row<'_>| {
        Ok(Unscanned { file: FileName::from_row(row)?, version: Version::from_row(row)?, from: row.get(5)? })
    };
    Ok(db.prepare_cached(sql)?.query_map([], read)?.collect::<rusqlite::Result<_>>()?)
}

/// Indexes every key that is new. Returns the error of a recording that it could not read.
fn scan_all(db: &Connection, store: &Store, changed: &[Unscanned]) -> rusqlite::Result<Option<journal::Error>> {
    let mut unreadable = None;
    let progress = Progress::of_items("Indexing keys", changed.len());
    for batch in changed.chunks(BATCH_ROWS) {
        // No transaction is open while a recording is read.
        let mut keys = Vec::new();
        let mut scans = Vec::new();
        let read = parallel::map("Reading sessions", batch, |recording| {
            let mut found = Vec::new();
            (scan(&recording.file.path(store), recording.from as u64, &mut found), found)
        });
        progress.advance(batch.len() as u64);
        for (recording, (result, found)) in batch.iter().zip(read) {
            keys.extend(found);
            match result {
                Ok(bytes) => scans.push((recording, bytes as i64)),
                Err(journal::Error::Empty(_) | journal::Error::Foreign(_) | journal::Error::NotAFile(_)) => {}
                Err(error) if is_gone(&error) => {}
                Err(error) => unreadable = Some(error),
            }
        }
        insert_keys(db, &keys)?;
        if scans.is_empty() {
            continue;
        }
        let transaction = begin(db)?;
        for (Unscanned { file, version, from }, read) in scans {
            // Another process may have found meanwhile that the file has changed.
            let sql = "UPDATE files SET scanned = ?7, is_scanned = 1
                       WHERE (name, is_marker, inode, bytes, modified, scanned) = (?1, ?2, ?3, ?4, ?5, ?6)";
            let Version { inode, bytes, modified } = version;
            execute(
                db,
                sql,
                params![file.name.as_encoded_bytes(), file.is_marker, inode, bytes, modified, from, read],
            )?;
        }
        transaction.commit()?;
    }
    Ok(unreadable)
}

/// Adds a recording's new keys to `keys`, and returns how far it has read.
fn scan(path: &Path, from: u64, keys: &mut Vec<KeyRow>) -> Result<u64, journal::Error> {
    let mut reader = Reader::open(path)?;
    reader.skip_to(from);
    reader.read(u64::MAX, |entry| {
        if let Entry::Record(_, Record { event, .. }) = entry
            && let Event::Intent(Intent { call, peer, key: Some(key), .. })
            | Event::Restore(Restore { call, marks: Some((peer, key)), .. }) = &event
        {
            keys.push(key_row(*call, path, *peer, key));
        }
    })?;
    Ok(reader.extent().read)
}

fn locators(db: &Connection, store: &Store, sql: &str, params: impl Params) -> rusqlite::Result<Vec<CallLocator>> {
    let locator = |(file, id): (String, String)| {
        Some(CallLocator { path: store.locate(&file), call: CallId::try_from(id.as_str()).ok()? })
    };
    Ok(rows(db, sql, params)?.into_iter().filter_map(locator).collect())
}
