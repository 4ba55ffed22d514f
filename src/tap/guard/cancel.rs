//! Learns that an agent is no longer waiting for a request, or may not be.

use std::time::Duration;

use super::Guard;
use crate::engine::{AbandonReason, Acceptance, Call, Caller, Relation, State};
use crate::journal::{CallOnly, ClientRequestStep, Event, Frame, Note};
use crate::protocol::jsonrpc::{self, AttemptRef, Message};
use crate::protocol::mcp::{Id, ParsedRequest};
use crate::tap::pending::{CROSSING_TIME, IdScope, PendingRequest};

impl Guard {
    /// Takes a cancellation. Returns false if the peer is to get it as it is.
    pub fn cancel(&self, text: &str, scope: &IdScope, sender: Option<&Caller>) -> bool {
        let mended = jsonrpc::replace_non_finite(text);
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
    fn cancel_one(&self, message: &Message<'_>, frame: Option<&str>, scope: &IdScope, sender: Option<&Caller>) -> bool {
        let Some((id, reason)) = ParsedRequest::new(message).cancels() else { return false };
        let (id, is_shared) = (Id::of(id), matches!(scope, IdScope::Shared));
        let mut found = self.pending.find(scope, &id);
        let relation = |waiter: &PendingRequest, acceptance| match (&waiter.caller, sender) {
            (Some(caller), Some(sender)) => caller.relation(sender, acceptance),
            _ => Relation::Same,
        };
        found.retain(|(waiter, _)| relation(waiter, Acceptance::Accepted) != Relation::Different);
        // Without a session, only the request's own credential ends it. A new one for its subject may be meant to.
        let credential = sender.and_then(|sender| sender.credential);
        let is_own = |waiter: &PendingRequest| {
            let has_credential =
                credential.is_some() && waiter.caller.as_ref().and_then(|own| own.credential) == credential;
            has_credential || relation(waiter, Acceptance::Unproven) == Relation::Same
        };
        if is_shared && !found.iter().any(|(waiter, _)| is_own(waiter)) {
            let overlaps = |waiter: &PendingRequest| {
                waiter.caller.as_ref().zip(sender).is_some_and(|(own, sender)| own.overlaps(sender))
            };
            for (waiter, _) in found.iter().filter(|(waiter, _)| overlaps(waiter)) {
                self.mark_possibly_left(waiter);
            }
            return false;
        }
        found.retain(|(waiter, _)| !is_shared || is_own(waiter));
        let Some((waiter, is_waiting)) = found.first() else { return false };
        if is_shared && (found.len() > 1 || self.has_forwarded(&id)) {
            found.iter().for_each(|(waiter, _)| self.mark_possibly_left(waiter));
            return false;
        }
        if let Some((station, text)) = self.session.as_ref().zip(frame).filter(|_| *is_waiting) {
            let call = waiter.attachment.get().map(|(call, _)| call);
            _ = station.recorder.record_frame(station.link, text.as_bytes(), |it| Event::Ask(Frame { call, ..it }));
        }
        self.client_left(waiter, waiter.is_abort(&reason));
        *is_waiting
    }

    /// Whether a request with this id and no session has gone round the guard, and could be cancelled now.
    fn has_forwarded(&self, id: &Id) -> bool {
        let Some(station) = &self.session else { return false };
        station.read_new_records();
        let (session, now) = (station.recorder.session(), station.recorder.now().steady);
        let age = |ticket: AttemptRef| {
            let end = session.calls()[ticket.call].attempts.get(ticket.attempt).and_then(|attempt| attempt.end());
            end.map_or(Duration::ZERO, |(at, _)| now.since(at))
        };
        let decoder = session.state.decoder(station.link);
        decoder.is_some_and(|decoder| decoder.requests_with_id(None, id).any(|ticket| age(ticket) < CROSSING_TIME))
    }

    /// The agent may have stopped waiting for this request. It still gets its answer, and a hold fails closed.
    pub(super) fn mark_possibly_left(&self, waiter: &PendingRequest) {
        waiter.may_have_left.set(true);
        _ = self.record_step(waiter, ClientRequestStep::MayHaveLeft);
        let Some((station, (call, _))) = self.session.as_ref().zip(waiter.attachment.get()) else { return };
        let is_unsent =
            |call: &Call| call.has_active_run() && (call.state() == State::Held || call.attempts.is_empty());
        if station.recorder.session().call(call).is_some_and(is_unsent) {
            let text = "a client with no session cancelled a request with its id, so it was not sent".into();
            _ = station.recorder.record(Event::Note(Note { peer: station.address.identity, call: Some(call), text }));
            _ = station.recorder.record(Event::Cancel(CallOnly { call }));
        }
    }

    /// The agent is no longer waiting for this request.
    pub fn client_left(&self, waiter: &PendingRequest, aborts: bool) {
        if waiter.aborts.replace(Some(aborts)).is_some()
            || self.record_step(waiter, ClientRequestStep::Left { aborts }).is_err()
        {
            return;
        }
        // The engine cancels an attempt that it is watching, but not one that was only joined.
        let Some((station, (id, _))) = self.session.as_ref().zip(waiter.attachment.get()).filter(|_| aborts) else {
            return;
        };
        let number = station.recorder.session().state.call_index(id);
        let Some(call) = number.filter(|number| !station.recorder.call(*number).is_active()) else { return };
        for link in station.live.connections().into_iter().flat_map(|connection| connection.links()) {
            link.attempts_in_flight(call).into_iter().for_each(|ticket| _ = link.cancel(ticket, AbandonReason::Quit));
        }
    }

    /// Says whether an answer reached the agent's side. One that did not is handed over again.
    pub fn delivered(&self, waiter: &PendingRequest, is_delivered: bool) {
        if let (Some(station), Some(challenge), false) = (&self.session, waiter.challenge.take(), is_delivered) {
            _ = self.with_index(station, |index| Ok(index.remove_challenge(challenge)?));
        }
        if is_delivered {
            _ = self.record_step(waiter, ClientRequestStep::Delivered)
        } else {
            self.client_left(waiter, false)
        }
    }
}
