//! Facts that another tool's trace reports about its frames, and that the frames cannot express.

use serde::{Deserialize, Serialize};

use crate::engine::TraceGaps;
use crate::journal::{ExchangeId, LinkId};

/// The `protocol` of a peer that stands for a client's own tools.
pub const BUILT_IN: &str = "builtin";

/// How a request differs from one that was seen whole on the wire.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportedRequest {
    pub gaps: TraceGaps,
    pub is_read: bool,
}

/// The outcome of a request, where the answer itself is not there to show it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReportedOutcome {
    pub link: LinkId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<ExchangeId>,
    /// The request's id as JSON, or none for every request on the exchange.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub how: ReportedOutcomeKind,
    /// A clause for the "why" sentence. With `timed_out`, `quit` and `noted` it is a note.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportedOutcomeKind {
    Success,
    Failure,
    Unclear,
    /// The caller got an answer, and the trace does not hold it.
    Uncaptured,
    Lost,
    Refused,
    NotSent,
    TimedOut,
    Quit,
    Noted,
    /// The call goes on, and its caller no longer waits for it.
    Backgrounded,
    /// A guard says that the call ran once. If this is a retry, the guard did not send it.
    RanOnce,
    /// A guard did not send this request, because an equal one already ran.
    AlreadyRan,
    /// A guard says that the outcome is unknown. If this is a retry, the guard did not send it.
    StillUnknown,
}
