//! A call's history in a form that another session can take over, when a retry reaches another tap.
//!
//! These types are written to recordings, so their serialised form only ever grows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client_request::{GuardResponse, RetryTerms};
use crate::engine::{
    AbandonReason, Approval, Call, CallEvent, CallId, Cause, ChunkRef, EffectCount, FaultEvent, FaultSite, Goal,
    GroupOutcome, InjectedFault, MessageRef, Moment, Outcome, ResolvedBy, RunRequest, StatusMessage, StopReason, Task,
    TaskId, TaskPhase, TaskUpdate, Time, VerifyRun,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// Microseconds since the Unix epoch.
    at: i64,
    what: HistoryEvent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HistoryEvent {
    Sent {},
    Progressed { attempt: usize },
    Left { attempt: usize, why: AbandonReason },
    Cancelled { attempt: usize },
    Cut { attempt: usize },
    Ended { attempt: usize, outcome: OutcomeKind, text: String },
    Task { id: TaskId, attempt: Option<usize>, phase: TaskPhase },
    ReplyLost { id: TaskId },
    Looked(VerifyRun),
    Resolved { ran: bool },
    ResolvedByUser { ran: bool },
    Approved {},
    KeyedByClient {},
    Faulted(FaultEvent),
    // The rest are only in a full history.
    Began { attempt: usize, wall: i64, budget_us: Option<u64> },
    Dismissed { attempt: usize },
    Ordered { goal: Goal, approval: Approval },
    Held {},
    Denied { reason: Option<String> },
    Stopped { why: StopReason },
    Named { id: TaskId, attempt: Option<usize> },
    Heard { id: TaskId, phase: TaskPhase, says: Option<String> },
    TaskCancelled { id: TaskId },
    CancelFailed { id: TaskId, text: String },
    Missed { id: TaskId, text: String },
    Unwanted { id: TaskId },
    HandedOn { id: TaskId, heir: CallId },
    Came { may_pose: bool },
    Served { visit: usize },
    Departed { visit: usize },
    Told { visit: usize, what: GuardResponse },
    Delivered { visit: usize },
    Noted { text: String },
    Breached { text: String },
    Compensates { call: CallId },
    Closed { how: GroupOutcome, text: String },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutcomeKind {
    Success,
    Accepted,
    Deferred,
    NeedsInput,
    Failure,
    Unclear,
    Lost,
    Refused,
    NotSent,
}

impl HistoryEntry {
    pub fn at(&self) -> Time {
        Time(self.at)
    }

    /// The task that the entry is about, if any.
    pub fn task(&self) -> Option<&TaskId> {
        match &self.what {
            HistoryEvent::Task { id, .. } => Some(id),
            _ => None,
        }
    }
}

/// Everything that the verdict depends on, dated by the wall clock as it stood at `now`.
pub fn history(call: &Call, now: Moment) -> Vec<HistoryEntry> {
    let mut history = HistoryBuilder { call, events: Vec::new() };
    history.add_attempts();
    history.add_if_at(call.has_key_of_request().then_some(call.opened.steady), HistoryEvent::KeyedByClient {});
    history.add_task_phases();
    history.add_evidence();
    history.add_faults();
    let entry = |(at, mut what): (Time, HistoryEvent)| {
        // This history has no client requests for a fault to refer to.
        if let HistoryEvent::Faulted(FaultEvent::Struck { target: target @ FaultSite::Visit(_), .. }) = &mut what {
            *target = FaultSite::Aside;
        }
        HistoryEntry { at: (now.wall - now.steady.since(at)).0, what }
    };
    history.into_sorted().map(entry).collect()
}

/// The history with all else that the call's story shows, for a copy that nobody continues.
///
/// Text that a peer or a person wrote passes through `clean`.
pub fn full_history(call: &Call, clean: impl Fn(&str) -> String) -> Vec<HistoryEntry> {
    let mut history = HistoryBuilder { call, events: Vec::new() };
    history.add_starts();
    history.add_attempts();
    history.add_evidence();
    history.add_faults();
    history.add_attempt_details();
    for task in call.tasks() {
        history.add_task(task, &clean);
    }
    history.add_client_requests();
    history.add_run_end(&clean);
    history.add_notes(&clean);
    let entry = |(at, mut what): (Time, HistoryEvent)| {
        if let HistoryEvent::Ended { text, .. }
        | HistoryEvent::Looked(VerifyRun { finding: EffectCount::Failed(text), .. }) = &mut what
        {
            *text = clean(text);
        }
        HistoryEntry { at: (call.opened.wall + at.since(call.opened.steady)).0, what }
    };
    history.into_sorted().map(entry).collect()
}

/// Takes over a history `now`.
///
/// Nobody is waiting for an attempt that was still in flight, and its connection cannot be reached from here.
pub fn inherit(call: &mut Call, history: &[HistoryEntry], answer: Option<MessageRef>, now: Moment) {
    for entry in history {
        let moment = Moment { steady: now.steady - now.wall.since(entry.at()), wall: entry.at() };
        entry.what.clone().replay(call, moment, answer);
    }
    call.apply(now, CallEvent::OwnerGone);
    call.apply(now, CallEvent::Adopted);
}

/// Collects a call's history. Of two events at one instant, the one that is added first happens first.
struct HistoryBuilder<'a> {
    call: &'a Call,
    events: Vec<(Time, HistoryEvent)>,
}

impl HistoryBuilder<'_> {
    fn into_sorted(mut self) -> impl Iterator<Item = (Time, HistoryEvent)> {
        self.events.sort_by_key(|(at, _)| *at);
        self.events.into_iter()
    }

    fn add(&mut self, at: Time, event: HistoryEvent) {
        self.events.push((at, event));
    }

    /// Adds the event if it has happened.
    fn add_if_at(&mut self, at: Option<Time>, event: HistoryEvent) {
        if let Some(at) = at {
            self.add(at, event);
        }
    }

    /// Adds the start of the engine run, and of each client request.
    fn add_starts(&mut self) {
        if let Some(run) = &self.call.engine_run {
            self.add(run.started, HistoryEvent::Ordered { goal: run.goal, approval: run.approval });
        }
        for request in self.call.client_requests() {
            self.add(request.matched_at, HistoryEvent::Came { may_pose: request.terms.can_reuse_result });
        }
    }

    fn add_attempts(&mut self) {
        for (index, attempt) in self.call.attempts.iter().enumerate() {
            self.add(attempt.started.steady, HistoryEvent::Sent {});
            if attempt.has_progressed() {
                self.add(attempt.last_activity, HistoryEvent::Progressed { attempt: index });
            }
            if let Some((at, why)) = attempt.abandoned {
                self.add(at, HistoryEvent::Left { attempt: index, why });
            }
            self.add_if_at(attempt.cancel_requested, HistoryEvent::Cancelled { attempt: index });
            self.add_if_at(attempt.closed_at, HistoryEvent::Cut { attempt: index });
            if let Some((at, outcome)) = &attempt.outcome {
                let text = outcome.cause().map(|cause| cause.text.to_string()).unwrap_or_default();
                self.add(*at, HistoryEvent::Ended { attempt: index, outcome: OutcomeKind::of(outcome), text });
            }
        }
    }

    fn add_attempt_details(&mut self) {
        for (index, attempt) in self.call.attempts.iter().enumerate() {
            let Moment { steady, wall } = attempt.started;
            let budget_us = attempt.budget_left.map(|left| u64::try_from(left.as_micros()).unwrap_or(u64::MAX));
            self.add(steady, HistoryEvent::Began { attempt: index, wall: wall.0, budget_us });
            if attempt.dismissed {
                self.add(steady, HistoryEvent::Dismissed { attempt: index });
            }
        }
    }

    fn add_task_phases(&mut self) {
        for task in self.call.tasks() {
            self.add(task.since, HistoryEvent::Task { id: task.id.clone(), attempt: task.attempt, phase: task.phase });
            self.add_lost_reply(task);
        }
    }

    fn add_lost_reply(&mut self, task: &Task) {
        if task.has_lost_reply {
            self.add(task.since.max(task.named_at), HistoryEvent::ReplyLost { id: task.id.clone() });
        }
    }

    /// Adds the verifications, the resolutions and the approval.
    fn add_evidence(&mut self) {
        for record in self.call.verifications() {
            self.add(record.finished, HistoryEvent::Looked(record.run.clone()));
        }
        for resolution in self.call.resolutions() {
            let event = match resolution.by {
                ResolvedBy::Operator => HistoryEvent::Resolved { ran: resolution.ran },
                ResolvedBy::User => HistoryEvent::ResolvedByUser { ran: resolution.ran },
            };
            self.add(resolution.at, event);
        }
        self.add_if_at(self.call.approved(), HistoryEvent::Approved {});
    }

    fn add_faults(&mut self) {
        for (at, event) in self.call.faults().iter().flat_map(InjectedFault::events) {
            self.add(at, HistoryEvent::Faulted(event));
        }
    }

    fn add_task(&mut self, task: &Task, clean: &impl Fn(&str) -> String) {
        let id = || task.id.clone();
        let last_change = task.last_update.unwrap_or(task.since).max(task.since);
        self.add(task.named_at, HistoryEvent::Named { id: id(), attempt: task.attempt });
        if task.last_update.is_some() {
            for at in [task.since, last_change] {
                let says = task.status_text.as_deref().map(clean);
                self.add(at, HistoryEvent::Heard { id: id(), phase: task.phase, says });
            }
        }
        self.add_lost_reply(task);
        if let Some(cancel) = &task.cancel {
            self.add(cancel.requested, HistoryEvent::TaskCancelled { id: id() });
            if let (Some(at), Some(problem)) = (cancel.failed, &cancel.problem) {
                self.add(at, HistoryEvent::CancelFailed { id: id(), text: clean(&problem.text) });
            }
        }
        if let Some((at, cause, _)) = &task.poll_failure {
            self.add(*at, HistoryEvent::Missed { id: id(), text: clean(&cause.text) });
        }
        if task.is_unwanted {
            // The start of a run clears this flag, so the event must not come before that.
            let at = self.call.engine_run.as_ref().map_or(last_change, |run| run.started.max(last_change));
            self.add(at, HistoryEvent::Unwanted { id: id() });
        }
        if let Some(heir) = task.continued_by {
            self.add(last_change, HistoryEvent::HandedOn { id: id(), heir });
        }
    }

    fn add_client_requests(&mut self) {
        for (index, request) in self.call.client_requests().iter().enumerate() {
            if request.started_run {
                self.add(request.matched_at, HistoryEvent::Served { visit: index });
            }
            if let Some((at, what)) = request.response {
                self.add(at, HistoryEvent::Told { visit: index, what });
                if request.is_delivered {
                    self.add(at, HistoryEvent::Delivered { visit: index });
                }
            }
            self.add_if_at(request.left, HistoryEvent::Departed { visit: index });
        }
    }

    /// Adds the engine run's hold, and how the run stopped.
    fn add_run_end(&mut self, clean: &impl Fn(&str) -> String) {
        let call = self.call;
        let Some(run) = &call.engine_run else { return };
        let released = call.approved().filter(|at| *at >= run.started).or(run.stopped.map(|(at, _)| at));
        let past_hold = released.map(|at| at - run.waited(at)).filter(|at| Some(*at) < released);
        self.add_if_at(run.held_since.or(past_hold), HistoryEvent::Held {});
        let Some((at, why)) = run.stopped else { return };
        if why == StopReason::Denied {
            self.add(at, HistoryEvent::Denied { reason: run.denial.as_deref().map(clean) });
        }
        if let Some((how, text)) = call.group_outcome() {
            self.add(at, HistoryEvent::Closed { how: *how, text: clean(text) });
        }
        self.add(at, HistoryEvent::Stopped { why });
    }

    fn add_notes(&mut self, clean: &impl Fn(&str) -> String) {
        let opened = self.call.opened.steady;
        if let Some(call) = self.call.compensates() {
            self.add(opened, HistoryEvent::Compensates { call });
        }
        for note in self.call.notes() {
            self.add(opened, HistoryEvent::Noted { text: clean(note) });
        }
        for violation in self.call.violations() {
            self.add(opened, HistoryEvent::Breached { text: clean(violation) });
        }
    }
}

impl HistoryEvent {
    /// Applies the event to a call that inherits it. `answer` is the one message that was copied with the history.
    fn replay(self, call: &mut Call, moment: Moment, answer: Option<MessageRef>) {
        let chunk = answer.map(|message| ChunkRef { message, source: ChunkRef::ANSWER, is_whole: true });
        let event = match self {
            HistoryEvent::Sent {} => CallEvent::Sending,
            HistoryEvent::Progressed { attempt } => CallEvent::Progressed { attempt, fraction: None },
            HistoryEvent::Left { attempt, why } => CallEvent::Abandoned { attempt, why },
            HistoryEvent::Cancelled { attempt } => CallEvent::CancelRequested { attempt },
            HistoryEvent::Cut { attempt } => {
                if let Some(attempt) = call.attempts.get_mut(attempt) {
                    attempt.closed_at = Some(moment.steady);
                }
                return;
            }
            HistoryEvent::Ended { attempt, outcome, text } => {
                let outcome = outcome.with(text);
                let answer = if outcome.is_answer() { answer } else { None };
                CallEvent::Concluded { attempt, outcome, answer }
            }
            HistoryEvent::Task { id, attempt, phase } => {
                call.apply(moment, CallEvent::Task(id.clone(), TaskUpdate::Named { attempt }));
                let Some(chunk) = chunk else { return };
                CallEvent::Task(id, TaskUpdate::Reported { status: Some((phase, None)), chunk })
            }
            HistoryEvent::ReplyLost { id } => {
                if let Some(task) = call.extras_mut().tasks.iter_mut().find(|task| task.id == id) {
                    task.has_lost_reply = true;
                }
                return;
            }
            HistoryEvent::Looked(run) => CallEvent::Verified(run),
            HistoryEvent::Resolved { ran } => CallEvent::Resolved { ran },
            HistoryEvent::ResolvedByUser { ran } => CallEvent::ResolvedByUser { ran },
            HistoryEvent::KeyedByClient {} => {
                call.extras_mut().inherits_client_key = true;
                return;
            }
            HistoryEvent::Approved {} => CallEvent::Approved { edit: None },
            HistoryEvent::Faulted(event) => CallEvent::Faulted(event),
            HistoryEvent::Began { attempt, wall, budget_us } => {
                if let Some(attempt) = call.attempts.get_mut(attempt) {
                    attempt.started.wall = Time(wall);
                    attempt.budget_left = budget_us.map(Duration::from_micros);
                }
                return;
            }
            HistoryEvent::Dismissed { attempt } => {
                if let Some(attempt) = call.attempts.get_mut(attempt) {
                    attempt.dismissed = true;
                }
                return;
            }
            HistoryEvent::Ordered { goal, approval } => {
                CallEvent::RunRequested(RunRequest { goal, approval, rules: call.rules.clone() })
            }
            HistoryEvent::Held {} => CallEvent::Held,
            HistoryEvent::Denied { reason } => CallEvent::Denied { reason },
            HistoryEvent::Stopped { why } => CallEvent::Stopped(why),
            HistoryEvent::Named { id, attempt } => CallEvent::Task(id, TaskUpdate::Named { attempt }),
            HistoryEvent::Heard { id, phase, says } => {
                let Some(chunk) = chunk else { return };
                let message = says.map(|text| StatusMessage { text: text.into(), is_lost_reply: false });
                CallEvent::Task(id, TaskUpdate::Reported { status: Some((phase, message)), chunk })
            }
            HistoryEvent::TaskCancelled { id } => CallEvent::Task(id, TaskUpdate::CancelRequested),
            HistoryEvent::CancelFailed { id, text } => {
                CallEvent::Task(id, TaskUpdate::CancelFailed(Cause::transient(text)))
            }
            HistoryEvent::Missed { id, text } => CallEvent::Task(id, TaskUpdate::PollFailed(Cause::transient(text))),
            HistoryEvent::Unwanted { id } => CallEvent::Task(id, TaskUpdate::Unwanted),
            HistoryEvent::HandedOn { id, heir } => CallEvent::Task(id, TaskUpdate::ContinuedBy(heir)),
            HistoryEvent::Came { may_pose } => {
                let terms = RetryTerms { can_reuse_result: may_pose, ..RetryTerms::default() };
                CallEvent::ClientRequested { terms, key: None, waited: Duration::ZERO }
            }
            HistoryEvent::Served { visit } => CallEvent::RunStartedFor { request: visit },
            HistoryEvent::Departed { visit } => CallEvent::ClientLeft { request: visit, aborts: false },
            HistoryEvent::Told { visit, what } => CallEvent::Responded { request: visit, response: what },
            HistoryEvent::Delivered { visit } => CallEvent::Delivered { request: visit },
            HistoryEvent::Noted { text } => CallEvent::Noted(text),
            HistoryEvent::Breached { text } => CallEvent::ProtocolViolated(text),
            HistoryEvent::Compensates { call } => CallEvent::Compensates(call),
            HistoryEvent::Closed { how, text } => CallEvent::GroupClosed(how, text.into()),
        };
        call.apply(moment, event);
    }
}

impl OutcomeKind {
    fn of(outcome: &Outcome) -> OutcomeKind {
        match outcome {
            Outcome::Success => OutcomeKind::Success,
            Outcome::Accepted => OutcomeKind::Accepted,
            Outcome::Deferred => OutcomeKind::Deferred,
            Outcome::NeedsInput => OutcomeKind::NeedsInput,
            Outcome::Failure(_) => OutcomeKind::Failure,
            Outcome::Unclear(_) => OutcomeKind::Unclear,
            Outcome::Lost(_) => OutcomeKind::Lost,
            Outcome::Refused(_) => OutcomeKind::Refused,
            Outcome::NotSent(_) => OutcomeKind::NotSent,
        }
    }

    fn with(self, text: String) -> Outcome {
        let cause = Cause::transient(text);
        match self {
            OutcomeKind::Success => Outcome::Success,
            OutcomeKind::Accepted => Outcome::Accepted,
            OutcomeKind::Deferred => Outcome::Deferred,
            OutcomeKind::NeedsInput => Outcome::NeedsInput,
            OutcomeKind::Failure => Outcome::Failure(cause),
            OutcomeKind::Unclear => Outcome::Unclear(cause),
            OutcomeKind::Lost => Outcome::Lost(cause),
            OutcomeKind::Refused => Outcome::Refused(cause),
            OutcomeKind::NotSent => Outcome::NotSent(cause),
        }
    }
}
