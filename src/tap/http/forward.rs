//! Forwards one of the client's exchanges as it happens, and records it.
//!
//! The records are written through [`ExchangeLog`](crate::runtime::exchange::ExchangeLog), like those of the
//! runtime's own exchanges. The sending and streaming are not shared, since a tap passes on the raw bytes.

use std::collections::VecDeque;
use std::rc::Rc;

use hyper::header::{HeaderMap, LOCATION};
use hyper::{Method, StatusCode};
use tokio::sync::oneshot;
use url::{Position, Url};

use super::callers::Purpose;
use super::proxy::{OpenExchange, Proxy};
use super::response::{Responder, end_to_end, is_event_stream};
use super::sse_rewriter::SseRewriter;
use crate::engine::Caller;
use crate::journal::{Event, ExchangeEnding, ExchangeId, FaultTarget, Frame, HttpRequest};
use crate::net::SendGate;
use crate::net::http::{Failure, Request, ResponsePart, ResponseReader};
use crate::net::server::{BodySender, event, json_response, streamed};
use crate::runtime::exchange::{ExchangeEnd, request_head};
use crate::secrets::redact;
use crate::tap::faults::Injection;

impl Proxy {
    /// Numbers an exchange, and records its request. `describe` says what kind of frame that is.
    pub(super) fn record_request(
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
        // The bodies of a login hold credentials that no header has shown yet.
        let body = if self.origins.is_unrelated(request) { &[][..] } else { &request.body };
        self.recording.record(|recorder, link| {
            recorder.record_frame(link, body, |frame| describe(Frame { exchange: Some(exchange), http, ..frame }))
        });
        exchange
    }

    pub(super) async fn forward(
        self: Rc<Proxy>,
        request: Request,
        responder: Responder,
        injection: Option<Rc<Injection>>,
    ) {
        let caller = self.identify(&request);
        let exchange = self.record_request(&request, caller.clone(), injection.as_deref(), |frame| Event::Send(frame));
        drop(injection);
        let (cancel, cancelled) = oneshot::channel();
        self.open
            .borrow_mut()
            .insert(exchange, OpenExchange { url: request.url.clone(), headers: request.headers.clone(), cancel });
        let end = self.exchange(exchange, request, &caller, responder, cancelled).await;
        self.open.borrow_mut().remove(&exchange);
        self.streams.close(exchange);
        self.recording.log(exchange, |log| log.end(end));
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
        let purpose = Purpose::of(&request);
        let client = self.origins.client_for(&url);
        let opens = (request.method == Method::GET).then(|| url.clone());
        let stopped = |how: ExchangeEnding| {
            if gate.seal() {
                ExchangeEnd { how: ExchangeEnding::Unsent, reason: Some("the connection stalled".into()) }
            } else {
                ExchangeEnd::new(how)
            }
        };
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
            Err(Failure::Broken(cause)) => return ExchangeEnd::broken(cause),
            Err(Failure::Unsent(cause)) => {
                return report_unreachable(responder, ExchangeEnding::Unsent, &url, &cause);
            }
            Err(Failure::Refused(cause)) => {
                return report_unreachable(responder, ExchangeEnding::Refused, &url, &cause);
            }
        };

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
        self.stream(exchange, is_unrelated, opens, reply, body_sender, cancelled).await
    }

    /// Passes a body on as it comes. The response to a GET of a URL that `opens` may be a stream of the HTTP+SSE
    /// transport, which goes event by event, because a guard's answers go in between.
    async fn stream(
        &self,
        exchange: ExchangeId,
        is_unrelated: bool,
        opens: Option<Url>,
        mut reply: ResponseReader,
        body_sender: BodySender,
        mut cancelled: oneshot::Receiver<String>,
    ) -> ExchangeEnd {
        let is_events = is_event_stream(reply.headers());
        let record = |parts: VecDeque<ResponsePart>| {
            if is_unrelated && !is_events {
                return;
            }
            for part in parts {
                self.recording.log(exchange, |log| log.part(part));
            }
        };
        let mut rewriter = match opens {
            Some(url) if is_events => Some(SseRewriter::new(self, exchange, url, &body_sender)),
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
            let chunk = match (&mut rewriter, chunk) {
                (Some(rewriter), Ok(Some(chunk))) => {
                    rewriter.pass(&chunk, &parts).map(Some).map_err(|error| error.to_string())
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
                    _ = body_sender.send(Err(std::io::Error::other(cause.clone()))).await;
                    return ExchangeEnd::broken(cause);
                }
            }
        };
        record(reply.abandon());
        ExchangeEnd::new(how)
    }
}

/// Answers the client with a 502, and returns the end to record.
fn report_unreachable(responder: Responder, how: ExchangeEnding, url: &Url, cause: &str) -> ExchangeEnd {
    let reason = format!("cannot reach {}: {cause}", redact::url(url));
    let body = serde_json::json!({"error": format!("indoubt: {reason}")});
    _ = responder.send(json_response(StatusCode::BAD_GATEWAY, body.to_string()));
    ExchangeEnd { how, reason: Some(reason) }
}

/// Makes a redirect within the server's origin relative, or the client would follow it past the tap.
fn keep_redirect_here(headers: &mut HeaderMap, from: &Url) -> Option<Url> {
    let target =
        from.join(headers.get(LOCATION)?.to_str().ok()?).ok().filter(|target| target.origin() == from.origin())?;
    headers.insert(LOCATION, target[Position::BeforePath..].parse().ok()?);
    Some(target)
}
