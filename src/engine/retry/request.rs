//! A request, as the matcher sees it.

use super::{Policy, Shape};
use crate::engine::{Acceptance, Caller, ClientKey, Digest, Round, Time};

/// All its times are on the wall clock, as those of a [`PriorCall`](super::PriorCall) are.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Each fingerprint that an equal request can have been recorded with.
    pub fingerprints: &'a [Digest],
    /// Without a shape, only equal calls match it.
    pub shape: Option<&'a Shape>,
    pub key: Option<ClientKey>,
    /// If it brings input, it matches only a call that has had this input.
    pub round: Option<Round>,
    /// Traffic that was recorded without callers has none, and counts as one caller's.
    pub caller: Option<&'a Caller>,
    pub acceptance: Acceptance,
    /// The id of the session that it came to.
    pub session: &'a str,
    pub arrived: Time,
    /// The request has waited for an open call for as long as its client will wait.
    pub is_wait_over: bool,
    pub policy: Policy<'a>,
}
