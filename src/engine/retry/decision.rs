//! What the matcher returns.

use super::{ChallengeId, MissedResult};
use crate::engine::call::client_request::RetryTerms;
use crate::engine::{CallId, Relation};

/// In order of precedence: of the responses that several earlier calls ask for, the last one here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Response {
    /// The request is sent.
    Pass,
    /// The request is not sent. An error says what is known, and to send it again if it is meant.
    Challenge,
    /// The earlier call's result is returned as the request's own.
    HandOver,
    /// The request is not sent until the doubt is settled.
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The tool is a read, or idempotent by contract.
    Harmless,
    OtherCaller,
    /// The request has the earlier call's key.
    SameKey,
    NotRun,
    /// The earlier call failed, and it is not known whether it had an effect first.
    Failed,
    InDoubt,
    Missed(MissedResult),
    /// The tool's rule is `repeats = "confirm"`.
    UnconfirmedRepeat,
    /// The client was challenged, and has sent the request again.
    Confirmed,
    /// The client saw the earlier outcome.
    Seen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Likeness {
    Equal,
    /// The arguments that the user declared as the tool's `identity` are the same.
    SameIdentity,
    Similar,
}

/// What has to be done before a response is final. The matcher is asked again afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Find out whether the server accepts the request's credential.
    ProveCaller,
    /// Run the verify rule for the earlier call.
    Verify,
    /// Wait for the earlier call's outcome.
    Wait,
}

/// How a request stands to one earlier call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// The earlier call's position in the [`History`](super::History).
    pub position: usize,
    pub likeness: Likeness,
    pub relation: Relation,
    pub response: Response,
    pub reason: Reason,
    pub first: Option<Step>,
    /// Present if the request is a retry, and so belongs to the earlier call. The response then follows from that
    /// call's outcome, on these terms.
    pub retry: Option<RetryTerms>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// The match that decides. Without one, the request resembles nothing, and passes.
    pub decisive: Option<Match>,
    /// The earlier calls that a challenge would be about.
    pub challenged: Vec<CallId>,
    /// The challenge that this request uses up.
    pub clears: Option<ChallengeId>,
}

impl Decision {
    pub fn response(&self) -> Response {
        self.decisive.map_or(Response::Pass, |decisive| decisive.response)
    }
}
