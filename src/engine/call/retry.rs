//! Tells a client's retry from a new call.
//!
//! Most clients send no keys, so an equal request is a retry only if the client never saw the earlier outcome.
//! Anything else is a new call: swallowing an intended write is as bad as doubling one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client_request::{ClientRequest, GuardResponse};
use crate::engine::{Call, ContractSource, FaultEffect, FaultSite, Key, KeyOrigin, State, Task, Time};

/// An equal request that comes sooner than this was sent in parallel, and is not a retry.
const MIN_RETRY_GAP: Duration = Duration::from_secs(1);
/// How long an outcome may be presented as the response to a retry.
const RESULT_REUSE_WINDOW: Duration = Duration::from_secs(600);

/// How the client missed a call's outcome, which is what makes an equal request a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissedResult {
    /// The client cancelled, disconnected, or got an error that leaves doubt.
    Left,
    /// The client may have given up silently, as some do.
    MayHaveLeft,
}

impl Call {
    /// Why an equal request that came `now` would be a retry of this call, or `None` if it would be a new call.
    ///
    /// `now` may be in the past, for a request that has waited in the guard.
    pub fn missed_result(&self, now: Time) -> Option<MissedResult> {
        if !self.is_present() {
            return None;
        }
        let check = RetryCheck { call: self, now };
        check.by_traffic().or_else(|| check.by_fault()).or_else(|| check.by_ambiguous_cancellation())
    }

    /// Whether a request with this key could be a retry. Two different keys from the client mean two calls.
    pub fn matches_key(&self, key: Option<&Key>) -> bool {
        key.is_none() || self.key_origin == KeyOrigin::Derived || self.key.as_ref() == key
    }

    /// When the client last requested the call.
    pub fn last_requested_at(&self) -> Time {
        let last_attempt = self.attempts.last().map(|attempt| attempt.started.steady);
        self.client_requests().last().map(|request| request.matched_at).or(last_attempt).unwrap_or(self.opened.steady)
    }

    /// Whether the outcome could be presented as the response to a retry now, if no other write came in between.
    pub fn can_reuse_result(&self, now: Time) -> bool {
        // Once a request may have been meant as a new call, so may every retry of that request.
        let is_one_intent = self
            .client_requests()
            .iter()
            .all(|request| request.can_reuse_result || !may_have_run_before(self, request));
        self.missed_result(now) == Some(MissedResult::Left)
            && now.since(self.last_requested_at()) < RESULT_REUSE_WINDOW
            && is_one_intent
    }

    /// Whether the client's latest request got a definite response.
    ///
    /// A late event can put such a call back in doubt, but a retry more likely belongs to an equal call that got none.
    pub fn is_answered(&self) -> bool {
        let last = self.client_requests().last().filter(|request| request.left.is_none());
        last.and_then(|request| request.response).is_some_and(|(_, response)| response != GuardResponse::Unknown)
    }

    /// When the client was last told that this call, or an equal one, had already run.
    pub fn last_already_ran_at(&self) -> Option<Time> {
        let served = self.client_requests().iter().filter(|request| request.was_served());
        let mut responses = served.filter_map(|request| request.response);
        responses.rfind(|(_, response)| *response == GuardResponse::AlreadyRan).map(|(at, _)| at)
    }

    /// The retries that the guard answered without sending anything.
    pub fn absorbed_retries(&self) -> impl Iterator<Item = &ClientRequest> {
        let is_absorbed = |(index, request): &(usize, &ClientRequest)| {
            let is_retry = *index > 0 || request.attempts_at_start > 0;
            let attempts_at_end = request.attempts_at_end.unwrap_or(self.attempts.len());
            is_retry && (!request.started_run || attempts_at_end == request.attempts_at_start)
        };
        self.client_requests().iter().enumerate().filter(is_absorbed).map(|(_, request)| request)
    }

    /// The number of attempts, including the retries that the guard absorbed.
    pub fn tries(&self) -> usize {
        self.attempts.len() + self.absorbed_retries().count()
    }

    /// How long a doubt blocks equal requests, or `None` if it blocks them for good.
    ///
    /// The block expires only for a tool with no declared contract and no verify rule, which may well be a read.
    pub fn block_duration(&self) -> Option<Duration> {
        let has_verify_rule = self.rules.verify.is_some() && !self.rules.finds_tasks();
        if has_verify_rule || self.contract().1 == ContractSource::Declared { None } else { self.rules.block_for }
    }

    pub fn has_block_expired(&self, now: Time) -> bool {
        let (Some(attempt), Some(block)) = (self.possibly_run().next_back(), self.block_duration()) else {
            return false;
        };
        let since = attempt.end().map_or(attempt.last_activity, |(at, _)| at.max(attempt.last_activity));
        now.since(since) >= block
    }

    /// The index of an attempt that nobody has cancelled and that can still be answered.
    pub fn open_attempt(&self) -> Option<usize> {
        self.attempts.iter().rposition(|attempt| attempt.outcome.is_none() && attempt.closed_at.is_none())
    }
}

/// Whether an attempt from before this request may have run.
pub(in crate::engine) fn may_have_run_before(call: &Call, request: &ClientRequest) -> bool {
    (0..request.attempts_at_start).any(|attempt| call.not_run_evidence(attempt).is_none())
}

/// Looks for evidence that the client has missed a call's outcome, when an equal request comes at `now`.
struct RetryCheck<'a> {
    call: &'a Call,
    now: Time,
}

impl RetryCheck<'_> {
    fn by_traffic(&self) -> Option<MissedResult> {
        match self.call.client_requests().split_last() {
            Some((last, earlier)) => self.by_guarded_requests(last, earlier),
            None => self.by_observed_attempts(),
        }
    }

    fn by_guarded_requests(&self, last: &ClientRequest, earlier: &[ClientRequest]) -> Option<MissedResult> {
        let call = self.call;
        // If any request got the outcome, or still can, the client may be asking for a second run.
        let may_know = call.client_requests().iter().any(|request| request.is_open() || request.was_served());
        let left = Some(if may_know { MissedResult::MayHaveLeft } else { MissedResult::Left });

        if let Some(left_at) = last.left {
            // A client whose stream broke may have gone on to follow its task by other means.
            let Some(task) = call.sent_task().filter(|task| task.last_seen > Some(left_at)) else { return left };
            let had_task_id =
                task.attempt.is_some() && task.named_at <= left_at && earlier.is_empty() && call.generation == 0;
            return may_have_left(!(had_task_id && task.is_seen_settled()));
        }
        let Some((responded_at, response)) = last.response else {
            let has_earlier_request = earlier.iter().any(|request| !request.is_earlier_round);
            return may_have_left(has_earlier_request || self.is_past_retry_gap(last.received_at));
        };
        if response == GuardResponse::Unknown {
            return left;
        }
        if call.task().is_some() {
            return may_have_left(response != GuardResponse::AlreadyRan && self.lacks_task_outcome(last.received_at));
        }
        if call.state() == State::InDoubt {
            return left;
        }
        let came_before_response = self.now < responded_at && self.is_past_retry_gap(last.received_at);
        may_have_left(self.exceeds_client_timeout(last.received_at, responded_at) || came_before_response)
    }

    fn by_observed_attempts(&self) -> Option<MissedResult> {
        let call = self.call;
        // The client knows nothing of an attempt that the operator made.
        let last = call.attempts.iter().rfind(|attempt| attempt.is_from_client).or(call.attempts.last())?;
        let round = call.extras.as_ref().and_then(|extras| extras.round);
        let sent_at = round.map_or(last.started.steady, |(at, _)| at.max(last.started.steady));
        let Some((ended_at, _)) = last.end() else {
            return may_have_left(self.is_past_retry_gap(sent_at) && !call.gaps.frames);
        };
        if let Some(task) = call.tasks().last().filter(|task| task.last_update >= Some(last.started.steady)) {
            if task.is_dropped {
                return Some(MissedResult::Left);
            }
            if task.is_seen {
                return may_have_left(self.lacks_task_outcome(sent_at));
            }
        }
        if last.abandoned.is_some() || last.leaves_doubt() || (last.never_ran() && call.state() == State::InDoubt) {
            return Some(MissedResult::Left);
        }
        may_have_left(self.exceeds_client_timeout(sent_at, ended_at))
    }

    /// Covers the cases in which only an injected fault shows that the client lacks the outcome.
    fn by_fault(&self) -> Option<MissedResult> {
        let call = self.call;
        let latest = match call.client_requests().len() {
            0 => FaultSite::Attempt(call.attempts.len().checked_sub(1)?),
            requests => FaultSite::Visit(requests - 1),
        };
        let fault = call.faults().iter().rfind(|fault| fault.target == latest)?;
        // A round of input that went out since the fault has an answer of its own.
        let answered_at = fault.attempt().and_then(|attempt| call.attempts.get(attempt)?.answered_at());
        if fault.withheld.is_some_and(|withheld| answered_at > Some(withheld)) {
            return None;
        }
        if let Some(released) = fault.released {
            return may_have_left(self.exceeds_client_timeout(fault.at, released));
        }
        if fault.effect == FaultEffect::Delay {
            return may_have_left(self.now.since(fault.at) > MIN_RETRY_GAP);
        }
        // An earlier request may still get the outcome.
        let waiting = call.client_requests().iter().filter(|request| request.left.is_none()).count();
        Some(if waiting > 1 { MissedResult::MayHaveLeft } else { MissedResult::Left })
    }

    /// Covers a cancellation that may be this client's, or that of another client that uses the same ids.
    fn by_ambiguous_cancellation(&self) -> Option<MissedResult> {
        let cancelled_at = self.call.extras.as_ref().and_then(|extras| extras.may_have_left);
        may_have_left(cancelled_at >= Some(self.call.last_requested_at()))
    }

    fn exceeds_client_timeout(&self, from: Time, to: Time) -> bool {
        self.call.rules.client_timeout.is_some_and(|limit| to.since(from) > limit)
    }

    fn is_past_retry_gap(&self, requested_at: Time) -> bool {
        // Of two requests that have waited in the guard, the later one may be matched first.
        self.now.since(requested_at).max(requested_at.since(self.now)) > MIN_RETRY_GAP
    }

    /// Whether a tool call's task is still open, or has ended while only the operator was following it.
    ///
    /// A client library may poll such a task without its caller seeing that, and then give up silently.
    fn lacks_task_outcome(&self, requested_at: Time) -> bool {
        let call = self.call;
        let operator_run = call.engine_run.as_ref().filter(|run| !run.goal.may_send() && !call.is_send());
        let is_seen_only_by_operator =
            |task: &Task| operator_run.is_some_and(|run| task.since >= run.started) && !task.is_seen_settled();
        let is_unseen = call.deferred_task().is_some_and(|task| task.phase.is_open())
            || call.tasks().last().is_some_and(is_seen_only_by_operator);
        is_unseen && self.is_past_retry_gap(requested_at)
    }
}

fn may_have_left(condition: bool) -> Option<MissedResult> {
    condition.then_some(MissedResult::MayHaveLeft)
}
