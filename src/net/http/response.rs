//! A response as it arrives, cut into the parts that are recorded.

use std::collections::VecDeque;
use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Response, StatusCode};
use tokio::time::timeout;

use super::body::ResponseBody;
use super::pool::Lease;
use crate::net::error::Error;
use crate::net::grpc::{self, Messages};
use crate::net::sse::{self, Blocks};
use crate::net::{CUT_BYTES, MAX_FRAME_BYTES, Segment};

/// How long a response may stall before what it has sent so far is worth showing.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);

pub enum ResponsePart {
    /// A body that is not an event stream.
    Body(Segment),
    Event(Segment),
    /// The bytes so far of an event that has stalled, or that the stream ended in.
    Unterminated(Vec<u8>),
}

pub struct ResponseReader {
    response: Response<ResponseBody>,
    /// Present if the response is an event stream.
    blocks: Option<Blocks>,
    body: Vec<u8>,
    ready: VecDeque<ResponsePart>,
    /// How much of the current unterminated event has been reported.
    reported: usize,
    end_result: Option<Result<(), Error>>,
}

impl ResponseReader {
    pub(super) fn new(response: reqwest::Response, lease: Lease) -> ResponseReader {
        let blocks = sse::is_event_stream(response.headers()).then(Blocks::default);
        let read = if blocks.is_some() { ResponseBody::merged } else { ResponseBody::new };
        let response = Response::from(response).map(|body| read(body, lease));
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
        let (head, body) = self.response.into_parts();
        Messages::new(&head.headers, body)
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
            match timeout(wait, self.response.body_mut().chunk()).await {
                Ok(Ok(Some(chunk))) => self.push(&chunk),
                Ok(Ok(None)) => self.end(Ok(())),
                Ok(Err(error)) => self.end(Err(error)),
                // The status has said what matters, so an error page is not waited for.
                Err(_) if is_error => self.end(Err(Error::Stalled)),
                Err(_) => self.report_unterminated(),
            }
        }
    }

    /// The next bytes exactly as they came, with the parts that they complete. Past a limit the bytes go on and the
    /// parts stop. This method is cancel safe.
    pub async fn relay(&mut self) -> (Result<Option<Bytes>, Error>, VecDeque<ResponsePart>) {
        let chunk = self.response.body_mut().chunk().await;
        if self.end_result.is_none() {
            if let Ok(Some(chunk)) = &chunk {
                self.push(chunk);
                // The receiver has a whole body with these bytes, so it must be on record before them.
                if self.response.body().is_complete() {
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
