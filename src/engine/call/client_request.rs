//! A client's requests for a guarded call. The first request and each of its retries belong to one call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::{Call, ClientKey, Time};

/// What the guard answers a client's request with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardResponse {
    /// The outcome of the attempt that this request started.
    Own,
    /// An earlier request's outcome, presented as this request's.
    HandedOver,
    /// An error that carries an earlier request's outcome, since this request may have been meant as a new call.
    AlreadyRan,
    Unknown,
    NotRun,
}

/// What a retry gets if its call turns out to be in doubt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDoubt {
    #[default]
    Block,
    Challenge,
    /// The client was challenged and has asked again, so the call is sent once more.
    Resend,
}

/// What a guard did about a request that may have repeated a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intervention {
    Challenged,
    Blocked,
}

/// What the matcher allows a request that it has found to belong to an earlier call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryTerms {
    /// The request is certainly a retry, so it may have the call's result as its own.
    pub can_reuse_result: bool,
    /// The request has the call's own key, and so gets that result however often it comes.
    pub has_same_key: bool,
    pub on_doubt: OnDoubt,
}

impl RetryTerms {
    /// Whether the request waits for an answer that can still come. A block that has lapsed has waited long enough.
    pub fn waits_for_answer(self) -> bool {
        self.can_reuse_result || self.on_doubt == OnDoubt::Block
    }
}

/// One request from the client for a guarded call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientRequest {
    /// When the guard assigned it to this call.
    pub matched_at: Time,
    /// When it reached the guard, which may have had to wait before it could match the request to a call.
    pub received_at: Time,
    pub terms: RetryTerms,
    /// The key that the client sent with it.
    pub key: Option<ClientKey>,
    /// When the client stopped waiting for it.
    pub left: Option<Time>,
    pub response: Option<(Time, GuardResponse)>,
    /// Whether an engine run was started for it.
    pub(in crate::engine) started_run: bool,
    pub(in crate::engine) is_delivered: bool,
    /// The process ended between recording the response and recording its delivery.
    pub(in crate::engine) is_unconfirmed: bool,
    /// The request's response was a question, which a later request has answered.
    pub(in crate::engine) is_earlier_round: bool,
    /// How many attempts the call had when the request came, and when it ended.
    pub(in crate::engine) attempts_at_start: usize,
    pub(in crate::engine) attempts_at_end: Option<usize>,
}

impl ClientRequest {
    pub(super) fn new(
        matched_at: Time,
        waited: Duration,
        terms: RetryTerms,
        key: Option<ClientKey>,
        attempts: usize,
    ) -> ClientRequest {
        ClientRequest {
            matched_at,
            received_at: matched_at - waited,
            terms,
            key,
            left: None,
            response: None,
            started_run: false,
            is_delivered: false,
            is_unconfirmed: false,
            is_earlier_round: false,
            attempts_at_start: attempts,
            attempts_at_end: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.left.is_none() && self.response.is_none()
    }

    pub fn ended(&self) -> Option<Time> {
        self.response.map(|(at, _)| at).or(self.left)
    }

    /// Whether the client got the call's outcome in response, as far as the recording shows.
    pub(in crate::engine) fn was_served(&self) -> bool {
        let has_outcome = matches!(
            self.response,
            Some((_, GuardResponse::Own | GuardResponse::HandedOver | GuardResponse::AlreadyRan))
        );
        has_outcome && !self.is_earlier_round && (self.left.is_none() || self.is_unconfirmed)
    }
}

impl Call {
    /// When the client last requested the call.
    pub fn last_requested_at(&self) -> Time {
        let last_attempt = self.attempts.last().map(|attempt| attempt.started.steady);
        self.client_requests().last().map(|request| request.matched_at).or(last_attempt).unwrap_or(self.opened.steady)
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

    /// Whether the guard challenged or blocked the client request at this index, and so sent nothing for it.
    pub fn intervention(&self, index: usize) -> Option<Intervention> {
        let requests = self.client_requests();
        let request = requests.get(index)?;
        let brings_input = index.checked_sub(1).is_some_and(|previous| requests[previous].is_earlier_round);
        if request.attempts_at_start == 0 || brings_input {
            return None;
        }
        let has_sent = request.started_run && request.attempts_at_end != Some(request.attempts_at_start);
        match (request.response?.1, request.terms.on_doubt) {
            _ if has_sent => None,
            (GuardResponse::Unknown, OnDoubt::Block) => Some(Intervention::Blocked),
            (GuardResponse::Unknown, OnDoubt::Challenge) | (GuardResponse::AlreadyRan, _) => {
                Some(Intervention::Challenged)
            }
            _ => None,
        }
    }

    /// How many of its retries the guard challenged or blocked.
    pub fn stopped_retries(&self) -> usize {
        (0..self.client_requests().len()).filter_map(|index| self.intervention(index)).count()
    }

    /// The number of attempts, including the retries that the guard absorbed.
    pub fn tries(&self) -> usize {
        self.attempts.len() + self.absorbed_retries().count()
    }

    /// Whether an attempt from before this request may have run.
    pub(in crate::engine) fn may_have_run_before(&self, request: &ClientRequest) -> bool {
        (0..request.attempts_at_start).any(|attempt| self.not_run_evidence(attempt).is_none())
    }
}
