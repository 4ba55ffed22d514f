//! A call's past in a form that another session can take over, when a retry reaches another tap.
//!
//! These types are written to recordings, so their serialised form only ever grows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::guard::GuardResponse;
use crate::engine::{
    AbandonReason, Approval, Call, CallEvent, CallId, Cause, ChunkRef, EffectCount, FaultEvent, Goal, GroupOutcome,
    MessageRef, Moment, Outcome, RunRequest, StopReason, TaskId, TaskPhase, TaskUpdate, Time, VerifyRun,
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
    Looked(VerifyRun),
    Resolved { ran: bool },
    Approved {},
    Faulted(FaultEvent),
    // The rest are only in a whole history.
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

    /// The task that it tells of, if any.
    pub fn task(&self) -> Option<&TaskId> {
        match &self.what {
            HistoryEvent::Task { id, .. } => Some(id),
            _ => None,
        }
    }
}

impl Call {
    /// Everything that its verdict depends on, by the wall clock as it stood at `now`.
    pub fn history(&self, now: Moment) -> Vec<HistoryEntry> {
        let mut steps = self.steps();
        steps.extend(self.fault_steps(false));
        steps.sort_by_key(|(at, _)| *at);
        steps.into_iter().map(|(at, what)| HistoryEntry { at: (now.wall - now.steady.since(at)).0, what }).collect()
    }

    /// The same, and all else that its story tells, for a copy that nobody goes on with. Text that a
    /// peer or a person wrote passes through `clean`.
    pub fn full_history(&self, clean: impl Fn(&str) -> String) -> Vec<HistoryEntry> {
        // Of two steps at one instant, the one that is listed first happens first.
        let mut steps = Vec::new();
        steps.extend(
            self.engine_run
                .iter()
                .map(|it| (it.started, HistoryEvent::Ordered { goal: it.goal, approval: it.approval })),
        );
        steps.extend(
            self.client_requests()
                .iter()
                .map(|it| (it.matched_at, HistoryEvent::Came { may_pose: it.can_reuse_result })),
        );
        steps.extend(self.steps().into_iter().filter(|(_, what)| !matches!(what, HistoryEvent::Task { .. })));
        steps.extend(self.fault_steps(true));
        for (attempt, it) in self.attempts.iter().enumerate() {
            let budget_us = it.budget_left.map(|left| u64::try_from(left.as_micros()).unwrap_or(u64::MAX));
            steps.push((it.started.steady, HistoryEvent::Began { attempt, wall: it.started.wall.0, budget_us }));
            steps.extend(it.dismissed.then_some((it.started.steady, HistoryEvent::Dismissed { attempt })));
        }
        for task in self.tasks() {
            let (id, last) = (|| task.id.clone(), task.last_update.unwrap_or(task.since).max(task.since));
            let heard =
                || HistoryEvent::Heard { id: id(), phase: task.phase, says: task.status_text.as_deref().map(&clean) };
            steps.push((task.named_at, HistoryEvent::Named { id: id(), attempt: task.attempt }));
            steps.extend(task.last_update.iter().flat_map(|_| [(task.since, heard()), (last, heard())]));
            steps.extend(task.cancel.iter().map(|it| (it.requested, HistoryEvent::TaskCancelled { id: id() })));
            let failed = task.cancel.as_ref().and_then(|it| it.failed.zip(it.problem.as_ref()));
            steps.extend(failed.map(|(at, it)| (at, HistoryEvent::CancelFailed { id: id(), text: clean(&it.text) })));
            steps.extend(
                task.poll_failure
                    .iter()
                    .map(|(at, it, _)| (*at, HistoryEvent::Missed { id: id(), text: clean(&it.text) })),
            );
            let ordered = self.engine_run.as_ref().map_or(last, |drive| drive.started.max(last));
            steps.extend(task.is_unwanted.then(|| (ordered, HistoryEvent::Unwanted { id: id() })));
            steps.extend(task.continued_by.map(|heir| (last, HistoryEvent::HandedOn { id: id(), heir })));
        }
        for (visit, it) in self.client_requests().iter().enumerate() {
            steps.extend(it.started_run.then_some((it.matched_at, HistoryEvent::Served { visit })));
            steps.extend(it.response.map(|(at, what)| (at, HistoryEvent::Told { visit, what })));
            steps
                .extend(it.response.filter(|_| it.is_delivered).map(|(at, _)| (at, HistoryEvent::Delivered { visit })));
            steps.extend(it.left.map(|at| (at, HistoryEvent::Departed { visit })));
        }
        if let Some(drive) = &self.engine_run {
            let released = self.approved().filter(|at| *at >= drive.started).or(drive.stopped.map(|(at, _)| at));
            let held = drive.held_since.or(released.map(|at| at - drive.waited(at)).filter(|at| Some(*at) < released));
            steps.extend(held.map(|at| (at, HistoryEvent::Held {})));
            if let Some((at, why)) = drive.stopped {
                let reason = drive.denial.as_deref().map(&clean);
                steps.extend((why == StopReason::Denied).then_some((at, HistoryEvent::Denied { reason })));
                steps.extend(
                    self.group_outcome().map(|(how, text)| (at, HistoryEvent::Closed { how: *how, text: clean(text) })),
                );
                steps.push((at, HistoryEvent::Stopped { why }));
            }
        }
        steps.extend(self.compensates().map(|call| (self.opened.steady, HistoryEvent::Compensates { call })));
        steps.extend(self.notes().iter().map(|text| (self.opened.steady, HistoryEvent::Noted { text: clean(text) })));
        steps.extend(
            self.violations().iter().map(|it| (self.opened.steady, HistoryEvent::Breached { text: clean(it) })),
        );
        steps.sort_by_key(|(at, _)| *at);
        let past = |(at, mut what): (Time, HistoryEvent)| {
            if let HistoryEvent::Ended { text, .. }
            | HistoryEvent::Looked(VerifyRun { finding: EffectCount::Failed(text), .. }) = &mut what
            {
                *text = clean(text);
            }
            HistoryEntry { at: (self.opened.wall + at.since(self.opened.steady)).0, what }
        };
        steps.into_iter().map(past).collect()
    }

    fn steps(&self) -> Vec<(Time, HistoryEvent)> {
        let mut steps: Vec<(Time, HistoryEvent)> = Vec::new();
        for (attempt, it) in self.attempts.iter().enumerate() {
            steps.push((it.started.steady, HistoryEvent::Sent {}));
            steps.extend(it.has_progressed().then_some((it.last_activity, HistoryEvent::Progressed { attempt })));
            steps.extend(it.abandoned.map(|(at, why)| (at, HistoryEvent::Left { attempt, why })));
            steps.extend(it.cancel_requested.map(|at| (at, HistoryEvent::Cancelled { attempt })));
            steps.extend(it.closed_at.map(|at| (at, HistoryEvent::Cut { attempt })));
            steps.extend(it.outcome.iter().map(|(at, outcome)| {
                let text = outcome.cause().map(|cause| cause.text.to_string()).unwrap_or_default();
                (*at, HistoryEvent::Ended { attempt, outcome: OutcomeKind::of(outcome), text })
            }));
        }
        steps.extend(self.tasks().iter().map(|task| {
            (task.since, HistoryEvent::Task { id: task.id.clone(), attempt: task.attempt, phase: task.phase })
        }));
        steps.extend(self.verifications().iter().map(|it| (it.finished, HistoryEvent::Looked(it.run.clone()))));
        steps.extend(self.resolutions().iter().map(|word| (word.at, HistoryEvent::Resolved { ran: word.ran })));
        steps.extend(self.approved().map(|at| (at, HistoryEvent::Approved {})));
        steps
    }

    fn fault_steps(&self, has_visits: bool) -> impl Iterator<Item = (Time, HistoryEvent)> {
        let steps = self.faults().iter().flat_map(move |fault| fault.events(has_visits));
        steps.map(|(at, step)| (at, HistoryEvent::Faulted(step)))
    }

    /// Takes over a history `now`. Nobody is waiting for what was still out, and whatever connection
    /// it was on cannot be reached from here.
    pub fn inherit(&mut self, history: &[HistoryEntry], answer: Option<MessageRef>, now: Moment) {
        for HistoryEntry { at, what } in history {
            let moment = Moment { steady: now.steady - now.wall.since(Time(*at)), wall: Time(*at) };
            let fact = match what.clone() {
                HistoryEvent::Sent {} => CallEvent::Sending,
                HistoryEvent::Progressed { attempt } => CallEvent::Progressed { attempt, fraction: None },
                HistoryEvent::Left { attempt, why } => CallEvent::Abandoned { attempt, why },
                HistoryEvent::Cancelled { attempt } => CallEvent::CancelRequested { attempt },
                HistoryEvent::Cut { attempt } => {
                    self.attempts.get_mut(attempt).into_iter().for_each(|it| it.closed_at = Some(moment.steady));
                    continue;
                }
                HistoryEvent::Ended { attempt, outcome, text } => {
                    let outcome = outcome.with(text);
                    CallEvent::Concluded { attempt, answer: answer.filter(|_| outcome.is_answer()), outcome }
                }
                HistoryEvent::Task { id, attempt, phase } => {
                    self.apply(moment, CallEvent::Task(id.clone(), TaskUpdate::Named { attempt }));
                    let Some(reply) = answer else { continue };
                    let piece = ChunkRef { message: reply, source: ChunkRef::ANSWER, is_whole: true };
                    CallEvent::Task(id, TaskUpdate::Reported { status: Some((phase, None)), chunk: piece })
                }
                HistoryEvent::Looked(look) => CallEvent::Verified(look),
                HistoryEvent::Resolved { ran } => CallEvent::Resolved { ran },
                HistoryEvent::Approved {} => CallEvent::Approved { edit: None },
                HistoryEvent::Faulted(step) => CallEvent::Faulted(step),
                HistoryEvent::Began { attempt, wall, budget_us } => {
                    if let Some(it) = self.attempts.get_mut(attempt) {
                        (it.started.wall, it.budget_left) = (Time(wall), budget_us.map(Duration::from_micros));
                    }
                    continue;
                }
                HistoryEvent::Dismissed { attempt } => {
                    self.attempts.get_mut(attempt).into_iter().for_each(|it| it.dismissed = true);
                    continue;
                }
                HistoryEvent::Ordered { goal, approval } => {
                    CallEvent::RunRequested(RunRequest { goal, approval, rules: self.rules.clone() })
                }
                HistoryEvent::Held {} => CallEvent::Held,
                HistoryEvent::Denied { reason } => CallEvent::Denied { reason },
                HistoryEvent::Stopped { why } => CallEvent::Stopped(why),
                HistoryEvent::Named { id, attempt } => CallEvent::Task(id, TaskUpdate::Named { attempt }),
                HistoryEvent::Heard { id, phase, says } => {
                    let Some(reply) = answer else { continue };
                    let piece = ChunkRef { message: reply, source: ChunkRef::ANSWER, is_whole: true };
                    CallEvent::Task(
                        id,
                        TaskUpdate::Reported { status: Some((phase, says.map(Into::into))), chunk: piece },
                    )
                }
                HistoryEvent::TaskCancelled { id } => CallEvent::Task(id, TaskUpdate::CancelRequested),
                HistoryEvent::CancelFailed { id, text } => {
                    CallEvent::Task(id, TaskUpdate::CancelFailed(Cause::transient(text)))
                }
                HistoryEvent::Missed { id, text } => {
                    CallEvent::Task(id, TaskUpdate::PollFailed(Cause::transient(text)))
                }
                HistoryEvent::Unwanted { id } => CallEvent::Task(id, TaskUpdate::Unwanted),
                HistoryEvent::HandedOn { id, heir } => CallEvent::Task(id, TaskUpdate::ContinuedBy(heir)),
                HistoryEvent::Came { may_pose } => {
                    CallEvent::ClientRequested { can_reuse_result: may_pose, waited: Duration::ZERO }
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
            self.apply(moment, fact);
        }
        self.apply(now, CallEvent::OwnerGone);
        self.apply(now, CallEvent::Adopted);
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
