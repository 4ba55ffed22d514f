//! Forwards one of the client's exchanges as it happens, and records it.
//!
//! The steps are those of [`crate::runtime::exchange`], which classifies a failed send and writes the records.
//! The two loops here differ from the runtime's in that they pass the raw bytes on, and watch the client.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::{HeaderMap, LOCATION};
use hyper::{Method, StatusCode};
use tokio::sync::oneshot;
use url::{Position, Url};

use super::callers::Clients;
use super::legacy_sse::LegacyStreams;
use super::origins::Origins;
use super::own_messages::OwnMessages;
use super::recording::ExchangeRecorder;
use super::response::{Responder, TapResponse, end_to_end};
use super::reuse::{RequestKind, ReusePolicy};
use super::sse_rewriter::SseRewriter;
use crate::engine::Caller;
use crate::journal::{Event, ExchangeEnding, ExchangeId, FaultTarget, Frame, HttpRequest};
use crate::net::SendGate;
use crate::net::http::{Failure, Request, ResponsePart, ResponseReader};
use crate::net::server::{BodySender, event, json_response, streamed};
use crate::net::sse::is_event_stream;
use crate::runtime::exchange::{ExchangeEnd, request_head};
use crate::secrets::Secrets;
use crate::tap::faults::Injection;

pub struct Forwarder {
    recording: Rc<ExchangeRecorder>,
    origins: Rc<Origins>,
    streams: Rc<LegacyStreams>,
    clients: Rc<Clients>,
    own_messages: OwnMessages,
    reuse: ReusePolicy,
    open: RefCell<HashMap<ExchangeId, OpenExchange>>,
}

/// One of the client's exchanges that has not ended.
pub struct OpenExchange {
    pub url: Url,
    pub headers: HeaderMap,
    /// Ends the exchange with a last message for the client.
    pub cancel: oneshot::Sender<String>,
}

/// What a response's body holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Messages,
    Tools,
    /// Something else on the server's origin, such as a login's tokens. It is not recorded.
    Unrelated,
}

impl Forwarder {
    pub fn new(
        recording: Rc<ExchangeRecorder>,
        origins: Rc<Origins>,
        streams: Rc<LegacyStreams>,
        clients: Rc<Clients>,
        own_messages: OwnMessages,
        reuse: ReusePolicy,
    ) -> Forwarder {
        Forwarder { recording, origins, streams, clients, own_messages, reuse, open: RefCell::default() }
    }

    /// Takes an open exchange, in order to cancel it.
    pub fn take_open(&self, exchange: ExchangeId) -> Option<OpenExchange> {
        self.open.borrow_mut().remove(&exchange)
    }

    /// Numbers an exchange, and records its request. `describe` says what kind of frame that is.
    pub fn record_request(
        &self,
        request: &Request,
        caller: Caller,
        injection: Option<&Injection>,
        describe: for<'a> fn(Frame<'a>) -> Event<'a>,
    ) -> ExchangeId {
        let exchange = self.recording.next_exchange();
        if let Some(injection) = injection {
            injection.set_target(FaultTarget::Exchange(exchange));
        }
        let stream = if request.method == Method::POST {
            self.streams.for_endpoint(&request.url).map(|stream| stream.exchange)
        } else {
            None
        };
        let http = Some(Box::new(HttpRequest { stream, caller: Some(caller), ..request_head(request) }));
        let body = self.recording.recordable_body(request);
        self.recording.record(|recorder, link| {
            recorder.record_frame(link, body, |frame| describe(Frame { exchange: Some(exchange), http, ..frame }))
        });
        exchange
    }

    pub async fn forward(self: Rc<Self>, mut request: Request, responder: Responder, injection: Option<Rc<Injection>>) {
        let caller = self.clients.identify(&request);
        let authorized = self.authorize(&mut request);
        let exchange = self.record_request(&request, caller.clone(), injection.as_deref(), |frame| Event::Send(frame));
        drop(injection);
        if let Err(failure) = authorized {
            let end = report_failure(responder, failure, &request.url, &self.origins.secrets);
            return self.recording.log(exchange, |log| log.end(end));
        }
        let (cancel, cancelled) = oneshot::channel();
        self.open
            .borrow_mut()
            .insert(exchange, OpenExchange { url: request.url.clone(), headers: request.headers.clone(), cancel });
        let end = self.exchange(exchange, request, &caller, responder, cancelled).await;
        self.open.borrow_mut().remove(&exchange);
        self.streams.close(exchange);
        self.recording.log(exchange, |log| log.end(end));
    }

    /// Adds a bridge's own credentials to a request.
    fn authorize(&self, request: &mut Request) -> Result<(), Failure> {
        let Some(credentials) = self.recording.credentials() else { return Ok(()) };
        if let Some(session_header) = &credentials.session_header {
            request.headers.insert(&session_header.header, session_header.shared.clone());
        }
        credentials.authorize(request).map_err(|problem| Failure::Unsent(problem.to_string()))
    }

    /// Dropping the request or its reply closes the connection, which passes a disconnect upstream.
    async fn exchange(
        &self,
        exchange: ExchangeId,
        request: Request,
        caller: &Caller,
        mut responder: Responder,
        mut cancelled: oneshot::Receiver<String>,
    ) -> ExchangeEnd {
        let gate = SendGate::default();
        let url = request.url.clone();
        let is_unrelated = self.origins.is_unrelated(&request);
        let RequestKind { purpose, reuse, lists_tools } = self.reuse.classify(&request);
        let client = self.origins.client_for(&url).with_reuse(reuse);
        let credentials = self.recording.credentials();
        let credential_id = credentials.and_then(|credentials| credentials.id_in(&request.headers));
        let get_url = (request.method == Method::GET).then(|| url.clone());
        let stopped = |how: ExchangeEnding| if gate.seal() { ExchangeEnd::stalled() } else { ExchangeEnd::new(how) };
        let sent = tokio::select! {
            sent = client.send(request, &gate) => sent,
            () = responder.closed() => return stopped(ExchangeEnding::Left),
            Ok(answer) = &mut cancelled => {
                _ = responder.send(json_response(StatusCode::OK, answer));
                return stopped(ExchangeEnding::Closed);
            }
        };
        let reply = match sent {
            Ok(reply) => reply,
            Err(failure) => return report_failure(responder, failure, &url, &self.origins.secrets),
        };

        if let Some(credentials) = credentials {
            credentials.handle_response(reply.status(), reply.headers(), credential_id.as_ref());
        }
        let status = reply.status().as_u16();
        self.recording.log(exchange, |log| log.response(&reply));
        if !is_unrelated {
            self.clients.note_status(caller, purpose, status);
        }
        let mut headers = end_to_end(reply.headers().clone());
        if let Some(target) = keep_redirect_here(&mut headers, &url)
            && !is_unrelated
            && matches!(status, 307 | 308)
        {
            self.origins.remember_redirect(url, target);
        }
        let (response, body_sender) = streamed(reply.status(), headers, 1);
        _ = responder.send(response);
        let content = match (is_unrelated && !is_event_stream(reply.headers()), lists_tools) {
            (true, _) => Content::Unrelated,
            (false, true) => Content::Tools,
            (false, false) => Content::Messages,
        };
        // A bridge may drop a refusal and try again with a new token. Its client has then missed the response, however
        // soon that was whole, and so the next request is a retry.
        let is_dropped = credentials.is_some() && matches!(status, 401 | 403) && !is_read(&body_sender).await;
        let end = self.stream(exchange, content, get_url, reply, body_sender, cancelled).await;
        if is_dropped { ExchangeEnd::new(ExchangeEnding::Left) } else { end }
    }

    /// Passes a body on as it comes. `get_url` is present for a GET, whose response may be a stream of the HTTP+SSE
    /// transport. Such a stream goes event by event, because a guard's answers go in between.
    async fn stream(
        &self,
        exchange: ExchangeId,
        content: Content,
        get_url: Option<Url>,
        mut reply: ResponseReader,
        body_sender: BodySender,
        mut cancelled: oneshot::Receiver<String>,
    ) -> ExchangeEnd {
        let is_events = is_event_stream(reply.headers());
        let record = |parts: VecDeque<ResponsePart>| {
            if content == Content::Tools {
                for part in &parts {
                    self.reuse.learn_tools(part);
                }
            }
            if content != Content::Unrelated && !parts.is_empty() {
                self.recording.log(exchange, |log| log.parts(&parts));
            }
        };
        let mut rewriter = match get_url {
            Some(url) if is_events => {
                let headers = self.open.borrow().get(&exchange).map(|open| open.headers.clone()).unwrap_or_default();
                Some(SseRewriter::new(&self.streams, &self.own_messages, exchange, (url, headers), &body_sender))
            }
            _ => None,
        };
        let how = loop {
            let (chunk, parts) = tokio::select! {
                biased;
                relayed = reply.relay() => relayed,
                () = body_sender.closed() => break ExchangeEnding::Left,
                Ok(answer) = &mut cancelled => {
                    let last = if is_events { Ok(event(&answer)) } else { Err(std::io::ErrorKind::Interrupted.into()) };
                    _ = body_sender.send(last).await;
                    break ExchangeEnding::Closed;
                }
            };
            let chunk = match (&mut rewriter, chunk.map_err(std::io::Error::other)) {
                (Some(rewriter), Ok(Some(chunk))) => {
                    rewriter.pass(&chunk, &parts).map(Some).map_err(std::io::Error::other)
                }
                (Some(rewriter), end) => {
                    rewriter.flush().await;
                    end
                }
                (None, chunk) => chunk,
            };
            record(parts);
            match chunk {
                Ok(Some(chunk)) if chunk.is_empty() => {}
                Ok(Some(chunk)) => {
                    if body_sender.send(Ok(chunk)).await.is_err() {
                        break ExchangeEnding::Left;
                    }
                }
                Ok(None) => return ExchangeEnd::new(ExchangeEnding::Complete),
                Err(cause) => {
                    let end = ExchangeEnd::broken(&cause);
                    _ = body_sender.send(Err(cause)).await;
                    return end;
                }
            }
        };
        record(reply.abandon());
        ExchangeEnd::new(how)
    }
}

/// Waits until a body with room for one chunk is either read or dropped.
async fn is_read(body_sender: &BodySender) -> bool {
    body_sender.send(Ok(Bytes::new())).await.is_ok() && body_sender.reserve().await.is_ok()
}

/// Returns the end to record. The client gets a 502 if the request did not run, and otherwise a broken connection.
fn report_failure(responder: Responder, failure: Failure, url: &Url, secrets: &Secrets) -> ExchangeEnd {
    let end = match failure {
        Failure::Refused(cause) => ExchangeEnd::unreachable(ExchangeEnding::Refused, url, &cause),
        other => ExchangeEnd::of_failure(other, url),
    };
    if let (ExchangeEnding::Unsent | ExchangeEnding::Refused, Some(reason)) = (end.how, &end.reason) {
        let reason = secrets.mask_credentials(reason);
        let body = serde_json::json!({"error": format!("indoubt: {reason}")});
        _ = responder
            .send(TapResponse::Unreachable(reason).mark(json_response(StatusCode::BAD_GATEWAY, body.to_string())));
    }
    end
}

/// Makes a redirect within the server's origin relative, or the client would follow it past the tap.
pub fn keep_redirect_here(headers: &mut HeaderMap, from: &Url) -> Option<Url> {
    let target =
        from.join(headers.get(LOCATION)?.to_str().ok()?).ok().filter(|target| target.origin() == from.origin())?;
    headers.insert(LOCATION, target[Position::BeforePath..].parse().ok()?);
    Some(target)
}
