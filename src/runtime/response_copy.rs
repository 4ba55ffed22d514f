//! Gives a guard the response to its client's write as it arrives, so that the guard can pass it on.

use std::cell::OnceCell;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use tokio::sync::mpsc;

use crate::net::Segment;
use crate::net::http::{ResponsePart, ResponseReader};

/// How many parts may wait for a slow client before the server has to wait too.
const MAX_WAITING_PARTS: usize = 64;

/// A response as the server gave it. Its headers hold credentials, so it is never recorded.
pub struct CopiedResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The events of a stream, or else the body. The channel closes when the response has ended.
    pub parts: mpsc::Receiver<Vec<u8>>,
}

/// Receives the response to each attempt for one request of a client.
pub type ResponseListener = mpsc::UnboundedSender<CopiedResponse>;

/// The sending end for one attempt. The default one copies nothing.
#[derive(Default)]
pub struct ResponseCopy {
    listener: Option<ResponseListener>,
    parts: OnceCell<mpsc::Sender<Vec<u8>>>,
}

impl ResponseCopy {
    pub fn new(listener: Option<ResponseListener>) -> ResponseCopy {
        ResponseCopy { listener, parts: OnceCell::new() }
    }

    /// Copies the head of the first response. A stream that resumes that response only adds to its parts.
    pub fn begin(&self, reader: &ResponseReader) {
        let Some(listener) = &self.listener else { return };
        self.parts.get_or_init(|| {
            let (sender, parts) = mpsc::channel(MAX_WAITING_PARTS);
            _ = listener.send(CopiedResponse { status: reader.status(), headers: reader.headers().clone(), parts });
            sender
        });
    }

    /// Whether the request stands for one of a client's, and is not the runtime's own.
    pub fn is_for_client(&self) -> bool {
        self.listener.is_some()
    }

    /// Whether the parts are still being passed to a client.
    pub fn is_read(&self) -> bool {
        self.parts.get().is_some_and(|parts| !parts.is_closed())
    }

    /// Waits until the copy has room for a part, or is not read.
    pub async fn ready(&self) {
        if let Some(parts) = self.parts.get() {
            _ = parts.reserve().await;
        }
    }

    /// Waits until the copy is not read any more.
    pub async fn closed(&self) {
        if let Some(parts) = self.parts.get() {
            parts.closed().await;
        }
    }

    pub fn add(&self, part: &ResponsePart) {
        if let Some(parts) = self.parts.get().filter(|parts| !parts.is_closed())
            && let ResponsePart::Event(Segment::Whole(bytes))
            | ResponsePart::Body(Segment::Whole(bytes) | Segment::Truncated(bytes)) = part
        {
            _ = parts.try_send(bytes.clone());
        }
    }
}
