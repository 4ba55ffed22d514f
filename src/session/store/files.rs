//! The index's list of recordings, and how it learns which of them have changed.
//!
//! | Change | Shows in |
//! | --- | --- |
//! | A recording is begun, copied in, replaced or deleted | The time of its directory, which is then listed |
//! | It is taken over | The log of [`adoptions`] |
//! | Its owner appends to it | The file, which is watched for as long as it has an owner |
//! | Another program edits it in place | A sweep, which looks at every file |
//!
//! A row changes in one transaction with the notes that its keys, its summary and its writes have to be read again.

use std::ffi::OsString;
use std::fs::{DirEntry, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::adoptions::{self, Adopted, Position};
use super::database::{Failure, begin, execute, rows};
use super::{Store, catalog, named_entries, writes};
use crate::engine::Time;
use crate::journal;
use crate::platform;
use crate::util::parallel;
use crate::util::progress::Progress;

/// `scanned` and `is_scanned` belong to [`super::index`], and the columns after them to [`catalog`].
pub(super) const SCHEMA: &str = "
    CREATE TABLE files (
        id INTEGER PRIMARY KEY, name BLOB NOT NULL, is_marker INTEGER NOT NULL,
        inode INTEGER NOT NULL, bytes INTEGER NOT NULL, modified INTEGER NOT NULL, is_watched INTEGER NOT NULL,
        scanned INTEGER NOT NULL DEFAULT 0, is_scanned INTEGER NOT NULL DEFAULT 0,
        summarised_by TEXT NOT NULL DEFAULT '', started INTEGER NOT NULL DEFAULT 0, ended INTEGER NOT NULL DEFAULT 0,
        is_notable INTEGER NOT NULL DEFAULT 0,
        UNIQUE (name, is_marker)
    );
    CREATE INDEX files_by_time ON files (modified);
    CREATE INDEX files_to_watch ON files (id) WHERE is_watched;
    CREATE INDEX files_to_scan ON files (id) WHERE NOT is_scanned;
    CREATE TABLE checkpoint (
        directories TEXT NOT NULL, is_final INTEGER NOT NULL, log_head BLOB NOT NULL, log_offset INTEGER NOT NULL,
        swept INTEGER NOT NULL
    );";
pub(super) const TABLES: &[&str] = &["files", "checkpoint"];

/// Two changes to a directory can get the same time if they are closer together than this.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(20);
/// The same, on a file system that keeps only whole seconds.
const COARSE_TIMESTAMP_GRANULARITY: Duration = Duration::from_secs(3);
/// How long a process relies on one sweep.
const SWEEP_LIFETIME: Duration = Duration::from_secs(10);
/// How many files one job of a sweep looks at.
const SWEEP_CHUNK: usize = 1_024;
/// How many files one transaction updates at most, so that other writers get their turn.
const BATCH_FILES: usize = 256;

/// When this process first asked. It relies on no sweep from before then.
static FIRST_ASKED: LazyLock<Time> = LazyLock::new(now);

/// When to look at every file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sweep {
    Always,
    UnlessRecent,
    /// Only along with a listing, and not if there is a recent one.
    IfDirectoryChanged,
}

/// A recording's name, and which of the two directories has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileName {
    pub name: OsString,
    pub is_marker: bool,
}

impl FileName {
    /// Reads the first two columns of a row.
    pub fn from_row(row: &Row<'_>) -> rusqlite::Result<FileName> {
        Ok(FileName { name: platform::file_name(row.get_ref(0)?.as_blob()?), is_marker: row.get(1)? })
    }

    pub fn path(&self, store: &Store) -> PathBuf {
        directory(store, self.is_marker).join(&self.name)
    }
}

/// What a file was like when it was looked at. The default stands for one that could not be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Version {
    pub inode: i64,
    pub bytes: i64,
    /// In microseconds.
    pub modified: i64,
}

impl Version {
    fn of(file: &Metadata) -> Version {
        let modified = file.modified().ok().and_then(|time| Timestamp::try_from(time).ok()).unwrap_or(Timestamp::MAX);
        Version { inode: platform::inode(file) as i64, bytes: file.len() as i64, modified: modified.as_microsecond() }
    }

    /// Reads the three columns after those of a [`FileName`].
    pub fn from_row(row: &Row<'_>) -> rusqlite::Result<Version> {
        Ok(Version { inode: row.get(2)?, bytes: row.get(3)?, modified: row.get(4)? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Status {
    version: Version,
    /// Whether the file can change with no other sign of it.
    is_watched: bool,
}

impl Status {
    /// Returns `None` if the file is gone.
    fn of(path: &Path) -> Option<Status> {
        match journal::inspect(path) {
            // An empty file's owner may have yet to lock it.
            Ok((file, is_live)) => Some(Status { version: Version::of(&file), is_watched: is_live || file.len() == 0 }),
            Err(error) if super::is_gone(&error) => None,
            Err(_) => {
                let version = path.metadata().map(|file| Version::of(&file)).unwrap_or_default();
                Some(Status { version, is_watched: true })
            }
        }
    }

    fn in_index(db: &Connection, file: &FileName) -> rusqlite::Result<Option<Status>> {
        let sql = "SELECT inode, bytes, modified, is_watched FROM files WHERE name = ?1 AND is_marker = ?2";
        let found = rows(db, sql, params![file.name.as_encoded_bytes(), file.is_marker])?.pop();
        Ok(found.map(|(inode, bytes, modified, is_watched)| Status {
            version: Version { inode, bytes, modified },
            is_watched,
        }))
    }
}

/// The index has every change from before this point.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Checkpoint {
    /// Their times.
    directories: String,
    /// Whether the next change to a directory is sure to give it another time.
    is_final: bool,
    log: Position,
    /// When the last sweep began.
    swept: Time,
}

impl Checkpoint {
    fn load(db: &Connection) -> rusqlite::Result<Checkpoint> {
        let read = |(directories, is_final, head, offset, swept): (String, bool, Vec<u8>, i64, i64)| Checkpoint {
            directories,
            is_final,
            log: Position { head, offset: offset as u64 },
            swept: Time(swept),
        };
        Ok(rows(db, "SELECT * FROM checkpoint", [])?.pop().map(read).unwrap_or_default())
    }

    fn save(&self, db: &Connection) -> rusqlite::Result<()> {
        let values = params![self.directories, self.is_final, self.log.head, self.log.offset as i64, self.swept.0];
        let transaction = begin(db)?;
        execute(db, "DELETE FROM checkpoint", [])?;
        execute(db, "INSERT INTO checkpoint VALUES (?1, ?2, ?3, ?4, ?5)", values)?;
        transaction.commit()
    }
}

/// Brings every row up to date.
pub(super) fn refresh(db: &Connection, store: &Store, sweep: Sweep) -> Result<(), Failure> {
    note_changes(db, store, sweep)?;
    let mut statement = db.prepare_cached("SELECT name, is_marker FROM files WHERE is_watched")?;
    let watched: Vec<FileName> = statement.query_map([], FileName::from_row)?.collect::<rusqlite::Result<_>>()?;
    Ok(update(db, store, &watched)?)
}

/// Brings the rows up to date, apart from those that are watched.
pub(super) fn note_changes(db: &Connection, store: &Store, sweep: Sweep) -> Result<(), Failure> {
    let first_asked = *FIRST_ASKED;
    let before = Checkpoint::load(db)?;
    let began = now();
    let times = [modified(&store.home.sessions())?, modified(&store.home.markers())?];
    let directories = format!("{} {}", times[0].as_nanosecond(), times[1].as_nanosecond());
    let is_final = times.into_iter().all(is_past_granularity);
    let (adopted, log) = adoptions::since(store, &before.log)?;

    let has_directory_changed = directories != before.directories;
    let is_sweep_recent = (first_asked.max(began - SWEEP_LIFETIME)..=began).contains(&before.swept);
    let (mut changed, sweeps) = match adopted {
        Adopted::Unknown => (Vec::new(), true),
        Adopted::Named(names) => (
            names.into_iter().map(|name| FileName { name, is_marker: false }).collect(),
            match sweep {
                Sweep::Always => true,
                Sweep::UnlessRecent => !is_sweep_recent,
                Sweep::IfDirectoryChanged => has_directory_changed && !is_sweep_recent,
            },
        ),
    };
    if sweeps || has_directory_changed || !before.is_final {
        changed.extend(differences(db, store, sweeps)?);
    }
    changed.sort();
    changed.dedup();
    update(db, store, &changed)?;

    let after = Checkpoint { directories, is_final, log, swept: if sweeps { began } else { before.swept } };
    if after != before {
        after.save(db)?;
    }
    Ok(())
}

/// The files that may differ from their rows. Unless it `sweeps`, this goes by names and inodes.
fn differences(db: &Connection, store: &Store, sweeps: bool) -> Result<Vec<FileName>, Failure> {
    let list = || [false, true].map(|is_marker| entries_of(store, is_marker));
    let (known, listed) = parallel::join(|| known_versions(db), list);
    let mut changed = Vec::new();
    for ((is_marker, known), entries) in [false, true].into_iter().zip(known?).zip(listed) {
        let names = differing_names(&known, &entries?, sweeps);
        changed.extend(names.into_iter().map(|name| FileName { name, is_marker }));
    }
    Ok(changed)
}

fn entries_of(store: &Store, is_marker: bool) -> Result<Vec<(OsString, DirEntry)>, journal::Error> {
    match named_entries(&directory(store, is_marker)) {
        // A file in that directory's place holds no marker, and pruning reports it.
        Err(journal::Error::Read { cause, .. }) if is_marker && cause.kind() == io::ErrorKind::NotADirectory => {
            Ok(Vec::new())
        }
        entries => entries,
    }
}

/// The rows of the sessions and those of the markers, by name.
fn known_versions(db: &Connection) -> rusqlite::Result<[HashMap<OsString, Version>; 2]> {
    let mut known = [HashMap::new(), HashMap::new()];
    let mut statement = db.prepare_cached("SELECT name, is_marker, inode, bytes, modified FROM files")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let FileName { name, is_marker } = FileName::from_row(row)?;
        known[usize::from(is_marker)].insert(name, Version::from_row(row)?);
    }
    Ok(known)
}

/// The names in one directory that are new, changed or gone.
fn differing_names(
    known: &HashMap<OsString, Version>,
    entries: &[(OsString, DirEntry)],
    sweeps: bool,
) -> Vec<OsString> {
    let is_same = |entry: &DirEntry, version: &Version| {
        (!sweeps && version.inode == platform::listed_inode(entry) as i64)
            || entry.metadata().is_ok_and(|file| Version::of(&file) == *version)
    };
    let chunks = Vec::from_iter(entries.chunks(SWEEP_CHUNK));
    let differing = parallel::map("Listing sessions", &chunks, |chunk| {
        let differing =
            chunk.iter().filter(|(name, entry)| !known.get(name).is_some_and(|version| is_same(entry, version)));
        Vec::from_iter(differing.map(|(name, _)| name.clone()))
    });
    let listed: HashSet<&OsString> = entries.iter().map(|(name, _)| name).collect();
    let gone = known.keys().filter(|name| !listed.contains(name));
    differing.into_iter().flatten().chain(gone.cloned()).collect()
}

/// Looks at some files, and stores what has changed.
fn update(db: &Connection, store: &Store, files: &[FileName]) -> rusqlite::Result<()> {
    let progress = Progress::of_items("Listing sessions", files.len());
    for batch in files.chunks(BATCH_FILES) {
        progress.advance(batch.len() as u64);
        let mut transaction = None;
        for file in batch {
            let path = file.path(store);
            if transaction.is_none() {
                if Status::in_index(db, file)? == Status::of(&path) {
                    continue;
                }
                transaction = Some(begin(db)?);
            }
            // The file is looked at within the transaction, so that no process puts an older status over a newer one.
            store_status(db, file, Status::of(&path))?;
        }
        if let Some(transaction) = transaction {
            transaction.commit()?;
        }
    }
    Ok(())
}

fn store_status(db: &Connection, file: &FileName, status: Option<Status>) -> rusqlite::Result<()> {
    let before = Status::in_index(db, file)?.map(|status| status.version);
    let version = status.map(|status| status.version);
    if version != before {
        if before.is_some() {
            catalog::forget(db, file)?;
        }
        if let Some(name) = file.name.to_str() {
            writes::mark_changed(db, name, version)?;
        }
    }
    let name = file.name.as_encoded_bytes();
    let Some(Status { version, is_watched }) = status else {
        return execute(db, "DELETE FROM files WHERE name = ?1 AND is_marker = ?2", params![name, file.is_marker]);
    };
    // The scan for keys goes on only in a file that has grown.
    let sql = "INSERT INTO files (name, is_marker, inode, bytes, modified, is_watched) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
               ON CONFLICT DO UPDATE SET inode = ?3, bytes = ?4, modified = ?5, is_watched = ?6,
                   scanned = iif(?7 OR (inode = ?3 AND bytes < ?4 AND scanned <= ?4), scanned, 0),
                   is_scanned = is_scanned AND ?7";
    let Version { inode, bytes, modified } = version;
    execute(db, sql, params![name, file.is_marker, inode, bytes, modified, is_watched, before == Some(version)])
}

fn directory(store: &Store, is_marker: bool) -> PathBuf {
    if is_marker { store.home.markers() } else { store.home.sessions() }
}

fn now() -> Time {
    Time(Timestamp::now().as_microsecond())
}

fn modified(directory: &Path) -> Result<Timestamp, journal::Error> {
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
