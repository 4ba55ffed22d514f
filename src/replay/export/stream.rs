//! Streams the sessions that this process owns to an OpenTelemetry collector.
//!
//! The stream runs on a thread of its own and reads the recordings as any viewer does, so no call can ever
//! wait for it. Spans that a collector does not accept are dropped, and their calls are still in the recording.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::otlp::{self, SpanOptions};
use super::{Error, Mask};
use crate::config::Collector;
use crate::engine::{Call, CallIndex, PerCall, State};
use crate::net::http::{Client, Failure, Request, ResponsePart};
use crate::net::{Segment, SendGate};
use crate::secrets::redact;
use crate::session::Session;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How much of a recording is read at once. A slice holds too few calls for any to be evicted before it is sent.
const SLICE_BYTES: u64 = 128 << 10;
const MAX_QUEUED_BYTES: usize = 16 << 20;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Larger arguments and answers are left out of a span.
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_ATTEMPTS: u32 = 5;
const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long the process stays for the last spans.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// A recording, and how many of its bytes an earlier owner wrote.
type FollowRequest = (PathBuf, u64);

/// Dropping a stream sends the remaining spans, for at most [`FLUSH_TIMEOUT`].
pub struct Stream {
    running: Option<(Sender<FollowRequest>, oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Stream {
    /// `warn` is called at most once, when spans are first dropped.
    pub fn start(collector: Collector, mask: Mask, warn: impl Fn(String) + Send + 'static) -> std::io::Result<Stream> {
        let (sessions, requests) = mpsc::channel();
        let (end, ended) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::Builder::new().name("otlp".into()).spawn(move || {
            let queue = SpanQueue {
                collector,
                spans: RefCell::default(),
                bytes: Cell::default(),
                is_complete: Cell::default(),
                changed: Notify::new(),
                warn: Cell::new(Some(Box::new(warn))),
            };
            runtime.block_on(run(&queue, &mask, requests, ended));
            // A name lookup that hangs must not keep the process alive.
            runtime.shutdown_background();
        })?;
        Ok(Stream { running: Some((sessions, end, thread)) })
    }

    /// Streams what a recording gains after so many bytes.
    pub fn follow(&self, path: PathBuf, from: u64) {
        if let Some((sessions, ..)) = &self.running {
            _ = sessions.send((path, from));
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some((sessions, end, thread)) = self.running.take() {
            drop((sessions, end));
            _ = thread.join();
        }
    }
}

async fn run(queue: &SpanQueue, mask: &Mask, requests: Receiver<FollowRequest>, ended: oneshot::Receiver<()>) {
    let flush_now = Notify::new();
    let deadline = async {
        _ = ended.await;
        flush_now.notify_one();
        sleep(FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        _ = async { tokio::join!(follow(queue, mask, requests, &flush_now), queue.deliver()) } => {}
        () = deadline => queue.warn_dropped("it had not taken them all when indoubt ended"),
    }
}

async fn follow(queue: &SpanQueue, mask: &Mask, requests: Receiver<FollowRequest>, flush_now: &Notify) {
    let mut followers = Vec::new();
    let mut is_ending = false;
    while !is_ending {
        is_ending = loop {
            match requests.try_recv() {
                // A session that this process takes over again may still have its follower.
                Ok((path, _))
                    if followers.iter().flatten().any(|follower: &Follower| follower.session.path() == path) => {}
                Ok((path, from)) => followers.push(Follower::open(&path, from)),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        for follower in std::mem::take(&mut followers) {
            let read = async { follower?.catch_up(queue, mask, is_ending).await };
            match read.await {
                Ok(follower) if follower.session.is_live => followers.push(Ok(follower)),
                Ok(_) => {}
                Err(error) => queue.warn_dropped(&error.to_string()),
            }
        }
        if !is_ending {
            _ = timeout(POLL_INTERVAL, flush_now.notified()).await;
        }
    }
    queue.is_complete.set(true);
    queue.changed.notify_one();
}

struct Follower {
    session: Session,
    /// An earlier owner wrote the bytes before this offset, and has sent their spans.
    from: u64,
    rows: usize,
    /// The calls that have changed, and are still in progress.
    pending: BTreeSet<CallIndex>,
    /// For each call, the hash of the verdict that was last sent, or 0.
    sent: PerCall<u32>,
}

impl Follower {
    fn open(path: &Path, from: u64) -> Result<Follower, Error> {
        let mut session = Session::open(path)?;
        session.evict_unless(|call| call.state() != State::Done);
        Ok(Follower { session, from, rows: 0, pending: BTreeSet::new(), sent: PerCall::default() })
    }

    async fn catch_up(mut self, queue: &SpanQueue, mask: &Mask, is_ending: bool) -> Result<Follower, Error> {
        loop {
            let earlier = self.from.saturating_sub(self.session.extent().read);
            self.session.poll(if earlier > 0 { earlier.min(SLICE_BYTES) } else { SLICE_BYTES })?;
            let session = &self.session;
            self.pending.extend((self.rows..session.rows().count()).filter_map(|row| session.rows().call_at(row)));
            self.rows = session.rows().count();

            let is_last = is_ending && session.is_caught_up;
            for index in self.pending.extract_if(.., |index| is_last || !session.calls()[*index].is_in_progress()) {
                let call = &session.calls()[index];
                let sent = self.sent.get_or_fill(index, 0);
                let before = std::mem::replace(sent, verdict_hash(call));
                if earlier == 0 && before != *sent && call.is_listed() {
                    let revision = (before != 0).then(|| session.rows().span(index).end);
                    queue.push(otlp::span(
                        session,
                        call,
                        mask,
                        SpanOptions { revision, max_body_bytes: MAX_BODY_BYTES },
                    )?);
                }
            }
            if self.session.is_caught_up {
                return Ok(self);
            }
            tokio::task::yield_now().await;
        }
    }
}

fn verdict_hash(call: &Call) -> u32 {
    let mut hasher = DefaultHasher::new();
    let runs = call.runs();
    (call.state().name(), runs.min, runs.max, call.attempts.len(), call.client_requests().len()).hash(&mut hasher);
    for flag in call.flags() {
        flag.name().hash(&mut hasher);
    }
    hasher.finish() as u32 | 1
}

type Warn = Box<dyn Fn(String)>;

struct SpanQueue {
    collector: Collector,
    spans: RefCell<VecDeque<String>>,
    bytes: Cell<usize>,
    /// No more spans will come.
    is_complete: Cell<bool>,
    changed: Notify,
    warn: Cell<Option<Warn>>,
}

/// Why a collector did not accept a batch.
struct ExportFailure {
    cause: String,
    /// The shortest pause before another attempt, if one may succeed.
    retry_after: Option<Duration>,
}

impl ExportFailure {
    fn transient(cause: String) -> ExportFailure {
        ExportFailure { cause, retry_after: Some(Duration::ZERO) }
    }
}

impl SpanQueue {
    fn push(&self, span: String) {
        if self.bytes.get() + span.len() > MAX_QUEUED_BYTES {
            return self.warn_dropped("it takes them too slowly");
        }
        self.bytes.set(self.bytes.get() + span.len());
        self.spans.borrow_mut().push_back(span);
        self.changed.notify_one();
    }

    fn warn_dropped(&self, cause: &str) {
        if let Some(warn) = self.warn.take() {
            warn(format!(
                "spans for the collector at {} were dropped: {cause}. Calls are not affected, and \
                 `indoubt export SESSION --format otlp` still has them all.",
                redact::url(&self.collector.url)
            ));
        }
    }

    fn batch(&self) -> Option<Bytes> {
        let mut spans = self.spans.borrow_mut();
        let mut body = otlp::head() + &spans.pop_front()?;
        while let Some(span) = spans.pop_front_if(|span| body.len() + span.len() < MAX_BATCH_BYTES) {
            body.extend([",", &span]);
        }
        self.bytes.set(spans.iter().map(String::len).sum());
        Some((body + otlp::TAIL).into())
    }

    async fn deliver(&self) {
        let client = match Client::new(&self.collector.url, &Default::default()) {
            Ok(client) => client,
            Err(cause) => return self.warn_dropped(&cause.to_string()),
        };
        loop {
            let Some(batch) = self.batch() else {
                if self.is_complete.get() {
                    return;
                }
                self.changed.notified().await;
                continue;
            };
            for attempt in 1..=MAX_ATTEMPTS {
                let posted = timeout(TIMEOUT, self.post(&client, batch.clone())).await;
                let Err(failure) =
                    posted.unwrap_or_else(|_| Err(ExportFailure::transient("it does not answer".into())))
                else {
                    break;
                };
                // A process that is ending does not stay long for a collector that is down.
                let max_attempts = if self.is_complete.get() { 2 } else { MAX_ATTEMPTS };
                match failure.retry_after {
                    Some(shortest) if attempt < max_attempts => {
                        let pause = (INITIAL_BACKOFF * 2_u32.pow(attempt - 1)).mul_f64(0.5 + fastrand::f64() / 2.0);
                        sleep(pause.max(shortest).min(MAX_BACKOFF)).await;
                    }
                    _ => {
                        self.warn_dropped(&failure.cause);
                        break;
                    }
                }
            }
        }
    }

    /// Nothing that the collector says is quoted, because it may repeat a header.
    async fn post(&self, client: &Client, body: Bytes) -> Result<(), ExportFailure> {
        let Collector { url, headers } = &self.collector;
        let mut request = Request { method: Method::POST, url: url.clone(), headers: headers.clone(), body };
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut reply = client.send(request, &SendGate::default()).await.map_err(|failure| {
            let (Failure::Unsent(cause) | Failure::Refused(cause) | Failure::Broken(cause)) = failure;
            ExportFailure::transient(cause)
        })?;
        let status = reply.status().as_u16();
        if !reply.status().is_success() {
            let seconds = reply.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
            let pause = matches!(status, 429 | 502..=504).then(|| Duration::from_secs(seconds.unwrap_or(0)));
            return Err(ExportFailure { cause: format!("it answered with HTTP {status}"), retry_after: pause });
        }
        let Ok(Some(ResponsePart::Body(Segment::Whole(body)))) = reply.next().await else { return Ok(()) };
        let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["partialSuccess"]["rejectedSpans"].to_string().trim_matches('"').parse::<u64>() {
            Ok(rejected @ 1..) => {
                Err(ExportFailure { cause: format!("it rejected {rejected} of them"), retry_after: None })
            }
            _ => Ok(()),
        }
    }
}
