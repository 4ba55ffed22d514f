//! A challenge that a client has been given, and the one request that it clears.

use std::time::Duration;

use super::{History, Match, PriorCall, Reason, Request, Status};
use crate::engine::{Acceptance, CallId, CallKind, Caller, Digest, Relation, Rules, Time};

/// How long a challenge can clear a request.
pub const CHALLENGE_LIFETIME: Duration = Duration::from_secs(600);
/// How long a challenge is held back, so that an equal request that was sent alongside cannot pass as its answer.
pub const BATCH_WINDOW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChallengeId(pub i64);

#[derive(Clone, Debug, PartialEq)]
pub struct Challenge {
    pub id: ChallengeId,
    pub caller: Caller,
    /// The earlier calls that the client was challenged about.
    pub about: Vec<CallId>,
    /// When the client was given it.
    pub at: Time,
    /// The session that gave it, until it is known to have been written to the client. It clears nothing in any other
    /// session until then, because its process may have ended first.
    pub undelivered_in: Option<Box<str>>,
}

/// Whether a client that has `waited` this long is still there to read a challenge. A later one clears nothing.
pub fn is_challenge_in_time(rules: &Rules, kind: CallKind, waited: Duration) -> bool {
    rules.silent_timeout(kind).is_none_or(|limit| waited <= limit.max(2 * BATCH_WINDOW))
}

/// Whether a request's challenge is looked up and kept without the request's plumbing.
///
/// A request that equals an earlier call has made nothing up, and another request's challenge must not clear it.
pub fn challenge_ignores_plumbing(fingerprints: &[Digest], calls: &[PriorCall]) -> bool {
    !calls.is_empty() && !calls.iter().any(|call| call.is_equal_to(fingerprints))
}

/// The challenge that lets a request past all of its `matches`, if there is one.
pub(super) fn clearing(request: &Request<'_>, history: &History<'_>, matches: &[Match]) -> Option<ChallengeId> {
    let earlier = |found: &Match| &history.calls[found.position];
    // Any challenge of this request confirms a repeat, whichever equal call came last.
    let is_about_all = |challenge: &&Challenge| {
        let is_covered =
            |found: &Match| found.reason == Reason::UnconfirmedRepeat || challenge.about.contains(&earlier(found).id);
        matches.iter().all(is_covered)
    };
    let was_seen = |challenge: &&Challenge| {
        (challenge.at..=challenge.at + CHALLENGE_LIFETIME).contains(&request.arrived)
            && challenge.undelivered_in.as_deref().is_none_or(|session| session == request.session)
    };
    let mut usable = history.challenges.iter().filter(was_seen).filter(is_about_all);
    let Some(caller) = request.caller else { return usable.next().map(|challenge| challenge.id) };

    // The request goes out with its own credential, so the server is the judge of what that claims. But a forged
    // claim to be an earlier call's caller must not clear the real caller's retry.
    let is_unproven = |found: &Match| found.relation == Relation::Unknown && earlier(found).callers.overlaps(caller);
    let acceptance = if matches.iter().any(is_unproven) { Acceptance::Unproven } else { Acceptance::Accepted };
    let own = usable.clone().find(|challenge| challenge.caller.relation(caller, acceptance) == Relation::Same);
    // A client with an unrecognised header that changes on every request is never the same caller twice. Where there
    // is no doubt to protect, it passes after two challenges.
    let has_doubt = matches.iter().any(|found| matches!(earlier(found).status, Status::InDoubt | Status::Open));
    let with_same_credential = usable.filter(|challenge| challenge.caller.credential == caller.credential).nth(1);
    own.or(if has_doubt { None } else { with_same_credential }).map(|challenge| challenge.id)
}
