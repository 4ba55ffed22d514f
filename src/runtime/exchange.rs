//! One recorded HTTP exchange: the steps that the MCP client, the A2A client and the HTTP tap share.
//!
//! The order is [`ExchangeLog::request`], [`send`], [`ExchangeLog::response`], [`stream`] with
//! [`ExchangeLog::part`], and [`ExchangeLog::end`]. The request is recorded before it is sent, so a crash
//! in between reads as "unknown", and not as a call that nobody made.

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use url::Url;

use super::auth::error::AuthError;
use super::recording::recorder::Recorder;
use super::response_copy::ResponseCopy;
use crate::engine::CallId;
use crate::journal::{
    self, End, Event, ExchangeEnding, ExchangeId, Frame, Headers, HttpRequest, LinkId, Response, Shape,
};
use crate::net::http::{Client, Failure, Request, ResponsePart, ResponseReader, Reuse};
use crate::net::{self, Segment, SendGate, oauth};
use crate::protocol::mcp::{self, Signal};
use crate::secrets::redact;

const STALLED: &str = "the connection stalled";

/// Whether a request can change anything. The record of a write is on disk before the write is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
}

impl Effect {
    pub fn reuse(self) -> Reuse {
        match self {
            Effect::Read => Reuse::Shared,
            Effect::Write => Reuse::Exclusive,
        }
    }
}

/// The connections that an MCP message may use, if only its method is known.
pub fn reuse_for_method(method: &str) -> Reuse {
    match method {
        mcp::DISCOVER | mcp::INITIALIZE | "notifications/initialized" | "ping" => Reuse::Repeatable,
        mcp::LIST_TOOLS | "prompts/list" | "resources/list" | "resources/templates/list" => Reuse::Repeatable,
        mcp::READ | mcp::GET_PROMPT | mcp::COMPLETE | "tasks/get" => Reuse::Shared,
        _ => Reuse::Exclusive,
    }
}

/// How an exchange ended, and why if it failed.
#[derive(Clone)]
pub struct ExchangeEnd {
    pub how: ExchangeEnding,
    pub reason: Option<String>,
}

impl ExchangeEnd {
    pub fn new(how: ExchangeEnding) -> ExchangeEnd {
        ExchangeEnd { how, reason: None }
    }

    pub fn broken(cause: impl ToString) -> ExchangeEnd {
        ExchangeEnd { how: ExchangeEnding::Broken, reason: Some(cause.to_string()) }
    }

    /// The end of a request that was withdrawn before its first byte left.
    pub fn stalled() -> ExchangeEnd {
        ExchangeEnd { how: ExchangeEnding::Unsent, reason: Some(STALLED.into()) }
    }

    /// The end of a request that the server at `url` never processed.
    pub fn unreachable(how: ExchangeEnding, url: &Url, cause: &str) -> ExchangeEnd {
        ExchangeEnd { how, reason: Some(format!("cannot reach {}: {cause}", redact::url(url))) }
    }

    /// Classifies a request to `url` that got no response.
    pub fn of_failure(failure: Failure, url: &Url) -> ExchangeEnd {
        match failure {
            Failure::Unsent(cause) => ExchangeEnd::unreachable(ExchangeEnding::Unsent, url, &cause),
            Failure::Refused(cause) => ExchangeEnd { how: ExchangeEnding::Refused, reason: Some(cause) },
            Failure::Broken(cause) => ExchangeEnd::broken(cause),
        }
    }
}

/// Writes the records of one exchange. Each method returns the signals that its record raised.
#[derive(Clone, Copy)]
pub struct ExchangeLog<'a> {
    pub recorder: &'a Recorder,
    pub link: LinkId,
    pub exchange: ExchangeId,
}

type Recorded = Result<Vec<Signal>, journal::Error>;

impl ExchangeLog<'_> {
    pub fn request(self, call: Option<CallId>, head: Box<HttpRequest>, body: &[u8]) -> Recorded {
        self.recorder.record_frame(self.link, body, |frame| {
            Event::Send(Frame { call, exchange: Some(self.exchange), http: Some(head), ..frame })
        })
    }

    /// The head of a response, redacted so that it may be recorded.
    pub fn response_head(self, reader: &ResponseReader) -> Response {
        let headers = redacted_headers(reader.headers(), Side::Response);
        Response { link: self.link, exchange: self.exchange, status: reader.status().as_u16(), headers }
    }

    pub fn response(self, reader: &ResponseReader) -> Recorded {
        self.recorder.record(Event::Response(self.response_head(reader)))
    }

    pub fn part(self, part: ResponsePart) -> Recorded {
        self.recorder.record(self.received(&part))
    }

    /// Records parts that arrived together. Their signals are dropped.
    pub fn parts<'p>(self, parts: impl IntoIterator<Item = &'p ResponsePart>) -> Result<(), journal::Error> {
        self.recorder.record_all(parts.into_iter().map(|part| self.received(part)))
    }

    fn received(self, part: &ResponsePart) -> Event<'_> {
        let (bytes, shape) = match part {
            ResponsePart::Body(Segment::Whole(bytes)) => (bytes, None),
            ResponsePart::Event(Segment::Whole(bytes)) => (bytes, Some(Shape::Event)),
            ResponsePart::Body(Segment::Truncated(bytes)) | ResponsePart::Event(Segment::Truncated(bytes)) => {
                (bytes, Some(Shape::Cut))
            }
            ResponsePart::Unterminated(bytes) => (bytes, Some(Shape::Unterminated)),
        };
        Event::Recv(Frame { exchange: Some(self.exchange), shape, ..Frame::new(self.link, bytes) })
    }

    pub fn end(self, ExchangeEnd { how, reason }: ExchangeEnd) -> Recorded {
        self.recorder.record(Event::End(End { link: self.link, exchange: self.exchange, how, reason }))
    }
}

/// Why a request that is on record must not be sent.
#[derive(Debug, thiserror::Error)]
pub enum NotSendable {
    #[error(transparent)]
    Credentials(#[from] AuthError),
    #[error(transparent)]
    Client(#[from] net::Error),
    #[error(transparent)]
    NotDurable(#[from] journal::Error),
}

/// Sends a request, and waits for the head of its response or until it is `disconnected`.
///
/// An error in place of the client says why the request must not be sent.
pub async fn send(
    client: Result<Client, NotSendable>,
    request: Request,
    gate: &SendGate,
    disconnected: impl Future<Output = ()>,
) -> Result<ResponseReader, ExchangeEnd> {
    let url = request.url.clone();
    let sending = async { client.map_err(|why| Failure::Unsent(why.to_string()))?.send(request, gate).await };
    let sent = tokio::select! {
        biased;
        () = disconnected => {
            if !gate.seal() {
                return Err(ExchangeEnd::new(ExchangeEnding::Closed));
            }
            Err(Failure::Unsent(STALLED.into()))
        }
        sent = sending => sent,
    };
    sent.map_err(|failure| ExchangeEnd::of_failure(failure, &url))
}

/// Passes each part of a response to `on_part`, until the response ends or is `disconnected`.
///
/// `wants_more` is asked before each read, because some servers leave a stream open after its last message.
/// A `copy` gets each part first, and for as long as it is read.
pub async fn stream(
    mut reader: ResponseReader,
    copy: &ResponseCopy,
    disconnected: impl Future<Output = ()>,
    mut wants_more: impl FnMut() -> bool,
    mut on_part: impl FnMut(ResponsePart),
) -> ExchangeEnd {
    let mut disconnected = std::pin::pin!(disconnected);
    let mut on_part = |part: ResponsePart| {
        copy.add(&part);
        on_part(part);
    };
    copy.begin(&reader);
    let end = loop {
        let is_wanted = wants_more();
        if !is_wanted && !copy.is_read() {
            break ExchangeEnd::new(ExchangeEnding::Complete);
        }
        let next = async {
            copy.ready().await;
            reader.next().await
        };
        tokio::select! {
            () = copy.closed(), if !is_wanted => {}
            part = next => match part {
                Ok(Some(part)) => on_part(part),
                Ok(None) => break ExchangeEnd::new(ExchangeEnding::Complete),
                Err(cause) => break ExchangeEnd::broken(cause),
            },
            () = &mut disconnected => break ExchangeEnd::new(ExchangeEnding::Closed),
        }
    };
    for part in reader.abandon() {
        on_part(part);
    }
    end
}

/// A line's bytes, and its shape if it was truncated.
pub fn unpack(segment: Segment) -> (Vec<u8>, Option<Shape>) {
    match segment {
        Segment::Whole(bytes) => (bytes, None),
        Segment::Truncated(bytes) => (bytes, Some(Shape::Cut)),
    }
}

/// The head of a request, redacted so that it may be recorded.
pub fn request_head(Request { method, url, headers, .. }: &Request) -> HttpRequest {
    HttpRequest {
        method: method.to_string(),
        url: redact::url(url),
        headers: redacted_headers(headers, Side::Request),
        identity: oauth::identity(headers),
        ..HttpRequest::default()
    }
}

#[derive(PartialEq)]
enum Side {
    Request,
    Response,
}

fn redacted_headers(headers: &HeaderMap, side: Side) -> Headers {
    let is_response = side == Side::Response;
    let redacted = headers.iter().map(|(name, value)| {
        let value = if value.is_sensitive() && !is_response {
            redact::HIDDEN.to_owned()
        } else {
            redact::header(name.as_str(), value.as_bytes(), is_response)
        };
        (name.to_string(), value)
    });
    redacted.collect()
}

/// How a read that only tests a credential ended.
pub enum ReadStatus {
    Answered,
    Failed(Option<StatusCode>),
}
