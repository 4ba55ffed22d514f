//! What an operator can do to a call, and the checks that each action has to pass.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::resolve_peer::{check_caller, confirm_same_caller, with_tapped_environment};
use crate::config::{Peer, RuleOverrides};
use crate::engine::actions::{self, ActionKind, CancelScope};
use crate::engine::{AbandonReason, Approval, Call, CallId, CallIndex, CallKind, Digest, Goal, State, TaskId};
use crate::journal::{Approve, Arguments, CallOnly, Deny, Event, Note, Resolve};
use crate::protocol::mcp::key::{self, KeyPath};

use crate::runtime::driver::{CallDriver, CallSpec, arguments};
use crate::runtime::live_session::LiveSession;

use crate::runtime::recording::withheld;
use crate::runtime::{Connection, Edit, Error, RequestIdentity, resolve_peer, with_protocol_of};
use crate::secrets::mask::Reveal;
use crate::session::VerifySuggestion;
use crate::util::json::Object;

/// Limits from the command line, which override the config.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
    pub attempts: Option<u32>,
    /// Someone is there to answer the peer's questions.
    #[serde(default)]
    pub is_attended: bool,
}

impl From<Limits> for RuleOverrides {
    fn from(Limits { budget, timeout, attempts, is_attended }: Limits) -> RuleOverrides {
        RuleOverrides { budget, timeout, attempts, is_attended, ..RuleOverrides::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Sets the engine to work on it again, through its own peer or the one named.
    Order {
        goal: Goal,
        approval: Approval,
        limits: Limits,
        against: Option<String>,
    },
    Cancel,
    /// Cancels a send's tasks, or only the one whose id starts so.
    CancelTasks {
        only: Option<String>,
        against: Option<String>,
    },
    /// A call in another session has answered one of its tasks.
    HandOn {
        task: TaskId,
        to: CallId,
    },
    Approve {
        arguments: Option<Object>,
    },
    /// Answers the question with this number, with a result for each key. Without any, nobody is there to.
    Answer {
        question: usize,
        responses: Option<Object>,
        against: Option<String>,
    },
    /// Lets it go on from a breakpoint. If the operator `steps`, the next call or result stops too.
    Resume {
        edit: Option<Edit>,
        steps: bool,
    },
    /// Approves it, and every other call of its tool for the rest of the session.
    Grant,
    /// Sends its request as a new call through the tap that it came by. The reply is the new id.
    Replay {
        arguments: Option<Object>,
        approval: Approval,
        /// Someone is there to answer the peer's questions.
        #[serde(default)]
        is_attended: bool,
    },
    /// Another session has taken it over.
    Move {
        generation: u16,
    },
    Deny {
        reason: Option<String>,
    },
    Resolve {
        ran: bool,
    },
}

impl Action {
    pub fn order(goal: Goal, approval: Approval) -> Action {
        Action::Order { goal, approval, limits: Limits::default(), against: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRequest {
    pub call: CallId,
    /// How many attempts the operator knew of. Force is not applied to a call that has had more
    /// since, so a request that arrives twice cannot send it twice.
    pub attempts: usize,
    pub action: Action,
}

impl ActionRequest {
    /// The row of the engine's table that says whether this is allowed.
    fn kind(&self) -> ActionKind {
        match &self.action {
            Action::Order { goal, .. } => ActionKind::run(*goal, self.attempts),
            Action::Cancel | Action::CancelTasks { only: None, .. } => ActionKind::Cancel,
            Action::CancelTasks { only: Some(_), .. } => ActionKind::CancelOneTask,
            Action::HandOn { .. } => ActionKind::TransferTask,
            Action::Approve { .. } | Action::Grant => ActionKind::Approve,
            Action::Answer { .. } => ActionKind::Answer,
            Action::Resume { .. } => ActionKind::Resume,
            Action::Replay { .. } => ActionKind::Replay,
            Action::Move { generation } => ActionKind::Move { generation: *generation },
            Action::Deny { .. } => ActionKind::Deny,
            Action::Resolve { ran } => ActionKind::Resolve { ran: Some(*ran) },
        }
    }
}

impl LiveSession {
    /// Records an action and sets it going. Returns what to tell the operator, if anything.
    pub fn act(&self, request: ActionRequest, peer: Option<Peer>) -> Result<String, Error> {
        self.recorder.catch_up()?;
        let index = self.recorder.session().state.call_index(request.call);
        let index = index.ok_or_else(|| Error::Refused(format!("this session has no call {}", request.call)))?;
        let call = self.recorder.call(index).clone();
        let kind = request.kind();
        tracing::debug!(call = %call.id, action = ?kind, "operator action");
        actions::check(&call, kind).map_err(|refusal| Error::Refused(format!("call {} {refusal}", call.id)))?;
        let summary = match request.action {
            Action::Order { .. } if call.is_active() => return Ok(format!("call {} is already under way", call.id)),
            Action::Order { goal, approval, limits, against } => {
                return self.start_run(index, goal, approval, limits, peer, against.as_deref());
            }
            Action::Replay { arguments, approval, is_attended } => {
                return self.replay(&call, arguments, approval, is_attended).map(String::from);
            }
            Action::Resume { edit, steps } => self.resume(&call, edit, steps)?,
            Action::Answer { question, responses, against } => {
                self.answer(index, &call, question, responses, against.as_deref())?
            }
            Action::Move { .. } => {
                self.recorder.record(Event::Move(CallOnly { call: call.id }))?;
                "taken over"
            }
            Action::Cancel => self.cancel(index, &call, None, None)?,
            Action::CancelTasks { only, against } => self.cancel(index, &call, only.as_deref(), against.as_deref())?,
            Action::HandOn { task, to } => self.transfer_task(&call, task, to)?,
            Action::Approve { arguments } => self.approve(&call, arguments)?,
            Action::Grant => self.grant(&call)?,
            Action::Deny { reason } => {
                self.recorder.record(Event::Deny(Deny { call: call.id, reason }))?;
                "denied"
            }
            Action::Resolve { ran } => {
                self.recorder.record(Event::Resolve(Resolve { call: call.id, ran }))?;
                if ran { "marked as having run" } else { "marked as not run" }
            }
        };
        self.recorder.sync()?;
        Ok(format!("call {}: {summary}", call.id))
    }

    /// Sets the engine to work on a call that is idle. Returns what to tell the operator if it cannot.
    pub fn start_run(
        &self,
        index: CallIndex,
        goal: Goal,
        approval: Approval,
        limits: Limits,
        peer: Option<Peer>,
        against: Option<&str>,
    ) -> Result<String, Error> {
        let call = self.recorder.call(index).clone();
        let overrides = RuleOverrides::from(limits);
        let recorder = &self.recorder;
        // A call that is made again by its key goes by the current rules, unless it was a guard's.
        let keeps_approval = peer.is_none() || !call.client_requests().is_empty();
        let peer =
            peer.map(|peer| with_tapped_environment(&self.source, &recorder.session(), peer, false)).transpose()?;
        let connection = self.connection_for(&call, goal, peer, against)?;
        let peer = with_protocol_of(connection.peer.borrow().clone(), &call);
        if against.is_some() && peer.is_agent() && matches!(call.kind(), CallKind::Tool | CallKind::Fetch) {
            let text = format!("call {} went to an MCP server, and {} is an agent; name a server", call.id, peer.name);
            return Err(Error::Refused(text));
        }
        if let Some(text) = peer.limits.notice.clone() {
            recorder.record(Event::Note(Note { peer: call.target.identity, call: Some(call.id), text }))?;
        }
        let is_read = call.kind() == CallKind::Fetch;
        let mut rules = if is_read { peer.setup_rules(&overrides) } else { peer.rules(&call.target.name, &overrides) };
        if goal == Goal::Verify && rules.rules.verify.is_none() && !call.has_tasks() {
            return Ok(missing_rule_advice(&call, &peer, recorder.session().verify_suggestion(&call)));
        }
        rules.rules.client_timeout = call.rules.client_timeout;
        rules.rules.block_for = call.rules.block_for;
        if keeps_approval {
            rules.rules.approve = rules.rules.approve.max(standing_approval(&call));
        }
        let (known, _) = arguments::recorded(&recorder.session(), &call, Reveal::Everything)?;
        let cannot_verify = rules
            .verify
            .as_ref()
            .is_some_and(|verify| arguments::fill_lookup(verify, &known, call.sent_key()).is_err());
        // Following a task needs none of them, and neither does a run that will find the call finished.
        let is_over =
            goal == Goal::Complete && !matches!(call.state(), State::InDoubt | State::NotRun | State::NeedsInput);
        let needs_arguments = (goal.may_send() && !is_over) || (goal == Goal::Verify && cannot_verify);
        if needs_arguments && let Some(problem) = withheld::why_arguments_missing(&recorder.session(), &call)? {
            return Err(Error::Refused(problem));
        }
        CallDriver::resume(
            &connection,
            index,
            goal,
            CallSpec { overrides, ..CallSpec::tool_or_send(&call.target.name, rules, approval) },
        )?;
        Ok(String::new())
    }

    /// The connection for a new run: the tap's own, unless the operator has chosen a peer.
    fn connection_for(
        &self,
        call: &Call,
        goal: Goal,
        peer: Option<Peer>,
        against: Option<&str>,
    ) -> Result<Rc<Connection>, Error> {
        let tap = self.tap.borrow().clone();
        if let Some(tap) = tap
            && peer.is_none()
            && against.is_none()
        {
            return tap.connection(call);
        }
        let peer = match peer {
            Some(peer) => peer,
            None => self.peer_for(call, against)?,
        };
        let connection = self.connection(peer)?;
        // A call that has not run belongs to whoever sends it now.
        let is_unowned = call.callers.is_empty() && call.state() == State::NotRun && goal.may_send();
        if against.is_some() || is_unowned {
            confirm_same_caller(&connection, call)?;
        } else {
            check_caller(&self.recorder.session(), call, &connection.caller())?;
        }
        Ok(connection)
    }

    fn cancel(
        &self,
        index: CallIndex,
        call: &Call,
        only_task: Option<&str>,
        against: Option<&str>,
    ) -> Result<&'static str, Error> {
        match actions::cancel_scope(call) {
            CancelScope::Group => {
                self.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
                self.recorder.cancel_descendants(index)?;
                Ok("cancelled, with the calls under it")
            }
            CancelScope::Tasks => self.cancel_tasks(index, call, only_task, against),
            CancelScope::Question => {
                self.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
                Ok("given up on")
            }
            CancelScope::Request => self.cancel_request(index, call),
        }
    }

    fn cancel_request(&self, index: CallIndex, call: &Call) -> Result<&'static str, Error> {
        self.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
        if let Some(tap) = self.tap.borrow().clone()
            && call.client_requests().is_empty()
            && !call.has_active_run()
        {
            return tap.cancel(index).map(|()| "cancel requested");
        }
        if call.has_active_run() {
            // The engine cancels the attempt that is out, if there is one.
            return Ok(if call.awaited_attempt().is_some() { "cancel requested" } else { "stopped" });
        }
        let mut summary = "no longer listed as an orphan; its connection is gone, so the peer could not be told";
        for link in self.connections().iter().flat_map(|connection| connection.links()) {
            for attempt_ref in link.attempts_in_flight(index) {
                link.cancel(attempt_ref, AbandonReason::Cancel)?;
                summary = "cancel requested";
            }
        }
        Ok(summary)
    }

    fn grant(&self, call: &Call) -> Result<&'static str, Error> {
        self.recorder.granted.borrow_mut().insert(call.target.clone());
        let is_granted =
            |other: &&Call| other.target == call.target && (other.paused().is_none() || other.id == call.id);
        let held: Vec<Call> = self.recorder.session().held_calls().filter(is_granted).cloned().collect();
        for call in &held {
            self.approve(call, None)?;
        }
        Ok("approved, with every other call of its tool in this session")
    }

    fn approve(&self, call: &Call, edit: Option<Object>) -> Result<&'static str, Error> {
        let Some(edit) = edit else {
            self.recorder.record(Event::Approve(Approve { call: call.id, request: call.request, arguments: None }))?;
            return Ok("approved");
        };
        let (json, key_at, request) = self.apply_edit(call, edit)?;
        let arguments = Some(Arguments { json: &json, key_at });
        self.recorder.record(Event::Approve(Approve { call: call.id, request, arguments }))?;
        Ok("approved with new arguments")
    }

    /// A call's new arguments with its key in them, where that key is, and their fingerprint.
    pub fn apply_edit(&self, call: &Call, edit: Object) -> Result<(Box<RawValue>, KeyPath, Digest), Error> {
        if call.runs().max > 0 {
            return Err(Error::Refused(format!(
                "call {} may already have run with its key, so its arguments cannot change; replay it instead",
                call.id
            )));
        }
        let (original, key_at) = {
            let session = self.recorder.session();
            session.with_reveal(Reveal::MarkedMasks, || session.arguments(call))?
        };
        let mut edited = arguments::unmask_edit(edit.into(), &original, Reveal::Everything).map_err(Error::Refused)?;
        if call.key.as_ref().is_some_and(|key| !key_at.is_empty() && !key::fill(&mut edited, &key_at, key)) {
            return Err(Error::Refused(format!(
                "`{}` carries the call's key, and cannot be changed",
                key_at.join(".")
            )));
        }
        arguments::check(&edited).map_err(Error::Refused)?;
        let target = &call.target;
        let bare = arguments::strip_call_ids(call, edited.clone(), &key_at);
        let identity = RequestIdentity {
            peer: target.identity,
            method: &target.method,
            name: &target.name,
            arguments: &bare,
            key_at: &[],
        };
        let request = self.recorder.sink.fingerprint(&identity)?;
        let is_rival = |other: &&Call| {
            let is_open = other.state() == State::InDoubt || (other.is_active() && other.runs().max > 0);
            other.request == request && request != call.request && other.is_listed() && other.is_write() && is_open
        };
        if let Some(rival) = self.recorder.session().calls().iter().rfind(is_rival) {
            return Err(Error::Refused(format!(
                "call {} has these very arguments and may have run; `verify` or `resolve` that one first",
                rival.id
            )));
        }
        Ok((to_raw_value(&edited).expect("a value can be serialised"), key_at, request))
    }

    fn peer_for(&self, call: &Call, against: Option<&str>) -> Result<Peer, Error> {
        let found = resolve_peer(&self.source, &self.recorder.session(), call, against, true);
        // A peer from our own command line is still at hand, even if its record had to leave parts out.
        let known =
            self.connections().into_iter().rfind(|connection| connection.address.identity == call.target.identity);
        match (found, known) {
            (Err(_), Some(connection)) if against.is_none() => Ok(connection.peer.borrow().clone()),
            (found, _) => found,
        }
    }
}

/// The rule for approval that stays with a call. It may come from a guard's command line, which no config shows.
pub fn standing_approval(call: &Call) -> crate::engine::ApprovalPolicy {
    if call.client_requests().is_empty() && call.approved().is_some() { Default::default() } else { call.rules.approve }
}

fn missing_rule_advice(call: &Call, peer: &Peer, suggestion: Option<VerifySuggestion>) -> String {
    if call.runs().is_exact() {
        return String::new();
    }
    let lack = format!("{} has no verify rule, so there is nothing to look with.", call.target.name);
    if let Some(notice) = &peer.limits.notice {
        return format!("{lack}\n{notice}");
    }
    let Some(suggestion) = suggestion else { return lack };
    let file = peer.origin.file().map_or("your config".into(), |file| file.display().to_string());
    format!("{lack}\n{} Add this to {file}:\n\n{}", suggestion.introduction(), suggestion.config)
}
