//! Finds the taps' sessions with calls that a later tap's client may come back to.
//!
//! For each session that has ended, the index notes until when that can happen, so a tap that starts reads only the
//! sessions that matter.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::database::{Database, Failure, begin, execute, rows};
use super::files::{self, FileName, Sweep};
use super::{Store, file_name};
use crate::engine::{Call, Digest, State, Task, TaskPhase, Time};
use crate::journal;
use crate::session::{Error, Session};

pub(super) const SCHEMA: &str = "
    CREATE TABLE tap_sessions (file TEXT PRIMARY KEY, bytes INTEGER NOT NULL, resumable_until INTEGER NOT NULL,
        noted INTEGER NOT NULL) WITHOUT ROWID;";
pub(super) const TABLES: &[&str] = &["tap_sessions"];

/// How long after it was last asked for a call may be retried through a plain tap that started later.
pub const RETRY_WINDOW: Duration = Duration::from_secs(600);
/// How long after its tap last recorded anything a task may be taken over by a tap that started later.
pub const TASK_WINDOW: Duration = Duration::from_secs(86_400);

/// Whether a later tap's client may go on asking about one of a call's tasks.
pub fn may_be_followed(call: &Call) -> bool {
    let is_unfinished = |task: &Task| task.phase.is_open() || task.phase == TaskPhase::Ended;
    call.deferred_task().is_some_and(|task| task.phase == TaskPhase::Completed)
        || call.tasks().iter().any(|task| is_unfinished(task) && task.continued_by.is_none())
}

impl Store {
    /// Visits, newest first, the other taps' sessions of this peer that changed within `window`, and that may hold a
    /// call to retry or to follow. A session that cannot be read is left out, since a tap forwards whatever happens.
    pub fn for_each_resumable_session<E: From<Error>>(
        &self,
        peer: Digest,
        own: &Path,
        window: Duration,
        mut visit: impl FnMut(&Session) -> Result<(), E>,
    ) -> Result<(), E> {
        let now = Time(Timestamp::now().as_microsecond());
        let mut database = Database::open(self, &[files::TABLES, TABLES])?;
        let paths = database.run(|db| changed_since(db, self, now - window))?.into_iter().filter(|path| path != own);
        let recent: Vec<(PathBuf, u64)> = paths.filter_map(|path| size_if_recent(path, window)).collect();
        let sql = "SELECT file, bytes FROM tap_sessions WHERE resumable_until < ?1";
        let expired: HashMap<String, i64> = database.run(|db| Ok(rows(db, sql, [now.0])?))?.into_iter().collect();
        let mut notes = Vec::new();
        for (path, bytes) in recent {
            if expired.get(&file_name(&path)) == Some(&(bytes as i64)) {
                continue;
            }
            let Ok(Some(session)) = load_tap_session(&path, peer) else { continue };
            if !session.is_live {
                notes.push((file_name(&path), session.extent().read as i64, resumable_until(&session)));
            }
            visit(&session)?;
        }
        // A note that is lost only costs time.
        _ = save_notes(&database, &notes, now);
        Ok(())
    }
}

/// Newest first.
fn changed_since(db: &Connection, store: &Store, since: Time) -> Result<Vec<PathBuf>, Failure> {
    files::refresh(db, store, Sweep::UnlessRecent)?;
    let mut statement = db.prepare_cached("SELECT name, is_marker FROM files WHERE modified > ?1 AND NOT is_marker")?;
    let mut files: Vec<FileName> = statement.query_map([since.0], FileName::from_row)?.collect::<Result<_, _>>()?;
    files.sort();
    Ok(files.iter().rev().map(|file| file.path(store)).collect())
}

fn size_if_recent(path: PathBuf, window: Duration) -> Option<(PathBuf, u64)> {
    let metadata = path.metadata().ok()?;
    (metadata.modified().ok()?.elapsed().unwrap_or_default() < window).then_some((path, metadata.len()))
}

fn load_tap_session(path: &Path, peer: Digest) -> Result<Option<Session>, journal::Error> {
    // A tap's first record is its peer.
    let mut head = Session::open_recording(path)?;
    head.poll(1)?;
    if head.state.peer(peer).is_none() {
        return Ok(None);
    }
    let (session, _) =
        Session::load_filtered(path, |call| call.state() == State::InDoubt || !call.faults().is_empty())?;
    Ok(session.state.is_tap.then_some(session))
}

fn resumable_until(session: &Session) -> Time {
    let last = session.state.last_moment();
    let until = |call: &Call| {
        // A call that was taken over hides its earlier copies for as long as those can matter.
        if call.generation > 0 || may_be_followed(call) {
            return Some(Time(i64::MAX));
        }
        let moments = [last.steady, last.steady + RETRY_WINDOW];
        let is_unserved = call.is_stopped_by_faults() || moments.iter().any(|at| call.missed_result(*at).is_some());
        is_unserved.then(|| last.wall + RETRY_WINDOW)
    };
    session.calls().iter().filter(|call| call.is_listed()).filter_map(until).max().unwrap_or_default()
}

fn save_notes(database: &Database, notes: &[(String, i64, Time)], now: Time) -> rusqlite::Result<()> {
    if notes.is_empty() {
        return Ok(());
    }
    let db = database.connection();
    let transaction = begin(db)?;
    execute(db, "DELETE FROM tap_sessions WHERE noted < ?1", [(now - TASK_WINDOW).0])?;
    for (file, bytes, until) in notes {
        execute(
            db,
            "INSERT OR REPLACE INTO tap_sessions VALUES (?1, ?2, ?3, ?4)",
            params![file, bytes, until.0, now.0],
        )?;
    }
    transaction.commit()
}
