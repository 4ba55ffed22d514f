//! Whether a client saw the outcome of its call.
//!
//! Most clients send no keys, so this is what tells a retry from a write that is meant to happen again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::RECENT;
use crate::engine::call::client_request::{ClientRequest, GuardResponse};
use crate::engine::{Attempt, Call, FaultEffect, FaultSite, State, Task, Time};

/// Requests that are closer together than this are a batch, and not retries of each other.
pub const BATCH_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissedResult {
    /// The client cancelled, disconnected, or got an error that leaves doubt.
    Certainly,
    /// The client may have given up silently, as some do.
    Possibly,
}

/// What is known of whether a client saw a call's outcome. It does not change as time passes, so it can be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    Seen,
    Missed(MissedResult),
    /// The client waited from `since`, until it got the outcome. Another request from it in that time, and more than
    /// `patience` away from `since`, suggests that it has given up silently.
    Awaited {
        since: Time,
        until: Option<Time>,
        patience: Duration,
    },
}

const CERTAINLY_MISSED: Delivery = Delivery::Missed(MissedResult::Certainly);
const POSSIBLY_MISSED: Delivery = Delivery::Missed(MissedResult::Possibly);

impl Delivery {
    pub fn of(call: &Call) -> Delivery {
        let evidence = Evidence { call };
        evidence.by_traffic().or(evidence.by_fault()).or(evidence.by_ambiguous_cancellation())
    }

    /// Whether the client had missed the outcome when it sent a request that `arrived` at this time.
    pub fn missed_at(self, arrived: Time) -> Option<MissedResult> {
        match self {
            Delivery::Seen => None,
            Delivery::Missed(missed) => Some(missed),
            Delivery::Awaited { since, until, patience } => {
                // Of two requests that have waited in a guard, the later one may be matched first.
                let gap = arrived.since(since).max(since.since(arrived));
                (gap > patience && until.is_none_or(|until| arrived < until)).then_some(MissedResult::Possibly)
            }
        }
    }

    /// The same delivery, with its times on another clock.
    pub(super) fn map_times(self, convert: impl Fn(Time) -> Time) -> Delivery {
        match self {
            Delivery::Awaited { since, until, patience } => {
                Delivery::Awaited { since: convert(since), until: until.map(convert), patience }
            }
            timeless => timeless,
        }
    }

    /// Combines two pieces of evidence. A miss outweighs a wait, and of two misses the first one counts.
    fn or(self, other: Delivery) -> Delivery {
        match (self, other) {
            (Delivery::Missed(_), _) | (_, Delivery::Seen) => self,
            (Delivery::Awaited { until: None, .. }, Delivery::Awaited { .. }) => self,
            _ => other,
        }
    }
}

impl Call {
    /// Whether the client had missed this call's outcome at a time on the steady clock.
    pub fn missed_result(&self, at: Time) -> Option<MissedResult> {
        if self.is_present() { Delivery::of(self).missed_at(at) } else { None }
    }

    /// A guess that the client gave up silently counts only while the call is recent or open. Linking a much later
    /// request to it would report a duplicate where a guard would only have challenged.
    pub fn is_recently_missed(&self, now: Time) -> bool {
        match self.missed_result(now) {
            None => false,
            Some(MissedResult::Certainly) => true,
            Some(MissedResult::Possibly) => {
                self.attempts.last().and_then(|last| last.end()).is_none_or(|(ended, _)| now.since(ended) < RECENT)
            }
        }
    }
}

/// Whether a request was given the outcome that its call now has.
///
/// An error is not that outcome, once a verification or the operator has found that the write ran after all.
pub(in crate::engine) fn knows_outcome(call: &Call, request: &ClientRequest) -> bool {
    request.was_served() && request.response.is_some_and(|(at, _)| !is_contradicted(call, at))
}

/// Whether the call has been found to have run since an error that was given at this time.
fn is_contradicted(call: &Call, answered_at: Time) -> bool {
    let has_only_errors = !call.attempts.iter().any(Attempt::succeeded) && call.tasks().is_empty();
    has_only_errors && call.confirmed_at().is_some_and(|confirmed| confirmed > answered_at)
}

/// Reads a call for evidence of what its client saw.
struct Evidence<'a> {
    call: &'a Call,
}

impl Evidence<'_> {
    fn by_traffic(&self) -> Delivery {
        match self.call.client_requests().split_last() {
            Some((last, earlier)) => self.by_guarded_requests(last, earlier),
            None => self.by_observed_attempts(),
        }
    }

    fn by_guarded_requests(&self, last: &ClientRequest, earlier: &[ClientRequest]) -> Delivery {
        let call = self.call;
        // If any request got the outcome, or still can, the client may be asking for a second run.
        let may_know = call.client_requests().iter().any(|request| request.is_open() || knows_outcome(call, request));
        let missed = if may_know { POSSIBLY_MISSED } else { CERTAINLY_MISSED };

        if let Some(left_at) = last.left {
            // A client whose stream broke may have gone on to follow its task by other means.
            let Some(task) = call.sent_task().filter(|task| task.last_seen > Some(left_at)) else { return missed };
            let had_task_id =
                task.attempt.is_some() && task.named_at <= left_at && earlier.is_empty() && call.generation == 0;
            return if had_task_id && task.is_seen_settled() { Delivery::Seen } else { POSSIBLY_MISSED };
        }
        let Some((responded_at, response)) = last.response else {
            let is_retry =
                earlier.iter().any(|request| !request.is_earlier_round) || (earlier.is_empty() && call.generation > 0);
            return if is_retry { POSSIBLY_MISSED } else { self.awaited(last.received_at, None) };
        };
        if response == GuardResponse::Unknown {
            return missed;
        }
        if call.task().is_some() {
            let was_challenged = response == GuardResponse::AlreadyRan;
            return if was_challenged { Delivery::Seen } else { self.by_task(last.received_at) };
        }
        if call.state() == State::InDoubt || is_contradicted(call, responded_at) {
            return missed;
        }
        if self.is_slow(last.received_at, responded_at) {
            return POSSIBLY_MISSED;
        }
        self.awaited(last.received_at, Some(responded_at))
    }

    fn by_observed_attempts(&self) -> Delivery {
        let call = self.call;
        // The client knows nothing of an attempt that the operator made.
        let Some(last) = call.attempts.iter().rfind(|attempt| attempt.is_from_client).or(call.attempts.last()) else {
            return Delivery::Seen;
        };
        let round = call.extras.as_ref().and_then(|extras| extras.round);
        let sent_at = round.map_or(last.started.steady, |(at, _)| at.max(last.started.steady));
        let Some((ended_at, _)) = last.end() else {
            if last.is_in_background {
                return CERTAINLY_MISSED;
            }
            return if call.gaps.frames { Delivery::Seen } else { self.awaited(sent_at, None) };
        };
        if let Some(task) = call.tasks().last().filter(|task| task.last_update >= Some(last.started.steady)) {
            if task.is_dropped {
                return CERTAINLY_MISSED;
            }
            if task.is_seen {
                return self.by_task(sent_at);
            }
        }
        let is_left_in_doubt = last.leaves_doubt() || (last.never_ran() && call.state() == State::InDoubt);
        if last.abandoned.is_some() || is_left_in_doubt || is_contradicted(call, ended_at) {
            return CERTAINLY_MISSED;
        }
        if self.is_slow(sent_at, ended_at) { POSSIBLY_MISSED } else { Delivery::Seen }
    }

    /// Covers the cases in which only an injected fault shows that the client lacks the outcome.
    fn by_fault(&self) -> Delivery {
        let call = self.call;
        let latest = match (call.client_requests().len(), call.attempts.len()) {
            (0, 0) => return Delivery::Seen,
            (0, attempts) => FaultSite::Attempt(attempts - 1),
            (requests, _) => FaultSite::Visit(requests - 1),
        };
        let Some(fault) = call.faults().iter().rfind(|fault| fault.target == latest) else { return Delivery::Seen };
        // A round of input that went out since the fault has an answer of its own.
        let answered_at = fault.attempt().and_then(|attempt| call.attempts.get(attempt)?.answered_at());
        if fault.withheld.is_some_and(|withheld| answered_at > Some(withheld)) {
            return Delivery::Seen;
        }
        if let Some(released) = fault.released {
            return if self.is_slow(fault.at, released) { POSSIBLY_MISSED } else { Delivery::Seen };
        }
        if fault.effect == FaultEffect::Delay {
            return self.awaited(fault.at, None);
        }
        // An earlier request may still get the outcome.
        let waiting = call.client_requests().iter().filter(|request| request.left.is_none()).count();
        if waiting > 1 { POSSIBLY_MISSED } else { CERTAINLY_MISSED }
    }

    /// Covers a cancellation that came after the answer, or that may be another client's.
    fn by_ambiguous_cancellation(&self) -> Delivery {
        let cancelled_at = self.call.extras.as_ref().and_then(|extras| extras.may_have_left);
        if cancelled_at >= Some(self.call.last_requested_at()) { POSSIBLY_MISSED } else { Delivery::Seen }
    }

    /// Covers a task that has lost a reply, and a tool call's task that is still open or that has ended while only the
    /// operator was following it.
    ///
    /// A client library may poll such a task without its caller seeing that, and then give up silently.
    fn by_task(&self, requested_at: Time) -> Delivery {
        let call = self.call;
        // The client has seen the task fail, but cannot know whether its work took effect.
        if call.task().is_some_and(|task| task.has_lost_reply) {
            return POSSIBLY_MISSED;
        }
        let operator_run = call.engine_run.as_ref().filter(|run| !run.goal.may_send() && !call.is_send());
        let is_seen_only_by_operator =
            |task: &Task| operator_run.is_some_and(|run| task.since >= run.started) && !task.is_seen_settled();
        let is_unseen = call.deferred_task().is_some_and(|task| task.phase.is_open())
            || call.tasks().last().is_some_and(is_seen_only_by_operator);
        if is_unseen {
            Delivery::Awaited { since: requested_at, until: None, patience: BATCH_GAP }
        } else {
            Delivery::Seen
        }
    }

    /// The delivery of an outcome that the client waited for, as far as the traffic shows.
    fn awaited(&self, since: Time, until: Option<Time>) -> Delivery {
        let rules = &self.call.rules;
        let patience = if rules.client_cancels { rules.client_moves_on_after } else { Some(BATCH_GAP) };
        patience.map_or(Delivery::Seen, |patience| Delivery::Awaited { since, until, patience })
    }

    fn is_slow(&self, requested_at: Time, answered_at: Time) -> bool {
        // A script that has nothing more to send waits for as long as the answer takes.
        let limit = self.call.rules.silent_timeout(self.call.kind()).filter(|_| !self.call.is_piped());
        limit.is_some_and(|limit| answered_at.since(requested_at) > limit)
    }
}
