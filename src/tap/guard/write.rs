//! Drives one of the client's writes, in any protocol, from its arrival until there is a response for it.

use std::time::{Duration, Instant};

use super::Guard;
use super::attachment::Attacher;
use super::challenge;
use super::refusal::{self, Refusal};
use super::request::{GuardedRequest, RequestKind};
use super::retry_match::{Matched, RetryMatcher};
use crate::engine::guard::{self, ClientRequest, GuardCommand, GuardResponse, SendOptions, Timeouts, is_challenge};
use crate::engine::retry::{self, BATCH_WINDOW};
use crate::engine::{Acceptance, Call, CallIndex, PausePoint, State};
use crate::journal::{ClientRequestStep, Event, Note};
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::{Error, breakpoints, resume_call};
use crate::session::LockedWrites;
use crate::tap::cancellation::Departure;
use crate::tap::pending::PendingRequest;
use crate::tap::reply;
use crate::tap::session::TapSession;
use crate::util::commands;

/// How often a client whose call is held gets a progress notification.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub enum Handled {
    /// The client is no longer waiting.
    Gone,
    /// There is no call's outcome to report, for this reason.
    Rejected(Refusal),
    Respond {
        call: CallIndex,
        response_kind: GuardResponse,
    },
}

impl Guard {
    pub(super) async fn handle(&self, tap_session: &TapSession, write: &GuardedRequest<'_>) -> Handled {
        self.try_handle(tap_session, write)
            .await
            .unwrap_or_else(|error| self.internal_error(write.pending, &error.summary()))
    }

    async fn try_handle(&self, tap_session: &TapSession, write: &GuardedRequest<'_>) -> Result<Handled, Error> {
        if write.is_given_up(tap_session, &write.connection.caller()) {
            self.requests.record_frame(write.text, |frame| Event::Ask(frame));
            let text = "The operator cancelled this call while it waited for input, so that input was not sent.";
            return Ok(Handled::Rejected(Refusal::new(GuardResponse::NotRun, text)));
        }
        let (handled, challenged) =
            match RetryMatcher::new(Attacher { guard: self, session: tap_session, request: write }).run().await? {
                Matched::Gone => return Ok(Handled::Gone),
                Matched::Refused(refusal) => {
                    let challenged = refusal.challenged.clone();
                    if !challenged.is_empty() {
                        tokio::time::sleep(BATCH_WINDOW.saturating_sub(write.pending.received_at.elapsed())).await;
                    }
                    (Handled::Rejected(refusal), challenged)
                }
                Matched::Attached { call, request_index, challenged } => {
                    let handled = self.drive(tap_session, write, call, request_index).await?;
                    let challenges = |response| is_challenge(&tap_session.recorder.call(call), request_index, response);
                    if !matches!(handled, Handled::Respond { response_kind, .. } if challenges(response_kind)) {
                        return Ok(handled);
                    }
                    (handled, challenged)
                }
            };
        // If the challenge cannot be kept, the client is only challenged once more.
        _ = challenge::record(self, tap_session, write, &challenged).await;
        Ok(if write.pending.has_left() { Handled::Gone } else { handled })
    }

    /// Does what `engine::guard` says about a request's call, until there is a response for the request.
    async fn drive(
        &self,
        tap_session: &TapSession,
        write: &GuardedRequest<'_>,
        call_index: CallIndex,
        request_index: usize,
    ) -> Result<Handled, Error> {
        let recorder = &tap_session.recorder;
        let pending = write.pending;
        let timeouts = Timeouts::of(&write.rules().rules);
        let received_at = recorder.call(call_index).client_requests()[request_index].received_at;
        let mut may_start_run = false;
        let respond = |response_kind: GuardResponse| Ok(Handled::Respond { call: call_index, response_kind });
        let reject = |refusal: Refusal| {
            self.requests.record_step(pending, ClientRequestStep::Told(refusal.response))?;
            Ok(Handled::Rejected(refusal))
        };
        let mut last_keep_alive: Option<Instant> = None;
        let mut keep_alive = |message: &str| {
            if last_keep_alive.is_none_or(|at| at.elapsed() >= KEEP_ALIVE) {
                last_keep_alive = Some(Instant::now());
                pending.keep_alive(message);
            }
        };
        loop {
            recorder.check()?;
            let now = recorder.now().steady;
            let (next, state, ends_at_hang_up) = {
                let call = recorder.call(call_index);
                let by_task = match write.kind {
                    RequestKind::Send { returns_immediately } => {
                        // A peer may answer with an unfinished task even if it was asked to wait.
                        let returns_immediately = returns_immediately || guard::has_whole_answer(&call, request_index);
                        guard::next_by_task(&call, request_index, SendOptions { returns_immediately })
                    }
                    _ => None,
                };
                let next = by_task.or_else(|| guard::next(&call, request_index, timeouts, now));
                (next, call.state(), guard::ends_at_hang_up(&call, request_index))
            };
            let is_paused = recorder.call(call_index).paused().is_some();
            // A send's events are streamed while it waits, so its response cannot be held back.
            let holds_back = |response| {
                write.kind == RequestKind::Write
                    && guard::is_held_back(&recorder.call(call_index), request_index, response)
                    && now < received_at + BATCH_WINDOW
            };
            let is_cleared_to_run = std::mem::take(&mut may_start_run);
            match next {
                None => return Ok(Handled::Gone),
                Some(GuardCommand::Respond(response)) if holds_back(response) => {
                    recorder.changed(Some(received_at + BATCH_WINDOW)).await;
                }
                Some(GuardCommand::Respond(_)) if is_paused && !self.is_hung_up.get() => {
                    write.was_reviewed.set(true);
                    keep_alive("Stopped at a breakpoint");
                    recorder.changed(Some(now + KEEP_ALIVE)).await;
                }
                // A client that has hung up may still be reading, and the answer may still come.
                Some(GuardCommand::Respond(GuardResponse::Unknown))
                    if self.is_hung_up.get() && recorder.call(call_index).open_attempt().is_some() =>
                {
                    recorder.changed(None).await;
                }
                Some(GuardCommand::Respond(GuardResponse::NotRun))
                    if pending.may_have_left.get() && recorder.call(call_index).attempts.is_empty() =>
                {
                    let text = "This call was not sent, because a client with no session cancelled a request with its id. \
                                If that was another client, send it again.";
                    return reject(Refusal::new(GuardResponse::NotRun, text));
                }
                Some(GuardCommand::Respond(response_kind)) => {
                    if write.was_reviewed.get()
                        || self.is_hung_up.get()
                        || !breakpoints::check(recorder, call_index, PausePoint::Result)?
                    {
                        return respond(response_kind);
                    }
                }
                Some(_) if self.is_hung_up.get() && ends_at_hang_up => {
                    self.requests.client_left(pending, Departure::KeepRunning);
                }
                // The look at the index may have to wait, so the engine is asked again before the run starts.
                Some(GuardCommand::StartRun(goal)) if goal.may_send() && !is_cleared_to_run => {
                    if let Some(refusal) = self.refuse_after_call_by_hand(tap_session, write, call_index).await? {
                        return reject(refusal);
                    }
                    may_start_run = true;
                }
                Some(GuardCommand::StartRun(goal)) => {
                    write.restore_arguments(tap_session, call_index)?;
                    resume_call(write.connection, call_index, goal, write.spec())?;
                    self.requests.record_step(pending, ClientRequestStep::Ordered)?;
                }
                Some(GuardCommand::Cancel { attempt, why }) => {
                    let attempt_ref = AttemptRef { call: call_index, attempt };
                    for connection in tap_session.live.connections() {
                        connection.abandon(attempt_ref, why)?;
                    }
                    if recorder.call(call_index).open_attempt() == Some(attempt) {
                        return respond(GuardResponse::Unknown);
                    }
                }
                Some(GuardCommand::Wait { .. }) if state == State::Held => {
                    keep_alive(if is_paused {
                        "Stopped at a breakpoint"
                    } else {
                        "Waiting for the operator's approval"
                    });
                    recorder.changed(Some(now + KEEP_ALIVE)).await;
                }
                Some(GuardCommand::Wait { until }) => recorder.changed(until).await,
            }
        }
    }

    /// What a retry is told in place of another attempt, if the operator has since made an equal call.
    async fn refuse_after_call_by_hand(
        &self,
        tap_session: &TapSession,
        write: &GuardedRequest<'_>,
        call_index: CallIndex,
    ) -> Result<Option<Refusal>, Error> {
        let recorder = &tap_session.recorder;
        let peer = tap_session.address.identity;
        let caller = write.connection.caller();
        let look = |mut writes: LockedWrites<'_>| {
            let own = recorder.session();
            let retried = own.prior_call(&own.calls()[call_index]);
            let fingerprints = [&write.fingerprints[..], &retried.fingerprints].concat();
            let equal = writes.equal_calls_since(&fingerprints, retried.opened)?;
            let Some(by_hand) =
                retry::made_by_hand(&write.for_matcher(tap_session, own.id(), &caller), &retried, &equal)
            else {
                return Ok(None);
            };
            let holder = if *by_hand.session == *own.id() { &own } else { writes.session(&by_hand.session)? };
            let why = holder.call(by_hand.id).map(reply::why).unwrap_or_default();
            let relation = by_hand.callers.relation(&caller, Acceptance::Accepted);
            let text =
                format!("the agent's retry was not sent, because the equal call {} was made by hand", by_hand.id);
            Ok(Some((
                refusal::for_call_by_hand(&retried, by_hand, relation, &why),
                Note { peer, call: Some(retried.id), text },
            )))
        };
        let found = self.writes.with_lock(recorder, peer, || write.pending.has_left(), look).await?;
        let Some((refusal, note)) = found.flatten() else { return Ok(None) };
        recorder.record(Event::Note(note))?;
        Ok(Some(refusal))
    }

    /// The response for when the guard itself cannot work.
    pub(super) fn internal_error(&self, pending: &PendingRequest, problem: &str) -> Handled {
        let (response_kind, outcome) = match pending.attachment.get() {
            Some(_) => (GuardResponse::Unknown, "The outcome of this call is unknown, so do not send it again"),
            None => (GuardResponse::NotRun, "This call was not sent"),
        };
        // A request that stayed open would keep its call active, and the operator could not act on that call.
        if let Some((tap_session, (id, request_index))) = self.session.as_ref().zip(pending.attachment.get()) {
            let is_open = |call: &Call| call.client_requests().get(request_index).is_some_and(ClientRequest::is_open);
            if tap_session.recorder.session().call(id).is_some_and(is_open) {
                _ = self.requests.record_step(pending, ClientRequestStep::Told(response_kind));
            }
        }
        let text = format!("{outcome}. Tell the user that the guard cannot work: {}", commands::for_model(problem));
        Handled::Rejected(Refusal::new(response_kind, text))
    }
}
