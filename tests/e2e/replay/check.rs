//! `check` fails on what it is told to, and says so in a form that CI can read.

use std::fs;

use quick_xml::events::Event;
use serde_json::json;

use crate::support::{Client, Home, Server, Transport};

/// Records one call of each tool as a file of this name. The order `doubt` leaves one, and `fail` fails.
fn record(home: &Home, file: &str, calls: &[(&str, &str)]) {
    let server =
        Server::scripted(Transport::Stdio, crate::support::Generation::Legacy, |turn| match turn.arguments()["order"]
            .as_str()
            .unwrap_or_default()
        {
            order if order.starts_with("doubt") => turn.send(turn.error(-32603, order)),
            "fail" => turn.send(turn.result(json!({"content": [], "isError": true}))),
            "flaky" if turn.nth == 1 => turn.send(turn.error(-32603, "boom")),
            "hang" => {}
            _ => turn.handle_normally(),
        });
    let client = Client::new(home, &server, "");
    for (tool, order) in calls {
        match *order {
            "hang" => _ = (client.begin(tool, order), server.awaits(tool)),
            _ => _ = client.call(tool, order),
        }
    }
    fs::copy(home.recordings().pop().unwrap(), home.cwd().join(file)).unwrap();
}

#[test]
fn only_a_write_in_doubt_fails_by_default() {
    let home = Home::empty();
    record(&home, "good.jsonl", &[("charge", "A"), ("charge", "fail"), ("lookup", "doubt")]);
    record(&home, "bad.jsonl", &[("lookup", "A"), ("charge", "doubt")]);
    home.plain("check good.jsonl").exits(0).says("passed: 3 calls in 1 file");
    let run = home.plain("check good.jsonl bad.jsonl").exits(1).says("failed: 1 of 5 calls in 2 files");
    run.says("in_doubt: shop charge order=doubt (call ").says("in bad.jsonl").says("Runs 0–1.");
    let row = home.run("check good.jsonl bad.jsonl").exits(1).call();
    assert_eq!(
        (&row["file"], &row["findings"], &row["name"]),
        (&json!("bad.jsonl"), &json!(["in_doubt"]), &json!("charge"))
    );
    assert!(home.run("check good.jsonl").exits(0).stdout.is_empty());
}

#[test]
fn a_request_that_was_left_running_is_an_orphan() {
    let home = Home::empty();
    record(&home, "run.jsonl", &[("charge", "hang")]);
    assert_eq!(home.run("check run.jsonl").exits(1).call()["findings"], json!(["in_doubt", "orphan"]));
}

#[test]
fn by_default_a_read_and_a_clients_own_tool_only_get_a_warning() {
    let home = Home::empty();
    record(&home, "run.jsonl", &[("lookup", "hang")]);
    home.plain("check run.jsonl").exits(0).says("! orphan: shop lookup");
    home.plain("check run.jsonl --fail-on orphan").exits(1);

    let tool_use = json!({"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "./ship.sh"}});
    let line = json!({"type": "assistant", "sessionId": "s", "uuid": "u", "message": {"role": "assistant", "content": [tool_use]}});
    fs::write(home.cwd().join("claude.jsonl"), format!("{line}\n")).unwrap();
    home.plain("check claude.jsonl").exits(0).says("! in_doubt");
    home.plain("check claude.jsonl --fail-on in_doubt").exits(1);
}

#[test]
fn a_write_that_ran_twice_is_a_duplicate() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().pause().succeed());
    let home = Home::empty();
    let client = Client::new(&home, &server, "");
    let first = client.begin("charge", "A");
    client.give_up(first);
    let second = client.begin("charge", "A");
    server.release();
    for id in [first, second] {
        client.answer(id);
    }
    home.plain(&format!("check {}", home.recordings()[0].display()))
        .exits(1)
        .says("duplicate: shop charge")
        .says("Runs 2.");
}

#[test]
fn fail_on_replaces_the_rules() {
    let home = Home::empty();
    record(&home, "run.jsonl", &[("charge", "flaky"), ("charge", "flaky"), ("charge", "fail")]);
    home.plain("check run.jsonl").exits(1).says("✗ maybe_duplicate: shop charge order=flaky");
    home.plain("check run.jsonl --fail-on duplicate").exits(0).says("! maybe_duplicate: shop charge order=flaky");
    let rows = home.run("check run.jsonl --fail-on Maybe-Duplicate,failed --fail-on failed").exits(1).rows();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["findings"])),
        [&json!(["maybe_duplicate"]), &json!(["failed"])]
    );
    home.plain("check run.jsonl --fail-on orfan").exits(2).says("did you mean `orphan`");
}

#[test]
fn junit_is_well_formed_whatever_a_peer_says() {
    let home = Home::empty();
    let hostile = "doubt ]]><a b='\"&\u{0}\u{1b}[2J\u{9b}\u{ffff}";
    record(&home, "a&b.jsonl", &[("charge</testcase>", hostile)]);
    record(&home, "good.jsonl", &[("charge", "A")]);
    let printed = home.plain("check 'a&b.jsonl' good.jsonl --junit report.xml").exits(1).stdout;
    let xml = fs::read_to_string(home.cwd().join("report.xml")).unwrap();
    assert_eq!(home.plain("check 'a&b.jsonl' good.jsonl --junit -").exits(1).stdout, xml);
    assert!(!(printed + &xml).contains(|character: char| character.is_control() && character != '\n'));
    assert!(!xml.contains('\u{ffff}'));

    let mut reader = quick_xml::Reader::from_str(&xml);
    let mut names = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => {
                assert!(tag.attributes().all(|attribute| attribute.is_ok()));
                names.push(String::from_utf8_lossy(AsRef::<[u8]>::as_ref(tag.name().into_inner())).into_owned());
            }
            Event::Eof => break,
            _ => {}
        }
    }
    let count = |name: &str| names.iter().filter(|other| *other == name).count();
    assert_eq!((count("testsuite"), count("testcase"), count("failure"), names.len()), (2, 8, 1, 12), "{xml}");
}

#[test]
fn a_report_never_overwrites_a_recording() {
    let home = Home::empty();
    record(&home, "run.log", &[("charge", "A")]);
    for report in ["run.log", "./run.log", "../project/run.log", "other.jsonl"] {
        home.plain(&format!("check run.log --junit {report}")).exits(2).says("would overwrite");
    }
    home.run("check run.log --junit -").exits(2).says("both want stdout");
    home.plain("check run.log --junit missing/report.xml").exits(2).says("cannot write missing/report.xml");
}

#[test]
fn damage_is_reported_and_fails_only_on_request() {
    let home = Home::empty();
    let file = "run.jsonl";
    record(&home, file, &[("charge", "A")]);
    let text = fs::read_to_string(home.cwd().join(file)).unwrap();
    fs::write(home.cwd().join(file), text.replacen('\n', "\nnot a record\n", 1)).unwrap();
    home.plain("check run.jsonl").exits(0).says("run.jsonl: line 2 is damaged");
    home.plain("check run.jsonl --fail-on damage").exits(1).says("lines that could not be read");
    home.plain("check run.jsonl --fail-on damage --junit -").exits(1).says(r#"<failure type="damage""#);
    home.plain("check run.jsonl missing.jsonl").exits(2).says("missing.jsonl");
}
