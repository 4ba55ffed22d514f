//! Work that a peer goes on with after it has answered, under an id of its own choosing.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{Attempt, Call, CallId, Cause, Reply, State, Time};
use crate::util::text::excerpt;

/// The most tasks kept for one call. The frames that name the rest are still in the recording.
pub(in crate::engine) const MAX_TASKS: usize = 64;

/// A task's id. It names a task only together with its peer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskId(Arc<str>);

impl TaskId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for TaskId {
    fn from(id: &str) -> TaskId {
        TaskId(id.into())
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&excerpt(&self.0))
    }
}

/// Where a task stands. Of several tasks, the one whose phase comes first speaks for their call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Completed,
    InputRequired,
    AuthRequired,
    Working,
    /// It has given a result that looks like a success, as a failed task's may, and its status has not been heard since.
    Ended,
    /// Its peer no longer knows it, and how it ended was never heard.
    Forgotten,
    Failed,
    Rejected,
    Canceled,
}

impl Phase {
    /// Whether the peer has said its last word on it.
    pub fn is_terminal(self) -> bool {
        matches!(self, Phase::Completed | Phase::Failed | Phase::Rejected | Phase::Canceled)
    }

    /// Whether it is alive, and waits for our side.
    pub fn is_interrupted(self) -> bool {
        matches!(self, Phase::InputRequired | Phase::AuthRequired)
    }

    /// Whether there is something to cancel.
    pub fn is_open(self) -> bool {
        self == Phase::Working || self.is_interrupted()
    }

    pub(in crate::engine) fn state(self) -> State {
        match self {
            Phase::Completed => State::Done,
            Phase::InputRequired | Phase::AuthRequired => State::NeedsInput,
            Phase::Working | Phase::Ended | Phase::Forgotten => State::InDoubt,
            Phase::Failed | Phase::Rejected => State::Failed,
            Phase::Canceled => State::Canceled,
        }
    }

    /// What the task does or did: "asks for input".
    pub fn predicate(self) -> &'static str {
        match self {
            Phase::Completed => "completed",
            Phase::InputRequired => "asks for input",
            Phase::AuthRequired => "asks for authorization",
            Phase::Working => "is working",
            Phase::Ended => "has ended, and no status has said whether it completed or failed",
            Phase::Forgotten => "is no longer known to the peer",
            Phase::Failed => "failed",
            Phase::Rejected => "was rejected",
            Phase::Canceled => "was canceled",
        }
    }
}

/// One thing that the peer said about a task, and where it can be read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub reply: Reply,
    /// The stream or response that it came in. An update continues only what came from there.
    pub source: u64,
    /// It is the whole task, and not an update.
    pub is_whole: bool,
}

#[derive(Clone, Debug)]
pub enum News {
    /// The answer to this attempt named it, or else a search did.
    Named {
        attempt: Option<usize>,
    },
    Heard {
        /// The phase and what the peer says about it, unless this is only more of its output.
        status: Option<(Phase, Option<Box<str>>)>,
        piece: Piece,
    },
    /// This was heard of it before the call had it.
    Recalled(Piece),
    /// The stream of its send ended with this error, which the agent's own code may have raised.
    Raised(Box<str>),
    /// Asking about it failed.
    Missed(Box<Cause>),
    Forgotten,
    /// The operator wants this one task stopped.
    Unwanted,
    CancelRequested,
    CancelFailed(Box<Cause>),
    /// Whether a tapped agent knows where it stands: it has just been told, or has lost its stream.
    Seen(bool),
    /// A later call has answered it, and has the rest of its story.
    HandedOn(CallId),
}

#[derive(Clone, Debug)]
pub struct Cancellation {
    /// When it was last requested, and how often under the latest order.
    pub requested: Time,
    pub(in crate::engine) tries: usize,
    /// Why the last request was not carried out, if that is known.
    pub problem: Option<Box<Cause>>,
    pub(in crate::engine) failed: Option<Time>,
}

/// What has come of asking the peer to cancel a task. None of it undoes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CancelState {
    Requested,
    Confirmed,
    /// It had ended in some other way.
    TooLate,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    /// The attempt whose answer named it. One that a search found has none.
    pub attempt: Option<usize>,
    pub named: Time,
    pub phase: Phase,
    /// When it came to be in that phase.
    pub since: Time,
    /// The start of the peer's latest word on its phase: its question, or why it failed.
    pub says: Option<Box<str>>,
    pub heard: Option<Time>,
    /// The latest failure to hear of it, and how many there have been in a row.
    pub miss: Option<(Time, Box<Cause>, usize)>,
    /// When the stream of its send ended with an error, and that error.
    pub raised: Option<(Time, Box<str>)>,
    pub cancel: Option<Cancellation>,
    pub pieces: Vec<Piece>,
    pub heir: Option<CallId>,
    pub(in crate::engine) is_unwanted: bool,
    pub(in crate::engine) is_seen: bool,
    /// When a tapped agent last asked after it, and was told.
    pub(in crate::engine) last_seen: Option<Time>,
    /// A tapped agent lost its stream, and has heard nothing since.
    pub(in crate::engine) is_dropped: bool,
}

impl Task {
    pub(in crate::engine) fn new(id: TaskId, at: Time) -> Task {
        Task {
            id,
            attempt: None,
            named: at,
            phase: Phase::Working,
            since: at,
            says: None,
            heard: None,
            miss: None,
            raised: None,
            cancel: None,
            pieces: Vec::new(),
            heir: None,
            is_unwanted: false,
            is_seen: false,
            last_seen: None,
            is_dropped: false,
        }
    }

    pub(in crate::engine) fn take_in(&mut self, at: Time, news: News) {
        match news {
            News::Named { attempt } => self.attempt = self.attempt.or(attempt),
            News::Heard { status, piece } => self.hear(at, status, piece),
            News::Recalled(piece) => self.pieces.push(piece),
            News::Raised(error) => self.raised = Some((at, error)),
            News::Missed(cause) => self.miss = Some((at, cause, self.miss.as_ref().map_or(1, |miss| miss.2 + 1))),
            News::Forgotten if self.phase.is_terminal() => {}
            News::Forgotten if self.phase == Phase::Forgotten => self.heard = Some(at),
            News::Forgotten => (self.phase, self.since, self.heard) = (Phase::Forgotten, at, Some(at)),
            News::Unwanted => self.is_unwanted = true,
            News::CancelRequested => {
                let tries = self.cancel.as_ref().map_or(1, |cancel| cancel.tries + 1);
                self.cancel = Some(Cancellation { requested: at, tries, problem: None, failed: None });
            }
            News::CancelFailed(cause) => {
                if let Some(cancel) = &mut self.cancel {
                    (cancel.problem, cancel.failed) = (Some(cause), Some(at));
                }
            }
            News::Seen(is_seen) => {
                (self.is_seen, self.is_dropped) = (is_seen, !is_seen);
                self.last_seen = is_seen.then_some(at).or(self.last_seen);
            }
            News::HandedOn(heir) => self.heir = Some(heir),
        }
    }

    fn hear(&mut self, at: Time, status: Option<(Phase, Option<Box<str>>)>, piece: Piece) {
        (self.heard, self.miss) = (Some(at), None);
        // A stream may lag behind the answer that told of the end.
        let is_final = piece.is_whole && status.as_ref().is_some_and(|(phase, _)| *phase == self.phase);
        if self.phase.is_terminal() && !is_final {
            return;
        }
        if let Some((phase, says)) = status {
            self.since = if phase == self.phase { self.since } else { at };
            (self.phase, self.says) = (phase, says);
        }
        // Of a run of polls, only the last is needed.
        self.pieces.pop_if(|last| piece.is_whole && last.source == Piece::ANSWER);
        self.pieces.push(piece);
    }

    /// A new order starts afresh: it asks for no cancellation unless it is told to.
    pub(in crate::engine) fn reorder(&mut self) {
        self.is_unwanted = false;
        self.cancel.iter_mut().for_each(|cancel| cancel.tries = 0);
    }

    /// The pieces that make up the task as it stands, with no part of it twice.
    ///
    /// A stream's updates build on that stream's own opening, whatever was polled or streamed beside it.
    pub fn chain(&self) -> Vec<Piece> {
        let (mut chain, mut rest) = (Vec::new(), &self.pieces[..]);
        while let Some(source) = rest.last().map(|last| last.source) {
            let whole = rest.iter().rposition(|it| it.source == source && it.is_whole);
            let from = whole.or(rest.iter().position(|it| it.source == source)).unwrap_or(0);
            chain.extend(rest[from..].iter().rev().filter(|it| it.source == source));
            rest = if whole.is_some() { &[] } else { &rest[..from] };
        }
        chain.reverse();
        chain
    }

    pub fn cancel_state(&self) -> Option<CancelState> {
        self.cancel.as_ref().map(|_| match self.phase {
            Phase::Canceled => CancelState::Confirmed,
            phase if phase.is_terminal() => CancelState::TooLate,
            _ => CancelState::Requested,
        })
    }

    /// Whether a tapped agent has been told that it has ended, or that it waits for input.
    pub(in crate::engine) fn is_seen_at_rest(&self) -> bool {
        self.phase != Phase::Working && self.last_seen >= Some(self.since)
    }

    /// When the peer was last asked about it, or spoke of it.
    pub(in crate::engine) fn last_contact(&self) -> Option<Time> {
        self.heard.max(self.miss.as_ref().map(|miss| miss.0))
    }
}

impl Piece {
    /// The source of an answer that nothing follows.
    pub const ANSWER: u64 = u64::MAX;
}

impl Call {
    /// The task that speaks for it. One that is being cancelled yields to all but those that came to nothing.
    pub fn task(&self) -> Option<&Task> {
        self.tasks().iter().min_by_key(|task| match task.is_unwanted && task.phase.is_open() {
            true => (Phase::Forgotten, true),
            false => (task.phase, false),
        })
    }

    /// The tasks of a send, each of which is one run. A tool call's task shows only that the work was accepted.
    pub(in crate::engine) fn sent_tasks(&self) -> &[Task] {
        if self.rules.finds_tasks() { self.tasks() } else { &[] }
    }

    /// The task that speaks for a send.
    pub fn sent_task(&self) -> Option<&Task> {
        self.task().filter(|_| self.rules.finds_tasks())
    }

    /// Whether it is a send, or a tool call that waits on a task.
    pub fn has_tasks(&self) -> bool {
        self.rules.finds_tasks() || (self.deferral().is_some() && self.awaited().is_none())
    }

    /// The task in which a tool call's outcome is still to come.
    pub fn deferral(&self) -> Option<&Task> {
        self.tasks().iter().filter(|task| self.is_owed_by(task)).min_by_key(|task| (!task.phase.is_open(), task.phase))
    }

    pub(in crate::engine) fn is_owed_by(&self, task: &Task) -> bool {
        task.attempt.and_then(|attempt| self.attempts.get(attempt)).is_some_and(Attempt::is_deferred)
    }

    /// Whether the operator has asked for one of its tasks to be cancelled, and that has yet to succeed or fail.
    pub fn is_cancelling(&self) -> bool {
        let has_failed = |task: &Task| {
            task.cancel.as_ref().is_some_and(|it| it.problem.is_some() && task.last_contact() > Some(it.requested))
        };
        self.tasks().iter().any(|task| task.is_unwanted && task.phase.is_open() && !has_failed(task))
    }

    /// A task that can still be cancelled, beside the one that speaks for it.
    pub fn spare_task(&self) -> Option<&Task> {
        let lead = self.task()?;
        self.tasks().iter().rfind(|task| task.id != lead.id && task.phase.is_open())
    }

    /// Whether a tapped agent knows of a task of its that is working, and so may be waiting for it.
    pub fn is_watched(&self) -> bool {
        self.tasks().iter().any(|task| task.phase == Phase::Working && task.is_seen)
    }

    /// Whether it has a task that was working when last heard of, and that nobody has accounted for.
    pub(in crate::engine) fn has_stray_task(&self) -> bool {
        let is_stray = |task: &Task| task.phase == Phase::Working && !task.is_seen && task.heir.is_none();
        self.tasks().iter().any(is_stray) && !self.is_said_to_have_run()
    }

    /// Whether it is a send that was seen to start a task which nothing has named. That is no sign of how it ended.
    pub fn has_unnamed_task(&self) -> bool {
        let is_unnamed = self.rules.finds_tasks() && self.tasks().is_empty();
        is_unnamed
            && !self.attempts.iter().any(Attempt::succeeded)
            && self.runs().min > 0
            && !self.is_said_to_have_run()
    }

    /// Whether the operator says that it ran, and nothing has been sent since.
    pub(in crate::engine) fn is_said_to_have_run(&self) -> bool {
        self.words().last().is_some_and(|word| word.ran && self.attempts[word.attempts..].iter().all(Attempt::is_void))
    }
}
