//! The client's end of a guarded tool call, which gets the server's response for as long as the guard does not act.

use std::rc::Rc;
use std::sync::Arc;

use hyper::header::HeaderMap;
use hyper::{Response, StatusCode};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::response::{ResponseSink, TapResponse};
use super::server_response::{Arrival, Head, ServerResponse, TRAILING_SILENCE};
use crate::net::server::{Body, BodySender, WriteReceipt, json_response};
use crate::protocol::jsonrpc::Message;
use crate::protocol::wire_message::WireMessage;
use crate::runtime::OwnIds;
use crate::tap::guard::Guard;
use crate::tap::pending::PendingRequest;
use crate::tap::reply::Reply;

pub struct CallExchange {
    pub guard: Rc<Guard>,
    pub ids: Arc<OwnIds>,
    pub pending: Rc<PendingRequest>,
    pub sink: ResponseSink,
    /// In the HTTP+SSE transport, the stream that gets every message. The POST then gets only a status.
    pub legacy_stream: Option<BodySender>,
    /// Whether the client's `Accept` allows a stream that the server has not begun.
    pub takes_events: bool,
    /// Whether the request's call was in doubt when the guard gave its answer.
    pub is_in_doubt: bool,
}

impl CallExchange {
    /// Passes on as much of the server's response as does not depend on the guard's verdict.
    pub async fn pass(&mut self, arrival: Arrival, server: &mut ServerResponse) {
        match arrival {
            Arrival::Head(head) if head.is_stream() && self.legacy_stream.is_none() => self.begin_stream(Some(&head)),
            Arrival::Head(head) => {
                self.pending.can_get_http_error.set(!head.status.is_success() && self.sink.is_unanswered());
            }
            Arrival::Event(event) => {
                let event = WireMessage::event(event);
                let json = event.json();
                let messages = Message::parse(&json);
                if messages.iter().any(|message| message.method.is_none()) {
                    return server.pause();
                }
                let is_own_progress =
                    messages.first().and_then(Message::progress_token).is_some_and(|token| self.ids.contains(token));
                let event = if is_own_progress { self.translate_progress(event) } else { Some(event) };
                if let Some(event) = event {
                    self.sink.write(event.bytes.into()).await;
                }
            }
            Arrival::End if server.head().is_some_and(|head| head.status.is_success()) => self.accept(Some(server)),
            Arrival::End => {}
        }
    }

    fn translate_progress(&self, event: WireMessage) -> Option<WireMessage> {
        if let Some(call) = self.pending.call() {
            self.guard.requests.share_progress(call, Some(&self.pending.requester), &event);
        }
        self.pending.requester.translate_progress(event)
    }

    /// Sends a message ahead of the answer, if the client can get one.
    pub async fn notify(&mut self, message: WireMessage) {
        if self.takes_events {
            self.begin_stream(None);
        }
        if self.sink.is_streaming() {
            self.sink.write(message.into_event().into()).await;
        }
    }

    /// Gives the client a head while its answer is slow. Some clients end their whole session if they get none.
    pub fn send_early_head(&mut self, server: &ServerResponse, is_posting: bool) {
        match server.head() {
            // An HTTP+SSE client posts nothing more, not even a cancellation, until this request is accepted.
            None if !is_posting => self.accept(None),
            Some(head) if head.status == StatusCode::OK && head.is_json() && self.legacy_stream.is_none() => {
                self.sink.begin_body(head);
            }
            _ => {}
        }
    }

    fn begin_stream(&mut self, head: Option<&Head>) {
        self.accept(None);
        self.pending.can_get_http_error.set(false);
        self.sink.begin_stream(head);
    }

    /// In the HTTP+SSE transport, answers the POST, as the server did if it has.
    fn accept(&mut self, server: Option<&mut ServerResponse>) {
        let Some(stream) = &self.legacy_stream else { return };
        let sink = std::mem::replace(&mut self.sink, ResponseSink::Streaming(stream.clone()));
        if let ResponseSink::Unanswered(responder) = sink {
            self.pending.can_get_http_error.set(false);
            let given = server.and_then(|server| {
                let body = server.take_body();
                server.with_body(body, &WriteReceipt::new())
            });
            _ = responder.send(given.unwrap_or_else(|| json_response(StatusCode::ACCEPTED, String::new())));
        }
    }

    /// Gives the client its answer, and returns whether the connection took it.
    ///
    /// `refusal` is the head of a 4xx for which the guard did not send the call.
    pub async fn answer(
        mut self,
        reply: Reply,
        mut server: ServerResponse,
        refusal: Option<Head>,
        receipt: &WriteReceipt,
    ) -> bool {
        let is_servers = !matches!(reply, Reply::Composed(_));
        // In the HTTP+SSE transport, an answer may overtake the response to its POST.
        if is_servers && self.legacy_stream.is_some() && self.sink.is_unanswered() {
            _ = timeout(TRAILING_SILENCE, server.ended()).await;
        }
        let has_failed = server.head().is_some_and(|head| !head.status.is_success());
        if !(is_servers && has_failed) && refusal.is_none() {
            self.accept(Some(&mut server).filter(|_| !has_failed));
        }
        let message = match reply {
            Reply::Composed(json) => WireMessage::bare(json),
            Reply::ServersAnswer(answer) => answer,
            Reply::ServersHttpError => WireMessage::bare(server.take_body()),
        };
        match self.sink {
            ResponseSink::Unanswered(responder) if is_servers && server.head().is_some() => {
                let Some(response) = server.with_body(message.bytes, receipt) else { return false };
                responder.send(if self.is_in_doubt { TapResponse::InDoubt.mark(response) } else { response }).is_ok()
            }
            ResponseSink::Unanswered(responder) => {
                let success = server.head().filter(|_| !has_failed).cloned();
                let response = match refusal {
                    Some(head) => TapResponse::NotRun.mark(own_response(Some(head), message, receipt)),
                    None => own_response(success.map(|head| Head { status: StatusCode::OK, ..head }), message, receipt),
                };
                responder.send(response).is_ok()
            }
            ResponseSink::Body(sender) => sender.send(Ok(receipt.track(message.into_bare()))).await.is_ok(),
            ResponseSink::Streaming(sender) => {
                let is_taken = sender.send(Ok(receipt.track(message.into_event()))).await.is_ok();
                if is_servers {
                    spawn_local(pass_trailing_events(server, sender));
                }
                is_taken
            }
        }
    }
}

/// A JSON body that is not the server's, under as much of the server's head as applies to it.
fn own_response(head: Option<Head>, message: WireMessage, receipt: &WriteReceipt) -> Response<Body> {
    let (status, headers) =
        head.map_or((StatusCode::OK, HeaderMap::new()), |head| (head.status, head.headers_apart_from_body()));
    let mut response = receipt.json_response(status, message.into_bare());
    response.headers_mut().extend(headers);
    response
}

async fn pass_trailing_events(mut server: ServerResponse, sender: BodySender) {
    while let Ok(Some(event)) = timeout(TRAILING_SILENCE, server.next_event()).await {
        if sender.send(Ok(event.into())).await.is_err() {
            return;
        }
    }
}
