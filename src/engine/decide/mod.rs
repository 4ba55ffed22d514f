//! The one place that decides whether anything is sent, sent again, verified or given up.
//!
//! A driver calls [`next`], does what the command says, records the facts that came of it, and
//! calls [`next`] again. The engine keeps no state of its own, so it may be asked at any time and
//! as often as is convenient, and its answer holds only for the `now` that it was given.

mod questions;
mod tasks;

use std::time::Duration;

use super::call::Drive;
use super::call::evidence::Sighting;
use super::{
    Again, Approval, Attempt, Call, Contract, Goal, Leave, Moment, Outcome, Phase, Purpose, Reading, Source, Stop, Time,
};
pub use tasks::Chore;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How long to keep looking for an effect where the user has declared no `settle`.
const DEFAULT_LOOKING: Duration = Duration::from_secs(2);
/// How many failed looks to put up with once a successful one would be the last.
const MAX_FAILED_LOOKS: usize = 3;
/// A budget is carried in whole milliseconds, so less than one is none.
const LEAST_BUDGET: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Learn the peer's claims and record `Prepared`, or else an attempt that was not sent.
    Prepare,
    /// Record `Held`, so that the operator is asked.
    Hold,
    /// Record `Approved`: the operator said yes in advance.
    Approve,
    /// Run the verify rule within `budget`, and record `Looked`.
    Look { purpose: Purpose, budget: Option<Duration> },
    /// Record `Sending` durably, then send one attempt that carries `budget`.
    Send { budget: Option<Duration> },
    /// Record `Left`, and ask the peer to cancel the attempt unless it is to be `Kept`.
    Leave { attempt: usize, why: Leave },
    /// Try to get other credentials, and record `Renewed`.
    Authorize,
    /// List the peer's tools again, and record `Renewed` with whether that changes the request.
    Relist,
    /// Send the answer to the question with this number. A round carries `budget`, and is recorded as an attempt is.
    Reply { question: usize, budget: Option<Duration> },
    /// Do something about the task with this number.
    Tend { task: usize, chore: Chore },
    /// Ask again at this time, or as soon as a fact arrives.
    Wait { until: Option<Time> },
    /// Record `Stopped`. Nothing follows until there is a new order.
    Stop(Stop),
}

/// The next step for a call, or `None` if the engine has no order for it.
pub fn next(call: &Call, now: Moment) -> Option<Command> {
    let drive = call.drive.as_deref().filter(|drive| drive.stopped.is_none())?;
    let budget = call.own_budget(now.steady).map(|budget| budget.remaining);
    Some(Step { call, drive, now, budget }.decide())
}

impl Call {
    /// When a hold that began at `since` fails closed. An agent's own budget ends it too, and is all
    /// that ends a pause at a breakpoint.
    pub fn hold_expiry(&self, since: Time, now: Time) -> Option<Time> {
        let spent = self.own_budget(now).filter(|_| self.rules.is_callers_budget).map(|budget| now + budget.remaining);
        let timeout = self.rules.approval_timeout.filter(|_| self.paused().is_none());
        timeout.map(|timeout| since + timeout).into_iter().chain(spent).min()
    }
}

struct Step<'a> {
    call: &'a Call,
    drive: &'a Drive,
    now: Moment,
    budget: Option<Duration>,
}

impl Step<'_> {
    fn decide(&self) -> Command {
        if let Some(command) = self.attend() {
            return command;
        }
        if let Some(attempt) = self.call.awaited() {
            return self.watch(attempt);
        }
        if let Some(command) = self.tend() {
            return command;
        }
        if let Some((why, _)) = self.drive.halt {
            return Command::Stop(why);
        }
        if self.is_achieved() {
            return self.confirm().unwrap_or(Command::Stop(Stop::Finished));
        }
        if let Some(since) = self.drive.held_since {
            return match self.call.hold_expiry(since, self.now.steady) {
                Some(expiry) if expiry <= self.now.steady => Command::Stop(Stop::HoldExpired),
                until => Command::Wait { until },
            };
        }
        if self.is_spent() {
            return Command::Stop(Stop::Budget);
        }
        if self.suspects_stale_headers() {
            return Command::Relist;
        }
        match self.next_attempt() {
            Err(Stop::Finished) if let Some(renewal) = self.renewal() => renewal,
            Ok(due) if due > self.now.steady => Command::Wait { until: Some(due) },
            Ok(_) => self.send(),
            Err(why) => self.verify().unwrap_or(Command::Stop(why)),
        }
    }

    fn watch(&self, attempt: usize) -> Command {
        let quiet_since = self.call.attempts[attempt].last_sign.max(self.drive.answered.unwrap_or_default());
        let silent_at = self.call.rules.timeout.map(|timeout| quiet_since + timeout);
        let why = if let Some((_, leave)) = self.drive.halt {
            leave
        } else if self.is_spent() {
            Leave::Budget
        } else if silent_at.is_some_and(|at| at <= self.now.steady) {
            Leave::Timeout
        } else {
            let due = match self.look_ahead(attempt) {
                None => None,
                Some(Command::Wait { until }) => until,
                Some(command) => return command,
            };
            return Command::Wait { until: [silent_at, self.deadline(), due].into_iter().flatten().min() };
        };
        Command::Leave { attempt, why }
    }

    fn is_achieved(&self) -> bool {
        let last = self.attempts().last();
        let is_unanswered = last.is_some_and(|it| matches!(it.left, Some((_, Leave::Unanswered))));
        let (last, deferral) = (last.and_then(Attempt::result), self.call.deferral());
        match self.drive.goal {
            Goal::Verify => self.call.runs().is_exact(),
            // A tool's own error is its last word, whatever the contract.
            _ if matches!(last, Some(Outcome::Failure(_) | Outcome::NeedsInput)) || is_unanswered => true,
            // Nothing is sent beside a task that is alive, or in place of one that has just been cancelled.
            _ if !self.is_forced() && deferral.is_some_and(|task| task.phase.is_open()) => true,
            _ if last == Some(&Outcome::Deferred) && deferral.is_some_and(|it| it.phase != Phase::Forgotten) => true,
            _ => !self.is_forced() && (self.call.runs().min > 0 || self.call.is_answered_repeat()),
        }
    }

    /// When the next attempt is due, or why there is to be none.
    fn next_attempt(&self) -> Result<Time, Stop> {
        if !self.drive.goal.may_send() || !(self.is_forced() || self.is_safe()) {
            return Err(Stop::Doubt);
        }
        let Some(last) = self.attempts().last() else { return Ok(self.now.steady) };
        let at_least = match last.result().and_then(Outcome::cause).map(|cause| cause.again) {
            Some(Again::Never | Again::WithCredentials | Again::WithNewList) => return Err(Stop::Finished),
            Some(Again::After(pause)) => pause,
            None => Duration::ZERO,
        };
        if self.attempts().len() >= self.call.rules.attempts as usize {
            return Err(Stop::Attempts);
        }
        let ended = last.end().map_or(self.now.steady, |(at, _)| at);
        let due = ended + self.jitter(backoff(self.attempts().len())).max(at_least);
        if self.deadline().is_some_and(|deadline| due >= deadline) { Err(Stop::Budget) } else { Ok(due) }
    }

    /// Whether the last attempt got an error about its headers, which a new list of tools may show to be a refusal.
    fn suspects_stale_headers(&self) -> bool {
        let last = self.attempts().last().and_then(Attempt::result);
        matches!(last, Some(Outcome::Unclear(cause)) if cause.again == Again::WithNewList)
    }

    /// How to replace what the last attempt was refused for, if another could then follow.
    fn renewal(&self) -> Option<Command> {
        match self.attempts().last()?.result()? {
            _ if self.attempts().len() >= self.call.rules.attempts as usize => None,
            Outcome::Refused(cause) if cause.again == Again::WithCredentials => Some(Command::Authorize),
            Outcome::Refused(cause) if cause.again == Again::WithNewList => Some(Command::Relist),
            _ => None,
        }
    }

    /// Whether another attempt cannot make a write happen twice.
    fn is_safe(&self) -> bool {
        self.call.runs().max == 0
            || match self.call.contract() {
                (Contract::Unsafe, _) | (_, Source::Claimed) => false,
                (Contract::Read | Contract::Idempotent, _) => true,
                (Contract::AtMostOnce, _) => self.call.is_key_kept(self.now),
            }
    }

    /// The operator's force is good for one attempt that may run.
    fn is_forced(&self) -> bool {
        self.drive.goal == Goal::Force && self.attempts().iter().all(Attempt::is_void)
    }

    /// Goes through what has to come before an attempt, and then the attempt.
    fn send(&self) -> Command {
        let (call, rules) = (self.call, &self.call.rules);
        let is_clean = call.runs().max == 0;
        let needs_baseline = rules.verify.as_ref().is_some_and(|proof| !proof.unique) && call.is_write();
        if !self.drive.is_prepared {
            Command::Prepare
        } else if is_clean && rules.contract == Some(Contract::AtMostOnce) && !rules.is_keyed(call.claims) {
            Command::Stop(Stop::NoKey)
        } else if rules.needs_approval(call.claims) && call.approved().is_none() {
            match self.drive.approval {
                Approval::Ask => Command::Hold,
                Approval::Granted => Command::Approve,
                Approval::NobodyToAsk => Command::Stop(Stop::Unapproved),
            }
        } else if is_clean && needs_baseline && !self.sightings().iter().any(is_baseline) {
            // A lookup that hangs must leave something for the call itself.
            Command::Look { purpose: Purpose::Baseline, budget: self.budget.map(|budget| budget / 2) }
        } else {
            Command::Send { budget: self.budget }
        }
    }

    /// The next step in looking for the effect, unless there is nothing more to learn that way.
    fn verify(&self) -> Option<Command> {
        let call = self.call;
        if call.rules.verify.is_none() || call.runs().is_exact() {
            return None;
        }
        let look = Command::Look { purpose: Purpose::Check, budget: self.budget };
        let sent = call.suspects().next_back()?.started.steady;
        let checks: Vec<&Sighting> = self.sightings().iter().filter(|s| !is_baseline(s) && s.asked >= sent).collect();
        let Some(last) = checks.last() else { return Some(look) };

        let quiet = call.suspects().map(|attempt| attempt.quiet_since().unwrap_or(self.drive.started)).max()?;
        let settled = quiet + call.rules.settle.unwrap_or(DEFAULT_LOOKING);
        let late = checks.iter().filter(|check| check.asked >= settled).count();
        let due = match last.reading {
            Reading::NoBaseline | Reading::Rival(_) => return None,
            // One look is timed for the moment from which absence counts.
            _ if last.asked < settled => (last.answered + backoff(checks.len())).min(settled),
            Reading::Failed if late < MAX_FAILED_LOOKS => last.answered + backoff(late),
            _ => return None,
        };
        Some(match self.deadline() {
            _ if due <= self.now.steady => look,
            Some(deadline) if due >= deadline => Command::Stop(Stop::Budget),
            _ => Command::Wait { until: Some(due) },
        })
    }

    /// A compensation's success is only the peer's claim, so its effect is looked for once.
    fn confirm(&self) -> Option<Command> {
        let call = self.call;
        let answered = call.compensates().and(call.attempts.iter().rfind(|it| it.succeeded()))?.answered_at()?;
        let has_looked = self.sightings().iter().any(|it| !is_baseline(it) && it.answered >= answered);
        let may_look = call.rules.verify.is_some() && !call.rules.finds_tasks() && !self.is_spent();
        (may_look && !has_looked && !call.is_confirmed())
            .then_some(Command::Look { purpose: Purpose::Check, budget: self.budget })
    }

    fn attempts(&self) -> &[Attempt] {
        &self.call.attempts[self.drive.first_attempt..]
    }

    fn sightings(&self) -> &[Sighting] {
        &self.call.sightings()[self.drive.first_sighting..]
    }

    fn is_spent(&self) -> bool {
        self.budget.is_some_and(|budget| budget < LEAST_BUDGET)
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

fn is_baseline(sighting: &Sighting) -> bool {
    sighting.look.purpose == Purpose::Baseline
}

/// The longest pause after this many tries.
fn backoff(tries: usize) -> Duration {
    (FIRST_BACKOFF * (1 << tries.saturating_sub(1).min(16))).min(MAX_BACKOFF)
}
