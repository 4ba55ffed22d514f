//! Requests that could be taken for one another: ones that wait in a guard, ones with the same id, and rounds of input.

use std::thread::sleep;

use serde_json::{Value, json};

use crate::support::{Client, Generation, Home, RETRY_GAP, Server, Transport, Turn, eventually, guard_outcome};

/// A guard whose first write has to wait for the list of tools, until the server is released.
fn listing(home: &Home) -> (Server, Client) {
    let server = Server::of(Transport::Stdio, Generation::Modern, "tools/list", |turn| turn.pause().handle_normally());
    let client = Client::start(home, &server, "--guard", "");
    (server, client)
}

#[test]
fn the_time_that_a_request_waits_in_the_guard_counts_towards_its_clients_timeout() {
    let home = Home::ruled("client_timeout = '1s'");
    let (server, client) = listing(&home);
    let first = client.begin("charge", "A");
    server.awaits("tools/list");
    sleep(RETRY_GAP);
    server.release();
    client.answer(first);
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.ran()), ("already_ran!".into(), 1));
}

#[test]
fn equal_requests_that_wait_in_the_guard_are_told_apart_by_when_they_came() {
    let home = Home::empty();
    let (server, client) = listing(&home);
    let request = |id: u64, order: &str| {
        json!({"id": id, "method": "tools/call", "params": {"name": "charge", "arguments": {"order": order},
            "_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}})
    };
    client.send(&format!("{}\n{}\n{}", request(11, "twin"), request(12, "twin"), request(13, "A")));
    server.awaits("tools/list");
    sleep(RETRY_GAP);
    client.send(&request(14, "A").to_string());
    client.answer(client.ask("ping", json!({})));
    server.release();
    let mut answers = [11, 12, 13, 14].map(|id| guard_outcome(&client.answer(id)));
    answers[2..].sort();
    assert_eq!((answers, server.ran()), (["passed", "passed", "already_ran!", "passed"].map(String::from), 3));
}

/// Two clients with no session each ask for a charge under the id 1, and then one of them cancels.
fn cancel_shared_id(home: &Home, options: &str, ready: impl Fn(&Server) -> bool) -> (Server, Client, [Value; 2]) {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().pause().succeed());
    let proxy = Client::start(home, &server, options, "");
    let ask = |order: &str| {
        let params = json!({"name": "charge", "arguments": {"order": order}});
        proxy.send(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string()).unwrap()
    };
    let exchanges = [ask("A"), ask("B")];
    eventually("both requests", || ready(&server).then_some(()));
    proxy.give_up(1);
    server.release();
    let answers = exchanges.map(|mut exchange| {
        let body = exchange.body();
        body.lines().find_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok()).unwrap()
    });
    (server, proxy, answers)
}

#[test]
fn a_cancellation_that_could_be_either_clients_ends_neither_request_and_counts_for_both() {
    let home = Home::empty();
    let (server, proxy, answers) = cancel_shared_id(&home, "--guard", |server| server.ran() == 2);
    assert_eq!(answers.each_ref().map(guard_outcome), ["passed"; 2]);
    assert_eq!(["A", "B"].map(|order| guard_outcome(&proxy.call("charge", order))), ["already_ran!"; 2]);
    assert_eq!(server.ran(), 2);

    let home = Home::empty();
    let (_server, proxy, _) = cancel_shared_id(&home, "", |server| server.ran() == 2);
    proxy.call("charge", "A");
    assert_eq!(home.verdicts("flag:duplicate"), ["done 2"]);
}

#[test]
fn such_a_cancellation_closes_both_holds() {
    let home = Home::empty();
    let (server, _proxy, answers) =
        cancel_shared_id(&home, "--guard --approve writes", |_| home.calls("state:held").len() == 2);
    assert_eq!((answers.each_ref().map(guard_outcome), server.ran()), (["not_run!"; 2].map(String::from), 0));
}

/// Asks a question with a new state each time. Its first charge ends in doubt.
fn ask_for_input(turn: &Turn) {
    let question = json!({"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {}}});
    let asks = json!({"resultType": "input_required", "inputRequests": {"sure": question}, "requestState": format!("s{}", turn.nth)});
    match turn.json["params"]["requestState"].as_str() {
        None => turn.send(turn.result(asks)),
        Some("s2") => turn.commit().send(turn.error(-32603, "boom")),
        Some(_) => turn.commit().succeed(),
    }
}

fn round(client: &Client, state: &str) -> String {
    let input = json!({"name": "charge", "arguments": {"order": "A"}, "inputResponses": {}, "requestState": state});
    guard_outcome(&client.answer(client.ask("tools/call", input)))
}

#[test]
fn a_round_belongs_to_the_call_whose_state_it_brings_and_is_not_sent_twice() {
    for rule in ["", "record = 'hash'"] {
        let server = Server::of(Transport::Http, Generation::Modern, "charge", ask_for_input);
        let home = Home::ruled(rule);
        let client = Client::new(&home, &server, "--guard");
        for _ in 0..3 {
            client.call("charge", "A");
        }
        assert_eq!(
            [round(&client, "s2"), round(&client, "s2"), round(&client, "s1")],
            ["passed!", "unknown!", "passed"]
        );
        assert_eq!(
            (server.ran(), home.verdicts("")),
            (2, ["done 1", "in_doubt 0-1", "needs_input 0-1"].map(String::from).into())
        );
    }
}

#[test]
fn input_that_could_be_a_retry_or_another_calls_answer_is_never_told_a_success_that_is_not_its_own() {
    let server = Server::of(Transport::Stdio, Generation::Modern, "charge", |turn| match turn.nth {
        1 | 2 => turn.send(turn.result(json!({"resultType": "input_required", "inputRequests": {"sure": {}}}))),
        _ => turn.commit().pause().succeed(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    for _ in 0..2 {
        client.call("charge", "A");
    }
    let input =
        || client.ask("tools/call", json!({"name": "charge", "arguments": {"order": "A"}, "inputResponses": {}}));
    let first = input();
    eventually("the charge", || (server.ran() == 1).then_some(()));
    client.give_up(first);
    home.await_call("flag:orphan");
    server.release();
    assert_eq!([(); 2].map(|()| guard_outcome(&client.answer(input()))), ["already_ran!", "passed"]);
    assert_eq!(home.verdicts(""), ["done 1"; 2]);
}

#[test]
fn a_round_that_was_lost_through_one_guard_is_not_sent_by_another() {
    let server = Server::of(Transport::Http, Generation::Modern, "charge", ask_for_input);
    let home = Home::empty();
    let [one, other] = [(); 2].map(|()| Client::new(&home, &server, "--guard"));
    for _ in 0..2 {
        one.call("charge", "A");
    }
    assert_eq!(
        ([round(&other, "s2"), round(&one, "s2")], server.ran()),
        (["passed!", "unknown!"].map(String::from), 1)
    );
}

#[test]
fn no_input_is_sent_for_a_call_that_the_operator_has_cancelled() {
    let server = Server::of(Transport::Http, Generation::Modern, "charge", ask_for_input);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    client.call("charge", "A");
    home.run(&format!("cancel {}", home.await_call("state:needs_input"))).exits(0);
    assert_eq!((round(&client, "s1"), server.ran()), ("not_run!".into(), 0));
}
