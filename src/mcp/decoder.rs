//! Follows one link's frames, and ties each answer to the attempt that it belongs to.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::judge::{self, Http};
use super::pending::{Handle, Id, Pending, Request};
use super::request::MODERN;
use super::{Asking, Catalog, Gist, LIST_TOOLS, SESSION_HEADER};
use crate::call::{Body, Cause, Claims, Fact, Leave, Outcome, Reply, Time};
use crate::journal::{End, Ending, ExchangeId, Fate, Frame, Response, Shape};
use crate::rpc::{Message, Ticket, retry_after, texts_of};
use crate::text::{excerpt, size};
use crate::transport::MAX_FRAME_BYTES;

#[derive(Debug)]
pub enum Signal {
    Fact(usize, Fact),
    /// Something odd that belongs to no call.
    Warning(String),
    /// What the tools on one page of a list claim of themselves.
    Listed(Vec<(Box<str>, Claims)>),
    ToolsChanged,
    /// The server has a request of its own, which wants an answer.
    Asked {
        id: Box<RawValue>,
        method: String,
    },
    SessionLost,
}

#[derive(Debug, Default)]
struct Exchange {
    /// The requests that it carried: one, or several in a batch.
    requests: Vec<Id>,
    session: Option<Box<str>>,
    http: Http,
    /// The start of a body that was no JSON-RPC message.
    body: String,
}

/// Call `sent`, `responded`, `received`, `ended`, `hung_up` and `closed` in the order of the
/// recording, and take the signals after each.
#[derive(Debug, Default)]
pub struct Decoder {
    pending: Pending,
    exchanges: HashMap<ExchangeId, Exchange>,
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

    /// A call's requests that are without an answer.
    pub fn requests_of(&self, call: usize) -> Vec<(Handle, Ticket)> {
        let open = self.pending.open.iter().filter(|(_, request)| request.ticket.call == call);
        open.map(|(handle, request)| (handle.clone(), request.ticket)).collect()
    }

    /// The request that a frame answers once more, on a stream that carried no request of its own.
    pub fn answered_again(&self, frame: &Frame<'_>) -> Option<Ticket> {
        let carrier = self.exchanges.get(&frame.exchange?).filter(|carrier| carrier.requests.is_empty())?;
        let text = texts_of(frame).0.into_iter().next()?;
        let id = Id::of(Message::parse(&text).first().filter(|message| message.method.is_none())?.id?);
        let is_open = self.request_for(&id, frame.exchange).is_some();
        self.pending.answered(carrier.session.as_deref(), &id).filter(|_| !is_open)
    }

    fn open_on(&self, exchange: ExchangeId) -> Vec<(Handle, Ticket)> {
        let requests = self.exchanges.get(&exchange).into_iter().flat_map(|it| &it.requests);
        let handles = requests.map(|id| (Some(exchange), id.clone()));
        handles.filter_map(|handle| self.pending.ticket(&handle).map(|ticket| (handle, ticket))).collect()
    }

    /// Takes in a frame from our side. `begin` is asked which attempt each request in it is.
    pub fn sent(
        &mut self,
        frame: &Frame<'_>,
        gist: Option<&Gist<'_>>,
        mut begin: impl FnMut(&Asking<'_>, u16) -> Ticket,
    ) {
        let header = |name: &str| frame.http.as_ref()?.headers.get(name).map(String::as_str);
        let (session, mut requests, mut members) = (header(SESSION_HEADER), Vec::new(), 0..u16::MAX);
        let mut take_in = |id: Option<&RawValue>, asking: &Asking<'_>, member: u16| {
            if let Some(id) = id.map(Id::of) {
                let (token, lists_tools) = (asking.progress_token().map(Id::of), asking.method == LIST_TOOLS);
                let request =
                    Request { ticket: begin(asking, member), token, session: session.map(Into::into), lists_tools };
                requests.extend(frame.exchange.map(|_| id.clone()));
                self.pending.open.insert((frame.exchange, id), request);
            } else if let Some((id, _)) = asking.cancels()
                && let Some((ticket, is_open)) = self.pending.cancelled(session, Id::of(id))
            {
                self.tell(ticket, Fact::Left { attempt: ticket.attempt, why: Leave::Quit });
                if is_open {
                    self.tell(ticket, Fact::CancelRequested { attempt: ticket.attempt });
                }
            }
        };
        if let Some(Gist::Request { id, asking }) = gist {
            take_in(Some(id), asking, 0);
        } else {
            for text in texts_of(frame).0 {
                for (message, member) in Message::parse(&text).iter().zip(&mut members) {
                    take_in(message.id.filter(|_| message.method.is_some()), &Asking::new(message), member);
                }
            }
        }
        if let Some(exchange) = frame.exchange {
            let is_modern = header("mcp-protocol-version").is_some_and(|version| version >= MODERN);
            let http = Http { is_modern, has_session: session.is_some(), ..Http::default() };
            self.exchanges
                .insert(exchange, Exchange { requests, session: session.map(Into::into), http, body: String::new() });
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

    pub fn received(&mut self, frame: &Frame<'_>, gist: Option<&Gist<'_>>, body: Body) {
        match frame.shape {
            _ if let Some(Gist::Success { id }) = gist
                && self.succeed(Id::of(id), frame.exchange, body) =>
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

    /// Takes in a success of which there is no more to say, and returns whether it was one.
    fn succeed(&mut self, id: Id, exchange: Option<ExchangeId>, body: Body) -> bool {
        let is_in_order = |http: &Http| http.status == Some(200) && http.is_json_or_events;
        let is_plain = exchange.is_none_or(|it| self.exchanges.get(&it).is_some_and(|it| is_in_order(&it.http)));
        let handle = (exchange, id);
        let Some(&Request { ticket, lists_tools: false, .. }) = self.pending.open.get(&handle).filter(|_| is_plain)
        else {
            return false;
        };
        self.pending.settle(handle);
        self.tell(
            ticket,
            Fact::Concluded { attempt: ticket.attempt, outcome: Outcome::Success, answer: Some((body, 0)) },
        );
        true
    }

    fn take_in(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>, reply: Reply, is_lossy: bool) {
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => self.signals.push(Signal::Asked { id: id.to_owned(), method: method.into() }),
            (Some(super::PROGRESS), None) => self.progress(message, exchange),
            (Some("notifications/tools/list_changed"), None) => self.signals.push(Signal::ToolsChanged),
            (Some(_), None) => {}
            (None, _) => self.answer(message, exchange, reply, is_lossy),
        }
    }

    fn progress(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>) {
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
        let is_its = |request: &Request| request.token.as_ref().is_some_and(|own| own.loosely() == token.loosely());
        // A request on the same exchange, or whose id is its token, is found without a search.
        let near = exchange.map(|it| self.open_on(it)).unwrap_or_default().into_iter().map(|(handle, _)| handle);
        let mut near = near.chain([(exchange, token.clone())]);
        let handle = near.find(|handle| self.pending.open.get(handle).is_some_and(is_its));
        let handle = handle.or_else(|| self.pending.only(self.session(exchange), |_, request| is_its(request)));
        if let Some(ticket) = handle.and_then(|handle| self.pending.ticket(&handle)) {
            let fraction = params.progress.zip(params.total.filter(|total| *total > 0.0));
            let fraction = fraction.map(|(progress, total)| (progress / total).clamp(0.0, 1.0) as f32);
            self.tell(ticket, Fact::Progressed { attempt: ticket.attempt, fraction });
        }
    }

    /// The request that an answer is for. On a request's own exchange it can be for no other.
    fn request_for(&self, id: &Id, exchange: Option<ExchangeId>) -> Option<Handle> {
        match exchange.and_then(|exchange| self.exchanges.get(&exchange)).map(|carrier| &carrier.requests[..]) {
            Some([only]) => Some((exchange, only.clone())),
            Some([_, ..]) => Some((exchange, id.clone())),
            _ if self.pending.open.contains_key(&(None, id.clone())) => Some((None, id.clone())),
            _ => self.pending.only(self.session(exchange), |request, _| request.loosely() == id.loosely()),
        }
    }

    fn answer(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>, reply: Reply, is_lossy: bool) {
        let id = message.id.map_or_else(Id::null, Id::of);
        let http = exchange.and_then(|exchange| self.exchanges.get(&exchange)).map(|carrier| &carrier.http);
        if http.is_some_and(|http| http.is_session_lost(message.error)) {
            self.signals.push(Signal::SessionLost);
        }
        let found = self.request_for(&id, exchange).and_then(|handle| Some((self.pending.open.get(&handle)?, handle)));
        let Some((&Request { ticket, lists_tools, .. }, handle)) = found else {
            if http.is_none_or(|http| http.status == Some(200)) {
                self.unmatched(&id, exchange);
            }
            return;
        };

        // The status of a stream that resumes another says nothing about the request.
        let http = http.filter(|_| handle.0 == exchange);
        let has_own_id = handle.1 == id || handle.1.loosely() == id.loosely();
        let is_anonymous = id.json() == "null" && message.error.is_some();
        let outcome = judge::response(message, http, has_own_id || is_anonymous);
        let is_mislabelled = outcome == Outcome::Success && http.is_some_and(|http| !http.is_json_or_events);
        let is_plain_refusal = matches!(outcome, Outcome::Refused(_)) && http.is_some();
        let notes = [
            (handle.1 != id && !is_anonymous && !is_plain_refusal).then(|| {
                format!("the answer's id is {}, and the request's was {}", excerpt(id.json()), excerpt(handle.1.json()))
            }),
            is_lossy.then(|| "the answer is not valid UTF-8; the recording keeps its bytes".into()),
            is_mislabelled
                .then(|| "the answer has the wrong content type, so strict clients will report failure".into()),
        ];
        notes.into_iter().flatten().for_each(|note| self.tell(ticket, Fact::Noted(note)));
        self.signals
            .extend(message.result.filter(|_| lists_tools).map(|page| Signal::Listed(Catalog::claims_on(page))));
        // After an answer under the wrong id, the right one may still follow on the same stream.
        if has_own_id || is_anonymous {
            self.pending.settle(handle);
        }
        self.tell(ticket, Fact::Concluded { attempt: ticket.attempt, outcome, answer: Some(reply) });
    }

    fn unmatched(&mut self, id: &Id, exchange: Option<ExchangeId>) {
        let low_bits = |id: &Id| id.loosely().parse::<i128>().ok().map(|number| number as u32);
        let is_truncated = |request: &Id, _: &Request| low_bits(request).is_some() && low_bits(request) == low_bits(id);
        let truncated = self.pending.only(self.session(exchange), is_truncated);
        let hint =
            truncated.map(|(_, request)| format!("; it may be {} cut to 32 bits", request.json())).unwrap_or_default();
        self.note(None, format!("an answer with id {} matches no open request{hint}", excerpt(id.json())));
    }

    fn refuse_oversized(&mut self, frame: &Frame<'_>) {
        let text = format!("a frame came that is over the limit of {}, and was cut", size(MAX_FRAME_BYTES as u64));
        // Its id may be in the part that is gone. Ending every wait is safe, since answers that
        // come later still count, and it is quicker than leaving one of them to time out.
        let tickets = match frame.exchange.and_then(|id| Some((id, self.exchanges.get(&id)?))) {
            Some((_, exchange)) if !matches!(exchange.http.status, Some(200..=299)) => return,
            Some((id, _)) => self.open_on(id).into_iter().map(|(_, ticket)| ticket).collect(),
            None => self.pending.tickets(),
        };
        for ticket in tickets {
            self.conclude(ticket, Outcome::Lost(Cause::lasting(text.as_str())));
        }
        self.note(None, text);
    }

    pub fn ended(&mut self, end: &End) {
        let open = self.open_on(end.exchange);
        let Some(Exchange { http, body, .. }) = self.exchanges.remove(&end.exchange) else { return };
        let reason = end.reason.as_deref().unwrap_or("no reason given");
        if !open.is_empty() && http.has_session && matches!(http.status, Some(400 | 404)) {
            self.signals.push(Signal::SessionLost);
        }
        for (handle, ticket) in open {
            if end.how == Ending::Left {
                self.tell(ticket, Fact::Left { attempt: ticket.attempt, why: Leave::Disconnect });
            }
            // In the modern era, closing the response is how a request is cancelled.
            if matches!(end.how, Ending::Closed | Ending::Left) && http.is_modern {
                self.tell(ticket, Fact::CancelRequested { attempt: ticket.attempt });
            }
            // In the older one, the answer may yet come on another stream.
            if http.is_modern || !matches!(http.status, Some(200 | 202)) {
                self.pending.open.remove(&handle);
            }
            let outcome = match end.how {
                Ending::Unsent => Outcome::NotSent(Cause::passing(reason)),
                Ending::Refused => Outcome::Refused(Cause::passing("the server refused its HTTP/2 stream")),
                Ending::Broken => http.without_answer(&body, Some(reason)),
                Ending::Complete | Ending::Closed | Ending::Left => http.without_answer(&body, None),
            };
            self.conclude(ticket, outcome);
        }
    }

    /// The open requests that another tool's trace speaks of. If its word is final, they are closed.
    pub fn reported(&mut self, fate: &Fate, is_final: bool) -> Vec<Ticket> {
        let handles = match (fate.id.as_deref().map(serde_json::from_str), fate.exchange) {
            (Some(Ok(id)), exchange) => vec![(exchange, Id::of(id))],
            (None, Some(exchange)) => self.open_on(exchange).into_iter().map(|(handle, _)| handle).collect(),
            _ => Vec::new(),
        };
        let tickets = handles.iter().filter_map(|handle| self.pending.ticket(handle)).collect();
        handles.into_iter().filter(|_| is_final).for_each(|handle| self.pending.settle(handle));
        tickets
    }

    /// A tapped agent has closed its end. Answers may still come.
    pub fn hung_up(&mut self) {
        for ticket in self.pending.tickets() {
            self.tell(ticket, Fact::Left { attempt: ticket.attempt, why: Leave::Disconnect });
        }
    }

    pub fn closed(&mut self, reason: &str) {
        for ticket in self.pending.tickets() {
            self.conclude(ticket, Outcome::Lost(Cause::passing(reason)));
        }
        (self.pending, self.exchanges) = Default::default();
    }

    fn session(&self, exchange: Option<ExchangeId>) -> Option<&str> {
        self.exchanges.get(&exchange?)?.session.as_deref()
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
