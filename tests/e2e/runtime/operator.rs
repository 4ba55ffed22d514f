//! What an operator does to a call from another process, and what signals leave behind.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Home, Server, Transport, Turn, VERIFY, verdict};

const CHARGE: &str = "call shop charge order=A";
const CANCELLED: &str = "notifications/cancelled";

/// A charge that was lost, with or without its effect, on a server that works normally from then on.
fn lost(commits: bool) -> (Server, Home, String) {
    let server = Server::on(Transport::Stdio, "charge", move |turn| match turn.nth {
        1 if commits => turn.commit().hang_up(),
        1 => turn.hang_up(),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    let id = home.run(CHARGE).ends("in_doubt 0-1").id();
    (server, home, id)
}

fn add_verify_rule(home: &Home, server: &Server) {
    let rule = VERIFY.replace("found", "unique = true, found");
    home.configure(&format!("[peers.shop]\n{}\n[peers.shop.tools.charge]\nsettle = '20ms'\n{rule}", server.address()));
}

#[test]
fn with_nobody_to_ask_a_write_that_needs_approval_is_not_run() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "approve = 'writes'");
    let id = home.run(CHARGE).ends("not_run 0").says("--yes").id();
    home.run("call shop lookup").ends("done 1");
    home.run(&format!("approve {id}")).exits(2);
    assert_eq!(server.ran(), 0);
    home.run(&format!("retry {id} --yes")).ends("done 1");
    home.run(&format!("{CHARGE} --yes")).ends("done 1");
}

#[test]
fn a_held_call_is_approved_once_from_another_process() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "approve = 'always'");
    let host = home.spawn_on_terminal(CHARGE);
    let id = home.await_call("state:held");
    assert_eq!(server.ran(), 0);
    let approvers = [(); 3].map(|()| home.spawn(&format!("approve {id}")));
    let mut codes = approvers.map(|approver| approver.wait().code.unwrap());
    codes.sort();
    assert_eq!((codes, host.wait(), server.charges()), ([0, 2, 2], 0, (1, 1)));
}

#[test]
fn an_edit_is_what_gets_sent_and_keeps_the_key() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "approve = 'always'");
    let host = home.spawn_on_terminal("call shop invoice order=A --key k1");
    let id = home.await_call("state:held");
    home.run(&format!(r#"approve {id} --args '{{"idempotency_key":"k2"}}'"#)).exits(2);
    home.run(&format!(r#"approve {id} --args '{{"order":"B"}}'"#)).exits(0);
    assert_eq!(host.wait(), 0);
    let edited = json!({"order": "B", "idempotency_key": "k1"});
    assert_eq!([server.awaits("invoice").arguments(), &home.show(&id)["arguments"]], [&edited; 2]);
}

#[test]
fn a_held_call_that_is_denied_or_cancelled_is_never_sent() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "approve = 'always'");
    for action in ["deny --reason 'wrong customer'", "cancel"] {
        let host = home.spawn_on_terminal(CHARGE);
        let id = home.await_call("state:held");
        home.run(&format!("{action} {id}")).exits(0);
        assert_eq!(host.wait(), 4);
        home.run(&format!("approve {id}")).exits(2);
    }
    assert!(home.calls("state:not_run")[0]["why"].as_str().unwrap().contains("wrong customer"));
    assert_eq!(server.charges(), (0, 0));
}

#[test]
fn a_hold_expires_and_does_not_outlive_its_process() {
    let server = Server::standard(Transport::Http);
    assert_eq!(
        Home::with(&server, "approve = 'always'\napproval_timeout = '50ms'").spawn_on_terminal(CHARGE).wait(),
        4
    );

    let home = Home::with(&server, "approve = 'always'");
    let host = home.spawn_on_terminal(CHARGE);
    let id = home.await_call("state:held");
    drop(host);
    home.run(&format!("approve {id}")).exits(2);
    assert_eq!((verdict(&home.show(&id)).as_str(), server.charges()), ("not_run 0", (0, 0)));
}

#[test]
fn an_interrupt_cancels_what_is_out_and_says_that_it_may_have_run() {
    for (transport, signal) in [(Transport::Stdio, Signal::SIGINT), (Transport::Http, Signal::SIGTERM)] {
        let server = Server::on(transport, "charge", |turn| turn.after(CANCELLED).hang_up());
        let home = Home::with(&server, "");
        let host = home.spawn(CHARGE);
        server.awaits("charge");
        host.signal(signal);
        host.wait().ends("in_doubt 0-1");
        server.awaits(CANCELLED);
        assert!(home.calls("flag:orphan").is_empty());
    }
}

#[test]
fn an_interrupt_during_the_handshake_is_not_run() {
    let server = Server::on(Transport::Stdio, "initialize", |_| {});
    let home = Home::with(&server, "");
    let host = home.spawn(CHARGE);
    server.awaits("initialize");
    host.signal(Signal::SIGINT);
    host.wait().ends("not_run 0");
}

#[test]
fn an_interrupt_never_says_not_run_of_a_key_that_ran() {
    let server = Server::on(Transport::Stdio, "initialize", |turn| {
        if turn.nth == 1 {
            turn.handle_normally();
        }
    });
    let home = Home::with(&server, "");
    home.run("call shop charge amount=1 --key k").ends("done 1");
    let again = home.spawn("call shop charge amount=1 --key k");
    crate::support::eventually("a second handshake", || server.got("initialize").get(1).cloned());
    again.signal(Signal::SIGINT);
    again.wait().exits(3);
}

#[test]
fn a_kill_leaves_an_orphan_that_can_be_listed_and_cancelled() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| _ = turn.commit());
        let home = Home::with(&server, "");
        let host = home.spawn(&format!("{CHARGE} --key k"));
        server.awaits("charge");
        assert_eq!(home.run("sessions").rows()[0]["live"], true);
        host.signal(Signal::SIGKILL);
        assert_eq!(host.wait().code, None);

        assert_eq!(verdict(&home.calls("flag:orphan")[0]), "in_doubt 0-1");
        home.plain("sessions").says("1 orphan");
        home.run(&format!("{CHARGE} --key k")).ends("in_doubt 0-1");
        assert_eq!(verdict(&home.run("cancel --orphans").exits(0).call()), "in_doubt 0-1");
        home.run("cancel --orphans").exits(0).says("no orphans");
        assert_eq!(server.got("charge").len(), 1);
    }
}

#[test]
fn a_call_under_way_cannot_be_forced_or_resolved() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.pause().handle_normally());
    let home = Home::with(&server, "");
    let host = home.spawn(CHARGE);
    server.awaits("charge");
    let id = home.await_call("state:running");
    home.run(&format!("retry {id} --force")).exits(2);
    home.run(&format!("resolve {id} --not-run")).exits(2);
    let waiter = home.spawn(&format!("retry {id}"));
    server.release();
    for process in [host, waiter] {
        process.wait().ends("done 1");
    }
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn retry_refuses_a_doubt_unless_forced_and_keeps_the_key() {
    let (server, home, id) = lost(true);
    home.run(&format!("retry {id}")).ends("in_doubt 0-1").says("--force");
    home.run(&format!("verify {id}")).ends("in_doubt 0-1").says("no verify rule");
    assert_eq!(server.charges(), (1, 1));
    home.run(&format!("retry {id} --force")).ends("done 1-2").says("maybe_duplicate");
    home.run(&format!("retry {id}")).ends("done 1-2");
    let keys: Vec<_> =
        server.got("charge").iter().map(|arrival| arrival.json["params"]["_meta"]["dev.indoubt/key"].clone()).collect();
    assert_eq!(keys, [home.show(&id)["key"].clone(), home.show(&id)["key"].clone()]);
}

#[test]
fn retry_verifies_first_and_verify_sends_no_write() {
    let (server, home, id) = lost(true);
    add_verify_rule(&home, &server);
    home.run(&format!("retry {id}")).ends("done 1");
    assert_eq!(server.charges(), (1, 1));

    let (server, home, id) = lost(false);
    add_verify_rule(&home, &server);
    home.run(&format!("verify {id}")).ends("not_run 0");
    assert_eq!(server.charges(), (1, 0));
    home.run(&format!("retry {id}")).ends("done 1");
    assert_eq!(server.charges(), (2, 1));
}

#[test]
fn the_operators_resolution_settles_a_doubt_and_cannot_overrule_the_wire() {
    let (server, home, id) = lost(false);
    let call = home.run(&format!("resolve {id} --ran")).exits(0).call();
    assert_eq!((verdict(&call).as_str(), &call["rests_on"]), ("done 1", &json!(["wire", "operator"])));
    home.run(&format!("retry {id}")).ends("done 1");
    assert_eq!(server.charges(), (1, 0));
    assert_eq!(verdict(&home.run(&format!("resolve {id} --not-run")).exits(0).call()), "not_run 0");
    home.run(&format!("retry {id}")).ends("done 1");
    home.run(&format!("resolve {id} --not-run")).exits(2);
    home.run(&format!("cancel {id}")).exits(2);
    assert_eq!(server.charges(), (2, 1));
}

#[test]
fn replay_asks_first_and_uses_a_new_key() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    let id = home.run("call shop invoice order=A").ends("done 1").id();
    home.run(&format!("replay {id}")).ends("not_run 0");
    home.run(&format!("replay {id} --yes")).ends("done 1");
    home.run(&format!(r#"replay {id} --yes --args '{{"order":"B"}}'"#)).ends("done 1");
    let sent: Vec<_> = server.got("invoice").iter().map(|arrival| arrival.arguments().clone()).collect();
    assert_eq!(sent.iter().map(|arguments| &arguments["order"]).collect::<Vec<_>>(), ["A", "A", "B"]);
    assert_ne!(sent[0]["idempotency_key"], sent[1]["idempotency_key"]);
}

#[test]
fn a_peer_that_has_moved_is_used_only_when_named() {
    let (_, home, id) = lost(false);
    let moved = Server::standard(Transport::Http);
    home.configure(&format!("[peers.shop]\n{}", moved.address()));
    home.run(&format!("retry {id} --force")).exits(2).says("--against shop");
    assert!(moved.arrivals().is_empty());
    home.run(&format!("retry {id} --force --against shop")).ends("done 1-2");
}

#[test]
fn a_request_for_input_has_its_own_exit_code() {
    let ask = |turn: &Turn| turn.send(turn.result(json!({"resultType": "input_required"})));
    let server = Server::on(Transport::Stdio, "charge", ask);
    Home::with(&server, "contract = 'idempotent'").run(CHARGE).ends("needs_input 0-1");
    assert_eq!(server.got("charge").len(), 1);
}
