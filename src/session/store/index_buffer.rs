//! The writes that have been buffered for the index, and are not yet in it.
//!
//! A transaction for each write would cost a good part of an fsync, and a line in a file costs next to nothing.
//! That file is the index's lock, so whoever holds the index has the buffer too.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::engine::{CallId, Digest};
use crate::platform;

/// How much gathers before it is flushed: about fifty writes.
const FULL_BYTES: usize = 8 << 10;
/// No more is read than this. Only another program can have made it so long.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct BufferedWrite {
    pub request: Digest,
    pub file: String,
    pub call: CallId,
    pub peer: Digest,
    /// Microseconds on the wall clock.
    pub at: i64,
}

pub struct IndexBuffer(File);

/// What the buffer held when it was read.
pub struct BufferContents(Vec<u8>);

impl IndexBuffer {
    pub fn open(path: &Path) -> io::Result<IndexBuffer> {
        platform::private_file().read(true).append(true).create(true).open(path).map(IndexBuffer)
    }

    pub fn lock(&self) -> io::Result<()> {
        self.0.lock()
    }

    pub fn unlock(&self) {
        _ = self.0.unlock();
    }

    /// Whether another process would still find this one by its name.
    pub fn is_shared(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| platform::is_linked(&metadata))
    }

    pub fn add(&self, write: &BufferedWrite) -> io::Result<()> {
        // The line break comes first, so that a line torn by a full disk does not corrupt the next.
        let mut line = Vec::with_capacity(256);
        line.push(b'\n');
        serde_json::to_writer(&mut line, write)?;
        (&self.0).write_all(&line)
    }

    pub fn read(&self) -> io::Result<BufferContents> {
        let mut bytes = vec![0; self.0.metadata()?.len().min(MAX_BYTES) as usize];
        platform::read_exact_at(&self.0, &mut bytes, 0).map(|()| BufferContents(bytes))
    }

    pub fn clear(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}

impl BufferContents {
    pub fn is_full(&self) -> bool {
        self.0.len() >= FULL_BYTES
    }

    pub fn contains(&self, text: &str) -> bool {
        memmem::find(&self.0, text.as_bytes()).is_some()
    }

    /// Oldest first. A torn one is left out, as its write was withdrawn.
    pub fn iter(&self) -> impl Iterator<Item = BufferedWrite> {
        self.0.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
    }
}
