//! Reads a pipe in chunks of whole lines, into one reused buffer.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::net::{CUT_BYTES, MAX_FRAME_BYTES};

pub const READ_BYTES: usize = 64 << 10;

pub enum Chunk<'a> {
    /// Whole lines, or at the end of the stream whatever was left.
    Lines(&'a [u8]),
    /// The line that has begun is over the limit. Call [`Chunks::drain_line`].
    Oversized,
}

/// Reads as many whole lines at a time as have arrived.
pub struct Chunks {
    from: File,
    buffer: Vec<u8>,
    /// The bytes not yet returned are `buffer[taken..filled]`, and those before `searched` hold no line feed.
    taken: usize,
    searched: usize,
    filled: usize,
}

impl Chunks {
    pub fn new(from: File) -> Chunks {
        Chunks { from, buffer: vec![0; READ_BYTES], taken: 0, searched: 0, filled: 0 }
    }

    pub fn next(&mut self) -> Option<Chunk<'_>> {
        self.discard();
        loop {
            if let Some(at) = memchr::memrchr(b'\n', &self.buffer[self.searched..self.filled]) {
                self.taken = self.searched + at + 1;
                return Some(Chunk::Lines(&self.buffer[..self.taken]));
            }
            self.searched = self.filled;
            if self.filled > MAX_FRAME_BYTES {
                return Some(Chunk::Oversized);
            }
            if !self.fill() {
                self.taken = self.filled;
                return (self.filled > 0).then(|| Chunk::Lines(&self.buffer[..self.filled]));
            }
        }
    }

    /// The start of an oversized line.
    pub fn start(&self) -> &[u8] {
        &self.buffer[..self.filled.min(CUT_BYTES)]
    }

    /// Copies the rest of the current line without keeping it.
    pub fn drain_line(&mut self, to: &mut impl Write) -> io::Result<()> {
        loop {
            let end = memchr::memchr(b'\n', &self.buffer[..self.filled]);
            to.write_all(&self.buffer[..end.map_or(self.filled, |at| at + 1)])?;
            self.taken = end.map_or(self.filled, |at| at + 1);
            self.discard();
            if end.is_some() || !self.fill() {
                return Ok(());
            }
        }
    }

    fn discard(&mut self) {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= self.taken;
        self.taken = 0;
        self.searched = 0;
        if self.buffer.len() > 16 * READ_BYTES && self.filled < READ_BYTES {
            self.buffer.truncate(READ_BYTES);
            self.buffer.shrink_to_fit();
        }
    }

    /// Returns false at the end of the stream.
    fn fill(&mut self) -> bool {
        if self.filled == self.buffer.len() {
            self.buffer.resize((2 * self.filled).min(MAX_FRAME_BYTES + READ_BYTES), 0);
        }
        loop {
            match self.from.read(&mut self.buffer[self.filled..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(len @ 1..) => {
                    self.filled += len;
                    return true;
                }
                _ => return false,
            }
        }
    }
}

pub fn without_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}
