//! Connections in HTTP/1.1 that are opened in advance, so that a request with one of its own waits for no handshake.
//!
//! reqwest connects only for a request. So a request is begun, and a layer around its connector keeps the connection and
//! fails the request before any byte of it is written. Another layer gives such a spare to a real request.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, Either, Ready, ready};
use reqwest::ClientBuilder;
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
    opening: usize,
    renewals_left: u32,
    last_opened: Option<Instant>,
    last_request: Instant,
    is_under_review: bool,
}

impl Spares {
    pub fn new(origin: &Origin) -> reqwest::Result<Arc<Spares>> {
        let state = Arc::new(Mutex::new(State {
            idle: IdleConnections::default(),
            opening: 0,
            renewals_left: 0,
            last_opened: None,
            last_request: Instant::now(),
            is_under_review: false,
        }));
        let shared = state.clone();
        let layer = layer_fn(move |connector| KeepAsSpare { connector, state: shared.clone() });
        let opener = origin.client_builder()?.connector_layer(layer).build()?;
        Ok(Arc::new(Spares { url: origin.url.clone(), opener, state }))
    }

    /// Lets a client take a spare whenever it needs a connection.
    pub fn offer_to(&self, builder: ClientBuilder) -> ClientBuilder {
        let state = self.state.clone();
        builder.connector_layer(layer_fn(move |connector| TakeSpare { connector, state: state.clone() }))
    }

    /// When the oldest spare was opened.
    pub fn oldest(&self) -> Option<SystemTime> {
        lock(&self.state).idle.oldest()
    }

    pub fn close_all(&self) {
        lock(&self.state).idle.close_all();
    }

    /// Opens spares for a run of requests that need one each. The first of those is about to take its own.
    pub fn refill(self: &Arc<Spares>) {
        let mut state = lock(&self.state);
        for _ in state.idle.usable().saturating_sub(1) + state.opening..MAX_SPARES {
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
        state.opening += 1;
        state.last_opened = Some(Instant::now());
        let (connecting, state) = (self.opener.head(self.url.clone()).send(), self.state.clone());
        tokio::spawn(async move {
            // If it cannot connect, the request that needs a connection meets the same failure, and reports it.
            _ = connecting.await;
            lock(&state).opening -= 1;
        });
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
            if is_due && state.renewals_left > 0 && state.idle.usable() + state.opening == 0 {
                state.renewals_left -= 1;
                spares.open(&mut state);
            }
            if state.renewals_left == 0 && state.opening == 0 && state.idle.oldest().is_none() {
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

/// A connector that adds its connection to the spares, and then fails.
#[derive(Clone)]
struct KeepAsSpare<C> {
    connector: C,
    state: Arc<Mutex<State>>,
}

impl<C, Target> Service<Target> for KeepAsSpare<C>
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
        let (began, connecting, state) = (Instant::now(), self.connector.call(target), self.state.clone());
        Box::pin(async move {
            let connection = connecting.await?;
            lock(&state).idle.add(Box::new(connection), began.elapsed());
            Err("the connection is kept as a spare".into())
        })
    }
}

/// A connector that opens a connection only if there is no usable spare.
#[derive(Clone)]
struct TakeSpare<C> {
    connector: C,
    state: Arc<Mutex<State>>,
}

impl<C: Service<Target, Response: Connection>, Target> Service<Target> for TakeSpare<C> {
    type Response = C::Response;
    type Error = C::Error;
    type Future = Either<Ready<Result<C::Response, C::Error>>, C::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, target: Target) -> Self::Future {
        let spare = lock(&self.state).idle.take().map(|spare| spare as Box<dyn Any>);
        match spare.and_then(|spare| spare.downcast::<C::Response>().ok()) {
            Some(spare) => Either::Left(ready(Ok(*spare))),
            None => Either::Right(self.connector.call(target)),
        }
    }
}
