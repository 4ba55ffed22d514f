//! Joins what a transcript, a hook and a tap saw of one call, so that lists show the best evidence alone.
//!
//! Each request that a lesser source saw is paired with one that a better source saw, by its id or else by its
//! arguments and time. A call is hidden only if that accounts for every attempt of it that may have run.

mod sighting;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::recurrence::OrderedCalls;
use crate::engine::retry::RECENT;
use crate::engine::{Call, CallIndex, CallKind, CommandClass, State, Time};
use crate::import::agents::normalize_name;
use crate::session::{CallRef, Session};
use sighting::Sighting;

/// How far apart two sources may put the same moment.
const SLACK: Duration = Duration::from_secs(2);
/// A resumed session's copy of a call has the same time, but for the order of simultaneous records.
const COPY_SLACK: Duration = Duration::from_millis(1);
/// How many calls near in time are searched for another source's evidence.
const MAX_SEARCHED: usize = 4_096;

/// Where a session's knowledge of a call comes from, from the least evidence to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Transcript,
    Hook,
    Tap,
}

impl Source {
    pub fn of(session: &Session) -> Option<Source> {
        match &session.state.agent {
            Some(agent) if agent.is_hook => Some(Source::Hook),
            Some(_) => Some(Source::Transcript),
            None => session.state.is_tap.then_some(Source::Tap),
        }
    }
}

/// One request of a call.
type SightingRef = (CallRef, usize);

struct Join {
    paired: Vec<SightingRef>,
    /// The call that is hidden, and the call that stands for it.
    hidden: Option<(CallRef, CallRef)>,
}

#[derive(Default)]
pub(super) struct Joins {
    /// The calls of transcripts and hooks that a better source may have seen, by the time at which they began.
    joinable: BTreeSet<(Time, CallRef)>,
    joins: HashMap<CallRef, Join>,
    /// The requests that are taken, each with the calls that it is paired with.
    taken: HashMap<SightingRef, Vec<CallRef>>,
    winners: HashMap<CallRef, CallRef>,
    transcripts: HashMap<CallRef, CallRef>,
    /// Each call's requests, with the end of its records when they were read.
    sightings: HashMap<CallRef, (usize, Arc<[Sighting]>)>,
    /// How many records of each session have been examined, and whether the session was live.
    examined: Vec<(usize, bool)>,
}

impl Joins {
    /// The call that stands for this one in lists, which may be the call itself.
    pub fn winner(&self, call_ref: CallRef) -> CallRef {
        let chain = std::iter::successors(Some(call_ref), |hidden| self.winners.get(hidden).copied());
        chain.take(4).last().unwrap_or(call_ref)
    }

    pub fn transcript_call(&self, call_ref: CallRef) -> Option<CallRef> {
        self.transcripts.get(&call_ref).copied()
    }

    /// Joins the calls that new records bear on. Returns each call of a transcript that another now stands for.
    pub fn update(&mut self, calls: &mut OrderedCalls<'_>, first_new: usize) -> Vec<CallRef> {
        let sources = Vec::from_iter(calls.sessions.iter().map(Source::of));
        if !sources.iter().flatten().any(|source| *source != Source::Tap) {
            return Vec::new();
        }
        for position in first_new..calls.order.len() {
            let call_ref = calls.order[position];
            let call = calls.get(call_ref).1;
            if sources[call_ref.session as usize].is_some_and(|source| source != Source::Tap) {
                if call.kind() == CallKind::Tool && call.rules.class != Some(CommandClass::Local) {
                    self.joinable.insert((call.opened.wall, call_ref));
                }
                if let Some((copy, fuller)) = copies_at(calls, position) {
                    self.joinable.remove(&(calls.get(copy).1.opened.wall, copy));
                    self.undo(calls, copy);
                    self.hide(calls, copy, fuller);
                }
            }
        }
        let Some(changed_at) = self.earliest_change(calls, first_new) else { return Vec::new() };
        let best = sources.iter().copied().max().flatten();
        let first = (changed_at - RECENT, CallRef { session: 0, call: CallIndex::FIRST });
        let affected = self.joinable.range(first..).map(|(_, call_ref)| *call_ref);
        let mut affected = Vec::from_iter(affected.filter(|call_ref| sources[call_ref.session as usize] < best));
        for call_ref in &affected {
            self.undo(calls, *call_ref);
        }
        // Whether a transcript's call is hidden depends on what has become of the hook's.
        affected.sort_by_key(|call_ref| Reverse(sources[call_ref.session as usize]));
        for call_ref in &affected {
            self.join(calls, *call_ref, &sources);
        }
        affected.retain(|call_ref| sources[call_ref.session as usize] == Some(Source::Transcript));
        affected.retain(|call_ref| self.winner(*call_ref) != *call_ref);
        self.transcripts.extend(Vec::from_iter(affected.iter().map(|call_ref| (self.winner(*call_ref), *call_ref))));
        affected
    }

    /// When the oldest call began that is new or has changed.
    fn earliest_change(&mut self, calls: &OrderedCalls<'_>, first_new: usize) -> Option<Time> {
        self.examined.resize(calls.sessions.len(), (0, false));
        let mut times = Vec::from_iter(calls.order.get(first_new).map(|call_ref| calls.get(*call_ref).1.opened.wall));
        for (session, examined) in calls.sessions.iter().zip(&mut self.examined) {
            let now = (session.state.records.len(), session.is_live);
            let before = std::mem::replace(examined, now);
            if before != now && before.0 > 0 {
                let changed = session.state.changes_since(before.0, usize::MAX).calls;
                times.extend(changed.into_iter().map(|call| session.calls()[call].opened.wall).min());
            }
        }
        times.into_iter().min()
    }

    fn hide(&mut self, calls: &mut OrderedCalls<'_>, hidden: CallRef, winner: CallRef) {
        self.winners.insert(hidden, winner);
        calls.recurrence_mut(hidden).is_joined = true;
    }

    fn undo(&mut self, calls: &mut OrderedCalls<'_>, call_ref: CallRef) {
        let Some(Join { paired, hidden }) = self.joins.remove(&call_ref) else { return };
        for sighting in paired {
            self.taken.entry(sighting).or_default().retain(|taker| *taker != call_ref);
        }
        if let Some((hidden, winner)) = hidden {
            if self.transcripts.get(&winner) == Some(&call_ref) {
                self.transcripts.remove(&winner);
            }
            self.winners.remove(&hidden);
            calls.recurrence_mut(hidden).is_joined = false;
        }
    }

    fn join(&mut self, calls: &mut OrderedCalls<'_>, call_ref: CallRef, sources: &[Option<Source>]) {
        let candidates = candidates_for(calls, call_ref, sources);
        if candidates.is_empty() {
            return;
        }
        let own = self.sightings_of(calls, call_ref);
        let others = Vec::from_iter(candidates.into_iter().map(|other| (other, self.sightings_of(calls, other))));
        let (session, call) = calls.get(call_ref);
        let mut paired = Vec::new();
        let mut is_whole = true;
        for (attempt, sighting) in own.iter().enumerate() {
            let until = sighting.at + duration_of(call, attempt) + SLACK;
            let is_same_id = |other: &Sighting| sighting.id.is_some() && other.id == sighting.id;
            let is_alike = |(other_call, _): SightingRef, other: &Sighting| {
                let is_anothers = other.id.as_deref().is_some_and(|id| has_other_id(session, sighting, id));
                !is_anothers
                    && is_same_tool(call, calls.get(other_call).1)
                    && (sighting.at - SLACK..=until).contains(&other.at)
                    && other.shape.may_equal(&sighting.shape)
            };
            let all = others.iter().flat_map(|(other, sightings)| {
                sightings.iter().enumerate().map(move |(position, sighting)| ((*other, position), sighting))
            });
            let free = all.filter(|(place, other)| {
                let mut takers = self.taken.get(place).into_iter().flatten().map(|taker| taker.session);
                // Only an id shows that two transcripts tell of the same request.
                if is_same_id(other) {
                    takers.all(|taker| taker != call_ref.session)
                } else {
                    takers.all(|taker| sources[taker as usize] != sources[call_ref.session as usize])
                        && is_alike(*place, other)
                }
            });
            let best = free.min_by_key(|((other, _), seen)| {
                (Reverse(sources[other.session as usize]), !is_same_id(seen), seen.at < sighting.at, seen.at)
            });
            match best {
                Some((place, _)) => {
                    self.taken.entry(place).or_default().push(call_ref);
                    paired.push(place);
                }
                None => is_whole &= call.attempts.get(attempt).is_none_or(|attempt| attempt.never_ran()),
            }
        }
        let hidden = paired.first().filter(|_| is_whole).map(|(other, _)| self.winner(*other)).map(|other| {
            let better = calls.get(other).1;
            let mut attempts = better.attempts.iter().enumerate();
            let is_covered =
                attempts.all(|(position, attempt)| attempt.never_ran() || paired.contains(&(other, position)));
            if is_covered && outweighs(call, better, sources[other.session as usize]) {
                (other, call_ref)
            } else {
                (call_ref, other)
            }
        });
        let hidden = hidden.filter(|(hidden, winner)| hidden != winner);
        if let Some((hidden, winner)) = hidden {
            self.hide(calls, hidden, winner);
        }
        self.joins.insert(call_ref, Join { paired, hidden });
    }

    fn sightings_of(&mut self, calls: &OrderedCalls<'_>, call_ref: CallRef) -> Arc<[Sighting]> {
        let session = calls.get(call_ref).0;
        let end = session.rows().span(call_ref.call).end;
        let cached = self.sightings.entry(call_ref).or_insert_with(|| (0, Arc::default()));
        if cached.0 != end {
            *cached = (end, sighting::of_call(session, call_ref.call).into());
        }
        cached.1.clone()
    }
}

/// Finds the same call in another transcript, which a resumed or forked session has copied. Returns the copy to hide,
/// and then the one that tells at least as much.
fn copies_at(calls: &OrderedCalls<'_>, position: usize) -> Option<(CallRef, CallRef)> {
    let call_ref = calls.order[position];
    let (session, call) = calls.get(call_ref);
    let source = session.state.observed().source_of(call_ref.call)?;
    let earlier = calls.order[..position].iter().rev().take(MAX_SEARCHED).copied();
    let mut near = earlier.take_while(|other| call.opened.wall.since(calls.get(*other).1.opened.wall) <= COPY_SLACK);
    near.find_map(|other| {
        let (other_session, other_call) = calls.get(other);
        let is_same = other.session != call_ref.session
            && other_session.state.observed().source_of(other.call) == Some(source)
            && other_call.is_present()
            && (other_call.target == call.target && other_call.request == call.request);
        if is_same && includes(other_call, call) {
            return Some((call_ref, other));
        }
        (is_same && includes(call, other_call)).then_some((other, call_ref))
    })
}

/// Whether one copy of a call has all that another has. It may also have retries, or an end that came later.
fn includes(fuller: &Call, copy: &Call) -> bool {
    let has_later_end = copy.state() == State::InDoubt && matches!(fuller.state(), State::Done | State::Failed);
    (fuller.attempts.len(), fuller.state()) == (copy.attempts.len(), copy.state())
        || (copy.attempts.len() == 1 && (fuller.attempts.len() > 1 || has_later_end))
}

/// opencode joins the names of a server and a tool, so they may have been split in the wrong place.
fn full_name(call: &Call) -> String {
    normalize_name(&format!("{}_{}", call.target.peer, call.target.name))
}

fn is_same_tool(call: &Call, other: &Call) -> bool {
    call.rules.class.is_some() || full_name(call) == full_name(other)
}

/// The calls of better sources that have the same tool, and began near enough in time.
fn candidates_for(calls: &OrderedCalls<'_>, call_ref: CallRef, sources: &[Option<Source>]) -> Vec<CallRef> {
    let (session, call) = calls.get(call_ref);
    let last = call.attempts.len().saturating_sub(1);
    let until =
        call.attempts.last().map_or(call.opened, |attempt| attempt.started).wall + duration_of(call, last) + SLACK;
    let begun = calls.first_position_at(call.opened.wall);
    let before =
        &calls.order[calls.first_position_at(call.opened.wall - RECENT).max(begun.saturating_sub(MAX_SEARCHED))..begun];
    let during = &calls.order[begun..calls.first_position_at(until).clamp(begun, begun + MAX_SEARCHED)];
    // A tap may have another name for the server, and then only an id can pair the calls.
    let full_name = full_name(call);
    let is_candidate = |other: &CallRef| {
        if sources[other.session as usize] <= sources[call_ref.session as usize] {
            return false;
        }
        let (other_session, other) = calls.get(*other);
        let agents = other_session.state.agent.as_ref().zip(session.state.agent.as_ref());
        other.is_present_in_session()
            && other.kind() == CallKind::Tool
            && agents.is_none_or(|(one, other)| one.agent == other.agent)
            && other.rules.class.is_some() == call.rules.class.is_some()
            && (call.rules.class.is_some() || full_name.ends_with(&format!("_{}", normalize_name(&other.target.name))))
    };
    before.iter().chain(during).copied().filter(is_candidate).collect()
}

/// How long after its start another source can have seen an attempt. The user may have been asked in between.
fn duration_of(call: &Call, attempt: usize) -> Duration {
    let ended = call.attempts.get(attempt).and_then(|attempt| Some(attempt.end()?.0.since(attempt.started.steady)));
    ended.unwrap_or(RECENT)
}

/// Whether an id names another request than this one. Ids of different kinds, which begin differently, show nothing.
fn has_other_id(session: &Session, own: &Sighting, id: &str) -> bool {
    let is_same_kind = |own: &str| own.get(..4) == id.get(..4);
    session.state.observed().call_with_source(id).is_some() || own.id.as_deref().is_some_and(is_same_kind)
}

/// Whether a lesser source's call is the one to show after all.
fn outweighs(lesser: &Call, better: &Call, source: Option<Source>) -> bool {
    match source {
        // A hook is not told of every end, and Codex gives it no exit code.
        Some(Source::Hook) => {
            matches!(lesser.state(), State::Done | State::Failed | State::NotRun)
                && lesser.state() != better.state()
                && better.state() != State::Held
                && better.resolutions().is_empty()
        }
        // Behind a plain tap it is the hook's doubt that blocks, and so the one to settle.
        _ => lesser.rules.client_cancels && better.engine_run.is_none() && better.state() == State::InDoubt,
    }
}
