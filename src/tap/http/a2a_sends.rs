//! The proxy's part in a send to an agent: noting its way, and answering it for the guard.

use std::rc::Rc;

use hyper::StatusCode;
use hyper::header::HeaderMap;
use url::Url;

use super::callers::Purpose;
use super::guarded::{ResponseSink, is_delivered};
use super::invalid_credential::spoiled_requests;
use super::{Proxy, Responder, buffered_response};
use crate::net::http::Request;
use crate::net::server::WriteReceipt;
use crate::protocol::a2a::{self, Interface, Op, ParsedRequest};
use crate::runtime::{BorrowedA2aLink, Connection, Error, Negotiated};
use crate::tap::faults::{Injection, track_target};
use crate::tap::guard::{Guard, GuardedSend, SendOutcome};
use crate::tap::pending::{IdScope, PendingRequest};

/// How a send went to its agent.
#[derive(Clone)]
pub struct Route {
    interface: Interface,
    headers: HeaderMap,
    pub is_streamed: bool,
}

impl Route {
    pub fn of(asking: &ParsedRequest<'_>, request: &Request) -> Route {
        let interface = Interface::of(asking, &request.url);
        Route { interface, headers: request.headers.clone(), is_streamed: asking.op == Op::Stream }
    }

    /// The URL of its interface, with the tenant that JSON-RPC has in the body.
    pub fn endpoint(&self) -> Url {
        let mut url = self.interface.url.clone();
        if let Some(tenant) = &self.interface.tenant {
            url.query_pairs_mut().append_pair("", tenant);
        }
        url
    }
}

/// The request as one of A2A's, if it is that.
pub fn parse_request(request: &Request) -> Option<ParsedRequest<'_>> {
    let version = request.headers.get(a2a::VERSION_HEADER).and_then(|version| version.to_str().ok());
    let body = (!request.headers.contains_key("mcp-protocol-version"))
        .then(|| str::from_utf8(&request.body).unwrap_or_default())?;
    ParsedRequest::new(request.method.as_str(), request.url.path(), version, body)
}

impl Proxy {
    /// Lets a connection speak to the agent in the name of the one that is tapped.
    pub(super) fn lend_route(&self, connection: &Connection, route: Route) -> Result<(), Error> {
        let station = self.session.as_ref().ok_or(Error::Refused("nothing can be recorded".into()))?;
        connection.borrow_a2a_link(BorrowedA2aLink {
            link: station.link,
            last_exchange: self.last_exchange.clone(),
            client: self.client_for(&route.interface.url),
            headers: route.headers,
            negotiated: Negotiated::new(route.interface, route.is_streamed),
        });
        Ok(())
    }

    fn connect_spoiled(&self, route: &Route) -> Option<Vec<Rc<Connection>>> {
        let mut connections = Vec::new();
        for (url, headers) in spoiled_requests(&route.interface.url, &route.headers) {
            let connection = self.session.as_ref()?.connect().ok()?;
            let interface = Interface { url, ..route.interface.clone() };
            self.lend_route(&connection, Route { interface, headers, is_streamed: route.is_streamed }).ok()?;
            connections.push(connection);
        }
        Some(connections)
    }

    pub(super) async fn serve_send(
        self: Rc<Proxy>,
        guard: Rc<Guard>,
        request: Request,
        responder: Responder,
        strike: Option<Rc<Injection>>,
    ) {
        let (Some(asking), text) = (parse_request(&request), String::from_utf8_lossy(&request.body)) else { return };
        let caller = self.identify(&request);
        let waiter = PendingRequest::new(&text, IdScope::Shared, Some(caller.clone()), drop);
        let connection = match self.session.as_ref().filter(|_| guard.pending.add(&waiter)) {
            Some(station) => {
                station.connect().and_then(|it| self.lend_route(&it, Route::of(&asking, &request)).map(|()| it))
            }
            None => Err(Error::Refused("nothing can be recorded, or too many calls are waiting".into())),
        };
        let way = connection.as_ref().ok().cloned();
        if let Some(way) = &way {
            way.set_client(caller.clone());
            let (proxy, route) = (self.clone(), Route::of(&asking, &request));
            _ = way.spoiled.set(Box::new(move || proxy.connect_spoiled(&route)));
        }
        let traceparent = request.headers.get("traceparent").and_then(|it| it.to_str().ok()).map(str::to_owned);
        let sending = GuardedSend::new(&guard, &text, &asking, &waiter);
        let serving = sending.serve(connection, request.url.clone(), traceparent);
        let mut serving = std::pin::pin!(track_target(strike.as_deref(), &waiter, serving));
        let (mut outlet, receipt) = (ResponseSink::Unanswered(responder), WriteReceipt::new());
        let recorder = self.session.as_ref().map(|station| &station.recorder).filter(|_| asking.op == Op::Stream);
        let ending = loop {
            let news = async {
                loop {
                    match (recorder, recorder.map(|_| sending.events()).unwrap_or_default()) {
                        (Some(recorder), events) if events.is_empty() => recorder.changed(None).await,
                        (Some(_), events) => return events,
                        (None, _) => std::future::pending().await,
                    }
                }
            };
            tokio::select! {
                biased;
                ending = &mut serving => break ending,
                () = outlet.closed(), if waiter.aborts.get().is_none() => guard.client_left(&waiter, false),
                events = news => outlet = outlet.stream(&events, &receipt).await.0,
            }
        };
        guard.pending.remove(&waiter);
        if let Some(heard) = way.as_ref().and_then(|way| way.latest_send()) {
            self.clients.note_status(&caller, Purpose::Work, heard.head.status);
        }
        let is_taken = match (ending, outlet) {
            (SendOutcome::Gone, _) => return,
            (SendOutcome::Error { status, body, is_peers }, ResponseSink::Unanswered(responder)) => {
                // Only the server's own status and headers make a client log in.
                let response = match way
                    .filter(|_| is_peers)
                    .and_then(|way| way.latest_send())
                    .filter(|it| !it.body.is_empty() || it.head.is_failure())
                {
                    Some(heard) => buffered_response(heard.head.status, heard.headers, receipt.track(heard.body)),
                    None => {
                        receipt.json_response(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), body)
                    }
                };
                responder.send(response).is_ok()
            }
            (SendOutcome::Results(results), ResponseSink::Unanswered(responder)) if asking.op == Op::Send => {
                responder.send(receipt.json_response(StatusCode::OK, results.concat())).is_ok()
            }
            (SendOutcome::Results(events), outlet) => outlet.stream(&events, &receipt).await.1,
            (SendOutcome::Error { body, .. }, outlet) => outlet.stream(&[body], &receipt).await.1,
        };
        guard.delivered(&waiter, is_delivered(is_taken, receipt, strike.as_deref()).await);
    }
}
