//! The HTTP side of a link: one exchange for each message, and the session that ties them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use url::Url;

use super::link::{Link, unpack};
use crate::journal::{
    self, End, Event, ExchangeEnding, ExchangeId, Frame, Headers, HttpRequest, LinkId, Note, Response, Shape,
};
use crate::net::http::{Client, Failure, Request, ResponsePart, ResponseReader};
use crate::net::{Segment, SendGate, sse};
use crate::protocol::mcp::request::{self, Outgoing};
use crate::protocol::mcp::{ProtocolGeneration, SESSION_HEADER, Signal};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::recording::recorder::Recorder;
use crate::secrets::redact;

/// How often in a row a stream is taken up again with nothing new coming of it, and the first pause before that.
const MAX_RECONNECTS: u32 = 3;
const RESUME_PAUSE: Duration = Duration::from_millis(200);
/// A server's own `retry` is kept to, but no stream is taken up sooner than this.
const MIN_RESUME_PAUSE: Duration = Duration::from_millis(10);

/// How many exchanges are under way, and how many of those only deliver something.
#[derive(Clone, Copy, Default)]
struct ExchangeCounts {
    all: usize,
    notifications: usize,
    /// How many GETs are without the head of their response.
    unanswered_gets: usize,
}

/// How far a stream got, and so where it can be taken up again.
#[derive(Default)]
struct ResumePoint {
    /// Whether the latest response was a stream. There is none if no response came.
    is_stream: Option<bool>,
    last_id: Option<HeaderValue>,
    retry: Option<Duration>,
}

type Ended = (ExchangeEnding, Option<String>);

pub struct HttpTransport {
    client: Client,
    url: RefCell<Url>,
    headers: HeaderMap,
    credentials: Option<Rc<Credentials>>,
    session: RefCell<Option<HeaderValue>>,
    /// The session and the redirect that the latest response offered. Only a handshake takes them.
    offer: RefCell<(Option<HeaderValue>, Option<Url>)>,
    /// The head of the latest response, if that was a 4xx. A guard passes it on to its agent.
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
    /// Why it must not leave.
    auth_error: Option<String>,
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

    pub fn prepare(self: &Rc<HttpTransport>, method: Method, outgoing: Outgoing) -> PreparedRequest {
        let mut headers = self.headers.clone();
        if let Some(affinity) = self.credentials.as_ref().and_then(|credentials| credentials.session_header.as_ref()) {
            headers.insert(&affinity.header, affinity.shared.clone());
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
        let endpoint =
            self.stream.borrow().as_ref().filter(|_| self.is_endpoint_same_origin()).map(|(_, url)| url.clone());
        let url = endpoint.unwrap_or_else(|| self.url.borrow().clone());
        let mut request = Request { method, url, headers, body: outgoing.body.into() };
        let obstacle = self.credentials.as_ref().and_then(|credentials| credentials.authorize(&mut request).err());
        PreparedRequest { http: self.clone(), id: ExchangeId(self.last_exchange.get()), request, auth_error: obstacle }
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

    pub fn start(self, link: Rc<Link>, gate: SendGate, hang_up: Rc<Notify>) {
        let (is_request, is_get) = (is_awaiting(&link, self.id), self.request.method == Method::GET);
        let errand = usize::from(!is_request && !is_get);
        let http = self.http.clone();
        let unheard = usize::from(is_get);
        http.running.send_modify(|it| {
            *it = ExchangeCounts {
                all: it.all + 1,
                notifications: it.notifications + errand,
                unanswered_gets: it.unanswered_gets + unheard,
            }
        });
        spawn_local(async move {
            let (exchange, mut bookmark) = (self.id, ResumePoint::default());
            let awaited = is_request.then_some(exchange);
            let mut ended = self.run(&link, &gate, &hang_up, awaited, &mut bookmark).await;
            if is_request
                && matches!(ended.0, ExchangeEnding::Complete | ExchangeEnding::Broken)
                && bookmark.last_id.is_some()
            {
                ended = http.resume(&link, &hang_up, awaited, &mut bookmark).await.unwrap_or(ended);
            }
            end(&link, exchange, ended);
            if is_get && !http.has_stream() {
                http.resume(&link, &hang_up, None, &mut bookmark).await;
            }
            http.running.send_modify(|it| {
                *it = ExchangeCounts { all: it.all - 1, notifications: it.notifications - errand, ..*it }
            });
        });
    }

    /// Runs it for as long as an answer is `awaited` on that exchange, or else to its end.
    async fn run(
        self,
        link: &Rc<Link>,
        gate: &SendGate,
        hang_up: &Notify,
        awaited: Option<ExchangeId>,
        bookmark: &mut ResumePoint,
    ) -> Ended {
        let PreparedRequest { http, id, request, auth_error: obstacle } = self;
        let mut hung_up = std::pin::pin!(http.wait_for_disconnect(hang_up));
        let (url, token) = (request.url.clone(), http.credentials.as_ref().and_then(|it| it.id_in(&request.headers)));
        let is_get = request.method == Method::GET;
        let unsent =
            |cause: &str| (ExchangeEnding::Unsent, Some(format!("cannot reach {}: {cause}", redact::url(&url))));
        let sending = async {
            obstacle.map_or(Ok(()), |obstacle| Err(Failure::Unsent(obstacle)))?;
            http.client.send(request, gate).await
        };
        let sent = tokio::select! {
            sent = sending => sent.map_err(|failure| match failure {
                Failure::Unsent(cause) => unsent(&cause),
                Failure::Refused(cause) => (ExchangeEnding::Refused, Some(cause)),
                Failure::Broken(cause) => (ExchangeEnding::Broken, Some(cause)),
            }),
            () = &mut hung_up => Err(if gate.seal() { unsent("the connection stalled") } else { (ExchangeEnding::Closed, None) }),
        };
        http.running.send_modify(|it| it.unanswered_gets = it.unanswered_gets.saturating_sub(is_get.into()));
        bookmark.is_stream = sent.as_ref().ok().map(|reply| reply.status() == StatusCode::OK && is_events(reply));
        let mut reply = match sent {
            Ok(reply) => reply,
            Err(ended) => return ended,
        };

        http.credentials.iter().for_each(|it| it.handle_response(reply.status(), reply.headers(), token.as_ref()));
        http.offer.replace((reply.headers().get(SESSION_HEADER).cloned(), redirect(&reply, &url)));
        if !is_get {
            http.status.set(Some(reply.status()));
            http.refusal.replace(reply.status().is_client_error().then(|| (reply.status(), reply.headers().clone())));
        }
        let (status, headers) = (reply.status().as_u16(), redacted_headers(reply.headers(), true));
        link.handle_signals(link.recorder.record(Event::Response(Response {
            link: link.id,
            exchange: id,
            status,
            headers,
        })));
        // Some servers leave a stream open after the answer that should end it.
        while awaited.is_none_or(|exchange| is_awaiting(link, exchange)) {
            let part = tokio::select! {
                part = reply.next() => part,
                () = &mut hung_up => {
                    reply.abandon().into_iter().for_each(|part| record(link, id, part));
                    return (ExchangeEnding::Closed, None);
                }
            };
            if let Ok(Some(ResponsePart::Event(Segment::Whole(event)))) = &part {
                let event = String::from_utf8_lossy(event);
                bookmark.read(&event);
                if let Some(to) = sse::endpoint(&event).filter(|_| is_get && link.server.get().is_none()) {
                    url.join(to).into_iter().for_each(|to| http.join_stream(id, to));
                }
            }
            match part {
                Ok(Some(part)) => record(link, id, part),
                Ok(None) => return (ExchangeEnding::Complete, None),
                Err(cause) => return (ExchangeEnding::Broken, Some(cause)),
            }
        }
        reply.abandon().into_iter().for_each(|part| record(link, id, part));
        (ExchangeEnding::Complete, None)
    }
}

impl HttpTransport {
    async fn wait_for_disconnect(&self, hang_up: &Notify) {
        let mut is_hanging_up = self.is_disconnecting.subscribe();
        tokio::select! {
            () = hang_up.notified() => {}
            _ = is_hanging_up.wait_for(|is| *is) => {}
        }
    }

    /// Takes up a stream of the older era where it ended, with GETs that cannot run anything. That is the stream
    /// on which an answer is `awaited`, or else the server's own. Returns how the former ended, if that differs now.
    async fn resume(
        self: &Rc<HttpTransport>,
        link: &Rc<Link>,
        hang_up: &Notify,
        awaited: Option<ExchangeId>,
        bookmark: &mut ResumePoint,
    ) -> Option<Ended> {
        let era = link.server.get().map(|server| server.generation).filter(|era| *era != ProtocolGeneration::Modern)?;
        let caller = |exchange: ExchangeId| {
            let session = link.recorder.session();
            let call = &session.calls()[session.state.decoder(link.id)?.call_on(exchange)?];
            call.open_attempt().map(|_| (call.target.identity, call.id))
        };
        let is_wanted = || awaited.map_or(link.is_usable(), |exchange| caller(exchange).is_some());
        let (mut fruitless, has_begun) = (0, bookmark.is_stream == Some(true));
        while has_begun && bookmark.is_stream != Some(false) && fruitless < MAX_RECONNECTS && is_wanted() {
            let pause = bookmark.retry.map_or(RESUME_PAUSE, |retry| retry.max(MIN_RESUME_PAUSE));
            tokio::select! {
                () = tokio::time::sleep(pause.saturating_mul(1 << fruitless)) => {}
                () = self.wait_for_disconnect(hang_up) => return Some((ExchangeEnding::Closed, None)),
            }
            if let Some(credentials) = &self.credentials {
                // A stream may outlive its token. If there is no new one, the server is the judge of the old.
                tokio::select! {
                    _ = credentials.prepare() => {}
                    () = self.wait_for_disconnect(hang_up) => return Some((ExchangeEnding::Closed, None)),
                }
            }
            if let Some((peer, call)) = awaited.and_then(caller) {
                let text = "its stream ended early, and the rest was asked for with Last-Event-ID".into();
                link.handle_signals(link.recorder.record(Event::Note(Note { peer, call: Some(call), text })));
            } else if !is_wanted() {
                break;
            }
            let (mut exchange, from) =
                (self.prepare(Method::GET, request::without_body(era)), bookmark.last_id.clone());
            exchange.request.headers.extend(from.clone().map(|id| (HeaderName::from_static("last-event-id"), id)));
            let (id, http) = exchange.describe();
            let describe = |frame| Event::Send(Frame { exchange: Some(id), http: Some(http), ..frame });
            link.recorder.record(describe(Frame::new(link.id, b""))).ok()?;
            let began = tokio::time::Instant::now();
            end(link, id, exchange.run(link, &SendGate::default(), hang_up, awaited, bookmark).await);
            // A server's own stream may have nothing to say for a long while.
            let has_served = bookmark.last_id != from || (awaited.is_none() && began.elapsed() > RESUME_PAUSE * 10);
            fruitless = if has_served { 0 } else { fruitless + 1 };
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
            sse::field(event, "retry").and_then(|it| it.parse().ok()).map(Duration::from_millis).or(self.retry);
    }
}

fn end(link: &Rc<Link>, exchange: ExchangeId, (how, reason): Ended) {
    link.handle_signals(link.recorder.record(Event::End(End { link: link.id, exchange, how, reason })));
}

fn is_events(reply: &ResponseReader) -> bool {
    let kind = reply.headers().get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"))
}

fn is_awaiting(link: &Link, exchange: ExchangeId) -> bool {
    let fold = &link.recorder.session().state;
    fold.decoder(link.id).is_some_and(|decoder| decoder.call_on(exchange).is_some())
        || fold.conversations.is_awaiting_reply(link.id, exchange)
}

fn record(link: &Rc<Link>, exchange: ExchangeId, part: ResponsePart) {
    if let (Some(lease), ResponsePart::Event(Segment::Whole(event))) = (&link.borrowed, &part) {
        sse::data(&String::from_utf8_lossy(event)).iter().for_each(|message| (lease.on_message)(message));
    }
    link.handle_signals(record_part(&link.recorder, link.id, exchange, part));
}

pub fn record_part(
    recorder: &Recorder,
    link: LinkId,
    exchange: ExchangeId,
    part: ResponsePart,
) -> Result<Vec<Signal>, journal::Error> {
    let (bytes, shape) = match part {
        ResponsePart::Body(piece) => unpack(piece, None),
        ResponsePart::Event(piece) => unpack(piece, Some(Shape::Event)),
        ResponsePart::Unterminated(bytes) => (bytes, Some(Shape::Unterminated)),
    };
    recorder.record_frame(link, &bytes, |frame| Event::Recv(Frame { exchange: Some(exchange), shape, ..frame }))
}

fn redirect(reply: &ResponseReader, from: &Url) -> Option<Url> {
    let location = reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection())?;
    from.join(location.to_str().ok()?).ok()
}

/// The head of a request as it may be recorded.
pub fn request_head(Request { method, url, headers, .. }: &Request) -> HttpRequest {
    HttpRequest {
        method: method.to_string(),
        url: redact::url(url),
        headers: redacted_headers(headers, false),
        identity: crate::net::oauth::identity(headers),
        ..HttpRequest::default()
    }
}

/// Headers as they may be recorded.
pub fn redacted_headers(headers: &HeaderMap, is_response: bool) -> Headers {
    let hide = |name: &str, value: &HeaderValue| match value.is_sensitive() && !is_response {
        true => redact::HIDDEN.to_owned(),
        false => redact::header(name, value.as_bytes(), is_response),
    };
    headers.iter().map(|(name, value)| (name.to_string(), hide(name.as_str(), value))).collect()
}
