use serde_json::{Value, json};

use super::*;
use crate::config::{Config, Target};
use crate::journal::{Event, Frame, Record, Shape};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::{CALL_TOOL, ParsedRequest};

const PEER: Digest = Digest([1; 16]);
const LINK: LinkId = LinkId(1);

/// A veil over the tool `charge` alone.
fn kept(veil: &mut PayloadHasher, line: String) -> String {
    veil.apply(line.as_bytes()).map_or(line, |(kept, _)| String::from_utf8(kept).unwrap())
}

fn hasher() -> PayloadHasher {
    let mut veil =
        PayloadHasher::new(HashKey::new(b"key"), HashMap::from([(LINK, PEER), (LinkId(2), Digest([2; 16]))]));
    veil.apply_privacy_rules(PEER, &Config::default().standalone(None, Target::url("http://shop.test".into())));
    veil.mark_hashed(PEER, CallId::from_bits(1), CALL_TOOL, "charge");
    veil
}

fn written(veil: &mut PayloadHasher, event: Event<'_>) -> String {
    let line = kept(veil, serde_json::to_string(&Record { t: 1, event }).unwrap());
    assert!(serde_json::from_str::<Record<'_>>(&line).is_ok(), "{line}");
    line
}

fn sent(veil: &mut PayloadHasher, id: u8, tool: &str, arguments: &Value) -> String {
    let text = json!({"id": id, "method": CALL_TOOL, "params": {"name": tool, "arguments": arguments}}).to_string();
    written(veil, Event::Send(Frame::new(LINK, text.as_bytes())))
}

fn is_answer_kept(veil: &mut PayloadHasher, id: u8) -> bool {
    let text = json!({"id": id, "result": {"content": "PLANTED"}}).to_string();
    written(veil, Event::Recv(Frame::new(LINK, text.as_bytes()))).contains("PLANTED")
}

#[test]
fn no_shape_of_frame_lets_content_through() {
    #[rustfmt::skip]
    let pieces: [&[u8]; 22] = [
        b"{", b"}", b"[", b"]", b",", b"\"PLANTED\"", b"\"PLANTED\":", b"\"result\":", b"\"error\":", b"\"params\":",
        b"\"message\":", b"\"status\":", b"\"data\":", b"\"id\":1,", b"null", b"data: ", b"event: ", b"\n", b"\xff",
        b"{\"id\":1,\"result\":", b"{\"method\":\"tools/call\",\"params\":{\"arguments\":", b"{\"PLANTED\":\"PLANTED\"}",
    ];
    let (mut veil, mut rng) = (hasher(), fastrand::Rng::with_seed(1));
    for round in 0..20_000 {
        let mut bytes: Vec<u8> = (0..rng.usize(..6)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect();
        bytes.extend(b"}".repeat(rng.usize(..3)));
        let shape = [None, None, Some(Shape::Event), Some(Shape::Cut)][round % 4];
        let frame = Frame { shape, ..Frame::new(LINK, &bytes) };
        let line = written(&mut veil, if round % 3 == 0 { Event::Send(frame) } else { Event::Recv(frame) });
        assert!(!line.contains("PLANTED") && !line.contains("base64"), "{line}");
    }
}

#[test]
fn an_answer_is_kept_only_if_it_can_be_for_no_withheld_request() {
    let (mut veil, arguments) = (hasher(), json!({"order": "PLANTED"}));
    assert!(sent(&mut veil, 1, "list", &arguments).contains("PLANTED"));
    assert!(!sent(&mut veil, 2, "charge", &arguments).contains("PLANTED"));
    ["list", "charge"].iter().for_each(|tool| _ = sent(&mut veil, 3, tool, &arguments));
    assert_eq!([1, 1, 2, 3, 3, 4].map(|id| is_answer_kept(&mut veil, id)), [true, false, false, false, false, false]);
}

#[test]
fn a_decoder_derives_the_fingerprint_that_a_guard_computes() {
    let (mut veil, seal) = (hasher(), HashKey::new(b"key"));
    for arguments in [json!({}), json!({"b": 1, "a": [2]}), json!({"meta": {"idempotency-key": "k", "x": 1}, "y": 2})] {
        let line = sent(&mut veil, 1, "charge", &arguments);
        let Event::Send(frame) = serde_json::from_str::<Record<'_>>(&line).unwrap().event else { panic!("{line}") };
        let texts = texts_of(&frame).0;
        let messages = Message::parse(&texts[0]);
        let asking = ParsedRequest::new(&messages[0]);
        let computed = |seal: &HashKey| seal.fingerprint(PEER, CALL_TOOL, "charge", &arguments, None);
        assert_eq!(asking.fingerprint(PEER, &asking.arguments()), computed(&seal));
        if arguments != json!({}) {
            assert_ne!(computed(&HashKey::new(b"another")), computed(&seal));
            assert_eq!(seal.restore_arguments(CALL_TOOL, &asking.arguments(), arguments.clone()), Some(arguments));
            assert_eq!(seal.restore_arguments(CALL_TOOL, &asking.arguments(), json!({"b": 2})), None);
        }
    }
}

#[test]
fn a_record_of_an_unknown_kind_keeps_only_ids_and_words() {
    let update = json!({"statusUpdate": {"taskId": "t1", "status": {"state": "completed", "message": "PLANTED"}}});
    let frame = |link: u8| json!({"link": link, "json": update, "how": "accepted", "from": "PLANTED"});
    let mut veil = hasher();
    let mut apply = |body: Value| kept(&mut veil, json!({"t": 1, "later": body}).to_string());
    for line in [frame(1), frame(9), json!({"frame": frame(1), "more": [{"any": "PLANTED"}]})].map(&mut apply) {
        assert!(
            !line.contains("PLANTED") && ["t1", "completed", "accepted"].iter().all(|it| line.contains(it)),
            "{line}"
        );
    }
    assert!(apply(frame(2)).contains("PLANTED"));
}
