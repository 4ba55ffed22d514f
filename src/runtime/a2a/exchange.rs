//! One exchange with an agent, recorded as it happens.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;

use super::Trouble;
use crate::engine::{CallId, Cause};
use crate::journal::{self, End, Ending, Event, ExchangeId, Frame, LinkId, Response};
use crate::net::grpc::{self, Item, Messages};
use crate::net::http::{Client, Failure, Part, Request};
use crate::net::{Gate, Piece};
use crate::protocol::a2a::proto::{self, Unread};
use crate::protocol::a2a::{Fault, Head, Op};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::{Recorder, described, record_part, shown};
use crate::secrets::redact;
use crate::util::text::{duration, excerpt};

/// A response that is no stream.
#[derive(Clone)]
pub struct Heard {
    pub head: Head,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Flight {
    recorder: Rc<Recorder>,
    at: (LinkId, ExchangeId),
    gate: Gate,
    hang_up: Notify,
    pub heard: RefCell<Option<Heard>>,
    /// Once it is over, why it broke off, if it did.
    ending: watch::Sender<Option<Option<String>>>,
}

/// A flight that ends when nobody holds it.
pub struct Held(pub Rc<Flight>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}

impl Flight {
    pub fn start(
        recorder: &Rc<Recorder>,
        (link, exchange): (LinkId, ExchangeId),
        client: Result<Client, String>,
        request: Request,
        credentials: Option<Rc<Credentials>>,
        call: Option<CallId>,
        is_write: bool,
    ) -> Result<Rc<Flight>, journal::Error> {
        let (mut http, op) = (described(&request), grpc_op(&request));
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
        let flight = Rc::new(Flight { recorder: recorder.clone(), at: (link, exchange), gate, hang_up, heard, ending });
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
    ) -> (Ending, Option<String>) {
        let token = credentials.as_ref().and_then(|it| it.mark_in(&request.headers));
        let op = grpc_op(&request);
        let client = client.and_then(|client| if op.is_some() { client.over_http2(&request.url) } else { Ok(client) });
        let ((link, exchange), url) = (self.at, redact::url(&request.url));
        let unsent = |cause: &str| (Ending::Unsent, Some(format!("cannot reach {url}: {cause}")));
        let sent = tokio::select! {
            biased;
            () = self.hang_up.notified() => return if self.withdraw() { unsent("the connection stalled") } else { (Ending::Closed, None) },
            sent = async { client.map_err(Failure::Unsent)?.send(request, &self.gate).await } => sent,
        };
        let mut reply = match sent {
            Ok(reply) => reply,
            Err(Failure::Unsent(cause)) => return unsent(&cause),
            Err(Failure::Refused(cause)) => return (Ending::Refused, Some(cause)),
            Err(Failure::Broken(cause)) => return (Ending::Broken, Some(cause)),
        };
        let op = op.filter(|_| reply.is_grpc());
        let tell =
            |status, headers: &HeaderMap| credentials.iter().for_each(|it| it.hear(status, headers, token.as_ref()));
        // In gRPC, only the status at the end says whether the credentials were accepted.
        if op.is_none() {
            tell(reply.status(), reply.headers());
        }
        let mut headers = shown(reply.headers(), true);
        headers.retain(|name, _| !grpc::ENCODED_HEADERS.contains(&name.as_str()));
        let response = Response { link, exchange, status: reply.status().as_u16(), headers };
        let head = Head::of(&response, self.recorder.now().wall);
        self.heard.replace(Some(Heard { head, headers: reply.headers().clone(), body: String::new() }));
        _ = self.recorder.record(Event::Response(response));
        if let Some(op) = op {
            let ended = self.hear_grpc(op, reply.into_messages()).await;
            if let Some(heard) = self.heard.borrow().as_ref() {
                tell(StatusCode::from_u16(heard.head.status).unwrap_or_default(), &heard.headers);
            }
            return ended;
        }
        let ended = loop {
            tokio::select! {
                part = reply.next() => match part {
                    Ok(Some(part)) => self.take_in(part),
                    Ok(None) => break (Ending::Complete, None),
                    Err(cause) => break (Ending::Broken, Some(cause)),
                },
                () = self.hang_up.notified() => break (Ending::Closed, None),
            }
            // Some servers leave a stream open after the event that should end it.
            if !self.is_listening() {
                break (Ending::Complete, None);
            }
        };
        reply.abandon().into_iter().for_each(|part| self.take_in(part));
        ended
    }

    /// Records each message as JSON, or as its bytes if it cannot be decoded, and then any status but OK.
    async fn hear_grpc(&self, op: Op, mut messages: Messages) -> (Ending, Option<String>) {
        let (mut count, broken) = (0, |cause: &str| (Ending::Broken, Some(cause.into())));
        let ended = loop {
            let item = tokio::select! {
                item = messages.next() => item,
                () = self.hang_up.notified() => break (Ending::Closed, None),
            };
            let item = item.map(|item| match item {
                Item::Message(Piece::Whole(framed)) => Item::Message(match proto::response(op, &framed) {
                    Ok(json) => Piece::Whole(json.into_bytes()),
                    Err(Unread::Malformed) => Piece::Whole(framed),
                    Err(Unread::Swollen) => Piece::cut(framed),
                }),
                other => other,
            });
            match item {
                Ok(Item::Message(Piece::Whole(bytes))) => {
                    self.take_in(Part::Body(Piece::Whole(bytes)));
                    count += 1;
                }
                Ok(Item::Message(cut)) => {
                    self.take_in(Part::Body(cut));
                    break broken("the response was over its limit");
                }
                Ok(Item::End(status)) if status.code == 0 => break (Ending::Complete, None),
                Ok(Item::End(status)) => {
                    self.take_in(Part::Body(Piece::Whole(proto::error(&status).into_bytes())));
                    let name = grpc::name(status.code);
                    self.heard.borrow_mut().iter_mut().for_each(|heard| heard.head = heard.head.after_grpc(name));
                    break (Ending::Complete, None);
                }
                Err(cause) => break broken(&cause),
            }
            if count > 1 && !op.is_stream() {
                break broken("a second message came where one was due");
            } else if !self.is_listening() {
                break (Ending::Complete, None);
            }
        };
        let rest = messages.abandon();
        if !rest.is_empty() {
            self.take_in(Part::Unterminated(rest));
        }
        ended
    }

    fn take_in(&self, part: Part) {
        if let (Part::Body(Piece::Whole(bytes)), Some(heard)) = (&part, self.heard.borrow_mut().as_mut()) {
            heard.body = String::from_utf8_lossy(bytes).into_owned();
        }
        _ = record_part(&self.recorder, self.at.0, self.at.1, part);
    }

    /// Makes sure that no byte of the request leaves, unless one has.
    pub fn withdraw(&self) -> bool {
        self.gate.seal()
    }

    pub fn hang_up(&self) {
        self.hang_up.notify_one();
    }

    pub fn is_listening(&self) -> bool {
        self.recorder.session().fold.agent_decoder().is_listening(self.at.0, self.at.1)
    }

    pub fn is_over(&self) -> bool {
        self.ending.borrow().is_some()
    }

    pub async fn over(&self) {
        _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits for the whole response.
    pub async fn response(&self, patience: Duration) -> Result<Heard, Box<Cause>> {
        if tokio::time::timeout(patience, self.over()).await.is_err() {
            return Err(Cause::passing(format!("no answer came within {}", duration(patience))));
        }
        let broke = self.ending.borrow().clone().flatten();
        let mut heard = self.heard.borrow().clone().filter(|heard| broke.is_none() || heard.head.is_failure());
        // An error is quoted in part, and half a credential could no longer be masked.
        if let Some(heard) = heard.as_mut().filter(|heard| heard.head.is_failure()) {
            heard.body = self.recorder.mask(heard.body.as_bytes());
        }
        heard.ok_or_else(|| Cause::passing(broke.unwrap_or("the connection was closed".into())))
    }

    pub async fn result(&self, patience: Duration) -> Result<String, Trouble> {
        let Heard { head, body, .. } = self.response(patience).await?;
        match Fault::sort(&body, head) {
            Some(sorted) => Ok(sorted?.to_owned()),
            None => Err(Cause::passing(format!("the agent's answer is not a JSON object: {}", excerpt(&body))).into()),
        }
    }
}

fn grpc_op(request: &Request) -> Option<Op> {
    request.headers.get(CONTENT_TYPE).filter(|kind| *kind == grpc::CONTENT_TYPE)?;
    proto::op_at(request.url.path())
}
