//! The client's end of a faulted exchange, which gets a response only as far as its answer.

use std::io;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::header::HeaderMap;
use hyper::{Response, StatusCode};
use tokio::sync::oneshot;

use super::response::Responder;
use crate::net::server::{Body, BodySender, streamed};
use crate::net::sse::{self, Blocks, is_event_stream};
use crate::net::{MAX_FRAME_BYTES, Segment};
use crate::protocol::jsonrpc::Message;
use crate::tap::faults::{Failure, Injection, decode_lenient};

/// How much of a stream's comments and empty events may wait for its first message.
const MAX_FILLER_BYTES: usize = 64 << 10;

pub struct Interceptor {
    /// Present until the client has been given the head of a response.
    responder: Option<Responder>,
    body_sender: Option<BodySender>,
    head: (StatusCode, HeaderMap),
    /// The bytes of the response that have come, and that the client has not been given.
    held: Vec<u8>,
}

pub enum Intercepted {
    /// The answer is held, and this is what follows it.
    Answer(Body),
    /// The response held no answer, and the client has been given it as it was.
    Missed,
    Left,
}

/// The protocol of an intercepted event stream, which decides what counts as the answer in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamProtocol {
    Mcp,
    A2a,
}

/// The role of one block of a stream, from the least to the most important.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Block {
    Filler,
    Notice,
    /// A request of the server's own, which it may have to have answered before it goes on.
    Question,
    Answer,
}

impl Interceptor {
    pub fn new(responder: Responder) -> Interceptor {
        Interceptor {
            responder: Some(responder),
            body_sender: None,
            head: (StatusCode::OK, HeaderMap::new()),
            held: Vec::new(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.responder.is_none()
    }

    pub fn take_responder(&mut self) -> Option<Responder> {
        self.responder.take()
    }

    pub async fn closed(&mut self) {
        match (&mut self.responder, &self.body_sender) {
            (Some(responder), _) => responder.closed().await,
            (_, Some(body_sender)) => body_sender.closed().await,
            _ => {}
        }
    }

    /// Reads a response as far as its answer. In A2A, every event is part of the answer.
    pub async fn intercept(
        &mut self,
        response: oneshot::Receiver<Response<Body>>,
        injection: &Injection,
        protocol: StreamProtocol,
    ) -> Intercepted {
        let response = tokio::select! {
            response = response => response.ok(),
            () = self.closed() => return Intercepted::Left,
        };
        // A redirect or a request to log in only leads to the request whose answer the fault is for.
        let (head, mut body) = match response {
            Some(response) if response.status().is_success() && response.status() != StatusCode::ACCEPTED => {
                response.into_parts()
            }
            other => {
                injection.miss();
                if let (Some(response), Some(responder)) = (other, self.responder.take()) {
                    _ = responder.send(response);
                }
                return Intercepted::Missed;
            }
        };
        // A status cannot follow a head, so only what the server waits on may go ahead of one.
        let is_status = matches!(injection.kind().failure(), Some(Failure::Status(_)));
        let least = if is_status { Block::Question } else { Block::Notice };
        let mut blocks = is_event_stream(&head.headers).then(Blocks::default);
        let mut sorted = 0;
        self.head = (head.status, head.headers);
        let is_broken = loop {
            let chunk = tokio::select! {
                frame = body.frame() => match frame {
                    Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                    end => break end.is_some(),
                },
                () = self.closed() => return Intercepted::Left,
            };
            self.held.extend_from_slice(&chunk);
            for block in blocks.iter_mut().flat_map(|blocks| blocks.push(&chunk)) {
                let Segment::Whole(block) = block else { return Intercepted::Answer(body) };
                sorted += block.len();
                match Block::of(&block, protocol) {
                    Block::Answer => return Intercepted::Answer(body),
                    block if block >= least || self.has_begun() || sorted > MAX_FILLER_BYTES => {
                        let ahead: Vec<u8> = self.held.drain(..std::mem::take(&mut sorted)).collect();
                        self.send(ahead.into()).await;
                    }
                    _ => {}
                }
            }
            if self.held.len() > MAX_FRAME_BYTES {
                return Intercepted::Answer(body);
            }
        };
        let last = &self.held[sorted..];
        let is_answer = if blocks.is_some() { Block::of(last, protocol) == Block::Answer } else { !last.is_empty() };
        if is_answer && !is_broken {
            return Intercepted::Answer(body);
        }
        injection.miss();
        self.flush().await;
        if is_broken {
            self.disconnect().await;
        }
        Intercepted::Missed
    }

    /// Gives the client what was held, and then the rest as it comes.
    pub async fn release(&mut self, rest: Body) {
        self.flush().await;
        self.pipe(rest).await;
    }

    pub async fn pipe(&mut self, mut body: Body) {
        loop {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                () = self.closed() => return,
            };
            match frame {
                Some(Ok(frame)) => self.send(frame.into_data().unwrap_or_default()).await,
                Some(Err(_)) => return self.disconnect().await,
                None => return,
            }
        }
    }

    /// Gives the client some of the body, after the head if it has not had that.
    pub async fn send(&mut self, bytes: Bytes) {
        if let Some(responder) = self.responder.take() {
            let (response, body_sender) = streamed(self.head.0, std::mem::take(&mut self.head.1), 1);
            _ = responder.send(response);
            self.body_sender = Some(body_sender);
        }
        if let Some(body_sender) = &self.body_sender
            && !bytes.is_empty()
        {
            _ = body_sender.send(Ok(bytes)).await;
        }
    }

    /// Breaks the client's connection.
    pub async fn disconnect(&mut self) {
        self.responder = None;
        if let Some(body_sender) = self.body_sender.take() {
            _ = body_sender.send(Err(io::ErrorKind::ConnectionReset.into())).await;
        }
    }

    async fn flush(&mut self) {
        let held = std::mem::take(&mut self.held);
        self.send(held.into()).await;
    }
}

impl Block {
    fn of(bytes: &[u8], protocol: StreamProtocol) -> Block {
        let classify = |message: &Message<'_>| match (&message.method, message.id) {
            (None, _) => Block::Answer,
            (Some(_), Some(_)) => Block::Question,
            (Some(_), None) => Block::Notice,
        };
        let events = sse::data(&String::from_utf8_lossy(bytes));
        let blocks = events.iter().filter_map(|data| match protocol {
            StreamProtocol::A2a => Some(Block::Answer),
            StreamProtocol::Mcp => Message::parse(&decode_lenient(data.as_bytes())).iter().map(classify).max(),
        });
        blocks.max().unwrap_or(Block::Filler)
    }
}
