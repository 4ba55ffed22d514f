//! Tells an agent's retry from a new call, and decides what a retry gets.
//!
//! An agent sends no keys, so an equal request is a retry only if the agent never saw the earlier
//! outcome. Anything else is a new call: swallowing a write that was meant is as bad as doubling one.
//!
//! The guard sends nothing itself. A driver records a visit for each request, and calls [`next`]
//! until it says what to tell the agent. Whether anything is sent is left to the engine.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AbandonReason, Attempt, Call, ContractSource, Goal, Key, KeyOrigin, State, StopReason, Task, Time};

/// An equal request that comes sooner than this was sent alongside, and not instead.
pub(super) const MIN_RETRY_GAP: Duration = Duration::from_secs(1);
/// How long an outcome may pose as the answer to a retry.
const RESULT_REUSE_WINDOW: Duration = Duration::from_secs(600);

/// Why an equal request would be a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissedResult {
    /// The agent cancelled, disconnected, or got an error that leaves doubt.
    Left,
    /// It may have given up without a word, as some clients do.
    MayHaveLeft,
}

/// What the guard tells the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardResponse {
    /// The outcome of what this very request set going.
    Own,
    /// An earlier request's outcome, as if it were this one's.
    HandedOver,
    /// An error that carries an earlier request's outcome, since this one may have been meant anew.
    AlreadyRan,
    Unknown,
    NotRun,
}

/// One request from the agent for a guarded call.
#[derive(Clone, Debug)]
pub struct ClientRequest {
    pub matched_at: Time,
    /// When it reached the guard, which may have had to wait before it could tell what call it is for.
    pub received_at: Time,
    /// Whether it surely stands in for an earlier request, with no other write in between.
    pub can_reuse_result: bool,
    pub left: Option<Time>,
    pub response: Option<(Time, GuardResponse)>,
    /// Whether the engine was given an order on its behalf.
    pub(super) started_run: bool,
    pub(super) is_delivered: bool,
    /// Its process ended between recording the answer and recording that it had gone out.
    pub(super) is_unconfirmed: bool,
    /// What it was told was a question, which a later visit has answered.
    pub(super) is_earlier_round: bool,
    /// How many attempts there were when it came, and when it was over.
    pub(super) attempts: (usize, Option<usize>),
}

impl ClientRequest {
    pub(super) fn new(at: Time, waited: Duration, may_pose: bool, attempts: usize) -> ClientRequest {
        ClientRequest {
            matched_at: at,
            received_at: at - waited,
            can_reuse_result: may_pose,
            left: None,
            response: None,
            started_run: false,
            is_delivered: false,
            is_unconfirmed: false,
            is_earlier_round: false,
            attempts: (attempts, None),
        }
    }

    pub fn is_open(&self) -> bool {
        self.left.is_none() && self.response.is_none()
    }

    pub fn ended(&self) -> Option<Time> {
        self.response.map(|(at, _)| at).or(self.left)
    }

    /// Whether the agent was given the call's outcome in answer to it, as far as anyone can tell.
    fn was_served(&self) -> bool {
        let has_outcome = matches!(
            self.response,
            Some((_, GuardResponse::Own | GuardResponse::HandedOver | GuardResponse::AlreadyRan))
        );
        has_outcome && !self.is_earlier_round && (self.left.is_none() || self.is_unconfirmed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardCommand {
    /// Ask again at this time, or as soon as a fact arrives.
    Wait {
        until: Option<Time>,
    },
    StartRun(Goal),
    /// Ask the peer to cancel an attempt that was kept alive for this moment, and has not answered.
    Cancel {
        attempt: usize,
        why: AbandonReason,
    },
    Respond(GuardResponse),
}

/// How long a visit may wait for an attempt that is already out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Call {
    /// Why an equal request that came `now` would be a retry of this call, or `None` if it would be a new one.
    /// That may be a while ago, for a request that has waited in the guard.
    pub fn missed_result(&self, now: Time) -> Option<MissedResult> {
        if self.is_moved {
            return None;
        }
        let is_suspected = self.extras.as_ref().and_then(|rest| rest.may_have_left) >= Some(self.last_requested_at());
        let absence = self.missed_result_on_wire(now).or_else(|| self.missed_result_by_fault(now));
        absence.or(is_suspected.then_some(MissedResult::MayHaveLeft))
    }

    fn missed_result_on_wire(&self, now: Time) -> Option<MissedResult> {
        let is_slow = |from: Time, to: Time| self.rules.client_timeout.is_some_and(|limit| to.since(from) > limit);
        // Of two requests that have waited in the guard, the later one may be placed first.
        let is_overdue = |from: Time| now.since(from).max(from.since(now)) > MIN_RETRY_GAP;
        let maybe = |holds: bool| holds.then_some(MissedResult::MayHaveLeft);
        // A client may poll a tool call's task out of its caller's sight, and then give up without a word.
        let is_owed = |asked: Time| self.has_task_unseen_by_client() && is_overdue(asked);
        if let Some((last, earlier)) = self.client_requests().split_last() {
            // If any request got the outcome, or still stands to, the agent may be asking for another.
            let may_know = self.client_requests().iter().any(|it| it.is_open() || it.was_served());
            let left = Some(if may_know { MissedResult::MayHaveLeft } else { MissedResult::Left });
            return match (last.left, last.response) {
                // A sender whose stream broke may have gone on to follow its task by other means.
                (Some(at), _) if let Some(task) = self.sent_task().filter(|task| task.last_seen > Some(at)) => {
                    let had_its_id =
                        task.attempt.is_some() && task.named_at <= at && earlier.is_empty() && self.generation == 0;
                    maybe(!(had_its_id && task.is_seen_settled()))
                }
                (Some(_), _) | (_, Some((_, GuardResponse::Unknown))) => left,
                (None, Some((_, told))) if self.task().is_some() => {
                    maybe(told != GuardResponse::AlreadyRan && is_owed(last.received_at))
                }
                (None, Some(_)) if self.state() == State::InDoubt => left,
                (None, Some((at, _))) => {
                    maybe(is_slow(last.received_at, at) || (now < at && is_overdue(last.received_at)))
                }
                (None, None) => maybe(earlier.iter().any(|it| !it.is_earlier_round) || is_overdue(last.received_at)),
            };
        }
        // The agent knows nothing of an attempt that the operator made.
        let last = self.attempts.iter().rfind(|attempt| attempt.is_from_client).or(self.attempts.last())?;
        let task = self.tasks().last().filter(|task| task.last_update >= Some(last.started.steady));
        let round = self.extras.as_ref().and_then(|rest| rest.round);
        let sent = round.map_or(last.started.steady, |(at, _)| at.max(last.started.steady));
        match last.end() {
            None => maybe(is_overdue(sent) && !self.gaps.frames),
            Some(_) if task.is_some_and(|task| task.is_dropped) => Some(MissedResult::Left),
            Some(_) if task.is_some_and(|task| task.is_seen) => maybe(is_owed(sent)),
            Some(_) if last.abandoned.is_some() || last.leaves_doubt() => Some(MissedResult::Left),
            Some(_) if last.never_ran() && self.state() == State::InDoubt => Some(MissedResult::Left),
            Some((at, _)) => maybe(is_slow(sent, at)),
        }
    }

    /// Whether a tool call's task goes on, or has ended with only the operator looking.
    fn has_task_unseen_by_client(&self) -> bool {
        let looking = self.engine_run.as_ref().filter(|drive| !drive.goal.may_send() && !self.rules.finds_tasks());
        let is_overheard =
            |task: &Task| looking.is_some_and(|drive| task.since >= drive.started) && !task.is_seen_settled();
        self.deferred_task().is_some_and(|task| task.phase.is_open()) || self.tasks().last().is_some_and(is_overheard)
    }

    /// Whether a request with this key could be its retry. Two keys of the agent's own mean two calls.
    pub fn matches_key(&self, key: Option<&Key>) -> bool {
        key.is_none() || self.key_origin == KeyOrigin::Derived || self.key.as_ref() == key
    }

    /// When the agent last asked for it.
    pub fn last_requested_at(&self) -> Time {
        let attempt = self.attempts.last().map(|attempt| attempt.started.steady);
        self.client_requests().last().map(|visit| visit.matched_at).or(attempt).unwrap_or(self.opened.steady)
    }

    /// Whether its outcome could pose as the answer to a retry now, other writes aside.
    pub fn can_reuse_result(&self, now: Time) -> bool {
        // Once a request may have been meant anew, so may every retry of it.
        let is_one_intent =
            self.client_requests().iter().all(|visit| visit.can_reuse_result || !self.may_have_run_before(visit));
        self.missed_result(now) == Some(MissedResult::Left)
            && now.since(self.last_requested_at()) < RESULT_REUSE_WINDOW
            && is_one_intent
    }

    /// Whether an attempt from before this visit may have run.
    fn may_have_run_before(&self, visit: &ClientRequest) -> bool {
        (0..visit.attempts.0).any(|attempt| self.not_run_evidence(attempt).is_none())
    }

    /// Whether the agent's latest request got a definite answer. Late news can put such a call back
    /// in doubt, and yet a retry more likely belongs to an equal call that got none.
    pub fn is_answered(&self) -> bool {
        let last = self.client_requests().last().filter(|visit| visit.left.is_none());
        last.and_then(|visit| visit.response).is_some_and(|(_, telling)| telling != GuardResponse::Unknown)
    }

    /// When the agent last heard that it, or an equal call, had already run.
    pub fn last_already_ran_at(&self) -> Option<Time> {
        let heard = self.client_requests().iter().filter(|visit| visit.was_served()).filter_map(|visit| visit.response);
        heard.filter(|(_, telling)| *telling == GuardResponse::AlreadyRan).map(|(at, _)| at).next_back()
    }

    /// The retries that the guard answered without sending anything.
    pub fn absorbed_retries(&self) -> impl Iterator<Item = &ClientRequest> {
        let is_absorbed = |(number, visit): &(usize, &ClientRequest)| {
            let (before, after) = visit.attempts;
            (*number > 0 || before > 0) && (!visit.started_run || after.unwrap_or(self.attempts.len()) == before)
        };
        self.client_requests().iter().enumerate().filter(is_absorbed).map(|(_, visit)| visit)
    }

    /// Its attempts, counting those that the guard absorbed.
    pub fn tries(&self) -> usize {
        self.attempts.len() + self.absorbed_retries().count()
    }

    /// How long a doubt blocks equal requests, if not for good. A tool with no declared contract
    /// and no verify rule may well be a read.
    pub fn block_duration(&self) -> Option<Duration> {
        let has_rule = self.rules.verify.is_some() && !self.rules.finds_tasks();
        self.rules.block_for.filter(|_| self.contract().1 != ContractSource::Declared && !has_rule)
    }

    pub fn has_block_expired(&self, now: Time) -> bool {
        let since = self
            .possibly_run()
            .next_back()
            .map(|it| it.end().map_or(it.last_activity, |(at, _)| at.max(it.last_activity)));
        since.zip(self.block_duration()).is_some_and(|(since, block)| now.since(since) >= block)
    }

    /// An attempt that nobody has cancelled and that can still be answered.
    pub fn open_attempt(&self) -> Option<usize> {
        self.attempts.iter().rposition(|attempt| attempt.outcome.is_none() && attempt.closed_at.is_none())
    }
}

/// The next step for one of the agent's requests, or `None` if that is no longer waiting.
pub fn next(call: &Call, visit: usize, patience: Timeouts, now: Time) -> Option<GuardCommand> {
    let visit = call.client_requests().get(visit).filter(|visit| visit.is_open())?;
    if call.has_active_run() {
        return Some(GuardCommand::Wait { until: None });
    }
    // An order that ran its course while this request waited counts as this request's too.
    let stopped = call.engine_run.as_ref().and_then(|drive| Some((drive.goal, drive.stopped?)));
    let tried = stopped.filter(|(_, (at, why))| {
        *at >= visit.matched_at && !matches!(why, StopReason::CallerLeft | StopReason::Crashed)
    });
    let tried = tried.map(|(goal, _)| goal).filter(|goal| goal.may_send());
    let own = &call.attempts[visit.attempts.0..];
    let has_lapsed = call.has_block_expired(visit.matched_at) && own.is_empty() && tried != Some(Goal::Force);

    let state = call.idle_state();
    Some(match (state, call.open_attempt()) {
        // An agent that has a task's id can ask after it by itself.
        _ if call.deferred_task().is_some_and(|task| task.phase.is_open()) => {
            GuardCommand::Respond(outcome_response(call, visit))
        }
        (State::InDoubt, Some(attempt)) if !has_lapsed && tried.is_none() => {
            wait_for_attempt(call, attempt, visit, patience, now)
        }
        (State::InDoubt | State::NotRun, _) if tried.is_none() => GuardCommand::StartRun(Goal::Complete),
        (State::InDoubt, _) if has_lapsed => GuardCommand::StartRun(Goal::Force),
        (State::InDoubt, _) => GuardCommand::Respond(GuardResponse::Unknown),
        (State::NotRun, _) => GuardCommand::Respond(GuardResponse::NotRun),
        _ => GuardCommand::Respond(outcome_response(call, visit)),
    })
}

/// What a request that sends a message expects.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// It wants no more than its task's id, and will ask after that by itself.
    pub returns_immediately: bool,
    /// It has the call's very key, and so cannot be meant anew.
    pub has_same_key: bool,
}

/// The next step for a request whose call has a task, or may have. Where this has none, [`next`] does.
pub fn next_by_task(call: &Call, visit: usize, sender: SendOptions) -> Option<GuardCommand> {
    let visit = call.client_requests().get(visit).filter(|visit| visit.is_open())?;
    let stopped = call.engine_run.as_ref().and_then(|drive| drive.stopped);
    let tried = stopped
        .filter(|(at, why)| *at >= visit.matched_at && !matches!(why, StopReason::CallerLeft | StopReason::Crashed));
    let Some(task) = call.task() else {
        // An attempt that was kept alive may say nothing until its task ends, so that is looked for.
        let is_kept = call.open_attempt().is_some() && !call.has_active_run();
        return (is_kept && tried.is_none()).then_some(GuardCommand::StartRun(Goal::Attach));
    };
    let telling = match outcome_response(call, visit) {
        GuardResponse::AlreadyRan if sender.has_same_key => GuardResponse::HandedOver,
        telling => telling,
    };
    let is_current = task.last_update.is_some_and(|heard| heard >= visit.matched_at || task.phase.is_terminal());
    let has_tried = tried.is_some_and(|(at, _)| at >= task.named_at);
    Some(match call.has_active_run() {
        _ if telling == GuardResponse::AlreadyRan || (is_current && sender.returns_immediately) => {
            GuardCommand::Respond(telling)
        }
        true => GuardCommand::Wait { until: None },
        false if !has_tried && (task.phase.is_open() || !is_current) => GuardCommand::StartRun(Goal::Attach),
        // A task that is out of reach is handed over as it last stood, since its id is what counts.
        false => GuardCommand::Respond(if task.chunks.is_empty() { GuardResponse::Unknown } else { telling }),
    })
}

/// How a call's outcome is put to a request.
fn outcome_response(call: &Call, visit: &ClientRequest) -> GuardResponse {
    let own = &call.attempts[visit.attempts.0..];
    // A peer that reads the key may have answered from its memory of an earlier attempt.
    let ran_anew = !call.rules.is_keyed(call.claims) && own.iter().any(Attempt::succeeded);
    let is_own = visit.started_run && !own.iter().all(Attempt::never_ran);
    let is_new = ran_anew || !call.may_have_run_before(visit);
    // Of several requests that wait for one outcome, only one may take it for its own.
    let is_taken = |it: &ClientRequest| it.was_served() && !matches!(it.response, Some((_, GuardResponse::AlreadyRan)));
    let is_given = call.client_requests().iter().any(|it| is_taken(it) && it.attempts.1 == Some(call.attempts.len()));
    if is_given {
        GuardResponse::AlreadyRan
    } else if is_own && (visit.can_reuse_result || is_new) {
        GuardResponse::Own
    } else if visit.can_reuse_result {
        GuardResponse::HandedOver
    } else {
        GuardResponse::AlreadyRan
    }
}

fn wait_for_attempt(call: &Call, attempt: usize, visit: &ClientRequest, patience: Timeouts, now: Time) -> GuardCommand {
    let silent =
        patience.timeout.map(|timeout| (call.attempts[attempt].last_activity + timeout, AbandonReason::Timeout));
    let spent = patience.budget.map(|budget| (visit.matched_at + budget, AbandonReason::Budget));
    match silent.into_iter().chain(spent).min_by_key(|(at, _)| *at) {
        Some((at, why)) if at <= now => GuardCommand::Cancel { attempt, why },
        limit => GuardCommand::Wait { until: limit.map(|(at, _)| at) },
    }
}
