//! Serves an A2A send that the guard answers.

use std::rc::Rc;

use hyper::StatusCode;

use super::callers::{Clients, Purpose};
use super::links::LinkLender;
use super::response::{Responder, ResponseSink, buffered_response, is_delivered};
use super::route::{Route, parse_a2a};
use crate::net::http::Request;
use crate::net::server::WriteReceipt;
use crate::protocol::a2a::Op;
use crate::runtime::{A2aState, Error};
use crate::tap::cancellation::Departure;
use crate::tap::faults::{Injection, track_target};
use crate::tap::guard::{Guard, GuardedSend, SendOutcome};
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
        let connection = if let Some(tap_session) = &self.session
            && guard.requests.pending.add(&pending)
        {
            tap_session.connect().and_then(|connection| {
                self.links.lend_a2a(&connection, Route::of(&parsed, &request))?;
                Ok(connection)
            })
        } else {
            Err(Error::Refused("nothing can be recorded, or too many calls are waiting".into()))
        };
        let upstream = connection.as_ref().ok().cloned();
        if let Some(upstream) = &upstream {
            upstream.set_client(caller.clone());
            let links = self.links.clone();
            let route = Route::of(&parsed, &request);
            _ = upstream.spoiled.set(Box::new(move || links.connect_spoiled_a2a(&route)));
        }
        let traceparent = request.headers.get("traceparent").and_then(|value| value.to_str().ok()).map(str::to_owned);
        let sending = GuardedSend::new(guard, &text, &parsed, &pending);
        let serving = sending.serve(connection, request.url.clone(), traceparent);
        let mut serving = std::pin::pin!(track_target(injection.as_deref(), &pending, serving));
        let mut sink = ResponseSink::Unanswered(responder);
        let receipt = WriteReceipt::new();
        let outcome = loop {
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
                outcome = &mut serving => break outcome,
                () = sink.closed(), if !pending.has_left() => {
                    guard.requests.client_left(&pending, Departure::KeepRunning);
                }
                events = new_events => sink = sink.stream(&events, &receipt).await.0,
            }
        };
        guard.requests.pending.remove(&pending);
        if let Some(received) = upstream.as_ref().and_then(|upstream| A2aState::latest_send(&upstream)) {
            self.clients.note_status(&caller, Purpose::Work, received.head.status);
        }
        let is_taken = match (outcome, sink) {
            (SendOutcome::Gone, _) => return,
            (SendOutcome::Error { status, body, is_peers }, ResponseSink::Unanswered(responder)) => {
                // Only the server's own status and headers make a client log in.
                let received =
                    if is_peers { upstream.and_then(|upstream| A2aState::latest_send(&upstream)) } else { None };
                let response = match received.filter(|received| !received.body.is_empty() || received.head.is_failure())
                {
                    Some(received) => {
                        buffered_response(received.head.status, received.headers, receipt.track(received.body))
                    }
                    None => {
                        receipt.json_response(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), body)
                    }
                };
                responder.send(response).is_ok()
            }
            (SendOutcome::Results(results), ResponseSink::Unanswered(responder)) if parsed.op == Op::Send => {
                responder.send(receipt.json_response(StatusCode::OK, results.concat())).is_ok()
            }
            (SendOutcome::Results(events), sink) => sink.stream(&events, &receipt).await.1,
            (SendOutcome::Error { body, .. }, sink) => sink.stream(&[body], &receipt).await.1,
        };
        guard.delivered(&pending, is_delivered(is_taken, receipt, injection.as_deref()).await);
    }
}
