//! The operator's actions. Anything that may run a write again asks first, and says what may happen.

use std::time::Instant;

use super::{debugger, tasks};
use crate::engine::{Approval, Call, CallKind, Goal, PausePoint, State};
use crate::runtime::{self, Action};
use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::details::summaries::argument_summary;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Command, Group, ViewId};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::worker::request::Request;

impl App<'_> {
    /// Whether an action makes sense for a call. Only the user's own sessions can be added to.
    pub fn is_enabled(&self, command: Command, spot: CallRef) -> bool {
        let (call, is_own) = (self.get(spot).1, self.shared.sessions.is_in_own_store(spot));
        let (is_send, task) = (call.kind() == CallKind::Send, call.task());
        let (state, runs, is_at_rest) = (call.state(), call.runs(), !call.is_active());
        call.is_listed()
            && (is_about_files(command) || !self.is_past())
            && match command {
                // A scope only stands for the calls under it.
                Command::Cancel if call.is_group() => is_own && call.has_active_run(),
                Command::CancelTree if call.is_group() => !call.has_active_run() && !self.subtree(spot).is_empty(),
                _ if call.is_group() => false,
                Command::Resume | Command::Step => is_own && call.paused().is_some(),
                Command::Deny => is_own && state == State::Held,
                _ if call.paused().is_some() => is_own && command == Command::Edit,
                Command::Approve | Command::Grant => is_own && state == State::Held,
                Command::Retry | Command::Resolve if call.kind() == CallKind::Turn => false,
                Command::Compensate => {
                    let has_ended = matches!(state, State::Done | State::Failed | State::Canceled);
                    is_own && has_ended && call.is_write() && runtime::is_replayable(call)
                }
                Command::Verify => {
                    is_own && is_at_rest && call.is_write() && (!runs.is_exact() || (is_send && runs.max > 0))
                }
                // A task that is still alive is answered or attached to, and never retried.
                Command::Retry => {
                    is_own && is_at_rest && state != State::Done && task.is_none_or(|it| !it.phase.is_open())
                }
                Command::Cancel => is_own && state != State::Held && (state == State::Running || call.is_cancellable()),
                Command::CancelTree => !self.subtree(spot).is_empty(),
                Command::Resolve if task.is_some() && runs.min > 0 => is_own && state == State::InDoubt,
                Command::Resolve => is_own && is_at_rest && runs.min == 0 && runs.max > 0,
                Command::Replay => is_at_rest && (runtime::is_replayable(call) || call.kind() == CallKind::Fetch),
                Command::Edit => self.is_enabled(Command::Approve, spot) || self.is_enabled(Command::Replay, spot),
                Command::Save | Command::OpenFiles => call.answer().is_some(),
                _ => is_own && tasks::is_enabled(command, call),
            }
    }

    pub fn run_action(&mut self, command: Command) {
        if !is_about_files(command) && self.refuses_in_past() {
            return;
        }
        match command {
            Command::NewCall => {
                self.show_view(ViewId::Catalog);
                return self.show_toast("Pick what to call or read, and press enter. / searches.", Severity::Plain);
            }
            Command::Connect => return self.overlays.push(Overlay::prompt(PromptKind::Connect, "")),
            Command::ConnectAgent => return self.overlays.push(Overlay::prompt(PromptKind::ConnectAgent, "")),
            Command::CancelOrphans => return self.cancel_orphans(),
            Command::Refresh => return self.refresh(),
            Command::Watch => return self.toggle_watch(),
            Command::LogIn => return self.log_in(),
            Command::LogOut => return self.log_out(),
            Command::Trust => return self.overlays.push(super::trust::review(&self.shared.source)),
            Command::RevokeTrust => {
                let (text, tone) = super::trust::revoke(&self.shared.source);
                return self.show_toast(text, tone);
            }
            Command::Read => return self.read_by_uri(),
            _ => {}
        }
        let Some(spot) = self.target(command) else { return self.show_toast("Select a call first.", Severity::Plain) };
        if !self.is_enabled(command, spot) {
            let (session, call) = self.get(spot);
            let binding = crate::tui::keymap::binding(command);
            let name = binding.name;
            let text = match self.shared.sessions.store.own_session_path(session.path()) {
                _ if is_about_files(command) && !call.is_group() => "It has no answer, and so no files.".into(),
                None => "This recording is not one of your own sessions, so it can only be read and replayed.".into(),
                Some(_) if command == Command::CancelTree && call.is_group() && call.has_active_run() => {
                    "It is still running. Press x to stop it.".into()
                }
                Some(_) if command == Command::CancelTree => "Nothing under this call is left to cancel.".into(),
                Some(_) if binding.group == Group::Debugger => "This call is not stopped at a breakpoint.".into(),
                Some(_) if call.paused().is_some() => "It is stopped at a breakpoint. Press p to continue.".into(),
                Some(_) if command == Command::Answer && call.questions().last().is_some_and(|it| !it.is_ours) => {
                    "Its question is for your agent to answer.".into()
                }
                Some(_) if command == Command::Continue && call.kind() != CallKind::Send => {
                    "Only an agent's task can be followed up.".into()
                }
                Some(_) if command == Command::Attach && call.kind() != CallKind::Send && call.tasks().is_empty() => {
                    "This call has no task.".into()
                }
                Some(_) => {
                    format!("There is nothing to {name}: this call is {}.", call.state().name().replace('_', " "))
                }
            };
            return self.show_toast(text, Severity::Plain);
        }
        if self.view != ViewId::Agent && debugger::steps(command).is_none() {
            self.call_list_mut().stop_following();
        }
        if command == Command::Replay && self.must_be_retyped(spot) {
            return self.edit(spot);
        }
        // These can act without a question that names the call. A key that is held down keeps being refused.
        let is_immediate = matches!(command, Command::Approve | Command::Cancel | Command::Retry | Command::Replay)
            || debugger::steps(command).is_some();
        if is_immediate && self.selection_moved_at.is_some() {
            self.selection_moved_at = Some(Instant::now());
            return self.show_toast(
                "The selection has just moved, so nothing was done. Look, and press again.",
                Severity::Doubt,
            );
        }
        match command {
            Command::Approve => self.effects.push(self.action_effect(spot, Action::Approve { arguments: None })),
            Command::Grant => {
                let subject = &self.get(spot).1.target;
                let text = format!(
                    "Every call of {} in this session of {} will be sent without asking, whatever its arguments.",
                    subject.name, subject.peer
                );
                let effect = self.action_effect(spot, Action::Grant);
                self.confirm(
                    "Always approve",
                    spot,
                    text,
                    vec![DialogOption {
                        keys: &["y"],
                        label: "approve this one and the rest",
                        is_dangerous: true,
                        effect,
                    }],
                );
            }
            Command::Deny => self.overlays.push(Overlay::prompt(PromptKind::DenyReason(spot), "")),
            Command::Verify => self.effects.push(self.action_effect(spot, Action::order(Goal::Verify, Approval::Ask))),
            Command::Cancel => self.cancel(spot),
            Command::CancelTree => self.cancel_all(&self.subtree(spot), "call"),
            Command::Attach => self.effects.push(self.action_effect(spot, Action::order(Goal::Attach, Approval::Ask))),
            Command::Answer if self.get(spot).1.kind() != CallKind::Send => self.open_elicitation(spot),
            Command::Answer | Command::Continue => {
                let question = self.get(spot).1.task().map(|task| PromptKind::Task(spot, task.id.clone()));
                // The question has to be in sight while it is answered.
                (self.details.tab, self.details.cursor) = Default::default();
                self.overlays.extend(question.map(|question| Overlay::prompt(question, "")));
            }
            Command::Save => self.effects.push(Effect::Save(spot)),
            Command::OpenFiles => self.effects.push(Effect::OpenFiles(spot)),
            Command::Replay | Command::Edit
                if self.get(spot).1.kind() == CallKind::Fetch && !self.get(spot).1.is_active() =>
            {
                self.refetch(spot, command == Command::Edit)
            }
            Command::Retry => self.retry(spot),
            Command::Resolve => self.resolve(spot),
            Command::Replay => self.replay(spot),
            Command::Edit if self.get(spot).1.paused() == Some(PausePoint::Result) => self.edit_result(spot),
            Command::Edit => self.edit(spot),
            Command::Compensate => self.compensate(spot),
            _ if let Some(steps) = debugger::steps(command) => {
                self.effects.push(self.action_effect(spot, Action::Resume { edit: None, steps }))
            }
            _ => {}
        }
    }

    /// The call that a command is about. Away from a tool call, cancelling ends the whole conversation.
    pub fn target(&self, command: Command) -> Option<CallRef> {
        let is_tool_call =
            |spot: &CallRef| runtime::is_replayable(self.get(*spot).1) && self.is_enabled(command, *spot);
        match (self.view, command) {
            (ViewId::Agent, Command::Cancel) => self
                .selected()
                .filter(is_tool_call)
                .or(self.views.agent.running_group(self.shared.timeline()))
                .or(self.selected()),
            _ => self.selected(),
        }
    }

    pub fn action_effect(&self, spot: CallRef, action: Action) -> Effect {
        let (session, call) = self.get(spot);
        Effect::Request(Request::Act { handle: session.locator(call), attempts: call.attempts.len(), action })
    }

    pub fn confirm(&mut self, verb: &str, spot: CallRef, text: String, answers: Vec<DialogOption>) {
        let title = format!("{verb} {}?", self.call_label(spot));
        self.overlays.push(Overlay::Dialog(Dialog { title, text, options: answers }));
    }

    /// What a question calls the call that it is about.
    pub fn call_label(&self, spot: CallRef) -> String {
        let (session, call) = self.get(spot);
        format!("{} {}", call.target.title(), argument_summary(session, call)).trim_end().to_owned()
    }

    fn retry(&mut self, spot: CallRef) {
        let call = self.get(spot).1;
        let order = |goal: Goal| self.action_effect(spot, Action::order(goal, Approval::Ask));
        if call.runs().max == 0 {
            return self.effects.push(order(Goal::Complete));
        }
        let text = format!("{}\n\nIts contract is {}", rerun_warning(call), call.describe_contract());
        let answers = vec![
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
        self.confirm("Retry", spot, text, answers);
    }

    fn resolve(&mut self, spot: CallRef) {
        let word = |ran: bool| self.action_effect(spot, Action::Resolve { ran });
        let mut answers = vec![
            DialogOption { keys: &["r"], label: "it ran", is_dangerous: false, effect: word(true) },
            DialogOption {
                keys: &["N"],
                label: "it did not run and no longer can, so it may be sent again",
                is_dangerous: true,
                effect: word(false),
            },
        ];
        let mut text = "The verdict will rest on your word, so check with the peer first.".to_owned();
        // A tool call's task shows only that the work was accepted, so one that is out of reach may not have run.
        let call = self.get(spot).1;
        if let Some(task) =
            call.sent_task().or(call.deferred_task().filter(|it| it.phase.is_open() && it.poll_failure.is_none()))
        {
            answers.truncate(1);
            text = format!(
                "It started task {}, so it cannot be resolved as not run. Resolving it stops nothing.\n\n{text}",
                task.id
            );
        }
        self.confirm("Resolve", spot, text, answers);
    }

    fn replay(&mut self, spot: CallRef) {
        let (session, call) = self.get(spot);
        let replay =
            |approval| Effect::Request(Request::Replay { handle: session.locator(call), edit: None, approval });
        // A recording from elsewhere is not believed about what is only a read.
        if !call.is_write() && self.shared.sessions.store.own_session_path(session.path()).is_some() {
            return self.effects.push(replay(Approval::Ask));
        }
        let text =
            format!("{}\n\nA replay is a new call with a new key, so the peer will run it.", rerun_warning(call));
        let answer = DialogOption {
            keys: &["y"],
            label: "send it as a new call",
            is_dangerous: true,
            effect: replay(Approval::Granted),
        };
        self.confirm("Replay", spot, text, vec![answer]);
    }
}

/// These only read the recording, so they work at any moment of it.
fn is_about_files(command: Command) -> bool {
    matches!(command, Command::Save | Command::OpenFiles)
}

/// What is known of a call's effect, for someone who is about to send it again.
pub fn rerun_warning(call: &Call) -> &'static str {
    match (call.runs().min, call.runs().max) {
        (_, 0) => "This call did not run.",
        (0, _) => "This call may already have run.",
        _ => "This call has already run.",
    }
}
