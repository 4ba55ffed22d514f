//! A session in the formats of other tools, written call by call.

mod conversation;
mod har;
mod markdown;
mod markup;
mod mask;
mod otlp;
mod stream;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::engine::Call;
use crate::journal;
use crate::protocol::mcp::key::KeyPath;
use crate::session::{Answer, CallRef, Filter, Report, Session, Timeline};
use crate::util::json;
use crate::util::progress;
pub use mask::Mask;
use mask::Masking;
pub use stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An OpenTelemetry trace, which indoubt reads back with the same verdicts
    Otlp,
    /// An HTTP archive, with an entry for each attempt
    Har,
    /// An incident report
    #[value(alias = "md")]
    Markdown,
    /// One call on each line, as `calls --json` prints it
    Jsonl,
}

pub struct Options {
    pub format: Format,
    pub filter: Filter,
    pub mask: Mask,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("cannot write the export: {0}")]
    Write(#[from] io::Error),
    #[error("cannot write {}: {cause}", path.display())]
    Save { path: PathBuf, cause: io::Error },
    #[error("{} is a recording, and an export must not replace it; give the export a file of its own", .0.display())]
    Occupied(PathBuf),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Error {
        Error::Write(error.into())
    }
}

/// Writes the calls of a timeline's first session that match the filter, and returns how many there were. The other
/// sessions only add flags and links. Only one call's payloads are in memory at a time.
pub fn write(timeline: &Timeline, options: &Options, to: impl Write) -> Result<usize, Error> {
    let session = &timeline.sessions[0];
    let call_refs = progress::track("Filtering calls", session.calls().iter_indexed()).filter(|(index, call)| {
        session.state.is_known(*index) && call.is_listed() && options.filter.matches(session, call)
    });
    let (call_refs, calls): (Vec<CallRef>, Vec<&Call>) =
        call_refs.map(|(index, call)| (CallRef { session: 0, call: index }, call)).unzip();
    let mut to = BufWriter::with_capacity(64 << 10, to);
    let mask = &options.mask;
    mask.learn(session)?;
    match options.format {
        Format::Otlp => otlp::write(session, &calls, mask, &mut to)?,
        Format::Har => har::write(session, &calls, mask, &mut to)?,
        Format::Markdown => markdown::write(timeline, &call_refs, options, &mut to)?,
        Format::Jsonl => {
            for (call_ref, call) in progress::track("Exporting calls", &call_refs).zip(&calls) {
                writeln!(to, "{}", mask.report(call, &Report::in_timeline(timeline, *call_ref)?)?)?;
            }
        }
    }
    to.flush()?;
    Ok(calls.len())
}

/// Like [`write`], to a file that only the user can read, and that is whole or else untouched.
pub fn save(timeline: &Timeline, options: &Options, path: &Path) -> Result<usize, Error> {
    let session = &timeline.sessions[0];
    let failed = |cause| Error::Save { path: path.to_owned(), cause };
    let named = |error| if let Error::Write(cause) = error { failed(cause) } else { error };
    // A pipe or a device is written to, and never replaced.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write(timeline, options, File::create(path).map_err(failed)?).map_err(named);
    }
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let is_recording = matches!(journal::Reader::open(path), Ok(_) | Err(journal::Error::Newer { .. }));
    if is_recording || session.path().canonicalize().is_ok_and(|source| source == real) {
        return Err(Error::Occupied(path.to_owned()));
    }
    let directory = real.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let file = tempfile::NamedTempFile::new_in(directory).map_err(|error| failed(error.kind().into()))?;
    let count = write(timeline, options, file.as_file()).map_err(named)?;
    file.persist(&real).map(|_| count).map_err(|error| failed(error.error))
}

/// A call's payloads, masked and each on one line.
struct Payloads<'a> {
    arguments: String,
    key_at: KeyPath,
    answer: Option<Answer>,
    /// Masks any other text about the call.
    masking: Masking<'a>,
}

impl<'a> Payloads<'a> {
    fn read(session: &Session, call: &'a Call, mask: &'a Mask) -> Result<Payloads<'a>, journal::Error> {
        let masking = mask.of(call);
        let (arguments, key_at) = session.payloads().arguments(call)?;
        let arguments = json::compact(&masking.json(&arguments));
        let answer = session.payloads().answer(call)?.map(|answer| masked(&answer, &masking));
        Ok(Payloads { arguments, key_at, answer, masking })
    }
}

fn masked(answer: &Answer, masking: &Masking<'_>) -> Answer {
    let json = json::compact(&masking.json(answer.json()));
    if matches!(answer, Answer::Result(_)) { Answer::Result(json) } else { Answer::Error(json) }
}

/// Writes the items of a JSON array, one on each line, and each with nothing that a terminal would act on.
fn write_item(to: &mut impl Write, is_first: bool, item: &str) -> io::Result<()> {
    write!(to, "{}\n{}", if is_first { "" } else { "," }, json::escape_controls(item))
}
