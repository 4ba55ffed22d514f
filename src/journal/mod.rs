//! The recording: one append-only JSON Lines file per session.
//!
//! A recording holds events and never verdicts. This module knows how records are encoded, made durable and followed,
//! and must never know what they mean. `docs/reference/recordings.md` describes the format.

mod lines;
pub mod masks;
mod payload;
pub mod payload_cache;
pub mod placeholder;
mod reader;
mod records;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

use crate::secrets::Finder;
pub use lines::Preparse;
pub use payload::Payload;
pub use reader::{Entry, Extent, LineSpan, Progress, Reader, WHOLE_FILE, inspect, regular_file};
pub use records::card::*;
pub use records::conversation::*;
pub use records::decision::*;
pub use records::fault::*;
pub use records::harness::*;
pub use records::identity::*;
pub use records::imported::*;
pub use records::message::*;
pub use records::observed::*;
pub use records::transcript::Transcript;
pub use records::*;
pub use writer::Writer;

/// The newest format that this build reads, and the one that it writes.
pub const FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "{}\nNothing is sent that cannot be recorded. \
         Free some space, or set INDOUBT_HOME to a directory that you can write to.",
        self.summary()
    )]
    Write { path: PathBuf, cause: io::Error },
    #[error("{}: this is not an indoubt recording; its first line should be a header such as {{\"indoubt\":1,…}}", .0.display())]
    Foreign(PathBuf),
    #[error("{}: this is not a regular file, so it is not an indoubt recording", .0.display())]
    NotAFile(PathBuf),
    #[error(
        "{}\n\
         Those are the sessions of Claude Code, Codex, Gemini CLI and opencode, mcpsnoop recordings, \
         Jaeger and Langfuse downloads, OTLP JSON and HAR, each plain or packed with gzip or zstd.",
        self.summary()
    )]
    Unknown(PathBuf),
    #[error(
        "{}\nAn import needs room for a temporary copy. \
         Free some space, or set TMPDIR to a directory that has it.",
        self.summary()
    )]
    Import { path: PathBuf, cause: io::Error },
    #[error("{}: the recording ends before its header does, so it holds nothing", .0.display())]
    Empty(PathBuf),
    #[error("{}\nUpgrade to open it. The file was not changed.", self.summary())]
    Newer { path: PathBuf, format: u32 },
    #[error("{}\nNothing is sent that cannot be recorded. Restart the client or the command to begin a new session.", self.summary())]
    Deleted(PathBuf),
    #[error("a request has {} secrets or more to mask, so it was not sent; split it", Finder::MAX_SECRETS)]
    TooManySecrets,
}

impl Error {
    /// The message without its advice, which is meant for the user of a command that stops at the error.
    pub fn summary(&self) -> String {
        match self {
            Error::Write { path, cause } => format!("cannot record to {}: {cause}", path.display()),
            Error::Unknown(path) => format!(
                "{}: this is not an indoubt recording, nor a trace in a format that can be imported.",
                path.display()
            ),
            Error::Import { path, cause } => format!("cannot import {}: {cause}", path.display()),
            Error::Deleted(path) => format!("the recording {} has been deleted", path.display()),
            Error::Newer { path, format } => format!(
                "{}:1: this recording uses format {format}, and this build reads up to format {FORMAT}.",
                path.display()
            ),
            _ => self.to_string(),
        }
    }

    /// Whether this build can never read the file as it is, as opposed to failing to read it for the moment.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Error::Foreign(_) | Error::NotAFile(_) | Error::Unknown(_) | Error::Newer { .. })
    }

    /// Whether a session is there and is left out, as opposed to a file that is gone or is no recording.
    pub fn leaves_out_a_session(&self) -> bool {
        match self {
            Error::Read { cause, .. } => cause.kind() != io::ErrorKind::NotFound,
            _ => matches!(self, Error::Newer { .. }),
        }
    }

    pub fn reading(path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| Error::Read { path: path.to_owned(), cause }
    }

    pub fn writing(path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| Error::Write { path: path.to_owned(), cause }
    }
}
