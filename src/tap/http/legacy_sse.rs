//! The HTTP+SSE transport, in which every answer comes on one stream that names where to POST.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use hyper::{HeaderMap, Method};
use url::{Position, Url};

use super::{BodySender, Proxy, event};
use crate::journal::ExchangeId;
use crate::net::http::ResponsePart;
use crate::net::{Segment, sse};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{Id, request};
use crate::runtime::Error;

/// One client's stream.
pub struct Stream {
    pub exchange: ExchangeId,
    endpoint: Url,
    pub feed: BodySender,
    /// The URL and the headers of the GET that opened it.
    pub opening: (Url, HeaderMap),
    /// The headers of its client's latest POST.
    pub headers: RefCell<HeaderMap>,
}

/// Passes on the events that come of a GET, of which the first shows whether it is such a stream.
pub struct SseRewriter<'a> {
    proxy: &'a Proxy,
    exchange: ExchangeId,
    feed: &'a BodySender,
    /// What was asked for, until the first event with data is whole.
    url: Option<Url>,
    /// What has come of that event so far.
    held: Vec<u8>,
    is_stream: bool,
}

impl<'a> SseRewriter<'a> {
    pub(super) fn new(proxy: &'a Proxy, exchange: ExchangeId, url: Url, feed: &'a BodySender) -> SseRewriter<'a> {
        SseRewriter { proxy, exchange, feed, url: Some(url), held: Vec::new(), is_stream: false }
    }

    /// What the agent is to get of a chunk that completes these parts. Any other stream goes as it came.
    pub fn pass(&mut self, chunk: &Bytes, parts: &VecDeque<ResponsePart>) -> Result<Bytes, String> {
        if self.url.is_none() && !self.is_stream {
            return Ok(chunk.clone());
        }
        self.held.extend_from_slice(chunk);
        let (mut passed, mut whole) = (Vec::new(), 0);
        for part in parts {
            let ResponsePart::Event(Segment::Whole(event)) = part else {
                self.url = None;
                return if self.is_stream {
                    Err("an event was over its limit".into())
                } else {
                    Ok(take(&mut self.held).into())
                };
            };
            let url = self.url.take_if(|_| !sse::data(&String::from_utf8_lossy(event)).is_empty());
            let opening = url.and_then(|url| self.proxy.open_stream(self.exchange, &url, event, self.feed));
            self.is_stream |= opening.is_some();
            passed.extend(opening.or_else(|| self.proxy.filter_event(event)).unwrap_or_default());
            whole += event.len();
        }
        // An event that has begun with a message is not that first one, and is not held back.
        let begun = String::from_utf8_lossy(self.held.get(whole..).filter(|_| self.url.is_some()).unwrap_or_default());
        self.url.take_if(|_| sse::field(&begun, "data").is_some_and(|data| data.starts_with(['{', '['])));
        if self.url.is_none() && !self.is_stream {
            return Ok(take(&mut self.held).into());
        }
        self.held.drain(..whole.min(self.held.len()));
        Ok(passed.into())
    }

    /// Passes on the start of an event that the stream has ended in.
    pub async fn flush(&mut self) {
        if !self.held.is_empty() {
            _ = self.feed.send(Ok(take(&mut self.held).into())).await;
        }
    }
}

impl Proxy {
    /// The stream on which the answer to a POST is to come.
    pub(super) fn stream_for(&self, url: &Url) -> Option<Rc<Stream>> {
        let is_its = |stream: &&Rc<Stream>| stream.endpoint[Position::BeforePath..] == url[Position::BeforePath..];
        self.streams.borrow().iter().rfind(is_its).cloned()
    }

    /// Takes note of a stream if this event opens one. An absolute URL is made relative, or the agent would
    /// refuse it or POST past the tap. A relative one is resolved, as the tap's own path may be another.
    fn open_stream(&self, exchange: ExchangeId, url: &Url, event: &[u8], feed: &BodySender) -> Option<Bytes> {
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
        let headers = self.open.borrow().get(&exchange).map(|open| open.headers.clone()).unwrap_or_default();
        self.streams.borrow_mut().push(Rc::new(Stream {
            exchange,
            endpoint,
            feed: feed.clone(),
            opening: (url.clone(), headers),
            headers: RefCell::default(),
        }));
        Some(rewritten.into())
    }

    pub(super) fn close_stream(&self, exchange: ExchangeId) {
        self.streams.borrow_mut().retain(|stream| stream.exchange != exchange);
    }

    /// Cancels a request that was posted on this exchange and awaits its answer on a stream, and tells the agent so.
    pub(super) fn cancel_on_stream(&self, call: usize, posted: Option<ExchangeId>, id: &Id) -> Result<(), Error> {
        let Some(station) = &self.session else { return Ok(()) };
        let carrier =
            station.recorder.session().state.decoder(station.link).and_then(|it| it.stream_of(&(posted, id.clone())));
        let Some(stream) = self.streams.borrow().iter().find(|it| Some(it.exchange) == carrier).cloned() else {
            return Ok(());
        };
        let url = self.to.join(&stream.endpoint[Position::BeforePath..]).unwrap_or_else(|_| self.to.clone());
        let link = self.borrow_upstream(url, stream.headers.borrow().clone(), Rc::new(|_| {}))?.link;
        link.notify(Method::POST, request::cancelled(link.era(), &id.value(), "The operator cancelled the request"))?;
        let answer = event(&station.tell_cancelled(call, id)?);
        tokio::task::spawn_local(async move { stream.feed.send(Ok(answer)).await });
        Ok(())
    }

    /// What of one event is for the agent. Whatever concerns a request of the host's own is not.
    fn filter_event(&self, event: &[u8]) -> Option<Bytes> {
        if memchr::memmem::find(event, self.tag.as_bytes()).is_none() {
            return Some(Bytes::copy_from_slice(event));
        }
        let data = sse::data(&String::from_utf8_lossy(event)).concat();
        let is_ours = |id: &serde_json::value::RawValue| id.get().trim_start_matches('"').starts_with(&self.tag);
        match Message::parse(&data).first() {
            Some(message) if message.method.is_none() && message.id.is_some_and(is_ours) => None,
            Some(message) if message.progress_token().is_some_and(is_ours) => {
                self.guard.iter().for_each(|guard| guard.relay_notification(&data, &self.tag, None));
                None
            }
            _ => Some(Bytes::copy_from_slice(event)),
        }
    }
}
