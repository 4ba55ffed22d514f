//! Rewrites a stream of the HTTP+SSE transport for the client: its endpoint, and the runtime's own messages.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use hyper::HeaderMap;
use url::{Position, Url};

use super::legacy_sse::{LegacyStreams, Stream};
use crate::journal::ExchangeId;
use crate::net::http::ResponsePart;
use crate::net::server::BodySender;
use crate::net::{Segment, sse};
use crate::protocol::jsonrpc::Message;
use crate::tap::guard::Guard;

#[derive(Debug, thiserror::Error)]
#[error("an event was over its limit")]
pub struct EventTooLong;

/// Recognises the messages that concern the runtime's own requests, which share a stream with the client's.
pub struct OwnMessages {
    /// The start of the id of each request of our own.
    pub tag: String,
    pub guard: Option<Rc<Guard>>,
}

/// Passes on the events of a GET's response. The first event with data shows whether the stream is HTTP+SSE.
pub struct SseRewriter<'a> {
    streams: &'a LegacyStreams,
    own_messages: &'a OwnMessages,
    exchange: ExchangeId,
    body_sender: &'a BodySender,
    /// The URL and the headers of the GET, until the first event with data is whole.
    opening: Option<(Url, HeaderMap)>,
    /// The bytes of the current event that have arrived so far.
    held: Vec<u8>,
    is_stream: bool,
}

impl<'a> SseRewriter<'a> {
    pub fn new(
        streams: &'a LegacyStreams,
        own_messages: &'a OwnMessages,
        exchange: ExchangeId,
        opening: (Url, HeaderMap),
        body_sender: &'a BodySender,
    ) -> SseRewriter<'a> {
        SseRewriter {
            streams,
            own_messages,
            exchange,
            body_sender,
            opening: Some(opening),
            held: Vec::new(),
            is_stream: false,
        }
    }

    /// Returns the bytes to give the client for a chunk that completes `parts`. A stream that is not HTTP+SSE passes
    /// unchanged.
    pub fn pass(&mut self, chunk: &Bytes, parts: &VecDeque<ResponsePart>) -> Result<Bytes, EventTooLong> {
        if self.opening.is_none() && !self.is_stream {
            return Ok(chunk.clone());
        }
        self.held.extend_from_slice(chunk);
        let mut passed = Vec::new();
        let mut whole = 0;
        for part in parts {
            let ResponsePart::Event(Segment::Whole(event)) = part else {
                self.opening = None;
                return if self.is_stream { Err(EventTooLong) } else { Ok(take(&mut self.held).into()) };
            };
            let opening = self.opening.take_if(|_| !sse::data(&String::from_utf8_lossy(event)).is_empty());
            let endpoint_event = opening.and_then(|opening| self.open_stream(opening, event));
            self.is_stream |= endpoint_event.is_some();
            passed.extend(endpoint_event.or_else(|| self.own_messages.filter(event)).unwrap_or_default());
            whole += event.len();
        }
        // An event that has begun with a message is not that first one, and is not held back.
        if self.opening.is_some() {
            let begun = String::from_utf8_lossy(self.held.get(whole..).unwrap_or_default());
            if sse::field(&begun, "data").is_some_and(|data| data.starts_with(['{', '['])) {
                self.opening = None;
            }
        }
        if self.opening.is_none() && !self.is_stream {
            return Ok(take(&mut self.held).into());
        }
        self.held.drain(..whole.min(self.held.len()));
        Ok(passed.into())
    }

    /// Passes on the start of an event that the stream has ended in.
    pub async fn flush(&mut self) {
        if !self.held.is_empty() {
            _ = self.body_sender.send(Ok(take(&mut self.held).into())).await;
        }
    }

    /// Registers a stream if this event opens one. An absolute URL is made relative, or the client would
    /// refuse it or POST past the tap. A relative one is resolved, as the tap's own path may be another.
    fn open_stream(&self, (url, headers): (Url, HeaderMap), event: &[u8]) -> Option<Bytes> {
        let event = str::from_utf8(event).ok()?;
        let given = sse::endpoint(event)?;
        let endpoint = url.join(given).ok()?;
        // A server behind a gateway may name itself by another origin than the tap knows it by.
        let path = &endpoint[Position::BeforePath..];
        let rewritten = if given.starts_with('/') && !given.starts_with("//") {
            event.to_owned()
        } else {
            event.replacen(given, path, 1)
        };
        self.streams.open(Stream {
            exchange: self.exchange,
            endpoint,
            body_sender: self.body_sender.clone(),
            opening: (url, headers),
            headers: RefCell::default(),
        });
        Some(rewritten.into())
    }
}

impl OwnMessages {
    /// Returns the event for the client, unless it concerns a request of the runtime's own.
    fn filter(&self, event: &[u8]) -> Option<Bytes> {
        if memchr::memmem::find(event, self.tag.as_bytes()).is_none() {
            return Some(Bytes::copy_from_slice(event));
        }
        let data = sse::data(&String::from_utf8_lossy(event)).concat();
        let is_ours = |id: &serde_json::value::RawValue| id.get().trim_start_matches('"').starts_with(&self.tag);
        match Message::parse(&data).first() {
            Some(message) if message.method.is_none() && message.id.is_some_and(is_ours) => None,
            Some(message) if message.progress_token().is_some_and(is_ours) => {
                if let Some(guard) = &self.guard {
                    guard.requests.relay_notification(&data, &self.tag, None);
                }
                None
            }
            _ => Some(Bytes::copy_from_slice(event)),
        }
    }
}
