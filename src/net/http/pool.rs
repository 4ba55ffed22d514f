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
const PROBATION: Duration = Duration::from_millis(20);
const MAX_PROBATIONS: u32 = 8;
/// How many connections are remembered in order to see one reused.
const MAX_REMEMBERED: usize = 256;
/// For how long no connection is reused in HTTP/1.1, after one has broken that may have been.
const DISTRUST: Duration = Duration::from_secs(60);
/// A server that serves one connection at a time would wait on an idle one forever. Until this one is known not to,
/// the idle connections are closed when a response takes this long.
const STALL: Duration = Duration::from_millis(250);

/// How long a client keeps an idle connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Retention {
    Never,
    Burst,
    Reads,
    Http2,
}

impl Retention {
    fn idle_timeout(self) -> Duration {
        match self {
            Retention::Never => Duration::ZERO,
            Retention::Burst => BURST,
            // gunicorn's default of 2 s is the shortest of the common servers'.
            Retention::Reads => Duration::from_secs(1),
            // Load balancers commonly wait for 60 s, and may then close with no GOAWAY.
            Retention::Http2 => Duration::from_secs(30),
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
    clients: HashMap<Retention, reqwest::Client>,
    /// Unknown in TLS until a response has come.
    is_http2: Option<bool>,
    /// How many requests are under way in HTTP/2, and how many responses in any version.
    streams: usize,
    responses: usize,
    /// The wall clock goes on while the machine sleeps, and that of a client's idle timeout does not.
    last_traffic: Option<SystemTime>,
    /// The shortest silence after which a request has failed in HTTP/2.
    fatal_silence: Option<Duration>,
    /// When a response last began or ended on a connection that was kept.
    last_kept: Option<Instant>,
    last_broken: Option<Instant>,
    /// The latest response left its connection open, by its own account.
    offers_keep_alive: bool,
    /// The local addresses of the connections that have just had a response, until one has had a second.
    answered: HashMap<SocketAddr, Instant>,
    has_reused: bool,
    probations: u32,
    /// The server has served a connection while an earlier one was open.
    is_concurrent: bool,
}

/// A request's use of a client, from before it is sent until its response has ended.
pub struct Lease {
    pool: Arc<Pool>,
    pub client: reqwest::Client,
    retention: Retention,
    /// How long the origin's connections had been silent.
    silence: Duration,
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
        let probation = self.state().begin_probation(reuse);
        if let Some(left) = probation {
            sleep(left).await;
        }
        let retention = self.state().retention_for(reuse, probation.is_some());
        self.lease(retention)
    }

    /// A lease whose connection is opened for its request.
    pub fn checkout_new(self: &Arc<Pool>) -> reqwest::Result<Lease> {
        if let Some(spares) = &self.spares {
            spares.close_all();
        }
        self.lease(Retention::Never)
    }

    fn lease(self: &Arc<Pool>, retention: Retention) -> reqwest::Result<Lease> {
        let mut state = self.state();
        let silence = state.note_traffic();
        if silence > state.max_silence() {
            state.clients.retain(|retention, _| *retention == Retention::Never);
        }
        let client = match state.clients.get(&retention) {
            Some(client) => client.clone(),
            None => {
                let client = self.build(retention)?;
                state.clients.entry(retention).or_insert(client).clone()
            }
        };
        state.streams += usize::from(retention == Retention::Http2);
        let may_be_used = state.last_kept.is_some_and(|kept| kept.elapsed() < retention.idle_timeout());
        let spares = self.spares.as_ref().filter(|_| state.wants_spares());
        let may_be_spare = spares.is_some_and(|spares| !spares.is_empty());
        if let Some(spares) = spares.filter(|_| retention == Retention::Never) {
            spares.refill();
        }
        Ok(Lease { pool: self.clone(), client, retention, silence, may_be_used, may_be_spare, has_response: false })
    }

    fn build(&self, retention: Retention) -> reqwest::Result<reqwest::Client> {
        let builder = self.origin.client_builder()?;
        let builder = match retention {
            Retention::Never => builder.pool_max_idle_per_host(0),
            _ => builder.pool_idle_timeout(retention.idle_timeout()),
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

    /// Returns the length of the silence that this ends. If the clock has been set back, that counts as long.
    fn note_traffic(&mut self) -> Duration {
        let now = SystemTime::now();
        self.last_traffic.replace(now).and_then(|last| now.duration_since(last).ok()).unwrap_or(Duration::MAX)
    }

    /// After how long a silence no connection is reused.
    fn max_silence(&self) -> Duration {
        self.fatal_silence.map_or(Retention::Http2.idle_timeout(), |fatal| fatal / 2)
    }

    fn distrusts_reuse(&self) -> bool {
        self.last_broken.is_some_and(|broken| broken.elapsed() < DISTRUST)
    }

    /// How long a request has to wait until it can follow the latest response on its connection.
    fn probation_left(&self, reuse: Reuse) -> Option<Duration> {
        if self.has_reused || self.is_http2 != Some(false) || !matches!(reuse, Reuse::Shared | Reuse::Burst) {
            return None;
        }
        PROBATION.checked_sub(self.last_kept?.elapsed())
    }

    fn begin_probation(&mut self, reuse: Reuse) -> Option<Duration> {
        let left =
            self.probation_left(reuse).filter(|_| self.probations < MAX_PROBATIONS && !self.distrusts_reuse())?;
        self.probations += 1;
        Some(left)
    }

    fn retention_for(&self, reuse: Reuse, has_waited: bool) -> Retention {
        let may_reuse = !self.distrusts_reuse() && (has_waited || self.probation_left(reuse).is_none());
        match (self.is_http2, reuse) {
            // A request past the server's limit would wait for a stream to end, and some never do.
            (Some(true), _) if self.streams >= MAX_STREAMS => Retention::Never,
            (Some(true), _) | (None, Reuse::Repeatable | Reuse::Shared) => Retention::Http2,
            (Some(false), Reuse::Repeatable | Reuse::Shared) if may_reuse => Retention::Reads,
            (Some(false), Reuse::Burst) if may_reuse => Retention::Burst,
            (Some(false) | None, _) => Retention::Never,
        }
    }

    fn note_connection(&mut self, local: SocketAddr) {
        if self.has_reused {
            return;
        }
        // The system gives the port of a closed connection to a later one.
        self.answered.retain(|_, at| at.elapsed() < Retention::Reads.idle_timeout());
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
        while self.retention != Retention::Http2 && !self.pool.state().is_concurrent {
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
            state.clients.retain(|retention, _| *retention == self.retention);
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
            state.clients.remove(&Retention::Http2);
        }
        if self.retention != Retention::Never && state.offers_keep_alive {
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
        if self.may_be_used && self.retention != Retention::Http2 {
            state.last_broken = Some(Instant::now());
        } else if self.may_be_used && self.silence > BURST && self.silence <= state.max_silence() {
            state.fatal_silence = Some(self.silence);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        state.streams -= usize::from(self.retention == Retention::Http2);
        if self.has_response {
            state.responses -= 1;
            state.note_traffic();
            if self.retention != Retention::Never && state.offers_keep_alive {
                state.last_kept = Some(Instant::now());
            }
        } else if self.retention == Retention::Http2 {
            // After a failure or a timeout, the connection may be dead with nothing to show for it.
            state.clients.remove(&Retention::Http2);
        }
    }
}
