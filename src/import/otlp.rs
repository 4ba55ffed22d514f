//! OTLP JSON. Spans come in any order and one call can have several, so they are read in two passes.

use std::hash::{BuildHasher, Hash};
use std::io;

use hashbrown::{DefaultHashBuilder, HashMap};

use super::event_time::EventTime;
use super::importer::{Format, Importer};
use super::lenient_json::Fields;
use super::observed::{Arguments, ObservedCall, Outcome};
use super::otlp_claude;
use super::otlp_span::{Attributes, Role, Span};
use super::scan::{Layout, RawRecord};
use super::sink::Sink;
use super::spool::Spool;
use super::warning::Warning;
use crate::engine::Time;
use crate::journal::{LineSpan, ReportedOutcomeKind};

pub const FORMAT: Format = Format {
    name: "otlp",
    layout: Layout::Nested { roots: &["resourceSpans", "resource_spans", "batches"], names: &["spans", "resource"] },
    detect,
    new: || Ok(Box::new(OtlpImporter::new()?)),
};

/// How many ancestors are searched for a span of the same call. Other spans, such as HTTP's, may lie between.
const MAX_HOPS: usize = 16;

const SERVER_NAME: [&str; 4] = ["mcp.server.name", "mcp.server", otlp_claude::SERVER_NAME, "peer.service"];
const CALL_ID: [&str; 2] = ["gen_ai.tool.call.id", "tool_use_id"];

/// The summary of a call's span that is needed to find the call's other spans.
struct CallSpan {
    /// The span's key in `OtlpImporter::spans`.
    key: u64,
    place: LineSpan,
    started: Time,
    role: Role,
    /// `method` and `name` are indices into `OtlpImporter::strings`.
    method: u32,
    name: u32,
    group: u32,
    parent: u64,
    /// A hash of the session and the JSON-RPC id, which tie a server's span to a client's if no context was passed on.
    request: Option<u64>,
    outer: Option<u32>,
    inner_count: u32,
}

/// Where a span is, in its trace and in the spool.
struct SpanPlace {
    key: u64,
    parent: u64,
    place: LineSpan,
    group: u32,
}

pub struct OtlpImporter {
    spool: Spool,
    call_spans: Vec<CallSpan>,
    /// Every span's parent, and its index in `call_spans` if it is a call's.
    spans: HashMap<u64, (u64, Option<u32>)>,
    /// The steps of each of Claude Code's tools, by the key of the tool's span.
    steps: HashMap<u64, Vec<LineSpan>>,
    /// Each group's service, and the label that mcpsnoop gave its server.
    resources: HashMap<u32, (u32, u32)>,
    strings: Vec<String>,
    string_ids: HashMap<String, u32>,
    hasher: DefaultHashBuilder,
    has_own_spans: bool,
}

fn detect(record: &Fields<'_>, head: &str) -> bool {
    record.has("resourceSpans") || record.has("resource_spans") || (record.has("batches") && head.contains("Spans\""))
}

/// Whether a file is OTLP that a tracing backend has wrapped in an object of its own.
pub fn is_wrapped(head: &str) -> bool {
    head.trim_start().starts_with(['{', '[']) && head.contains(r#""resourceSpans""#)
}

impl OtlpImporter {
    pub fn new() -> io::Result<OtlpImporter> {
        let mut otlp = OtlpImporter {
            spool: Spool::new()?,
            call_spans: Vec::new(),
            spans: HashMap::new(),
            steps: HashMap::new(),
            resources: HashMap::new(),
            strings: Vec::new(),
            string_ids: HashMap::new(),
            hasher: DefaultHashBuilder::default(),
            has_own_spans: false,
        };
        otlp.intern("");
        Ok(otlp)
    }

    /// Gives the name of the service that wrote a group of converted spans.
    pub fn name_service(&mut self, group: u32, service: &str) {
        let service = self.intern(service);
        self.resources.insert(group, (service, 0));
    }

    /// Reads the JSON of a [`ConvertedSpan`](super::otlp_converted::ConvertedSpan).
    pub fn read_converted(&mut self, json: &str, group: u32, sink: &mut Sink) {
        self.read_span(&Span::new(Fields::parse_partial(json).0), json, group, sink);
    }

    fn intern(&mut self, text: &str) -> u32 {
        *self.string_ids.entry_ref(text).or_insert_with(|| {
            self.strings.push(text.to_owned());
            self.strings.len() as u32 - 1
        })
    }

    fn hash(&self, what: impl Hash) -> u64 {
        self.hasher.hash_one(what)
    }

    fn resource(&self, call_span: &CallSpan) -> (u32, u32) {
        self.resources.get(&call_span.group).copied().unwrap_or_default()
    }

    fn read_span(&mut self, span: &Span<'_>, json: &str, group: u32, sink: &mut Sink) {
        let trace = span.trace();
        let id = span.id();
        let parent = self.hash((&trace, span.parent()));
        // An exporter that retries sends a span twice.
        let key =
            if id.is_empty() { self.hash(self.spans.len()) } else { self.hash((&trace, &id, span.started().time.0)) };
        let first = if id.is_empty() { key } else { self.hash((&trace, &id)) };
        let earlier =
            self.spans.get(&first).map(|(_, call_span)| call_span.map(|index| self.call_spans[index as usize].started));
        let key = if earlier.is_some_and(|started| started != Some(span.started().time)) { key } else { first };
        if self.spans.contains_key(&key) {
            return;
        }
        self.spans.insert(key, (parent, None));
        let Some(role) = span.role() else { return };
        let place = match self.spool.put(json.as_bytes()) {
            Ok(place) => place,
            Err(error) => return sink.fail(error),
        };
        if otlp_claude::is_step(span) {
            self.steps.entry(parent).or_default().push(place);
        } else {
            self.add_call_span(span, SpanPlace { key, parent, place, group }, role);
        }
    }

    fn add_call_span(&mut self, span: &Span<'_>, SpanPlace { key, parent, place, group }: SpanPlace, role: Role) {
        self.spans.insert(key, (parent, Some(self.call_spans.len() as u32)));
        let method = span.method().filter(|method| method != crate::protocol::mcp::CALL_TOOL).unwrap_or_default();
        let method = self.intern(&method);
        let name = self.intern(&span.name());
        let session = span.attributes.first(&["mcp.session.id"]).unwrap_or_else(|| span.trace());
        let request = span.attributes.first(&["jsonrpc.request.id", "mcp.request.id"]);
        let request = request.or_else(|| span.attributes.first(&CALL_ID));
        let request = request.map(|id| self.hash((session, id, method, name)));
        let started = span.started().time;
        self.call_spans.push(CallSpan {
            key,
            place,
            started,
            role,
            method,
            name,
            group,
            parent,
            request,
            outer: None,
            inner_count: 0,
        });
    }

    /// Lets a step stand for its tool where the tool's span is missing. A span is exported only when it ends, so that is
    /// what a killed agent leaves of its last call.
    fn add_unfinished_tools(&mut self) -> io::Result<()> {
        let unfinished = self.steps.iter().filter(|(tool, _)| !self.spans.contains_key(*tool));
        let mut unfinished: Vec<_> = unfinished.filter_map(|(tool, steps)| Some((*tool, *steps.first()?))).collect();
        unfinished.sort_by_key(|(_, place)| place.offset);
        for (key, place) in unfinished {
            let text = self.text_at(place)?;
            let step = Span::new(Fields::parse_partial(&text).0);
            self.add_call_span(&step, SpanPlace { key, parent: 0, place, group: 0 }, Role::Tool);
        }
        Ok(())
    }

    fn text_at(&mut self, place: LineSpan) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.spool.get(place)?).into_owned())
    }

    /// Finds the nearest enclosing span, if that belongs to the same call.
    fn find_outer(&self, call_span: &CallSpan) -> Option<u32> {
        let above = std::iter::successors(self.spans.get(&call_span.parent), |(parent, _)| self.spans.get(parent));
        let index = above.take(MAX_HOPS).find_map(|(_, call_span)| *call_span)?;
        let outer = &self.call_spans[index as usize];
        let name = &self.strings[call_span.name as usize];
        let outer_name = &self.strings[outer.name as usize];
        // A client often puts the server's name before the tool's.
        let is_prefixed = outer_name.strip_suffix(name).is_some_and(|start| start.ends_with(['_', '-', '.', '/', ':']));
        let is_same = name == outer_name
            || (outer.role < call_span.role && (is_prefixed || name.is_empty() || outer_name.is_empty()));
        // A tool may call itself, and then the model gave each call its own id.
        let is_other =
            outer.role == call_span.role && outer.request.zip(call_span.request).is_some_and(|(a, b)| a != b);
        (is_same && !is_other && outer.method == call_span.method).then_some(index)
    }

    fn link_spans(&mut self) {
        let clients = (0..).zip(&self.call_spans).filter(|(_, call_span)| call_span.role == Role::Client);
        let clients: HashMap<u64, u32> =
            clients.filter_map(|(index, call_span)| Some((call_span.request?, index))).collect();
        for index in 0..self.call_spans.len() {
            let call_span = &self.call_spans[index];
            let mut outer = self.find_outer(call_span);
            if outer.is_none() && call_span.role == Role::Server {
                outer = call_span.request.and_then(|request| clients.get(&request).copied());
            }
            // Parent ids come from outside, and may form a cycle.
            let is_cycle = self.chain(outer).any(|ancestor| ancestor as usize == index);
            if !is_cycle && let Some(outer) = outer {
                self.call_spans[index].outer = Some(outer);
                self.call_spans[outer as usize].inner_count += 1;
            }
        }
    }

    /// A span and the enclosing spans of its call, the innermost first.
    fn chain(&self, from: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(from, |ancestor| self.call_spans[*ancestor as usize].outer).take(MAX_HOPS)
    }

    /// Builds one attempt from its spans, which are given innermost first.
    fn report(
        &self,
        chain: &[(&CallSpan, Span<'_>)],
        servers: &HashMap<(u32, u32), Option<u32>>,
    ) -> Option<ObservedCall> {
        let at = chain
            .iter()
            .position(|(call_span, _)| call_span.role == Role::Client)
            .unwrap_or(chain.len().checked_sub(1)?);
        let (call_span, caller) = &chain[at];
        let spans = || chain.iter().map(|(_, span)| span);
        let (service, label) = self.resource(call_span);
        let string = |index: u32| Some(self.strings[index as usize].clone()).filter(|string| !string.is_empty());

        let name = chain.iter().find_map(|(call_span, _)| string(call_span.name)).unwrap_or_default();
        let claude_tool = spans().find(|span| span.is_claude_tool());
        let client = claude_tool.map(|_| otlp_claude::PEER.into()).or(string(service));
        let mut report = ObservedCall::of_tool(client.as_deref().unwrap_or("agent"), &name);
        let named =
            chain.last().and_then(|(call_span, _)| string(call_span.name)).map(|name| ObservedCall::of_tool("", &name));
        let named = named.filter(|call| !call.is_built_in).map(|call| call.peer);
        let declared = spans().find_map(|span| span.attributes.first(&SERVER_NAME));
        let served = servers.get(&(service, call_span.name)).copied().flatten().and_then(string);
        let host = if call_span.role == Role::Client { caller.attributes.first(&["server.address"]) } else { None };
        let address = host.map(|host| {
            let host = crate::secrets::redact::word(&host);
            let port = caller.attributes.first(&["server.port"]);
            port.filter(|port| port != "443" && port != "80").map_or(host.clone(), |port| format!("{host}:{port}"))
        });
        report.was_sent = chain.iter().any(|(call_span, _)| call_span.role != Role::Tool);
        report.is_built_in &= !report.was_sent && declared.is_none();
        report.was_sent |= claude_tool.is_some_and(otlp_claude::was_executed);
        report.peer =
            string(label).or(declared.map(String::from)).or(named).or(address).or(served).unwrap_or(report.peer);
        report.method = string(call_span.method).unwrap_or_default();
        report.arguments =
            spans().map(Span::arguments).find(|arguments| arguments.json().is_some()).unwrap_or(Arguments::Unknown);
        report.started = caller.started();
        let source_id = spans().find_map(|span| span.attributes.first(&CALL_ID));
        report.source_id = source_id.unwrap_or_default().into();

        // A span around several attempts tells only how the last of them went.
        let own = at + 1 + chain[at + 1..].iter().take_while(|(call_span, _)| call_span.inner_count == 1).count();
        let outcomes: Vec<(EventTime, Outcome)> =
            chain[..own].iter().map(|(call_span, span)| (span.ended(), span.outcome(call_span.role))).collect();
        let cancelled =
            caller.attributes.get("mcpsnoop.call.cancelled_at").time().map(|time| {
                (EventTime::at(time), Outcome::quit(caller.attributes.text("mcpsnoop.call.cancel_reason")))
            });
        let left =
            outcomes[at..].iter().filter(|(_, outcome)| outcome.is_no_response()).min_by_key(|(at, _)| *at).cloned();
        let is_failure = |(_, outcome): &&(EventTime, Outcome)| {
            matches!(outcome, Outcome::Reported(ReportedOutcomeKind::Failure | ReportedOutcomeKind::Unclear, _))
        };
        let answer = outcomes[..=at]
            .iter()
            .find(is_failure)
            .or(outcomes[..=at].iter().rfind(|(_, outcome)| !outcome.is_no_response()));
        let result = outcomes.iter().map(|(_, outcome)| outcome).find(|outcome| matches!(outcome, Outcome::Result(_)));
        report.outcomes.extend(cancelled.or(left));
        if let Some((_, outcome)) = answer {
            let outcome = match (outcome, result) {
                (Outcome::Reported(ReportedOutcomeKind::Success, _), Some(result)) => result,
                _ => outcome,
            };
            // The server's clock is not the caller's, so its end counts only if the caller had gone.
            let ended = if outcomes[at].1.is_no_response() { outcomes[0].0 } else { outcomes[at].0 };
            report.outcomes.push((ended, outcome.clone()));
        }
        Some(report)
    }
}

impl Importer for OtlpImporter {
    fn read_record(&mut self, record: &RawRecord, json: &str, fields: Fields<'_>, sink: &mut Sink) {
        if record.name == "resource" {
            let attributes = Attributes::of(&fields);
            sink.name_session(&attributes.text("mcpsnoop.session.id"));
            let [service, label] =
                ["service.name", "mcpsnoop.session.label"].map(|name| self.intern(&attributes.text(name)));
            self.resources.insert(record.group, (service, label));
            return;
        }
        if super::own_otlp::read_span(json, &fields, sink) {
            self.has_own_spans = true;
            return;
        }
        self.read_span(&Span::new(fields), json, record.group, sink);
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        self.add_unfinished_tools()?;
        if self.call_spans.is_empty() && !self.has_own_spans {
            sink.warnings.push(Warning::NoToolSpans { spans: self.spans.len() });
        }
        self.link_spans();
        // An attempt that never reached its server has to name the same peer as one that did.
        let mut servers: HashMap<(u32, u32), Option<u32>> = HashMap::new();
        for call_span in self.call_spans.iter().filter(|call_span| call_span.role == Role::Server) {
            let Some(outer) = call_span.outer.map(|index| &self.call_spans[index as usize]) else { continue };
            let server = Some(self.resource(call_span).0);
            let known = servers.entry((self.resource(outer).0, outer.name)).or_insert(server);
            if *known != server {
                *known = None;
            }
        }
        let mut innermost: Vec<u32> =
            (0..).zip(&self.call_spans).filter(|(_, call_span)| call_span.inner_count == 0).map(|(at, _)| at).collect();
        innermost.sort_by_key(|index| self.call_spans[*index as usize].started);
        for index in innermost {
            let chain: Vec<u32> = self.chain(Some(index)).collect();
            let mut texts = Vec::new();
            for index in &chain {
                let CallSpan { key, place, .. } = self.call_spans[*index as usize];
                let steps = self.steps.get(&key).cloned().unwrap_or_default();
                let steps: io::Result<Vec<String>> = steps.into_iter().map(|step| self.text_at(step)).collect();
                texts.push((self.text_at(place)?, steps?));
            }
            let spans = texts.iter().map(|(text, steps)| {
                let mut span = Span::new(Fields::parse_partial(text).0);
                span.steps = steps.iter().map(|step| Span::new(Fields::parse_partial(step).0)).collect();
                span
            });
            let chain: Vec<_> = chain.iter().map(|index| &self.call_spans[*index as usize]).zip(spans).collect();
            if let Some(report) = self.report(&chain, &servers) {
                sink.report(&report);
            }
        }
        Ok(())
    }
}
