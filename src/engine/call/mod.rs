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

use super::guard::Visit;
use super::{
    Approval, Attempt, Body, CallId, Callers, Claims, Contract, Digest, Ending, Fault, Goal, Key, Leave, Moment,
    Outcome, Pause, Phase, Purpose, Question, Reading, Reply, Round, Rules, Source, Stop, Task, Time,
};
use evidence::{Sighting, Word};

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
pub struct Subject {
    pub peer: Box<str>,
    /// Tells apart peers that share a name.
    pub identity: Digest,
    pub method: Box<str>,
    pub name: Box<str>,
    pub kind: CallKind,
}

impl Subject {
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
pub struct Gaps {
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
    pub subject: Arc<Subject>,
    pub callers: Callers,
    pub key: Option<Key>,
    pub key_origin: KeyOrigin,
    pub arguments: Body,
    /// Which of the messages in that body is its request, if they came as a batch.
    pub member: u16,
    /// Equal for calls that ask the same peer for the same thing.
    pub request: Digest,
    pub opened: Moment,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub gaps: Gaps,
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
    pub drive: Option<Box<Drive>>,
    /// Most calls meet no trouble, and so pay one pointer for all of this.
    pub(super) rest: Option<Box<Rest>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rest {
    pub sightings: Vec<Sighting>,
    pub words: Vec<Word>,
    pub notes: Vec<String>,
    /// Those of its notes that tell of a broken protocol.
    pub findings: Vec<String>,
    pub questions: Vec<Question>,
    /// The latest input that was sent for it, and when.
    pub round: Option<(Time, Round)>,
    pub approved: Option<Time>,
    pub visits: Vec<Visit>,
    /// When the latest cancellation came that may have been for it.
    pub may_have_left: Option<Time>,
    pub tasks: Vec<Task>,
    pub faults: Vec<Fault>,
    pub pauses: Vec<Pause>,
    pub compensates: Option<CallId>,
    pub ending: Option<(Ending, Box<str>)>,
}

/// The engine's work on one order.
#[derive(Clone, Debug)]
pub struct Drive {
    pub goal: Goal,
    pub started: Time,
    pub held_since: Option<Time>,
    /// Since when it has waited for a person's input or login, and when it last got that.
    pub asked_since: Option<Time>,
    pub(super) answered: Option<Time>,
    /// The time spent waiting for a person in holds that have ended. The budget does not pay for it.
    pub(super) waited: Duration,
    pub stopped: Option<(Time, Stop)>,
    pub denial: Option<String>,
    pub(super) approval: Approval,
    /// Someone is there to answer the peer's questions.
    pub(super) is_attended: bool,
    pub(super) is_prepared: bool,
    /// A stop that has been asked for, and how to leave an attempt that is out.
    pub(super) halt: Option<(Stop, Leave)>,
    /// When the operator first asked for that.
    pub(super) cancelled: Option<Time>,
    pub(super) first_attempt: usize,
    pub(super) first_sighting: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub total: Duration,
    pub remaining: Duration,
    /// It is only a guess at how long a tapped agent waits, and limits nothing.
    pub is_assumed: bool,
}

impl Drive {
    /// The time spent waiting for a person.
    pub fn waited(&self, now: Time) -> Duration {
        self.waited + self.held_since.or(self.asked_since).map_or(Duration::ZERO, |since| now.since(since))
    }

    pub(super) fn release(&mut self, at: Time) {
        self.waited = self.waited(at);
        (self.held_since, self.asked_since) = (None, None);
    }

    pub(super) fn answer(&mut self, at: Time) {
        if self.asked_since.is_some() {
            self.release(at);
            self.answered = Some(at);
        }
    }
}

impl Call {
    pub fn kind(&self) -> CallKind {
        self.subject.kind
    }

    pub fn new(id: CallId, subject: Arc<Subject>, arguments: Body, request: Digest, opened: Moment) -> Call {
        Call {
            id,
            parent: None,
            subject,
            callers: Callers::default(),
            key: None,
            arguments,
            request,
            opened,
            rules: NO_RULES.clone(),
            claims: Claims::default(),
            gaps: Gaps::default(),
            attempts: Vec::new(),
            key_origin: KeyOrigin::Ours,
            is_repeat: false,
            is_step: false,
            member: 0,
            generation: 0,
            is_moved: false,
            trace: None,
            drive: None,
            rest: None,
        }
    }

    pub fn sightings(&self) -> &[Sighting] {
        self.rest.as_ref().map_or(&[], |rest| &rest.sightings)
    }

    pub fn words(&self) -> &[Word] {
        self.rest.as_ref().map_or(&[], |rest| &rest.words)
    }

    pub fn notes(&self) -> &[String] {
        self.rest.as_ref().map_or(&[], |rest| &rest.notes)
    }

    pub fn findings(&self) -> &[String] {
        self.rest.as_ref().map_or(&[], |rest| &rest.findings)
    }

    pub fn visits(&self) -> &[Visit] {
        self.rest.as_ref().map_or(&[], |rest| &rest.visits)
    }

    pub fn tasks(&self) -> &[Task] {
        self.rest.as_ref().map_or(&[], |rest| &rest.tasks)
    }

    pub fn approved(&self) -> Option<Time> {
        self.rest.as_ref()?.approved
    }

    /// The call that it is meant to undo.
    pub fn compensates(&self) -> Option<CallId> {
        self.rest.as_ref()?.compensates
    }

    /// Whether a verification has found its effect.
    pub fn is_confirmed(&self) -> bool {
        self.sightings().iter().any(|sighting| matches!(sighting.reading, Reading::Found { .. }))
    }

    /// The latest baseline that was taken of `lookup`.
    pub fn baseline(&self, lookup: Digest) -> Option<&Sighting> {
        self.sightings().iter().rfind(|sighting| {
            let look = &sighting.look;
            look.purpose == Purpose::Baseline && look.lookup == lookup && look.count().is_some()
        })
    }

    /// Its key, unless that only names it and the peer never saw it.
    pub fn sent_key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|_| self.key_origin != KeyOrigin::Derived)
    }

    pub fn contract(&self) -> (Contract, Source) {
        match self.rules.contract(self.claims) {
            (Contract::Read, Source::Declared)
                if !self.subject.is_work() || self.subject.kind == crate::engine::CallKind::Fetch =>
            {
                (Contract::Read, Source::Protocol)
            }
            contract => contract,
        }
    }

    pub fn is_write(&self) -> bool {
        self.subject.is_work() && self.rules.is_write(self.claims)
    }

    /// Frees all that it holds, and leaves a shell that no list shows.
    pub fn forget(&mut self) {
        (self.key, self.attempts, self.drive, self.rest, self.is_moved) = (None, Vec::new(), None, None, true);
    }

    pub fn is_driven(&self) -> bool {
        self.drive.as_ref().is_some_and(|drive| drive.stopped.is_none())
    }

    /// Whether anyone is waiting for it.
    pub fn is_active(&self) -> bool {
        self.is_driven() || self.awaited().is_some() || self.visits().iter().any(Visit::is_open)
    }

    /// Whether the end of its process would change it.
    pub fn is_under_way(&self) -> bool {
        self.is_active()
            || self.is_watched()
            || self.paused().is_some()
            || self.visits().iter().any(|visit| visit.left.is_none() && !visit.is_delivered)
    }

    /// Whether the operator has asked the engine to stop, and it has yet to.
    pub fn is_halting(&self) -> bool {
        self.is_driven() && self.drive.as_ref().is_some_and(|drive| drive.halt.is_some())
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.drive.as_ref()?.stopped.map(|(_, why)| why)
    }

    /// The number of the attempt that someone is waiting for.
    pub fn awaited(&self) -> Option<usize> {
        self.attempts.iter().rposition(Attempt::is_awaited)
    }

    /// When the budget of the latest order runs out, or ran out, unless a person is waited for after `now`.
    pub(super) fn budget_end(&self, now: Time) -> Option<Time> {
        let (drive, total) = self.drive.as_ref().zip(self.rules.budget)?;
        let free = if self.rules.is_callers_budget { Duration::ZERO } else { drive.waited(now) };
        Some(drive.started + total + free)
    }

    /// The budget of the latest order. It stands still once the engine has stopped.
    pub fn own_budget(&self, now: Time) -> Option<Budget> {
        let (drive, total) = self.drive.as_ref().zip(self.rules.budget)?;
        let now = drive.stopped.map_or(now, |(at, _)| at);
        Some(Budget { total, remaining: self.budget_end(now)?.since(now).min(total), is_assumed: false })
    }

    /// The budget to show: the engine's, or else what a tapped agent gave or is assumed to have.
    pub fn budget(&self, now: Time) -> Option<Budget> {
        self.own_budget(now).or_else(|| {
            let observed =
                self.attempts.last().map(|it| (it.started.steady, it.end().map(|(at, _)| at), it.budget_left));
            let (from, to, given) = self.visits().last().map(|it| (it.at, it.ended(), None)).or(observed)?;
            let total = given.or(self.rules.client_timeout)?;
            let remaining = total.saturating_sub(to.unwrap_or(now).since(from));
            Some(Budget { total, remaining, is_assumed: given.is_none() })
        })
    }

    /// The time from the first attempt's start to the end of the last one's wait, or of its task.
    pub fn took(&self, now: Time) -> Option<Duration> {
        if let Some(drive) = self.drive.as_ref().filter(|_| self.is_scope()) {
            return Some(drive.stopped.map_or(now, |(at, _)| at).since(drive.started));
        }
        let (first, last) = self.attempts.first().zip(self.attempts.last()).filter(|_| !self.gaps.times)?;
        let rested = self.task().and_then(|task| match task.phase {
            Phase::Working if self.is_active() || self.is_watched() => Some(now),
            Phase::Working => task.heard,
            _ => Some(task.since),
        });
        let ended = last.end().map_or(now, |(at, _)| at);
        Some(rested.map_or(ended, |rested| rested.max(ended)).since(first.started.steady))
    }

    /// The answer that stands for the call: a send's task's latest, its first success, or the latest thing said.
    pub fn answer(&self) -> Option<Reply> {
        if let Some(piece) = self.sent_task().and_then(|task| task.pieces.last()) {
            return Some(piece.reply);
        }
        let success = self.attempts.iter().find(|attempt| attempt.succeeded());
        let sent = self.attempts.iter().rfind(|attempt| !matches!(attempt.result(), Some(Outcome::NotSent(_))));
        success.or(sent)?.answer
    }
}
