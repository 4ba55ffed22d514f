//! What the operator does to a tapped call, without its client's knowledge.

use crate::protocol::mcp::elicitation::{asking, form};
use crate::support::{Client, Generation, Home, Server, Transport, Turn, VERIFY, eventually, guard_outcome};

/// Leaves the first charge in doubt, without running it.
fn fail_first_without_running(turn: &Turn) {
    if turn.nth == 1 { turn.send(turn.error(-32603, "boom")) } else { turn.handle_normally() }
}

#[test]
fn a_retry_is_not_sent_after_the_operator_has_replayed_its_call() {
    for is_restarted in [false, true] {
        let server = Server::on(Transport::Stdio, "charge", fail_first_without_running);
        let home = Home::empty();
        let mut client = Client::new(&home, &server, "--guard");
        client.call("charge", "A");
        let call = home.await_call("state:in_doubt");
        if is_restarted {
            std::mem::replace(&mut client, Client::new(&home, &server, "--guard")).kill();
            client.call("refund", "B");
        }
        home.run(&format!("resolve {call} --not-run")).exits(0);
        home.run(&format!("replay {call}")).ends("done 1");
        // A client that cancels has not seen the answer, and one that has may mean it anew.
        let crossed = client.begin("charge", "A");
        client.answer(crossed);
        client.give_up(crossed);
        assert_eq!(
            (guard_outcome(&client.call("charge", "A")), server.got("charge").len()),
            ("already_ran!".into(), 2)
        );
        assert_eq!((guard_outcome(&client.call("charge", "A")), server.got("charge").len()), ("passed".into(), 3));
    }
}

#[test]
fn the_client_has_not_seen_the_outcome_of_the_operators_retry() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_without_running);
    let home = Home::empty();
    let plain = Client::new(&home, &server, "");
    plain.call("charge", "A");
    plain.kill();
    let call = home.await_call("state:in_doubt");
    home.run(&format!("resolve {call} --not-run")).exits(0);
    home.run(&format!("retry {call}")).ends("done 1");
    assert_eq!(
        (guard_outcome(&Client::new(&home, &server, "--guard").call("charge", "A")), server.ran()),
        ("handed_over".into(), 1)
    );
}

#[test]
fn a_guards_own_rule_for_approval_holds_for_a_retry_and_a_replay() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard --approve writes");
    client.begin("charge", "A");
    let call = home.await_call("state:held");
    home.run(&format!("deny {call} --reason 'wrong customer'")).exits(0);
    home.await_call("state:not_run");
    home.run(&format!("retry {call}")).ends("not_run 0").says("denied it earlier: wrong customer");
    client.kill();
    let replay = home.run(&format!("replay {call}")).ends("not_run 0").id();
    home.run(&format!("retry {replay}")).ends("not_run 0");
    home.run(&format!("retry {call} --yes")).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn flags_answer_the_question_of_a_replay_through_a_live_tap() {
    for options in ["", "--guard"] {
        let server = asking(Transport::Http, Generation::Modern, "elicitation/create", form);
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        client.call("charge", "A");
        let call = home.await_call("state:needs_input");
        home.run(&format!("replay {call} --yes --answer ok=true")).ends("done 1");
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn an_edit_is_told_with_a_doubt_and_cannot_get_round_one() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_without_running);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard --approve writes");
    let edit = || home.run(&format!(r#"approve {} --args '{{"order": "edited"}}'"#, home.await_call("state:held")));
    let first = client.begin("charge", "A");
    edit().exits(0);
    let answer = client.answer(first);
    assert!(guard_outcome(&answer) == "unknown!", "{answer}");
    assert!(answer.to_string().contains(r#"\"edited\""#), "{answer}");
    client.begin("charge", "B");
    edit().exits(2).says("these very arguments");
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn an_ended_taps_server_is_started_only_with_the_variables_that_it_had() {
    let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit().pause());
    let mut home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    let seen = home.cwd().join("seen");
    let script = server.target().split('\'').nth(1).unwrap().to_owned();
    let noting = format!("echo \"$STORE/$REGION\" >>'{}'\n", seen.display());
    std::fs::write(&script, noting + &std::fs::read_to_string(&script).unwrap()).unwrap();
    let client = Client::start(&home, &server, "--guard", "export STORE=live-store TERM=vt52;");
    client.greet();
    client.begin("charge", "A");
    server.awaits("charge");
    client.kill();
    let call = home.await_call("state:in_doubt");
    assert!(!home.recorded().contains("live-store"));

    home.export("REGION", "north");
    home.run(&format!("verify {call}")).exits(2).says("differ: STORE.");
    home.export("STORE", "test-store");
    home.run(&format!("verify {call}")).exits(2).says("differ: STORE.");
    home.run(&format!("verify {call} --against shop")).ends("done 1");
    home.export("STORE", "live-store");
    server.release();
    let replay = home.spawn(&format!("replay {call} --yes"));
    eventually("the replay", || (server.ran() == 2).then_some(()));
    drop(replay);
    assert_eq!(std::fs::read_to_string(seen).unwrap(), "live-store/\ntest-store/\nlive-store/\n");
    home.export("STORE", "test-store");
    home.run(&format!("verify {}", home.await_call("state:in_doubt"))).exits(2).says("differ: STORE.");
}

#[test]
fn a_configured_peer_has_to_have_the_taps_variables_too() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_without_running);
    let home = Home::with(&server, "env = { STORE = 'other' }");
    let client = Client::new(&home, &server, "--guard");
    client.call("charge", "A");
    client.kill();
    let call = home.calls("").remove(0);
    home.run(&format!("retry {}", call["id"])).exits(2).says("differ: STORE.");
    home.run(&format!("call shop charge order=A --key {}", call["key"])).exits(2).says("differ: STORE.");
}
