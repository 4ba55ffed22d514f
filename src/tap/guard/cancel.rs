//! Learns that an agent is no longer waiting for a request, or may not be.

use std::time::Duration;

use super::Guard;
use crate::engine::{Acceptance, Call, Caller, Leave, Relation, State};
use crate::journal::{About, Event, Frame, Note, Step};
use crate::protocol::jsonrpc::{self, Message, Ticket};
use crate::protocol::mcp::{Asking, Id};
use crate::tap::pending::{CROSSING_TIME, Scope, Waiter};

impl Guard {
    /// Takes a cancellation. Returns false if the peer is to get it as it is.
    pub fn cancel(&self, text: &str, scope: &Scope, sender: Option<&Caller>) -> bool {
        let mended = jsonrpc::mend(text);
        let messages = Message::parse(mended.as_deref().unwrap_or(text));
        if let [message] = &messages[..] {
            return self.cancel_one(message, Some(text), scope, sender);
        }
        // The rest of a batch is the server's, which ignores the cancellation of an id that it never saw.
        for message in &messages {
            self.cancel_one(message, None, scope, sender);
        }
        false
    }

    /// Takes one cancellation. Its `frame` is recorded if the peer is not to get it.
    fn cancel_one(&self, message: &Message<'_>, frame: Option<&str>, scope: &Scope, sender: Option<&Caller>) -> bool {
        let Some((id, reason)) = Asking::new(message).cancels() else { return false };
        let (id, is_shared) = (Id::of(id), matches!(scope, Scope::Shared));
        let mut found = self.waiters.find(scope, &id);
        let relation = |waiter: &Waiter, acceptance| match (&waiter.caller, sender) {
            (Some(caller), Some(sender)) => caller.relation(sender, acceptance),
            _ => Relation::Same,
        };
        found.retain(|(waiter, _)| relation(waiter, Acceptance::Accepted) != Relation::Different);
        // Without a session, only the request's own credential ends it. A new one for its subject may be meant to.
        let credential = sender.and_then(|sender| sender.credential);
        let is_own = |waiter: &Waiter| {
            let has_credential =
                credential.is_some() && waiter.caller.as_ref().and_then(|own| own.credential) == credential;
            has_credential || relation(waiter, Acceptance::Unproven) == Relation::Same
        };
        if is_shared && !found.iter().any(|(waiter, _)| is_own(waiter)) {
            let overlaps =
                |waiter: &Waiter| waiter.caller.as_ref().zip(sender).is_some_and(|(own, sender)| own.overlaps(sender));
            for (waiter, _) in found.iter().filter(|(waiter, _)| overlaps(waiter)) {
                self.suspect(waiter);
            }
            return false;
        }
        found.retain(|(waiter, _)| !is_shared || is_own(waiter));
        let Some((waiter, is_waiting)) = found.first() else { return false };
        if is_shared && (found.len() > 1 || self.has_forwarded(&id)) {
            found.iter().for_each(|(waiter, _)| self.suspect(waiter));
            return false;
        }
        if let Some((station, text)) = self.station.as_ref().zip(frame).filter(|_| *is_waiting) {
            let call = waiter.place.get().map(|(call, _)| call);
            _ = station.recorder.record_frame(station.link, text.as_bytes(), |it| Event::Ask(Frame { call, ..it }));
        }
        self.leave(waiter, waiter.is_abort(&reason));
        *is_waiting
    }

    /// Whether a request with this id and no session has gone round the guard, and could be cancelled now.
    fn has_forwarded(&self, id: &Id) -> bool {
        let Some(station) = &self.station else { return false };
        station.listen();
        let (session, now) = (station.recorder.session(), station.recorder.now().steady);
        let age = |ticket: Ticket| {
            let end = session.calls()[ticket.call].attempts.get(ticket.attempt).and_then(|attempt| attempt.end());
            end.map_or(Duration::ZERO, |(at, _)| now.since(at))
        };
        let decoder = session.fold.decoder(station.link);
        decoder.is_some_and(|decoder| decoder.bearers(None, id).any(|ticket| age(ticket) < CROSSING_TIME))
    }

    /// The agent may have stopped waiting for this request. It still gets its answer, and a hold fails closed.
    pub(super) fn suspect(&self, waiter: &Waiter) {
        waiter.may_have_left.set(true);
        _ = self.step(waiter, Step::MayHaveLeft);
        let Some((station, (call, _))) = self.station.as_ref().zip(waiter.place.get()) else { return };
        let is_unsent = |call: &Call| call.is_driven() && (call.state() == State::Held || call.attempts.is_empty());
        if station.recorder.session().call(call).is_some_and(is_unsent) {
            let text = "a client with no session cancelled a request with its id, so it was not sent".into();
            _ = station.recorder.record(Event::Note(Note { peer: station.address.identity, call: Some(call), text }));
            _ = station.recorder.record(Event::Cancel(About { call }));
        }
    }

    /// The agent is no longer waiting for this request.
    pub fn leave(&self, waiter: &Waiter, aborts: bool) {
        if waiter.aborts.replace(Some(aborts)).is_some() || self.step(waiter, Step::Left { aborts }).is_err() {
            return;
        }
        // The engine cancels an attempt that it is watching, but not one that was only joined.
        let Some((station, (id, _))) = self.station.as_ref().zip(waiter.place.get()).filter(|_| aborts) else { return };
        let number = station.recorder.session().fold.number(id);
        let Some(call) = number.filter(|number| !station.recorder.call(*number).is_active()) else { return };
        for link in station.owner.connections().into_iter().flat_map(|connection| connection.links()) {
            link.tickets(call).into_iter().for_each(|ticket| _ = link.cancel(ticket, Leave::Quit));
        }
    }

    /// Says whether an answer reached the agent's side. One that did not is handed over again.
    pub fn delivered(&self, waiter: &Waiter, is_delivered: bool) {
        if let (Some(station), Some(challenge), false) = (&self.station, waiter.challenge.take(), is_delivered) {
            _ = self.with_index(station, |index| Ok(index.remove_challenge(challenge)?));
        }
        if is_delivered { _ = self.step(waiter, Step::Delivered) } else { self.leave(waiter, false) }
    }
}
