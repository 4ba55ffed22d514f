//! One exchange with an agent, recorded as it happens.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;

use super::RequestError;
use crate::engine::{CallId, Cause};
use crate::journal::{self, End, Event, ExchangeEnding, ExchangeId, Frame, LinkId, Response};
use crate::net::grpc::{self, Item, Messages};
use crate::net::http::{Client, Failure, Request, ResponsePart};
use crate::net::{Segment, SendGate};
use crate::protocol::a2a::proto::{self, DecodeError};
use crate::protocol::a2a::{Op, PeerError, ResponseHead};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::{Recorder, record_part, redacted_headers, request_head};
use crate::secrets::redact;
use crate::util::text::{duration, excerpt};

/// A response that is no stream.
#[derive(Clone)]
pub struct PeerResponse {
    pub head: ResponseHead,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct A2aExchange {
    recorder: Rc<Recorder>,
    at: (LinkId, ExchangeId),
    gate: SendGate,
    disconnect: Notify,
    pub received: RefCell<Option<PeerResponse>>,
    /// Once it is over, why it broke off, if it did.
    ending: watch::Sender<Option<Option<String>>>,
}

/// A flight that ends when nobody holds it.
pub struct ExchangeGuard(pub Rc<A2aExchange>);

impl Drop for ExchangeGuard {
    fn drop(&mut self) {
        self.0.disconnect();
    }
}

impl A2aExchange {
    pub fn start(
        recorder: &Rc<Recorder>,
        (link, exchange): (LinkId, ExchangeId),
        client: Result<Client, String>,
        request: Request,
        credentials: Option<Rc<Credentials>>,
        call: Option<CallId>,
        is_write: bool,
    ) -> Result<Rc<A2aExchange>, journal::Error> {
        let (mut http, op) = (request_head(&request), grpc_op(&request));
        // A gRPC message is recorded as its ProtoJSON, which is read back from the bytes that leave.
        let json = op.and_then(|op| proto::request(op, &request.body).ok());
        let body = json.as_ref().map_or(&request.body[..], String::as_bytes);
        for name in ["te", grpc::TIMEOUT_HEADER].into_iter().filter(|_| op.is_some()) {
            http.headers.extend(request.headers.get(name).and_then(|it| Some((name.into(), it.to_str().ok()?.into()))));
        }
        // Record first. A crash after this then reads as "unknown", and not as a call nobody made.
        recorder.record_frame(link, body, |frame| {
            Event::Send(Frame { call, exchange: Some(exchange), http: Some(Box::new(http)), ..frame })
        })?;
        let durable = is_write.then(|| recorder.durable());
        let (gate, hang_up, heard, ending) = Default::default();
        let flight = Rc::new(A2aExchange {
            recorder: recorder.clone(),
            at: (link, exchange),
            gate,
            disconnect: hang_up,
            received: heard,
            ending,
        });
        let running = flight.clone();
        spawn_local(async move {
            let client = match durable {
                Some(durable) => durable.await.map_err(|error| error.to_string()).and(client),
                None => client,
            };
            let (how, reason) = running.run(client, request, credentials).await;
            // A failure to record is sticky, and every call that is waiting reports it.
            _ = running.recorder.record(Event::End(End { link, exchange, how, reason: reason.clone() }));
            running.ending.send_replace(Some(reason));
        });
        Ok(flight)
    }

    async fn run(
        &self,
        client: Result<Client, String>,
        request: Request,
        credentials: Option<Rc<Credentials>>,
    ) -> (ExchangeEnding, Option<String>) {
        let token = credentials.as_ref().and_then(|it| it.id_in(&request.headers));
        let op = grpc_op(&request);
        let client = client.and_then(|client| if op.is_some() { client.over_http2(&request.url) } else { Ok(client) });
        let ((link, exchange), url) = (self.at, redact::url(&request.url));
        let unsent = |cause: &str| (ExchangeEnding::Unsent, Some(format!("cannot reach {url}: {cause}")));
        let sent = tokio::select! {
            biased;
            () = self.disconnect.notified() => return if self.withdraw() { unsent("the connection stalled") } else { (ExchangeEnding::Closed, None) },
            sent = async { client.map_err(Failure::Unsent)?.send(request, &self.gate).await } => sent,
        };
        let mut reply = match sent {
            Ok(reply) => reply,
            Err(Failure::Unsent(cause)) => return unsent(&cause),
            Err(Failure::Refused(cause)) => return (ExchangeEnding::Refused, Some(cause)),
            Err(Failure::Broken(cause)) => return (ExchangeEnding::Broken, Some(cause)),
        };
        let op = op.filter(|_| reply.is_grpc());
        let tell = |status, headers: &HeaderMap| {
            credentials.iter().for_each(|it| it.handle_response(status, headers, token.as_ref()))
        };
        // In gRPC, only the status at the end says whether the credentials were accepted.
        if op.is_none() {
            tell(reply.status(), reply.headers());
        }
        let mut headers = redacted_headers(reply.headers(), true);
        headers.retain(|name, _| !grpc::ENCODED_HEADERS.contains(&name.as_str()));
        let response = Response { link, exchange, status: reply.status().as_u16(), headers };
        let head = ResponseHead::of(&response, self.recorder.now().wall);
        self.received.replace(Some(PeerResponse { head, headers: reply.headers().clone(), body: String::new() }));
        _ = self.recorder.record(Event::Response(response));
        if let Some(op) = op {
            let ended = self.read_grpc(op, reply.into_messages()).await;
            if let Some(heard) = self.received.borrow().as_ref() {
                tell(StatusCode::from_u16(heard.head.status).unwrap_or_default(), &heard.headers);
            }
            return ended;
        }
        let ended = loop {
            tokio::select! {
                part = reply.next() => match part {
                    Ok(Some(part)) => self.record_part(part),
                    Ok(None) => break (ExchangeEnding::Complete, None),
                    Err(cause) => break (ExchangeEnding::Broken, Some(cause)),
                },
                () = self.disconnect.notified() => break (ExchangeEnding::Closed, None),
            }
            // Some servers leave a stream open after the event that should end it.
            if !self.is_listening() {
                break (ExchangeEnding::Complete, None);
            }
        };
        reply.abandon().into_iter().for_each(|part| self.record_part(part));
        ended
    }

    /// Records each message as JSON, or as its bytes if it cannot be decoded, and then any status but OK.
    async fn read_grpc(&self, op: Op, mut messages: Messages) -> (ExchangeEnding, Option<String>) {
        let (mut count, broken) = (0, |cause: &str| (ExchangeEnding::Broken, Some(cause.into())));
        let ended = loop {
            let item = tokio::select! {
                item = messages.next() => item,
                () = self.disconnect.notified() => break (ExchangeEnding::Closed, None),
            };
            let item = item.map(|item| match item {
                Item::Message(Segment::Whole(framed)) => Item::Message(match proto::response(op, &framed) {
                    Ok(json) => Segment::Whole(json.into_bytes()),
                    Err(DecodeError::Malformed) => Segment::Whole(framed),
                    Err(DecodeError::TooLarge) => Segment::truncated(framed),
                }),
                other => other,
            });
            match item {
                Ok(Item::Message(Segment::Whole(bytes))) => {
                    self.record_part(ResponsePart::Body(Segment::Whole(bytes)));
                    count += 1;
                }
                Ok(Item::Message(cut)) => {
                    self.record_part(ResponsePart::Body(cut));
                    break broken("the response was over its limit");
                }
                Ok(Item::End(status)) if status.code == 0 => break (ExchangeEnding::Complete, None),
                Ok(Item::End(status)) => {
                    self.record_part(ResponsePart::Body(Segment::Whole(proto::error(&status).into_bytes())));
                    let name = grpc::name(status.code);
                    self.received.borrow_mut().iter_mut().for_each(|heard| heard.head = heard.head.after_grpc(name));
                    break (ExchangeEnding::Complete, None);
                }
                Err(cause) => break broken(&cause),
            }
            if count > 1 && !op.is_stream() {
                break broken("a second message came where one was due");
            } else if !self.is_listening() {
                break (ExchangeEnding::Complete, None);
            }
        };
        let rest = messages.take_partial();
        if !rest.is_empty() {
            self.record_part(ResponsePart::Unterminated(rest));
        }
        ended
    }

    fn record_part(&self, part: ResponsePart) {
        if let (ResponsePart::Body(Segment::Whole(bytes)), Some(heard)) = (&part, self.received.borrow_mut().as_mut()) {
            heard.body = String::from_utf8_lossy(bytes).into_owned();
        }
        _ = record_part(&self.recorder, self.at.0, self.at.1, part);
    }

    /// Makes sure that no byte of the request leaves, unless one has.
    pub fn withdraw(&self) -> bool {
        self.gate.seal()
    }

    pub fn disconnect(&self) {
        self.disconnect.notify_one();
    }

    pub fn is_listening(&self) -> bool {
        self.recorder.session().state.a2a_decoder().is_listening(self.at.0, self.at.1)
    }

    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    pub async fn wait_for_end(&self) {
        _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits for the whole response.
    pub async fn response(&self, patience: Duration) -> Result<PeerResponse, Box<Cause>> {
        if tokio::time::timeout(patience, self.wait_for_end()).await.is_err() {
            return Err(Cause::transient(format!("no answer came within {}", duration(patience))));
        }
        let broke = self.ending.borrow().clone().flatten();
        let mut heard = self.received.borrow().clone().filter(|heard| broke.is_none() || heard.head.is_failure());
        // An error is quoted in part, and half a credential could no longer be masked.
        if let Some(heard) = heard.as_mut().filter(|heard| heard.head.is_failure()) {
            heard.body = self.recorder.mask(heard.body.as_bytes());
        }
        heard.ok_or_else(|| Cause::transient(broke.unwrap_or("the connection was closed".into())))
    }

    pub async fn result(&self, patience: Duration) -> Result<String, RequestError> {
        let PeerResponse { head, body, .. } = self.response(patience).await?;
        match PeerError::classify(&body, head) {
            Some(sorted) => Ok(sorted?.to_owned()),
            None => {
                Err(Cause::transient(format!("the agent's answer is not a JSON object: {}", excerpt(&body))).into())
            }
        }
    }
}

fn grpc_op(request: &Request) -> Option<Op> {
    request.headers.get(CONTENT_TYPE).filter(|kind| *kind == grpc::CONTENT_TYPE)?;
    proto::op_at(request.url.path())
}
