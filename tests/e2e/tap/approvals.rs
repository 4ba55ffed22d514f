//! A guard's holds, decided from another process.

use serde_json::json;

use crate::support::{Agent, Era, Home, Server, Wire, eventually, said};

const HOLD: &str = "--guard --approve writes";

#[test]
fn the_operator_approves_edits_and_denies() {
    for (wire, era) in Wire::IN_EACH_ERA {
        let server = Server::scripted(wire, era, |turn| turn.behave());
        let home = Home::empty();
        let agent = Agent::new(&home, &server, HOLD);
        let decide = |order: &str, verb: &str, options: &str| {
            let id = agent.begin("charge", order);
            home.run(&format!("{verb} {} {options}", home.await_call("state:held"))).exits(0);
            agent.answer(id)
        };
        assert_eq!(said(&agent.call("lookup", "A")), "passed");
        assert_eq!(said(&decide("A", "approve", "")), "passed");
        let edited = decide("B", "approve", r#"--args '{"order": "edited-order"}'"#);
        assert!(said(&edited) == "edited", "{edited}");
        assert!(edited.to_string().contains("edited-order"), "{edited}");
        let denied = decide("C", "deny", "--reason 'wrong customer'");
        assert!(said(&denied) == "not_run!", "{denied}");
        assert!(denied.to_string().contains("wrong customer"), "{denied}");
        let orders: Vec<_> = server.got("charge").iter().map(|arrival| arrival.arguments()["order"].clone()).collect();
        assert_eq!(orders, ["A", "edited-order"]);
    }
}

#[test]
fn always_approves_that_tool_and_no_other() {
    let server = Server::sound(Wire::Stdio);
    let home = Home::empty();
    let agent = Agent::new(&home, &server, HOLD);
    let held = [agent.begin("charge", "A"), agent.begin("charge", "B"), agent.begin("refund", "A")];
    eventually("three holds", || (home.calls("state:held").len() == 3).then_some(()));
    home.run(&format!("approve {} --always", home.await_call("name:charge"))).exits(0);
    assert_eq!([held[0], held[1], agent.begin("charge", "C")].map(|id| said(&agent.answer(id))), ["passed"; 3]);
    assert_eq!((server.ran(), home.verdicts("name:refund")), (3, vec!["held 0".into()]));
}

#[test]
fn a_hold_shows_progress_and_expires() {
    for wire in Wire::BOTH {
        let server = Server::sound(wire);
        let home = Home::ruled("approval_timeout = '300ms'");
        let agent = Agent::new(&home, &server, HOLD);
        let id = agent.ask("tools/call", json!({"name": "charge", "_meta": {"progressToken": "mine"}}));
        agent.hears(|message| message["params"]["progressToken"] == "mine");
        assert_eq!((said(&agent.answer(id)), server.ran()), ("not_run!".into(), 0));
    }
}

#[test]
fn nothing_is_sent_for_a_caller_who_left() {
    type Exit = fn(&mut Agent, u64);
    let exits: [(Wire, Era, Exit); 5] = [
        (Wire::Stdio, Era::Legacy, |agent, id| agent.give_up(id)),
        (Wire::Stdio, Era::Modern, |agent, _| agent.tap.close_input()),
        (Wire::Stdio, Era::Legacy, |agent, _| agent.tap.signal(nix::sys::signal::Signal::SIGKILL)),
        (Wire::Http, Era::Legacy, |agent, id| agent.give_up(id)),
        (Wire::Http, Era::Modern, |agent, id| agent.disconnect(id)),
    ];
    for (wire, era, exit) in exits {
        let server = Server::scripted(wire, era, |turn| turn.behave());
        let home = Home::empty();
        let mut agent = Agent::new(&home, &server, HOLD);
        let id = agent.begin("charge", "A");
        let held = home.await_call("state:held");
        exit(&mut agent, id);
        home.await_call("state:not_run");
        home.run(&format!("approve {held}")).exits(2);
        assert_eq!(server.ran(), 0);
    }
}

#[test]
fn a_round_of_input_is_not_held_again() {
    let server = Server::of(Wire::Stdio, Era::Modern, "charge", |turn| match turn.nth {
        1 => turn.send(turn.result(json!({"resultType": "input_required", "inputRequests": {"sure": {}}}))),
        _ => turn.behave(),
    });
    let home = Home::empty();
    let agent = Agent::new(&home, &server, HOLD);
    let first = agent.ask("tools/call", json!({"name": "charge"}));
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    agent.answer(first);
    let second = agent.ask("tools/call", json!({"name": "charge", "inputResponses": {"sure": {"action": "accept"}}}));
    assert_eq!(said(&agent.answer(second)), "passed");
    assert_eq!(server.got("charge")[1].json["params"]["inputResponses"]["sure"]["action"], "accept");
}

#[test]
fn approval_needs_a_guard() {
    Home::empty().plain("tap --approve writes -- cat").exits(2).says("--guard");
}
