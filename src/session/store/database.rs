//! The connection to `index.sqlite`, and what happens when that file is damaged, deleted or held by another process.
//!
//! Each table says how far it has read the recordings, so any consistent state of the index is a correct one, however
//! old. A damaged index is therefore replaced by an empty one. A process that cannot write to the index, as when
//! another was suspended in a transaction, goes on with a private copy.
//!
//! Only SQLite may open the file. Closing any other descriptor of it would release this process's POSIX locks.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, Transaction, TransactionBehavior};

use super::lock::FileLock;
use super::{Store, catalog, files, index, resumable, writes};
use crate::journal;
use crate::platform::{self, FileId};
use crate::session::Error;

/// Raise this when a derived table changes, or the way in which its rows are derived. Those tables are then emptied.
const SCHEMA_VERSION: i64 = 2;
/// What an earlier version derived. It would outlast the sessions that it came from.
const RETIRED_TABLES: &[&str] = &["scans", "summaries", "listing"];
/// How long another process may hold the index before this one goes on with a private copy.
const MAX_WAIT: Duration = Duration::from_millis(250);
/// How often a process with a private copy tries the shared index again.
const RETURN_INTERVAL: Duration = Duration::from_secs(1);
/// An operation can meet damage, then a new index that is busy, and then succeed on a private copy.
const MAX_RECOVERIES: usize = 2;

/// Why an operation on the index failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Recording(#[from] journal::Error),
}

/// The names of some tables, as the modules that own them list them.
pub(super) type Tables = &'static [&'static [&'static str]];

enum Location {
    Shared(Option<FileId>),
    Private {
        last_tried: Instant,
        /// False if the shared index could not even be read, so that the copy began empty.
        is_whole: bool,
    },
}

pub(super) struct Database {
    store: Store,
    connection: Connection,
    location: Location,
    /// The tables that a private copy needs.
    tables: Tables,
}

impl Database {
    /// Opens the shared index, or else a private copy of these `tables`.
    pub fn open(store: &Store, tables: Tables) -> Result<Database, Error> {
        Database::open_shared(store, tables, MAX_WAIT).or_else(|_| Database::open_private(store, tables))
    }

    fn open_shared(store: &Store, tables: Tables, max_wait: Duration) -> Result<Database, Error> {
        let path = index_path(store);
        let _lock = lock_files(store, max_wait)?;
        let connection = match path.exists().then(|| connect(&path, max_wait)) {
            Some(Ok(connection)) => connection,
            Some(Err(cause)) if !is_damage(&cause) => return Err(Error::Index { path, cause }),
            _ => replace(store)?,
        };
        Ok(Database { store: store.clone(), connection, location: Location::Shared(FileId::of(&path)), tables })
    }

    fn open_private(store: &Store, tables: Tables) -> Result<Database, Error> {
        let path = index_path(store);
        // An empty name gives a database that is in memory while it is small, and then in an unnamed file.
        let connection = Connection::open("").and_then(|connection| migrate(&connection).map(|()| connection));
        let connection = connection.map_err(|cause| Error::Index { path: path.clone(), cause })?;
        let is_whole = !path.exists() || copy_tables(&path, &connection, tables).is_ok();
        let location = Location::Private { last_tried: Instant::now(), is_whole };
        Ok(Database { store: store.clone(), connection, location, tables })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Shared(_))
    }

    /// Returns to the shared index if this is a private copy that lacks what only the index knows, such as the keys
    /// of recordings that were deleted. Returns whether it had to.
    pub fn make_whole(&mut self, max_wait: Duration) -> Result<bool, Error> {
        let is_partial = matches!(self.location, Location::Private { is_whole: false, .. });
        if is_partial {
            *self = Database::open_shared(&self.store, self.tables, max_wait)?;
        }
        Ok(is_partial)
    }

    /// The connection itself, for a change that may be lost.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Moves to the index that other processes use now, if that is another one and can be written to.
    pub fn reconnect(&mut self) -> Result<(), Error> {
        match &mut self.location {
            Location::Shared(file) if *file == FileId::of(&index_path(&self.store)) => {}
            Location::Shared(_) => *self = Database::open(&self.store, self.tables)?,
            Location::Private { last_tried, is_whole } if *is_whole && last_tried.elapsed() < RETURN_INTERVAL => {}
            Location::Private { last_tried, .. } => {
                *last_tried = Instant::now();
                if let Ok(shared) = Database::open_shared(&self.store, self.tables, Duration::ZERO)
                    && begin(&shared.connection).is_ok()
                    && shared.connection.busy_timeout(MAX_WAIT).is_ok()
                {
                    *self = shared;
                }
            }
        }
        Ok(())
    }

    /// Runs an operation. If SQLite fails, the operation runs again on another database, which may be empty.
    pub fn run<T>(&mut self, mut operation: impl FnMut(&Connection) -> Result<T, Failure>) -> Result<T, Error> {
        let mut recoveries = 0;
        loop {
            let cause = match operation(&self.connection) {
                Ok(value) => return Ok(value),
                Err(Failure::Recording(error)) => return Err(error.into()),
                Err(Failure::Sql(cause)) => cause,
            };
            tracing::debug!(%cause, "the index failed");
            if recoveries == MAX_RECOVERIES {
                return Err(Error::Index { path: index_path(&self.store), cause });
            }
            recoveries += 1;
            let rebuilt = if is_damage(&cause) { self.rebuild().ok() } else { None };
            *self = rebuilt.map_or_else(|| Database::open_private(&self.store, self.tables), Ok)?;
        }
    }

    /// Replaces the shared index, unless another process has done so already.
    fn rebuild(&self) -> Result<Database, Error> {
        let lock = lock_files(&self.store, MAX_WAIT)?;
        if matches!(self.location, Location::Shared(file) if file == FileId::of(&index_path(&self.store))) {
            let keys = index::keys_without_recording(&self.connection, &self.store);
            let connection = replace(&self.store)?;
            _ = index::insert_keys(&connection, &keys);
        }
        drop(lock);
        Database::open_shared(&self.store, self.tables, MAX_WAIT)
    }
}

/// Begins a transaction that writes. A deferred one could not wait for another writer once it had read.
pub(super) fn begin(connection: &Connection) -> rusqlite::Result<Transaction<'_>> {
    Transaction::new_unchecked(connection, TransactionBehavior::Immediate)
}

pub(super) fn execute(connection: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute(params).map(drop)
}

pub(super) fn rows<T>(connection: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
{
    connection.prepare_cached(sql)?.query_map(params, |row| T::try_from(row))?.collect()
}

fn index_path(store: &Store) -> PathBuf {
    store.home.data().join("index.sqlite")
}

/// Keeps one process from opening the index and its log while another replaces them.
fn lock_files(store: &Store, max_wait: Duration) -> Result<FileLock, Error> {
    FileLock::acquire(&store.lock_path("index"), max_wait)
}

/// Whether the index does not hold what was put into it, as opposed to being out of reach.
fn is_damage(error: &rusqlite::Error) -> bool {
    use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
    // A missing table or column has no code of its own, and a value that cannot be converted has none at all.
    matches!(error.sqlite_error_code(), None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown))
}

fn connect(path: &Path, max_wait: Duration) -> rusqlite::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(max_wait)?;
    // In this mode a commit is not synced, and a power cut leaves an earlier state that is consistent.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
    // Each checkpoint syncs twice, and by default one would follow about every hundredth write.
    connection.execute_batch("PRAGMA wal_autocheckpoint = 4000; PRAGMA temp_store = MEMORY;")?;
    // What was derived from a pruned session must not stay behind in a free page.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    migrate(&connection)?;
    Ok(connection)
}

fn migrate(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(64);
    if connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == SCHEMA_VERSION {
        return Ok(());
    }
    let transaction = begin(connection)?;
    // The tables of keys are kept, because they outlive the recordings that they came from.
    transaction.execute_batch(index::SCHEMA)?;
    let derived = [files::TABLES, catalog::TABLES, writes::TABLES, writes::UNCOPIED_TABLES, resumable::TABLES];
    for table in derived.concat().iter().chain(RETIRED_TABLES) {
        transaction.execute_batch(&format!("DROP TABLE IF EXISTS {table}"))?;
    }
    for schema in [files::SCHEMA, catalog::SCHEMA, resumable::SCHEMA] {
        transaction.execute_batch(schema)?;
    }
    writes::create_tables(&transaction)?;
    transaction.pragma_update(None, "user_version", SCHEMA_VERSION)?;
    transaction.commit()
}

/// Puts an empty index in place of whatever is there. The caller holds [`lock_files`].
fn replace(store: &Store) -> Result<Connection, Error> {
    let path = index_path(store);
    // The log of the old index must not be replayed into the new one.
    for extension in ["sqlite", "sqlite-journal", "sqlite-wal", "sqlite-shm"] {
        _ = std::fs::remove_file(path.with_extension(extension));
    }
    // SQLite would let other users read the file. No connection can have a lock on a file that is new.
    platform::private_file().write(true).create_new(true).open(&path).map_err(journal::Error::writing(&path))?;
    connect(&path, MAX_WAIT).map_err(|cause| Error::Index { path, cause })
}

fn copy_tables(from: &Path, to: &Connection, tables: Tables) -> rusqlite::Result<()> {
    to.busy_timeout(MAX_WAIT)?;
    to.execute("ATTACH ?1 AS shared", [from.to_string_lossy()])?;
    let copy = || {
        let transaction = to.unchecked_transaction()?;
        for table in tables.concat() {
            transaction.execute_batch(&format!("INSERT INTO main.{table} SELECT * FROM shared.{table}"))?;
        }
        transaction.commit()
    };
    copy().and(to.execute_batch("DETACH shared"))
}
