//! Sends a probe's trials one after another, and judges each by what the verify rule counts.
//!
//! It stops at the first trial that does not hold, since every further send is a real write.

use std::rc::Rc;

use serde_json::json;

use super::findings::{Evidence, Findings, Verdict};
use super::{Probe, Round, Trial};
use crate::config::{Lookup, Page};
use crate::engine::{Attempt, Digest, EffectCount, GroupOutcome, Outcome, State, StopReason, Time};
use crate::journal::scope;
use crate::protocol::mcp;
use crate::runtime::driver::probe::ProbeCount;
use crate::runtime::{CallDriver, CallGroup, Error, NewGroup, RequestIdentity, Runtime};
use crate::session::Answer;
use crate::util::text::plural;

pub const CANNOT_COUNT: &str = "the verify rule finds signs of an effect and cannot count them; give it a `found` path to a list's items, such as $.items[*]";

/// What came back for one send.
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
    scope: CallGroup,
    started: Time,
    /// What the latest trial counted last, which is the next one's baseline.
    known: Vec<(Digest, u32, Page)>,
}

impl Probe {
    /// Sends the writes, which the caller has approved by running it.
    pub async fn run(self, desk: &Runtime) -> Result<Findings, Error> {
        let arguments = json!({"peer": self.peer, "contract": self.contract});
        let (name, budget) = (self.target.tool.clone(), self.budget);
        let scope = desk.open_group(NewGroup { method: scope::PROBE, name, arguments, budget, parent: None })?;
        let mut run = Run { probe: &self, started: scope.live_session.recorder.now().steady, scope, known: Vec::new() };
        let mut trials: Vec<Evidence> = Vec::new();
        for round in &self.rounds {
            let mut evidence = Evidence::new(round.trial, "an earlier trial did not hold");
            if trials.iter().all(|it| it.verdict == Some(Verdict::Holds)) {
                let (verdict, why) =
                    run.round(round, &mut evidence).await?.unwrap_or_else(|why| (Verdict::Unknown, why));
                (evidence.verdict, evidence.why) = (Some(verdict), why);
            }
            trials.push(evidence);
        }
        let findings = Findings::new(&self, run.scope.handle.clone(), trials);
        let how = match findings.verdict {
            Verdict::Holds => GroupOutcome::Done,
            Verdict::Broken => GroupOutcome::Failed,
            Verdict::Unknown if run.scope.stop_reason() == Some(StopReason::Cancelled) => GroupOutcome::Canceled,
            Verdict::Unknown => GroupOutcome::Doubt,
        };
        run.scope.end(how, &findings.why)?;
        Ok(findings)
    }
}

/// A value, or the reason why the trial shows nothing.
type TrialResult<T> = Result<Result<T, String>, Error>;

impl Run<'_> {
    async fn round(&mut self, round: &Round, evidence: &mut Evidence) -> TrialResult<(Verdict, String)> {
        let before = match self.baseline(round).await? {
            Ok(before) => before,
            Err(why) => return Ok(Err(format!("{why}, so nothing was sent for it"))),
        };
        evidence.before = Some(total(&before));
        let jobs = self.send(round).await?;
        evidence.calls = jobs.iter().map(|job| job.id).collect();
        let replies =
            jobs.iter().map(|job| self.reply(round, job)).collect::<Result<Vec<(ReplyKind, String)>, Error>>()?;
        let (replies, fates): (Vec<ReplyKind>, Vec<String>) = replies.into_iter().unzip();
        let fates = match &fates[..] {
            [one, other] if one == other => format!("{one} both times"),
            _ => fates.join(", and "),
        };

        tokio::select! {
            () = tokio::time::sleep(self.probe.wait()) => {}
            _ = self.scope.wait_for_stop() => {}
        }
        let mut after = Vec::new();
        for lookup in &round.lookups {
            match self.count(lookup).await? {
                Ok(counted) => after.push(counted),
                Err(why) => return Ok(Err(format!("{fates}; then {why}"))),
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
        let judged = match self.flaw(round, &jobs)? {
            Some(flaw) => Err(flaw),
            None if has_changed && added == Some(0) && round.trial.expected_effects() == 0 => {
                Err("the lookup lists no more effects, but it has changed, so it may list two as one".into())
            }
            None => judge(round.trial, added, &replies, self.have_overlapped(&jobs)),
        };
        if let (Ok((Verdict::Holds, _)), Some((lookup, count))) = (&judged, round.lookups.iter().zip(&counts).next()) {
            for job in jobs.iter().filter(|job| job.recorder.call(job.index).state() == State::InDoubt) {
                self.probe.target.record_no_effect(job.id, lookup, count)?;
            }
        }
        Ok(judged.map(|(verdict, why)| (verdict, format!("{fates}; {why}"))).map_err(|why| format!("{fates}; {why}")))
    }

    async fn baseline(&self, round: &Round) -> TrialResult<Vec<u32>> {
        if !self.probe.can_count() {
            return Ok(Err(CANNOT_COUNT.into()));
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
        let count = self.probe.target.count(&self.scope, lookup).await?;
        Ok(match &count.page.finding {
            EffectCount::Effects(effects) => Ok((*effects, count)),
            EffectCount::Signs(_) => Err(CANNOT_COUNT.into()),
            EffectCount::Partial { sign, .. } => {
                Err(format!("the lookup's result {}, so its count may be short", sign.predicate()))
            }
            EffectCount::Failed(why) => Err(format!("the lookup failed ({why})")),
        })
    }

    fn halt(&self) -> Option<String> {
        let is_spent = self.scope.stop_reason()? == StopReason::Budget;
        Some(if is_spent { "the probe's budget ran out" } else { "the probe was cancelled" }.into())
    }

    async fn send(&self, round: &Round) -> Result<Vec<Rc<CallDriver>>, Error> {
        let Probe { target: bench, key_at, keys, .. } = self.probe;
        let send = |_| {
            let arguments = (self.probe.arguments(round), key_at.clone());
            bench.send(&self.scope, arguments, &keys[round.key], round.trial != Trial::First)
        };
        let jobs = (0..round.trial.sends()).map(send).collect::<Result<Vec<Rc<CallDriver>>, _>>()?;
        for job in &jobs {
            job.finished().await?;
        }
        Ok(jobs)
    }

    /// What came back for a send, and the same as a clause.
    fn reply(&self, round: &Round, job: &CallDriver) -> Result<(ReplyKind, String), Error> {
        let session = job.recorder.session();
        let call = &session.calls()[job.index];
        let Some(attempt) = call.attempts.last() else { return Ok((ReplyKind::Other, "it was not sent".into())) };
        let is_refusal = |answer: Answer| {
            let (text, slot) = (answer.json().to_lowercase(), self.probe.key_at.last().map(|it| it.to_lowercase()));
            let mut names = ["idempoten", self.probe.keys[round.key].as_str()].into_iter().chain(slot.as_deref());
            match answer.code() {
                Some(-32602) if round.trial == Trial::Changed => true,
                // An internal error may name the key in saying that its store is down.
                Some(-32603) => false,
                _ => names.any(|name| text.contains(name)),
            }
        };
        let reply = match attempt.result() {
            Some(Outcome::Success) => ReplyKind::Success,
            Some(Outcome::Failure(_) | Outcome::Refused(_)) if session.answer(call)?.is_some_and(is_refusal) => {
                ReplyKind::Refusal
            }
            // An unclear result may be work that has only been accepted.
            Some(Outcome::Unclear(_))
                if session.answer(call)?.filter(|it| matches!(it, Answer::Error(_))).is_some_and(is_refusal) =>
            {
                ReplyKind::Refusal
            }
            _ => ReplyKind::Other,
        };
        Ok((reply, attempt.describe_outcome()))
    }

    /// Why the counts may be about something other than what was planned, if they may.
    fn flaw(&self, round: &Round, jobs: &[Rc<CallDriver>]) -> Result<Option<String>, Error> {
        let Probe { target: bench, key_at, .. } = self.probe;
        let peer = bench.connection.address.identity;
        let asked = RequestIdentity {
            peer,
            method: mcp::CALL_TOOL,
            name: &bench.tool,
            arguments: &self.probe.arguments(round),
            key_at,
        };
        let planned = bench.connection.recorder.sink.fingerprints(&asked, None)?;
        if let Some(job) = jobs.iter().find(|job| !planned.contains(&job.recorder.call(job.index).request)) {
            return Ok(Some(format!("the arguments of call {} were edited on the way", job.id)));
        }
        for (lookup, job) in round.lookups.iter().zip(jobs.iter().cycle()) {
            if let Some(rival) = bench.find_rival(&self.scope, job, lookup, self.started)? {
                return Ok(Some(format!(
                    "call {rival} may have changed what the lookup shows; settle it or wait, or use other arguments"
                )));
            }
        }
        Ok(None)
    }

    /// Whether every send had left before any was answered.
    fn have_overlapped(&self, jobs: &[Rc<CallDriver>]) -> bool {
        let attempts: Vec<Attempt> =
            jobs.iter().filter_map(|job| job.recorder.call(job.index).attempts.last().cloned()).collect();
        attempts.iter().all(|one| attempts.iter().all(|other| other.answered_at() >= Some(one.started.steady)))
    }
}

fn total(counts: &[u32]) -> u32 {
    counts.iter().fold(0, |total, count| total.saturating_add(*count))
}

/// What it shows that the count rose by `added`, or fell. A second effect is evidence whatever the
/// replies were, and its absence only if the peer was seen to deal with every send.
fn judge(
    trial: Trial,
    added: Option<u32>,
    replies: &[ReplyKind],
    have_overlapped: bool,
) -> Result<(Verdict, String), String> {
    let added = added.ok_or("the count fell, so something else changes what the lookup shows")?;
    let (due, effects) = (trial.expected_effects(), plural(added as usize, "effect"));
    let has_all = !replies.contains(&ReplyKind::Other) && (due == 0 || replies.contains(&ReplyKind::Success));
    let (verdict, why) = match trial {
        _ if added as usize > trial.sends() => {
            return Err(format!("the lookup shows {effects} more, and the verify rule must match each effect once"));
        }
        Trial::AtOnce if added > due => (Verdict::Broken, "one key, sent twice at once, took effect twice"),
        Trial::Changed if added > due => (Verdict::Broken, "a used key took effect again with other arguments"),
        _ if added > due => (Verdict::Broken, "a used key took effect again"),
        _ if !has_all => return Err("that does not show what the tool does with a key".into()),
        _ if added < due => {
            return Err("the lookup shows no effect for a new key, so it might miss a second one too".into());
        }
        Trial::AtOnce if !have_overlapped => return Err("one was answered before the other left".into()),
        Trial::First => (Verdict::Holds, "the lookup shows its effect"),
        Trial::AtOnce => (Verdict::Holds, "the two took effect once"),
        Trial::Changed if replies == [ReplyKind::Success] => {
            (Verdict::Holds, "it added no effect, though a caller is not told that the change was ignored")
        }
        Trial::InARow | Trial::Changed => (Verdict::Holds, "it added no effect"),
    };
    Ok((verdict, why.into()))
}
