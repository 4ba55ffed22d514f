//! What is on disk, and what happens when nothing more can be.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{BINARY, Home, Run, Server, Transport, verdict};

/// Runs a command that cannot make any file longer than so many blocks of 512 bytes.
fn run_with_file_limit(home: &Home, blocks: usize, line: &str) -> Run {
    // Its output goes through a pipe, since the limit would cut a file short.
    let script = format!(r#"{{ (ulimit -f {blocks}; exec "$0" {line}) 2>&1; echo "exit $?"; }} | cat"#);
    home.spawn_program("sh", &format!("-c '{script}' '{BINARY}'")).wait()
}

#[test]
fn wherever_the_disk_fills_up_no_write_goes_unrecorded() {
    let mut exits = Vec::new();
    for blocks in 0.. {
        let server = Server::on(Transport::Http, "charge", |turn| turn.commit().send(turn.text(&"x".repeat(1_024))));
        let home = Home::with(&server, "");
        let run = run_with_file_limit(&home, blocks, "call shop charge order=A");
        let exit = run.stdout.lines().last().unwrap().to_owned();
        let verdicts = home.calls("");
        match (exit.as_str(), verdicts.first().map(verdict).as_deref()) {
            ("exit 2", None | Some("not_run 0")) => assert_eq!(server.charges(), (0, 0)),
            ("exit 3", Some("in_doubt 0-1")) => assert!(server.ran() <= 1),
            ("exit 0", Some("done 1")) => break,
            other => panic!("{other:?} with {blocks} blocks: {run:?}"),
        }
        run.says("cannot record");
        exits.push(exit);
    }
    exits.dedup();
    assert_eq!(exits, ["exit 2", "exit 3"]);
}

#[test]
fn a_full_disk_stops_a_keyed_call_and_a_forced_retry() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.hang_up());
    let home = Home::with(&server, "");
    let id = home.run("call shop charge --key k").ends("in_doubt 0-1").id();
    run_with_file_limit(&home, 1, &format!("retry {id} --force")).says("exit 2");
    run_with_file_limit(&home, 1, "call shop charge --key other").says("exit 2");
    assert_eq!((verdict(&home.show(&id)).as_str(), server.got("charge").len()), ("in_doubt 0-1", 1));
}

#[test]
fn a_home_that_cannot_be_made_gives_a_clear_error_and_sends_nothing() {
    let server = Server::standard(Transport::Http);
    let mut home = Home::empty();
    fs::write(home.cwd().join("file"), "").unwrap();
    home.export("INDOUBT_HOME", "file/home");
    for key in ["", "--key k"] {
        home.run(&format!("call {} charge {key}", server.target())).exits(2).says("set INDOUBT_HOME");
    }
    assert!(server.arrivals().is_empty());
}

#[test]
fn the_intent_is_in_the_recording_before_the_server_receives_it() {
    let server = Server::on(Transport::Stdio, "charge", |_| {});
    let home = Home::with(&server, "");
    let _host = home.spawn("call shop charge --key first-on-disk");
    let request = server.awaits("charge").text;
    assert!(home.recorded().contains(r#""key":"first-on-disk""#));
    assert!(home.recorded().contains(&request));
}

#[test]
fn every_file_is_private() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run("call shop charge --key k").ends("done 1");
    for file in home.files().iter().filter(|file| !file.ends_with("config.toml")) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{}", file.display());
    }
}

#[test]
fn someone_elses_recording_is_only_read() {
    let server = Server::standard(Transport::Http);
    let theirs = Home::empty();
    let ours = Home::empty();
    let id = theirs.run(&format!("call {} charge", server.target())).ends("done 1").id();
    server.awaits("DELETE");
    let before = (server.arrivals().len(), theirs.recorded());
    let file = theirs.recordings().remove(0);
    assert_eq!(ours.run(&format!("calls '{}'", file.display())).exits(0).id(), id);
    assert_eq!(ours.run(&format!("show {id} --in '{}'", file.display())).exits(0).id(), id);
    ours.run(&format!("replay {id} --yes")).exits(2);
    assert_eq!((server.arrivals().len(), theirs.recorded()), before);
}
