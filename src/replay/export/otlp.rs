//! Calls as spans in OTLP JSON, under the OpenTelemetry conventions for MCP and GenAI.
//!
//! A call is one client span, and its attempts and verifications are that span's events.

use std::io::Write;

use serde::Serialize;
use serde_json::json;

use super::{Error, Mask, Payloads, write_item};
use crate::engine::{AttemptEnd, Call, CallKind, Flag, State, Time};
use crate::import::own_otlp::{ARGUMENTS, ERROR, PEER, PROTOCOL, RECORD, RESULT, REVISION, SESSION};
use crate::journal::{self, Arguments};
use crate::protocol::a2a::message;
use crate::protocol::mcp;
use crate::session::{Answer, CallProtocol, Session, timeline_entries, traceparent, transcript};
use crate::util::json;
use crate::util::progress;

pub(super) const TAIL: &str = "]}]}]}";

const KIND_CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;
/// The most events on a span, which is what OpenTelemetry's own SDKs allow.
const MAX_EVENTS: usize = 128;
/// How many ancestors are searched for a call's root.
const MAX_DEPTH: usize = 64;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    trace_id: String,
    span_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_span_id: Option<String>,
    name: String,
    kind: u8,
    start_time_unix_nano: String,
    end_time_unix_nano: String,
    attributes: Attributes,
    events: Vec<Event>,
    dropped_events_count: usize,
    status: Status,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    time_unix_nano: String,
    name: String,
    attributes: Attributes,
}

#[derive(Default, Serialize)]
struct Status {
    code: u8,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

#[derive(Default, Serialize)]
struct Attributes(Vec<Attribute>);

#[derive(Serialize)]
struct Attribute {
    key: &'static str,
    value: Any,
}

#[derive(Serialize)]
enum Any {
    #[serde(rename = "stringValue")]
    Text(String),
    /// OTLP JSON encodes 64-bit numbers as strings.
    #[serde(rename = "intValue")]
    Int(String),
    #[serde(rename = "arrayValue")]
    List { values: Vec<Any> },
}

impl Attributes {
    fn text(&mut self, key: &'static str, value: impl Into<String>) {
        self.0.push(Attribute { key, value: Any::Text(value.into()) });
    }

    fn int(&mut self, key: &'static str, value: impl TryInto<i64>) {
        self.0.push(Attribute { key, value: Any::Int(value.try_into().unwrap_or(i64::MAX).to_string()) });
    }

    fn list<'a>(&mut self, key: &'static str, values: impl Iterator<Item = &'a str>) {
        let values: Vec<Any> = values.map(|value| Any::Text(value.into())).collect();
        if !values.is_empty() {
            self.0.push(Attribute { key, value: Any::List { values } });
        }
    }
}

/// How a span differs when it is streamed.
#[derive(Clone, Copy)]
pub(super) struct SpanOptions {
    /// Tells apart the spans of a call that changed after its first was sent.
    pub revision: Option<usize>,
    pub max_body_bytes: usize,
}

pub(super) fn write(session: &Session, calls: &[&Call], mask: &Mask, to: &mut impl Write) -> Result<(), Error> {
    write!(to, "{}", head())?;
    for (index, call) in progress::track("Exporting calls", calls).enumerate() {
        write_item(
            to,
            index == 0,
            &span(session, call, mask, SpanOptions { revision: None, max_body_bytes: usize::MAX })?,
        )?;
    }
    Ok(writeln!(to, "\n{TAIL}")?)
}

/// A document up to its first span. [`TAIL`] follows the last.
pub(super) fn head() -> String {
    let mut attributes = Attributes::default();
    let version = env!("CARGO_PKG_VERSION");
    attributes.text("service.name", "indoubt");
    attributes.text("service.version", version);
    let resource = json!({"attributes": attributes});
    let scope = json!({"name": "indoubt", "version": version});
    format!(r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{scope},"spans":["#)
}

pub(super) fn span(session: &Session, call: &Call, mask: &Mask, options: SpanOptions) -> Result<String, Error> {
    let payloads = Payloads::read(session, call, mask)?;
    let now = session.now();
    let clean = |text: &str| payloads.masking.text(text);
    let mut attributes = Attributes::default();
    let peer = clean(&call.target.peer);
    let name = describe(call, CallProtocol::of(session, call), &payloads, &peer, &mut attributes);
    locate(session, call, &mut attributes);

    let why = clean(&call.explain());
    attributes.text("indoubt.call.id", call.id);
    attributes.text(SESSION, session.id());
    attributes.text(PEER, peer);
    attributes.text(PROTOCOL, CallProtocol::of(session, call).name());
    if let Some(key) = &call.key {
        attributes.text("indoubt.key", key.as_str());
    }
    attributes.text("indoubt.contract", call.contract().0.name());
    attributes.text("indoubt.state", call.state().name());
    attributes.int("indoubt.runs.min", call.runs().min);
    attributes.int("indoubt.runs.max", call.runs().max);
    attributes.int("indoubt.attempts", call.tries());
    attributes.list("indoubt.flags", call.flags().map(Flag::name));
    attributes.list("indoubt.tasks", call.tasks().iter().map(|task| task.id.as_str()));
    attributes.text("indoubt.why", &why);
    if let Some(revision) = options.revision {
        attributes.int(REVISION, revision);
    }

    let other = usize::from(call.kind() != CallKind::Tool);
    let answer = payloads
        .answer
        .as_ref()
        .map(|answer| (if matches!(answer, Answer::Error(_)) { ERROR } else { RESULT[other] }, answer.json()));
    let all = [(ARGUMENTS[other], &*payloads.arguments)].into_iter().chain(answer);
    let (fitting, omitted): (Vec<_>, Vec<_>) = all.partition(|(_, json)| json.len() <= options.max_body_bytes);
    for (key, json) in fitting {
        attributes.text(key, json);
    }
    attributes.list("indoubt.omitted", omitted.into_iter().map(|(key, _)| key));

    let none = json::raw("{}");
    let mut transcript = transcript(session, call, Arguments { json: &none, key_at: payloads.key_at.clone() }, clean);
    transcript.inherit.request = mask.fingerprint(call.request);
    attributes.text(RECORD, serde_json::to_string(&transcript)?);

    let status = error_type(call, &payloads, &mut attributes).map(|kind| {
        attributes.text("error.type", kind);
        Status { code: STATUS_ERROR, message: why }
    });
    let nanos = |at: Time| (call.opened.wall + at.since(call.opened.steady)).0.max(0).saturating_mul(1_000).to_string();
    let entries = timeline_entries(call, now);
    // A playbook or a conversation has a duration, but no timeline entries.
    let earliest_end = call.opened.steady + call.elapsed(now).unwrap_or_default();
    let events = entries.iter().take(MAX_EVENTS).map(|entry| {
        let mut attributes = Attributes::default();
        attributes.text("indoubt.detail", clean(&entry.text));
        attributes.int("indoubt.duration_us", entry.to.since(entry.from).as_micros());
        let name = format!("indoubt.{}", entry.label.split(' ').next().unwrap_or_default());
        Event { time_unix_nano: nanos(entry.from), name, attributes }
    });
    let (trace_id, mut span_id, mut parent_span_id) = ids(session, call)?;
    if let Some(revision) = options.revision {
        parent_span_id = Some(std::mem::replace(&mut span_id, hex(&(call.id, session.id(), revision), 16)));
    }
    Ok(serde_json::to_string(&Span {
        trace_id,
        span_id,
        parent_span_id,
        name,
        kind: KIND_CLIENT,
        start_time_unix_nano: nanos(call.opened.steady),
        end_time_unix_nano: nanos(entries.iter().map(|entry| entry.to).fold(earliest_end, Time::max)),
        attributes,
        events: events.collect(),
        dropped_events_count: entries.len().saturating_sub(MAX_EVENTS),
        status: status.unwrap_or_default(),
    })?)
}

/// Adds what the conventions say of this kind of call, and returns the span's name.
fn describe(
    call: &Call,
    protocol: CallProtocol,
    payloads: &Payloads<'_>,
    peer: &str,
    attributes: &mut Attributes,
) -> String {
    let method = &*call.target.method;
    let name = payloads.masking.text(&call.target.name);
    if call.is_send() {
        attributes.text("gen_ai.operation.name", "invoke_agent");
        attributes.text("gen_ai.provider.name", "a2a");
        attributes.text("gen_ai.agent.name", peer);
        let messages = [payloads.answer.as_ref().map(Answer::value), serde_json::from_str(&payloads.arguments).ok()];
        if let Some(context) = messages.iter().flatten().find_map(message::context) {
            attributes.text("gen_ai.conversation.id", context);
        }
        return format!("invoke_agent {peer}");
    }
    if protocol == CallProtocol::BuiltIn {
        attributes.text("gen_ai.operation.name", "execute_tool");
        attributes.text("gen_ai.tool.name", &name);
        return format!("execute_tool {name}");
    }
    attributes.text("mcp.method.name", method);
    match method {
        mcp::CALL_TOOL => {
            attributes.text("gen_ai.operation.name", "execute_tool");
            attributes.text("gen_ai.tool.name", &name);
        }
        mcp::GET_PROMPT => attributes.text("gen_ai.prompt.name", &name),
        // A URI stays out of the name, because span names must have low cardinality.
        _ => {
            attributes.text("mcp.resource.uri", name);
            return method.to_owned();
        }
    }
    format!("{method} {name}")
}

fn locate(session: &Session, call: &Call, attributes: &mut Attributes) {
    let Some(peer) = session.state.peer(call.target.identity).map(|peer| &peer.record) else { return };
    if let Some(url) = peer.url.as_deref().and_then(|url| url::Url::parse(url).ok()) {
        attributes.text("network.transport", "tcp");
        attributes.text("network.protocol.name", "http");
        if let Some(host) = url.host_str() {
            attributes.text("server.address", host);
        }
        if let Some(port) = url.port_or_known_default() {
            attributes.int("server.port", port);
        }
    } else if !peer.command.is_empty() {
        attributes.text("network.transport", "pipe");
    }
}

/// A JSON-RPC code, `tool_error`, `timeout`, or else the state, if the call did not go well.
fn error_type(call: &Call, payloads: &Payloads<'_>, attributes: &mut Attributes) -> Option<String> {
    let state = call.state();
    let end = call.attempts.last().and_then(|attempt| attempt.end()).map(|(_, end)| end);
    let code = payloads.answer.as_ref().and_then(Answer::code);
    Some(match (state, code) {
        (State::Done | State::Held | State::Running | State::NeedsInput, _) => return None,
        (_, Some(code)) => {
            attributes.text("rpc.response.status_code", code.to_string());
            code.to_string()
        }
        (State::Failed, _) if call.kind() == CallKind::Tool => "tool_error".into(),
        (State::InDoubt, _) if end == Some(AttemptEnd::TimedOut) => "timeout".into(),
        _ => state.name().into(),
    })
}

/// The ids of a call's trace, of its span and of its parent's. They are the same in every export.
fn ids(session: &Session, call: &Call) -> Result<(String, String, Option<String>), journal::Error> {
    let parent = |call: &Call| session.call(call.parent?);
    let root = std::iter::successors(Some(call), |call| parent(call)).take(MAX_DEPTH).last().unwrap_or(call);
    // The trace context of our own send names its own span. A client's names the span that made the request.
    let own = |call: &Call| {
        if !call.is_send() {
            return None;
        }
        call.key.as_ref().map(|key| message::own_trace(call.id, key)).filter(|own| mcp::trace(own) == call.trace)
    };
    let part = |context: &Option<String>, index: usize| Some(context.as_ref()?.split('-').nth(index)?.to_owned());
    let span = |call: &Call| part(&own(call), 2).unwrap_or_else(|| hex(&("span", call.id), 16));
    let given = if own(root).is_some() { None } else { traceparent(session, root)? };
    let trace = part(&own(root), 1).or(part(&given, 1)).unwrap_or_else(|| hex(&("trace", root.id), 32));
    Ok((trace, span(call), parent(call).map(span).or(part(&given, 2))))
}

fn hex(of: &impl Serialize, digits: usize) -> String {
    String::from(json::digest_of(of))[..digits].to_owned()
}
