//! One of the agent's exchanges that the guard answers.

use std::rc::Rc;
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use url::Url;

use super::callers::Purpose;
use super::invalid_credential::spoiled_requests;
use super::{Body, BodySender, Proxy, Responder, end_to_end, event, json_response, streamed};
use crate::engine::guard::GuardResponse;
use crate::engine::{FaultEffect, State};
use crate::journal::Event;
use crate::net::http::Request;
use crate::net::server::WriteReceipt;
use crate::protocol::a2a::Op;
use crate::protocol::mcp::request::MODERN;
use crate::protocol::mcp::{self, ProtocolGeneration, Server};
use crate::runtime::{BorrowedLink, Error, HttpTransport, LinkTransport};
use crate::tap::classify::RequestClass;
use crate::tap::faults::{Injection, track_target};
use crate::tap::guard::{Guard, Served, Upstream};
use crate::tap::pending::{IdScope, PendingRequest};
use crate::tap::{ambiguous_requests, reply};

/// How many messages may wait for an agent that is not reading. Later ones are dropped.
const MAX_NOTICES: usize = 1_024;
const MAX_SUSPECT_SESSIONS: usize = 64;
const HEAD_PAUSE: Duration = Duration::from_millis(200);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// The agent's end of an exchange. It becomes an event stream once something precedes the answer.
pub enum ResponseSink {
    Unanswered(Responder),
    Streaming(BodySender),
}

impl ResponseSink {
    pub async fn closed(&mut self) {
        match self {
            ResponseSink::Unanswered(responder) => responder.closed().await,
            ResponseSink::Streaming(feed) => feed.closed().await,
        }
    }

    fn notify(self, message: &str) -> ResponseSink {
        let feed = self.into_feed();
        _ = feed.try_send(Ok(event(message)));
        ResponseSink::Streaming(feed)
    }

    /// Sends messages of which none may be dropped, and says whether they went.
    pub async fn stream(self, messages: &[String], receipt: &WriteReceipt) -> (ResponseSink, bool) {
        let feed = self.into_feed();
        let events: String =
            messages.iter().map(|it| format!("data: {}\n\n", crate::util::json::compact(it))).collect();
        let is_sent =
            if events.is_empty() { !feed.is_closed() } else { feed.send(Ok(receipt.track(events))).await.is_ok() };
        (ResponseSink::Streaming(feed), is_sent)
    }

    fn into_feed(self) -> BodySender {
        match self {
            ResponseSink::Streaming(feed) => feed,
            ResponseSink::Unanswered(responder) => {
                let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
                let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value)));
                let (response, feed) = streamed(StatusCode::OK, headers.collect(), MAX_NOTICES);
                _ = responder.send(response);
                feed
            }
        }
    }
}

/// An answer counts as seen only once it is written, or a retry after a crash would be taken for a new call.
/// A fault may hold the answer for any time, and records for itself what the agent got.
pub async fn is_delivered(is_taken: bool, receipt: WriteReceipt, strike: Option<&Injection>) -> bool {
    if is_taken && strike.is_none() {
        receipt.written().await;
    }
    is_taken
}

impl Proxy {
    pub(super) fn dispatch_mcp(
        self: Rc<Proxy>,
        guard: &Rc<Guard>,
        request: Request,
        responder: Responder,
        strike: Option<Rc<Injection>>,
    ) {
        let text = || String::from_utf8_lossy(&request.body).into_owned();
        match guard.classifier.classify(&request.body) {
            RequestClass::Refuse(problem) => {
                _ = responder.send(self.refuse(&request, StatusCode::BAD_REQUEST, problem))
            }
            RequestClass::Cancel if guard.cancel(&text(), &self.scope(&request), Some(&self.identify(&request))) => {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
            }
            RequestClass::Call => _ = spawn_local(self.serve(guard.clone(), text(), request, responder, strike)),
            RequestClass::Pass | RequestClass::Cancel => _ = spawn_local(self.forward(request, responder, strike)),
        }
    }

    pub(super) fn refuse(&self, request: &Request, status: StatusCode, problem: &str) -> Response<Body> {
        let refusal = reply::refusal(&request.body, problem);
        // The body of a login holds credentials that no header has shown.
        let body = if self.is_unrelated(request) { &[][..] } else { &request.body };
        self.record(|recorder, link| recorder.record_frame(link, body, |frame| Event::Ask(frame)));
        self.record(|recorder, link| recorder.record_frame(link, refusal.as_bytes(), |frame| Event::Tell(frame)));
        json_response(status, refusal)
    }

    async fn serve(
        self: Rc<Proxy>,
        guard: Rc<Guard>,
        text: String,
        request: Request,
        responder: Responder,
        strike: Option<Rc<Injection>>,
    ) {
        let (notify, mut notices) = mpsc::channel(MAX_NOTICES);
        let stream = self.stream_for(&request.url);
        let takes_events = stream.is_some()
            || request.headers.get(header::ACCEPT).is_none_or(|accept| {
                accept.to_str().is_ok_and(|accept| accept.contains("text/event-stream") || accept.contains("*/*"))
            });
        let caller = self.identify(&request);
        let waiter = PendingRequest::new(&text, self.scope(&request), Some(caller.clone()), move |message| {
            _ = takes_events.then(|| notify.try_send(message))
        });
        let has_room = guard.pending.add(&waiter);
        let (listener, tag, carrier) = (guard.clone(), self.tag.clone(), waiter.clone());
        let overhear = move |message: &str| {
            listener.relay_notification(message, &tag, carrier.attachment.get().map(|(call, _)| call))
        };
        let way = self.borrow_upstream(request.url.clone(), request.headers.clone(), Rc::new(overhear));
        let link = way.as_ref().ok().map(|way| way.link.clone());
        if let Ok(way) = &way {
            way.connection.set_client(caller.clone());
            let (proxy, url, headers) = (self.clone(), request.url.clone(), request.headers.clone());
            _ = way.connection.spoiled.set(Box::new(move || {
                let connect =
                    |(url, headers)| Some(proxy.borrow_upstream(url, headers, Rc::new(|_| {})).ok()?.connection);
                spoiled_requests(&url, &headers).into_iter().map(connect).collect()
            }));
        }

        if let Some(expiry) = self.check_expired_session(&request).await {
            guard.pending.remove(&waiter);
            self.record(|recorder, link| recorder.record_frame(link, &request.body, |frame| Event::Ask(frame)));
            return drop(responder.send(expiry));
        }
        let mut outlet = match &stream {
            Some(stream) => {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()));
                ResponseSink::Streaming(stream.feed.clone())
            }
            None => ResponseSink::Unanswered(responder),
        };
        let may_stream = takes_events && strike.is_none();
        let served = {
            let mut serving =
                std::pin::pin!(track_target(strike.as_deref(), &waiter, guard.serve(&text, &waiter, way, has_room)));
            loop {
                tokio::select! {
                    biased;
                    Some(notice) = notices.recv() => outlet = outlet.notify(&notice),
                    served = &mut serving => break served,
                    () = self.responding(&waiter), if may_stream && matches!(outlet, ResponseSink::Unanswered(_)) => {
                        outlet = ResponseSink::Streaming(outlet.into_feed());
                    }
                    // Hanging up is a cancellation only in the modern era, and it gives no reason.
                    () = outlet.closed(), if waiter.aborts.get().is_none() => {
                        guard.client_left(&waiter, is_modern(&request.headers) && waiter.is_abort(""));
                    }
                }
            }
        };
        guard.pending.remove(&waiter);
        if let Some(status) = link.as_ref().and_then(|link| link.http()?.status.get()) {
            // Unless the call is done, the status may be that of the guard's own list.
            let is_done = self.session.as_ref().zip(waiter.attachment.get()).is_some_and(|(station, (call, _))| {
                station.recorder.session().call(call).is_some_and(|call| call.state() == State::Done)
            });
            let purpose = if is_done { Purpose::Work } else { Purpose::Other };
            self.clients.note_status(&caller, purpose, status.as_u16());
        }
        let has_met_404 = link.as_ref().is_some_and(|link| !link.is_usable());
        if let Some(session) = request.headers.get(mcp::SESSION_HEADER).filter(|_| has_met_404) {
            let mut suspects = self.suspect_sessions.borrow_mut();
            suspects.push_front(session.clone());
            suspects.truncate(MAX_SUSPECT_SESSIONS);
        }
        let receipt = WriteReceipt::new();
        match (served, outlet) {
            (Served::Forward, ResponseSink::Unanswered(responder)) => {
                return self.forward(request, responder, strike).await;
            }
            (Served::Forward, ResponseSink::Streaming(feed)) if stream.is_some() => {
                return self.forward_accepted(request, &waiter, feed, strike).await;
            }
            (Served::Gone, ResponseSink::Unanswered(responder)) => {
                _ = responder.send(json_response(StatusCode::ACCEPTED, String::new()))
            }
            (Served::Forward | Served::Gone, ResponseSink::Streaming(_)) => {}
            (Served::Answer { body, .. }, ResponseSink::Streaming(feed)) => {
                let is_taken = feed.send(Ok(receipt.track(event(&body)))).await.is_ok();
                guard.delivered(&waiter, is_delivered(is_taken, receipt, strike.as_deref()).await);
            }
            (Served::Answer { body, telling }, ResponseSink::Unanswered(responder)) => {
                // Only the server's own status makes a client log in, or open a new session.
                let refusal =
                    link.and_then(|link| link.http()?.refusal.take()).filter(|_| telling == GuardResponse::NotRun);
                let (status, mut headers) = refusal.unwrap_or((StatusCode::OK, HeaderMap::new()));
                let mut response = receipt.json_response(status, body);
                [header::CONTENT_LENGTH, header::CONTENT_TYPE].into_iter().for_each(|name| _ = headers.remove(name));
                response.headers_mut().extend(end_to_end(headers));
                let is_taken = responder.send(response).is_ok();
                guard.delivered(&waiter, is_delivered(is_taken, receipt, strike.as_deref()).await);
            }
        }
        // While a fault holds the answer back, the agent is still waiting, and may cancel.
        if let Some(strike) = strike.filter(|strike| strike.kind().effect() == FaultEffect::Delay) {
            guard.pending.add(&waiter);
            strike.wait_until_over().await;
            guard.pending.remove(&waiter);
        }
    }

    /// Waits until a slow write has the head of its response. Some clients end their whole session if they get none.
    async fn responding(&self, waiter: &PendingRequest) {
        let is_responding = || {
            let (station, (call, _)) = self.session.as_ref().zip(waiter.attachment.get())?;
            let session = station.recorder.session();
            Some(session.state.decoder(station.link)?.is_responding_to(session.state.call_index(call)?))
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
        self: Rc<Proxy>,
        request: Request,
        waiter: &PendingRequest,
        feed: BodySender,
        strike: Option<Rc<Injection>>,
    ) {
        let (responder, response) = oneshot::channel();
        spawn_local(self.forward(request, responder, strike));
        let status = response.await.ok().map(|response| {
            let status = response.status();
            spawn_local(http_body_util::BodyExt::collect(response.into_body()));
            status
        });
        if !status.is_some_and(|status| status.is_success()) {
            let fate = status.map_or("the connection broke".into(), |status| format!("it answered with HTTP {status}"));
            let refusal = reply::error(&waiter.id, -32000, &format!("The server did not take this request: {fate}."));
            _ = feed.send(Ok(event(&refusal))).await;
        }
    }

    fn scope(&self, Request { url, headers, .. }: &Request) -> IdScope {
        let value = |name: &str| headers.get(name).map(|it| it.as_bytes().to_vec());
        let stream = self.stream_for(url).map(|stream| stream.exchange.0.to_be_bytes().to_vec());
        stream.or_else(|| value(mcp::SESSION_HEADER)).map_or(IdScope::Shared, IdScope::Session)
    }

    /// The server's 404 for a ping, if the request's session is suspect and turns out to be over.
    ///
    /// A bare 404 leaves a write in doubt, so the agent is told that and never sees the status. It
    /// would stay in the dead session, and put each later write in doubt too.
    async fn check_expired_session(self: &Rc<Proxy>, request: &Request) -> Option<Response<Body>> {
        let session = request.headers.get(mcp::SESSION_HEADER)?;
        self.suspect_sessions.borrow().contains(session).then_some(())?;
        let body = serde_json::json!({"jsonrpc": "2.0", "id": format!("{}ping", self.tag), "method": "ping"});
        let (method, url, headers) = (request.method.clone(), self.redirected(&request.url), request.headers.clone());
        let (responder, response) = oneshot::channel();
        spawn_local(self.clone().forward(
            Request { method, url, headers, body: body.to_string().into() },
            responder,
            None,
        ));
        let response = tokio::time::timeout(PING_TIMEOUT, response).await.ok()?.ok()?;
        if response.status() == StatusCode::NOT_FOUND {
            return Some(response);
        }
        self.suspect_sessions.borrow_mut().retain(|other| other != session);
        spawn_local(http_body_util::BodyExt::collect(response.into_body()));
        None
    }

    fn redirected(&self, url: &Url) -> Url {
        self.redirect.borrow().as_ref().filter(|(from, _)| from == url).map_or(url, |(_, to)| to).clone()
    }

    /// A way to the server in the agent's name: with its credentials, and in its session.
    pub(super) fn borrow_upstream(
        &self,
        url: Url,
        mut headers: HeaderMap,
        overhear: Rc<dyn Fn(&str)>,
    ) -> Result<Upstream, Error> {
        let station = self.session.as_ref().ok_or(Error::Refused("nothing can be recorded".into()))?;
        let era = if is_modern(&headers) { ProtocolGeneration::Modern } else { ProtocolGeneration::Legacy(None) };
        let is_per_request = |name: &str| {
            name.starts_with("mcp-param-") || ["mcp-name", "mcp-method", "idempotency-key"].contains(&name)
        };
        let names: Vec<_> = headers.keys().filter(|name| is_per_request(name.as_str())).cloned().collect();
        let own = names
            .into_iter()
            .filter_map(|name| Some((name.to_string(), headers.remove(&name)?.to_str().ok()?.to_owned())));
        let own = own.collect();

        let http =
            HttpTransport::new(self.client.clone(), self.redirected(&url), headers, self.last_exchange.clone(), None);
        self.stream_for(&url).iter().for_each(|stream| http.join_stream(stream.exchange, url.clone()));
        let (connection, link) = station
            .lend(LinkTransport::Http(http), BorrowedLink { id_prefix: self.tag.clone(), on_message: overhear })?;
        link.server.set(Some(Server { generation: era, ..station.server() }));
        Ok(Upstream { connection, link, headers: own })
    }
}

/// Checks that a request with a body can be read in only one way. The sieve does the same for MCP's bodies.
pub(super) fn check_unambiguous(request: &Request, op: Option<Op>) -> Result<(), &'static str> {
    ambiguous_requests::check_encoding(&request.headers)?;
    match op {
        Some(op) => ambiguous_requests::check_a2a(request.url.path(), &request.body, op.is_send()),
        None if ambiguous_requests::is_like_a_send_path(request.url.path()) => {
            Err(ambiguous_requests::UNRECOGNIZED_SEND)
        }
        None if ambiguous_requests::is_acp_run(request.url.path(), &request.body) => {
            Err("it starts a run in ACP, and a guard knows only MCP and A2A")
        }
        None => Ok(()),
    }
}

fn is_modern(headers: &HeaderMap) -> bool {
    headers.get("mcp-protocol-version").is_some_and(|version| version.as_bytes() >= MODERN.as_bytes())
}
