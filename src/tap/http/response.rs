//! The client's end of an exchange, and helpers that build responses for it.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::sync::oneshot;

use super::server_response::Head;
use crate::net::server::{Body, BodySender, WriteReceipt, streamed};
use crate::tap::faults::Injection;
use crate::util::json::compact;

/// How many messages may wait for a client that is not reading. Later ones are dropped.
pub const MAX_NOTICES: usize = 1_024;

/// How many chunks of a body may wait for a client that is slow to read. The sender then waits too.
const MAX_WAITING_CHUNKS: usize = 64;

/// These headers describe one connection, and are not passed on to the next.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Dropping it without a response breaks the client's connection, as the server broke ours.
pub type Responder = oneshot::Sender<Response<Body>>;

/// An extension of a response, for what its status does not show. Only a bridge can see it.
#[derive(Clone, PartialEq, Eq)]
pub enum TapResponse {
    /// The request did not reach the server, for this reason.
    Unreachable(String),
    /// The request did not run. The status may be the server's answer to a read of the guard's own.
    NotRun,
    /// The request's call is in doubt. If the status is a refusal, that is because of an earlier attempt.
    InDoubt,
    /// A fault chose the status, so it proves nothing.
    Injected,
}

impl TapResponse {
    pub fn mark(self, mut response: Response<Body>) -> Response<Body> {
        response.extensions_mut().insert(self);
        response
    }
}

/// The client's end of an exchange. It becomes an event stream once something precedes the answer.
pub enum ResponseSink {
    Unanswered(Responder),
    Streaming(BodySender),
    /// The client has the head of a JSON response, and waits for the body.
    Body(BodySender),
}

impl ResponseSink {
    pub async fn closed(&mut self) {
        match self {
            ResponseSink::Unanswered(responder) => responder.closed().await,
            ResponseSink::Streaming(body_sender) | ResponseSink::Body(body_sender) => body_sender.closed().await,
        }
    }

    pub fn is_unanswered(&self) -> bool {
        matches!(self, ResponseSink::Unanswered(_))
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self, ResponseSink::Streaming(_))
    }

    /// Sends the head of an event stream, unless a head has been sent. It is the server's, if there is one.
    pub fn begin_stream(&mut self, head: Option<&Head>) {
        let own = || {
            let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
            let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value)));
            Head { status: StatusCode::OK, headers: headers.collect() }
        };
        if self.is_unanswered() {
            self.send_head(head.cloned().unwrap_or_else(own), ResponseSink::Streaming);
        }
    }

    /// Sends the head of the server's JSON response ahead of its body, unless a head has been sent.
    pub fn begin_body(&mut self, head: &Head) {
        if self.is_unanswered() {
            self.send_head(head.clone(), ResponseSink::Body);
        }
    }

    fn send_head(&mut self, Head { status, mut headers }: Head, then: fn(BodySender) -> ResponseSink) {
        headers.remove(header::CONTENT_LENGTH);
        let (response, body_sender) = streamed(status, headers, MAX_WAITING_CHUNKS);
        if let ResponseSink::Unanswered(responder) = std::mem::replace(self, then(body_sender)) {
            _ = responder.send(response);
        }
    }

    /// Adds whole events to a stream that has begun, and returns whether the connection took them.
    pub async fn write(&mut self, events: Bytes) -> bool {
        match self {
            ResponseSink::Streaming(body_sender) if events.is_empty() => !body_sender.is_closed(),
            ResponseSink::Streaming(body_sender) => body_sender.send(Ok(events)).await.is_ok(),
            ResponseSink::Unanswered(_) | ResponseSink::Body(_) => false,
        }
    }

    /// Sends each message as an event, and returns whether the connection took them.
    pub async fn stream(&mut self, messages: &[String], receipt: &WriteReceipt) -> bool {
        self.begin_stream(None);
        let events: String = messages.iter().map(|message| format!("data: {}\n\n", compact(message))).collect();
        self.write(receipt.track(events)).await
    }
}

/// An answer counts as seen only once it is written, or a retry after a crash would be taken for a new call.
/// A fault may hold the answer for any time, and records for itself what the client got.
pub async fn is_delivered(is_taken: bool, receipt: WriteReceipt, injection: Option<&Injection>) -> bool {
    if is_taken && injection.is_none() {
        receipt.written().await;
    }
    is_taken
}

/// Removes the hop-by-hop headers.
pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    headers
}

/// A server's response with another body, or with its own after that has been read whole.
pub fn buffered_response(status: u16, headers: HeaderMap, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Full::new(body).map_err(|never| match never {}).boxed());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = end_to_end(headers);
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
}
