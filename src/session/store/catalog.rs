//! A summary and the search terms of each session that has ended, so that a query reads only the sessions it needs.
//!
//! A session that is live, or has changed since it was summarised, is read whatever the query asks for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Row, ToSql, params};

use super::database::{Database, Failure, begin, execute, rows};
use super::files::{self, FileName, Sweep, Version};
use super::{Listing, Store, Summary, is_gone};
use crate::engine::Time;
use crate::journal;
use crate::session::query::terms::Terms;
use crate::session::{Error, Session, timestamp};
use crate::util::parallel;
use crate::util::progress::Progress;

/// `file` is the id of a row of `files`. The terms have a table of their own, because a search reads all of it.
pub(super) const SCHEMA: &str = "
    CREATE TABLE session_summaries (file INTEGER PRIMARY KEY, summary TEXT NOT NULL);
    CREATE TABLE session_terms (file INTEGER PRIMARY KEY, terms BLOB NOT NULL);";
pub(super) const TABLES: &[&str] = &["session_summaries", "session_terms"];
const COPIED_TABLES: &[&[&str]] = &[files::TABLES, TABLES];
/// A summary holds verdicts, and another release may reach better ones.
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// How many sessions are read before their summaries are saved.
const BATCH_SESSIONS: usize = 512;

/// What is cheapest to know of a session.
#[derive(Clone, Copy, Debug)]
pub struct Outline<'a> {
    /// The name of its file.
    pub name: &'a [u8],
    pub started: Time,
    /// The time of its last record.
    pub ended: Time,
    /// The time of its file.
    pub modified: Time,
    pub is_live: bool,
    /// Whether it is live, or its [`Summary`] counts anything besides calls.
    pub is_notable: bool,
}

/// Which sessions a query is about.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    /// Every session, as its file is at this moment.
    All,
    /// See [`Outline::is_notable`].
    Notable,
    Where(&'a (dyn Fn(&Outline<'_>) -> bool + Sync)),
    ByTerms(&'a (dyn Fn(Terms<'_>) -> bool + Sync)),
    /// This takes about twice as long as [`Selection::Where`] or [`Selection::ByTerms`].
    WithTerms(&'a (dyn Fn(&Outline<'_>, Terms<'_>) -> bool + Sync)),
}

impl Selection<'_> {
    fn includes(self, outline: &Outline<'_>, terms: Terms<'_>) -> bool {
        match self {
            Selection::All => true,
            Selection::Notable => outline.is_notable,
            Selection::Where(test) => test(outline),
            Selection::ByTerms(test) => test(terms),
            Selection::WithTerms(test) => test(outline, terms),
        }
    }

    fn needs_terms(self) -> bool {
        matches!(self, Selection::ByTerms(_) | Selection::WithTerms(_))
    }
}

/// The answer to a query, oldest first, and the recordings that may be missing from it.
pub(super) struct Selected<T> {
    pub found: Vec<T>,
    pub unreadable: Vec<(PathBuf, journal::Error)>,
}

impl<T> Default for Selected<T> {
    fn default() -> Selected<T> {
        Selected { found: Vec::new(), unreadable: Vec::new() }
    }
}

impl<T> Selected<T> {
    /// Adds what became of reading a recording.
    pub fn add(&mut self, path: &Path, read: Result<T, journal::Error>) {
        match read {
            Ok(found) => self.found.push(found),
            // The file's owner has yet to write the header or died first, or the session has been pruned meanwhile.
            Err(error) if matches!(error, journal::Error::Empty(_)) || is_gone(&error) => {}
            Err(error) => self.unreadable.push((path.to_owned(), error)),
        }
    }

    pub fn reporting(self, unreadable: impl FnMut(journal::Error)) -> Vec<T> {
        self.unreadable.into_iter().map(|(_, error)| error).for_each(unreadable);
        self.found
    }
}

/// A recording with no summary in the index.
struct Unsummarised {
    id: i64,
    file: FileName,
    version: Version,
}

/// What has just been learnt from a recording.
struct Summarised {
    listing: Listing,
    ended: Time,
    terms: Vec<u8>,
    is_selected: bool,
    /// Only if it is selected, and the query is for whole sessions.
    session: Option<Session>,
}

/// What a query gives for each session.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Listings,
    Sessions,
}

pub(super) fn listings(store: &Store, selection: Selection<'_>) -> Result<Selected<Listing>, Error> {
    let Selected { found, unreadable } = select(store, selection, Output::Listings, &HashSet::new())?;
    Ok(Selected { found: found.into_iter().map(|(listing, _)| listing).collect(), unreadable })
}

/// Reads the selected sessions, other than those at the paths in `except`.
pub(super) fn sessions(
    store: &Store,
    selection: Selection<'_>,
    except: &HashSet<&Path>,
) -> Result<Selected<Session>, Error> {
    let Selected { found, unreadable } = select(store, selection, Output::Sessions, except)?;
    let unread =
        Vec::from_iter(found.iter().filter(|(_, session)| session.is_none()).map(|(listing, _)| &listing.path));
    let mut loaded = parallel::map("Reading sessions", &unread, |path| Session::load_recording(path)).into_iter();
    let mut selected = Selected { found: Vec::new(), unreadable };
    for (listing, session) in found {
        if let Some(read) = session.map(|session| Ok(*session)).or_else(|| loaded.next()) {
            selected.add(&listing.path, read);
        }
    }
    Ok(selected)
}

/// A session comes with its listing if it had to be read anyway.
type Found = (Listing, Option<Box<Session>>);

fn select(
    store: &Store,
    selection: Selection<'_>,
    output: Output,
    except: &HashSet<&Path>,
) -> Result<Selected<Found>, Error> {
    // A query leaves no index behind in a home that has never had a session.
    if matches!(store.home.sessions().try_exists(), Ok(false)) {
        return Ok(Selected::default());
    }
    let sweep = if matches!(selection, Selection::All) { Sweep::Always } else { Sweep::UnlessRecent };
    Database::open(store, COPIED_TABLES)?.run(|db| {
        files::refresh(db, store, sweep)?;
        // Both reads see one state of the index, so each session is in one of them.
        let snapshot = db.unchecked_transaction()?;
        let mut cached = cached_listings(db, store, selection)?;
        let mut unsummarised = unsummarised(db)?;
        drop(snapshot);
        if !except.is_empty() {
            cached.retain(|listing| !except.contains(&*listing.path));
            unsummarised.retain(|recording| !except.contains(&*recording.file.path(store)));
        }

        let found = cached.into_iter().map(|listing| (listing, None)).collect();
        let mut selected = Selected { found, unreadable: Vec::new() };
        let progress = Progress::of_items("Indexing sessions", unsummarised.len());
        for batch in unsummarised.chunks(BATCH_SESSIONS) {
            let read =
                parallel::map("Reading sessions", batch, |recording| summarise(store, recording, selection, output));
            progress.advance(batch.len() as u64);
            // A summary that is missing only costs time.
            _ = save(db, batch.iter().zip(&read).filter_map(|(file, read)| Some((file, read.as_ref().ok()?))));
            for (recording, read) in batch.iter().zip(read) {
                if !matches!(read, Ok(Summarised { is_selected: false, .. })) {
                    let found = read.map(|read| (read.listing, read.session.map(Box::new)));
                    selected.add(&recording.file.path(store), found);
                }
            }
        }
        selected.found.sort_by(|(one, _), (other, _)| one.path.as_os_str().cmp(other.path.as_os_str()));
        Ok(selected)
    })
}

fn cached_listings(db: &Connection, store: &Store, selection: Selection<'_>) -> Result<Vec<Listing>, Failure> {
    let terms = if selection.needs_terms() { "(SELECT terms FROM session_terms WHERE file = id)" } else { "x''" };
    // Taking a row out of SQLite costs several times as much as passing over it.
    let condition = match selection {
        Selection::Notable => "AND is_notable",
        Selection::ByTerms(_) => "AND id = ?2",
        Selection::All | Selection::Where(_) | Selection::WithTerms(_) => "",
    };
    let sql = format!(
        "SELECT name, id, bytes, started, ended, modified, is_notable, {terms}
         FROM files WHERE summarised_by = ?1 {condition}"
    );
    let directory = store.home.sessions();
    let read = |row: &Row<'_>| -> rusqlite::Result<Option<Listing>> {
        let outline = Outline {
            name: row.get_ref(0)?.as_blob()?,
            started: Time(row.get(3)?),
            ended: Time(row.get(4)?),
            modified: Time(row.get(5)?),
            is_live: false,
            is_notable: row.get(6)?,
        };
        if !selection.includes(&outline, Terms(row.get_ref(7)?.as_blob()?)) {
            return Ok(None);
        }
        Ok(Some(Listing {
            summary: cached_summary(db, row.get(1)?)?,
            path: directory.join(crate::platform::file_name(outline.name)),
            bytes: row.get::<_, i64>(2)? as u64,
            modified: timestamp(outline.modified),
        }))
    };
    let mut statement = db.prepare_cached(&sql)?;
    let mut query = |values: &[&dyn ToSql]| -> rusqlite::Result<Vec<Listing>> {
        statement.query_map(values, read)?.filter_map(Result::transpose).collect()
    };
    let Selection::ByTerms(test) = selection else { return Ok(query(params![RELEASE])?) };
    let mut listings = Vec::new();
    for file in files_with_terms(db, test)? {
        listings.extend(query(params![RELEASE, file])?);
    }
    Ok(listings)
}

/// The ids of the files whose terms pass a test.
fn files_with_terms(db: &Connection, test: impl Fn(Terms<'_>) -> bool) -> rusqlite::Result<Vec<i64>> {
    let read = |row: &Row<'_>| test(Terms(row.get_ref(0)?.as_blob()?)).then(|| row.get(1)).transpose();
    let mut statement = db.prepare_cached("SELECT terms, file FROM session_terms")?;
    statement.query_map([], read)?.filter_map(Result::transpose).collect()
}

/// A summary that is missing or malformed is an error, which makes the index count as damaged.
fn cached_summary(db: &Connection, file: i64) -> rusqlite::Result<Summary> {
    db.prepare_cached("SELECT summary FROM session_summaries WHERE file = ?1")?.query_row([file], |row| {
        let summary = serde_json::from_str(row.get_ref(0)?.as_str()?);
        Ok(summary.map_err(rusqlite::types::FromSqlError::other)?)
    })
}

fn unsummarised(db: &Connection) -> rusqlite::Result<Vec<Unsummarised>> {
    let sql =
        "SELECT name, is_marker, inode, bytes, modified, id FROM files WHERE NOT is_marker AND summarised_by != ?1";
    let read = |row: &Row<'_>| {
        Ok(Unsummarised { file: FileName::from_row(row)?, version: Version::from_row(row)?, id: row.get(5)? })
    };
    db.prepare_cached(sql)?.query_map([RELEASE], read)?.collect()
}

fn summarise(
    store: &Store,
    recording: &Unsummarised,
    selection: Selection<'_>,
    output: Output,
) -> Result<Summarised, journal::Error> {
    let path = recording.file.path(store);
    let session = Session::load_recording(&path)?;
    let summary = Summary::of(&session);
    let outline = Outline {
        name: recording.file.name.as_encoded_bytes(),
        started: Time(summary.started.as_microsecond()),
        ended: session.state.last_moment().wall,
        modified: Time(recording.version.modified),
        is_live: session.is_live,
        is_notable: summary.is_notable(),
    };
    let needs_terms = !session.is_live || selection.needs_terms();
    let terms = if needs_terms { Terms::encode(&session) } else { Vec::new() };
    let is_selected = selection.includes(&outline, Terms(&terms));
    Ok(Summarised {
        listing: Listing { summary, path, bytes: session.extent().total, modified: timestamp(outline.modified) },
        ended: outline.ended,
        terms,
        is_selected,
        session: (is_selected && output == Output::Sessions).then_some(session),
    })
}

fn save<'a>(db: &Connection, read: impl Iterator<Item = (&'a Unsummarised, &'a Summarised)>) -> rusqlite::Result<()> {
    let is_final = |(recording, read): &(&Unsummarised, &Summarised)| {
        !read.listing.summary.live && read.listing.bytes == recording.version.bytes as u64
    };
    let mut read = read.filter(is_final).peekable();
    if read.peek().is_none() {
        return Ok(());
    }
    let transaction = begin(db)?;
    for (Unsummarised { id, file, version }, Summarised { listing: Listing { summary, .. }, ended, terms, .. }) in read
    {
        // Another process may have found meanwhile that the file has changed.
        let sql = "UPDATE files SET summarised_by = ?6, started = ?7, ended = ?8, is_notable = ?9
                   WHERE (id, name, inode, bytes, modified) = (?1, ?2, ?3, ?4, ?5)";
        let values = params![
            id,
            file.name.as_encoded_bytes(),
            version.inode,
            version.bytes,
            version.modified,
            RELEASE,
            summary.started.as_microsecond(),
            ended.0,
            summary.is_notable()
        ];
        if db.prepare_cached(sql)?.execute(values)? > 0 {
            let summary = serde_json::to_string(summary).unwrap_or_default();
            execute(db, "INSERT OR REPLACE INTO session_summaries VALUES (?1, ?2)", params![id, summary])?;
            execute(db, "INSERT OR REPLACE INTO session_terms VALUES (?1, ?2)", params![id, terms])?;
        }
    }
    transaction.commit()
}

/// Removes what was derived from a recording. The caller holds a transaction.
pub(super) fn forget(db: &Connection, file: &FileName) -> rusqlite::Result<()> {
    let sql =
        "UPDATE files SET summarised_by = '' WHERE name = ?1 AND is_marker = ?2 AND summarised_by != '' RETURNING id";
    for (id,) in rows::<(i64,)>(db, sql, params![file.name.as_encoded_bytes(), file.is_marker])? {
        execute(db, "DELETE FROM session_summaries WHERE file = ?1", [id])?;
        execute(db, "DELETE FROM session_terms WHERE file = ?1", [id])?;
    }
    Ok(())
}
