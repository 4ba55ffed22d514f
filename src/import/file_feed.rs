//! Reads the files of an agent's session in parts, as the agent appends to them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::importer::{Feed, Format, Importer};
use super::lenient_json::Fields;
use super::scan::{Layout, Scanner};
use super::sink::Sink;

/// A heading is looked for in steps of this size, and in no more than the limit.
const HEADING_STEP_BYTES: u64 = 16 << 10;
const MAX_HEADING_BYTES: u64 = 8 << 20;
/// How much is held in memory at once, apart from the rest of a line.
const STEP_BYTES: u64 = 4 << 20;
/// A longer line is passed on in pieces, and so is skipped as damaged.
const MAX_LINE_BYTES: u64 = 128 << 20;

struct Cursor {
    path: PathBuf,
    offset: u64,
    line: u64,
}

pub struct FileFeed {
    importer: Box<dyn Importer>,
    /// The session's own file comes first.
    files: Vec<Cursor>,
    /// Only this much of the end of each file is read.
    tail_bytes: u64,
}

impl FileFeed {
    pub fn new(format: &Format, path: &Path, tail_bytes: u64) -> io::Result<FileFeed> {
        let files = vec![Cursor { path: path.to_owned(), offset: 0, line: 1 }];
        Ok(FileFeed { importer: (format.new)()?, files, tail_bytes })
    }

    /// Reads about `step` bytes of one file, up to the end of a line. Returns whether there were any.
    fn read_step(&mut self, index: usize, step: u64, sink: &mut Sink) -> io::Result<bool> {
        let cursor = &mut self.files[index];
        let len = cursor.path.metadata()?.len();
        if len <= cursor.offset {
            return Ok(false);
        }
        let mut file = BufReader::new(File::open(&cursor.path)?);
        if cursor.offset == 0 && len > self.tail_bytes {
            cursor.offset = file.seek(SeekFrom::Start(len - self.tail_bytes))? + file.skip_until(b'\n')? as u64;
        }
        file.seek(SeekFrom::Start(cursor.offset))?;
        let mut bytes = Vec::new();
        file.by_ref().take(step).read_to_end(&mut bytes)?;
        let rest = file.take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64;
        // The agent may still be writing the last line.
        let whole = memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1);
        if rest < MAX_LINE_BYTES && serde_json::from_slice::<serde::de::IgnoredAny>(&bytes[whole..]).is_err() {
            bytes.truncate(whole);
        }
        cursor.offset += bytes.len() as u64;
        self.importer.enter_file(&cursor.path, index > 0);
        let mut scanner = Scanner::new(&bytes[..], Layout::Sequence);
        scanner.line = cursor.line;
        read_records(&mut scanner, &mut *self.importer, sink)?;
        cursor.line = scanner.line;
        Ok(!bytes.is_empty())
    }
}

impl Feed for FileFeed {
    fn read_news(&mut self, sink: &mut Sink) -> io::Result<()> {
        while self.read_step(0, STEP_BYTES, sink)? {}
        for path in self.importer.companions(&self.files[0].path) {
            if self.files.iter().all(|known| known.path != path) {
                self.files.push(Cursor { path, offset: 0, line: 1 });
            }
        }
        for index in 1..self.files.len() {
            // A companion that cannot be read for the moment is tried again next time.
            while self.read_step(index, STEP_BYTES, sink).unwrap_or(false) {}
        }
        self.importer.pause(sink);
        Ok(())
    }

    fn read_start(&mut self, sink: &mut Sink) -> io::Result<()> {
        while !sink.excerpt.heading.has_prompt()
            && self.files[0].offset < MAX_HEADING_BYTES
            && self.read_step(0, HEADING_STEP_BYTES, sink)?
        {}
        Ok(())
    }
}

/// Gives an importer every record that a scanner has.
pub fn read_records(
    scanner: &mut Scanner<impl BufRead>,
    importer: &mut dyn Importer,
    sink: &mut Sink,
) -> io::Result<()> {
    while let Some(record) = scanner.next()? {
        if sink.has_failed() {
            break;
        }
        match &record.json {
            Ok(json) => match Fields::parse(json) {
                Ok(fields) => importer.read_record(&record, json, fields, sink),
                Err(damage) => sink.warn_damaged(record.line, damage),
            },
            Err(damage) => sink.warn_damaged(record.line, damage.clone()),
        }
    }
    Ok(())
}
