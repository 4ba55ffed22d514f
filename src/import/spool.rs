//! Texts put aside in a temporary file, so that a large trace can be reordered in little memory.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use crate::journal::LineSpan;
use crate::platform;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Spool {
    file: BufWriter<File>,
    len: u64,
    /// The offset and the bytes of the latest read. Texts are mostly read in nearly the order in which they were written.
    window: (u64, Vec<u8>),
}

impl Spool {
    pub fn new() -> io::Result<Spool> {
        Ok(Spool {
            file: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?),
            len: 0,
            window: (0, Vec::new()),
        })
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<LineSpan> {
        let place = LineSpan { offset: self.len, len: u32::try_from(bytes.len()).map_err(io::Error::other)? };
        self.file.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(place)
    }

    /// Forgets every text.
    pub fn clear(&mut self) -> io::Result<()> {
        self.file.rewind()?;
        self.len = 0;
        self.window = (0, Vec::new());
        self.file.get_ref().set_len(0)
    }

    pub fn get(&mut self, LineSpan { offset, len }: LineSpan) -> io::Result<&[u8]> {
        let ((from, bytes), end) = (&mut self.window, offset + u64::from(len));
        if offset < *from || end > *from + bytes.len() as u64 {
            self.file.flush()?;
            // Reading ahead pays only for sequential access.
            let is_near = offset.abs_diff(*from + bytes.len() as u64) < BUFFER_BYTES as u64;
            let margin = if is_near { BUFFER_BYTES as u64 / 2 } else { 0 };
            *from = offset.saturating_sub(margin / 4);
            bytes.resize((self.len.min(end + margin) - *from) as usize, 0);
            platform::read_exact_at(self.file.get_ref(), bytes, *from)?;
        }
        Ok(&bytes[(offset - *from) as usize..(end - *from) as usize])
    }
}
