//! What a client's cancellation shows: whether it is a timeout, and whether the client has missed an answer.

use std::time::Duration;

use crate::config::clients::ClientProfile;
use crate::engine::Rules;
use crate::engine::retry::MissedResult;

/// What a cancellation's reason says of its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CancelReason {
    Timeout,
    User,
    /// There is none, or the client gives the same one for a timeout and for an abort.
    Unstated,
    Other,
}

/// Parts of reasons, in lower case and without separators. The first that is found counts.
const REASONS: [(&str, CancelReason); 7] = [
    // The TypeScript SDK, Claude Code, Gemini CLI, opencode and the Python SDK.
    ("timedout", CancelReason::Timeout),
    ("timeout", CancelReason::Timeout),
    // Go's `context deadline exceeded`.
    ("deadline", CancelReason::Timeout),
    // Claude Code's `AbortError: user-cancel`.
    ("user", CancelReason::User),
    // Codex, for both causes.
    ("cancelledbycaller", CancelReason::Unstated),
    // The Python SDK, for an abort and for a timeout that the application sets.
    ("callercancelled", CancelReason::Unstated),
    // JavaScript's default for an `AbortSignal`, whoever fires it.
    ("operationwasaborted", CancelReason::Unstated),
];

/// The default timeouts of common clients.
const COMMON_TIMEOUTS_SECS: [u64; 6] = [5, 30, 60, 120, 300, 600];
/// How far from a timeout its cancellation may arrive.
const TOLERANCE: Duration = Duration::from_millis(250);
/// How much sooner than a known timeout its cancellation may arrive. The client's timer starts before it sends.
const EARLY_TOLERANCE: Duration = Duration::from_millis(400);
/// How long after an answer a cancellation may have been sent before the client had read that answer.
pub const CROSSING_TIME: Duration = Duration::from_secs(5);

impl CancelReason {
    pub fn of(reason: &str) -> CancelReason {
        if reason.trim().is_empty() {
            return CancelReason::Unstated;
        }
        find(reason).map_or(CancelReason::Other, |(_, kind)| kind)
    }

    /// The part of a reason that classifies it, which is all that a verdict needs of its text.
    pub fn keyword(reason: &str) -> Option<&'static str> {
        find(reason).map(|(part, _)| part)
    }
}

fn find(reason: &str) -> Option<(&'static str, CancelReason)> {
    let reason = reason.to_lowercase().replace(['-', '_', ' '], "");
    REASONS.into_iter().find(|(part, _)| reason.contains(part))
}

/// What is known of when and why one client cancels.
#[derive(Clone, Copy, Debug, Default)]
pub struct CancelHabits {
    /// The timeout that the user or `wrap` has stated.
    pub stated_timeout: Option<Duration>,
    pub profile_timeout: Option<Duration>,
    pub cancels_after_answer: bool,
}

impl CancelHabits {
    /// The habits of the client that made a call with these rules.
    pub fn of(rules: &Rules) -> CancelHabits {
        CancelHabits {
            stated_timeout: rules.client_timeout,
            profile_timeout: rules.profile_timeout,
            cancels_after_answer: ClientProfile::of(rules).cancels_after_answer,
        }
    }

    /// Whether a cancellation is taken for a timeout, when the client has `waited` this long.
    pub fn is_timeout(self, reason: CancelReason, waited: Duration) -> bool {
        let is_common = |secs: &u64| waited.abs_diff(Duration::from_secs(*secs)) <= TOLERANCE;
        let must_guess = reason == CancelReason::Unstated && self.stated_timeout.or(self.profile_timeout).is_none();
        self.is_known_timeout(reason, waited) || (must_guess && COMMON_TIMEOUTS_SECS.iter().any(is_common))
    }

    /// Whether the client missed an answer that it then cancelled, `since_answer` later.
    ///
    /// A timeout that is only guessed is not enough for certainty. A tool may take five seconds every time, and an
    /// unknown client may cancel after every answer.
    pub fn after_answer(self, reason: CancelReason, waited: Duration, since_answer: Duration) -> Option<MissedResult> {
        if self.cancels_after_answer && reason != CancelReason::Timeout {
            return None;
        }
        let has_crossed = since_answer < CROSSING_TIME && self.is_known_timeout(reason, waited);
        Some(if has_crossed { MissedResult::Certainly } else { MissedResult::Possibly })
    }

    fn is_known_timeout(self, reason: CancelReason, waited: Duration) -> bool {
        let is_near = |timeout: Duration, slack: Duration| {
            (timeout - EARLY_TOLERANCE.min(timeout / 4)..=timeout + slack + TOLERANCE).contains(&waited)
        };
        match (reason, self.stated_timeout) {
            (CancelReason::Timeout, _) => true,
            (CancelReason::User, _) => false,
            // Users set `client_timeout` a little under the real timeout, as in 25 s for 30 s.
            (CancelReason::Unstated | CancelReason::Other, Some(stated)) => is_near(stated, stated / 4),
            (CancelReason::Unstated | CancelReason::Other, None) => {
                self.profile_timeout.is_some_and(|timeout| is_near(timeout, Duration::ZERO))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::clients::ClientTransport;

    const CODEX: &str = "MCP request cancelled by caller";
    const ABORTED: &str = "AbortError: The operation was aborted.";

    fn habits(client: &str, stated_ms: Option<u64>) -> CancelHabits {
        let mut rules = Rules { client_timeout: stated_ms.map(Duration::from_millis), ..Rules::default() };
        ClientProfile::apply(client, ClientTransport::Stdio, &mut rules);
        CancelHabits::of(&rules)
    }

    #[test]
    fn a_timeout_is_told_by_its_reason_or_its_time() {
        // The client, the reason, when it came, the stated timeout, and whether it is a timeout.
        let cases = [
            ("mcp", "SdkError: Request timed out", 10, None, true),
            ("mcp", "timed out after 2s", 2_000, Some(60_000), true),
            ("mcp", "context deadline exceeded", 700, None, true),
            ("mcp", "", 10, None, false),
            ("mcp", "", 4_700, None, false),
            ("mcp", "", 4_800, None, true),
            ("mcp", "", 60_200, None, true),
            ("mcp", "", 55_000, None, false),
            ("mcp", CODEX, 300_010, None, true),
            ("mcp", CODEX, 200_000, None, false),
            ("mcp", "caller cancelled", 5_010, None, true),
            ("mcp", ABORTED, 3_000, None, false),
            ("mcp", "AbortError: user-cancel", 60_000, Some(60_000), false),
            ("mcp", "shutting down", 5_000, None, false),
            ("mcp", "shutting down", 7_000, Some(7_000), true),
            ("mcp", "", 30_010, Some(25_000), true),
            ("mcp", "", 5_000, Some(25_000), false),
            ("mcp", "", 60_000, Some(25_000), false),
            ("mcp", "", 100, Some(300), false),
            ("codex-mcp-client", CODEX, 299_900, None, true),
            ("codex-mcp-client", CODEX, 5_000, None, false),
            ("codex-mcp-client", CODEX, 2_900, Some(3_000), true),
            ("claude-ai", "", 240_000, None, true),
        ];
        for (client, reason, waited_ms, stated_ms, is_timeout) in cases {
            let found =
                habits(client, stated_ms).is_timeout(CancelReason::of(reason), Duration::from_millis(waited_ms));
            assert_eq!(found, is_timeout, "{client}: {reason} at {waited_ms}");
        }
    }

    #[test]
    fn only_a_known_timeout_that_crosses_the_answer_is_a_certain_miss() {
        use MissedResult::{Certainly, Possibly};
        // The client, the reason, when it came, how long after the answer that was, and what it shows.
        let cases = [
            ("mcp", "Request timed out", 900, 30, Some(Certainly)),
            ("mcp", "Request timed out", 60_000, 50_000, Some(Possibly)),
            ("mcp", "AbortError: user-cancel", 900, 30, Some(Possibly)),
            ("mcp", ABORTED, 5_030, 30, Some(Possibly)),
            ("codex-mcp-client", CODEX, 300_000, 30, Some(Certainly)),
            ("opencode", ABORTED, 900, 30, None),
            ("opencode", ABORTED, 60_000, 30, None),
            ("opencode", "Request timed out", 60_000, 30, Some(Certainly)),
        ];
        for (client, reason, waited_ms, since_ms, missed) in cases {
            let [waited, since] = [waited_ms, since_ms].map(Duration::from_millis);
            let found = habits(client, None).after_answer(CancelReason::of(reason), waited, since);
            assert_eq!(found, missed, "{client}: {reason} at {waited_ms}");
        }
    }
}
