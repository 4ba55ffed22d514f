//! The least and the most times that a call can have taken effect.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::evidence::VerifyRecord;
use crate::engine::{Attempt, Call, Contract, ContractSource, Moment, Outcome, State, Time, VerifyVerdict};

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
        match self.is_exact() {
            true => f.pad(&self.min.to_string()),
            false => f.pad(&format!("{}–{}", self.min, self.max)),
        }
    }
}

/// What a verdict rests on, beyond the wire. If all that it names is true, so are the bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Basis {
    /// A refusal came before dispatch, as it does from a conforming server.
    pub server: bool,
    /// The declared at-most-once contract.
    pub contract: bool,
    /// The declared verify rule, and `settle`.
    pub verification: bool,
    pub operator: bool,
    /// Another tool's account of the call, in place of its frames.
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
        all.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect()
    }
}

/// Who says that an attempt had no effect.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum NotRunEvidence {
    Wire,
    Verification,
    Operator,
}

impl Call {
    pub fn runs(&self) -> Runs {
        self.runs_and_basis().0
    }

    pub fn basis(&self) -> Basis {
        self.runs_and_basis().1
    }

    /// Starts from what the wire shows, and narrows that by each kind of evidence in turn.
    fn runs_and_basis(&self) -> (Runs, Basis) {
        if self.is_group() {
            return (Runs { min: 1, max: 1 }, Basis::default());
        }
        let count = |test: fn(&Attempt) -> bool| self.attempts.iter().filter(|attempt| test(attempt)).count() as u32;
        // Attempts that were answered with the same task started it once between them.
        let accepted = count(|attempt| attempt.result() == Some(&Outcome::Accepted));
        let named = self.sent_tasks().iter().filter(|task| task.attempt.is_some()).count() as u32;
        let folded = accepted.saturating_sub(named.max(1));
        let (successes, sent) = (count(Attempt::succeeded) - folded, count(|attempt| !attempt.never_ran()) - folded);
        // A peer that reads the key may have answered the later successes from its memory.
        let min = if self.rules.is_keyed(self.claims) { successes.min(1) } else { successes };
        // If another call carried the key too, it may have answered the first one so.
        let min = if self.rules.is_key_reused { 0 } else { min };
        // Each task is one run, and one attempt can start two if something on the way repeats it.
        let tasks = self.sent_tasks().len() as u32;
        let min = min.max(tasks + min.min(self.bare_successes()));
        let repeats = self.unexplained_tasks();
        let (successes, sent) = (successes.max(min), (sent + repeats).max(min));
        let server = self.attempts.iter().any(|attempt| matches!(attempt.result(), Some(Outcome::Refused(_))));
        let wire = Basis { server, trace: self.gaps.frames, ..Basis::default() };
        if min == sent {
            return (Runs { min, max: sent }, wire);
        }

        let mut basis = wire;
        let (found, is_operators) = self.effects_found();
        let min = min.max(found.min(sent));
        if min > successes {
            (basis.operator, basis.verification) = (is_operators, !is_operators);
        }
        let unnarrowed = (Runs { min, max: sent.max(found) }, basis);

        for alibi in (0..self.attempts.len()).filter_map(|attempt| self.not_run_evidence(attempt)) {
            basis.operator |= alibi == NotRunEvidence::Operator;
            basis.verification |= alibi == NotRunEvidence::Verification;
        }
        let chances = self.distinct_possible_runs();
        basis.contract = chances < self.possibly_run().count() as u32;
        let mut max = (chances + repeats).min(sent);
        let counted = self.verifications().iter().filter_map(|sighting| self.max_runs_given(sighting)).next_back();
        if let Some(most) = counted.filter(|most| (min..max).contains(most)) {
            (max, basis.verification) = (most, true);
        }
        // An effect that was seen outweighs any reasoning by which it could not have happened.
        if found.max(min) > max { unnarrowed } else { (Runs { min, max }, basis) }
    }

    /// Whether it is a probe's repeat that was answered with success, and so is done whether it ran or not.
    pub(in crate::engine) fn is_answered_repeat(&self) -> bool {
        self.rules.is_key_reused && self.attempts.iter().any(Attempt::succeeded)
    }

    /// Whether it is a write whose runs are still to be found out. No more can be learnt of a probe's
    /// repeat once that has been answered.
    pub fn is_unsettled(&self) -> bool {
        let is_over = self.rules.is_key_reused && matches!(self.state(), State::Done | State::Failed);
        self.is_write() && !self.runs().is_exact() && !is_over
    }

    fn bare_successes(&self) -> u32 {
        self.attempts.iter().filter(|attempt| attempt.result() == Some(&Outcome::Success)).count() as u32
    }

    /// How many tasks there were that no attempt could explain when they were named. Later attempts add to these.
    fn unexplained_tasks(&self) -> u32 {
        let surplus = self.sent_tasks().iter().enumerate().map(|(earlier, task)| {
            let sent =
                self.attempts.iter().filter(|attempt| !attempt.never_ran() && attempt.started.steady <= task.named_at);
            (earlier + 1).saturating_sub(sent.count().max(1))
        });
        surplus.max().unwrap_or(0) as u32
    }

    /// How many effects were seen, and whether that is only the operator's word.
    fn effects_found(&self) -> (u32, bool) {
        // The operator's "not run" overrules what came before it.
        let denial = self.resolutions().iter().rposition(|word| !word.ran);
        let words = &self.resolutions()[denial.map_or(0, |at| at + 1)..];
        let sightings = &self.verifications()[denial.map_or(0, |at| self.resolutions()[at].verifications)..];
        // With a key, a later success may be the peer's memory of the effect that was seen.
        let successes_from = |time: Time| match self.rules.is_keyed(self.claims) {
            true => 0,
            false => self.attempts.iter().filter(|a| a.succeeded() && a.started.steady > time).count() as u32,
        };
        let said = words.iter().map(|word| 1 + successes_from(word.at)).max().unwrap_or(0);
        let seen = sightings.iter().filter_map(|sighting| match sighting.verdict {
            VerifyVerdict::Found { effects, .. } => Some(effects.saturating_add(successes_from(sighting.finished))),
            _ => None,
        });
        let seen = seen.max().unwrap_or(0);
        (seen.max(said), said > seen)
    }

    /// The most effects there can be, if this sighting counted all those that had settled.
    fn max_runs_given(&self, sighting: &VerifyRecord) -> Option<u32> {
        let VerifyVerdict::Found { effects, exact: true } = sighting.verdict else { return None };
        // A later search has found more, and a crash kept its count from the record.
        if self.tasks().iter().any(|task| task.attempt.is_none() && task.named_at > sighting.finished) {
            return None;
        }
        // A success that named no task is in no list of tasks.
        let is_unlisted = |attempt: &Attempt| self.rules.finds_tasks() && attempt.result() == Some(&Outcome::Success);
        let uncounted = self.possibly_run().filter(|attempt| !sighting.covers(attempt) || is_unlisted(attempt)).count();
        // A list leaves out the tasks that the peer has forgotten.
        let named = self.sent_tasks().iter().filter(|task| task.named_at <= sighting.finished).count() as u32;
        Some(effects.max(named).saturating_add(uncounted as u32))
    }

    pub(in crate::engine) fn not_run_evidence(&self, number: usize) -> Option<NotRunEvidence> {
        let attempt = &self.attempts[number];
        let is_absent = |sighting: &VerifyRecord| sighting.verdict == VerifyVerdict::Absent && sighting.covers(attempt);
        if attempt.never_ran() {
            Some(NotRunEvidence::Wire)
        } else if attempt.succeeded() {
            None
        } else if self.resolutions().iter().any(|word| !word.ran && number < word.attempts) {
            Some(NotRunEvidence::Operator)
        } else {
            self.verifications().iter().any(is_absent).then_some(NotRunEvidence::Verification)
        }
    }

    /// Whether a lookup that found nothing at this time would show that some attempt did not run.
    pub fn would_absence_count(&self, time: Time) -> bool {
        self.possibly_run().any(|attempt| !attempt.succeeded() && attempt.has_settled_by(time, self.rules.settle))
    }

    /// The attempts that ran, or may have.
    pub(in crate::engine) fn possibly_run(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        let numbered = self.attempts.iter().enumerate();
        numbered.filter(|(number, _)| self.not_run_evidence(*number).is_none()).map(|(_, attempt)| attempt)
    }

    /// Counts the suspects, taking those that a declared at-most-once peer folds together as one.
    fn distinct_possible_runs(&self) -> u32 {
        let is_declared = self.contract() == (Contract::AtMostOnce, ContractSource::Declared);
        let remembered =
            self.possibly_run().skip(1).filter(|attempt| is_declared && self.is_key_retained(attempt.started));
        (self.possibly_run().count() - remembered.count()) as u32
    }

    /// Whether a peer that got the key with the first suspect would still know it `at` this time.
    pub(in crate::engine) fn is_key_retained(&self, at: Moment) -> bool {
        self.rules.is_keyed(self.claims)
            && self.possibly_run().next().is_some_and(|first| {
                let window = self.rules.retention.or(first.budget_left).unwrap_or(Duration::ZERO);
                at.longest_since(first.started) < window
            })
    }

    /// Whether an effect of this call may have shown up at `time` or later.
    ///
    /// Such a call is a rival to any other that counts the same effects from a baseline at `time`.
    pub fn may_show_after(&self, time: Time) -> bool {
        let seen =
            self.verifications().iter().rfind(|sighting| matches!(sighting.verdict, VerifyVerdict::Found { .. }));
        // The operator can know of an effect before a lookup shows it.
        let said = self.resolutions().last().filter(|word| word.at + self.rules.settle.unwrap_or_default() < time);
        let accounted = seen.map(|sighting| sighting.finished).max(said.map(|word| word.at));
        let accounted = accounted.filter(|at| *at < time && self.runs().is_exact());
        self.possibly_run().any(|attempt| {
            let is_final = matches!(attempt.result(), Some(Outcome::Success | Outcome::Failure(_)));
            let settle = self.rules.settle.or(is_final.then_some(Duration::ZERO));
            !attempt.has_settled_by(time, settle) && accounted.is_none_or(|at| at < attempt.started.steady)
        })
    }
}

impl VerifyRecord {
    /// Whether the look would have seen this attempt's effect, if it has or will ever have one.
    fn covers(&self, attempt: &Attempt) -> bool {
        Some(attempt.started.steady) >= self.baseline_at && attempt.has_settled_by(self.started, self.settle)
    }
}
