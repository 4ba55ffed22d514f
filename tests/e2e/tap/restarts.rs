//! A guard remembers across a crash, a restart and a second tap on the same peer.

use serde_json::json;

use crate::support::{Client, Home, Server, Transport, VERIFY, eventually, guard_outcome};

fn slow(transport: Transport) -> Server {
    Server::on(transport, "charge", |turn| turn.commit().pause().succeed())
}

/// Kills a tap while its charge is out.
fn crash(home: &Home, server: &Server, options: &str) {
    let client = Client::new(home, server, options);
    client.begin("charge", "A");
    eventually("the charge", || (server.ran() == 1).then_some(()));
    client.kill();
}

#[test]
fn a_write_that_was_out_at_a_crash_is_not_sent_again() {
    for (transport, options) in
        Transport::BOTH.into_iter().flat_map(|transport| [(transport, ""), (transport, "--guard")])
    {
        let server = slow(transport);
        let home = Home::empty();
        crash(&home, &server, options);
        for _ in 0..2 {
            assert_eq!(guard_outcome(&Client::new(&home, &server, "--guard").call("charge", "A")), "unknown!");
            _ = std::fs::remove_file(home.path().join("index.sqlite"));
        }
        assert_eq!((server.charges(), home.verdicts("")), ((1, 1), vec!["in_doubt 0-1".into()]));

        let client = Client::new(&home, &server, "--guard");
        home.run(&format!("resolve {} --ran", home.await_call("name:charge"))).exits(0);
        server.release();
        assert_eq!([(); 2].map(|()| guard_outcome(&client.call("charge", "A"))), ["verified", "passed"]);
    }
}

#[test]
fn the_baseline_from_before_a_crash_verifies_the_write() {
    let server = slow(Transport::Stdio);
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    crash(&home, &server, "--guard");
    assert_eq!(guard_outcome(&Client::new(&home, &server, "--guard").call("charge", "A")), "verified");
    assert_eq!((server.charges(), home.verdicts("name:charge")), ((1, 1), vec!["done 1".into()]));
}

#[test]
fn a_write_that_was_answered_blocks_nothing_after_a_restart() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    for _ in 0..2 {
        let mut client = Client::new(&home, &server, "--guard");
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
        client.tap.close_input();
        client.tap.wait().exits(0);
    }
    assert_eq!(server.charges(), (2, 2));
}

#[test]
fn a_guard_whose_client_hung_up_keeps_the_answer_for_the_next() {
    let server = slow(Transport::Stdio);
    let home = Home::empty();
    let mut first = Client::new(&home, &server, "--guard");
    first.begin("charge", "A");
    server.awaits("charge");
    std::thread::sleep(crate::support::RETRY_GAP);
    first.tap.close_input();
    eventually("the hang-up", || home.recorded().contains("hangup").then_some(()));
    home.await_call("state:in_doubt");
    server.release();
    assert!(!first.tap.wait().exits(0).stdout.contains("unknown"));
    assert_eq!(guard_outcome(&Client::new(&home, &server, "--guard").call("charge", "A")), "handed_over");
    assert_eq!((server.charges(), home.verdicts("")), ((1, 1), vec!["done 1".into()]));
}

#[test]
fn a_retry_that_beats_the_old_guards_exit_is_still_a_retry() {
    let server = slow(Transport::Stdio);
    let home = Home::empty();
    let mut old = Client::new(&home, &server, "--guard");
    let new = Client::new(&home, &server, "--guard");
    old.begin("charge", "A");
    server.awaits("charge");
    std::thread::sleep(crate::support::RETRY_GAP);
    old.tap.close_input();
    eventually("the hang-up", || home.recorded().contains("hangup").then_some(()));
    let retry = new.begin("charge", "A");
    new.call("lookup", "A");
    server.release();
    assert_eq!((guard_outcome(&new.answer(retry)), server.charges()), ("handed_over".into(), (1, 1)));
}

#[test]
fn a_retry_through_a_second_tap_waits_for_the_first_within_its_budget() {
    for transport in Transport::BOTH {
        let server = slow(transport);
        let home = Home::empty();
        let first = Client::new(&home, &server, "--guard");
        let second = Client::new(&home, &server, "--guard");
        let id = first.begin("charge", "A");
        server.awaits("charge");
        first.give_up(id);
        home.await_call("flag:orphan");

        let short_budget = json!({"name": "charge", "arguments": {"order": "A"}, "_meta": {"budgetMs": 1500}});
        assert_eq!(guard_outcome(&second.answer(second.ask("tools/call", short_budget))), "unknown!");
        let retry = second.begin("charge", "A");
        server.release();
        assert_eq!((guard_outcome(&second.answer(retry)), server.charges()), ("handed_over".into(), (1, 1)));
        assert_eq!(guard_outcome(&first.call("charge", "A")), "passed");
    }
}
