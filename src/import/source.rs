//! A file's text: unpacked, in UTF-8, and within limits.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::rc::Rc;

use crate::util::text::{decoding_reader, size};

/// How much of the start is read to detect the format.
const HEAD_BYTES: u64 = 4 << 20;
const BUFFER_BYTES: usize = 128 << 10;

/// A compressed file may unpack to `always_allowed_bytes` plus `max_ratio` times its size. No file may exceed `max_bytes`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub always_allowed_bytes: u64,
    pub max_ratio: u64,
    pub max_bytes: u64,
}

pub const LIMITS: Limits = Limits { always_allowed_bytes: 256 << 20, max_ratio: 200, max_bytes: 32 << 30 };

/// The error that ended the text early, if one did.
pub type SharedError = Rc<Cell<Option<io::Error>>>;

pub struct Source {
    pub head: String,
    /// The whole text, with the head. Exceeding a limit is an error, and any other failure only ends the text.
    pub text: Box<dyn BufRead>,
    pub error: SharedError,
}

impl Source {
    pub fn new(mut file: impl Read + 'static, limits: Limits) -> io::Result<Source> {
        let mut magic = Vec::new();
        let packed = Rc::new(Cell::new(0));
        let error = SharedError::default();
        file.by_ref().take(4).read_to_end(&mut magic)?;
        let file = CountingReader(Cursor::new(magic.clone()).chain(file), packed.clone());
        let bytes: Box<dyn Read> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(file)?),
            _ => Box::new(file),
        };
        let bytes = BoundedReader { bytes, limits, packed, unpacked: 0, error: Some(error.clone()) };
        let mut text = decoding_reader(bytes);
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Source {
            head: String::from_utf8_lossy(&head).into_owned(),
            text: Box::new(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(text))),
            error,
        })
    }
}

struct CountingReader<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.0.read(to).inspect(|read| self.1.set(self.1.get() + *read as u64))
    }
}

struct BoundedReader {
    bytes: Box<dyn Read>,
    limits: Limits,
    packed: Rc<Cell<u64>>,
    unpacked: u64,
    /// Receives the first error. After an error this is `None`, and nothing more is read.
    error: Option<SharedError>,
}

impl Read for BoundedReader {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let read = loop {
            if self.error.is_none() {
                break 0;
            }
            match self.bytes.read(to) {
                Ok(read) => break read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => self.error.take().unwrap_or_default().set(Some(error)),
            }
        };
        self.unpacked += read as u64;
        let Limits { always_allowed_bytes, max_ratio, max_bytes } = self.limits;
        let excess = if self.unpacked > max_bytes {
            format!("it is over the limit of {}; split it", size(max_bytes))
        } else if self.unpacked > always_allowed_bytes + max_ratio * self.packed.get() {
            format!("it unpacks to over {max_ratio} times its size; if you trust it, unpack it first")
        } else {
            return Ok(read);
        };
        Err(io::Error::new(ErrorKind::FileTooLarge, excess))
    }
}
