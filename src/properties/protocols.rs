//! What peers and models say, alone and as whole recordings, and other tools' traces.

use std::path::Path;

use serde_json::{Value, json};

use super::{for_bytes, for_texts, for_values, saved};
use crate::config::{Binding, Version};
use crate::engine::State;
use crate::protocol::a2a::{self, Card, Dialect, ParsedResponse, Part};
use crate::protocol::llm::ToolSpec;
use crate::protocol::mcp::elicitation::InputRequests;
use crate::protocol::mcp::resources::{self, ListKind};
use crate::protocol::mcp::{self, Tool, ToolResult, key};
use crate::session::{Report, Session, advice, timeline_entries};
use crate::util::json::Object;
use crate::util::schema;

const DIALECTS: [Dialect; 3] = [
    Dialect { version: Version::V1_0, binding: Binding::JsonRpc },
    Dialect { version: Version::V0_3, binding: Binding::JsonRpc },
    Dialect { version: Version::V0_3, binding: Binding::Rest },
];

/// Each call's verdict, once everything that can be said of it has been.
fn verdicts(mut session: Session, step: u64) -> Vec<String> {
    while session.poll(step).unwrap() {}
    session.conversations().for_each(|id| _ = session.conversation(id));
    let verdict = |call: &crate::engine::Call| {
        let (state, runs) = (call.state(), call.runs());
        assert!(runs.min <= runs.max && (state != State::NotRun || runs.max == 0), "{state:?} {runs}");
        serde_json::to_string(&Report::new(&session, call).unwrap()).unwrap();
        _ = (timeline_entries(call, session.now()), advice(call), session.argument_summary(call));
        _ = session.answer(call).unwrap().map(|answer| answer.readable());
        format!("{} {state:?} {runs} {}", call.target.name, call.explain())
    };
    session.calls().iter().map(verdict).collect()
}

fn files(paths: &[&str]) -> Vec<Vec<u8>> {
    paths.iter().map(|path| std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()).collect()
}

/// This is what feeds the decoders of MCP, A2A and the models, in the order and the state in which they meet frames.
#[test]
fn a_corrupted_recording_has_the_same_verdicts_whether_it_is_followed_or_read_at_once() {
    let recordings = files(&[
        "tests/fixtures/format-1-a2a.jsonl",
        "tests/fixtures/format-1-http.jsonl",
        "recordings/tapped.jsonl",
        "recordings/order.jsonl",
        "src/tui/tests/courier.jsonl",
        "src/tui/tests/talk.jsonl",
    ]);
    for_bytes(&recordings, 20, |bytes, rng| {
        let file = saved(bytes);
        let Ok(session) = Session::open(file.path()) else { return false };
        let at_once = verdicts(session, u64::MAX);
        assert_eq!(verdicts(Session::open(file.path()).unwrap(), rng.u64(1..2_000)), at_once);
        !at_once.is_empty()
    });
}

#[test]
fn a_corrupted_trace_has_consistent_verdicts() {
    let names = ["claude.jsonl", "codex.jsonl", "mcpsnoop.jsonl", "otlp.jsonl", "archive.har"];
    let paths = names.map(|name| format!("tests/fixtures/import/{name}"));
    let on_one_line =
        |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).map_or(bytes, |it| it.to_string().into());
    let traces = Vec::from_iter(files(&paths.each_ref().map(String::as_str)).into_iter().map(on_one_line));
    for_bytes(&traces, 30, |bytes, _| {
        let file = saved(bytes);
        Session::open(file.path()).is_ok_and(|session| !verdicts(session, u64::MAX).is_empty())
    });
}

#[test]
fn any_tool_can_be_shown_keyed_and_offered_to_a_model() {
    let tool = json!({"name": "charge", "annotations": {"readOnlyHint": false}, "inputSchema": {
        "type": "object",
        "required": ["order"],
        "$defs": {"n": {"type": "integer", "enum": [1, 2]}},
        "allOf": [{"properties": {"next": {"$ref": "#"}}}],
        "properties": {
            "order": {"type": "string", "x-mcp-header": "Order"},
            "count": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}], "default": 1},
            "meta": {"type": "object", "properties": {"idempotency-key": {"type": "string"}}},
        },
    }});
    let (arguments, ours) = (json!({"order": "A\r\n-17"}), "k".parse().unwrap());
    for_values(&[tool.to_string()], 120, |definition| {
        let Some(tool) = Tool::new(definition.clone()) else { return false };
        _ = (tool.claims(), tool.header_problem(), tool.task_support(), schema::problems(tool.schema(), &arguments));
        schema::fields(tool.schema()).iter().for_each(|field| _ = (field.kind.name(), field.kind.read("1")));
        for (name, value) in mcp::param_headers::headers(tool.schema(), &arguments).unwrap_or_default() {
            assert!(!format!("{name}{value}").contains(char::is_control));
        }
        let (slot, mut keyed) = (key::find_path(Some(&tool), None, &arguments), arguments.clone());
        assert_eq!(key::fill(&mut keyed, &slot, &ours), key::get(&keyed, &slot) == Some("k"));
        assert_eq!(key::without(keyed, &slot), arguments);
        assert_eq!(ToolSpec::new("charge".into(), tool.description(), tool.schema()).schema["type"], "object");
        true
    });
}

#[test]
fn any_mcp_result_can_be_read_and_its_questions_turned_down() {
    let form =
        json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {"ok": {"type": "boolean"}}}});
    let sampling = json!({"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}], "maxTokens": 9});
    let samples = [
        json!({"resultType": "input_required", "requestState": "s", "inputRequests": {
            "a": {"method": "elicitation/create", "params": form},
            "b": {"method": "sampling/createMessage", "params": sampling},
        }}),
        json!({"content": [{"type": "text", "text": "é"}, {"type": "image", "data": "AQAB", "mimeType": "image/png"},
            {"type": "resource", "resource": {"uri": "a:b", "blob": "AQAB"}}], "structuredContent": {}, "isError": true}),
        json!({"taskId": "t", "status": "completed", "pollIntervalMs": 5, "ttl": 9, "result": {"content": []}}),
        json!({"prompts": [{"name": "p", "arguments": [{"name": "a", "required": true}]}],
            "resourceTemplates": [{"name": "r", "uriTemplate": "a:{b}{?c,d}"}]}),
    ];
    for_texts(&samples.map(|sample| sample.to_string()), 600, |text, _| {
        _ = (mcp::task::Status::parse(text), mcp::task::embedded(text));
        ToolResult::parse(text).iter().flat_map(ToolResult::blocks).for_each(|(_, it)| _ = ToolResult::describe(it));
        let page = serde_json::from_str(text).unwrap_or_default();
        [ListKind::Prompts, ListKind::Templates]
            .iter()
            .flat_map(|shelf| shelf.entries(&page))
            .for_each(|it| _ = it.schema());
        let questions = InputRequests::parse(text);
        let responses = questions.responses(&Object::new(), &[]);
        for (name, need) in questions.needing_operator() {
            _ = (need.summary(), need.acceptance(Object::new()));
            assert_eq!(responses[name], need.refusal());
        }
        questions.needing_operator().next().is_some()
    });
}

#[test]
fn a_value_cannot_break_out_of_a_uri_template() {
    let values = Object::from_iter([("id".to_owned(), "é one\ntwo".into())]);
    for_texts(&["shop://orders/{id}", "file:///{+id}{?page,size}", "a:{id:3}{/rest*}"], 1_000, |template, _| {
        resources::expand(template, &values).inspect(|uri| assert!(!uri.contains(" one\ntwo"))).is_ok()
    });
}

#[test]
fn a_card_is_rewritten_in_its_urls_alone() {
    let samples = [
        json!({"name": "c", "skills": [{"id": "s", "name": "S", "tags": ["t"], "examples": ["e"]}],
            "supportedInterfaces": [{"url": "http://h/a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {"streaming": true}, "signatures": [{"protected": "e30", "signature": "AQAB"}],
            "securitySchemes": {"k": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}}}),
        json!({"name": "c", "url": "http://0.0.0.0:1/", "protocolVersion": "0.3.0", "security": [{"k": []}],
            "additionalInterfaces": [{"url": "/rest", "transport": "HTTP+JSON"}]}),
    ];
    let from = "http://h/card.json".parse().unwrap();
    for_texts(&samples.map(|sample| sample.to_string()), 600, |text, _| {
        assert_eq!(a2a::rewrite_urls(text, |_| None), text);
        let rewritten = a2a::rewrite_urls(text, |url| Some(url.to_owned()));
        assert_eq!(serde_json::from_str::<Value>(&rewritten).ok(), serde_json::from_str(text).ok());
        let Ok(card) = Card::parse(text) else { return false };
        _ = (card.skills(), card.summary(), card.api_key_location(), a2a::signature::signed_forms(card.json()));
        card.choose(&from, None, None).inspect(|chosen| assert!(chosen.url.scheme().starts_with("http"))).is_ok()
    });
}

#[test]
fn whatever_an_agent_says_can_be_put_together_and_retold_in_any_dialect() {
    let parts = json!([{"text": "a"}, {"data": {"n": 1}}, {"raw": "AQAB", "filename": "f"}, {"url": "http://h/f"}]);
    let message = json!({"messageId": "m", "role": "ROLE_AGENT", "parts": parts});
    let (status, artifact) =
        (json!({"state": "TASK_STATE_WORKING", "message": message}), json!({"artifactId": "a", "parts": parts}));
    let samples = [
        json!({"task": {"id": "t", "contextId": "c", "status": status, "artifacts": [artifact], "history": [message]}}),
        json!({"statusUpdate": {"taskId": "t", "status": status}}),
        json!({"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": true}}),
        json!({"kind": "task", "id": "t", "status": {"state": "completed"}, "metadata": {},
            "artifacts": [{"artifactId": "a", "parts": [{"kind": "file", "file": {"bytes": "AQAB"}}]}]}),
        json!({"message": message}),
    ];
    let samples = samples.map(|sample| sample.to_string());
    for_texts(&samples, 400, |text, rng| {
        let Ok(said) = ParsedResponse::parse(text) else { return false };
        let (other, mut assembly) =
            (ParsedResponse::parse(&samples[rng.usize(..samples.len())]).unwrap(), a2a::task::Assembly::default());
        [&other, &said, &other].into_iter().for_each(|said| assembly.add(said));
        let (value, dialect) = (said.value(), DIALECTS[rng.usize(..DIALECTS.len())]);
        _ = (said.status(), assembly.is_ahead_of(&value), assembly.catch_up(value.clone(), dialect));
        serde_json::from_str::<Value>(&assembly.into_json()).unwrap();
        _ = (a2a::task::output(&value), a2a::task::status_text(&value), a2a::task::as_send_result(&value, dialect));
        Part::all_of(&value).iter().for_each(|part| _ = (part.describe(), part.bytes(), part.extension()));
        let mut retold = a2a::convert::result(value.clone(), DIALECTS[0], dialect);
        a2a::task::annotate(&mut retold, "note", json!({}));
        assert_eq!(a2a::task::phase_of(&retold), a2a::task::phase_of(&value));
        true
    });
}

#[test]
fn a_send_is_equal_to_itself_under_any_message_id() {
    let message = json!({"messageId": "m", "role": "user", "contextId": "c", "parts": [{"kind": "text", "text": "a"}]});
    let params = json!({"message": message, "metadata": {"budgetMs": 5, "traceparent": "00"},
        "configuration": {"blocking": false, "pushNotificationConfig": {"token": "t"}}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params});
    let peer = crate::util::json::digest(&Value::Null);
    for_texts(&[request.to_string()], 500, |text, _| {
        let Some(asking) = a2a::ParsedRequest::new("POST", "http://h/", None, text) else { return false };
        _ = (asking.key(), asking.budget(), asking.traceparent(), asking.returns_immediately(), asking.is_answer());
        _ = (a2a::message::brief(asking.arguments()),);
        let (message, mut again) = (asking.message(), asking.message());
        DIALECTS.into_iter().for_each(|dialect| _ = a2a::message::to_dialect(message.clone(), dialect));
        let Some(id) = again.get_mut("messageId") else { return false };
        *id = "another".into();
        assert_eq!(a2a::message::fingerprint(peer, &again), a2a::message::fingerprint(peer, &message));
        true
    });
}
