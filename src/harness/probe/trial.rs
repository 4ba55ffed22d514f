//! Sends a probe's trials one after another, and judges each by what the verify rule counts.
//!
//! A probe stops at the first trial that does not hold, since every further send is a real write.

use std::rc::Rc;

use serde_json::json;

use super::findings::{Evidence, Findings, Verdict};
use super::plan::{CANNOT_COUNT, Probe, Round, Trial};
use crate::config::{Lookup, Page};
use crate::engine::{Attempt, CallId, Digest, EffectCount, GroupOutcome, Outcome, PagingSign, State, StopReason, Time};
use crate::journal::group_method;
use crate::protocol::mcp;
use crate::runtime::{CallDriver, CallGroup, Error, NewGroup, ProbeCount, RequestIdentity, Runtime};
use crate::session::Answer;
use crate::util::text::plural;

/// The kind of reply to one send.
#[derive(Clone, Copy, PartialEq)]
enum ReplyKind {
    Success,
    /// An error that is about the key, or about the arguments that were changed under it.
    Refusal,
    /// Anything else, which does not show what the peer does with a key.
    Other,
}

struct Run<'a> {
    probe: &'a Probe,
    group: CallGroup,
    started: Time,
    /// The latest trial's final counts, which are the next trial's baseline.
    known: Vec<(Digest, u32, Page)>,
}

impl Probe {
    /// Sends the writes, which the caller has approved by running it.
    pub async fn run(self, runtime: &Runtime) -> Result<Findings, Error> {
        let arguments = json!({"peer": self.peer, "contract": self.contract});
        let name = self.target.tool.clone();
        let budget = self.budget;
        let group =
            CallGroup::open(runtime, NewGroup { method: group_method::PROBE, name, arguments, budget, parent: None })?;
        let mut run = Run { probe: &self, started: group.live_session.recorder.now().steady, group, known: Vec::new() };
        let mut trials: Vec<Evidence> = Vec::new();
        for round in &self.rounds {
            let mut evidence = Evidence::new(round.trial, "an earlier trial did not hold");
            if trials.iter().all(|earlier| earlier.verdict == Some(Verdict::Holds)) {
                let (verdict, why) = run.round(round, &mut evidence).await?;
                evidence.verdict = Some(verdict);
                evidence.why = why;
            }
            trials.push(evidence);
        }
        let findings = Findings::new(&self, run.group.handle.clone(), trials);
        let how = match findings.verdict {
            Verdict::Holds => GroupOutcome::Done,
            Verdict::Broken => GroupOutcome::Failed,
            Verdict::Unknown if run.group.stop_reason() == Some(StopReason::Cancelled) => GroupOutcome::Canceled,
            Verdict::Unknown => GroupOutcome::Doubt,
        };
        run.group.end(how, &findings.why)?;
        Ok(findings)
    }
}

/// Why a trial shows nothing about the contract.
#[derive(Debug, thiserror::Error)]
enum Inconclusive {
    #[error("{}", CANNOT_COUNT)]
    CannotCount,
    #[error("the lookup's result {}, so its count may be short", .0.predicate())]
    PartialList(PagingSign),
    #[error("the lookup failed ({0})")]
    LookupFailed(String),
    #[error("the probe's budget ran out")]
    BudgetSpent,
    #[error("the probe was cancelled")]
    Cancelled,
    #[error("the arguments of call {0} were edited on the way")]
    Edited(CallId),
    #[error("call {0} may have changed what the lookup shows; settle it or wait, or use other arguments")]
    Rival(CallId),
    #[error("the lookup lists no more effects, but it has changed, so it may list two as one")]
    ChangedInPlace,
    #[error("the count fell, so something else changes what the lookup shows")]
    CountFell,
    #[error("the lookup shows {} more, and the verify rule must match each effect once", plural(*.0, "effect"))]
    TooManyEffects(usize),
    #[error("that does not show what the tool does with a key")]
    UnclearReplies,
    #[error("the lookup shows no effect for a new key, so it might miss a second one too")]
    NoEffectSeen,
    #[error("one was answered before the other left")]
    NoOverlap,
}

/// The outer error ends the probe, and the inner one only makes its verdict unknown.
type TrialResult<T> = Result<Result<T, Inconclusive>, Error>;

impl Run<'_> {
    /// Runs one trial, and returns its verdict with the reason for it.
    async fn round(&mut self, round: &Round, evidence: &mut Evidence) -> Result<(Verdict, String), Error> {
        let before = match self.baseline(round).await? {
            Ok(before) => before,
            Err(why) => return Ok((Verdict::Unknown, format!("{why}, so nothing was sent for it"))),
        };
        evidence.before = Some(total(&before));
        let drivers = self.send(round).await?;
        evidence.calls = drivers.iter().map(|driver| driver.id).collect();
        let replies = drivers
            .iter()
            .map(|driver| self.reply(round, driver))
            .collect::<Result<Vec<(ReplyKind, String)>, Error>>()?;
        let (replies, outcomes): (Vec<ReplyKind>, Vec<String>) = replies.into_iter().unzip();
        let outcomes = match &outcomes[..] {
            [one, other] if one == other => format!("{one} both times"),
            _ => outcomes.join(", and "),
        };

        tokio::select! {
            () = tokio::time::sleep(self.probe.wait()) => {}
            _ = self.group.wait_for_stop() => {}
        }
        let mut after = Vec::new();
        for lookup in &round.lookups {
            match self.count(lookup).await? {
                Ok(counted) => after.push(counted),
                Err(why) => return Ok((Verdict::Unknown, format!("{outcomes}; then {why}"))),
            }
        }
        let (after, counts): (Vec<u32>, Vec<ProbeCount>) = after.into_iter().unzip();
        evidence.after = Some(total(&after));
        let counted = round.lookups.iter().zip(&after).zip(&counts);
        let known = counted.map(|((lookup, after), count)| (lookup.digest(), *after, count.page.clone())).collect();
        let earlier = std::mem::replace(&mut self.known, known);
        // A lookup that lists a doubled effect once, as a total or as its latest record, shows it only by changing.
        let has_changed = self.known.iter().any(|(lookup, _, page)| {
            earlier.iter().any(|(same, _, before)| same == lookup && !page.has_items_of(before))
        });

        // Two lookups may both show one effect.
        let added = before.iter().zip(&after).map(|(before, after)| after.checked_sub(*before));
        let added = added.collect::<Option<Vec<u32>>>().and_then(|added| added.into_iter().max());
        let judged = match self.flaw(round, &drivers)? {
            Some(flaw) => Err(flaw),
            None if has_changed && added == Some(0) && round.trial.expected_effects() == 0 => {
                Err(Inconclusive::ChangedInPlace)
            }
            None => judge(round.trial, added, &replies, self.have_overlapped(&drivers)),
        };
        if let (Ok((Verdict::Holds, _)), Some((lookup, count))) = (&judged, round.lookups.iter().zip(&counts).next()) {
            for driver in drivers.iter().filter(|driver| driver.recorder.call(driver.index).state() == State::InDoubt) {
                self.probe.target.record_no_effect(driver.id, lookup, count)?;
            }
        }
        Ok(match judged {
            Ok((verdict, why)) => (verdict, format!("{outcomes}; {why}")),
            Err(why) => (Verdict::Unknown, format!("{outcomes}; {why}")),
        })
    }

    async fn baseline(&self, round: &Round) -> TrialResult<Vec<u32>> {
        if !self.probe.can_count() {
            return Ok(Err(Inconclusive::CannotCount));
        }
        let mut counts = Vec::new();
        for lookup in &round.lookups {
            match self.known.iter().find(|(digest, ..)| *digest == lookup.digest()) {
                Some((_, count, _)) => counts.push(*count),
                None => match self.count(lookup).await? {
                    Ok((count, _)) => counts.push(count),
                    Err(why) => return Ok(Err(why)),
                },
            }
        }
        Ok(self.halt().map_or(Ok(counts), Err))
    }

    async fn count(&self, lookup: &Lookup) -> TrialResult<(u32, ProbeCount)> {
        if let Some(why) = self.halt() {
            return Ok(Err(why));
        }
        let count = self.probe.target.count(&self.group, lookup).await?;
        Ok(match &count.page.finding {
            EffectCount::Effects(effects) => Ok((*effects, count)),
            EffectCount::Signs(_) => Err(Inconclusive::CannotCount),
            EffectCount::Partial { sign, .. } => Err(Inconclusive::PartialList(*sign)),
            EffectCount::Failed(why) => Err(Inconclusive::LookupFailed(why.clone())),
        })
    }

    fn halt(&self) -> Option<Inconclusive> {
        let is_spent = self.group.stop_reason()? == StopReason::Budget;
        Some(if is_spent { Inconclusive::BudgetSpent } else { Inconclusive::Cancelled })
    }

    async fn send(&self, round: &Round) -> Result<Vec<Rc<CallDriver>>, Error> {
        let Probe { target, key_at, keys, .. } = self.probe;
        let send = |_| {
            let arguments = (self.probe.arguments(round), key_at.clone());
            target.send(&self.group, arguments, &keys[round.key], round.trial != Trial::First)
        };
        let drivers = (0..round.trial.sends()).map(send).collect::<Result<Vec<Rc<CallDriver>>, _>>()?;
        for driver in &drivers {
            driver.finished().await?;
        }
        Ok(drivers)
    }

    /// The kind of reply to a send, and a clause that describes the reply.
    fn reply(&self, round: &Round, driver: &CallDriver) -> Result<(ReplyKind, String), Error> {
        let session = driver.recorder.session();
        let call = &session.calls()[driver.index];
        let Some(attempt) = call.attempts.last() else { return Ok((ReplyKind::Other, "it was not sent".into())) };
        let is_refusal = |answer: Answer| {
            let text = answer.json().to_lowercase();
            let key_path = self.probe.key_at.last().map(|name| name.to_lowercase());
            let mut names = ["idempoten", self.probe.keys[round.key].as_str()].into_iter().chain(key_path.as_deref());
            match answer.code() {
                Some(-32602) if round.trial == Trial::Changed => true,
                // An internal error may name the key in saying that its store is down.
                Some(-32603) => false,
                _ => names.any(|name| text.contains(name)),
            }
        };
        let reply = match attempt.result() {
            Some(Outcome::Success) => ReplyKind::Success,
            Some(Outcome::Failure(_) | Outcome::Refused(_))
                if session.payloads().answer(call)?.is_some_and(is_refusal) =>
            {
                ReplyKind::Refusal
            }
            // An unclear result may be work that has only been accepted.
            Some(Outcome::Unclear(_))
                if session
                    .payloads()
                    .answer(call)?
                    .filter(|answer| matches!(answer, Answer::Error(_)))
                    .is_some_and(is_refusal) =>
            {
                ReplyKind::Refusal
            }
            _ => ReplyKind::Other,
        };
        Ok((reply, attempt.describe_outcome()))
    }

    /// Why the counts may be about something other than what was planned, if they may.
    fn flaw(&self, round: &Round, drivers: &[Rc<CallDriver>]) -> Result<Option<Inconclusive>, Error> {
        let Probe { target, key_at, .. } = self.probe;
        let peer = target.connection.address.identity;
        let asked = RequestIdentity {
            peer,
            method: mcp::CALL_TOOL,
            name: &target.tool,
            arguments: &self.probe.arguments(round),
            key_at,
        };
        let planned = target.connection.recorder.sink.fingerprints(&asked, None)?;
        if let Some(driver) =
            drivers.iter().find(|driver| !planned.contains(&driver.recorder.call(driver.index).request))
        {
            return Ok(Some(Inconclusive::Edited(driver.id)));
        }
        for (lookup, driver) in round.lookups.iter().zip(drivers.iter().cycle()) {
            if let Some(rival) = target.find_rival(&self.group, driver, lookup, self.started)? {
                return Ok(Some(Inconclusive::Rival(rival)));
            }
        }
        Ok(None)
    }

    /// Whether every send had left before any was answered.
    fn have_overlapped(&self, drivers: &[Rc<CallDriver>]) -> bool {
        let attempts: Vec<Attempt> =
            drivers.iter().filter_map(|driver| driver.recorder.call(driver.index).attempts.last().cloned()).collect();
        attempts.iter().all(|one| attempts.iter().all(|other| other.answered_at() >= Some(one.started.steady)))
    }
}

fn total(counts: &[u32]) -> u32 {
    counts.iter().fold(0, |total, count| total.saturating_add(*count))
}

/// Judges a trial in which the count rose by `added`, or fell if that is `None`. A second effect is evidence whatever
/// the replies were. Its absence is evidence only if the peer was seen to deal with every send.
fn judge(
    trial: Trial,
    added: Option<u32>,
    replies: &[ReplyKind],
    have_overlapped: bool,
) -> Result<(Verdict, &'static str), Inconclusive> {
    let added = added.ok_or(Inconclusive::CountFell)?;
    let expected = trial.expected_effects();
    let has_all = !replies.contains(&ReplyKind::Other) && (expected == 0 || replies.contains(&ReplyKind::Success));
    if added as usize > trial.sends() {
        return Err(Inconclusive::TooManyEffects(added as usize));
    }
    if added > expected {
        let why = match trial {
            Trial::AtOnce => "one key, sent twice at once, took effect twice",
            Trial::Changed => "a used key took effect again with other arguments",
            Trial::First | Trial::InARow => "a used key took effect again",
        };
        return Ok((Verdict::Broken, why));
    }
    if !has_all {
        return Err(Inconclusive::UnclearReplies);
    }
    if added < expected {
        return Err(Inconclusive::NoEffectSeen);
    }
    let why = match trial {
        Trial::First => "the lookup shows its effect",
        Trial::AtOnce if !have_overlapped => return Err(Inconclusive::NoOverlap),
        Trial::AtOnce => "the two took effect once",
        Trial::Changed if replies == [ReplyKind::Success] => {
            "it added no effect, though a caller is not told that the change was ignored"
        }
        Trial::InARow | Trial::Changed => "it added no effect",
    };
    Ok((Verdict::Holds, why))
}
