//! Faults on HTTP. A struck exchange is served as any other, but to a stand-in for the agent, which
//! decides what the agent gets of it.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::intercept::{Intercepted, Interceptor, is_events};
use super::{Body, Proxy, Responder, a2a_sends, buffered_response, event, json_response};
use crate::engine::FaultEffect;
use crate::journal::{Event, FaultStep};
use crate::net::MAX_FRAME_BYTES;
use crate::net::http::Request;
use crate::protocol::a2a::{self, Op};
use crate::protocol::mcp::Id;
use crate::tap::faults::{self, Failure, Injection, Kind};

/// How long a response that the agent will never get is still read, so that its end is on record.
const DRAIN: Duration = Duration::from_secs(600);

pub struct FaultedRequest {
    injection: Rc<Injection>,
    /// The request's JSON-RPC id. One in HTTP+JSON has none.
    id: Option<Id>,
    op: Option<Op>,
}

impl Proxy {
    /// The fault for a request, if a rule wants it.
    pub(super) fn fault_for(&self, request: &Request) -> Option<FaultedRequest> {
        let (strike, id, op) = match self.faults.has_active_rules().then(|| a2a_sends::parse_request(request))? {
            Some(asking) if asking.op.is_send() => {
                let strike = self.faults.inject(a2a::SEND, a2a::SEND_NAME, || asking.message())?;
                (strike, asking.id.map(Id::of), Some(asking.op))
            }
            Some(_) => return None,
            None => self.faults.inject_message(&request.body).map(|(strike, id)| (strike, Some(id), None))?,
        };
        Some(FaultedRequest { injection: Rc::new(strike), id, op })
    }

    pub(super) async fn inject_fault(self: Rc<Proxy>, struck: FaultedRequest, request: Request, responder: Responder) {
        let (strike, mut victim) = (&struck.injection, Interceptor::new(responder));
        if strike.kind().effect() == FaultEffect::Stop {
            self.record_request(&request, self.identify(&request), Some(strike), |frame| Event::Ask(frame));
            return self.send_failure(&struck, victim).await;
        }
        let (stand_in, response) = oneshot::channel();
        self.clone().dispatch(copy(&request), struck.op, stand_in, Some(strike.clone()));
        let rest = match victim.intercept(response, strike, struck.op.is_some()).await {
            Intercepted::Answer(rest) => rest,
            Intercepted::Missed => return,
            Intercepted::Left => return strike.record_step(FaultStep::Left),
        };
        // Nothing is sent again for an agent that is no longer waiting.
        if strike.kind() == Kind::Duplicate && strike.is_abandoned(self.session.as_deref()) {
            strike.record_step(FaultStep::Missed);
            return victim.release(rest).await;
        }
        strike.record_step(FaultStep::Withheld);
        match strike.kind() {
            Kind::Delay(delay) => tokio::select! {
                () = victim.closed() => strike.record_step(FaultStep::Left),
                () = tokio::time::sleep(delay) => {
                    strike.record_step(FaultStep::Released);
                    victim.release(rest).await;
                }
            },
            Kind::Duplicate => {
                self.discard(rest);
                self.deliver_again(request, struck.op, victim).await;
            }
            _ => {
                self.discard(rest);
                self.send_failure(&struck, victim).await;
            }
        }
    }

    /// Lets go of a response. A guard has to learn at once that nobody is listening.
    fn discard(&self, mut rest: Body) {
        if self.guard.is_none() {
            spawn_local(tokio::time::timeout(DRAIN, async move { while let Some(Ok(_)) = rest.frame().await {} }));
        }
    }

    /// Gives the agent what it gets in place of its answer: a failure, a broken connection or silence.
    async fn send_failure(
        &self,
        FaultedRequest { injection: strike, id, .. }: &FaultedRequest,
        mut victim: Interceptor,
    ) {
        let Some(failure) = strike.kind().failure() else {
            if strike.kind() != Kind::Disconnect {
                victim.closed().await;
                strike.record_step(FaultStep::Left);
            }
            return victim.disconnect().await;
        };
        let (status, body) = match (failure, id) {
            (Failure::Status(_), _) if victim.has_begun() => return victim.disconnect().await,
            (Failure::Status(status), _) => (status, failure.text()),
            (Failure::Error(code), Some(id)) => (200, faults::error(id, code)),
            (Failure::Error(code), None) => a2a::rest_error(code.into(), &failure.text()),
        };
        self.record(|recorder, link| recorder.record_frame(link, body.as_bytes(), |frame| Event::Tell(frame)));
        match (victim.take_responder(), failure) {
            (None, _) => _ = victim.send(event(&body)).await,
            (Some(responder), Failure::Status(_)) => {
                let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/plain"))]);
                _ = responder.send(buffered_response(status, headers, body.into()));
            }
            (Some(responder), Failure::Error(_)) => {
                _ = responder.send(json_response(StatusCode::from_u16(status).unwrap_or(StatusCode::OK), body));
            }
        }
    }

    /// The agent gets the second response, within the stream that the first began if it began one.
    async fn deliver_again(self: Rc<Proxy>, request: Request, op: Option<Op>, mut victim: Interceptor) {
        if let Some(responder) = victim.take_responder() {
            return self.dispatch(request, op, responder, None);
        }
        let (stand_in, response) = oneshot::channel();
        self.dispatch(request, op, stand_in, None);
        let second = async {
            let (head, body) = response.await.ok()?.into_parts();
            if is_events(&head.headers) {
                return Some(body);
            }
            let answer = http_body_util::Limited::new(body, MAX_FRAME_BYTES).collect().await.ok()?.to_bytes();
            Some(single(event(&String::from_utf8_lossy(&answer))))
        };
        tokio::select! {
            () = victim.closed() => {}
            second = second => match second {
                Some(second) => victim.pipe(second).await,
                None => victim.disconnect().await,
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
