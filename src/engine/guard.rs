//! Decides what a client's request for a guarded call gets, whether it is the first request or a retry.
//!
//! The guard sends nothing itself. A driver records each request, and calls [`next`] until that says how to respond.
//! Whether anything is sent is left to the engine.

use std::time::Duration;

pub use super::call::client_request::{ClientRequest, GuardResponse, OnDoubt, RetryTerms};
use super::retry::delivery::knows_outcome;
use super::{AbandonReason, Attempt, Call, ChunkRef, Goal, Rules, State, StopReason, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardCommand {
    /// Ask again at this time, or as soon as an event arrives.
    Wait {
        until: Option<Time>,
    },
    StartRun(Goal),
    /// Ask the peer to cancel an attempt that was kept alive for this retry, and has not been answered.
    Cancel {
        attempt: usize,
        why: AbandonReason,
    },
    Respond(GuardResponse),
}

/// How long a request may wait for an attempt that is already in flight.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
    /// How long a retry waits for another request's attempt. That attempt goes on afterwards.
    pub retry_wait: Option<Duration>,
}

impl Timeouts {
    pub fn of(rules: &Rules) -> Timeouts {
        Timeouts { budget: rules.budget, timeout: rules.timeout, retry_wait: Some(rules.retry_wait()) }
    }
}

/// The next step for one of the client's requests, or `None` if that request is no longer waiting.
pub fn next(call: &Call, request: usize, timeouts: Timeouts, now: Time) -> Option<GuardCommand> {
    let request = call.client_requests().get(request).filter(|request| request.is_open())?;
    let wait_ends = timeouts.retry_wait.map(|wait| request.received_at + wait);
    let is_wait_over = wait_ends.is_some_and(|at| at <= now);
    if call.has_active_run() {
        let awaits_another = !request.started_run && call.awaited_attempt().is_some();
        return Some(match (awaits_another, is_wait_over || !request.terms.waits_for_answer()) {
            (true, true) => GuardCommand::Respond(GuardResponse::Unknown),
            (true, false) => GuardCommand::Wait { until: wait_ends },
            (false, _) => GuardCommand::Wait { until: None },
        });
    }
    let finished_goal = finished_run(call, request).map(|(goal, _)| goal).filter(|goal| goal.may_send());
    let has_tried = finished_goal.is_some();
    // A run that another request started, once its own wait was over, does not end this one's.
    let may_wait = request.terms.waits_for_answer() && !is_wait_over && !(has_tried && request.started_run);
    let own_attempts = &call.attempts[request.attempts_at_start..];
    let may_resend =
        request.terms.on_doubt == OnDoubt::Resend && own_attempts.is_empty() && finished_goal != Some(Goal::Force);

    // A client that has a task's id can poll the task by itself.
    if call.deferred_task().is_some_and(|task| task.phase.is_open()) {
        return Some(GuardCommand::Respond(outcome_response(call, request)));
    }
    Some(match (call.idle_state(), call.open_attempt()) {
        (State::InDoubt, Some(attempt)) if may_wait => wait_for_attempt(call, attempt, request, timeouts, now),
        (State::InDoubt | State::NotRun, _) if !has_tried => GuardCommand::StartRun(Goal::Complete),
        (State::InDoubt, _) if may_resend => GuardCommand::StartRun(Goal::Force),
        (State::InDoubt, _) => GuardCommand::Respond(GuardResponse::Unknown),
        (State::NotRun, _) => GuardCommand::Respond(GuardResponse::NotRun),
        _ => GuardCommand::Respond(outcome_response(call, request)),
    })
}

/// Whether a response tells the client to send its request again if that is meant.
///
/// The peer's own error is no challenge, since it does not tell the client that a retry would be a second run.
pub fn is_challenge(call: &Call, request: usize, response: GuardResponse) -> bool {
    let challenges_doubt = call.client_requests()[request].terms.on_doubt == OnDoubt::Challenge
        && passed_attempt(call, request, response).is_none();
    response == GuardResponse::AlreadyRan || (response == GuardResponse::Unknown && challenges_doubt)
}

/// Whether a response waits until `retry::BATCH_WINDOW` after its request. The equal request that comes after such a
/// response is sent, so one that was sent alongside has to reach the guard first.
pub fn is_held_back(call: &Call, request: usize, response: GuardResponse) -> bool {
    let is_handed_over_once =
        response == GuardResponse::HandedOver && !call.client_requests()[request].terms.has_same_key;
    is_handed_over_once || is_challenge(call, request, response)
}

/// Whether a request that has no response yet ends when its client hangs up.
///
/// What the client sent before it hung up still goes, but nothing is held or sent again for it.
pub fn ends_at_hang_up(call: &Call, request: usize) -> bool {
    let matched_at = call.client_requests()[request].matched_at;
    let has_tried = call.attempts.last().is_some_and(|attempt| attempt.started.steady >= matched_at);
    call.state() == State::Held || (has_tried && call.awaited_attempt().is_none() && call.runs().min == 0)
}

/// What a request that sends a message expects.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// The client wants only the task's id, and will poll the task by itself.
    pub returns_immediately: bool,
}

/// The next step for a request whose call has a task, or may have one. If this returns `None`, ask [`next`].
pub fn next_by_task(call: &Call, request: usize, options: SendOptions) -> Option<GuardCommand> {
    let request = call.client_requests().get(request).filter(|request| request.is_open())?;
    let finished_at = finished_run(call, request).map(|(_, at)| at);
    let Some(task) = call.task() else {
        // An attempt that was kept alive may be silent until its task ends, so the task is searched for.
        let is_kept_alive = call.open_attempt().is_some() && !call.has_active_run();
        return (is_kept_alive && finished_at.is_none()).then_some(GuardCommand::StartRun(Goal::Attach));
    };
    let response = outcome_response(call, request);
    let is_current = task.last_update.is_some_and(|at| at >= request.matched_at || task.phase.is_terminal());
    let has_tried = finished_at.is_some_and(|at| at >= task.named_at);
    Some(if response == GuardResponse::AlreadyRan || (is_current && options.returns_immediately) {
        GuardCommand::Respond(response)
    } else if call.has_active_run() {
        GuardCommand::Wait { until: None }
    } else if !has_tried && (task.phase.is_open() || !is_current) {
        GuardCommand::StartRun(Goal::Attach)
    } else if task.chunks.is_empty() {
        GuardCommand::Respond(GuardResponse::Unknown)
    } else {
        // An unreachable task is returned in its last known state, since its id is what the client needs.
        GuardCommand::Respond(response)
    })
}

/// The request's own last attempt, if the client is to get the peer's response to that attempt as it came.
///
/// An error that leaves a doubt passes too, unless the doubt has been settled since. No error passes for a call that
/// is known to have run.
pub fn passed_attempt(call: &Call, request: usize, response: GuardResponse) -> Option<&Attempt> {
    let (last, earlier) = own_attempts(call, request).split_last()?;
    let is_in_doubt = call.idle_state() == State::InDoubt && call.sent_task().is_none();
    let has_run_anyway = !last.succeeded() && call.idle_state() == State::Done && call.sent_task().is_none();
    let is_settled = has_run_anyway || (last.leaves_doubt() && !is_in_doubt);
    // The client does not know of an attempt that was lost, so only an error that it has to act on may hide one.
    let hides_doubt = is_in_doubt && !earlier.iter().all(Attempt::never_ran) && !last.has_http_error;
    let is_about_own = matches!(response, GuardResponse::Own | GuardResponse::Unknown | GuardResponse::NotRun);
    (is_about_own && last.has_response() && !is_settled && !hides_doubt).then_some(last)
}

/// Whether a request is a retry that its call's doubt blocks, as opposed to the request whose own attempt was lost.
pub fn is_blocked_retry(call: &Call, request: usize) -> bool {
    let Some(request) = call.client_requests().get(request) else { return false };
    // A round of input continues an attempt that began earlier.
    let input_sent = call.extras.as_ref().and_then(|extras| extras.round).map(|(at, _)| at);
    let last_sent = call.attempts.last().map(|attempt| attempt.started.steady).max(input_sent);
    request.terms.on_doubt == OnDoubt::Block && last_sent.is_some_and(|at| at < request.matched_at)
}

/// The attempts that were made for a request, as opposed to those that it found or joined.
pub fn own_attempts(call: &Call, request: usize) -> &[Attempt] {
    let request = call.client_requests().get(request).filter(|request| request.started_run);
    request.and_then(|request| call.attempts.get(request.attempts_at_start..)).unwrap_or_default()
}

/// Whether a request's own send was answered with its task in one piece, and not with a stream.
pub fn has_whole_answer(call: &Call, request: usize) -> bool {
    let answer = own_attempts(call, request).last().and_then(|attempt| attempt.answer);
    let is_answer = |chunk: &ChunkRef| Some(chunk.message) == answer && chunk.source == ChunkRef::ANSWER;
    call.task().is_some_and(|task| task.chunks.iter().any(is_answer))
}

/// The goal and end of an engine run that finished while this request waited, and so counts as the request's own.
fn finished_run(call: &Call, request: &ClientRequest) -> Option<(Goal, Time)> {
    let run = call.engine_run.as_ref()?;
    let (at, why) = run.stopped?;
    let was_interrupted = matches!(why, StopReason::CallerLeft | StopReason::Crashed);
    (at >= request.matched_at && !was_interrupted).then_some((run.goal, at))
}

/// How a call's outcome is presented to a request.
fn outcome_response(call: &Call, request: &ClientRequest) -> GuardResponse {
    let own_attempts = &call.attempts[request.attempts_at_start..];
    // A peer that reads the key may have replayed its answer to an earlier attempt.
    let ran_again = !call.rules.is_keyed(call.claims) && own_attempts.iter().any(Attempt::succeeded);
    let is_own = request.started_run && !own_attempts.iter().all(Attempt::never_ran);
    let is_new = ran_again || !call.may_have_run_before(request);
    // Of several requests that wait for one outcome, only one may get it as its own.
    let is_taken = call.client_requests().iter().any(|other| {
        knows_outcome(call, other)
            && !matches!(other.response, Some((_, GuardResponse::AlreadyRan)))
            && other.attempts_at_end == Some(call.attempts.len())
    });
    if is_taken && !request.terms.has_same_key {
        GuardResponse::AlreadyRan
    } else if is_own && (request.terms.can_reuse_result || is_new) {
        GuardResponse::Own
    } else if request.terms.can_reuse_result {
        GuardResponse::HandedOver
    } else {
        GuardResponse::AlreadyRan
    }
}

fn wait_for_attempt(
    call: &Call,
    attempt: usize,
    request: &ClientRequest,
    timeouts: Timeouts,
    now: Time,
) -> GuardCommand {
    let last_activity = call.attempts[attempt].last_activity;
    let timed_out = timeouts.timeout.map(|timeout| (last_activity + timeout, AbandonReason::Timeout));
    let over_budget = timeouts.budget.map(|budget| (request.matched_at + budget, AbandonReason::Budget));
    match timed_out.into_iter().chain(over_budget).min_by_key(|(at, _)| *at) {
        Some((at, why)) if at <= now => GuardCommand::Cancel { attempt, why },
        limit => {
            let wait_ends = timeouts.retry_wait.map(|wait| request.received_at + wait);
            GuardCommand::Wait { until: limit.map(|(at, _)| at).into_iter().chain(wait_ends).min() }
        }
    }
}
