//! The HTTP side of a link: one exchange for each message, and the session that ties them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use url::Url;

use super::credentials::Credentials;
use super::link::{Link, unpack};
use super::recorder::Recorder;
use crate::config::redact;
use crate::journal::{self, End, Ending, Event, ExchangeId, Frame, Headers, HttpRequest, LinkId, Response, Shape};
use crate::mcp::request::Outgoing;
use crate::mcp::{SESSION_HEADER, Signal};
use crate::transport::http::{Client, Failure, Part, Reply, Request};
use crate::transport::{Gate, Piece, sse};

/// How many exchanges are under way, and how many of those only deliver something.
#[derive(Clone, Copy, Default)]
struct Running {
    all: usize,
    errands: usize,
}

pub struct Http {
    client: Client,
    url: RefCell<Url>,
    headers: HeaderMap,
    credentials: Option<Rc<Credentials>>,
    session: RefCell<Option<HeaderValue>>,
    /// The session and the redirect that the latest response offered. Only a handshake takes them.
    offer: RefCell<(Option<HeaderValue>, Option<Url>)>,
    /// The head of the latest response, if that was a 4xx. A guard passes it on to its agent.
    pub refusal: RefCell<Option<(StatusCode, HeaderMap)>>,
    last_exchange: Rc<Cell<u64>>,
    running: watch::Sender<Running>,
    is_hanging_up: watch::Sender<bool>,
}

pub struct Exchange {
    http: Rc<Http>,
    id: ExchangeId,
    request: Request,
}

impl Http {
    pub fn new(
        client: Client,
        url: Url,
        headers: HeaderMap,
        last_exchange: Rc<Cell<u64>>,
        credentials: Option<Rc<Credentials>>,
    ) -> Rc<Http> {
        Rc::new(Http {
            client,
            url: RefCell::new(url),
            headers,
            credentials,
            session: RefCell::default(),
            offer: RefCell::default(),
            refusal: RefCell::default(),
            last_exchange,
            running: watch::Sender::default(),
            is_hanging_up: watch::Sender::default(),
        })
    }

    pub fn has_session(&self) -> bool {
        self.session.borrow().is_some()
    }

    pub fn join_session(&self) {
        self.session.replace(self.offer.take().0);
    }

    /// Moves to where the latest response pointed, if that is within the origin that the user named.
    pub fn follow_redirect(&self) -> bool {
        let target = self.offer.borrow_mut().1.take().filter(|target| target.origin() == self.url.borrow().origin());
        target.map(|target| self.url.replace(target)).is_some()
    }

    pub fn prepare(self: &Rc<Http>, method: Method, outgoing: Outgoing) -> Exchange {
        let mut headers = self.headers.clone();
        if let Some(token) = self.credentials.as_ref().and_then(|credentials| credentials.header()) {
            headers.insert(AUTHORIZATION, token);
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
        let request = Request { method, url: self.url.borrow().clone(), headers, body: outgoing.body.into() };
        Exchange { http: self.clone(), id: ExchangeId(self.last_exchange.get()), request }
    }

    /// Waits until every notification has been delivered, or has failed to be.
    pub async fn errands_done(&self) {
        _ = self.running.subscribe().wait_for(|running| running.errands == 0).await;
    }

    pub async fn hang_up(&self) {
        self.is_hanging_up.send_replace(true);
        self.idle().await;
    }

    pub async fn idle(&self) {
        _ = self.running.subscribe().wait_for(|running| running.all == 0).await;
    }
}

impl Exchange {
    pub fn describe(&self) -> (ExchangeId, Box<HttpRequest>) {
        let Request { method, url, headers, .. } = &self.request;
        (
            self.id,
            Box::new(HttpRequest { method: method.to_string(), url: redact::url(url), headers: shown(headers, false) }),
        )
    }

    pub fn start(self, link: Rc<Link>, gate: Gate, hang_up: Rc<Notify>) {
        let is_request = is_awaiting(&link, self.id);
        let errand = usize::from(!is_request && self.request.method != Method::GET);
        let http = self.http.clone();
        http.running.send_modify(|it| *it = Running { all: it.all + 1, errands: it.errands + errand });
        spawn_local(async move {
            let exchange = self.id;
            let (how, reason) = self.run(&link, &gate, &hang_up, is_request).await;
            link.heed(link.recorder.record(Event::End(End { link: link.id, exchange, how, reason })));
            http.running.send_modify(|it| *it = Running { all: it.all - 1, errands: it.errands - errand });
        });
    }

    async fn run(self, link: &Rc<Link>, gate: &Gate, hang_up: &Notify, is_request: bool) -> (Ending, Option<String>) {
        let Exchange { http, id, request } = self;
        let mut is_hanging_up = http.is_hanging_up.subscribe();
        let mut hung_up = std::pin::pin!(async {
            tokio::select! {
                () = hang_up.notified() => {}
                _ = is_hanging_up.wait_for(|is| *is) => {}
            }
        });
        let (url, token) = (request.url.clone(), request.headers.get(AUTHORIZATION).cloned());
        let unsent = |cause: &str| (Ending::Unsent, Some(format!("cannot reach {}: {cause}", redact::url(&url))));
        let mut reply = tokio::select! {
            sent = http.client.send(request, gate) => match sent {
                Ok(reply) => reply,
                Err(Failure::Unsent(cause)) => return unsent(&cause),
                Err(Failure::Refused(cause)) => return (Ending::Refused, Some(cause)),
                Err(Failure::Broken(cause)) => return (Ending::Broken, Some(cause)),
            },
            () = &mut hung_up => return if gate.seal() { unsent("the connection stalled") } else { (Ending::Closed, None) },
        };

        http.credentials.iter().for_each(|it| it.hear(reply.status(), reply.headers(), token.as_ref()));
        http.offer.replace((reply.headers().get(SESSION_HEADER).cloned(), redirect(&reply, &url)));
        http.refusal.replace(reply.status().is_client_error().then(|| (reply.status(), reply.headers().clone())));
        let (status, headers) = (reply.status().as_u16(), shown(reply.headers(), true));
        link.heed(link.recorder.record(Event::Response(Response { link: link.id, exchange: id, status, headers })));
        // Some servers leave a stream open after the answer that should end it.
        while !is_request || is_awaiting(link, id) {
            let part = tokio::select! {
                part = reply.next() => part,
                () = &mut hung_up => {
                    reply.abandon().into_iter().for_each(|part| record(link, id, part));
                    return (Ending::Closed, None);
                }
            };
            match part {
                Ok(Some(part)) => record(link, id, part),
                Ok(None) => return (Ending::Complete, None),
                Err(cause) => return (Ending::Broken, Some(cause)),
            }
        }
        reply.abandon().into_iter().for_each(|part| record(link, id, part));
        (Ending::Complete, None)
    }
}

fn is_awaiting(link: &Link, exchange: ExchangeId) -> bool {
    let fold = &link.recorder.session().fold;
    fold.decoder(link.id).is_some_and(|decoder| decoder.call_on(exchange).is_some())
        || fold.talks.is_listening(link.id, exchange)
}

fn record(link: &Rc<Link>, exchange: ExchangeId, part: Part) {
    if let (Some(lease), Part::Event(Piece::Whole(event))) = (&link.lease, &part) {
        sse::data(&String::from_utf8_lossy(event)).iter().for_each(|message| (lease.overhear)(message));
    }
    link.heed(record_part(&link.recorder, link.id, exchange, part));
}

pub fn record_part(
    recorder: &Recorder,
    link: LinkId,
    exchange: ExchangeId,
    part: Part,
) -> Result<Vec<Signal>, journal::Error> {
    let (bytes, shape) = match part {
        Part::Body(piece) => unpack(piece, None),
        Part::Event(piece) => unpack(piece, Some(Shape::Event)),
        Part::Unterminated(bytes) => (bytes, Some(Shape::Unterminated)),
    };
    recorder.record_frame(link, &bytes, |frame| Event::Recv(Frame { exchange: Some(exchange), shape, ..frame }))
}

fn redirect(reply: &Reply, from: &Url) -> Option<Url> {
    let location = reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection())?;
    from.join(location.to_str().ok()?).ok()
}

/// Headers as they may be recorded.
pub fn shown(headers: &HeaderMap, is_response: bool) -> Headers {
    let hide = |name: &str, value: &HeaderValue| match value.is_sensitive() && !is_response {
        true => redact::HIDDEN.to_owned(),
        false => redact::header(name, value.as_bytes(), is_response),
    };
    headers.iter().map(|(name, value)| (name.to_string(), hide(name.as_str(), value))).collect()
}
