//! Reads the messages in a response, whether that is one body or an event stream.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::header::HeaderValue;

use crate::net::server::Body;
use crate::net::sse::{self, Blocks};
use crate::net::{MAX_FRAME_BYTES, Segment};

/// The server's `retry` interval is used only within these bounds.
const MIN_RETRY: Duration = Duration::from_millis(10);
const MAX_RETRY: Duration = Duration::from_secs(60);

/// How far a stream got, and so where it can be resumed.
#[derive(Clone, Default)]
pub struct ResumePoint {
    pub last_id: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

pub struct MessageReader {
    pub resume_point: ResumePoint,
    pub is_over_limit: bool,
    /// Absent once the response has ended.
    body: Option<Body>,
    /// Present if the response is an event stream.
    blocks: Option<Blocks>,
    events: VecDeque<String>,
    /// The chunks that the latest messages came in. A guard takes its answer for delivered when they are dropped.
    held: Vec<Bytes>,
}

impl MessageReader {
    pub fn new(response: Response<Body>, resume_point: ResumePoint) -> MessageReader {
        MessageReader {
            resume_point,
            is_over_limit: false,
            blocks: sse::is_event_stream(response.headers()).then(Blocks::default),
            body: Some(response.into_body()),
            events: VecDeque::new(),
            held: Vec::new(),
        }
    }

    pub fn is_stream(&self) -> bool {
        self.blocks.is_some()
    }

    /// The next message. Ask for it only once the one before has been written to the client.
    pub async fn next(&mut self) -> Option<String> {
        if !self.is_stream() {
            return self.read_whole().await;
        }
        loop {
            if let Some(data) = sse::data(&self.next_event().await?).pop() {
                return Some(data);
            }
        }
    }

    /// The text of a stream's next event.
    pub async fn next_event(&mut self) -> Option<String> {
        while self.events.is_empty() {
            self.release();
            let chunk = self.next_chunk().await?;
            for block in self.blocks.as_mut()?.push(&chunk) {
                match block {
                    Segment::Whole(event) => self.events.push_back(String::from_utf8_lossy(&event).into_owned()),
                    Segment::Truncated(_) => self.give_up(),
                }
            }
            self.held.push(chunk);
        }
        let event = self.events.pop_front()?;
        self.resume_point.read(&event);
        Some(event)
    }

    /// Says that the messages so far have been written to the client.
    pub fn release(&mut self) {
        self.held.clear();
    }

    async fn read_whole(&mut self) -> Option<String> {
        self.release();
        let mut len = 0;
        while let Some(chunk) = self.next_chunk().await {
            len += chunk.len();
            self.held.push(chunk);
            if len > MAX_FRAME_BYTES {
                self.give_up();
                return None;
            }
        }
        (len > 0).then(|| String::from_utf8_lossy(&self.held.concat()).into_owned())
    }

    /// An error does not end the body, because a guard may still answer on an HTTP+SSE stream that has broken.
    async fn next_chunk(&mut self) -> Option<Bytes> {
        while let Some(frame) = self.body.as_mut()?.frame().await {
            if let Some(chunk) = frame.ok().and_then(|frame| frame.into_data().ok()) {
                return Some(chunk);
            }
        }
        self.body = None;
        None
    }

    fn give_up(&mut self) {
        self.is_over_limit = true;
        self.body = None;
    }
}

impl ResumePoint {
    fn read(&mut self, event: &str) {
        if let Some(id) = sse::field(event, "id") {
            self.last_id = HeaderValue::from_bytes(id.as_bytes()).ok().filter(|id| !id.is_empty());
        }
        if let Some(millis) = sse::field(event, "retry").and_then(|millis| millis.parse().ok()) {
            self.retry = Some(Duration::from_millis(millis).clamp(MIN_RETRY, MAX_RETRY));
        }
    }
}
