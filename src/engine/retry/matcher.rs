//! Judges a request against each earlier call, and combines the results.

use std::cmp::Reverse;

use super::table::Comparison;
use super::{
    Challenge, Decision, Likeness, Match, Origin, PriorCall, Reason, Request, Response, Status, Step, ToolClass,
    challenge,
};
use crate::engine::call::client_request::{OnDoubt, RetryTerms};
use crate::engine::{Acceptance, CallId, Relation, Time};

/// What is known of the past, for one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct History<'a> {
    /// The latest copy of each earlier call to the same tool that could match it. Others do no harm.
    pub calls: &'a [PriorCall],
    /// The unused challenges of requests that equal it.
    pub challenges: &'a [Challenge],
    /// When a write to the same peer that does not equal it was last asked for.
    pub last_other_write: Option<Time>,
    /// The calls that have been verified for it, or that cannot be.
    pub verified: &'a [CallId],
    /// The server has been asked whether it accepts the request's credential.
    pub is_caller_probed: bool,
}

pub fn decide(request: &Request<'_>, history: &History<'_>) -> Decision {
    let matches: Vec<Match> = (0..history.calls.len())
        .filter_map(|position| Comparison::new(request, history, position))
        .map(|comparison| comparison.judge())
        .collect();
    // A retry more likely belongs to a call that got no answer, and of several such calls to the oldest.
    let Some(mut decisive) = matches.iter().copied().max_by_key(|found| {
        let earlier = &history.calls[found.position];
        (found.response, found.retry.is_some(), found.first.is_some(), !earlier.is_answered, Reverse(earlier.opened))
    }) else {
        return Decision::default();
    };

    let challenges: Vec<Match> =
        matches.iter().copied().filter(|found| found.response == Response::Challenge).collect();
    let may_clear = decisive.response <= Response::Challenge;
    let clears = if may_clear { challenge::clearing(request, history, &challenges) } else { None };
    if clears.is_some() && decisive.response == Response::Challenge {
        decisive = confirmed(&challenges, history).unwrap_or(decisive);
        return Decision { decisive: Some(decisive), challenged: Vec::new(), clears };
    }
    if would_skip_later_call(&decisive, &matches, history) {
        decisive = Comparison::new(request, history, decisive.position).map_or(decisive, |again| again.apart().judge());
    }
    if let Some(unproven) = matches.iter().find(|found| found.first == Some(Step::ProveCaller)) {
        decisive = *unproven;
    }
    let challenged = challenges.iter().chain([&decisive]).map(|found| history.calls[found.position].id).collect();
    Decision { decisive: Some(decisive), challenged, clears }
}

/// Whether joining a call could get a retry past a later call for the same write: a reworded one, or one that ran.
///
/// A call that has no outcome yet is sent again for its retry, once that is safe as far as the call itself goes.
fn would_skip_later_call(decisive: &Match, matches: &[Match], history: &History<'_>) -> bool {
    let retried = &history.calls[decisive.position];
    let is_later_call = |found: &Match| {
        let other = &history.calls[found.position];
        let has_run_instead = other.status == Status::Succeeded && retried.status == Status::InDoubt;
        found.response != Response::Pass
            && (found.likeness != Likeness::Equal || has_run_instead)
            && other.last_requested > retried.opened
    };
    decisive.retry.is_some()
        && decisive.reason != Reason::SameKey
        && matches!(retried.status, Status::InDoubt | Status::Open)
        && matches.iter().any(is_later_call)
}

/// The pass of a request that was challenged. If it repeats a call in doubt, it is sent as that call's next attempt.
fn confirmed(challenges: &[Match], history: &History<'_>) -> Option<Match> {
    let repeats_doubt = |found: &&Match| {
        let earlier = &history.calls[found.position];
        found.retry.is_some() && earlier.status == Status::InDoubt && !earlier.is_in_flight
    };
    let resent = challenges.iter().find(repeats_doubt);
    let retry = resent.map(|_| RetryTerms { on_doubt: OnDoubt::Resend, ..RetryTerms::default() });
    let found = resent.or(challenges.first())?;
    Some(Match { response: Response::Pass, reason: Reason::Confirmed, first: None, retry, ..*found })
}

/// The call that keeps a `retried` one from being sent again: an equal write that the operator has made since, as a
/// replay is, and that the client has not been told of.
pub fn made_by_hand<'a>(request: &Request<'_>, retried: &PriorCall, calls: &'a [PriorCall]) -> Option<&'a PriorCall> {
    if request.policy.class == ToolClass::Harmless {
        return None;
    }
    let since = retried.last_told.unwrap_or(retried.opened);
    calls.iter().find(|other| {
        let is_equal = other.is_equal_to(request.fingerprints) || other.is_equal_to(&retried.fingerprints);
        let relation = request.caller.map(|caller| other.callers.relation(caller, Acceptance::Accepted));
        other.origin == Origin::Operator
            && is_equal
            && other.opened > since
            && other.status != Status::NotRun
            && relation != Some(Relation::Different)
            && !(other.status == Status::InDoubt && super::table::has_block_lapsed(request, other))
    })
}
