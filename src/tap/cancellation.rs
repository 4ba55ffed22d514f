//! Distinguishes a client's timeout from its user's abort.
//!
//! An abort has to reach the server, so that the work stops. A timeout is held back, so that the
//! answer is there when the client retries.

use std::time::Duration;

use crate::config::{OnCancel, ToolRules};

/// What a cancellation's reason says of its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    Timeout,
    User,
    /// There is none, or the client gives the same one for a timeout and for an abort.
    Unstated,
    Other,
}

/// Parts of reasons, in lower case and without separators. The first that is found counts.
const REASONS: [(&str, Reason); 7] = [
    // The TypeScript SDK, Claude Code, Gemini CLI, opencode and the Python SDK.
    ("timedout", Reason::Timeout),
    ("timeout", Reason::Timeout),
    // Go's `context deadline exceeded`.
    ("deadline", Reason::Timeout),
    // Claude Code's `AbortError: user-cancel`.
    ("user", Reason::User),
    // Codex, for both causes.
    ("cancelledbycaller", Reason::Unstated),
    // The Python SDK, for an abort and for a timeout that the application sets.
    ("callercancelled", Reason::Unstated),
    // JavaScript's default for an `AbortSignal`, whoever fires it.
    ("operationwasaborted", Reason::Unstated),
];

/// The default timeouts of common clients.
const COMMON_TIMEOUTS_SECS: [u64; 6] = [5, 30, 60, 120, 300, 600];
/// How far from a timeout its cancellation may arrive.
const TOLERANCE: Duration = Duration::from_millis(250);

/// What is to happen to a call whose client has stopped waiting for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// The server is told to stop.
    Abort,
    /// The call continues, so that a retry can get its answer.
    KeepRunning,
}

/// How the cancellation of one request is judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct CancelPolicy {
    on_cancel: OnCancel,
    /// The client's timeout, if the user has stated it.
    client_timeout: Option<Duration>,
}

impl CancelPolicy {
    pub fn of(rules: &ToolRules) -> CancelPolicy {
        CancelPolicy { on_cancel: rules.on_cancel, client_timeout: rules.stated_client_timeout }
    }

    /// Whether to forward a cancellation that came after the client had `waited` this long.
    pub fn is_abort(self, reason: &str, waited: Duration) -> bool {
        match self.on_cancel {
            OnCancel::Forward => true,
            OnCancel::Keep => false,
            OnCancel::Auto => !self.is_timeout(classify(reason), waited),
        }
    }

    fn is_timeout(self, reason: Reason, waited: Duration) -> bool {
        match (reason, self.client_timeout) {
            (Reason::Timeout, _) => true,
            (Reason::User, _) | (Reason::Other, None) => false,
            // Users set `client_timeout` a little under the real timeout, as in 25 s for 30 s.
            (Reason::Unstated | Reason::Other, Some(stated)) => {
                (stated - TOLERANCE.min(stated / 4)..=stated + stated / 4 + TOLERANCE).contains(&waited)
            }
            (Reason::Unstated, None) => {
                COMMON_TIMEOUTS_SECS.iter().any(|secs| waited.abs_diff(Duration::from_secs(*secs)) <= TOLERANCE)
            }
        }
    }
}

fn classify(reason: &str) -> Reason {
    let reason = reason.to_lowercase().replace(['-', '_', ' '], "");
    if reason.is_empty() {
        return Reason::Unstated;
    }
    REASONS.iter().find(|(part, _)| reason.contains(part)).map_or(Reason::Other, |(_, kind)| *kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_timeout_is_held_back() {
        const CODEX: &str = "MCP request cancelled by caller";
        // The reason, when it came, the stated timeout, and whether it is forwarded.
        let cases = [
            ("SdkError: Request timed out", 10, None, false),
            ("timed out after 2s", 2_000, Some(60_000), false),
            ("context deadline exceeded", 700, None, false),
            ("", 10, None, true),
            ("", 4_700, None, true),
            ("", 4_800, None, false),
            ("", 60_200, None, false),
            ("", 55_000, None, true),
            (CODEX, 300_010, None, false),
            (CODEX, 200_000, None, true),
            ("caller cancelled", 5_010, None, false),
            ("AbortError: The operation was aborted.", 3_000, None, true),
            ("AbortError: user-cancel", 60_000, Some(60_000), true),
            ("shutting down", 5_000, None, true),
            ("shutting down", 7_000, Some(7_000), false),
            ("", 30_010, Some(25_000), false),
            ("", 5_000, Some(25_000), true),
            ("", 60_000, Some(25_000), true),
            ("", 100, Some(300), true),
        ];
        for (reason, waited_ms, stated_ms, is_abort) in cases {
            let policy =
                CancelPolicy { on_cancel: OnCancel::Auto, client_timeout: stated_ms.map(Duration::from_millis) };
            assert_eq!(policy.is_abort(reason, Duration::from_millis(waited_ms)), is_abort, "{reason} at {waited_ms}");
        }
    }
}
