//! Connections that have carried no request, and how long the server has been seen to leave one open.
//!
//! A server closes an unused connection when a timer ends, and a request that crosses the close on the way looks just
//! like one that ran and lost its reply. No timeout is assumed, since servers range from milliseconds to minutes.
//! The oldest connection is left idle to measure it, and the others are used only well within the time measured.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};

use hyper::rt::{Read, ReadBuf};

/// A connection that has been idle for no longer than this is as good as new.
pub const BURST: Duration = Duration::from_millis(40);
const MAX_IDLE: Duration = Duration::from_secs(60);
/// For how long the earliest close limits the use of connections. It may have been a restart of the server.
const CLOSE_REMEMBERED: Duration = Duration::from_secs(600);

/// An open connection of reqwest's, which has no public name for its type.
pub trait Connection: Read + Any + Unpin + Send {}

impl<T: Read + Any + Unpin + Send> Connection for T {}

struct Entry {
    connection: Box<dyn Connection>,
    /// How long it took to open, which is at least a round trip.
    setup_time: Duration,
    /// The wall clock goes on while the machine sleeps, as the server's timer does.
    since: SystemTime,
    /// The greatest idle time at which it was known to be open.
    seen_open: Duration,
}

impl Entry {
    /// If the clock has been set back, the time is unknown and so counts as too long.
    fn idle_time(&self, now: SystemTime) -> Duration {
        now.duration_since(self.since).unwrap_or(MAX_IDLE)
    }

    /// Whether a request sent now would arrive well before the server's timer ends.
    fn is_safe(&self, now: SystemTime, timer: ServerTimer) -> bool {
        let idle_time = self.idle_time(now);
        let is_within = |limit: Duration| idle_time + self.setup_time <= limit * 3 / 4;
        (idle_time <= BURST || is_within(timer.survived)) && timer.earliest_close().is_none_or(is_within)
    }

    /// In HTTP/1.1 a server that sends anything unasked is about to close.
    fn is_closed(&mut self) -> bool {
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        Pin::new(&mut *self.connection).poll_read(&mut Context::from_waker(Waker::noop()), buffer.unfilled()).is_ready()
    }
}

/// What is known of how long the server leaves an unused connection open.
#[derive(Clone, Copy, Default)]
struct ServerTimer {
    /// The longest that a connection has stayed open.
    survived: Duration,
    /// The shortest, and when that was. A server that closes connections in sweeps gives each another time.
    earliest_close: Option<(Duration, Instant)>,
}

impl ServerTimer {
    fn earliest_close(self) -> Option<Duration> {
        self.earliest_close.filter(|(_, at)| at.elapsed() < CLOSE_REMEMBERED).map(|(idle_time, _)| idle_time)
    }

    fn note_close(&mut self, seen_open: Duration) {
        self.survived = self.survived.min(seen_open);
        if self.earliest_close().is_none_or(|earliest| seen_open < earliest) {
            self.earliest_close = Some((seen_open, Instant::now()));
        }
    }
}

#[derive(Default)]
pub struct IdleConnections {
    /// The oldest is first.
    entries: Vec<Entry>,
    timer: ServerTimer,
}

impl IdleConnections {
    pub fn add(&mut self, connection: Box<dyn Connection>, setup_time: Duration) {
        self.entries.push(Entry { connection, setup_time, since: SystemTime::now(), seen_open: Duration::ZERO });
    }

    /// The least time that any of the connections took to open.
    pub fn setup_time(&self) -> Option<Duration> {
        self.entries.iter().map(|entry| entry.setup_time).min()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many connections can take a request now.
    pub fn usable(&self) -> usize {
        let now = SystemTime::now();
        self.entries.iter().filter(|entry| entry.is_safe(now, self.timer)).count()
    }

    /// Takes the latest connection that can take a request now.
    pub fn take(&mut self) -> Option<Box<dyn Connection>> {
        self.remove_closed();
        let now = SystemTime::now();
        let position = self.entries.iter().rposition(|entry| entry.is_safe(now, self.timer))?;
        Some(self.entries.remove(position).connection)
    }

    pub fn close_all(&mut self) {
        self.entries.clear();
    }

    /// Learns from the connections' state, and closes those that are of no more use.
    ///
    /// The runtime must have polled its sockets since `polled`. A connection that seems open was then open at that time,
    /// even if this process has been suspended.
    pub fn review(&mut self, polled: SystemTime) {
        self.remove_closed();
        for entry in &mut self.entries {
            entry.seen_open = polled.duration_since(entry.since).unwrap_or_default().min(MAX_IDLE);
            self.timer.survived = self.timer.survived.max(entry.seen_open);
        }
        let now = SystemTime::now();
        self.entries.retain(|entry| entry.idle_time(now) < MAX_IDLE);
        let oldest = self.entries.first().map(|entry| entry.since);
        self.entries.retain(|entry| Some(entry.since) == oldest || entry.is_safe(now, self.timer));
    }

    fn remove_closed(&mut self) {
        for closed in self.entries.extract_if(.., Entry::is_closed) {
            self.timer.note_close(closed.seen_open);
        }
    }
}
