//! Follows one link's frames, and ties each answer to the attempt that it belongs to.

mod responses;
mod server_messages;

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::outcome::{HttpContext, RequestContext};
use super::pending::{Id, Kind, Pending, Request, RequestKey};
use super::request::MODERN;
use super::task::{Op, Status};
use super::{ParsedRequest, Preparsed, SESSION_HEADER, Tool};
use crate::engine::{AbandonReason, CallEvent, Cause, MessageRef, Outcome, Question, RecordRef, TaskId, Time};
use crate::journal::{End, ExchangeEnding, ExchangeId, Frame, ReportedOutcome, Response, Shape};
use crate::net::{MAX_FRAME_BYTES, sse};
use crate::protocol::jsonrpc::{AttemptRef, Message, retry_after, texts_of};
use crate::util::text::{excerpt, size};

/// The one revision that has batches.
const BATCHING: &str = "2025-03-26";

#[derive(Debug)]
pub enum Signal {
    Event(usize, CallEvent),
    /// Something odd that belongs to no call.
    Warning(String),
    /// The server broke the protocol, in no call's own answer. The call is the only one that was waiting, if one was.
    Violation(Option<usize>, String),
    /// The tools on one page of a list, and whether they have to follow the rules for headers.
    Listed(Vec<Tool>, bool),
    ToolsChanged,
    /// Its resources or its prompts have changed.
    ResourcesOrPromptsChanged,
    Updated(Update),
    /// The server has a request of its own, which wants an answer. It may be a question, to a call or about a task.
    ServerRequest {
        id: Box<RawValue>,
        method: String,
        question: Option<(Box<Question>, Option<usize>, Option<TaskId>)>,
    },
    /// The request that came in this place has been answered, or else withdrawn.
    ServerRequestClosed(MessageRef, bool),
    /// An attempt was answered with a question.
    Round(AttemptRef, Box<Question>),
    /// News of a task, with the request that it came of and where it can be read.
    Task(TaskId, Box<TaskEvent>, Option<AttemptRef>, MessageRef),
    /// A cancellation without a session, whose id is that of these open requests and of these answered ones.
    SharedCancellation {
        open: Vec<AttemptRef>,
        answered: Vec<AttemptRef>,
    },
    SessionLost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// The server has taken a subscription, with so many resources in it.
    Acknowledged(usize),
    Resource(String),
}

#[derive(Debug)]
pub enum TaskEvent {
    Started(Status),
    Status(Status),
    /// What came of asking for its result, and whether that was an error, which may be the asking's own.
    Ended(Outcome, bool),
    Answered,
    Unknown,
    /// It is being asked about.
    Requested(Op),
}

#[derive(Debug, Default)]
struct Exchange {
    /// The requests that it carried: one, or several in a batch.
    requests: Vec<Id>,
    session: Option<Box<str>>,
    http: HttpContext,
    /// The start of a body that was no JSON-RPC message.
    body: String,
    /// In the HTTP+SSE transport, the exchange on which its answers come. For that one, it is itself.
    stream: Option<ExchangeId>,
}

/// Call `sent`, `responded`, `received`, `ended`, `hung_up` and `closed` in the order of the
/// recording, and take the signals after each.
#[derive(Debug, Default)]
pub struct Decoder {
    pending: Pending,
    exchanges: HashMap<ExchangeId, Exchange>,
    /// The server's own requests that are without an answer: each one's session, id and place.
    server_requests: Vec<(Option<Box<str>>, Id, MessageRef)>,
    /// The revision that the latest handshake settled on.
    revision: Option<Box<str>>,
    /// The latest handshake or list was refused for its protocol version.
    is_version_rejected: bool,
    /// The tools that the server has listed since it last announced a change.
    listed: hashbrown::HashSet<Box<str>>,
    signals: Vec<Signal>,
}

impl Decoder {
    pub fn take_signals(&mut self) -> impl Iterator<Item = Signal> {
        self.signals.drain(..)
    }

    /// The call whose request went out on this exchange, while that is without its answer.
    pub fn call_on(&self, exchange: ExchangeId) -> Option<usize> {
        self.open_on(exchange).first().map(|(_, ticket)| ticket.call)
    }

    /// The open requests in a session that have this id, and the latest one that was answered.
    pub fn requests_with_id(&self, session: Option<&str>, id: &Id) -> impl Iterator<Item = AttemptRef> {
        self.pending.requests_with_id(session, id).into_iter().chain(self.pending.answered(session, id))
    }

    /// A call's requests that are without an answer.
    pub fn requests_of(&self, call: usize) -> Vec<(RequestKey, AttemptRef)> {
        let open = self.pending.open.iter().filter(|(_, request)| request.attempt.call == call);
        open.map(|(handle, request)| (handle.clone(), request.attempt)).collect()
    }

    /// Whether a request of this call has had the head of a successful response, and not yet its answer.
    pub fn is_responding_to(&self, call: usize) -> bool {
        let mut exchanges = self.requests_of(call).into_iter().filter_map(|(handle, _)| self.exchanges.get(&handle.0?));
        exchanges.any(|exchange| exchange.http.status == Some(200))
    }

    /// In the HTTP+SSE transport, the stream on which a request's answer is to come.
    pub fn stream_of(&self, request: &RequestKey) -> Option<ExchangeId> {
        let session = &self.pending.open.get(request)?.session;
        self.exchanges.values().find(|it| it.session == *session)?.stream
    }

    /// The request that a frame answers once more, on a stream that carried no request of its own.
    pub fn answered_again(&self, frame: &Frame<'_>) -> Option<AttemptRef> {
        let carrier = self.exchanges.get(&frame.exchange?).filter(|carrier| carrier.requests.is_empty())?;
        let text = texts_of(frame).0.into_iter().next()?;
        let id = Id::of(Message::parse(&text).first().filter(|message| message.method.is_none())?.id?);
        let is_open = self.request_for(&id, frame.exchange).is_some();
        self.pending.answered(carrier.session.as_deref(), &id).filter(|_| !is_open)
    }

    fn open_on(&self, exchange: ExchangeId) -> Vec<(RequestKey, AttemptRef)> {
        let requests = self.exchanges.get(&exchange).into_iter().flat_map(|it| &it.requests);
        let handles = requests.map(|id| (Some(exchange), id.clone()));
        handles.filter_map(|handle| self.pending.attempt(&handle).map(|ticket| (handle, ticket))).collect()
    }

    /// Takes in a frame from our side. `begin` is asked which attempt each request in it is.
    pub fn sent(
        &mut self,
        frame: &Frame<'_>,
        gist: Option<&Preparsed<'_>>,
        body: RecordRef,
        mut begin: impl FnMut(&ParsedRequest<'_>, u16) -> AttemptRef,
    ) {
        let header = |name: &str| frame.http.as_ref()?.headers.get(name).map(String::as_str);
        let (stream, body) = (frame.http.as_ref().and_then(|http| http.stream), (body, 0));
        let stream_name: Option<Box<str>> = stream.map(|stream| format!("stream {}", stream.0).into());
        let session = stream_name.as_deref().or_else(|| header(SESSION_HEADER));
        let (mut requests, mut members) = (Vec::new(), 0..u16::MAX);
        let mut take_in = |id: Option<&RawValue>, asking: &ParsedRequest<'_>, member: u16| match id.map(Id::of) {
            Some(id) if asking.method.is_empty() => self.close_server_request(session, &id, true),
            Some(id) => {
                let (ticket, kind, token) =
                    (begin(asking, member), Kind::of(asking), asking.progress_token().map(Id::of));
                if let Kind::Task(op, task) = &kind {
                    self.signals.push(Signal::Task(task.clone(), TaskEvent::Requested(*op).into(), Some(ticket), body));
                }
                let known = RequestContext {
                    is_work: kind == Kind::Work,
                    is_listed: asking.method == super::CALL_TOOL && self.listed.contains(&*asking.name()),
                    is_version_rejected: self.is_version_rejected,
                    may_have_asked: false,
                };
                requests.extend(frame.exchange.map(|_| id.clone()));
                let request =
                    Request { attempt: ticket, token, session: session.map(Into::into), kind, context: known };
                self.pending.open.insert((frame.exchange, id), request);
            }
            None => asking
                .cancels()
                .into_iter()
                .for_each(|(id, _)| self.cancel(session, &Id::of(id), frame.exchange.is_some())),
        };
        if let Some(Preparsed::Request { id, request: asking }) = gist {
            take_in(Some(id), asking, 0);
        } else {
            for text in texts_of(frame).0 {
                for (message, member) in Message::parse(&text).iter().zip(&mut members) {
                    take_in(message.id, &ParsedRequest::new(message), member);
                }
            }
        }
        if let Some(carrier) = stream.and_then(|stream| self.exchanges.get_mut(&stream)) {
            (carrier.session, carrier.stream) = (stream_name.clone(), stream);
        }
        if let Some(exchange) = frame.exchange {
            let is_modern = header("mcp-protocol-version").is_some_and(|version| version >= MODERN);
            let http = HttpContext { is_modern, has_session: session.is_some(), ..HttpContext::default() };
            let session = session.map(Into::into);
            self.exchanges.insert(exchange, Exchange { requests, session, http, body: String::new(), stream });
        }
    }

    fn cancel(&mut self, session: Option<&str>, id: &Id, is_http: bool) {
        if is_http && session.is_none() {
            let (open, answered) =
                (self.pending.requests_with_id(None, id), self.pending.all_answered(None, id).collect());
            return self.signals.push(Signal::SharedCancellation { open, answered });
        }
        let quit = |ticket: AttemptRef| CallEvent::Abandoned { attempt: ticket.attempt, why: AbandonReason::Quit };
        match self.pending.requests_with_id(session, id)[..] {
            [] => self.pending.answered(session, id).into_iter().for_each(|ticket| self.emit(ticket, quit(ticket))),
            [ticket] => {
                self.emit(ticket, quit(ticket));
                self.emit(ticket, CallEvent::CancelRequested { attempt: ticket.attempt });
            }
            ref several => several.iter().for_each(|ticket| self.emit(*ticket, CallEvent::ClientMayHaveLeft)),
        }
    }

    pub fn responded(&mut self, response: &Response, wall: Time) {
        let Some(Exchange { http, .. }) = self.exchanges.get_mut(&response.exchange) else { return };
        let header =
            |name: &str| response.headers.get(name).map(|value| value.to_ascii_lowercase()).unwrap_or_default();
        http.status = Some(response.status);
        http.retry_after = retry_after(response, wall);
        http.lacks_scope = header("www-authenticate").contains("insufficient_scope");
        http.is_json_or_events =
            ["application/json", "text/event-stream"].iter().any(|t| header("content-type").starts_with(t));
    }

    pub fn received(&mut self, frame: &Frame<'_>, gist: Option<&Preparsed<'_>>, body: RecordRef) {
        match frame.shape {
            _ if let Some(Preparsed::Success { id }) = gist
                && self.try_plain_success(Id::of(id), frame.exchange, body) =>
            {
                return;
            }
            Some(Shape::Cut) => return self.refuse_oversized(frame),
            Some(Shape::Unterminated) => {
                let bytes = size(frame.payload().bytes().len() as u64);
                return self.note(
                    frame.exchange,
                    format!("{bytes} arrived as an unterminated event, with no blank line after it"),
                );
            }
            _ => {}
        }
        let (texts, is_lossy) = texts_of(frame);
        let mut members = 0..u16::MAX;
        for text in texts {
            let messages = Message::parse(&text);
            let numbered: Vec<(&Message<'_>, u16)> = messages.iter().zip(&mut members).collect();
            let exchange = frame.exchange.and_then(|exchange| self.exchanges.get_mut(&exchange));
            // OAuth and many gateways send `{"error": …}` bodies, which are not JSON-RPC.
            let is_rpc = |message: &Message<'_>| {
                message.id.is_some() || message.method.is_some() || text.contains("\"jsonrpc\"")
            };
            match exchange {
                _ if messages.iter().any(is_rpc) => {
                    if text.trim_start().starts_with('[') && self.revision.as_deref().is_some_and(|it| it != BATCHING) {
                        self.report_violation(
                            frame.exchange,
                            format!("it sent a batch, which only revision {BATCHING} has"),
                        );
                    }
                    for (message, member) in numbered {
                        self.handle_message(message, frame.exchange, (body, member), is_lossy);
                    }
                }
                Some(exchange) if frame.shape.is_none() => exchange.body = excerpt(&text),
                // Only an event of the type `message` is meant to hold one.
                Some(_) if sse::field(&frame.payload().lossy().0, "event").is_some_and(|it| it != "message") => {}
                Some(_) => self
                    .report_violation(frame.exchange, format!("an event held no JSON-RPC message: {}", excerpt(&text))),
                None => self
                    .report_violation(None, format!("it wrote to stdout what belongs on stderr: {}", excerpt(&text))),
            }
        }
    }

    fn handle_message(
        &mut self,
        message: &Message<'_>,
        exchange: Option<ExchangeId>,
        reply: MessageRef,
        is_lossy: bool,
    ) {
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => self.handle_request(message, method, id, exchange, reply),
            (Some(method), None) => self.handle_notification(message, method, exchange, reply),
            (None, _) => self.handle_response(message, exchange, reply, is_lossy),
        }
    }

    fn refuse_oversized(&mut self, frame: &Frame<'_>) {
        let text = format!("a frame came that is over the limit of {}, and was cut", size(MAX_FRAME_BYTES as u64));
        // Its id may be in the part that is gone. Ending every wait is safe, since answers that
        // come later still count, and it is quicker than leaving one of them to time out.
        let tickets = match frame.exchange.and_then(|id| Some((id, self.exchanges.get(&id)?))) {
            Some((_, exchange)) if !matches!(exchange.http.status, Some(200..=299)) => return,
            Some((id, _)) => self.open_on(id).into_iter().map(|(_, ticket)| ticket).collect(),
            None => self.pending.attempts(),
        };
        for ticket in tickets {
            self.conclude(ticket, Outcome::Lost(Cause::permanent(text.as_str())));
        }
        self.note(None, text);
    }

    pub fn ended(&mut self, end: &End) {
        let open = self.open_on(end.exchange);
        let Some(Exchange { http, body, session, stream, .. }) = self.exchanges.remove(&end.exchange) else { return };
        let reason = end.reason.as_deref().unwrap_or("no reason given");
        if stream == Some(end.exchange) {
            return self.handle_stream_end(session.as_deref(), end, &http);
        } else if matches!(http.status, Some(200..=299)) && stream.is_some_and(|it| self.exchanges.contains_key(&it)) {
            return;
        }
        if !open.is_empty() && http.has_session && matches!(http.status, Some(400 | 404)) {
            self.signals.push(Signal::SessionLost);
        }
        for (handle, ticket) in open {
            if end.how == ExchangeEnding::Left {
                self.emit(ticket, CallEvent::Abandoned { attempt: ticket.attempt, why: AbandonReason::Disconnect });
            }
            // In the modern era, closing the response is how a request is cancelled.
            if matches!(end.how, ExchangeEnding::Closed | ExchangeEnding::Left) && http.is_modern {
                self.emit(ticket, CallEvent::CancelRequested { attempt: ticket.attempt });
            }
            // In the older one, the answer may yet come on another stream.
            if http.is_modern || !matches!(http.status, Some(200 | 202)) {
                self.pending.open.remove(&handle);
            }
            let outcome = match end.how {
                ExchangeEnding::Unsent => Outcome::NotSent(Cause::transient(reason)),
                ExchangeEnding::Refused => Outcome::Refused(Cause::transient("the server refused its HTTP/2 stream")),
                ExchangeEnding::Broken => http.without_answer(&body, Some(reason)),
                ExchangeEnding::Complete | ExchangeEnding::Closed | ExchangeEnding::Left => {
                    http.without_answer(&body, None)
                }
            };
            self.conclude(ticket, outcome);
        }
    }

    /// In the HTTP+SSE transport, a session and all that is owed in it end with its stream.
    fn handle_stream_end(&mut self, session: Option<&str>, end: &End, http: &HttpContext) {
        // The fate of a request that is still being posted shows on its own exchange.
        let is_posted = |handle: &RequestKey| handle.0.is_none_or(|it| !self.exchanges.contains_key(&it));
        let lost = self.pending.open.extract_if(|handle, it| it.session.as_deref() == session && is_posted(handle));
        let mut lost: Vec<AttemptRef> = lost.map(|(_, request)| request.attempt).collect();
        lost.sort();
        for ticket in lost {
            if end.how == ExchangeEnding::Left {
                self.emit(ticket, CallEvent::Abandoned { attempt: ticket.attempt, why: AbandonReason::Disconnect });
            }
            self.conclude(ticket, http.without_answer("", end.reason.as_deref()));
        }
        self.withdraw_server_requests(|asked_in| asked_in == session);
        self.signals.push(Signal::SessionLost);
    }

    /// The open requests that another tool's trace speaks of. If its word is final, they are closed.
    pub fn reported(&mut self, fate: &ReportedOutcome, is_final: bool) -> Vec<AttemptRef> {
        let handles = match (fate.id.as_deref().map(serde_json::from_str), fate.exchange) {
            (Some(Ok(id)), exchange) => vec![(exchange, Id::of(id))],
            (None, Some(exchange)) => self.open_on(exchange).into_iter().map(|(handle, _)| handle).collect(),
            _ => Vec::new(),
        };
        let tickets = handles.iter().filter_map(|handle| self.pending.attempt(handle)).collect();
        handles.into_iter().filter(|_| is_final).for_each(|handle| self.pending.settle(handle));
        tickets
    }

    /// A tapped agent has closed its end. Answers may still come.
    pub fn client_closed(&mut self) {
        for ticket in self.pending.attempts() {
            self.emit(ticket, CallEvent::Abandoned { attempt: ticket.attempt, why: AbandonReason::Disconnect });
        }
    }

    pub fn closed(&mut self, reason: &str) {
        for ticket in self.pending.attempts() {
            self.conclude(ticket, Outcome::Lost(Cause::transient(reason)));
        }
        self.withdraw_server_requests(|_| true);
        (self.pending, self.exchanges) = Default::default();
    }

    fn session(&self, exchange: Option<ExchangeId>) -> Option<&str> {
        self.exchanges.get(&exchange?)?.session.as_deref()
    }

    fn conclude(&mut self, ticket: AttemptRef, outcome: Outcome) {
        self.emit(ticket, CallEvent::Concluded { attempt: ticket.attempt, outcome, answer: None });
    }

    fn emit(&mut self, ticket: AttemptRef, fact: CallEvent) {
        self.signals.push(Signal::Event(ticket.call, fact));
    }

    fn report_violation(&mut self, exchange: Option<ExchangeId>, text: String) {
        let waiting = || self.pending.only(self.session(exchange), |_, request| request.kind == Kind::Work);
        self.signals.push(match exchange.and_then(|exchange| self.call_on(exchange)) {
            Some(call) => Signal::Event(call, CallEvent::ProtocolViolated(text)),
            None => {
                Signal::Violation(waiting().and_then(|it| self.pending.attempt(&it)).map(|ticket| ticket.call), text)
            }
        });
    }

    fn note(&mut self, exchange: Option<ExchangeId>, text: String) {
        self.signals.push(match exchange.and_then(|exchange| self.call_on(exchange)) {
            Some(call) => Signal::Event(call, CallEvent::Noted(text)),
            None => Signal::Warning(text),
        });
    }
}
