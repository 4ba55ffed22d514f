//! A guard's holds, decided from another process.

use serde_json::json;

use crate::support::{Client, Generation, Home, Server, Transport, eventually, guard_outcome};

const HOLD: &str = "--guard --approve writes";

#[test]
fn the_operator_approves_edits_and_denies() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = Server::scripted(transport, generation, |turn| turn.handle_normally());
        let home = Home::empty();
        let client = Client::new(&home, &server, HOLD);
        let decide = |order: &str, verb: &str, options: &str| {
            let id = client.begin("charge", order);
            home.run(&format!("{verb} {} {options}", home.await_call("state:held"))).exits(0);
            client.answer(id)
        };
        assert_eq!(guard_outcome(&client.call("lookup", "A")), "passed");
        assert_eq!(guard_outcome(&decide("A", "approve", "")), "passed");
        let edited = decide("B", "approve", r#"--args '{"order": "edited-order"}'"#);
        assert!(guard_outcome(&edited) == "edited", "{edited}");
        assert!(edited.to_string().contains("edited-order"), "{edited}");
        let denied = decide("C", "deny", "--reason 'wrong customer'");
        assert!(guard_outcome(&denied) == "not_run!", "{denied}");
        assert!(denied.to_string().contains("wrong customer"), "{denied}");
        let orders: Vec<_> = server.got("charge").iter().map(|arrival| arrival.arguments()["order"].clone()).collect();
        assert_eq!(orders, ["A", "edited-order"]);
    }
}

#[test]
fn always_approves_that_tool_and_no_other() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, HOLD);
    let held = [client.begin("charge", "A"), client.begin("charge", "B"), client.begin("refund", "A")];
    eventually("three holds", || (home.calls("state:held").len() == 3).then_some(()));
    home.run(&format!("approve {} --always", home.await_call("name:charge"))).exits(0);
    assert_eq!(
        [held[0], held[1], client.begin("charge", "C")].map(|id| guard_outcome(&client.answer(id))),
        ["passed"; 3]
    );
    assert_eq!((server.ran(), home.verdicts("name:refund")), (3, vec!["held 0".into()]));
}

#[test]
fn a_hold_shows_progress_and_expires() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let home = Home::ruled("approval_timeout = '300ms'");
        let client = Client::new(&home, &server, HOLD);
        let id = client.ask("tools/call", json!({"name": "charge", "_meta": {"progressToken": "mine"}}));
        client.await_message(|message| message["params"]["progressToken"] == "mine");
        assert_eq!((guard_outcome(&client.answer(id)), server.ran()), ("not_run!".into(), 0));
    }
}

#[test]
fn nothing_is_sent_for_a_caller_who_left() {
    type Exit = fn(&mut Client, u64);
    let exits: [(Transport, Generation, Exit); 5] = [
        (Transport::Stdio, Generation::Legacy, |client, id| client.give_up(id)),
        (Transport::Stdio, Generation::Modern, |client, _| client.tap.close_input()),
        (Transport::Stdio, Generation::Legacy, |client, _| client.tap.signal(nix::sys::signal::Signal::SIGKILL)),
        (Transport::Http, Generation::Legacy, |client, id| client.give_up(id)),
        (Transport::Http, Generation::Modern, |client, id| client.disconnect(id)),
    ];
    for (transport, generation, exit) in exits {
        let server = Server::scripted(transport, generation, |turn| turn.handle_normally());
        let home = Home::empty();
        let mut client = Client::new(&home, &server, HOLD);
        let id = client.begin("charge", "A");
        let held = home.await_call("state:held");
        exit(&mut client, id);
        home.await_call("state:not_run");
        home.run(&format!("approve {held}")).exits(2);
        assert_eq!(server.ran(), 0);
    }
}

#[test]
fn a_round_of_input_is_not_held_again() {
    let server = Server::of(Transport::Stdio, Generation::Modern, "charge", |turn| match turn.nth {
        1 => turn.send(turn.result(json!({"resultType": "input_required", "inputRequests": {"sure": {}}}))),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, HOLD);
    let first = client.ask("tools/call", json!({"name": "charge"}));
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    client.answer(first);
    let second = client.ask("tools/call", json!({"name": "charge", "inputResponses": {"sure": {"action": "accept"}}}));
    assert_eq!(guard_outcome(&client.answer(second)), "passed");
    assert_eq!(server.got("charge")[1].json["params"]["inputResponses"]["sure"]["action"], "accept");
}

#[test]
fn approval_needs_a_guard() {
    Home::empty().plain("tap --approve writes -- cat").exits(2).says("--guard");
}
