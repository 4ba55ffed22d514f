//! Connections that have carried no request, and how long the server has been seen to leave one open.
//!
//! A server closes an unused connection when a timer ends, and a request that crosses the close on the way looks just
//! like one that ran and lost its reply. No timeout is assumed, since servers range from milliseconds to minutes.
//! The oldest connection is left idle to measure it, and the others are used only well within the time measured.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, SystemTime};

use hyper::rt::{Read, ReadBuf};

/// A connection that has been idle for no longer than this is as good as new.
pub const BURST: Duration = Duration::from_millis(40);
const MAX_IDLE: Duration = Duration::from_secs(60);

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

    /// Whether a request sent now would arrive well before a timer that is known to run for `survived`.
    fn is_safe(&self, now: SystemTime, survived: Duration) -> bool {
        let idle_time = self.idle_time(now);
        idle_time <= BURST || idle_time + self.setup_time <= survived * 3 / 4
    }

    /// In HTTP/1.1 a server that sends anything unasked is about to close.
    fn is_closed(&mut self) -> bool {
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        Pin::new(&mut *self.connection).poll_read(&mut Context::from_waker(Waker::noop()), buffer.unfilled()).is_ready()
    }
}

#[derive(Default)]
pub struct IdleConnections {
    /// The oldest is first.
    entries: Vec<Entry>,
    /// The server has left a connection open for this long, and has closed none sooner since.
    survived: Duration,
}

impl IdleConnections {
    pub fn add(&mut self, connection: Box<dyn Connection>, setup_time: Duration) {
        self.entries.push(Entry { connection, setup_time, since: SystemTime::now(), seen_open: Duration::ZERO });
    }

    /// When the oldest connection was opened.
    pub fn oldest(&self) -> Option<SystemTime> {
        self.entries.first().map(|entry| entry.since)
    }

    /// How many connections can take a request now.
    pub fn usable(&self) -> usize {
        let now = SystemTime::now();
        self.entries.iter().filter(|entry| entry.is_safe(now, self.survived)).count()
    }

    /// Takes the latest connection that can take a request now.
    pub fn take(&mut self) -> Option<Box<dyn Connection>> {
        self.remove_closed();
        let now = SystemTime::now();
        let position = self.entries.iter().rposition(|entry| entry.is_safe(now, self.survived))?;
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
            self.survived = self.survived.max(entry.seen_open);
        }
        let now = SystemTime::now();
        self.entries.retain(|entry| entry.idle_time(now) < MAX_IDLE);
        let oldest = self.oldest();
        self.entries.retain(|entry| Some(entry.since) == oldest || entry.is_safe(now, self.survived));
    }

    fn remove_closed(&mut self) {
        for closed in self.entries.extract_if(.., Entry::is_closed) {
            self.survived = self.survived.min(closed.seen_open);
        }
    }
}
