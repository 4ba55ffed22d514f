//! The links between a call and the requests that may have been its retries.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use serde::Serialize;

use super::OrderedCalls;
use super::pair::Pair;
use crate::engine::retry::{self, AfterMiss, Likeness, MissedResult};
use crate::engine::{Call, CallId, Contract, ContractSource, Intervention, Time};
use crate::session::state::RefusedRequest;
use crate::session::{CallRef, Session};

/// What a call's story says of another request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    /// The call was sent after the other call's outcome was missed, or may have been.
    Follows,
    /// The other call was sent after this call's outcome was missed, or may have been.
    FollowedBy,
    /// A guard challenged the other request, or blocked it, because of this call.
    Challenged,
    Blocked,
}

#[derive(Clone, Copy, Debug)]
pub enum LinkedRequest {
    Call(CallRef),
    /// A request in the session at this index, which belongs to no call.
    Refused(u32, RefusedRequest),
}

impl LinkedRequest {
    /// The index of the session that holds the request.
    pub fn session(self) -> u32 {
        match self {
            LinkedRequest::Call(CallRef { session, .. }) | LinkedRequest::Refused(session, _) => session,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub kind: LinkKind,
    pub likeness: Likeness,
    pub other: LinkedRequest,
    /// When the other request came, on the wall clock.
    pub at: Time,
}

/// How a write follows an earlier one whose outcome was missed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Resend {
    earlier: CallRef,
    after: AfterMiss,
}

impl Resend {
    pub fn of(pair: &Pair<'_>) -> Option<Resend> {
        let Pair { earlier, later, .. } = *pair;
        let is_deduplicated = later.contract() == (Contract::AtMostOnce, ContractSource::Declared)
            && later.rules.is_keyed(later.claims)
            && later.sent_key().is_some_and(|key| earlier.sent_key() == Some(key));
        if is_deduplicated {
            return None;
        }
        let mut after = pair.ask(retry::after_miss)?;
        if after.missed == MissedResult::Possibly && pair.has_client_timed_out() {
            after.missed = MissedResult::Certainly;
        }
        Some(Resend { earlier: pair.earlier_ref, after })
    }

    /// Whether the earlier call may have run, by what is known at the moment that is shown. The calls are then linked.
    pub fn is_linked(self, sessions: &[Session]) -> bool {
        self.earlier_in(sessions).runs().max > 0
    }

    /// Whether the miss is more than a guess, so that the later call is a `maybe_duplicate`.
    ///
    /// A call that was only open at the time counts once it is plain that its answer never came.
    pub fn holds(self, calls: &OrderedCalls<'_>) -> bool {
        self.is_linked(calls.sessions)
            && (self.after.missed == MissedResult::Certainly || self.earlier_in(calls.sessions).ended_in_silence())
    }

    fn earlier_in(self, sessions: &[Session]) -> &Call {
        &sessions[self.earlier.session as usize].calls()[self.earlier.call]
    }
}

#[derive(Default)]
pub(in crate::session) struct Links {
    /// By the later call.
    resends: HashMap<CallRef, Resend>,
    /// The later calls of `resends`, by the earlier call.
    followers: HashMap<CallRef, BTreeSet<CallRef>>,
    /// The later calls whose resend may hold at one moment and not at another.
    conditional: HashSet<CallRef>,
    /// The refused requests about each call, as indices of a session and of its refusals.
    refusals: HashMap<CallId, Vec<(u32, usize)>>,
    /// How many of each session's refusals are in `refusals`, and how many of those the lists know of.
    refusal_counts: Vec<(usize, usize)>,
}

impl Links {
    pub(super) fn set(&mut self, calls: &mut OrderedCalls<'_>, later: CallRef, resend: Option<Resend>) {
        let before = match resend {
            Some(resend) => self.resends.insert(later, resend),
            None => self.resends.remove(&later),
        };
        if before == resend {
            return;
        }
        if let Some(followers) = before.and_then(|before| self.followers.get_mut(&before.earlier)) {
            followers.remove(&later);
        }
        if let Some(resend) = resend {
            self.followers.entry(resend.earlier).or_default().insert(later);
            if resend.after.missed == MissedResult::Possibly || !resend.holds(calls) {
                self.conditional.insert(later);
            }
        }
        self.flag(calls, later);
    }

    pub(super) fn has_resend(&self, later: CallRef) -> bool {
        self.resends.contains_key(&later)
    }

    /// A missed write may turn out not to have run, which clears the writes that followed it.
    pub(super) fn earlier_call_changed(&mut self, call_ref: CallRef, call: &Call) {
        if call.runs().max == 0 {
            self.conditional.extend(self.followers.get(&call_ref).into_iter().flatten());
        }
    }

    /// Brings the flags and the counts of refusals in line with the moment that is shown.
    pub fn refresh(&mut self, calls: &mut OrderedCalls<'_>) {
        if calls.sessions.iter().any(|session| session.state.calls.first_changed.is_some()) {
            for later in &self.conditional {
                self.flag(calls, *later);
            }
        }
        self.refusal_counts.resize(calls.sessions.len(), (0, 0));
        let mut changed = HashSet::new();
        for ((index, session), (added, known)) in (0..).zip(calls.sessions.iter()).zip(&mut self.refusal_counts) {
            let all = session.state.refused_requests();
            for (position, request) in all.iter().enumerate().skip(*added) {
                self.refusals.entry(request.refusal.about).or_default().push((index, position));
            }
            *added = all.len();
            let now_known = known_refusals(session);
            let before = std::mem::replace(known, now_known);
            changed
                .extend(all[before.min(now_known)..before.max(now_known)].iter().map(|request| request.refusal.about));
        }
        for session in calls.sessions.iter_mut() {
            let first = changed.iter().filter_map(|id| session.state.call_index(*id)).min();
            if let Some(call) = first {
                session.state.calls.mark_changed(call);
            }
        }
    }

    fn flag(&self, calls: &mut OrderedCalls<'_>, later: CallRef) {
        let holds = self.resends.get(&later).is_some_and(|resend| resend.holds(calls));
        if calls.get(later).1.recurrence.follows_miss == holds {
            return;
        }
        calls.recurrence_mut(later).follows_miss = holds;
        if holds {
            calls.sessions[later.session as usize].state.mark_flagged(later.call);
        }
    }

    /// A call's links at the moment that is shown: the call that it follows, its followers, and the refused requests.
    pub fn of<'a>(&'a self, sessions: &'a [Session], call_ref: CallRef) -> impl Iterator<Item = Link> + 'a {
        let get = move |call_ref: CallRef| &sessions[call_ref.session as usize].calls()[call_ref.call];
        let shown = move |later: CallRef| {
            let is_known = sessions[later.session as usize].state.is_known(later.call) && get(later).is_present();
            self.resends
                .get(&later)
                .filter(|resend| is_known && get(later).runs().max > 0 && resend.is_linked(sessions))
        };
        let link = move |kind: LinkKind, resend: &Resend, other: CallRef| Link {
            kind,
            likeness: resend.after.likeness,
            other: LinkedRequest::Call(other),
            at: get(other).opened.wall,
        };
        let follows = shown(call_ref).map(|resend| link(LinkKind::Follows, resend, resend.earlier));
        let followers = self.followers.get(&call_ref).into_iter().flatten();
        let followers = followers.filter_map(move |later| Some(link(LinkKind::FollowedBy, shown(*later)?, *later)));
        let refusals = self.refusals.get(&get(call_ref).id).into_iter().flatten();
        let refusals =
            refusals.filter(move |(session, position)| *position < known_refusals(&sessions[*session as usize]));
        follows.into_iter().chain(followers).chain(refusals.map(move |(session, position)| {
            let request = sessions[*session as usize].state.refused_requests()[*position];
            let is_blocked = request.refusal.action == Intervention::Blocked;
            Link {
                kind: if is_blocked { LinkKind::Blocked } else { LinkKind::Challenged },
                likeness: request.refusal.likeness,
                other: LinkedRequest::Refused(*session, request),
                at: request.at.wall,
            }
        }))
    }

    /// How many requests were refused because of a call, by the moment that is shown.
    pub fn count_refused(&self, sessions: &[Session], call: CallId) -> usize {
        let refusals = self.refusals.get(&call).into_iter().flatten();
        refusals.filter(|(session, position)| *position < known_refusals(&sessions[*session as usize])).count()
    }
}

fn known_refusals(session: &Session) -> usize {
    session.state.refused_requests().partition_point(|request| (request.frame.0 as usize) < session.rows().count())
}
