//! Commands read only the sessions that they need, and still answer as if they had read all.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Client, Home, Server, Transport, eventually, guard_outcome};

/// Never answers the first charge that it gets, if that is of the order `lost`.
fn shop() -> Server {
    Server::on(Transport::Stdio, "charge", |turn| {
        if turn.nth == 1 && turn.arguments()["order"] == "lost" {
            turn.commit();
        } else {
            turn.handle_normally();
        }
    })
}

fn end(home: &Home, mut client: Client) -> PathBuf {
    client.tap.close_input();
    client.tap.wait();
    home.recordings().pop().unwrap()
}

/// Records a plain tap's session with one answered call.
fn session_with(home: &Home, server: &Server, tool: &str, order: &str) -> PathBuf {
    let client = Client::new(home, server, "");
    client.call(tool, order);
    end(home, client)
}

fn session_with_doubt(home: &Home, server: &Server) -> PathBuf {
    let client = Client::new(home, server, "");
    let id = client.begin("charge", "lost");
    eventually("the charge", || (server.ran() == 1).then_some(()));
    client.give_up(id);
    client.call("lookup", "lost");
    end(home, client)
}

fn move_into_past(path: &Path, days: u64) {
    let age = Duration::from_secs(days * 86_400);
    let text = fs::read_to_string(path).unwrap();
    let header: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    let started = header["started"].as_str().unwrap();
    let earlier = started.parse::<Timestamp>().unwrap() - age;
    fs::write(path, text.replacen(started, &earlier.to_string(), 1)).unwrap();
    File::options().write(true).open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

/// Spoils a recording in a way that only a reader of it can notice.
fn spoil(path: &Path) {
    let before = path.metadata().unwrap();
    let mut file = File::options().write(true).open(path).unwrap();
    file.write_all(&vec![b'x'; before.len() as usize]).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

fn copy_into(home: &Home, recording: &Path) -> PathBuf {
    let copy = home.path().join("sessions").join(recording.file_name().unwrap());
    fs::copy(recording, &copy).unwrap();
    copy
}

#[test]
fn a_filter_gives_the_rows_that_reading_every_session_gives() {
    let (home, server) = (Home::empty(), shop());
    move_into_past(&session_with_doubt(&home, &server), 9);
    move_into_past(&session_with(&home, &server, "charge", "B"), 6);
    move_into_past(&session_with(&home, &server, "charge", "lost"), 3);
    for _ in 0..11 {
        session_with(&home, &server, "lookup", "B");
    }
    let all = home.run("calls").rows();
    assert!(all.iter().any(|call| call["flags"] == json!(["maybe_duplicate"])), "{all:?}");
    assert!(all.iter().any(|call| call["flags"] == json!(["loop"])), "{all:?}");
    for call in &all {
        assert_eq!(home.calls(&format!("id:{}", call["id"].as_str().unwrap())), std::slice::from_ref(call));
    }

    let filters = ["state:in_doubt", "-state:done", "name:CHAR*", "-name:charge", "flag:loop", "-flag:orphan", "key:*"];
    for filter in filters {
        let whole = home.run(&format!("calls --filter={filter} {}", home.path().join("sessions").display())).rows();
        assert!(!whole.is_empty(), "{filter}");
        assert_eq!(home.run(&format!("calls --filter={filter}")).rows(), whole, "{filter}");
    }
}

#[test]
fn a_session_that_cannot_matter_is_not_read_again() {
    let (home, server) = (Home::empty(), shop());
    session_with_doubt(&home, &server);
    let other = session_with(&home, &server, "charge", "B");
    move_into_past(&other, 3);
    let doubt = home.await_call("state:in_doubt");
    spoil(&other);
    let name = other.file_name().unwrap().to_str().unwrap();
    assert!(!home.plain("calls --filter state:in_doubt").exits(0).says(&doubt).stderr.contains(name));
    assert_eq!(home.show(&doubt)["state"], "in_doubt");
    home.plain("calls").says(name);
}

#[test]
fn a_recording_that_is_copied_in_edited_or_deleted_is_noticed() {
    let (home, elsewhere, server) = (Home::empty(), Home::empty(), shop());
    let recording = session_with_doubt(&elsewhere, &server);
    let doubt = elsewhere.await_call("state:in_doubt");
    session_with(&home, &server, "charge", "B");
    let doubts = || home.calls("state:in_doubt").len();
    assert_eq!(doubts(), 0);

    // A copy that is under way grows with no change to its directory.
    let copy = copy_into(&home, &recording);
    let text = fs::read_to_string(&recording).unwrap();
    fs::write(&copy, text.split_inclusive('\n').next().unwrap()).unwrap();
    assert_eq!(doubts(), 0);
    fs::write(&copy, &text).unwrap();
    assert_eq!((doubts(), &home.show(&doubt)["state"]), (1, &json!("in_doubt")));

    fs::remove_file(&copy).unwrap();
    assert_eq!(doubts(), 0);
    home.run(&format!("show {doubt}")).exits(2).says("no call has");
}

#[test]
fn a_filter_still_warns_of_a_damaged_session_with_no_match() {
    let (home, server) = (Home::empty(), shop());
    let path = session_with(&home, &server, "charge", "B");
    File::options().append(true).open(&path).unwrap().write_all(b"{not json\n").unwrap();
    for _ in 0..2 {
        home.plain("calls --filter state:held").says(path.file_name().unwrap().to_str().unwrap());
    }
}

#[test]
fn a_running_guard_sees_a_doubt_that_is_copied_in() {
    let (home, elsewhere, server) = (Home::empty(), Home::empty(), shop());
    let recording = session_with_doubt(&home, &server);
    let kept = elsewhere.cwd().join(recording.file_name().unwrap());
    fs::rename(&recording, &kept).unwrap();
    let guard = Client::new(&home, &server, "--guard");
    assert_eq!(guard_outcome(&guard.call("charge", "B")), "passed");
    copy_into(&home, &kept);
    assert_eq!(guard_outcome(&guard.call("charge", "lost")), "unknown!");
    assert_eq!(server.ran(), 2);
}
