//! `prune`: what goes, what stays, and the done-markers that outlive their sessions.

use std::fs;

use crate::support::{A2aPeer, Client, Dialect, Home, Server, Transport, VERIFY};

const PRUNE: &str = "prune --older-than 0s";
const KEYED: &str = "call shop charge order=A --key nightly-A";

fn delete_index(home: &Home) {
    let is_index = |file: &&std::path::PathBuf| file.to_string_lossy().contains("index.sqlite");
    for file in home.files().iter().filter(is_index) {
        fs::remove_file(file).unwrap();
    }
}

/// Why each session was kept, or "" for one that was not.
fn keep_reasons(home: &Home) -> Vec<String> {
    home.run(PRUNE).exits(0).rows().iter().map(|row| row["kept_for"].as_str().unwrap_or_default().into()).collect()
}

#[test]
fn a_pruned_key_returns_its_outcome_even_without_the_index() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let first = home.run(KEYED).ends("done 1").call();
    home.plain("sessions").says("SIZE").says(" KiB");
    assert!(home.run("prune").exits(0).rows().is_empty());
    assert_eq!(home.run(&format!("{PRUNE} --dry-run")).call()["markers"], 1);
    assert_eq!(home.run("sessions").rows().len(), 1);
    home.plain(PRUNE).exits(0).says("Removed 1 session").says("kept 1 done-marker");
    assert!(home.run("sessions").rows().is_empty());
    assert!(home.calls("").is_empty());
    for _ in 0..2 {
        assert_eq!(home.run(KEYED).ends("done 1").call(), first);
        home.run("call shop charge order=B --key nightly-A").exits(2).says("other arguments");
        assert_eq!(home.show("nightly-A"), first);
        delete_index(&home);
    }
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_pruned_send_returns_its_task_and_an_open_task_stays() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("");
    let first = home.run("send courier done --key k").ends("done 1").call();
    home.run("send courier input_required").ends("needs_input 1");
    assert_eq!(keep_reasons(&home), ["", "open_task"]);
    delete_index(&home);
    assert_eq!(home.run("send courier done --key k").ends("done 1").call()["result"], first["result"]);
    assert_eq!(courier.sends().0, 2);
}

#[test]
fn a_pruned_key_that_never_ran_is_sent_once() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "approve = 'always'");
    let id = home.run(KEYED).ends("not_run 0").id();
    for _ in 0..2 {
        assert!(keep_reasons(&home).iter().all(String::is_empty));
        delete_index(&home);
        assert_eq!(home.run(&format!("{KEYED} --yes")).ends("done 1").id(), id);
    }
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_live_session_and_a_doubt_stay_until_they_are_over() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.hang_up());
    let home = Home::with(&server, "");
    let id = home.run(KEYED).ends("in_doubt 0-1").id();
    let _agent = Client::new(&home, &server, "");
    assert_eq!(keep_reasons(&home), ["unsettled", "live"]);
    home.run(&format!("resolve {id} --ran")).exits(0);
    assert_eq!(keep_reasons(&home), ["", "live"]);
    home.run(KEYED).ends("done 1");
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn a_write_that_could_explain_a_verification_stays() {
    let server =
        Server::on(
            Transport::Http,
            "charge",
            |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() },
        );
    let home = Home::with(&server, VERIFY);
    let id = home.run("call shop charge order=A --budget 6s").ends("in_doubt 0-1").id();
    home.run("call shop charge order=A").ends("done 1");
    assert_eq!(keep_reasons(&home), ["unsettled", "rival"]);
    home.run(&format!("verify {id}")).ends("in_doubt 0-1");
}

#[test]
fn a_prune_that_died_halfway_or_races_others_loses_no_key() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run(KEYED).ends("done 1");
    let path = home.recordings().remove(0);
    let recorded = home.recorded();
    assert_eq!(keep_reasons(&home), [""]);
    fs::write(path, recorded).unwrap();
    delete_index(&home);
    home.run(KEYED).ends("done 1");
    let racers = [PRUNE, KEYED, PRUNE, KEYED].map(|line| home.spawn(line));
    for racer in racers {
        racer.wait();
    }
    delete_index(&home);
    home.run(KEYED).ends("done 1");
    assert_eq!((server.charges(), home.calls("").len()), ((1, 1), 0));
}

#[test]
fn a_session_stays_if_its_markers_cannot_be_kept() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run(KEYED).ends("done 1");
    fs::write(home.path().join("markers"), "").unwrap();
    home.run(PRUNE).exits(2).says("cannot prune");
    assert_eq!(home.verdicts(""), ["done 1"]);
}

#[test]
fn damage_counts_behind_any_number_of_other_warnings() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        for line in 0..150 {
            turn.send(format!("log line {line}"));
        }
        turn.handle_normally();
    });
    let home = Home::with(&server, "");
    home.run(KEYED).ends("done 1");
    let path = &home.recordings()[0];
    let recorded = home.recorded();
    fs::write(path, format!("{recorded}garbage\n{}\n", recorded.lines().last().unwrap())).unwrap();
    home.run(&format!("check {} --fail-on damage", path.display())).exits(1);
    home.run("calls").says("is damaged");
    assert_eq!(keep_reasons(&home), ["damaged"]);
}
