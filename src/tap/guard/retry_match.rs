//! Finds the call that a request is a retry of, in this session or another tap's, or begins a new one.

use std::time::Duration;

use super::Guard;
use super::challenge::{BATCH_WINDOW, Match};
use super::write::{Kind, Write};
use crate::engine::guard::Telling;
use crate::engine::{Acceptance, Call, CallId, Caller, Contract, Digest, Goal, Key, Moment, Relation, State, Time};
use crate::journal::{Event, Frame, Note, SameCaller, Step};
use crate::runtime::{Error, Job, Plan, Probed, probe_credential};
use crate::session::{Handle, Index, Session};
use crate::tap::prior_calls::{self, Neighbours};
use crate::tap::reply;
use crate::tap::session::Station;

/// How often a call that is under way in another tap is looked at.
const POLL: Duration = Duration::from_millis(50);

pub(super) enum Arrived {
    /// The numbers of the request's call, and of its visit to that call.
    Placed { call: usize, visit: usize },
    /// The agent left, or its time ran out while its call was still under way in another tap.
    Unplaced,
    /// It is not sent, and belongs to no call.
    TurnedAway(Telling, &'static str),
}

/// What keeps a request from getting a place, other than a call that is under way in another tap.
enum Obstacle {
    /// It has a call's subject or session, with a credential that the server has yet to accept.
    UnprovenCredential,
    UnknownCaller(Match),
}

struct Arrival<'a> {
    guard: &'a Guard,
    station: &'a Station,
    request: &'a Write<'a>,
    caller: &'a Caller,
    /// What the server made of the caller's credential, once it has been asked.
    probed: Option<Probed>,
    /// A call in another tap that was found under way, and whether its outcome could pose then.
    awaited: Option<(Handle, bool)>,
    /// It could be the answer to an open question, and so no other call's outcome may pose as its own.
    may_be_input: bool,
}

impl Guard {
    /// Records the request's visit to its call.
    pub(super) async fn arrive(
        &self,
        station: &Station,
        request: &Write<'_>,
        caller: &Caller,
    ) -> Result<Arrived, Error> {
        let (recorder, waiter) = (&station.recorder, request.waiter);
        let mut arrival =
            Arrival { guard: self, station, request, caller, probed: None, awaited: None, may_be_input: false };

        // The index is held throughout, so of several guards that get one retry, one takes it over.
        while waiter.place.get().is_none() {
            match self.with_index(station, |index| arrival.place(index))? {
                Some(Obstacle::UnprovenCredential) => {
                    let is_agent = matches!(request.kind, Kind::Send { .. });
                    arrival.probed = Some(probe_credential(request.connection, is_agent).await?);
                    continue;
                }
                Some(Obstacle::UnknownCaller(earlier)) => return arrival.challenge(earlier).await,
                None => {}
            }
            match waiter.place.get() {
                Some(_) => {}
                None if waiter.aborts.get().is_some() || self.is_hung_up.get() || request.is_overdue() => break,
                None => tokio::time::sleep(POLL).await,
            }
        }
        let call = waiter.place.get().map(|(call, _)| call);
        recorder.record_frame(station.link, request.text.as_bytes(), |frame| Event::Ask(Frame { call, ..frame }))?;
        if waiter.may_have_left.get() {
            self.suspect(waiter);
        }
        waiter.aborts.take().into_iter().for_each(|aborts| self.leave(waiter, aborts));
        let place = waiter.place.get().and_then(|(call, visit)| Some((recorder.session().fold.number(call)?, visit)));
        Ok(place.map_or(Arrived::Unplaced, |(call, visit)| Arrived::Placed { call, visit }))
    }

    /// What a retry is told in place of another attempt, if the operator has since sent an equal write by hand.
    pub(super) fn forestall(
        &self,
        station: &Station,
        number: usize,
        requests: &[Digest],
        caller: &Caller,
    ) -> Result<Option<(Telling, String)>, Error> {
        let recorder = &station.recorder;
        let can_double = matches!(recorder.call(number).contract(), (Contract::Unsafe | Contract::AtMostOnce, _));
        let find = |index: &Index| {
            self.neighbours.borrow_mut().stand_in(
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
        let (telling, advice) = match (other.state(), recorder.call(number).resting_state()) {
            (State::Held | State::Running, _) => (Telling::Unknown, "Its outcome is not known yet."),
            (State::InDoubt, _) => (Telling::Unknown, "Do not send it again. Tell the user, who can settle it."),
            (_, State::InDoubt) => (Telling::AlreadyRan, "An earlier attempt of yours may have run too."),
            _ => (Telling::AlreadyRan, "If you mean to run it once more, send it again."),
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
        station: &Station,
        action: impl FnOnce(&Index) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let open = || Neighbours::index(&station.recorder, station.address.identity);
        let mut index = self.index.take().map_or_else(open, Ok)?;
        index.held(action).inspect(|_| _ = self.index.replace(Some(index)))
    }
}

impl Arrival<'_> {
    /// Gives the request a place, unless it has to wait for another tap.
    fn place(&mut self, index: &Index) -> Result<Option<Obstacle>, Error> {
        let (recorder, now) = (&self.station.recorder, self.station.recorder.now());
        let Write { fingerprint, kind, round, .. } = *self.request;
        let asker_among = |fits: &dyn Fn(&Call) -> bool| {
            round.and_then(|round| recorder.session().fold.continued_by(fingerprint, round, fits))
        };
        if asker_among(&|call| self.needs_probe(call)).is_some() {
            return Ok(Some(Obstacle::UnprovenCredential));
        }
        let asker = asker_among(&|call| self.relation(call) == Relation::Same);
        self.may_be_input = asker.is_some();
        if kind == Kind::Read {
            return asker.map_or_else(|| self.begin().map(drop), |number| self.carry_on(number)).map(|()| None);
        }
        let elsewhere = self.guard.neighbours.borrow_mut().equal(
            index,
            &self.request.fingerprints,
            &recorder.session(),
            now.wall,
        )?;
        let (mut needs_probe, mut unknown) = (false, Vec::new());
        self.for_each_precedent(&elsewhere, now, |call, then| {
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
            && self.rejoin(index, &elsewhere, now, |call| call.has_had(round))?
        {
            return Ok(None);
        }
        if let Some(number) = asker {
            return self.carry_on(number).map(|()| None);
        }
        if self.rejoin(index, &elsewhere, now, |_| true)? {
            return Ok(None);
        }
        let arrived = now.wall - now.steady.since(recorder.tape.time_of(self.request.waiter.came));
        if let Some(earlier) = Match::decisive(&unknown)
            && !earlier.is_cleared(index, fingerprint, self.caller, arrived)?
        {
            return Ok(Some(Obstacle::UnknownCaller(earlier)));
        }
        let id = self.begin()?;
        self.note(index, id, now.wall).map(|()| None)
    }

    fn relation(&self, call: &Call) -> Relation {
        call.callers.relation(self.caller, self.acceptance())
    }

    fn acceptance(&self) -> Acceptance {
        if self.probed == Some(Probed::Accepted) { Acceptance::Accepted } else { Acceptance::Unproven }
    }

    fn needs_probe(&self, call: &Call) -> bool {
        self.probed.is_none() && call.callers.needs_acceptance(self.caller)
    }

    /// Visits each call that the request would be a retry of if all callers were the same, with the present on
    /// that call's clock.
    fn for_each_precedent(&self, elsewhere: &[Handle], now: Moment, mut visit: impl FnMut(&Call, Time)) {
        let (recorder, (key, message_key)) = (&self.station.recorder, self.request.keys());
        let (own, asked) = (recorder.session(), recorder.tape.time_of(self.request.waiter.came));
        for fingerprint in self.request.fingerprints.iter().copied() {
            for call in
                own.fold.candidates(fingerprint).filter(|call| call.absence(asked).is_some() && call.fits_key(key))
            {
                visit(call, now.steady);
            }
            for relation in [Relation::Same, Relation::Unknown] {
                let fits = |call: &Call| call.callers.relation(self.caller, Acceptance::Accepted) == relation;
                if let Some(number) = own.fold.resent_by(self.station.address.identity, fingerprint, message_key, fits)
                {
                    visit(&own.calls()[number], now.steady);
                }
            }
        }
        let neighbours = self.guard.neighbours.borrow();
        for (session, call, then) in elsewhere.iter().filter_map(|handle| neighbours.get(handle, now.wall)) {
            let is_unseen = is_unseen(session, call, then - now.steady.since(asked));
            if is_resent(call, message_key) || (is_unseen && call.fits_key(key)) {
                visit(call, then);
            }
        }
    }

    /// Answers a request that may be the retry of an unknown caller's call.
    async fn challenge(&self, earlier: Match) -> Result<Arrived, Error> {
        let Arrival { guard, station, request, .. } = self;
        guard.note(request.text, |frame| Event::Ask(frame));
        if self.probed == Some(Probed::Refused) {
            let text = "This call was not sent, because the server does not accept its credential or its session.";
            return Ok(Arrived::TurnedAway(Telling::NotRun, text));
        }
        tokio::time::sleep(BATCH_WINDOW).await;
        if request.waiter.aborts.get().is_some() {
            return Ok(Arrived::Unplaced);
        }
        let text =
            format!("a request was not sent, because it equals call {}, whose caller may be the same", earlier.call);
        station.recorder.record(Event::Note(Note { peer: station.address.identity, call: None, text }))?;
        if !earlier.blocks() {
            let now = station.recorder.now().wall;
            let add = |index: &Index| Ok(index.add_challenge(request.fingerprint, earlier.call, self.caller, now)?);
            request.waiter.challenge.set(Some(guard.with_index(station, add)?));
        }
        Ok(Arrived::TurnedAway(Telling::Unknown, earlier.text()))
    }

    /// Gives the request to the call that it is a retry of, if one of those that `fit` is that. Returns whether one is.
    fn rejoin(
        &mut self,
        index: &Index,
        elsewhere: &[Handle],
        now: Moment,
        fits: impl Fn(&Call) -> bool,
    ) -> Result<bool, Error> {
        let (recorder, Write { waiter, .. }) = (&self.station.recorder, self.request);
        // Whether the agent had seen an outcome is a question about when it asked.
        let asked = recorder.tape.time_of(waiter.came);
        let (key, message_key) = self.request.keys();
        let (caller, acceptance) = (self.caller, self.acceptance());
        let is_callers = |call: &Call| call.callers.relation(caller, acceptance) == Relation::Same;
        let fits = |call: &Call| call.fits_key(key) && is_callers(call) && fits(call);

        let own = self.request.fingerprints.iter().copied().find_map(|fingerprint| {
            let resent =
                recorder.session().fold.resent_by(self.station.address.identity, fingerprint, message_key, is_callers);
            resent.or(recorder.session().fold.retried_among(fingerprint, asked, fits))
        });
        let own = own.filter(|number| elsewhere.iter().all(|handle| handle.call != recorder.call(*number).id));
        if let Some(number) = own {
            let may_pose = self.may_pose(index, &recorder.session(), &recorder.call(number), now.steady)?;
            let (id, visits) = (recorder.call(number).id, recorder.call(number).visits().len());
            self.visit(id, visits, may_pose)?;
            return self.note(index, id, now.wall).map(|()| true);
        }

        let neighbours = self.guard.neighbours.borrow();
        for handle in elsewhere {
            let Some((session, call, then)) = neighbours.get(handle, now.wall) else { continue };
            let awaited = self.awaited.as_ref().filter(|(awaited, _)| awaited.call == handle.call).map(|(_, it)| *it);
            let is_unseen = is_unseen(session, call, then - now.steady.since(asked));
            let is_resent = is_resent(call, message_key) && is_callers(call);
            if awaited.is_none() && !is_resent && !(is_unseen && fits(call)) {
                continue;
            }
            let may_pose = awaited.map_or_else(|| self.may_pose(index, session, call, then), Ok)?;
            // Only the tap that holds an attempt's connection can hear its answer.
            if session.is_live && (call.is_active() || (call.open_attempt().is_some() && !call.has_lapsed(then))) {
                self.awaited = Some((handle.clone(), may_pose));
                return Ok(true);
            }
            let generation = prior_calls::inherit(recorder, session, call, self.request.fingerprint)?;
            self.visit(call.id, 0, may_pose)?;
            self.station.claim(handle.clone(), generation);
            return self.note(index, call.id, now.wall).map(|()| true);
        }
        Ok(false)
    }

    /// After a write A, another write B and then A again, the second A may well be meant.
    fn may_pose(&self, index: &Index, session: &Session, call: &Call, now: Time) -> Result<bool, Error> {
        let last = session.fold.last();
        let since = last.wall - last.steady.since(call.opened.steady);
        let has_left = call.may_pose(now) || (is_deserted(session, call) && call.visits().len() == 1);
        Ok(has_left
            && !self.may_be_input
            && !index.has_other_write(call.subject.identity, self.request.fingerprint, since)?)
    }

    /// The agent brings the input that the tool asked for. That is no retry, so it goes as it is,
    /// with the key and the approval of the first round.
    fn carry_on(&self, number: usize) -> Result<(), Error> {
        let recorder = &self.station.recorder;
        let (id, visits) = (recorder.call(number).id, recorder.call(number).visits().len());
        self.visit(id, visits, true)?;
        self.request.refill(self.station, number)?;
        Job::resume(self.request.connection, number, Goal::Force, self.request.plan())?;
        Ok(self.guard.step(self.request.waiter, Step::Ordered)?)
    }

    fn begin(&self) -> Result<CallId, Error> {
        let key = Some(self.request.key.clone().unwrap_or_else(|| uuid::Uuid::new_v4().into()));
        let id = Job::begin(
            self.request.connection,
            Plan { arguments: self.request.arguments.clone(), key, ..self.request.plan() },
        )?
        .id;
        self.visit(id, 0, false)?;
        self.guard.step(self.request.waiter, Step::Ordered)?;
        Ok(id)
    }

    fn visit(&self, call: CallId, number: usize, may_pose: bool) -> Result<(), Error> {
        self.request.waiter.place.set(Some((call, number)));
        let waited_ms = u64::try_from(self.request.waiter.came.elapsed().as_millis()).unwrap_or(u64::MAX);
        self.guard.step(self.request.waiter, Step::Came { may_pose, waited_ms })?;
        let recorder = &self.station.recorder;
        if recorder.session().call(call).is_some_and(|call| !call.callers.contains(self.caller)) {
            recorder.record(Event::Caller(SameCaller { call, caller: self.caller.clone() }))?;
        }
        Ok(())
    }

    /// If other guards cannot be told of the write, it is withdrawn before the engine gets to send it.
    fn note(&self, index: &Index, call: CallId, at: Time) -> Result<(), Error> {
        let noted =
            index.note_write(self.station.address.identity, self.request.fingerprint, at, &self.station.handle(call));
        Ok(noted.inspect_err(|_| self.guard.leave(self.request.waiter, false))?)
    }
}

/// Whether the client of another tap had missed a call's outcome at a time on that tap's clock.
fn is_unseen(session: &Session, call: &Call, at: Time) -> bool {
    call.absence(at).is_some() || is_deserted(session, call)
}

fn is_resent(call: &Call, message_key: Option<&Key>) -> bool {
    message_key.is_some() && call.key.as_ref() == message_key && !call.is_moved
}

/// Whether a guard is still serving a request of an agent that has hung up, as at a restart.
fn is_deserted(session: &Session, call: &Call) -> bool {
    session.fold.is_hung_up && !call.is_moved && !call.visits().is_empty() && call.is_under_way()
}
