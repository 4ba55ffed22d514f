//! Other tools' traces, and recordings that are packed or piped, as recordings of our own.
//!
//! A reader writes records to a temporary file that has no name, and the fold reads that in the
//! file's place. A reader states only what its file shows, and never draws a verdict.
//! `docs/import.md` describes each format.

mod claude;
mod codex;
mod har;
mod har_entry;
mod lenient_json;
mod otlp;
mod otlp_span;
pub mod own_otlp;
mod scan;
mod seen_ids;
mod sink;
mod snoop;
mod source;
mod spool;
mod synthesize;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::journal::{Error, Reader};
use lenient_json::Fields;
use scan::{Layout, RawRecord, Scanner};
use sink::Sink;
use source::{Limits, Source};

/// How many lines are tried in order to tell the format.
const MAX_TRIED_LINES: usize = 500;

/// A recording, and what could not be put into it.
type Converted = (Arc<File>, Vec<String>);

/// A format's name, its layout and its reader.
type Importer = (&'static str, Layout, Box<dyn Reading>);

/// A pipe can be read only once, and some commands open their file twice.
static PIPES: Mutex<Vec<(PathBuf, Converted)>> = Mutex::new(Vec::new());

/// The reader of one format.
trait Reading {
    /// Takes in one record of the file, as its text and as its members.
    fn read_record(&mut self, piece: &RawRecord, json: &str, members: Fields<'_>, sink: &mut Sink);

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Ours,
    Claude,
    Codex,
    Snoop,
    Har,
    Otlp,
}

impl Format {
    fn of(head: &str) -> Option<Format> {
        let starts = [0].into_iter().chain(memchr::memchr2_iter(b'\n', b'\r', head.as_bytes()));
        let lines =
            starts.take(MAX_TRIED_LINES).map(|at| head[at..].trim_start_matches(['[', ' ', '\t', '\r', '\n', '\x1e']));
        let mut records = lines.filter(|rest| rest.starts_with('{')).map(|rest| Fields::parse_partial(rest).0);
        // Tracing backends wrap OTLP in an object of their own.
        let is_wrapped = || head.trim_start().starts_with(['{', '[']) && head.contains(r#""resourceSpans""#);
        records.find_map(|record| Format::of_record(&record, head)).or_else(|| is_wrapped().then_some(Format::Otlp))
    }

    fn of_record(record: &Fields<'_>, head: &str) -> Option<Format> {
        let has = |names: &[&str]| names.iter().any(|name| record.has(name));
        Some(match &*record.text("type") {
            _ if record.get("indoubt").number().is_some() => Format::Ours,
            _ if has(&["resourceSpans", "resource_spans"]) || has(&["batches"]) && head.contains("Spans\"") => {
                Format::Otlp
            }
            _ if has(&["log"])
                && head.contains(r#""entries""#)
                && !record.get("log").json().starts_with(['"', '[']) =>
            {
                Format::Har
            }
            _ if has(&["direction"]) && has(&["session_id", "server_label"]) => Format::Snoop,
            "session_meta" | "response_item" | "event_msg" | "turn_context" if has(&["payload"]) => Format::Codex,
            "function_call" | "local_shell_call" if has(&["call_id"]) => Format::Codex,
            "thread.started" | "item.started" | "item.completed" => Format::Codex,
            "" if has(&["record_type"]) || has(&["instructions"]) && has(&["id"]) && has(&["timestamp"]) => {
                Format::Codex
            }
            "user" | "assistant" if has(&["message"]) => Format::Claude,
            "file-history-snapshot" | "queue-operation" => Format::Claude,
            _ if has(&["leafUuid", "isSidechain"]) => Format::Claude,
            _ => return None,
        })
    }

    /// Our own needs none.
    fn reader(self) -> io::Result<Option<Importer>> {
        Ok(Some(match self {
            Format::Ours => return Ok(None),
            Format::Claude => ("claude-code", Layout::Sequence, Box::<claude::ClaudeImporter>::default()),
            Format::Codex => ("codex", Layout::Sequence, Box::<codex::CodexImporter>::default()),
            Format::Snoop => ("mcpsnoop", Layout::Sequence, Box::<snoop::SnoopImporter>::default()),
            Format::Har => ("har", har::LAYOUT, Box::<har::HarImporter>::default()),
            Format::Otlp => ("otlp", otlp::LAYOUT, Box::new(otlp::OtlpImporter::new()?)),
        }))
    }
}

/// Opens a file in any format that is known, or standard input for `-`. Returns it with warnings.
pub fn open(path: &Path) -> Result<(Reader, Vec<String>), Error> {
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
    let Source { head, mut text, error: fault } = Source::new(file, limits).map_err(Error::reading(path))?;
    let Some(format) = Format::of(&head) else {
        return Err(match fault.take() {
            Some(cause) => Error::reading(path)(cause),
            None if head.trim().is_empty() => Error::Empty(path.to_owned()),
            None => Error::Unknown(path.to_owned()),
        });
    };
    let mut convert = || -> io::Result<(File, Vec<String>, u64)> {
        let Some((name, layout, mut reading)) = format.reader()? else { return copy(&mut text) };
        let (mut scanner, mut sink) = (Scanner::new(&mut text, layout), Sink::new()?);
        while let Some(piece) = scanner.next()?.filter(|_| !sink.has_failed()) {
            match piece.json.as_deref().map(|json| (json, Fields::parse(json))) {
                Ok((json, Ok(members))) => reading.read_record(&piece, json, members, &mut sink),
                Ok((_, Err(cause))) => sink.warn_damaged(piece.line, &cause),
                Err(cause) => sink.warn_damaged(piece.line, cause),
            }
        }
        reading.finish(&mut sink)?;
        sink.finish(name).map(|(file, warnings)| (file, warnings, scanner.line))
    };
    let (file, mut warnings, line) = convert().map_err(|cause| match cause.kind() {
        ErrorKind::FileTooLarge | ErrorKind::Other => Error::reading(path)(cause),
        _ => Error::Import { path: path.to_owned(), cause },
    })?;
    warnings.extend(fault.take().map(|cause| format!("line {line} and all after it could not be read: {cause}")));
    Ok((Arc::new(file), warnings))
}

/// Copies a recording of our own line for line, and counts the lines.
fn copy(text: &mut impl io::BufRead) -> io::Result<(File, Vec<String>, u64)> {
    let (mut file, mut line) = (BufWriter::new(tempfile::tempfile()?), 1);
    while let bytes @ [_, ..] = text.fill_buf()? {
        file.write_all(bytes)?;
        line += memchr::memchr_iter(b'\n', bytes).count() as u64;
        let len = bytes.len();
        text.consume(len);
    }
    Ok((file.into_inner()?, Vec::new(), line))
}
