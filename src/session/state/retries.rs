//! Finds the call that a request repeats, by the request's fingerprint or by its key.

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::call_list::CallList;
use super::callers::is_same;
use super::paging::{PageFile, PagedMap};
use crate::engine::retry::{self, History, Policy, PriorCall, SessionFacts};
use crate::engine::{Acceptance, Call, CallIndex, Callers, ClientKey, Digest, Key, Moment, Round, Time};

/// A call whose outcome the client saw stays a candidate for this many later calls, because a cancellation may still
/// arrive and show that it did not.
const GRACE_CALLS: usize = 512;
/// The most calls with one request that are candidates at once.
const MAX_CANDIDATES: usize = 256;
/// Of many equal calls, only the last few can be what a late cancellation is for.
const LATEST_CANDIDATES: usize = 8;
/// How many callers' sends are remembered for one key.
const MAX_CALLERS_OF_KEY: usize = 256;

/// A request that went to the peer unguarded, or that another tool's trace reports.
pub(super) struct ObservedRequest<'a> {
    pub fingerprint: Digest,
    pub key: Option<&'a Key>,
    pub round: Option<Round>,
    pub sender: &'a Callers,
}

#[derive(Default)]
pub(super) struct RetryIndex {
    /// For each request, the calls that an equal one could be a retry of, oldest first.
    candidates: HashMap<Digest, SmallVec<[CallIndex; 4]>>,
    /// How many requests had candidates after those were last pruned.
    len_after_pruning: usize,
    /// The sends with each key on each peer, oldest first. Several callers may choose the same key.
    sends: PagedMap<(Digest, Key), Vec<CallIndex>>,
    /// For each request that a fault stopped, the call that stands for it until a guard sees it.
    pub stopped_before_guard: HashMap<Digest, CallIndex>,
}

impl RetryIndex {
    pub fn candidates(&self, request: Digest) -> impl Iterator<Item = CallIndex> {
        self.candidates.get(&request).into_iter().flatten().copied()
    }

    /// The call that an observed request is a retry of, as the matcher sees it.
    pub fn retried_by(&self, calls: &CallList, observed: &ObservedRequest<'_>, now: Moment) -> Option<CallIndex> {
        // Most requests have no such candidate, and so cost no summary.
        let missed: SmallVec<[CallIndex; 4]> = self
            .candidates(observed.fingerprint)
            .filter(|index| {
                let is_missed =
                    |call: &Call| call.is_recently_missed(now.steady) && is_same(&call.callers, observed.sender);
                calls.unless_at_rest(*index).is_some_and(is_missed)
            })
            .collect();
        let latest = &calls[*missed.last()?];
        let facts = SessionFacts { id: "", is_tap: true, is_live: true, has_client_hung_up: false, clock: now };
        // A framework's own tool keeps no fingerprint, so that it gets no `repeat` flag. As a candidate, it has this one.
        let prior = |index: &CallIndex| PriorCall {
            fingerprints: [observed.fingerprint].into_iter().collect(),
            ..PriorCall::of(&calls[*index], &facts)
        };
        let priors: Vec<PriorCall> = missed.iter().map(prior).collect();
        let request = retry::Request {
            fingerprints: &[observed.fingerprint],
            shape: None,
            key: observed.key.map(ClientKey::from),
            round: observed.round,
            caller: None,
            acceptance: Acceptance::Accepted,
            session: facts.id,
            arrived: now.wall,
            is_wait_over: false,
            policy: Policy::new(latest.kind(), &latest.target.name, &latest.rules, latest.claims).for_observer(),
        };
        let decisive = retry::decide(&request, &History { calls: &priors, ..History::default() }).decisive?;
        decisive.retry.map(|_| missed[decisive.position])
    }

    /// The call whose question an equal request with this input would answer.
    pub fn continued_by(
        &self,
        calls: &CallList,
        request: Digest,
        round: Round,
        fits: impl Fn(&Call) -> bool,
    ) -> Option<CallIndex> {
        self.candidates(request)
            .filter(|index| calls[*index].rounds().is_continued_by(round) && fits(&calls[*index]))
            .max_by_key(|index| !calls[*index].rounds().is_given_up())
    }

    /// Makes a call a candidate for retries, and forgets those that can no longer be retried.
    pub fn add_candidate(&mut self, calls: &CallList, index: CallIndex, request: Digest, now: Time) {
        let is_open = |candidate: &CallIndex| {
            calls.unless_at_rest(*candidate).is_some_and(|call| call.is_active() || call.is_recently_missed(now))
        };
        let equals = self.candidates.entry(request).or_default();
        // One caller's doubt has to outlast any number of other callers' equal calls.
        let older = &equals[..(equals.len() + 1).saturating_sub(LATEST_CANDIDATES)];
        if let Some(closed) = older.iter().position(|candidate| !is_open(candidate)) {
            equals.remove(closed);
        } else if equals.len() >= MAX_CANDIDATES {
            equals.remove(0);
        }
        equals.push(index);
        if self.candidates.len() > 4 * self.len_after_pruning.max(GRACE_CALLS) {
            let is_kept =
                |candidate: &CallIndex| candidate.position() + GRACE_CALLS > index.position() || is_open(candidate);
            self.candidates.retain(|_, equals| equals.iter().any(is_kept));
            self.len_after_pruning = self.candidates.len();
        }
    }

    /// Keeps any later request from being taken for a call's retry.
    pub fn remove_candidate(&mut self, calls: &CallList, index: CallIndex) {
        if let Some(equals) = self.candidates.get_mut(&calls[index].request) {
            equals.retain(|candidate| *candidate != index);
        }
    }

    /// The send that has this request's exact key and fingerprint.
    pub fn resent_by(
        &self,
        calls: &CallList,
        peer: Digest,
        request: Digest,
        key: Option<&Key>,
        fits: impl Fn(&Call) -> bool,
    ) -> Option<CallIndex> {
        let send = self.send_with_key(calls, peer, key?, fits)?;
        (calls[send].request == request && calls[send].is_present()).then_some(send)
    }

    /// The latest send with this key, of those that pass `fits`.
    pub fn send_with_key(
        &self,
        calls: &CallList,
        peer: Digest,
        key: &Key,
        fits: impl Fn(&Call) -> bool,
    ) -> Option<CallIndex> {
        self.sends.get(&(peer, key.clone()))?.iter().copied().rfind(|send| fits(&calls[*send]))
    }

    /// Makes a key name a send for that send's caller. Returns whether the key is new to that caller.
    pub fn add_key(&mut self, calls: &CallList, peer: Digest, key: Key, send: CallIndex) -> bool {
        let sends = self.sends.get_or_default((peer, key));
        let known = sends.len();
        sends.retain(|other| calls[*other].callers != calls[send].callers);
        let is_new = sends.len() == known;
        if sends.len() >= MAX_CALLERS_OF_KEY {
            sends.remove(0);
        }
        sends.push(send);
        is_new
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.sends.page_out(file)
    }
}
