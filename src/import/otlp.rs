//! OTLP JSON. Spans come in any order and one call can have several, so they are read in two passes.

use std::hash::{BuildHasher, Hash};
use std::io;

use hashbrown::{DefaultHashBuilder, HashMap};

use super::Reading;
use super::lenient_json::Fields;
use super::otlp_span::{Attributes, Role, Span};
use super::scan::{Layout, RawRecord};
use super::sink::{EventTime, Sink};
use super::spool::Spool;
use super::synthesize::{Arguments, ObservedCall, Outcome};
use crate::engine::Time;
use crate::journal::{LineSpan, ReportedOutcomeKind};
use crate::util::text::plural;

pub const LAYOUT: Layout =
    Layout::Nested { roots: &["resourceSpans", "resource_spans", "batches"], names: &["spans", "resource"] };
/// How many spans up, through such as HTTP's, a span of the same call is looked for.
const MAX_HOPS: usize = 16;

/// What has to be known of a call's span in order to find the others.
struct CallSpan {
    place: LineSpan,
    started: Time,
    role: Role,
    /// These two are numbers in `Otlp::words`.
    method: u32,
    name: u32,
    group: u32,
    parent: u64,
    /// Its session and JSON-RPC id, which tie a server's span to a client's if no context was passed on.
    request: Option<u64>,
    outer: Option<u32>,
    inner_count: u32,
}

pub struct OtlpImporter {
    spool: Spool,
    call_spans: Vec<CallSpan>,
    /// Every span's parent, and its mark if it has one.
    spans: HashMap<u64, (u64, Option<u32>)>,
    /// Each group's service, and the label that mcpsnoop gave its server.
    resources: HashMap<u32, (u32, u32)>,
    strings: Vec<String>,
    string_ids: HashMap<String, u32>,
    hasher: DefaultHashBuilder,
    has_own_spans: bool,
}

impl OtlpImporter {
    pub fn new() -> io::Result<OtlpImporter> {
        let (marks, spans, resources, numbers, hasher) = Default::default();
        let mut otlp = OtlpImporter {
            spool: Spool::new()?,
            call_spans: marks,
            spans,
            resources,
            strings: Vec::new(),
            string_ids: numbers,
            hasher,
            has_own_spans: false,
        };
        otlp.intern("");
        Ok(otlp)
    }

    fn intern(&mut self, word: &str) -> u32 {
        *self.string_ids.entry_ref(word).or_insert_with(|| {
            self.strings.push(word.to_owned());
            self.strings.len() as u32 - 1
        })
    }

    fn hash(&self, what: impl Hash) -> u64 {
        self.hasher.hash_one(what)
    }

    fn resource(&self, mark: &CallSpan) -> (u32, u32) {
        self.resources.get(&mark.group).copied().unwrap_or_default()
    }

    /// The span of the same call that a span is directly within.
    fn find_outer(&self, mark: &CallSpan) -> Option<u32> {
        let above = std::iter::successors(self.spans.get(&mark.parent), |(parent, _)| self.spans.get(parent));
        let number = above.take(MAX_HOPS).find_map(|(_, mark)| *mark)?;
        let outer = &self.call_spans[number as usize];
        let (name, outers) = (&self.strings[mark.name as usize], &self.strings[outer.name as usize]);
        // An agent often puts the server's name before the tool's.
        let is_prefixed = outers.strip_suffix(name).is_some_and(|start| start.ends_with(['_', '-', '.', '/', ':']));
        let is_same =
            name == outers || (outer.role < mark.role && (is_prefixed || name.is_empty() || outers.is_empty()));
        // A tool may call itself, and then the model gave each call its own id.
        let is_other = outer.role == mark.role && outer.request.zip(mark.request).is_some_and(|(a, b)| a != b);
        (is_same && !is_other && outer.method == mark.method).then_some(number)
    }

    fn link_spans(&mut self) {
        let clients = (0..).zip(&self.call_spans).filter(|(_, mark)| mark.role == Role::Client);
        let clients: HashMap<u64, u32> = clients.filter_map(|(number, mark)| Some((mark.request?, number))).collect();
        for number in 0..self.call_spans.len() {
            let mark = &self.call_spans[number];
            let by_request = || clients.get(&mark.request.filter(|_| mark.role == Role::Server)?).copied();
            let outer = self.find_outer(mark).or_else(by_request);
            // Parents from outside may go round in a circle.
            let is_circle = self.chain(outer).any(|it| it as usize == number);
            if let Some(outer) = outer.filter(|_| !is_circle) {
                self.call_spans[number].outer = Some(outer);
                self.call_spans[outer as usize].inner_count += 1;
            }
        }
    }

    /// A span and those of its call around it, the innermost first.
    fn chain(&self, from: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(from, |it| self.call_spans[*it as usize].outer).take(MAX_HOPS)
    }

    /// One attempt, from its spans, the innermost first.
    fn report(
        &self,
        chain: &[(&CallSpan, Span<'_>)],
        servers: &HashMap<(u32, u32), Option<u32>>,
    ) -> Option<ObservedCall> {
        let at = chain.iter().position(|(mark, _)| mark.role == Role::Client).unwrap_or(chain.len().checked_sub(1)?);
        let (mark, caller) = &chain[at];
        let spans = || chain.iter().map(|(_, span)| span);
        let (service, label) = self.resource(mark);
        let word = |number: u32| Some(self.strings[number as usize].clone()).filter(|word| !word.is_empty());

        let name = chain.iter().find_map(|(mark, _)| word(mark.name)).unwrap_or_default();
        let mut report = ObservedCall::of_tool(&word(service).unwrap_or_else(|| "agent".into()), &name);
        let named = chain.last().and_then(|(mark, _)| word(mark.name)).map(|name| ObservedCall::of_tool("", &name));
        let named = named.filter(|it| !it.is_built_in).map(|it| it.peer);
        let told = spans().find_map(|it| it.attributes.first(&["mcp.server.name", "mcp.server", "peer.service"]));
        let served = servers.get(&(service, mark.name)).copied().flatten().and_then(word);
        let address = caller.attributes.first(&["server.address"]).filter(|_| mark.role == Role::Client).map(|host| {
            let (host, port) = (crate::secrets::redact::word(&host), caller.attributes.first(&["server.port"]));
            port.filter(|port| port != "443" && port != "80").map_or(host.clone(), |port| format!("{host}:{port}"))
        });
        report.was_sent = chain.iter().any(|(mark, _)| mark.role != Role::Tool);
        report.is_built_in &= !report.was_sent && told.is_none();
        report.peer = word(label).or(told.map(String::from)).or(named).or(address).or(served).unwrap_or(report.peer);
        report.method = word(mark.method).unwrap_or_default();
        report.arguments = spans().map(Span::arguments).find(|it| it.json().is_some()).unwrap_or(Arguments::Unknown);
        report.started = caller.started();

        // A span around several attempts tells only how the last of them went.
        let own = at + 1 + chain[at + 1..].iter().take_while(|(mark, _)| mark.inner_count == 1).count();
        let outcomes: Vec<(EventTime, Outcome)> =
            chain[..own].iter().map(|(mark, span)| (span.ended(), span.outcome(mark.role))).collect();
        let cancelled = caller.attributes.get("mcpsnoop.call.cancelled_at").time().map(|time| {
            (
                EventTime::at(time),
                Outcome::Reported(
                    ReportedOutcomeKind::Quit,
                    caller.attributes.text("mcpsnoop.call.cancel_reason").into(),
                ),
            )
        });
        let left = outcomes[at..].iter().filter(|(_, it)| it.is_no_response()).min_by_key(|(at, _)| *at).cloned();
        let is_failure =
            |it: &&(EventTime, Outcome)| matches!(it.1, Outcome::Reported(ReportedOutcomeKind::Failure, _));
        let heard =
            outcomes[..=at].iter().find(is_failure).or(outcomes[..=at].iter().rfind(|it| !it.1.is_no_response()));
        let shown = outcomes.iter().map(|(_, it)| it).find(|it| matches!(it, Outcome::Result(_)));
        report.outcomes.extend(cancelled.or(left));
        report.outcomes.extend(heard.map(|(_, outcome)| {
            let outcome = shown
                .filter(|_| matches!(outcome, Outcome::Reported(ReportedOutcomeKind::Success, _)))
                .unwrap_or(outcome);
            // The server's clock is not the caller's, so its end counts only if the caller had gone.
            (if outcomes[at].1.is_no_response() { outcomes[0].0 } else { outcomes[at].0 }, outcome.clone())
        }));
        Some(report)
    }
}

impl Reading for OtlpImporter {
    fn read_record(&mut self, piece: &RawRecord, json: &str, members: Fields<'_>, sink: &mut Sink) {
        if piece.name == "resource" {
            let attributes = Attributes::of(&members);
            sink.name_session(&attributes.text("mcpsnoop.session.id"));
            let [service, label] =
                ["service.name", "mcpsnoop.session.label"].map(|it| self.intern(&attributes.text(it)));
            self.resources.insert(piece.group, (service, label));
            return;
        }
        if super::own_otlp::read_span(json, &members, sink) {
            self.has_own_spans = true;
            return;
        }
        let span = Span::new(members);
        let (trace, id) = (span.trace(), span.id());
        let parent = self.hash((&trace, span.parent()));
        // An exporter that retries sends a span twice.
        let key =
            if id.is_empty() { self.hash(self.spans.len()) } else { self.hash((&trace, &id, span.started().time.0)) };
        let first = if id.is_empty() { key } else { self.hash((&trace, &id)) };
        let earlier = self.spans.get(&first).map(|(_, mark)| mark.map(|it| self.call_spans[it as usize].started));
        let key = if earlier.is_some_and(|it| it != Some(span.started().time)) { key } else { first };
        if self.spans.contains_key(&key) {
            return;
        }
        let role = span.role();
        self.spans.insert(key, (parent, role.map(|_| self.call_spans.len() as u32)));
        let Some(role) = role else { return };
        let method = span.method().filter(|it| it != crate::protocol::mcp::CALL_TOOL).unwrap_or_default();
        let (method, name) = (self.intern(&method), self.intern(&span.name()));
        let session = span.attributes.first(&["mcp.session.id"]).unwrap_or(trace);
        let request = span.attributes.first(&["jsonrpc.request.id", "mcp.request.id", "gen_ai.tool.call.id"]);
        let request = request.map(|id| self.hash((session, id, method, name)));
        let place = self.spool.put(json.as_bytes()).map_err(|error| sink.fail(error));
        let (place, started) = (place.unwrap_or(LineSpan { offset: 0, len: 0 }), span.started().time);
        let group = piece.group;
        self.call_spans.push(CallSpan {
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

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        if self.call_spans.is_empty() && !self.has_own_spans {
            sink.warnings.push(format!("it holds {}, and none is a tool call", plural(self.spans.len(), "span")));
        }
        self.link_spans();
        // An attempt that never reached its server has to name the same peer as one that did.
        let mut servers: HashMap<(u32, u32), Option<u32>> = HashMap::new();
        for mark in self.call_spans.iter().filter(|mark| mark.role == Role::Server) {
            let Some(outer) = mark.outer.map(|it| &self.call_spans[it as usize]) else { continue };
            let server = Some(self.resource(mark).0);
            let known = servers.entry((self.resource(outer).0, outer.name)).or_insert(server);
            *known = known.filter(|_| *known == server);
        }
        let mut innermost: Vec<u32> =
            (0..).zip(&self.call_spans).filter(|(_, it)| it.inner_count == 0).map(|(at, _)| at).collect();
        innermost.sort_by_key(|it| self.call_spans[*it as usize].started);
        for number in innermost {
            let chain: Vec<u32> = self.chain(Some(number)).collect();
            let mut texts = Vec::new();
            for number in &chain {
                texts.push(
                    String::from_utf8_lossy(self.spool.get(self.call_spans[*number as usize].place)?).into_owned(),
                );
            }
            let spans = texts.iter().map(|text| Span::new(Fields::parse_partial(text).0));
            let chain: Vec<_> = chain.iter().map(|it| &self.call_spans[*it as usize]).zip(spans).collect();
            self.report(&chain, &servers).into_iter().for_each(|report| sink.report(&report));
        }
        Ok(())
    }
}
