//! Connections in TLS and HTTP/1.1 that are opened in advance, so that a request with its own waits for no handshake.
//!
//! reqwest connects only for a request. So a request is begun, and a layer around its connector keeps the connection and
//! fails the request before any byte of it is written. Another layer gives such a spare to a real request.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use reqwest::ClientBuilder;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::Service;
use tower::layer::layer_fn;
use url::Url;

use super::idle::{Connection, IdleConnections};
use super::origin::Origin;
use crate::net::error::AnyError;

/// A TLS connection takes up to three round trips to open, and writes may follow each other in one.
const MAX_SPARES: usize = 3;
/// How often, and at least how far apart, a spare is replaced while no request comes.
const MAX_RENEWALS: u32 = 8;
const RENEWAL_PAUSE: Duration = Duration::from_millis(300);
/// A server with few workers may have none left for a request. So the spares are closed if a request's own connection
/// takes this much longer to open than twice theirs did, and none is opened for some time.
const STALL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_STALL: Duration = Duration::from_secs(600);
/// The spares are reviewed less often the longer no request comes, within these bounds.
const MIN_REVIEW_PAUSE: Duration = Duration::from_millis(20);
const MAX_REVIEW_PAUSE: Duration = Duration::from_secs(2);

pub struct Spares {
    url: Url,
    /// A client that sends nothing, and keeps each connection that it opens as a spare.
    opener: reqwest::Client,
    state: Arc<Mutex<State>>,
}

struct State {
    idle: IdleConnections,
    opening: JoinSet<()>,
    last_stall: Option<Instant>,
    renewals_left: u32,
    last_opened: Option<Instant>,
    last_request: Instant,
    is_under_review: bool,
}

impl State {
    /// How many spares are usable or on their way.
    fn available(&mut self) -> usize {
        while self.opening.try_join_next().is_some() {}
        self.idle.usable() + self.opening.len()
    }

    fn close_all(&mut self) {
        self.idle.close_all();
        self.opening = JoinSet::new();
    }
}

impl Spares {
    pub fn new(origin: &Origin) -> reqwest::Result<Arc<Spares>> {
        let state = Arc::new(Mutex::new(State {
            idle: IdleConnections::default(),
            opening: JoinSet::new(),
            last_stall: None,
            renewals_left: 0,
            last_opened: None,
            last_request: Instant::now(),
            is_under_review: false,
        }));
        let opener = with_spares(origin.client_builder()?, state.clone(), Role::Keep).build()?;
        Ok(Arc::new(Spares { url: origin.url.clone(), opener, state }))
    }

    /// Lets a client take a spare whenever it needs a connection.
    pub fn offer_to(&self, builder: ClientBuilder) -> ClientBuilder {
        with_spares(builder, self.state.clone(), Role::Take)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.state).idle.is_empty()
    }

    pub fn close_all(&self) {
        lock(&self.state).close_all();
    }

    /// Opens spares for a run of requests that need one each. The first of those is about to take its own.
    pub fn refill(self: &Arc<Spares>) {
        let mut state = lock(&self.state);
        let taken = usize::from(state.idle.usable() > 0);
        for _ in state.available().saturating_sub(taken)..MAX_SPARES {
            self.open(&mut state);
        }
    }

    /// Keeps one spare usable for some time from now.
    pub fn keep_ready(self: &Arc<Spares>) {
        let mut state = lock(&self.state);
        state.last_request = Instant::now();
        state.renewals_left = MAX_RENEWALS;
        if !std::mem::replace(&mut state.is_under_review, true) {
            tokio::spawn(Spares::review(Arc::downgrade(self)));
        }
    }

    fn open(&self, state: &mut State) {
        if state.last_stall.is_some_and(|stall| stall.elapsed() < PAUSE_AFTER_STALL) {
            return;
        }
        state.last_opened = Some(Instant::now());
        let connecting = self.opener.head(self.url.clone()).send();
        // If it cannot connect, the request that needs a connection meets the same failure, and reports it.
        state.opening.spawn(async { _ = connecting.await });
    }

    async fn review(spares: Weak<Spares>) {
        let mut pause = MIN_REVIEW_PAUSE;
        loop {
            let polled = SystemTime::now();
            tokio::time::sleep(pause).await;
            let Some(spares) = spares.upgrade() else { return };
            let mut state = lock(&spares.state);
            state.idle.review(polled);
            let is_due = state.last_opened.is_none_or(|opened| opened.elapsed() >= RENEWAL_PAUSE);
            if is_due && state.renewals_left > 0 && state.available() == 0 {
                state.renewals_left -= 1;
                spares.open(&mut state);
            }
            if state.renewals_left == 0 && state.available() == 0 && state.idle.is_empty() {
                state.is_under_review = false;
                return;
            }
            pause = (state.last_request.elapsed() / 16).clamp(MIN_REVIEW_PAUSE, MAX_REVIEW_PAUSE);
        }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A layer around reqwest's connector.
#[derive(Clone)]
struct SpareConnector<C> {
    connector: C,
    state: Arc<Mutex<State>>,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    /// The connector adds each new connection to the spares, and then fails.
    Keep,
    /// The connector opens a connection only if there is no usable spare.
    Take,
}

fn with_spares(builder: ClientBuilder, state: Arc<Mutex<State>>, role: Role) -> ClientBuilder {
    builder.connector_layer(layer_fn(move |connector| SpareConnector { connector, state: state.clone(), role }))
}

impl<C, Target> Service<Target> for SpareConnector<C>
where
    C: Service<Target, Response: Connection, Error = AnyError, Future: Send + 'static>,
{
    type Response = C::Response;
    type Error = AnyError;
    type Future = BoxFuture<'static, Result<C::Response, AnyError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), AnyError>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, target: Target) -> Self::Future {
        let state = self.state.clone();
        match self.role {
            Role::Keep => {
                let (began, connecting) = (Instant::now(), self.connector.call(target));
                Box::pin(async move {
                    let connection = connecting.await?;
                    lock(&state).idle.add(Box::new(connection), began.elapsed());
                    Err("the connection is kept as a spare".into())
                })
            }
            Role::Take => {
                let spare = lock(&state).idle.take().map(|spare| spare as Box<dyn Any>);
                match spare.and_then(|spare| spare.downcast::<C::Response>().ok()) {
                    Some(spare) => Box::pin(async { Ok(*spare) }),
                    None => Box::pin(close_spares_on_stall(self.connector.call(target), state)),
                }
            }
        }
    }
}

/// Waits for a request's own connection, and closes the spares if they may be keeping the server from it.
async fn close_spares_on_stall<T>(connecting: impl Future<Output = T>, state: Arc<Mutex<State>>) -> T {
    let began = Instant::now();
    let mut connecting = std::pin::pin!(connecting);
    loop {
        if let Ok(connected) = timeout(STALL / 4, &mut connecting).await {
            return connected;
        }
        let mut state = lock(&state);
        if state.idle.setup_time().is_some_and(|usual| began.elapsed() > usual * 2 + STALL) {
            state.close_all();
            state.last_stall = Some(Instant::now());
        }
    }
}
