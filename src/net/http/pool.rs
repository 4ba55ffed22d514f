//! The connections to one origin: those that have carried a request, and spares that were opened in advance.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Context;
use std::time::{Duration, Instant, SystemTime};

use hyper::Version;
use hyper::header::CONNECTION;
use tokio::time::{sleep, timeout};

use super::Reuse;
use super::connection::{Message, Sent};
use super::connector::Connector;
use super::idle::{Entry, IdleConnections};
use crate::net::error::AnyError;

/// Some servers close a connection after its response without saying so. Until this one is known not to, a connection
/// is watched for this long before it is reused.
const PROBATION: Duration = Duration::from_millis(20);
/// For how long no connection is reused after a reused one has broken.
const DISTRUST: Duration = Duration::from_secs(60);
/// A server that serves one connection at a time would wait on an idle one forever. Until this one is known not to,
/// the idle connections are closed when a handshake or a response takes this long.
const STALL: Duration = Duration::from_millis(250);
/// A TLS connection takes up to three round trips to open, and writes may follow each other in one.
const SPARES: usize = 3;
/// How often, and at least how far apart, a spare is replaced while no request comes.
const MAX_RENEWALS: u32 = 8;
const RENEWAL_PAUSE: Duration = Duration::from_millis(300);
/// A write's connection is kept for reads only if fewer than this many are idle, or each write would add one.
const KEPT_AFTER_WRITES: usize = 2;
/// The connections are reviewed less often the longer no request comes, within these bounds.
const REVIEW_PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));

pub struct Pool {
    connector: Arc<Connector>,
    state: Mutex<State>,
}

struct State {
    used: IdleConnections,
    spares: IdleConnections,
    spares_opening: usize,
    renewals_left: u32,
    last_number: u64,
    last_opened: Instant,
    last_request: Instant,
    /// When a reused connection last broke before a response.
    last_broken: Option<Instant>,
    /// The latest response left its connection open, by its own account.
    offers_keep_alive: bool,
    /// A connection has had a second response.
    has_reused: bool,
    /// The server has served a connection while an earlier one was open.
    is_concurrent: bool,
    is_under_review: bool,
}

/// A request's hold on a connection. Dropping it gives the connection back.
pub struct Lease {
    pool: Arc<Pool>,
    /// Present until the lease is dropped.
    entry: Option<Entry>,
    source: Source,
    reuse: Reuse,
    has_response: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Used,
    Spare,
    New,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Pool> {
        let state = State {
            used: IdleConnections::default(),
            spares: IdleConnections::default(),
            spares_opening: 0,
            renewals_left: 0,
            last_number: 0,
            last_opened: Instant::now(),
            last_request: Instant::now(),
            last_broken: None,
            offers_keep_alive: false,
            has_reused: false,
            is_concurrent: false,
            is_under_review: false,
        };
        Arc::new(Pool { connector: Arc::new(connector), state: Mutex::new(state) })
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// A used connection if the request may have one, and otherwise a spare or a new one.
    pub async fn checkout(self: &Arc<Pool>, reuse: Reuse) -> Result<Lease, AnyError> {
        let probation = self.state().probation_left(reuse);
        if let Some(left) = probation {
            sleep(left).await;
        }
        let taken = {
            let mut state = self.state();
            state.last_request = Instant::now();
            state.renewals_left = MAX_RENEWALS;
            state.take(reuse)
        };
        let lease = match taken {
            Some((entry, source)) => self.lease(entry, source, reuse),
            None => self.connect(reuse).await?,
        };
        if lease.source != Source::Used && lease.version() != Version::HTTP_2 {
            let mut state = self.state();
            // More such requests are likely to follow, and none of them can have a used connection.
            if reuse == Reuse::Exclusive || state.distrusts_reuse() {
                self.open_spares(&mut state, SPARES);
            }
        }
        Ok(lease)
    }

    /// A connection that is opened for one request.
    pub async fn connect(self: &Arc<Pool>, reuse: Reuse) -> Result<Lease, AnyError> {
        let number = self.state().next_number();
        let entry = self.unblock(open(&self.connector, number)).await?;
        let entry = self.state().list_if_shared(entry);
        Ok(self.lease(entry, Source::New, reuse))
    }

    /// Waits for the server, and closes the idle connections whenever it may be waiting on one of those.
    async fn unblock<T>(&self, waiting: impl Future<Output = T>) -> T {
        let mut waiting = std::pin::pin!(waiting);
        loop {
            if let Ok(output) = timeout(STALL, &mut waiting).await {
                return output;
            }
            let mut state = self.state();
            if state.is_concurrent {
                break;
            }
            state.used.close_idle();
            state.spares.close_idle();
        }
        waiting.await
    }

    fn lease(self: &Arc<Pool>, entry: Entry, source: Source, reuse: Reuse) -> Lease {
        Lease { pool: self.clone(), entry: Some(entry), source, reuse, has_response: false }
    }

    /// Opens spares in the background, until `count` are usable or on their way.
    fn open_spares(self: &Arc<Pool>, state: &mut State, count: usize) {
        // A server that offers no keep-alive may well have a worker for each connection.
        if self.connector.is_instant() || !state.offers_keep_alive {
            return;
        }
        for _ in state.spares.usable(SystemTime::now()).count() + state.spares_opening..count {
            state.spares_opening += 1;
            let (pool, connector, number) = (Arc::downgrade(self), self.connector.clone(), state.next_number());
            tokio::spawn(async move {
                let opened = open(&connector, number).await;
                let Some(pool) = pool.upgrade() else { return };
                let mut state = pool.state();
                state.spares_opening -= 1;
                // A request that needs a connection meets the same failure, and reports it.
                if let Ok(entry) = opened {
                    if connector.has_handshake() {
                        state.note_served(number);
                    }
                    state.spares.add(entry);
                    pool.ensure_review(&mut state);
                }
            });
        }
    }

    fn ensure_review(self: &Arc<Pool>, state: &mut State) {
        if !std::mem::replace(&mut state.is_under_review, true) {
            tokio::spawn(Pool::review(Arc::downgrade(self)));
        }
    }

    /// Reviews the idle connections from time to time and keeps one ready for a write, until none is left.
    async fn review(pool: Weak<Pool>) {
        let mut pause = REVIEW_PAUSES.0;
        loop {
            let polled = SystemTime::now();
            sleep(pause).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut state = pool.state();
            let now = SystemTime::now();
            state.used.review(polled, now);
            state.spares.review(polled, now);
            if state.renewals_left > 0
                && state.last_opened.elapsed() >= RENEWAL_PAUSE
                && state.reusable(Reuse::Exclusive, now).is_none()
                && state.spares.usable(now).next().is_none()
            {
                state.renewals_left -= 1;
                pool.open_spares(&mut state, 1);
            }
            if state.used.len() + state.spares.len() == 0 {
                state.is_under_review = false;
                return;
            }
            pause = (state.last_request.elapsed() / 16).clamp(REVIEW_PAUSES.0, REVIEW_PAUSES.1);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn open(connector: &Connector, number: u64) -> Result<Entry, AnyError> {
    let began = Instant::now();
    let connection = connector.connect().await?;
    Ok(Entry::new(connection, number, began.elapsed()))
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_opened = Instant::now();
        self.last_number += 1;
        self.last_number
    }

    /// Notes that the server has sent something on a connection.
    fn note_served(&mut self, number: u64) {
        self.is_concurrent = self.is_concurrent || self.used.has_open_before(number);
    }

    fn distrusts_reuse(&self) -> bool {
        self.last_broken.is_some_and(|broken| broken.elapsed() < DISTRUST)
    }

    /// Whether a request in HTTP/1.1 needs a connection that has passed its probation.
    fn needs_probation(&self, reuse: Reuse) -> bool {
        reuse == Reuse::Shared && !self.has_reused && self.used.survived() < PROBATION
    }

    /// How long a request has to wait until it can have a used connection, if waiting would get it one.
    fn probation_left(&self, reuse: Reuse) -> Option<Duration> {
        let now = SystemTime::now();
        if !self.needs_probation(reuse) || self.distrusts_reuse() || self.reusable(reuse, now).is_some() {
            return None;
        }
        self.used.usable(now).map(|entry| PROBATION.saturating_sub(entry.idle_time(now))).min()
    }

    /// A used connection that a request may have.
    fn reusable(&self, reuse: Reuse, now: SystemTime) -> Option<&Entry> {
        if self.distrusts_reuse() {
            return None;
        }
        self.used.usable(now).find(|entry| {
            entry.connection.version() == Version::HTTP_2
                || (reuse != Reuse::Exclusive && (!self.needs_probation(reuse) || entry.idle_time(now) >= PROBATION))
        })
    }

    fn take(&mut self, reuse: Reuse) -> Option<(Entry, Source)> {
        let now = SystemTime::now();
        let (entry, source) = match self.reusable(reuse, now).map(|entry| entry.number) {
            Some(number) => (self.used.remove(number)?, Source::Used),
            None => {
                let number = self.spares.usable(now).next()?.number;
                (self.spares.remove(number)?, Source::Spare)
            }
        };
        Some((self.list_if_shared(entry), source))
    }

    /// Returns the entry for a lease. A connection in HTTP/2 is also listed for other requests.
    fn list_if_shared(&mut self, mut entry: Entry) -> Entry {
        let Some(shared) = entry.connection.share() else { return entry };
        let leased = Entry::new(shared, entry.number, entry.setup_time);
        entry.streams += 1;
        entry.touch();
        self.used.add(entry);
        leased
    }
}

impl Lease {
    pub fn version(&self) -> Version {
        self.entry.as_ref().map_or(Version::HTTP_11, |entry| entry.connection.version())
    }

    /// Whether the connection was open before the request needed it.
    pub fn was_idle(&self) -> bool {
        self.source != Source::New
    }

    /// Waits for the head of the response.
    pub async fn send(&mut self, message: Message) -> Sent {
        let entry = self.entry.as_mut().expect("a lease has its entry until it is dropped");
        let number = entry.number;
        let sending = entry.connection.send(message);
        let response = if self.source == Source::Used { sending.await } else { self.pool.unblock(sending).await }?;
        self.has_response = true;
        let says_close =
            response.headers().get(CONNECTION).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
        let mut state = self.pool.state();
        state.offers_keep_alive = response.version() >= Version::HTTP_11 && !says_close;
        state.has_reused |= self.source == Source::Used;
        state.note_served(number);
        Ok(response)
    }

    /// Lets the connection go on with the response's body.
    pub fn advance(&mut self, context: &mut Context<'_>) {
        if let Some(entry) = &mut self.entry {
            entry.connection.advance(context);
        }
    }

    /// Reports that the request left and got no response. The server may be one that ends connections as it pleases.
    pub fn report_broken(&self) {
        // In HTTP/2 a stream can fail by itself, and a connection that is ending takes no more requests.
        if self.source == Source::Used && self.version() != Version::HTTP_2 {
            self.pool.state().last_broken = Some(Instant::now());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut entry) = self.entry.take() else { return };
        // The connection is ready for another request only if the response has ended.
        if self.has_response {
            entry.connection.refresh();
        }
        let mut state = self.pool.state();
        if entry.connection.version() == Version::HTTP_2 {
            // After a failure or a timeout, the connection may be dead with nothing to show for it.
            if !self.has_response {
                state.used.remove(entry.number);
            } else if let Some(listed) = state.used.get_mut(entry.number) {
                listed.streams -= 1;
                listed.touch();
            }
        } else if self.has_response
            && entry.connection.is_ready()
            && !state.distrusts_reuse()
            && (self.reuse != Reuse::Exclusive || state.used.len() < KEPT_AFTER_WRITES)
        {
            entry.touch();
            state.used.add(entry);
        }
        // A lease may outlive the runtime, at the end of the process.
        if tokio::runtime::Handle::try_current().is_ok() {
            self.pool.ensure_review(&mut state);
        }
    }
}
