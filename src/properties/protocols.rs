//! Messages from peers and LLMs, alone and as whole recordings, and other tools' traces.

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
use crate::session::{Report, Session, next_actions, timeline_entries};
use crate::util::json::Object;
use crate::util::schema;

const DIALECTS: [Dialect; 3] = [
    Dialect { version: Version::V1_0, binding: Binding::JsonRpc },
    Dialect { version: Version::V0_3, binding: Binding::JsonRpc },
    Dialect { version: Version::V0_3, binding: Binding::Rest },
];

/// Each call's verdict, after rendering everything that can be shown about it.
fn verdicts(mut session: Session, step: u64) -> Vec<String> {
    while session.poll(step).unwrap() {}
    for id in session.conversations().ids() {
        _ = session.conversations().read(id);
    }
    let verdict = |call: &crate::engine::Call| {
        let state = call.state();
        let runs = call.runs();
        assert!(runs.min <= runs.max, "{state:?} {runs}");
        assert!(state != State::NotRun || runs.max == 0, "{state:?} {runs}");
        serde_json::to_string(&Report::new(&session, call).unwrap()).unwrap();
        _ = (timeline_entries(call, session.now()), next_actions(call), session.payloads().argument_summary(call));
        _ = session.payloads().answer(call).unwrap().map(|answer| answer.readable());
        format!("{} {state:?} {runs} {}", call.target.name, call.explain())
    };
    session.calls().iter().map(verdict).collect()
}

fn files(paths: &[&str]) -> Vec<Vec<u8>> {
    paths.iter().map(|path| std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()).collect()
}

/// This exercises the MCP, A2A and LLM decoders, in the order and the state in which they get frames.
#[test]
fn a_corrupted_recording_has_the_same_verdicts_whether_it_is_followed_or_read_at_once() {
    let recordings = files(&[
        "tests/fixtures/format-1-a2a.jsonl",
        "tests/fixtures/format-1-http.jsonl",
        "recordings/tapped.jsonl",
        "recordings/order.jsonl",
        "recordings/coding-agent.jsonl",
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
        |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).map_or(bytes, |value| value.to_string().into());
    let traces: Vec<_> = files(&paths.each_ref().map(String::as_str)).into_iter().map(on_one_line).collect();
    for_bytes(&traces, 30, |bytes, _| {
        let file = saved(bytes);
        Session::open(file.path()).is_ok_and(|session| !verdicts(session, u64::MAX).is_empty())
    });
}

#[test]
fn any_tool_can_be_shown_keyed_and_offered_to_an_llm() {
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
    let arguments = json!({"order": "A\r\n-17"});
    let ours = "k".parse().unwrap();
    for_values(&[tool.to_string()], 120, |definition| {
        let Some(tool) = Tool::new(definition.clone()) else { return false };
        _ = (tool.claims(), tool.header_problem(), tool.task_support(), schema::problems(tool.schema(), &arguments));
        for field in schema::fields(tool.schema()) {
            _ = (field.kind.name(), field.kind.read("1"));
        }
        for (name, value) in mcp::param_headers::headers(tool.schema(), &arguments).unwrap_or_default() {
            assert!(!format!("{name}{value}").contains(char::is_control));
        }
        let key_path = key::find_path(Some(&tool), None, &arguments);
        let mut keyed = arguments.clone();
        assert_eq!(key::fill(&mut keyed, &key_path, &ours), key::get(&keyed, &key_path) == Some("k"));
        assert_eq!(key::without(keyed, &key_path), arguments);
        assert_eq!(ToolSpec::new("charge".into(), tool.description(), tool.schema()).schema["type"], "object");
        true
    });
}

#[test]
fn any_mcp_result_can_be_read_and_its_questions_declined() {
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
        for (_, block) in ToolResult::parse(text).iter().flat_map(ToolResult::blocks) {
            _ = ToolResult::describe(block);
        }
        let page = serde_json::from_str(text).unwrap_or_default();
        for entry in [ListKind::Prompts, ListKind::Templates].iter().flat_map(|kind| kind.entries(&page)) {
            _ = entry.schema();
        }
        let questions = InputRequests::parse(text);
        let responses = questions.responses(&Object::new(), &[]);
        for (name, request) in questions.needing_operator() {
            _ = (request.summary(), request.acceptance(Object::new()));
            assert_eq!(responses[name], request.refusal());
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
fn any_a2a_response_can_be_assembled_and_converted_to_any_dialect() {
    let parts = json!([{"text": "a"}, {"data": {"n": 1}}, {"raw": "AQAB", "filename": "f"}, {"url": "http://h/f"}]);
    let message = json!({"messageId": "m", "role": "ROLE_AGENT", "parts": parts});
    let status = json!({"state": "TASK_STATE_WORKING", "message": message});
    let artifact = json!({"artifactId": "a", "parts": parts});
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
        let Ok(response) = ParsedResponse::parse(text) else { return false };
        let other = ParsedResponse::parse(&samples[rng.usize(..samples.len())]).unwrap();
        let mut assembly = a2a::task::Assembly::default();
        for response in [&other, &response, &other] {
            assembly.add(response);
        }
        let value = response.value();
        let dialect = DIALECTS[rng.usize(..DIALECTS.len())];
        _ = (response.status(), assembly.is_ahead_of(&value), assembly.catch_up(value.clone(), dialect));
        serde_json::from_str::<Value>(&assembly.into_json()).unwrap();
        _ = (a2a::task::output(&value), a2a::task::status_text(&value), a2a::task::as_send_result(&value, dialect));
        for part in Part::all_of(&value) {
            _ = (part.describe(), part.bytes(), part.extension());
        }
        let mut converted = a2a::convert::result(value.clone(), DIALECTS[0], dialect);
        a2a::task::annotate(&mut converted, "note", json!({}));
        assert_eq!(a2a::task::phase_of(&converted), a2a::task::phase_of(&value));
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
        let Some(parsed) = a2a::ParsedRequest::new("POST", "http://h/", None, text) else { return false };
        _ = (parsed.key(), parsed.budget(), parsed.traceparent(), parsed.returns_immediately(), parsed.is_answer());
        _ = a2a::message::brief(parsed.arguments());
        let message = parsed.message();
        let mut again = parsed.message();
        for dialect in DIALECTS {
            _ = a2a::message::to_dialect(message.clone(), dialect);
        }
        let Some(id) = again.get_mut("messageId") else { return false };
        *id = "another".into();
        assert_eq!(a2a::message::fingerprint(peer, &again), a2a::message::fingerprint(peer, &message));
        true
    });
}
