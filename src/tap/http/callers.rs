//! The clients of a proxy, and how to make a request in the name of each.

use std::cell::RefCell;
use std::collections::VecDeque;

use hyper::HeaderMap;
use url::Url;

use super::route::{Route, parse_a2a};
use crate::engine::{Acceptance, Caller, Callers, Relation};
use crate::net::http::Request;

/// How many credentials a proxy remembers. An action on a call whose caller it has forgotten is refused.
const MAX_CLIENTS: usize = 1_024;

/// A caller's latest request. Its headers hold the real credential, and never leave memory except towards the server.
#[derive(Clone)]
pub struct Client {
    pub caller: Caller,
    pub url: Url,
    pub headers: HeaderMap,
    /// Present if it speaks A2A.
    pub route: Option<Route>,
    acceptance: Acceptance,
    is_refused: bool,
}

/// What a request is for. Many servers answer a handshake, a ping or a list without looking at the credential.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A tool call, or a message to an A2A peer.
    Work,
    Other,
}

impl Purpose {
    pub fn of(request: &Request) -> Purpose {
        #[derive(serde::Deserialize)]
        struct Envelope {
            method: String,
        }
        let is_work = match parse_a2a(request) {
            Some(parsed) => parsed.op.is_send(),
            None => serde_json::from_slice::<Envelope>(&request.body).is_ok_and(|body| body.method == "tools/call"),
        };
        if is_work { Purpose::Work } else { Purpose::Other }
    }
}

/// The most recent client is last.
#[derive(Default)]
pub struct Clients(RefCell<VecDeque<Client>>);

impl Clients {
    pub fn note_request(&self, caller: &Caller, url: &Url, headers: &HeaderMap, mut route: Option<Route>) {
        let mut clients = self.0.borrow_mut();
        let earlier = clients.iter().rposition(|client| client.caller == *caller).and_then(|at| clients.remove(at));
        if let Some(route) = &mut route
            && let Some(earlier) = earlier.as_ref().and_then(|client| client.route.as_ref())
        {
            route.is_streamed |= earlier.is_streamed;
        }
        let (acceptance, is_refused) =
            earlier.map_or((Acceptance::Unproven, false), |client| (client.acceptance, client.is_refused));
        if clients.len() >= MAX_CLIENTS {
            clients.pop_front();
        }
        clients.push_back(Client {
            caller: caller.clone(),
            url: url.clone(),
            headers: headers.clone(),
            route,
            acceptance,
            is_refused,
        });
    }

    /// Remembers the status with which the server answered a caller's request.
    pub fn note_status(&self, caller: &Caller, purpose: Purpose, status: u16) {
        let mut clients = self.0.borrow_mut();
        let Some(client) = clients.iter_mut().rfind(|client| client.caller == *caller) else { return };
        match status {
            200 if purpose == Purpose::Work => {
                client.acceptance = Acceptance::Accepted;
                client.is_refused = false;
            }
            401 => client.is_refused = true,
            _ => {}
        }
    }

    /// The latest client that is a call's own caller. One whose credential has expired is the last choice.
    pub fn own(&self, callers: &Callers) -> Option<Client> {
        let clients = self.0.borrow();
        let own = clients.iter().filter(|client| callers.relation(&client.caller, client.acceptance) == Relation::Same);
        own.max_by_key(|client| !client.is_refused).cloned()
    }
}
