//! Faults on HTTP. A faulted exchange is served like any other, but its response goes to an
//! [`Interceptor`], which decides what the client gets.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::callers::Clients;
use super::dispatch::Dispatcher;
use super::forward::Forwarder;
use super::intercept::{Intercepted, Interceptor, StreamProtocol};
use super::recording::ExchangeRecorder;
use super::response::{Responder, TapResponse, buffered_response};
use super::route::parse_a2a;
use crate::engine::FaultEffect;
use crate::journal::{Event, FaultStep};
use crate::net::MAX_FRAME_BYTES;
use crate::net::http::Request;
use crate::net::server::{Body, event, json_response};
use crate::net::sse::is_event_stream;
use crate::protocol::a2a::{self, Op};
use crate::protocol::mcp::Id;
use crate::tap::faults::{self, Failure, Injection, Injector, Kind};

/// How long a response that the client will never get is still read, so that its end is recorded.
const DRAIN: Duration = Duration::from_secs(600);

pub struct FaultedRequest {
    injection: Rc<Injection>,
    /// The request's JSON-RPC id. A request in HTTP+JSON has none.
    id: Option<Id>,
    op: Option<Op>,
}

pub struct HttpFaults {
    pub injector: Arc<Injector>,
    pub dispatcher: Rc<Dispatcher>,
    pub forwarder: Rc<Forwarder>,
    pub clients: Rc<Clients>,
    pub recording: Rc<ExchangeRecorder>,
    pub is_guard: bool,
}

impl HttpFaults {
    /// The fault for a request, if a rule matches it.
    pub fn fault_for(&self, request: &Request) -> Option<FaultedRequest> {
        if !self.injector.has_active_rules() {
            return None;
        }
        let (injection, id, op) = match parse_a2a(request) {
            Some(parsed) if parsed.op.is_send() => {
                let injection = self.injector.inject(a2a::SEND, a2a::SEND_NAME, || parsed.message())?;
                (injection, parsed.id.map(Id::of), Some(parsed.op))
            }
            Some(_) => return None,
            None => self.injector.inject_message(&request.body).map(|(injection, id)| (injection, Some(id), None))?,
        };
        Some(FaultedRequest { injection: Rc::new(injection), id, op })
    }

    pub async fn inject(self: Rc<Self>, faulted: FaultedRequest, request: Request, responder: Responder) {
        let injection = &faulted.injection;
        let mut interceptor = Interceptor::new(responder);
        if injection.kind().effect() == FaultEffect::Stop {
            let caller = self.clients.identify(&request);
            self.forwarder.record_request(&request, caller, Some(injection), |frame| Event::Ask(frame));
            return self.send_failure(&faulted, interceptor).await;
        }
        let (inner, response) = oneshot::channel();
        self.dispatcher.dispatch(copy(&request), faulted.op, inner, Some(injection.clone()));
        let protocol = if faulted.op.is_some() { StreamProtocol::A2a } else { StreamProtocol::Mcp };
        let rest = match interceptor.intercept(response, injection, protocol).await {
            Intercepted::Answer(rest) => rest,
            Intercepted::Missed => return,
            Intercepted::Left => return injection.record_step(FaultStep::Left),
        };
        // Nothing is sent again for a client that is no longer waiting.
        if injection.kind() == Kind::Duplicate && injection.is_abandoned(self.recording.session.as_deref()) {
            injection.record_step(FaultStep::Missed);
            return interceptor.release(rest).await;
        }
        injection.record_step(FaultStep::Withheld);
        match injection.kind() {
            Kind::Delay(delay) => tokio::select! {
                () = interceptor.closed() => injection.record_step(FaultStep::Left),
                () = tokio::time::sleep(delay) => {
                    injection.record_step(FaultStep::Released);
                    interceptor.release(rest).await;
                }
            },
            Kind::Duplicate => {
                self.discard(rest);
                self.deliver_again(request, faulted.op, interceptor).await;
            }
            _ => {
                self.discard(rest);
                self.send_failure(&faulted, interceptor).await;
            }
        }
    }

    /// Discards a response. A guard has to learn at once that nobody is listening, so only a plain tap drains it.
    fn discard(&self, mut rest: Body) {
        if !self.is_guard {
            spawn_local(tokio::time::timeout(DRAIN, async move { while let Some(Ok(_)) = rest.frame().await {} }));
        }
    }

    /// Gives the client what it gets in place of its answer: a failure, a broken connection or silence.
    async fn send_failure(&self, FaultedRequest { injection, id, .. }: &FaultedRequest, mut interceptor: Interceptor) {
        let Some(failure) = injection.kind().failure() else {
            if injection.kind() != Kind::Disconnect {
                interceptor.closed().await;
                injection.record_step(FaultStep::Left);
            }
            return interceptor.disconnect().await;
        };
        let (status, body) = match (failure, id) {
            (Failure::Status(_), _) if interceptor.has_begun() => return interceptor.disconnect().await,
            (Failure::Status(status), _) => (status, failure.text()),
            (Failure::Error(code), Some(id)) => (200, faults::error_response(id, code)),
            (Failure::Error(code), None) => a2a::rest_error(code.into(), &failure.text()),
        };
        self.recording.record_frame(body.as_bytes(), |frame| Event::Tell(frame));
        match (interceptor.take_responder(), failure) {
            (None, _) => interceptor.send(event(&body)).await,
            (Some(responder), Failure::Status(_)) => {
                let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/plain"))]);
                _ = responder.send(TapResponse::Injected.mark(buffered_response(status, headers, body.into())));
            }
            (Some(responder), Failure::Error(_)) => {
                _ = responder.send(json_response(StatusCode::from_u16(status).unwrap_or(StatusCode::OK), body));
            }
        }
    }

    /// The client gets the second response, within the stream that the first began if it began one.
    async fn deliver_again(&self, request: Request, op: Option<Op>, mut interceptor: Interceptor) {
        if let Some(responder) = interceptor.take_responder() {
            return self.dispatcher.dispatch(request, op, responder, None);
        }
        let (inner, response) = oneshot::channel();
        self.dispatcher.dispatch(request, op, inner, None);
        let second = async {
            let (head, body) = response.await.ok()?.into_parts();
            if is_event_stream(&head.headers) {
                return Some(body);
            }
            let answer = http_body_util::Limited::new(body, MAX_FRAME_BYTES).collect().await.ok()?.to_bytes();
            Some(single(event(&String::from_utf8_lossy(&answer))))
        };
        tokio::select! {
            () = interceptor.closed() => {}
            second = second => match second {
                Some(second) => interceptor.pipe(second).await,
                None => interceptor.disconnect().await,
            },
        }
    }
}

fn single(bytes: Bytes) -> Body {
    http_body_util::Full::new(bytes).map_err(|never| -> io::Error { match never {} }).boxed()
}

fn copy(Request { method, url, headers, body }: &Request) -> Request {
    Request { method: method.clone(), url: url.clone(), headers: headers.clone(), body: body.clone() }
}
