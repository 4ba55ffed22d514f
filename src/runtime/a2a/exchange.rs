//! One exchange with a peer, recorded as it happens.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;

use crate::engine::{CallId, Cause};
use crate::journal::{self, Event, ExchangeEnding, ExchangeId, LinkId};
use crate::net::grpc::{self, Item, Messages};
use crate::net::http::{Client, Request, ResponsePart};
use crate::net::{Segment, SendGate};
use crate::protocol::a2a::proto::{self, DecodeError};
use crate::protocol::a2a::{Op, PeerError, ResponseHead};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::exchange::{self, Effect, ExchangeEnd, ExchangeLog, NotSendable, request_head};
use crate::runtime::recording::recorder::Recorder;
use crate::runtime::response_copy::ResponseCopy;
use crate::util::text::{duration, excerpt};

/// A response that is not a stream.
#[derive(Clone)]
pub struct PeerResponse {
    pub head: ResponseHead,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct A2aExchange {
    recorder: Rc<Recorder>,
    link: LinkId,
    id: ExchangeId,
    gate: SendGate,
    disconnect: Notify,
    pub received: RefCell<Option<PeerResponse>>,
    /// Taken when the response begins.
    pub(super) copy: Cell<ResponseCopy>,
    /// Set once the exchange has ended.
    ending: watch::Sender<Option<ExchangeEnd>>,
}

/// Disconnects an exchange when dropped.
pub struct ExchangeGuard(pub Rc<A2aExchange>);

impl Drop for ExchangeGuard {
    fn drop(&mut self) {
        self.0.disconnect();
    }
}

impl A2aExchange {
    pub fn start(
        recorder: &Rc<Recorder>,
        (link, id): (LinkId, ExchangeId),
        client: Result<Client, NotSendable>,
        request: Request,
        credentials: Option<Rc<Credentials>>,
        call: Option<CallId>,
        effect: Effect,
    ) -> Result<Rc<A2aExchange>, journal::Error> {
        let mut head = request_head(&request);
        let op = grpc_op(&request);
        // A gRPC message is recorded as its ProtoJSON, which is decoded from the bytes that are sent.
        let json = op.and_then(|op| proto::request(op, &request.body).ok());
        let body = json.as_ref().map_or(&request.body[..], String::as_bytes);
        if op.is_some() {
            for name in ["te", grpc::TIMEOUT_HEADER] {
                if let Some(Ok(value)) = request.headers.get(name).map(|value| value.to_str()) {
                    head.headers.insert(name.into(), value.into());
                }
            }
        }
        let exchange = Rc::new(A2aExchange {
            recorder: recorder.clone(),
            link,
            id,
            gate: SendGate::default(),
            disconnect: Notify::new(),
            received: RefCell::default(),
            copy: Cell::default(),
            ending: watch::Sender::default(),
        });
        exchange.log().request(call, Box::new(head), body)?;
        let durable = (effect == Effect::Write).then(|| recorder.durable());
        let client = client.map(|client| client.with_reuse(effect.reuse()));
        let running = exchange.clone();
        spawn_local(async move {
            let client = match durable {
                Some(durable) => durable.await.map_err(NotSendable::from).and(client),
                None => client,
            };
            let end = running.run(client, request, credentials).await;
            // A failure to record is sticky, and every call that is waiting reports it.
            _ = running.log().end(end.clone());
            running.ending.send_replace(Some(end));
        });
        Ok(exchange)
    }

    fn log(&self) -> ExchangeLog<'_> {
        ExchangeLog { recorder: &self.recorder, link: self.link, exchange: self.id }
    }

    async fn run(
        &self,
        client: Result<Client, NotSendable>,
        request: Request,
        credentials: Option<Rc<Credentials>>,
    ) -> ExchangeEnd {
        let credential_id = credentials.as_ref().and_then(|credentials| credentials.id_in(&request.headers));
        let op = grpc_op(&request);
        let client =
            client.and_then(|client| if op.is_some() { Ok(client.over_http2(&request.url)?) } else { Ok(client) });
        let reader = match exchange::send(client, request, &self.gate, self.disconnect.notified()).await {
            Ok(reader) => reader,
            Err(end) => return end,
        };
        let op = if reader.is_grpc() { op } else { None };
        let report_status = |status, headers: &HeaderMap| {
            if let Some(credentials) = &credentials {
                credentials.handle_response(status, headers, credential_id.as_ref());
            }
        };
        // In gRPC, only the status at the end says whether the credentials were accepted.
        if op.is_none() {
            report_status(reader.status(), reader.headers());
        }
        let mut response = self.log().response_head(&reader);
        response.headers.retain(|name, _| !grpc::ENCODED_HEADERS.contains(&name.as_str()));
        let head = ResponseHead::of(&response, self.recorder.now().wall);
        self.received.replace(Some(PeerResponse { head, headers: reader.headers().clone(), body: String::new() }));
        _ = self.recorder.record(Event::Response(response));
        if let Some(op) = op {
            let end = self.read_grpc(op, reader.into_messages()).await;
            if let Some(response) = self.received.borrow().as_ref() {
                report_status(StatusCode::from_u16(response.head.status).unwrap_or_default(), &response.headers);
            }
            return end;
        }
        // The first part is read even if the decoder awaits nothing, because the caller may want the body.
        let mut is_first = true;
        let wants_more = || std::mem::take(&mut is_first) || self.is_listening();
        let copy = self.copy.take();
        exchange::stream(reader, &copy, self.disconnect.notified(), wants_more, |part| self.record_part(part)).await
    }

    /// Records each message as JSON, or as its bytes if it cannot be decoded, and then any status but OK.
    async fn read_grpc(&self, op: Op, mut messages: Messages) -> ExchangeEnd {
        let mut count = 0;
        let ended = loop {
            let item = tokio::select! {
                item = messages.next() => item,
                () = self.disconnect.notified() => break ExchangeEnd::new(ExchangeEnding::Closed),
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
                Ok(Item::Message(truncated)) => {
                    self.record_part(ResponsePart::Body(truncated));
                    break ExchangeEnd::broken("the response was over its limit");
                }
                Ok(Item::End(status)) if status.code == 0 => break ExchangeEnd::new(ExchangeEnding::Complete),
                Ok(Item::End(status)) => {
                    self.record_part(ResponsePart::Body(Segment::Whole(proto::error(&status).into_bytes())));
                    let name = grpc::name(status.code);
                    if let Some(response) = self.received.borrow_mut().as_mut() {
                        response.head = response.head.after_grpc(name);
                    }
                    break ExchangeEnd::new(ExchangeEnding::Complete);
                }
                Err(cause) => break ExchangeEnd::broken(cause),
            }
            if count > 1 && !op.is_stream() {
                break ExchangeEnd::broken("a second message came where one was due");
            } else if !self.is_listening() {
                break ExchangeEnd::new(ExchangeEnding::Complete);
            }
        };
        let rest = messages.take_partial();
        if !rest.is_empty() {
            self.record_part(ResponsePart::Unterminated(rest));
        }
        ended
    }

    fn record_part(&self, part: ResponsePart) {
        if let (ResponsePart::Body(Segment::Whole(bytes)), Some(response)) =
            (&part, self.received.borrow_mut().as_mut())
        {
            response.body = String::from_utf8_lossy(bytes).into_owned();
        }
        _ = self.log().part(part);
    }

    /// Keeps the request from being sent. Returns false if sending has begun.
    pub fn withdraw(&self) -> bool {
        self.gate.seal()
    }

    pub fn disconnect(&self) {
        self.disconnect.notify_one();
    }

    pub fn is_listening(&self) -> bool {
        self.recorder.session().state.a2a_decoder().is_listening(self.link, self.id)
    }

    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    pub async fn wait_for_end(&self) {
        _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits for the whole response.
    pub async fn response(&self, time_limit: Duration) -> Result<PeerResponse, Box<Cause>> {
        if tokio::time::timeout(time_limit, self.wait_for_end()).await.is_err() {
            return Err(Cause::transient(format!("no answer came within {}", duration(time_limit))));
        }
        let break_reason = self.ending.borrow().as_ref().and_then(|end| end.reason.clone());
        let mut response =
            self.received.borrow().clone().filter(|response| break_reason.is_none() || response.head.is_failure());
        // An error is quoted in part, and half a credential could no longer be masked.
        if let Some(response) = response.as_mut().filter(|response| response.head.is_failure()) {
            response.body = self.recorder.mask(response.body.as_bytes());
        }
        response.ok_or_else(|| Cause::transient(break_reason.unwrap_or("the connection was closed".into())))
    }

    pub async fn result(&self, time_limit: Duration) -> Result<String, RequestError> {
        let PeerResponse { head, body, .. } = self.response(time_limit).await?;
        match PeerError::classify(&body, head) {
            Some(classified) => Ok(classified?.to_owned()),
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

/// Why a request that is safe to repeat brought no result.
pub struct RequestError {
    pub cause: Box<Cause>,
    /// The peer does not know the task that was asked about.
    pub is_not_found: bool,
}

impl From<Box<Cause>> for RequestError {
    fn from(cause: Box<Cause>) -> RequestError {
        RequestError { cause, is_not_found: false }
    }
}

impl From<PeerError> for RequestError {
    fn from(error: PeerError) -> RequestError {
        RequestError { cause: error.cause(), is_not_found: error.is_not_found() }
    }
}
