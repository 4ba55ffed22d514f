//! A tap as an HTTP reverse proxy.

mod a2a_sends;
mod callers;
mod cards;
mod faults;
mod forward;
mod guarded;
mod intercept;
mod invalid_credential;
mod legacy_sse;
mod require_user;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap};
use hyper::{Response, StatusCode, Uri};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use url::Url;

use super::faults::{Injection, Injector};
use super::guard::Guard;
use super::session::{TapSession, new_tag};
use super::{Options, Setup, reply};
use crate::config::peer::hosts;
use crate::config::{ConfigLoader, Endpoint, Target};
use crate::journal::{Close, Event, ExchangeId};
use crate::net::http::{Client, Request};
use crate::net::origin_check::Allowlist;
use crate::net::server::{self, Body, BodySender, event, json_response, streamed};
use crate::protocol::a2a::Op;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::Id;
use crate::runtime::{self, CallerHasher};
use crate::secrets::{Secrets, redact};

/// These describe one connection, and are not passed on to the next.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Dropping it without a response breaks the agent's connection, as the server broke ours.
type Responder = oneshot::Sender<Response<Body>>;

struct Proxy {
    setup: Rc<Setup>,
    to: Url,
    client: Client,
    bound: IpAddr,
    allowed: Allowlist,
    tag: String,
    session: Option<Rc<TapSession>>,
    guard: Option<Rc<Guard>>,
    faults: Arc<Injector>,
    last_exchange: Rc<Cell<u64>>,
    open: RefCell<HashMap<ExchangeId, forward::OpenExchange>>,
    hasher: CallerHasher,
    /// For the requests that the operator causes.
    clients: callers::Clients,
    /// The latest redirect of an MCP request, which the agent follows and a guard must not meet.
    redirect: RefCell<Option<(Url, Url)>>,
    /// The sessions in which a guarded write met a 404, the latest first.
    suspect_sessions: RefCell<VecDeque<header::HeaderValue>>,
    /// The other origins that the agent's card has named.
    card_origins: RefCell<Vec<(Url, Client)>>,
    streams: RefCell<Vec<Rc<legacy_sse::Stream>>>,
    has_warned: Cell<bool>,
}

/// Serves until it is interrupted.
pub fn serve_http(source: ConfigLoader, options: Options, listen: &str, to: String, allowed: Allowlist) -> Result<()> {
    let listen = hosts::parse_listen_address(listen).map_err(|problem| anyhow!(problem))?;
    super::faults::check(&options.faults, false)?;
    let setup = Rc::new(Setup::new(source, options, Target::url(to))?);
    let address = setup.peer.borrow().address()?;
    let Endpoint::Http { url: to, .. } = address.endpoint.clone() else { unreachable!("the target is a URL") };
    let client = Client::new(&to, &address.access.network).map_err(|problem| anyhow!(problem))?;
    runtime::run(async {
        let interruption = runtime::wait_for_interrupt();
        let (listener, bound) = server::bind(listen).await.map_err(|problem| anyhow!(problem))?;
        let station = TapSession::open(&setup, address);
        let guard = setup.options.is_guard.then(|| Guard::new(&setup, station.clone()));
        let faults = Injector::new(station.as_deref(), &setup.options.faults, false);
        // A path may hold a credential, and the proxy adds it to a request for `/`.
        let path = if redact::url(&to).contains(to.path()) { to.path() } else { "/" };
        _ = writeln!(std::io::stderr(), "listening on http://{bound}{path}");
        if !bound.ip().is_loopback() {
            super::warn("This address is not loopback, so anyone who can reach it can reach the server through it.");
        }
        let (last_exchange, open, redirect, suspect_sessions, detours, has_warned) = Default::default();
        let (bound, tag) = (bound.ip(), new_tag());
        let proxy = Rc::new(Proxy {
            setup: setup.clone(),
            to,
            client,
            bound,
            allowed,
            tag,
            session: station,
            guard,
            faults,
            last_exchange,
            open,
            hasher: CallerHasher::new(&setup.source.home),
            clients: callers::Clients::default(),
            redirect,
            suspect_sessions,
            card_origins: detours,
            streams: RefCell::default(),
            has_warned,
        });
        proxy.session.iter().for_each(|station| _ = station.live.tap.replace(Some(proxy.clone())));

        let serving = proxy.clone();
        server::accept(listener, interruption, move |request| serving.clone().respond(request)).await;
        proxy
            .guard
            .iter()
            .for_each(|guard| guard.pending.waiting().iter().for_each(|waiter| guard.client_left(waiter, false)));
        proxy.faults.close();
        if let Some(station) = &proxy.session {
            _ = station
                .recorder
                .record(Event::Close(Close { link: station.link, reason: "the tap was stopped".into() }));
            station.close().await;
        }
        Ok(())
    })?
}

impl Proxy {
    /// The work is done in a task of its own, which learns that the agent has gone when this is dropped.
    async fn respond(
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
        let request = Request {
            method: parts.method,
            url: self.card_origin_url(&parts.uri).unwrap_or_else(|| self.upstream_url(&parts.uri)),
            headers,
            body,
        };
        self.learn_secrets(&request);
        if let Some(refusal) = self.refuse_origin(&request) {
            return Ok(refusal);
        }
        if self.setup.peer.borrow().requires_user()
            && let Err(problem) = require_user::check(&request)
        {
            return Ok(self.refuse(&request, StatusCode::FORBIDDEN, problem));
        }
        let op = a2a_sends::parse_request(&request).map(|asking| asking.op);
        self.stream_for(&request.url).iter().for_each(|stream| _ = stream.headers.replace(request.headers.clone()));
        let (responder, response) = oneshot::channel();
        if self.guard.is_some()
            && !request.body.is_empty()
            && let Err(problem) = guarded::check_unambiguous(&request, op)
        {
            return Ok(self.refuse(&request, StatusCode::BAD_REQUEST, problem));
        }
        match self.fault_for(&request) {
            Some(struck) => _ = spawn_local(self.inject_fault(struck, request, responder)),
            None if op.is_some_and(Op::is_card) => _ = spawn_local(self.forward_card(request, host, responder)),
            None => self.dispatch(request, op, responder, None),
        }
        response.await
    }

    /// Gives a request to the guard or the server. Whichever takes it aims its `strike`.
    fn dispatch(
        self: Rc<Proxy>,
        request: Request,
        op: Option<Op>,
        responder: Responder,
        strike: Option<Rc<Injection>>,
    ) {
        match (self.guard.clone().filter(|_| !request.body.is_empty()), op) {
            (Some(guard), Some(op)) if op.is_send() && !guard.can_forward_sends() => {
                _ = spawn_local(self.serve_send(guard, request, responder, strike))
            }
            (Some(guard), None) => self.dispatch_mcp(&guard, request, responder, strike),
            _ => _ = spawn_local(self.forward(request, responder, strike)),
        }
    }

    /// The same path on the server's origin. `/` stands for the URL that the tap was given.
    fn upstream_url(&self, uri: &Uri) -> Url {
        let mut url = self.to.clone();
        if uri.path() != "/" {
            url.set_path(uri.path());
        }
        if uri.query().is_some() || url.path() != self.to.path() {
            url.set_query(uri.query());
        }
        url
    }

    /// Whether a request is for something else on the server's origin, such as a login.
    fn is_unrelated(&self, request: &Request) -> bool {
        request.url.path().trim_end_matches('/') != self.to.path().trim_end_matches('/')
            && str::from_utf8(&request.body).is_ok_and(|body| Message::parse(body).iter().all(|it| it.method.is_none()))
            && memchr::memmem::find(&request.body, br#""jsonrpc""#).is_none()
            && a2a_sends::parse_request(request).is_none()
    }

    fn learn_secrets(&self, Request { url, headers, .. }: &Request) {
        let Some(station) = &self.session else { return };
        let mut secrets = Secrets::default();
        let is_credential =
            |name: &str| redact::is_secret_name(name) && !name.starts_with("mcp-") && name != "idempotency-key";
        for (name, value) in url.query_pairs().filter(|(name, _)| is_credential(name) && !name.contains("session")) {
            secrets.add(&name, &value);
        }
        for (name, value) in headers.iter().filter(|(name, _)| is_credential(name.as_str())) {
            secrets.add_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        }
        station.recorder.sink.with_masker(|masker| masker.finder.add_credentials(&secrets, false));
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    HOP_BY_HOP.into_iter().for_each(|name| _ = headers.remove(name));
    headers
}

/// A server's response with another body, or with its own after that has been read whole.
fn buffered_response(status: u16, headers: HeaderMap, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Full::new(body).map_err(|never| match never {}).boxed());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = end_to_end(headers);
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
}
