//! The client for A2A and ACP peers: one recorded HTTP exchange for each request, and no session.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::header::{COOKIE, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::exchange::{A2aExchange, ExchangeGuard, RequestError};
use super::negotiated::Negotiated;
use crate::config::peer::hosts::is_loopback;
use crate::config::{Access, Address, AgentOptions, Endpoint, Network};
use crate::engine::{AbandonReason, CallId, Cause, TaskId};
use crate::journal::{self, Close, Credential, Event, HttpRequest, Identity, LinkId, Open};
use crate::net::http::{Client, Request};
use crate::net::{self, oauth};
use crate::protocol::a2a::{A2aRequest, ApiKeyLocation, Outgoing};
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::auth::session_header::SessionHeader;
use crate::runtime::error::CauseResult;
use crate::runtime::exchange::{Effect, NotSendable, ReadStatus};
use crate::runtime::peer::subject;
use crate::runtime::recording::recorder::Recorder;
use crate::runtime::response_copy::{ResponseCopy, ResponseListener};
use crate::secrets::{mask, redact};
use crate::session::request_heads;
use crate::util::text::truncate;

/// How often a request other than a send is repeated with a new token.
const MAX_RENEWALS: usize = 2;

pub struct A2aClient {
    pub(super) recorder: Rc<Recorder>,
    pub(super) link: LinkId,
    /// The link is a tap's, and the requests go out in the name of that tap's own client.
    pub(super) is_borrowed: bool,
    /// Receives the response to each send, if the link serves one request of a guarded client.
    responses: Option<ResponseListener>,
    pub(super) url: Url,
    headers: HeaderMap,
    pub(super) options: AgentOptions,
    pub(super) network: Network,
    /// Present if the peer has more than fixed credentials, or requires a user.
    credentials: Option<Rc<Credentials>>,
    session_header: Option<Rc<SessionHeader>>,
    clients: RefCell<Vec<(url::Origin, Client)>>,
    pub(super) negotiated: RefCell<Option<Rc<Negotiated>>>,
    /// Held while the card is fetched, so that calls which begin together fetch it once.
    pub(super) negotiating: tokio::sync::Mutex<()>,
    pub(super) last_exchange: Rc<Cell<u64>>,
    exchanges: RefCell<Vec<Rc<A2aExchange>>>,
    pub(super) sends: RefCell<BTreeMap<AttemptRef, Rc<A2aExchange>>>,
}

/// The link that a tap lends, with the HTTP client, headers and interface of the tapped request.
pub struct BorrowedA2aLink {
    pub link: LinkId,
    pub last_exchange: Rc<Cell<u64>>,
    pub client: Client,
    pub headers: HeaderMap,
    pub negotiated: Negotiated,
    pub responses: Option<ResponseListener>,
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

    pub(super) fn from_tap(recorder: &Rc<Recorder>, borrowed: BorrowedA2aLink, options: AgentOptions) -> Rc<A2aClient> {
        let url = borrowed.negotiated.interface.url.clone();
        Rc::new(A2aClient {
            is_borrowed: true,
            responses: borrowed.responses,
            network: borrowed.client.network().clone(),
            clients: RefCell::new(vec![(url.origin(), borrowed.client)]),
            negotiated: RefCell::new(Some(Rc::new(borrowed.negotiated))),
            last_exchange: borrowed.last_exchange,
            ..A2aClient::new(recorder, borrowed.link, url, borrowed.headers, AgentOptions { api_key: None, ..options })
        })
    }

    fn new(recorder: &Rc<Recorder>, link: LinkId, url: Url, headers: HeaderMap, options: AgentOptions) -> A2aClient {
        A2aClient {
            recorder: recorder.clone(),
            link,
            is_borrowed: false,
            responses: None,
            url,
            headers,
            options,
            network: Network::default(),
            credentials: None,
            session_header: None,
            clients: RefCell::default(),
            negotiated: RefCell::default(),
            negotiating: tokio::sync::Mutex::default(),
            last_exchange: Rc::default(),
            exchanges: RefCell::default(),
            sends: RefCell::default(),
        }
    }

    /// Makes a request on behalf of a call, and returns its result as the peer wrote it.
    pub(super) async fn request(
        &self,
        negotiated: &Negotiated,
        request: A2aRequest<'_>,
        call: CallId,
        time_limit: Duration,
    ) -> Result<Result<String, RequestError>, journal::Error> {
        let exact: TaskId;
        let mut request = request;
        if let A2aRequest::Get { task, .. } | A2aRequest::Cancel(task) = &mut request {
            exact = self.recorder.session().withheld().exact_task_id(call, task.as_str())?.as_str().into();
            if mask::holds_ours(exact.as_str()) {
                return Ok(Err(Cause::permanent("its task's id holds a credential that is no longer set").into()));
            }
            *task = &exact;
        }
        let interface =
            if matches!(request, A2aRequest::List { .. }) { &negotiated.list_interface } else { &negotiated.interface };
        if let Err(cause) = self.prepare_credentials().await {
            return Ok(Err(cause.into()));
        }
        let mut renewals = 0..MAX_RENEWALS;
        loop {
            if matches!(request, A2aRequest::List { .. })
                && let Some(why) = self.why_unlistable(call)?
            {
                return Ok(Err(Cause::permanent(why).into()));
            }
            if let Some(why) = self.subject_mismatch(call)? {
                return Ok(Err(Cause::permanent(why).into()));
            }
            let outgoing = request.clone().encode(interface, self.last_exchange.get() + 1);
            let exchange =
                ExchangeGuard(self.start(outgoing, negotiated.key_place.as_ref(), Some(call), Effect::Read)?);
            let result = exchange.0.result(time_limit).await;
            let status = exchange.0.received.borrow().as_ref().map(|response| response.head.status);
            if renewals.next().is_none() || !self.has_renewed(status.unwrap_or_default()).await? {
                return Ok(result);
            }
        }
    }

    /// Asks for a task that does not exist. "Not found" counts as an answer.
    pub async fn read_missing_task(&self, time_limit: Duration) -> Result<ReadStatus, journal::Error> {
        let Some(negotiated) = self.last_negotiated() else { return Ok(ReadStatus::Failed(None)) };
        let task = uuid::Uuid::new_v4().to_string().as_str().into();
        let outgoing = A2aRequest::Get { task: &task, wants_history: false }
            .encode(&negotiated.interface, self.last_exchange.get() + 1);
        let exchange = ExchangeGuard(self.start(outgoing, negotiated.key_place.as_ref(), None, Effect::Read)?);
        if exchange.0.result(time_limit).await.err().is_none_or(|error| error.is_not_found) {
            return Ok(ReadStatus::Answered);
        }
        let status = exchange.0.received.borrow().as_ref().map(|response| response.head.status);
        Ok(ReadStatus::Failed(status.and_then(|status| reqwest::StatusCode::from_u16(status).ok())))
    }

    fn subject_mismatch(&self, call: CallId) -> Result<Option<String>, journal::Error> {
        let session = self.recorder.session();
        if self.is_borrowed {
            return Ok(None);
        }
        let Some(call) = session.call(call) else { return Ok(None) };
        let mut headers = self.headers.clone();
        if let Some(credentials) = &self.credentials {
            credentials.add_token(&mut headers);
        }
        subject::mismatch(&session, call, &headers)
    }

    /// Why a list of tasks would lack a send's task even if the task exists. A peer lists only the caller's own tasks,
    /// and another value of the session header reaches another machine.
    fn why_unlistable(&self, call: CallId) -> Result<Option<String>, journal::Error> {
        let session = self.recorder.session();
        let heads = session.call(call).map(|call| request_heads(&session, call)).transpose()?.unwrap_or_default();
        let mut headers = self.headers.clone();
        if let Some(credentials) = &self.credentials {
            credentials.add_token(&mut headers);
        }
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
        let own = self.session_header.as_ref().map(|own| own.header.as_str());
        let is_elsewhere = |head: &HttpRequest| {
            head.headers.iter().find(|(_, value)| redact::is_own_session(value)).map(|(name, _)| name.as_str()) != own
        };
        // A tap's requests carry its client's own headers, whatever they are.
        let is_moved = !self.is_borrowed && heads.iter().any(is_elsewhere);
        Ok(is_moved.then(|| "it was not sent with the `session_header` that the peer has now".into()))
    }

    /// Whether a request may leave without `prepare_credentials`.
    pub(super) fn is_fresh(&self) -> bool {
        self.credentials.as_ref().is_none_or(|credentials| credentials.is_fresh())
    }

    pub(super) async fn prepare_credentials(&self) -> CauseResult<()> {
        match &self.credentials {
            Some(credentials) => credentials.prepare().await,
            None => Ok(()),
        }
    }

    /// Whether there is a new token after a response of this status. Only the engine repeats a send.
    pub(super) async fn has_renewed(&self, status: u16) -> Result<bool, journal::Error> {
        if status != 401 {
            return Ok(false);
        }
        let Some(credentials) = &self.credentials else { return Ok(false) };
        match credentials.renew().await {
            Ok(()) => Ok(true),
            Err(cause) => self.warn(cause.text.into()).map(|()| false),
        }
    }

    /// Records a request, and starts to send it.
    pub(super) fn start(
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
        if let Some(session_header) = &self.session_header {
            let value =
                call.map_or(Ok(session_header.shared.clone()), |call| session_header.value_for(&self.recorder, call))?;
            request.headers.insert(&session_header.header, value);
        }
        let responses = self.responses.clone().filter(|_| effect == Effect::Write);
        for (name, value) in own.into_iter().filter_map(|(name, value)| Some((name, value.try_into().ok()?))) {
            // A guarded client's send keeps its own `Accept` and `Content-Type`.
            if responses.is_none() || !request.headers.contains_key(name) {
                request.headers.insert(name, value);
            }
        }
        let credentials = self.credentials.clone().filter(|credentials| {
            if credentials.is_bound_to_url() {
                is_same_origin(&self.url, &request.url)
            } else {
                self.is_trusted(&request.url)
            }
        });
        let allowed = match (&credentials, &self.credentials) {
            (Some(credentials), _) => credentials.authorize(&mut request),
            // Only a card may be requested anonymously.
            (None, Some(withheld)) if call.is_some() => withheld.check(&request.headers),
            _ => Ok(()),
        };
        self.last_exchange.set(self.last_exchange.get() + 1);
        let id = journal::ExchangeId(self.last_exchange.get());
        let client = allowed.map_err(NotSendable::from).and_then(|()| Ok(self.client(&request.url)?));
        let exchange = A2aExchange::start(&self.recorder, (self.link, id), client, request, credentials, call, effect)?;
        exchange.copy.set(ResponseCopy::new(responses));
        self.exchanges.borrow_mut().retain(|exchange| !exchange.has_ended());
        self.sends.borrow_mut().retain(|_, exchange| !exchange.has_ended());
        self.exchanges.borrow_mut().push(exchange.clone());
        Ok(exchange)
    }

    pub(super) fn has_credentials(&self) -> bool {
        let is_in_url = !self.url.username().is_empty()
            || self.url.password().is_some()
            || self.url.query_pairs().any(|(name, _)| redact::is_secret_name(&name));
        let has_identity = self.credentials.is_some() || self.network.identity.is_some();
        !self.headers.is_empty() || self.options.api_key.is_some() || is_in_url || has_identity
    }

    /// Credentials go only to an origin that the user named, and never just because a card does.
    pub(super) fn is_trusted(&self, url: &Url) -> bool {
        let card = self.options.card.as_ref().and_then(|card| self.url.join(card).ok());
        card.iter().chain([&self.url]).any(|named| is_same_origin(named, url))
    }

    fn authorize(&self, request: &mut Request, key_place: Option<&ApiKeyLocation>) {
        request.headers = self.headers.clone();
        if request.url.username().is_empty() {
            _ = request.url.set_username(self.url.username());
            _ = request.url.set_password(self.url.password());
        }
        // A card is public, so its URLs lack the query parameters of the configured URL.
        let present: Vec<String> = request.url.query_pairs().map(|(name, _)| name.into_owned()).collect();
        for (name, value) in self.url.query_pairs().filter(|(name, _)| present.iter().all(|known| known != name)) {
            request.url.query_pairs_mut().append_pair(&name, &value);
        }
        let (name, value) = match key_place.zip(self.options.api_key.as_ref()) {
            None => return,
            Some((ApiKeyLocation::Query(name), key)) => {
                request.url.query_pairs_mut().append_pair(name, key);
                return;
            }
            Some((ApiKeyLocation::Cookie(name), key)) => {
                // Servers read only one `Cookie` header.
                let others = self
                    .headers
                    .get(COOKIE)
                    .and_then(|cookies| cookies.to_str().ok())
                    .map(|cookies| format!("{cookies}; "));
                (Ok(COOKIE), format!("{}{name}={key}", others.unwrap_or_default()))
            }
            Some((ApiKeyLocation::Header(name), key)) => (HeaderName::try_from(name), key.clone()),
        };
        if let (Ok(name), Ok(mut value)) = (name, HeaderValue::try_from(value)) {
            value.set_sensitive(true);
            request.headers.insert(name, value);
        }
    }

    fn client(&self, url: &Url) -> Result<Client, net::Error> {
        let mut clients = self.clients.borrow_mut();
        if let Some((_, client)) = clients.iter().find(|(origin, _)| *origin == url.origin()) {
            return Ok(client.clone());
        }
        Client::new(url, &self.network.for_origin(self.is_trusted(url)))
            .inspect(|client| clients.push((url.origin(), client.clone())))
    }

    /// Stops listening to an attempt, unless `why` is `Kept`. Disconnecting does not cancel the peer's task.
    pub fn abandon(&self, attempt_ref: AttemptRef, why: AbandonReason) {
        let exchange = self.sends.borrow().get(&attempt_ref).cloned();
        if let Some(exchange) = exchange
            && (why != AbandonReason::Kept || exchange.withdraw())
        {
            exchange.disconnect();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.exchanges.borrow().iter().any(|exchange| !exchange.has_ended())
    }

    pub(super) async fn close(&self, reason: &str) {
        let exchanges = self.exchanges.take();
        for exchange in &exchanges {
            exchange.disconnect();
        }
        join_all(exchanges.iter().map(|exchange| exchange.wait_for_end())).await;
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
