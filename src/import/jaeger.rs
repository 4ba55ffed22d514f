//! Jaeger's JSON, from its download button or its query API. The OTLP importer finds the calls in its spans.

use std::io;

use hashbrown::HashMap;

use super::importer::{Format, Importer};
use super::lenient_json::{Fields, Node};
use super::otlp::OtlpImporter;
use super::otlp_converted::{ConvertedAttributes, ConvertedSpan};
use super::scan::{Layout, RawRecord};
use super::sink::Sink;
use crate::engine::Time;

/// Traces in a list under `data`.
pub const DOWNLOAD: Format = Format {
    name: "jaeger",
    layout: Layout::Nested { roots: &[], names: &["data"] },
    detect: |record, head| {
        record.has("data") && is_like(record.get("data"), head, |data| data.items().into_iter().any(is_trace))
    },
    new: || Ok(Box::new(JaegerImporter { otlp: OtlpImporter::new()?, groups: HashMap::new() })),
};

/// Traces with nothing around them.
pub const TRACES: Format = Format {
    layout: Layout::Sequence,
    detect: |record, head| record.has("spans") && is_like(record.get("spans"), head, starts_with_span),
    ..DOWNLOAD
};

struct JaegerImporter {
    otlp: OtlpImporter,
    /// The number of each service's group of spans.
    groups: HashMap<String, u32>,
}

/// Tests a list, or else the file's head if the list is too long to end within it.
fn is_like(list: Node<'_>, head: &str, test: fn(Node<'_>) -> bool) -> bool {
    if list.is_some() { test(list) } else { head.contains(r#""spanID""#) && head.contains(r#""operationName""#) }
}

fn is_trace(trace: Node<'_>) -> bool {
    starts_with_span(trace.get("spans"))
}

fn starts_with_span(spans: Node<'_>) -> bool {
    spans.items().first().map(|span| span.fields()).is_some_and(|span| span.has("spanID") && span.has("operationName"))
}

impl Importer for JaegerImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, trace: Fields<'_>, sink: &mut Sink) {
        let processes = trace.get("processes").fields();
        for span in trace.get("spans").items().into_iter().map(Node::fields) {
            let service = processes.get(&span.text("processID")).or(span.get("process")).get("serviceName").text();
            let next = self.groups.len() as u32;
            let group = *self.groups.entry_ref(&*service).or_insert(next);
            self.otlp.name_service(group, &service);
            self.otlp.read_converted(&convert(&span).to_json(), group, sink);
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        self.otlp.finish(sink)
    }
}

fn convert(span: &Fields<'_>) -> ConvertedSpan {
    let tags = pairs(span.get("tags"));
    let references: Vec<Fields<'_>> = span.get("references").items().into_iter().map(Node::fields).collect();
    // Jaeger stores a span's links as references too, with the type `FOLLOWS_FROM`.
    let parent = references.iter().find(|reference| reference.text("refType") == "CHILD_OF");
    let started = span.get("startTime").time();
    let micros = span.get("duration").number().filter(|micros| *micros >= 0.0);
    let ended = started.zip(micros).map(|(started, micros)| Time(started.0.saturating_add(micros as i64)));
    let logs = span.get("logs").items().into_iter().map(|log| pairs(log.get("fields")));
    let exception = logs.rev().find(|log| log.text("event") == "exception" || log.has("exception.type"));
    ConvertedSpan {
        trace: span.text("traceID").into(),
        id: span.text("spanID").into(),
        parent: parent.map_or_else(|| span.text("parentSpanID"), |parent| parent.text("spanID")).into(),
        name: span.text("operationName").into(),
        is_server: tags.text("span.kind") == "server",
        started,
        ended,
        status: if tags.get("error").is_true() { "ERROR".into() } else { tags.text("otel.status_code").into() },
        status_message: tags.text("otel.status_description").into(),
        attributes: attributes(&tags),
        exception: exception.as_ref().map(attributes),
    }
}

/// Reads a list of objects with a `key` and a `value`.
fn pairs(list: Node<'_>) -> Fields<'_> {
    list.items().into_iter().map(Node::fields).map(|pair| (pair.text("key"), pair.get("value"))).collect()
}

fn attributes(pairs: &Fields<'_>) -> ConvertedAttributes {
    let mut attributes = ConvertedAttributes::default();
    for (name, value) in pairs.iter() {
        attributes.add_json(name, value.json());
    }
    attributes
}
