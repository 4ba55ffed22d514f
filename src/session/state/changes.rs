//! Which calls changed at which record, so that the index of writes has to summarise only those again.

use crate::engine::CallIndex;

/// In the order of the records. Of a run of changes to one call, only the last is kept.
#[derive(Default)]
pub(super) struct ChangeLog(Vec<Change>);

#[derive(Clone, Copy)]
struct Change {
    /// How many records had been read.
    record: u32,
    call: CallIndex,
}

/// A part of the log.
pub(in crate::session) struct Changes {
    /// A call can be here more than once.
    pub calls: Vec<CallIndex>,
    /// Where the next part begins.
    pub next_record: usize,
    pub is_last: bool,
}

impl ChangeLog {
    #[inline]
    pub fn add(&mut self, call: CallIndex, records: usize) {
        let change = Change { record: records as u32, call };
        match self.0.last_mut() {
            Some(last) if last.call == call => *last = change,
            _ => self.0.push(change),
        }
    }

    /// About `limit` changes from `first_record` on, in a session that has so many `records`.
    ///
    /// The part after the last begins with the latest record again, since the owner's end changes calls without a record.
    pub fn since(&self, first_record: usize, limit: usize, records: usize) -> Changes {
        let rest = &self.0[self.0.partition_point(|change| (change.record as usize) < first_record)..];
        let end =
            rest.get(limit).map_or(rest.len(), |last| rest.partition_point(|change| change.record <= last.record));
        let next = rest.get(end);
        Changes {
            calls: rest[..end].iter().map(|change| change.call).collect(),
            next_record: next.map_or(records, |change| change.record as usize),
            is_last: next.is_none(),
        }
    }
}
