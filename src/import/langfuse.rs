//! Langfuse's observations, from a trace's download, its API or an export. The OTLP importer finds the calls in them.

use std::borrow::Cow;
use std::io;

use hashbrown::HashMap;

use super::importer::{Format, Importer};
use super::lenient_json::{Fields, Node};
use super::otlp::OtlpImporter;
use super::otlp_converted::{ConvertedAttributes, ConvertedSpan};
use super::scan::{Layout, RawRecord};
use super::sink::Sink;
use super::spool::Spool;
use crate::journal::LineSpan;

/// Observations in a list under one of [`LISTS`].
pub const DOWNLOAD: Format = Format {
    name: "langfuse",
    layout: Layout::Nested { roots: &[], names: &LISTS },
    detect: has_observations,
    new: || Ok(Box::new(LangfuseImporter::new()?)),
};

/// Observations with nothing around them.
pub const OBSERVATIONS: Format =
    Format { layout: Layout::Sequence, detect: |record, _| is_observation(record), ..DOWNLOAD };

const LISTS: [&str; 2] = ["observations", "data"];
const TYPES: [&str; 10] =
    ["SPAN", "GENERATION", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"];
/// How many times a value is decoded. A download writes JSON as a string, even if that JSON is a string of JSON.
const MAX_ENCODINGS: usize = 3;

/// An observation that has been converted and put aside.
struct SpooledSpan {
    place: LineSpan,
    group: u32,
}

struct LangfuseImporter {
    otlp: OtlpImporter,
    spool: Spool,
    spans: Vec<SpooledSpan>,
    /// The index in `spans` for each trace id and observation id.
    indices: HashMap<(String, String), usize>,
    /// The number of each service's group of spans.
    groups: HashMap<String, u32>,
}

fn is_observation(record: &Fields<'_>) -> bool {
    record.has("id")
        && TYPES.contains(&&*record.text("type"))
        && record.any(&["traceId", "trace_id"]).is_some()
        && record.any(&["startTime", "start_time"]).is_some()
}

fn has_observations(record: &Fields<'_>, head: &str) -> bool {
    let lists = [record.get("observations"), record.get("data"), record.get("trace").get("observations")];
    let has_list = lists.iter().any(|list| list.items().first().is_some_and(|first| is_observation(&first.fields())));
    // A value that does not end within the head is absent.
    let is_cut = ["observations", "data", "trace"].iter().any(|name| record.has(name) && !record.get(name).is_some());
    has_list || (is_cut && head.contains(r#""parentObservationId""#))
}

impl LangfuseImporter {
    fn new() -> io::Result<LangfuseImporter> {
        Ok(LangfuseImporter {
            otlp: OtlpImporter::new()?,
            spool: Spool::new()?,
            spans: Vec::new(),
            indices: HashMap::new(),
            groups: HashMap::new(),
        })
    }

    fn read_observation(&mut self, observation: &Fields<'_>) -> io::Result<()> {
        let metadata = decode(observation.get("metadata"));
        let metadata = Node::parse(&metadata).fields();
        let service = section(&metadata, "resourceAttributes").text("service.name");
        let next = self.groups.len() as u32;
        let group = *self.groups.entry_ref(&*service).or_insert(next);
        self.otlp.name_service(group, &service);

        let span = convert(observation, &metadata);
        let spooled = SpooledSpan { place: self.spool.put(span.to_json().as_bytes())?, group };
        // A download lists each observation twice, and only one of the copies has its input and output.
        let index = *self.indices.entry((span.trace, span.id)).or_insert(self.spans.len());
        match self.spans.get_mut(index) {
            Some(earlier) if earlier.place.len < spooled.place.len => *earlier = spooled,
            Some(_) => {}
            None => self.spans.push(spooled),
        }
        Ok(())
    }
}

impl Importer for LangfuseImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, record: Fields<'_>, sink: &mut Sink) {
        let inner = record.get("observations").items().into_iter().map(Node::fields);
        for observation in inner.chain([record]).filter(is_observation) {
            if let Err(error) = self.read_observation(&observation) {
                return sink.fail(error);
            }
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        for span in &self.spans {
            self.otlp.read_converted(&String::from_utf8_lossy(self.spool.get(span.place)?), span.group, sink);
        }
        self.otlp.finish(sink)
    }
}

fn convert(observation: &Fields<'_>, metadata: &Fields<'_>) -> ConvertedSpan {
    // An observation that came from OpenTelemetry keeps its span's attributes, but not its kind.
    let mut attributes = ConvertedAttributes::default();
    for (name, value) in section(metadata, "attributes").iter() {
        attributes.add_json(name, value.json());
    }
    let name = observation.text("name");
    let is_server = section(metadata, "scope").text("name") == "mcp-python-sdk" && !name.starts_with("MCP send ");
    if observation.text("type") == "TOOL" {
        attributes.add_text("openinference.span.kind", "tool");
    }
    if observation.get("input").is_some() {
        attributes.add_json("input.value", keyword_arguments(&decode(observation.get("input"))));
    }
    if observation.get("output").is_some() {
        attributes.add_json("output.value", &decode(observation.get("output")));
    }
    ConvertedSpan {
        trace: observation.any(&["traceId", "trace_id"]).text().into(),
        id: observation.text("id").into(),
        parent: observation.any(&["parentObservationId", "parent_observation_id"]).text().into(),
        name: name.into(),
        is_server,
        started: observation.any(&["startTime", "start_time"]).time(),
        ended: observation.any(&["endTime", "end_time"]).time(),
        status: if observation.text("level") == "ERROR" { "ERROR" } else { "" }.into(),
        status_message: observation.any(&["statusMessage", "status_message"]).text().into(),
        attributes,
        exception: None,
    }
}

/// The fields of one object in the metadata, which is either nested or flattened into `NAME.FIELD`.
fn section<'a>(metadata: &Fields<'a>, name: &str) -> Fields<'a> {
    if metadata.get(name).is_object() {
        return metadata.get(name).fields();
    }
    let field = |key: &str| Some(Cow::Owned(key.strip_prefix(name)?.strip_prefix('.')?.to_owned()));
    metadata.iter().filter_map(|(key, value)| Some((field(key)?, *value))).collect()
}

/// The JSON of a value, taken out of any strings that encode it.
fn decode(value: Node<'_>) -> String {
    let mut json = value.json().to_owned();
    for _ in 0..MAX_ENCODINGS {
        let inner = Node::parse(&json).string().filter(|text| text.starts_with(['{', '[', '"']));
        let Some(inner) = inner.filter(|text| Node::parse(text).is_some()) else { break };
        json = crate::util::json::compact(&inner);
    }
    json
}

/// The arguments by name, out of the `args` and `kwargs` that Python's `@observe` records.
fn keyword_arguments(input: &str) -> &str {
    let fields = Node::parse(input).fields();
    let has_only_keywords = fields.iter().count() == 2 && fields.get("args").json() == "[]";
    if has_only_keywords && fields.get("kwargs").is_object() { fields.get("kwargs").json() } else { input }
}
