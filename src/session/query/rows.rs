//! Finds and reads the records of a call. A row is the index of a record.

use std::collections::HashSet;
use std::ops::Range;

use crate::engine::{CallIndex, RecordRef, Time};
use crate::journal::{self, Event, ExchangeId, Frame, LinkId, Record};
use crate::protocol::mcp;
use crate::session::Session;

/// How much of a call's span is read to pair HTTP replies with their requests. Later replies are all shown.
const MAX_PAIRED_BYTES: usize = 1 << 20;

/// The records of a session, by row.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub(in crate::session) session: &'a Session,
}

impl Rows<'_> {
    /// Fetches a record from the file again.
    pub(in crate::session) fn read<T>(
        self,
        record: RecordRef,
        read: impl FnOnce(Record<'_>) -> T,
    ) -> Result<T, journal::Error> {
        let line = self.session.reader.fetch(self.session.state.records.line(record.0 as usize))?;
        let changed = |_| {
            journal::Error::reading(self.session.path())(std::io::Error::other("it has changed since it was opened"))
        };
        serde_json::from_slice(&line).map(read).map_err(changed)
    }

    /// How many records are known at the moment that is shown.
    pub fn count(self) -> usize {
        self.session.state.rewind_point().map_or(self.session.state.records.len(), |point| point.rows)
    }

    pub fn call_at(self, row: usize) -> Option<CallIndex> {
        self.session.state.records.call_at(row)
    }

    /// How many bytes a record takes up.
    pub fn size_of(self, record: RecordRef) -> usize {
        self.session.state.records.line(record.0 as usize).len as usize
    }

    /// The end of a call's span at the moment that is shown.
    pub fn end_of(self, call: CallIndex) -> usize {
        self.span(call).end.min(self.count())
    }

    /// The rows from a call's first record to its last, whatever moment is shown.
    pub fn span(self, call: CallIndex) -> Range<usize> {
        self.session.state.records.span(call)
    }

    /// The rows that are about a call, whatever moment is shown.
    pub(in crate::session) fn about(self, call: CallIndex) -> impl DoubleEndedIterator<Item = usize> {
        self.span(call).filter(move |row| self.call_at(*row) == Some(call))
    }

    /// When a record was written. Only a session with history knows that.
    pub fn time_of(self, row: usize) -> Option<Time> {
        self.session.state.moments().get(row).map(|moment| moment.wall)
    }

    /// How many records were written before a time.
    pub fn count_before(self, wall: Time) -> usize {
        self.session.state.moments().partition_point(|moment| moment.wall < wall)
    }

    /// The rows about one call, with those in between that are of a handshake with its peer, or about no call, such as
    /// stderr. An HTTP reply is among them only if its request is.
    pub fn shown_with(self, call: CallIndex) -> Vec<usize> {
        let is_handshake = |other: CallIndex| {
            let other = &self.session.calls()[other].target;
            [mcp::DISCOVER, mcp::INITIALIZE].contains(&&*other.method)
                && other.peer == self.session.calls()[call].target.peer
        };
        let mut pairing = Pairing::default();
        let mut bytes_read = 0;
        let mut rows = Vec::new();
        for row in self.span(call).start..self.end_of(call) {
            let owner = self.call_at(row);
            if owner.is_some_and(|owner| owner != call && !is_handshake(owner)) {
                continue;
            }
            let record = RecordRef(row as u32);
            bytes_read += self.size_of(record);
            let is_paired = bytes_read > MAX_PAIRED_BYTES
                || self.read(record, |record| pairing.accept(&record.event)).unwrap_or(true);
            if is_paired || owner.is_some() {
                rows.push(row);
            }
        }
        rows
    }
}

/// Sorts HTTP exchanges by whether their request has been seen.
#[derive(Default)]
struct Pairing {
    requested: HashSet<(LinkId, ExchangeId)>,
    foreign: HashSet<(LinkId, ExchangeId)>,
}

impl Pairing {
    /// Returns false for any part of a response whose request has not been seen.
    fn accept(&mut self, event: &Event<'_>) -> bool {
        match event {
            Event::Send(Frame { link, exchange: Some(exchange), .. })
            | Event::Ask(Frame { link, exchange: Some(exchange), .. }) => {
                self.requested.insert((*link, *exchange));
                true
            }
            Event::Response(response) if !self.requested.contains(&(response.link, response.exchange)) => {
                self.foreign.insert((response.link, response.exchange));
                false
            }
            Event::Recv(Frame { link, exchange: Some(exchange), .. }) => !self.foreign.contains(&(*link, *exchange)),
            Event::End(end) => !self.foreign.contains(&(end.link, end.exchange)),
            _ => true,
        }
    }
}
