//! Work that a peer continues after it has answered, under an id that the peer chooses.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{Attempt, Call, CallId, Cause, MessageRef, State, Time};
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

/// A task's status. Of a call's tasks, the one whose phase is listed first decides the call's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskPhase {
    Completed,
    InputRequired,
    AuthRequired,
    Working,
    /// The task has given a result that looks like a success, as a failed task's may, and no status has come since.
    Ended,
    /// The peer no longer knows the task, and never reported how it ended.
    Forgotten,
    Failed,
    Rejected,
    Canceled,
}

impl TaskPhase {
    /// Whether the peer has reported how the task ended.
    pub fn is_terminal(self) -> bool {
        matches!(self, TaskPhase::Completed | TaskPhase::Failed | TaskPhase::Rejected | TaskPhase::Canceled)
    }

    /// Whether the task is alive, and waits for input or authorization.
    pub fn is_interrupted(self) -> bool {
        matches!(self, TaskPhase::InputRequired | TaskPhase::AuthRequired)
    }

    /// Whether there is something to cancel.
    pub fn is_open(self) -> bool {
        self == TaskPhase::Working || self.is_interrupted()
    }

    pub(in crate::engine) fn state(self) -> State {
        match self {
            TaskPhase::Completed => State::Done,
            TaskPhase::InputRequired | TaskPhase::AuthRequired => State::NeedsInput,
            TaskPhase::Working | TaskPhase::Ended | TaskPhase::Forgotten => State::InDoubt,
            TaskPhase::Failed | TaskPhase::Rejected => State::Failed,
            TaskPhase::Canceled => State::Canceled,
        }
    }

    /// What the task does or did: "asks for input".
    pub fn predicate(self) -> &'static str {
        match self {
            TaskPhase::Completed => "completed",
            TaskPhase::InputRequired => "asks for input",
            TaskPhase::AuthRequired => "asks for authorization",
            TaskPhase::Working => "is working",
            TaskPhase::Ended => "has ended, and no status has said whether it completed or failed",
            TaskPhase::Forgotten => "is no longer known to the peer",
            TaskPhase::Failed => "failed",
            TaskPhase::Rejected => "was rejected",
            TaskPhase::Canceled => "was canceled",
        }
    }
}

/// Refers to one message from the peer about a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkRef {
    pub message: MessageRef,
    /// The stream or response that the message came in. An update continues only the chunks from the same source.
    pub source: u64,
    /// The message is the whole task, and not an update.
    pub is_whole: bool,
}

/// What a peer says about a task's status: its question, or why it failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatusMessage {
    /// The start of the message.
    pub text: Box<str>,
    /// The task has failed, and the message says that a reply was lost behind the peer.
    pub is_lost_reply: bool,
}

#[derive(Clone, Debug)]
pub enum TaskUpdate {
    /// The answer to this attempt named the task, or else a search did.
    Named {
        attempt: Option<usize>,
    },
    Reported {
        /// The phase and what the peer says about it, unless this is only more of its output.
        status: Option<(TaskPhase, Option<StatusMessage>)>,
        chunk: ChunkRef,
    },
    /// A message about the task that came before the task belonged to the call.
    Recalled(ChunkRef),
    /// The stream of its send ended with this error, which the A2A peer's own code may have raised.
    StreamFailed(Box<str>),
    /// Polling the task failed.
    PollFailed(Box<Cause>),
    Forgotten,
    /// The operator wants this one task stopped.
    Unwanted,
    CancelRequested,
    CancelFailed(Box<Cause>),
    /// Whether a tapped client knows the task's status: it has just received that, or has lost its stream.
    SeenByClient(bool),
    /// A later call has answered the task, and follows it from now on.
    ContinuedBy(CallId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancellation {
    /// When the cancellation was last requested. `tries` counts the requests in the latest engine run.
    pub requested: Time,
    pub(in crate::engine) tries: usize,
    /// Why the last request was not carried out, if that is known.
    pub problem: Option<Box<Cause>>,
    pub(in crate::engine) failed: Option<Time>,
}

/// The outcome of asking the peer to cancel a task. No outcome undoes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CancelState {
    Requested,
    Confirmed,
    /// The task had ended in some other way.
    TooLate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    /// The attempt whose answer named the task. A task that a search found has none.
    pub attempt: Option<usize>,
    pub named_at: Time,
    pub phase: TaskPhase,
    /// When the task entered its phase.
    pub since: Time,
    /// The start of the peer's latest status message: its question, or why it failed.
    pub status_text: Option<Box<str>>,
    /// The task failed because a reply was lost behind the peer, so its work may have taken effect.
    pub has_lost_reply: bool,
    pub last_update: Option<Time>,
    /// The latest failure to poll it, and how many there have been in a row.
    pub poll_failure: Option<(Time, Box<Cause>, usize)>,
    /// When the stream of its send ended with an error, and that error.
    pub stream_error: Option<(Time, Box<str>)>,
    pub cancel: Option<Cancellation>,
    pub chunks: Vec<ChunkRef>,
    pub continued_by: Option<CallId>,
    pub(in crate::engine) is_unwanted: bool,
    pub(in crate::engine) is_seen: bool,
    /// When a tapped client last received its status.
    pub(in crate::engine) last_seen: Option<Time>,
    /// A tapped client lost its stream, and has received nothing since.
    pub(in crate::engine) is_dropped: bool,
}

impl Task {
    pub(in crate::engine) fn new(id: TaskId, at: Time) -> Task {
        Task {
            id,
            attempt: None,
            named_at: at,
            phase: TaskPhase::Working,
            since: at,
            status_text: None,
            has_lost_reply: false,
            last_update: None,
            poll_failure: None,
            stream_error: None,
            cancel: None,
            chunks: Vec::new(),
            continued_by: None,
            is_unwanted: false,
            is_seen: false,
            last_seen: None,
            is_dropped: false,
        }
    }

    pub(in crate::engine) fn apply(&mut self, at: Time, update: TaskUpdate) {
        match update {
            TaskUpdate::Named { attempt } => self.attempt = self.attempt.or(attempt),
            TaskUpdate::Reported { status, chunk } => self.apply_report(at, status, chunk),
            TaskUpdate::Recalled(chunk) => self.chunks.push(chunk),
            TaskUpdate::StreamFailed(error) => self.stream_error = Some((at, error)),
            TaskUpdate::PollFailed(cause) => {
                let in_a_row = self.poll_failure.as_ref().map_or(1, |(_, _, earlier)| earlier + 1);
                self.poll_failure = Some((at, cause, in_a_row));
            }
            TaskUpdate::Forgotten if self.phase.is_terminal() => {}
            TaskUpdate::Forgotten => {
                self.last_update = Some(at);
                self.set_phase(at, TaskPhase::Forgotten);
            }
            TaskUpdate::Unwanted => self.is_unwanted = true,
            TaskUpdate::CancelRequested => {
                let tries = self.cancel.as_ref().map_or(1, |cancel| cancel.tries + 1);
                self.cancel = Some(Cancellation { requested: at, tries, problem: None, failed: None });
            }
            TaskUpdate::CancelFailed(cause) => {
                if let Some(cancel) = &mut self.cancel {
                    cancel.problem = Some(cause);
                    cancel.failed = Some(at);
                }
            }
            TaskUpdate::SeenByClient(is_seen) => {
                self.is_seen = is_seen;
                self.is_dropped = !is_seen;
                if is_seen {
                    self.last_seen = Some(at);
                }
            }
            TaskUpdate::ContinuedBy(call) => self.continued_by = Some(call),
        }
    }

    fn set_phase(&mut self, at: Time, phase: TaskPhase) {
        if phase != self.phase {
            self.phase = phase;
            self.since = at;
        }
    }

    fn apply_report(&mut self, at: Time, status: Option<(TaskPhase, Option<StatusMessage>)>, chunk: ChunkRef) {
        self.last_update = Some(at);
        self.poll_failure = None;
        // A stream may lag behind the answer that reported the end.
        let is_final = chunk.is_whole && status.as_ref().is_some_and(|(phase, _)| *phase == self.phase);
        if self.phase.is_terminal() && !is_final {
            return;
        }
        if let Some((phase, message)) = status {
            self.set_phase(at, phase);
            self.has_lost_reply |= message.as_ref().is_some_and(|message| message.is_lost_reply);
            self.status_text = message.map(|message| message.text);
        }
        // Of a run of polls, only the last is needed.
        self.chunks.pop_if(|last| chunk.is_whole && last.source == ChunkRef::ANSWER);
        self.chunks.push(chunk);
    }

    /// A new engine run does not carry on an earlier run's cancellation.
    pub(in crate::engine) fn reset_for_new_run(&mut self) {
        self.is_unwanted = false;
        if let Some(cancel) = &mut self.cancel {
            cancel.tries = 0;
        }
    }

    /// The chunks that make up the task's current state, with no part of it twice.
    ///
    /// A stream's updates build on that stream's own first snapshot, whatever was polled or streamed beside it.
    pub fn current_chunks(&self) -> Vec<ChunkRef> {
        let mut current = Vec::new();
        let mut earlier = &self.chunks[..];
        while let Some(source) = earlier.last().map(|last| last.source) {
            let snapshot = earlier.iter().rposition(|chunk| chunk.source == source && chunk.is_whole);
            let from = snapshot.or(earlier.iter().position(|chunk| chunk.source == source)).unwrap_or(0);
            current.extend(earlier[from..].iter().rev().filter(|chunk| chunk.source == source));
            if snapshot.is_some() {
                break;
            }
            earlier = &earlier[..from];
        }
        current.reverse();
        current
    }

    pub fn cancel_state(&self) -> Option<CancelState> {
        self.cancel.as_ref().map(|_| match self.phase {
            TaskPhase::Canceled => CancelState::Confirmed,
            phase if phase.is_terminal() => CancelState::TooLate,
            _ => CancelState::Requested,
        })
    }

    /// Whether a tapped client has been told that it has ended, or that it waits for input.
    pub(in crate::engine) fn is_seen_settled(&self) -> bool {
        self.phase != TaskPhase::Working && self.last_seen >= Some(self.since)
    }

    /// When the task was last polled or reported on.
    pub(in crate::engine) fn last_contact(&self) -> Option<Time> {
        self.last_update.max(self.poll_failure.as_ref().map(|(at, ..)| *at))
    }
}

impl ChunkRef {
    /// The source of an answer that nothing follows.
    pub const ANSWER: u64 = u64::MAX;
}

impl Call {
    /// The task that decides the call's state. A task that is being cancelled ranks just above those that failed.
    pub fn task(&self) -> Option<&Task> {
        self.tasks().iter().min_by_key(|task| {
            let is_being_cancelled = task.is_unwanted && task.phase.is_open();
            (if is_being_cancelled { TaskPhase::Forgotten } else { task.phase }, is_being_cancelled)
        })
    }

    /// The tasks of a send, each of which is one run. A tool call's task shows only that the work was accepted.
    pub(in crate::engine) fn sent_tasks(&self) -> &[Task] {
        if self.is_send() { self.tasks() } else { &[] }
    }

    /// The task that decides a send's state.
    pub fn sent_task(&self) -> Option<&Task> {
        if self.is_send() { self.task() } else { None }
    }

    /// Whether the call is a send, or a tool call that waits on a task.
    pub fn has_tasks(&self) -> bool {
        self.is_send() || (self.deferred_task().is_some() && self.awaited_attempt().is_none())
    }

    /// The task in which a tool call's outcome is still to come.
    pub fn deferred_task(&self) -> Option<&Task> {
        self.tasks()
            .iter()
            .filter(|task| self.is_deferred_to(task))
            .min_by_key(|task| (!task.phase.is_open(), task.phase))
    }

    pub(in crate::engine) fn is_deferred_to(&self, task: &Task) -> bool {
        task.attempt.and_then(|attempt| self.attempts.get(attempt)).is_some_and(Attempt::is_deferred)
    }

    /// Whether the operator has asked for one of its tasks to be cancelled, and that has yet to succeed or fail.
    pub fn is_cancelling(&self) -> bool {
        let has_failed = |task: &Task| {
            task.cancel
                .as_ref()
                .is_some_and(|cancel| cancel.problem.is_some() && task.last_contact() > Some(cancel.requested))
        };
        self.tasks().iter().any(|task| task.is_unwanted && task.phase.is_open() && !has_failed(task))
    }

    /// A task that can still be cancelled, other than the one that decides the call's state.
    pub fn spare_task(&self) -> Option<&Task> {
        let lead = self.task()?;
        self.tasks().iter().rfind(|task| task.id != lead.id && task.phase.is_open())
    }

    /// Whether a tapped client knows that one of the call's tasks is working, and so may be waiting for it.
    pub fn is_watched(&self) -> bool {
        self.tasks().iter().any(|task| task.phase == TaskPhase::Working && task.is_seen)
    }

    /// Whether the call has a task that was working when last reported, and that nobody has accounted for.
    pub(in crate::engine) fn has_orphaned_task(&self) -> bool {
        let is_orphaned =
            |task: &Task| task.phase == TaskPhase::Working && !task.is_seen && task.continued_by.is_none();
        self.tasks().iter().any(is_orphaned) && !self.is_resolved_as_run()
    }

    /// Whether the call is a send that was seen to start a task whose id is unknown. Such a task may have ended in any
    /// way.
    pub fn has_unnamed_task(&self) -> bool {
        let is_unnamed = self.is_send() && self.tasks().is_empty();
        is_unnamed && !self.attempts.iter().any(Attempt::succeeded) && self.runs().min > 0 && !self.is_resolved_as_run()
    }

    /// Whether the operator says that it ran, and nothing has been sent since.
    pub(in crate::engine) fn is_resolved_as_run(&self) -> bool {
        self.resolutions().last().is_some_and(|resolution| {
            resolution.ran && self.attempts[resolution.attempts..].iter().all(Attempt::never_ran)
        })
    }
}
