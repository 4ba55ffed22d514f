//! What a guard does next about a decision.

use super::{Decision, Match, MissedResult, Origin, PriorCall, Response, Status, Step};
use crate::engine::Time;
use crate::engine::call::client_request::RetryTerms;

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Send the request as a new call.
    Begin,
    /// Attach the request to this earlier call, whose outcome then decides the response.
    Retry(&'a PriorCall, RetryTerms),
    /// Find out whether the server accepts the request's credential, and ask again.
    ProveCaller,
    /// Wait for an earlier call to change, and ask again.
    Wait,
    /// Run the verify rule for this earlier call, and ask again.
    Verify(&'a PriorCall),
    /// Challenge or block the request because of this earlier call, which it does not belong to.
    Refuse(Match, &'a PriorCall),
}

impl Decision {
    /// `calls` are those of the history that the decision was made from.
    pub fn action<'a>(&self, calls: &'a [PriorCall]) -> Action<'a> {
        let Some(found) = self.decisive else { return Action::Begin };
        let earlier = &calls[found.position];
        match (found.retry, found.first) {
            (Some(terms), _) => Action::Retry(earlier, terms),
            (None, Some(Step::ProveCaller)) => Action::ProveCaller,
            (None, Some(Step::Wait)) => Action::Wait,
            (None, Some(Step::Verify)) => Action::Verify(earlier),
            (None, None) if found.response == Response::Pass => Action::Begin,
            (None, None) => Action::Refuse(found, earlier),
        }
    }
}

impl PriorCall {
    /// Whether another process still works on the call. The guard of this `session` must not take it over then,
    /// because only that process can receive its answer, and may send it again.
    pub fn is_in_flight_elsewhere(&self, session: &str) -> bool {
        self.is_in_flight && *self.session != *session
    }

    /// What is left of the terms of a retry that has waited for this call, whose outcome another request may have got.
    ///
    /// Returns `None` if the call did not run. The retry would then be sent, and so has to be judged again first.
    pub fn terms_after_wait(&self, terms: RetryTerms, session: &str, arrived: Time) -> Option<RetryTerms> {
        let is_unclaimed = terms.has_same_key || self.missed(session, arrived) == Some(MissedResult::Certainly);
        let can_reuse_result = terms.can_reuse_result && is_unclaimed;
        (self.status != Status::NotRun).then_some(RetryTerms { can_reuse_result, ..terms })
    }

    /// Whether the guard of this `session` holds the call, or may take it over to verify it.
    pub fn can_be_verified_in(&self, session: &str) -> bool {
        *self.session == *session || (self.origin == Origin::Client && !self.is_in_flight)
    }
}
