//! Probes of a contract, against servers that keep it, break it, or leave it open.

use std::collections::HashMap;
use std::sync::{Barrier, Mutex};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Generation, Home, Run, Server, Transport, Turn, VERIFY, eventually};

const PROBE: &str = "probe shop invoice order=A --yes";

fn home(server: &Server) -> Home {
    Home::with(server, &format!("settle = '20ms'\n{VERIFY}"))
}

/// The arguments that each key first came with.
#[derive(Default)]
struct Keys(Mutex<HashMap<String, Value>>);

impl Keys {
    /// Runs a write once for each `key`, and refuses other arguments under it.
    fn serve(&self, turn: &Turn, key: &str) {
        let mut keys = self.0.lock().unwrap();
        let first = keys.entry(key.into()).or_insert_with(|| turn.commit().arguments().clone());
        if first == turn.arguments() { turn.succeed() } else { turn.send(turn.error(-32602, "no")) }
    }
}

fn key(turn: &Turn) -> &str {
    turn.json["params"]["_meta"]["dev.indoubt/key"].as_str().unwrap()
}

/// A server that keeps its keys, except in the turns that `intercept` handles.
fn deduplicating_server(transport: Transport, intercept: impl Fn(&Turn) -> bool + Send + Sync + 'static) -> Server {
    let keys = Keys::default();
    Server::scripted(transport, Generation::Legacy, move |turn| {
        if intercept(turn) {
            return;
        }
        match turn.name() {
            "invoice" | "charge" => keys.serve(turn, key(turn)),
            _ => turn.handle_normally(),
        }
    })
}

/// Runs `script` for one of the writes, in the place of a server that keeps its keys.
fn except_write(nth: usize, script: impl Fn(&Turn) + Send + Sync + 'static) -> Server {
    deduplicating_server(Transport::Http, move |turn| {
        let is_chosen = turn.name() == "invoice" && turn.nth == nth;
        if is_chosen {
            script(turn);
        }
        is_chosen
    })
}

/// The verdict, and then each trial's: `broken: holds broken - -`.
fn verdicts(run: &Run) -> String {
    let found = run.call();
    let trials = found["trials"].as_array().unwrap().iter().map(|trial| trial["verdict"].as_str().unwrap_or("-"));
    format!("{}: {}", found["verdict"].as_str().unwrap(), trials.collect::<Vec<&str>>().join(" "))
}

fn is_clean(home: &Home) -> bool {
    let files: Vec<String> = home.recordings().iter().map(|file| format!("'{}'", file.display())).collect();
    let check =
        home.run(&format!("check {} --fail-on duplicate,maybe_duplicate,repeat,in_doubt,orphan", files.join(" ")));
    check.code == Some(0) && home.run("sessions").rows().iter().all(|session| session["attention"] == 0)
}

#[test]
fn a_repeat_that_may_have_had_no_effect_is_not_compensated() {
    let keys = Keys::default();
    let server = Server::on(Transport::Http, "invoice", move |turn| keys.serve(turn, key(turn)));
    let home = Home::with(&server, &format!("settle = '20ms'\ncompensate = {{ tool = 'refund' }}\n{VERIFY}"));
    let report = home.run(PROBE).exits(0).call();
    let repeat = report["trials"][1]["calls"][0].as_str().unwrap();
    home.run(&format!("compensate {repeat} --yes")).exits(2).says("repeats a key");
    assert!(server.got("refund").is_empty());
}

#[test]
fn a_kept_contract_holds_and_its_repeats_are_no_accidents() {
    for transport in Transport::BOTH {
        let server = deduplicating_server(transport, |_| false);
        let home = home(&server);
        let run = home.run(PROBE).exits(0);
        assert_eq!(verdicts(&run), "holds: holds holds holds holds");
        assert_eq!((server.got("invoice").len(), server.ran()), (5, 2));
        let found = run.call();
        let mut sent = home.verdicts("name:invoice method:tools/call");
        assert_eq!(
            found["config"].as_array().unwrap()[..2],
            ["[peers.shop.tools.invoice]", "contract = \"at-most-once\""]
        );
        assert_eq!(sent.remove(0), "done 1");
        assert_eq!(sent[..3], ["done 0-1"; 3]);
        assert!(home.calls("name:invoice method:tools/call").iter().all(|call| call["parent"] == found["id"]));
        assert!(is_clean(&home));

        // Its keys are done-markers to everything else.
        let key = server.awaits("invoice").arguments()["idempotency_key"].as_str().unwrap().to_owned();
        home.run(&format!("call shop invoice order=A --key {key}")).ends("done 1");
        let repeat = found["trials"][3]["calls"][0].as_str().unwrap();
        home.run(&format!("retry {repeat} --force")).exits(2).says("only a new probe");
        assert_eq!(home.run("prune --older-than 0s").exits(0).rows()[0]["removed"], true);
        home.run(&format!("call shop invoice order=A --key {key}")).ends("done 1");
        assert_eq!(server.got("invoice").len(), 5);
    }
}

#[test]
fn without_a_yes_it_says_what_it_would_send() {
    let server = deduplicating_server(Transport::Http, |_| false);
    let home = home(&server);
    let line = "probe shop invoice order=A";
    home.plain(line).exits(4).says("5 real writes").says(r#"{"order":"A","idempotency_key":"<key 2>"}"#);
    let planned = home.run(line).exits(4).call();
    assert_eq!(server.arrivals().iter().filter(|arrival| arrival.json["method"] == "tools/call").count(), 0);

    home.plain(PROBE).exits(0).says("✓ holds").says("effects 1 → 2");
    let mut sent =
        Value::from_iter(server.got("invoice").iter().map(|arrival| arrival.arguments().clone())).to_string();
    for (nth, name) in [(0, "<key 1>"), (2, "<key 2>")] {
        sent = sent.replace(server.got("invoice")[nth].arguments()["idempotency_key"].as_str().unwrap(), name);
    }
    assert_eq!(
        sent,
        Value::from_iter(planned["sends"].as_array().unwrap().iter().map(|send| send["arguments"].clone())).to_string()
    );
}

#[test]
fn an_ignored_key_is_broken_after_two_writes() {
    let server = Server::standard(Transport::Stdio);
    let home = home(&server);
    let run = home.run(PROBE).exits(1).says(r#"contract = \"unsafe\""#);
    assert_eq!((verdicts(&run), server.ran()), ("broken: holds broken - -".into(), 2));
    assert!(is_clean(&home));
}

#[test]
fn a_server_that_dedupes_in_sequence_and_races_is_broken() {
    for transport in Transport::BOTH {
        let seen = Mutex::new(Vec::new());
        let both = Barrier::new(2);
        let server = Server::on(transport, "invoice", move |turn| {
            let is_new = !seen.lock().unwrap().contains(&key(turn).to_owned());
            // The check and the write are two steps, and both concurrent requests are between them at once.
            if turn.nth > 2 {
                both.wait();
            }
            if is_new {
                seen.lock().unwrap().push(key(turn.commit()).to_owned());
            }
            turn.succeed();
        });
        let run = home(&server).run(PROBE).exits(1).says("twice at once");
        assert_eq!((verdicts(&run), server.ran()), ("broken: holds holds broken -".into(), 3));
    }
}

#[test]
fn a_concurrent_repeat_that_is_refused_for_its_key_leaves_no_doubt() {
    let server = except_write(4, |turn| {
        let mut busy = turn.error(-32000, "busy");
        busy["error"]["data"] = json!({"type": "idempotency_key_in_progress"});
        turn.send(busy);
    });
    let home = home(&server);
    home.run(PROBE).exits(0);
    assert!(is_clean(&home));
}

#[test]
fn changed_arguments_are_counted_where_they_would_show() {
    let server = except_write(5, |turn| turn.commit().succeed());
    let run = home(&server).run(&format!(r#"{PROBE} --changed '{{"order": "B"}}'"#)).exits(1);
    assert_eq!(verdicts(&run), "broken: holds holds holds broken");
    assert_eq!(server.got("invoice")[4].arguments()["order"], "B");
}

#[test]
fn a_lost_reply_or_an_unrelated_error_is_unknown_and_never_sent_again() {
    let declined = |turn: &Turn| turn.send(turn.result(json!({"isError": true, "content": []})));
    let crashed = |turn: &Turn| turn.send(turn.error(-32603, "the idempotency store is down"));
    for (nth, expected) in
        [(1, "unknown - - -"), (2, "holds unknown - -"), (4, "holds holds unknown -"), (5, "holds holds holds unknown")]
    {
        for server in [except_write(nth, Turn::hang_up), except_write(nth, declined), except_write(nth, crashed)] {
            let run = home(&server).run(PROBE).exits(3);
            assert_eq!((verdicts(&run), server.got("invoice").len()), (format!("unknown: {expected}"), nth));
        }
    }
}

#[test]
fn a_rule_that_cannot_show_a_second_effect_gives_unknown() {
    let rule = |matcher: &str| format!("settle = '20ms'\nverify = {{ tool = 'lookup', {matcher} }}");
    let cases = [
        ("args = { order = 'other' }, found = '$.charges[*]'", "shows no effect", 1),
        ("args = { order = 'A' }, found = '$.charges[*].*'", "must match each effect once", 1),
        ("args = { order = 'A' }, found = '$.chargs[*]'", "the lookup failed", 0),
        ("args = { order = 'A' }, contains = 'order'", "cannot count", 0),
        // This one stops at one, so the repeat seems to add nothing, and so does the next key.
        ("args = { order = 'A' }, found = '$.charges[:1]'", "shows no effect", 4),
    ];
    for (matcher, said, writes) in cases {
        let server = Server::standard(Transport::Http);
        Home::with(&server, &rule(matcher)).run(PROBE).exits(3).says(said);
        assert_eq!(server.ran(), writes, "{matcher}");
    }
}

#[test]
fn rules_that_find_only_one_calls_effect_count_too() {
    let by_key = r#"found = "$.charges[?@.idempotency_key == '{{key}}']""#;
    for (matcher, effects) in [(by_key, 2), ("found = '$.charges[*]', unique = true", 1)] {
        let rule = format!("settle = '20ms'\nverify = {{ tool = 'lookup', args = {{ order = 'A' }}, {matcher} }}");
        let kept = deduplicating_server(Transport::Http, |_| false);
        let ignored = Server::standard(Transport::Http);
        Home::with(&kept, &rule).run(PROBE).exits(0);
        Home::with(&ignored, &rule).run(PROBE).exits(1);
        assert_eq!((kept.ran(), ignored.ran()), (effects, 2));
    }
}

#[test]
fn another_write_on_the_same_lookup_is_not_blamed_on_the_tool() {
    let server = except_write(2, |turn| turn.pause().succeed());
    let home = home(&server);
    let probe = home.spawn(PROBE);
    eventually("the repeat", || (server.got("invoice").len() == 2).then_some(()));
    let rival = home.run("call shop charge order=A").exits(0).id();
    server.release();
    probe.wait().exits(3).says(&rival);
}

#[test]
fn a_tool_with_no_key_is_probed_only_for_what_is_claimed() {
    let keys = Keys::default();
    let upsert = Server::on(Transport::Http, "charge", move |turn| keys.serve(turn, &turn.arguments().to_string()));
    let sound = Server::standard(Transport::Http);
    let line = "probe shop charge order=A --yes";
    home(&sound).run(line).exits(2).says("claims no contract");
    assert_eq!(sound.ran(), 0);
    let run = home(&upsert).run(&format!("{line} --contract idempotent")).exits(0);
    assert_eq!((verdicts(&run), upsert.charges()), ("holds: holds holds -".into(), (3, 1)));
    home(&sound).run(&format!("{line} --contract idempotent")).exits(1);

    let keys = Keys::default();
    let by_header =
        Server::on(Transport::Http, "charge", move |turn| keys.serve(turn, &turn.headers["idempotency-key"]));
    home(&by_header).run(&format!("{line} --key-header")).exits(0).says("key_header = true");
}

#[test]
fn what_cannot_be_probed_is_refused_before_any_write() {
    let server = Server::standard(Transport::Stdio);
    Home::with(&server, "").run(PROBE).exits(2).says("[peers.shop.tools.invoice]");
    let cases = [
        ("invoce order=A", "`invoice`"),
        ("lookup order=A", "claims to be a read"),
        ("invoice", "args.order"),
        ("invoice order=A idempotency_key=mine", "keys of its own"),
        (r#"invoice order=A --changed '{"idempotency_key": 1}'"#, "keys of its own"),
        (r#"invoice order=A --changed '{"order": "A"}'"#, "equal the others"),
        ("invoice order=A --key-arg reqest_id", "no string argument"),
        ("charge order=A --key-header", "not on HTTP"),
        ("charge order=A --contract at-most-once", "would read no key"),
    ];
    let home = home(&server);
    for (rest, said) in cases {
        home.run(&format!("probe shop {rest} --yes")).exits(2).says(said);
    }
    assert_eq!(server.ran(), 0);
}

#[test]
fn an_interrupted_probe_sends_nothing_more() {
    let server = deduplicating_server(Transport::Http, |_| false);
    let home = Home::with(&server, &format!("settle = '1h'\n{VERIFY}"));
    let probe = home.spawn(PROBE);
    home.await_call("name:invoice state:done");
    probe.signal(Signal::SIGINT);
    probe.wait().exits(3).says("cancelled");
    assert_eq!((server.got("invoice").len(), home.verdicts("method:indoubt/probe")), (1, vec!["canceled 1".into()]));
}

#[test]
fn a_lookup_that_lists_a_doubled_effect_once_shows_no_kept_contract() {
    let charged = Mutex::new(0);
    let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
        "charge" => {
            *charged.lock().unwrap() += 1;
            turn.succeed();
        }
        "lookup" => {
            let total = Some(*charged.lock().unwrap()).filter(|total| *total > 0);
            let charges = Vec::from_iter(total.map(|total| json!({"order": "A", "charged": total})));
            turn.send(turn.result(json!({"structuredContent": {"charges": charges}})));
        }
        _ => turn.handle_normally(),
    });
    home(&server).run("probe shop charge order=A --contract idempotent --yes").exits(3).says("may list two as one");
}
