//! One open connection, in either version of HTTP.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::rt::{Read, Write};
use hyper::{Response, Version};
use hyper_util::rt::TokioExecutor;

use crate::net::SendGate;

/// How many requests share one connection in HTTP/2. Servers are advised to allow at least 100.
pub const MAX_STREAMS: usize = 64;
const STREAM_WINDOW_BYTES: u32 = 2 << 20;

pub type Message = hyper::Request<GatedBody>;
pub type Sent = Result<Response<Incoming>, TrySendError<Message>>;

/// Dropping the last handle closes the connection.
pub enum Connection {
    /// Its I/O is polled by whoever holds it. A task of its own would pass each chunk over with a switch of tasks.
    Http1(http1::SendRequest<GatedBody>, Http1Io),
    Http2(http2::SendRequest<GatedBody>),
}

/// The future that reads and writes a connection, until that has closed.
pub struct Http1Io(Option<BoxFuture<'static, hyper::Result<()>>>);

impl Http1Io {
    /// Returns the error that closed the connection, if no request was there to take it.
    fn advance(&mut self, context: &mut Context<'_>) -> hyper::Result<()> {
        let Some(Poll::Ready(ended)) = self.0.as_mut().map(|io| io.as_mut().poll(context)) else { return Ok(()) };
        // Dropping the future hands back a request that it had not begun to write.
        self.0 = None;
        ended
    }
}

impl Connection {
    pub async fn begin(io: impl Read + Write + Unpin + Send + 'static, version: Version) -> hyper::Result<Connection> {
        if version == Version::HTTP_2 {
            // With room for every stream's window, a response that nobody reads cannot hold up the others.
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS as u32)
                .handshake(io)
                .await?;
            tokio::spawn(connection);
            return Ok(Connection::Http2(sender));
        }
        let (mut sender, connection) = http1::handshake(io).await?;
        let mut io = Http1Io(Some(Box::pin(connection)));
        poll_fn(|context| {
            io.advance(context)?;
            sender.poll_ready(context)
        })
        .await?;
        Ok(Connection::Http1(sender, io))
    }

    /// Reads and writes what can be without waiting.
    pub fn advance(&mut self, context: &mut Context<'_>) {
        if let Connection::Http1(_, io) = self {
            _ = io.advance(context);
        }
    }

    /// Brings [`Connection::is_ready`] and [`Connection::is_closed`] up to date, for a connection that nobody waits on.
    pub fn refresh(&mut self) {
        self.advance(&mut Context::from_waker(Waker::noop()));
    }

    pub fn version(&self) -> Version {
        match self {
            Connection::Http1(..) => Version::HTTP_11,
            Connection::Http2(_) => Version::HTTP_2,
        }
    }

    /// Another handle, if the connection can carry several requests at once.
    pub fn share(&self) -> Option<Connection> {
        match self {
            Connection::Http1(..) => None,
            Connection::Http2(sender) => Some(Connection::Http2(sender.clone())),
        }
    }

    pub fn is_ready(&self) -> bool {
        match self {
            Connection::Http1(sender, _) => sender.is_ready(),
            Connection::Http2(sender) => sender.is_ready(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Connection::Http1(sender, _) => sender.is_closed(),
            Connection::Http2(sender) => sender.is_closed(),
        }
    }

    /// The error holds the message if no byte of it was written.
    pub async fn send(&mut self, message: Message) -> Sent {
        match self {
            Connection::Http1(sender, io) => {
                let mut response = pin!(sender.try_send_request(message));
                poll_fn(|context| {
                    _ = io.advance(context);
                    response.as_mut().poll(context)
                })
                .await
            }
            Connection::Http2(sender) => sender.try_send_request(message).await,
        }
    }
}

/// A request's body, which passes its gate only when the connection is ready to write it.
pub struct GatedBody {
    pub bytes: Bytes,
    pub gate: SendGate,
}

impl Body for GatedBody {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.bytes.is_empty() {
            return Poll::Ready(None);
        }
        let frame = self.gate.release().then(|| Frame::data(std::mem::take(&mut self.bytes)));
        Poll::Ready(Some(frame.ok_or("the request was withdrawn")))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.len() as u64)
    }
}
