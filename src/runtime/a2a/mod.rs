//! An agent that a session talks to: one recorded HTTP exchange for each request, and no session.

mod acp_runs;
mod card;
mod driver;
mod exchange;
mod message_builder;
mod push;
mod search;

mod tasks;
mod verify_card;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::header::{COOKIE, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::CauseResult;
use super::auth::credentials::Credentials;
use super::peer::acceptance::Read;
use super::peer::session_header::SessionHeader;
use super::recording::recorder::Recorder;
use crate::config::peer::hosts::is_loopback;
use crate::config::{Access, Address, AgentOptions, Endpoint, Network};
use crate::engine::{AbandonReason, CallId, Cause, TaskId};
use crate::journal::{self, Close, Credential, Event, HttpRequest, Identity, LinkId, Open};
use crate::net::http::{Client, Request};
use crate::net::oauth;
use crate::protocol::a2a::{A2aRequest, ApiKeyLocation, Outgoing, PeerError};
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::exchange::Effect;
use crate::secrets::{mask, redact};
use crate::util::text::truncate;
pub use card::Negotiated;
pub use driver::A2aDriver;
pub use exchange::PeerResponse;
use exchange::{A2aExchange, ExchangeGuard};
pub use message_builder::MessageBuilder;
pub use push::PushReceiver;

/// How often a request that is no send is made again with a new token.
const MAX_RENEWALS: usize = 2;

/// Why a request that is safe to repeat brought no result.
pub struct RequestError {
    pub cause: Box<Cause>,
    /// The agent does not know the task that was asked about.
    pub is_not_found: bool,
}

impl From<Box<Cause>> for RequestError {
    fn from(cause: Box<Cause>) -> RequestError {
        RequestError { cause, is_not_found: false }
    }
}

impl From<PeerError> for RequestError {
    fn from(fault: PeerError) -> RequestError {
        RequestError { cause: fault.cause(), is_not_found: fault.is_not_found() }
    }
}

pub struct A2aClient {
    recorder: Rc<Recorder>,
    link: LinkId,
    /// The link is a tap's, and the requests go out in the name of that tap's own agent.
    is_borrowed: bool,
    url: Url,
    headers: HeaderMap,
    options: AgentOptions,
    network: Network,
    /// Present if the peer has more than fixed credentials, or requires a user.
    credentials: Option<Rc<Credentials>>,
    session_header: Option<Rc<SessionHeader>>,
    clients: RefCell<Vec<(url::Origin, Client)>>,
    negotiated: RefCell<Option<Rc<Negotiated>>>,
    /// Held while the card is fetched, so that calls which begin together fetch it once.
    negotiating: tokio::sync::Mutex<()>,
    last_exchange: Rc<Cell<u64>>,
    exchanges: RefCell<Vec<Rc<A2aExchange>>>,
    sends: RefCell<BTreeMap<AttemptRef, Rc<A2aExchange>>>,
}

/// What a tap lends: its link, and the way in which its agent's own request went.
pub struct BorrowedA2aLink {
    pub link: LinkId,
    pub last_exchange: Rc<Cell<u64>>,
    pub client: Client,
    pub headers: HeaderMap,
    pub negotiated: Negotiated,
}

impl A2aClient {
    pub(super) fn open(
        recorder: &Rc<Recorder>,
        address: &Address,
        credentials: &Rc<Credentials>,
    ) -> Result<Option<Rc<A2aClient>>, journal::Error> {
        let Endpoint::Http { url, headers } = address.endpoint.clone() else { return Ok(None) };
        let link = recorder.session().state.next_link();
        recorder.record(Event::Open(Open { link, peer: address.identity }))?;
        tracing::debug!(link = link.0, "opened an A2A link");
        let Access { oauth, cloud, .. } = &address.access;
        Ok(Some(Rc::new(A2aClient {
            network: address.access.network.clone(),
            credentials: (oauth.is_some() || cloud.has_credentials() || cloud.requires_user)
                .then(|| credentials.clone()),
            session_header: credentials.session_header.clone(),
            ..A2aClient::new(recorder, link, url, headers, address.agent.clone())
        })))
    }

    pub(super) fn from_tap(recorder: &Rc<Recorder>, loan: BorrowedA2aLink, options: AgentOptions) -> Rc<A2aClient> {
        let url = loan.negotiated.interface.url.clone();
        Rc::new(A2aClient {
            is_borrowed: true,
            network: loan.client.network().clone(),
            clients: RefCell::new(vec![(url.origin(), loan.client)]),
            negotiated: RefCell::new(Some(Rc::new(loan.negotiated))),
            last_exchange: loan.last_exchange,
            ..A2aClient::new(recorder, loan.link, url, loan.headers, AgentOptions { api_key: None, ..options })
        })
    }

    fn new(recorder: &Rc<Recorder>, link: LinkId, url: Url, headers: HeaderMap, options: AgentOptions) -> A2aClient {
        let (network, credentials, clients, terms, meeting, last_exchange, flights, sends) = Default::default();
        let recorder = recorder.clone();
        A2aClient {
            recorder,
            link,
            is_borrowed: false,
            url,
            headers,
            options,
            network,
            credentials,
            session_header: None,
            clients,
            negotiated: terms,
            negotiating: meeting,
            last_exchange,
            exchanges: flights,
            sends,
        }
    }

    /// Makes a request on behalf of a call, and returns its result as the agent wrote it.
    async fn request(
        &self,
        terms: &Negotiated,
        ask: A2aRequest<'_>,
        call: CallId,
        patience: Duration,
    ) -> Result<Result<String, RequestError>, journal::Error> {
        let exact: TaskId;
        let mut ask = ask;
        if let A2aRequest::Get { task, .. } | A2aRequest::Cancel(task) = &mut ask {
            exact = self.recorder.session().exact_task_id(call, task.as_str())?.as_str().into();
            if mask::holds_ours(exact.as_str()) {
                return Ok(Err(Cause::permanent("its task's id holds a credential that is no longer set").into()));
            }
            *task = &exact;
        }
        let interface = if matches!(ask, A2aRequest::List { .. }) { &terms.list_interface } else { &terms.interface };
        if let Err(cause) = self.prepare_credentials().await {
            return Ok(Err(cause.into()));
        }
        let mut renewals = 0..MAX_RENEWALS;
        loop {
            if matches!(ask, A2aRequest::List { .. })
                && let Some(why) = self.why_unlistable(call)?
            {
                return Ok(Err(Cause::permanent(why).into()));
            }
            if let Some(why) = self.subject_mismatch(call)? {
                return Ok(Err(Cause::permanent(why).into()));
            }
            let outgoing = ask.clone().encode(interface, self.last_exchange.get() + 1);
            let flight = ExchangeGuard(self.start(outgoing, terms.key_place.as_ref(), Some(call), Effect::Read)?);
            let result = flight.0.result(patience).await;
            let status = flight.0.received.borrow().as_ref().map(|heard| heard.head.status);
            if renewals.next().is_none() || !self.has_renewed(status.unwrap_or_default()).await? {
                return Ok(result);
            }
        }
    }

    /// Asks for a task that does not exist. "Not found" counts as an answer.
    pub(super) async fn read_missing_task(&self, patience: Duration) -> Result<Read, journal::Error> {
        let Some(terms) = self.last_negotiated() else { return Ok(Read::Failed(None)) };
        let task = uuid::Uuid::new_v4().to_string().as_str().into();
        let outgoing = A2aRequest::Get { task: &task, wants_history: false }
            .encode(&terms.interface, self.last_exchange.get() + 1);
        let flight = ExchangeGuard(self.start(outgoing, terms.key_place.as_ref(), None, Effect::Read)?);
        if flight.0.result(patience).await.err().is_none_or(|trouble| trouble.is_not_found) {
            return Ok(Read::Answered);
        }
        let status = flight.0.received.borrow().as_ref().map(|heard| heard.head.status);
        Ok(Read::Failed(status.and_then(|status| reqwest::StatusCode::from_u16(status).ok())))
    }

    fn subject_mismatch(&self, call: CallId) -> Result<Option<String>, journal::Error> {
        let session = self.recorder.session();
        let Some(call) = session.call(call).filter(|_| !self.is_borrowed) else { return Ok(None) };
        let mut headers = self.headers.clone();
        if let Some(credentials) = &self.credentials {
            credentials.add_token(&mut headers);
        }
        super::driver::subject::mismatch(&session, call, &headers)
    }

    /// Why a list would lack a send's task even if it has one. An agent lists only its caller's tasks, and
    /// another session is another machine.
    fn why_unlistable(&self, call: CallId) -> Result<Option<String>, journal::Error> {
        let session = self.recorder.session();
        let heads = session.call(call).map(|call| session.request_heads(call)).transpose()?.unwrap_or_default();
        let mut headers = self.headers.clone();
        self.credentials.iter().for_each(|credentials| credentials.add_token(&mut headers));
        let now = oauth::identity(&headers).unwrap_or_default();
        let is_other = |then: &&Identity| {
            then.credential == Credential::Jwt && (&then.issuer, &then.subject) != (&now.issuer, &now.subject)
        };
        if let Some(then) = heads.iter().flat_map(|head| &head.identity).find(is_other) {
            return Ok(Some(format!(
                "it was sent in another name ({}); log in as that",
                truncate(&then.summary(), 200)
            )));
        }
        let own = self.session_header.as_ref().map(|it| it.header.as_str());
        let is_elsewhere = |head: &HttpRequest| {
            head.headers.iter().find(|(_, value)| redact::is_own_session(value)).map(|(name, _)| name.as_str()) != own
        };
        // A tap's requests carry its agent's own headers, whatever they are.
        let is_moved = !self.is_borrowed && heads.iter().any(is_elsewhere);
        Ok(is_moved.then(|| "it was not sent with the `session_header` that the peer has now".into()))
    }

    /// Whether a request may leave without `prepare`.
    fn is_fresh(&self) -> bool {
        self.credentials.as_ref().is_none_or(|credentials| credentials.is_fresh())
    }

    async fn prepare_credentials(&self) -> CauseResult<()> {
        match &self.credentials {
            Some(credentials) => credentials.prepare().await,
            None => Ok(()),
        }
    }

    /// Whether there is a new token after a response of this status. Only the engine repeats a send.
    async fn has_renewed(&self, status: u16) -> Result<bool, journal::Error> {
        let Some(credentials) = self.credentials.as_ref().filter(|_| status == 401) else { return Ok(false) };
        match credentials.renew().await {
            Ok(()) => Ok(true),
            Err(cause) => self.warn(cause.text.into()).map(|()| false),
        }
    }

    /// Records a request, and starts to send it.
    fn start(
        &self,
        outgoing: Outgoing,
        key_place: Option<&ApiKeyLocation>,
        call: Option<CallId>,
        effect: Effect,
    ) -> Result<Rc<A2aExchange>, journal::Error> {
        let Outgoing { method, url, headers: own, body } = outgoing;
        let mut request = Request { method, url, headers: HeaderMap::new(), body: body.into() };
        if self.is_trusted(&request.url) {
            self.authorize(&mut request, key_place);
        }
        if let Some(affinity) = &self.session_header {
            let value = call.map_or(Ok(affinity.shared.clone()), |call| affinity.value_for(&self.recorder, call))?;
            request.headers.insert(&affinity.header, value);
        }
        for (name, value) in own.into_iter().filter_map(|(name, value)| Some((name, value.try_into().ok()?))) {
            request.headers.insert(name, value);
        }
        let credentials = self.credentials.clone().filter(|it| match it.is_bound_to_url() {
            true => is_same_origin(&self.url, &request.url),
            false => self.is_trusted(&request.url),
        });
        let allowed = match (&credentials, &self.credentials) {
            (Some(credentials), _) => credentials.authorize(&mut request),
            // Only a card may be asked for in nobody's name.
            (None, Some(withheld)) if call.is_some() => withheld.check(&request.headers),
            _ => Ok(()),
        };
        self.last_exchange.set(self.last_exchange.get() + 1);
        let exchange = journal::ExchangeId(self.last_exchange.get());
        let client = allowed.and_then(|()| self.client(&request.url));
        let flight =
            A2aExchange::start(&self.recorder, (self.link, exchange), client, request, credentials, call, effect)?;
        self.exchanges.borrow_mut().retain(|flight| !flight.has_ended());
        self.sends.borrow_mut().retain(|_, flight| self.is_borrowed || !flight.has_ended());
        self.exchanges.borrow_mut().push(flight.clone());
        Ok(flight)
    }

    fn has_credentials(&self) -> bool {
        let is_in_url = !self.url.username().is_empty()
            || self.url.password().is_some()
            || self.url.query_pairs().any(|(name, _)| redact::is_secret_name(&name));
        let has_identity = self.credentials.is_some() || self.network.identity.is_some();
        !self.headers.is_empty() || self.options.api_key.is_some() || is_in_url || has_identity
    }

    /// Credentials go only to an origin that the user named, and never just because a card does.
    fn is_trusted(&self, url: &Url) -> bool {
        let card = self.options.card.as_ref().and_then(|card| self.url.join(card).ok());
        card.iter().chain([&self.url]).any(|named| is_same_origin(named, url))
    }

    fn authorize(&self, request: &mut Request, key_place: Option<&ApiKeyLocation>) {
        request.headers = self.headers.clone();
        if request.url.username().is_empty() {
            _ = request.url.set_username(self.url.username());
            _ = request.url.set_password(self.url.password());
        }
        // A card is public, so its URLs lack the parameters of the one that the user gave.
        let present: Vec<String> = request.url.query_pairs().map(|(name, _)| name.into_owned()).collect();
        for (name, value) in self.url.query_pairs().filter(|(name, _)| present.iter().all(|it| it != name)) {
            request.url.query_pairs_mut().append_pair(&name, &value);
        }
        let (name, value) = match key_place.zip(self.options.api_key.as_ref()) {
            None => return,
            Some((ApiKeyLocation::Query(name), key)) => {
                request.url.query_pairs_mut().append_pair(name, key);
                return;
            }
            Some((ApiKeyLocation::Cookie(name), key)) => {
                // Servers read only one such header.
                let others = self.headers.get(COOKIE).and_then(|it| it.to_str().ok()).map(|it| format!("{it}; "));
                (Ok(COOKIE), format!("{}{name}={key}", others.unwrap_or_default()))
            }
            Some((ApiKeyLocation::Header(name), key)) => (HeaderName::try_from(name), key.clone()),
        };
        if let (Ok(name), Ok(mut value)) = (name, HeaderValue::try_from(value)) {
            value.set_sensitive(true);
            request.headers.insert(name, value);
        }
    }

    fn client(&self, url: &Url) -> Result<Client, String> {
        let mut clients = self.clients.borrow_mut();
        if let Some((_, client)) = clients.iter().find(|(origin, _)| *origin == url.origin()) {
            return Ok(client.clone());
        }
        Client::new(url, &self.network.for_origin(self.is_trusted(url)))
            .inspect(|client| clients.push((url.origin(), client.clone())))
    }

    /// Stops listening to an attempt, unless it is to be kept. That cancels nothing.
    pub fn abandon(&self, ticket: AttemptRef, why: AbandonReason) {
        let flight = self.sends.borrow().get(&ticket).cloned();
        flight
            .filter(|flight| why != AbandonReason::Kept || flight.withdraw())
            .into_iter()
            .for_each(|flight| flight.disconnect());
    }

    /// The response to its latest send. A lent agent serves one request, and so keeps them all.
    pub fn latest_send(&self) -> Option<PeerResponse> {
        self.sends.borrow().values().next_back()?.received.borrow().clone()
    }

    pub fn is_busy(&self) -> bool {
        self.exchanges.borrow().iter().any(|flight| !flight.has_ended())
    }

    pub(super) async fn close(&self, reason: &str) {
        let flights = self.exchanges.take();
        flights.iter().for_each(|flight| flight.disconnect());
        join_all(flights.iter().map(|flight| flight.wait_for_end())).await;
        if !self.is_borrowed {
            _ = self.recorder.record(Event::Close(Close { link: self.link, reason: reason.into() }));
        }
    }
}

/// Whether two URLs reach the same server. Loopback has several names.
pub fn is_same_origin(one: &Url, other: &Url) -> bool {
    let is_alias = is_loopback(one) && is_loopback(other);
    one.origin() == other.origin() || (is_alias && (one.scheme(), one.port()) == (other.scheme(), other.port()))
}
