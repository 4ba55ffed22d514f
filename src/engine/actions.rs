//! Which action an operator may take on a call.
//!
//! [`check`] says whether an action is allowed, and why not. The runtime asks it before it records anything.
//! [`is_offered`] says whether a user interface should show the action. That is a different question: an action can
//! be allowed and pointless, such as verifying a call whose runs are known.

use std::fmt;

use super::{Attempt, Call, CallKind, Flag, Goal, State, TaskPhase};

/// An operator's action, with only the details that decide whether it is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    /// Sends the call again, as far as its contract allows.
    Retry,
    /// Sends the call again regardless. A request that arrives twice must not send it twice, so the request says how
    /// many attempts the operator knew of.
    Force {
        known_attempts: usize,
    },
    Verify,
    Attach,
    /// Cancels the call, with all of its tasks.
    Cancel,
    CancelOneTask,
    /// Cancels the calls under it.
    CancelChildren,
    Approve,
    Deny,
    /// Answers a question of the peer's.
    Answer,
    /// Continues from a breakpoint.
    Resume,
    /// Changes the arguments, and then approves, resumes or replays the call.
    Edit,
    /// Sends the request as a new call.
    Replay,
    Compensate,
    /// Sends a new message in the context of a task that has ended.
    FollowUp,
    /// Records whether the call ran. `ran` is `None` while the operator has yet to say which.
    Resolve {
        ran: Option<bool>,
    },
    /// Saves or opens the files in the answer.
    UseFiles,
    /// Records that a call in another session has answered one of its tasks.
    TransferTask,
    /// Records that another session has taken the call over, as this generation.
    Move {
        generation: u16,
    },
}

impl ActionKind {
    /// The action that starts an engine run with this goal.
    pub fn run(goal: Goal, known_attempts: usize) -> ActionKind {
        match goal {
            Goal::Complete => ActionKind::Retry,
            Goal::Force => ActionKind::Force { known_attempts },
            Goal::Verify => ActionKind::Verify,
            Goal::Attach => ActionKind::Attach,
        }
    }
}

/// Why an action is not allowed. The text is a predicate that follows "call ID".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ActionRefusal {
    #[error("is a handshake or a list, and takes no actions")]
    NotWork,
    #[error("has been taken over by a later session; name it again by its id")]
    Moved,
    #[error("is {}, and only stands for the calls under it", InWords(*.0))]
    Group(State),
    #[error("is a model's turn; `indoubt agent --fork` asks for it again")]
    LlmTurn,
    #[error("is of a coding agent's own tool, which only that agent can run; `resolve` says whether it ran")]
    AgentsOwnTool,
    #[error("shares its key with another call of its probe, so only a new probe sends it again")]
    KeyReused,
    #[error("has come back here since")]
    MovedBack,
    #[error("is under way or has just been sent again; look at it before you force it")]
    ChangedSinceSeen,
    #[error("is a tool call, which has no task to attach to; use `verify`")]
    NoTaskToAttach,
    #[error("is a tool call, and has no tasks")]
    NoTaskToCancel,
    #[error("is {}, and there is no request left to cancel", InWords(*.0))]
    NothingToCancel(State),
    #[error("is not waiting for approval; its state is {}", InWords(*.0))]
    NotHeld(State),
    #[error("is still under way; wait, or cancel it first")]
    StillActive,
    #[error("never reached the tool, so it cannot have run")]
    NeverReachedTool,
    #[error("was answered with success, so it ran; to send it again, use `replay` or `retry --force`")]
    Succeeded,
    #[error("has a task that may still run it; `attach` or `cancel` asks the server about that")]
    TaskMayStillRun,
}

struct InWords(State);

impl fmt::Display for InWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name().replace('_', " "))
    }
}

/// Checks that an action is allowed on a call.
///
/// Starting a run on an active call is allowed, unless it is forced. The caller should then do nothing.
pub fn check(call: &Call, action: ActionKind) -> Result<(), ActionRefusal> {
    refuse_if(!call.target.is_work(), ActionRefusal::NotWork)?;
    refuse_if(!call.is_present(), ActionRefusal::Moved)?;
    if call.is_group() {
        let is_cancel = action == ActionKind::Cancel && call.has_active_run();
        return refuse_if(!is_cancel, ActionRefusal::Group(call.state()));
    }
    refuse_if(needs_agent(call, action), ActionRefusal::AgentsOwnTool)?;
    match action {
        ActionKind::Retry => check_resend(call),
        ActionKind::Force { known_attempts } => {
            check_resend(call)?;
            refuse_if(call.is_active() || call.attempts.len() != known_attempts, ActionRefusal::ChangedSinceSeen)
        }
        ActionKind::Verify => refuse_if(call.kind() == CallKind::Turn, ActionRefusal::LlmTurn),
        ActionKind::Attach => {
            refuse_if(call.kind() == CallKind::Turn, ActionRefusal::LlmTurn)?;
            refuse_if(!call.is_active() && !call.has_tasks(), ActionRefusal::NoTaskToAttach)
        }
        ActionKind::Cancel => {
            let is_over = cancel_scope(call) == CancelScope::Request && !call.is_active() && !call.has(Flag::Orphan);
            refuse_if(is_over, ActionRefusal::NothingToCancel(call.state()))
        }
        ActionKind::CancelOneTask => refuse_if(!call.has_tasks(), ActionRefusal::NoTaskToCancel),
        ActionKind::Approve | ActionKind::Deny => {
            refuse_if(call.state() != State::Held, ActionRefusal::NotHeld(call.state()))
        }
        ActionKind::Resolve { ran } => check_resolve(call, ran),
        ActionKind::Move { generation } => refuse_if(generation <= call.generation, ActionRefusal::MovedBack),
        // Whatever else can go wrong with these depends on their input.
        ActionKind::CancelChildren
        | ActionKind::Answer
        | ActionKind::Resume
        | ActionKind::Edit
        | ActionKind::Replay
        | ActionKind::Compensate
        | ActionKind::FollowUp
        | ActionKind::UseFiles
        | ActionKind::TransferTask => Ok(()),
    }
}

fn check_resend(call: &Call) -> Result<(), ActionRefusal> {
    refuse_if(call.kind() == CallKind::Turn, ActionRefusal::LlmTurn)?;
    refuse_if(call.rules.is_key_reused, ActionRefusal::KeyReused)
}

fn check_resolve(call: &Call, ran: Option<bool>) -> Result<(), ActionRefusal> {
    refuse_if(call.is_active(), ActionRefusal::StillActive)?;
    check_against_evidence(call, ran)
}

/// Whether a guarded client's user could truthfully say either that the call ran or that it did not.
///
/// The blocked request that the user is asked for may still be open, but nothing else may be under way.
pub fn can_be_put_to_user(call: &Call) -> bool {
    let is_idle = !call.has_active_run() && call.awaited_attempt().is_none();
    is_idle && [true, false].into_iter().all(|ran| check_against_evidence(call, Some(ran)).is_ok())
}

fn check_against_evidence(call: &Call, ran: Option<bool>) -> Result<(), ActionRefusal> {
    match ran {
        Some(true) => refuse_if(call.attempts.iter().all(Attempt::never_ran), ActionRefusal::NeverReachedTool),
        Some(false) => {
            let has_succeeded = call.attempts.iter().any(Attempt::succeeded) || call.sent_task().is_some();
            refuse_if(has_succeeded, ActionRefusal::Succeeded)?;
            let may_run = call.deferred_task().is_some_and(|task| task.phase.is_open() && task.poll_failure.is_none());
            refuse_if(may_run, ActionRefusal::TaskMayStillRun)
        }
        None => Ok(()),
    }
}

fn refuse_if(condition: bool, refusal: ActionRefusal) -> Result<(), ActionRefusal> {
    if condition { Err(refusal) } else { Ok(()) }
}

/// What cancelling a call stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CancelScope {
    /// The group, and the calls under it.
    Group,
    Tasks,
    /// Nothing is in flight, so the operator only gives up on the peer's question.
    Question,
    Request,
}

pub fn cancel_scope(call: &Call) -> CancelScope {
    if call.is_group() {
        CancelScope::Group
    } else if call.has_tasks() {
        CancelScope::Tasks
    } else if !call.is_active() && call.state() == State::NeedsInput {
        CancelScope::Question
    } else {
        CancelScope::Request
    }
}

/// Whether records can be added to a call's session. Only the user's own sessions are writable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionAccess {
    Writable,
    ReadOnly,
}

/// Whether a user interface should offer an action on a call.
///
/// For [`ActionKind::CancelChildren`], the caller still has to check that some child can be cancelled.
pub fn is_offered(call: &Call, action: ActionKind, access: SessionAccess) -> bool {
    if !call.is_listed() {
        return false;
    }
    let is_writable = access == SessionAccess::Writable;
    if call.is_group() {
        return match action {
            ActionKind::Cancel => is_writable && call.has_active_run(),
            ActionKind::CancelChildren => !call.has_active_run(),
            _ => false,
        };
    }
    let state = call.state();
    if call.paused().is_some() {
        return match action {
            ActionKind::Resume | ActionKind::Edit => is_writable,
            ActionKind::Deny => is_writable && state == State::Held,
            _ => false,
        };
    }

    if needs_agent(call, action) {
        return false;
    }

    let runs = call.runs();
    let is_idle = !call.is_active();
    let can_approve = is_writable && state == State::Held;
    let can_replay = is_idle && matches!(call.kind(), CallKind::Tool | CallKind::Send | CallKind::Fetch);
    match action {
        ActionKind::Approve | ActionKind::Deny => can_approve,
        ActionKind::Replay => can_replay,
        ActionKind::Edit => can_approve || can_replay,
        ActionKind::UseFiles => call.answer().is_some(),
        ActionKind::CancelChildren => true,
        ActionKind::Retry | ActionKind::Force { .. } => {
            // A task that is still open is answered or attached to, and never retried.
            let has_open_task = call.task().is_some_and(|task| task.phase.is_open());
            is_writable && call.kind() != CallKind::Turn && is_idle && state != State::Done && !has_open_task
        }
        ActionKind::Verify => {
            let may_learn_more = !runs.is_exact() || (call.is_send() && runs.max > 0);
            is_writable && is_idle && call.is_write() && may_learn_more
        }
        ActionKind::Resolve { .. } => {
            let is_unknown = if call.task().is_some() && runs.min > 0 {
                state == State::InDoubt
            } else {
                is_idle && runs.min == 0 && runs.max > 0
            };
            is_writable && call.kind() != CallKind::Turn && is_unknown
        }
        ActionKind::Cancel => is_writable && state != State::Held && (state == State::Running || call.is_cancellable()),
        ActionKind::Compensate => {
            let has_ended = matches!(state, State::Done | State::Failed | State::Canceled);
            is_writable && has_ended && call.is_write() && matches!(call.kind(), CallKind::Tool | CallKind::Send)
        }
        ActionKind::Answer => is_writable && is_answerable(call),
        ActionKind::Attach => is_writable && is_attachable(call),
        ActionKind::FollowUp => is_writable && is_idle && call.sent_task().is_some_and(|task| task.phase.is_terminal()),
        ActionKind::Resume | ActionKind::CancelOneTask | ActionKind::TransferTask | ActionKind::Move { .. } => false,
    }
}

/// Whether an action would have to reach a coding agent's own tool, such as its shell.
fn needs_agent(call: &Call, action: ActionKind) -> bool {
    use ActionKind::{Cancel, Compensate, Edit, Force, Replay, Retry, Verify};
    let is_for_tool = match action {
        Retry | Force { .. } | Verify | Replay | Compensate => true,
        Edit | Cancel => call.state() != State::Held,
        _ => false,
    };
    is_for_tool && call.rules.class.is_some()
}

/// Whether the call has a question that the operator can answer, or a task whose question can be fetched.
pub fn is_answerable(call: &Call) -> bool {
    if call.state() != State::NeedsInput {
        return false;
    }
    if call.is_send() {
        return call.task().is_some_and(|task| task.continued_by.is_none());
    }
    call.open_question().is_some() || (call.deferred_task().is_some() && !call.is_in_progress())
}

fn is_attachable(call: &Call) -> bool {
    if call.state() != State::InDoubt {
        return false;
    }
    if call.is_send() {
        return call.task().is_none_or(|task| task.continued_by.is_none() && task.phase == TaskPhase::Working);
    }
    // A task that has ended may still have its result or its status to give.
    call.deferred_task()
        .is_some_and(|task| matches!(task.phase, TaskPhase::Working | TaskPhase::Completed | TaskPhase::Ended))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::{blank_call, blank_call_of};
    use crate::engine::{CallEvent, Cause, Moment, Outcome};

    fn call_ending_in(outcome: Outcome) -> Call {
        let mut call = blank_call(1);
        call.apply(Moment::default(), CallEvent::Sending);
        call.apply(Moment::default(), CallEvent::Concluded { attempt: 0, outcome, answer: None });
        call
    }

    #[test]
    fn force_is_refused_after_an_attempt_that_the_operator_has_not_seen() {
        let call = call_ending_in(Outcome::Lost(Cause::transient("lost")));
        assert_eq!(check(&call, ActionKind::Force { known_attempts: 1 }), Ok(()));
        assert_eq!(check(&call, ActionKind::Force { known_attempts: 0 }), Err(ActionRefusal::ChangedSinceSeen));
    }

    #[test]
    fn a_resolution_cannot_contradict_the_wire() {
        let resolve = |outcome, ran| check(&call_ending_in(outcome), ActionKind::Resolve { ran: Some(ran) });
        assert_eq!(resolve(Outcome::Success, false), Err(ActionRefusal::Succeeded));
        assert_eq!(resolve(Outcome::NotSent(Cause::transient("down")), true), Err(ActionRefusal::NeverReachedTool));
        assert_eq!(resolve(Outcome::Lost(Cause::transient("lost")), false), Ok(()));
    }

    #[test]
    fn an_llm_turn_is_never_retried() {
        let call = blank_call_of(CallKind::Turn, 1);
        assert_eq!(check(&call, ActionKind::Retry), Err(ActionRefusal::LlmTurn));
        assert!(!is_offered(&call, ActionKind::Retry, SessionAccess::Writable));
    }

    #[test]
    fn a_call_in_a_read_only_session_can_be_replayed_but_not_retried() {
        let call = call_ending_in(Outcome::Lost(Cause::transient("lost")));
        assert!(is_offered(&call, ActionKind::Retry, SessionAccess::Writable));
        assert!(!is_offered(&call, ActionKind::Retry, SessionAccess::ReadOnly));
        assert!(is_offered(&call, ActionKind::Replay, SessionAccess::ReadOnly));
    }

    #[test]
    fn a_refusal_names_the_state_in_words() {
        let call = call_ending_in(Outcome::Lost(Cause::transient("lost")));
        let refusal = check(&call, ActionKind::Approve).unwrap_err();
        assert_eq!(refusal.to_string(), "is not waiting for approval; its state is in doubt");
    }
}
