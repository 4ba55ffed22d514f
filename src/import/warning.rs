//! What an import could not put into its recording.

use std::io;
use std::sync::Arc;

use crate::util::text::plural;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Warning {
    #[error("line {line} is damaged and was skipped: {damage}")]
    DamagedLine { line: u64, damage: Damage },
    #[error("line {line} and all after it could not be read: {cause}")]
    UnreadableRest { line: u64, cause: Arc<io::Error> },
    #[error("in {}, {warning}", path.display())]
    InCompanion { path: std::path::PathBuf, warning: Box<Warning> },
    #[error("left out: {} for which the file holds no call", plural(*.0, "result"))]
    UnmatchedResults(usize),
    #[error("its numbering skips {}, so calls or answers may be missing", plural(*.0, "frame"))]
    MissingFrames(usize),
    #[error("it holds {}, and none is a tool call", plural(*spans, "span"))]
    NoToolSpans { spans: usize },
    #[error("a HAR export has no verifications and no operator's word; an OTLP export keeps them")]
    OwnHarExport,
    #[error("left out: {} with no body; save the archive with its content", plural(*.0, "MCP request"))]
    RequestsWithoutBody(usize),
    #[error("it holds {}, and none speaks MCP or A2A", plural(*requests, "request"))]
    NoProtocolRequests { requests: usize },
}

impl Warning {
    /// Whether a part of the file could not be read, which `check --fail-on damage` fails on.
    pub fn is_damage(&self) -> bool {
        match self {
            Warning::InCompanion { warning, .. } => warning.is_damage(),
            other => matches!(other, Warning::DamagedLine { .. } | Warning::UnreadableRest { .. }),
        }
    }
}

/// Why a record of a trace was skipped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Damage {
    #[error("it ends too soon")]
    Truncated,
    #[error("it is not a JSON object")]
    NotAnObject,
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("it is over the limit of 128 MiB")]
    TooLarge,
    #[error("{}", without_position(.0))]
    Syntax(Arc<serde_json::Error>),
    #[error("its entry has no request")]
    NoRequest,
    #[error("it has no `direction`")]
    NoDirection,
}

/// Serde's line and column are those of one record without its white space, and would mislead.
fn without_position(error: &serde_json::Error) -> String {
    error.to_string().replace(&format!(" at line {} column {}", error.line(), error.column()), "")
}
