//! The proxy's part in a send to an agent: noting its way, and answering it for the guard.

use std::rc::Rc;

use hyper::StatusCode;
use hyper::header::HeaderMap;
use url::Url;

use super::callers::Purpose;
use super::guarded::{Outlet, is_delivered};
use super::invalid_credential::spoiled_requests;
use super::{Proxy, Responder, relabelled};
use crate::net::http::Request;
use crate::net::server::Receipt;
use crate::protocol::a2a::{self, Asking, Interface, Op};
use crate::runtime::{Connection, Error, Loan, Terms};
use crate::tap::faults::{Strike, following};
use crate::tap::guard::{Ending, Guard, Sending};
use crate::tap::pending::{Scope, Waiter};

/// How a send went to its agent.
#[derive(Clone)]
pub struct Route {
    interface: Interface,
    headers: HeaderMap,
    pub is_streamed: bool,
}

impl Route {
    pub fn of(asking: &Asking<'_>, request: &Request) -> Route {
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
pub fn asking(request: &Request) -> Option<Asking<'_>> {
    let version = request.headers.get(a2a::VERSION_HEADER).and_then(|version| version.to_str().ok());
    let body = (!request.headers.contains_key("mcp-protocol-version"))
        .then(|| str::from_utf8(&request.body).unwrap_or_default())?;
    Asking::new(request.method.as_str(), request.url.path(), version, body)
}

impl Proxy {
    /// Lets a connection speak to the agent in the name of the one that is tapped.
    pub(super) fn lend_route(&self, connection: &Connection, route: Route) -> Result<(), Error> {
        let station = self.station.as_ref().ok_or(Error::Refused("nothing can be recorded".into()))?;
        connection.borrow_agent(Loan {
            link: station.link,
            last_exchange: self.last_exchange.clone(),
            client: self.client_for(&route.interface.url),
            headers: route.headers,
            terms: Terms::new(route.interface, route.is_streamed),
        });
        Ok(())
    }

    fn connect_spoiled(&self, route: &Route) -> Option<Vec<Rc<Connection>>> {
        let mut connections = Vec::new();
        for (url, headers) in spoiled_requests(&route.interface.url, &route.headers) {
            let connection = self.station.as_ref()?.connect().ok()?;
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
        strike: Option<Rc<Strike>>,
    ) {
        let (Some(asking), text) = (asking(&request), String::from_utf8_lossy(&request.body)) else { return };
        let caller = self.identify(&request);
        let waiter = Waiter::new(&text, Scope::Shared, Some(caller.clone()), drop);
        let connection = match self.station.as_ref().filter(|_| guard.waiters.add(&waiter)) {
            Some(station) => {
                station.connect().and_then(|it| self.lend_route(&it, Route::of(&asking, &request)).map(|()| it))
            }
            None => Err(Error::Refused("nothing can be recorded, or too many calls are waiting".into())),
        };
        let way = connection.as_ref().ok().cloned();
        if let Some(way) = &way {
            way.speak_for(caller.clone());
            let (proxy, route) = (self.clone(), Route::of(&asking, &request));
            _ = way.spoiled.set(Box::new(move || proxy.connect_spoiled(&route)));
        }
        let traceparent = request.headers.get("traceparent").and_then(|it| it.to_str().ok()).map(str::to_owned);
        let sending = Sending::new(&guard, &text, &asking, &waiter);
        let serving = sending.serve(connection, request.url.clone(), traceparent);
        let mut serving = std::pin::pin!(following(strike.as_deref(), &waiter, serving));
        let (mut outlet, receipt) = (Outlet::Unanswered(responder), Receipt::new());
        let recorder = self.station.as_ref().map(|station| &station.recorder).filter(|_| asking.op == Op::Stream);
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
                () = outlet.closed(), if waiter.aborts.get().is_none() => guard.leave(&waiter, false),
                events = news => outlet = outlet.stream(&events, &receipt).await.0,
            }
        };
        guard.waiters.remove(&waiter);
        if let Some(heard) = way.as_ref().and_then(|way| way.latest_send()) {
            self.clients.note_status(&caller, Purpose::Work, heard.head.status);
        }
        let is_taken = match (ending, outlet) {
            (Ending::Gone, _) => return,
            (Ending::Error { status, body, is_peers }, Outlet::Unanswered(responder)) => {
                // Only the server's own status and headers make a client log in.
                let response = match way
                    .filter(|_| is_peers)
                    .and_then(|way| way.latest_send())
                    .filter(|it| !it.body.is_empty() || it.head.is_failure())
                {
                    Some(heard) => relabelled(heard.head.status, heard.headers, receipt.track(heard.body)),
                    None => receipt.whole(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), body),
                };
                responder.send(response).is_ok()
            }
            (Ending::Results(results), Outlet::Unanswered(responder)) if asking.op == Op::Send => {
                responder.send(receipt.whole(StatusCode::OK, results.concat())).is_ok()
            }
            (Ending::Results(events), outlet) => outlet.stream(&events, &receipt).await.1,
            (Ending::Error { body, .. }, outlet) => outlet.stream(&[body], &receipt).await.1,
        };
        guard.delivered(&waiter, is_delivered(is_taken, receipt, strike.as_deref()).await);
    }
}
