//! The interface that each format implements.

use std::io;
use std::path::{Path, PathBuf};

use super::lenient_json::Fields;
use super::scan::{Layout, RawRecord};
use super::sink::Sink;

/// One row of the table of formats.
pub struct Format {
    /// The prefix of the derived name of a session that its file does not name.
    pub name: &'static str,
    pub layout: Layout,
    /// Whether a record, from the `head` of a file, shows that the file is in this format.
    pub detect: fn(record: &Fields<'_>, head: &str) -> bool,
    pub new: fn() -> io::Result<Box<dyn Importer>>,
}

/// Turns the records of one file into journal records. Call `read_record` for each record in order, and then `finish`.
pub trait Importer: Send {
    /// Reads one undamaged record, whose text is `json`.
    fn read_record(&mut self, record: &RawRecord, json: &str, fields: Fields<'_>, sink: &mut Sink);

    /// The files that belong to the same session as this one, such as those of its subagents. A live session gains more.
    fn companions(&self, _path: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The records that follow come from this file, which may have been read from before.
    fn enter_file(&mut self, _path: &Path, _is_companion: bool) {}

    /// The files have no more for now. Reports all that is held back, with [`Sink::report_open`] for an open call.
    fn pause(&mut self, _sink: &mut Sink) {}

    /// Reports the calls that are still open, and any warnings.
    fn finish(&mut self, sink: &mut Sink) -> io::Result<()>;
}

/// One session that can be read in parts as it grows, from its files or from a database.
pub trait Feed: Send {
    /// Reports whatever is new since the last call, open calls included.
    fn read_news(&mut self, sink: &mut Sink) -> io::Result<()>;

    /// Reports at least as much of the start as holds the first prompt.
    fn read_start(&mut self, sink: &mut Sink) -> io::Result<()>;
}
