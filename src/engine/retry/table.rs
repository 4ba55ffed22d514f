//! The rules for one request against one earlier call. The first row that fits decides.

use super::{
    History, Likeness, Match, MissedResult, Origin, PriorCall, RECENT, Reason, Request, Response, Status, Step,
    ToolClass,
};
use crate::engine::call::client_request::{OnDoubt, RetryTerms};
use crate::engine::{CallKind, Relation, Repeats};

/// A request, and an earlier call that it equals or resembles.
#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    request: &'a Request<'a>,
    history: &'a History<'a>,
    position: usize,
    earlier: &'a PriorCall,
    status: Status,
    likeness: Likeness,
    relation: Relation,
    missed: Option<MissedResult>,
    /// Whether the request may become part of the earlier call.
    may_join: bool,
}

impl<'a> Comparison<'a> {
    /// Returns `None` if the call at this position has nothing to do with the request.
    pub fn new(request: &'a Request<'a>, history: &'a History<'a>, position: usize) -> Option<Comparison<'a>> {
        let earlier = &history.calls[position];
        Some(Comparison {
            request,
            history,
            position,
            earlier,
            status: earlier.status,
            likeness: likeness(request, earlier)?,
            relation: relation(request, earlier),
            missed: earlier.missed(request.session, request.arrived),
            may_join: true,
        })
    }

    /// The same comparison, for a request that is kept apart from the earlier call even if it is a retry of that.
    pub fn apart(self) -> Comparison<'a> {
        Comparison { may_join: false, ..self }
    }

    pub fn judge(self) -> Match {
        let (response, reason) = self.first_fitting_row();
        let is_waited_out = self.request.is_wait_over || self.has_block_lapsed();
        if self.status == Status::Open && is_waited_out && response != Response::Pass && reason != Reason::SameKey {
            return Comparison { status: Status::InDoubt, ..self }.judge();
        }
        let is_elsewhere = self.earlier.is_in_flight_elsewhere(self.request.session);
        let may_join = |terms: &RetryTerms| self.may_join && (terms.waits_for_answer() || !is_elsewhere);
        let retry = self.is_retry(reason).then(|| self.retry_terms(reason)).filter(may_join);
        // A retry is verified, and waits, as part of the call that it belongs to.
        let first = if response == Response::Pass || retry.is_some() { None } else { self.first_step() };
        Match {
            position: self.position,
            likeness: self.likeness,
            relation: self.relation,
            response,
            reason,
            first,
            retry,
        }
    }

    fn first_fitting_row(&self) -> (Response, Reason) {
        let is_equal = self.likeness == Likeness::Equal;
        let is_same_caller = self.relation == Relation::Same;
        let is_in_doubt = self.status == Status::InDoubt;
        let succeeded_or_is_open = matches!(self.status, Status::Succeeded | Status::Open);

        // Row 1: the request cannot double the earlier call.
        if self.relation == Relation::Different {
            return (Response::Pass, Reason::OtherCaller);
        }
        if self.request.policy.class == ToolClass::Harmless {
            return (Response::Pass, Reason::Harmless);
        }
        if self.status == Status::NotRun {
            return (Response::Pass, Reason::NotRun);
        }
        // Row 2: the client's own key says that this is the same call.
        if succeeded_or_is_open && self.has_same_key() {
            return (if is_same_caller { Response::HandOver } else { Response::Challenge }, Reason::SameKey);
        }
        // Row 3: an error may have come after the effect. `first_step` verifies this, and any doubt below.
        if self.may_hide_effect() {
            return (Response::Challenge, Reason::Failed);
        }
        // Row 4: the request would repeat a write that may have run.
        if is_in_doubt && self.likeness != Likeness::Similar && (is_same_caller || self.may_be_forged_caller()) {
            return (self.response_to_doubt(), Reason::InDoubt);
        }
        if self.status == Status::Open && is_equal && self.missed.is_some() && self.may_be_forged_caller() {
            return (self.response_to_doubt(), Reason::InDoubt);
        }
        // Row 5: the request is certainly a retry.
        if !is_in_doubt && self.is_certain_retry() {
            return (Response::HandOver, Reason::Missed(MissedResult::Certainly));
        }
        // Row 6: the request may be a retry.
        if is_in_doubt {
            return (Response::Challenge, Reason::InDoubt);
        }
        if let Some(missed) = self.missed
            && (missed == MissedResult::Certainly || self.counts_if_possibly_missed())
        {
            return (Response::Challenge, Reason::Missed(missed));
        }
        // Row 7: the user wants repeats of this tool confirmed.
        if succeeded_or_is_open && is_equal && self.is_recent() && self.request.policy.repeats == Repeats::Confirm {
            return (Response::Challenge, Reason::UnconfirmedRepeat);
        }
        // Row 8: anything else.
        (Response::Pass, Reason::Seen)
    }

    /// Whether the request belongs to the earlier call, and is not a call of its own.
    fn is_retry(&self, reason: Reason) -> bool {
        let is_retried = match reason {
            Reason::SameKey | Reason::InDoubt | Reason::Missed(_) => true,
            // The request is sent, as the call's next attempt and so with the same key.
            Reason::NotRun => self.missed.is_some(),
            Reason::Harmless => {
                self.status == Status::InDoubt || (self.status == Status::NotRun && self.missed.is_some())
            }
            Reason::OtherCaller | Reason::Failed | Reason::UnconfirmedRepeat | Reason::Confirmed | Reason::Seen => {
                false
            }
        };
        is_retried && self.likeness == Likeness::Equal && self.relation == Relation::Same && self.is_within_reach()
    }

    fn retry_terms(&self, reason: Reason) -> RetryTerms {
        let on_doubt = if self.response_to_doubt() == Response::Block { OnDoubt::Block } else { OnDoubt::Challenge };
        // A challenge that came after another wait for an overdue answer would be too late to clear anything.
        let is_challenged_at_once =
            on_doubt == OnDoubt::Challenge && self.status == Status::InDoubt && self.earlier.is_in_flight;
        RetryTerms {
            can_reuse_result: reason == Reason::SameKey || (self.is_certain_retry() && !is_challenged_at_once),
            has_same_key: self.has_same_key(),
            on_doubt,
        }
    }

    fn first_step(&self) -> Option<Step> {
        let Comparison { request, history, earlier, .. } = *self;
        if self.relation != Relation::Same {
            let may_be_same = request.caller.is_some_and(|caller| earlier.callers.needs_acceptance(caller));
            return (may_be_same && !history.is_caller_probed).then_some(Step::ProveCaller);
        }
        match self.status {
            Status::Open => Some(Step::Wait),
            Status::InDoubt | Status::Failed
                if request.policy.can_verify && !history.verified.contains(&earlier.id) =>
            {
                Some(Step::Verify)
            }
            _ => None,
        }
    }

    fn response_to_doubt(&self) -> Response {
        let may_be_no_write = matches!(self.request.policy.class, ToolClass::PresumedRead | ToolClass::Unclassified)
            || self.earlier.may_not_have_started;
        if may_be_no_write || self.has_block_lapsed() { Response::Challenge } else { Response::Block }
    }

    fn has_block_lapsed(&self) -> bool {
        has_block_lapsed(self.request, self.earlier)
    }

    fn has_same_key(&self) -> bool {
        self.likeness == Likeness::Equal && self.request.key.is_some_and(|key| self.earlier.client_keys.contains(&key))
    }

    /// After a write A, another write B and then A again, the second A may well be meant.
    fn is_certain_retry(&self) -> bool {
        let earlier = self.earlier;
        self.request.policy.can_hand_over
            && self.missed == Some(MissedResult::Certainly)
            && self.likeness == Likeness::Equal
            && self.relation == Relation::Same
            && self.is_within_reach()
            && earlier.is_one_intent
            && self.request.arrived.since(earlier.last_requested) < RECENT
            && self.history.last_other_write.is_none_or(|at| at <= earlier.opened)
    }

    /// Whether the earlier call failed in a way that its verify rule has not cleared.
    fn may_hide_effect(&self) -> bool {
        let earlier = self.earlier;
        // A lookup would take a later equal call's effect for this one's. But a recent failure may still be retried,
        // unless its own caller has gone on since it ended.
        let supersedes = |later: &PriorCall| {
            let has_caller_gone_on = later.opened > earlier.last_active
                && relation(self.request, later) == Relation::Same
                && likeness(self.request, later).is_some();
            later.status != Status::NotRun
                && later.is_equal_to(&earlier.fingerprints)
                && (has_caller_gone_on || (later.opened > earlier.opened && !self.is_recent()))
        };
        matches!(self.status, Status::Failed | Status::FailedUnverifiably)
            && self.request.policy.can_verify
            && earlier.had_verify_rule
            && self.is_within_reach()
            && !self.history.calls.iter().any(supersedes)
    }

    /// Any two messages are similar, and a client that gives up on a send closes its connection.
    fn counts_if_possibly_missed(&self) -> bool {
        let policy = self.request.policy;
        policy.class != ToolClass::PresumedRead && (policy.kind != CallKind::Send || self.likeness == Likeness::Equal)
    }

    /// A caller that shares a credential, a subject or a session with the earlier call's must not get past its doubt.
    fn may_be_forged_caller(&self) -> bool {
        self.relation == Relation::Unknown
            && self.request.caller.is_some_and(|caller| self.earlier.callers.overlaps(caller))
    }

    /// Only a client's call is taken over from another session. Any other may hold a key that its session answers for.
    fn is_within_reach(&self) -> bool {
        self.earlier.origin == Origin::Client || *self.earlier.session == *self.request.session
    }

    fn is_recent(&self) -> bool {
        is_recent(self.request, self.earlier)
    }
}

fn relation(request: &Request<'_>, earlier: &PriorCall) -> Relation {
    request.caller.map_or(Relation::Same, |caller| earlier.callers.relation(caller, request.acceptance))
}

fn likeness(request: &Request<'_>, earlier: &PriorCall) -> Option<Likeness> {
    if request.round.is_some_and(|round| !earlier.round.is_some_and(|had| had.matches(round))) {
        return None;
    }
    // A client makes up a key for each message. Otherwise another key means another call, unless an LLM has made it
    // up for its retry, so the two requests are only similar.
    let has_other_key = request.policy.kind != CallKind::Send
        && request.key.is_some_and(|key| earlier.is_keyed_by_client && !earlier.client_keys.contains(&key));
    let has_equal_arguments = earlier.is_equal_to(request.fingerprints);
    if has_equal_arguments && !has_other_key && request.policy.class != ToolClass::Unclassified {
        return Some(Likeness::Equal);
    }
    if !is_recent(request, earlier) {
        return None;
    }
    if has_equal_arguments && !has_other_key {
        return Some(Likeness::Equal);
    }
    if has_equal_arguments {
        let has_identity = request.policy.identity.is_some_and(|identity| identity.is_declared);
        return Some(if has_identity { Likeness::SameIdentity } else { Likeness::Similar });
    }
    request.shape?.likeness(earlier.shape.as_ref()?, request.policy.identity)
}

pub(super) fn is_recent(request: &Request<'_>, earlier: &PriorCall) -> bool {
    earlier.status == Status::Open || request.arrived.since(earlier.last_active) < RECENT
}

/// Whether `block_for` has passed with no blocked request.
pub(super) fn has_block_lapsed(request: &Request<'_>, earlier: &PriorCall) -> bool {
    let since = earlier.last_blocked.map_or(earlier.last_active, |blocked| blocked.max(earlier.last_active));
    request.policy.block_for.is_some_and(|block_for| request.arrived.since(since) >= block_for)
}
