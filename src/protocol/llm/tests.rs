use std::time::Duration;

use serde_json::{Value, json};

use super::conversation::ToolCallIds;
use super::outcome::{self, ResponseHead};
use super::*;
use crate::config::LlmApi;
use crate::engine::{Outcome, Retryability, Time};
use crate::journal::Event;
use crate::session::wire_text;

fn response(status: u16, headers: Value) -> crate::journal::Response {
    serde_json::from_value(json!({"link": 1, "exchange": 1, "status": status, "headers": headers})).unwrap()
}

/// Decodes a stream with these `data` fields, which then ends cleanly.
fn decode(api: LlmApi, events: &[String]) -> StreamDecoder {
    let mut decoder = StreamDecoder::new(api);
    decoder.apply(&Event::Response(response(200, json!({}))), Time::default());
    for event in events {
        let frame = json!({"link": 1, "shape": "event", "text": format!("data: {event}\n\n")}).to_string();
        decoder.apply(&Event::Recv(serde_json::from_str(&frame).unwrap()), Time::default());
    }
    let end = serde_json::from_value(json!({"link": 1, "exchange": 1, "how": "complete"})).unwrap();
    decoder.apply(&Event::End(end), Time::default());
    decoder
}

fn tool_call_chunk(index: Option<u64>, id: &str, name: &str, arguments: &str) -> String {
    let call = json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    json!({"choices": [{"delta": {"tool_calls": [call]}}]}).to_string()
}

fn finish(reason: &str) -> String {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]}).to_string()
}

fn calls(decoder: &StreamDecoder) -> String {
    decoder.reply().tool_calls().map(|call| format!("{}{}", call.name, call.arguments)).collect::<Vec<_>>().join(" ")
}

fn is_whole(decoder: &StreamDecoder) -> bool {
    decoder.outcome() == Some(&Outcome::Success)
}

#[test]
fn chunks_find_their_calls_however_a_server_numbers_them() {
    let first = Some(0);
    let second = Some(1);
    let cases: [(&[_], &str); 7] = [
        (&[(first, "a", "f", "{"), (second, "b", "g", "["), (first, "", "", "}"), (second, "", "", "]")], "f{} g[]"),
        (&[(None, "a", "f", "{"), (None, "", "", "}"), (None, "b", "f", "{}")], "f{} f{}"),
        (&[(first, "a", "f", "{}"), (first, "b", "g", "{}")], "f{} g{}"),
        (&[(first, "", "f", "{}"), (first, "", "f", "[]")], "f{} f[]"),
        (&[(first, "a", "f", "{"), (first, "b", "f", "}")], "f{}"),
        (&[(first, "a", "f", "{}"), (first, "a", "f", "")], "f{}"),
        (&[(first, "a", "sh", ""), (first, "", "op", "{}")], "shop{}"),
    ];
    for (chunks, expected) in cases {
        let chunks = chunks.iter().map(|(index, id, name, arguments)| tool_call_chunk(*index, id, name, arguments));
        let decoder = decode(LlmApi::OpenAi, &chunks.chain([finish("tool_calls")]).collect::<Vec<_>>());
        assert_eq!((calls(&decoder).as_str(), is_whole(&decoder)), (expected, true));
    }
}

#[test]
fn a_reply_counts_only_if_its_server_completed_it() {
    let call = |arguments| tool_call_chunk(Some(0), "a", "f", arguments);
    let done = || openai::LAST_EVENT.to_owned();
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
    let events: Vec<_> = anthropic_reply().iter().map(Value::to_string).collect();
    assert!((0..events.len()).all(|cut| !is_whole(&decode(LlmApi::Anthropic, &events[..cut]))));
    let decoder = decode(LlmApi::Anthropic, &events);
    let reply = decoder.reply();
    assert!(is_whole(&decoder));
    assert_eq!(calls(&decoder), r#"f{} g{"n":12345678901234567890.10}"#);
    assert_eq!(reply.usage, Some(Usage { input_tokens: 105, output_tokens: 9 }));

    let results = vec![("one".into(), false), ("two".into(), true)];
    let turn = Message::Turn { reply: &reply, is_native: true, includes_thinking: true, results };
    let messages = anthropic::messages(&[Message::User("Go".into()), turn, Message::User("More".into())]);
    let assistant = &messages[1]["content"];
    let user = &messages[2]["content"];
    assert_eq!(assistant[0], json!({"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}));
    assert_eq!(assistant[2]["input"].to_string(), r#"{"n":12345678901234567890.10}"#);
    assert!(assistant[1]["id"] != assistant[2]["id"]);
    assert!(assistant[2]["id"] == user[1]["tool_use_id"]);
    assert_eq!((messages.len(), &user[2]["text"]), (3, &json!("More")));
}

/// Each way to put `odd` in place of one part of a value.
fn corruptions(value: &Value, odd: &Value) -> Vec<Value> {
    let names: Vec<String> = match value {
        Value::Object(fields) => fields.keys().map(|name| format!("/{name}")).collect(),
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
    let rest =
        [tool_call_chunk(Some(0), "a", "f", "{}"), finish("stop")].map(|text| serde_json::from_str(&text).unwrap());
    let streams =
        [(LlmApi::OpenAi, [thought].into_iter().chain(rest).collect()), (LlmApi::Anthropic, anthropic_reply())];
    for (api, stream) in streams {
        for events in odd_values().iter().flat_map(|odd| corruptions(&stream.clone().into(), odd)) {
            let decoder =
                decode(api, &events.as_array().into_iter().flatten().map(Value::to_string).collect::<Vec<_>>());
            let reply = decoder.reply();
            let results = vec![(String::from("told"), false); reply.tool_calls().count()];
            let count = results.len();
            let turn = [Message::Turn { reply: &reply, is_native: true, includes_thinking: true, results }];
            let sent = Value::from([anthropic::messages(&turn), openai::messages(None, &turn)].concat()).to_string();
            assert!(decoder.outcome().is_some(), "{events}");
            assert!(sent.matches("told").count() == 2 * count, "{events}");
        }
    }
}

#[test]
fn errors_are_told_apart() {
    let now = Retryability::After(Duration::ZERO);
    let busy = Retryability::After(Duration::from_secs(1));
    let never = (Retryability::Never, None);
    let shorten = (Retryability::Never, Some(Remedy::Shorten));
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
    let classify = |status: u16, headers: Value, body: &str| {
        let (outcome, remedy) =
            outcome::classify_error(ResponseHead::of(&response(status, headers), Time::default()), body);
        (outcome.cause().unwrap().retryability, remedy)
    };
    for (status, body, expected) in cases {
        assert_eq!(classify(status, json!({}), body), expected, "{status} {body}");
    }
    let pause = |millis: &str| classify(429, json!({"retry-after": "2", "retry-after-ms": millis}), "").0;
    let expected = [250, 2_000, 2_000].map(|millis| Retryability::After(Duration::from_millis(millis)));
    assert_eq!(["250", "-1", "inf"].map(pause), expected);
}

#[test]
fn names_and_ids_fit_and_never_collide() {
    let mut names = ToolNames::default();
    let long = "é".repeat(70);
    let given = ["a.b", "a_b", "a_b", "", &long, &long].map(|name| names.assign(name));
    assert!(given.iter().all(|name| tool::sanitize_name(name) == *name), "{given:?}");
    assert_eq!((given[0].as_str(), std::collections::HashSet::from(given.clone()).len()), ("a_b", 6));

    let mut ids = ToolCallIds::default();
    assert_eq!(
        ["a", "a", "", "f:0"].map(|id| ids.assign(id, conversation::IdForm::Portable)),
        ["a", "c00000001", "c00000002", "c00000003"]
    );
    assert_eq!(["f:0"; 2].map(|id| ids.assign(id, conversation::IdForm::Any)), ["f:0", "c00000005"]);
}

#[test]
fn a_schema_becomes_a_plain_valid_object() {
    let schema = json!({"$schema": "http://json-schema.org/draft-04/schema#", "$ref": "#/definitions/base",
        "definitions": {"base": {"properties": {"a b": {"type": "array"}}, "required": ["a b"], "allOf": [{"$ref": "#"}]}},
        "oneOf": [
            {"properties": {"n": {"type": "integer", "exclusiveMinimum": true}}, "required": ["n"]},
            {"properties": {"bad": {"type": "text", "description": "Kept."}, "far": {"$ref": "other.json"}}}]});
    let spec = ToolSpec::new("f".into(), "", &schema);
    let properties = json!({"a_b": {"type": "array", "items": {}}, "n": {"type": "integer"},
        "bad": {"description": "Kept."}, "far": {}});
    assert_eq!((&spec.schema["properties"], &spec.schema["required"]), (&properties, &json!(["a_b"])));
    let restored = spec.restore(crate::util::json::parse_object(r#"{"a_b": [], "n": 1}"#).unwrap());
    assert_eq!(Value::from(restored), json!({"a b": [], "n": 1}));

    for schema in odd_values().iter().flat_map(|odd| corruptions(&schema, odd)) {
        let offered = ToolSpec::new("f".into(), "", &schema).schema;
        let is_plain = offered["type"] == "object" && offered["properties"].is_object();
        assert!(is_plain, "{schema} became {offered}");
        assert!(jsonschema::draft202012::meta::is_valid(&offered), "{schema} became {offered}");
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

/// The conversation was recorded with llama.cpp's server.
#[test]
fn a_real_conversation_reads_back_with_its_whole_requests() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tui/tests/talk.jsonl");
    let session = crate::session::Session::load(path.as_ref()).unwrap();
    let conversation = session.conversations().read(session.conversations().ids().next().unwrap()).unwrap();
    let first = &conversation.turns().next().unwrap().tool_uses[0];
    assert_eq!((&*first.request.name, &*first.request.arguments), ("shop__charge", r#"{"order": "A-17"}"#));

    let records =
        (0..session.rows().count()).filter_map(|row| serde_json::from_str(&wire_text(&session, row).ok()?).ok());
    let request =
        records.map(|record: Value| record["send"].clone()).rfind(|send| send["repeats"].is_object()).unwrap();
    let messages = &request["json"]["messages"];
    let result = &first.result.as_ref().unwrap().text;
    assert!(request["json"]["tools"].is_array());
    assert!(messages[0]["role"] == "user");
    assert!(messages[2]["content"] == **result);
}

#[test]
fn any_stream_has_an_outcome() {
    let chunks = [
        tool_call_chunk(Some(0), "a", "f", "{"),
        tool_call_chunk(Some(1), "a", "g", "{}"),
        tool_call_chunk(Some(0), "", "", "}"),
    ];
    let openai: Vec<_> = chunks.into_iter().chain([finish("tool_calls"), openai::LAST_EVENT.into()]).collect();
    let anthropic: Vec<_> = anthropic_reply().iter().map(Value::to_string).collect();
    for (api, events) in [(LlmApi::OpenAi, openai), (LlmApi::Anthropic, anthropic)] {
        crate::properties::for_texts(&[events.join("\n")], 150, |text, _| {
            let decoder = decode(api, &text.lines().map(String::from).collect::<Vec<_>>());
            let reply = decoder.reply();
            for call in reply.tool_calls() {
                _ = arguments_of(call);
            }
            assert!(decoder.outcome().is_some());
            is_whole(&decoder)
        });
    }
}
