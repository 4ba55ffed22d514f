//! What the operator does to a tapped call, behind the back of its agent.

use crate::protocol::mcp::elicitation::{asking, form};
use crate::support::{Agent, Era, Home, Server, Turn, VERIFY, Wire, eventually, said};

/// Leaves the first charge in doubt, without running it.
fn balk(turn: &Turn) {
    if turn.nth == 1 { turn.send(turn.error(-32603, "boom")) } else { turn.behave() }
}

#[test]
fn a_retry_is_not_sent_after_the_operator_has_replayed_its_call() {
    for is_restarted in [false, true] {
        let server = Server::on(Wire::Stdio, "charge", balk);
        let home = Home::empty();
        let mut agent = Agent::new(&home, &server, "--guard");
        agent.call("charge", "A");
        let call = home.await_call("state:in_doubt");
        if is_restarted {
            std::mem::replace(&mut agent, Agent::new(&home, &server, "--guard")).kill();
            agent.call("refund", "B");
        }
        home.run(&format!("resolve {call} --not-run")).exits(0);
        home.run(&format!("replay {call}")).ends("done 1");
        // An agent that cancels has not seen the answer, and one that has may mean it anew.
        let crossed = agent.begin("charge", "A");
        agent.answer(crossed);
        agent.give_up(crossed);
        assert_eq!((said(&agent.call("charge", "A")), server.got("charge").len()), ("already_ran!".into(), 2));
        assert_eq!((said(&agent.call("charge", "A")), server.got("charge").len()), ("passed".into(), 3));
    }
}

#[test]
fn the_agent_has_not_seen_the_outcome_of_the_operators_retry() {
    let server = Server::on(Wire::Stdio, "charge", balk);
    let home = Home::empty();
    let plain = Agent::new(&home, &server, "");
    plain.call("charge", "A");
    plain.kill();
    let call = home.await_call("state:in_doubt");
    home.run(&format!("resolve {call} --not-run")).exits(0);
    home.run(&format!("retry {call}")).ends("done 1");
    assert_eq!(
        (said(&Agent::new(&home, &server, "--guard").call("charge", "A")), server.ran()),
        ("handed_over".into(), 1)
    );
}

#[test]
fn a_guards_own_rule_for_approval_holds_for_a_retry_and_a_replay() {
    let server = Server::sound(Wire::Stdio);
    let home = Home::empty();
    let agent = Agent::new(&home, &server, "--guard --approve writes");
    agent.begin("charge", "A");
    let call = home.await_call("state:held");
    home.run(&format!("deny {call} --reason 'wrong customer'")).exits(0);
    home.await_call("state:not_run");
    home.run(&format!("retry {call}")).ends("not_run 0").says("denied it earlier: wrong customer");
    agent.kill();
    let replay = home.run(&format!("replay {call}")).ends("not_run 0").id();
    home.run(&format!("retry {replay}")).ends("not_run 0");
    home.run(&format!("retry {call} --yes")).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn flags_answer_the_question_of_a_replay_through_a_live_tap() {
    for options in ["", "--guard"] {
        let server = asking(Wire::Http, Era::Modern, "elicitation/create", form);
        let home = Home::empty();
        let agent = Agent::new(&home, &server, options);
        agent.call("charge", "A");
        let call = home.await_call("state:needs_input");
        home.run(&format!("replay {call} --yes --answer ok=true")).ends("done 1");
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn an_edit_is_told_with_a_doubt_and_cannot_get_round_one() {
    let server = Server::on(Wire::Stdio, "charge", balk);
    let home = Home::empty();
    let agent = Agent::new(&home, &server, "--guard --approve writes");
    let edit = || home.run(&format!(r#"approve {} --args '{{"order": "edited"}}'"#, home.await_call("state:held")));
    let first = agent.begin("charge", "A");
    edit().exits(0);
    let answer = agent.answer(first);
    assert!(said(&answer) == "unknown!", "{answer}");
    assert!(answer.to_string().contains(r#"\"edited\""#), "{answer}");
    agent.begin("charge", "B");
    edit().exits(2).says("these very arguments");
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn an_ended_taps_server_is_started_only_with_the_variables_that_it_had() {
    let server = Server::on(Wire::Stdio, "charge", |turn| _ = turn.commit().pause());
    let mut home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    let seen = home.cwd().join("seen");
    let script = server.target().split('\'').nth(1).unwrap().to_owned();
    let noting = format!("echo \"$STORE/$REGION\" >>'{}'\n", seen.display());
    std::fs::write(&script, noting + &std::fs::read_to_string(&script).unwrap()).unwrap();
    let agent = Agent::start(&home, &server, "--guard", "export STORE=live-store TERM=vt52;");
    agent.greet();
    agent.begin("charge", "A");
    server.awaits("charge");
    agent.kill();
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
    let server = Server::on(Wire::Stdio, "charge", balk);
    let home = Home::with(&server, "env = { STORE = 'other' }");
    let agent = Agent::new(&home, &server, "--guard");
    agent.call("charge", "A");
    agent.kill();
    let call = home.calls("").remove(0);
    home.run(&format!("retry {}", call["id"])).exits(2).says("differ: STORE.");
    home.run(&format!("call shop charge order=A --key {}", call["key"])).exits(2).says("differ: STORE.");
}
