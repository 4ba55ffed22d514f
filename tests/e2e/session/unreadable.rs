//! A file among the sessions that can never be read stops no guard, verification or command.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::sys::stat::Mode;
use serde_json::json;

use crate::support::{BINARY, Client, Home, Server, Transport, VERIFY, eventually, guard_outcome};

const NEWER_HEADER: &str = "{\"indoubt\":99}\n";

/// Kills a guard while its charge of the order `lost` is out.
fn leave_doubt(home: &Home) -> Server {
    let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
        1 => _ = turn.commit(),
        _ => turn.handle_normally(),
    });
    let client = Client::new(home, &server, "--guard");
    client.begin("charge", "lost");
    eventually("the charge", || (server.ran() == 1).then_some(()));
    client.kill();
    server
}

#[test]
fn a_guard_writes_and_verifies_beside_such_files_and_warns_once_of_each() {
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    let server = leave_doubt(&home);
    type Create = fn(&Path);
    let files: [(&str, Create); 7] = [
        ("newer.jsonl", |path| fs::write(path, NEWER_HEADER).unwrap()),
        ("loop.jsonl", |path| symlink(path, path).unwrap()),
        ("dangling.jsonl", |path| symlink("nowhere", path).unwrap()),
        ("fifo.jsonl", |path| nix::unistd::mkfifo(path, Mode::S_IRWXU).unwrap()),
        ("directory.jsonl", |path| fs::create_dir(path).unwrap()),
        ("text.jsonl", |path| fs::write(path, "a shopping list\n").unwrap()),
        ("packed.jsonl", |path| fs::write(path, b"\x1f\x8b\x08 not gzip after all").unwrap()),
    ];
    for (name, create) in files {
        create(&home.path().join("sessions").join(name));
    }

    let mut client = Client::new(&home, &server, "--guard");
    assert_eq!(["lost", "B"].map(|order| guard_outcome(&client.call("charge", order))), ["verified", "passed"]);
    let keyed = json!({"name": "charge", "arguments": {"order": "C", "idempotencyKey": "k-1"}});
    assert_eq!(guard_outcome(&client.answer(client.ask("tools/call", keyed))), "passed");
    assert_eq!(server.ran(), 3);
    let stderr = String::from_utf8(client.tap.so_far()[1].clone()).unwrap();
    assert_eq!(files.map(|(name, _)| stderr.matches(name).count()), [1; 7], "{stderr}");
    client.tap.close_input();
    client.tap.wait().exits(0);

    files.iter().fold(home.plain("doctor"), |doctor, (name, _)| doctor.says(name));
    let calls = home.run("calls --filter name:charge").exits(2).rows();
    assert_eq!((calls.len(), &home.show(calls[0]["id"].as_str().unwrap())["state"]), (3, &json!("done")));
}

#[test]
fn a_guard_reads_a_skipped_file_once_it_has_changed() {
    let home = Home::empty();
    let server = leave_doubt(&home);
    let path = home.recordings().remove(0);
    let recording = fs::read(&path).unwrap();
    fs::write(&path, NEWER_HEADER).unwrap();
    let client = Client::new(&home, &server, "--guard");
    assert_eq!(guard_outcome(&client.call("charge", "B")), "passed");

    fs::write(&path, recording).unwrap();
    assert_eq!((guard_outcome(&client.call("charge", "lost")).as_str(), server.ran()), ("unknown!", 2));
}

#[test]
fn more_large_sessions_than_open_files_are_all_read() {
    let home = Home::empty();
    leave_doubt(&home);
    let path = home.recordings().remove(0);
    let name = path.file_stem().unwrap().to_str().unwrap();
    let id = home.await_call("state:in_doubt");
    let recording = fs::read_to_string(&path).unwrap() + &" ".repeat(1 << 20) + "\n";
    for number in 0..100 {
        let session = format!("{name}{number}");
        let copy = recording.replace(name, &session).replace(&id, &format!("a{number:07}"));
        fs::write(path.with_file_name(format!("{session}.jsonl")), copy).unwrap();
    }
    let line = format!("-c 'ulimit -n 90 && {BINARY} --json calls --filter state:in_doubt'");
    assert_eq!(home.spawn_program("sh", &line).wait().exits(0).rows().len(), 101);
}
