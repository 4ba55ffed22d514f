//! One HTTP request, sent at most once, and its response as it arrives.

use std::collections::VecDeque;

use std::mem::take;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use reqwest::{Body, ClientBuilder, Method, Response, StatusCode};
use tokio::time::timeout;
use url::Url;

use super::error::{Error, causes, root_cause};
use super::grpc::{self, Messages};
use super::network::{self, RestrictedResolver};
use super::sse::{self, Blocks};
use super::{CUT_BYTES, MAX_FRAME_BYTES, Segment, SendGate};
use crate::config::Network;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a response may stall before what it has sent so far is worth showing.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Client {
    inner: reqwest::Client,
    network: Arc<Network>,
    http2: Arc<OnceLock<reqwest::Client>>,
}

impl Client {
    /// A client for one origin, with each of the ways in which reqwest re-sends a POST turned off.
    pub fn new(url: &Url, network: &Network) -> Result<Client, Error> {
        Client::build(reqwest::Client::builder(), url, network)
    }

    /// Like `new`, but the host's name may resolve only to addresses that `allows` accepts.
    pub fn restricted(
        url: &Url,
        network: &Network,
        allows: impl Fn(IpAddr) -> bool + Send + Sync + 'static,
    ) -> Result<Client, Error> {
        let resolver = RestrictedResolver { host: url.host_str().unwrap_or_default().into(), allows: Arc::new(allows) };
        Client::build(reqwest::Client::builder().dns_resolver(resolver), url, network)
    }

    /// The same client for gRPC, which begins in HTTP/2 even where there is no TLS to agree on that.
    pub fn over_http2(self, url: &Url) -> Result<Client, Error> {
        let inner = match self.http2.get() {
            Some(built) => built.clone(),
            None => {
                let built = Client::build(reqwest::Client::builder().http2_prior_knowledge(), url, &self.network)?;
                self.http2.get_or_init(|| built.inner).clone()
            }
        };
        Ok(Client { inner, ..self })
    }

    fn build(builder: ClientBuilder, url: &Url, network: &Network) -> Result<Client, Error> {
        let builder = builder
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            // A pooled connection can close just as it is reused, which leaves needless doubt.
            .pool_max_idle_per_host(0)
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("indoubt/", env!("CARGO_PKG_VERSION")));
        let inner = network::apply(builder, url, network).and_then(ClientBuilder::build).map_err(|error| {
            let cause = root_cause(&error.without_url());
            if network.identity.is_some() { Error::ClientCertificate(cause) } else { Error::Transport(cause) }
        })?;
        Ok(Client { inner, network: Arc::new(network.clone()), http2: Arc::default() })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Sends a request, and waits for the head of its response.
    pub async fn send(&self, request: Request, gate: &SendGate) -> Result<ResponseReader, Failure> {
        let mut builder = self.inner.request(request.method, request.url).headers(request.headers);
        if request.body.is_empty() {
            gate.release();
        } else {
            // A stream is polled only when the connection is ready for it, and cannot be replayed.
            let len = request.body.len();
            let gate = gate.clone();
            let body = async move { gate.release().then_some(request.body).ok_or("the request was withdrawn") };
            builder = builder.header(CONTENT_LENGTH, len).body(Body::wrap_stream(futures_util::stream::once(body)));
        }
        builder.send().await.map(ResponseReader::new).map_err(|error| {
            let error = error.without_url();
            let reason = root_cause(&error);
            if gate.seal() {
                Failure::Unsent(reason)
            } else if causes(&error).filter_map(|cause| cause.downcast_ref()).any(is_refusal) {
                Failure::Refused(reason)
            } else {
                Failure::Broken(reason)
            }
        })
    }
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// No byte of the request's body left.
    #[error("{0}")]
    Unsent(String),
    /// HTTP/2 guarantees that the request was not processed.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Broken(String),
}

pub enum ResponsePart {
    /// A body that is not an event stream.
    Body(Segment),
    Event(Segment),
    /// The bytes so far of an event that has stalled, or that the stream ended in.
    Unterminated(Vec<u8>),
}

pub struct ResponseReader {
    response: Response,
    /// Present if the response is an event stream.
    blocks: Option<Blocks>,
    body: Vec<u8>,
    ready: VecDeque<ResponsePart>,
    /// How much of the current unterminated event has been reported.
    reported: usize,
    end_result: Option<Result<(), Error>>,
}

impl ResponseReader {
    fn new(response: Response) -> ResponseReader {
        let blocks = sse::is_event_stream(response.headers()).then(Blocks::default);
        ResponseReader { response, blocks, body: Vec::new(), ready: VecDeque::new(), reported: 0, end_result: None }
    }

    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Whether the response comes from a gRPC server, and not from some other layer.
    pub fn is_grpc(&self) -> bool {
        let kind = self.headers().get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
        let is_marked =
            kind.starts_with(grpc::CONTENT_TYPE.as_bytes()) || self.headers().contains_key(grpc::STATUS_HEADER);
        is_marked && self.status() == StatusCode::OK
    }

    pub fn into_messages(self) -> Messages {
        Messages::new(&self.headers().clone(), self.response.into())
    }

    /// The next part, `None` at a clean end, or why the response broke off. This method is cancel safe.
    pub async fn next(&mut self) -> Result<Option<ResponsePart>, Error> {
        loop {
            if let Some(part) = self.ready.pop_front() {
                return Ok(Some(part));
            }
            if let Some(result) = &self.end_result {
                result.clone()?;
                return Ok(None);
            }
            let is_error = !self.status().is_success();
            let is_unreported = self.reported == 0 && self.blocks.as_ref().and_then(Blocks::unterminated).is_some();
            let wait = if is_error || is_unreported { STALL_TIMEOUT } else { Duration::MAX };
            match timeout(wait, self.response.chunk()).await {
                Ok(Ok(Some(chunk))) => self.push(&chunk),
                Ok(Ok(None)) => self.end(Ok(())),
                Ok(Err(error)) => self.end(Err(error.into())),
                // The status has said what matters, so an error page is not waited for.
                Err(_) if is_error => self.end(Err(Error::Stalled)),
                Err(_) => self.report_unterminated(),
            }
        }
    }

    /// The next bytes exactly as they came, with the parts that they complete. Past a limit the bytes go on and the
    /// parts stop. This method is cancel safe.
    pub async fn relay(&mut self) -> (Result<Option<Bytes>, Error>, VecDeque<ResponsePart>) {
        let chunk = self.response.chunk().await.map_err(Error::from);
        if self.end_result.is_none() {
            if let Ok(Some(chunk)) = &chunk {
                self.push(chunk);
                // The receiver has a whole body with these bytes, so it must be on record before them.
                if self.response.content_length() == Some(0) {
                    self.end(Ok(()));
                }
            } else {
                self.end(Ok(()));
            }
        }
        (chunk, take(&mut self.ready))
    }

    /// Closes the response, and returns what had arrived but was not yet passed on.
    pub fn abandon(mut self) -> VecDeque<ResponsePart> {
        if self.end_result.is_none() {
            self.end(Ok(()));
        }
        self.ready
    }

    fn push(&mut self, chunk: &[u8]) {
        let mut limit = MAX_FRAME_BYTES;
        if let Some(blocks) = &mut self.blocks {
            for block in blocks.push(chunk) {
                self.reported = 0;
                self.ready.push_back(ResponsePart::Event(block));
            }
        } else {
            self.body.extend_from_slice(chunk);
            let is_error_page = !self.status().is_success() && !self.body.trim_ascii_start().starts_with(b"{");
            limit = if is_error_page { CUT_BYTES } else { limit };
            if self.body.len() > limit {
                self.ready.push_back(ResponsePart::Body(Segment::truncated(take(&mut self.body))));
            }
        }
        if matches!(
            self.ready.back(),
            Some(ResponsePart::Body(Segment::Truncated(_)) | ResponsePart::Event(Segment::Truncated(_)))
        ) {
            self.end_result = Some(Err(Error::TooLarge { limit }));
        }
    }

    fn end(&mut self, result: Result<(), Error>) {
        self.report_unterminated();
        if !self.body.is_empty() {
            self.ready.push_back(ResponsePart::Body(Segment::Whole(take(&mut self.body))));
        }
        self.end_result = Some(result);
    }

    fn report_unterminated(&mut self) {
        let pending = self.blocks.as_ref().and_then(Blocks::unterminated);
        if let Some(pending) = pending.filter(|pending| pending.len() > self.reported) {
            self.reported = pending.len();
            self.ready.push_back(ResponsePart::Unterminated(pending.to_vec()));
        }
    }
}

fn is_refusal(error: &h2::Error) -> bool {
    // h2 fails a stream with the peer's GOAWAY only if the stream is above the last one processed.
    let is_past_goaway = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
    error.is_remote() && (is_past_goaway || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}
