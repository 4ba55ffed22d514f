//! Tracks the client's pending requests: records their steps, and notices when the client stops waiting.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::recent_requests::RecentRequests;
use crate::engine::guard::{ClientRequest, GuardResponse, RetryTerms};
use crate::engine::retry::{HangUp, MissedResult};
use crate::engine::{AbandonReason, Acceptance, Call, CallId, Caller, FaultSite, Relation, State};
use crate::journal::{self, CallOnly, ClientRequestRecord, ClientRequestStep, Event, Frame, Note};
use crate::protocol::jsonrpc::{self, AttemptRef, Message};
use crate::protocol::mcp::{CROSSING_TIME, Id, ParsedRequest, Requester};
use crate::protocol::wire_message::WireMessage;
use crate::runtime::{Error, McpClient, SharedWrites};
use crate::session::LockedWrites;
use crate::tap::cancellation::Departure;
use crate::tap::pending::{IdScope, PendingRequest, PendingRequests};
use crate::tap::session::TapSession;

pub struct RequestTracker {
    pub pending: PendingRequests,
    session: Option<Rc<TapSession>>,
    writes: Rc<SharedWrites>,
    /// The requests whose latest challenge was withdrawn, because a cancellation came after it.
    cancelled_challenges: RecentRequests,
}

impl RequestTracker {
    pub fn new(session: Option<Rc<TapSession>>, writes: Rc<SharedWrites>) -> RequestTracker {
        RequestTracker {
            pending: PendingRequests::default(),
            session,
            writes,
            cancelled_challenges: RecentRequests::default(),
        }
    }

    /// Handles a cancellation. Returns false if it is to be forwarded to the peer as it is.
    pub fn cancel(&self, text: &str, scope: &IdScope, sender: Option<&Caller>) -> bool {
        let repaired = jsonrpc::replace_non_finite(text);
        let messages = Message::parse(repaired.as_deref().unwrap_or(text));
        if let [message] = &messages[..] {
            return self.cancel_one(message, Some(text), scope, sender);
        }
        // The rest of a batch is the server's, which ignores the cancellation of an id that it never saw.
        for message in &messages {
            self.cancel_one(message, None, scope, sender);
        }
        false
    }

    /// Handles one cancellation. Its `frame` is recorded if it is not to be forwarded.
    fn cancel_one(&self, message: &Message<'_>, frame: Option<&str>, scope: &IdScope, sender: Option<&Caller>) -> bool {
        let Some((id, reason)) = ParsedRequest::new(message).cancels() else { return false };
        let id = Id::of(id);
        let is_shared = matches!(scope, IdScope::Shared);
        let mut found = self.pending.find(scope, &id);
        let relation = |pending: &PendingRequest, acceptance| match (&pending.caller, sender) {
            (Some(caller), Some(sender)) => caller.relation(sender, acceptance),
            _ => Relation::Same,
        };
        found.retain(|(pending, _)| relation(pending, Acceptance::Accepted) != Relation::Different);
        // Without a session, only the request's own credential ends it. A new one for its subject may be meant to.
        let credential = sender.and_then(|sender| sender.credential);
        let is_own = |pending: &PendingRequest| {
            let has_credential =
                credential.is_some() && pending.caller.as_ref().and_then(|own| own.credential) == credential;
            has_credential || relation(pending, Acceptance::Unproven) == Relation::Same
        };
        let mark_if_meant = |pending: &PendingRequest, is_waiting: bool| {
            if is_waiting || self.is_answer_withheld(pending) {
                self.mark_possibly_left(pending);
            } else if pending.missed_answer(&reason).is_some() {
                self.mark_possibly_missed(pending);
            }
        };
        if is_shared && !found.iter().any(|(pending, _)| is_own(pending)) {
            let overlaps = |pending: &PendingRequest| {
                pending.caller.as_ref().zip(sender).is_some_and(|(own, sender)| own.overlaps(sender))
            };
            for (pending, is_waiting) in found.iter().filter(|(pending, _)| overlaps(pending)) {
                mark_if_meant(pending, *is_waiting);
            }
            return false;
        }
        found.retain(|(pending, _)| !is_shared || is_own(pending));
        let Some((pending, is_waiting)) = found.first() else { return false };
        if is_shared && (found.len() > 1 || self.has_forwarded(&id)) {
            for (pending, is_waiting) in &found {
                mark_if_meant(pending, *is_waiting);
            }
            return false;
        }
        // A client may cancel twice. If its timeout has been held back, so is the abort that follows.
        let is_taken = *is_waiting || pending.has_left();
        if is_taken && let (Some(tap_session), Some(text)) = (&self.session, frame) {
            let call = pending.call();
            _ = tap_session
                .recorder
                .record_frame(tap_session.link, text.as_bytes(), |frame| Event::Ask(Frame { call, ..frame }));
        }
        if pending.has_left() {
            return true;
        }
        if *is_waiting || self.is_answer_withheld(pending) {
            pending.requester.stop_progress();
            self.client_left(pending, pending.departure_for(&reason));
            return is_taken;
        }
        match pending.missed_answer(&reason) {
            Some(MissedResult::Certainly) => self.client_left(pending, Departure::KeepRunning),
            Some(MissedResult::Possibly) => self.mark_possibly_missed(pending),
            None => {}
        }
        false
    }

    /// Whether a fault has kept a request's answer from the client, for which the request is then still open.
    fn is_answer_withheld(&self, pending: &PendingRequest) -> bool {
        let Some((tap_session, (call, request_index))) = self.session.as_ref().zip(pending.attachment.get()) else {
            return false;
        };
        tap_session.read_new_records();
        let session = tap_session.recorder.session();
        session.call(call).is_some_and(|call| call.is_answer_withheld(FaultSite::Visit(request_index)))
    }

    /// Whether a request with this id and no session has bypassed the guard, and could be cancelled now.
    fn has_forwarded(&self, id: &Id) -> bool {
        let Some(tap_session) = &self.session else { return false };
        tap_session.read_new_records();
        let session = tap_session.recorder.session();
        let now = tap_session.recorder.now().steady;
        let age = |attempt_ref: AttemptRef| {
            let end =
                session.calls()[attempt_ref.call].attempts.get(attempt_ref.attempt).and_then(|attempt| attempt.end());
            end.map_or(Duration::ZERO, |(at, _)| now.since(at))
        };
        let decoder = session.state.decoder(tap_session.link);
        decoder.is_some_and(|decoder| {
            decoder.requests_with_id(None, id).any(|attempt_ref| age(attempt_ref) < CROSSING_TIME)
        })
    }

    /// The client may not have seen the answer to this request.
    fn mark_possibly_missed(&self, pending: &PendingRequest) {
        pending.may_have_left.set(true);
        // Some clients cancel after every answer. Their second challenge has to count, or no repeat could ever be sent.
        match pending.challenge.get() {
            Some((_, request)) if self.cancelled_challenges.includes(request) => {
                self.cancelled_challenges.remove(request);
            }
            Some((_, request)) => {
                self.cancelled_challenges.add(request);
                self.withdraw_challenge(pending);
            }
            None => {}
        }
        _ = self.record_step(pending, ClientRequestStep::MayHaveLeft);
    }

    /// The client may have stopped waiting for this request. It still gets its answer, and a hold fails closed.
    pub(super) fn mark_possibly_left(&self, pending: &PendingRequest) {
        self.mark_possibly_missed(pending);
        let Some((tap_session, (call, _))) = self.session.as_ref().zip(pending.attachment.get()) else { return };
        let is_unsent =
            |call: &Call| call.has_active_run() && (call.state() == State::Held || call.attempts.is_empty());
        if tap_session.recorder.session().call(call).is_some_and(is_unsent) {
            let text = "a client with no session cancelled a request with its id, so it was not sent".into();
            _ = tap_session.recorder.record(Event::Note(Note {
                peer: tap_session.address.identity,
                call: Some(call),
                text,
            }));
            _ = tap_session.recorder.record(Event::Cancel(CallOnly { call }));
        }
    }

    /// The client is no longer waiting for this request.
    pub fn client_left(&self, pending: &PendingRequest, departure: Departure) {
        self.withdraw_challenge(pending);
        let aborts = departure == Departure::Abort;
        if pending.departure.replace(Some(departure)).is_some()
            || self.record_step(pending, ClientRequestStep::Left { aborts }).is_err()
            || !aborts
        {
            return;
        }
        // The engine cancels an attempt that it is watching, but not one that was only joined.
        let (Some(tap_session), Some(id)) = (&self.session, pending.call()) else { return };
        let Some(call) = tap_session.recorder.session().state.call_index(id) else { return };
        if tap_session.recorder.call(call).is_active() {
            return;
        }
        for link in tap_session.live.connections().into_iter().flat_map(|connection| McpClient::of(&connection).links())
        {
            for attempt in link.attempts_in_flight(call) {
                _ = link.cancel(attempt, AbandonReason::Quit);
            }
        }
    }

    /// A challenge that the client may not have seen clears nothing.
    fn withdraw_challenge(&self, pending: &PendingRequest) {
        if let Some((challenge, _)) = pending.challenge.take() {
            self.change_index(move |mut writes| Ok(writes.remove_challenge(challenge)?));
        }
    }

    /// The response to a request has been written to its client.
    pub(super) fn delivered(&self, pending: &PendingRequest) {
        _ = self.record_step(pending, ClientRequestStep::Delivered);
        if let Some((challenge, _)) = pending.challenge.get() {
            self.change_index(move |mut writes| Ok(writes.mark_challenge_delivered(challenge)?));
        }
    }

    fn change_index(&self, change: impl Fn(LockedWrites<'_>) -> Result<(), Error> + 'static) {
        let Some(tap_session) = self.session.clone() else { return };
        let writes = self.writes.clone();
        let mut changed = Box::pin(async move {
            _ = writes.with_lock(&tap_session.recorder, tap_session.address.identity, || false, change).await;
        });
        // The client's next request may be here already, so the first try is made at once.
        if (&mut changed).now_or_never().is_none() {
            tokio::task::spawn_local(changed);
        }
    }

    /// The client has closed its input. Notes which requests it still waits for.
    pub fn hang_up(&self, hang_up: HangUp) {
        for pending in self.pending.waiting() {
            pending.is_piped.set(hang_up.still_awaits(pending.received_at.elapsed()));
        }
    }

    /// Whether a script waits for a request that has no call yet, and so may still need the server's input.
    pub fn has_unmatched_piped(&self) -> bool {
        self.pending
            .waiting()
            .iter()
            .any(|pending| pending.is_piped.get() && pending.call().is_none() && !pending.has_left())
    }

    /// The client has hung up, and only a script is still waiting.
    pub fn abandon_unless_piped(&self) {
        for pending in self.pending.waiting().iter().filter(|pending| !pending.is_piped.get()) {
            self.client_left(pending, Departure::KeepRunning);
        }
    }

    /// The tap is closing, so no client is waiting any more.
    pub fn abandon_all(&self) {
        for pending in self.pending.waiting() {
            self.client_left(&pending, Departure::KeepRunning);
        }
    }

    /// The requests that are waiting for a call, the latest last.
    pub fn waiting_for(&self, call: CallId) -> Vec<Rc<PendingRequest>> {
        let mut waiting = self.pending.waiting();
        waiting.retain(|pending| pending.call() == Some(call) && !pending.has_left());
        waiting
    }

    /// Gives an attempt's progress to the retries that have joined it. Its `origin` gets it on the server's own stream.
    pub fn share_progress(&self, call: CallId, origin: Option<&Arc<Requester>>, notification: &WireMessage) {
        for pending in self.waiting_for(call) {
            pending.note_progress(notification);
            if origin.is_none_or(|origin| !Arc::ptr_eq(origin, &pending.requester))
                && let Some(translated) = pending.requester.translate_progress(notification.clone())
            {
                pending.send_notification(&translated.json());
            }
        }
    }

    /// Records that a client which had lost its stream gets the call's answer by resuming that stream.
    ///
    /// Returns false if the client must not get the answer in that way, because a request of its is still waiting.
    pub fn record_replayed_answer(&self, call: CallId) -> bool {
        let Some(TapSession { recorder, .. }) = self.session.as_deref() else { return false };
        let Some(requests) = recorder.session().call(call).map(|call| call.client_requests().to_vec()) else {
            return false;
        };
        let terms = RetryTerms { can_reuse_result: true, ..RetryTerms::default() };
        let steps = [
            ClientRequestStep::came(terms, None, Duration::ZERO),
            ClientRequestStep::Told(GuardResponse::HandedOver),
            ClientRequestStep::Delivered,
        ];
        let record = |step| recorder.record(Event::Visit(ClientRequestRecord { call, visit: requests.len(), step }));
        !requests.iter().any(ClientRequest::is_open) && steps.into_iter().all(|step| record(step).is_ok())
    }

    pub(super) fn record_step(&self, pending: &PendingRequest, step: ClientRequestStep) -> Result<(), journal::Error> {
        let Some((tap_session, (call, request_index))) = self.session.as_ref().zip(pending.attachment.get()) else {
            return Ok(());
        };
        tap_session.recorder.record(Event::Visit(ClientRequestRecord { call, visit: request_index, step })).map(drop)
    }

    /// Records a frame that belongs to no call, if anything can be recorded.
    pub(super) fn record_frame(&self, text: &str, describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        if let Some(tap_session) = &self.session {
            _ = tap_session.recorder.record_frame(tap_session.link, text.as_bytes(), describe);
        }
    }

    /// Records what the client is about to be told of its call.
    pub(super) fn record_response(
        &self,
        tap_session: &TapSession,
        pending: &PendingRequest,
        body: &[u8],
        response_kind: GuardResponse,
    ) -> Result<(), Error> {
        let call = pending.call();
        if !body.is_empty() {
            tap_session.recorder.record_frame(tap_session.link, body, |frame| Event::Tell(Frame { call, ..frame }))?;
        }
        Ok(self.record_step(pending, ClientRequestStep::Told(response_kind))?)
    }
}
