//! Finds the call that a request is a retry of, in this session or another tap's, or begins a new one.

use super::Guard;
use super::challenge::{BATCH_WINDOW, Match};
use super::write::{GuardedRequest, RequestKind};
use crate::engine::guard::GuardResponse;
use crate::engine::{Acceptance, Call, CallId, CallIndex, Caller, Goal, Key, Moment, Relation, Time};
use crate::journal::{ClientRequestStep, Event, Frame, Note, SameCaller};
use crate::runtime::{CallSpec, CredentialCheck, Error, begin_call, probe_credential, resume_call};
use crate::session::{CallLocator, Index, Session};
use crate::tap::cancellation::Departure;
use crate::tap::prior_calls;
use crate::tap::session::TapSession;
use crate::util::poll;

pub(super) enum Matched {
    /// The index of the request's call, and the request's index among that call's client requests.
    Attached { call: CallIndex, request_index: usize },
    /// The client left, or its time ran out while its call was still in progress in another tap.
    Unattached,
    /// It is not sent, and belongs to no call.
    Rejected(GuardResponse, &'static str),
}

/// What keeps a request from being attached to a call, other than a call in progress in another tap.
enum Obstacle {
    /// It has a call's subject or session, with a credential that the server has yet to accept.
    UnprovenCredential,
    UnknownCaller(Match),
}

struct RetryMatcher<'a> {
    guard: &'a Guard,
    session: &'a TapSession,
    request: &'a GuardedRequest<'a>,
    caller: &'a Caller,
    /// What the server made of the caller's credential, once it has been asked.
    probed: Option<CredentialCheck>,
    /// A call in another tap that was found in progress, and whether its result could be reused then.
    awaited: Option<(CallLocator, bool)>,
    /// The request could be the answer to an open question, so no other call's result may be reused for it.
    may_be_input: bool,
}

impl Guard {
    /// Attaches a request to its call, and records it.
    pub(super) async fn match_request(
        &self,
        tap_session: &TapSession,
        request: &GuardedRequest<'_>,
        caller: &Caller,
    ) -> Result<Matched, Error> {
        let recorder = &tap_session.recorder;
        let pending = request.pending;
        let mut matcher = RetryMatcher {
            guard: self,
            session: tap_session,
            request,
            caller,
            probed: None,
            awaited: None,
            may_be_input: false,
        };

        // The index is held throughout, so of several guards that get one retry, one takes it over.
        while pending.attachment.get().is_none() {
            match self.prior_writes.with_index(tap_session, |index| matcher.try_match(index))? {
                Some(Obstacle::UnprovenCredential) => {
                    let is_a2a = matches!(request.kind, RequestKind::Send { .. });
                    matcher.probed = Some(probe_credential(request.connection, is_a2a).await?);
                    continue;
                }
                Some(Obstacle::UnknownCaller(earlier)) => return matcher.challenge(earlier).await,
                None => {}
            }
            if pending.call().is_some() || pending.has_left() || self.is_hung_up.get() || request.is_overdue() {
                break;
            }
            poll::pause().await;
        }
        let call = pending.call();
        recorder
            .record_frame(tap_session.link, request.text.as_bytes(), |frame| Event::Ask(Frame { call, ..frame }))?;
        if pending.may_have_left.get() {
            self.requests.mark_possibly_left(pending);
        }
        // A client that left before the request had a call could not be recorded then.
        if let Some(departure) = pending.departure.take() {
            self.requests.client_left(pending, departure);
        }
        let attachment = pending
            .attachment
            .get()
            .and_then(|(call, request_index)| Some((recorder.session().state.call_index(call)?, request_index)));
        Ok(attachment.map_or(Matched::Unattached, |(call, request_index)| Matched::Attached { call, request_index }))
    }
}

impl RetryMatcher<'_> {
    /// Attaches the request to a call, unless it has to wait for another tap or meets an obstacle.
    fn try_match(&mut self, index: &Index) -> Result<Option<Obstacle>, Error> {
        let recorder = &self.session.recorder;
        let now = recorder.now();
        let GuardedRequest { fingerprint, kind, round, .. } = *self.request;
        let find_continued = |fits: &dyn Fn(&Call) -> bool| {
            round.and_then(|round| recorder.session().state.continued_by(fingerprint, round, fits))
        };
        if find_continued(&|call| self.needs_probe(call)).is_some() {
            return Ok(Some(Obstacle::UnprovenCredential));
        }
        let continued = find_continued(&|call| self.relation(call) == Relation::Same);
        self.may_be_input = continued.is_some();
        if kind == RequestKind::Read {
            match continued {
                Some(call_index) => self.continue_with_input(call_index)?,
                None => _ = self.begin()?,
            }
            return Ok(None);
        }
        let elsewhere = self.guard.prior_writes.other_sessions.borrow_mut().equal_calls(
            index,
            &self.request.fingerprints,
            &recorder.session(),
            now.wall,
        )?;
        let mut needs_probe = false;
        let mut unknown = Vec::new();
        self.for_each_prior_call(&elsewhere, now, |call, then| {
            needs_probe |= self.needs_probe(call);
            if self.relation(call) == Relation::Unknown
                && let Some(earlier) = Match::new(call, self.caller, then)
            {
                unknown.push(earlier);
            }
        });
        if needs_probe {
            return Ok(Some(Obstacle::UnprovenCredential));
        }
        // Input that comes again must not be taken for the answer to an equal call's question.
        if let Some(round) = round
            && self.attach_as_retry(index, &elsewhere, now, |call| call.rounds().has_received(round))?
        {
            return Ok(None);
        }
        if let Some(call_index) = continued {
            return self.continue_with_input(call_index).map(|()| None);
        }
        if self.attach_as_retry(index, &elsewhere, now, |_| true)? {
            return Ok(None);
        }
        let arrived = now.wall - now.steady.since(recorder.sink.time_of(self.request.pending.received_at));
        if let Some(earlier) = Match::decisive(&unknown)
            && !earlier.is_cleared(index, fingerprint, self.caller, arrived)?
        {
            return Ok(Some(Obstacle::UnknownCaller(earlier)));
        }
        let id = self.begin()?;
        self.index_write(index, id, now.wall).map(|()| None)
    }

    fn relation(&self, call: &Call) -> Relation {
        call.callers.relation(self.caller, self.acceptance())
    }

    fn acceptance(&self) -> Acceptance {
        if self.probed == Some(CredentialCheck::Accepted) { Acceptance::Accepted } else { Acceptance::Unproven }
    }

    fn needs_probe(&self, call: &Call) -> bool {
        self.probed.is_none() && call.callers.needs_acceptance(self.caller)
    }

    /// Visits each call that the request would be a retry of if all callers were the same, with the present on
    /// that call's clock.
    fn for_each_prior_call(&self, elsewhere: &[CallLocator], now: Moment, mut inspect: impl FnMut(&Call, Time)) {
        let recorder = &self.session.recorder;
        let (key, message_key) = self.request.keys();
        let own = recorder.session();
        let asked = recorder.sink.time_of(self.request.pending.received_at);
        for fingerprint in self.request.fingerprints.iter().copied() {
            for call in own
                .state
                .retry_candidates(fingerprint)
                .filter(|call| call.missed_result(asked).is_some() && call.matches_key(key))
            {
                inspect(call, now.steady);
            }
            for relation in [Relation::Same, Relation::Unknown] {
                let fits = |call: &Call| call.callers.relation(self.caller, Acceptance::Accepted) == relation;
                if let Some(call_index) =
                    own.state.resent_by(self.session.address.identity, fingerprint, message_key, fits)
                {
                    inspect(&own.calls()[call_index], now.steady);
                }
            }
        }
        let other_sessions = self.guard.prior_writes.other_sessions.borrow();
        for (session, call, then) in elsewhere.iter().filter_map(|handle| other_sessions.get(handle, now.wall)) {
            let is_unseen = is_unseen(session, call, then - now.steady.since(asked));
            if is_resent(call, message_key) || (is_unseen && call.matches_key(key)) {
                inspect(call, then);
            }
        }
    }

    /// Answers a request that may be the retry of an unknown caller's call.
    async fn challenge(&self, earlier: Match) -> Result<Matched, Error> {
        let RetryMatcher { guard, session: tap_session, request, .. } = self;
        guard.requests.record_frame(request.text, |frame| Event::Ask(frame));
        if self.probed == Some(CredentialCheck::Refused) {
            let text = "This call was not sent, because the server does not accept its credential or its session.";
            return Ok(Matched::Rejected(GuardResponse::NotRun, text));
        }
        tokio::time::sleep(BATCH_WINDOW).await;
        if request.pending.has_left() {
            return Ok(Matched::Unattached);
        }
        let text =
            format!("a request was not sent, because it equals call {}, whose caller may be the same", earlier.call);
        tap_session.recorder.record(Event::Note(Note { peer: tap_session.address.identity, call: None, text }))?;
        if !earlier.blocks() {
            let now = tap_session.recorder.now().wall;
            let add = |index: &Index| Ok(index.add_challenge(request.fingerprint, earlier.call, self.caller, now)?);
            request.pending.challenge.set(Some(guard.prior_writes.with_index(tap_session, add)?));
        }
        Ok(Matched::Rejected(GuardResponse::Unknown, earlier.text()))
    }

    /// Attaches the request to the call that it retries, among those that `fits` accepts. Returns whether there is one.
    fn attach_as_retry(
        &mut self,
        index: &Index,
        elsewhere: &[CallLocator],
        now: Moment,
        fits: impl Fn(&Call) -> bool,
    ) -> Result<bool, Error> {
        let recorder = &self.session.recorder;
        let pending = self.request.pending;
        // Whether the client had seen an outcome is a question about when it asked.
        let asked = recorder.sink.time_of(pending.received_at);
        let (key, message_key) = self.request.keys();
        let caller = self.caller;
        let acceptance = self.acceptance();
        let is_callers = |call: &Call| call.callers.relation(caller, acceptance) == Relation::Same;
        let fits = |call: &Call| call.matches_key(key) && is_callers(call) && fits(call);

        let own = self.request.fingerprints.iter().copied().find_map(|fingerprint| {
            let resent =
                recorder.session().state.resent_by(self.session.address.identity, fingerprint, message_key, is_callers);
            resent.or(recorder.session().state.retried_among(fingerprint, asked, fits))
        });
        let own = own.filter(|call_index| elsewhere.iter().all(|handle| handle.call != recorder.call(*call_index).id));
        if let Some(call_index) = own {
            let can_reuse_result =
                self.can_reuse_result(index, &recorder.session(), &recorder.call(call_index), now.steady)?;
            let id = recorder.call(call_index).id;
            let request_index = recorder.call(call_index).client_requests().len();
            self.attach(id, request_index, can_reuse_result)?;
            return self.index_write(index, id, now.wall).map(|()| true);
        }

        let other_sessions = self.guard.prior_writes.other_sessions.borrow();
        for handle in elsewhere {
            let Some((session, call, then)) = other_sessions.get(handle, now.wall) else { continue };
            let awaited = self
                .awaited
                .as_ref()
                .filter(|(awaited, _)| awaited.call == handle.call)
                .map(|(_, can_reuse)| *can_reuse);
            let is_unseen = is_unseen(session, call, then - now.steady.since(asked));
            let is_resent = is_resent(call, message_key) && is_callers(call);
            if awaited.is_none() && !is_resent && !(is_unseen && fits(call)) {
                continue;
            }
            let can_reuse_result = awaited.map_or_else(|| self.can_reuse_result(index, session, call, then), Ok)?;
            // Only the tap that holds an attempt's connection can receive its answer.
            if session.is_live && (call.is_active() || (call.open_attempt().is_some() && !call.has_block_expired(then)))
            {
                self.awaited = Some((handle.clone(), can_reuse_result));
                return Ok(true);
            }
            let generation = prior_calls::inherit(recorder, session, call, self.request.fingerprint)?;
            self.attach(call.id, 0, can_reuse_result)?;
            self.session.claim(handle.clone(), generation);
            return self.index_write(index, call.id, now.wall).map(|()| true);
        }
        Ok(false)
    }

    /// After a write A, another write B and then A again, the second A may well be meant.
    fn can_reuse_result(&self, index: &Index, session: &Session, call: &Call, now: Time) -> Result<bool, Error> {
        let last = session.state.last_moment();
        let since = last.wall - last.steady.since(call.opened.steady);
        let has_left =
            call.can_reuse_result(now) || (has_client_hung_up(session, call) && call.client_requests().len() == 1);
        Ok(has_left
            && !self.may_be_input
            && !index.has_other_write(call.target.identity, self.request.fingerprint, since)?)
    }

    /// The client brings the input that the tool asked for. That is no retry, so it goes as it is,
    /// with the key and the approval of the first round.
    fn continue_with_input(&self, call_index: CallIndex) -> Result<(), Error> {
        let recorder = &self.session.recorder;
        let id = recorder.call(call_index).id;
        let request_index = recorder.call(call_index).client_requests().len();
        self.attach(id, request_index, true)?;
        self.request.restore_arguments(self.session, call_index)?;
        resume_call(self.request.connection, call_index, Goal::Force, self.request.spec())?;
        Ok(self.guard.requests.record_step(self.request.pending, ClientRequestStep::Ordered)?)
    }

    fn begin(&self) -> Result<CallId, Error> {
        let key = Some(self.request.key.clone().unwrap_or_else(|| uuid::Uuid::new_v4().into()));
        let id = begin_call(
            self.request.connection,
            CallSpec { arguments: self.request.arguments.clone(), key, ..self.request.spec() },
        )?
        .id;
        self.attach(id, 0, false)?;
        self.guard.requests.record_step(self.request.pending, ClientRequestStep::Ordered)?;
        Ok(id)
    }

    fn attach(&self, call: CallId, request_index: usize, can_reuse_result: bool) -> Result<(), Error> {
        self.request.pending.attachment.set(Some((call, request_index)));
        let waited_ms = u64::try_from(self.request.pending.received_at.elapsed().as_millis()).unwrap_or(u64::MAX);
        self.guard
            .requests
            .record_step(self.request.pending, ClientRequestStep::Came { may_pose: can_reuse_result, waited_ms })?;
        let recorder = &self.session.recorder;
        if recorder.session().call(call).is_some_and(|call| !call.callers.contains(self.caller)) {
            recorder.record(Event::Caller(SameCaller { call, caller: self.caller.clone() }))?;
        }
        Ok(())
    }

    /// If other guards cannot be told of the write, it is withdrawn before the engine gets to send it.
    fn index_write(&self, index: &Index, call: CallId, at: Time) -> Result<(), Error> {
        let locator = self.session.locator(call);
        if let Err(error) = index.record_write(self.session.address.identity, self.request.fingerprint, at, &locator) {
            self.guard.requests.client_left(self.request.pending, Departure::KeepRunning);
            return Err(error.into());
        }
        Ok(())
    }
}

/// Whether the client of another tap had missed a call's outcome at a time on that tap's clock.
fn is_unseen(session: &Session, call: &Call, at: Time) -> bool {
    call.missed_result(at).is_some() || has_client_hung_up(session, call)
}

fn is_resent(call: &Call, message_key: Option<&Key>) -> bool {
    message_key.is_some() && call.key.as_ref() == message_key && call.is_present()
}

/// Whether a guard is still serving a request of a client that has hung up, as at a restart.
fn has_client_hung_up(session: &Session, call: &Call) -> bool {
    session.state.is_client_disconnected
        && call.is_present()
        && !call.client_requests().is_empty()
        && call.is_in_progress()
}
