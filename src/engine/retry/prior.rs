//! An earlier call, reduced to what the matcher asks about it.

use serde::{Deserialize, Serialize};

use super::{Delivery, MissedResult, RECENT, Shape};
use crate::engine::call::client_request::{ClientRequest, GuardResponse, OnDoubt};
use crate::engine::{
    Attempt, Call, CallId, Callers, ClientKey, Digest, Goal, KeyOrigin, Moment, OnError, Repeats, Round, State, Time,
    VerifyPurpose, VerifyVerdict,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The call's answer can still arrive.
    Open,
    /// The call ran, or was accepted as a task.
    Succeeded,
    /// The call ended with an error or a question, and nobody has finished looking for its effect.
    Failed,
    /// The call failed, and a verification has found no effect.
    FailedWithoutEffect,
    /// The call failed, and a verification could not tell whether it had an effect.
    FailedUnverifiably,
    InDoubt,
    NotRun,
}

/// Who asked for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A tapped client. Another tap of the same peer can take the call over.
    Client,
    /// An LLM in indoubt's own loop.
    Llm,
    /// A command, a playbook or a replay.
    Operator,
}

/// What a call's session adds to the call itself.
#[derive(Clone, Copy, Debug)]
pub struct SessionFacts<'a> {
    pub id: &'a str,
    pub is_tap: bool,
    /// A process still writes it, so an attempt that was never answered may yet be.
    pub is_live: bool,
    /// The session's client has closed the connection.
    pub has_client_hung_up: bool,
    /// One instant on both of its clocks.
    pub clock: Moment,
}

/// None of its fields changes unless its call or its session does, so the index can store it. Its times are on the
/// wall clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriorCall {
    pub id: CallId,
    /// The id of the session that holds this copy of the call.
    pub session: Box<str>,
    /// Of several copies of a call, the one with the highest generation counts.
    pub generation: u16,
    pub origin: Origin,
    pub peer: Digest,
    pub tool: Box<str>,
    /// The fingerprint of what was sent, and of what was asked for if the operator edited that.
    pub fingerprints: Vec<Digest>,
    /// Without a shape, only an equal request matches it.
    pub shape: Option<Shape>,
    /// The keys that a client can name it by.
    pub client_keys: Vec<ClientKey>,
    /// Its client is known to have chosen its key. A guard makes one up for a client that sends none.
    pub is_keyed_by_client: bool,
    /// The latest input that it was sent, unless it waits for more.
    pub round: Option<Round>,
    pub callers: Callers,
    pub status: Status,
    pub had_verify_rule: bool,
    pub repeats: Repeats,
    /// An attempt or an engine run is under way, which only its own process can see to its end.
    pub is_in_flight: bool,
    /// Nothing shows whether its request ever left.
    pub may_not_have_started: bool,
    pub delivery: Delivery,
    /// The client hung up while a guard was still serving the call, as at a restart.
    pub hang_up: Option<MissedResult>,
    /// No request for it can have been meant as a new call.
    pub is_one_intent: bool,
    /// The call's latest request got a definite response. A late event can put such a call back in doubt.
    pub is_answered: bool,
    pub opened: Time,
    pub last_requested: Time,
    /// When its latest attempt ended, or last showed progress.
    pub last_active: Time,
    pub last_blocked: Option<Time>,
    /// When its client was last told that it, or an equal call, had already run.
    pub last_told: Option<Time>,
}

impl PriorCall {
    /// Summarises a call. The shape is left out, because only its session can read the arguments.
    pub fn of(call: &Call, session: &SessionFacts<'_>) -> PriorCall {
        let wall =
            |steady: Time| Time(steady.0.saturating_sub(session.clock.steady.0).saturating_add(session.clock.wall.0));
        let requests = call.client_requests();
        // An attempt may stay unanswered for ever, and holds nothing up once the call has been settled without it.
        let is_settled = || matches!(call.idle_state(), State::Done | State::Failed | State::NotRun);
        let is_in_flight = session.is_live && (call.is_active() || (call.open_attempt().is_some() && !is_settled()));
        let last_blocked = requests
            .iter()
            .filter(|request| request.terms.on_doubt == OnDoubt::Block)
            .map(|request| request.ended().unwrap_or(request.matched_at))
            .max();
        let last_request = requests.last().filter(|request| request.left.is_none());
        let told = requests.iter().filter(|request| request.was_served()).filter_map(|request| request.response);
        PriorCall {
            id: call.id,
            session: session.id.into(),
            generation: call.generation,
            origin: origin_of(call, session),
            peer: call.target.identity,
            tool: call.target.name.clone(),
            fingerprints: [call.request].into_iter().chain(call.request_before_edit()).collect(),
            shape: None,
            client_keys: client_keys_of(call),
            is_keyed_by_client: call.key_origin == KeyOrigin::Agents
                || call.has_key_of_request()
                || request_keys_of(call).next().is_some(),
            round: call.rounds().received(),
            callers: call.callers.clone(),
            status: status_of(call, is_in_flight),
            had_verify_rule: call.rules.on_error() != OnError::Never,
            repeats: call.rules.repeats,
            is_in_flight,
            may_not_have_started: call.gaps.sending,
            delivery: Delivery::of(call).map_times(wall),
            hang_up: hang_up_of(call, session),
            is_one_intent: requests
                .iter()
                .all(|request| request.terms.can_reuse_result || !call.may_have_run_before(request)),
            is_answered: last_request
                .and_then(|request| request.response)
                .is_some_and(|(_, response)| response != GuardResponse::Unknown),
            opened: wall(call.opened.steady),
            last_requested: wall(call.last_requested_at()),
            last_active: wall(last_activity_of(call)),
            last_blocked: last_blocked.map(wall),
            last_told: told
                .filter(|(_, response)| *response == GuardResponse::AlreadyRan)
                .map(|(at, _)| wall(at))
                .max(),
        }
    }

    /// Whether its client had missed the outcome, when a request `arrived` in this `session`.
    pub fn missed(&self, session: &str, arrived: Time) -> Option<MissedResult> {
        // A request in the same session was sent before the hang-up, and so is no retry on account of it.
        let hang_up = if *self.session == *session { None } else { self.hang_up };
        hang_up.or(self.delivery.missed_at(arrived))
    }

    /// The latest arrival of an equal request that it can matter to, apart from the request's key.
    ///
    /// The latest equal call matters at any age.
    pub fn matters_to_equal_until(&self) -> Time {
        const ALWAYS: Time = Time(i64::MAX);
        if matches!(self.status, Status::Open | Status::InDoubt) || self.hang_up.is_some() {
            return ALWAYS;
        }
        let by_delivery = match self.delivery {
            Delivery::Seen => Time(i64::MIN),
            Delivery::Missed(_) => ALWAYS,
            Delivery::Awaited { until, .. } => until.unwrap_or(ALWAYS),
        };
        let may_hide_effect =
            self.had_verify_rule && matches!(self.status, Status::Failed | Status::FailedUnverifiably);
        let needs_confirming = self.repeats == Repeats::Confirm && self.status == Status::Succeeded;
        if may_hide_effect || needs_confirming { by_delivery.max(self.last_active + RECENT) } else { by_delivery }
    }

    /// The latest arrival of a similar request that it can matter to. After that, its shape is not needed.
    pub fn matters_to_similar_until(&self) -> Time {
        match self.status {
            Status::NotRun => Time(i64::MIN),
            Status::Open if self.delivery == Delivery::Seen && self.hang_up.is_none() => Time(i64::MIN),
            Status::Open => self.matters_to_equal_until(),
            _ => self.matters_to_equal_until().min(self.last_active + RECENT),
        }
    }

    /// A similar request that arrives within [`BATCH_GAP`](super::BATCH_GAP) of this time was sent beside the call, and
    /// does not match it.
    pub fn batch_time(&self) -> Option<Time> {
        let is_healthy = matches!(self.status, Status::Open | Status::Succeeded) && self.hang_up.is_none();
        match self.delivery {
            Delivery::Awaited { since, .. } if is_healthy => Some(since),
            _ => None,
        }
    }

    /// Whether a similar request can still match it, so that its shape is worth reading.
    pub fn needs_shape(&self) -> bool {
        self.matters_to_similar_until() >= self.last_requested
    }

    pub fn is_equal_to(&self, fingerprints: &[Digest]) -> bool {
        self.fingerprints.iter().any(|fingerprint| fingerprints.contains(fingerprint))
    }
}

fn status_of(call: &Call, is_in_flight: bool) -> Status {
    let state = call.idle_state();
    let has_task = call.sent_task().is_some() || call.deferred_task().is_some_and(|task| task.phase.is_open());
    // Once a request has waited for the answer in vain, the call is treated as a doubt.
    let is_overdue = state == State::InDoubt
        && call.client_requests().iter().any(|request| matches!(request.response, Some((_, GuardResponse::Unknown))));
    if has_task || state == State::Done {
        return Status::Succeeded;
    }
    // A verification brings no answer, so the call stays in doubt or failed for as long as that runs.
    let is_only_verified = call.engine_run.as_ref().is_some_and(|run| run.goal == Goal::Verify)
        && call.open_attempt().is_none()
        && !call.client_requests().iter().any(ClientRequest::is_open);
    if is_in_flight && !is_overdue && !is_only_verified {
        return Status::Open;
    }
    match state {
        State::NotRun => Status::NotRun,
        State::InDoubt => Status::InDoubt,
        State::Failed => status_of_failure(call),
        _ => Status::FailedWithoutEffect,
    }
}

fn status_of_failure(call: &Call) -> Status {
    // A lookup from before the error may have come before the effect too.
    let failed_at = last_activity_of(call);
    let check = call.verifications().last().filter(|record| record.run.purpose == VerifyPurpose::Check);
    // The one lookup of `on_error` comes too soon to clear a later retry.
    let has_run_sent = call.engine_run.as_ref().is_some_and(|run| run.first_attempt < call.attempts.len());
    let check = check.filter(|_| !(has_run_sent && call.rules.on_error() == OnError::AtOnce));
    match check.filter(|record| record.started >= failed_at).map(|record| &record.verdict) {
        None => Status::Failed,
        Some(_) if call.has_active_run() => Status::Failed,
        // Absence after a declared `settle` makes a call not run, so this lookup came too early.
        Some(VerifyVerdict::Absent) if call.rules.settle.is_some() => Status::Failed,
        // Neither is proof, but nothing speaks against the error.
        Some(VerifyVerdict::Absent | VerifyVerdict::NotSeen) => Status::FailedWithoutEffect,
        Some(_) => Status::FailedUnverifiably,
    }
}

fn origin_of(call: &Call, session: &SessionFacts<'_>) -> Origin {
    let is_requested = !call.client_requests().is_empty();
    let is_observed = call.generation > 0 || call.attempts.iter().any(|attempt| attempt.is_from_client);
    match (session.is_tap, is_requested, is_observed) {
        (true, true, _) | (_, _, true) => Origin::Client,
        (false, true, _) => Origin::Llm,
        _ => Origin::Operator,
    }
}

fn client_keys_of(call: &Call) -> Vec<ClientKey> {
    // The requests of a copy or of format 1 do not show the first key. Where it is a guard's own, no client has it.
    let is_first_key_unlisted = call.key_origin == KeyOrigin::Agents || call.generation > 0 || call.is_send();
    let first = call.sent_key().filter(|_| is_first_key_unlisted).map(ClientKey::from);
    let mut keys: Vec<ClientKey> = first.into_iter().chain(request_keys_of(call)).collect();
    keys.dedup();
    keys
}

/// A request that may have been meant as a new call does not lend the call its key.
fn request_keys_of(call: &Call) -> impl Iterator<Item = ClientKey> {
    let is_same_intent =
        |request: &&ClientRequest| request.terms.can_reuse_result || !call.may_have_run_before(request);
    call.client_requests().iter().filter(is_same_intent).filter_map(|request| request.key)
}

fn hang_up_of(call: &Call, session: &SessionFacts<'_>) -> Option<MissedResult> {
    if !session.has_client_hung_up || !call.is_in_progress() || call.is_piped() {
        return None;
    }
    match call.client_requests().len() {
        0 => None,
        1 => Some(MissedResult::Certainly),
        _ => Some(MissedResult::Possibly),
    }
}

fn last_activity_of(call: &Call) -> Time {
    let activity = |attempt: &Attempt| {
        let ended = attempt.end().map(|(at, _)| at).max(attempt.answered_at());
        ended.map_or(attempt.last_activity, |ended| ended.max(attempt.last_activity))
    };
    call.attempts.iter().map(activity).max().unwrap_or(call.opened.steady)
}
