//! The errors of reading a config.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::util::text::DurationError;

/// Something wrong with the config, or with how a peer was named. The problem's text says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    place: Option<Place>,
    problem: String,
}

/// A file, or a line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    pub line: Option<usize>,
}

impl Error {
    pub(super) fn new(problem: impl Display) -> Error {
        Error { place: None, problem: problem.to_string() }
    }

    pub(super) fn in_file(file: &Path, problem: impl Display) -> Error {
        Error::at(Place { file: file.to_owned(), line: None }, problem)
    }

    pub(super) fn at(place: Place, problem: impl Display) -> Error {
        Error { place: Some(place), problem: problem.to_string() }
    }
}

impl From<super::RemoteError> for Error {
    fn from(problem: super::RemoteError) -> Error {
        Error::new(problem)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(place) => write!(f, "{place}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file.display()),
            None => write!(f, "{}", self.file.display()),
        }
    }
}

/// Why the value of a key or an option is refused. A value that may be a credential is never quoted.
#[derive(Clone, Debug, thiserror::Error)]
pub enum InvalidValue {
    #[error("it must be from {} to {}", .0.start(), .0.end())]
    OutOfRange(RangeInclusive<usize>),
    #[error("it must be one of {}", .0.join(", "))]
    UnknownChoice(Vec<&'static str>),
    #[error(r#"a duration is a string with a unit, such as "30s""#)]
    DurationWithoutUnit,
    #[error(transparent)]
    Duration(DurationError),
    #[error(r#"it must name one or more of the tool's arguments, as in ["order", "customer.id"]"#)]
    NoArguments,
    #[error("JSON has no number {0}")]
    NotFinite(f64),
    #[error("it is not a regular expression: {cause}")]
    Pattern { cause: String },
    #[error("not a JSONPath such as $.charges[*]: {cause}")]
    JsonPath { cause: String },
    #[error("it is not an http(s) URL, such as http://127.0.0.1:4318")]
    CollectorUrl,
    #[error("it must be an http(s) URL with no query")]
    PushUrl,
    #[error("keys are fetched only from an https URL, or from loopback")]
    InsecureKeyUrl,
    #[error("indoubt listens there, so it must be on loopback, such as http://127.0.0.1:8976/callback")]
    RedirectUri,
    #[error("`{0}` is not an address to listen on; write a port, or HOST:PORT such as 127.0.0.1:7701")]
    ListenAddress(String),
    #[error("it must be the name of a resource, or false to send none")]
    Resource,
    #[error("it is the name of a variable, such as OPENAI_API_KEY, and not a key")]
    VariableName,
    #[error("it must be the name of a header alone, with no space or colon")]
    HeaderName,
    #[error("it has a line break or another character that HTTP forbids")]
    HeaderValue,
    #[error(r#"no shell reads it, so it is a list of words, such as ["gcloud", "auth", "…"]"#)]
    CommandWords,
    #[error("it is made of letters, digits, `-` and `_`")]
    StepId,
    #[error("`{0}` is neither a path nor a file:// URL")]
    Root(String),
    #[error("indoubt fills in `{0}` itself; remove it")]
    ReservedOption(&'static str),
}
