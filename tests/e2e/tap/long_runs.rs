//! What still reaches a guard's call once so many others have followed that it is no longer in memory.

use serde_json::Value;

use crate::support::{Client, Home, Server, Transport, Turn, VERIFY, eventually, guard_outcome};

/// A session's first calls stay in memory, so a test's own call comes after more than those.
const CALLS_BEFORE: usize = 260;
/// More than a guard keeps in memory of its latest calls.
const CALLS_AFTER: usize = 1_030;
/// Enough for a call that has been read back to leave memory again.
const CALLS_BETWEEN: usize = 260;
const IN_FLIGHT: usize = 50;

/// Makes calls of a tool with distinct arguments, and waits for their answers.
fn make_calls(client: &Client, tool: &str, count: usize) {
    for first in (0..count).step_by(IN_FLIGHT) {
        let begin = |number| client.begin(tool, &format!("{number} of {count}"));
        let ids: Vec<u64> = (first..count.min(first + IN_FLIGHT)).map(begin).collect();
        if client.proxy.is_some() {
            for id in ids {
                assert_eq!(guard_outcome(&client.exchange(id).json()), "passed");
            }
        } else {
            eventually("the answers", || {
                let output = String::from_utf8_lossy(&client.tap.so_far()[0]).into_owned();
                let answered: Vec<Value> = output.lines().rev().take(2 * IN_FLIGHT).flat_map(str::parse).collect();
                ids.iter().all(|id| answered.iter().any(|answer| answer["id"] == *id)).then_some(())
            });
        }
    }
}

fn busy_client(home: &Home, server: &Server, options: &str) -> Client {
    let client = Client::new(home, server, options);
    make_calls(&client, "lookup", CALLS_BEFORE);
    client
}

fn fail_first_in_doubt(turn: &Turn) {
    if turn.nth == 1 { turn.commit().send(turn.error(-32603, "boom")) } else { turn.handle_normally() }
}

#[test]
fn a_late_answer_to_an_old_write_is_handed_over_by_any_guard() {
    for (transport, is_other_guard) in [(Transport::Stdio, true), (Transport::Http, false)] {
        let server = Server::on(transport, "charge", |turn| turn.commit().pause().succeed());
        let home = Home::empty();
        let mut client = busy_client(&home, &server, "--guard");
        let first = client.begin("charge", "A");
        server.awaits("charge");
        client.give_up(first);
        let call = home.await_call("flag:orphan");
        make_calls(&client, "lookup", CALLS_AFTER);
        server.release();
        assert_eq!(home.await_call("name:charge state:done"), call);
        let _first_guard =
            is_other_guard.then(|| std::mem::replace(&mut client, Client::new(&home, &server, "--guard")));
        assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("handed_over".into(), (1, 1)));
    }
}

#[test]
fn an_old_doubt_still_blocks_and_can_be_resolved_and_retried() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::empty();
    let client = busy_client(&home, &server, "--guard");
    client.call("charge", "A");
    let call = home.await_call("state:in_doubt");
    make_calls(&client, "refund", IN_FLIGHT);
    make_calls(&client, "lookup", CALLS_AFTER);
    assert_eq!(guard_outcome(&client.call("charge", "A")), "unknown!");
    home.run(&format!("resolve {call} --not-run")).exits(0);
    make_calls(&client, "lookup", CALLS_BETWEEN);
    home.run(&format!("retry {call}")).ends("done 1");
    assert_eq!((home.show(&call)["state"].as_str(), server.got("charge").len()), (Some("done"), 2));
}

#[test]
fn an_old_call_can_be_approved_verified_and_replayed() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().succeed());
    let home =
        Home::ruled(&format!("approval_timeout = '1h'\n[peers.shop.tools.charge]\napprove = 'always'\n{VERIFY}"));
    let client = busy_client(&home, &server, "--guard");
    client.call("lookup", "old");
    let read = home.await_call("name:lookup");
    let held = client.begin("charge", "A");
    let call = home.await_call("state:held");
    make_calls(&client, "lookup", CALLS_AFTER);
    home.run(&format!("approve {call}")).exits(0);
    assert_eq!((guard_outcome(&client.answer(held)), server.charges()), ("passed".into(), (1, 1)));
    make_calls(&client, "lookup", CALLS_BETWEEN);
    home.run(&format!("verify {call}")).ends("done 1");
    // A read's id is in no record, so the guard and the command have to derive the same one.
    home.run(&format!("replay {read}")).ends("done 1");
    assert_eq!(server.got("lookup").iter().filter(|arrival| arrival.arguments()["order"] == "old").count(), 2);
}

#[test]
fn an_old_write_is_known_again_after_the_index_is_lost() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("[peers.shop.tools.charge]\nrepeats = 'confirm'");
    let client = busy_client(&home, &server, "--guard");
    client.call("charge", "A");
    make_calls(&client, "lookup", CALLS_AFTER);
    let is_index = |path: &std::path::PathBuf| path.to_string_lossy().contains("index.sqlite");
    for path in home.files().into_iter().filter(is_index) {
        std::fs::remove_file(path).unwrap();
    }
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("already_ran!".into(), (1, 1)));
}
