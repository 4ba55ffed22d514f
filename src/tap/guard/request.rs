//! One of the client's requests that the guard takes through the engine, in any protocol.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::Guard;
use super::refusal::Refusal;
use crate::config::ToolRules;
use crate::engine::retry::{self, Policy};
use crate::engine::{
    Acceptance, Call, CallIndex, CallKind, Caller, Claims, ClientKey, Digest, Key, Relation, Round, Time,
};
use crate::protocol::{a2a, mcp};
use crate::runtime::{CallSpec, Connection, Error};
use crate::tap::pending::PendingRequest;
use crate::tap::session::TapSession;

pub struct GuardedRequest<'a> {
    pub text: &'a str,
    pub pending: &'a Rc<PendingRequest>,
    pub connection: &'a Rc<Connection>,
    /// The name of its tool, and what the peer claims of that.
    pub tool: &'a str,
    pub claims: Claims,
    pub arguments: Value,
    pub fingerprint: Digest,
    /// Each fingerprint that an equal request can have been recorded with, its own first.
    pub fingerprints: Vec<Digest>,
    /// The client's own key.
    pub key: Option<Key>,
    pub rules: ToolRules,
    /// The client's own budget.
    pub budget: Option<Duration>,
    pub kind: RequestKind,
    /// The input that it brings, if its tool has asked for some.
    pub round: Option<Round>,
    /// Builds the spec of its call under some rules.
    pub spec: &'a dyn Fn(ToolRules) -> CallSpec,
    /// The request's result has been paused at a breakpoint.
    pub was_reviewed: Cell<bool>,
    /// What it gets if the matcher lets it pass, after its client's user was asked and did not want it sent.
    pub instead_of_passing: Cell<Option<Refusal>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    /// A read that needs approval.
    Read,
    Write,
    Send {
        returns_immediately: bool,
    },
}

impl GuardedRequest<'_> {
    /// The rules for it, with what is left of the client's budget if that is the tighter one.
    pub fn rules(&self) -> ToolRules {
        let mut rules = self.rules.clone();
        let left = self.budget.map(|budget| budget.saturating_sub(self.pending.received_at.elapsed()));
        rules.rules.passes_errors = true;
        rules.rules.is_callers_budget = left.is_some();
        rules.rules.budget = rules.rules.budget.into_iter().chain(left).min();
        rules
    }

    /// Whether it has waited for as long as its client, its budget or its timeout allows.
    pub fn is_overdue(&self) -> bool {
        let limits = [Some(self.rules.rules.wait_limit()), self.budget];
        limits.into_iter().flatten().any(|limit| self.pending.received_at.elapsed() >= limit)
    }

    /// Whether its client has disconnected. A script that has only closed its input still wants it sent.
    pub fn is_abandoned_by_hang_up(&self, guard: &Guard) -> bool {
        guard.is_hung_up.get() && !self.pending.is_piped.get()
    }

    pub fn call_kind(&self) -> CallKind {
        match self.kind {
            RequestKind::Send { .. } => CallKind::Send,
            RequestKind::Read | RequestKind::Write => CallKind::Tool,
        }
    }

    /// The fingerprint that its challenge is kept under.
    pub fn challenge_fingerprint(&self) -> Digest {
        self.pending.bare_fingerprint.get().unwrap_or(self.fingerprint)
    }

    /// The fingerprints of the request without its plumbing, if it has any.
    pub fn bare_fingerprints(&self, tap_session: &TapSession) -> Option<Vec<Digest>> {
        let (kind, key_arg) = (self.call_kind(), self.rules.key_arg.as_deref());
        let bare = tap_session.recorder.session().without_plumbing(kind, &self.arguments, key_arg)?;
        let method = if kind == CallKind::Send { a2a::SEND } else { mcp::CALL_TOOL };
        Some(tap_session.fingerprints(method, self.tool, &bare, key_arg))
    }

    /// When it reached the guard, on the wall clock.
    pub fn arrived(&self, tap_session: &TapSession) -> Time {
        tap_session.recorder.now().wall - self.pending.received_at.elapsed()
    }

    /// The request as the matcher compares it with equal calls.
    pub fn for_matcher<'m>(
        &'m self,
        tap_session: &TapSession,
        session_id: &'m str,
        caller: &'m Caller,
    ) -> retry::Request<'m> {
        retry::Request {
            fingerprints: &self.fingerprints,
            shape: None,
            key: self.key.as_ref().map(ClientKey::from),
            round: None,
            caller: Some(caller),
            acceptance: Acceptance::Unproven,
            session: session_id,
            arrived: self.arrived(tap_session),
            is_wait_over: false,
            policy: Policy::new(self.call_kind(), self.tool, &self.rules.rules, self.claims),
        }
    }

    /// Whether it brings input for a call that the operator has cancelled.
    pub fn is_given_up(&self, tap_session: &TapSession, caller: &Caller) -> bool {
        let session = tap_session.recorder.session();
        let now = tap_session.recorder.now().steady;
        let may_be_own = |call: &Call| call.callers.relation(caller, Acceptance::Accepted) != Relation::Different;
        let is_repeat = |round: &Round| {
            let mut equal = session.state.retry_candidates(self.fingerprint);
            equal
                .any(|call| call.missed_result(now).is_some() && call.rounds().has_received(*round) && may_be_own(call))
        };
        let continued = self
            .round
            .filter(|round| !is_repeat(round))
            .and_then(|round| session.state.continued_by(self.fingerprint, round, may_be_own));
        continued.is_some_and(|call_index| session.calls()[call_index].rounds().is_given_up())
    }

    /// Whether the operator has given its call other arguments.
    pub fn was_edited(&self, call: &Call) -> bool {
        !self.fingerprints.contains(&call.request)
    }

    /// A retry brings back the arguments that its call's recording may not have kept.
    pub fn restore_arguments(&self, tap_session: &TapSession, call: CallIndex) -> Result<(), Error> {
        let recorder = &tap_session.recorder;
        let call = recorder.call(call);
        let is_equal = !self.was_edited(&call);
        Ok(crate::runtime::restore_arguments(
            &recorder.store.home,
            &recorder.session(),
            &call,
            &self.arguments,
            is_equal,
        )?)
    }

    pub fn spec(&self) -> CallSpec {
        (self.spec)(self.rules())
    }
}
