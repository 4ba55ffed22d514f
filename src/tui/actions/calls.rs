//! The operator's actions. Anything that may run a write again asks first, and says what may happen.

use std::time::Instant;

use super::edit::rerun_warning;
use super::resources::Refetch;
use crate::engine::actions::{ActionKind, SessionAccess, is_offered};
use crate::engine::{Approval, CallKind, Goal, PausePoint};
use crate::runtime::{self, Action};
use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::details::summaries::argument_summary;
use crate::tui::details::topic::Tab;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Command, Group, ViewId, binding};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::worker::request::Request;

impl App<'_> {
    /// Whether an action makes sense for a call. Only the user's own sessions can be added to.
    pub fn is_enabled(&self, command: Command, call_ref: CallRef) -> bool {
        let Some(action) = action_kind(command) else { return false };
        if self.is_past() && !is_about_files(command) {
            return false;
        }
        let access = if self.shared.sessions.is_in_own_store(call_ref) {
            SessionAccess::Writable
        } else {
            SessionAccess::ReadOnly
        };
        is_offered(self.get(call_ref).1, action, access)
            && (command != Command::CancelTree || !self.subtree(call_ref).is_empty())
    }

    pub fn run_action(&mut self, command: Command) {
        if !is_about_files(command) && self.refuses_in_past() {
            return;
        }
        match command {
            Command::NewCall => {
                self.show_view(ViewId::Catalog);
                self.show_toast("Pick what to call or read, and press enter. / searches.", Severity::Plain);
            }
            Command::Connect => self.overlays.push(Overlay::prompt(PromptKind::Connect, "")),
            Command::ConnectAgent => self.overlays.push(Overlay::prompt(PromptKind::ConnectAgent, "")),
            Command::CancelOrphans => self.cancel_orphans(),
            Command::Refresh => self.refresh(),
            Command::Watch => self.toggle_watch(),
            Command::LogIn => self.log_in(),
            Command::LogOut => self.log_out(),
            Command::Trust => self.overlays.push(super::trust::review(&self.shared.source)),
            Command::RevokeTrust => {
                let (text, severity) = super::trust::revoke(&self.shared.source);
                self.show_toast(text, severity);
            }
            Command::Read => self.read_by_uri(),
            _ => self.act_on_selection(command),
        }
    }

    /// Runs a command on the selected call, or says why it cannot.
    fn act_on_selection(&mut self, command: Command) {
        let Some(call_ref) = self.target(command) else {
            self.show_toast("Select a call first.", Severity::Plain);
            return;
        };
        if !self.is_enabled(command, call_ref) {
            self.show_toast(self.why_disabled(command, call_ref), Severity::Plain);
            return;
        }
        let resumes = matches!(command, Command::Resume | Command::Step);
        if self.view != ViewId::Agent && !resumes {
            self.call_list_mut().stop_following();
        }
        if command == Command::Replay && self.must_be_retyped(call_ref) {
            self.edit(call_ref);
            return;
        }
        // These can act without a dialog that names the call. A key that is held down keeps being refused.
        let is_immediate =
            resumes || matches!(command, Command::Approve | Command::Cancel | Command::Retry | Command::Replay);
        if is_immediate && self.selection_moved_at.is_some() {
            self.selection_moved_at = Some(Instant::now());
            self.show_toast(
                "The selection has just moved, so nothing was done. Look, and press again.",
                Severity::Doubt,
            );
            return;
        }
        self.act_on_call(command, call_ref);
    }

    fn why_disabled(&self, command: Command, call_ref: CallRef) -> String {
        let (session, call) = self.get(call_ref);
        let binding = binding(command);
        if is_about_files(command) && !call.is_group() {
            return "It has no answer, and so no files.".into();
        }
        if self.shared.sessions.store.own_session_path(session.path()).is_none() {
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

    fn act_on_call(&mut self, command: Command, call_ref: CallRef) {
        let call = self.get(call_ref).1;
        let is_idle_fetch = call.kind() == CallKind::Fetch && !call.is_active();
        match command {
            Command::Approve => self.act(call_ref, Action::Approve { arguments: None }),
            Command::Grant => self.approve_always(call_ref),
            Command::Deny => self.overlays.push(Overlay::prompt(PromptKind::DenyReason(call_ref), "")),
            Command::Verify => self.act(call_ref, Action::order(Goal::Verify, Approval::Ask)),
            Command::Cancel => self.cancel(call_ref),
            Command::CancelTree => self.cancel_all(&self.subtree(call_ref), "call"),
            Command::Attach => self.act(call_ref, Action::order(Goal::Attach, Approval::Ask)),
            Command::Answer if !call.is_send() => self.open_elicitation(call_ref),
            Command::Answer | Command::Continue => self.prompt_for_task(call_ref),
            Command::Save => self.effects.push(Effect::Save(call_ref)),
            Command::OpenFiles => self.effects.push(Effect::OpenFiles(call_ref)),
            Command::Retry => self.retry(call_ref),
            Command::Resolve => self.resolve(call_ref),
            Command::Replay if is_idle_fetch => self.refetch(call_ref, Refetch::Unchanged),
            Command::Replay => self.replay(call_ref),
            Command::Edit if is_idle_fetch => self.refetch(call_ref, Refetch::Edited),
            Command::Edit if call.paused() == Some(PausePoint::Result) => self.edit_result(call_ref),
            Command::Edit => self.edit(call_ref),
            Command::Compensate => self.compensate(call_ref),
            Command::Resume => self.act(call_ref, Action::Resume { edit: None, steps: false }),
            Command::Step => self.act(call_ref, Action::Resume { edit: None, steps: true }),
            _ => {}
        }
    }

    fn approve_always(&mut self, call_ref: CallRef) {
        let target = &self.get(call_ref).1.target;
        let text = format!(
            "Every call of {} in this session of {} will be sent without asking, whatever its arguments.",
            target.name, target.peer
        );
        let effect = self.action_effect(call_ref, Action::Grant);
        let option = DialogOption { keys: &["y"], label: "approve this one and the rest", is_dangerous: true, effect };
        self.confirm("Always approve", call_ref, text, vec![option]);
    }

    fn prompt_for_task(&mut self, call_ref: CallRef) {
        // The task's question has to be visible while it is answered.
        self.details.tab = Tab::Story;
        self.details.cursor = Cursor::default();
        if let Some(task) = self.get(call_ref).1.task() {
            self.overlays.push(Overlay::prompt(PromptKind::Task(call_ref, task.id.clone()), ""));
        }
    }

    /// Asks the worker to carry out an action now.
    pub fn act(&mut self, call_ref: CallRef, action: Action) {
        self.effects.push(self.action_effect(call_ref, action));
    }

    /// The call that a command is about. Away from a tool call, cancelling ends the whole conversation.
    pub fn target(&self, command: Command) -> Option<CallRef> {
        let is_tool_call =
            |call_ref: &CallRef| runtime::is_replayable(self.get(*call_ref).1) && self.is_enabled(command, *call_ref);
        match (self.view, command) {
            (ViewId::Agent, Command::Cancel) => self
                .selected()
                .filter(is_tool_call)
                .or(self.views.agent.running_group(self.shared.timeline()))
                .or(self.selected()),
            _ => self.selected(),
        }
    }

    pub fn action_effect(&self, call_ref: CallRef, action: Action) -> Effect {
        let (session, call) = self.get(call_ref);
        Effect::Request(Request::Act { locator: session.locator(call), attempts: call.attempts.len(), action })
    }

    pub fn confirm(&mut self, verb: &str, call_ref: CallRef, text: String, options: Vec<DialogOption>) {
        let title = format!("{verb} {}?", self.call_label(call_ref));
        self.overlays.push(Overlay::Dialog(Dialog { title, text, options }));
    }

    /// What a question calls the call that it is about.
    pub fn call_label(&self, call_ref: CallRef) -> String {
        let (session, call) = self.get(call_ref);
        format!("{} {}", call.target.title(), argument_summary(session, call)).trim_end().to_owned()
    }

    fn retry(&mut self, call_ref: CallRef) {
        let call = self.get(call_ref).1;
        let order = |goal: Goal| self.action_effect(call_ref, Action::order(goal, Approval::Ask));
        if call.runs().max == 0 {
            self.effects.push(order(Goal::Complete));
            return;
        }
        let text = format!("{}\n\nIts contract is {}", rerun_warning(call), call.describe_contract());
        let options = vec![
            DialogOption {
                keys: &["y", "enter"],
                label: "verify first if it can, and send it only if that is safe",
                is_dangerous: false,
                effect: order(Goal::Complete),
            },
            DialogOption {
                keys: &["F"],
                label: "force: send it now, even if it then runs twice",
                is_dangerous: true,
                effect: order(Goal::Force),
            },
        ];
        self.confirm("Retry", call_ref, text, options);
    }

    fn resolve(&mut self, call_ref: CallRef) {
        let resolution = |ran: bool| self.action_effect(call_ref, Action::Resolve { ran });
        let mut options = vec![
            DialogOption { keys: &["r"], label: "it ran", is_dangerous: false, effect: resolution(true) },
            DialogOption {
                keys: &["N"],
                label: "it did not run and no longer can, so it may be sent again",
                is_dangerous: true,
                effect: resolution(false),
            },
        ];
        let mut text = "The verdict will rest on your word, so check with the peer first.".to_owned();
        // A tool call's task shows only that the work was accepted, so one that is out of reach may not have run.
        let call = self.get(call_ref).1;
        if let Some(task) =
            call.sent_task().or(call.deferred_task().filter(|task| task.phase.is_open() && task.poll_failure.is_none()))
        {
            options.truncate(1);
            text = format!(
                "It started task {}, so it cannot be resolved as not run. Resolving it stops nothing.\n\n{text}",
                task.id
            );
        }
        self.confirm("Resolve", call_ref, text, options);
    }

    fn replay(&mut self, call_ref: CallRef) {
        let (session, call) = self.get(call_ref);
        let replay =
            |approval| Effect::Request(Request::Replay { locator: session.locator(call), edit: None, approval });
        // A recording from elsewhere is not believed about what is only a read.
        if !call.is_write() && self.shared.sessions.store.own_session_path(session.path()).is_some() {
            self.effects.push(replay(Approval::Ask));
            return;
        }
        let text =
            format!("{}\n\nA replay is a new call with a new key, so the peer will run it.", rerun_warning(call));
        let answer = DialogOption {
            keys: &["y"],
            label: "send it as a new call",
            is_dangerous: true,
            effect: replay(Approval::Granted),
        };
        self.confirm("Replay", call_ref, text, vec![answer]);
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

/// These only read the recording, so they work at any moment of it.
fn is_about_files(command: Command) -> bool {
    matches!(command, Command::Save | Command::OpenFiles)
}
