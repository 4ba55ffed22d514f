//! Puts two recorded calls to the retry matcher, as an earlier call and a request.

use std::time::Duration;

use super::OrderedCalls;
use crate::engine::retry::{self, Policy, PriorCall, SessionFacts, Shape};
use crate::engine::{Acceptance, Call, ClientKey, KeyOrigin};
use crate::session::{CallRef, Session};

pub(super) struct Pair<'a> {
    pub earlier_ref: CallRef,
    pub earlier: &'a Call,
    pub later: &'a Call,
    earlier_session: &'a Session,
    later_session: &'a Session,
    /// The shapes of the earlier and the later call. Without them, only equal calls match.
    pub shapes: Option<(&'a Shape, &'a Shape)>,
}

impl<'a> Pair<'a> {
    pub fn new(calls: &'a OrderedCalls<'_>, earlier_ref: CallRef, later_ref: CallRef) -> Pair<'a> {
        let (earlier_session, earlier) = calls.get(earlier_ref);
        let (later_session, later) = calls.get(later_ref);
        Pair { earlier_ref, earlier, later, earlier_session, later_session, shapes: None }
    }

    /// Asks about the earlier call as it stood when the later one began.
    pub fn ask<T>(&self, question: impl FnOnce(&retry::Request<'_>, &PriorCall) -> T) -> T {
        let Pair { earlier, later, earlier_session, later_session, .. } = *self;
        let gap = self.gap();
        let then = earlier.opened.steady + gap;
        let was_live = earlier_session.is_live || then < earlier_session.state.last_moment().steady;
        let mut prior = summary_of(earlier_session, &earlier.as_of(then), was_live);
        prior.shape = self.shapes.map(|(earlier, _)| earlier.clone());
        let request = retry::Request {
            fingerprints: &[later.request],
            shape: self.shapes.map(|(_, later)| later),
            key: client_key_of(later),
            round: None,
            caller: later.callers.latest(),
            acceptance: Acceptance::Accepted,
            session: later_session.id(),
            arrived: earlier.opened.wall + gap,
            is_wait_over: false,
            policy: policy_of(later),
        };
        question(&request, &prior)
    }

    /// Whether a stated `client_timeout` had run out on the earlier call when the later one began.
    pub fn has_client_timed_out(&self) -> bool {
        retry::has_client_timed_out(self.earlier, self.earlier.opened.steady + self.gap())
    }

    fn gap(&self) -> Duration {
        let Pair { earlier, later, earlier_session, later_session, .. } = *self;
        // The wall clock may jump, so it is used only where two sessions have no other clock in common.
        if std::ptr::eq(earlier_session, later_session) {
            later.opened.steady.since(earlier.opened.steady)
        } else {
            later.opened.wall.since(earlier.opened.wall)
        }
    }
}

/// The key that a call's client chose, which a guard records apart from the key that it sends.
fn client_key_of(call: &Call) -> Option<ClientKey> {
    let observed = call.key.as_ref().filter(|_| call.key_origin == KeyOrigin::Agents).map(ClientKey::from);
    observed.or(call.client_requests().first().and_then(|request| request.key))
}

pub(super) fn policy_of(call: &Call) -> Policy<'_> {
    Policy::new(call.kind(), &call.target.name, &call.rules, call.claims)
}

/// A call for the matcher, with its times counted from its own start and without a shape.
pub(super) fn summary_of(session: &Session, call: &Call, is_live: bool) -> PriorCall {
    let is_tap = session.state.is_tap;
    PriorCall::of(
        call,
        &SessionFacts { id: session.id(), is_tap, is_live, has_client_hung_up: false, clock: call.opened },
    )
}
