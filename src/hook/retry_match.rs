//! Asks the matcher about a call, and records what becomes of it while no other process can decide on its peer.

use super::guarded_call::GuardedCall;
use super::recording::HookRecording;
use super::{Error, Hook, text};
use crate::engine::retry::{self, BATCH_GAP, BATCH_WINDOW, Policy, PriorCall, Response, Status, ToolClass};
use crate::engine::{Acceptance, CallId, CallKind, Caller, Claims, CommandClass, Digest, Time};
use crate::runtime::{self, SharedWrites};
use crate::session::{EarlierCalls, LockedWrites, Query, Session};

pub enum Judgement {
    Passed,
    /// The call would pass. Nothing has been recorded.
    NeedsApproval,
    /// The call has been recorded as not sent, and this is the text for the LLM.
    Challenged(String),
    Blocked(String),
    /// The call is blocked unless the agent's user overrules that, so it has been recorded with no end.
    Asked(String),
}

/// `approved` is the id under which the operator has approved the call.
pub async fn judge(
    hook: &Hook,
    recording: &mut HookRecording,
    call: &GuardedCall,
    approved: Option<CallId>,
    can_ask: bool,
) -> Result<Judgement, Error> {
    recording.link(call)?;
    let fingerprints = call.fingerprints(&recording.recorder)?;
    let is_approved = approved.is_some() || !call.needs_approval() || recording.take_approval(call, &fingerprints);
    let policy = Policy {
        can_hand_over: false,
        ..Policy::new(CallKind::Tool, &call.observed.name, &call.rules, Claims::default())
    };
    let matcher =
        Matcher { recording, call, fingerprints: &fingerprints, policy, is_approved, held_as: approved, can_ask };
    let judgement = if policy.class == ToolClass::Harmless {
        matcher.pass()?
    } else {
        let gives_up = || hook.time_left().is_zero();
        let writes = SharedWrites::default();
        let judged =
            writes.with_lock(&recording.recorder, call.peer().identity, gives_up, |writes| matcher.decide(writes));
        judged.await?.ok_or(Error::Overdue)?
    };
    recording.commit()?;
    Ok(judgement)
}

struct Matcher<'a> {
    recording: &'a HookRecording,
    call: &'a GuardedCall,
    fingerprints: &'a [Digest],
    policy: Policy<'a>,
    is_approved: bool,
    held_as: Option<CallId>,
    can_ask: bool,
}

impl Matcher<'_> {
    fn pass(&self) -> Result<Judgement, runtime::Error> {
        if !self.is_approved {
            return Ok(Judgement::NeedsApproval);
        }
        self.recording.record_start(self.call, self.held_as)?;
        self.recording.announce()?;
        Ok(Judgement::Passed)
    }

    fn decide(&self, mut writes: LockedWrites<'_>) -> Result<Judgement, runtime::Error> {
        let recorder = &self.recording.recorder;
        let arrived = recorder.now().wall;
        let session = recorder.session().id().to_owned();
        let earlier = self.earlier_calls(&mut writes, arrived)?;
        let shape = self.call.shape();
        let request = retry::Request {
            fingerprints: self.fingerprints,
            shape: shape.as_ref(),
            key: None,
            round: None,
            caller: None,
            acceptance: Acceptance::Accepted,
            session: &session,
            arrived,
            // The answer that a hook would wait for often comes only once the hook has returned.
            is_wait_over: true,
            policy: self.policy,
        };
        let decision = retry::decide(&request, &earlier.history());
        let Some(found) = decision.decisive.filter(|found| found.response != Response::Pass) else {
            if let Some(challenge) = decision.clears.filter(|_| self.is_approved) {
                writes.remove_challenge(challenge)?;
            }
            return self.pass();
        };

        let prior = &earlier.calls[found.position];
        let reason = if *prior.session == session {
            text::refusal(&found, prior, &recorder.session())
        } else {
            text::refusal(&found, prior, writes.session(&prior.session)?)
        };
        let is_blocked = found.response == Response::Block;
        if is_blocked {
            writes.note_blocked(prior.id, arrived)?;
        } else if let Some(fingerprint) = self.fingerprints.first() {
            // Only this session's LLM has read the challenge, so it never counts as delivered to any other.
            writes.add_challenge(
                *fingerprint,
                &Caller::default(),
                &decision.challenged,
                arrived + BATCH_WINDOW,
                Some(&session),
            )?;
        }
        if is_blocked && self.can_ask {
            self.recording.record_start(self.call, None)?;
            return Ok(Judgement::Asked(format!("{reason} {}", text::YES_RUNS_IT)));
        }
        let verb = if is_blocked { "blocked" } else { "challenged" };
        self.recording.record_refusal(self.call, &format!("the hook {verb} it because of call {}", prior.id))?;
        Ok(if is_blocked { Judgement::Blocked(reason) } else { Judgement::Challenged(reason) })
    }

    fn earlier_calls(&self, writes: &mut LockedWrites<'_>, arrived: Time) -> Result<EarlierCalls, runtime::Error> {
        let query = Query { tool: &self.call.observed.name, fingerprints: self.fingerprints, key: None, arrived };
        let mut earlier = writes.earlier_calls(&query)?;
        if self.call.rules.class == Some(CommandClass::RemoteWrite) {
            earlier.calls.extend(writes.calls_of_other_peers(arrived)?);
        }
        let session = self.recording.recorder.session();
        // The index has an open call as it would be for a guard, which hears of every end.
        earlier.calls.retain(|prior| session.call(prior.id).is_none_or(|call| !call.is_active()));
        // Another session's call is open only until its hook exits, and is in doubt from then until its outcome comes.
        for prior in &mut earlier.calls {
            if prior.peer == self.call.peer().identity && prior.status == Status::Open && prior.may_not_have_started {
                (prior.status, prior.is_in_flight) = (Status::InDoubt, false);
            }
        }
        let open = session.state.calls_in_progress().map(|(_, call)| call).filter(|call| call.is_write());
        let is_comparable = |prior: &PriorCall| {
            let is_same_tool = prior.peer == self.call.peer().identity && *prior.tool == self.call.observed.name;
            let is_in_batch = prior.may_not_have_started && arrived.since(prior.last_requested) < BATCH_GAP;
            prior.is_equal_to(self.fingerprints)
                || (!is_in_batch && (is_same_tool || self.call.rules.class == Some(CommandClass::RemoteWrite)))
        };
        earlier.calls.extend(open.map(|call| as_doubt(&session, call)).filter(is_comparable));
        Ok(earlier)
    }
}

/// A call of which the agent has told no end, although it asks for another.
fn as_doubt(session: &Session, call: &crate::engine::Call) -> PriorCall {
    PriorCall {
        status: Status::InDoubt,
        is_in_flight: false,
        shape: session.shape_of(call),
        ..session.prior_call(call)
    }
}
