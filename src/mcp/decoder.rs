//! Follows one link's frames, and ties each answer to the attempt that it belongs to.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::SESSION_HEADER;
use super::judge::{self, Http};
use super::message::{Message, texts_of};
use super::request::MODERN;
use crate::call::{Body, Cause, Fact, Outcome, Reply, Time};
use crate::journal::{End, Ending, ExchangeId, Frame, Response, Shape};
use crate::text::{excerpt, size};
use crate::transport::MAX_FRAME_BYTES;

/// One attempt of one call, by their numbers in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub call: usize,
    pub attempt: usize,
}

#[derive(Debug)]
pub enum Signal {
    Fact(usize, Fact),
    /// Something odd that belongs to no call.
    Warning(String),
    ToolsChanged,
    /// The server has a request of its own, which wants an answer.
    Asked {
        id: Box<RawValue>,
        method: String,
    },
    SessionLost,
}

/// A request's id or progress token, as it was written. `1`, `"1"` and `1.0` all differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Id(Box<str>);

impl Id {
    fn of(raw: &RawValue) -> Id {
        // One string has many spellings, and a peer may pick another than ours.
        let respelled = raw.get().contains('\\').then(|| serde_json::from_str::<String>(raw.get()).ok()).flatten();
        Id(respelled.map_or_else(|| raw.get().into(), |text| format!("\"{text}\"").into()))
    }

    /// What is left if its type is ignored.
    fn loosely(&self) -> &str {
        let bare = self.0.trim_matches('"');
        bare.split_once('.').filter(|(_, zeros)| zeros.bytes().all(|b| b == b'0')).map_or(bare, |(whole, _)| whole)
    }
}

#[derive(Debug)]
struct Pending {
    ticket: Ticket,
    token: Option<Id>,
}

#[derive(Debug, Default)]
struct Exchange {
    /// The request that it carried, until that has an answer.
    request: Option<Id>,
    http: Http,
    /// The start of a body that was no JSON-RPC message.
    body: String,
}

/// Call `sent`, `responded`, `received`, `ended` and `closed` in the order of the recording, and
/// take the signals after each.
#[derive(Debug, Default)]
pub struct Decoder {
    pending: HashMap<Id, Pending>,
    exchanges: HashMap<ExchangeId, Exchange>,
    signals: Vec<Signal>,
}

impl Decoder {
    pub fn take_signals(&mut self) -> Vec<Signal> {
        std::mem::take(&mut self.signals)
    }

    /// Whether the request on this exchange is still without its answer.
    pub fn is_awaiting(&self, exchange: ExchangeId) -> bool {
        self.exchanges.get(&exchange).and_then(|e| e.request.as_ref()).is_some_and(|id| self.pending.contains_key(id))
    }

    /// The call whose request went out on this exchange.
    pub fn call_on(&self, exchange: ExchangeId) -> Option<usize> {
        Some(self.pending.get(self.exchanges.get(&exchange)?.request.as_ref()?)?.ticket.call)
    }

    /// Takes in a frame from our side. `begin` is asked which attempt each request in it is.
    pub fn sent(&mut self, frame: &Frame<'_>, mut begin: impl FnMut(&Message<'_>) -> Option<Ticket>) {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            #[serde(borrow, rename = "_meta")]
            meta: Option<Box<Params<'a>>>,
            #[serde(borrow)]
            progress_token: Option<&'a RawValue>,
            #[serde(borrow)]
            request_id: Option<&'a RawValue>,
        }

        let mut request = None;
        for text in texts_of(frame).0 {
            for message in Message::parse(&text) {
                match (message.id, message.method.as_deref()) {
                    (Some(id), Some(_)) => {
                        let Some(ticket) = begin(&message) else { continue };
                        let token = message.params::<Params>().meta.and_then(|meta| meta.progress_token).map(Id::of);
                        self.pending.insert(Id::of(id), Pending { ticket, token });
                        request = frame.exchange.map(|_| Id::of(id));
                    }
                    (None, Some("notifications/cancelled")) => {
                        let cancelled = message.params::<Params>().request_id.map(Id::of);
                        if let Some(ticket) = cancelled.and_then(|id| self.ticket(&id)) {
                            self.tell(ticket, Fact::CancelRequested { attempt: ticket.attempt });
                        }
                    }
                    _ => {}
                }
            }
        }
        if let Some((exchange, sent)) = frame.exchange.zip(frame.http.as_deref()) {
            let is_modern = sent.headers.get("mcp-protocol-version").is_some_and(|version| version.as_str() >= MODERN);
            let http = Http { is_modern, has_session: sent.headers.contains_key(SESSION_HEADER), ..Http::default() };
            self.exchanges.insert(exchange, Exchange { request, http, body: String::new() });
        }
    }

    pub fn responded(&mut self, response: &Response, wall: Time) {
        let Some(Exchange { http, .. }) = self.exchanges.get_mut(&response.exchange) else { return };
        let header =
            |name: &str| response.headers.get(name).map(|value| value.to_ascii_lowercase()).unwrap_or_default();
        http.status = Some(response.status);
        http.retry_after = response.headers.get("retry-after").and_then(|v| retry_after(v, wall)).unwrap_or_default();
        http.lacks_scope = header("www-authenticate").contains("insufficient_scope");
        http.is_json_or_events =
            ["application/json", "text/event-stream"].iter().any(|t| header("content-type").starts_with(t));
    }

    pub fn received(&mut self, frame: &Frame<'_>, body: Body) {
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
                    for (message, member) in numbered {
                        self.take_in(message, frame.exchange, (body, member), is_lossy);
                    }
                }
                Some(exchange) if frame.shape.is_none() => exchange.body = excerpt(&text),
                Some(_) => self.note(frame.exchange, format!("an event held no JSON-RPC message: {}", excerpt(&text))),
                None => self.note(None, format!("it wrote to stdout what belongs on stderr: {}", excerpt(&text))),
            }
        }
    }

    fn take_in(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>, reply: Reply, is_lossy: bool) {
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => self.signals.push(Signal::Asked { id: id.to_owned(), method: method.into() }),
            (Some("notifications/progress"), None) => self.progress(message),
            (Some("notifications/tools/list_changed"), None) => self.signals.push(Signal::ToolsChanged),
            (Some(_), None) => {}
            (None, _) => self.answer(message, exchange, reply, is_lossy),
        }
    }

    fn progress(&mut self, message: &Message<'_>) {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            #[serde(borrow)]
            progress_token: Option<&'a RawValue>,
            progress: Option<f64>,
            total: Option<f64>,
        }
        let params: Params = message.params();
        let Some(token) = params.progress_token.map(Id::of) else { return };
        let is_its = |pending: &&Pending| pending.token.as_ref().is_some_and(|own| own.loosely() == token.loosely());
        // A client that uses the request's id as its token, as most do, is found without a search.
        let pending = self.pending.get(&token).filter(is_its).or_else(|| self.pending.values().find(is_its));
        if let Some(ticket) = pending.map(|pending| pending.ticket) {
            let fraction = params.progress.zip(params.total.filter(|total| *total > 0.0));
            let fraction = fraction.map(|(progress, total)| (progress / total).clamp(0.0, 1.0) as f32);
            self.tell(ticket, Fact::Progressed { attempt: ticket.attempt, fraction });
        }
    }

    fn answer(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>, reply: Reply, is_lossy: bool) {
        let id = message.id.map_or(Id("null".into()), Id::of);
        let carrier = exchange.and_then(|exchange| self.exchanges.get(&exchange));
        if carrier.is_some_and(|carrier| carrier.http.is_session_lost(message.error)) {
            self.signals.push(Signal::SessionLost);
        }
        // An answer on a request's own exchange can settle that request and no other.
        let request = match carrier.and_then(|carrier| carrier.request.clone()) {
            Some(request) => Some(request),
            None if self.pending.contains_key(&id) => Some(id.clone()),
            None => self.only(|request| request.loosely() == id.loosely()),
        };
        let Some((ticket, request)) = request.and_then(|request| Some((self.ticket(&request)?, request))) else {
            if carrier.is_none_or(|carrier| carrier.http.status == Some(200)) {
                self.unmatched(&id);
            }
            return;
        };

        let http = carrier.map(|carrier| &carrier.http);
        let has_own_id = request.loosely() == id.loosely();
        let is_anonymous = &*id.0 == "null" && message.error.is_some();
        let outcome = judge::response(message, http, has_own_id || is_anonymous);
        let is_mislabelled = outcome == Outcome::Success && http.is_some_and(|http| !http.is_json_or_events);
        let is_plain_refusal = matches!(outcome, Outcome::Refused(_)) && http.is_some();
        let notes = [
            (request != id && !is_anonymous && !is_plain_refusal)
                .then(|| format!("the answer's id is {}, and the request's was {}", excerpt(&id.0), request.0)),
            is_lossy.then(|| "the answer is not valid UTF-8; the recording keeps its bytes".into()),
            is_mislabelled
                .then(|| "the answer has the wrong content type, so strict clients will report failure".into()),
        ];
        notes.into_iter().flatten().for_each(|note| self.tell(ticket, Fact::Noted(note)));
        // After an answer under the wrong id, the right one may still follow on the same stream.
        if has_own_id || is_anonymous {
            self.pending.remove(&request);
        }
        self.tell(ticket, Fact::Concluded { attempt: ticket.attempt, outcome, answer: Some(reply) });
    }

    fn unmatched(&mut self, id: &Id) {
        let low_bits = |id: &Id| id.loosely().parse::<i128>().ok().map(|number| number as u32);
        let truncated = self.only(|request| low_bits(request).is_some() && low_bits(request) == low_bits(id));
        let hint = truncated.map(|request| format!("; it may be {} cut to 32 bits", request.0)).unwrap_or_default();
        self.note(None, format!("an answer with id {} matches no open request{hint}", excerpt(&id.0)));
    }

    fn refuse_oversized(&mut self, frame: &Frame<'_>) {
        let exchange = frame.exchange.and_then(|exchange| self.exchanges.get(&exchange));
        let text = format!("a frame came that is over the limit of {}, and was cut", size(MAX_FRAME_BYTES as u64));
        // Its id may be in the part that is gone. Ending every wait is safe, since answers that
        // come later still count, and it is quicker than leaving one of them to time out.
        let tickets = match exchange {
            Some(exchange) if !matches!(exchange.http.status, Some(200..=299)) => return,
            Some(exchange) => exchange.request.iter().filter_map(|request| self.ticket(request)).collect(),
            None => self.tickets(),
        };
        for ticket in tickets {
            self.conclude(ticket, Outcome::Lost(Cause::lasting(text.as_str())));
        }
        self.note(None, text);
    }

    pub fn ended(&mut self, end: &End) {
        let Some(exchange) = self.exchanges.remove(&end.exchange) else { return };
        let Some((ticket, request)) = exchange.request.and_then(|id| Some((self.ticket(&id)?, id))) else { return };
        let reason = end.reason.as_deref().unwrap_or("no reason given");
        if exchange.http.has_session && matches!(exchange.http.status, Some(400 | 404)) {
            self.signals.push(Signal::SessionLost);
        }
        // In the modern era, closing the response is how a request is cancelled.
        if end.how == Ending::Closed && exchange.http.is_modern {
            self.tell(ticket, Fact::CancelRequested { attempt: ticket.attempt });
        }
        // After a 202 the answer may yet come on another stream.
        if exchange.http.status != Some(202) {
            self.pending.remove(&request);
        }
        self.conclude(
            ticket,
            match end.how {
                Ending::Unsent => Outcome::NotSent(Cause::passing(reason)),
                Ending::Refused => Outcome::Refused(Cause::passing("the server refused its HTTP/2 stream")),
                Ending::Broken => exchange.http.without_answer(&exchange.body, Some(reason)),
                Ending::Complete | Ending::Closed => exchange.http.without_answer(&exchange.body, None),
            },
        );
    }

    pub fn closed(&mut self, reason: &str) {
        for ticket in self.tickets() {
            self.conclude(ticket, Outcome::Lost(Cause::passing(reason)));
        }
        (self.pending, self.exchanges) = Default::default();
    }

    fn ticket(&self, id: &Id) -> Option<Ticket> {
        self.pending.get(id).map(|pending| pending.ticket)
    }

    fn tickets(&self) -> Vec<Ticket> {
        let mut tickets: Vec<Ticket> = self.pending.values().map(|pending| pending.ticket).collect();
        tickets.sort();
        tickets
    }

    /// The one open request that fits, if exactly one does.
    fn only(&self, fits: impl Fn(&Id) -> bool) -> Option<Id> {
        let mut fitting = self.pending.keys().filter(|id| fits(id));
        fitting.next().filter(|_| fitting.next().is_none()).cloned()
    }

    fn conclude(&mut self, ticket: Ticket, outcome: Outcome) {
        self.tell(ticket, Fact::Concluded { attempt: ticket.attempt, outcome, answer: None });
    }

    fn tell(&mut self, ticket: Ticket, fact: Fact) {
        self.signals.push(Signal::Fact(ticket.call, fact));
    }

    fn note(&mut self, exchange: Option<ExchangeId>, text: String) {
        self.signals.push(match exchange.and_then(|exchange| self.call_on(exchange)) {
            Some(call) => Signal::Fact(call, Fact::Noted(text)),
            None => Signal::Warning(text),
        });
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(value: &str, wall: Time) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::parse(value).ok().map(|date| Time(date.timestamp().as_microsecond()).since(wall));
    value.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(date)
}
