//! The clients of a proxy, and how to make a request in the name of each.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use hyper::{HeaderMap, Method};
use url::Url;

use super::legacy_sse::LegacyStreams;
use super::origins::Origins;
use super::route::{Route, parse_a2a};
use crate::engine::{Acceptance, Caller, Callers, Relation};
use crate::net::http::Request;
use crate::protocol::mcp::SESSION_HEADER;
use crate::runtime::CallerHasher;
use crate::tap::session::TapSession;

/// How many credentials a proxy remembers. An action on a call whose caller it has forgotten is refused.
const MAX_CLIENTS: usize = 1_024;

/// A caller's latest request. Its headers hold the real credential, and never leave memory except towards the server.
#[derive(Clone)]
pub struct Client {
    pub caller: Caller,
    pub url: Url,
    pub headers: HeaderMap,
    /// Only an A2A client has a route.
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

/// Tells a proxy's callers apart, and remembers each one for the requests that the operator causes.
pub struct Clients {
    hasher: CallerHasher,
    /// The tap's tag, which makes the numbers of its streams unique among taps.
    tag: String,
    origins: Rc<Origins>,
    streams: Rc<LegacyStreams>,
    session: Option<Rc<TapSession>>,
    /// The most recent client is last.
    known: RefCell<VecDeque<Client>>,
}

impl Clients {
    pub fn new(
        hasher: CallerHasher,
        tag: String,
        origins: Rc<Origins>,
        streams: Rc<LegacyStreams>,
        session: Option<Rc<TapSession>>,
    ) -> Clients {
        Clients { hasher, tag, origins, streams, session, known: RefCell::default() }
    }

    /// The caller of every request of a bridge. It is the one that `call` would be, so a refreshed token does not
    /// change it. The subject of a JWT still tells two logins apart.
    pub fn bridge_caller(&self) -> Option<Caller> {
        let session = self.session.as_ref()?;
        let mut token = HeaderMap::new();
        session.credentials.as_ref()?.add_token(&mut token);
        let configured = self.hasher.of_peer(&session.setup.peer.borrow(), &session.address);
        let subject = configured.subject.or_else(|| self.hasher.of_request(&self.origins.to, &token, None).subject);
        Some(Caller { subject, ..configured })
    }

    pub fn forget_all(&self) {
        self.known.take();
    }

    /// Returns the caller of a request, and remembers how to make another in its name.
    pub fn identify(&self, request: &Request) -> Caller {
        let Request { url, headers, .. } = request;
        if let Some(caller) = self.bridge_caller() {
            if request.method == Method::POST {
                self.note_request(&caller, url, headers, None);
            }
            return caller;
        }
        if let Some(parsed) = parse_a2a(request) {
            let route = Route::of(&parsed, request);
            let caller = self.hasher.of_request(&route.endpoint(), headers, None);
            if !parsed.op.is_card() {
                self.note_request(&caller, url, headers, Some(route));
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
            self.note_request(&caller, url, headers, None);
        }
        caller
    }

    fn note_request(&self, caller: &Caller, url: &Url, headers: &HeaderMap, mut route: Option<Route>) {
        let mut clients = self.known.borrow_mut();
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
        let mut clients = self.known.borrow_mut();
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

    /// The latest client that is a call's own caller. A client whose credential has expired is the last choice.
    pub fn own(&self, callers: &Callers) -> Option<Client> {
        let clients = self.known.borrow();
        let own = clients.iter().filter(|client| callers.relation(&client.caller, client.acceptance) == Relation::Same);
        own.max_by_key(|client| !client.is_refused).cloned()
    }
}
