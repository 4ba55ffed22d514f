//! Where each record is in the file, which call it is about, and when it was written.
//!
//! A row is the index of a record, counted from 0 and without the header or any damaged line.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::paging::{PageFile, PagedList};
use crate::engine::{CallIndex, Moment, RecordRef, Time};
use crate::journal::{Event, LineSpan, Record};

/// Stands for `None` in a row, which an `Option` would make half as large again.
const NO_CALL: CallIndex = CallIndex::new(u32::MAX as usize);

const PAGE_ITEMS: usize = 1_024;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Row {
    offset: u64,
    len: u32,
    call: CallIndex,
}

#[derive(Default)]
pub struct RecordIndex {
    rows: PagedList<Row, PAGE_ITEMS>,
    /// For each call, the rows from its first record to its last.
    spans: PagedList<Range<u32>, PAGE_ITEMS>,
}

impl RecordIndex {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn line(&self, row: usize) -> LineSpan {
        let Row { offset, len, .. } = self.rows[row];
        LineSpan { offset, len }
    }

    /// The call that a record is about.
    pub fn call_at(&self, row: usize) -> Option<CallIndex> {
        let call = self.rows[row].call;
        (call != NO_CALL).then_some(call)
    }

    /// The rows from a call's first record to its last.
    pub fn span(&self, call: CallIndex) -> Range<usize> {
        let span = &self.spans[call.position()];
        span.start as usize..span.end as usize
    }

    pub(super) fn calls_begun_before(&self, row: usize) -> usize {
        self.spans.partition_point(|span| (span.start as usize) < row)
    }

    /// The record that is being applied.
    pub(super) fn latest(&self) -> RecordRef {
        RecordRef(self.rows.len().saturating_sub(1) as u32)
    }

    pub(super) fn push(&mut self, line: LineSpan) {
        self.rows.push(Row { offset: line.offset, len: line.len, call: NO_CALL });
    }

    /// Starts the span of the next call at the latest record.
    pub(super) fn begin_span(&mut self) {
        let RecordRef(row) = self.latest();
        self.spans.push(row..row);
    }

    /// Notes that the latest record is about a call.
    pub(super) fn attribute(&mut self, call: CallIndex) {
        if let Some(row) = self.rows.last_mut() {
            row.call = call;
        }
        self.spans[call.position()].end = self.rows.len() as u32;
    }

    pub(super) fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.rows.page_out(file, |_| false, |_, _| {})?;
        self.spans.page_out(file, |_| false, |_, _| {})
    }
}

/// Turns a record's `t`, in microseconds since the session began, into a time on both clocks.
#[derive(Default)]
pub(super) struct Clock {
    started: Time,
    latest: Moment,
    /// The latest moment at which both clocks were recorded.
    anchor: Moment,
}

impl Clock {
    pub fn new(started: Time) -> Clock {
        let anchor = Moment { steady: started, wall: started };
        Clock { started, latest: anchor, anchor }
    }

    pub fn latest(&self) -> Moment {
        self.latest
    }

    pub fn moment(&self, t: u64) -> Moment {
        let steady = self.started + Duration::from_micros(t);
        Moment { steady, wall: self.anchor.wall + steady.since(self.anchor.steady) - self.anchor.steady.since(steady) }
    }

    pub fn advance(&mut self, record: &Record<'_>) {
        self.latest = self.moment(record.t);
        if let Event::Clock(clock) = &record.event {
            self.latest.wall = Time(clock.wall.as_microsecond());
            self.anchor = self.latest;
        }
    }
}
