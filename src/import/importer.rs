//! The interface that each format implements.

use std::io;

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
pub trait Importer {
    /// Reads one undamaged record, whose text is `json`.
    fn read_record(&mut self, record: &RawRecord, json: &str, fields: Fields<'_>, sink: &mut Sink);

    /// Reports the calls that are still open, and any warnings.
    fn finish(&mut self, sink: &mut Sink) -> io::Result<()>;
}
