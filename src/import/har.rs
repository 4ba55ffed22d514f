//! HTTP archives. Only the entries that speak MCP or A2A are read, so a login among them is never shown.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use url::Url;

use super::Reading;
use super::har_entry::{Entry, headers_of, report_from_mcpsnoop, session_in};
use super::lenient_json::{Fields, Node, quote};
use super::scan::{Layout, RawRecord};
use super::sink::{EventTime, Sink, named_peer};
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
use crate::util::text::plural;

pub const LAYOUT: Layout = Layout::Nested { roots: &["log"], names: &["entries"] };

/// A server's origin, and the digest of a session with it, which may be empty.
type Channel = (String, String);

/// A request whose answer may be on a stream in another entry.
struct PendingRequest {
    channel: Channel,
    ids: Vec<String>,
    link: LinkId,
    exchange: ExchangeId,
    times: (EventTime, EventTime),
    /// It got HTTP 202, and its exchange has yet to be ended.
    is_accepted: bool,
}

#[derive(Default)]
pub struct HarImporter {
    now: EventTime,
    exchanges: u64,
    entries: usize,
    /// The origins that have shown themselves to be A2A agents.
    a2a_origins: HashSet<String>,
    waiting: Vec<PendingRequest>,
    /// The answers that came on such streams, by their ids, each with its time or else its stream's.
    streamed: HashMap<Channel, HashMap<String, VecDeque<(EventTime, String)>>>,
    has_timed_events: bool,
    /// How many requests to MCP servers had no body in the file.
    requests_without_body: usize,
    is_own_export: bool,
}

impl HarImporter {
    fn next_exchange(&mut self) -> ExchangeId {
        self.exchanges += 1;
        ExchangeId(self.exchanges)
    }

    /// Keeps the answers on a stream that was opened to wait for them.
    fn collect_streamed_answers(&mut self, entry: &Entry<'_>, mut channel: Channel) {
        let frames = entry.frames().into_iter().filter(|(_, shape, _)| shape.is_some());
        for (at, data) in frames.flat_map(|(at, _, block)| sse::data(&block).into_iter().map(move |it| (at, it))) {
            let messages = Message::parse(&data);
            // The older transport begins by saying where to post, and that names the session.
            if let Some(session) =
                entry.url.join(&data).ok().filter(|_| messages.is_empty()).and_then(|it| session_in(&it))
            {
                channel.1 = session;
            }
            let answers = self.streamed.entry(channel.clone()).or_default();
            if let Some(id) = messages.iter().find(|it| it.method.is_none()).and_then(|it| it.id) {
                answers.entry_ref(id.get()).or_default().push_back((at.unwrap_or(entry.started), data.clone()));
                self.has_timed_events |= at.is_some();
            }
        }
    }

    fn open_stream(&mut self, link: LinkId, session: &str, at: EventTime, sink: &mut Sink) -> ExchangeId {
        let headers = (!session.is_empty()).then(|| (SESSION_HEADER.into(), session.into())).into_iter().collect();
        let (exchange, http) = (
            self.next_exchange(),
            HttpRequest { method: "GET".into(), url: String::new(), headers, ..HttpRequest::default() },
        );
        sink.record(
            at,
            Event::Send(Frame { link, exchange: Some(exchange), http: Some(http.into()), ..Frame::default() }),
        );
        let headers = Headers::from([("content-type".into(), "text/event-stream".into())]);
        sink.record(at, Event::Response(Response { link, exchange, status: 200, headers }));
        exchange
    }

    fn read_websocket(&mut self, entry: &Entry<'_>, sink: &mut Sink) {
        let messages = entry.members.get("_webSocketMessages").items().into_iter().map(Node::fields);
        let (mut link, mut at) = (None, entry.started);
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
        let (method, mut headers) =
            (entry.request.text("method").to_ascii_uppercase(), headers_of(&entry.request, false));
        let session = headers.get(SESSION_HEADER).cloned().or_else(|| session_in(&entry.url));
        headers.extend(session.clone().map(|session| (SESSION_HEADER.into(), session)));
        let channel = (entry.url.origin().ascii_serialization(), session.unwrap_or_default());
        let (url, mut body) = (redact::url(&entry.url), entry.body(entry.request.get("postData")).unwrap_or_default());
        let is_mcp = headers.keys().any(|name| name.starts_with("mcp-"));
        let version = headers.get(a2a::VERSION_HEADER).map(String::as_str);
        // Many an API has a `/tasks`.
        let is_agent =
            a2a::ParsedRequest::new(&method, &url, version, &body).filter(|_| !is_mcp).is_some_and(|asking| {
                let is_card = asking.op == a2a::Op::Card;
                asking.op.is_send()
                    || is_card
                    || asking.id.is_some()
                    || version.is_some()
                    || self.a2a_origins.contains(&channel.0)
            });
        let times = entry.ended.is_estimate || entry.status == 202 && !self.has_timed_events;
        // Our own export says what the trace that it was made from lacked.
        let stated: TraceGaps =
            serde_json::from_str(entry.members.get("_indoubt").get("gaps").json()).unwrap_or_default();
        let mut gaps = TraceGaps { times: times || stated.times, ..stated };
        // Two requests that an export has masked alike may have differed.
        gaps.arguments |= body.contains(mask::EXPORTED);
        if is_agent {
            self.a2a_origins.insert(channel.0.clone());
        } else if method == "GET" {
            let kind = entry.response.get("content").get("mimeType").text();
            let is_stream = kind.contains("event-stream") || entry.members.has("_eventSourceMessages");
            return if is_stream {
                self.collect_streamed_answers(entry, channel)
            } else {
                self.read_websocket(entry, sink)
            };
        } else if let Some(asked) =
            headers.get("mcp-method").filter(|it| body.is_empty() && !it.starts_with("notifications/"))
        {
            let texts = entry
                .frames()
                .into_iter()
                .flat_map(|(_, shape, it)| if shape.is_some() { sse::data(&it) } else { vec![it] });
            let id = texts.filter_map(|it| Some(Node::parse(&it).get("id").raw()?.get().to_owned())).next_back();
            let (id, name) = (id.unwrap_or("0".into()), quote(headers.get("mcp-name").map_or("", String::as_str)));
            body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{{"name":{name}}}}}"#, quote(asked));
            gaps.arguments = true;
        } else if !body.contains(r#""jsonrpc""#) || Message::parse(&body).is_empty() {
            self.requests_without_body += usize::from(is_mcp && method == "POST");
            return;
        }

        let link = match is_agent {
            true => sink.link(&entry.peer(), "a2a", &channel.0),
            false => sink.link(&entry.peer(), "mcp", &entry.endpoint()),
        };
        let (exchange, http) =
            (self.next_exchange(), Some(Box::new(HttpRequest { method, url, headers, ..HttpRequest::default() })));
        let reported = (gaps != TraceGaps::default()).then_some(ReportedRequest { gaps, is_read: false });
        sink.record(
            entry.started,
            Event::Send(Frame { exchange: Some(exchange), http, reported, ..Frame::new(link, body.as_bytes()) }),
        );
        // An archive cannot show that a caller left before an answer that came all the same. Ours says so.
        let left = entry.members.get("_indoubt").get("left_ms").number().filter(|_| !is_agent);
        if let Some(after) = left.and_then(|millis| Duration::try_from_secs_f64(millis.min(1e9) / 1e3).ok()) {
            let fate = ReportedOutcome {
                link,
                exchange: Some(exchange),
                id: None,
                how: ReportedOutcomeKind::TimedOut,
                text: String::new(),
            };
            sink.record(entry.started.after(after).min(entry.ended), Event::Fate(fate));
        }
        self.is_own_export |= entry.members.has("_indoubt");
        let asked = Message::parse(&body).into_iter().filter(|it| it.method.is_some() && !is_agent);
        let ids = asked.filter_map(|it| it.id).map(|id| id.get().to_owned()).collect();
        let (times, is_accepted) = ((entry.started, entry.ended), entry.status == 202);
        self.read_response(entry, PendingRequest { channel, ids, link, exchange, times, is_accepted }, is_agent, sink);
    }

    fn read_response(&mut self, entry: &Entry<'_>, request: PendingRequest, is_agent: bool, sink: &mut Sink) {
        let PendingRequest { link, exchange, is_accepted, .. } = request;
        let (frames, status, mut at) = (entry.frames(), entry.status, entry.ended);
        if status > 0 {
            let mut headers = headers_of(&entry.response, true);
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
        let fault = entry.failure();
        if is_elsewhere && !request.ids.is_empty() {
            self.waiting.push(PendingRequest { times: (entry.started, at), ..request });
            if is_accepted {
                return;
            }
        }
        // Browsers call a stream aborted when its reader stops, also after the answer that they then do not keep.
        let is_uncaptured =
            frames.is_empty() && status == 200 && fault.as_ref().is_none_or(|(how, _)| *how == ExchangeEnding::Left);
        let text = "HTTP 200 came back, and the archive does not hold its body";
        let (how, reason) = match fault {
            _ if is_uncaptured && is_agent => (ExchangeEnding::Broken, Some(text.into())),
            Some((how, reason)) => (how, Some(reason)),
            None => (ExchangeEnding::Complete, None),
        };
        if is_uncaptured && !is_agent {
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

impl Reading for HarImporter {
    fn read_record(&mut self, piece: &RawRecord, _: &str, members: Fields<'_>, sink: &mut Sink) {
        self.entries += 1;
        self.now = self.now.next(members.get("startedDateTime").time());
        let took = members.get("time").number().and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
        let took = took.filter(|it| it.as_secs() < 1 << 24 && !self.now.is_estimate);
        let (started, ended) =
            (self.now, took.map_or(EventTime { is_estimate: true, ..self.now }, |it| self.now.after(it)));
        let (request, response) = (members.get("request").fields(), members.get("response").fields());
        let (url, status) = (request.text("url"), response.get("status").number().unwrap_or(0.0) as u16);
        if let Some(place) = url.strip_prefix("mcp://") {
            return sink.report(&report_from_mcpsnoop(place, &request, &response, (started, ended)));
        }
        let Ok(parsed) = Url::parse(url.split('#').next().unwrap_or_default()) else {
            if !request.has("url") {
                sink.warn_damaged(piece.line, "its entry has no request");
            }
            return;
        };
        // A server may repeat a credential in its answer.
        let mut secrets = Secrets::default();
        secrets.hide_url(&url);
        for header in request.get("headers").items().into_iter().map(Node::fields) {
            let (name, value) = (header.text("name").to_ascii_lowercase(), header.text("value"));
            if redact::is_secret_name(&name) && name != "idempotency-key" {
                secrets.add_header(&name, &value);
            }
        }
        self.read_request(&Entry { members, request, response, url: parsed, status, started, ended, secrets }, sink);
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        let (mut waiting, mut streams) = (std::mem::take(&mut self.waiting), HashMap::new());
        waiting.sort_by_key(|it| it.times.0);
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
            sink.warnings
                .push("a HAR export has no verifications and no operator's word; an OTLP export keeps them".into());
        }
        if self.requests_without_body > 0 {
            let requests = plural(self.requests_without_body, "MCP request");
            sink.warnings.push(format!("left out: {requests} with no body; save the archive with its content"));
        } else if sink.is_empty() {
            sink.warnings.push(format!("it holds {}, and none speaks MCP or A2A", plural(self.entries, "request")));
        }
        Ok(())
    }
}
