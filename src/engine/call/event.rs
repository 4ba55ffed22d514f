//! Everything that can happen to a call.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::guard::Telling;
use crate::engine::{
    Body, CallId, Claims, Digest, Ending, Injected, Leave, Look, News, Outcome, Point, Question, Reply, Round, Rules,
    TaskId,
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

/// Sets the engine to work on a call, with a fresh budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub goal: Goal,
    pub approval: Approval,
    pub rules: Arc<Rules>,
}

/// Why the engine stopped working on a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The outcome is known, or cannot get better.
    Finished,
    /// It may have run, and only the operator can take it further.
    Doubt,
    Attempts,
    Budget,
    Cancelled,
    Denied,
    /// It needs approval, and there is nobody to ask.
    Unapproved,
    HoldExpired,
    /// It is declared at-most-once, and no key would reach the peer.
    NoKey,
    /// The process that was working on it ended.
    Crashed,
    /// The agent that asked for it is no longer waiting.
    CallerLeft,
    /// Whoever was only looking on has gone, and has left its task running.
    Detached,
}

/// One thing that happened to a call. Attempts are numbered from 0.
#[derive(Clone, Debug)]
pub enum Fact {
    Ordered(Order),
    /// The peer's claims are known. `arguments` are the ones to send, if the key was filled in.
    Prepared {
        claims: Claims,
        arguments: Option<Body>,
    },
    Held,
    Approved {
        edit: Option<(Body, Digest)>,
    },
    Denied {
        reason: Option<String>,
    },
    /// A breakpoint has stopped it. `by` is the filter that matched.
    Paused {
        point: Point,
        by: Option<Box<str>>,
    },
    /// It goes on, with the operator's arguments or result if there is an `edit`.
    Resumed {
        edit: Option<(Body, Digest)>,
    },
    /// No call under this scope waits for a person any longer.
    Released,
    /// The scope is over.
    Closed(Ending, Box<str>),
    Compensates(CallId),
    Faulted(Injected),
    /// An attempt begins. This is on record before its first byte leaves.
    Sending,
    /// An attempt by a tapped agent begins, carrying this much of the agent's own budget.
    Observed {
        budget: Option<Duration>,
    },
    /// The input that an attempt asked for is being sent, so that attempt is out again.
    Continued {
        attempt: usize,
    },
    /// The request that has just gone out brings input.
    Brought(Round),
    /// A guarded agent asks for the call, for the first time or again. Visits are numbered from 0.
    Visited {
        may_pose: bool,
        /// How long ago its request reached the guard.
        waited: Duration,
    },
    /// A cancellation came that may be this agent's, or another's that uses the same ids.
    MayHaveLeft,
    /// The latest order was given for this visit.
    OrderedFor {
        visit: usize,
    },
    /// The agent is no longer waiting. If it `aborts`, the peer is to be told so.
    Departed {
        visit: usize,
        aborts: bool,
    },
    Told {
        visit: usize,
        what: Telling,
    },
    /// What it was told has left this process.
    Delivered {
        visit: usize,
    },
    /// Its story goes on in another session.
    Moved,
    Progressed {
        attempt: usize,
        fraction: Option<f32>,
    },
    Concluded {
        attempt: usize,
        outcome: Outcome,
        answer: Option<Reply>,
    },
    Left {
        attempt: usize,
        why: Leave,
    },
    CancelRequested {
        attempt: usize,
    },
    /// New credentials or a new list of tools were sought after its last attempt was refused.
    Renewed {
        is_renewed: bool,
    },
    /// It waits for a person to log in, or no longer does.
    Waiting(bool),
    Asked(Box<Question>),
    /// The operator has answered the question with this number.
    Decided {
        question: usize,
        answer: Body,
    },
    /// Whoever was there to answer its questions cannot.
    Unattended,
    /// The question that came in `source` got its answer, or else is no longer asked.
    Replied {
        source: Reply,
        is_answer: bool,
    },
    Task(TaskId, News),
    Looked(Look),
    /// The operator wants it stopped.
    Cancelled,
    /// The operator says whether it ran.
    Resolved {
        ran: bool,
    },
    Stopped(Stop),
    /// The peer did something odd that is worth a line in the story.
    Noted(String),
    /// The peer broke its protocol.
    Breached(String),
    /// The process that owned the call is gone. When it went is not known.
    OwnerGone,
    /// Another process took over, so the old one's connections are closed by now.
    Adopted,
    /// Part of the recording is unreadable, and may have held an attempt.
    Gap,
}
