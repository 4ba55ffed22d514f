//! Finds the call that a request is a retry of, in this session or another tap's, or begins a new one.

use std::time::Duration;

use super::Guard;
use super::challenge::{BATCH_WINDOW, Match};
use super::write::{GuardedRequest, RequestKind};
use crate::engine::guard::GuardResponse;
use crate::engine::{Acceptance, Call, CallId, Caller, Contract, Digest, Goal, Key, Moment, Relation, State, Time};
use crate::journal::{ClientRequestStep, Event, Frame, Note, SameCaller};
use crate::runtime::{CallDriver, CallSpec, CredentialCheck, Error, probe_credential};
use crate::session::{CallLocator, Index, Session};
use crate::tap::prior_calls::{self, SessionCache};
use crate::tap::reply;
use crate::tap::session::TapSession;

/// How often a call that is under way in another tap is looked at.
const POLL: Duration = Duration::from_millis(50);

pub(super) enum Matched {
    /// The numbers of the request's call, and of its visit to that call.
    Attached { call: usize, visit: usize },
    /// The agent left, or its time ran out while its call was still under way in another tap.
    Unattached,
    /// It is not sent, and belongs to no call.
    Rejected(GuardResponse, &'static str),
}

/// What keeps a request from getting a place, other than a call that is under way in another tap.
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
    /// A call in another tap that was found under way, and whether its outcome could pose then.
    awaited: Option<(CallLocator, bool)>,
    /// It could be the answer to an open question, and so no other call's outcome may pose as its own.
    may_be_input: bool,
}

impl Guard {
    /// Records the request's visit to its call.
    pub(super) async fn match_request(
        &self,
        station: &TapSession,
        request: &GuardedRequest<'_>,
        caller: &Caller,
    ) -> Result<Matched, Error> {
        let (recorder, waiter) = (&station.recorder, request.pending);
        let mut arrival = RetryMatcher {
            guard: self,
            session: station,
            request,
            caller,
            probed: None,
            awaited: None,
            may_be_input: false,
        };

        // The index is held throughout, so of several guards that get one retry, one takes it over.
        while waiter.attachment.get().is_none() {
            match self.with_index(station, |index| arrival.try_match(index))? {
                Some(Obstacle::UnprovenCredential) => {
                    let is_agent = matches!(request.kind, RequestKind::Send { .. });
                    arrival.probed = Some(probe_credential(request.connection, is_agent).await?);
                    continue;
                }
                Some(Obstacle::UnknownCaller(earlier)) => return arrival.challenge(earlier).await,
                None => {}
            }
            match waiter.attachment.get() {
                Some(_) => {}
                None if waiter.aborts.get().is_some() || self.is_hung_up.get() || request.is_overdue() => break,
                None => tokio::time::sleep(POLL).await,
            }
        }
        let call = waiter.attachment.get().map(|(call, _)| call);
        recorder.record_frame(station.link, request.text.as_bytes(), |frame| Event::Ask(Frame { call, ..frame }))?;
        if waiter.may_have_left.get() {
            self.mark_possibly_left(waiter);
        }
        waiter.aborts.take().into_iter().for_each(|aborts| self.client_left(waiter, aborts));
        let place =
            waiter.attachment.get().and_then(|(call, visit)| Some((recorder.session().state.call_index(call)?, visit)));
        Ok(place.map_or(Matched::Unattached, |(call, visit)| Matched::Attached { call, visit }))
    }

    /// What a retry is told in place of another attempt, if the operator has since sent an equal write by hand.
    pub(super) fn blocked_by_manual_call(
        &self,
        station: &TapSession,
        number: usize,
        requests: &[Digest],
        caller: &Caller,
    ) -> Result<Option<(GuardResponse, String)>, Error> {
        let recorder = &station.recorder;
        let can_double = matches!(recorder.call(number).contract(), (Contract::Unsafe | Contract::AtMostOnce, _));
        let find = |index: &Index| {
            self.other_sessions.borrow_mut().find_manual_duplicate(
                index,
                &recorder.session(),
                &recorder.call(number),
                requests,
                caller,
                recorder.now().wall,
            )
        };
        let Some(other) = can_double.then(|| self.with_index(station, find)).transpose()?.flatten() else {
            return Ok(None);
        };
        let (telling, advice) = match (other.state(), recorder.call(number).idle_state()) {
            (State::Held | State::Running, _) => (GuardResponse::Unknown, "Its outcome is not known yet."),
            (State::InDoubt, _) => (GuardResponse::Unknown, "Do not send it again. Tell the user, who can settle it."),
            (_, State::InDoubt) => (GuardResponse::AlreadyRan, "An earlier attempt of yours may have run too."),
            _ => (GuardResponse::AlreadyRan, "If you mean to run it once more, send it again."),
        };
        let (id, peer) = (recorder.call(number).id, station.address.identity);
        let text = format!("the agent's retry was not sent, because the equal call {} was made by hand", other.id);
        recorder.record(Event::Note(Note { peer, call: Some(id), text }))?;
        if other.callers.relation(caller, Acceptance::Accepted) != Relation::Same {
            let text = "This was not sent, because the operator has made an equal call, which may have run. \
                        Check with a read whether it took effect, and tell the user.";
            return Ok(Some((telling, text.into())));
        }
        let text = format!(
            "This was not sent, because the operator has made the equal call {}. {} {advice}",
            other.id,
            reply::why(&other)
        );
        Ok(Some((telling, text)))
    }

    pub(super) fn with_index<T>(
        &self,
        station: &TapSession,
        action: impl FnOnce(&Index) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let open = || SessionCache::index(&station.recorder, station.address.identity);
        let mut index = self.index.take().map_or_else(open, Ok)?;
        index.with_lock(action).inspect(|_| _ = self.index.replace(Some(index)))
    }
}

impl RetryMatcher<'_> {
    /// Gives the request a place, unless it has to wait for another tap.
    fn try_match(&mut self, index: &Index) -> Result<Option<Obstacle>, Error> {
        let (recorder, now) = (&self.session.recorder, self.session.recorder.now());
        let GuardedRequest { fingerprint, kind, round, .. } = *self.request;
        let asker_among = |fits: &dyn Fn(&Call) -> bool| {
            round.and_then(|round| recorder.session().state.continued_by(fingerprint, round, fits))
        };
        if asker_among(&|call| self.needs_probe(call)).is_some() {
            return Ok(Some(Obstacle::UnprovenCredential));
        }
        let asker = asker_among(&|call| self.relation(call) == Relation::Same);
        self.may_be_input = asker.is_some();
        if kind == RequestKind::Read {
            return asker
                .map_or_else(|| self.begin().map(drop), |number| self.continue_with_input(number))
                .map(|()| None);
        }
        let elsewhere = self.guard.other_sessions.borrow_mut().equal_calls(
            index,
            &self.request.fingerprints,
            &recorder.session(),
            now.wall,
        )?;
        let (mut needs_probe, mut unknown) = (false, Vec::new());
        self.for_each_prior_call(&elsewhere, now, |call, then| {
            needs_probe |= self.needs_probe(call);
            if self.relation(call) == Relation::Unknown {
                unknown.extend(Match::new(call, self.caller, then));
            }
        });
        if needs_probe {
            return Ok(Some(Obstacle::UnprovenCredential));
        }
        // Input that comes again must not be taken for the answer to an equal call's question.
        if let Some(round) = round
            && self.attach_as_retry(index, &elsewhere, now, |call| call.has_received_input(round))?
        {
            return Ok(None);
        }
        if let Some(number) = asker {
            return self.continue_with_input(number).map(|()| None);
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
    fn for_each_prior_call(&self, elsewhere: &[CallLocator], now: Moment, mut visit: impl FnMut(&Call, Time)) {
        let (recorder, (key, message_key)) = (&self.session.recorder, self.request.keys());
        let (own, asked) = (recorder.session(), recorder.sink.time_of(self.request.pending.received_at));
        for fingerprint in self.request.fingerprints.iter().copied() {
            for call in own
                .state
                .retry_candidates(fingerprint)
                .filter(|call| call.missed_result(asked).is_some() && call.matches_key(key))
            {
                visit(call, now.steady);
            }
            for relation in [Relation::Same, Relation::Unknown] {
                let fits = |call: &Call| call.callers.relation(self.caller, Acceptance::Accepted) == relation;
                if let Some(number) = own.state.resent_by(self.session.address.identity, fingerprint, message_key, fits)
                {
                    visit(&own.calls()[number], now.steady);
                }
            }
        }
        let neighbours = self.guard.other_sessions.borrow();
        for (session, call, then) in elsewhere.iter().filter_map(|handle| neighbours.get(handle, now.wall)) {
            let is_unseen = is_unseen(session, call, then - now.steady.since(asked));
            if is_resent(call, message_key) || (is_unseen && call.matches_key(key)) {
                visit(call, then);
            }
        }
    }

    /// Answers a request that may be the retry of an unknown caller's call.
    async fn challenge(&self, earlier: Match) -> Result<Matched, Error> {
        let RetryMatcher { guard, session: station, request, .. } = self;
        guard.record_frame(request.text, |frame| Event::Ask(frame));
        if self.probed == Some(CredentialCheck::Refused) {
            let text = "This call was not sent, because the server does not accept its credential or its session.";
            return Ok(Matched::Rejected(GuardResponse::NotRun, text));
        }
        tokio::time::sleep(BATCH_WINDOW).await;
        if request.pending.aborts.get().is_some() {
            return Ok(Matched::Unattached);
        }
        let text =
            format!("a request was not sent, because it equals call {}, whose caller may be the same", earlier.call);
        station.recorder.record(Event::Note(Note { peer: station.address.identity, call: None, text }))?;
        if !earlier.blocks() {
            let now = station.recorder.now().wall;
            let add = |index: &Index| Ok(index.add_challenge(request.fingerprint, earlier.call, self.caller, now)?);
            request.pending.challenge.set(Some(guard.with_index(station, add)?));
        }
        Ok(Matched::Rejected(GuardResponse::Unknown, earlier.text()))
    }

    /// Gives the request to the call that it is a retry of, if one of those that `fit` is that. Returns whether one is.
    fn attach_as_retry(
        &mut self,
        index: &Index,
        elsewhere: &[CallLocator],
        now: Moment,
        fits: impl Fn(&Call) -> bool,
    ) -> Result<bool, Error> {
        let (recorder, GuardedRequest { pending: waiter, .. }) = (&self.session.recorder, self.request);
        // Whether the agent had seen an outcome is a question about when it asked.
        let asked = recorder.sink.time_of(waiter.received_at);
        let (key, message_key) = self.request.keys();
        let (caller, acceptance) = (self.caller, self.acceptance());
        let is_callers = |call: &Call| call.callers.relation(caller, acceptance) == Relation::Same;
        let fits = |call: &Call| call.matches_key(key) && is_callers(call) && fits(call);

        let own = self.request.fingerprints.iter().copied().find_map(|fingerprint| {
            let resent =
                recorder.session().state.resent_by(self.session.address.identity, fingerprint, message_key, is_callers);
            resent.or(recorder.session().state.retried_among(fingerprint, asked, fits))
        });
        let own = own.filter(|number| elsewhere.iter().all(|handle| handle.call != recorder.call(*number).id));
        if let Some(number) = own {
            let may_pose = self.can_reuse_result(index, &recorder.session(), &recorder.call(number), now.steady)?;
            let (id, visits) = (recorder.call(number).id, recorder.call(number).client_requests().len());
            self.attach(id, visits, may_pose)?;
            return self.index_write(index, id, now.wall).map(|()| true);
        }

        let neighbours = self.guard.other_sessions.borrow();
        for handle in elsewhere {
            let Some((session, call, then)) = neighbours.get(handle, now.wall) else { continue };
            let awaited = self.awaited.as_ref().filter(|(awaited, _)| awaited.call == handle.call).map(|(_, it)| *it);
            let is_unseen = is_unseen(session, call, then - now.steady.since(asked));
            let is_resent = is_resent(call, message_key) && is_callers(call);
            if awaited.is_none() && !is_resent && !(is_unseen && fits(call)) {
                continue;
            }
            let may_pose = awaited.map_or_else(|| self.can_reuse_result(index, session, call, then), Ok)?;
            // Only the tap that holds an attempt's connection can hear its answer.
            if session.is_live && (call.is_active() || (call.open_attempt().is_some() && !call.has_block_expired(then)))
            {
                self.awaited = Some((handle.clone(), may_pose));
                return Ok(true);
            }
            let generation = prior_calls::inherit(recorder, session, call, self.request.fingerprint)?;
            self.attach(call.id, 0, may_pose)?;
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

    /// The agent brings the input that the tool asked for. That is no retry, so it goes as it is,
    /// with the key and the approval of the first round.
    fn continue_with_input(&self, number: usize) -> Result<(), Error> {
        let recorder = &self.session.recorder;
        let (id, visits) = (recorder.call(number).id, recorder.call(number).client_requests().len());
        self.attach(id, visits, true)?;
        self.request.restore_arguments(self.session, number)?;
        CallDriver::resume(self.request.connection, number, Goal::Force, self.request.plan())?;
        Ok(self.guard.record_step(self.request.pending, ClientRequestStep::Ordered)?)
    }

    fn begin(&self) -> Result<CallId, Error> {
        let key = Some(self.request.key.clone().unwrap_or_else(|| uuid::Uuid::new_v4().into()));
        let id = CallDriver::begin(
            self.request.connection,
            CallSpec { arguments: self.request.arguments.clone(), key, ..self.request.plan() },
        )?
        .id;
        self.attach(id, 0, false)?;
        self.guard.record_step(self.request.pending, ClientRequestStep::Ordered)?;
        Ok(id)
    }

    fn attach(&self, call: CallId, number: usize, may_pose: bool) -> Result<(), Error> {
        self.request.pending.attachment.set(Some((call, number)));
        let waited_ms = u64::try_from(self.request.pending.received_at.elapsed().as_millis()).unwrap_or(u64::MAX);
        self.guard.record_step(self.request.pending, ClientRequestStep::Came { may_pose, waited_ms })?;
        let recorder = &self.session.recorder;
        if recorder.session().call(call).is_some_and(|call| !call.callers.contains(self.caller)) {
            recorder.record(Event::Caller(SameCaller { call, caller: self.caller.clone() }))?;
        }
        Ok(())
    }

    /// If other guards cannot be told of the write, it is withdrawn before the engine gets to send it.
    fn index_write(&self, index: &Index, call: CallId, at: Time) -> Result<(), Error> {
        let noted =
            index.record_write(self.session.address.identity, self.request.fingerprint, at, &self.session.handle(call));
        Ok(noted.inspect_err(|_| self.guard.client_left(self.request.pending, false))?)
    }
}

/// Whether the client of another tap had missed a call's outcome at a time on that tap's clock.
fn is_unseen(session: &Session, call: &Call, at: Time) -> bool {
    call.missed_result(at).is_some() || has_client_hung_up(session, call)
}

fn is_resent(call: &Call, message_key: Option<&Key>) -> bool {
    message_key.is_some() && call.key.as_ref() == message_key && !call.is_moved
}

/// Whether a guard is still serving a request of an agent that has hung up, as at a restart.
fn has_client_hung_up(session: &Session, call: &Call) -> bool {
    session.state.is_client_disconnected
        && !call.is_moved
        && !call.client_requests().is_empty()
        && call.is_in_progress()
}
