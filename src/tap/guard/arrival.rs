//! Finds the call that a request is a retry of, in this session or another tap's, or begins a new one.

use std::time::Duration;

use super::Guard;
use super::write::{Kind, Write};
use crate::call::{Call, CallId, Goal, Time};
use crate::host::{Error, Job, Plan};
use crate::journal::{Event, Frame, Step};
use crate::session::{Handle, Index, Session};
use crate::tap::heritage::{self, Neighbours};
use crate::tap::station::Station;

/// How often a call that is under way in another tap is looked at.
const POLL: Duration = Duration::from_millis(50);

struct Arrival<'a> {
    guard: &'a Guard,
    station: &'a Station,
    request: &'a Write<'a>,
    /// A call in another tap that was found under way, and whether its outcome could pose then.
    awaited: Option<(Handle, bool)>,
}

impl Guard {
    /// Records the request's visit to its call and returns their numbers, unless the agent left or
    /// its time ran out while that call was still under way in another tap.
    pub(super) async fn arrive(&self, station: &Station, request: &Write<'_>) -> Result<Option<(usize, usize)>, Error> {
        let (recorder, peer, waiter) = (&station.recorder, station.address.identity, request.waiter);
        let mut arrival = Arrival { guard: self, station, request, awaited: None };

        // The index is held throughout, so of several guards that get one retry, one takes it over.
        while waiter.place.get().is_none() {
            let mut index = self.index.take().map_or_else(|| Neighbours::index(recorder, peer), Ok)?;
            index.held(|index| arrival.place(index))?;
            self.index.replace(Some(index));
            match waiter.place.get() {
                Some(_) => {}
                None if waiter.aborts.get().is_some() || self.is_hung_up.get() || request.is_overdue() => break,
                None => tokio::time::sleep(POLL).await,
            }
        }
        let call = waiter.place.get().map(|(call, _)| call);
        recorder.record_frame(station.link, request.text.as_bytes(), |frame| Event::Ask(Frame { call, ..frame }))?;
        waiter.aborts.take().into_iter().for_each(|aborts| self.leave(waiter, aborts));
        Ok(waiter.place.get().and_then(|(call, visit)| Some((recorder.session().fold.number(call)?, visit))))
    }
}

impl Arrival<'_> {
    /// Gives the request a place, unless it has to wait for another tap.
    fn place(&mut self, index: &Index) -> Result<(), Error> {
        let (recorder, now) = (&self.station.recorder, self.station.recorder.now());
        let Write { fingerprint, key, kind, .. } = self.request;
        let asker = recorder.session().fold.continued_by(*fingerprint);
        match (kind, asker) {
            (Kind::NextRound, Some(number)) => return self.carry_on(number),
            (Kind::Read, _) => return self.begin().map(drop),
            _ => {}
        }
        // A client makes up a key for each message, so a retry may well have a new one. The same
        // key, though, is the same message, whatever came of it.
        let (key, message_key) =
            if matches!(kind, Kind::Send { .. }) { (None, key.as_ref()) } else { (key.as_ref(), None) };
        let mut neighbours = self.guard.neighbours.borrow_mut();
        let elsewhere = neighbours.equal(index, (*fingerprint, self.request.former), recorder.session().path())?;

        let own = self.request.fingerprints().find_map(|fingerprint| {
            let resent = recorder.session().fold.resent_by(self.station.address.identity, fingerprint, message_key);
            resent.or(recorder.session().fold.retried_by(fingerprint, key, now.steady))
        });
        let own = own.filter(|number| elsewhere.iter().all(|handle| handle.call != recorder.call(*number).id));
        if let Some(number) = own {
            let may_pose = self.may_pose(index, &recorder.session(), &recorder.call(number), now.steady)?;
            let (id, visits) = (recorder.call(number).id, recorder.call(number).visits().len());
            self.visit(id, visits, may_pose)?;
            return self.note(index, id, now.wall);
        }

        for handle in elsewhere {
            let Some((session, call, then)) = neighbours.get(&handle, now.wall) else { continue };
            let awaited = self.awaited.as_ref().filter(|(awaited, _)| awaited.call == handle.call).map(|(_, it)| *it);
            let is_unseen = call.absence(then).is_some() || is_deserted(session, call);
            let is_resent = message_key.is_some() && call.key.as_ref() == message_key && !call.is_moved;
            if awaited.is_none() && !is_resent && !(is_unseen && call.fits_key(key)) {
                continue;
            }
            let may_pose = awaited.map_or_else(|| self.may_pose(index, session, call, then), Ok)?;
            // Only the tap that holds an attempt's connection can hear its answer.
            if session.is_live && (call.is_active() || (call.open_attempt().is_some() && !call.has_lapsed(then))) {
                self.awaited = Some((handle, may_pose));
                return Ok(());
            }
            let generation = heritage::inherit(recorder, session, call, self.request.fingerprint)?;
            self.visit(call.id, 0, may_pose)?;
            self.station.claim(handle, generation);
            return self.note(index, call.id, now.wall);
        }
        let id = self.begin()?;
        self.note(index, id, now.wall)
    }

    /// After a write A, another write B and then A again, the second A may well be meant.
    fn may_pose(&self, index: &Index, session: &Session, call: &Call, now: Time) -> Result<bool, Error> {
        let last = session.fold.last();
        let since = last.wall - last.steady.since(call.opened.steady);
        let has_left = call.may_pose(now) || (is_deserted(session, call) && call.visits().len() == 1);
        Ok(has_left && !index.has_other_write(call.subject.identity, self.request.fingerprint, since)?)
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
        Ok(self.guard.step(self.request.waiter, Step::Came { may_pose })?)
    }

    /// If other guards cannot be told of the write, it is withdrawn before the engine gets to send it.
    fn note(&self, index: &Index, call: CallId, at: Time) -> Result<(), Error> {
        let noted =
            index.note_write(self.station.address.identity, self.request.fingerprint, at, &self.station.handle(call));
        Ok(noted.inspect_err(|_| self.guard.leave(self.request.waiter, false))?)
    }
}

/// Whether a guard is still serving a request of an agent that has hung up, as at a restart.
fn is_deserted(session: &Session, call: &Call) -> bool {
    session.fold.is_hung_up && !call.is_moved && !call.visits().is_empty() && call.is_under_way()
}
