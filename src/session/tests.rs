//! Recordings as they are found: old, cut short, damaged and saved by other editors.

use std::fs::{self, File};
use std::io::Write;

use tempfile::NamedTempFile;

use super::{Filter, Report, Session, Timeline, next_actions, timeline_entries};
use crate::engine::{Call, CallIndex, Explainer, Flag, State};
use crate::journal::{Error, FORMAT, Writer};
use crate::session::{latest_catalog, wire_line, wire_text};

/// One charge through four processes: killed, resolved as not run, lost to a 502, and forced.
const HTTP: &str = include_str!("../../tests/fixtures/format-1-http.jsonl");
/// The demo's story.
const STDIO: &str = include_str!("../../tests/fixtures/format-1-stdio.jsonl");
/// A send whose reply is lost: its task is found, polled, left by a crash, attached to and cancelled.
const A2A: &str = include_str!("../../tests/fixtures/format-1-a2a.jsonl");
/// A guard's session: a login with masks in it, and equal payments of two users, the first with a lost reply.
const GUARD: &str = include_str!("../../tests/fixtures/format-2-guard.jsonl");

fn save(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn work(session: &Session) -> impl Iterator<Item = &Call> {
    session.calls().iter().filter(|call| call.target.is_work() && call.parent.is_none())
}

fn verdicts(session: &Session) -> Vec<String> {
    let verdict = |call: &Call| {
        let flags: String = call.flags().map(|flag| format!(" {}", flag.name())).collect();
        let basis = call.basis().names().join("+");
        format!("{} {} {} on {basis}{flags}", call.target.name, call.state().name(), call.runs())
    };
    work(session).map(verdict).collect()
}

/// The `--json` report of each call in a recording.
fn reports(session: &Session) -> Vec<String> {
    session.calls().iter().map(|call| serde_json::to_string(&Report::new(session, call).unwrap()).unwrap()).collect()
}

fn reports_of(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let file = save(bytes);
    let session = Session::load(file.path()).unwrap();
    assert_eq!([&session.state.warnings[..], &session.state.damage.messages].concat(), [""; 0]);
    reports(&session)
}

#[test]
fn recordings_of_format_1_keep_their_verdicts() {
    let http = save(HTTP);
    let stdio = save(STDIO);
    let session = Session::load(http.path()).unwrap();
    assert_eq!(verdicts(&session), ["charge done 1–2 on wire+operator maybe_duplicate overlap"]);
    let charge = work(&session).next().unwrap();
    assert_eq!(charge.key.as_ref().unwrap().as_str(), "nightly-A-17");
    assert_eq!(session.payloads().arguments(charge).unwrap().0, r#"{"order":"A-17"}"#);
    assert_eq!(session.payloads().answer(charge).unwrap().unwrap().readable(), "charged 40 €");
    assert_eq!(
        verdicts(&Session::load(stdio.path()).unwrap()),
        [
            "list_orders done 1–2 on wire",
            "charge_card done 1 on wire+rule",
            "create_invoice done 1 on wire+rule overlap",
            "refund done 1 on wire",
        ]
    );
}

#[test]
fn a_recording_of_format_2_keeps_its_verdicts_masks_and_callers() {
    let file = save(GUARD);
    let session = Session::load(file.path()).unwrap();
    assert_eq!(verdicts(&session), ["login done 1 on wire", "pay in_doubt 0–1 on wire", "pay done 1 on wire"]);
    let calls: Vec<&Call> = work(&session).collect();
    assert!(session.payloads().arguments(calls[0]).unwrap().0.ends_with(r#"]","note":"[secret:quoted]"}"#));
    assert_eq!(session.withheld().lost_secret_in_arguments(calls[0]).unwrap().as_deref(), Some("[secret:password]"));
    assert_ne!(calls[1].callers, calls[2].callers);
}

#[test]
fn a_recording_of_a_send_keeps_its_verdict_at_each_step() {
    let until = |record: &str| &A2A[..A2A[..A2A.find(record).unwrap()].rfind('\n').unwrap()];
    for (recording, verdict) in [
        (until(r#""step":"found""#), "send in_doubt 0–1 on wire"),
        (until(r#""adopt""#), "send in_doubt 1 on wire orphan"),
        (A2A, "send canceled 1 on wire over_budget"),
    ] {
        assert_eq!(verdicts(&Session::load(save(recording).path()).unwrap()), [verdict]);
    }
    let file = save(A2A);
    let session = Session::load(file.path()).unwrap();
    assert_eq!(
        session.payloads().answer(work(&session).next().unwrap()).unwrap().unwrap().readable(),
        "packed, labelled, "
    );
}

#[test]
fn a_cut_at_any_byte_loses_nothing_before_it() {
    let file = save("");
    let mut start = 0;
    let mut before = (0, Vec::new());
    for (number, line) in HTTP.split_inclusive('\n').enumerate() {
        let end = start + line.len();
        for cut in start + 1..=end {
            file.as_file().write_all(&HTTP.as_bytes()[cut - 1..cut]).unwrap();
            // A record counts from its last brace, with or without its line break.
            let is_whole = cut >= end - 1;
            let session = match Session::load(file.path()) {
                Err(Error::Empty(_)) if number == 0 && !is_whole => continue,
                loaded => loaded.unwrap(),
            };
            let after = (session.rows().count(), verdicts(&session));
            if cut == end - 1 {
                assert_eq!(after.0, number);
                before = after;
            } else {
                assert_eq!(after, before, "cut at {cut}");
            }
            assert_eq!([&session.state.warnings[..], &session.state.damage.messages].concat(), [""; 0], "cut at {cut}");
        }
        start = end;
    }
}

#[test]
fn a_write_is_in_doubt_from_the_moment_that_its_frame_is_on_record() {
    let frame = HTTP.lines().find(|line| line.contains(r#""send""#) && line.contains("tools/call")).unwrap();
    let end = HTTP.find(frame).unwrap() + frame.len();
    for (cut, verdict) in [(end - 1, "charge not_run 0 on wire"), (end, "charge in_doubt 0–1 on wire orphan")] {
        assert_eq!(verdicts(&Session::load(save(&HTTP[..cut]).path()).unwrap()), [verdict]);
    }
}

#[test]
fn following_a_recording_byte_by_byte_ends_as_loading_it_does() {
    for recording in [HTTP, STDIO, A2A] {
        let (header, rest) = recording.split_at(recording.find('\n').unwrap() + 1);
        let file = save(header);
        let mut writer = Writer::adopt(file.path()).unwrap().unwrap();
        let mut session = Session::open(file.path()).unwrap();
        for byte in rest.bytes() {
            writer.append(&[byte]).unwrap();
            session.poll(u64::MAX).unwrap();
            assert!(session.is_live);
        }
        writer.release();
        session.poll(u64::MAX).unwrap();
        assert_eq!(reports(&session), reports_of(recording));
    }
}

#[test]
fn a_tap_that_has_ended_is_not_live_while_another_process_has_its_session() {
    let file = save(include_str!("../../recordings/tapped.jsonl"));
    let mut writer = Writer::adopt(file.path()).unwrap().unwrap();
    assert!(Session::load(file.path()).unwrap().has_live_tap());
    writer.append(b"{\"t\":9000000,\"adopt\":{\"version\":\"0.1.0\"}}\n").unwrap();
    let session = Session::load(file.path()).unwrap();
    assert!(session.is_live);
    assert!(!session.has_live_tap());
}

#[test]
fn a_torn_recording_can_be_adopted_and_keeps_its_torn_line() {
    let adoption = HTTP[..HTTP.find(r#""adopt""#).unwrap()].rfind('\n').unwrap() + 1;
    let (first, rest) = HTTP.split_at(adoption);
    // Some of these tears fall inside a number, a word, an escape or a character.
    let line = r#"{"t":30000,"recv":{"link":1,"json":{"a":[-1.5e3,true,null,"€\u00e9\n"]}}}"#.as_bytes();
    for len in 1..line.len() {
        let torn = [first.as_bytes(), &line[..len]].concat();
        let file = save(&torn);
        let mut follower = Session::load(file.path()).unwrap();
        let mut writer = Writer::adopt(file.path()).unwrap().unwrap();
        assert!(Writer::adopt(file.path()).unwrap().is_none());
        writer.append(rest.as_bytes()).unwrap();
        writer.release();

        follower.poll(u64::MAX).unwrap();
        let bytes = fs::read(file.path()).unwrap();
        assert!(bytes.starts_with(&torn));
        assert_eq!([reports(&follower), reports_of(bytes)], [reports_of(HTTP), reports_of(HTTP)], "torn at {len}");
    }
}

#[test]
fn a_damaged_line_is_reported_and_never_narrows_a_verdict() {
    for recording in [HTTP, STDIO] {
        let file = save(recording);
        let lines = recording.lines().collect::<Vec<&str>>();
        let whole = Session::load(file.path()).unwrap();
        for number in 1..lines.len() - 1 {
            for damage in ["\0\0\0\0", &lines[number][..20]] {
                let mut damaged = lines.clone();
                damaged[number] = damage;
                let file = save(damaged.join("\n"));
                let session = Session::load(file.path()).unwrap();
                // A line that ends too soon just before an adoption is what a crash leaves.
                if damage.starts_with('{') && lines[number + 1].contains(r#""adopt""#) {
                    continue;
                }
                let warning = format!("line {} is damaged", number + 1);
                assert!(session.damage().any(|message| message.starts_with(&warning)), "{warning}");
                for call in work(&whole) {
                    let known = call.runs();
                    let left = session.call(call.id).unwrap().runs();
                    assert!(left.min <= known.min, "{warning}: {left} for {known}");
                    assert!(left.max >= known.max, "{warning}: {left} for {known}");
                }
            }
        }
    }
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_change_nothing() {
    for recording in [HTTP, STDIO] {
        let edited = format!("\u{feff}\r\n{}", recording.replace('\n', "\r\n \t\r\n"));
        assert_eq!(reports_of(edited), reports_of(recording));
        assert_eq!(reports_of(format!("\u{feff}{}", recording.trim_end())), reports_of(recording));
    }
}

#[test]
fn kinds_and_fields_from_a_later_release_are_ignored() {
    let later = HTTP.replace(r#""adopt":{"#, r#""adopt":{"new":[1],"#).replacen('\n', "\n{\"t\":1,\"novel\":{}}\n", 1);
    assert_eq!(reports_of(later), reports_of(HTTP));
}

#[test]
fn a_newer_format_and_a_foreign_file_are_refused() {
    let newer = save(format!("{{\"indoubt\":{},\"all\":\"new\"}}\n", FORMAT + 1));
    let error = Session::load(newer.path()).err().unwrap();
    assert!(matches!(error, Error::Newer { .. }));
    assert!(error.to_string().contains("Upgrade"));
    for foreign in [&b"{\"jsonrpc\":\"2.0\"}\n"[..], b"[1]", b"\x89PNG\r\n"] {
        assert!(matches!(Session::load(save(foreign).path()), Err(Error::Unknown(_))));
    }
}

#[test]
fn a_recording_that_changes_under_a_reader_is_an_error() {
    let file = save(HTTP);
    let mut session = Session::load(file.path()).unwrap();
    File::create(file.path()).unwrap();
    session.poll(u64::MAX).unwrap();
    assert!(session.payloads().answer(work(&session).next().unwrap()).is_err());
}

/// Changes lines, their order, and the values in them. Most results are still JSON, and so reach the decoders.
fn mutate(recording: &str, rng: &mut fastrand::Rng) -> Vec<u8> {
    const NUMBERS: [&str; 7] = ["0", "1", "-1", "1e999", "4294967295", "9223372036854775807", "18446744073709551615"];
    let mut lines: Vec<Vec<u8>> = recording.lines().map(Vec::from).collect();
    for _ in 0..rng.usize(1..24) {
        let this = rng.usize(1..lines.len());
        let other = rng.usize(1..lines.len());
        let line = &lines[this];
        let donor = &lines[other];
        let mut values = |line: &[u8], start: fn(&u8) -> bool| {
            let starts: Vec<usize> = (1..line.len()).filter(|at| line[at - 1] == b':' && start(&line[*at])).collect();
            let from = rng.choice(starts)?;
            Some(from..from + line[from..].iter().position(|byte| b",}".contains(byte))?)
        };
        let number = values(line, u8::is_ascii_digit);
        let strings = values(line, |byte| *byte == b'"').zip(values(donor, |byte| *byte == b'"'));
        let strings = strings.map(|(to, from)| (to, donor[from].to_vec()));
        match (rng.u8(..8), number, strings) {
            (0, ..) => _ = lines.remove(this),
            (1, ..) => lines.swap(this, other),
            (2, ..) => lines.insert(this, lines[other].clone()),
            (3..=5, Some(at), _) => _ = lines[this].splice(at, NUMBERS[rng.usize(..NUMBERS.len())].bytes()),
            (6, _, Some((at, text))) => _ = lines[this].splice(at, text),
            _ => {
                if let Some(byte) = rng.choice(&mut lines[this]) {
                    *byte = rng.u8(..);
                }
            }
        }
    }
    lines.join(&b'\n')
}

#[test]
fn no_mutation_of_a_recording_makes_a_view_panic() {
    let count = std::env::var("INDOUBT_MUTATIONS").map_or(150, |count| count.parse().unwrap());
    let filter: Filter = "-zzz took:>1ms,<1h".parse().unwrap();
    for seed in 0..count {
        let mut rng = fastrand::Rng::with_seed(seed);
        let files = [HTTP, STDIO].map(|recording| save(mutate(recording, &mut rng)));
        let view = || {
            let timeline = Timeline::new(files.iter().map(|file| Session::load(file.path()).unwrap()).collect());
            for call_ref in timeline.order() {
                let (session, call) = timeline.get(*call_ref);
                assert!(call.runs().min <= call.runs().max);
                assert_ne!(call.state(), State::Running);
                _ = (
                    timeline_entries(call, session.now()),
                    next_actions(call),
                    Explainer::new(call).contract(),
                    call.has(Flag::Repeat),
                );
                _ = (timeline.root(*call_ref), session.rows().shown_with(call_ref.call), filter.matches(session, call));
            }
            for session in &timeline.sessions {
                reports(session);
                for row in 0..session.rows().count() {
                    _ = (wire_line(session, row), wire_text(session, row));
                }
                for peer in &session.state.peers {
                    _ = latest_catalog(session, peer);
                }
            }
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(view)).is_ok(), "seed {seed}");
    }
}

/// The reports of what is known, apart from the clocks that run on in a session that is still open.
fn known(session: &Session) -> Vec<String> {
    let calls = session.calls().iter_indexed().filter(|(number, _)| session.state.is_known(*number));
    let describe = |(_, call): (CallIndex, &Call)| {
        let answer = session.payloads().answer(call).unwrap().map(|answer| answer.json().to_owned());
        let flags: Vec<Flag> = call.flags().collect();
        format!(
            "{} {} {flags:?} {} {:?} {answer:?}",
            call.explain(),
            call.runs(),
            Explainer::new(call).contract(),
            session.payloads().arguments(call).unwrap()
        )
    };
    calls.map(describe).collect()
}

#[test]
fn every_earlier_moment_is_what_a_viewer_who_followed_it_saw() {
    let shipped = [include_str!("../../recordings/demo.jsonl"), include_str!("../../recordings/tapped.jsonl")];
    for recording in [HTTP, STDIO].into_iter().chain(shipped) {
        let file = save(recording);
        let mut follower = Session::open(file.path()).unwrap();
        let mut seen = Vec::new();
        while follower.poll(1).unwrap() {
            seen.push(known(&follower));
        }
        let mut session = Session::open_with_history(file.path()).unwrap();
        session.poll(u64::MAX).unwrap();
        let mut timeline = Timeline::new(vec![session]);
        let mut rng = fastrand::Rng::with_seed(5);
        // A reader learns that an owner has gone only from the next owner's first record.
        let is_before_adoption =
            |row: usize| recording.lines().nth(row + 2).is_some_and(|line| line.contains(r#""adopt":"#));
        for row in (0..200).map(|_| rng.usize(..seen.len())).filter(|row| !is_before_adoption(*row)) {
            timeline.go_to(timeline.record_position(0, row).unwrap());
            assert_eq!(known(&timeline.sessions[0]), seen[row], "after row {row}");
            assert_eq!(timeline.order().len(), seen[row].len());
        }
        timeline.return_to_present();
        assert_eq!(reports(&timeline.sessions[0]), reports_of(recording));
    }
}

#[test]
fn a_paged_session_is_the_same_as_a_whole_one() {
    // The calls of each recording come between thousands of others, so they are paged out, and later records change them.
    let filler = |numbers: std::ops::Range<usize>| -> String {
        let call = |n: usize| {
            let arguments = n % 700;
            let request = format!(
                r#"{{"id":{n},"method":"tools/call","params":{{"name":"pay","arguments":{{"n":{arguments}}}}}}}"#
            );
            let answer = format!(r#"{{"t":{n},"recv":{{"link":99,"json":{{"id":{n},"result":{{}}}}}}}}"#);
            format!(
                "{{\"t\":{n},\"send\":{{\"link\":99,\"json\":{request}}}}}\n{}\n",
                if n % 500 == 7 { "" } else { &answer }
            )
        };
        numbers.map(call).collect()
    };
    for recording in [STDIO, A2A, GUARD] {
        let lines: Vec<&str> = recording.split_inclusive('\n').collect();
        let (early, late) = lines[1..].split_at(lines.len() / 2);
        let parts =
            [lines[0], &filler(0..300), &early.concat(), &filler(300..1_300), &late.concat(), &filler(1_300..2_200)];
        let file = save(parts.concat());
        let whole = Session::load(file.path()).unwrap();
        let mut paged = Session::open(file.path()).unwrap();
        paged.enable_paging();
        paged.poll(u64::MAX).unwrap();
        paged.page_out();

        let open = |session: &Session| session.calls().with_open_attempts().map(|call| call.id).collect::<Vec<_>>();
        assert_eq!(open(&paged), open(&whole));
        for time in [whole.calls()[CallIndex::new(600)].opened.steady, whole.now()] {
            let showing =
                |session: &Session| session.calls().writes_showing_after(time).map(|call| call.id).collect::<Vec<_>>();
            assert_eq!(showing(&paged), showing(&whole));
        }
        for (index, call) in whole.calls().iter_indexed() {
            assert_eq!(paged.state.call_index(call.id), whole.state.call_index(call.id));
            assert_eq!(format!("{:?}", paged.calls()[index]), format!("{call:?}"));
            assert_eq!(paged.rows().span(index), whole.rows().span(index));
            assert_eq!(paged.payloads().arguments(call).unwrap(), whole.payloads().arguments(call).unwrap());
        }
    }
}

#[test]
fn a_filtered_load_evicts_only_calls_that_are_finished() {
    let call = |n: usize| {
        let request =
            format!(r#"{{"id":{n},"method":"tools/call","params":{{"name":"pay","arguments":{{"n":{n}}}}}}}"#);
        let answer = format!(r#"{{"t":{n},"recv":{{"link":1,"json":{{"id":{n},"result":{{}}}}}}}}"#);
        format!("{{\"t\":{n},\"send\":{{\"link\":1,\"json\":{request}}}}}\n{}\n", if n == 7 { "" } else { &answer })
    };
    let recording = format!("{}\n{}", STDIO.lines().next().unwrap(), (0..5_000).map(call).collect::<String>());
    let file = save(&recording);
    let states = |session: &Session| {
        session.calls().iter().filter(|call| call.is_listed()).map(|call| (call.id, call.state())).collect::<Vec<_>>()
    };
    let whole = Session::load(file.path()).unwrap();
    let (filtered, evicted) = Session::load_filtered(file.path(), |_| false).unwrap();
    assert!(evicted > 500);
    assert_eq!(states(&filtered).len() + evicted, 5_000);
    assert_eq!(states(&filtered)[0], (whole.calls()[CallIndex::new(7)].id, State::InDoubt));

    let late =
        save(format!("{recording}{{\"t\":9000,\"cancel\":{{\"call\":\"{}\"}}}}\n", whole.calls()[CallIndex::FIRST].id));
    let (filtered, evicted) = Session::load_filtered(late.path(), |_| false).unwrap();
    assert_eq!((states(&filtered), evicted), (states(&whole), 0));
}

#[test]
fn preparsing_changes_no_verdict() {
    let mut rng = fastrand::Rng::with_seed(9);
    let params = [
        r#"{"name":"pay","arguments":{"b":1,"a":{"z":1.0,"y":"\u0041"}}}"#,
        r#"{"name":"pay","arguments":{"a":{"y":"A","z":1.0},"b":1}}"#,
        r#"["pay"]"#,
        r#"{"name":"pay","arguments":{"idempotency_key":"k"}}"#,
    ];
    let ends = [
        r#""result":{}"#,
        r#""result":[null,null,null]"#,
        r#""result":{"isError":true}"#,
        r#""result":{},"error":{}"#,
        r#""result":{"resultType":"input_required"}"#,
        r#""result":null"#,
    ];
    let mut frame = |t: usize| {
        let id = ["1", "2", "\"1\"", "null"][rng.usize(..4)];
        let is_sent = rng.bool();
        let params = params[rng.usize(..params.len())];
        let end = ends[rng.usize(..ends.len())];
        let json = if is_sent { format!(r#""method":"tools/call","params":{params}"#) } else { end.to_owned() };
        format!(
            "{{\"t\":{t}000000,\"{}\":{{\"link\":1,\"json\":{{\"id\":{id},{json}}}}}}}\n",
            if is_sent { "send" } else { "recv" }
        )
    };
    let header = format!("{}\n", STDIO.lines().next().unwrap());
    let lines: Vec<_> = (1..1_500).map(&mut frame).collect();
    let file = save(header + &lines.concat());
    // The owner of a session applies each of its lines by itself.
    let mut owner = Session::open(file.path()).unwrap();
    for line in &lines {
        owner.apply_appended(line.as_bytes(), None);
    }
    owner.poll(u64::MAX).unwrap();
    assert_eq!(reports(&Session::load(file.path()).unwrap()), reports(&owner));
}
