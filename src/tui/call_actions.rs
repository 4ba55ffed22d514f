//! Decides which commands apply to one call, and builds the requests for them.

use crate::engine::actions::{ActionKind, SessionAccess, is_offered};
use crate::engine::{Call, CallKind};
use crate::runtime::Action;
use crate::session::{CallProtocol, CallRef, Session, check_peer_is_readable};
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{Command, Group, binding};
use crate::tui::sessions::OpenSessions;
use crate::tui::summaries::argument_summary;
use crate::tui::worker::request::Request;

/// One call, for deciding which commands apply to it and building their requests, dialogs and forms.
#[derive(Clone, Copy)]
pub struct CallActions<'a> {
    pub sessions: &'a OpenSessions,
    pub call_ref: CallRef,
    pub session: &'a Session,
    pub call: &'a Call,
}

impl<'a> CallActions<'a> {
    pub fn new(sessions: &'a OpenSessions, call_ref: CallRef) -> CallActions<'a> {
        let (session, call) = sessions.timeline.get(call_ref);
        CallActions { sessions, call_ref, session, call }
    }

    /// Whether an action makes sense for a call. Only the user's own sessions can be added to.
    pub fn is_enabled(&self, command: Command) -> bool {
        let Some(action) = action_kind(command) else { return false };
        if self.sessions.timeline.is_past() && !is_about_files(command) {
            return false;
        }
        if self.would_run_own_tool(command) {
            return false;
        }
        let access = if self.sessions.is_in_own_store(self.call_ref) {
            SessionAccess::Writable
        } else {
            SessionAccess::ReadOnly
        };
        is_offered(self.call, action, access) && (command != Command::CancelTree || !self.subtree().is_empty())
    }

    /// Whether a command would send a call of a coding agent's own tool, which no peer offers.
    fn would_run_own_tool(&self, command: Command) -> bool {
        matches!(command, Command::Replay | Command::Retry | Command::Edit)
            && CallProtocol::of(self.session, self.call) == CallProtocol::BuiltIn
    }

    pub fn why_disabled(&self, command: Command) -> String {
        let CallActions { session, call, .. } = *self;
        let binding = binding(command);
        if is_about_files(command) && !call.is_group() {
            return "It has no answer, and so no files.".into();
        }
        if self.would_run_own_tool(command) {
            return "This is one of the agent's own tools, which only the agent can run.".into();
        }
        if command == Command::Verify
            && call.kind() == CallKind::Tool
            && let Err(reason) = check_peer_is_readable(session, call)
        {
            return format!("It {reason}.");
        }
        if self.sessions.store.own_session_path(session.path()).is_none() {
            return "This recording is not one of your own sessions, so it can only be read and replayed.".into();
        }
        if command == Command::CancelTree {
            if call.is_group() && call.has_active_run() {
                return "It is still running. Press x to stop it.".into();
            }
            return "Nothing under this call is left to cancel.".into();
        }
        if binding.group == Group::Debugger {
            return "This call is not stopped at a breakpoint.".into();
        }
        if call.paused().is_some() {
            return "It is stopped at a breakpoint. Press p to continue.".into();
        }
        match command {
            Command::Answer if call.questions().last().is_some_and(|question| !question.is_ours) => {
                "Its question is for your agent to answer.".into()
            }
            Command::Continue if !call.is_send() => "Only an agent's task can be followed up.".into(),
            Command::Attach if !call.is_send() && call.tasks().is_empty() => "This call has no task.".into(),
            _ => {
                format!("There is nothing to {}: this call is {}.", binding.name, call.state().name().replace('_', " "))
            }
        }
    }

    /// The call's name in a dialog.
    pub fn label(&self) -> String {
        format!("{} {}", self.call.target.title(), argument_summary(self.session, self.call)).trim_end().to_owned()
    }

    /// The request that makes the worker carry out an action on the call.
    pub fn effect(&self, action: Action) -> Effect {
        Effect::Request(Request::Act {
            locator: self.session.locator(self.call),
            attempts: self.call.attempts.len(),
            action,
        })
    }

    /// Asks the worker to carry out an action on the call, with no dialog.
    pub fn act(&self, action: Action, feedback: &mut Feedback) {
        feedback.effects.push(self.effect(action));
    }

    /// The cancellable calls in this call's subtree. The list is empty if that is only the call itself.
    pub fn subtree(&self) -> Vec<CallRef> {
        let mut call_refs = self.sessions.timeline.cancellable(self.call_ref);
        call_refs.retain(|call_ref| self.sessions.is_in_own_store(*call_ref));
        if call_refs == [self.call_ref] { Vec::new() } else { call_refs }
    }
}

/// The row of the engine's table of allowed actions that decides whether a command is enabled.
fn action_kind(command: Command) -> Option<ActionKind> {
    Some(match command {
        Command::Approve | Command::Grant => ActionKind::Approve,
        Command::Resume | Command::Step => ActionKind::Resume,
        Command::Save | Command::OpenFiles => ActionKind::UseFiles,
        Command::Continue => ActionKind::FollowUp,
        Command::CancelTree => ActionKind::CancelChildren,
        Command::Resolve => ActionKind::Resolve { ran: None },
        Command::Deny => ActionKind::Deny,
        Command::Verify => ActionKind::Verify,
        Command::Retry => ActionKind::Retry,
        Command::Cancel => ActionKind::Cancel,
        Command::Replay => ActionKind::Replay,
        Command::Edit => ActionKind::Edit,
        Command::Answer => ActionKind::Answer,
        Command::Attach => ActionKind::Attach,
        Command::Compensate => ActionKind::Compensate,
        _ => return None,
    })
}

/// The file commands only read the recording, so they also work in the past.
pub fn is_about_files(command: Command) -> bool {
    matches!(command, Command::Save | Command::OpenFiles)
}

/// Says whether a call has run, for a user who is about to send it again.
pub fn rerun_warning(call: &Call) -> &'static str {
    match (call.runs().min, call.runs().max) {
        (_, 0) => "This call did not run.",
        (0, _) => "This call may already have run.",
        _ => "This call has already run.",
    }
}
