use std::time::Duration;

use serde_json::{Value, json};

use super::outcome::{self, ResponseHead};
use super::request::ToolCallIds;
use super::*;
use crate::config::LlmApi;
use crate::engine::{Outcome, Retryability, Time};
use crate::journal::Event;

fn response(status: u16, headers: Value) -> crate::journal::Response {
    serde_json::from_value(json!({"link": 1, "exchange": 1, "status": status, "headers": headers})).unwrap()
}

/// Hears a stream with these `data` fields, which then ends in good order.
fn decode(api: LlmApi, events: &[String]) -> StreamDecoder {
    let mut hearing = StreamDecoder::new(api);
    hearing.apply(&Event::Response(response(200, json!({}))), Time::default());
    for event in events {
        let frame = json!({"link": 1, "shape": "event", "text": format!("data: {event}\n\n")}).to_string();
        hearing.apply(&Event::Recv(serde_json::from_str(&frame).unwrap()), Time::default());
    }
    let end = serde_json::from_value(json!({"link": 1, "exchange": 1, "how": "complete"})).unwrap();
    hearing.apply(&Event::End(end), Time::default());
    hearing
}

fn tool_call_chunk(index: Option<u64>, id: &str, name: &str, arguments: &str) -> String {
    let call = json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    json!({"choices": [{"delta": {"tool_calls": [call]}}]}).to_string()
}

fn finish(reason: &str) -> String {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]}).to_string()
}

fn calls(hearing: &StreamDecoder) -> String {
    Vec::from_iter(hearing.reply().tool_calls().map(|it| format!("{}{}", it.name, it.arguments))).join(" ")
}

fn is_whole(hearing: &StreamDecoder) -> bool {
    hearing.outcome() == Some(&Outcome::Success)
}

#[test]
fn chunks_find_their_calls_however_a_server_numbers_them() {
    let (first, second) = (Some(0), Some(1));
    let cases: [(&[_], &str); 7] = [
        (&[(first, "a", "f", "{"), (second, "b", "g", "["), (first, "", "", "}"), (second, "", "", "]")], "f{} g[]"),
        (&[(None, "a", "f", "{"), (None, "", "", "}"), (None, "b", "f", "{}")], "f{} f{}"),
        (&[(first, "a", "f", "{}"), (first, "b", "g", "{}")], "f{} g{}"),
        (&[(first, "", "f", "{}"), (first, "", "f", "[]")], "f{} f[]"),
        (&[(first, "a", "f", "{"), (first, "b", "f", "}")], "f{}"),
        (&[(first, "a", "f", "{}"), (first, "a", "f", "")], "f{}"),
        (&[(first, "a", "sh", ""), (first, "", "op", "{}")], "shop{}"),
    ];
    for (pieces, expected) in cases {
        let pieces = pieces.iter().map(|(index, id, name, arguments)| tool_call_chunk(*index, id, name, arguments));
        let hearing = decode(LlmApi::OpenAi, &Vec::from_iter(pieces.chain([finish("tool_calls")])));
        assert_eq!((calls(&hearing).as_str(), is_whole(&hearing)), (expected, true));
    }
}

#[test]
fn a_reply_counts_only_if_its_server_completed_it() {
    let (call, done) = (|arguments| tool_call_chunk(Some(0), "a", "f", arguments), || openai::LAST_EVENT.to_owned());
    assert!(is_whole(&decode(LlmApi::OpenAi, &[call("{}"), done()])));
    let broken = [
        vec![],
        vec![done()],
        vec![call("{}")],
        vec![call(""), done()],
        vec![call("{\"a\":"), done()],
        vec![call("{}"), finish("error"), done()],
        vec![call("{"), "{\"choi".into(), call("}"), finish("stop"), done()],
    ];
    for events in broken {
        assert!(!is_whole(&decode(LlmApi::OpenAi, &events)), "{events:?}");
    }
}

fn anthropic_reply() -> Vec<Value> {
    let start =
        |index: u64, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index: u64, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        delta(0, json!({"type": "thinking_delta", "thinking": "Hm."})),
        delta(0, json!({"type": "signature_delta", "signature": "c2ln"})),
        json!({"type": "not_invented_yet"}),
        start(1, json!({"type": "tool_use", "id": "a", "name": "f", "input": {}})),
        delta(1, json!({"type": "input_json_delta", "partial_json": ""})),
        start(2, json!({"type": "tool_use", "id": "a", "name": "g", "input": {}})),
        delta(2, json!({"type": "input_json_delta", "partial_json": "{\"n\":12345678901234567890.10}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ]
}

#[test]
fn anthropics_blocks_go_back_with_their_signatures_and_digits() {
    let events = Vec::from_iter(anthropic_reply().iter().map(Value::to_string));
    assert!((0..events.len()).all(|cut| !is_whole(&decode(LlmApi::Anthropic, &events[..cut]))));
    let hearing = decode(LlmApi::Anthropic, &events);
    let reply = hearing.reply();
    assert!(is_whole(&hearing));
    assert_eq!(calls(&hearing), r#"f{} g{"n":12345678901234567890.10}"#);
    assert_eq!(reply.usage, Some(Usage { input_tokens: 105, output_tokens: 9 }));

    let results = vec![("one".into(), false), ("two".into(), true)];
    let turn = Message::Turn { reply: &reply, is_native: true, includes_thinking: true, results };
    let messages = anthropic::messages(&[Message::User("Go".into()), turn, Message::User("More".into())]);
    let (said, told) = (&messages[1]["content"], &messages[2]["content"]);
    assert_eq!(said[0], json!({"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}));
    assert_eq!(said[2]["input"].to_string(), r#"{"n":12345678901234567890.10}"#);
    assert!(said[1]["id"] != said[2]["id"] && said[2]["id"] == told[1]["tool_use_id"]);
    assert_eq!((messages.len(), &told[2]["text"]), (3, &json!("More")));
}

/// Each way to put `odd` in place of one part of a value.
fn corruptions(value: &Value, odd: &Value) -> Vec<Value> {
    let names: Vec<String> = match value {
        Value::Object(members) => members.keys().map(|name| format!("/{name}")).collect(),
        Value::Array(items) => (0..items.len()).map(|at| format!("/{at}")).collect(),
        _ => Vec::new(),
    };
    let mut all = vec![odd.clone()];
    for name in names {
        for inner in corruptions(value.pointer(&name).unwrap(), odd) {
            *all.push_mut(value.clone()).pointer_mut(&name).unwrap() = inner;
        }
    }
    all
}

fn odd_values() -> [Value; 8] {
    [json!(null), json!(true), json!(-1), json!(u64::MAX), json!("é"), json!([]), json!([[]]), json!({})]
}

#[test]
fn a_stream_with_any_part_corrupted_has_an_outcome_and_can_be_sent_back() {
    let thought = json!({"choices": [{"index": 0, "delta": {"content": "a", "reasoning_content": "b"}}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1}});
    let rest = [tool_call_chunk(Some(0), "a", "f", "{}"), finish("stop")].map(|it| serde_json::from_str(&it).unwrap());
    let streams =
        [(LlmApi::OpenAi, [thought].into_iter().chain(rest).collect()), (LlmApi::Anthropic, anthropic_reply())];
    for (api, stream) in streams {
        for events in odd_values().iter().flat_map(|odd| corruptions(&stream.clone().into(), odd)) {
            let hearing = decode(api, &Vec::from_iter(events.as_array().into_iter().flatten().map(Value::to_string)));
            let reply = hearing.reply();
            let results = vec![(String::from("told"), false); reply.tool_calls().count()];
            let (count, turn) =
                (results.len(), [Message::Turn { reply: &reply, is_native: true, includes_thinking: true, results }]);
            let sent = Value::from([anthropic::messages(&turn), openai::messages(None, &turn)].concat()).to_string();
            assert!(hearing.outcome().is_some() && sent.matches("told").count() == 2 * count, "{events}");
        }
    }
}

#[test]
fn errors_are_told_apart() {
    let (now, busy) = (Retryability::After(Duration::ZERO), Retryability::After(Duration::from_secs(1)));
    let (never, shorten) = ((Retryability::Never, None), (Retryability::Never, Some(Remedy::Shorten)));
    let cases = [
        (429, r#"{"error":{"code":"rate_limit_exceeded","message":"Reduce the length, or wait"}}"#, (busy, None)),
        (429, r#"{"error":{"code":"insufficient_quota"}}"#, never),
        (
            429,
            r#"{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}"#,
            never,
        ),
        (429, r#"{"error":{"message":"Request too large for gpt-4o on tokens per min"}}"#, shorten),
        (529, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, (busy, None)),
        (503, r#"{"error":{"code":503,"message":"Loading model"}}"#, (busy, None)),
        (502, "<html>Bad gateway</html>", (now, None)),
        (501, "", never),
        (413, "", shorten),
        (400, r#"{"error":{"type":"exceed_context_size_error"}}"#, shorten),
        (400, r#"[{"error":{"message":"The input exceeds the maximum number of tokens"}}]"#, shorten),
        (401, r#"{"error":"no key for this context window"}"#, never),
        (200, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, (busy, None)),
        (200, r#"{"error":{"code":402,"message":"Pay up"}}"#, never),
        (200, r#"{"error":{"type":"invalid_request_error"}}"#, never),
    ];
    let judge = |status: u16, headers: Value, body: &str| {
        let (outcome, remedy) =
            outcome::classify_error(ResponseHead::of(&response(status, headers), Time::default()), body);
        (outcome.cause().unwrap().retryability, remedy)
    };
    for (status, body, expected) in cases {
        assert_eq!(judge(status, json!({}), body), expected, "{status} {body}");
    }
    let pause = |millis: &str| judge(429, json!({"retry-after": "2", "retry-after-ms": millis}), "").0;
    let expected = [250, 2_000, 2_000].map(|millis| Retryability::After(Duration::from_millis(millis)));
    assert_eq!(["250", "-1", "inf"].map(pause), expected);
}

#[test]
fn names_and_ids_fit_and_never_collide() {
    let (mut names, long) = (ToolNames::default(), "é".repeat(70));
    let given = ["a.b", "a_b", "a_b", "", &long, &long].map(|name| names.assign(name));
    assert!(given.iter().all(|name| tool::sanitize_name(name) == *name), "{given:?}");
    assert_eq!((given[0].as_str(), std::collections::HashSet::from(given.clone()).len()), ("a_b", 6));

    let mut ids = ToolCallIds::default();
    assert_eq!(["a", "a", "", "f:0"].map(|id| ids.assign(id, false)), ["a", "c00000001", "c00000002", "c00000003"]);
    assert_eq!(["f:0"; 2].map(|id| ids.assign(id, true)), ["f:0", "c00000005"]);
}

#[test]
fn a_schema_becomes_a_plain_valid_object() {
    let schema = json!({"$schema": "http://json-schema.org/draft-04/schema#", "$ref": "#/definitions/base",
        "definitions": {"base": {"properties": {"a b": {"type": "array"}}, "required": ["a b"], "allOf": [{"$ref": "#"}]}},
        "oneOf": [
            {"properties": {"n": {"type": "integer", "exclusiveMinimum": true}}, "required": ["n"]},
            {"properties": {"bad": {"type": "text", "description": "Kept."}, "far": {"$ref": "other.json"}}}]});
    let offer = ToolSpec::new("f".into(), "", &schema);
    let properties = json!({"a_b": {"type": "array", "items": {}}, "n": {"type": "integer"},
        "bad": {"description": "Kept."}, "far": {}});
    assert_eq!((&offer.schema["properties"], &offer.schema["required"]), (&properties, &json!(["a_b"])));
    let restored = offer.restore(crate::util::json::parse_object(r#"{"a_b": [], "n": 1}"#).unwrap());
    assert_eq!(Value::from(restored), json!({"a b": [], "n": 1}));

    for schema in odd_values().iter().flat_map(|odd| corruptions(&schema, odd)) {
        let offered = ToolSpec::new("f".into(), "", &schema).schema;
        let is_plain = offered["type"] == "object" && offered["properties"].is_object();
        assert!(is_plain && jsonschema::draft202012::meta::is_valid(&offered), "{schema} became {offered}");
    }
}

#[test]
fn a_body_comes_back_from_what_it_adds_to_an_earlier_one() {
    let body = |text: &str| RequestBody::parse(text).unwrap();
    let earlier = body(r#"{"model":"m","messages":[{"a":1,"b":2},{"a":1,"b":2}]}"#);
    let text = r#"{"model":"m","messages":[{"a":1,"b":2},{"b":2,"a":1},1.10]}"#;
    let (shared, rest) = body(text).split_after(&earlier).unwrap();
    assert_eq!((shared, earlier.clone().followed_by(shared, rest).to_json().as_str()), (1, text));
    assert_eq!(body(r#"{"model":"n","messages":[]}"#).split_after(&earlier), None);
}

/// It was recorded with llama.cpp's server.
#[test]
fn a_real_conversation_reads_back_with_its_whole_requests() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tui/tests/talk.jsonl");
    let session = crate::session::Session::load(path.as_ref()).unwrap();
    let conversation = session.conversation(session.conversations().next().unwrap()).unwrap();
    let first = &conversation.turns().next().unwrap().tool_uses[0];
    assert_eq!((&*first.request.name, &*first.request.arguments), ("shop__charge", r#"{"order": "A-17"}"#));

    let records = (0..session.row_count()).filter_map(|row| serde_json::from_str(&session.wire_text(row).ok()?).ok());
    let request = records.map(|record: Value| record["send"].clone()).rfind(|it| it["repeats"].is_object()).unwrap();
    let (messages, told) = (&request["json"]["messages"], &first.result.as_ref().unwrap().text);
    assert!(request["json"]["tools"].is_array() && messages[0]["role"] == "user" && messages[2]["content"] == **told);
}

#[test]
fn any_stream_has_an_outcome() {
    let pieces = [
        tool_call_chunk(Some(0), "a", "f", "{"),
        tool_call_chunk(Some(1), "a", "g", "{}"),
        tool_call_chunk(Some(0), "", "", "}"),
    ];
    let openai = Vec::from_iter(pieces.into_iter().chain([finish("tool_calls"), openai::LAST_EVENT.into()]));
    let anthropic = Vec::from_iter(anthropic_reply().iter().map(Value::to_string));
    for (api, events) in [(LlmApi::OpenAi, openai), (LlmApi::Anthropic, anthropic)] {
        crate::properties::for_texts(&[events.join("\n")], 150, |text, _| {
            let hearing = decode(api, &Vec::from_iter(text.lines().map(String::from)));
            let reply = hearing.reply();
            reply.tool_calls().for_each(|call| _ = arguments_of(call));
            assert!(hearing.outcome().is_some());
            is_whole(&hearing)
        });
    }
}
