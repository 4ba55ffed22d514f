//! Tapped traffic in, flags out.

use std::io::Write;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::load_for_flags;
use crate::engine::retry::MissedResult;
use crate::engine::{Digest, Flag};
use crate::journal::placeholder;
use crate::session::{Session, Timeline};

const PEER: &str = "141ef7dd631b14b5c63dd119c27760d3";

/// The recording of a plain tap.
struct Tap {
    lines: Vec<Value>,
    now_ms: u64,
    last_id: u64,
}

impl Tap {
    fn new(session: &str, rules: Value) -> Tap {
        let header = json!({"indoubt": 2, "session": session, "started": "2026-12-25T12:00:00Z", "version": "0.2.0"});
        let mut tap = Tap { lines: vec![header], now_ms: 0, last_id: 0 };
        tap.add("peer", json!({"name": "shop", "protocol": "mcp", "identity": PEER}));
        tap.add("open", json!({"link": 1, "peer": PEER}));
        tap.add("tap", json!({"link": 1, "guard": false, "rules": [{"tools": "*", "rules": rules}]}));
        tap
    }

    fn plain() -> Tap {
        Tap::new("one", json!({"guessed_timeout_ms": 4_500}))
    }

    fn add(&mut self, kind: &str, body: Value) {
        self.now_ms += 1;
        self.lines.push(json!({"t": self.now_ms * 1_000, kind: body}));
    }

    fn wait(&mut self, seconds: u64) -> &mut Tap {
        self.now_ms += seconds * 1_000;
        self
    }

    fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.last_id += 1;
        let params = json!({"name": tool, "arguments": arguments});
        self.add("send", json!({"link": 1, "json": {"id": self.last_id, "method": "tools/call", "params": params}}));
        self.last_id
    }

    fn answer(&mut self, id: u64, text: &str) -> &mut Tap {
        let result = json!({"content": [{"type": "text", "text": text}]});
        self.add("recv", json!({"link": 1, "json": {"id": id, "result": result}}));
        self
    }

    fn cancel(&mut self, id: u64) -> &mut Tap {
        let params = json!({"requestId": id, "reason": "Request timed out"});
        self.add("send", json!({"link": 1, "json": {"method": "notifications/cancelled", "params": params}}));
        self
    }

    fn call(&mut self, tool: &str, arguments: Value) -> &mut Tap {
        let id = self.begin(tool, arguments);
        self.answer(id, "ok")
    }

    fn miss(&mut self, tool: &str, arguments: Value) -> &mut Tap {
        let id = self.begin(tool, arguments);
        self.cancel(id)
    }

    fn save(&self) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(self.lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes()).unwrap();
        file
    }
}

fn note(ticket: usize, body: &str) -> Value {
    json!({"queue": "main", "ticket": ticket, "body": format!("Please {body}")})
}

fn positions_with(timeline: &Timeline, flag: Flag) -> Vec<usize> {
    let order = timeline.order().iter().enumerate();
    order.filter(|(_, call_ref)| timeline.get(**call_ref).1.has(flag)).map(|(position, _)| position).collect()
}

/// The positions of the calls with a flag, which are the same for a viewer that follows the taps one after the other.
fn flagged(taps: &[&Tap], flag: Flag) -> Vec<usize> {
    let files: Vec<NamedTempFile> = taps.iter().map(|tap| tap.save()).collect();
    let loaded = Timeline::new(files.iter().map(|file| Session::load(file.path()).unwrap()).collect());
    let mut followed = Timeline::default();
    for file in files.iter().rev() {
        followed.sessions.push(Session::open_with_history(file.path()).unwrap());
        while followed.sessions.last_mut().unwrap().poll(1).unwrap() {
            followed.merge();
        }
    }
    assert_eq!(positions_with(&followed, flag), positions_with(&loaded, flag));
    positions_with(&loaded, flag)
}

#[test]
fn only_a_similar_write_soon_after_a_miss_is_flagged() {
    let mut tap = Tap::plain();
    tap.call("create", note(1, "wait")).miss("create", note(1, "ship")).call("create", note(2, "ship"));
    tap.call("update", note(1, "ship it")).call("create", note(1, "ship it"));
    tap.wait(601).call("create", note(1, "ship it now"));
    assert_eq!(flagged(&[&tap], Flag::MaybeDuplicate), [4]);
}

#[test]
fn a_write_is_judged_by_what_had_happened_when_it_was_sent() {
    let mut parallel = Tap::plain();
    let first = parallel.begin("create", note(1, "ship"));
    parallel.wait(2).call("create", note(1, "pack")).cancel(first);
    assert!(flagged(&[&parallel], Flag::MaybeDuplicate).is_empty());

    let mut answered_late = Tap::plain();
    answered_late.miss("create", note(1, "ship")).call("create", note(1, "ship it")).answer(1, "ok");
    assert_eq!(flagged(&[&answered_late], Flag::MaybeDuplicate), [1]);
}

#[test]
fn a_slow_answer_earns_no_flag_and_one_that_never_comes_does() {
    let mut tap = Tap::plain();
    let slow = tap.begin("create", note(1, "ship"));
    tap.wait(6).call("create", note(1, "ship it"));
    assert_eq!(flagged(&[&tap], Flag::MaybeDuplicate), [1]);
    tap.answer(slow, "ok").call("create", note(1, "ship it now"));
    assert!(flagged(&[&tap], Flag::MaybeDuplicate).is_empty());
}

#[test]
fn a_silent_miss_is_certain_only_once_a_stated_timeout_has_run_out() {
    let (guessed, stated) = (json!({"guessed_timeout_ms": 4_500}), json!({"client_timeout_ms": 3_000}));
    let (possibly, certainly) = (Some(MissedResult::Possibly), Some(MissedResult::Certainly));
    for (rules, answered_after, reworded_after, expected) in [
        (&stated, 4, 5, certainly),
        (&stated, 5, 4, certainly),
        (&stated, 5, 2, possibly),
        (&stated, 2, 5, None),
        (&guessed, 5, 6, possibly),
        (&guessed, 3, 2, possibly),
        (&guessed, 3, 6, None),
        (&guessed, 6, 0, None),
    ] {
        let mut tap = Tap::new("one", rules.clone());
        let first = tap.begin("create", note(1, "ship"));
        for second in 0..=6 {
            if second == answered_after {
                tap.answer(first, "ok");
            }
            if second == reworded_after {
                tap.call("create", note(1, "ship it"));
            }
            tap.wait(1);
        }
        let case = format!("{rules}, answered after {answered_after} s, reworded after {reworded_after} s");
        assert_eq!(flagged(&[&tap], Flag::MaybeDuplicate).len(), usize::from(expected == certainly), "{case}");
        let file = tap.save();
        let (timeline, _) =
            load_for_flags(&[file.path().to_owned()], |_, error| Err(error), |_| Vec::new(), |_| false).unwrap();
        assert_eq!(timeline.links(timeline.order()[0]).count(), usize::from(expected.is_some()), "{case}");
    }
}

#[test]
fn a_presumed_read_an_idempotent_write_and_a_hidden_value_are_not_flagged() {
    let mut idempotent = Tap::new("one", json!({"contract": "idempotent"}));
    idempotent.miss("create", note(1, "ship")).call("create", note(1, "ship it"));
    let mut read = Tap::plain();
    read.miss("search_notes", note(1, "ship")).call("search_notes", note(1, "ship it"));
    let hidden = |hash: u8| json!({placeholder::FIELD: placeholder::format(9, Digest([hash; 16]))});
    let mut withheld = Tap::plain();
    withheld.miss("create", hidden(1)).call("create", hidden(2));
    for tap in [idempotent, read, withheld] {
        assert!(flagged(&[&tap], Flag::MaybeDuplicate).is_empty());
    }
}

#[test]
fn only_the_first_equal_write_of_another_tap_is_a_resend_however_late() {
    let mut first = Tap::plain();
    first.miss("create", note(1, "ship"));
    let mut second = Tap::new("two", json!({}));
    second.wait(3_600).call("create", note(1, "ship")).call("create", note(1, "ship"));
    assert_eq!(flagged(&[&first, &second], Flag::MaybeDuplicate), [1]);
    assert_eq!(flagged(&[&first, &second], Flag::Repeat), [2]);
}

#[test]
fn each_of_many_missed_writes_is_found_by_its_resend() {
    let mut tap = Tap::plain();
    for ticket in 0..300 {
        tap.miss("create", note(ticket, "ship"));
    }
    for ticket in 0..300 {
        tap.call("create", note(ticket, "ship it"));
    }
    assert_eq!(flagged(&[&tap], Flag::MaybeDuplicate), (300..600).collect::<Vec<_>>());
}

#[test]
fn a_write_that_turns_out_not_to_have_run_clears_its_resend_from_then_on() {
    let mut tap = Tap::plain();
    tap.miss("create", note(1, "ship")).call("create", note(1, "ship it"));
    let missed = Session::load(tap.save().path()).unwrap().calls().iter().next().unwrap().id;
    tap.add("resolve", json!({"call": missed, "ran": false}));
    assert!(flagged(&[&tap], Flag::MaybeDuplicate).is_empty());

    let file = tap.save();
    let mut session = Session::open_with_history(file.path()).unwrap();
    session.poll(u64::MAX).unwrap();
    let mut timeline = Timeline::new(vec![session]);
    for (row, expected) in [(6, vec![1]), (4, vec![]), (5, vec![1]), (7, vec![])] {
        timeline.go_to(timeline.record_position(0, row).unwrap());
        timeline.merge();
        assert_eq!(positions_with(&timeline, Flag::MaybeDuplicate), expected, "after row {row}");
        assert_eq!(timeline.links(timeline.order()[0]).count(), expected.len(), "after row {row}");
    }
}

#[test]
fn a_loop_needs_ten_equal_calls_with_equal_answers_in_a_row() {
    let mut tap = Tap::plain();
    for _ in 0..9 {
        tap.call("status", json!({}));
    }
    tap.call("other", json!({}));
    for progress in 0..10 {
        let id = tap.begin("status", json!({}));
        tap.answer(id, &progress.to_string());
    }
    for _ in 0..11 {
        tap.call("status", json!({}));
    }
    assert_eq!(flagged(&[&tap], Flag::Loop), [29, 30]);
}

#[test]
fn a_loop_goes_on_across_the_taps_of_a_client_that_starts_one_for_each_call() {
    let taps: Vec<_> = (0..10)
        .map(|number| {
            let mut tap = Tap::new(&format!("tap-{number}"), json!({}));
            tap.wait(number).call("status", json!({}));
            tap
        })
        .collect();
    assert_eq!(flagged(&taps.iter().collect::<Vec<_>>(), Flag::Loop), [9]);
}

#[test]
fn a_filtered_load_keeps_every_call_that_a_flag_depends_on() {
    let mut tap = Tap::plain();
    tap.miss("create", note(1, "ship")).call("create", note(1, "ship it")).call("pay", json!({"n": 0}));
    for _ in 0..10 {
        tap.call("status", json!({}));
    }
    for n in 0..6_000 {
        tap.call("pay", json!({"n": n}));
    }
    let file = tap.save();
    let (timeline, evicted) =
        load_for_flags(&[file.path().to_owned()], |_, error| Err(error), |_| Vec::new(), |_| false).unwrap();
    assert!(evicted[0] > 1_000);
    assert_eq!(positions_with(&timeline, Flag::MaybeDuplicate), [1]);
    assert_eq!(positions_with(&timeline, Flag::Loop), [12]);
    assert_eq!(positions_with(&timeline, Flag::Repeat), (4..14).collect::<Vec<_>>());
}
