//! Reads the client's lines on a thread, because stdin may be a file or a terminal.

use std::fs::File;
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::engine::retry::HangUp;
use crate::tap::stdio::END_OF_SCRIPT;
use crate::tap::stdio::chunks::{Chunk, Chunks};

/// How many lines may wait for the runtime. The client then waits too.
const MAX_WAITING_LINES: usize = 64;

pub enum Input {
    Line(Bytes),
    /// The start of a line that is over the limit.
    Oversized(Vec<u8>),
    End(HangUp),
}

pub fn read_in_background(from: File) -> mpsc::Receiver<Input> {
    let (sender, inputs) = mpsc::channel(MAX_WAITING_LINES);
    std::thread::spawn(move || read(from, &sender));
    inputs
}

fn read(from: File, to: &mpsc::Sender<Input>) -> Result<(), mpsc::error::SendError<Input>> {
    let mut chunks = Chunks::new(from);
    let mut idle_since = Instant::now();
    while let Some(chunk) = chunks.next() {
        match chunk {
            Chunk::Lines(lines) => {
                for line in lines.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
                    to.blocking_send(Input::Line(Bytes::copy_from_slice(line)))?;
                }
            }
            Chunk::Oversized => {
                let start = chunks.start().to_vec();
                _ = chunks.drain_line(&mut std::io::sink());
                to.blocking_send(Input::Oversized(start))?;
            }
        }
        idle_since = Instant::now();
    }
    let how = if idle_since.elapsed() < END_OF_SCRIPT { HangUp::EndOfScript } else { HangUp::Disconnect };
    to.blocking_send(Input::End(how))
}
