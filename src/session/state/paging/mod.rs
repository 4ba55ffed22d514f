//! Keeps the old part of a session's tables in a temporary file, so that a long session needs no more memory than a short one.
//!
//! Nothing is forgotten. A page is read back when it is next used, so a paged session answers every question as a whole
//! one does. The file has no name, and goes with the process.

mod file;
mod list;
mod map;
mod position_table;

use std::path::PathBuf;
use std::sync::Arc;

pub(super) use file::PageFile;
pub(super) use list::PagedList;
pub(super) use map::PagedMap;
pub(super) use position_table::PositionTable;

use super::SessionState;

/// After how many records the old pages are put away.
const INTERVAL_RECORDS: usize = 512;

impl SessionState {
    /// From now on, old pages go to a file in `directory`. Such a state keeps nothing that only a viewer needs.
    pub(in crate::session) fn enable_paging(&mut self, directory: PathBuf) {
        self.page_file = Some(Arc::new(PageFile::new(directory)));
    }

    pub(super) fn page_out_if_due(&mut self) {
        if self.records.len().is_multiple_of(INTERVAL_RECORDS) {
            self.page_out();
        }
    }

    /// Frees the old pages, among them those that have been read back. What cannot be written stays in memory.
    pub(in crate::session) fn page_out(&mut self) {
        let Some(file) = &self.page_file else { return };
        self.refusals.requests.clear();
        let now = self.clock.latest().steady;
        let results = [
            self.calls.page_out(file, now),
            self.records.page_out(file),
            self.changes.page_out(file),
            self.retries.page_out(file),
            self.tasks.page_out(file),
            self.a2a.page_out(file),
            self.mcp.page_out(file),
        ];
        if let Some(error) = results.into_iter().find_map(Result::err) {
            tracing::debug!(%error, "cannot write a session's old pages");
        }
    }
}
