//! Follows one link's frames, and ties each answer to the attempt that it belongs to.

mod observed;
mod responses;
mod server_messages;

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::client::Handshakes;
use super::outcome::{HttpContext, RequestContext};
use super::pending::{Id, Kind, Pending, Request, RequestKey};
use super::server::MODERN;
use super::task::{Op, Status};
use super::{CancelReason, ClientChannel, ClientInfo, ParsedRequest, Preparsed, SESSION_HEADER, Tool};
use crate::config::clients::ClientTransport;
use crate::engine::{
    AbandonReason, CallEvent, CallIndex, Cause, MessageRef, Outcome, Question, RecordRef, TaskId, Time,
};
use crate::journal::{End, ExchangeEnding, ExchangeId, Frame, ReportedOutcome, Response, Shape};
use crate::net::{MAX_FRAME_BYTES, sse};
use crate::protocol::http::{asks_for_retry, retry_after};
use crate::protocol::jsonrpc::{AttemptRef, Message, texts_of};
use crate::util::text::{excerpt, size};

/// The one revision that has batches.
const BATCHING: &str = "2025-03-26";

#[derive(Debug)]
pub enum Signal {
    Event(CallIndex, CallEvent),
    /// Something odd that belongs to no call.
    Warning(String),
    /// The server broke the protocol, in no call's own answer. The call is the only one that was waiting, if one was.
    Violation(Option<CallIndex>, String),
    /// The tools on one page of a list, and whether they have to follow the rules for headers.
    Listed(Vec<Tool>, bool),
    /// The server has given its name.
    Named(Box<str>),
    ToolsChanged,
    /// The server's resources or prompts have changed.
    ResourcesOrPromptsChanged,
    Updated(Update),
    /// The server has a request of its own, which wants an answer. It may be a question, to a call or about a task.
    ServerRequest {
        id: Box<RawValue>,
        method: String,
        question: Option<(Box<Question>, Option<CallIndex>, Option<TaskId>)>,
    },
    /// The request that came in this place has been answered, or else withdrawn.
    ServerRequestClosed(MessageRef, bool),
    /// An attempt was answered with a question.
    Round(AttemptRef, Box<Question>),
    /// An event of a task, with the request that led to it and where it can be read.
    Task(TaskId, Box<TaskEvent>, Option<AttemptRef>, MessageRef),
    /// A cancellation without a session, whose id is that of these open requests and of these answered ones.
    SharedCancellation {
        open: Vec<AttemptRef>,
        answered: Vec<AttemptRef>,
        reason: CancelReason,
    },
    /// A cancellation of a request that has been answered.
    LateCancellation(AttemptRef, CancelReason),
    SessionLost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// The server has acknowledged a subscription with this many resources.
    Acknowledged(usize),
    Resource(String),
}

#[derive(Debug)]
pub enum TaskEvent {
    Started(Status),
    Status(Status),
    /// The outcome of requesting the task's result, and whether that was an error, which may be the request's own.
    Ended(Outcome, bool),
    Answered,
    Unknown,
    /// A request about the task was sent.
    Requested(Op),
}

#[derive(Debug, Default)]
struct Exchange {
    /// The requests that the exchange carried: one, or several in a batch.
    requests: Vec<Id>,
    session: Option<Box<str>>,
    http: HttpContext,
    /// The start of a body that was no JSON-RPC message.
    body: String,
    /// In the HTTP+SSE transport, the exchange on which the answers come. A stream's own exchange names itself.
    stream: Option<ExchangeId>,
    /// The client whose handshake it carries, until the response shows whether that client has a session.
    handshake: Option<(ClientChannel, ClientInfo)>,
}

/// Call `sent`, `responded`, `received`, `ended`, `client_closed` and `closed` in the order of the
/// recording, and take the signals after each.
#[derive(Debug, Default)]
pub struct Decoder {
    pending: Pending,
    handshakes: Handshakes,
    exchanges: HashMap<ExchangeId, Exchange>,
    /// The server's own requests that are without an answer: each one's session, id and place.
    server_requests: Vec<(Option<Box<str>>, Id, MessageRef)>,
    /// The revision that the latest handshake settled on.
    revision: Option<Box<str>>,
    /// The latest handshake or list was refused for its protocol version.
    is_version_rejected: bool,
    /// The link stands for an agent's own tools, in an imported trace.
    pub is_built_in: bool,
    /// The link is a bridge's, so its client is on stdio although its frames are HTTP's.
    pub is_bridged: bool,
    /// The tools that the server has listed since it last announced a change.
    listed: hashbrown::HashSet<Box<str>>,
    signals: Vec<Signal>,
}

impl Decoder {
    pub fn take_signals(&mut self) -> impl Iterator<Item = Signal> {
        self.signals.drain(..)
    }

    /// The client that has introduced itself on a channel.
    pub fn client_on(&self, channel: &ClientChannel) -> ClientInfo {
        let client = self.handshakes.client_on(channel);
        if self.is_bridged { ClientInfo { transport: ClientTransport::Stdio, ..client } } else { client }
    }

    /// The call whose request went out on this exchange, while that is without its answer.
    pub fn call_on(&self, exchange: ExchangeId) -> Option<CallIndex> {
        self.open_on(exchange).first().map(|(_, attempt)| attempt.call)
    }

    /// The open requests in a session that have this id, and the latest one that was answered.
    pub fn requests_with_id(&self, session: Option<&str>, id: &Id) -> impl Iterator<Item = AttemptRef> {
        self.pending.requests_with_id(session, id).into_iter().chain(self.pending.answered(session, id))
    }

    /// A call's requests that are without an answer.
    pub fn requests_of(&self, call: CallIndex) -> Vec<(RequestKey, AttemptRef)> {
        let open = self.pending.open.iter().filter(|(_, request)| request.attempt.call == call);
        open.map(|(key, request)| (key.clone(), request.attempt)).collect()
    }

    /// In the HTTP+SSE transport, the stream on which a request's answer is to come.
    pub fn stream_of(&self, request: &RequestKey) -> Option<ExchangeId> {
        let session = &self.pending.open.get(request)?.session;
        self.exchanges.values().find(|carrier| carrier.session == *session)?.stream
    }

    /// The request that a frame answers once more, on a stream that carried no request of its own.
    pub fn answered_again(&self, frame: &Frame<'_>) -> Option<AttemptRef> {
        let carrier = self.exchanges.get(&frame.exchange?).filter(|carrier| carrier.requests.is_empty())?;
        let text = texts_of(frame).0.into_iter().next()?;
        let id = Id::of(Message::parse(&text).first().filter(|message| message.method.is_none())?.id?);
        if self.request_for(&id, frame.exchange).is_some() {
            return None;
        }
        self.pending.answered(carrier.session.as_deref(), &id)
    }

    fn open_on(&self, exchange: ExchangeId) -> Vec<(RequestKey, AttemptRef)> {
        let requests = self.exchanges.get(&exchange).into_iter().flat_map(|carrier| &carrier.requests);
        let keys = requests.map(|id| (Some(exchange), id.clone()));
        keys.filter_map(|key| self.pending.attempt(&key).map(|attempt| (key, attempt))).collect()
    }

    /// Handles a frame from our side. `begin` is asked which attempt each request in it is, and is given the client
    /// that has introduced itself on its channel.
    pub fn sent(
        &mut self,
        frame: &Frame<'_>,
        preparsed: Option<&Preparsed<'_>>,
        body: RecordRef,
        mut begin: impl FnMut(&ParsedRequest<'_>, u16, &ClientInfo) -> AttemptRef,
    ) {
        let header = |name: &str| frame.http.as_ref()?.headers.get(name).map(String::as_str);
        let stream = frame.http.as_ref().and_then(|http| http.stream);
        let body = (body, 0);
        let stream_name: Option<Box<str>> = stream.map(|stream| format!("stream {}", stream.0).into());
        let session = stream_name.as_deref().or_else(|| header(SESSION_HEADER));
        let channel = ClientChannel::of(frame);
        let introduced = self.client_on(&channel);
        let mut handshake = None;
        let mut requests = Vec::new();
        let mut indices = 0..u16::MAX;
        let mut handle = |id: Option<&RawValue>, parsed: &ParsedRequest<'_>, index: u16| match id.map(Id::of) {
            Some(id) if parsed.method.is_empty() => self.close_server_request(session, &id, true),
            Some(id) => {
                let attempt = begin(parsed, index, &introduced);
                // A guard's own discovery goes out on its client's link.
                if parsed.method == super::INITIALIZE || (parsed.method == super::DISCOVER && frame.call.is_none()) {
                    handshake = Some((channel.clone(), parsed.client(channel.unknown_client())));
                }
                if frame.exchange.is_some() {
                    requests.push(id.clone());
                }
                self.open_request((frame.exchange, id), parsed, attempt, session, body);
            }
            None => {
                if let Some((id, reason)) = parsed.cancels() {
                    self.cancel(session, &Id::of(id), CancelReason::of(&reason), frame.exchange.is_some());
                }
            }
        };
        if let Some(Preparsed::Request { id, request: parsed }) = preparsed {
            handle(Some(id), parsed, 0);
        } else {
            for text in texts_of(frame).0 {
                for (message, index) in Message::parse(&text).iter().zip(&mut indices) {
                    handle(message.id, &ParsedRequest::new(message), index);
                }
            }
        }
        let awaits_session = matches!(channel, ClientChannel::UserAgent(_) | ClientChannel::Session(_));
        if let Some((channel, client)) = handshake.take_if(|_| !awaits_session) {
            self.handshakes.add(channel, client);
        }
        if let Some(carrier) = stream.and_then(|stream| self.exchanges.get_mut(&stream)) {
            carrier.session = stream_name.clone();
            carrier.stream = stream;
        }
        if let Some(exchange) = frame.exchange {
            let is_modern = header("mcp-protocol-version").is_some_and(|version| version >= MODERN);
            let http = HttpContext { is_modern, has_session: session.is_some(), ..HttpContext::default() };
            let session = session.map(Into::into);
            self.exchanges
                .insert(exchange, Exchange { requests, session, http, body: String::new(), stream, handshake });
        }
    }

    fn open_request(
        &mut self,
        key: RequestKey,
        parsed: &ParsedRequest<'_>,
        attempt: AttemptRef,
        session: Option<&str>,
        message: MessageRef,
    ) {
        let kind = Kind::of(parsed);
        let token = parsed.progress_token().map(Id::of);
        if let Kind::Task(op, task) = &kind {
            self.signals.push(Signal::Task(task.clone(), TaskEvent::Requested(*op).into(), Some(attempt), message));
        }
        let context = RequestContext {
            is_work: kind == Kind::Work,
            is_listed: parsed.method == super::CALL_TOOL && self.listed.contains(&*parsed.name()),
            is_version_rejected: self.is_version_rejected,
            may_have_asked: false,
            is_built_in: self.is_built_in,
        };
        self.pending.open.insert(key, Request { attempt, token, session: session.map(Into::into), kind, context });
    }

    fn cancel(&mut self, session: Option<&str>, id: &Id, reason: CancelReason, is_http: bool) {
        if is_http && session.is_none() {
            let open = self.pending.requests_with_id(None, id);
            let answered = self.pending.all_answered(None, id).collect();
            return self.signals.push(Signal::SharedCancellation { open, answered, reason });
        }
        match self.pending.requests_with_id(session, id)[..] {
            [] => {
                if let Some(attempt) = self.pending.answered(session, id) {
                    self.signals.push(Signal::LateCancellation(attempt, reason));
                }
            }
            [attempt] => {
                self.emit(attempt, CallEvent::Abandoned { attempt: attempt.attempt, why: AbandonReason::Quit });
                self.emit(attempt, CallEvent::CancelRequested { attempt: attempt.attempt });
            }
            ref several => {
                for attempt in several {
                    self.emit(*attempt, CallEvent::ClientMayHaveLeft);
                }
            }
        }
    }

    pub fn responded(&mut self, response: &Response, wall: Time) {
        if response.status >= 300 {
            for (_, attempt) in self.open_on(response.exchange) {
                self.emit(attempt, CallEvent::HttpErrorReceived { attempt: attempt.attempt });
            }
        }
        let Some(Exchange { http, handshake, .. }) = self.exchanges.get_mut(&response.exchange) else { return };
        if let Some((channel, client)) = handshake.take().filter(|_| matches!(response.status, 200..=299)) {
            let session = response.headers.get(SESSION_HEADER).map(|id| ClientChannel::Session(id.as_str().into()));
            self.handshakes.add(session.unwrap_or(channel), client);
        }
        let header =
            |name: &str| response.headers.get(name).map(|value| value.to_ascii_lowercase()).unwrap_or_default();
        http.status = Some(response.status);
        http.retry_after = retry_after(response, wall);
        http.asks_for_retry = asks_for_retry(response);
        http.lacks_scope = header("www-authenticate").contains("insufficient_scope");
        let content_type = header("content-type");
        http.is_json_or_events =
            content_type.starts_with("application/json") || sse::is_event_stream_type(&content_type);
    }

    pub fn received(&mut self, frame: &Frame<'_>, preparsed: Option<&Preparsed<'_>>, body: RecordRef) {
        if let Some(Preparsed::Success { id }) = preparsed
            && self.try_plain_success(Id::of(id), frame.exchange, body)
        {
            return;
        }
        match frame.shape {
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
        let mut indices = 0..u16::MAX;
        for text in texts {
            let messages = Message::parse(&text);
            let numbered: Vec<(&Message<'_>, u16)> = messages.iter().zip(&mut indices).collect();
            // OAuth and many gateways send `{"error": …}` bodies, which are not JSON-RPC.
            let is_rpc = |message: &Message<'_>| {
                message.id.is_some() || message.method.is_some() || text.contains("\"jsonrpc\"")
            };
            if messages.iter().any(is_rpc) {
                if text.trim_start().starts_with('[')
                    && self.revision.as_deref().is_some_and(|revision| revision != BATCHING)
                {
                    self.report_violation(
                        frame.exchange,
                        format!("it sent a batch, which only revision {BATCHING} has"),
                    );
                }
                for (message, index) in numbered {
                    self.handle_message(message, frame.exchange, (body, index), is_lossy);
                }
                continue;
            }
            match frame.exchange.and_then(|exchange| self.exchanges.get_mut(&exchange)) {
                Some(exchange) if frame.shape.is_none() => exchange.body = excerpt(&text),
                // Only an event of the type `message` is meant to hold one.
                Some(_) if sse::field(&frame.payload().lossy().0, "event").is_some_and(|kind| kind != "message") => {}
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
        // The answer's id may be in the part that is gone. Ending every wait is safe, since answers that come later
        // still count, and it is quicker than leaving a request to time out.
        let attempts = match frame.exchange.and_then(|id| Some((id, self.exchanges.get(&id)?))) {
            Some((_, exchange)) if !matches!(exchange.http.status, Some(200..=299)) => return,
            Some((id, _)) => self.open_on(id).into_iter().map(|(_, attempt)| attempt).collect(),
            None => self.pending.attempts(),
        };
        for attempt in attempts {
            self.conclude(attempt, Outcome::Lost(Cause::permanent(text.as_str())));
        }
        self.note(None, text);
    }

    pub fn ended(&mut self, end: &End) {
        let open = self.open_on(end.exchange);
        let Some(Exchange { http, body, session, stream, .. }) = self.exchanges.remove(&end.exchange) else { return };
        let reason = end.reason.as_deref().unwrap_or("no reason given");
        if stream == Some(end.exchange) {
            return self.handle_stream_end(session.as_deref(), end, &http);
        } else if matches!(http.status, Some(200..=299))
            && stream.is_some_and(|stream| self.exchanges.contains_key(&stream))
        {
            return;
        }
        if !open.is_empty() && http.has_session && matches!(http.status, Some(400 | 404)) {
            self.signals.push(Signal::SessionLost);
        }
        for (key, attempt) in open {
            let context = self.pending.open.get(&key).map(|request| request.context).unwrap_or_default();
            if end.how == ExchangeEnding::Left {
                self.emit(attempt, CallEvent::Abandoned { attempt: attempt.attempt, why: AbandonReason::Disconnect });
            }
            // In the modern generation, closing the response is how a request is cancelled.
            if matches!(end.how, ExchangeEnding::Closed | ExchangeEnding::Left) && http.is_modern {
                self.emit(attempt, CallEvent::CancelRequested { attempt: attempt.attempt });
            }
            // In the legacy generation, the answer may yet come on another stream.
            if http.is_modern || !matches!(http.status, Some(200 | 202)) {
                self.pending.open.remove(&key);
            }
            let outcome = match end.how {
                ExchangeEnding::Unsent => Outcome::NotSent(Cause::transient(reason)),
                ExchangeEnding::Refused => Outcome::Refused(Cause::transient("the server refused its HTTP/2 stream")),
                ExchangeEnding::Broken => http.without_answer(&body, Some(reason), context),
                ExchangeEnding::Complete | ExchangeEnding::Closed | ExchangeEnding::Left => {
                    http.without_answer(&body, None, context)
                }
            };
            self.conclude(attempt, outcome);
        }
    }

    /// In the HTTP+SSE transport, a session and its open requests end with its stream.
    fn handle_stream_end(&mut self, session: Option<&str>, end: &End, http: &HttpContext) {
        // The outcome of a request that is still being posted shows on its own exchange.
        let is_posted = |key: &RequestKey| key.0.is_none_or(|exchange| !self.exchanges.contains_key(&exchange));
        let lost = self.pending.open.extract_if(|key, request| request.session.as_deref() == session && is_posted(key));
        let mut lost: Vec<AttemptRef> = lost.map(|(_, request)| request.attempt).collect();
        lost.sort();
        for attempt in lost {
            if end.how == ExchangeEnding::Left {
                self.emit(attempt, CallEvent::Abandoned { attempt: attempt.attempt, why: AbandonReason::Disconnect });
            }
            self.conclude(attempt, http.without_answer("", end.reason.as_deref(), RequestContext::default()));
        }
        self.withdraw_server_requests(|own_session| own_session == session);
        self.signals.push(Signal::SessionLost);
    }

    /// The open requests that an imported outcome is for. If it `is_final`, they are closed.
    pub fn reported(&mut self, outcome: &ReportedOutcome, is_final: bool) -> Vec<AttemptRef> {
        let keys = match (outcome.id.as_deref().map(serde_json::from_str), outcome.exchange) {
            (Some(Ok(id)), exchange) => vec![(exchange, Id::of(id))],
            (None, Some(exchange)) => self.open_on(exchange).into_iter().map(|(key, _)| key).collect(),
            _ => Vec::new(),
        };
        let attempts = keys.iter().filter_map(|key| self.pending.attempt(key)).collect();
        if is_final {
            for key in keys {
                self.pending.settle(key);
            }
        }
        attempts
    }

    /// A tapped client has closed its end. Answers may still come, and it waits for those of a call that `is_piped`.
    pub fn client_closed(&mut self, is_piped: impl Fn(CallIndex) -> bool) {
        for attempt in self.pending.attempts().into_iter().filter(|attempt| !is_piped(attempt.call)) {
            self.emit(attempt, CallEvent::Abandoned { attempt: attempt.attempt, why: AbandonReason::Disconnect });
        }
    }

    pub fn closed(&mut self, reason: &str) {
        for attempt in self.pending.attempts() {
            self.conclude(attempt, Outcome::Lost(Cause::transient(reason)));
        }
        self.withdraw_server_requests(|_| true);
        self.pending = Pending::default();
        self.exchanges = HashMap::new();
    }

    fn session(&self, exchange: Option<ExchangeId>) -> Option<&str> {
        self.exchanges.get(&exchange?)?.session.as_deref()
    }

    fn conclude(&mut self, attempt: AttemptRef, outcome: Outcome) {
        self.emit(attempt, CallEvent::Concluded { attempt: attempt.attempt, outcome, answer: None });
    }

    fn emit(&mut self, attempt: AttemptRef, event: CallEvent) {
        self.signals.push(Signal::Event(attempt.call, event));
    }

    fn report_violation(&mut self, exchange: Option<ExchangeId>, text: String) {
        let waiting = || self.pending.only(self.session(exchange), |_, request| request.kind == Kind::Work);
        self.signals.push(match exchange.and_then(|exchange| self.call_on(exchange)) {
            Some(call) => Signal::Event(call, CallEvent::ProtocolViolated(text)),
            None => Signal::Violation(
                waiting().and_then(|key| self.pending.attempt(&key)).map(|attempt| attempt.call),
                text,
            ),
        });
    }

    fn note(&mut self, exchange: Option<ExchangeId>, text: String) {
        self.signals.push(match exchange.and_then(|exchange| self.call_on(exchange)) {
            Some(call) => Signal::Event(call, CallEvent::Noted(text)),
            None => Signal::Warning(text),
        });
    }
}
