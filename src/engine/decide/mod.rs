//! The one place that decides whether anything is sent, sent again, verified or given up.
//!
//! A driver calls [`next`], does what the command says, records the events that came of it, and
//! calls [`next`] again. The engine keeps no state of its own, so it may be asked at any time and
//! as often as is convenient, and its answer holds only for the `now` that it was given.

mod questions;
mod tasks;

use std::time::Duration;

use super::call::engine_run::EngineRun;
use super::call::evidence::VerifyRecord;
use super::{
    AbandonReason, Approval, Attempt, Call, Contract, ContractSource, Goal, Moment, OnError, Outcome, Retryability,
    StopReason, TaskPhase, Time, VerifyPurpose, VerifyVerdict,
};
pub use tasks::TaskOp;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How long to keep verifying where the user has declared no `settle`.
const DEFAULT_VERIFY_WINDOW: Duration = Duration::from_secs(2);
/// How many failed verifications to tolerate once a successful one would be the last.
const MAX_FAILED_VERIFICATIONS: usize = 3;
/// A budget is carried in whole milliseconds, so less than one is none.
const MIN_BUDGET: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Learn the peer's claims and record `Prepared`, or else an attempt that was not sent.
    Prepare,
    /// Record `Held`, so that the operator is asked.
    Hold,
    /// Record `Approved`: the operator said yes in advance.
    Approve,
    /// Run the verify rule within `budget`, and record `Verified`.
    Verify { purpose: VerifyPurpose, budget: Option<Duration> },
    /// Record `Sending` durably, then send one attempt that carries `budget`.
    Send { budget: Option<Duration> },
    /// Record `Abandoned`, and ask the peer to cancel the attempt unless it is to be `Kept`.
    Abandon { attempt: usize, why: AbandonReason },
    /// Try to get other credentials, and record `Renewed`.
    Authorize,
    /// List the peer's tools again, and record `Renewed` with whether that changes the request.
    Relist,
    /// Send the answer to the question with this index. A round carries `budget`, and is recorded as an attempt is.
    Reply { question: usize, budget: Option<Duration> },
    /// Do something about the task with this index.
    Task { task: usize, op: TaskOp },
    /// Ask again at this time, or as soon as an event arrives.
    Wait { until: Option<Time> },
    /// Record `Stopped`. Nothing follows until a new run is requested.
    Stop(StopReason),
}

/// The next step for a call, or `None` if it has no active run.
pub fn next(call: &Call, now: Moment) -> Option<Command> {
    let run = call.engine_run.as_deref().filter(|run| run.stopped.is_none())?;
    let budget = call.run_budget(now.steady).map(|budget| budget.remaining);
    Some(Decider { call, run, now, budget }.decide())
}

impl Call {
    /// When a hold that began at `since` fails closed.
    ///
    /// A client's own budget ends a hold too, and is the only limit on a pause at a breakpoint.
    pub fn hold_expiry(&self, since: Time, now: Time) -> Option<Time> {
        let budget = if self.rules.is_callers_budget { self.run_budget(now) } else { None };
        let timeout = if self.paused().is_none() { self.rules.approval_timeout } else { None };
        let expiries = [timeout.map(|timeout| since + timeout), budget.map(|budget| now + budget.remaining)];
        expiries.into_iter().flatten().min()
    }
}

struct Decider<'a> {
    call: &'a Call,
    run: &'a EngineRun,
    now: Moment,
    budget: Option<Duration>,
}

impl Decider<'_> {
    fn decide(&self) -> Command {
        if let Some(command) = self.question_step() {
            return command;
        }
        if let Some(attempt) = self.call.awaited_attempt() {
            return self.await_attempt(attempt);
        }
        if let Some(command) = self.task_step() {
            return command;
        }
        if let Some((why, _)) = self.run.halt {
            return Command::Stop(why);
        }
        if self.is_goal_reached() {
            return self
                .confirm_compensation()
                .or_else(|| self.verify_error())
                .unwrap_or(Command::Stop(StopReason::Finished));
        }
        if let Some(since) = self.run.held_since {
            return match self.call.hold_expiry(since, self.now.steady) {
                Some(expiry) if expiry <= self.now.steady => Command::Stop(StopReason::HoldExpired),
                until => Command::Wait { until },
            };
        }
        if self.is_budget_spent() {
            return Command::Stop(StopReason::Budget);
        }
        if self.suspects_stale_headers() {
            return Command::Relist;
        }
        match self.next_attempt() {
            Err(StopReason::Finished) if let Some(renewal) = self.renewal() => renewal,
            Ok(due) if due > self.now.steady => Command::Wait { until: Some(due) },
            Ok(_) => {
                self.verify_earlier_failure().or_else(|| self.verify_before_resend()).unwrap_or_else(|| self.send())
            }
            Err(why) => self.verify().unwrap_or(Command::Stop(why)),
        }
    }

    fn await_attempt(&self, attempt: usize) -> Command {
        let quiet_since = self.call.attempts[attempt].last_activity.max(self.run.answered.unwrap_or_default());
        let silent_at = self.call.rules.timeout.map(|timeout| quiet_since + timeout);
        let why = if let Some((_, reason)) = self.run.halt {
            reason
        } else if self.is_budget_spent() {
            AbandonReason::Budget
        } else if silent_at.is_some_and(|at| at <= self.now.steady) {
            AbandonReason::Timeout
        } else {
            let due = match self.silent_attempt_step(attempt) {
                None => None,
                Some(Command::Wait { until }) => until,
                Some(command) => return command,
            };
            return Command::Wait { until: [silent_at, self.deadline(), due].into_iter().flatten().min() };
        };
        Command::Abandon { attempt, why }
    }

    fn is_goal_reached(&self) -> bool {
        if self.run.goal == Goal::Verify {
            return self.call.runs().is_exact();
        }
        let last = self.attempts().last();
        let is_unanswered = last.is_some_and(|last| matches!(last.abandoned, Some((_, AbandonReason::Unanswered))));
        let outcome = last.and_then(Attempt::result);
        // A tool's own error is final, whatever the contract. A request to retry is not, but proves nothing either.
        let is_final_error =
            matches!(outcome, Some(Outcome::Failure(cause)) if cause.retryability == Retryability::Never);
        // A guarded client gets that request at once, and the guard verifies when the client's own retry comes.
        let is_passed_on =
            matches!(outcome, Some(Outcome::Failure(_))) && last.is_some_and(|last| self.leaves_retry_to_client(last));
        if is_final_error || is_passed_on || outcome == Some(&Outcome::NeedsInput) || is_unanswered {
            return true;
        }
        // Nothing is sent beside a task that is open, or in place of one that has just been cancelled.
        if let Some(task) = self.call.deferred_task() {
            let is_from_this_run = outcome == Some(&Outcome::Deferred) && task.phase != TaskPhase::Forgotten;
            if is_from_this_run || (task.phase.is_open() && !self.is_forced()) {
                return true;
            }
        }
        !self.is_forced() && (self.call.runs().min > 0 || self.call.is_answered_repeat())
    }

    /// When the next attempt is due, or why there is to be none.
    fn next_attempt(&self) -> Result<Time, StopReason> {
        if !self.run.goal.may_send() || !(self.is_forced() || self.is_safe()) {
            return Err(StopReason::Doubt);
        }
        let Some(last) = self.attempts().last() else { return Ok(self.now.steady) };
        let at_least = match last.result().and_then(Outcome::cause).map(|cause| cause.retryability) {
            Some(Retryability::Never | Retryability::WithCredentials | Retryability::WithNewList) => {
                return Err(StopReason::Finished);
            }
            Some(Retryability::After(pause)) => pause,
            None => Duration::ZERO,
        };
        if self.leaves_retry_to_client(last) {
            return Err(StopReason::Finished);
        }
        if self.attempts().len() >= self.call.rules.attempts as usize {
            return Err(StopReason::Attempts);
        }
        let ended = last.end().map_or(self.now.steady, |(at, _)| at);
        let due = ended + self.jitter(backoff(self.attempts().len())).max(at_least);
        if self.deadline().is_some_and(|deadline| due >= deadline) { Err(StopReason::Budget) } else { Ok(due) }
    }

    /// Whether a guarded client is to get the error of the first attempt that left, in place of another attempt.
    fn leaves_retry_to_client(&self, last: &Attempt) -> bool {
        let is_first = self.attempts().iter().rev().skip(1).all(Attempt::never_ran);
        let is_verified_absent = last.leaves_doubt() && self.call.runs().max == 0;
        self.call.rules.passes_errors && last.has_response() && is_first && !is_verified_absent
    }

    /// Whether the last attempt got an error about its headers, which a new list of tools may show to be a refusal.
    fn suspects_stale_headers(&self) -> bool {
        let last = self.attempts().last().and_then(Attempt::result);
        matches!(last, Some(Outcome::Unclear(cause)) if cause.retryability == Retryability::WithNewList)
    }

    /// The command that renews what the last attempt was refused for, if another attempt could then follow.
    fn renewal(&self) -> Option<Command> {
        if self.attempts().len() >= self.call.rules.attempts as usize {
            return None;
        }
        let Outcome::Refused(cause) = self.attempts().last()?.result()? else { return None };
        match cause.retryability {
            Retryability::WithCredentials => Some(Command::Authorize),
            Retryability::WithNewList => Some(Command::Relist),
            Retryability::Never | Retryability::After(_) => None,
        }
    }

    /// Whether another attempt cannot make a write happen twice.
    fn is_safe(&self) -> bool {
        self.call.runs().max == 0
            || match self.call.contract() {
                (Contract::Unsafe, _) | (_, ContractSource::Claimed) => false,
                (Contract::Read | Contract::Idempotent, _) => true,
                (Contract::AtMostOnce, _) => self.call.is_key_retained(self.now),
            }
    }

    /// The operator's force is good for one attempt that may run.
    fn is_forced(&self) -> bool {
        self.run.goal == Goal::Force && self.attempts().iter().all(Attempt::never_ran)
    }

    /// Goes through what has to come before an attempt, and then the attempt.
    fn send(&self) -> Command {
        let call = self.call;
        let rules = &call.rules;
        let has_not_run = call.runs().max == 0;
        let needs_baseline = rules.verify.as_ref().is_some_and(|spec| !spec.unique) && call.is_write();
        if !self.run.is_prepared {
            Command::Prepare
        } else if has_not_run && rules.contract == Some(Contract::AtMostOnce) && !rules.is_keyed(call.claims) {
            Command::Stop(StopReason::NoKey)
        } else if rules.needs_approval(call.claims) && call.approved().is_none() {
            match self.run.approval {
                Approval::Ask => Command::Hold,
                Approval::Granted => Command::Approve,
                Approval::NobodyToAsk => Command::Stop(StopReason::Unapproved),
            }
        } else if has_not_run && needs_baseline && !self.verifications().iter().any(is_baseline) {
            // A lookup that hangs must leave something for the call itself.
            Command::Verify { purpose: VerifyPurpose::Baseline, budget: self.budget.map(|budget| budget / 2) }
        } else {
            Command::Send { budget: self.budget }
        }
    }

    /// An error may have followed the effect, so that is looked for once even if the contract allows another attempt.
    fn verify_earlier_failure(&self) -> Option<Command> {
        let is_first_step = self.attempts().is_empty() && self.verifications().is_empty();
        (is_first_step && !self.is_forced() && self.call.is_verifiable_failure())
            .then_some(Command::Verify { purpose: VerifyPurpose::Check, budget: self.budget })
    }

    /// Looks once for the effect of this run's error, if the rule says that any error may hide one.
    fn verify_error(&self) -> Option<Command> {
        let is_unchecked =
            || self.attempts().last().is_some_and(|last| self.checks_since(last.started.steady).is_empty());
        (self.call.rules.on_error() == OnError::AtOnce
            && is_unchecked()
            && self.call.is_verifiable_failure()
            && !self.is_budget_spent())
        .then_some(Command::Verify { purpose: VerifyPurpose::Check, budget: self.budget })
    }

    /// The user did not ask for the resend that a pack's contract allows, so the pack's lookup is tried once first.
    fn verify_before_resend(&self) -> Option<Command> {
        self.call.rules.pack.as_ref().filter(|pack| pack.gives_contract && pack.gives_verify)?;
        let last = self.call.possibly_run().next_back()?;
        (!self.is_forced() && self.checks_since(last.started.steady).is_empty())
            .then_some(Command::Verify { purpose: VerifyPurpose::Check, budget: self.budget })
    }

    /// The next step in verifying the call, unless there is nothing more to learn that way.
    fn verify(&self) -> Option<Command> {
        let call = self.call;
        let skips_error = call.rules.has_lookup() && call.rules.on_error() == OnError::Never && call.is_failed_write();
        if call.rules.verify.is_none() || call.runs().is_exact() || skips_error {
            return None;
        }
        let check = Command::Verify { purpose: VerifyPurpose::Check, budget: self.budget };
        let checks = self.checks_since(call.possibly_run().next_back()?.started.steady);
        let Some(last) = checks.last() else { return Some(check) };
        if matches!(last.verdict, VerifyVerdict::NoBaseline | VerifyVerdict::Conflict(_)) {
            return None;
        }

        let quiet_since = call.possibly_run().map(|attempt| attempt.quiet_since().unwrap_or(self.run.started)).max()?;
        let settled_at = quiet_since + call.rules.settle.unwrap_or(DEFAULT_VERIFY_WINDOW);
        let checks_after_settling = checks.iter().filter(|check| check.started >= settled_at).count();
        let due = if last.started < settled_at {
            // One check is timed for the moment from which absence counts.
            (last.finished + backoff(checks.len())).min(settled_at)
        } else if last.verdict == VerifyVerdict::Failed && checks_after_settling < MAX_FAILED_VERIFICATIONS {
            last.finished + backoff(checks_after_settling)
        } else {
            return None;
        };
        Some(if due <= self.now.steady {
            check
        } else if self.deadline().is_some_and(|deadline| due >= deadline) {
            Command::Stop(StopReason::Budget)
        } else {
            Command::Wait { until: Some(due) }
        })
    }

    /// A compensation's success is only the peer's claim, so its effect is looked for once.
    fn confirm_compensation(&self) -> Option<Command> {
        let call = self.call;
        let answered =
            call.compensates().and(call.attempts.iter().rfind(|attempt| attempt.succeeded()))?.answered_at()?;
        let has_verified =
            self.verifications().iter().any(|record| !is_baseline(record) && record.finished >= answered);
        let may_verify = call.rules.verify.is_some() && !call.rules.finds_tasks() && !self.is_budget_spent();
        (may_verify && !has_verified && !call.is_confirmed())
            .then_some(Command::Verify { purpose: VerifyPurpose::Check, budget: self.budget })
    }

    fn attempts(&self) -> &[Attempt] {
        &self.call.attempts[self.run.first_attempt..]
    }

    fn verifications(&self) -> &[VerifyRecord] {
        &self.call.verifications()[self.run.first_verification..]
    }

    /// This run's verifications that started at `time` or later, apart from baselines.
    fn checks_since(&self, time: Time) -> Vec<&VerifyRecord> {
        self.verifications().iter().filter(|record| !is_baseline(record) && record.started >= time).collect()
    }

    fn is_budget_spent(&self) -> bool {
        self.budget.is_some_and(|budget| budget < MIN_BUDGET)
    }

    fn deadline(&self) -> Option<Time> {
        self.budget.map(|budget| self.now.steady + budget)
    }

    /// Full jitter. The call's id is random already, so mixing it with the attempt's number
    /// spreads callers apart and still gives the same pause however often the engine is asked.
    fn jitter(&self, ceiling: Duration) -> Duration {
        let id = self.call.id.as_str().bytes().fold(0, |bits: u64, byte| bits << 8 | u64::from(byte));
        let seed = id.wrapping_add(self.call.attempts.len() as u64);
        ceiling.mul_f64(fastrand::Rng::with_seed(seed).f64())
    }
}

fn is_baseline(record: &VerifyRecord) -> bool {
    record.run.purpose == VerifyPurpose::Baseline
}

/// The longest pause after this many tries.
fn backoff(tries: usize) -> Duration {
    (FIRST_BACKOFF * (1 << tries.saturating_sub(1).min(16))).min(MAX_BACKOFF)
}
