//! Takes records in any order, and writes them out as a recording in the order of their times.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use hashbrown::HashMap;
use jiff::Timestamp;

use super::event_time::EventTime;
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
}

pub struct Sink {
    spool: Spool,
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
        Ok(Sink {
            spool: Spool::new()?,
            rows: Vec::new(),
            line: Vec::new(),
            peers: Vec::new(),
            links: Vec::new(),
            by_peer: HashMap::new(),
            failure: None,
            observed_calls: 0,
            session: None,
            warnings: Vec::new(),
            last_damaged_line: None,
        })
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
        self.line.clear();
        let written = serde_json::to_writer(&mut self.line, &event).map_err(io::Error::from);
        match written.and_then(|()| self.spool.put(&self.line)) {
            Ok(LineSpan { offset, len }) => self.rows.push(Row { time: at.time, offset, len, order: at.order }),
            Err(error) => self.fail(error),
        }
    }

    /// Writes the recording. If the file did not name its session, the derived name starts with `format`.
    pub fn finish(mut self, format: &str) -> io::Result<(File, Vec<Warning>)> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        self.rows.sort_unstable_by_key(|row| (row.time, row.order, row.offset));
        let started = self.rows.iter().map(|row| row.time).find(|time| time.0 > 0).unwrap_or_default();
        let session = match (self.session, self.rows.first()) {
            (Some(session), _) => session,
            (None, first) => {
                let first =
                    first.map(|row| self.spool.get(LineSpan { offset: row.offset, len: row.len })).transpose()?;
                session_name::derive(format, started, self.links.first(), first)
            }
        };
        let version = env!("CARGO_PKG_VERSION").into();
        let start = Timestamp::from_microsecond(started.0);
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
        let mut t = 0;
        let mut simultaneous = 0;
        for row in &self.rows {
            let own = row.time.since(started).as_micros() as u64;
            if own > t {
                t = own;
                simultaneous = 0;
            } else if simultaneous == MAX_SIMULTANEOUS {
                t += 1;
                simultaneous = 0;
            } else {
                simultaneous += 1;
            }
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
        environment: None,
        inherited: Default::default(),
        caller: None,
    }
}
