//! Serves an MCP request that the guard may answer.

use std::rc::Rc;
use std::time::Duration;

use hyper::header::{self, HeaderMap};
use hyper::{Response, StatusCode};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::callers::{Clients, Purpose};
use super::forward::Forwarder;
use super::legacy_sse::LegacyStreams;
use super::links::{LinkLender, is_modern};
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::response::{MAX_NOTICES, Responder, ResponseSink, end_to_end, is_delivered};
use super::suspect_sessions::SuspectSessions;
use crate::engine::guard::GuardResponse;
use crate::engine::{FaultEffect, State};
use crate::journal::Event;
use crate::net::http::Request;
use crate::net::server::{Body, BodySender, WriteReceipt, event, json_response};
use crate::protocol::mcp;
use crate::secrets::redact;
use crate::tap::cancellation::Departure;
use crate::tap::classify::RequestClass;
use crate::tap::faults::{Injection, track_target};
use crate::tap::guard::{Guard, GuardedToolCall, Served};
use crate::tap::pending::{IdScope, PendingRequest};
use crate::tap::reply;

/// How often a slow write is checked for the head of its response.
const HEAD_PAUSE: Duration = Duration::from_millis(200);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub struct GuardedMcp {
    pub guard: Rc<Guard>,
    /// The start of the id of each request of our own.
    pub tag: String,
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
        match guard.tools.classifier.classify(&request.body) {
            RequestClass::Refuse(problem) => {
                _ = responder.send(self.recording.refuse(&request, StatusCode::BAD_REQUEST, problem));
            }
            RequestClass::Cancel
                if guard.requests.cancel(&text(), &self.scope(&request), Some(&self.clients.identify(&request))) =>
            {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
            }
            RequestClass::Call => _ = spawn_local(self.serve(text(), request, responder, injection)),
            RequestClass::Pass | RequestClass::Cancel => {
                _ = spawn_local(self.forwarder.clone().forward(request, responder, injection))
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
            if takes_events {
                _ = notify.try_send(message);
            }
        });
        guard.identify_client(&pending, &text, &self.client_channel(&request));
        let has_room = guard.requests.pending.add(&pending);
        let on_message = {
            let guard = guard.clone();
            let tag = self.tag.clone();
            let pending = pending.clone();
            move |message: &str| guard.requests.relay_notification(message, &tag, pending.call())
        };
        let upstream = self.links.lend_mcp(request.url.clone(), request.headers.clone(), Rc::new(on_message));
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
            _ = responder.send(expiry);
            return;
        }
        let mut sink = match &stream {
            Some(stream) => {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
                ResponseSink::Streaming(stream.body_sender.clone())
            }
            None => ResponseSink::Unanswered(responder),
        };
        let may_stream = takes_events && injection.is_none();
        let served = {
            let serving = GuardedToolCall::new(guard, &text, &pending).serve(upstream, has_room);
            let mut serving = std::pin::pin!(track_target(injection.as_deref(), &pending, serving));
            loop {
                tokio::select! {
                    biased;
                    Some(notice) = notices.recv() => sink = sink.notify(&notice),
                    served = &mut serving => break served,
                    () = self.wait_for_head(&pending), if may_stream && matches!(sink, ResponseSink::Unanswered(_)) => {
                        sink = ResponseSink::Streaming(sink.into_body_sender());
                    }
                    // Hanging up is a cancellation only in the modern protocol, and it gives no reason.
                    () = sink.closed(), if !pending.has_left() => {
                        let is_cancel = is_modern(&request.headers);
                        let departure = if is_cancel { pending.departure_for("") } else { Departure::KeepRunning };
                        guard.requests.client_left(&pending, departure);
                    }
                }
            }
        };
        guard.requests.pending.remove(&pending);
        if let Some(status) = link.as_ref().and_then(|link| link.http()?.status.get()) {
            // Unless the call is done, the status may be that of the guard's own list.
            let is_done = self.recording.session.as_ref().zip(pending.attachment.get()).is_some_and(
                |(tap_session, (call, _))| {
                    tap_session.recorder.session().call(call).is_some_and(|call| call.state() == State::Done)
                },
            );
            let purpose = if is_done { Purpose::Work } else { Purpose::Other };
            self.clients.note_status(&caller, purpose, status.as_u16());
        }
        let has_met_404 = link.as_ref().is_some_and(|link| !link.is_usable());
        if has_met_404 && let Some(session) = request.headers.get(mcp::SESSION_HEADER) {
            self.suspect_sessions.add(session);
        }
        let receipt = WriteReceipt::new();
        match (served, sink) {
            (Served::Forward, ResponseSink::Unanswered(responder)) => {
                return self.forwarder.clone().forward(request, responder, injection).await;
            }
            (Served::Forward, ResponseSink::Streaming(body_sender)) if stream.is_some() => {
                return self.forward_accepted(request, &pending, body_sender, injection).await;
            }
            (Served::Gone, ResponseSink::Unanswered(responder)) => {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
            }
            (Served::Forward | Served::Gone, ResponseSink::Streaming(_)) => {}
            (Served::Answer { body, .. }, ResponseSink::Streaming(body_sender)) => {
                let is_taken = body_sender.send(Ok(receipt.track(event(&body)))).await.is_ok();
                guard.delivered(&pending, is_delivered(is_taken, receipt, injection.as_deref()).await);
            }
            (Served::Answer { body, response_kind }, ResponseSink::Unanswered(responder)) => {
                // Only the server's own status makes a client log in, or open a new session.
                let refusal = link.and_then(|link| link.http()?.refusal.take());
                let refusal = if response_kind == GuardResponse::NotRun { refusal } else { None };
                let (status, mut headers) = refusal.unwrap_or((StatusCode::OK, HeaderMap::new()));
                let mut response = receipt.json_response(status, body);
                headers.remove(header::CONTENT_LENGTH);
                headers.remove(header::CONTENT_TYPE);
                response.headers_mut().extend(end_to_end(headers));
                let is_taken = responder.send(response).is_ok();
                guard.delivered(&pending, is_delivered(is_taken, receipt, injection.as_deref()).await);
            }
        }
        // While a fault holds the answer back, the client is still waiting, and may cancel.
        if let Some(injection) = injection.filter(|injection| injection.kind().effect() == FaultEffect::Delay) {
            guard.requests.pending.add(&pending);
            injection.wait_until_over().await;
            guard.requests.pending.remove(&pending);
        }
    }

    /// Waits until a slow write has the head of its response. Some clients end their whole session if they get none.
    async fn wait_for_head(&self, pending: &PendingRequest) {
        let is_responding = || {
            let (tap_session, (call, _)) = self.recording.session.as_ref().zip(pending.attachment.get())?;
            let session = tap_session.recorder.session();
            Some(session.state.decoder(tap_session.link)?.is_responding_to(session.state.call_index(call)?))
        };
        loop {
            tokio::time::sleep(HEAD_PAUSE).await;
            if is_responding() == Some(true) {
                return;
            }
        }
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
    /// A bare 404 leaves a write in doubt, so the client is told that and never sees the status. Without this check,
    /// the client would stay in the dead session, and put each later write in doubt too.
    async fn check_expired_session(&self, request: &Request) -> Option<Response<Body>> {
        let session = request.headers.get(mcp::SESSION_HEADER)?;
        if !self.suspect_sessions.contains(session) {
            return None;
        }
        let body = serde_json::json!({"jsonrpc": "2.0", "id": format!("{}ping", self.tag), "method": "ping"});
        let ping = Request {
            method: request.method.clone(),
            url: self.origins.redirected(&request.url),
            headers: request.headers.clone(),
            body: body.to_string().into(),
        };
        let (responder, response) = oneshot::channel();
        spawn_local(self.forwarder.clone().forward(ping, responder, None));
        let response = tokio::time::timeout(PING_TIMEOUT, response).await.ok()?.ok()?;
        if response.status() == StatusCode::NOT_FOUND {
            return Some(response);
        }
        self.suspect_sessions.remove(session);
        spawn_local(http_body_util::BodyExt::collect(response.into_body()));
        None
    }
}
