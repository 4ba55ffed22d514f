//! How much disk the home takes, and shrinking its index.

use std::fmt;
use std::fs;
use std::path::Path;

use rusqlite::Connection;
use serde::Serialize;

use super::database::Database;
use super::files::{self, Sweep};
use super::{Listing, Store, writes};
use crate::session::Error;
use crate::util::progress::{Progress, Unit};
use crate::util::text::{plural, size};

/// The index is rewritten only if that frees at least one part in this many, because its writers have to wait meanwhile.
const MIN_UNUSED_SHARE: i64 = 4;
/// Every table has a page that is partly empty, and rewriting frees none of that.
const MIN_UNUSED_BYTES: i64 = 256 << 10;

/// The sizes of what grows in a home. `doctor --json` prints these fields.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DiskUsage {
    pub sessions: usize,
    pub session_bytes: u64,
    pub marker_bytes: u64,
    pub index_bytes: u64,
    pub total_bytes: u64,
}

impl fmt::Display for DiskUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", plural(self.sessions, "session"), size(self.session_bytes))?;
        if self.marker_bytes > 0 {
            write!(f, ", done-markers in {}", size(self.marker_bytes))?;
        }
        write!(f, " and the index in {}: {} on disk", size(self.index_bytes), size(self.total_bytes))
    }
}

impl Store {
    pub fn disk_usage(&self, listings: &[Listing]) -> DiskUsage {
        let session_bytes = listings.iter().map(|listing| listing.bytes).sum();
        let marker_bytes = bytes_in(&self.home.markers(), "");
        let index_bytes = self.index_bytes();
        let total_bytes = session_bytes + marker_bytes + index_bytes;
        DiskUsage { sessions: listings.len(), session_bytes, marker_bytes, index_bytes, total_bytes }
    }

    /// With the index's log.
    fn index_bytes(&self) -> u64 {
        bytes_in(self.home.data(), "index.sqlite")
    }

    /// Drops what the index derived from recordings that are gone, and gives its unused room back to the file system.
    /// Returns how many bytes that freed. An index that is busy stays as it is.
    pub(super) fn shrink_index(&self) -> Result<u64, Error> {
        let before = self.index_bytes();
        if before == 0 {
            return Ok(0);
        }
        let _progress = Progress::start("Shrinking the index", Unit::Items, None);
        let database = Database::open(self, &[])?;
        if database.is_shared() {
            let db = database.connection();
            _ = files::refresh(db, self, Sweep::UnlessRecent)
                .and_then(|()| Ok(writes::forget_deleted(db, self).and_then(|()| compact(db))?))
                .inspect_err(|cause| tracing::debug!(%cause, "cannot shrink the index"));
        }
        drop(database);
        Ok(before.saturating_sub(self.index_bytes()))
    }
}

fn compact(db: &Connection) -> rusqlite::Result<()> {
    let sql = "SELECT page_count * page_size, freelist_count * page_size + (SELECT sum(unused) FROM dbstat)
               FROM pragma_page_count, pragma_page_size, pragma_freelist_count";
    let (total, unused): (i64, i64) = db.query_row(sql, [], |row| row.try_into())?;
    if unused >= MIN_UNUSED_BYTES.max(total / MIN_UNUSED_SHARE) {
        // SQLite builds the new index in a temporary database, which may be too large for memory.
        db.execute_batch("PRAGMA temp_store = FILE; VACUUM")?;
    }
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}

/// The size of the files in a directory whose names have this prefix.
fn bytes_in(directory: &Path, prefix: &str) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    wanted.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}
