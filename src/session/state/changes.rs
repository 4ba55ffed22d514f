//! Which calls changed at which record, so that the index of writes has to summarise only those again.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::paging::{PageFile, PagedList};
use crate::engine::CallIndex;

const PAGE_CHANGES: usize = 2_048;

/// In the order of the records. Of a run of changes to one call, only the last is kept.
#[derive(Default)]
pub(super) struct ChangeLog(PagedList<Change, PAGE_CHANGES>);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Change {
    /// How many records had been read.
    record: u32,
    call: CallIndex,
    is_write: bool,
}

/// A part of the log.
pub(in crate::session) struct Changes {
    /// A call can be here more than once.
    pub calls: Vec<CallIndex>,
    /// Those of `calls` that were writes when they changed. The others need not be read back to be skipped.
    pub writes: Vec<CallIndex>,
    /// Where the next part begins.
    pub next_record: usize,
    pub is_last: bool,
}

impl ChangeLog {
    #[inline]
    pub fn add(&mut self, call: CallIndex, is_write: bool, records: usize) {
        let change = Change { record: records as u32, call, is_write };
        match self.0.last_mut() {
            Some(last) if last.call == call => *last = change,
            _ => self.0.push(change),
        }
    }

    /// About `limit` changes from `first_record` on, in a session that has so many `records`.
    ///
    /// The part after the last begins with the latest record again, since the owner's end changes calls without a record.
    pub fn since(&self, first_record: usize, limit: usize, records: usize) -> Changes {
        let first = self.0.partition_point(|change| (change.record as usize) < first_record);
        let get = |position: usize| (position < self.0.len()).then(|| self.0[position]);
        let mut end = first.saturating_add(limit).min(self.0.len());
        // A part ends where a record does.
        let last_record = get(end).map(|change| change.record);
        while get(end).is_some_and(|change| Some(change.record) == last_record) {
            end += 1;
        }
        let next = get(end);
        let part = (first..end).map(|position| self.0[position]);
        Changes {
            calls: part.clone().map(|change| change.call).collect(),
            writes: part.filter(|change| change.is_write).map(|change| change.call).collect(),
            next_record: next.map_or(records, |change| change.record as usize),
            is_last: next.is_none(),
        }
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.0.page_out(file, |_| false, |_, _| {})
    }
}
