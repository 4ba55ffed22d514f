//! Serves a mock MCP server on stdin and stdout.

use std::io::{self, BufRead, Write};

use super::server::{MockServer, ServerResponse};
use super::{Error, MockPeer, error_response};
use crate::net::{Lines, MAX_FRAME_BYTES, Segment};

/// Serves until stdin ends.
pub fn serve_stdio(peer: MockPeer) -> Result<(), Error> {
    let MockPeer::Server(mut server) = peer else {
        return Err(Error::NeedsHttp);
    };
    match serve_lines(&mut server) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::Stdio(error)),
        _ => Ok(()),
    }
}

fn serve_lines(server: &mut MockServer) -> io::Result<()> {
    let mut input = io::stdin().lock();
    let mut output = io::stdout().lock();
    let mut lines = Lines::new(MAX_FRAME_BYTES);
    loop {
        let chunk = match input.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            chunk => chunk?,
        };
        let read = chunk.len();
        let segments = if chunk.is_empty() { Vec::from_iter(lines.finish()) } else { lines.push(chunk) };
        input.consume(read);
        for segment in segments {
            let response = match segment {
                Segment::Whole(line) if line.trim_ascii().is_empty() => continue,
                Segment::Whole(line) => server.handle_request(&String::from_utf8_lossy(&line)),
                Segment::Truncated(_) => {
                    ServerResponse::Line(error_response("null", -32600, "The request is over the limit of 64 MiB."))
                }
            };
            // A recorded disconnect also becomes no response. If the mock exited, the next process would start the
            // recording over, and lose the same reply for ever.
            if let ServerResponse::Line(line) = response {
                output.write_all((line + "\n").as_bytes()).and_then(|()| output.flush())?;
            }
        }
        if read == 0 {
            return Ok(());
        }
    }
}
