//! The writing end of a session, which a tap's relay threads share with the runtime.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::hashing::{HashKey, PayloadHasher};
use super::masker::Masker;
use crate::config::Home;
use crate::engine::{Digest, Moment, Time};
use crate::journal::{Clock, Error, Event, Frame, LinkId, Record, Writer, masks, payload_cache};
use crate::session::{Session, timestamp};

/// How far the wall clock may drift from the recording's before that is written down.
const MAX_DRIFT: Duration = Duration::from_millis(100);
/// A buffer that one large frame has stretched beyond this is not kept.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

struct SinkState {
    writer: Writer,
    /// The latest moment at which both clocks were written down.
    anchor: Moment,
    lines: Vec<u8>,
    /// The peer of each open link. The hasher takes the map over when it is created.
    links: HashMap<LinkId, Digest>,
    hasher: Option<Box<PayloadHasher>>,
    masker: Masker,
}

/// A record that is in the file.
pub struct Appended<'a> {
    pub offset: u64,
    pub line: Vec<u8>,
    /// The record itself, unless something in it was masked or withheld.
    pub record: Option<Record<'a>>,
}

pub struct JournalSink {
    state: Mutex<SinkState>,
    started: Time,
    /// One instant on this process's clock, and on the session's.
    origin: (Instant, Time),
}

impl JournalSink {
    pub fn new(writer: Writer, session: &Session, home: &Home) -> JournalSink {
        let state = Mutex::new(SinkState {
            writer,
            anchor: session.state.last_moment(),
            lines: Vec::new(),
            links: HashMap::new(),
            hasher: None,
            masker: Masker::new(home),
        });
        let started = Time(session.started().as_microsecond());
        JournalSink { state, started, origin: (Instant::now(), session.now()) }
    }

    pub fn now(&self) -> Moment {
        Moment { steady: self.time_of(Instant::now()), wall: Time(Timestamp::now().as_microsecond()) }
    }

    /// An instant of this process on the session's steady clock.
    pub fn time_of(&self, instant: Instant) -> Time {
        self.origin.1 + instant.saturating_duration_since(self.origin.0)
    }

    pub fn with_masker<T>(&self, action: impl FnOnce(&mut Masker) -> T) -> T {
        action(&mut self.state().masker)
    }

    /// Reads from the hasher, if the session has one.
    pub fn with_hasher<T>(&self, ask: impl FnOnce(&PayloadHasher) -> T) -> Option<T> {
        self.state().hasher.as_deref().map(ask)
    }

    /// Creates the hasher if there is none, and applies `change` to it.
    pub fn enable_hashing(&self, home: &Home, change: impl FnOnce(&mut PayloadHasher)) -> Result<(), Error> {
        let state = &mut *self.state();
        if state.hasher.is_none() {
            let hash_key = HashKey::load_or_create(home).inspect_err(|error| state.writer.fail(&error.to_string()))?;
            state.hasher = Some(Box::new(PayloadHasher::new(hash_key, std::mem::take(&mut state.links))));
        }
        if let Some(hasher) = &mut state.hasher {
            change(hasher);
        }
        Ok(())
    }

    /// Makes a link known that an earlier owner opened, so that its records are masked and withheld as they should be.
    pub fn declare_link(&self, link: LinkId, peer: Digest) {
        let state = &mut *self.state();
        state.hasher.as_deref_mut().map_or(&mut state.links, PayloadHasher::links).insert(link, peer);
    }

    pub fn append<'a>(&self, event: Event<'a>) -> Result<Appended<'a>, Error> {
        let mut state = self.state();
        // A new owner's first record has to be its `adopt` record, so no clock record may come before that.
        let t =
            if matches!(event, Event::Adopt(_)) { self.elapsed_micros(self.now()) } else { self.stamp(&mut state)? };
        let state = &mut *state;
        let mut line = Vec::with_capacity(512);
        let links = state.hasher.as_deref_mut().map_or(&mut state.links, PayloadHasher::links);
        match &event {
            Event::Open(open) => _ = links.insert(open.link, open.peer),
            Event::Close(close) => _ = links.remove(&close.link),
            _ => {}
        }
        let mut record = Record { t, event };
        record.write_line(&mut line);
        if let Some(protected) = state.protect(&mut record, &line)? {
            return Ok(Appended { offset: state.writer.append(&protected)?, line: protected, record: None });
        }
        Ok(Appended { offset: state.writer.append(&line)?, line, record: Some(record) })
    }

    /// Appends a frame for each line of `bytes`, all in one write. This is a tap's hot path.
    pub fn append_lines(
        &self,
        link: LinkId,
        bytes: &[u8],
        describe: for<'a> fn(Frame<'a>) -> Event<'a>,
    ) -> Result<(), Error> {
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        let mut from = 0;
        self.append_all(
            memchr::memchr_iter(b'\n', bytes)
                .chain([bytes.len()])
                .map(|to| describe(Frame::new(link, &bytes[std::mem::replace(&mut from, to + 1)..to]))),
        )
    }

    /// Appends events that open and close no link, all in one write.
    pub fn append_all<'a>(&self, events: impl Iterator<Item = Event<'a>>) -> Result<(), Error> {
        let state = &mut *self.state();
        let t = self.stamp(state)?;
        let mut lines = std::mem::take(&mut state.lines);
        for event in events {
            let start = lines.len();
            let mut record = Record { t, event };
            record.write_line(&mut lines);
            if let Some(protected) = state.protect(&mut record, &lines[start..])? {
                lines.truncate(start);
                lines.extend(protected);
            }
        }
        let appended = state.writer.append(&lines).map(drop);
        if lines.capacity() <= KEPT_BUFFER_BYTES {
            lines.clear();
            state.lines = lines;
        }
        appended
    }

    /// The current time as a record's `t`. The time is read under the lock, so that `t` never goes back.
    fn stamp(&self, state: &mut SinkState) -> Result<u64, Error> {
        let now = self.now();
        let expected = state.anchor.wall + now.steady.since(state.anchor.steady);
        if now.wall.since(expected).max(expected.since(now.wall)) > MAX_DRIFT {
            let mut line = Vec::new();
            Record { t: self.elapsed_micros(now), event: Event::Clock(Clock { wall: timestamp(now.wall) }) }
                .write_line(&mut line);
            state.writer.append(&line)?;
            state.anchor = now;
        }
        Ok(self.elapsed_micros(now))
    }

    fn elapsed_micros(&self, now: Moment) -> u64 {
        now.steady.since(self.started).as_micros() as u64
    }

    /// Makes at least the first `len` bytes durable. A relay goes on recording while the disk works.
    pub fn sync(&self, len: u64) -> Result<(), Error> {
        let synced = self.with_writer(|writer| writer.begin_sync(len))();
        self.with_writer(|writer| writer.end_sync(synced))
    }

    pub fn len(&self) -> u64 {
        self.state().writer.len()
    }

    pub fn with_writer<T>(&self, action: impl FnOnce(&mut Writer) -> T) -> T {
        action(&mut self.state().writer)
    }

    fn state(&self) -> MutexGuard<'_, SinkState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SinkState {
    /// The line to write in place of a record's own, if anything in it has to be withheld or masked.
    ///
    /// Content is withheld first, so that its hash does not depend on which secrets are known.
    fn protect(&mut self, record: &mut Record<'_>, line: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.masker.finder.end_record();
        if let Some((kept, partition)) = self.hasher.as_mut().and_then(|hasher| hasher.apply(line)) {
            let whole = self.mask(line)?;
            let kept = masks::for_writing(self.mask(&kept)?);
            payload_cache::insert(partition, &kept, whole);
            return Ok(Some(kept));
        }
        if !self.masker.finds_any(&mut record.event, line) && !masks::may_contain_mask(line) {
            return Ok(None);
        }
        let links = self.hasher.as_deref_mut().map_or(&mut self.links, PayloadHasher::links);
        let mut line = Cow::Borrowed(line);
        if self.masker.add_fingerprint(&mut record.event, links) {
            line.to_mut().clear();
            record.write_line(line.to_mut());
        }
        Ok(Some(masks::for_writing(self.mask(&line)?)))
    }

    /// A record that cannot be masked would leave a hole, so the failure ends the recording.
    fn mask(&mut self, line: &[u8]) -> Result<Vec<u8>, Error> {
        self.masker.mask_line(line).inspect_err(|error| self.writer.fail(&error.to_string()))
    }
}
