//! Idle connections of one kind, and how long the server has been seen to leave such a connection open.
//!
//! A server closes an idle connection when a timer ends, and a request that crosses the close on the way looks just
//! like one that ran and lost its reply. No timeout is assumed, since servers range from milliseconds to minutes.
//! The oldest connection is left idle to measure it, and the others are used only well within the time measured.

use std::time::{Duration, SystemTime};

use super::connection::{Connection, MAX_STREAMS};

/// A connection that has been idle for no longer than this is as good as new.
const BURST: Duration = Duration::from_millis(40);
/// A server's idle timer does not run while a stream is open, but a load balancer's may.
const MAX_SILENCE_WHILE_BUSY: Duration = Duration::from_secs(10);
const MAX_IDLE: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 256;

pub struct Entry {
    pub connection: Connection,
    /// Connections are numbered in the order in which they were opened.
    pub number: u64,
    /// How long it took to open, which is at least a round trip.
    pub setup_time: Duration,
    /// How many requests are under way. Only a connection in HTTP/2 is listed while it has any.
    pub streams: usize,
    /// The wall clock goes on while the machine sleeps, as the server's timer does.
    since: SystemTime,
    /// The greatest idle time at which it was known to be open.
    seen_open: Duration,
}

impl Entry {
    pub fn new(connection: Connection, number: u64, setup_time: Duration) -> Entry {
        Entry { connection, number, setup_time, streams: 0, since: SystemTime::now(), seen_open: Duration::ZERO }
    }

    /// Notes traffic on the connection, which restarts the server's timer.
    pub fn touch(&mut self) {
        self.since = SystemTime::now();
        self.seen_open = Duration::ZERO;
    }

    /// If the clock has been set back, the time is unknown and so counts as too long.
    pub fn idle_time(&self, now: SystemTime) -> Duration {
        now.duration_since(self.since).unwrap_or(MAX_IDLE)
    }

    /// Whether a request sent now would arrive well before a timer that is known to run for `survived`.
    fn is_safe(&self, now: SystemTime, survived: Duration) -> bool {
        let idle_time = self.idle_time(now);
        if self.streams > 0 {
            return idle_time < MAX_SILENCE_WHILE_BUSY;
        }
        idle_time <= BURST || idle_time + self.setup_time <= survived * 3 / 4
    }
}

#[derive(Default)]
pub struct IdleConnections {
    /// The latest to be added is last.
    entries: Vec<Entry>,
    /// The server has left a connection open for this long, and has closed none sooner since.
    survived: Duration,
}

impl IdleConnections {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn survived(&self) -> Duration {
        self.survived
    }

    pub fn add(&mut self, entry: Entry) {
        if self.entries.len() < MAX_CONNECTIONS {
            self.entries.push(entry);
        }
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.number == number)
    }

    pub fn remove(&mut self, number: u64) -> Option<Entry> {
        self.entries.iter().rposition(|entry| entry.number == number).map(|at| self.entries.remove(at))
    }

    /// The connections that can take a request now, with the latest first.
    pub fn usable(&self, now: SystemTime) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().filter(move |entry| {
            entry.streams < MAX_STREAMS && entry.connection.is_ready() && entry.is_safe(now, self.survived)
        })
    }

    pub fn has_open_before(&self, number: u64) -> bool {
        self.entries.iter().any(|entry| entry.number < number && !entry.connection.is_closed())
    }

    /// Closes the connections that have no request under way.
    pub fn close_idle(&mut self) {
        self.entries.retain(|entry| entry.streams > 0);
    }

    /// Learns from the connections' state, and closes those that are of no more use.
    ///
    /// The runtime must have polled its sockets since `polled`. A connection that seems open was then open at that time,
    /// even if this process has been suspended.
    pub fn review(&mut self, polled: SystemTime, now: SystemTime) {
        for entry in &mut self.entries {
            entry.connection.refresh();
        }
        for closed in self.entries.extract_if(.., |entry| entry.connection.is_closed()) {
            // One that was never seen idle ended with its response, which says nothing about a timer.
            if !closed.seen_open.is_zero() {
                self.survived = self.survived.min(closed.seen_open);
            }
        }
        for entry in self.entries.iter_mut().filter(|entry| entry.streams == 0 && entry.connection.is_ready()) {
            entry.seen_open = polled.duration_since(entry.since).unwrap_or_default().min(MAX_IDLE);
            self.survived = self.survived.max(entry.seen_open);
        }
        self.entries.retain(|entry| entry.idle_time(now) < MAX_IDLE);
        let idle = self.entries.iter().filter(|entry| entry.streams == 0);
        let oldest = idle.min_by_key(|entry| entry.since).map(|entry| entry.number);
        self.entries.retain(|entry| Some(entry.number) == oldest || entry.is_safe(now, self.survived));
    }
}
