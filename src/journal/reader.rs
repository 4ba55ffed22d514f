//! Reads a recording from start to end, follows it as it grows, and fetches single lines again.

use std::cell::Cell;
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::lines::{Lines, is_blank};
use super::{Error, FORMAT, Header, Preparse, Record, masks, payload_cache};
use crate::platform;
use crate::secrets::mask::{self, Reveal};
use crate::util::progress::{self, Unit};
use crate::util::text;

/// Twice what the largest frame can take up. A longer line is skipped as damaged.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// How much is read at once.
const WINDOW_BYTES: u64 = 2 << 20;
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A store may hold more recordings than a process may open files, so only large and live ones stay open.
const KEEP_OPEN_BYTES: u64 = 1 << 20;
/// How many of those stay open. macOS allows a process 256 files in all.
const MAX_KEPT_OPEN: usize = 64;

/// Each reader that keeps its recording open holds a clone of this.
static KEPT_OPEN: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;

/// Where a line is in its file.
#[derive(Clone, Copy, Debug)]
pub struct LineSpan {
    pub offset: u64,
    pub len: u32,
}

#[expect(clippy::large_enum_variant, reason = "nearly every entry is a record, which a box would only slow")]
pub enum Entry<'a> {
    Record(LineSpan, Record<'a>),
    /// A line that ends too soon, as the last one does after a crash.
    Torn {
        line: u64,
    },
    Damaged {
        line: u64,
        cause: String,
    },
}

/// How far a call to [`Reader::read`] got.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub is_caught_up: bool,
    /// Whether some process owned the session.
    pub is_live: bool,
}

/// How many bytes of a recording have been read, and how many there were to read at the last poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub read: u64,
    pub total: u64,
}

pub struct Reader {
    path: PathBuf,
    file: Option<Arc<File>>,
    /// Counts `file` among those that are kept open.
    open_slot: Option<Arc<()>>,
    /// The file is an unnamed temporary copy of what is at `path`.
    is_copy: bool,
    /// The part of `file` that the recording takes up. Finished copies may share a file.
    part: Range<u64>,
    /// Single lines are fetched with their unrecorded payloads, if the payload cache has those.
    uses_payload_cache: bool,
    /// How masks are replaced in the lines that [`Reader::fetch`] returns.
    reveal: Cell<Reveal>,
    header: Header,
    offset: u64,
    /// The file's length when it was last checked.
    len: u64,
    lines: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader, Error> {
        regular_file(path)?;
        Reader::read_header(path, &File::open(path).map_err(Error::reading(path))?, WHOLE_FILE)
    }

    /// Reads a `part` of `file`, which holds a recording that was converted from the file at `path`.
    pub fn open_copy(path: &Path, file: Arc<File>, part: Range<u64>) -> Result<Reader, Error> {
        Reader::read_header(path, &file, part).map(|reader| Reader { file: Some(file), is_copy: true, ..reader })
    }

    fn read_header(path: &Path, file: &File, part: Range<u64>) -> Result<Reader, Error> {
        #[derive(Deserialize)]
        struct Version {
            indoubt: u32,
        }

        let mut head = BufReader::new(OffsetReader(file, part.start).take(MAX_HEADER_BYTES.min(part.end - part.start)));
        let mut line = Vec::new();
        let mut offset = part.start;
        let mut lines = 0;
        let line = loop {
            line.clear();
            let read = head.read_until(b'\n', &mut line).map_err(Error::reading(path))?;
            if read == 0 {
                return Err(Error::Empty(path.to_owned()));
            }
            offset += read as u64;
            lines += 1;
            let decoded = text::decode(&line).map_err(|_| Error::Foreign(path.to_owned()))?.as_bytes();
            if !is_blank(decoded) {
                break decoded;
            }
        };
        if let Ok(version) = serde_json::from_slice::<Version>(line)
            && version.indoubt > FORMAT
        {
            return Err(Error::Newer { path: path.to_owned(), format: version.indoubt });
        }
        let begins_like_ours = line.iter().zip(br#"{"indoubt":"#).all(|(a, b)| a == b);
        match serde_json::from_slice(line) {
            Ok(header) => Ok(Reader {
                path: path.to_owned(),
                file: None,
                open_slot: None,
                is_copy: false,
                part,
                uses_payload_cache: false,
                reveal: Cell::new(Reveal::Nothing),
                header,
                offset,
                len: offset,
                lines,
            }),
            Err(error) if error.is_eof() && begins_like_ours => Err(Error::Empty(path.to_owned())),
            Err(_) => Err(Error::Foreign(path.to_owned())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    fn file(&self) -> io::Result<Arc<File>> {
        self.file.clone().map_or_else(|| File::open(&self.path).map(Arc::new), Ok)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn extent(&self) -> Extent {
        Extent { read: self.offset - self.part.start, total: self.len.saturating_sub(self.part.start) }
    }

    /// Continues from an offset that an earlier reader reached. Line numbers then mean nothing.
    pub fn skip_to(&mut self, offset: u64) {
        self.offset = self.offset.max(offset);
    }

    /// Passes on the lines that are new, and stops early once it has read `max_bytes`.
    pub fn read(&mut self, max_bytes: u64, mut each: impl FnMut(Entry<'_>)) -> Result<Progress, Error> {
        self.read_preparsed(max_bytes, &(), |entry, _| each(entry))
    }

    /// Like [`Reader::read`], with the output of `preparser` for each record.
    pub fn read_preparsed<F: Preparse>(
        &mut self,
        max_bytes: u64,
        preparser: &F,
        each: impl for<'a> FnMut(Entry<'a>, Option<&F::Output<'a>>),
    ) -> Result<Progress, Error> {
        let progress = self.file().and_then(|file| {
            let progress = self.read_from(&file, max_bytes, preparser, each)?;
            let free_slot = || (Arc::strong_count(&KEPT_OPEN) <= MAX_KEPT_OPEN).then(|| KEPT_OPEN.clone());
            let is_worth_keeping = !self.is_copy && (progress.is_live || self.len >= KEEP_OPEN_BYTES);
            self.open_slot = if is_worth_keeping { self.open_slot.take().or_else(free_slot) } else { None };
            self.file = (self.is_copy || self.open_slot.is_some()).then_some(file);
            Ok(progress)
        });
        progress.map_err(Error::reading(&self.path))
    }

    fn read_from<F: Preparse>(
        &mut self,
        file: &File,
        max_bytes: u64,
        preparser: &F,
        mut each: impl for<'a> FnMut(Entry<'a>, Option<&F::Output<'a>>),
    ) -> io::Result<Progress> {
        let (metadata, is_live) = inspect_open(file)?;
        self.len = metadata.len().min(self.part.end);

        let mut source = BufReader::new(OffsetReader(file, self.offset).take(self.len.saturating_sub(self.offset)));
        let end_offset = self.len.min(self.offset.saturating_add(max_bytes));
        let mut window = Vec::new();
        let wanted = end_offset.saturating_sub(self.offset);
        let shown = (wanted > WINDOW_BYTES).then(|| progress::Progress::start("Reading", Unit::Bytes, Some(wanted)));
        while self.offset < end_offset {
            // A window ends where a line does.
            window.clear();
            let wanted = WINDOW_BYTES.min(end_offset - self.offset);
            window.reserve(wanted as usize);
            source.by_ref().take(wanted).read_to_end(&mut window)?;
            let mut rest = 0;
            if !window.ends_with(b"\n") {
                rest = source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut window)? as u64;
            }
            let whole = memchr::memrchr(b'\n', &window).map_or(0, |end| end + 1);
            let is_too_long = whole < window.len() && rest == MAX_LINE_BYTES;
            // The owner of a live session is still writing its last line.
            let usable = if is_too_long || is_live { whole } else { window.len() };
            self.lines =
                Lines { bytes: &window[..usable], offset: self.offset, before: self.lines }.parse(preparser, &mut each);
            self.offset += usable as u64;
            if let Some(shown) = &shown {
                shown.advance(usable as u64);
            }
            if is_too_long {
                self.offset += (window.len() - usable + source.skip_until(b'\n')?) as u64;
                self.lines += 1;
                each(Entry::Damaged { line: self.lines, cause: "it is over the limit of 256 MiB".into() }, None);
            } else if usable == 0 || usable < window.len() {
                return Ok(Progress { is_caught_up: true, is_live });
            }
        }
        Ok(Progress { is_caught_up: self.offset >= self.len, is_live })
    }

    /// Steps over a line that this process has just appended, and so need not read back.
    pub fn skip_appended(&mut self, len: usize) -> LineSpan {
        let span = LineSpan { offset: self.offset, len: len as u32 };
        self.offset += len as u64;
        self.lines += 1;
        self.len = self.offset;
        span
    }

    pub fn enable_payload_cache(&mut self) {
        self.uses_payload_cache = true;
        self.reveal.set(Reveal::Content);
    }

    /// Sets how [`Reader::fetch`] replaces masks, and returns the previous setting.
    pub fn set_reveal(&self, reveal: Reveal) -> Reveal {
        self.reveal.replace(reveal)
    }

    /// Reads one line again.
    pub fn fetch(&self, span: LineSpan) -> Result<Vec<u8>, Error> {
        let line = self.fetch_recorded(span)?;
        let reveal = self.reveal.get();
        let cached = if self.uses_payload_cache { payload_cache::get(&line) } else { None };
        let line = match cached {
            Some(whole) => masks::reveal_marked(whole, reveal),
            None => masks::reveal_recorded(line, reveal),
        };
        if self.is_copy && matches!(reveal, Reveal::Everything | Reveal::MarkedMasks) {
            return Ok(mask::mark_exported(&String::from_utf8_lossy(&line)).into_bytes());
        }
        Ok(line)
    }

    /// Reads one line again, exactly as it is in the file.
    pub fn fetch_recorded(&self, span: LineSpan) -> Result<Vec<u8>, Error> {
        let mut line = vec![0; span.len as usize];
        let read = match &self.file {
            Some(file) => platform::read_exact_at(file, &mut line, span.offset),
            None => File::open(&self.path).and_then(|file| platform::read_exact_at(&file, &mut line, span.offset)),
        };
        read.map_err(Error::reading(&self.path))?;
        Ok(line)
    }
}

/// The metadata of a regular file. Anything else is refused without being opened, since opening a FIFO blocks.
pub fn regular_file(path: &Path) -> Result<Metadata, Error> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(metadata),
        Err(cause) if !(platform::is_unresolvable(&cause) && path.is_symlink()) => Err(Error::reading(path)(cause)),
        _ => Err(Error::NotAFile(path.to_owned())),
    }
}

/// A recording's metadata, and whether some process owns it.
pub fn inspect(path: &Path) -> Result<(Metadata, bool), Error> {
    regular_file(path)?;
    File::open(path).and_then(|file| inspect_open(&file)).map_err(Error::reading(path))
}

fn inspect_open(file: &File) -> io::Result<(Metadata, bool)> {
    // The length is taken under the lock, so that "no owner" is true of exactly these bytes.
    let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let metadata = file.metadata();
    _ = file.unlock();
    Ok((metadata?, is_live))
}

/// Reads from an offset without moving the file's own position, since readers may share a file.
struct OffsetReader<'a>(&'a File, u64);

impl Read for OffsetReader<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        platform::read_at(self.0, to, self.1).inspect(|read| self.1 += *read as u64)
    }
}
