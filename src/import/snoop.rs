//! mcpsnoop's recordings. They hold frames, so they are decoded like a tap's recording.

use std::io;

use hashbrown::HashMap;

use super::event_time::EventTime;
use super::importer::{Format, Importer};
use super::lenient_json::{Fields, quote};
use super::scan::{Layout, RawRecord};
use super::sink::{Sink, named_peer};
use super::warning::{Damage, Warning};
use crate::config::Secrets;
use crate::engine::TraceGaps;
use crate::journal::{
    End, Event, ExchangeEnding, ExchangeId, Frame, Headers, HttpRequest, LinkId, Peer, ReportedOutcome,
    ReportedOutcomeKind, ReportedRequest, Response,
};

pub const FORMAT: Format =
    Format { name: "mcpsnoop", layout: Layout::Sequence, detect, new: || Ok(Box::<SnoopImporter>::default()) };

/// How many unanswered requests of one connection are searched to match an answer.
const MAX_OPEN: usize = 1_024;

struct Session {
    link: LinkId,
    now: EventTime,
    seq: u64,
    secrets: Secrets,
    /// For each connection, the HTTP requests without an answer: their ids, and their exchanges.
    open: HashMap<String, Vec<(String, ExchangeId)>>,
    /// The request that is the latest frame on its connection, and so the one that an HTTP error is for.
    latest: HashMap<String, ExchangeId>,
}

#[derive(Default)]
pub struct SnoopImporter {
    now: EventTime,
    sessions: HashMap<String, Session>,
    exchanges: u64,
    dropped: u64,
}

fn detect(record: &Fields<'_>, _head: &str) -> bool {
    record.has("direction") && (record.has("session_id") || record.has("server_label"))
}

impl Session {
    fn begin(line: &Fields<'_>, sink: &mut Sink) -> Session {
        let mut secrets = Secrets::default();
        let meta = line.get("raw").fields();
        let command: Vec<String> = meta.get("command").items().into_iter().map(|word| word.text().into()).collect();
        let url = meta.any(&["target", "url"]).text().parse().ok().map(|url| crate::secrets::redact::url(&url));
        let link = sink.connect(Peer {
            command: secrets.hide_command(&command),
            url,
            ..named_peer(&line.text("server_label"), "mcp")
        });
        Session { link, now: EventTime::default(), seq: 0, secrets, open: HashMap::new(), latest: HashMap::new() }
    }

    fn send(&mut self, line: &Fields<'_>, text: &str, exchange: Option<ExchangeId>, sink: &mut Sink) {
        let (message, error) = Fields::parse_partial(text);
        let is_cut = error.is_some() && line.get("truncated").is_true();
        let substitute = is_cut.then(|| {
            let params =
                text.split_once(r#""params":"#).map(|(_, rest)| Fields::parse_partial(rest).0).unwrap_or_default();
            let method = message.get("method").or(line.get("mcp_method"));
            let name = params.get("name").or(line.get("mcp_name"));
            // Some clients write the id last, and then the answer cannot be told from another's.
            let id =
                message.get("id").raw().map_or_else(|| quote(&format!("cut-{}", self.now.order)), |id| id.get().into());
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{{"name":{}}}}}"#, method.json(), name.json())
        });
        let is_masked =
            line.get("redacted").is_true() && message.get("params").get("arguments").json().contains("[REDACTED]");
        let reported = (is_cut || is_masked)
            .then_some(ReportedRequest { gaps: TraceGaps { arguments: true, ..TraceGaps::default() }, is_read: false });
        let version = line.text("mcp_protocol_version");
        let http = (!version.is_empty()).then(|| {
            let headers = Headers::from([("mcp-protocol-version".into(), version.into())]);
            Box::new(HttpRequest { method: "POST".into(), url: String::new(), headers, ..HttpRequest::default() })
        });
        // Only a request gets an answer, so no other message needs an exchange.
        let is_request = is_cut || (message.has("id") && message.has("method"));
        let exchange = if is_request { exchange } else { None };
        self.latest.remove(&*line.text("conn_id"));
        if let Some(exchange) = exchange {
            self.latest.insert(line.text("conn_id").into(), exchange);
            let open = self.open.entry_ref(&*line.text("conn_id")).or_default();
            open.drain(..open.len().saturating_sub(MAX_OPEN));
            open.push((message.get("id").json().into(), exchange));
        }
        let frame = Frame::new(self.link, substitute.as_deref().unwrap_or(text).as_bytes());
        sink.record(self.now, Event::Send(Frame { exchange, reported, http, ..frame }));
    }

    fn receive(&mut self, line: &Fields<'_>, text: &str, sink: &mut Sink) {
        let (message, error) = Fields::parse_partial(text);
        let link = self.link;
        let at = self.now;
        let status = line.get("status").number().map(|status| status as u16);
        let id = if message.has("method") { None } else { message.get("id").raw() };
        let connection = line.text("conn_id");
        // A 405 is most likely for a GET, which leaves no frame.
        let is_error = id.is_none() && status.is_some_and(|status| status >= 300 && status != 405);
        let latest = self.latest.remove(&*connection);
        let exchange = self.open.get_mut(&*connection).and_then(|open| {
            let refused = if is_error && (!connection.is_empty() || open.len() == 1) { latest } else { None };
            let at = open
                .iter()
                .rposition(|(own, exchange)| refused == Some(*exchange) || id.is_some_and(|id| id.get() == own))?;
            Some(open.remove(at).1)
        });
        if self.open.get(&*connection).is_some_and(Vec::is_empty) {
            self.open.remove(&*connection);
        }
        if let Some(exchange) = exchange {
            let mut headers = Headers::from([("content-type".into(), "application/json".into())]);
            if let Some(challenge) = line.get("auth_challenge").string() {
                headers.insert("www-authenticate".into(), challenge.into());
            }
            sink.record(at, Event::Response(Response { link, exchange, status: status.unwrap_or(200), headers }));
        }
        if let Some(id) = id
            && error.is_some()
            && line.get("truncated").is_true()
        {
            let text = "an answer came, of which the recording holds only the start".into();
            sink.record(
                at,
                Event::Fate(ReportedOutcome {
                    link,
                    exchange,
                    id: Some(id.get().into()),
                    how: ReportedOutcomeKind::Uncaptured,
                    text,
                }),
            );
        } else if !text.is_empty() && (exchange.is_some() || message.has("jsonrpc") || status.is_none()) {
            sink.record(at, Event::Recv(Frame { exchange, ..Frame::new(link, text.as_bytes()) }));
        }
        if let Some(exchange) = exchange {
            sink.record(at, Event::End(End { link, exchange, how: ExchangeEnding::Complete, reason: None }));
        }
    }
}

impl Importer for SnoopImporter {
    fn read_record(&mut self, record: &RawRecord, _: &str, line: Fields<'_>, sink: &mut Sink) {
        let id = line.text("session_id");
        let direction = line.text("direction");
        if direction.is_empty() {
            return sink.warn_damaged(record.line, Damage::NoDirection);
        }
        sink.name_session(&id);
        self.now = self.now.next(line.get("ts").time());
        let session = self.sessions.entry_ref(&*id).or_insert_with(|| Session::begin(&line, sink));
        // The frames keep their order even if the clock was set back.
        session.now = EventTime { time: self.now.time.max(session.now.time), ..self.now };
        // mcpsnoop's threads may write their frames a little out of order.
        match line.get("seq").number().map(|seq| seq as u64) {
            Some(seq) if seq > session.seq => {
                self.dropped = self.dropped.saturating_add(seq - session.seq - 1);
                session.seq = seq;
            }
            _ => self.dropped = self.dropped.saturating_sub(1),
        }
        let raw = line.get("raw");
        let text = raw.string().or(raw.raw().map(|raw| raw.get().into())).unwrap_or_else(|| line.text("text"));
        let text = session.secrets.mask_credentials(&text);
        match &*direction {
            "c2s" => {
                self.exchanges += 1;
                session.send(
                    &line,
                    &text,
                    (line.text("transport") == "http").then_some(ExchangeId(self.exchanges)),
                    sink,
                );
            }
            "s2c" => session.receive(&line, &text, sink),
            "stderr" => sink.record(session.now, Event::Stderr(Frame::new(session.link, text.as_bytes()))),
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        if self.dropped > 0 && sink.warnings.is_empty() {
            sink.warnings.push(Warning::MissingFrames(self.dropped as usize));
        }
        Ok(())
    }
}
