//! Serves an MCP request that the guard may answer.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::header;
use hyper::{Response, StatusCode};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::call_exchange::CallExchange;
use super::callers::{Clients, Purpose};
use super::forward::Forwarder;
use super::legacy_sse::LegacyStreams;
use super::links::{LinkLender, is_modern};
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::response::{MAX_NOTICES, Responder, ResponseSink, TapResponse, end_to_end, is_delivered};
use super::server_response::{Head, ServerResponse};
use super::suspect_sessions::SuspectSessions;
use crate::engine::guard::{self, GuardResponse};
use crate::engine::{Attempt, FaultEffect, State};
use crate::journal::Event;
use crate::net::http::Request;
use crate::net::server::{Body, BodySender, WriteReceipt, event, json_response};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp;
use crate::protocol::wire_message::WireMessage;
use crate::runtime::{Carrier, ClientListener, EventHandler, IdInUse, OwnIds, OwnMessage};
use crate::secrets::redact;
use crate::tap::cancellation::Departure;
use crate::tap::classify::RequestClass;
use crate::tap::faults::{Injection, track_target};
use crate::tap::guard::{Guard, GuardedToolCall, Served};
use crate::tap::pending::{IdScope, PendingRequest};
use crate::tap::reply;

/// How long a client waits for the head of a response whose answer is slow.
const HEAD_PAUSE: Duration = Duration::from_millis(200);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub struct GuardedMcp {
    pub guard: Rc<Guard>,
    pub ids: Arc<OwnIds>,
    pub forwarder: Rc<Forwarder>,
    pub links: Rc<LinkLender>,
    pub clients: Rc<Clients>,
    pub recording: Rc<ExchangeRecorder>,
    pub origins: Rc<Origins>,
    pub streams: Rc<LegacyStreams>,
    pub suspect_sessions: SuspectSessions,
}

impl GuardedMcp {
    pub fn dispatch(self: Rc<Self>, request: Request, responder: Responder, injection: Option<Rc<Injection>>) {
        let guard = &self.guard;
        let text = || String::from_utf8_lossy(&request.body).into_owned();
        // Only in the HTTP+SSE transport do the answers to the client and to the guard share a stream.
        let is_id_in_use =
            self.ids.observe_client(&request.body).is_err() && self.streams.for_endpoint(&request.url).is_some();
        let class = guard.tools.classifier.classify(&request.body);
        match if is_id_in_use { RequestClass::Refuse(IdInUse::PROBLEM) } else { class } {
            RequestClass::Refuse(problem) => {
                _ = responder.send(self.recording.refuse(&request, StatusCode::BAD_REQUEST, problem));
            }
            RequestClass::Cancel
                if guard.requests.cancel(&text(), &self.scope(&request), Some(&self.clients.identify(&request))) =>
            {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
            }
            RequestClass::Answer => {
                guard.receive_answer(&request.body, Some(&self.clients.identify(&request)));
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
            }
            RequestClass::Call => _ = spawn_local(self.serve(text(), request, responder, injection)),
            RequestClass::Pass | RequestClass::Cancel => {
                _ = spawn_local(self.forwarder.clone().forward(request, responder, injection));
            }
        }
    }

    async fn serve(
        self: Rc<Self>,
        text: String,
        request: Request,
        responder: Responder,
        injection: Option<Rc<Injection>>,
    ) {
        let guard = &self.guard;
        let (notify, mut notices) = mpsc::channel(MAX_NOTICES);
        let stream = self.streams.for_endpoint(&request.url);
        let takes_events = stream.is_some()
            || request.headers.get(header::ACCEPT).is_none_or(|accept| {
                accept.to_str().is_ok_and(|accept| accept.contains("text/event-stream") || accept.contains("*/*"))
            });
        let caller = self.clients.identify(&request);
        let pending = PendingRequest::new(&text, self.scope(&request), Some(caller.clone()), move |message| {
            _ = notify.try_send(message);
        });
        pending.takes_requests.set(takes_events);
        guard.identify_client(&pending, &text, &self.client_channel(&request));
        let has_room = guard.requests.pending.add(&pending);
        let (mut server, responses) = ServerResponse::new(&request.url);
        let listener = ClientListener { responses, on_event: self.event_handler(&pending) };
        let upstream = self.links.lend_mcp(request.url.clone(), request.headers.clone(), Some(listener));
        let link = upstream.as_ref().ok().map(|upstream| upstream.link.clone());
        if let Ok(upstream) = &upstream {
            upstream.connection.set_client(caller.clone());
            let links = self.links.clone();
            let url = request.url.clone();
            let headers = request.headers.clone();
            _ = upstream.connection.spoiled.set(Box::new(move || links.connect_spoiled_mcp(&url, &headers)));
        }

        if let Some(expiry) = self.check_expired_session(&request).await {
            guard.requests.pending.remove(&pending);
            self.recording.record_frame(&request.body, |frame| Event::Ask(frame));
            _ = responder.send(TapResponse::NotRun.mark(expiry));
            return;
        }
        let legacy_stream = stream.map(|stream| stream.body_sender.clone());
        let mut exchange = CallExchange {
            guard: guard.clone(),
            ids: self.ids.clone(),
            pending: pending.clone(),
            sink: ResponseSink::Unanswered(responder),
            legacy_stream: legacy_stream.clone(),
            takes_events,
            is_in_doubt: false,
        };
        let served = {
            let serving = GuardedToolCall::new(guard, &self.ids, &text, &pending).serve(upstream, has_room);
            let mut serving = std::pin::pin!(track_target(injection.as_deref(), &pending, serving));
            loop {
                tokio::select! {
                    biased;
                    Some(notice) = notices.recv() => exchange.notify(WireMessage::bare(notice)).await,
                    arrival = server.next() => exchange.pass(arrival, &mut server).await,
                    served = &mut serving => break served,
                    () = tokio::time::sleep(HEAD_PAUSE), if exchange.sink.is_unanswered() => {
                        exchange.send_early_head(&server, self.is_being_sent(&pending));
                    }
                    // Hanging up is a cancellation only in the modern protocol, and it gives no reason.
                    () = closed(&mut exchange.sink, &legacy_stream), if !pending.has_left() => {
                        server.close();
                        let is_cancel = is_modern(&request.headers);
                        let departure = if is_cancel { pending.departure_for("") } else { Departure::KeepRunning };
                        guard.requests.client_left(&pending, departure);
                    }
                }
            }
        };
        guard.requests.pending.remove(&pending);
        let state = self.call_state(&pending);
        exchange.is_in_doubt = state == Some(State::InDoubt);
        if let Some(status) = link.as_ref().and_then(|link| link.http()?.status.get()) {
            // Unless the call is done, the status may be that of the guard's own list.
            let purpose = if state == Some(State::Done) { Purpose::Work } else { Purpose::Other };
            self.clients.note_status(&caller, purpose, status.as_u16());
        }
        // A bridge may get the guard's answer in place of the redirect, and its next write must not meet that again.
        if let Some(target) =
            link.as_ref().and_then(|link| link.http()?.offered_redirect()).filter(|_| self.is_bridge())
        {
            self.origins.remember_redirect(request.url.clone(), target);
        }
        let has_met_404 = link.as_ref().is_some_and(|link| !link.is_usable());
        if has_met_404 && let Some(session) = request.headers.get(mcp::SESSION_HEADER) {
            self.suspect_sessions.add(session);
        }
        match (served, exchange.sink) {
            (Served::Forward, ResponseSink::Unanswered(responder)) => {
                return self.forwarder.clone().forward(request, responder, injection).await;
            }
            (Served::Forward, ResponseSink::Streaming(body_sender)) if legacy_stream.is_some() => {
                return self.forward_accepted(request, &pending, body_sender, injection).await;
            }
            (Served::Gone, ResponseSink::Unanswered(responder)) => {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
            }
            (Served::Forward | Served::Gone, _) => {}
            (Served::Answer { reply, response_kind }, sink) => {
                // If the server refused the guard's own read, only its status makes the client log in.
                let refusal = link.and_then(|link| link.http()?.refusal.take());
                let refusal = refusal.filter(|_| response_kind == GuardResponse::NotRun);
                let refusal = refusal.map(|(status, headers)| Head { status, headers: end_to_end(headers) });
                let receipt = WriteReceipt::new();
                let is_taken = CallExchange { sink, ..exchange }.answer(reply, server, refusal, &receipt).await;
                let is_written = is_delivered(is_taken, receipt, injection.as_deref()).await;
                // A bridge whose client has hung up drops the answers that it could not write.
                guard.delivered(&pending, is_written && !guard.is_hung_up.get());
            }
        }
        // While a fault holds the answer back, the client is still waiting, and may cancel.
        if let Some(injection) = injection.filter(|injection| injection.kind().effect() == FaultEffect::Delay) {
            guard.requests.pending.add(&pending);
            injection.wait_until_over().await;
            guard.requests.pending.remove(&pending);
        }
    }

    /// Handles the events of the guard's own reads, and those of an attempt whose own client has gone.
    fn event_handler(&self, pending: &Rc<PendingRequest>) -> EventHandler {
        let (guard, ids, pending) = (self.guard.clone(), self.ids.clone(), pending.clone());
        Rc::new(move |event, carrier| {
            let event = WireMessage::event(event);
            let json = event.json();
            for message in Message::parse(&json).iter().take(1) {
                // A server's request needs its answer, whichever call it is for.
                let is_for_client = message.method.is_some() && (carrier == Carrier::Attempt || message.id.is_some());
                match ids.recognize(message) {
                    Some(OwnMessage::Progress(own)) => {
                        guard.requests.share_progress(own.call, own.requester.as_ref(), &event);
                    }
                    None if is_for_client => {
                        let latest = pending.call().and_then(|call| guard.requests.waiting_for(call).pop());
                        latest.as_ref().unwrap_or(&pending).send_notification(&json);
                    }
                    Some(OwnMessage::Answer(_)) | None => {}
                }
            }
        })
    }

    fn is_bridge(&self) -> bool {
        self.recording.credentials().is_some()
    }

    fn call_state(&self, pending: &PendingRequest) -> Option<State> {
        Some(self.recording.session.as_ref()?.recorder.session().call(pending.call()?)?.state())
    }

    /// Whether an attempt for this very request is waiting for the server.
    fn is_being_sent(&self, pending: &PendingRequest) -> bool {
        let Some((tap_session, (call, index))) = self.recording.session.as_ref().zip(pending.attachment.get()) else {
            return false;
        };
        let session = tap_session.recorder.session();
        session.call(call).is_some_and(|call| guard::own_attempts(call, index).iter().any(Attempt::is_awaited))
    }

    /// Forwards a read whose POST has been accepted already, so that a refusal has to go on its stream.
    async fn forward_accepted(
        &self,
        request: Request,
        pending: &PendingRequest,
        body_sender: BodySender,
        injection: Option<Rc<Injection>>,
    ) {
        let (responder, response) = oneshot::channel();
        spawn_local(self.forwarder.clone().forward(request, responder, injection));
        let status = response.await.ok().map(|response| {
            let status = response.status();
            spawn_local(http_body_util::BodyExt::collect(response.into_body()));
            status
        });
        if !status.is_some_and(|status| status.is_success()) {
            let outcome =
                status.map_or("the connection broke".into(), |status| format!("it answered with HTTP {status}"));
            let refusal =
                reply::error(&pending.id, -32000, &format!("The server did not take this request: {outcome}."));
            _ = body_sender.send(Ok(event(&refusal))).await;
        }
    }

    fn client_channel(&self, Request { url, headers, .. }: &Request) -> mcp::ClientChannel {
        let recorded = |name: &str| headers.get(name).map(|value| redact::header(name, value.as_bytes(), false));
        let stream = self.streams.for_endpoint(url).map(|stream| stream.exchange);
        mcp::ClientChannel::of_http(stream, recorded(mcp::SESSION_HEADER).as_deref(), recorded("user-agent").as_deref())
    }

    fn scope(&self, Request { url, headers, .. }: &Request) -> IdScope {
        let value = |name: &str| headers.get(name).map(|value| value.as_bytes().to_vec());
        let stream = self.streams.for_endpoint(url).map(|stream| stream.exchange.0.to_be_bytes().to_vec());
        stream.or_else(|| value(mcp::SESSION_HEADER)).map_or(IdScope::Shared, IdScope::Session)
    }

    /// The server's 404 for a ping, if the request's session is suspect and turns out to be over.
    ///
    /// A bare 404 leaves a write in doubt. Without this check, a client that stays in the dead session would put each
    /// later write in doubt too. A bridge replaces its session after a 400 as well.
    async fn check_expired_session(&self, request: &Request) -> Option<Response<Body>> {
        let session = request.headers.get(mcp::SESSION_HEADER)?;
        if !self.suspect_sessions.contains(session) {
            return None;
        }
        let body = serde_json::json!({"jsonrpc": "2.0", "id": self.ids.unused(), "method": "ping"});
        let ping = Request {
            method: request.method.clone(),
            url: self.origins.redirected(&request.url),
            headers: request.headers.clone(),
            body: body.to_string().into(),
        };
        let (responder, response) = oneshot::channel();
        spawn_local(self.forwarder.clone().forward(ping, responder, None));
        let response = tokio::time::timeout(PING_TIMEOUT, response).await.ok()?.ok()?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && self.is_bridge()) {
            return Some(response);
        }
        self.suspect_sessions.remove(session);
        spawn_local(http_body_util::BodyExt::collect(response.into_body()));
        None
    }
}

/// Waits until the client has closed its request, or the HTTP+SSE stream on which the answer was to come.
async fn closed(sink: &mut ResponseSink, legacy_stream: &Option<BodySender>) {
    match legacy_stream {
        Some(stream) => tokio::select! {
            () = stream.closed() => {}
            () = sink.closed() => {}
        },
        None => sink.closed().await,
    }
}
