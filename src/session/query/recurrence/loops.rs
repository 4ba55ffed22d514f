//! Finds where an agent makes the same call and gets the same answer, many times in a row.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::pair::summary_of;
use super::{OrderedCalls, has_fingerprint};
use crate::engine::retry::{Origin, RECENT};
use crate::engine::{Call, CallIndex, CallKind, Digest, Time};
use crate::session::{CallRef, Session};
use crate::util::json::digest_of;

/// The call that makes a row this long is flagged, and so is each one after it.
pub(super) const LOOP_LENGTH: usize = 10;
/// How many of the timeline's calls are searched for the one that came before a tap's first.
const MAX_SEARCHED: usize = 256;
const MAX_CACHED_DIGESTS: usize = 1_024;

#[derive(Default)]
pub(super) struct Loops {
    /// The calls that end a row of equal requests, of which some are still to be answered.
    waiting: Vec<CallRef>,
    digests: HashMap<CallRef, Option<Digest>>,
}

/// Whether a call can be part of a row, or end one. Handshakes, lookups and an LLM's turns do neither.
pub(super) fn is_in_rows(call: &Call) -> bool {
    call.is_evicted() || (call.is_own_work() && call.kind() != CallKind::Turn)
}

/// Whether two calls can be equal, as far as that shows without reading their arguments.
pub(super) fn may_be_equal(one: &Call, other: &Call) -> bool {
    one.request == other.request && one.target == other.target && !one.gaps.arguments
}

/// Each of a session's calls, with the earliest time at which another session can have a part in its row.
pub fn loop_horizons(session: &Session) -> impl Iterator<Item = (&Call, Time)> {
    let in_rows = || session.calls().iter().filter(|call| is_in_rows(call));
    let first = in_rows().next().filter(|_| session.state.is_tap);
    let is_equal = move |call: &&Call| first.is_some_and(|first| may_be_equal(first, call));
    let leading: Vec<_> = in_rows().take(LOOP_LENGTH).take_while(is_equal).map(|call| call.id).collect();
    session.calls().iter().map(move |call| match first {
        Some(first) if leading.contains(&call.id) => (call, first.opened.wall - RECENT * LOOP_LENGTH as u32),
        _ => (call, call.opened.wall),
    })
}

impl Loops {
    /// Reads answers only once there are enough equal requests in a row.
    pub fn examine(&mut self, calls: &mut OrderedCalls<'_>, last: CallRef) {
        let (session, call) = calls.get(last);
        if !is_in_rows(call) {
            return;
        }
        let is_equal = |other: &CallRef| calls.get(*other).1.is_present() && may_be_equal(call, calls.get(*other).1);
        let row: SmallVec<[CallRef; LOOP_LENGTH]> =
            std::iter::successors(Some(last), |later| previous(calls, *later).filter(is_equal))
                .take(LOOP_LENGTH)
                .collect();
        if row.len() < LOOP_LENGTH {
            return;
        }
        if row.iter().any(|member| calls.get(*member).1.is_active()) {
            self.waiting.push(last);
            return;
        }
        if summary_of(session, call, session.is_live).origin == Origin::Operator {
            return;
        }
        if self.digests.len() > MAX_CACHED_DIGESTS {
            self.digests.clear();
        }
        let mut digest = |member: CallRef| {
            let (session, call) = calls.get(member);
            *self.digests.entry(member).or_insert_with(|| digest_of_exchange(session, call))
        };
        let own = digest(last);
        if own.is_some() && row.into_iter().all(|member| digest(member) == own) {
            calls.recurrence_mut(last).is_in_loop = true;
        }
    }

    pub fn examine_waiting(&mut self, calls: &mut OrderedCalls<'_>) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_unstable();
        waiting.dedup();
        for last in waiting {
            self.examine(calls, last);
        }
    }
}

/// The call before this one in its session, or else in an earlier tap, since some clients start one for each call.
fn previous(calls: &OrderedCalls<'_>, later: CallRef) -> Option<CallRef> {
    let (session, call) = calls.get(later);
    if let Some(index) = CallIndex::range(0..later.call.position()).rfind(|index| is_in_rows(&session.calls()[*index]))
    {
        return Some(CallRef { call: index, ..later });
    }
    if !session.state.is_tap {
        return None;
    }
    let is_to_same_peer = |other: &CallRef| {
        let (session, other) = calls.get(*other);
        session.state.is_tap && other.target.identity == call.target.identity && is_in_rows(other)
    };
    let earlier = &calls.order[..calls.first_position_at(call.opened.wall)];
    let found = earlier.iter().rev().take(MAX_SEARCHED).copied().find(is_to_same_peer)?;
    (call.opened.wall.since(calls.get(found).1.opened.wall) < RECENT).then_some(found)
}

/// A hash of a call's answer, and of its arguments where no fingerprint stands for those.
fn digest_of_exchange(session: &Session, call: &Call) -> Option<Digest> {
    let answer = session.payloads().answer(call).ok()??;
    let arguments = if has_fingerprint(call) { None } else { Some(session.payloads().arguments(call).ok()?.0) };
    Some(digest_of(&(arguments, answer.json())))
}
