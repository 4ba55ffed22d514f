use serde_json::{Value, json};

use super::*;
use crate::config::{Config, Target};
use crate::journal::{Event, Frame, Record, Shape};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::{CALL_TOOL, ParsedRequest};

const PEER: Digest = Digest([1; 16]);
const LINK: LinkId = LinkId(1);

fn kept(hasher: &mut PayloadHasher, line: String) -> String {
    hasher.apply(line.as_bytes()).map_or(line, |(kept, _)| String::from_utf8(kept).unwrap())
}

/// A hasher that withholds only the tool `charge`.
fn hasher() -> PayloadHasher {
    let mut hasher =
        PayloadHasher::new(HashKey::new(b"key"), HashMap::from([(LINK, PEER), (LinkId(2), Digest([2; 16]))]));
    hasher.apply_privacy_rules(PEER, &Config::default().standalone(None, Target::url("http://shop.test".into())));
    hasher.mark_hashed(PEER, CallId::from_bits(1), CALL_TOOL, "charge");
    hasher
}

fn written(hasher: &mut PayloadHasher, event: Event<'_>) -> String {
    let line = kept(hasher, serde_json::to_string(&Record { t: 1, event }).unwrap());
    assert!(serde_json::from_str::<Record<'_>>(&line).is_ok(), "{line}");
    line
}

fn sent(hasher: &mut PayloadHasher, id: u8, tool: &str, arguments: &Value) -> String {
    let text = json!({"id": id, "method": CALL_TOOL, "params": {"name": tool, "arguments": arguments}}).to_string();
    written(hasher, Event::Send(Frame::new(LINK, text.as_bytes())))
}

fn is_answer_kept(hasher: &mut PayloadHasher, id: u8) -> bool {
    let text = json!({"id": id, "result": {"content": "PLANTED"}}).to_string();
    written(hasher, Event::Recv(Frame::new(LINK, text.as_bytes()))).contains("PLANTED")
}

#[test]
fn no_shape_of_frame_lets_content_through() {
    #[rustfmt::skip]
    let pieces: [&[u8]; 22] = [
        b"{", b"}", b"[", b"]", b",", b"\"PLANTED\"", b"\"PLANTED\":", b"\"result\":", b"\"error\":", b"\"params\":",
        b"\"message\":", b"\"status\":", b"\"data\":", b"\"id\":1,", b"null", b"data: ", b"event: ", b"\n", b"\xff",
        b"{\"id\":1,\"result\":", b"{\"method\":\"tools/call\",\"params\":{\"arguments\":", b"{\"PLANTED\":\"PLANTED\"}",
    ];
    let mut hasher = hasher();
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..20_000 {
        let mut bytes: Vec<u8> = (0..rng.usize(..6)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect();
        bytes.extend(b"}".repeat(rng.usize(..3)));
        let shape = [None, None, Some(Shape::Event), Some(Shape::Cut)][round % 4];
        let frame = Frame { shape, ..Frame::new(LINK, &bytes) };
        let line = written(&mut hasher, if round % 3 == 0 { Event::Send(frame) } else { Event::Recv(frame) });
        assert!(!line.contains("PLANTED"), "{line}");
        assert!(!line.contains("base64"), "{line}");
    }
}

#[test]
fn an_answer_is_kept_only_if_it_can_be_for_no_withheld_request() {
    let mut hasher = hasher();
    let arguments = json!({"order": "PLANTED"});
    assert!(sent(&mut hasher, 1, "list", &arguments).contains("PLANTED"));
    assert!(!sent(&mut hasher, 2, "charge", &arguments).contains("PLANTED"));
    for tool in ["list", "charge"] {
        sent(&mut hasher, 3, tool, &arguments);
    }
    assert_eq!([1, 1, 2, 3, 3, 4].map(|id| is_answer_kept(&mut hasher, id)), [true, false, false, false, false, false]);
}

#[test]
fn a_decoder_derives_the_fingerprint_that_a_guard_computes() {
    let mut hasher = hasher();
    let hash_key = HashKey::new(b"key");
    for arguments in [json!({}), json!({"b": 1, "a": [2]}), json!({"meta": {"idempotency-key": "k", "x": 1}, "y": 2})] {
        let line = sent(&mut hasher, 1, "charge", &arguments);
        let Event::Send(frame) = serde_json::from_str::<Record<'_>>(&line).unwrap().event else { panic!("{line}") };
        let texts = texts_of(&frame).0;
        let messages = Message::parse(&texts[0]);
        let request = ParsedRequest::new(&messages[0]);
        let computed = |hash_key: &HashKey| hash_key.fingerprint(PEER, CALL_TOOL, "charge", &arguments, None);
        assert_eq!(request.fingerprint(PEER, &request.arguments()), computed(&hash_key));
        if arguments != json!({}) {
            assert_ne!(computed(&HashKey::new(b"another")), computed(&hash_key));
            assert_eq!(hash_key.restore_arguments(CALL_TOOL, &request.arguments(), arguments.clone()), Some(arguments));
            assert_eq!(hash_key.restore_arguments(CALL_TOOL, &request.arguments(), json!({"b": 2})), None);
        }
    }
}

#[test]
fn an_observed_call_keeps_its_content_only_if_its_tool_may() {
    let mut hasher = hasher();
    let content = json!([{"type": "text", "text": "PLANTED"}]);
    for (link, id, tool, is_kept) in
        [(1, "a", "charge", false), (1, "b", "list", true), (1, "a", "list", false), (9, "c", "list", false)]
    {
        let mut apply = |record: Value| {
            let line = kept(&mut hasher, record.to_string());
            assert!(serde_json::from_str::<Record<'_>>(&line).is_ok(), "{line}");
            line
        };
        let start = apply(json!({"t": 1, "observed": {
            "link": link, "id": id, "method": CALL_TOOL, "name": tool, "meta": {"note": "PLANTED", "budgetMs": 5},
            "arguments": {"json": {"order": "PLANTED", "idempotency_key": "k1"}},
        }}));
        assert_eq!(start.contains("PLANTED"), link == 1 && tool == "list", "{start}");
        assert!(start.contains("k1"), "{start}");
        assert!(start.contains("budgetMs"), "{start}");
        for (outcome, verdict) in [
            (json!({"link": link, "id": id, "how": "timed_out", "text": "PLANTED"}), "timed_out"),
            (json!({"link": link, "id": id, "result": {"content": content, "isError": true}}), r#""isError":true"#),
            (json!({"link": link, "id": id, "error": {"code": -32602, "message": "PLANTED"}}), "-32602"),
        ] {
            let line = apply(json!({"t": 2, "outcome": outcome}));
            assert_eq!(line.contains("PLANTED"), is_kept, "{line}");
            assert!(line.contains(verdict), "{line}");
        }
    }
}

#[test]
fn a_record_of_an_unknown_kind_keeps_only_ids_and_words() {
    let update = json!({"statusUpdate": {"taskId": "t1", "status": {"state": "completed", "message": "PLANTED"}}});
    let frame = |link: u8| json!({"link": link, "json": update, "how": "accepted", "from": "PLANTED"});
    let mut hasher = hasher();
    let mut apply = |body: Value| kept(&mut hasher, json!({"t": 1, "later": body}).to_string());
    for line in [frame(1), frame(9), json!({"frame": frame(1), "more": [{"any": "PLANTED"}]})].map(&mut apply) {
        assert!(!line.contains("PLANTED"), "{line}");
        for word in ["t1", "completed", "accepted"] {
            assert!(line.contains(word), "{word} is not in {line}");
        }
    }
    assert!(apply(frame(2)).contains("PLANTED"));
}
