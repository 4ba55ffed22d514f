//! Retries that differ from their first request, and repeats of a write whose outcome the client saw.

use serde_json::{Value, json};

use crate::support::{Client, Generation, Home, RETRY_GAP, Server, Transport, Turn, VERIFY, eventually, guard_outcome};

fn charge(client: &Client, arguments: Value) -> u64 {
    client.ask("tools/call", json!({"name": "charge", "arguments": arguments}))
}

fn outcome(client: &Client, arguments: Value) -> String {
    guard_outcome(&client.answer(charge(client, arguments)))
}

fn first() -> Value {
    json!({"order": "A", "amount": 40, "note": "as agreed"})
}

fn reworded() -> Value {
    json!({"order": "A", "amount": "40", "note": "as agreed (retry)"})
}

/// Ends the first attempt in doubt, and answers the others.
fn fail_first_in_doubt(turn: &Turn) {
    if turn.nth == 1 { turn.commit().send(turn.error(-32603, "boom")) } else { turn.handle_normally() }
}

/// A server whose first charge takes effect and is answered only when released, and a client that has given up on it.
fn timed_out(transport: Transport, home: &Home) -> (Server, Client) {
    let server = Server::of(transport, Generation::Legacy, "charge", |turn| {
        if turn.nth == 1 { turn.commit().pause().succeed() } else { turn.handle_normally() }
    });
    let client = Client::new(home, &server, "--guard");
    let request = charge(&client, first());
    server.awaits("charge");
    client.give_up(request);
    home.await_call("flag:orphan");
    (server, client)
}

#[test]
fn a_reworded_retry_waits_for_the_outcome_and_runs_only_if_it_is_sent_again() {
    for transport in Transport::BOTH {
        let home = Home::empty();
        let (server, client) = timed_out(transport, &home);
        let retry = charge(&client, reworded());
        assert_eq!(outcome(&client, json!({"order": "B", "amount": 40, "note": "as agreed"})), "passed");
        server.release();
        let challenge = client.answer(retry);
        assert_eq!((guard_outcome(&challenge).as_str(), server.ran()), ("already_ran!", 2));
        assert!(challenge["result"]["content"][0]["text"].as_str().unwrap().contains("charged"), "{challenge}");
        assert_eq!((outcome(&client, reworded()).as_str(), server.ran()), ("passed", 3));
    }
}

#[test]
fn a_challenge_clears_one_equal_request_and_no_other() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    outcome(&client, first());
    let third_wording = json!({"order": "A", "amount": 40, "note": "one more try"});
    let outcomes =
        [reworded(), third_wording, reworded(), reworded(), first()].map(|arguments| outcome(&client, arguments));
    assert_eq!(
        (outcomes, server.ran()),
        (["unknown!", "unknown!", "passed", "unknown!", "unknown!"].map(String::from), 2)
    );
}

#[test]
fn a_request_that_is_sent_beside_a_challenged_one_does_not_pass_as_its_answer() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    outcome(&client, first());
    let batch = [(); 3].map(|()| charge(&client, reworded()));
    assert_eq!(
        (batch.map(|id| guard_outcome(&client.answer(id))), server.ran()),
        (["unknown!"; 3].map(String::from), 1)
    );
}

#[test]
fn a_challenge_that_its_client_gave_up_on_clears_nothing() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    outcome(&client, first());
    let challenged = charge(&client, reworded());
    client.answer(challenged);
    client.give_up(challenged);
    assert_eq!((outcome(&client, reworded()).as_str(), server.ran()), ("unknown!", 1));
}

#[test]
fn a_request_that_is_cancelled_while_its_challenge_is_held_back_clears_nothing() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    outcome(&client, first());
    let cancelled = charge(&client, reworded());
    eventually("the refusal", || home.recorded().contains(r#""refusal":"#).then_some(()));
    client.give_up(cancelled);
    std::thread::sleep(RETRY_GAP);
    assert_eq!((outcome(&client, reworded()).as_str(), server.ran()), ("unknown!", 1));
}

#[test]
fn an_unknown_client_that_cancels_after_every_answer_can_still_repeat_a_write() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    let outcomes = [(); 4].map(|()| {
        let id = charge(&client, first());
        let answer = client.answer(id);
        client.notify("notifications/cancelled", json!({"requestId": id, "reason": "cleaning up"}));
        guard_outcome(&answer)
    });
    assert_eq!(outcomes, ["passed", "already_ran!", "already_ran!", "passed"]);
}

#[test]
fn of_several_retries_that_come_together_one_is_handed_the_result_and_none_is_sent() {
    let home = Home::empty();
    let (server, client) = timed_out(Transport::Stdio, &home);
    server.release();
    home.await_call("state:done");
    let batch = [(); 3].map(|()| charge(&client, first()));
    let outcomes = batch.map(|id| guard_outcome(&client.answer(id)));
    assert_eq!((outcomes, server.ran()), (["handed_over", "already_ran!", "already_ran!"].map(String::from), 1));
}

#[test]
fn a_later_guard_challenges_a_reworded_retry_and_another_honours_that() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::empty();
    let outcomes = [first(), reworded(), reworded()].map(|arguments| {
        let client = Client::new(&home, &server, "--guard");
        let outcome = outcome(&client, arguments);
        client.close();
        outcome
    });
    assert_eq!((&outcomes[1..], server.ran()), (&["unknown!", "passed"].map(String::from)[..], 2));
}

#[test]
fn a_declared_identity_is_blocked_whatever_else_differs() {
    let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
    let home = Home::ruled("tools.charge = { identity = ['order'] }");
    let client = Client::new(&home, &server, "--guard");
    outcome(&client, first());
    for _ in 0..2 {
        assert_eq!(outcome(&client, json!({"order": "A", "amount": 7})), "unknown!");
    }
    assert_eq!((outcome(&client, json!({"order": "A 2"})).as_str(), server.ran()), ("passed", 2));
    home.run(&format!("resolve {} --not-run", home.await_call("state:in_doubt")));
    assert_eq!(outcome(&client, json!({"order": "A", "amount": 7})), "passed");
}

#[test]
fn a_reworded_retry_of_a_failure_is_told_of_the_effect_that_a_verification_finds() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        turn.commit().send(turn.result(json!({"content": [{"type": "text", "text": "no receipt"}], "isError": true})));
    });
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    let client = Client::new(&home, &server, "--guard");
    assert_eq!(outcome(&client, first()), "passed!");
    client.kill();
    let client = Client::new(&home, &server, "--guard");
    assert_eq!((outcome(&client, json!({"order": "A", "amount": 41})).as_str(), server.ran()), ("already_ran!", 1));
    assert_eq!(home.verdicts("name:charge"), ["done 1"]);
}

#[test]
fn a_similar_write_passes_once_the_outcome_was_seen() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    assert_eq!([first(), reworded(), first()].map(|arguments| outcome(&client, arguments)), ["passed"; 3]);
}

#[test]
fn each_repeat_is_challenged_once_where_repeats_need_confirming() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("tools.charge = { repeats = 'confirm' }");
    let client = Client::new(&home, &server, "--guard");
    let outcomes = [(); 5].map(|()| outcome(&client, first()));
    assert_eq!(outcomes, ["passed", "already_ran!", "passed", "already_ran!", "passed"]);
}

#[test]
fn the_clients_own_key_gets_the_first_answer_every_time_and_in_any_guard() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let keyed = |key: &str| json!({"order": "A", "idempotencyKey": key});
    let client = Client::new(&home, &server, "--guard");
    assert_eq!(
        ["k-1", "k-1", "k-2", "k-1"].map(|key| outcome(&client, keyed(key))),
        ["passed", "handed_over", "passed", "handed_over"]
    );
    client.kill();
    let client = Client::new(&home, &server, "--guard");
    assert_eq!((outcome(&client, keyed("k-2")).as_str(), server.ran()), ("handed_over", 2));
}

#[test]
fn a_retry_stops_waiting_just_before_its_clients_timeout() {
    let home = Home::ruled("client_timeout = '1s'");
    let (server, client) = timed_out(Transport::Stdio, &home);
    assert_eq!(outcome(&client, first()), "unknown!");
    server.release();
    home.await_call("state:done");
    assert_eq!((outcome(&client, first()).as_str(), server.ran()), ("handed_over", 1));
}

#[test]
fn a_similar_write_is_not_stuck_behind_an_answer_that_never_comes() {
    // The wait outlasts the 4.5 s after which this client may have gone, so the first challenge clears nothing.
    let home = Home::ruled("timeout = '5s'");
    let (server, client) = timed_out(Transport::Stdio, &home);
    let outcomes = [(); 3].map(|()| outcome(&client, reworded()));
    assert_eq!((outcomes, server.ran()), (["unknown!", "unknown!", "passed"].map(String::from), 2));
}

#[test]
fn an_identity_that_names_nothing_is_refused_with_its_place() {
    Home::ruled("tools.charge = { identity = [] }").run("tap --name shop --guard -- true").exits(2).says("`identity`");
}
