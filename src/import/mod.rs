//! Other tools' traces, and recordings that are packed or piped, as recordings of our own.
//!
//! An importer writes records to an unnamed temporary file, which a session reads in place of the
//! original. An importer states only what its file shows, and never draws a verdict.
//!
//! To add a format, write a module that implements [`Importer`] and exports a [`Format`], and list it in [`FORMATS`].
//!
//! - `agents` has an adapter for each coding agent. `snoop`, `har` and `otlp` import traces.
//! - `jaeger` and `langfuse` convert their spans for `otlp`.
//! - `source` unpacks a file, `scan` cuts it into records, and `lenient_json` reads their fields.
//! - `observed` describes a call whose frames the file lacks, and `observed_records` makes its records.
//! - `tool_use`, `command_exit` and `guard_words` read what such a call does, and what its outcome shows.
//! - `follower` and `file_feed` read an agent's session in parts, as it grows.
//! - `sink` sorts the records by time and writes the recording, and `warning` lists what can be left out.

pub mod agents;
mod command_exit;
mod copies;
mod event_time;
mod file_feed;
mod follower;
pub mod guard_words;
mod har;
mod har_entry;
mod importer;
mod jaeger;
mod langfuse;
mod lenient_json;
pub mod observed;
pub mod observed_records;
mod otlp;
mod otlp_claude;
mod otlp_converted;
mod otlp_logfire;
mod otlp_span;
pub mod own_otlp;
mod record_observed;
mod scan;
mod seen_ids;
mod session_name;
mod sink;
mod snoop;
mod source;
mod spool;
pub mod tool_use;
mod warning;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::journal::{Error, Reader};
use crate::util::progress::{Progress, TrackedReader, Unit};
use agents::{SessionHeading, claude, codex, gemini};
pub use follower::{Follower, read_heading, recent_calls};
use importer::{Format, Importer};
use lenient_json::Fields;
use scan::Scanner;
use sink::Sink;
pub use sink::named_peer;
use source::{Limits, Source};
pub use warning::Warning;

/// How many lines are tried in order to detect the format.
const MAX_TRIED_LINES: usize = 500;

/// A converted recording, with the warnings of its conversion.
#[derive(Clone, Debug)]
struct Converted {
    file: Arc<File>,
    part: Range<u64>,
    warnings: Vec<Warning>,
    heading: SessionHeading,
}

/// Every format that can be imported. A record belongs to the first format that detects it.
const FORMATS: [&Format; 10] = [
    &otlp::FORMAT,
    &jaeger::DOWNLOAD,
    &jaeger::TRACES,
    &langfuse::DOWNLOAD,
    &langfuse::OBSERVATIONS,
    &har::FORMAT,
    &snoop::FORMAT,
    &codex::FORMAT,
    &gemini::FORMAT,
    &claude::FORMAT,
];

/// The pipes that have been converted. A pipe can be read only once, and some commands open their file twice.
static PIPES: Mutex<Vec<(PathBuf, Converted)>> = Mutex::new(Vec::new());

enum Detected {
    /// A recording of our own, which needs no importer.
    Recording,
    Foreign(&'static Format),
}

/// Detects a file's format from its start.
fn detect(head: &str) -> Option<Detected> {
    let line_starts = [0].into_iter().chain(memchr::memchr2_iter(b'\n', b'\r', head.as_bytes()));
    for start in line_starts.take(MAX_TRIED_LINES) {
        let rest = head[start..].trim_start_matches(['[', ' ', '\t', '\r', '\n', '\x1e']);
        if !rest.starts_with('{') {
            continue;
        }
        let (record, _) = Fields::parse_partial(rest);
        if record.get("indoubt").number().is_some() {
            return Some(Detected::Recording);
        }
        if let Some(format) = FORMATS.into_iter().find(|format| (format.detect)(&record, head)) {
            return Some(Detected::Foreign(format));
        }
    }
    otlp::is_wrapped(head).then_some(Detected::Foreign(&otlp::FORMAT))
}

/// Opens a file in any format that is known, or standard input for `-`. Returns it with warnings.
pub fn open(path: &Path) -> Result<(Reader, Vec<Warning>), Error> {
    let is_stdin = path.as_os_str() == "-";
    let is_stored = agents::stored_session(path).is_some();
    let converted = if is_stored {
        convert_file(path)?
    } else if !is_stdin && path.metadata().map_err(Error::reading(path))?.is_file() {
        match Reader::open(path) {
            Err(Error::Foreign(_)) => convert_file(path)?,
            ours => return ours.map(|reader| (reader, Vec::new())),
        }
    } else {
        convert_pipe(path, is_stdin)?
    };
    Ok((Reader::open_copy(path, converted.file, converted.part)?, converted.warnings))
}

fn convert_file(path: &Path) -> Result<Converted, Error> {
    let Some((agent, mut feed)) = agents::stored_session(path) else {
        return convert(path, File::open(path).map_err(Error::reading(path))?, source::LIMITS);
    };
    let failed = |cause| Error::Import { path: path.to_owned(), cause };
    let mut sink = Sink::new().map_err(failed)?;
    feed.read_news(&mut sink).map_err(Error::reading(path))?;
    finish(sink, agent).map_err(failed)
}

fn convert_pipe(path: &Path, is_stdin: bool) -> Result<Converted, Error> {
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    let converted = match pipes.iter().find(|(known, _)| known == path) {
        Some((_, converted)) => return Ok(converted.clone()),
        None if is_stdin && io::stdin().is_terminal() => {
            return Err(Error::reading(path)(io::Error::other("it stands for a pipe, and nothing is piped in")));
        }
        None if is_stdin => convert(path, io::stdin(), source::LIMITS)?,
        None => convert_file(path)?,
    };
    pipes.push((path.to_owned(), converted.clone()));
    Ok(converted)
}

fn convert(path: &Path, file: impl Read + 'static, limits: Limits) -> Result<Converted, Error> {
    let bytes = path.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    let file = TrackedReader(file, Progress::start("Importing", Unit::Bytes, bytes));
    let Source { head, mut text, error } = Source::new(file, limits).map_err(Error::reading(path))?;
    let Some(detected) = detect(&head) else {
        return Err(match error.take() {
            Some(cause) => Error::reading(path)(cause),
            None if head.trim().is_empty() => Error::Empty(path.to_owned()),
            None => Error::Unknown(path.to_owned()),
        });
    };
    let converted = match detected {
        Detected::Recording => copy(&mut text),
        Detected::Foreign(format) => import(format, path, &mut text),
    };
    let (mut converted, line) = converted.map_err(|cause| match cause.kind() {
        ErrorKind::FileTooLarge | ErrorKind::Other => Error::reading(path)(cause),
        _ => Error::Import { path: path.to_owned(), cause },
    })?;
    if let Some(cause) = error.take() {
        converted.warnings.push(Warning::UnreadableRest { line, cause: Arc::new(cause) });
    }
    Ok(converted)
}

/// Runs a format's importer over a text and its companions. Returns the last line of the text that was reached too.
fn import(format: &Format, path: &Path, text: &mut impl io::BufRead) -> io::Result<(Converted, u64)> {
    let mut importer: Box<dyn Importer> = (format.new)()?;
    let mut scanner = Scanner::new(text, format.layout);
    let mut sink = Sink::new()?;
    importer.enter_file(path, false);
    file_feed::read_records(&mut scanner, &mut *importer, &mut sink)?;
    for companion in importer.companions(path).into_iter().filter(|companion| companion.is_file()) {
        importer.enter_file(&companion, true);
        let known = sink.warnings.len();
        let read = File::open(&companion).and_then(|file| Source::new(file, source::LIMITS)).and_then(|source| {
            file_feed::read_records(&mut Scanner::new(source.text, format.layout), &mut *importer, &mut sink)?;
            source.error.take().map_or(Ok(()), Err)
        });
        let unread = read.err().map(|cause| Warning::UnreadableRest { line: 1, cause: Arc::new(cause) });
        for warning in sink.warnings.split_off(known).into_iter().chain(unread) {
            sink.warnings.push(Warning::InCompanion { path: companion.clone(), warning: Box::new(warning) });
        }
    }
    importer.finish(&mut sink)?;
    Ok((finish(sink, format.name)?, scanner.line))
}

fn finish(sink: Sink, format: &str) -> io::Result<Converted> {
    let heading = sink.excerpt.heading.clone();
    let (file, warnings) = sink.finish(format)?;
    let (file, part) = copies::keep(file)?;
    Ok(Converted { file, part, warnings, heading })
}

/// Copies a recording of our own line for line, and counts the lines.
fn copy(text: &mut impl io::BufRead) -> io::Result<(Converted, u64)> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    let mut line = 1;
    while let bytes @ [_, ..] = text.fill_buf()? {
        file.write_all(bytes)?;
        line += memchr::memchr_iter(b'\n', bytes).count() as u64;
        let len = bytes.len();
        text.consume(len);
    }
    let (file, part) = copies::keep(file.into_inner()?)?;
    Ok((Converted { file, part, warnings: Vec::new(), heading: SessionHeading::default() }, line))
}
