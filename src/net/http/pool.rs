//! The reqwest clients of one origin, which differ in how long they keep an idle connection.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use hyper_util::client::legacy::connect::HttpInfo;
use reqwest::header::CONNECTION;
use reqwest::{Response, Version};
use tokio::time::{sleep, timeout};

use super::Reuse;
use super::idle::BURST;
use super::origin::{MAX_STREAMS, Origin, Versions};
use super::spares::Spares;

/// Some servers close a connection after its response without saying so. Until this one is known not to, a request
/// waits this long after a response, so that such a close is noticed. Only so many requests wait.
const CLOSE_WAIT: Duration = Duration::from_millis(20);
const MAX_CLOSE_WAITS: u32 = 8;
/// How many connections are remembered in order to see one reused.
const MAX_REMEMBERED: usize = 256;
/// For how long no connection is reused in HTTP/1.1, after a request on a possibly reused one has got no response.
const NO_REUSE_AFTER_BREAK: Duration = Duration::from_secs(60);
/// A server that serves one connection at a time would wait on an idle one forever. Until this one is known not to,
/// the idle connections are closed when a response takes this long.
const STALL: Duration = Duration::from_millis(250);

/// How long a client keeps an idle connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum KeepAlive {
    Never,
    Burst,
    Reads,
    Http2,
}

impl KeepAlive {
    fn idle_timeout(self) -> Duration {
        match self {
            KeepAlive::Never => Duration::ZERO,
            KeepAlive::Burst => BURST,
            // gunicorn's default of 2 s is the shortest of the common servers'.
            KeepAlive::Reads => Duration::from_secs(1),
            // Load balancers commonly wait for 60 s, and may then close with no GOAWAY.
            KeepAlive::Http2 => Duration::from_secs(30),
        }
    }
}

pub struct Pool {
    pub origin: Origin,
    /// Only TLS has these. Without its handshake, a spare could be waiting for a worker of the server's.
    spares: Option<Arc<Spares>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Dropping a client closes its idle connections.
    clients: HashMap<KeepAlive, reqwest::Client>,
    /// Unknown in TLS until a response has come.
    is_http2: Option<bool>,
    /// How many requests are under way in HTTP/2, and how many responses in any version.
    streams: usize,
    responses: usize,
    /// The wall clock goes on while the machine sleeps, and that of a client's idle timeout does not.
    last_traffic: Option<SystemTime>,
    /// The shortest idle time after which a request has failed in HTTP/2.
    failed_after_idle: Option<Duration>,
    /// When a response last began or ended on a connection that was kept.
    last_kept: Option<Instant>,
    last_broken: Option<Instant>,
    /// The latest response left its connection open, by its own account.
    offers_keep_alive: bool,
    /// The local addresses of the connections that have just had a response, until one has had a second.
    answered: HashMap<SocketAddr, Instant>,
    has_reused: bool,
    close_waits: u32,
    /// The server has served a connection while an earlier one was open.
    is_concurrent: bool,
}

/// A request's use of a client, from before it is sent until its response has ended.
pub struct Lease {
    pool: Arc<Pool>,
    pub client: reqwest::Client,
    keep_alive: KeepAlive,
    /// How long the origin's connections had been idle.
    idle_time: Duration,
    /// The connection may have carried an earlier request.
    may_be_used: bool,
    may_be_spare: bool,
    has_response: bool,
}

impl Pool {
    pub fn new(origin: Origin) -> reqwest::Result<Arc<Pool>> {
        let is_http2 = match origin.versions {
            Versions::Http2Only => Some(true),
            Versions::Negotiated => (!origin.is_secure()).then_some(false),
        };
        let spares = origin.is_secure().then(|| Spares::new(&origin)).transpose()?;
        Ok(Arc::new(Pool { origin, spares, state: Mutex::new(State { is_http2, ..State::default() }) }))
    }

    pub async fn checkout(self: &Arc<Pool>, reuse: Reuse) -> reqwest::Result<Lease> {
        let close_wait = self.state().begin_close_wait(reuse);
        if let Some(left) = close_wait {
            sleep(left).await;
        }
        let keep_alive = self.state().keep_alive_for(reuse, close_wait.is_some());
        self.lease(keep_alive)
    }

    /// A lease whose connection is opened for its request.
    pub fn checkout_new(self: &Arc<Pool>) -> reqwest::Result<Lease> {
        if let Some(spares) = &self.spares {
            spares.close_all();
        }
        self.lease(KeepAlive::Never)
    }

    fn lease(self: &Arc<Pool>, keep_alive: KeepAlive) -> reqwest::Result<Lease> {
        let mut state = self.state();
        let idle_time = state.note_traffic();
        if idle_time > state.max_idle_time() {
            state.clients.retain(|keep_alive, _| *keep_alive == KeepAlive::Never);
        }
        let client = match state.clients.get(&keep_alive) {
            Some(client) => client.clone(),
            None => {
                let client = self.build(keep_alive)?;
                state.clients.entry(keep_alive).or_insert(client).clone()
            }
        };
        state.streams += usize::from(keep_alive == KeepAlive::Http2);
        let may_be_used = state.last_kept.is_some_and(|kept| kept.elapsed() < keep_alive.idle_timeout());
        let spares = self.spares.as_ref().filter(|_| state.wants_spares());
        let may_be_spare = spares.is_some_and(|spares| !spares.is_empty());
        if let Some(spares) = spares.filter(|_| keep_alive == KeepAlive::Never) {
            spares.refill();
        }
        Ok(Lease { pool: self.clone(), client, keep_alive, idle_time, may_be_used, may_be_spare, has_response: false })
    }

    fn build(&self, keep_alive: KeepAlive) -> reqwest::Result<reqwest::Client> {
        let builder = self.origin.client_builder()?;
        let builder = match keep_alive {
            KeepAlive::Never => builder.pool_max_idle_per_host(0),
            _ => builder.pool_idle_timeout(keep_alive.idle_timeout()),
        };
        match &self.spares {
            Some(spares) => spares.offer_to(builder).build(),
            None => builder.build(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// A server that offers no keep-alive may well have a worker for each connection.
    fn wants_spares(&self) -> bool {
        self.is_http2 == Some(false) && self.offers_keep_alive
    }

    /// Returns the idle time that this ends. If the clock has been set back, that counts as long.
    fn note_traffic(&mut self) -> Duration {
        let now = SystemTime::now();
        self.last_traffic.replace(now).and_then(|last| now.duration_since(last).ok()).unwrap_or(Duration::MAX)
    }

    /// The idle time after which no connection is reused.
    fn max_idle_time(&self) -> Duration {
        self.failed_after_idle.map_or(KeepAlive::Http2.idle_timeout(), |idle_time| idle_time / 2)
    }

    fn has_broken_recently(&self) -> bool {
        self.last_broken.is_some_and(|broken| broken.elapsed() < NO_REUSE_AFTER_BREAK)
    }

    /// How long a request has to wait until it can follow the latest response on its connection.
    fn close_wait_left(&self, reuse: Reuse) -> Option<Duration> {
        if self.has_reused || self.is_http2 != Some(false) || !matches!(reuse, Reuse::Shared | Reuse::Burst) {
            return None;
        }
        CLOSE_WAIT.checked_sub(self.last_kept?.elapsed())
    }

    fn begin_close_wait(&mut self, reuse: Reuse) -> Option<Duration> {
        let left = self
            .close_wait_left(reuse)
            .filter(|_| self.close_waits < MAX_CLOSE_WAITS && !self.has_broken_recently())?;
        self.close_waits += 1;
        Some(left)
    }

    fn keep_alive_for(&self, reuse: Reuse, has_waited: bool) -> KeepAlive {
        let may_reuse = !self.has_broken_recently() && (has_waited || self.close_wait_left(reuse).is_none());
        match (self.is_http2, reuse) {
            // A request past the server's limit would wait for a stream to end, and some never do.
            (Some(true), _) if self.streams >= MAX_STREAMS => KeepAlive::Never,
            (Some(true), _) | (None, Reuse::Repeatable | Reuse::Shared) => KeepAlive::Http2,
            (Some(false), Reuse::Repeatable | Reuse::Shared) if may_reuse => KeepAlive::Reads,
            (Some(false), Reuse::Burst) if may_reuse => KeepAlive::Burst,
            (Some(false) | None, _) => KeepAlive::Never,
        }
    }

    fn note_connection(&mut self, local: SocketAddr) {
        if self.has_reused {
            return;
        }
        // The system gives the port of a closed connection to a later one.
        self.answered.retain(|_, at| at.elapsed() < KeepAlive::Reads.idle_timeout());
        self.has_reused = self.answered.contains_key(&local);
        if self.answered.len() < MAX_REMEMBERED {
            self.answered.insert(local, Instant::now());
        }
    }
}

impl Lease {
    /// Whether the connection may have been open before the request needed it.
    pub fn may_have_been_idle(&self) -> bool {
        self.may_be_used || self.may_be_spare
    }

    /// Waits for the head of the response, and closes the idle connections whenever the server may be waiting on one.
    pub async fn wait_for(
        &mut self,
        response: impl Future<Output = reqwest::Result<Response>>,
    ) -> reqwest::Result<Response> {
        let mut response = std::pin::pin!(response);
        while self.keep_alive != KeepAlive::Http2 && !self.pool.state().is_concurrent {
            match timeout(STALL, &mut response).await {
                Ok(response) => return response.inspect(|response| self.learn_from(response)),
                Err(_) => self.close_other_connections(),
            }
        }
        response.await.inspect(|response| self.learn_from(response))
    }

    fn close_other_connections(&self) {
        let mut state = self.pool.state();
        if !state.is_concurrent {
            state.clients.retain(|keep_alive, _| *keep_alive == self.keep_alive);
        }
    }

    fn learn_from(&mut self, response: &Response) {
        let mut state = self.pool.state();
        let is_http2 = response.version() == Version::HTTP_2;
        let says_close =
            response.headers().get(CONNECTION).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
        state.is_http2 = Some(is_http2);
        state.offers_keep_alive = response.version() >= Version::HTTP_11 && !says_close;
        if !is_http2 {
            state.clients.remove(&KeepAlive::Http2);
        }
        if self.keep_alive != KeepAlive::Never && state.offers_keep_alive {
            state.last_kept = Some(Instant::now());
            if let Some(connection) = response.extensions().get::<HttpInfo>() {
                state.note_connection(connection.local_addr());
            }
        }
        state.is_concurrent |= is_http2 || state.responses > 0;
        state.note_traffic();
        state.responses += 1;
        self.has_response = true;
        if let Some(spares) = self.pool.spares.as_ref().filter(|_| state.wants_spares()) {
            spares.keep_ready();
        }
    }

    /// Reports that the request left and got no response. The server may be one that ends connections as it pleases.
    pub fn report_broken(&self) {
        let mut state = self.pool.state();
        if self.may_be_used && self.keep_alive != KeepAlive::Http2 {
            state.last_broken = Some(Instant::now());
        } else if self.may_be_used && self.idle_time > BURST && self.idle_time <= state.max_idle_time() {
            state.failed_after_idle = Some(self.idle_time);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        state.streams -= usize::from(self.keep_alive == KeepAlive::Http2);
        if self.has_response {
            state.responses -= 1;
            state.note_traffic();
            if self.keep_alive != KeepAlive::Never && state.offers_keep_alive {
                state.last_kept = Some(Instant::now());
            }
        } else if self.keep_alive == KeepAlive::Http2 {
            // After a failure or a timeout, the connection may be dead with nothing to show for it.
            state.clients.remove(&KeepAlive::Http2);
        }
    }
}
