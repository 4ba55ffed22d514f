//! Receives a client's request, checks it, and hands it on.

use std::net::IpAddr;
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::{Response, StatusCode, header};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::cards::CardRewriter;
use super::dispatch::Dispatcher;
use super::faults::HttpFaults;
use super::legacy_sse::LegacyStreams;
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::require_user;
use super::response::end_to_end;
use super::route::parse_a2a;
use crate::journal::Event;
use crate::net::http::Request;
use crate::net::origin_check::Allowlist;
use crate::net::server::{self, Body, json_response};
use crate::protocol::a2a::Op;
use crate::protocol::mcp::Id;
use crate::tap::setup::Setup;
use crate::tap::{ambiguous_requests, reply};

pub struct Proxy {
    pub setup: Rc<Setup>,
    /// The address that the proxy listens on.
    pub bound: IpAddr,
    pub allowed: Allowlist,
    pub recording: Rc<ExchangeRecorder>,
    pub origins: Rc<Origins>,
    pub streams: Rc<LegacyStreams>,
    pub faults: Rc<HttpFaults>,
    pub cards: Rc<CardRewriter>,
    pub dispatcher: Rc<Dispatcher>,
}

impl Proxy {
    /// The work is done in a task of its own, which learns that the client has gone when this future is dropped.
    pub async fn respond(
        self: Rc<Proxy>,
        request: hyper::Request<Incoming>,
    ) -> Result<Response<Body>, oneshot::error::RecvError> {
        let (parts, body) = match server::read_request(request, &self.allowed, self.bound).await {
            Ok(request) => request,
            Err(refused) => {
                return Ok(json_response(refused.status(), reply::error(&Id::null(), -32600, &refused.to_string())));
            }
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
            return Ok(self.recording.refuse(&request, StatusCode::FORBIDDEN, &problem.to_string()));
        }
        let op = parse_a2a(&request).map(|parsed| parsed.op);
        if let Some(stream) = self.streams.for_endpoint(&request.url) {
            stream.headers.replace(request.headers.clone());
        }
        let (responder, response) = oneshot::channel();
        if self.setup.options.is_guard
            && !request.body.is_empty()
            && let Err(problem) = check_unambiguous(&request, op)
        {
            return Ok(self.recording.refuse(&request, StatusCode::BAD_REQUEST, problem));
        }
        match self.faults.fault_for(&request) {
            Some(faulted) => _ = spawn_local(self.faults.clone().inject(faulted, request, responder)),
            None if op.is_some_and(Op::is_card) => {
                _ = spawn_local(self.cards.clone().forward(request, host, responder));
            }
            None => self.dispatcher.dispatch(request, op, responder, None),
        }
        response.await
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
