use std::collections::BTreeSet;
use std::io::{self, Cursor, Seek, Write};
use std::path::Path;

use serde_json::Value;

use super::source::Limits;
use crate::engine::State;
use crate::journal::Record;
use crate::session::{Report, Session};

const FIXTURES: [&str; 5] = [
    include_str!("../../tests/fixtures/import/claude.jsonl"),
    include_str!("../../tests/fixtures/import/codex.jsonl"),
    include_str!("../../tests/fixtures/import/mcpsnoop.jsonl"),
    include_str!("../../tests/fixtures/import/otlp.jsonl"),
    include_str!("../../tests/fixtures/import/archive.har"),
];

/// Every call as `--json` prints it, and the damage.
fn read(bytes: &[u8]) -> Option<(Vec<String>, Vec<String>)> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let session = Session::load(file.path()).ok()?;
    assert!(!session.is_live);
    assert!(session.path() == file.path());
    let report = |call| serde_json::to_string(&Report::new(&session, call).unwrap()).unwrap();
    Some((session.calls().iter().map(report).collect(), session.damage().map(String::from).collect()))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_calls() {
    for text in FIXTURES {
        let plain = read(text.as_bytes()).unwrap();
        assert!(!plain.0.is_empty(), "{plain:?}");
        assert!(plain.1.is_empty(), "{plain:?}");
        let documents: Vec<Value> = serde_json::Deserializer::from_str(text).into_iter().map(Result::unwrap).collect();
        let (first, second) = text.as_bytes().split_at(text.len() / 2);
        let forms: [Vec<u8>; 9] = [
            format!("\u{feff}\n# saved by hand\n{}", text.replace('\n', "\r\n\r\n")).into(),
            text.replace('\n', "\r").into(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            gzip(&format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>()),
            documents.iter().flat_map(|document| format!("{document:#}\n").into_bytes()).collect(),
            documents.iter().flat_map(|document| document.to_string().into_bytes()).collect(),
            format!("{:#}", Value::from(documents.clone())).into(),
            [gzip(first), gzip(second)].concat(),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
        ];
        for (number, form) in forms.iter().enumerate() {
            assert_eq!(read(form).as_ref(), Some(&plain), "form {number}");
        }
    }
}

#[test]
fn a_line_that_is_cut_anywhere_is_named_and_hides_no_other() {
    for text in &FIXTURES[..4] {
        let plain = read(text.as_bytes()).unwrap().0;
        let lines = text.lines().collect::<Vec<&str>>();
        // The file still has the whole line after the cut copy, so the calls have to come out the same.
        let line = if text.contains("batches") { lines[0] } else { lines[2] };
        for len in (1..line.len()).step_by(5).filter(|len| line.is_char_boundary(*len)) {
            let (calls, damage) =
                read(format!("{}\n{}\n{}", lines[0], &line[..len], lines[1..].join("\n")).as_bytes()).unwrap();
            assert!(matches!(&damage[..], [only] if only.starts_with("line 2 ")), "{damage:?} for {}", &line[..len]);
            assert_eq!(calls, plain, "{}", &line[..len]);
        }
    }
}

#[test]
fn only_what_could_not_be_read_counts_as_damage() {
    let unmatched = r#"{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"nobody"}]}}"#;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{unmatched}\n{{\"type\":\"user\" oops}}\n").unwrap();
    let session = Session::load(file.path()).unwrap();
    assert_eq!(session.damage().collect::<Vec<&str>>(), ["line 2 is damaged and was skipped: expected `,` or `}`"]);
    assert_eq!(session.state.warnings, ["left out: 1 result for which the file holds no call"]);
}

#[test]
fn a_har_status_may_be_a_quoted_number() {
    let quoted = regex::Regex::new(r#""status":(\d+)"#).unwrap().replace_all(FIXTURES[4], r#""status":"$1""#);
    assert!(quoted.contains(r#""status":"200""#));
    assert_eq!(read(quoted.as_bytes()).unwrap(), read(FIXTURES[4].as_bytes()).unwrap());
}

#[test]
fn a_trace_without_frames_is_recorded_without_frames() {
    for text in [FIXTURES[0], FIXTURES[1], FIXTURES[3]] {
        let super::Converted { file, .. } =
            super::convert(Path::new("trace"), text.as_bytes(), super::source::LIMITS).unwrap();
        (&*file).rewind().unwrap();
        let recording = io::read_to_string(&*file).unwrap();
        let kind = |line| serde_json::from_str::<Record<'_>>(line).unwrap().event.kind();
        let kinds = recording.lines().skip(1).map(kind);
        let kinds: BTreeSet<&str> = kinds.filter(|kind| !["agent", "message"].contains(kind)).collect();
        assert_eq!(kinds, BTreeSet::from(["peer", "open", "observed", "outcome", "close"]));
    }
}

/// Release 0.1.0 converted these traces into frames. The reports include each call's id and key.
#[test]
fn a_trace_gives_the_same_calls_as_its_recording_in_format_1() {
    let recordings = [
        (FIXTURES[0], include_str!("../../tests/fixtures/format-1-import-claude.jsonl")),
        (FIXTURES[3], include_str!("../../tests/fixtures/format-1-import-otlp.jsonl")),
    ];
    for (trace, recording) in recordings {
        // A failed command is now explained by its exit code.
        let old_words = "he tool reported an error (Exit code 2 make: test ";
        let (calls, damage) = read(recording.as_bytes()).unwrap();
        let calls = calls.iter().map(|call| {
            let call = call.replace(&format!("T{old_words}"), "It exited with code 2 (");
            call.replace(&format!("t{old_words}"), "it exited with code 2 (")
        });
        assert_eq!(read(trace.as_bytes()).unwrap(), (calls.collect(), damage));
    }
}

#[test]
fn an_observed_call_is_a_step_of_its_parent() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let recording = r#"{"indoubt":2,"session":"s","started":"2026-01-01T00:00:00Z","version":"0.2.0"}
{"t":1,"observed":{"link":1,"id":"a","source_id":"a","method":"tools/call","name":"Task","arguments":{"json":{}}}}
{"t":2,"observed":{"link":2,"id":"b","parent":"a","method":"tools/call","name":"list","is_read":true}}
{"t":3,"outcome":{"link":2,"id":"b","result":{"content":[]}}}
{"t":4,"outcome":{"link":1,"id":"a","how":"timed_out"}}
{"t":5,"outcome":{"link":1,"id":"c","how":"success"}}
"#;
    file.write_all(recording.as_bytes()).unwrap();
    let session = Session::load(file.path()).unwrap();
    let calls: Vec<_> = session.calls().iter().collect();
    let [parent, child] = calls[..] else { panic!("{} calls", calls.len()) };
    assert_eq!([parent.state(), child.state()], [State::InDoubt, State::Done]);
    assert_eq!(child.parent, Some(parent.id));
    assert!(child.is_own_work());
    assert_eq!(session.payloads().arguments(child).unwrap().0, "null");
    assert_eq!(session.state.warnings.len(), 1);
}

#[test]
fn a_packed_file_that_is_cut_short_opens_as_far_as_it_goes() {
    let packed = gzip(FIXTURES[0].as_bytes());
    let (calls, damage) = read(&packed[..packed.len() * 3 / 4]).unwrap();
    assert!(!calls.is_empty(), "{damage:?}");
    assert!(damage.last().unwrap().contains("all after it"), "{damage:?}");
}

#[test]
fn unpacking_stops_at_its_limits() {
    let packed = zstd::encode_all((FIXTURES[0].to_owned() + &"\n".repeat(1 << 20)).as_bytes(), 1).unwrap();
    let refusal =
        |limits| super::convert(Path::new("big"), Cursor::new(packed.clone()), limits).unwrap_err().to_string();
    assert!(
        refusal(Limits { always_allowed_bytes: 1 << 10, max_ratio: 200, max_bytes: 1 << 30 })
            .contains("over 200 times its size")
    );
    assert!(
        refusal(Limits { always_allowed_bytes: 1 << 30, max_ratio: 200, max_bytes: 1 << 19 })
            .contains("over the limit")
    );
}

#[test]
fn deep_nesting_and_half_a_surrogate_pair_are_no_damage() {
    let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
    let text = FIXTURES[0].replace(r#""order.txt""#, &deep).replace("paid", r"paid \ud83d");
    let (calls, damage) = read(text.as_bytes()).unwrap();
    assert_eq!((calls.len(), damage.len()), (read(FIXTURES[0].as_bytes()).unwrap().0.len(), 0));
}

#[test]
fn no_mutation_of_a_trace_panics() {
    const VALUES: [&str; 10] = [
        "null",
        "-1",
        "1e999",
        "18446744073709551615",
        "[]",
        "{}",
        "true",
        r#""""#,
        r#""é\ud800""#,
        r#""0000000000000002""#,
    ];
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = FIXTURES[rng.usize(..FIXTURES.len())].as_bytes().to_vec();
        for _ in 0..rng.usize(1..12) {
            let at = rng.usize(..=bytes.len());
            let to = bytes.len().min(at + rng.usize(..300));
            match rng.u8(..8) {
                0 => drop(bytes.drain(at..to)),
                1 => bytes.extend_from_within(at..to),
                2 => bytes.insert(at, rng.u8(..)),
                _ => {
                    let Some(colon) = memchr::memmem::find(&bytes[at..], b"\":").map(|offset| at + offset + 2) else {
                        continue;
                    };
                    let value = format!(r#"{},"was":"#, VALUES[rng.usize(..VALUES.len())]);
                    bytes.splice(colon..colon, value.bytes());
                }
            }
        }
        assert_eq!(read(&bytes), read(&bytes), "seed {seed}");
    }
}
