//! The least and the most times that a call can have taken effect.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::evidence::VerifyRecord;
use crate::engine::{
    Attempt, Call, CommandClass, Contract, ContractSource, Moment, OnError, Outcome, State, Time, VerifyVerdict,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Runs {
    pub min: u32,
    pub max: u32,
}

impl Runs {
    pub fn is_exact(self) -> bool {
        self.min == self.max
    }
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_exact() { f.pad(&self.min.to_string()) } else { f.pad(&format!("{}–{}", self.min, self.max)) }
    }
}

/// The assumptions behind a verdict, beyond what the wire shows. If they all hold, so do the bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Basis {
    /// A refusal came before dispatch, as it does from a conforming server.
    pub server: bool,
    /// The declared at-most-once contract.
    pub contract: bool,
    /// The declared verify rule, and `settle`.
    pub verification: bool,
    pub operator: bool,
    /// Another tool's trace of the call, in place of its frames.
    pub trace: bool,
}

impl Basis {
    pub fn names(self) -> Vec<&'static str> {
        let rule = self.contract || self.verification;
        let all = [
            (true, "wire"),
            (self.server, "server"),
            (rule, "rule"),
            (self.operator, "operator"),
            (self.trace, "trace"),
        ];
        all.into_iter().filter_map(|(applies, name)| applies.then_some(name)).collect()
    }
}

/// The evidence that an attempt had no effect.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum NotRunEvidence {
    Wire,
    Verification,
    Operator,
}

impl Call {
    pub fn runs(&self) -> Runs {
        RunCounter { call: self }.count().0
    }

    pub fn basis(&self) -> Basis {
        RunCounter { call: self }.count().1
    }

    /// Whether this is a probe's repeat that was answered with success, and so is done whether it ran or not.
    pub(in crate::engine) fn is_answered_repeat(&self) -> bool {
        self.rules.is_key_reused && self.attempts.iter().any(Attempt::succeeded)
    }

    /// Whether this is a write whose runs are still to be found out.
    ///
    /// Nothing more can be learnt about a probe's repeat once that has been answered.
    pub fn is_unsettled(&self) -> bool {
        let is_over = self.rules.is_key_reused && matches!(self.state(), State::Done | State::Failed);
        let matters = self.rules.class.is_none_or(|class| class == CommandClass::RemoteWrite);
        self.is_write() && matters && !self.runs().is_exact() && !is_over
    }

    /// Whether this is a failed write whose verify rule could show that it ran all the same.
    pub fn is_verifiable_failure(&self) -> bool {
        self.rules.on_error() != OnError::Never && self.is_failed_write()
    }

    /// Whether this is a write that ended with an error, and may have had an effect first.
    pub fn is_failed_write(&self) -> bool {
        self.idle_state() == State::Failed && self.is_unsettled()
    }

    pub(in crate::engine) fn not_run_evidence(&self, index: usize) -> Option<NotRunEvidence> {
        let attempt = &self.attempts[index];
        let shows_absence = |record: &VerifyRecord| record.verdict == VerifyVerdict::Absent && record.covers(attempt);
        if attempt.never_ran() {
            Some(NotRunEvidence::Wire)
        } else if attempt.succeeded() {
            None
        } else if self.resolutions().iter().any(|resolution| !resolution.ran && index < resolution.attempts) {
            Some(NotRunEvidence::Operator)
        } else if self.verifications().iter().any(shows_absence) {
            Some(NotRunEvidence::Verification)
        } else {
            None
        }
    }

    /// Whether a lookup that found nothing at this time would show that some attempt did not run.
    pub fn would_absence_count(&self, time: Time) -> bool {
        self.possibly_run().any(|attempt| !attempt.succeeded() && attempt.has_settled_by(time, self.rules.settle))
    }

    /// The attempts that ran, or may have.
    pub(in crate::engine) fn possibly_run(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        let indexed = self.attempts.iter().enumerate();
        indexed.filter(|(index, _)| self.not_run_evidence(*index).is_none()).map(|(_, attempt)| attempt)
    }

    /// Whether a peer that got the key with the first attempt that may have run would still know it `at` this time.
    pub(in crate::engine) fn is_key_retained(&self, at: Moment) -> bool {
        self.rules.is_keyed(self.claims)
            && self.possibly_run().next().is_some_and(|first| {
                let window = self.rules.retention.or(first.budget_left).unwrap_or(Duration::ZERO);
                at.longest_since(first.started) < window
            })
    }

    /// Whether an effect of this call may have become visible at `time` or later.
    ///
    /// Such a call conflicts with any other that counts the same effects from a baseline at `time`.
    pub fn may_show_after(&self, time: Time) -> bool {
        let found = self.verifications().iter().rfind(|record| matches!(record.verdict, VerifyVerdict::Found { .. }));
        // The operator can know of an effect before a lookup shows it.
        let settle = self.rules.settle.unwrap_or_default();
        let resolved_at = self.resolutions().last().map(|resolution| resolution.at).filter(|at| *at + settle < time);
        let accounted_at = found.map(|record| record.finished).max(resolved_at);
        let accounted_at = accounted_at.filter(|at| *at < time && self.runs().is_exact());
        self.possibly_run().any(|attempt| {
            let is_final = matches!(attempt.result(), Some(Outcome::Success | Outcome::Failure(_)));
            let settle = self.rules.settle.or(is_final.then_some(Duration::ZERO));
            !attempt.has_settled_by(time, settle) && accounted_at.is_none_or(|at| at < attempt.started.steady)
        })
    }
}

/// Derives a call's bounds from its attempts, tasks, verifications and resolutions.
struct RunCounter<'a> {
    call: &'a Call,
}

/// The effects that verifications or the operator have seen.
struct EffectsFound {
    count: u32,
    /// No verification found that many.
    is_from_operator: bool,
}

impl RunCounter<'_> {
    /// Starts from what the wire shows, and narrows that by each kind of evidence in turn.
    fn count(&self) -> (Runs, Basis) {
        let call = self.call;
        if call.is_group() {
            return (Runs { min: 1, max: 1 }, Basis::default());
        }
        // Attempts that were answered with the same task started it once between them.
        let accepted = self.count_attempts(|attempt| attempt.result() == Some(&Outcome::Accepted));
        let named = call.sent_tasks().iter().filter(|task| task.attempt.is_some()).count() as u32;
        let merged = accepted.saturating_sub(named.max(1));
        let successes = self.count_attempts(Attempt::succeeded) - merged;
        let sent = self.count_attempts(|attempt| !attempt.never_ran()) - merged;
        let min = if call.rules.is_key_reused {
            // Another call carried the key too, so even the first success may be a replayed answer.
            0
        } else if call.rules.is_keyed(call.claims) {
            // A peer that reads the key may have replayed its first answer for the later successes.
            successes.min(1)
        } else {
            successes
        };
        // Each task is one run, and one attempt can start two if an intermediary repeats it.
        let tasks = call.sent_tasks().len() as u32;
        let successes_without_task = self.count_attempts(|attempt| attempt.result() == Some(&Outcome::Success));
        let min = min.max(tasks + min.min(successes_without_task));
        let unexplained = self.unexplained_tasks();
        let successes = successes.max(min);
        let sent = (sent + unexplained).max(min);
        let server = call.attempts.iter().any(|attempt| matches!(attempt.result(), Some(Outcome::Refused(_))));
        let mut basis = Basis { server, trace: call.gaps.frames, ..Basis::default() };
        if min == sent {
            return (Runs { min, max: sent }, basis);
        }

        let found = self.effects_found();
        let min = min.max(found.count.min(sent));
        if min > successes {
            basis.operator = found.is_from_operator;
            basis.verification = !found.is_from_operator;
        }
        let unnarrowed = (Runs { min, max: sent.max(found.count) }, basis);

        for evidence in (0..call.attempts.len()).filter_map(|attempt| call.not_run_evidence(attempt)) {
            basis.operator |= evidence == NotRunEvidence::Operator;
            basis.verification |= evidence == NotRunEvidence::Verification;
        }
        let possible = self.distinct_possible_runs();
        basis.contract = possible < call.possibly_run().count() as u32;
        let mut max = (possible + unexplained).min(sent);
        if let Some(counted) = call.verifications().iter().rev().find_map(|record| self.max_runs_given(record))
            && (min..max).contains(&counted)
        {
            max = counted;
            basis.verification = true;
        }
        // An effect that was seen outweighs any reasoning by which it could not have happened.
        if found.count.max(min) > max { unnarrowed } else { (Runs { min, max }, basis) }
    }

    fn count_attempts(&self, predicate: impl Fn(&Attempt) -> bool) -> u32 {
        self.call.attempts.iter().filter(|attempt| predicate(attempt)).count() as u32
    }

    /// How many tasks no attempt could explain when they were named. Later attempts add to these.
    fn unexplained_tasks(&self) -> u32 {
        let surplus = (1_u32..).zip(self.call.sent_tasks()).map(|(tasks, task)| {
            let sent = self.count_attempts(|attempt| !attempt.never_ran() && attempt.started.steady <= task.named_at);
            tasks.saturating_sub(sent.max(1))
        });
        surplus.max().unwrap_or(0)
    }

    fn effects_found(&self) -> EffectsFound {
        let call = self.call;
        // The operator's "not run" overrules what came before it.
        let (resolutions, verifications) = match call.resolutions().iter().rposition(|resolution| !resolution.ran) {
            Some(last) => {
                (&call.resolutions()[last + 1..], &call.verifications()[call.resolutions()[last].verifications..])
            }
            None => (call.resolutions(), call.verifications()),
        };
        let resolved = resolutions.iter().map(|resolution| 1 + self.certain_runs_after(resolution.at)).max();
        let verified = verifications.iter().filter_map(|record| match record.verdict {
            VerifyVerdict::Found { effects, .. } => {
                Some(effects.saturating_add(self.certain_runs_after(record.finished)))
            }
            _ => None,
        });
        let resolved = resolved.unwrap_or(0);
        let verified = verified.max().unwrap_or(0);
        EffectsFound { count: verified.max(resolved), is_from_operator: resolved > verified }
    }

    /// How many attempts that started after `time` certainly ran.
    fn certain_runs_after(&self, time: Time) -> u32 {
        // With a key, a later success may be a replayed answer for the effect that was seen.
        if self.call.rules.is_keyed(self.call.claims) {
            return 0;
        }
        self.count_attempts(|attempt| attempt.succeeded() && attempt.started.steady > time)
    }

    /// The most effects there can be, if this verification counted all those that had settled.
    fn max_runs_given(&self, record: &VerifyRecord) -> Option<u32> {
        let call = self.call;
        let VerifyVerdict::Found { effects, exact: true } = record.verdict else { return None };
        // A later search has found more, and a crash kept its count from being recorded.
        if call.tasks().iter().any(|task| task.attempt.is_none() && task.named_at > record.finished) {
            return None;
        }
        // A success that named no task is in no list of tasks.
        let is_unlisted = |attempt: &Attempt| call.rules.finds_tasks() && attempt.result() == Some(&Outcome::Success);
        let uncounted = call.possibly_run().filter(|attempt| !record.covers(attempt) || is_unlisted(attempt)).count();
        // A list leaves out the tasks that the peer has forgotten.
        let named = call.sent_tasks().iter().filter(|task| task.named_at <= record.finished).count() as u32;
        Some(effects.max(named).saturating_add(uncounted as u32))
    }

    /// Counts the attempts that may have run. Those that a declared at-most-once peer deduplicates count as one.
    fn distinct_possible_runs(&self) -> u32 {
        let call = self.call;
        let possible = call.possibly_run().count();
        if call.contract() != (Contract::AtMostOnce, ContractSource::Declared) {
            return possible as u32;
        }
        let deduplicated = call.possibly_run().skip(1).filter(|attempt| call.is_key_retained(attempt.started)).count();
        (possible - deduplicated) as u32
    }
}

impl VerifyRecord {
    /// Whether the lookup would have seen this attempt's effect, if the attempt has or will ever have one.
    fn covers(&self, attempt: &Attempt) -> bool {
        Some(attempt.started.steady) >= self.baseline_at && attempt.has_settled_by(self.started, self.settle)
    }
}
