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
//! - `observed` describes a call whose frames the file lacks, and `record_observed` writes its records.
//! - `sink` sorts the records by time and writes the recording, and `warning` lists what can be left out.

pub mod agents;
mod event_time;
mod har;
mod har_entry;
mod importer;
mod jaeger;
mod langfuse;
mod lenient_json;
pub mod observed;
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
mod warning;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::journal::{Error, Reader};
use agents::{claude, codex};
use importer::{Format, Importer};
use lenient_json::Fields;
use scan::Scanner;
use sink::Sink;
use source::{Limits, Source};
pub use warning::Warning;

/// How many lines are tried in order to detect the format.
const MAX_TRIED_LINES: usize = 500;

/// A converted recording, with the warnings of its conversion.
type Converted = (Arc<File>, Vec<Warning>);

/// Every format that can be imported. A record belongs to the first format that detects it.
const FORMATS: [&Format; 9] = [
    &otlp::FORMAT,
    &jaeger::DOWNLOAD,
    &jaeger::TRACES,
    &langfuse::DOWNLOAD,
    &langfuse::OBSERVATIONS,
    &har::FORMAT,
    &snoop::FORMAT,
    &codex::FORMAT,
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
    let (file, warnings) = if !is_stdin && path.metadata().map_err(Error::reading(path))?.is_file() {
        match Reader::open(path) {
            Err(Error::Foreign(_)) => convert(path, File::open(path).map_err(Error::reading(path))?, source::LIMITS)?,
            ours => return ours.map(|reader| (reader, Vec::new())),
        }
    } else {
        let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
        let converted = match pipes.iter().find(|(known, _)| known == path) {
            Some((_, converted)) => return Ok((Reader::open_copy(path, converted.0.clone())?, converted.1.clone())),
            None if is_stdin && io::stdin().is_terminal() => {
                return Err(Error::reading(path)(io::Error::other("it stands for a pipe, and nothing is piped in")));
            }
            None if is_stdin => convert(path, io::stdin(), source::LIMITS)?,
            None => convert(path, File::open(path).map_err(Error::reading(path))?, source::LIMITS)?,
        };
        pipes.push((path.to_owned(), converted.clone()));
        converted
    };
    Ok((Reader::open_copy(path, file)?, warnings))
}

fn convert(path: &Path, file: impl Read + 'static, limits: Limits) -> Result<Converted, Error> {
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
        Detected::Foreign(format) => import(format, &mut text),
    };
    let (file, mut warnings, line) = converted.map_err(|cause| match cause.kind() {
        ErrorKind::FileTooLarge | ErrorKind::Other => Error::reading(path)(cause),
        _ => Error::Import { path: path.to_owned(), cause },
    })?;
    if let Some(cause) = error.take() {
        warnings.push(Warning::UnreadableRest { line, cause: Arc::new(cause) });
    }
    Ok((Arc::new(file), warnings))
}

/// Runs a format's importer over a text. Returns the recording, the warnings and the last line that was reached.
fn import(format: &Format, text: &mut impl io::BufRead) -> io::Result<(File, Vec<Warning>, u64)> {
    let mut importer: Box<dyn Importer> = (format.new)()?;
    let mut scanner = Scanner::new(text, format.layout);
    let mut sink = Sink::new()?;
    while let Some(record) = scanner.next()? {
        if sink.has_failed() {
            break;
        }
        match &record.json {
            Ok(json) => match Fields::parse(json) {
                Ok(fields) => importer.read_record(&record, json, fields, &mut sink),
                Err(damage) => sink.warn_damaged(record.line, damage),
            },
            Err(damage) => sink.warn_damaged(record.line, damage.clone()),
        }
    }
    importer.finish(&mut sink)?;
    let (file, warnings) = sink.finish(format.name)?;
    Ok((file, warnings, scanner.line))
}

/// Copies a recording of our own line for line, and counts the lines.
fn copy(text: &mut impl io::BufRead) -> io::Result<(File, Vec<Warning>, u64)> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    let mut line = 1;
    while let bytes @ [_, ..] = text.fill_buf()? {
        file.write_all(bytes)?;
        line += memchr::memchr_iter(b'\n', bytes).count() as u64;
        let len = bytes.len();
        text.consume(len);
    }
    Ok((file.into_inner()?, Vec::new(), line))
}
