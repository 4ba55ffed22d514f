//! The operator's actions. Anything that may run a write again asks first, and says what may happen.

use std::time::Instant;

use serde_json::{Value, json};

use super::resources::typed_uri;
use super::{debugger, tasks};
use crate::config::Peer;
use crate::engine::{Approval, Call, Goal, PausePoint, State};
use crate::protocol::mcp::key;
use crate::runtime::{self, Action, ArgumentInput, Edit, NewCall};
use crate::session::{CallRef, Severity, message_schema};
use crate::tui::app::{App, Effect, ViewId};
use crate::tui::details;
use crate::tui::keymap::{Command, Group};
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::overlays::{Dialog, DialogOption, Overlay, PromptKind};
use crate::tui::worker::Request;
use crate::tui::worker::harness::HarnessJob;
use crate::util::json::{self, Object};

impl App<'_> {
    /// Whether an action makes sense for a call. Only the user's own sessions can be added to.
    pub fn is_enabled(&self, command: Command, spot: CallRef) -> bool {
        let (call, is_own) = (self.get(spot).1, self.is_in_own_store(spot));
        let (is_send, task) = (call.rules.finds_tasks(), call.task());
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
                Command::Retry | Command::Resolve if &*call.target.method == crate::protocol::llm::TURN => false,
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
                Command::Replay => {
                    is_at_rest && (runtime::is_replayable(call) || call.target.kind == crate::engine::CallKind::Fetch)
                }
                Command::Edit => self.is_enabled(Command::Approve, spot) || self.is_enabled(Command::Replay, spot),
                Command::Save | Command::OpenFiles => call.answer().is_some(),
                _ => is_own && tasks::is_enabled(command, call),
            }
    }

    pub fn is_in_own_store(&self, spot: CallRef) -> bool {
        self.get(spot).0.path().parent() == Some(&self.sessions.store.home.sessions())
    }

    pub fn run_action(&mut self, command: Command) {
        if !is_about_files(command) && self.refuses_in_past() {
            return;
        }
        match command {
            Command::NewCall if self.view == ViewId::Catalog => return self.open_catalog_item(),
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
            Command::Trust => return self.overlays.push(super::trust::review(&self.source)),
            Command::RevokeTrust => {
                let (text, tone) = super::trust::revoke(&self.source);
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
            let text = match self.sessions.store.own_session_path(session.path()) {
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
                Some(_) if command == Command::Continue && !call.rules.finds_tasks() => {
                    "Only an agent's task can be followed up.".into()
                }
                Some(_) if command == Command::Attach && !call.rules.finds_tasks() && call.tasks().is_empty() => {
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
            Command::Answer if !self.get(spot).1.rules.finds_tasks() => self.open_elicitation(spot),
            Command::Answer | Command::Continue => {
                let question = self.get(spot).1.task().map(|task| PromptKind::Task(spot, task.id.clone()));
                // The question has to be in sight while it is answered.
                (self.details.tab, self.details.cursor) = Default::default();
                self.overlays.extend(question.map(|question| Overlay::prompt(question, "")));
            }
            Command::Save => self.effects.push(Effect::Save(spot)),
            Command::OpenFiles => self.effects.push(Effect::OpenFiles(spot)),
            Command::Replay | Command::Edit
                if self.get(spot).1.target.kind == crate::engine::CallKind::Fetch && !self.get(spot).1.is_active() =>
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
            (ViewId::Agent, Command::Cancel) => {
                self.selected().filter(is_tool_call).or(self.running_conversation()).or(self.selected())
            }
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
        format!("{} {}", call.target.title(), details::brief(session, call)).trim_end().to_owned()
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
        if !call.is_write() && self.sessions.store.own_session_path(session.path()).is_some() {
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

    fn edit(&mut self, spot: CallRef) {
        let (session, call) = self.get(spot);
        let is_blank = self.must_be_retyped(spot);
        let Some(arguments) = self.arguments_without_key(spot).or_else(|| is_blank.then(Object::new)) else {
            return self.show_toast("Its arguments are not a JSON object that can be edited.", Severity::Bad);
        };
        let mut schema =
            self.tool_schema(&call.target.peer, &call.target.name, &session.arguments(call).unwrap_or_default().1);
        let (verb, purpose) = match call.state() {
            State::Held if call.paused().is_some() => ("Edit and continue", Purpose::Resume(spot)),
            State::Held => ("Edit and approve", Purpose::Approve(spot)),
            _ => ("Edit and replay", Purpose::Replay(spot)),
        };
        let fields = || if is_blank { Some(tasks::address_of(&arguments)) } else { tasks::fields_of(&arguments) };
        let (purpose, arguments) = match call.rules.finds_tasks().then(fields) {
            Some(Some(fields)) => {
                schema = message_schema();
                if is_blank && session.protocol_name(call) == "acp" {
                    let description = "The agent to send it to, if the server has several.";
                    schema["properties"]["agent"] = json!({"type": "string", "description": description});
                }
                (Purpose::Draft(Box::new(purpose)), fields)
            }
            Some(None) => {
                schema = Value::Null;
                (purpose, arguments)
            }
            None if is_blank => (purpose, Object::new()),
            None => (purpose, arguments),
        };
        let mut form =
            Form::new(format!("{verb} {} {}", call.target.peer, call.target.name), purpose, schema, arguments);
        let blank = is_blank.then(|| match call.rules.finds_tasks() {
            true => "Its message was withheld, so type it again.".to_owned(),
            false => "Its arguments were withheld, so type all of them again.".to_owned(),
        });
        let repeat = (call.is_write() && call.runs().max > 0)
            .then(|| format!("{} Sending this makes a new call, which the peer will run.", rerun_warning(call)));
        form.warning = blank.into_iter().chain(repeat).reduce(|first, second| format!("{first} {second}"));
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    /// Whether a call has only a marker left of its arguments.
    fn must_be_retyped(&self, spot: CallRef) -> bool {
        let (session, call) = self.get(spot);
        session.lacks_arguments(call).unwrap_or(false)
    }

    /// A call's arguments without its key.
    fn arguments_without_key(&self, spot: CallRef) -> Option<Object> {
        let (session, call) = self.get(spot);
        let (text, key_at) = session.arguments(call).ok()?;
        let arguments = json::parse_object(&text).ok()?.into();
        // A held send stays the same call, and so keeps the context that it was given.
        let is_held = call.state() == State::Held;
        let bare =
            if is_held { key::without(arguments, &key_at) } else { runtime::strip_call_ids(call, arguments, &key_at) };
        bare.as_object().cloned()
    }

    /// A tool's schema, in which the argument that indoubt fills with the key is optional.
    pub fn tool_schema(&self, peer: &str, tool: &str, key_at: &[String]) -> Value {
        let mut schema = self.catalog.tool(peer, tool).map(|tool| tool.schema().clone()).unwrap_or_default();
        if let [name] = key_at {
            if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
                required.retain(|it| it != name);
            }
            let property = schema.get_mut("properties").and_then(|all| all.get_mut(name)?.as_object_mut());
            property.map(|it| it.insert("description".into(), "Leave it empty, and it carries the call's key.".into()));
        }
        schema
    }

    /// Sends a form's arguments. Returns false if the operator has a question to answer first.
    pub fn submit_form(&mut self, purpose: &Purpose, arguments: Object) -> bool {
        let (peer, tool) = match purpose {
            Purpose::Approve(spot) => {
                self.effects.push(self.action_effect(*spot, Action::Approve { arguments: Some(arguments) }));
                return true;
            }
            Purpose::Resume(spot) => {
                self.resume_with(*spot, Edit::Arguments(arguments));
                return true;
            }
            Purpose::Result(spot) => {
                self.resume_with(*spot, Edit::Result(Value::from(arguments).to_string()));
                return true;
            }
            Purpose::Replay(spot) => {
                let (session, call) = self.get(*spot);
                let approval = if call.is_write() { Approval::Granted } else { Approval::Ask };
                self.request(Request::Replay { handle: session.locator(call), edit: Some(arguments), approval });
                return true;
            }
            Purpose::Probe { peer, tool } => {
                let new = NewCall::new(Peer::clone(peer), tool, ArgumentInput::Json(arguments), Approval::Granted);
                self.request(Request::Run(HarnessJob::PlanProbe(Box::new(new))));
                return true;
            }
            Purpose::Draft(purpose) => return self.send_draft(purpose, arguments),
            Purpose::Fetch { peer, entry } => return self.send_entry(peer, entry, arguments),
            Purpose::Read(peer) => {
                self.fetch(Peer::clone(peer), typed_uri(&arguments));
                return true;
            }
            // These forms have more ways to end than being sent, and their own modules take all of them.
            Purpose::Answer(..) | Purpose::Login(_) => return false,
            Purpose::Call { peer, tool } => (Peer::clone(peer), tool.clone()),
        };
        let twin = self.sessions.timeline.order().iter().copied().rfind(|spot| {
            let call = self.get(*spot).1;
            (&*call.target.peer, &*call.target.name) == (&peer.name, &tool)
                && call.is_write()
                && (matches!(call.state(), State::InDoubt | State::Running) || call.open_question().is_some())
                && self
                    .arguments_without_key(*spot)
                    .is_some_and(|earlier| tasks::is_same_request(call, &earlier, &arguments))
        });
        let new = NewCall::new(peer, &tool, ArgumentInput::Json(arguments), Approval::Ask);
        let effect = Effect::Request(Request::Call(Box::new(new)));
        match twin {
            None => self.effects.push(effect),
            Some(twin) => {
                let text = format!(
                    "Call {} asked for exactly this, and may have run. A new call would run as well.",
                    self.get(twin).1.id
                );
                self.confirm(
                    "Repeat",
                    twin,
                    text,
                    vec![DialogOption { keys: &["y"], label: "send it as a new call", is_dangerous: true, effect }],
                );
            }
        }
        twin.is_none()
    }

    /// Acts on the answer to a prompt, or returns what is wrong with it.
    pub fn submit_prompt(&mut self, question: &PromptKind, text: &str) -> Result<(), String> {
        match question {
            PromptKind::Filter(_) => self.set_filter(text).map_or(Ok(()), Err)?,
            PromptKind::Search(_) => {}
            PromptKind::DenyReason(spot) => {
                let reason = Some(text.trim().to_owned()).filter(|reason| !reason.is_empty());
                self.effects.push(self.action_effect(*spot, Action::Deny { reason }));
            }
            PromptKind::Task(spot, task) => self.send_to_task(*spot, task, text)?,
            PromptKind::ConnectAgent if !text.contains("://") => {
                return Err("Type a URL that starts with http:// or https://.".into());
            }
            PromptKind::ConnectAgent => {
                let peer = self.source.load().and_then(|config| config.choose(text.trim(), &[]));
                self.connect(peer.map_err(|error| error.to_string())?.into_agent(), false);
            }
            PromptKind::Connect => {
                let (peer, is_configured) = self.peer_from(text)?;
                self.connect(peer, is_configured);
            }
            PromptKind::ExportTo(from, format) => self.export(from, *format, text)?,
            PromptKind::ReplayAgainst(file, peer) => self.replay_against(file, peer.clone(), text)?,
            PromptKind::PruneAge => self.plan_pruning(text)?,
            PromptKind::Breakpoints(target, point) => self.set_breakpoints(*target, *point, text)?,
            PromptKind::Faults(target) => self.set_faults(*target, text)?,
            PromptKind::Playbook => self.run_playbook(text)?,
            PromptKind::Prompt(opening) => self.prompt_model(opening, text)?,
        }
        Ok(())
    }
}

/// These only read the recording, so they work at any moment of it.
fn is_about_files(command: Command) -> bool {
    matches!(command, Command::Save | Command::OpenFiles)
}

/// What is known of a call's effect, for someone who is about to send it again.
fn rerun_warning(call: &Call) -> &'static str {
    match (call.runs().min, call.runs().max) {
        (_, 0) => "This call did not run.",
        (0, _) => "This call may already have run.",
        _ => "This call has already run.",
    }
}
