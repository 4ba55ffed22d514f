//! `show` and `check` see a session beside the others that its flags depend on, and read no more than those.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Client, Home, Server, Transport, eventually};

const DAY: Duration = Duration::from_secs(86_400);

/// Never answers its first charge.
fn shop() -> Server {
    Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
        1 => _ = turn.commit(),
        _ => turn.handle_normally(),
    })
}

/// Records a plain tap's session with one charge, and returns its path.
fn session_with(home: &Home, server: &Server, order: &str, note: &str) -> PathBuf {
    let is_first = server.ran() == 0;
    let mut client = Client::new(home, server, "");
    let id = client.ask("tools/call", json!({"name": "charge", "arguments": {"order": order, "note": note}}));
    if is_first {
        eventually("the charge", || (server.ran() == 1).then_some(()));
        client.give_up(id);
        client.call("lookup", order);
    } else {
        client.answer(id);
    }
    client.tap.close_input();
    client.tap.wait();
    home.recordings().pop().unwrap()
}

/// Rewrites a recording, which has the same length afterwards if `edit` keeps that.
fn rewrite(path: &Path, modified: SystemTime, edit: impl FnOnce(String) -> String) {
    fs::write(path, edit(fs::read_to_string(path).unwrap())).unwrap();
    File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
}

fn move_into_past(home: &Home, path: &Path, age: Duration) {
    rewrite(path, SystemTime::now() - age, |text| {
        let header: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
        let started = header["started"].as_str().unwrap();
        text.replacen(started, &(started.parse::<Timestamp>().unwrap() - age).to_string(), 1)
    });
    for suffix in ["", "-wal", "-shm"] {
        _ = fs::remove_file(home.path().join(format!("index.sqlite{suffix}")));
    }
}

fn check(home: &Home, path: &Path, code: i32) -> Vec<Value> {
    home.run(&format!("check {}", path.display())).exits(code).rows()
}

#[test]
fn check_of_the_later_session_finds_a_reworded_retry_after_a_restart() {
    let (home, server) = (Home::empty(), shop());
    session_with(&home, &server, "A", "as agreed");
    let second = session_with(&home, &server, "A", "once more");
    let findings = check(&home, &second, 1);
    assert_eq!(findings.len(), 1, "the earlier session's doubt is no finding of this one: {findings:?}");
    assert_eq!((&findings[0]["findings"], &findings[0]["file"]), (&json!(["maybe_duplicate"]), &json!(second)));
    home.plain(&format!("check {}", second.display())).says("in 1 file");

    let copy = home.cwd().join("copy.jsonl");
    fs::copy(&second, &copy).unwrap();
    check(&home, &copy, 0);
}

#[test]
fn a_call_that_a_later_tap_took_over_still_counts_against_its_first_session() {
    let (home, server) = (Home::empty(), shop());
    let first = session_with(&home, &server, "A", "as agreed");
    session_with(&home, &server, "A", "as agreed");
    let findings = check(&home, &first, 1);
    assert_eq!((findings.len(), &findings[0]["file"]), (1, &json!(first)));
    assert!(findings[0]["findings"].to_string().contains("duplicate"), "{findings:?}");
}

#[test]
fn a_distant_session_is_read_only_if_it_has_an_equal_write() {
    let (home, server) = (Home::empty(), shop());
    let missed = session_with(&home, &server, "A", "as agreed");
    move_into_past(&home, &missed, 2 * DAY);
    let between = session_with(&home, &server, "B", "as agreed");
    move_into_past(&home, &between, DAY);
    let last = session_with(&home, &server, "A", "as agreed");
    let findings = check(&home, &last, 1);
    assert_eq!(findings[0]["findings"], json!(["maybe_duplicate"]));

    // The index does not notice an edit that keeps a file's length. A reader of this file would take its call for the
    // resend, and the last one for a mere repeat.
    rewrite(&between, SystemTime::now() - DAY, |text| text.replace(r#""order":"B""#, r#""order":"A""#));
    let shown = home.show(findings[0]["id"].as_str().unwrap());
    assert!(shown["flags"].to_string().contains("maybe_duplicate"), "{shown}");
    check(&home, &last, 1);
}
