//! The client's end of an exchange, and helpers that build responses for it.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::sync::oneshot;

use crate::net::server::{Body, BodySender, WriteReceipt, event, streamed};
use crate::tap::faults::Injection;
use crate::util::json::compact;

/// How many messages may wait for a client that is not reading. Later ones are dropped.
pub const MAX_NOTICES: usize = 1_024;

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

/// The client's end of an exchange. It becomes an event stream once something precedes the answer.
pub enum ResponseSink {
    Unanswered(Responder),
    Streaming(BodySender),
}

impl ResponseSink {
    pub async fn closed(&mut self) {
        match self {
            ResponseSink::Unanswered(responder) => responder.closed().await,
            ResponseSink::Streaming(body_sender) => body_sender.closed().await,
        }
    }

    pub fn notify(self, message: &str) -> ResponseSink {
        let body_sender = self.into_body_sender();
        _ = body_sender.try_send(Ok(event(message)));
        ResponseSink::Streaming(body_sender)
    }

    /// Sends messages of which none may be dropped, and says whether they went.
    pub async fn stream(self, messages: &[String], receipt: &WriteReceipt) -> (ResponseSink, bool) {
        let body_sender = self.into_body_sender();
        let events: String = messages.iter().map(|message| format!("data: {}\n\n", compact(message))).collect();
        let is_sent = if events.is_empty() {
            !body_sender.is_closed()
        } else {
            body_sender.send(Ok(receipt.track(events))).await.is_ok()
        };
        (ResponseSink::Streaming(body_sender), is_sent)
    }

    /// Sends the head of an event stream, unless a head has been sent.
    pub fn into_body_sender(self) -> BodySender {
        match self {
            ResponseSink::Streaming(body_sender) => body_sender,
            ResponseSink::Unanswered(responder) => {
                let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
                let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value)));
                let (response, body_sender) = streamed(StatusCode::OK, headers.collect(), MAX_NOTICES);
                _ = responder.send(response);
                body_sender
            }
        }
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
