//! One of the agent's exchanges, passed through as it happens.

use std::collections::VecDeque;
use std::rc::Rc;

use hyper::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use hyper::{Method, StatusCode};
use tokio::sync::oneshot;
use url::{Position, Url};

use super::callers::Purpose;
use super::legacy_sse::SseRewriter;
use super::{BodySender, Proxy, Responder, end_to_end, event, json_response, streamed};
use crate::engine::{Call, Caller};
use crate::journal::{self, End, Event, ExchangeEnding, ExchangeId, FaultTarget, Frame, HttpRequest, LinkId, Response};
use crate::net::SendGate;
use crate::net::http::{Failure, Request, ResponsePart, ResponseReader};
use crate::protocol::mcp::{ProtocolGeneration, request};
use crate::runtime::{Connection, Error, Recorder, TapControl, record_part, redacted_headers, request_head};
use crate::secrets::redact;
use crate::tap::faults::Injection;
use crate::tap::session::first_line;

type Ended = (ExchangeEnding, Option<String>);

/// One of the agent's exchanges that has not ended.
pub struct OpenExchange {
    url: Url,
    pub headers: HeaderMap,
    /// Ends it with a last message.
    cancel: oneshot::Sender<String>,
}

impl Proxy {
    /// Numbers an exchange, and records its request. `describe` says what kind of frame that is.
    pub(super) fn record_request(
        &self,
        request: &Request,
        caller: Caller,
        strike: Option<&Injection>,
        describe: for<'a> fn(Frame<'a>) -> Event<'a>,
    ) -> ExchangeId {
        self.last_exchange.set(self.last_exchange.get() + 1);
        let exchange = ExchangeId(self.last_exchange.get());
        strike.into_iter().for_each(|strike| strike.set_target(FaultTarget::Exchange(exchange)));
        let stream = self.stream_for(&request.url).filter(|_| request.method == Method::POST).map(|it| it.exchange);
        let http = Some(Box::new(HttpRequest { stream, caller: Some(caller), ..request_head(request) }));
        // The bodies of a login hold credentials that no header has shown yet.
        let body = if self.is_unrelated(request) { &[][..] } else { &request.body };
        self.record(|recorder, link| {
            recorder.record_frame(link, body, |it| describe(Frame { exchange: Some(exchange), http, ..it }))
        });
        exchange
    }

    pub(super) async fn forward(
        self: Rc<Proxy>,
        request: Request,
        responder: Responder,
        strike: Option<Rc<Injection>>,
    ) {
        let caller = self.identify(&request);
        let exchange = self.record_request(&request, caller.clone(), strike.as_deref(), |frame| Event::Send(frame));
        drop(strike);
        let (cancel, cancelled) = oneshot::channel();
        self.open
            .borrow_mut()
            .insert(exchange, OpenExchange { url: request.url.clone(), headers: request.headers.clone(), cancel });
        let (how, reason) = self.exchange(exchange, request, &caller, responder, cancelled).await;
        self.open.borrow_mut().remove(&exchange);
        self.close_stream(exchange);
        self.record(|recorder, link| recorder.record(Event::End(End { link, exchange, how, reason })));
    }

    /// Dropping the request or its reply closes the connection, which passes a disconnect upstream.
    async fn exchange(
        &self,
        exchange: ExchangeId,
        request: Request,
        caller: &Caller,
        mut responder: Responder,
        mut cancelled: oneshot::Receiver<String>,
    ) -> Ended {
        let (gate, url, is_aside) = (SendGate::default(), request.url.clone(), self.is_unrelated(&request));
        let purpose = Purpose::of(&request);
        let (client, opens) = (self.client_for(&url), (request.method == Method::GET).then(|| url.clone()));
        let stopped = |how: ExchangeEnding| {
            if gate.seal() { (ExchangeEnding::Unsent, Some("the connection stalled".into())) } else { (how, None) }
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
            Err(Failure::Broken(cause)) => return (ExchangeEnding::Broken, Some(cause)),
            Err(failure @ (Failure::Unsent(_) | Failure::Refused(_))) => {
                let (Failure::Unsent(cause) | Failure::Refused(cause) | Failure::Broken(cause)) = &failure;
                let reason = format!("cannot reach {}: {cause}", redact::url(&url));
                _ = responder.send(json_response(
                    StatusCode::BAD_GATEWAY,
                    serde_json::json!({"error": format!("indoubt: {reason}")}).to_string(),
                ));
                return (
                    if matches!(failure, Failure::Unsent(_)) {
                        ExchangeEnding::Unsent
                    } else {
                        ExchangeEnding::Refused
                    },
                    Some(reason),
                );
            }
        };

        let (status, headers) = (reply.status().as_u16(), redacted_headers(reply.headers(), true));
        self.record(|recorder, link| recorder.record(Event::Response(Response { link, exchange, status, headers })));
        if !is_aside {
            self.clients.note_status(caller, purpose, status);
        }
        let mut headers = end_to_end(reply.headers().clone());
        if let Some(target) =
            keep_redirect_here(&mut headers, &url).filter(|_| !is_aside && matches!(status, 307 | 308))
        {
            self.redirect.replace(Some((url, target)));
        }
        let (response, feed) = streamed(reply.status(), headers, 1);
        _ = responder.send(response);
        self.stream(exchange, is_aside, opens, reply, feed, cancelled).await
    }

    /// Passes a body on as it comes. The response to a GET of a URL that `opens` may be a stream of the HTTP+SSE
    /// transport, which goes event by event, because a guard's answers go in between.
    async fn stream(
        &self,
        exchange: ExchangeId,
        is_aside: bool,
        opens: Option<Url>,
        mut reply: ResponseReader,
        feed: BodySender,
        mut cancelled: oneshot::Receiver<String>,
    ) -> Ended {
        let is_events =
            reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let record = |parts: VecDeque<ResponsePart>| {
            for part in parts.into_iter().filter(|_| is_events || !is_aside) {
                self.record(|recorder, link| record_part(recorder, link, exchange, part));
            }
        };
        let mut sifter = opens.filter(|_| is_events).map(|url| SseRewriter::new(self, exchange, url, &feed));
        let how = loop {
            let (chunk, parts) = tokio::select! {
                biased;
                relayed = reply.relay() => relayed,
                () = feed.closed() => break ExchangeEnding::Left,
                Ok(answer) = &mut cancelled => {
                    _ = feed.send(is_events.then(|| event(&answer)).ok_or(std::io::ErrorKind::Interrupted.into())).await;
                    break ExchangeEnding::Closed;
                }
            };
            let chunk = match (&mut sifter, chunk) {
                (Some(sifter), Ok(Some(chunk))) => sifter.pass(&chunk, &parts).map(Some),
                (Some(sifter), end) => {
                    sifter.flush().await;
                    end
                }
                (None, chunk) => chunk,
            };
            record(parts);
            match chunk {
                Ok(Some(chunk)) if chunk.is_empty() => {}
                Ok(Some(chunk)) if feed.send(Ok(chunk.clone())).await.is_ok() => {}
                Ok(Some(_)) => break ExchangeEnding::Left,
                Ok(None) => return (ExchangeEnding::Complete, None),
                Err(cause) => {
                    _ = feed.send(Err(std::io::Error::other(cause.clone()))).await;
                    return (ExchangeEnding::Broken, Some(cause));
                }
            }
        };
        record(reply.abandon());
        (how, None)
    }

    pub(super) fn record<T>(&self, record: impl FnOnce(&Recorder, LinkId) -> Result<T, journal::Error>) {
        let failure = self.session.as_ref().and_then(|station| record(&station.recorder, station.link).err());
        if let Some(error) = failure.filter(|_| !self.has_warned.replace(true)) {
            crate::tap::warn(&format!(
                "{}\nThe tap forwards without recording, and a guard sends no write.",
                first_line(&error)
            ));
        }
    }
}

/// Makes a redirect within the server's origin relative, or the agent would follow it past the tap.
fn keep_redirect_here(headers: &mut HeaderMap, from: &Url) -> Option<Url> {
    let target = from.join(headers.get(LOCATION)?.to_str().ok()?).ok().filter(|it| it.origin() == from.origin())?;
    headers.insert(LOCATION, target[Position::BeforePath..].parse().ok()?);
    Some(target)
}

impl TapControl for Proxy {
    fn connection(&self, call: &Call) -> Result<Rc<Connection>, Error> {
        let client = self.clients.own(&call.callers).ok_or_else(|| {
            Error::Refused(format!(
                "the tap has no credential of the caller of call {}, and does not use another caller's.\n\
                 Have that client make any request and try again, or name a peer with its credentials with `--against PEER`.",
                call.id
            ))
        })?;
        self.session.iter().for_each(|station| _ = station.setup.reload());
        let connection = self.borrow_upstream(client.url, client.headers, Rc::new(|_| {}))?.connection;
        connection.set_client(client.caller);
        client.route.map(|route| self.lend_route(&connection, route)).transpose()?;
        Ok(connection)
    }

    fn set_faults(&self, rules: &[String]) -> Result<String, Error> {
        self.faults.set(rules)
    }

    fn cancel(&self, call: usize) -> Result<(), Error> {
        let station = self.session.as_ref().expect("only a session has an owner");
        for ((exchange, id), _) in station.abandon(call)? {
            let Some(OpenExchange { url, headers, cancel }) =
                exchange.and_then(|it| self.open.borrow_mut().remove(&it))
            else {
                self.cancel_on_stream(call, exchange, &id)?;
                continue;
            };
            let link = self.borrow_upstream(url, headers, Rc::new(|_| {}))?.link;
            if link.era() != ProtocolGeneration::Modern && !station.recorder.call(call).rules.finds_tasks() {
                link.notify(
                    Method::POST,
                    request::cancelled(link.era(), &id.value(), "The operator cancelled the request"),
                )?;
            }
            _ = cancel.send(station.tell_cancelled(call, &id)?);
        }
        Ok(())
    }
}
