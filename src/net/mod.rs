//! Bytes to and from a peer: child processes, HTTP and server-sent events.
//!
//! Nothing here knows what a frame means, and nothing here sends one twice unless its caller says that it may.

mod error;
pub mod grpc;
pub mod http;
mod lines;
pub mod oauth;
pub mod origin_check;
mod pipe_writer;
mod send_gate;
pub mod server;
pub mod sse;
pub mod stdio;

pub use error::Error;
pub use lines::Lines;
pub use pipe_writer::PipeWriter;
pub use send_gate::SendGate;

/// The largest frame that is accepted, in either direction.
pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// How much is kept of a frame that is over its limit.
pub const CUT_BYTES: usize = 64 << 10;

/// One line, event or body.
#[derive(Debug, PartialEq, Eq)]
pub enum Segment {
    Whole(Vec<u8>),
    /// The start of a segment that is over its limit. The rest is dropped as it arrives.
    Truncated(Vec<u8>),
}

impl Segment {
    pub fn truncated(mut bytes: Vec<u8>) -> Segment {
        bytes.truncate(CUT_BYTES);
        bytes.shrink_to_fit();
        Segment::Truncated(bytes)
    }
}
