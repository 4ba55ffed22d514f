//! A call's state, and what can be derived from it.
//!
//! This file has the fields of [`Call`] and the simple questions about them. `verdict`, `runs`, `task` and `retry`
//! add the methods that need reasoning. The other modules hold the parts of a call, or work on one from outside:
//! `apply` changes it, `explain` describes it, and `snapshot` copies it.

pub mod apply;
pub mod attempt;
pub mod budget;
pub mod caller;
pub mod client_request;
mod earlier_state;
pub mod engine_run;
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
pub mod target;
pub mod task;
pub mod verdict;

use std::num::NonZeroU64;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::{
    Attempt, CallEvent, CallId, Callers, Claims, Contract, ContractSource, Digest, FaultEffect, FaultSite, Goal,
    GroupOutcome, InjectedFault, Key, MessageRef, Moment, Outcome, Pause, PausePoint, Question, RecordRef, Round,
    Rules, StopReason, Task, Time, VerifyPurpose, VerifyVerdict,
};
use budget::Budget;
use client_request::ClientRequest;
use engine_run::EngineRun;
use evidence::{Resolution, VerifyRecord};
use explain::Explainer;
use question::InputRounds;
use target::{CallKind, CallTarget};

static NO_RULES: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyOrigin {
    /// The key travels in every carrier that indoubt uses.
    #[default]
    Ours,
    /// A tapped client sent the key, in some carrier of its own choosing.
    Agents,
    /// The key was made up to name a tapped call, and the peer never saw it.
    Derived,
}

/// The parts of a call that an imported trace lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct TraceGaps {
    /// Some or all of the arguments are missing, so the call cannot be said to equal any other.
    pub arguments: bool,
    pub times: bool,
    /// Whether the request that the client asked for ever left.
    pub sending: bool,
    /// The frames. The trace is the caller's own report, in which the caller never gives up silently.
    pub frames: bool,
    /// The answer, which the caller may well have had.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub answer: bool,
}

/// What shows only beside other calls. A timeline sets these, and no event does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Recurrence {
    /// An equal call came shortly before this one.
    pub is_repeat: bool,
    /// An equal or similar write came before this one, may have run, and its client missed the outcome.
    pub follows_miss: bool,
    /// Many equal calls came just before this one, and all had its answer.
    pub is_in_loop: bool,
    /// Another session has better evidence of the same call, and stands for it in every list.
    pub is_joined: bool,
}

/// Whether a copy of a call is the one that lists show and actions apply to, and if not, why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
enum Presence {
    Present,
    /// A copy in another session has taken the call over.
    Moved,
    /// The call's recording is gone.
    Hidden,
    /// The call's state was dropped to save memory.
    Evicted,
}

/// One intended action.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Call {
    pub id: CallId,
    pub parent: Option<CallId>,
    pub target: Arc<CallTarget>,
    pub callers: Callers,
    pub key: Option<Key>,
    pub key_origin: KeyOrigin,
    pub arguments: RecordRef,
    /// The index of its request among the messages in that record, if they came as a batch.
    pub batch_index: u16,
    /// Equal for calls that ask the same peer for the same thing.
    pub request: Digest,
    pub opened: Moment,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub gaps: TraceGaps,
    pub attempts: Vec<Attempt>,
    pub recurrence: Recurrence,
    /// The call was made under a group for its own sake, and not to look for its parent's effect.
    pub is_step: bool,
    /// How many times the call has been taken over from another session.
    pub generation: u16,
    presence: Presence,
    /// Part of the id of the distributed trace that it belongs to.
    pub trace: Option<NonZeroU64>,
    /// The engine's latest run on the call. A call that was only observed has none.
    pub engine_run: Option<Box<EngineRun>>,
    /// Most calls need none of these fields, and so pay one pointer for them all.
    pub(super) extras: Option<Box<CallExtras>>,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct CallExtras {
    pub verifications: Vec<VerifyRecord>,
    pub resolutions: Vec<Resolution>,
    pub notes: Vec<String>,
    /// The notes that report a protocol violation.
    pub violations: Vec<String>,
    pub questions: Vec<Question>,
    /// The latest input that was sent for the call, and when.
    pub round: Option<(Time, Round)>,
    pub approved: Option<Time>,
    /// The fingerprint that it had before the operator edited its arguments.
    pub request_before_edit: Option<Digest>,
    pub client_requests: Vec<ClientRequest>,
    /// When the latest cancellation came that may have been for this call.
    pub may_have_left: Option<Time>,
    pub is_piped: bool,
    /// The call is a copy, and its key came with the first request for the original.
    pub inherits_client_key: bool,
    pub tasks: Vec<Task>,
    pub faults: Vec<InjectedFault>,
    pub pauses: Vec<Pause>,
    pub compensates: Option<CallId>,
    pub group_outcome: Option<(GroupOutcome, Box<str>)>,
}

impl Call {
    pub fn new(id: CallId, target: Arc<CallTarget>, arguments: RecordRef, request: Digest, opened: Moment) -> Call {
        Call {
            id,
            parent: None,
            target,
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
            recurrence: Recurrence::default(),
            is_step: false,
            batch_index: 0,
            generation: 0,
            presence: Presence::Present,
            trace: None,
            engine_run: None,
            extras: None,
        }
    }

    pub fn kind(&self) -> CallKind {
        self.target.kind
    }

    /// Whether this is a message to an A2A or ACP peer. Each task of such a call is one run.
    pub fn is_send(&self) -> bool {
        self.kind() == CallKind::Send
    }

    pub fn verifications(&self) -> &[VerifyRecord] {
        self.extras.as_ref().map_or(&[], |extras| &extras.verifications)
    }

    pub fn resolutions(&self) -> &[Resolution] {
        self.extras.as_ref().map_or(&[], |extras| &extras.resolutions)
    }

    pub fn notes(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |extras| &extras.notes)
    }

    pub fn violations(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |extras| &extras.violations)
    }

    pub fn client_requests(&self) -> &[ClientRequest] {
        self.extras.as_ref().map_or(&[], |extras| &extras.client_requests)
    }

    pub fn tasks(&self) -> &[Task] {
        self.extras.as_ref().map_or(&[], |extras| &extras.tasks)
    }

    pub fn approved(&self) -> Option<Time> {
        self.extras.as_ref()?.approved
    }

    /// The call that this call is meant to undo.
    pub fn compensates(&self) -> Option<CallId> {
        self.extras.as_ref()?.compensates
    }

    /// Whether a verification has found its effect.
    pub fn is_confirmed(&self) -> bool {
        self.verifications().iter().any(|record| matches!(record.verdict, VerifyVerdict::Found { .. }))
    }

    /// When a verification or the operator last found that it had run.
    pub(super) fn confirmed_at(&self) -> Option<Time> {
        let found = self.verifications().iter().rfind(|record| matches!(record.verdict, VerifyVerdict::Found { .. }));
        let resolved = self.resolutions().last().filter(|resolution| resolution.ran);
        found.map(|record| record.finished).max(resolved.map(|resolution| resolution.at))
    }

    pub fn request_before_edit(&self) -> Option<Digest> {
        self.extras.as_ref()?.request_before_edit
    }

    fn edit(&mut self, arguments: RecordRef, request: Digest) {
        let before = std::mem::replace(&mut self.request, request);
        self.extras_mut().request_before_edit.get_or_insert(before);
        self.arguments = arguments;
    }

    /// The index of an attempt that nobody has cancelled and that can still be answered.
    pub fn open_attempt(&self) -> Option<usize> {
        self.attempts.iter().rposition(|attempt| attempt.outcome.is_none() && attempt.closed_at.is_none())
    }

    /// The latest baseline that was taken of `lookup`.
    pub fn baseline(&self, lookup: Digest) -> Option<&VerifyRecord> {
        self.verifications().iter().rfind(|record| {
            let run = &record.run;
            run.purpose == VerifyPurpose::Baseline && run.lookup == lookup && run.count().is_some()
        })
    }

    /// The call's key, unless that key only names the call and the peer never saw it.
    pub fn sent_key(&self) -> Option<&Key> {
        if self.key_origin == KeyOrigin::Derived { None } else { self.key.as_ref() }
    }

    pub fn contract(&self) -> (Contract, ContractSource) {
        match self.rules.contract(self.claims) {
            (Contract::Read, ContractSource::Declared)
                if !self.target.is_work() || self.target.kind == CallKind::Fetch =>
            {
                (Contract::Read, ContractSource::Protocol)
            }
            contract => contract,
        }
    }

    pub fn is_write(&self) -> bool {
        self.target.is_work() && self.rules.is_write(self.claims)
    }

    /// Whether this is the copy of the call that lists show and actions apply to.
    pub fn is_present(&self) -> bool {
        self.presence == Presence::Present && !self.recurrence.is_joined
    }

    /// Whether the call is present, apart from any other session's evidence of it.
    pub fn is_present_in_session(&self) -> bool {
        self.presence == Presence::Present
    }

    /// Whether the call's state has been dropped to save memory.
    pub fn is_evicted(&self) -> bool {
        self.presence == Presence::Evicted
    }

    /// Records that a copy in another session has taken the call over.
    pub fn mark_moved(&mut self) {
        if self.is_present_in_session() {
            self.presence = Presence::Moved;
        }
    }

    /// Takes the call out of every list, because its recording is gone.
    pub fn hide(&mut self) {
        if self.is_present_in_session() {
            self.presence = Presence::Hidden;
        }
    }

    /// Frees the call's state, and leaves a stub that no list shows.
    pub fn evict(&mut self) {
        self.key = None;
        self.attempts = Vec::new();
        self.engine_run = None;
        self.extras = None;
        self.presence = Presence::Evicted;
    }

    fn extras_mut(&mut self) -> &mut CallExtras {
        self.extras.get_or_insert_default()
    }

    /// Changes the engine run, unless that has stopped.
    fn update_run(&mut self, change: impl FnOnce(&mut EngineRun)) {
        if let Some(run) = self.engine_run.as_deref_mut().filter(|run| run.stopped.is_none()) {
            change(run);
        }
    }

    pub fn has_active_run(&self) -> bool {
        self.engine_run.as_ref().is_some_and(|run| run.stopped.is_none())
    }

    /// Whether anyone is waiting for the call.
    pub fn is_active(&self) -> bool {
        self.has_active_run()
            || self.awaited_attempt().is_some()
            || self.client_requests().iter().any(ClientRequest::is_open)
    }

    /// Whether the call would change if its process ended.
    pub fn is_in_progress(&self) -> bool {
        self.is_active()
            || self.is_watched()
            || self.paused().is_some()
            || self.client_requests().iter().any(|request| request.left.is_none() && !request.is_delivered)
    }

    /// Whether the operator has asked the engine to stop, and the engine has not stopped yet.
    pub fn is_halting(&self) -> bool {
        self.has_active_run() && self.engine_run.as_ref().is_some_and(|run| run.halt.is_some())
    }

    /// Why the operator has asked the engine to stop.
    pub fn halt_reason(&self) -> Option<StopReason> {
        self.engine_run.as_ref()?.halt.map(|(why, _)| why)
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        self.engine_run.as_ref()?.stopped.map(|(_, why)| why)
    }

    /// The index of the attempt that someone is waiting for.
    pub fn awaited_attempt(&self) -> Option<usize> {
        self.attempts.iter().rposition(Attempt::is_awaited)
    }

    /// Applies one event. An event that does not fit is ignored, since recordings come from outside.
    pub fn apply(&mut self, moment: Moment, event: CallEvent) {
        apply::apply(self, moment, event);
    }

    /// One sentence on why the call is in its state, which names the evidence.
    pub fn explain(&self) -> String {
        Explainer::new(self).verdict()
    }

    /// The sentence that [`Call::explain`] would give if nobody were waiting for the call, without any fault.
    pub fn explain_idle(&self) -> String {
        Explainer::new(self).idle_verdict()
    }

    pub fn faults(&self) -> &[InjectedFault] {
        self.extras.as_ref().map_or(&[], |extras| &extras.faults)
    }

    /// Whether a fault has kept the answer to one of the client's requests from it so far.
    pub fn is_answer_withheld(&self, site: FaultSite) -> bool {
        self.faults().iter().any(|fault| fault.target == site && fault.released.is_none())
    }

    /// Whether the call's key came with a guarded client's first request, and was not made up by the guard.
    pub(in crate::engine) fn has_key_of_request(&self) -> bool {
        match self.generation {
            0 => self.client_requests().first().is_some_and(|request| request.key.is_some()),
            _ => self.extras.as_ref().is_some_and(|extras| extras.inherits_client_key),
        }
    }

    /// Whether a script asked for the call, closed its input, and went on waiting for the answer.
    pub fn is_piped(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_piped)
    }

    /// Whether faults have stopped every request for the call.
    pub fn is_stopped_by_faults(&self) -> bool {
        let stopped = self.faults().iter().filter(|fault| fault.effect == FaultEffect::Stop).count();
        self.engine_run.is_none() && stopped >= self.attempts.len().max(1)
    }

    pub fn is_group(&self) -> bool {
        self.target.kind == CallKind::Group
    }

    /// How a group ended, and a sentence on why.
    pub fn group_outcome(&self) -> Option<&(GroupOutcome, Box<str>)> {
        self.extras.as_ref()?.group_outcome.as_ref()
    }

    pub fn pauses(&self) -> &[Pause] {
        self.extras.as_ref().map_or(&[], |extras| &extras.pauses)
    }

    /// Where the call is paused now.
    pub fn paused(&self) -> Option<PausePoint> {
        self.pauses().last().filter(|pause| pause.until.is_none()).map(|pause| pause.point)
    }

    /// The result that the operator substituted. The verdict still follows the peer's result.
    pub fn edited_result(&self) -> Option<RecordRef> {
        self.pauses().iter().rfind(|pause| pause.point == PausePoint::Result)?.edit
    }

    pub(in crate::engine) fn is_held(&self) -> bool {
        self.engine_run.as_ref().is_some_and(|run| run.held_since.is_some())
    }

    /// Whether nothing will happen to the call until a person decides.
    pub fn awaits_operator(&self) -> bool {
        !self.is_group() && (self.is_held() || self.paused().is_some())
    }

    pub fn questions(&self) -> &[Question] {
        self.extras.as_ref().map_or(&[], |extras| &extras.questions)
    }

    /// The first question that the operator can answer, with its index.
    pub fn open_question(&self) -> Option<(usize, &Question)> {
        self.questions().iter().enumerate().find(|(_, question)| {
            question.needs_our_answer()
                && (question.is_pending() || (question.summary.is_some() && !self.has_active_run()))
        })
    }

    /// Whether the engine is waiting for the operator to answer a question.
    pub fn awaits_answer(&self) -> bool {
        self.questions().iter().any(|question| question.is_ours && question.is_pending())
            && self.engine_run.as_ref().is_some_and(|run| {
                run.is_attended && run.goal != Goal::Verify && run.halt.is_none() && run.stopped.is_none()
            })
    }

    pub fn rounds(&self) -> InputRounds<'_> {
        InputRounds { call: self }
    }

    pub(super) fn budget_end(&self, now: Time) -> Option<Time> {
        budget::end(self, now)
    }

    pub fn run_budget(&self, now: Time) -> Option<Budget> {
        budget::of_run(self, now)
    }

    pub fn budget(&self, now: Time) -> Option<Budget> {
        budget::shown(self, now)
    }

    pub fn elapsed(&self, now: Time) -> Option<Duration> {
        budget::elapsed(self, now)
    }

    /// The call's answer: the latest message about a send's task, or the first success, or else the latest answer.
    pub fn answer(&self) -> Option<MessageRef> {
        if let Some(chunk) = self.sent_task().and_then(|task| task.chunks.last()) {
            return Some(chunk.message);
        }
        let success = self.attempts.iter().find(|attempt| attempt.succeeded());
        let sent = self.attempts.iter().rfind(|attempt| !matches!(attempt.result(), Some(Outcome::NotSent(_))));
        success.or(sent)?.answer
    }
}
