//! The server's response to a guarded request, while the guard decides how much of it the client gets.

use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Response, StatusCode};
use tokio::sync::mpsc;
use url::Url;

use super::forward::keep_redirect_here;
use super::response::{buffered_response, end_to_end};
use crate::net::MAX_FRAME_BYTES;
use crate::net::server::{Body, WriteReceipt};
use crate::net::sse::is_event_stream;
use crate::runtime::{CopiedResponse, ResponseListener};

/// How long a stream that has had its answer may be silent before the client's is ended. Some servers never end one.
pub const TRAILING_SILENCE: Duration = Duration::from_secs(1);

/// Follows the response to the request's latest attempt.
pub struct ServerResponse {
    url: Url,
    responses: mpsc::UnboundedReceiver<CopiedResponse>,
    head: Option<Head>,
    /// Present until the response has ended.
    parts: Option<mpsc::Receiver<Vec<u8>>>,
    /// The body, unless the response is a stream.
    body: Vec<u8>,
    is_paused: bool,
}

#[derive(Clone)]
pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

pub enum Arrival {
    /// The response to another attempt has begun.
    Head(Head),
    Event(Vec<u8>),
    End,
}

impl Head {
    pub fn is_stream(&self) -> bool {
        self.status.is_success() && is_event_stream(&self.headers)
    }

    pub fn is_json(&self) -> bool {
        self.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    }

    /// The headers that still apply if the body is replaced, such as cookies and rate limits.
    pub fn headers_apart_from_body(&self) -> HeaderMap {
        let kept = self.headers.iter().filter(|(name, _)| !name.as_str().starts_with("content-"));
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

impl ServerResponse {
    /// `url` is where the request goes.
    pub fn new(url: &Url) -> (ServerResponse, ResponseListener) {
        let (listener, responses) = mpsc::unbounded_channel();
        let response =
            ServerResponse { url: url.clone(), responses, head: None, parts: None, body: Vec::new(), is_paused: false };
        (response, listener)
    }

    pub fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    /// Waits for what comes next. It is cancel safe.
    pub async fn next(&mut self) -> Arrival {
        loop {
            let parts = if self.is_paused { None } else { self.parts.as_mut() };
            let part = async {
                let Some(parts) = parts else { return std::future::pending().await };
                parts.recv().await
            };
            let part = tokio::select! {
                biased;
                part = part => part,
                Some(response) = self.responses.recv() => return Arrival::Head(self.begin(response)),
            };
            match part {
                Some(event) if self.head.as_ref().is_some_and(Head::is_stream) => return Arrival::Event(event),
                Some(part) if self.body.len() < MAX_FRAME_BYTES => self.body.extend(part),
                Some(_) => {}
                None => {
                    self.parts = None;
                    return Arrival::End;
                }
            }
        }
    }

    fn begin(&mut self, CopiedResponse { status, headers, parts }: CopiedResponse) -> Head {
        let mut headers = end_to_end(headers);
        keep_redirect_here(&mut headers, &self.url);
        self.parts = Some(parts);
        self.body.clear();
        self.is_paused = false;
        self.head.insert(Head { status, headers }).clone()
    }

    /// Waits until the latest attempt's response has begun and ended.
    pub async fn ended(&mut self) {
        while self.head.is_none() || self.parts.is_some() {
            self.next().await;
        }
    }

    /// Holds back the rest of the response, whose answer the guard has yet to judge.
    pub fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Stops following the response, because the client has gone.
    pub fn close(&mut self) {
        self.responses.close();
        self.parts = None;
    }

    /// The next event of a stream, paused or not. Returns `None` at its end.
    pub async fn next_event(&mut self) -> Option<Vec<u8>> {
        self.head.as_ref().filter(|head| head.is_stream())?;
        self.parts.as_mut()?.recv().await
    }

    /// Takes the body of a response that is no stream.
    pub fn take_body(&mut self) -> Vec<u8> {
        while let Some(part) = self.parts.as_mut().and_then(|parts| parts.try_recv().ok()) {
            self.body.extend(part);
        }
        std::mem::take(&mut self.body)
    }

    /// A whole response with the server's status and headers.
    pub fn with_body(&self, body: Vec<u8>, receipt: &WriteReceipt) -> Option<Response<Body>> {
        let Head { status, headers } = self.head.clone()?;
        Some(buffered_response(status.as_u16(), headers, receipt.track(body)))
    }
}
