//! The part of the fold that makes calls of an agent's own requests, and links their retries.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use smallvec::SmallVec;
use wildmatch::WildMatch;

use super::SessionState;
use super::callers::is_same;
use super::faults::Stopped;
use crate::engine::{
    Call, CallEvent, CallId, Callers, Claims, Contract, Digest, HistoryEntry, Key, KeyOrigin, Moment, RecordRef, Round,
    Rules, TaskId, Time,
};
use crate::journal::{
    BUILT_IN, ClientRequestRecord, ClientRequestStep, Frame, Inherit, ReportedRequest, Restore, TapRules,
};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::{self, ParsedRequest};

/// A call whose outcome the agent saw stays a candidate for this many later calls, because a
/// cancellation may still turn up and show that it did not.
const GRACE_CALLS: usize = 512;
/// The most calls with one request that are candidates at once.
const MAX_CANDIDATES: usize = 256;
/// Of many equal calls, only the last few can be what a late cancellation is for.
const LATEST_CANDIDATES: usize = 8;

/// A call from another session that is waiting to be retried in this one.
struct Dormant {
    body: RecordRef,
    id: CallId,
    generation: u16,
    subject: (Digest, String, String),
    key: (Option<Key>, KeyOrigin),
    callers: Callers,
    request: Digest,
    terms: (Arc<Rules>, Claims),
    history: Vec<HistoryEntry>,
    /// Only a request about one of its tasks wakes it.
    only_followed: bool,
}

#[derive(Default)]
pub(super) struct Tapped {
    /// Makes the ids and keys of this session's calls differ from another's.
    pub seed: u64,
    pub rules: Vec<(WildMatch, TapRules)>,
    /// The caller of the HTTP request that is being decoded.
    pub sender: Callers,
    /// For each request, the calls that an equal one could be a retry of, oldest first.
    candidates: HashMap<Digest, SmallVec<[u32; 4]>>,
    /// How many requests had candidates when those were last weeded.
    weeded: usize,
    /// The time and member of the latest id that was derived, and how many were taken before it.
    clashes: Cell<((Time, u16), u64)>,
    dormant: Vec<Dormant>,
    setup_rules: Option<Arc<Rules>>,
}

impl SessionState {
    /// The call of this session that an equal request would now be a retry of.
    pub fn retried_by(&self, request: Digest, key: Option<&Key>, now: Time) -> Option<usize> {
        self.retried_among(request, now, |call| call.matches_key(key))
    }

    /// The same, of the calls that have the caller of an observed request.
    pub(super) fn retried_by_sender(&self, request: Digest, key: Option<&Key>, sender: &Callers) -> Option<usize> {
        self.retried_among(request, self.last.steady, |call| call.matches_key(key) && is_same(&call.callers, sender))
    }

    /// The calls of this session that an equal request may belong to, whoever made them.
    pub fn retry_candidates(&self, request: Digest) -> impl Iterator<Item = &Call> {
        self.tapped.candidates.get(&request).into_iter().flatten().map(|number| &self.calls[*number as usize])
    }

    /// The call that an equal request would be a retry of, among those that `fit`.
    pub fn retried_among(&self, request: Digest, now: Time, fits: impl Fn(&Call) -> bool) -> Option<usize> {
        let candidates = self.tapped.candidates.get(&request)?.iter().map(|number| *number as usize);
        candidates
            .filter(|number| self.calls[*number].missed_result(now).is_some() && fits(&self.calls[*number]))
            .min_by_key(|number| self.calls[*number].is_answered())
    }

    /// The call of this session whose question an equal request with this input would answer.
    pub fn continued_by(&self, request: Digest, round: Round, fits: impl Fn(&Call) -> bool) -> Option<usize> {
        let candidates = self.tapped.candidates.get(&request)?.iter().map(|number| *number as usize);
        let asking =
            candidates.filter(|number| self.calls[*number].is_continued_by(round) && fits(&self.calls[*number]));
        asking.max_by_key(|number| !self.calls[*number].is_given_up())
    }

    /// A round of input belongs to the attempt that asked for it.
    pub(super) fn carry_on(&mut self, call: usize) -> AttemptRef {
        let attempt = self.calls[call].attempts.len() - 1;
        self.tell(call, CallEvent::Continued { attempt });
        AttemptRef { call, attempt }
    }

    /// The attempt that a request is, where no intent of ours says so.
    pub(super) fn observe(
        &mut self,
        peer: Digest,
        frame: &Frame<'_>,
        asking: &ParsedRequest<'_>,
        member: u16,
    ) -> AttemptRef {
        let input = asking.round().map(|round| {
            let (request, given) = self.identify(peer, frame, asking);
            let sender = self.sender_of(peer, frame);
            let is_senders = |call: &Call| is_same(&call.callers, &sender);
            let fits = |call: &Call| {
                call.has_received_input(round)
                    && call.matches_key(given.as_ref().map(|(key, _)| key))
                    && is_senders(call)
            };
            (self.retried_among(request, self.last.steady, fits), self.continued_by(request, round, is_senders))
        });
        let call = match input.unwrap_or_default() {
            (Some(call), _) => call,
            (None, Some(call)) => return self.carry_on(call),
            _ if mcp::is_work(asking.method) => self.observe_work(peer, frame, asking, member),
            _ => self.observe_setup(peer, frame, asking.method, &asking.name(), member),
        };
        self.tell(call, CallEvent::Observed { budget: asking.budget() });
        AttemptRef { call, attempt: self.calls[call].attempts.len() - 1 }
    }

    /// The call of a request that a fault stopped.
    pub(super) fn stopped_request(&mut self, frame: &Frame<'_>, asking: &ParsedRequest<'_>) -> Stopped {
        let peer = self.peer_on_link(frame.link);
        let (request, given) = self.identify(peer, frame, asking);
        let sender = self.sender_of(peer, frame);
        let earlier = self.retried_by_sender(request, given.as_ref().map(|(key, _)| key), &sender);
        let is_senders = |call: &Call| is_same(&call.callers, &sender);
        let asker = asking.round().and_then(|round| self.continued_by(request, round, is_senders));
        let known = asker.map(Stopped::Aside).or_else(|| self.place_of_stopped(request, earlier));
        known.unwrap_or_else(|| Stopped::Attempt(self.observe_work(peer, frame, asking, 0)))
    }

    /// Begins a call that only makes work possible, such as a handshake or a list.
    pub(super) fn observe_setup(
        &mut self,
        peer: Digest,
        frame: &Frame<'_>,
        method: &str,
        name: &str,
        member: u16,
    ) -> usize {
        let id = frame.call.unwrap_or_else(|| self.derive_id(member));
        let sender = self.sender_of(peer, frame);
        let call = self.begin(id, peer, method, name);
        self.calls[call].callers = sender;
        let read = || Arc::new(Rules { contract: Some(Contract::Read), ..Rules::default() });
        self.calls[call].rules = self.tapped.setup_rules.get_or_insert_with(read).clone();
        call
    }

    pub(super) fn tap_rules(&self, name: &str) -> Option<&TapRules> {
        self.tapped.rules.iter().rfind(|(glob, _)| glob.matches(name)).map(|(_, rules)| rules)
    }

    pub(super) fn wake_for(&mut self, request: Digest, sender: &Callers) -> Option<usize> {
        self.wake(|copy| copy.request == request && !copy.only_followed && is_same(&copy.callers, sender))
    }

    /// Takes over the call of an earlier tap that has this task. Two stdio servers with other variables may each have a
    /// task with its id.
    pub(super) fn wake_for_task(&mut self, peer: Digest, task: &TaskId) -> Option<usize> {
        let configured = self.callers_on(peer, None);
        self.wake(|copy| {
            copy.subject.0 == peer
                && copy.history.iter().any(|past| past.task() == Some(task))
                && (configured.is_empty() || is_same(&copy.callers, &configured))
        })
    }

    /// A request's fingerprint, with any key of the agent's own and whether that is an argument.
    fn identify(&self, peer: Digest, frame: &Frame<'_>, asking: &ParsedRequest<'_>) -> (Digest, Option<(Key, bool)>) {
        let header = frame.http.as_ref().and_then(|http| http.headers.get("idempotency-key")).map(String::as_str);
        let key_arg = self.tap_rules(&asking.name()).and_then(|rules| rules.key_arg.as_deref());
        let (derived, key) = asking.identify(peer, key_arg, header);
        (frame.request_or(derived), key)
    }

    fn observe_work(&mut self, peer: Digest, frame: &Frame<'_>, asking: &ParsedRequest<'_>, member: u16) -> usize {
        let name = asking.name();
        let header = |name: &str| frame.http.as_ref()?.headers.get(name).map(String::as_str);
        let configured = self.tap_rules(&name);
        let (request, given) =
            asking.identify(peer, configured.and_then(|it| it.key_arg.as_deref()), header("idempotency-key"));
        let request = frame.request_or(request);
        let mut rules = configured.map(|it| it.rules.clone()).unwrap_or_default();
        let ReportedRequest { gaps, is_read } = frame.reported.unwrap_or_default();
        let sender = self.sender_of(peer, frame);
        let earlier = self.retried_by_sender(request, given.as_ref().map(|(key, _)| key), &sender);
        let earlier = earlier.filter(|_| !gaps.arguments);
        earlier.into_iter().for_each(|call| self.calls[call].gaps.times |= gaps.times);
        let fits_key = |(own, origin): &(Option<Key>, KeyOrigin)| {
            *origin == KeyOrigin::Derived || given.as_ref().is_none_or(|(key, _)| own.as_ref() == Some(key))
        };
        let is_retried = |copy: &Dormant| {
            copy.request == request && !copy.only_followed && fits_key(&copy.key) && is_same(&copy.callers, &sender)
        };
        if let Some(call) = earlier.or_else(|| self.wake(is_retried)) {
            return call;
        }

        let mut claims = self.definitions.claims(peer, &name).unwrap_or_default();
        claims.read_only |= is_read;
        claims.key_argument = given.as_ref().is_some_and(|(_, is_argument)| *is_argument);
        if asking.method != mcp::CALL_TOOL {
            Arc::make_mut(&mut rules).contract = Some(Contract::Read);
        } else if rules.key_header && header("idempotency-key").is_none() {
            Arc::make_mut(&mut rules).key_header = false;
        }
        let id = frame.call.unwrap_or_else(|| self.derive_id(member));
        let (number, derived) = (self.begin(id, peer, asking.method, &name), self.derive_key(member));
        let call = &mut self.calls[number];
        (call.key, call.key_origin) = match given {
            Some((key, _)) => (Some(key), KeyOrigin::Agents),
            None => (Some(derived), KeyOrigin::Derived),
        };
        (call.request, call.rules, call.claims, call.batch_index) = (request, rules, claims, member);
        call.trace = asking.traceparent().as_deref().or(header("traceparent")).and_then(mcp::trace);
        call.gaps = gaps;
        call.callers = sender;
        // An agent runs the same command over and over, and that is not worth a flag.
        let is_built_in = gaps.frames && self.peer(peer).is_some_and(|it| it.record.protocol == BUILT_IN);
        if gaps.arguments || is_built_in {
            self.calls[number].request = Digest::default();
        }
        if !gaps.arguments {
            self.nominate(number, request);
        }
        number
    }

    /// Keeps any later request from being taken for a call's retry.
    pub(super) fn withdraw(&mut self, call: usize) {
        let equals = self.tapped.candidates.get_mut(&self.calls[call].request);
        equals.into_iter().for_each(|equals| equals.retain(|it| *it as usize != call));
    }

    /// Ids come from the record's own time, so they are the same wherever reading began, and in
    /// every later release.
    pub(super) fn derive_id(&self, member: u16) -> CallId {
        // Frames that came together share a time, and each would try the ids of all before it.
        let (at, clashes) = ((self.last.steady, member), self.tapped.clashes.get());
        let mut ids =
            (if clashes.0 == at { clashes.1 } else { 0 }..).map(|it| (it, CallId::from_bits(self.derive(member, it))));
        let (clash, id) = ids.find(|(_, id)| self.call_index(*id).is_none()).expect("the ids never run out");
        self.tapped.clashes.set((at, clash));
        id
    }

    pub(super) fn derive_key(&self, member: u16) -> Key {
        let salt =
            self.calls.last().map_or(0, |call| call.id.as_str().bytes().fold(0, |sum, it| sum << 8 | u64::from(it)));
        let bits = u128::from(self.derive(member, salt)) << 64 | u128::from(self.derive(member, !salt));
        uuid::Builder::from_custom_bytes(bits.to_be_bytes()).into_uuid().into()
    }

    fn derive(&self, member: u16, salt: u64) -> u64 {
        // SplitMix64's finaliser. It is spelled out since a library's generator may change.
        let mix = |bits: u64| {
            let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ bits >> 31
        };
        [self.last.steady.0 as u64, member.into(), salt]
            .into_iter()
            .fold(self.tapped.seed, |sum, it| mix(sum ^ mix(it)))
    }

    /// Makes a call a candidate for retries, and forgets those that can no longer be retried.
    pub(super) fn nominate(&mut self, number: usize, request: Digest) {
        let (calls, now) = (&self.calls, self.last.steady);
        let is_open = |it: &u32| calls[*it as usize].is_active() || calls[*it as usize].missed_result(now).is_some();
        let is_kept = |it: &u32| *it as usize + GRACE_CALLS > number || is_open(it);
        let equals = self.tapped.candidates.entry(request).or_default();
        // One caller's doubt has to outlast any number of other callers' equal calls.
        let older = &equals[..(equals.len() + 1).saturating_sub(LATEST_CANDIDATES)];
        let closed = older.iter().position(|candidate| !is_open(candidate));
        if let Some(at) = closed.or((equals.len() >= MAX_CANDIDATES).then_some(0)) {
            equals.remove(at);
        }
        equals.push(number as u32);
        if self.tapped.candidates.len() > 4 * self.tapped.weeded.max(GRACE_CALLS) {
            self.tapped.candidates.retain(|_, equals| equals.iter().any(is_kept));
            self.tapped.weeded = self.tapped.candidates.len();
        }
    }

    /// An agent is told of the operator's edit, so its retry may have either arguments.
    pub(super) fn nominate_edited(&mut self, call: CallId) {
        if let Some(number) = self.call_index(call).filter(|number| !self.calls[*number].client_requests().is_empty()) {
            self.nominate(number, self.calls[number].request);
        }
    }

    pub(super) fn visit(&mut self, ClientRequestRecord { call, visit, step }: ClientRequestRecord) {
        if matches!(step, ClientRequestStep::Came { .. }) {
            let Some(number) = self.wake(|it| it.id == call).or_else(|| self.call_index(call)) else { return };
            if self.calls[number].client_requests().is_empty() && self.calls[number].generation == 0 {
                self.nominate(number, self.calls[number].request);
            }
            self.take_over_stopped(number);
        }
        self.tell_id(
            call,
            match step {
                ClientRequestStep::Came { may_pose, waited_ms } => {
                    CallEvent::ClientRequested { can_reuse_result: may_pose, waited: Duration::from_millis(waited_ms) }
                }
                ClientRequestStep::MayHaveLeft => CallEvent::ClientMayHaveLeft,
                ClientRequestStep::Ordered => CallEvent::RunStartedFor { request: visit },
                ClientRequestStep::Left { aborts } => CallEvent::ClientLeft { request: visit, aborts },
                ClientRequestStep::Told(what) => CallEvent::Responded { request: visit, response: what },
                ClientRequestStep::Delivered => CallEvent::Delivered { request: visit },
            },
        );
    }

    pub(super) fn inherit(&mut self, it: Inherit<'_>) {
        let (subject, key, terms) = ((it.peer, it.method, it.name), (it.key, it.key_origin), (it.rules, it.claims));
        let Inherit { call: id, generation, request, history, callers, only_followed, .. } = it;
        let callers = if callers.is_empty() { self.callers_on(subject.0, None) } else { callers };
        self.tapped.dormant.retain(|earlier| earlier.id != id);
        self.tapped.dormant.push(Dormant {
            body: self.body(),
            id,
            generation,
            subject,
            key,
            callers,
            request,
            terms,
            history,
            only_followed,
        });
    }

    pub(super) fn restore(&mut self, it: &Restore) {
        let Some(copy) = self.tapped.dormant.iter().find(|copy| copy.id == it.call) else { return };
        let (generation, now) = (copy.generation, self.last);
        if self.call_index(it.call).is_some_and(|known| self.calls[known].generation > generation) {
            return;
        }
        // The record stands where the call began, and its history has to be taken in from its end.
        let ahead = copy.history.iter().map(HistoryEntry::at).fold(now.wall, Time::max).since(now.wall);
        let parent = it.parent.filter(|parent| *parent != it.call).and_then(|parent| self.call_index(parent));
        self.last = Moment { steady: now.steady + ahead, wall: now.wall + ahead };
        let woken = self.wake(|copy| copy.id == it.call);
        self.last = now;
        let Some(number) = woken else { return };
        let (call, wall) = (&mut self.calls[number], Time(it.opened.as_microsecond()));
        call.opened = Moment { steady: self.last.steady - self.last.wall.since(wall), wall };
        call.gaps = it.gaps.unwrap_or_default();
        (call.generation, call.parent, call.trace) = (generation, parent.and(it.parent), it.trace);
        parent.into_iter().for_each(|parent| self.attach(number, parent));
        // Its history has ended so already. This lets a viewer know of the call.
        self.tell(number, CallEvent::Adopted);
    }

    /// Makes a dormant call one of this session's.
    fn wake(&mut self, is_it: impl Fn(&Dormant) -> bool) -> Option<usize> {
        let at = self.tapped.dormant.iter().position(is_it)?;
        let it = self.tapped.dormant.remove(at);
        // A call can come back to a session that it once left, and then the earlier copy gives way.
        self.tell_id(it.id, CallEvent::Moved);
        let number = self.begin(it.id, it.subject.0, &it.subject.1, &it.subject.2);
        let call = &mut self.calls[number];
        ((call.key, call.key_origin), (call.rules, call.claims)) = (it.key, it.terms);
        (call.arguments, call.request, call.generation) = (it.body, it.request, it.generation.max(1));
        call.callers = it.callers;
        call.inherit(&it.history, Some((it.body, 0)), self.last);
        call.opened = call.attempts.first().map_or(call.opened, |first| first.started);
        self.nominate(number, it.request);
        self.adopt_tasks(number);
        Some(number)
    }
}
