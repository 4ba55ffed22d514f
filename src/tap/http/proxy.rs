//! Checks a client's request, and hands it on.

use std::rc::Rc;

use hyper::{Response, StatusCode, header};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::callers::Clients;
use super::cards::CardRewriter;
use super::dispatch::Dispatcher;
use super::faults::HttpFaults;
use super::legacy_sse::LegacyStreams;
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::require_user;
use super::route::parse_a2a;
use crate::journal::Event;
use crate::net::http::Request;
use crate::net::server::{Body, json_response};
use crate::protocol::a2a::Op;
use crate::tap::ambiguous_requests;
use crate::tap::setup::Setup;

pub struct Proxy {
    pub setup: Rc<Setup>,
    pub recording: Rc<ExchangeRecorder>,
    pub origins: Rc<Origins>,
    pub streams: Rc<LegacyStreams>,
    pub clients: Rc<Clients>,
    pub faults: Rc<HttpFaults>,
    pub cards: Rc<CardRewriter>,
    pub dispatcher: Rc<Dispatcher>,
}

impl Proxy {
    /// Starts to serve a request, and returns where its response will be. `host` is the client's name for the tap.
    pub fn serve(&self, mut request: Request, host: String) -> oneshot::Receiver<Response<Body>> {
        // A compressed answer could not be read, and every call would be in doubt.
        for name in [header::HOST, header::CONTENT_LENGTH, header::ACCEPT_ENCODING, header::EXPECT] {
            request.headers.remove(name);
        }
        self.recording.learn_secrets(&request);
        let op = parse_a2a(&request).map(|parsed| parsed.op);
        let (responder, response) = oneshot::channel();
        if let Some(refusal) = self.refusal(&request, op) {
            _ = responder.send(refusal);
            return response;
        }
        if let Some(stream) = self.streams.for_endpoint(&request.url) {
            stream.headers.replace(request.headers.clone());
        }
        match self.faults.fault_for(&request) {
            Some(faulted) => _ = spawn_local(self.faults.clone().inject(faulted, request, responder)),
            None if op.is_some_and(Op::is_card) => {
                _ = spawn_local(self.cards.clone().forward(request, host, responder));
            }
            None => self.dispatcher.dispatch(request, op, responder, None),
        }
        response
    }

    /// Records and returns the response to a request that must not be sent.
    fn refusal(&self, request: &Request, op: Option<Op>) -> Option<Response<Body>> {
        if let Some(refusal) = self.origins.refusal(request) {
            self.recording.record_frame(refusal.as_bytes(), |frame| Event::Tell(frame));
            return Some(json_response(StatusCode::FORBIDDEN, refusal));
        }
        if self.setup.peer.borrow().requires_user() {
            let mut headers = request.headers.clone();
            if let Some(credentials) = self.recording.credentials() {
                credentials.add_token(&mut headers);
            }
            if let Err(problem) = require_user::check(request, &headers) {
                return Some(self.recording.refuse(request, StatusCode::FORBIDDEN, &problem.to_string()));
            }
        }
        if self.setup.options.is_guard
            && !request.body.is_empty()
            && let Err(problem) = check_unambiguous(request, op)
        {
            return Some(self.recording.refuse(request, StatusCode::BAD_REQUEST, problem));
        }
        None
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
