//! The listening side of HTTP, for a tap and for a mock.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::MAX_FRAME_BYTES;
use super::origin_check::{Allowlist, NotAllowed};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    pub address: SocketAddr,
    pub cause: std::io::Error,
}

pub type Body = BoxBody<Bytes, std::io::Error>;
pub type BodySender = mpsc::Sender<std::io::Result<Bytes>>;

pub async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), BindError> {
    let bound = TcpListener::bind(address).await.and_then(|listener| listener.local_addr().map(|at| (listener, at)));
    bound.map_err(|cause| BindError { address, cause })
}

/// Gives each request to `respond`, until `end` completes. An error from `respond` breaks the request's connection.
pub async fn accept<F, E>(
    listener: TcpListener,
    end: impl Future<Output = ()>,
    respond: impl Fn(Request<Incoming>) -> F + Clone + 'static,
) where
    F: Future<Output = Result<Response<Body>, E>> + 'static,
    E: Into<Box<dyn Error + Send + Sync>> + 'static,
{
    let mut end = std::pin::pin!(end);
    loop {
        let accepted = tokio::select! {
            () = &mut end => return,
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let stream = hyper_util::rt::TokioIo::new(stream);
        let service = hyper::service::service_fn(respond.clone());
        spawn_local(
            hyper::server::conn::http1::Builder::new().auto_date_header(false).serve_connection(stream, service),
        );
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RefusedRequest {
    #[error(transparent)]
    NotAllowed(#[from] NotAllowed),
    #[error("The request broke off, or is over the limit of 64 MiB. It was not sent.")]
    TooLarge,
}

impl RefusedRequest {
    pub fn status(&self) -> StatusCode {
        match self {
            RefusedRequest::NotAllowed(_) => StatusCode::FORBIDDEN,
            RefusedRequest::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }
}

/// Reads a request that is allowed, or says how and why to refuse it.
pub async fn read_request(
    request: Request<Incoming>,
    allowed: &Allowlist,
    bound: IpAddr,
) -> Result<(Parts, Bytes), RefusedRequest> {
    allowed.check(request.headers(), bound)?;
    let (parts, body) = request.into_parts();
    let body = Limited::new(body, MAX_FRAME_BYTES).collect().await;
    body.map(|body| (parts, body.to_bytes())).map_err(|_| RefusedRequest::TooLarge)
}

pub fn json_response(status: StatusCode, json: String) -> Response<Body> {
    with_json(status, json.into())
}

fn with_json(status: StatusCode, json: Bytes) -> Response<Body> {
    let is_empty = json.is_empty();
    let mut response = Response::new(Full::new(json).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    if !is_empty {
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    }
    response
}

/// A response whose body follows in chunks, with at most `capacity` of them waiting.
pub fn streamed(status: StatusCode, headers: HeaderMap, capacity: usize) -> (Response<Body>, BodySender) {
    let (sender, mut chunks) = mpsc::channel::<std::io::Result<Bytes>>(capacity);
    let frames = futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map_ok(hyper::body::Frame::data));
    let mut response = Response::new(BodyExt::boxed(StreamBody::new(frames)));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    (response, sender)
}

pub fn event(message: &str) -> Bytes {
    format!("event: message\ndata: {}\n\n", crate::util::json::compact(message)).into()
}

/// Tells when an answer has left this process. Until then, a crash would take the answer with it.
pub struct WriteReceipt(mpsc::Sender<()>, mpsc::Receiver<()>);

/// Bytes that a connection drops once it has written the last of them, or has broken.
struct Tracked {
    bytes: Bytes,
    _receipt: mpsc::Sender<()>,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl WriteReceipt {
    pub fn new() -> WriteReceipt {
        let (sender, receiver) = mpsc::channel(1);
        WriteReceipt(sender, receiver)
    }

    pub fn track(&self, bytes: impl Into<Bytes>) -> Bytes {
        Bytes::from_owner(Tracked { bytes: bytes.into(), _receipt: self.0.clone() })
    }

    pub fn json_response(&self, status: StatusCode, json: impl Into<Bytes>) -> Response<Body> {
        with_json(status, self.track(json))
    }

    /// Waits until none of the bytes that this receipt tracks are held any longer.
    pub async fn written(self) {
        let WriteReceipt(sender, mut receiver) = self;
        drop(sender);
        receiver.recv().await;
    }
}
