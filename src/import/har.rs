//! HTTP archives. Only the entries that speak MCP or A2A are read, so a login among them is never shown.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use url::Url;

use super::event_time::EventTime;
use super::har_entry::{Entry, Side, headers_of, report_from_mcpsnoop, session_in};
use super::importer::{Format, Importer};
use super::lenient_json::{Fields, Node, quote};
use super::scan::{Layout, RawRecord};
use super::sink::{Sink, named_peer};
use super::warning::{Damage, Warning};
use crate::engine::TraceGaps;
use crate::journal::{
    End, Event, ExchangeEnding, ExchangeId, Frame, Headers, HttpRequest, LinkId, Peer, ReportedOutcome,
    ReportedOutcomeKind, ReportedRequest, Response, Shape,
};
use crate::net::sse;
use crate::protocol::a2a;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::SESSION_HEADER;
use crate::secrets::{Secrets, mask, redact};

pub const FORMAT: Format = Format {
    name: "har",
    layout: Layout::Nested { roots: &["log"], names: &["entries"] },
    detect,
    new: || Ok(Box::<HarImporter>::default()),
};

/// A server's origin, and the digest of a session with it, which may be empty.
type Channel = (String, String);

/// A request whose answer may be on a stream in another entry.
struct PendingRequest {
    channel: Channel,
    ids: Vec<String>,
    link: LinkId,
    exchange: ExchangeId,
    times: (EventTime, EventTime),
    /// The request got HTTP 202, and its exchange has yet to be ended.
    is_accepted: bool,
}

#[derive(Default)]
pub struct HarImporter {
    now: EventTime,
    exchanges: u64,
    entries: usize,
    /// The origins that are known to be A2A peers.
    a2a_origins: HashSet<String>,
    waiting: Vec<PendingRequest>,
    /// The answers on event streams, by id. Each has its own time, or else the time of its stream.
    streamed: HashMap<Channel, HashMap<String, VecDeque<(EventTime, String)>>>,
    has_timed_events: bool,
    /// How many requests to MCP servers had no body in the file.
    requests_without_body: usize,
    is_own_export: bool,
}

fn detect(record: &Fields<'_>, head: &str) -> bool {
    record.has("log") && head.contains(r#""entries""#) && !record.get("log").json().starts_with(['"', '['])
}

impl HarImporter {
    fn next_exchange(&mut self) -> ExchangeId {
        self.exchanges += 1;
        ExchangeId(self.exchanges)
    }

    /// Keeps the answers on a stream that was opened to wait for them.
    fn collect_streamed_answers(&mut self, entry: &Entry<'_>, mut channel: Channel) {
        let frames = entry.frames().into_iter().filter(|(_, shape, _)| shape.is_some());
        for (at, data) in frames.flat_map(|(at, _, block)| sse::data(&block).into_iter().map(move |data| (at, data))) {
            let messages = Message::parse(&data);
            // The HTTP+SSE transport begins with the URL to post to, which names the session.
            if messages.is_empty()
                && let Ok(url) = entry.url.join(&data)
                && let Some(session) = session_in(&url)
            {
                channel.1 = session;
            }
            let answers = self.streamed.entry(channel.clone()).or_default();
            if let Some(id) = messages.iter().find(|message| message.method.is_none()).and_then(|message| message.id) {
                answers.entry_ref(id.get()).or_default().push_back((at.unwrap_or(entry.started), data.clone()));
                self.has_timed_events |= at.is_some();
            }
        }
    }

    fn open_stream(&mut self, link: LinkId, session: &str, at: EventTime, sink: &mut Sink) -> ExchangeId {
        let mut headers = Headers::new();
        if !session.is_empty() {
            headers.insert(SESSION_HEADER.into(), session.into());
        }
        let exchange = self.next_exchange();
        let http = HttpRequest { method: "GET".into(), url: String::new(), headers, ..HttpRequest::default() };
        sink.record(
            at,
            Event::Send(Frame { link, exchange: Some(exchange), http: Some(http.into()), ..Frame::default() }),
        );
        let headers = Headers::from([("content-type".into(), "text/event-stream".into())]);
        sink.record(at, Event::Response(Response { link, exchange, status: 200, headers }));
        exchange
    }

    fn read_websocket(&mut self, entry: &Entry<'_>, sink: &mut Sink) {
        let messages = entry.fields.get("_webSocketMessages").items().into_iter().map(Node::fields);
        let mut link = None;
        let mut at = entry.started;
        for message in messages {
            let data = entry.secrets.mask_credentials(&message.text("data"));
            if Node::parse(&data).get("jsonrpc").is_some() {
                let link = *link.get_or_insert_with(|| {
                    sink.connect(Peer { url: Some(entry.endpoint()), ..named_peer(&entry.peer(), "mcp") })
                });
                at.time = at.time.max(message.get("time").time().unwrap_or_default());
                let frame = Frame::new(link, data.as_bytes());
                sink.record(at, if message.text("type") == "send" { Event::Send(frame) } else { Event::Recv(frame) });
            }
        }
    }

    fn read_request(&mut self, entry: &Entry<'_>, sink: &mut Sink) {
        let method = entry.request.text("method").to_ascii_uppercase();
        let mut headers = headers_of(&entry.request, Side::Request);
        let session = headers.get(SESSION_HEADER).cloned().or_else(|| session_in(&entry.url));
        if let Some(session) = &session {
            headers.insert(SESSION_HEADER.into(), session.clone());
        }
        let channel = (entry.url.origin().ascii_serialization(), session.unwrap_or_default());
        let url = redact::url(&entry.url);
        let mut body = entry.body(entry.request.get("postData")).unwrap_or_default();
        let is_mcp = headers.keys().any(|name| name.starts_with("mcp-"));
        let version = headers.get(a2a::VERSION_HEADER).map(String::as_str);
        // Many other APIs have a `/tasks` path, so the path alone does not prove A2A.
        let is_a2a = !is_mcp
            && a2a::ParsedRequest::new(&method, &url, version, &body).is_some_and(|request| {
                let is_card = request.op == a2a::Op::Card;
                request.op.is_send()
                    || is_card
                    || request.id.is_some()
                    || version.is_some()
                    || self.a2a_origins.contains(&channel.0)
            });
        let times = entry.ended.is_estimate || entry.status == 202 && !self.has_timed_events;
        // indoubt's own export states the gaps of the trace that it was made from.
        let stated: TraceGaps =
            serde_json::from_str(entry.fields.get("_indoubt").get("gaps").json()).unwrap_or_default();
        let mut gaps = TraceGaps { times: times || stated.times, ..stated };
        // Two requests that an export has masked alike may have differed.
        gaps.arguments |= body.contains(mask::EXPORTED);
        if is_a2a {
            self.a2a_origins.insert(channel.0.clone());
        } else if method == "GET" {
            let kind = entry.response.get("content").get("mimeType").text();
            let is_stream = kind.contains("event-stream") || entry.fields.has("_eventSourceMessages");
            return if is_stream {
                self.collect_streamed_answers(entry, channel);
            } else {
                self.read_websocket(entry, sink);
            };
        } else if let Some(mcp_method) =
            headers.get("mcp-method").filter(|method| body.is_empty() && !method.starts_with("notifications/"))
        {
            let texts = entry
                .frames()
                .into_iter()
                .flat_map(|(_, shape, text)| if shape.is_some() { sse::data(&text) } else { vec![text] });
            let id = texts.filter_map(|text| Some(Node::parse(&text).get("id").raw()?.get().to_owned())).next_back();
            let id = id.unwrap_or("0".into());
            let name = quote(headers.get("mcp-name").map_or("", String::as_str));
            body =
                format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{{"name":{name}}}}}"#, quote(mcp_method));
            gaps.arguments = true;
        } else if !body.contains(r#""jsonrpc""#) || Message::parse(&body).is_empty() {
            self.requests_without_body += usize::from(is_mcp && method == "POST");
            return;
        }

        let link = if is_a2a {
            sink.link(&entry.peer(), "a2a", &channel.0)
        } else {
            sink.link(&entry.peer(), "mcp", &entry.endpoint())
        };
        let exchange = self.next_exchange();
        let http = Some(Box::new(HttpRequest { method, url, headers, ..HttpRequest::default() }));
        let reported = (gaps != TraceGaps::default()).then_some(ReportedRequest { gaps, is_read: false });
        sink.record(
            entry.started,
            Event::Send(Frame { exchange: Some(exchange), http, reported, ..Frame::new(link, body.as_bytes()) }),
        );
        // HAR cannot express that a caller left before a late answer, so indoubt's own export adds `left_ms`.
        let left = if is_a2a { None } else { entry.fields.get("_indoubt").get("left_ms").number() };
        if let Some(after) = left.and_then(|millis| Duration::try_from_secs_f64(millis.min(1e9) / 1e3).ok()) {
            let outcome = ReportedOutcome {
                link,
                exchange: Some(exchange),
                id: None,
                how: ReportedOutcomeKind::TimedOut,
                text: String::new(),
            };
            sink.record(entry.started.after(after).min(entry.ended), Event::Fate(outcome));
        }
        self.is_own_export |= entry.fields.has("_indoubt");
        let requests = Message::parse(&body).into_iter().filter(|message| message.method.is_some() && !is_a2a);
        let ids = requests.filter_map(|message| message.id).map(|id| id.get().to_owned()).collect();
        let times = (entry.started, entry.ended);
        let is_accepted = entry.status == 202;
        self.read_response(entry, PendingRequest { channel, ids, link, exchange, times, is_accepted }, is_a2a, sink);
    }

    fn read_response(&mut self, entry: &Entry<'_>, request: PendingRequest, is_a2a: bool, sink: &mut Sink) {
        let PendingRequest { link, exchange, is_accepted, .. } = request;
        let frames = entry.frames();
        let status = entry.status;
        let mut at = entry.ended;
        if status > 0 {
            let mut headers = headers_of(&entry.response, Side::Response);
            let kind = entry.response.get("content").get("mimeType").string();
            headers.entry("content-type".into()).or_insert_with(|| kind.unwrap_or("application/json".into()).into());
            let first = frames.iter().filter_map(|(at, ..)| *at).chain([at]).min().unwrap_or(at);
            sink.record(first, Event::Response(Response { link, exchange, status, headers }));
        }
        for (then, shape, text) in &frames {
            at = at.max(then.unwrap_or(at));
            let frame = Frame { exchange: Some(exchange), shape: *shape, ..Frame::new(link, text.as_bytes()) };
            sink.record(then.unwrap_or(at), Event::Recv(frame));
        }

        // A stream that was cut may have been resumed in another entry.
        let is_pending = |(_, shape, text): &(_, Option<Shape>, String)| {
            shape.is_some() && !text.contains("\"result\"") && !text.contains("\"error\"")
        };
        let is_elsewhere = is_accepted || status == 200 && !frames.is_empty() && frames.iter().all(is_pending);
        let failure = entry.failure();
        if is_elsewhere && !request.ids.is_empty() {
            self.waiting.push(PendingRequest { times: (entry.started, at), ..request });
            if is_accepted {
                return;
            }
        }
        // Browsers mark a stream as aborted when its reader stops, even after the answer, and then drop its body.
        let is_uncaptured =
            frames.is_empty() && status == 200 && failure.as_ref().is_none_or(|(how, _)| *how == ExchangeEnding::Left);
        let text = "HTTP 200 came back, and the archive does not hold its body";
        let (how, reason) = if is_uncaptured && is_a2a {
            (ExchangeEnding::Broken, Some(text.into()))
        } else if let Some((how, reason)) = failure {
            (how, Some(reason))
        } else {
            (ExchangeEnding::Complete, None)
        };
        if is_uncaptured && !is_a2a {
            sink.record(
                at,
                Event::Fate(ReportedOutcome {
                    link,
                    exchange: Some(exchange),
                    id: None,
                    how: ReportedOutcomeKind::Uncaptured,
                    text: text.into(),
                }),
            );
        }
        sink.record(at, Event::End(End { link, exchange, how, reason }));
    }
}

impl Importer for HarImporter {
    fn read_record(&mut self, record: &RawRecord, _: &str, fields: Fields<'_>, sink: &mut Sink) {
        self.entries += 1;
        self.now = self.now.next(fields.get("startedDateTime").time());
        let elapsed = fields.get("time").number().and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
        let elapsed = elapsed.filter(|elapsed| elapsed.as_secs() < 1 << 24 && !self.now.is_estimate);
        let started = self.now;
        let ended = elapsed.map_or(EventTime { is_estimate: true, ..self.now }, |elapsed| self.now.after(elapsed));
        let request = fields.get("request").fields();
        let response = fields.get("response").fields();
        let url = request.text("url");
        let status = response.get("status").number().unwrap_or(0.0) as u16;
        if let Some(place) = url.strip_prefix("mcp://") {
            return sink.report(&report_from_mcpsnoop(place, &request, &response, (started, ended)));
        }
        let Ok(parsed) = Url::parse(url.split('#').next().unwrap_or_default()) else {
            if !request.has("url") {
                sink.warn_damaged(record.line, Damage::NoRequest);
            }
            return;
        };
        // A server may repeat a credential in its answer.
        let mut secrets = Secrets::default();
        secrets.hide_url(&url);
        for header in request.get("headers").items().into_iter().map(Node::fields) {
            let name = header.text("name").to_ascii_lowercase();
            let value = header.text("value");
            if redact::is_secret_name(&name) && name != "idempotency-key" {
                secrets.add_header(&name, &value);
            }
        }
        self.read_request(&Entry { fields, request, response, url: parsed, status, started, ended, secrets }, sink);
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut streams = HashMap::new();
        waiting.sort_by_key(|request| request.times.0);
        for PendingRequest { channel, ids, link, exchange, times: (started, mut at), is_accepted } in waiting {
            let session = channel.1.clone();
            let channel = if self.streamed.contains_key(&channel) { channel } else { (channel.0, String::new()) };
            for id in ids {
                let answers = self.streamed.get_mut(&channel).and_then(|answers| answers.get_mut(&id));
                let Some((then, json)) = answers.and_then(VecDeque::pop_front) else { continue };
                let stream = streams
                    .entry((link, session.clone()))
                    .or_insert_with(|| self.open_stream(link, &session, started, sink));
                at = at.max(then);
                sink.record(at, Event::Recv(Frame { exchange: Some(*stream), ..Frame::new(link, json.as_bytes()) }));
            }
            if is_accepted && !self.streamed.contains_key(&channel) {
                let text = "the archive does not hold the stream on which its answer would have come".into();
                sink.record(
                    at,
                    Event::Fate(ReportedOutcome {
                        link,
                        exchange: Some(exchange),
                        id: None,
                        how: ReportedOutcomeKind::Uncaptured,
                        text,
                    }),
                );
            }
            if is_accepted {
                sink.record(at, Event::End(End { link, exchange, how: ExchangeEnding::Complete, reason: None }));
            }
        }
        if self.is_own_export {
            sink.warnings.push(Warning::OwnHarExport);
        }
        if self.requests_without_body > 0 {
            sink.warnings.push(Warning::RequestsWithoutBody(self.requests_without_body));
        } else if sink.is_empty() {
            sink.warnings.push(Warning::NoProtocolRequests { requests: self.entries });
        }
        Ok(())
    }
}
