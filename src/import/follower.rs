//! Keeps the recording of an agent's session up to date, and looks into a session without recording it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use super::agents::{self, SessionHeading};
use super::file_feed::FileFeed;
use super::importer::Feed;
use super::observed::ObservedCall;
use super::sink::Sink;
use super::warning::Warning;
use super::{Detected, detect};
use crate::journal::{Error, Reader, WHOLE_FILE};

/// The format of a file that is followed has to show in this many lines, and this many bytes.
const MAX_HEAD_LINES: usize = 50;
const MAX_HEAD_BYTES: u64 = 4 << 20;
/// How much of the end of a session's files is read for its latest calls.
const TAIL_BYTES: u64 = 1 << 20;

pub struct Follower {
    agent: &'static str,
    feed: Box<dyn Feed>,
    sink: Sink,
    file: Arc<File>,
}

impl Follower {
    /// Returns `None` for anything but an agent's session in the form in which the agent writes it.
    pub fn open(path: &Path) -> Result<Option<(Follower, Reader)>, Error> {
        let failed = |cause| Error::Import { path: path.to_owned(), cause };
        let Some((agent, feed)) = feed_of(path, u64::MAX).map_err(Error::reading(path))? else { return Ok(None) };
        let file = Arc::new(tempfile::tempfile().map_err(failed)?);
        let mut follower = Follower { agent, feed, sink: Sink::new().map_err(failed)?, file: file.clone() };
        follower.feed.read_news(&mut follower.sink).map_err(Error::reading(path))?;
        follower.write_news().map_err(failed)?;
        Ok(Some((follower, Reader::open_copy(path, file, WHOLE_FILE)?)))
    }

    /// Appends to the recording what the agent has written since the last time.
    pub fn poll(&mut self) -> io::Result<()> {
        self.feed.read_news(&mut self.sink)?;
        if self.sink.is_empty() { Ok(()) } else { self.write_news() }
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.sink.warnings)
    }

    fn write_news(&mut self) -> io::Result<()> {
        let mut file = BufWriter::with_capacity(64 << 10, &*self.file);
        self.sink.write_news(self.agent, &mut file)?;
        file.flush()
    }
}

/// Reads as little of a session as will name it in a list.
pub fn read_heading(path: &Path) -> Result<SessionHeading, Error> {
    let mut sink = Sink::default();
    match feed_of(path, u64::MAX).map_err(Error::reading(path))? {
        Some((_, mut feed)) => feed.read_start(&mut sink).map_err(Error::reading(path))?,
        None => return Ok(super::convert_file(path)?.heading),
    }
    Ok(sink.excerpt.heading)
}

/// The latest calls of a session, as far as its files show them now. A call may be here twice, the later state last.
pub fn recent_calls(path: &Path) -> io::Result<Vec<ObservedCall>> {
    let mut sink = Sink::default();
    if let Some((_, mut feed)) = feed_of(path, TAIL_BYTES)? {
        feed.read_news(&mut sink)?;
    }
    Ok(sink.excerpt.calls)
}

fn feed_of(path: &Path, tail_bytes: u64) -> io::Result<Option<(&'static str, Box<dyn Feed>)>> {
    if let Some(stored) = agents::stored_session(path) {
        return Ok(Some(stored));
    }
    if !path.metadata()?.is_file() {
        return Ok(None);
    }
    for line in BufReader::new(File::open(path)?.take(MAX_HEAD_BYTES)).split(b'\n').take(MAX_HEAD_LINES) {
        let line = String::from_utf8_lossy(&line?).into_owned();
        // Anything else has been packed, indented or converted, so no agent appends to it.
        if !line.starts_with("{\"") {
            break;
        }
        match detect(&line) {
            Some(Detected::Foreign(format)) if agents::named(format.name).is_some() => {
                return Ok(Some((format.name, Box::new(FileFeed::new(format, path, tail_bytes)?))));
            }
            Some(_) => break,
            None => {}
        }
    }
    Ok(None)
}
