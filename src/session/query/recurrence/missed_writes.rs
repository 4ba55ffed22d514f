//! The writes whose outcome a client may have missed, indexed by their values.
//!
//! Similarity is no equivalence, so no hash finds every similar write. A request is compared with a bounded number of
//! them: those that share its rarest values, and the latest ones.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::pair::{Pair, policy_of, summary_of};
use super::{OrderedCalls, Resend, has_fingerprint, similarity_ends};
use crate::engine::retry::{Origin, Shape, ToolClass, is_slow_write};
use crate::engine::{Call, CallKind, CommandClass, Digest, Time};
use crate::session::query::prior_call::{request_shape_of, shape_of};
use crate::session::{CallRef, Session};

/// How many of a tool's latest missed writes a request is compared with, whatever their values.
const MAX_LATEST: usize = 16;
/// How many missed writes that share a value with it a request is compared with.
const MAX_SHARING: usize = 48;

/// Calls in the order in which they began.
type Chronological = BTreeSet<(Time, CallRef)>;

#[derive(Default)]
pub(super) struct MissedWrites {
    writes: HashMap<CallRef, MissedWrite>,
    /// By the peer's identity, and then by the tool's name.
    tools: HashMap<Digest, HashMap<Box<str>, ToolIndex>>,
    /// Those that are calls of a tool, and that a shell command may therefore repeat by another route.
    tool_calls: Chronological,
}

struct MissedWrite {
    shape: Option<Shape>,
    /// When a similar write stops counting as its resend.
    until: Time,
}

#[derive(Default)]
struct ToolIndex {
    all: Chronological,
    by_value: HashMap<u64, Chronological>,
    /// The latest `until` of them all.
    until: Time,
}

/// Whether a call is an agent's write whose outcome that agent may have missed, at some time.
///
/// The operator is shown every outcome that there is. Where a trace lacks an answer, its client may well have had one.
pub fn is_missed_write(session: &Session, call: &Call) -> bool {
    (call.shows_signs_of_a_miss() || is_slow_write(call))
        && call.is_write()
        && has_fingerprint(call)
        && !call.gaps.answer
        && summary_of(session, call, session.is_live).origin != Origin::Operator
        && matches!(policy_of(call).class, ToolClass::Undeclared | ToolClass::KnownWrite)
}

impl MissedWrites {
    pub fn contains(&self, call_ref: CallRef) -> bool {
        self.writes.contains_key(&call_ref)
    }

    /// Takes in a call that is new or has changed. Returns whether it is a missed write.
    pub fn update(&mut self, call_ref: CallRef, session: &Session, call: &Call) -> bool {
        if !is_missed_write(session, call) {
            return self.contains(call_ref);
        }
        let tool = self.tools.entry(call.target.identity).or_default().entry(call.target.name.clone()).or_default();
        let write = self.writes.entry(call_ref).or_insert_with(|| {
            let shape = shape_of(session, call);
            tool.all.insert((call.opened.wall, call_ref));
            if call.rules.class.is_none() && call.kind() == CallKind::Tool {
                self.tool_calls.insert((call.opened.wall, call_ref));
            }
            for value in shape.iter().flat_map(Shape::values) {
                tool.by_value.entry(value).or_default().insert((call.opened.wall, call_ref));
            }
            MissedWrite { shape, until: Time::default() }
        });
        write.until = similarity_ends(session, call);
        tool.until = tool.until.max(write.until);
        true
    }

    /// The missed write that a call rewords. The call's arguments are read only if its tool has a recent one.
    pub fn resent_by(&self, calls: &OrderedCalls<'_>, later_ref: CallRef) -> Option<Resend> {
        let (session, later) = calls.get(later_ref);
        let place = (later.opened.wall, later_ref);
        let tool = self.tools.get(&later.target.identity).and_then(|tools| tools.get(&*later.target.name));
        let tool = tool.filter(|tool| tool.until > later.opened.wall);
        let other_route = (later.rules.class == Some(CommandClass::RemoteWrite)).then_some(&self.tool_calls);
        let is_recent = |(_, earlier): &&(Time, CallRef)| self.writes[earlier].until > later.opened.wall;
        let latest = tool.map(|tool| &tool.all).into_iter().chain(other_route);
        let mut candidates: Chronological =
            latest.flat_map(|writes| writes.range(..place).rev().take(MAX_LATEST)).filter(is_recent).copied().collect();
        if candidates.is_empty() {
            return None;
        }

        let shape = request_shape_of(session, later)?;
        let mut sharing: Vec<&Chronological> = shape.values().filter_map(|value| tool?.by_value.get(&value)).collect();
        sharing.sort_by_key(|writes| writes.len());
        let sharing = sharing.into_iter().flat_map(|writes| writes.range(..place).rev());
        candidates.extend(sharing.take(MAX_SHARING).filter(is_recent));

        let resends = candidates.into_iter().rev().filter_map(|(_, earlier_ref)| {
            let earlier_shape = self.writes[&earlier_ref].shape.as_ref()?;
            // Most candidates are about something else, which their shapes alone show.
            shape.likeness(earlier_shape, later.rules.identity.as_ref())?;
            let mut pair = Pair::new(calls, earlier_ref, later_ref);
            pair.shapes = Some((earlier_shape, &shape));
            // Of several equal calls, only the first after the miss resends it.
            if pair.earlier.is_present() && pair.earlier.request != later.request { Resend::of(&pair) } else { None }
        });
        let mut latest: Option<Resend> = None;
        for resend in resends {
            if resend.holds(calls) {
                return Some(resend);
            }
            if latest.is_none_or(|latest| !latest.is_linked(calls.sessions) && resend.is_linked(calls.sessions)) {
                latest = Some(resend);
            }
        }
        latest
    }
}
