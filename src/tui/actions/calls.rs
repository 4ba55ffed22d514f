//! Routes the operator's commands to the selected call, or to a peer.

use std::time::Instant;

use super::call_actions::{CallActions, is_about_files};
use super::confirm::Next;
use super::resources::Refetch;
use crate::engine::{Approval, CallKind, Goal, PausePoint};
use crate::runtime::{self, Action};
use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::details::topic::Tab;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Command, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::widgets::cursor::Cursor;

impl App<'_> {
    pub fn actions(&self, call_ref: CallRef) -> CallActions<'_> {
        CallActions::new(&self.shared.sessions, call_ref)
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
        if !self.actions(call_ref).is_enabled(command) {
            self.show_toast(self.actions(call_ref).why_disabled(command), Severity::Plain);
            return;
        }
        let resumes = matches!(command, Command::Resume | Command::Step);
        if self.view != ViewId::Agent && !resumes {
            self.call_list_mut().stop_following();
        }
        if command == Command::Replay && self.actions(call_ref).must_be_retyped() {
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

    fn act_on_call(&mut self, command: Command, call_ref: CallRef) {
        let actions = self.actions(call_ref);
        let call = actions.call;
        let is_idle_fetch = call.kind() == CallKind::Fetch && !call.is_active();
        match command {
            Command::Approve => self.act(call_ref, Action::Approve { arguments: None }),
            Command::Grant => self.overlays.push(actions.approve_always()),
            Command::Deny => self.overlays.push(Overlay::prompt(PromptKind::DenyReason(call_ref), "")),
            Command::Verify => self.act(call_ref, Action::order(Goal::Verify, Approval::Ask)),
            Command::Cancel => self.proceed(actions.cancel()),
            Command::CancelTree => self.cancel_all(&actions.subtree(), "call"),
            Command::Attach => self.act(call_ref, Action::order(Goal::Attach, Approval::Ask)),
            Command::Answer if !call.is_send() => self.open_elicitation(call_ref),
            Command::Answer | Command::Continue => self.prompt_for_task(call_ref),
            Command::Save => self.effects.push(Effect::Save(call_ref)),
            Command::OpenFiles => self.effects.push(Effect::OpenFiles(call_ref)),
            Command::Retry => self.proceed(actions.retry()),
            Command::Resolve => self.overlays.push(actions.resolve()),
            Command::Replay if is_idle_fetch => self.refetch(call_ref, Refetch::Unchanged),
            Command::Replay => self.proceed(actions.replay()),
            Command::Edit if is_idle_fetch => self.refetch(call_ref, Refetch::Edited),
            Command::Edit if call.paused() == Some(PausePoint::Result) => {
                self.overlays.push(Overlay::Form(Box::new(actions.result_form())));
            }
            Command::Edit => self.edit(call_ref),
            Command::Compensate => self.overlays.push(actions.compensate()),
            Command::Resume => self.act(call_ref, Action::Resume { edit: None, steps: false }),
            Command::Step => self.act(call_ref, Action::Resume { edit: None, steps: true }),
            _ => {}
        }
    }

    fn proceed(&mut self, next: Next) {
        match next {
            Next::Send(effect) => self.effects.push(effect),
            Next::Open(dialog) => self.overlays.push(*dialog),
        }
    }

    fn edit(&mut self, call_ref: CallRef) {
        match self.actions(call_ref).arguments_form(&self.views.catalog) {
            Some(form) => self.overlays.push(Overlay::Form(Box::new(form))),
            None => self.show_toast("Its arguments are not a JSON object that can be edited.", Severity::Bad),
        }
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
        self.effects.push(self.actions(call_ref).effect(action));
    }

    /// The call that a command is about. Away from a tool call, cancelling ends the whole conversation.
    pub fn target(&self, command: Command) -> Option<CallRef> {
        let is_tool_call = |call_ref: &CallRef| {
            runtime::is_replayable(self.get(*call_ref).1) && self.actions(*call_ref).is_enabled(command)
        };
        match (self.view, command) {
            (ViewId::Agent, Command::Cancel) => self
                .selected()
                .filter(is_tool_call)
                .or(self.views.agent.running_group(self.shared.timeline()))
                .or(self.selected()),
            _ => self.selected(),
        }
    }
}
