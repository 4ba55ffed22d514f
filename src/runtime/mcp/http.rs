//! The HTTP side of a link: one exchange for each message, and the session that ties them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use url::Url;

use super::link::{Carrier, Link};
use crate::journal::{Event, ExchangeEnding, ExchangeId, HttpRequest, Note};
use crate::net::http::{Client, Request, ResponsePart, ResponseReader, Reuse};
use crate::net::{Segment, SendGate, sse};
use crate::protocol::mcp::request::{self, Outgoing};
use crate::protocol::mcp::{ProtocolGeneration, SESSION_HEADER};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::auth::error::AuthError;
use crate::runtime::exchange::{self, ExchangeEnd, ExchangeLog, request_head};
use crate::runtime::response_copy::ResponseCopy;

/// How often in a row a stream is resumed without yielding a new event.
const MAX_RECONNECTS: u32 = 3;
const RESUME_PAUSE: Duration = Duration::from_millis(200);
/// The server's `retry` interval is used, but no stream is resumed sooner than this.
const MIN_RESUME_PAUSE: Duration = Duration::from_millis(10);

/// How many exchanges are under way, and how many of those are notifications.
#[derive(Clone, Copy, Default)]
struct ExchangeCounts {
    all: usize,
    notifications: usize,
    /// How many GETs are without the head of their response.
    unanswered_gets: usize,
}

/// How far a stream got, and so where it can be resumed.
#[derive(Default)]
struct ResumePoint {
    /// Whether the latest response was a stream, or `None` if no response came.
    is_stream: Option<bool>,
    last_id: Option<HeaderValue>,
    retry: Option<Duration>,
    /// The copy that the rest of the stream is added to.
    copy: Rc<ResponseCopy>,
}

pub struct HttpTransport {
    client: Client,
    url: RefCell<Url>,
    headers: HeaderMap,
    credentials: Option<Rc<Credentials>>,
    session: RefCell<Option<HeaderValue>>,
    /// The session and the redirect that the latest response offered. Only a handshake takes them.
    offer: RefCell<(Option<HeaderValue>, Option<Url>)>,
    /// The head of the latest response, if that was a 4xx. A guard passes it on to its client.
    pub refusal: RefCell<Option<(StatusCode, HeaderMap)>>,
    /// The status of the latest response to anything but a GET.
    pub status: Cell<Option<StatusCode>>,
    /// In the HTTP+SSE transport, the stream on which all answers come, and where it said to POST.
    stream: watch::Sender<Option<(ExchangeId, Url)>>,
    last_exchange: Rc<Cell<u64>>,
    running: watch::Sender<ExchangeCounts>,
    is_disconnecting: watch::Sender<bool>,
}

pub struct PreparedRequest {
    http: Rc<HttpTransport>,
    id: ExchangeId,
    request: Request,
    /// Why the request must not be sent.
    auth_error: Option<AuthError>,
    pub(super) copy: ResponseCopy,
    pub(super) reuse: Reuse,
}

impl HttpTransport {
    pub fn new(
        client: Client,
        url: Url,
        headers: HeaderMap,
        last_exchange: Rc<Cell<u64>>,
        credentials: Option<Rc<Credentials>>,
    ) -> Rc<HttpTransport> {
        Rc::new(HttpTransport {
            client,
            url: RefCell::new(url),
            headers,
            credentials,
            session: RefCell::default(),
            offer: RefCell::default(),
            refusal: RefCell::default(),
            status: Cell::default(),
            stream: watch::Sender::default(),
            last_exchange,
            running: watch::Sender::default(),
            is_disconnecting: watch::Sender::default(),
        })
    }

    pub fn has_session(&self) -> bool {
        self.session.borrow().is_some()
    }

    pub fn join_stream(&self, stream: ExchangeId, endpoint: Url) {
        self.stream.send_replace(Some((stream, endpoint)));
    }

    pub fn has_stream(&self) -> bool {
        self.stream.borrow().is_some()
    }

    /// Credentials go only to the origin that the user named.
    pub fn is_endpoint_same_origin(&self) -> bool {
        self.stream.borrow().as_ref().is_none_or(|(_, endpoint)| endpoint.origin() == self.url.borrow().origin())
    }

    /// Waits until a stream has said where to POST, or nothing is open any more.
    pub async fn stream_found(&self) {
        let mut stream = self.stream.subscribe();
        tokio::select! {
            _ = stream.wait_for(Option::is_some) => {}
            () = self.idle() => {}
        }
    }

    /// Waits until every GET has been answered, if only with the head of a stream.
    pub async fn streams_open(&self) {
        _ = self.running.subscribe().wait_for(|running| running.unanswered_gets == 0).await;
    }

    pub fn join_session(&self) {
        self.session.replace(self.offer.take().0);
    }

    /// Moves to where the latest response pointed, if that is within the origin that the user named.
    pub fn follow_redirect(&self) -> bool {
        let target = self.offer.borrow_mut().1.take().filter(|target| target.origin() == self.url.borrow().origin());
        target.map(|target| self.url.replace(target)).is_some()
    }

    /// Where the latest response said that the URL has moved to, if that is within the origin that the user named.
    pub fn offered_redirect(&self) -> Option<Url> {
        let has_moved = matches!(self.status.get()?, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        self.offer.borrow().1.clone().filter(|target| has_moved && target.origin() == self.url.borrow().origin())
    }

    pub fn prepare(self: &Rc<HttpTransport>, method: Method, outgoing: Outgoing) -> PreparedRequest {
        let mut headers = self.headers.clone();
        if let Some(session_header) =
            self.credentials.as_ref().and_then(|credentials| credentials.session_header.as_ref())
        {
            headers.insert(&session_header.header, session_header.shared.clone());
        }
        let own = outgoing
            .headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?)));
        for (name, value) in
            own.chain(self.session.borrow().clone().map(|session| (HeaderName::from_static(SESSION_HEADER), session)))
        {
            headers.insert(name, value);
        }
        self.last_exchange.set(self.last_exchange.get() + 1);
        let url = match self.stream.borrow().as_ref() {
            Some((_, endpoint)) if self.is_endpoint_same_origin() => endpoint.clone(),
            _ => self.url.borrow().clone(),
        };
        let reuse = if method == Method::GET { Reuse::Repeatable } else { Reuse::Exclusive };
        let mut request = Request { method, url, headers, body: outgoing.body.into() };
        let auth_error = self.credentials.as_ref().and_then(|credentials| credentials.authorize(&mut request).err());
        PreparedRequest {
            http: self.clone(),
            id: ExchangeId(self.last_exchange.get()),
            request,
            auth_error,
            copy: ResponseCopy::default(),
            reuse,
        }
    }

    /// Waits until every notification has been delivered, or has failed to be.
    pub async fn notifications_done(&self) {
        _ = self.running.subscribe().wait_for(|running| running.notifications == 0).await;
    }

    pub async fn disconnect(&self) {
        self.is_disconnecting.send_replace(true);
        self.idle().await;
    }

    pub async fn idle(&self) {
        _ = self.running.subscribe().wait_for(|running| running.all == 0).await;
    }
}

impl PreparedRequest {
    pub fn describe(&self) -> (ExchangeId, Box<HttpRequest>) {
        let stream = self.http.stream.borrow().as_ref().map(|(stream, _)| *stream);
        (self.id, Box::new(HttpRequest { stream, ..request_head(&self.request) }))
    }

    pub fn start(mut self, link: Rc<Link>, gate: SendGate, disconnect: Rc<Notify>) {
        let is_request = is_awaiting(&link, self.id);
        let is_get = self.request.method == Method::GET;
        let is_notification = !is_request && !is_get;
        let http = self.http.clone();
        http.running.send_modify(|counts| {
            counts.all += 1;
            counts.notifications += usize::from(is_notification);
            counts.unanswered_gets += usize::from(is_get);
        });
        spawn_local(async move {
            let id = self.id;
            let awaited = is_request.then_some(id);
            let mut resume_point =
                ResumePoint { copy: std::mem::take(&mut self.copy).into(), ..ResumePoint::default() };
            let mut end = self.run(&link, &gate, &disconnect, awaited, &mut resume_point).await;
            let may_resume = matches!(end.how, ExchangeEnding::Complete | ExchangeEnding::Broken);
            if is_request && may_resume && resume_point.last_id.is_some() {
                end = http.resume(&link, &disconnect, awaited, &mut resume_point).await.unwrap_or(end);
            }
            link.handle_signals(log(&link, id).end(end));
            if is_get && !http.has_stream() {
                http.resume(&link, &disconnect, None, &mut resume_point).await;
            }
            http.running.send_modify(|counts| {
                counts.all -= 1;
                counts.notifications -= usize::from(is_notification);
            });
        });
    }

    /// Runs the exchange until the `awaited` exchange has its answer. Without one, the exchange runs to its end.
    async fn run(
        self,
        link: &Rc<Link>,
        gate: &SendGate,
        disconnect: &Notify,
        awaited: Option<ExchangeId>,
        resume_point: &mut ResumePoint,
    ) -> ExchangeEnd {
        let PreparedRequest { http, id, request, auth_error, reuse, .. } = self;
        let mut disconnected = std::pin::pin!(http.wait_for_disconnect(disconnect));
        let url = request.url.clone();
        let credential_id = http.credentials.as_ref().and_then(|credentials| credentials.id_in(&request.headers));
        let is_get = request.method == Method::GET;
        let client = match auth_error {
            Some(error) => Err(error.into()),
            None => Ok(http.client.clone().with_reuse(reuse)),
        };

        let sent = exchange::send(client, request, gate, &mut disconnected).await;
        http.running
            .send_modify(|counts| counts.unanswered_gets = counts.unanswered_gets.saturating_sub(is_get.into()));
        resume_point.is_stream = sent
            .as_ref()
            .ok()
            .map(|reader| reader.status() == StatusCode::OK && sse::is_event_stream(reader.headers()));
        let reader = match sent {
            Ok(reader) => reader,
            Err(end) => return end,
        };

        let status = reader.status();
        if let Some(credentials) = &http.credentials {
            credentials.handle_response(status, reader.headers(), credential_id.as_ref());
        }
        http.offer.replace((reader.headers().get(SESSION_HEADER).cloned(), redirect(&reader, &url)));
        if !is_get {
            http.status.set(Some(status));
            http.refusal.replace(status.is_client_error().then(|| (status, reader.headers().clone())));
        }
        link.handle_signals(log(link, id).response(&reader));

        let copy = resume_point.copy.clone();
        let wants_more = || awaited.is_none_or(|exchange| is_awaiting(link, exchange));
        let on_part = |part: ResponsePart| {
            if let ResponsePart::Event(Segment::Whole(event)) = &part {
                let event = String::from_utf8_lossy(event);
                resume_point.read(&event);
                if is_get
                    && link.server.get().is_none()
                    && let Some(Ok(endpoint)) = sse::endpoint(&event).map(|endpoint| url.join(endpoint))
                {
                    http.join_stream(id, endpoint);
                }
                if let Some(listener) = link.listener().filter(|_| !copy.is_read()) {
                    let carrier = if copy.is_for_client() { Carrier::Attempt } else { Carrier::OwnRead };
                    (listener.on_event)(event.as_bytes(), carrier);
                }
            }
            link.handle_signals(log(link, id).part(part));
        };
        exchange::stream(reader, &copy, disconnected, wants_more, on_part).await
    }
}

impl HttpTransport {
    async fn wait_for_disconnect(&self, disconnect: &Notify) {
        let mut is_disconnecting = self.is_disconnecting.subscribe();
        tokio::select! {
            () = disconnect.notified() => {}
            _ = is_disconnecting.wait_for(|is_set| *is_set) => {}
        }
    }

    /// Resumes a legacy stream where it ended, with GETs that cannot run anything. The stream is that of the `awaited`
    /// exchange, or else the server's own. Returns the new ending of the awaited exchange, if it has changed.
    async fn resume(
        self: &Rc<HttpTransport>,
        link: &Rc<Link>,
        disconnect: &Notify,
        awaited: Option<ExchangeId>,
        resume_point: &mut ResumePoint,
    ) -> Option<ExchangeEnd> {
        let generation = link
            .server
            .get()
            .map(|server| server.generation)
            .filter(|generation| *generation != ProtocolGeneration::Modern)?;
        let caller = |exchange: ExchangeId| {
            let session = link.recorder.session();
            let call = &session.calls()[session.state.decoder(link.id)?.call_on(exchange)?];
            call.open_attempt().map(|_| (call.target.identity, call.id))
        };
        let is_wanted = || awaited.map_or(link.is_usable(), |exchange| caller(exchange).is_some());
        let mut reconnects = 0;
        let has_begun = resume_point.is_stream == Some(true);
        while has_begun && resume_point.is_stream != Some(false) && reconnects < MAX_RECONNECTS && is_wanted() {
            let pause = resume_point.retry.map_or(RESUME_PAUSE, |retry| retry.max(MIN_RESUME_PAUSE));
            tokio::select! {
                () = tokio::time::sleep(pause.saturating_mul(1 << reconnects)) => {}
                () = self.wait_for_disconnect(disconnect) => return Some(ExchangeEnd::new(ExchangeEnding::Closed)),
            }
            if let Some(credentials) = &self.credentials {
                // A stream may outlive its token. If there is no new one, the old one is sent.
                tokio::select! {
                    _ = credentials.prepare() => {}
                    () = self.wait_for_disconnect(disconnect) => return Some(ExchangeEnd::new(ExchangeEnding::Closed)),
                }
            }
            if let Some((peer, call)) = awaited.and_then(caller) {
                let text = "its stream ended early, and the rest was asked for with Last-Event-ID".into();
                link.handle_signals(link.recorder.record(Event::Note(Note { peer, call: Some(call), text })));
            } else if !is_wanted() {
                break;
            }
            let mut prepared = self.prepare(Method::GET, request::without_body(generation));
            let from = resume_point.last_id.clone();
            if let Some(last_id) = &from {
                prepared.request.headers.insert(HeaderName::from_static("last-event-id"), last_id.clone());
            }
            let (id, head) = prepared.describe();
            log(link, id).request(None, head, b"").ok()?;
            let began = tokio::time::Instant::now();
            let end = prepared.run(link, &SendGate::default(), disconnect, awaited, resume_point).await;
            link.handle_signals(log(link, id).end(end));
            // A server's own stream may have nothing to say for a long while.
            let has_served = resume_point.last_id != from || (awaited.is_none() && began.elapsed() > RESUME_PAUSE * 10);
            reconnects = if has_served { 0 } else { reconnects + 1 };
        }
        None
    }
}

impl ResumePoint {
    fn read(&mut self, event: &str) {
        if let Some(id) = sse::field(event, "id") {
            self.last_id = HeaderValue::from_bytes(id.as_bytes()).ok().filter(|id| !id.is_empty());
        }
        self.retry =
            sse::field(event, "retry").and_then(|millis| millis.parse().ok()).map(Duration::from_millis).or(self.retry);
    }
}

fn log(link: &Link, exchange: ExchangeId) -> ExchangeLog<'_> {
    ExchangeLog { recorder: &link.recorder, link: link.id, exchange }
}

fn is_awaiting(link: &Link, exchange: ExchangeId) -> bool {
    let state = &link.recorder.session().state;
    state.decoder(link.id).is_some_and(|decoder| decoder.call_on(exchange).is_some())
        || state.conversations.is_awaiting_reply(link.id, exchange)
}

fn redirect(reader: &ResponseReader, from: &Url) -> Option<Url> {
    if !reader.status().is_redirection() {
        return None;
    }
    let location = reader.headers().get(LOCATION)?;
    from.join(location.to_str().ok()?).ok()
}
