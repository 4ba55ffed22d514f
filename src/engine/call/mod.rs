//! A call, and what can be read off it.

pub mod apply;
pub mod attempt;
pub mod caller;
pub mod event;
pub mod evidence;
pub mod explain;
pub mod fault;
pub mod group;
pub mod pause;
pub mod question;
pub mod rules;
pub mod runs;
pub mod snapshot;
pub mod task;
pub mod verdict;

use std::num::NonZeroU64;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::guard::ClientRequest;
use super::{
    AbandonReason, Approval, Attempt, CallId, Callers, Claims, Contract, ContractSource, Digest, Goal, GroupOutcome,
    InjectedFault, Key, MessageRef, Moment, Outcome, Pause, Question, RecordRef, Round, Rules, StopReason, Task,
    TaskPhase, Time, VerifyPurpose, VerifyVerdict,
};
use evidence::{Resolution, VerifyRecord};

static NO_RULES: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);

/// What sort of thing a call is. It is decided once, from the call's method, when its first record is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    /// A handshake, a list or a poll, which only makes work possible.
    Setup,
    /// A call of an MCP tool.
    Tool,
    /// A resource read or a prompt, which its protocol defines as a read.
    Fetch,
    /// A message to an A2A or ACP peer, which may start a task.
    Send,
    /// A request to an LLM.
    Turn,
    /// A playbook, a conversation or a probe. It sends nothing, and is the parent of other calls.
    Group,
}

/// What is called, and where. Calls to the same tool share one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CallTarget {
    pub peer: Box<str>,
    /// Tells apart peers that share a name.
    pub identity: Digest,
    pub method: Box<str>,
    pub name: Box<str>,
    pub kind: CallKind,
}

impl CallTarget {
    /// Whether it does something for the user, rather than making that possible.
    pub fn is_work(&self) -> bool {
        self.kind != CallKind::Setup
    }

    /// Its name, or its method where it has no name.
    pub fn title(&self) -> &str {
        if self.name.is_empty() { &self.method } else { &self.name }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyOrigin {
    /// It travels in every carrier that indoubt uses.
    #[default]
    Ours,
    /// A tapped agent sent it, in some carrier of its own choosing.
    Agents,
    /// It was made up to name a tapped call, and the peer never saw it.
    Derived,
}

/// What an imported trace lacks of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct TraceGaps {
    /// Its arguments, or some of them, so that it cannot be said to equal any other call.
    pub arguments: bool,
    pub times: bool,
    /// Whether the request that the agent asked for ever left.
    pub sending: bool,
    /// The frames. It has the caller's own account, in which the caller never gives up without a word.
    pub frames: bool,
}

/// One intended action.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: CallId,
    pub parent: Option<CallId>,
    pub target: Arc<CallTarget>,
    pub callers: Callers,
    pub key: Option<Key>,
    pub key_origin: KeyOrigin,
    pub arguments: RecordRef,
    /// Which of the messages in that body is its request, if they came as a batch.
    pub batch_index: u16,
    /// Equal for calls that ask the same peer for the same thing.
    pub request: Digest,
    pub opened: Moment,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub gaps: TraceGaps,
    pub attempts: Vec<Attempt>,
    /// An equal call came shortly before it.
    pub is_repeat: bool,
    /// It was made under a scope for its own sake, and not to look for its parent's effect.
    pub is_step: bool,
    /// How many times its story has been taken over from another session.
    pub generation: u16,
    /// Its story goes on in another session, and this is only the start of it.
    pub is_moved: bool,
    /// Part of the id of the distributed trace that it belongs to.
    pub trace: Option<NonZeroU64>,
    /// The engine's latest stint on it. A call that was only observed has none.
    pub engine_run: Option<Box<EngineRun>>,
    /// Most calls meet no trouble, and so pay one pointer for all of this.
    pub(super) extras: Option<Box<CallExtras>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct CallExtras {
    pub verifications: Vec<VerifyRecord>,
    pub resolutions: Vec<Resolution>,
    pub notes: Vec<String>,
    /// Those of its notes that tell of a broken protocol.
    pub violations: Vec<String>,
    pub questions: Vec<Question>,
    /// The latest input that was sent for it, and when.
    pub round: Option<(Time, Round)>,
    pub approved: Option<Time>,
    pub client_requests: Vec<ClientRequest>,
    /// When the latest cancellation came that may have been for it.
    pub may_have_left: Option<Time>,
    pub tasks: Vec<Task>,
    pub faults: Vec<InjectedFault>,
    pub pauses: Vec<Pause>,
    pub compensates: Option<CallId>,
    pub group_outcome: Option<(GroupOutcome, Box<str>)>,
}

/// The engine's work on one order.
#[derive(Clone, Debug)]
pub struct EngineRun {
    pub goal: Goal,
    pub started: Time,
    pub held_since: Option<Time>,
    /// Since when it has waited for a person's input or login, and when it last got that.
    pub asked_since: Option<Time>,
    pub(super) answered: Option<Time>,
    /// The time spent waiting for a person in holds that have ended. The budget does not pay for it.
    pub(super) waited: Duration,
    pub stopped: Option<(Time, StopReason)>,
    pub denial: Option<String>,
    pub(super) approval: Approval,
    /// Someone is there to answer the peer's questions.
    pub(super) is_attended: bool,
    pub(super) is_prepared: bool,
    /// A stop that has been asked for, and how to leave an attempt that is out.
    pub(super) halt: Option<(StopReason, AbandonReason)>,
    /// When the operator first asked for that.
    pub(super) cancelled: Option<Time>,
    pub(super) first_attempt: usize,
    pub(super) first_verification: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub total: Duration,
    pub remaining: Duration,
    /// It is only a guess at how long a tapped agent waits, and limits nothing.
    pub is_assumed: bool,
}

impl EngineRun {
    /// The time spent waiting for a person.
    pub fn waited(&self, now: Time) -> Duration {
        self.waited + self.held_since.or(self.asked_since).map_or(Duration::ZERO, |since| now.since(since))
    }

    pub(super) fn end_hold(&mut self, at: Time) {
        self.waited = self.waited(at);
        (self.held_since, self.asked_since) = (None, None);
    }

    pub(super) fn end_input_wait(&mut self, at: Time) {
        if self.asked_since.is_some() {
            self.end_hold(at);
            self.answered = Some(at);
        }
    }
}

impl Call {
    pub fn kind(&self) -> CallKind {
        self.target.kind
    }

    pub fn new(id: CallId, subject: Arc<CallTarget>, arguments: RecordRef, request: Digest, opened: Moment) -> Call {
        Call {
            id,
            parent: None,
            target: subject,
            callers: Callers::default(),
            key: None,
            arguments,
            request,
            opened,
            rules: NO_RULES.clone(),
            claims: Claims::default(),
            gaps: TraceGaps::default(),
            attempts: Vec::new(),
            key_origin: KeyOrigin::Ours,
            is_repeat: false,
            is_step: false,
            batch_index: 0,
            generation: 0,
            is_moved: false,
            trace: None,
            engine_run: None,
            extras: None,
        }
    }

    pub fn verifications(&self) -> &[VerifyRecord] {
        self.extras.as_ref().map_or(&[], |rest| &rest.verifications)
    }

    pub fn resolutions(&self) -> &[Resolution] {
        self.extras.as_ref().map_or(&[], |rest| &rest.resolutions)
    }

    pub fn notes(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |rest| &rest.notes)
    }

    pub fn violations(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |rest| &rest.violations)
    }

    pub fn client_requests(&self) -> &[ClientRequest] {
        self.extras.as_ref().map_or(&[], |rest| &rest.client_requests)
    }

    pub fn tasks(&self) -> &[Task] {
        self.extras.as_ref().map_or(&[], |rest| &rest.tasks)
    }

    pub fn approved(&self) -> Option<Time> {
        self.extras.as_ref()?.approved
    }

    /// The call that it is meant to undo.
    pub fn compensates(&self) -> Option<CallId> {
        self.extras.as_ref()?.compensates
    }

    /// Whether a verification has found its effect.
    pub fn is_confirmed(&self) -> bool {
        self.verifications().iter().any(|sighting| matches!(sighting.verdict, VerifyVerdict::Found { .. }))
    }

    /// The latest baseline that was taken of `lookup`.
    pub fn baseline(&self, lookup: Digest) -> Option<&VerifyRecord> {
        self.verifications().iter().rfind(|sighting| {
            let look = &sighting.run;
            look.purpose == VerifyPurpose::Baseline && look.lookup == lookup && look.count().is_some()
        })
    }

    /// Its key, unless that only names it and the peer never saw it.
    pub fn sent_key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|_| self.key_origin != KeyOrigin::Derived)
    }

    pub fn contract(&self) -> (Contract, ContractSource) {
        match self.rules.contract(self.claims) {
            (Contract::Read, ContractSource::Declared)
                if !self.target.is_work() || self.target.kind == crate::engine::CallKind::Fetch =>
            {
                (Contract::Read, ContractSource::Protocol)
            }
            contract => contract,
        }
    }

    pub fn is_write(&self) -> bool {
        self.target.is_work() && self.rules.is_write(self.claims)
    }

    /// Frees all that it holds, and leaves a shell that no list shows.
    pub fn evict(&mut self) {
        (self.key, self.attempts, self.engine_run, self.extras, self.is_moved) = (None, Vec::new(), None, None, true);
    }

    pub fn has_active_run(&self) -> bool {
        self.engine_run.as_ref().is_some_and(|drive| drive.stopped.is_none())
    }

    /// Whether anyone is waiting for it.
    pub fn is_active(&self) -> bool {
        self.has_active_run()
            || self.awaited_attempt().is_some()
            || self.client_requests().iter().any(ClientRequest::is_open)
    }

    /// Whether the end of its process would change it.
    pub fn is_in_progress(&self) -> bool {
        self.is_active()
            || self.is_watched()
            || self.paused().is_some()
            || self.client_requests().iter().any(|visit| visit.left.is_none() && !visit.is_delivered)
    }

    /// Whether the operator has asked the engine to stop, and it has yet to.
    pub fn is_halting(&self) -> bool {
        self.has_active_run() && self.engine_run.as_ref().is_some_and(|drive| drive.halt.is_some())
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        self.engine_run.as_ref()?.stopped.map(|(_, why)| why)
    }

    /// The number of the attempt that someone is waiting for.
    pub fn awaited_attempt(&self) -> Option<usize> {
        self.attempts.iter().rposition(Attempt::is_awaited)
    }

    /// When the budget of the latest order runs out, or ran out, unless a person is waited for after `now`.
    pub(super) fn budget_end(&self, now: Time) -> Option<Time> {
        let (drive, total) = self.engine_run.as_ref().zip(self.rules.budget)?;
        let free = if self.rules.is_callers_budget { Duration::ZERO } else { drive.waited(now) };
        Some(drive.started + total + free)
    }

    /// The budget of the latest order. It stands still once the engine has stopped.
    pub fn run_budget(&self, now: Time) -> Option<Budget> {
        let (drive, total) = self.engine_run.as_ref().zip(self.rules.budget)?;
        let now = drive.stopped.map_or(now, |(at, _)| at);
        Some(Budget { total, remaining: self.budget_end(now)?.since(now).min(total), is_assumed: false })
    }

    /// The budget to show: the engine's, or else what a tapped agent gave or is assumed to have.
    pub fn budget(&self, now: Time) -> Option<Budget> {
        self.run_budget(now).or_else(|| {
            let observed =
                self.attempts.last().map(|it| (it.started.steady, it.end().map(|(at, _)| at), it.budget_left));
            let (from, to, given) =
                self.client_requests().last().map(|it| (it.matched_at, it.ended(), None)).or(observed)?;
            let total = given.or(self.rules.client_timeout)?;
            let remaining = total.saturating_sub(to.unwrap_or(now).since(from));
            Some(Budget { total, remaining, is_assumed: given.is_none() })
        })
    }

    /// The time from the first attempt's start to the end of the last one's wait, or of its task.
    pub fn elapsed(&self, now: Time) -> Option<Duration> {
        if let Some(drive) = self.engine_run.as_ref().filter(|_| self.is_group()) {
            return Some(drive.stopped.map_or(now, |(at, _)| at).since(drive.started));
        }
        let (first, last) = self.attempts.first().zip(self.attempts.last()).filter(|_| !self.gaps.times)?;
        let rested = self.task().and_then(|task| match task.phase {
            TaskPhase::Working if self.is_active() || self.is_watched() => Some(now),
            TaskPhase::Working => task.last_update,
            _ => Some(task.since),
        });
        let ended = last.end().map_or(now, |(at, _)| at);
        Some(rested.map_or(ended, |rested| rested.max(ended)).since(first.started.steady))
    }

    /// The answer that stands for the call: a send's task's latest, its first success, or the latest thing said.
    pub fn answer(&self) -> Option<MessageRef> {
        if let Some(piece) = self.sent_task().and_then(|task| task.chunks.last()) {
            return Some(piece.message);
        }
        let success = self.attempts.iter().find(|attempt| attempt.succeeded());
        let sent = self.attempts.iter().rfind(|attempt| !matches!(attempt.result(), Some(Outcome::NotSent(_))));
        success.or(sent)?.answer
    }
}
