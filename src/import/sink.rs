//! Takes records in any order, and writes them out as a recording in the order of their times.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use hashbrown::HashMap;
use jiff::Timestamp;

use super::spool::Spool;
use crate::engine::{Digest, Time};
use crate::journal::{Close, Event, FORMAT, Header, LineSpan, LinkId, Open, Peer};
use crate::util::json;

/// The most damaged lines that are named.
const MAX_WARNINGS: usize = 90;
const MAX_PEERS: usize = 4_096;
/// A call's id comes from its time, and finding a free one is slow if many requests share an instant.
const MAX_SIMULTANEOUS: usize = 16;

/// When something happened. Of two things at one time, the one that is earlier in the file is first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventTime {
    /// Zero while the file has given no time at all.
    pub time: Time,
    pub order: u32,
    /// The file gives no time for it, and this is that of something near it.
    pub is_estimate: bool,
}

impl EventTime {
    pub fn at(time: Time) -> EventTime {
        EventTime { time, ..EventTime::default() }
    }

    /// The stamp of the next record in a file.
    pub fn next(self, time: Option<Time>) -> EventTime {
        EventTime { time: time.unwrap_or(self.time), order: self.order.saturating_add(1), is_estimate: time.is_none() }
    }

    pub fn after(self, span: Duration) -> EventTime {
        EventTime { time: self.time + span, ..self }
    }
}

struct Row {
    time: Time,
    offset: u64,
    len: u32,
    order: u32,
}

pub struct Sink {
    spool: Spool,
    rows: Vec<Row>,
    line: Vec<u8>,
    peers: Vec<Peer>,
    /// Each link's peer.
    links: Vec<Digest>,
    by_peer: HashMap<(String, String), LinkId>,
    /// Writing can fail at any record, and is checked once, at the end.
    failure: Option<io::Error>,
    pub(super) requests: u64,
    /// The name that the file gives its session.
    pub session: Option<String>,
    pub warnings: Vec<String>,
}

impl Sink {
    pub fn new() -> io::Result<Sink> {
        Ok(Sink {
            spool: Spool::new()?,
            rows: Vec::new(),
            line: Vec::new(),
            peers: Vec::new(),
            links: Vec::new(),
            by_peer: HashMap::new(),
            failure: None,
            requests: 0,
            session: None,
            warnings: Vec::new(),
        })
    }

    pub fn name_session(&mut self, name: &str) {
        if self.session.is_none() && !name.is_empty() {
            self.session = Some(crate::util::text::truncate(name, 80));
        }
    }

    pub fn warn_damaged(&mut self, line: u64, cause: &str) {
        let start = format!("line {line} ");
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.last().is_some_and(|it| it.starts_with(&start)) {
            self.warnings.push(format!("{start}is damaged and was skipped: {cause}"));
        }
    }

    /// The one link to the peer with this name and address. An address may be empty.
    pub fn link(&mut self, name: &str, protocol: &str, url: &str) -> LinkId {
        let key = (name.to_owned(), format!("{protocol} {url}"));
        if let Some(link) = self.by_peer.get(&key) {
            return *link;
        }
        let link = self.connect(Peer { url: (!url.is_empty()).then(|| url.to_owned()), ..named_peer(name, protocol) });
        *self.by_peer.entry(key).or_insert(link)
    }

    /// A new link to a peer, whose identity is filled in here.
    pub fn connect(&mut self, mut peer: Peer) -> LinkId {
        peer.identity = json::digest_of(&(&peer.name, &peer.protocol, &peer.url));
        self.links.push(peer.identity);
        if self.peers.len() == MAX_PEERS {
            self.fail(io::Error::other(format!("it names {MAX_PEERS} peers or more; split it")));
        } else if self.peers.iter().all(|it| it.identity != peer.identity) {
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
        self.line.clear();
        let written = serde_json::to_writer(&mut self.line, &event).map_err(io::Error::from);
        match written.and_then(|()| self.spool.put(&self.line)) {
            Ok(LineSpan { offset, len }) => self.rows.push(Row { time: at.time, offset, len, order: at.order }),
            Err(error) => self.fail(error),
        }
    }

    /// Writes the recording. If the file gave no session's name, `format` begins one.
    pub fn finish(mut self, format: &str) -> io::Result<(File, Vec<String>)> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.rows.sort_unstable_by_key(|row| (row.time, row.order, row.offset));
        let started = self.rows.iter().map(|row| row.time).find(|time| time.0 > 0).unwrap_or_default();
        let session = match (self.session, self.rows.first()) {
            (Some(session), _) => session,
            (None, first) => {
                let first =
                    first.map(|row| self.spool.get(LineSpan { offset: row.offset, len: row.len })).transpose()?;
                let digest = json::digest_of(&(started.0, &self.links.first(), first.map(String::from_utf8_lossy)));
                format!("{format}-{:.8}", String::from(digest))
            }
        };
        let (version, start) = (env!("CARGO_PKG_VERSION").into(), Timestamp::from_microsecond(started.0));
        let mut file = BufWriter::with_capacity(256 << 10, tempfile::tempfile()?);
        serde_json::to_writer(
            &mut file,
            &Header { format: FORMAT, session, started: start.unwrap_or_default(), version },
        )?;
        let mut write = |t: u64, event: &[u8]| {
            write!(file, "\n{{\"t\":{t},")?;
            file.write_all(event.get(1..).unwrap_or_default())
        };

        let links = || (1..).map(LinkId).zip(&self.links);
        let opens = links().map(|(link, peer)| Event::Open(Open { link, peer: *peer }));
        for event in self.peers.into_iter().map(Event::Peer).chain(opens) {
            write(0, &serde_json::to_vec(&event)?)?;
        }
        let (mut t, mut simultaneous) = (0, 0);
        for row in &self.rows {
            let own = row.time.since(started).as_micros() as u64;
            (t, simultaneous) = match simultaneous {
                _ if own > t => (own, 0),
                MAX_SIMULTANEOUS => (t + 1, 0),
                _ => (t, simultaneous + 1),
            };
            write(t, self.spool.get(LineSpan { offset: row.offset, len: row.len })?)?;
        }
        for (link, _) in links() {
            let close = Close { link, reason: "the file ends with no answer".into() };
            write(t, &serde_json::to_vec(&Event::Close(close))?)?;
        }
        writeln!(file)?;
        Ok((file.into_inner()?, self.warnings))
    }
}

/// A peer of which nothing is known but its name.
pub fn named_peer(name: &str, protocol: &str) -> Peer {
    let name = if name.is_empty() { "unknown".into() } else { crate::util::text::truncate(name, 120) };
    let (protocol, identity) = (protocol.into(), Digest::default());
    Peer {
        name,
        protocol,
        identity,
        url: None,
        command: Vec::new(),
        cwd: None,
        standalone: false,
        environment: None,
        caller: None,
    }
}
