//! Everything that can happen to a call.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client_request::{GuardResponse, RetryTerms};
use crate::engine::{
    AbandonReason, CallId, Claims, ClientKey, Digest, FaultEvent, GroupOutcome, MessageRef, Outcome, PausePoint,
    Question, RecordRef, Round, Rules, TaskId, TaskUpdate, VerifyRun,
};

/// What the engine is asked to achieve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Get the call done, as far as its contract allows.
    Complete,
    /// Send it once more whatever is known: the operator accepts a duplicate.
    Force,
    /// Find out whether it ran, and send nothing else.
    Verify,
    /// Find its task and follow that to its end, and send nothing else.
    Attach,
}

impl Goal {
    pub fn may_send(self) -> bool {
        matches!(self, Goal::Complete | Goal::Force)
    }
}

/// What happens if the call turns out to need approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    Ask,
    Granted,
    NobodyToAsk,
}

/// Starts an engine run on a call, with a fresh budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRequest {
    pub goal: Goal,
    pub approval: Approval,
    pub rules: Arc<Rules>,
}

/// Why the engine stopped working on a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The outcome is known, or cannot get better.
    Finished,
    /// The call may have run, and only the operator can take it further.
    Doubt,
    Attempts,
    Budget,
    Cancelled,
    Denied,
    /// The call needs approval, and there is nobody to ask.
    Unapproved,
    HoldExpired,
    /// The tool is declared at-most-once, and no key would reach the peer.
    NoKey,
    /// The process that was working on it ended.
    Crashed,
    /// The client that asked for it is no longer waiting.
    CallerLeft,
    /// An observer detached. The remote task keeps running.
    Detached,
}

/// One thing that happened to a call. Attempts are indexed from 0.
#[derive(Clone, Debug)]
pub enum CallEvent {
    RunRequested(RunRequest),
    /// The server's rule pack, or the call's arguments, have added to the rules of this run.
    RulesRefined(Arc<Rules>),
    /// The peer's claims are known. `arguments` are the ones to send, if the key was filled in.
    Prepared {
        claims: Claims,
        arguments: Option<RecordRef>,
    },
    Held,
    Approved {
        edit: Option<(RecordRef, Digest)>,
    },
    Denied {
        reason: Option<String>,
    },
    /// A breakpoint has stopped it. `by` is the filter that matched.
    Paused {
        point: PausePoint,
        by: Option<Box<str>>,
    },
    /// The call goes on, with the operator's arguments or result if there is an `edit`.
    Resumed {
        edit: Option<(RecordRef, Digest)>,
    },
    /// No call under this group waits for a person any longer.
    Released,
    /// The group is over.
    GroupClosed(GroupOutcome, Box<str>),
    Compensates(CallId),
    Faulted(FaultEvent),
    /// An attempt begins. This is recorded before its first byte leaves.
    Sending,
    /// An attempt by a tapped client begins, carrying this much of the client's own budget.
    Observed {
        budget: Option<Duration>,
    },
    /// The input that an attempt asked for is being sent, so that attempt is in flight again.
    Continued {
        attempt: usize,
    },
    /// The request that has just gone out brings input.
    InputSent(Round),
    /// A guarded client requests the call, for the first time or again. Its requests are indexed from 0.
    ClientRequested {
        terms: RetryTerms,
        key: Option<ClientKey>,
        /// How long ago its request reached the guard.
        waited: Duration,
    },
    /// A cancellation came after the answer, or may be another client's that uses the same ids.
    ClientMayHaveLeft,
    /// Whether the client has closed its input as a script does, and still waits for the answer.
    Piped(bool),
    /// The latest engine run was started for this client request.
    RunStartedFor {
        request: usize,
    },
    /// The client is no longer waiting. If it `aborts`, the peer is to be told so.
    ClientLeft {
        request: usize,
        aborts: bool,
    },
    Responded {
        request: usize,
        response: GuardResponse,
    },
    /// The response to this client request has left this process.
    Delivered {
        request: usize,
    },
    /// Another session has taken the call over.
    Moved,
    /// The attempt's HTTP request was answered with a status that is no success. Its outcome follows.
    HttpErrorReceived {
        attempt: usize,
    },
    Progressed {
        attempt: usize,
        fraction: Option<f32>,
    },
    Concluded {
        attempt: usize,
        outcome: Outcome,
        answer: Option<MessageRef>,
    },
    Abandoned {
        attempt: usize,
        why: AbandonReason,
    },
    /// An agent has let its LLM go on while the attempt is still open.
    Backgrounded {
        attempt: usize,
    },
    /// An attempt that was taken to have lost its caller has been heard of again.
    StillAwaited {
        attempt: usize,
    },
    CancelRequested {
        attempt: usize,
    },
    /// New credentials or a new list of tools were sought after its last attempt was refused.
    Renewed {
        is_renewed: bool,
    },
    /// The call waits for a person to log in, or no longer does.
    WaitingForLogin(bool),
    QuestionAsked(Box<Question>),
    /// The operator has answered the question with this index.
    QuestionAnswered {
        question: usize,
        answer: RecordRef,
    },
    /// Nobody is available to answer the peer's questions any longer.
    Unattended,
    /// The question that came in `source` got its answer, or else is no longer asked.
    QuestionClosed {
        source: MessageRef,
        is_answer: bool,
    },
    Task(TaskId, TaskUpdate),
    Verified(VerifyRun),
    /// The operator wants it stopped.
    Cancelled,
    /// The operator says whether it ran.
    Resolved {
        ran: bool,
    },
    /// The user of a guarded client says whether it ran.
    ResolvedByUser {
        ran: bool,
    },
    Stopped(StopReason),
    /// The peer did something odd that is worth a line in the story.
    Noted(String),
    /// The peer broke its protocol.
    ProtocolViolated(String),
    /// The process that owned the call is gone. When it went is not known.
    OwnerGone,
    /// Another process took over, so the old one's connections are closed by now.
    Adopted,
    /// Part of the recording is unreadable, and may have held an attempt.
    Gap,
}
