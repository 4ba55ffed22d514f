//! JSON, text, lines, event streams, recordings and tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jsonwebtoken::{EncodingKey, Header};
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::{chunks, for_bytes, for_texts, saved};
use crate::journal::{Entry, Reader};
use crate::net::oauth::{self, Challenge, Claims};
use crate::net::{Lines, Segment, sse};
use crate::protocol::jsonrpc::{self, Message};
use crate::util::jose::Keys;
use crate::util::json::{self, Outline};
use crate::util::text::{self, is_terminal_control};

const JSON: [&str; 4] = [
    r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a\"b\\","arguments":{"n":[1.50,-2e3,{}]}}}"#,
    r#"[{"id":"x","result":{"text":"NaN é\u009b"}}, {"id":null,"error":{"code":-32600}}, 7]"#,
    "{ \"a\" : [ [ ] , true ,\n null ] , \"a\" : \"\u{202e}\" }",
    r#"{"id":2,"result":{"low":-Infinity,"mean":NaN}}"#,
];
const EVENTS: [&str; 3] = [
    "event: message\nid: 7\ndata: {\"id\":1}\n\n: ping\n\ndata: a\ndata:b\n\n",
    "\u{feff}retry: 5\r\ndata: x\r\n\r\nevent: endpoint\r\ndata: /post\r\n\r\n",
    "data: 1\r\rdata\rdata:  2\r\r",
];

#[test]
fn json_means_the_same_however_it_is_laid_out() {
    for_texts(&JSON, 1_500, |text, _| {
        json::brief(text, &[]);
        let Ok(outline) = Outline::new(text.to_owned()) else { return false };
        let compact = json::compact(text);
        assert_eq!(json::compact(&outline.pretty()), compact);
        assert_eq!(json::raw(text).get(), compact);
        let escaped = json::escape_controls(&compact);
        assert!(!escaped.contains(is_terminal_control));
        let Ok(value) = serde_json::from_str::<Value>(text) else { return true };
        assert_eq!(serde_json::from_str::<Value>(&escaped).unwrap(), value);
        let sorted: Value = serde_json::from_str(&serde_json::to_string(&json::Sorted(&value)).unwrap()).unwrap();
        assert_eq!((json::digest(&sorted), sorted), (json::digest(&value), value));
        true
    });
}

#[test]
fn a_message_is_what_a_full_parse_finds_and_valid_json_is_never_repaired() {
    for_texts(&JSON, 1_500, |text, _| {
        let messages = Message::parse(text);
        let repaired = jsonrpc::replace_non_finite(text);
        assert_eq!(repaired.as_deref().and_then(jsonrpc::replace_non_finite), None);
        let Ok(value) = serde_json::from_str::<Value>(text) else { return false };
        assert_eq!(repaired, None);
        let batch = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        for message in &messages {
            let id = message.id.map(|id| serde_json::from_str::<Value>(id.get()).unwrap());
            assert!(
                batch
                    .iter()
                    .any(|item| item.get("id") == id.as_ref() && item["method"].as_str() == message.method.as_deref())
            );
        }
        !messages.is_empty()
    });
}

#[test]
fn shown_text_is_harmless_and_fits() {
    for_texts(
        &["plain words", "\x1b]0;title\x07 日本語\te\u{301}\r\n👩‍👩‍👧 \u{2066}x", "لا ❤\u{fe0f}"],
        1_500,
        |text, rng| {
            let shown = text::sanitize(text);
            let width = rng.usize(..24);
            assert_eq!(shown == text, !text.contains(is_terminal_control));
            let lines = text::sanitize_lines(text).replace('\n', "");
            let truncated = text::truncate(text, width);
            let cell = text::cell(text, width);
            assert!(
                [&*shown, &lines, &truncated, &cell, &text::excerpt(text)]
                    .iter()
                    .all(|output| !output.contains(is_terminal_control))
            );
            assert!(truncated.width() <= width, "{truncated:?} in {width}");
            assert_eq!(cell.width(), width, "{cell:?}");
            true
        },
    );
}

#[test]
fn a_duration_is_shown_as_one_that_reads_back_no_longer() {
    for_texts(&["250ms", "1h 30m", "2.5s", "99years", "18446744073709551615s 999999999ns"], 1_000, |text, _| {
        let Ok(span) = text::parse_duration(text) else { return false };
        let shown = text::parse_duration(&text::duration(span)).unwrap();
        assert!(span.as_micros() < 100 || (span / 2..=span).contains(&shown));
        true
    });
}

#[test]
fn lines_are_the_same_however_they_arrive() {
    const LIMIT: usize = 20;
    for_bytes(&EVENTS, 1_000, |bytes, rng| {
        let mut lines = Lines::new(LIMIT);
        let mut segments: Vec<Segment> = chunks(bytes, rng).into_iter().flat_map(|chunk| lines.push(chunk)).collect();
        segments.extend(lines.finish());
        let expected: Vec<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        assert_eq!(segments.len(), expected.len());
        for (segment, line) in segments.iter().zip(expected) {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            match segment {
                Segment::Whole(whole) => {
                    assert_eq!(whole, line);
                    assert!(line.len() <= LIMIT);
                }
                Segment::Truncated(start) => {
                    assert!(line.starts_with(start));
                    assert!(line.len() > LIMIT);
                }
            }
        }
        true
    });
}

/// The data of each event, exactly as the standard defines it, and with the last one taken as ended.
fn standard_data(stream: &str) -> Vec<String> {
    let stream = stream.replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<&str> = stream.split('\n').collect();
    let data = |event: &[&str]| {
        let fields = event.iter().map(|line| line.split_once(':').unwrap_or((line, "")));
        let values =
            fields.filter(|(name, _)| *name == "data").map(|(_, value)| value.strip_prefix(' ').unwrap_or(value));
        values.collect::<Vec<_>>().join("\n")
    };
    lines.split(|line| line.is_empty()).map(data).filter(|data| !data.trim().is_empty()).collect()
}

#[test]
fn events_are_those_of_the_standard_however_they_arrive() {
    for_bytes(&EVENTS, 1_000, |bytes, rng| {
        let mut blocks = sse::Blocks::default();
        let mut kept = Vec::new();
        let mut data = Vec::new();
        for segment in chunks(bytes, rng).into_iter().chain([&b"\n\n\n"[..]]).flat_map(|chunk| blocks.push(chunk)) {
            let Segment::Whole(block) = segment else { panic!("a short block was cut") };
            let text = String::from_utf8_lossy(&block);
            assert!(sse::endpoint(&text).is_none_or(|path| !path.contains(['\r', '\n'])));
            data.extend(sse::data(&text));
            kept.extend(block);
        }
        assert_eq!(kept, [bytes, b"\n\n\n"].concat());
        let text = String::from_utf8_lossy(bytes);
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        // A byte order mark is forgiven at the start of any block, which the standard does not ask for.
        assert!(text.contains('\u{feff}') || data == standard_data(text), "{data:?}");
        !data.is_empty()
    });
}

#[test]
fn damage_to_a_recording_hides_no_line_that_is_whole() {
    let recording = include_str!("../../tests/fixtures/format-1-http.jsonl");
    let (header, records) = recording.split_once('\n').unwrap();
    for_bytes(&[records], 60, |bytes, rng| {
        _ = Reader::open(saved(bytes).path());
        let whole = [header.as_bytes(), b"\n", bytes].concat();
        let file = saved(&whole);
        let mut reader = Reader::open(file.path()).unwrap();
        let mut spans = Vec::new();
        let mut note = |entry: Entry<'_>| {
            if let Entry::Record(span, _) = entry {
                spans.push(span);
            }
        };
        while !reader.read(rng.u64(1..4_000), &mut note).unwrap().is_caught_up {}
        let is_intact = |line: &&[u8]| records.lines().any(|record| record.as_bytes() == *line);
        let read: Vec<Vec<u8>> = spans.iter().map(|span| reader.fetch(*span).unwrap()).collect();
        let read: Vec<_> = read.iter().map(|line| line.strip_suffix(b"\n").unwrap_or(line)).filter(is_intact).collect();
        assert_eq!(read, bytes.split(|byte| *byte == b'\n').filter(is_intact).collect::<Vec<_>>());
        !read.is_empty()
    });
}

#[test]
fn no_token_passes_but_the_one_that_was_signed() {
    let key = json!({"keys": [{"kty": "oct", "kid": "k", "k": BASE64_URL_SAFE_NO_PAD.encode("a shared secret")}]});
    let claims = json!({"iss": "courier", "aud": "us", "exp": 1_u64 << 40});
    let secret = EncodingKey::from_secret(b"a shared secret").unwrap();
    let token = jsonwebtoken::encode(&Header::default(), &claims, &secret).unwrap();
    let keys = Keys::parse(&key.to_string()).unwrap();
    for_texts(&[&token], 500, |text, _| {
        assert_eq!(keys.check_token(text, "courier", "us").is_ok(), text == token);
        true
    });
    let others = [
        key.to_string(),
        r#"{"kty":"RSA","n":"AQAB","e":"AQAB"}"#.into(),
        r#"{"kty":"EC","crv":"P-256","x":"AQAB","y":"AQAB"}"#.into(),
        r#"{"kty":"OKP","crv":"Ed25519","x":"AQAB"}"#.into(),
        "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=\n-----END PUBLIC KEY-----".into(),
    ];
    for_texts(&others, 500, |text, _| {
        let Some(keys) = Keys::parse(text).map(Keys::public) else { return false };
        assert!(keys.check_token(&token, "courier", "us").is_err());
        for algorithm in ["HS256", "RS256", "ES256", "EdDSA"] {
            let protected = BASE64_URL_SAFE_NO_PAD.encode(json!({"alg": algorithm}).to_string());
            assert!(!keys.verify_detached(&protected, b"a card", "AQAB"));
        }
        true
    });
}

#[test]
fn an_identity_never_holds_its_credential() {
    const SIGNATURE: &str = "c2lnbmF0dXJl";
    let samples = [
        r#"{"sub":"é","iss":"https://i","aud":["a","b"],"exp":1900000000,"act":{"sub":"x","act":{}},"amr":["pwd"]}"#,
        "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20260101/eu-west-1/lambda/aws4_request, SignedHeaders=host",
    ];
    for_bytes(&samples, 600, |bytes, _| {
        let token = format!("eyJhbGciOiJub25lIn0.{}.{SIGNATURE}", BASE64_URL_SAFE_NO_PAD.encode(bytes));
        let claims = Claims::of(&token);
        assert_eq!(claims.is_some(), serde_json::from_slice::<Value>(bytes).is_ok_and(|value| value.is_object()));
        let values =
            [format!("Bearer {token}").into_bytes(), [bytes, b"/////, Signature=", SIGNATURE.as_bytes()].concat()];
        for value in values.iter().flat_map(|value| HeaderValue::from_bytes(value)) {
            let identity = oauth::identity(&HeaderMap::from_iter([(AUTHORIZATION, value)])).unwrap();
            assert!(!serde_json::to_string(&identity).unwrap().contains(SIGNATURE));
        }
        claims.and_then(|claims| claims.expiry()).is_some()
    });
}

#[test]
fn a_challenge_gives_only_plain_scopes() {
    let sample = r#"Bearer error="insufficient_scope", scope="read write", resource_metadata="https://shop.example/m""#;
    let from = "https://shop.example/mcp".parse().unwrap();
    for_bytes(&[sample], 500, |bytes, _| {
        let Ok(value) = HeaderValue::from_bytes(bytes) else { return false };
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, value)]);
        let scopes = Challenge::of(StatusCode::UNAUTHORIZED, &headers, &from).unwrap().scopes;
        for scope in &scopes {
            assert!(!scope.is_empty());
            assert!(scope.bytes().all(|byte| byte.is_ascii_graphic()), "{scope:?}");
        }
        !scopes.is_empty()
    });
}
