//! Rewrites the stream of a GET for the client: an HTTP+SSE endpoint, and the runtime's own messages.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::take;

use bytes::Bytes;
use hyper::HeaderMap;
use url::{Position, Url};

use super::legacy_sse::{LegacyStreams, Stream};
use super::own_messages::{OwnMessages, StreamOrigin};
use crate::journal::ExchangeId;
use crate::net::http::ResponsePart;
use crate::net::server::BodySender;
use crate::net::{Segment, sse};

#[derive(Debug, thiserror::Error)]
#[error("an event was over its limit")]
pub struct EventTooLong;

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
    /// How many of those bytes the client has been given. An event that has begun to pass is not rewritten.
    passed: usize,
    origin: StreamOrigin,
    is_stream: bool,
    /// An event was over its limit, so the rest of the stream is not cut into events.
    is_opaque: bool,
}

impl<'a> SseRewriter<'a> {
    pub fn new(
        streams: &'a LegacyStreams,
        own_messages: &'a OwnMessages,
        exchange: ExchangeId,
        opening: (Url, HeaderMap),
        body_sender: &'a BodySender,
    ) -> SseRewriter<'a> {
        let origin = if opening.1.contains_key("last-event-id") { StreamOrigin::Resumed } else { StreamOrigin::Opened };
        SseRewriter {
            streams,
            own_messages,
            exchange,
            body_sender,
            opening: Some(opening),
            held: Vec::new(),
            passed: 0,
            origin,
            is_stream: false,
            is_opaque: false,
        }
    }

    /// Returns the bytes to give the client for a chunk that completes `parts`.
    pub fn pass(&mut self, chunk: &Bytes, parts: &VecDeque<ResponsePart>) -> Result<Bytes, EventTooLong> {
        if self.is_opaque {
            return Ok(chunk.clone());
        }
        self.held.extend_from_slice(chunk);
        let mut output = Vec::new();
        let mut whole = 0;
        for part in parts {
            let ResponsePart::Event(Segment::Whole(event)) = part else {
                if self.is_stream {
                    return Err(EventTooLong);
                }
                self.is_opaque = true;
                break;
            };
            whole += event.len();
            match take(&mut self.passed) {
                0 => output.extend(self.rewrite(event).unwrap_or_default()),
                passed => output.extend_from_slice(event.get(passed..).unwrap_or_default()),
            }
        }
        self.held.drain(..whole.min(self.held.len()));
        if !self.holds_current_event() {
            output.extend_from_slice(&self.take_unpassed());
        }
        Ok(output.into())
    }

    fn rewrite(&mut self, event: &[u8]) -> Option<Vec<u8>> {
        let opening = self.opening.take_if(|_| !sse::data(&String::from_utf8_lossy(event)).is_empty());
        let endpoint_event = opening.and_then(|opening| self.open_stream(opening, event));
        self.is_stream |= endpoint_event.is_some();
        endpoint_event.or_else(|| self.own_messages.filter(event, self.origin))
    }

    /// Whether the event that has begun may have to be rewritten, and so has to wait for its end.
    fn holds_current_event(&mut self) -> bool {
        // An event that has begun with a message does not name an endpoint.
        if self.opening.is_some()
            && sse::field(&String::from_utf8_lossy(&self.held), "data").is_some_and(|data| data.starts_with(['{', '[']))
        {
            self.opening = None;
        }
        let may_change = self.opening.is_some() || self.is_stream || !self.own_messages.ids.is_empty();
        may_change && self.passed == 0 && !self.is_opaque
    }

    fn take_unpassed(&mut self) -> Vec<u8> {
        let start = std::mem::replace(&mut self.passed, self.held.len());
        self.held.get(start..).unwrap_or_default().to_vec()
    }

    /// Passes on the start of an event that the stream has ended in.
    pub async fn flush(&mut self) {
        let rest = self.take_unpassed();
        if !rest.is_empty() {
            _ = self.body_sender.send(Ok(rest.into())).await;
        }
    }

    /// Registers a stream if this event opens one. An absolute URL is made relative, or the client would
    /// refuse it or POST past the tap. A relative one is resolved, as the tap's own path may be another.
    fn open_stream(&self, (url, headers): (Url, HeaderMap), event: &[u8]) -> Option<Vec<u8>> {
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
