//! A client's requests for a guarded call. The first request and each of its retries belong to one call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::Time;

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

/// One request from the client for a guarded call.
#[derive(Clone, Debug)]
pub struct ClientRequest {
    /// When the guard assigned it to this call.
    pub matched_at: Time,
    /// When it reached the guard, which may have had to wait before it could match the request to a call.
    pub received_at: Time,
    /// Whether it is certainly a retry of an earlier request, with no other write in between.
    pub can_reuse_result: bool,
    /// When the client stopped waiting for it.
    pub left: Option<Time>,
    pub response: Option<(Time, GuardResponse)>,
    /// Whether an engine run was started for it.
    pub(in crate::engine) started_run: bool,
    pub(in crate::engine) is_delivered: bool,
    /// The process ended between recording the response and recording its delivery.
    pub(in crate::engine) is_unconfirmed: bool,
    /// Its response was a question, which a later request has answered.
    pub(in crate::engine) is_earlier_round: bool,
    /// How many attempts the call had when the request came, and when it ended.
    pub(in crate::engine) attempts_at_start: usize,
    pub(in crate::engine) attempts_at_end: Option<usize>,
}

impl ClientRequest {
    pub(super) fn new(matched_at: Time, waited: Duration, can_reuse_result: bool, attempts: usize) -> ClientRequest {
        ClientRequest {
            matched_at,
            received_at: matched_at - waited,
            can_reuse_result,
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
