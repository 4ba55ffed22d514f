//! opencode's SQLite database, which is only ever read.

use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};

use super::NAME;
use crate::import::agents::{FoundSession, files};
use crate::platform::FileVersion;

const BUSY_TIMEOUT: Duration = Duration::from_millis(500);

/// A session's own time does not move with each part, so the parts of the last day's sessions are asked too.
const SESSIONS: &str = "
    SELECT id, max(time_updated, coalesce((
        SELECT max(part.time_updated) FROM part WHERE root.time_updated > ?1
        AND part.session_id IN (SELECT id FROM session WHERE id = root.id OR parent_id = root.id)
    ), 0)) FROM session AS root WHERE parent_id IS NULL OR parent_id NOT IN (SELECT id FROM session)";

pub fn is_database(path: &Path) -> bool {
    files::stem(path).starts_with("opencode") && files::has_extension(path, "db") && files::is_filled(path)
}

/// Changes whenever the database does.
pub fn version(path: &Path) -> [Option<FileVersion>; 2] {
    [FileVersion::of(path), FileVersion::of(&path.with_extension("db-wal"))]
}

pub fn open(path: &Path) -> io::Result<Connection> {
    let mut address = url::Url::from_file_path(std::path::absolute(path)?).map_err(|()| io::ErrorKind::InvalidInput)?;
    // With no log there is no writer, and SQLite would create the log's files even to read.
    address.set_query((!path.with_extension("db-wal").exists()).then_some("immutable=1"));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(address.as_str(), flags).map_err(io::Error::other)?;
    connection.busy_timeout(BUSY_TIMEOUT).map_err(io::Error::other)?;
    Ok(connection)
}

pub fn sessions_in(path: &Path) -> io::Result<Vec<FoundSession>> {
    let connection = open(path)?;
    let day_ago = Timestamp::now().as_millisecond() - 24 * 3_600_000;
    let read = |row: &rusqlite::Row<'_>| {
        let id: String = row.get(0)?;
        let modified = Timestamp::from_millisecond(row.get(1)?).unwrap_or_default();
        Ok(FoundSession { agent: NAME, path: path.join(&id), id, modified, bytes: 0 })
    };
    let sessions = connection.prepare(SESSIONS).and_then(|mut query| query.query_map([day_ago], read)?.collect());
    sessions.map_err(io::Error::other)
}
