//! What a guarded client gets when it asks again, and what reaches the server.

use serde_json::json;

use crate::support::{Client, Generation, Home, Server, Transport, Turn, VERIFY, eventually, guard_outcome};

/// A client that has given up on a charge which the server has not answered yet.
fn timed_out_client(transport: Transport, generation: Generation) -> (Server, Home, Client) {
    let server = Server::of(transport, generation, "charge", |turn| turn.commit().pause().succeed());
    let home = Home::empty();
    // There a cancellation is a closed stream with no reason, which this soon would be the user's abort.
    if (transport, generation) == (Transport::Http, Generation::Modern) {
        home.configure("[defaults]\non_cancel = 'keep'");
    }
    let client = Client::new(&home, &server, "--guard");
    let first = client.begin("charge", "A");
    server.awaits("charge");
    client.give_up(first);
    home.await_call("flag:orphan");
    (server, home, client)
}

/// Ends the first attempt in doubt, and answers the others.
fn fail_first_in_doubt(turn: &Turn) {
    if turn.nth == 1 { turn.commit().send(turn.error(-32603, "boom")) } else { turn.handle_normally() }
}

#[test]
fn a_retry_joins_the_open_attempt() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let (server, home, client) = timed_out_client(transport, generation);
        let retry = client.begin("charge", "A");
        home.await_call("state:running");
        server.release();
        let answer = client.answer(retry);
        assert_eq!(
            (guard_outcome(&answer), &answer["result"]["content"][0]["text"]),
            ("handed_over".into(), &json!("charged"))
        );
        assert_eq!((server.charges(), server.got("notifications/cancelled").len()), ((1, 1), 0));
        assert_eq!(home.calls("")[0]["attempts"][1]["end"], "absorbed");
    }
}

#[test]
fn a_late_answer_is_handed_over_once() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let (server, home, client) = timed_out_client(transport, generation);
        server.release();
        home.await_call("state:done");
        assert_eq!([(); 2].map(|()| guard_outcome(&client.call("charge", "A"))), ["handed_over", "passed"]);
        assert_eq!(server.charges(), (2, 2));
    }
}

#[test]
fn after_another_write_an_outcome_is_not_returned_as_the_answer() {
    let (server, _home, client) = timed_out_client(Transport::Stdio, Generation::Legacy);
    client.call("refund", "A");
    server.release();
    assert_eq!([(); 2].map(|()| guard_outcome(&client.call("charge", "A"))), ["already_ran!", "passed"]);
    assert_eq!(server.got("charge").len(), 2);
}

#[test]
fn a_doubt_blocks_equal_writes_until_it_is_settled() {
    for (transport, word, outcome, sent) in
        [(Transport::Stdio, "--ran", "verified", 1), (Transport::Http, "--not-run", "resent", 2)]
    {
        let server = Server::on(transport, "charge", fail_first_in_doubt);
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        assert_eq!([(); 2].map(|()| guard_outcome(&client.call("charge", "A"))), ["passed!", "unknown!"]);
        home.run(&format!("resolve {} {word}", home.await_call("state:in_doubt"))).exits(0);
        assert_eq!((guard_outcome(&client.call("charge", "A")), server.got("charge").len()), (outcome.into(), sent));
    }
}

#[test]
fn a_block_turns_into_a_challenge_only_where_no_contract_or_verify_rule_is_declared() {
    let blind = "verify = { tool = 'lookup', found = '$.missing[*]' }\nbudget = '1s'";
    for (contract, sent) in [("", 2), ("contract = 'unsafe'", 1), (blind, 1)] {
        let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
        let home = Home::ruled(&format!("block_for = '1ms'\n{contract}"));
        let client = Client::new(&home, &server, "--guard");
        client.call("charge", "A");
        home.await_call("state:in_doubt");
        assert_eq!((guard_outcome(&client.call("charge", "A")).as_str(), server.ran()), ("unknown!", 1));
        client.call("charge", "A");
        assert_eq!(server.got("charge").len(), sent);
    }
}

#[test]
fn a_lost_answer_is_verified_even_if_the_server_died() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = Server::of(transport, generation, "charge", |turn| turn.commit().hang_up());
        let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
        let client = Client::new(&home, &server, "--guard");
        assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("verified".into(), (1, 1)));
    }
}

#[test]
fn a_contract_allows_another_attempt_with_the_same_key() {
    let server = Server::on(Transport::Http, "invoice", |turn| {
        if turn.nth == 1 { turn.commit().hang_up() } else { turn.handle_normally() }
    });
    let home = Home::ruled("tools.invoice = { contract = 'at-most-once', retention = '1h' }");
    assert_eq!(guard_outcome(&Client::new(&home, &server, "--guard").call("invoice", "A")), "resent");
    let keys: Vec<_> =
        server.got("invoice").iter().map(|arrival| arrival.arguments()["idempotency_key"].clone()).collect();
    assert_eq!(keys, [home.calls("")[0]["key"].clone(), keys[0].clone()]);
}

#[test]
fn a_users_abort_passes_unless_the_rule_keeps_it() {
    for (rule, reason, passes) in [
        ("auto", "user", true),
        ("auto", "", true),
        ("auto", "timed out", false),
        ("keep", "user", false),
        ("forward", "timed out", true),
    ] {
        let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.pause());
        let home = Home::ruled(&format!("on_cancel = '{rule}'"));
        let client = Client::new(&home, &server, "--guard");
        let id = client.begin("charge", "A");
        let sent = server.awaits("charge");
        client.notify("notifications/cancelled", json!({"requestId": id, "reason": reason}));
        home.await_call("state:in_doubt");
        client.call("refund", "B");
        let told: Vec<_> = server
            .got("notifications/cancelled")
            .iter()
            .map(|arrival| arrival.json["params"]["requestId"].clone())
            .collect();
        assert_eq!(told, Vec::from_iter(passes.then(|| sent.json["id"].clone())), "{rule}");
    }
}

#[test]
fn a_closed_stream_is_an_abort_unless_the_clients_timeout_has_expired() {
    let server = Server::of(Transport::Http, Generation::Modern, "charge", |turn| _ = turn.await_disconnect().commit());
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard --client-timeout 3s");
    let timed_out = client.begin("charge", "kept");
    std::thread::sleep(std::time::Duration::from_secs(3));
    client.disconnect(timed_out);
    home.await_call("flag:orphan");
    let aborted = client.begin("charge", "aborted");
    eventually("the second charge", || (server.got("charge").len() == 2).then_some(()));
    assert_eq!(server.ran(), 0, "the first request is still open");
    client.disconnect(aborted);
    eventually("the second request to close", || (server.ran() == 1).then_some(()));
}

#[test]
fn only_the_clients_budget_or_the_peers_own_is_passed_on() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    home.configure("[defaults]\nbudget = '1s'");
    let client = Client::new(&home, &server, "--guard");
    let within =
        |budget: u64| client.answer(client.ask("tools/call", json!({"name": "charge", "_meta": {"budgetMs": budget}})));
    assert_eq!([guard_outcome(&within(0)), guard_outcome(&within(90_000))], ["not_run!", "passed"]);
    client.call("charge", "A");
    let budgets: Vec<_> =
        server.got("charge").iter().map(|arrival| arrival.json["params"]["_meta"]["budgetMs"].as_u64()).collect();
    assert!(matches!(budgets[..], [Some(1_001..=90_000), None]), "{budgets:?}");
}

#[test]
fn progress_and_the_servers_questions_reach_the_client() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", move |turn| {
            let token = &turn.json["params"]["_meta"]["progressToken"];
            let progress =
                json!({"method": "notifications/progress", "params": {"progressToken": token, "progress": 1}});
            let say = |message| {
                turn.write(if transport == Transport::Http {
                    format!("data: {message}\n\n")
                } else {
                    format!("{message}\n")
                })
            };
            if transport == Transport::Http {
                turn.stream();
            }
            say(progress);
            say(json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create"})).pause();
            say(turn.text("charged"));
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        let id = client.ask("tools/call", json!({"name": "charge", "_meta": {"progressToken": 7}}));
        client.await_message(|message| message["params"]["progressToken"] == 7);
        client.await_message(|message| message["id"] == "q");
        let _reply = client.send(r#"{"jsonrpc":"2.0","id":"q","result":{}}"#);
        eventually("the reply", || server.arrivals().into_iter().find(|arrival| arrival.json["id"] == "q"));
        server.release();
        assert_eq!(guard_outcome(&client.answer(id)), "passed");
    }
}

#[test]
fn numbers_order_and_credentials_survive_the_guard() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.send(turn.result(turn.arguments().clone())));
    let mut home = Home::empty();
    home.export("SHOP_TOKEN", "s3cr3t-T0KEN");
    let client = Client::new(&home, &server, "--guard");
    let arguments = r#"{"z":9007199254740993,"a":1.10,"token":"s3cr3t-T0KEN"}"#;
    let params = format!(r#"{{"name":"charge","arguments":{arguments},"extra":1}}"#);
    client.answer(client.ask_as(|id| format!(r#"{{"id":{id},"method":"tools/call","params":{params}}}"#)));
    assert!(server.awaits("charge").text.contains(&params[..params.len() - 1]));
    assert!(String::from_utf8_lossy(&client.tap.so_far()[0]).contains(arguments));
    assert!(!home.recorded().contains("s3cr3t"));
}

#[test]
fn an_answer_with_pythons_nan_is_still_an_answer() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| {
            turn.send(format!(r#"{{"id": {}, "result": {{"a": "\"NaN", "b": [NaN, -Infinity]}}}}"#, turn.json["id"]));
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        let id = client.begin("charge", "A");
        let answer = format!(r#"{{"id": {id}, "result": {{"a": "\"NaN", "b": [NaN, -Infinity]}}}}"#);
        if transport == Transport::Http {
            assert_eq!(client.exchange(id).body(), answer);
        } else {
            eventually("the answer", || {
                String::from_utf8_lossy(&client.tap.so_far()[0]).contains(&answer).then_some(())
            });
        }
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}

#[test]
fn a_call_that_cannot_be_guarded_is_refused_under_its_own_id() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        let call = |id, order| {
            format!(
                r#"{{"id":{id},"method":"tools/call","params":{{"name":"charge","arguments":{{"order":{order}}}}}}}"#
            )
        };
        for order in ["NaN", r#""\ud83d""#] {
            assert_eq!(client.answer(client.ask_as(|id| call(id, order)))["error"]["code"], -32600);
        }
        let batch = client.ask_as(|id| format!("[{}]", call(id, "1")));
        client.await_message(|message| message[0]["id"] == batch);
        assert_eq!((server.ran(), home.recorded().matches("The guard did not send this").count()), (0, 3));
    }
}

#[test]
fn a_disk_that_fills_up_under_an_answer_leaves_nobody_waiting() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| turn.commit().send(turn.text(&"x".repeat(2 << 20))));
        let home = Home::empty();
        let client = Client::start(&home, &server, "--guard", "ulimit -f 1000;");
        client.greet();
        assert_eq!(["A", "B"].map(|order| guard_outcome(&client.call("charge", order))), ["unknown!", "not_run!"]);
        assert_eq!((guard_outcome(&client.call("lookup", "A")), server.ran()), ("passed".into(), 1));
    }
}

#[test]
fn a_list_that_hangs_does_not_use_up_the_call() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "tools/list", |turn| _ = turn.pause());
        let home = Home::empty();
        let client = Client::start(&home, &server, "--guard", "");
        let id = client.ask("tools/call", json!({"name": "charge", "_meta": {"budgetMs": 6_000}}));
        assert_eq!((guard_outcome(&client.answer(id)), server.charges()), ("passed".into(), (1, 1)));
    }
}

#[test]
fn a_slow_write_gets_the_head_of_its_response_before_its_answer() {
    let server =
        Server::on(Transport::Http, "charge", |turn| _ = turn.stream().pause().commit().emit(turn.text("charged")));
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    let mut exchange = client.exchange(client.begin("charge", "A"));
    assert_eq!((exchange.status(), server.charges()), (200, (1, 0)));
    server.release();
    assert!(exchange.body().contains("charged"));
}
