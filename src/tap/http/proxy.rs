//! Receives a client's request, checks it, and dispatches it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap};
use hyper::{Method, Response, StatusCode};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use url::Url;

use super::callers::Clients;
use super::legacy_sse::LegacyStreams;
use super::links::LinkLender;
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::require_user;
use super::response::{Responder, end_to_end};
use super::route::{Route, parse_a2a};
use super::suspect_sessions::SuspectSessions;
use crate::engine::Caller;
use crate::journal::{Event, ExchangeId};
use crate::net::http::Request;
use crate::net::origin_check::Allowlist;
use crate::net::server::{self, Body, json_response};
use crate::protocol::a2a::Op;
use crate::protocol::mcp::{Id, SESSION_HEADER};
use crate::runtime::CallerHasher;
use crate::tap::faults::{Injection, Injector};
use crate::tap::guard::Guard;
use crate::tap::session::TapSession;
use crate::tap::setup::Setup;
use crate::tap::{ambiguous_requests, reply};

pub struct Proxy {
    pub setup: Rc<Setup>,
    /// The address that it listens on.
    pub bound: IpAddr,
    pub allowed: Allowlist,
    /// The start of the id of each request of our own.
    pub tag: String,
    pub session: Option<Rc<TapSession>>,
    pub guard: Option<Rc<Guard>>,
    pub faults: Arc<Injector>,
    pub recording: Rc<ExchangeRecorder>,
    pub origins: Rc<Origins>,
    pub streams: Rc<LegacyStreams>,
    pub links: Rc<LinkLender>,
    pub open: RefCell<HashMap<ExchangeId, OpenExchange>>,
    pub hasher: CallerHasher,
    /// For the requests that the operator causes.
    pub clients: Clients,
    pub suspect_sessions: SuspectSessions,
}

/// One of the client's exchanges that has not ended.
pub struct OpenExchange {
    pub url: Url,
    pub headers: HeaderMap,
    /// Ends it with a last message.
    pub cancel: oneshot::Sender<String>,
}

impl Proxy {
    /// The work is done in a task of its own, which learns that the client has gone when this is dropped.
    pub async fn respond(
        self: Rc<Proxy>,
        request: hyper::Request<Incoming>,
    ) -> Result<Response<Body>, oneshot::error::RecvError> {
        let (parts, body) = match server::read_request(request, &self.allowed, self.bound).await {
            Ok(request) => request,
            Err((status, problem)) => return Ok(json_response(status, reply::error(&Id::null(), -32600, problem))),
        };
        let mut headers = end_to_end(parts.headers);
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default().to_owned();
        // A compressed answer could not be read, and every call would be in doubt.
        for name in [header::HOST, header::CONTENT_LENGTH, header::ACCEPT_ENCODING, header::EXPECT] {
            headers.remove(name);
        }
        let request = Request { method: parts.method, url: self.origins.resolve(&parts.uri), headers, body };
        self.recording.learn_secrets(&request);
        if let Some(refusal) = self.origins.refusal(&request) {
            self.recording.record_frame(refusal.as_bytes(), |frame| Event::Tell(frame));
            return Ok(json_response(StatusCode::FORBIDDEN, refusal));
        }
        if self.setup.peer.borrow().requires_user()
            && let Err(problem) = require_user::check(&request)
        {
            return Ok(self.refuse(&request, StatusCode::FORBIDDEN, &problem.to_string()));
        }
        let op = parse_a2a(&request).map(|parsed| parsed.op);
        if let Some(stream) = self.streams.for_endpoint(&request.url) {
            stream.headers.replace(request.headers.clone());
        }
        let (responder, response) = oneshot::channel();
        if self.guard.is_some()
            && !request.body.is_empty()
            && let Err(problem) = check_unambiguous(&request, op)
        {
            return Ok(self.refuse(&request, StatusCode::BAD_REQUEST, problem));
        }
        match self.fault_for(&request) {
            Some(faulted) => _ = spawn_local(self.inject_fault(faulted, request, responder)),
            None if op.is_some_and(Op::is_card) => _ = spawn_local(self.forward_card(request, host, responder)),
            None => self.dispatch(request, op, responder, None),
        }
        response.await
    }

    /// Gives a request to the guard or the server. Whichever takes it sets the target of its `injection`.
    pub fn dispatch(
        self: Rc<Proxy>,
        request: Request,
        op: Option<Op>,
        responder: Responder,
        injection: Option<Rc<Injection>>,
    ) {
        let guard = if request.body.is_empty() { None } else { self.guard.clone() };
        match (guard, op) {
            (Some(guard), Some(op)) if op.is_send() && !guard.tools.can_forward_sends() => {
                spawn_local(self.serve_send(guard, request, responder, injection));
            }
            (Some(guard), None) => self.dispatch_mcp(&guard, request, responder, injection),
            _ => _ = spawn_local(self.forward(request, responder, injection)),
        }
    }

    /// Returns the caller of a request, and remembers how to make another in its name.
    pub(super) fn identify(&self, request: &Request) -> Caller {
        let Request { url, headers, .. } = request;
        if let Some(parsed) = parse_a2a(request) {
            let route = Route::of(&parsed, request);
            let caller = self.hasher.of_request(&route.endpoint(), headers, None);
            if !parsed.op.is_card() {
                self.clients.note_request(&caller, url, headers, Some(route));
            }
            return caller;
        }
        let caller = match self.streams.for_endpoint(url) {
            // In the HTTP+SSE transport a credential may come only with the GET, and the stream is the session.
            Some(stream) => {
                let (opened_at, mut all_headers) = stream.opening.clone();
                all_headers.extend(headers.clone());
                let session = format!("{}{}", self.tag, stream.exchange.0);
                self.hasher.of_request(&opened_at, &all_headers, Some(session.as_bytes()))
            }
            None => self.hasher.of_request(url, headers, headers.get(SESSION_HEADER).map(|id| id.as_bytes())),
        };
        if request.method == Method::POST && !self.origins.is_unrelated(request) {
            self.clients.note_request(&caller, url, headers, None);
        }
        caller
    }

    /// Records a request that is not sent, and returns its refusal.
    pub(super) fn refuse(&self, request: &Request, status: StatusCode, problem: &str) -> Response<Body> {
        let refusal = reply::refusal(&request.body, problem);
        // The body of a login holds credentials that no header has shown.
        let body = if self.origins.is_unrelated(request) { &[][..] } else { &request.body };
        self.recording.record_frame(body, |frame| Event::Ask(frame));
        self.recording.record_frame(refusal.as_bytes(), |frame| Event::Tell(frame));
        json_response(status, refusal)
    }
}

/// Checks that a request with a body can be read in only one way. The classifier does the same for MCP's bodies.
fn check_unambiguous(request: &Request, op: Option<Op>) -> Result<(), &'static str> {
    ambiguous_requests::check_encoding(&request.headers)?;
    let path = request.url.path();
    if let Some(op) = op {
        return ambiguous_requests::check_a2a(path, &request.body, op);
    }
    if ambiguous_requests::is_like_a_send_path(path) {
        return Err(ambiguous_requests::UNRECOGNIZED_SEND);
    }
    if ambiguous_requests::is_acp_run(path, &request.body) {
        return Err("it starts a run in ACP, and a guard knows only MCP and A2A");
    }
    Ok(())
}
