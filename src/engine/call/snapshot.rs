//! A call's past in a form that another session can take over, when a retry reaches another tap.
//!
//! These types are written to recordings, so their serialised form only ever grows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::guard::Telling;
use crate::engine::{
    Approval, Call, CallId, Cause, Ending, Fact, Finding, Goal, Injected, Leave, Look, Moment, News, Order, Outcome,
    Phase, Piece, Reply, Stop, TaskId, Time,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    /// Microseconds since the Unix epoch.
    at: i64,
    what: Happening,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Happening {
    Sent {},
    Progressed { attempt: usize },
    Left { attempt: usize, why: Leave },
    Cancelled { attempt: usize },
    Cut { attempt: usize },
    Ended { attempt: usize, outcome: Kind, text: String },
    Task { id: TaskId, attempt: Option<usize>, phase: Phase },
    Looked(Look),
    Resolved { ran: bool },
    Approved {},
    Faulted(Injected),
    // The rest are only in a whole history.
    Began { attempt: usize, wall: i64, budget_us: Option<u64> },
    Dismissed { attempt: usize },
    Ordered { goal: Goal, approval: Approval },
    Held {},
    Denied { reason: Option<String> },
    Stopped { why: Stop },
    Named { id: TaskId, attempt: Option<usize> },
    Heard { id: TaskId, phase: Phase, says: Option<String> },
    TaskCancelled { id: TaskId },
    CancelFailed { id: TaskId, text: String },
    Missed { id: TaskId, text: String },
    Unwanted { id: TaskId },
    HandedOn { id: TaskId, heir: CallId },
    Came { may_pose: bool },
    Served { visit: usize },
    Departed { visit: usize },
    Told { visit: usize, what: Telling },
    Delivered { visit: usize },
    Noted { text: String },
    Breached { text: String },
    Compensates { call: CallId },
    Closed { how: Ending, text: String },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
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

impl Past {
    pub fn at(&self) -> Time {
        Time(self.at)
    }

    /// The task that it tells of, if any.
    pub fn task(&self) -> Option<&TaskId> {
        match &self.what {
            Happening::Task { id, .. } => Some(id),
            _ => None,
        }
    }
}

impl Call {
    /// Everything that its verdict depends on, by the wall clock as it stood at `now`.
    pub fn history(&self, now: Moment) -> Vec<Past> {
        let mut steps = self.steps();
        steps.extend(self.fault_steps(false));
        steps.sort_by_key(|(at, _)| *at);
        steps.into_iter().map(|(at, what)| Past { at: (now.wall - now.steady.since(at)).0, what }).collect()
    }

    /// The same, and all else that its story tells, for a copy that nobody goes on with. Text that a
    /// peer or a person wrote passes through `clean`.
    pub fn whole_history(&self, clean: impl Fn(&str) -> String) -> Vec<Past> {
        // Of two steps at one instant, the one that is listed first happens first.
        let mut steps = Vec::new();
        steps.extend(
            self.drive.iter().map(|it| (it.started, Happening::Ordered { goal: it.goal, approval: it.approval })),
        );
        steps.extend(self.visits().iter().map(|it| (it.at, Happening::Came { may_pose: it.may_pose })));
        steps.extend(self.steps().into_iter().filter(|(_, what)| !matches!(what, Happening::Task { .. })));
        steps.extend(self.fault_steps(true));
        for (attempt, it) in self.attempts.iter().enumerate() {
            let budget_us = it.budget_left.map(|left| u64::try_from(left.as_micros()).unwrap_or(u64::MAX));
            steps.push((it.started.steady, Happening::Began { attempt, wall: it.started.wall.0, budget_us }));
            steps.extend(it.dismissed.then_some((it.started.steady, Happening::Dismissed { attempt })));
        }
        for task in self.tasks() {
            let (id, last) = (|| task.id.clone(), task.heard.unwrap_or(task.since).max(task.since));
            let heard = || Happening::Heard { id: id(), phase: task.phase, says: task.says.as_deref().map(&clean) };
            steps.push((task.named, Happening::Named { id: id(), attempt: task.attempt }));
            steps.extend(task.heard.iter().flat_map(|_| [(task.since, heard()), (last, heard())]));
            steps.extend(task.cancel.iter().map(|it| (it.requested, Happening::TaskCancelled { id: id() })));
            let failed = task.cancel.as_ref().and_then(|it| it.failed.zip(it.problem.as_ref()));
            steps.extend(failed.map(|(at, it)| (at, Happening::CancelFailed { id: id(), text: clean(&it.text) })));
            steps.extend(
                task.miss.iter().map(|(at, it, _)| (*at, Happening::Missed { id: id(), text: clean(&it.text) })),
            );
            let ordered = self.drive.as_ref().map_or(last, |drive| drive.started.max(last));
            steps.extend(task.is_unwanted.then(|| (ordered, Happening::Unwanted { id: id() })));
            steps.extend(task.heir.map(|heir| (last, Happening::HandedOn { id: id(), heir })));
        }
        for (visit, it) in self.visits().iter().enumerate() {
            steps.extend(it.has_ordered.then_some((it.at, Happening::Served { visit })));
            steps.extend(it.told.map(|(at, what)| (at, Happening::Told { visit, what })));
            steps.extend(it.told.filter(|_| it.is_delivered).map(|(at, _)| (at, Happening::Delivered { visit })));
            steps.extend(it.left.map(|at| (at, Happening::Departed { visit })));
        }
        if let Some(drive) = &self.drive {
            let released = self.approved().filter(|at| *at >= drive.started).or(drive.stopped.map(|(at, _)| at));
            let held = drive.held_since.or(released.map(|at| at - drive.waited(at)).filter(|at| Some(*at) < released));
            steps.extend(held.map(|at| (at, Happening::Held {})));
            if let Some((at, why)) = drive.stopped {
                let reason = drive.denial.as_deref().map(&clean);
                steps.extend((why == Stop::Denied).then_some((at, Happening::Denied { reason })));
                steps.extend(self.ending().map(|(how, text)| (at, Happening::Closed { how: *how, text: clean(text) })));
                steps.push((at, Happening::Stopped { why }));
            }
        }
        steps.extend(self.compensates().map(|call| (self.opened.steady, Happening::Compensates { call })));
        steps.extend(self.notes().iter().map(|text| (self.opened.steady, Happening::Noted { text: clean(text) })));
        steps.extend(self.findings().iter().map(|it| (self.opened.steady, Happening::Breached { text: clean(it) })));
        steps.sort_by_key(|(at, _)| *at);
        let past = |(at, mut what): (Time, Happening)| {
            if let Happening::Ended { text, .. } | Happening::Looked(Look { finding: Finding::Failed(text), .. }) =
                &mut what
            {
                *text = clean(text);
            }
            Past { at: (self.opened.wall + at.since(self.opened.steady)).0, what }
        };
        steps.into_iter().map(past).collect()
    }

    fn steps(&self) -> Vec<(Time, Happening)> {
        let mut steps: Vec<(Time, Happening)> = Vec::new();
        for (attempt, it) in self.attempts.iter().enumerate() {
            steps.push((it.started.steady, Happening::Sent {}));
            steps.extend(it.has_progressed().then_some((it.last_sign, Happening::Progressed { attempt })));
            steps.extend(it.left.map(|(at, why)| (at, Happening::Left { attempt, why })));
            steps.extend(it.cancel_requested.map(|at| (at, Happening::Cancelled { attempt })));
            steps.extend(it.cut.map(|at| (at, Happening::Cut { attempt })));
            steps.extend(it.outcome.iter().map(|(at, outcome)| {
                let text = outcome.cause().map(|cause| cause.text.to_string()).unwrap_or_default();
                (*at, Happening::Ended { attempt, outcome: Kind::of(outcome), text })
            }));
        }
        steps.extend(self.tasks().iter().map(|task| {
            (task.since, Happening::Task { id: task.id.clone(), attempt: task.attempt, phase: task.phase })
        }));
        steps.extend(self.sightings().iter().map(|it| (it.answered, Happening::Looked(it.look.clone()))));
        steps.extend(self.words().iter().map(|word| (word.at, Happening::Resolved { ran: word.ran })));
        steps.extend(self.approved().map(|at| (at, Happening::Approved {})));
        steps
    }

    fn fault_steps(&self, has_visits: bool) -> impl Iterator<Item = (Time, Happening)> {
        let steps = self.faults().iter().flat_map(move |fault| fault.steps(has_visits));
        steps.map(|(at, step)| (at, Happening::Faulted(step)))
    }

    /// Takes over a history `now`. Nobody is waiting for what was still out, and whatever connection
    /// it was on cannot be reached from here.
    pub fn inherit(&mut self, history: &[Past], answer: Option<Reply>, now: Moment) {
        for Past { at, what } in history {
            let moment = Moment { steady: now.steady - now.wall.since(Time(*at)), wall: Time(*at) };
            let fact = match what.clone() {
                Happening::Sent {} => Fact::Sending,
                Happening::Progressed { attempt } => Fact::Progressed { attempt, fraction: None },
                Happening::Left { attempt, why } => Fact::Left { attempt, why },
                Happening::Cancelled { attempt } => Fact::CancelRequested { attempt },
                Happening::Cut { attempt } => {
                    self.attempts.get_mut(attempt).into_iter().for_each(|it| it.cut = Some(moment.steady));
                    continue;
                }
                Happening::Ended { attempt, outcome, text } => {
                    let outcome = outcome.with(text);
                    Fact::Concluded { attempt, answer: answer.filter(|_| outcome.is_answer()), outcome }
                }
                Happening::Task { id, attempt, phase } => {
                    self.apply(moment, Fact::Task(id.clone(), News::Named { attempt }));
                    let Some(reply) = answer else { continue };
                    let piece = Piece { reply, source: Piece::ANSWER, is_whole: true };
                    Fact::Task(id, News::Heard { status: Some((phase, None)), piece })
                }
                Happening::Looked(look) => Fact::Looked(look),
                Happening::Resolved { ran } => Fact::Resolved { ran },
                Happening::Approved {} => Fact::Approved { edit: None },
                Happening::Faulted(step) => Fact::Faulted(step),
                Happening::Began { attempt, wall, budget_us } => {
                    if let Some(it) = self.attempts.get_mut(attempt) {
                        (it.started.wall, it.budget_left) = (Time(wall), budget_us.map(Duration::from_micros));
                    }
                    continue;
                }
                Happening::Dismissed { attempt } => {
                    self.attempts.get_mut(attempt).into_iter().for_each(|it| it.dismissed = true);
                    continue;
                }
                Happening::Ordered { goal, approval } => {
                    Fact::Ordered(Order { goal, approval, rules: self.rules.clone() })
                }
                Happening::Held {} => Fact::Held,
                Happening::Denied { reason } => Fact::Denied { reason },
                Happening::Stopped { why } => Fact::Stopped(why),
                Happening::Named { id, attempt } => Fact::Task(id, News::Named { attempt }),
                Happening::Heard { id, phase, says } => {
                    let Some(reply) = answer else { continue };
                    let piece = Piece { reply, source: Piece::ANSWER, is_whole: true };
                    Fact::Task(id, News::Heard { status: Some((phase, says.map(Into::into))), piece })
                }
                Happening::TaskCancelled { id } => Fact::Task(id, News::CancelRequested),
                Happening::CancelFailed { id, text } => Fact::Task(id, News::CancelFailed(Cause::passing(text))),
                Happening::Missed { id, text } => Fact::Task(id, News::Missed(Cause::passing(text))),
                Happening::Unwanted { id } => Fact::Task(id, News::Unwanted),
                Happening::HandedOn { id, heir } => Fact::Task(id, News::HandedOn(heir)),
                Happening::Came { may_pose } => Fact::Visited { may_pose, waited: Duration::ZERO },
                Happening::Served { visit } => Fact::OrderedFor { visit },
                Happening::Departed { visit } => Fact::Departed { visit, aborts: false },
                Happening::Told { visit, what } => Fact::Told { visit, what },
                Happening::Delivered { visit } => Fact::Delivered { visit },
                Happening::Noted { text } => Fact::Noted(text),
                Happening::Breached { text } => Fact::Breached(text),
                Happening::Compensates { call } => Fact::Compensates(call),
                Happening::Closed { how, text } => Fact::Closed(how, text.into()),
            };
            self.apply(moment, fact);
        }
        self.apply(now, Fact::OwnerGone);
        self.apply(now, Fact::Adopted);
    }
}

impl Kind {
    fn of(outcome: &Outcome) -> Kind {
        match outcome {
            Outcome::Success => Kind::Success,
            Outcome::Accepted => Kind::Accepted,
            Outcome::Deferred => Kind::Deferred,
            Outcome::NeedsInput => Kind::NeedsInput,
            Outcome::Failure(_) => Kind::Failure,
            Outcome::Unclear(_) => Kind::Unclear,
            Outcome::Lost(_) => Kind::Lost,
            Outcome::Refused(_) => Kind::Refused,
            Outcome::NotSent(_) => Kind::NotSent,
        }
    }

    fn with(self, text: String) -> Outcome {
        let cause = Cause::passing(text);
        match self {
            Kind::Success => Outcome::Success,
            Kind::Accepted => Outcome::Accepted,
            Kind::Deferred => Outcome::Deferred,
            Kind::NeedsInput => Outcome::NeedsInput,
            Kind::Failure => Outcome::Failure(cause),
            Kind::Unclear => Outcome::Unclear(cause),
            Kind::Lost => Outcome::Lost(cause),
            Kind::Refused => Outcome::Refused(cause),
            Kind::NotSent => Outcome::NotSent(cause),
        }
    }
}
