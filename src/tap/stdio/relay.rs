//! The threads that carry a stdio tap's bytes. This is the hot path: a read, one write to the
//! recording, and a write onward, with no runtime in between.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use memchr::memmem::Finder;
use tokio::sync::mpsc::Sender;

use super::faults::{FaultedRequest, PendingFaults};
use crate::journal::{self, Event, Frame, Hangup, LinkId, Shape};
use crate::net::{CUT_BYTES, MAX_FRAME_BYTES, PipeWriter};
use crate::protocol::jsonrpc::Message;
use crate::runtime::JournalSink;
use crate::tap::classify::{Classifier, RequestClass};
use crate::tap::session::first_line;

const READ_BYTES: usize = 64 << 10;
/// A longer line of stderr is recorded in pieces.
const MAX_STDERR_LINE_BYTES: usize = 1 << 20;

/// What a relay thread needs the host for.
pub enum RelayEvent {
    /// A line from the agent that has been neither recorded nor forwarded.
    Request(RequestClass, Vec<u8>),
    /// A line from the server that answers or reports on a request of our own. It is recorded.
    OwnResponse(String),
    /// A line for the guard, whose answer a fault is to strike.
    FaultedRequest(Box<FaultedRequest>, Vec<u8>),
    /// The server's answer to a struck request. It is recorded.
    FaultedResponse(Box<FaultedRequest>, Vec<u8>),
    /// A fault has broken the agent's connection.
    Disconnected,
    /// The server is still there, a while after that.
    ExitTimedOut,
    Hangup,
    /// The server has closed its output.
    OutputClosed,
    Exited(std::process::ExitStatus),
    Signal(crate::platform::Signal),
}

pub struct Relay {
    pub sink: Option<(Arc<JournalSink>, LinkId)>,
    pub server: Arc<PipeWriter>,
    pub client: Arc<PipeWriter>,
    pub events: Sender<RelayEvent>,
    pub faults: PendingFaults,
    /// Counts up before and after each chunk from the server, so it is odd while one is in hand.
    pub stdout_activity: AtomicU64,
    /// The same for its stderr.
    pub stderr_activity: AtomicU64,
    pub has_warned: AtomicBool,
}

impl Relay {
    /// Carries the agent's lines to the server. With a sieve, some go to the guard instead.
    pub fn upstream(&self, from: File, sieve: Option<&Classifier>) {
        let pass = |lines: &[u8]| self.pass(lines);
        let mut lines = Chunks::new(from);
        while let Some(chunk) = lines.next() {
            match (chunk, sieve) {
                (Chunk::Lines(lines), _) if self.faults.wants_requests() => {
                    for line in lines.split_inclusive(|byte| *byte == b'\n') {
                        self.admit(line, sieve.map_or(RequestClass::Pass, |sieve| sieve.classify(line)));
                    }
                }
                (Chunk::Lines(lines), None) => pass(lines),
                (Chunk::Lines(lines), Some(sieve)) => split(
                    lines,
                    pass,
                    |line| match sieve.classify(line) {
                        RequestClass::Pass => None,
                        sort => Some(RelayEvent::Request(sort, line.strip_suffix(b"\n").unwrap_or(line).to_vec())),
                    },
                    &self.events,
                ),
                (Chunk::Oversized, None) => self.pass_oversized(&mut lines, &self.server, |frame| Event::Send(frame)),
                (Chunk::Oversized, Some(_)) => {
                    let start = lines.start().to_vec();
                    _ = lines.drain_line(&mut io::sink());
                    _ = self.events.blocking_send(RelayEvent::Request(
                        RequestClass::Refuse("it is over the limit of 64 MiB"),
                        start,
                    ));
                }
            }
        }
        _ = self.events.blocking_send(RelayEvent::Hangup);
    }

    pub fn pass(&self, lines: &[u8]) {
        self.record(lines, |frame| Event::Send(frame));
        _ = self.server.write(lines);
    }

    /// Carries the server's lines to the agent, apart from those that carry our own `tag`.
    pub fn downstream(&self, from: File, tag: &str) {
        let (finder, mut lines) = (Finder::new(tag), Chunks::new(from));
        let is_ours = |line: &[u8]| {
            let text = finder.find(line).map(|_| String::from_utf8_lossy(line))?;
            let text = crate::protocol::jsonrpc::replace_non_finite(&text).map_or(text, Into::into);
            let message = Message::parse(&text).into_iter().next()?;
            let mark = message.id.filter(|_| message.method.is_none()).or_else(|| message.progress_token())?;
            let progress = || if message.method.is_some() { text.to_string() } else { String::new() };
            mark.get().trim_start_matches('"').starts_with(tag).then(|| RelayEvent::OwnResponse(progress()))
        };
        while let Some(chunk) = lines.next() {
            self.stdout_activity.fetch_add(1, Relaxed);
            match chunk {
                Chunk::Lines(lines) => {
                    self.record(lines, |frame| Event::Recv(frame));
                    // An agent that has gone leaves the answers to be recorded all the same.
                    let pass = |lines: &[u8]| _ = self.client.write(lines);
                    if self.faults.wants_answers() || finder.find(lines).is_some() {
                        split(lines, pass, |line| is_ours(line).or_else(|| self.faults.intercept(line)), &self.events);
                    } else {
                        pass(lines);
                    }
                }
                Chunk::Oversized => self.pass_oversized(&mut lines, &self.client, |frame| Event::Recv(frame)),
            }
            self.stdout_activity.fetch_add(1, Relaxed);
        }
        _ = self.events.blocking_send(RelayEvent::OutputClosed);
    }

    /// Passes stderr on as it comes, and records it in whole lines, so that no credential is split.
    pub fn stderr(&self, mut from: File) {
        let (mut buffer, mut pending) = (vec![0; READ_BYTES], Vec::new());
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            self.stderr_activity.fetch_add(1, Relaxed);
            pending.extend_from_slice(&buffer[..len]);
            let is_due = len == 0 || pending.len() > MAX_STDERR_LINE_BYTES;
            let whole = if is_due { pending.len() } else { memchr::memrchr(b'\n', &pending).map_or(0, |at| at + 1) };
            if whole > 0 {
                self.record(&pending[..whole], |frame| Event::Stderr(frame));
                pending.drain(..whole);
            }
            log(&buffer[..len]);
            self.stderr_activity.fetch_add(1, Relaxed);
            if len == 0 {
                return;
            }
        }
    }

    pub fn record(&self, lines: &[u8], describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        self.sink.iter().for_each(|(tape, link)| self.check(tape.append_lines(*link, lines, describe)));
    }

    pub fn record_hangup(&self) {
        self.sink.iter().for_each(|(tape, link)| self.check(tape.append(Event::Hangup(Hangup { link: *link }))));
    }

    fn pass_oversized(&self, lines: &mut Chunks, to: &PipeWriter, describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        if let Some((tape, link)) = &self.sink {
            let cut = Some(Shape::Cut);
            self.check(tape.append(describe(Frame { shape: cut, ..Frame::new(*link, lines.start()) })));
        }
        if to.with_lock(|pipe| lines.drain_line(pipe)).is_err() {
            _ = lines.drain_line(&mut io::sink());
        }
    }

    fn check<T>(&self, recorded: Result<T, journal::Error>) {
        if let Some(error) = recorded.err().filter(|_| !self.has_warned.swap(true, Relaxed)) {
            crate::tap::warn(&format!(
                "{}\nThe tap forwards without recording, and a guard sends no write.",
                first_line(&error)
            ));
        }
    }
}

/// Writes all of it to our stderr, which we share with an agent that may have made it non-blocking.
fn log(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match io::stderr().write(bytes) {
            Ok(len @ 1..) => bytes = &bytes[len..],
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            _ => return,
        }
    }
}

/// Passes on runs of lines, and gives the host those that `take` wants, all in their order.
fn split(lines: &[u8], pass: impl Fn(&[u8]), take: impl Fn(&[u8]) -> Option<RelayEvent>, errands: &Sender<RelayEvent>) {
    let (mut run, mut from) = (0, 0);
    let ends = memchr::memchr_iter(b'\n', lines).map(|at| at + 1);
    for to in ends.chain((!lines.ends_with(b"\n")).then_some(lines.len())) {
        if let Some(errand) = take(&lines[from..to]) {
            if run < from {
                pass(&lines[run..from]);
            }
            _ = errands.blocking_send(errand);
            run = to;
        }
        from = to;
    }
    if run < lines.len() {
        pass(&lines[run..]);
    }
}

enum Chunk<'a> {
    /// Whole lines, or at the end of the stream whatever was left.
    Lines(&'a [u8]),
    /// The line that has begun is over the limit. Call [`Chunks::drain_line`].
    Oversized,
}

/// Reads as many whole lines at a time as have arrived.
struct Chunks {
    from: File,
    buffer: Vec<u8>,
    /// The bytes in hand are `buffer[taken..filled]`, and those before `searched` hold no line feed.
    taken: usize,
    searched: usize,
    filled: usize,
}

impl Chunks {
    fn new(from: File) -> Chunks {
        Chunks { from, buffer: vec![0; READ_BYTES], taken: 0, searched: 0, filled: 0 }
    }

    fn next(&mut self) -> Option<Chunk<'_>> {
        self.discard();
        loop {
            if let Some(at) = memchr::memrchr(b'\n', &self.buffer[self.searched..self.filled]) {
                self.taken = self.searched + at + 1;
                return Some(Chunk::Lines(&self.buffer[..self.taken]));
            }
            self.searched = self.filled;
            if self.filled > MAX_FRAME_BYTES {
                return Some(Chunk::Oversized);
            }
            if !self.fill() {
                self.taken = self.filled;
                return (self.filled > 0).then(|| Chunk::Lines(&self.buffer[..self.filled]));
            }
        }
    }

    fn start(&self) -> &[u8] {
        &self.buffer[..self.filled.min(CUT_BYTES)]
    }

    /// Copies the rest of the current line without keeping it.
    fn drain_line(&mut self, to: &mut impl Write) -> io::Result<()> {
        loop {
            let end = memchr::memchr(b'\n', &self.buffer[..self.filled]);
            to.write_all(&self.buffer[..end.map_or(self.filled, |at| at + 1)])?;
            self.taken = end.map_or(self.filled, |at| at + 1);
            self.discard();
            if end.is_some() || !self.fill() {
                return Ok(());
            }
        }
    }

    fn discard(&mut self) {
        self.buffer.copy_within(self.taken..self.filled, 0);
        (self.filled, self.taken, self.searched) = (self.filled - self.taken, 0, 0);
        if self.buffer.len() > 16 * READ_BYTES && self.filled < READ_BYTES {
            self.buffer.truncate(READ_BYTES);
            self.buffer.shrink_to_fit();
        }
    }

    /// Returns false at the end of the stream.
    fn fill(&mut self) -> bool {
        if self.filled == self.buffer.len() {
            self.buffer.resize((2 * self.filled).min(MAX_FRAME_BYTES + READ_BYTES), 0);
        }
        loop {
            match self.from.read(&mut self.buffer[self.filled..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(len @ 1..) => {
                    self.filled += len;
                    return true;
                }
                _ => return false,
            }
        }
    }
}
