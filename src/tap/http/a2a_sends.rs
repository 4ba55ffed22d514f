//! Serves an A2A send that the guard answers.

use std::rc::Rc;

use hyper::StatusCode;
use tokio::time::timeout;

use super::callers::{Clients, Purpose};
use super::links::LinkLender;
use super::response::{Responder, ResponseSink, is_delivered};
use super::route::{Route, parse_a2a};
use super::server_response::{Arrival, ServerResponse, TRAILING_SILENCE};
use crate::net::http::Request;
use crate::net::server::WriteReceipt;
use crate::protocol::a2a::Op;
use crate::runtime::Error;
use crate::tap::cancellation::Departure;
use crate::tap::faults::{Injection, track_target};
use crate::tap::guard::{Guard, GuardedSend, SendOutcome, StreamEnd};
use crate::tap::pending::{IdScope, PendingRequest};
use crate::tap::session::TapSession;

pub struct GuardedA2a {
    pub guard: Rc<Guard>,
    pub session: Option<Rc<TapSession>>,
    pub links: Rc<LinkLender>,
    pub clients: Rc<Clients>,
}

impl GuardedA2a {
    /// Whether the guard has to answer this operation itself.
    pub fn takes(&self, op: Op) -> bool {
        op.is_send() && !self.guard.tools.can_forward_sends()
    }

    pub async fn serve(self: Rc<Self>, request: Request, responder: Responder, injection: Option<Rc<Injection>>) {
        let guard = &self.guard;
        let Some(parsed) = parse_a2a(&request) else { return };
        let text = String::from_utf8_lossy(&request.body);
        let caller = self.clients.identify(&request);
        let pending = PendingRequest::new(&text, IdScope::Shared, Some(caller.clone()), drop);
        let (mut server, responses) = ServerResponse::new(&request.url);
        let connection = if let Some(tap_session) = &self.session
            && guard.requests.pending.add(&pending)
        {
            tap_session.connect().and_then(|connection| {
                self.links.lend_a2a(&connection, Route::of(&parsed, &request), Some(responses))?;
                Ok(connection)
            })
        } else {
            Err(Error::Refused("nothing can be recorded, or too many calls are waiting".into()))
        };
        if let Ok(upstream) = &connection {
            upstream.set_client(caller.clone());
            let links = self.links.clone();
            let route = Route::of(&parsed, &request);
            _ = upstream.spoiled.set(Box::new(move || links.connect_spoiled_a2a(&route)));
        }
        let traceparent = request.headers.get("traceparent").and_then(|value| value.to_str().ok()).map(str::to_owned);
        let sending = GuardedSend::new(guard, &text, &parsed, &pending);
        let serving = sending.serve(connection, request.url.clone(), traceparent);
        let mut serving = std::pin::pin!(track_target(injection.as_deref(), &pending, serving));
        let mut exchange = SendExchange {
            sending: &sending,
            sink: ResponseSink::Unanswered(responder),
            receipt: WriteReceipt::new(),
            is_passing_stream: false,
            held_error: None,
        };
        let handled = loop {
            let new_events = async {
                let (Some(tap_session), Op::Stream) = (&self.session, parsed.op) else {
                    return std::future::pending().await;
                };
                loop {
                    let events = sending.events();
                    if !events.is_empty() {
                        return events;
                    }
                    tap_session.recorder.changed(None).await;
                }
            };
            tokio::select! {
                biased;
                arrival = server.next() => exchange.pass(arrival, &mut server).await,
                handled = &mut serving => break handled,
                () = exchange.sink.closed(), if !pending.has_left() => {
                    server.close();
                    guard.requests.client_left(&pending, Departure::KeepRunning);
                }
                events = new_events, if !exchange.is_passing_stream => {
                    exchange.sink.stream(&events, &exchange.receipt).await;
                }
            }
        };
        // A poll may have shown the task's end before its stream has.
        while exchange.is_passing_stream
            && sending.stream_end().is_none()
            && let Ok(Some(event)) = timeout(TRAILING_SILENCE, server.next_event()).await
        {
            exchange.pass(Arrival::Event(event), &mut server).await;
        }
        guard.requests.pending.remove(&pending);
        if let Some(head) = server.head() {
            self.clients.note_status(&caller, Purpose::Work, head.status.as_u16());
        }
        let has_body = exchange.sink.is_unanswered() && server.head().is_some();
        let whole = exchange.held_error.take().or_else(|| has_body.then(|| server.take_body()));
        let outcome = sending.finish(handled, whole);
        if let Some((is_taken, receipt, mut sink)) = exchange.answer(outcome, parsed.op, &server).await {
            guard.delivered(&pending, is_delivered(is_taken, receipt, injection.as_deref()).await);
            if let Some(sink) = &mut sink {
                pass_trailing_events(&sending, &mut server, sink).await;
            }
        }
    }
}

/// The client's end of a guarded send.
struct SendExchange<'a> {
    sending: &'a GuardedSend<'a>,
    sink: ResponseSink,
    receipt: WriteReceipt,
    /// The agent's stream for this very request is open, and its events go to the client as they come.
    is_passing_stream: bool,
    /// An error that opened the agent's stream. It waits, because a search may yet find the task.
    held_error: Option<Vec<u8>>,
}

impl SendExchange<'_> {
    async fn pass(&mut self, arrival: Arrival, server: &mut ServerResponse) {
        match arrival {
            Arrival::Head(head) => {
                self.held_error = None;
                self.is_passing_stream = head.is_stream();
                if head.is_stream() {
                    self.sink.begin_stream(Some(&head));
                }
            }
            Arrival::Event(event) if self.sending.may_pass(&event) => {
                _ = self.sink.write(self.receipt.track(event)).await;
            }
            Arrival::Event(error) => {
                self.held_error = Some(error);
                self.is_passing_stream = false;
                server.pause();
            }
            Arrival::End => self.is_passing_stream = false,
        }
    }

    /// Sends the outcome. Returns whether the connection took it, and the sink if more events may follow.
    async fn answer(
        self,
        outcome: SendOutcome,
        op: Op,
        server: &ServerResponse,
    ) -> Option<(bool, WriteReceipt, Option<ResponseSink>)> {
        let receipt = self.receipt;
        let is_taken = match (outcome, self.sink) {
            (SendOutcome::Gone, _) => return None,
            (SendOutcome::Peers(body), ResponseSink::Unanswered(responder)) => {
                server.with_body(body, &receipt).is_some_and(|response| responder.send(response).is_ok())
            }
            (SendOutcome::Peers(rest), mut sink) => {
                let is_taken = sink.write(receipt.track(rest)).await;
                return Some((is_taken, receipt, Some(sink)));
            }
            (SendOutcome::Error { status, body }, ResponseSink::Unanswered(responder)) => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
                responder.send(receipt.json_response(status, body)).is_ok()
            }
            (SendOutcome::Results(results), ResponseSink::Unanswered(responder)) if op == Op::Send => {
                let mut response = receipt.json_response(StatusCode::OK, results.concat());
                if let Some(head) = server.head().filter(|head| head.status.is_success()) {
                    response.headers_mut().extend(head.headers_apart_from_body());
                }
                responder.send(response).is_ok()
            }
            (SendOutcome::Results(events), mut sink) => sink.stream(&events, &receipt).await,
            (SendOutcome::Error { body, .. }, mut sink) => sink.stream(&[body], &receipt).await,
        };
        Some((is_taken, receipt, None))
    }
}

/// Passes on the rest of a stream whose task has stopped working. A task that waits for a login goes on in it.
async fn pass_trailing_events(sending: &GuardedSend<'_>, server: &mut ServerResponse, sink: &mut ResponseSink) {
    loop {
        let may_be_silent = matches!(sending.stream_end(), None | Some(StreamEnd::Interrupted));
        let event = tokio::select! {
            event = server.next_event() => event,
            () = tokio::time::sleep(TRAILING_SILENCE), if !may_be_silent => None,
            () = sink.closed() => None,
        };
        let Some(event) = event else { return };
        sending.may_pass(&event);
        sink.write(event.into()).await;
    }
}
