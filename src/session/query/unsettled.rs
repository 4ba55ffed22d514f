//! Asks the retry matcher whether a write that the operator is about to send could double an unsettled call.

use serde_json::Value;

use super::prior_call::{request_shape, shape_of};
use crate::engine::retry::{self, Likeness, Policy, Status};
use crate::engine::{Acceptance, Call, Caller, Digest, Rules, State, Time};
use crate::session::Session;

/// A write that has yet to be sent.
pub struct IntendedWrite<'a> {
    /// Each fingerprint that an equal call can have been recorded with.
    pub fingerprints: &'a [Digest],
    /// The call's arguments, without a key.
    pub arguments: &'a Value,
    pub rules: &'a Rules,
    pub caller: Option<&'a Caller>,
    /// The present on the wall clock.
    pub now: Time,
}

/// Whether a call is a write that may have run, and whose outcome is unknown or still to come.
pub fn is_unsettled_write(call: &Call) -> bool {
    let is_unsettled = || matches!(call.state(), State::InDoubt | State::Running) || call.open_question().is_some();
    call.is_listed() && call.is_write() && is_unsettled()
}

impl IntendedWrite<'_> {
    /// How alike the write is to a call of the same tool, if it could double that call.
    pub fn likeness_to(&self, session: &Session, earlier: &Call) -> Option<Likeness> {
        if !is_unsettled_write(earlier) {
            return None;
        }
        let mut prior = session.prior_call(earlier);
        // A task that is under way or out of reach counts as a success for a client, which can follow that task.
        prior.status = if earlier.state() == State::InDoubt { Status::InDoubt } else { Status::Open };
        prior.shape = prior.shape.or_else(|| shape_of(session, earlier));
        // Any two messages are similar, and an operator often sends one while a task is at work.
        let is_working = earlier.is_send() && (prior.status == Status::Open || earlier.has_tasks());
        let shape = (!is_working).then(|| request_shape(session, earlier.kind(), self.arguments));
        let request = retry::Request {
            fingerprints: self.fingerprints,
            shape: shape.as_ref(),
            key: None,
            round: None,
            caller: self.caller,
            acceptance: Acceptance::Accepted,
            session: session.id(),
            arrived: self.now,
            is_wait_over: true,
            policy: Policy::new(earlier.kind(), &earlier.target.name, self.rules, earlier.claims),
        };
        retry::likeness_to_unsettled(&request, &prior)
    }
}
