//! Takes records in any order, and writes them out as a recording in the order of their times.
//!
//! A session that is followed is written out in several parts, each in order by itself.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use hashbrown::HashMap;
use jiff::Timestamp;

use super::agents::SessionHeading;
use super::event_time::EventTime;
use super::observed::ObservedCall;
use super::session_name;
use super::spool::Spool;
use super::warning::{Damage, Warning};
use crate::engine::{Digest, Time};
use crate::journal::{Close, Event, FORMAT, Header, LineSpan, LinkId, Open, Peer};
use crate::util::json;

/// The most damaged lines that are named.
const MAX_WARNINGS: usize = 90;
const MAX_PEERS: usize = 4_096;
/// A call's id comes from its time, and finding a free one is slow if many requests share an instant.
const MAX_SIMULTANEOUS: usize = 16;

struct Row {
    time: Time,
    offset: u64,
    len: u32,
    order: u32,
    /// The record is a part of a conversation, which takes no part in a session's derived name.
    is_message: bool,
}

/// How much has been written out.
#[derive(Clone, Copy, Default)]
struct Written {
    started: Time,
    t: u64,
    simultaneous: usize,
    peers: usize,
    links: usize,
}

/// What is kept of a session that is only looked into, and not recorded.
#[derive(Default)]
pub struct Excerpt {
    pub heading: SessionHeading,
    /// A call that was reported twice is here twice.
    pub calls: Vec<ObservedCall>,
}

#[derive(Default)]
pub struct Sink {
    /// A sink with no spool makes no recording, and fills in `excerpt`.
    spool: Option<Spool>,
    pub(super) excerpt: Excerpt,
    written: Option<Written>,
    rows: Vec<Row>,
    line: Vec<u8>,
    peers: Vec<Peer>,
    /// Each link's peer.
    links: Vec<Digest>,
    by_peer: HashMap<(String, String), LinkId>,
    /// The first error of writing. Any record can fail, and this is checked once, at the end.
    failure: Option<io::Error>,
    pub(super) observed_calls: u64,
    /// The name that the file gives its session.
    pub session: Option<String>,
    pub warnings: Vec<Warning>,
    /// The line that the latest warning of damage is about, so that a line is named once.
    last_damaged_line: Option<u64>,
}

impl Sink {
    pub fn new() -> io::Result<Sink> {
        Ok(Sink { spool: Some(Spool::new()?), ..Sink::default() })
    }

    pub(super) fn is_recording(&self) -> bool {
        self.spool.is_some()
    }

    pub fn name_session(&mut self, name: &str) {
        if self.session.is_none() && !name.is_empty() {
            self.session = Some(crate::util::text::truncate(name, 80));
        }
    }

    pub fn warn_damaged(&mut self, line: u64, damage: Damage) {
        if self.warnings.len() < MAX_WARNINGS && self.last_damaged_line != Some(line) {
            self.last_damaged_line = Some(line);
            self.warnings.push(Warning::DamagedLine { line, damage });
        }
    }

    /// Finds or opens the link to the peer with this name and URL. The URL may be empty.
    pub fn link(&mut self, name: &str, protocol: &str, url: &str) -> LinkId {
        let key = (name.to_owned(), format!("{protocol} {url}"));
        if let Some(link) = self.by_peer.get(&key) {
            return *link;
        }
        let link = self.connect(Peer { url: (!url.is_empty()).then(|| url.to_owned()), ..named_peer(name, protocol) });
        *self.by_peer.entry(key).or_insert(link)
    }

    /// Opens a new link to a peer, and computes the peer's identity.
    pub fn connect(&mut self, mut peer: Peer) -> LinkId {
        peer.identity = json::digest_of(&(&peer.name, &peer.protocol, &peer.url));
        self.links.push(peer.identity);
        if self.peers.len() == MAX_PEERS {
            self.fail(io::Error::other(format!("it names {MAX_PEERS} peers or more; split it")));
        } else if self.peers.iter().all(|known| known.identity != peer.identity) {
            self.peers.push(peer);
        }
        LinkId(self.links.len() as u32)
    }

    pub fn identity(&self, link: LinkId) -> Digest {
        self.links.get((link.0 as usize).wrapping_sub(1)).copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn fail(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn record(&mut self, at: EventTime, event: Event<'_>) {
        let Some(spool) = &mut self.spool else { return };
        let is_message = matches!(event, Event::Message(_) | Event::Agent(_));
        self.line.clear();
        let written = serde_json::to_writer(&mut self.line, &event).map_err(io::Error::from);
        match written.and_then(|()| spool.put(&self.line)) {
            Ok(LineSpan { offset, len }) => {
                self.rows.push(Row { time: at.time, offset, len, order: at.order, is_message });
            }
            Err(error) => self.fail(error),
        }
    }

    /// Writes the recording. If the file did not name its session, the derived name starts with `format`.
    pub fn finish(mut self, format: &str) -> io::Result<(File, Vec<Warning>)> {
        let mut file = BufWriter::with_capacity(256 << 10, tempfile::tempfile()?);
        self.write_news(format, &mut file)?;
        let t = self.written.unwrap_or_default().t;
        for link in (1..=self.links.len() as u32).map(LinkId) {
            let close = Close { link, reason: "the file ends with no answer".into() };
            write_record(&mut file, t, &serde_json::to_vec(&Event::Close(close))?)?;
        }
        Ok((file.into_inner()?, self.warnings))
    }

    /// Appends the records that have come since the last time, after a header if this is the first.
    pub fn write_news(&mut self, format: &str, file: &mut impl Write) -> io::Result<()> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        self.rows.sort_unstable_by_key(|row| (row.time, row.order, row.offset));
        let mut written = self.written.map_or_else(|| self.write_header(format, file), Ok)?;
        let links = (1..).map(LinkId).zip(&self.links).skip(written.links);
        let opens = links.map(|(link, peer)| Event::Open(Open { link, peer: *peer }));
        for event in self.peers[written.peers..].iter().cloned().map(Event::Peer).chain(opens) {
            write_record(file, written.t, &serde_json::to_vec(&event)?)?;
        }
        let Some(spool) = &mut self.spool else { return Ok(()) };
        for row in self.rows.drain(..) {
            let own = row.time.since(written.started).as_micros() as u64;
            if own > written.t || written.simultaneous == MAX_SIMULTANEOUS {
                written.t = own.max(written.t + 1);
                written.simultaneous = 0;
            } else {
                written.simultaneous += usize::from(!row.is_message);
            }
            write_record(file, written.t, spool.get(LineSpan { offset: row.offset, len: row.len })?)?;
        }
        self.written = Some(Written { peers: self.peers.len(), links: self.links.len(), ..written });
        spool.clear()
    }

    fn write_header(&mut self, format: &str, file: &mut impl Write) -> io::Result<Written> {
        let is_dated = |time: &Time| time.0 > 0;
        let started = self.rows.iter().map(|row| row.time).find(is_dated).unwrap_or_default();
        let mut calls = self.rows.iter().filter(|row| !row.is_message);
        let session = match self.session.clone() {
            Some(session) => session,
            None => {
                let first_call = calls.clone().map(|row| row.time).find(is_dated).unwrap_or_default();
                let first = calls.next().zip(self.spool.as_mut());
                let first = first.map(|(row, spool)| spool.get(LineSpan { offset: row.offset, len: row.len }));
                session_name::derive(format, first_call, self.links.first(), first.transpose()?)
            }
        };
        let version = env!("CARGO_PKG_VERSION").into();
        let start = Timestamp::from_microsecond(started.0).unwrap_or_default();
        serde_json::to_writer(&mut *file, &Header { format: FORMAT, session, started: start, version })?;
        writeln!(file)?;
        Ok(Written { started, ..Written::default() })
    }
}

fn write_record(file: &mut impl Write, t: u64, event: &[u8]) -> io::Result<()> {
    write!(file, "{{\"t\":{t},")?;
    file.write_all(event.get(1..).unwrap_or_default())?;
    writeln!(file)
}

/// A peer of which nothing is known but its name.
pub fn named_peer(name: &str, protocol: &str) -> Peer {
    let name = if name.is_empty() { "unknown".into() } else { crate::util::text::truncate(name, 120) };
    let protocol = protocol.into();
    let identity = Digest::default();
    Peer {
        name,
        protocol,
        identity,
        url: None,
        command: Vec::new(),
        cwd: None,
        standalone: false,
        remote: None,
        environment: None,
        inherited: Default::default(),
        caller: None,
    }
}
