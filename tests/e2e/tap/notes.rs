//! When a guard acts, its client's LLM can read what it did.

use serde_json::{Value, json};

use crate::support::{Client, Home, Server, Transport, Turn, guard_outcome};

fn answer_with_structure(turn: &Turn) {
    turn.commit().send(turn.result(json!({"content": [], "structuredContent": {"receipt": "R-1"}})));
}

fn named_client(home: &Home, server: &Server, options: &str, name: &str) -> Client {
    let client = Client::start(home, server, options, "");
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": name}});
    client.answer(client.ask("initialize", hello));
    client
}

/// What a client that prefers `structuredContent` shows its LLM.
fn shown(answer: &Value) -> String {
    answer["result"].get("structuredContent").unwrap_or(&answer["result"]["content"][0]["text"]).to_string()
}

#[test]
fn an_edit_is_an_error_only_for_a_client_that_would_hide_the_note() {
    for (name, outcome) in [("claude-code", "edited!"), ("codex-mcp-client", "edited!"), ("opencode", "edited")] {
        let server = Server::on(Transport::Stdio, "charge", answer_with_structure);
        let home = Home::empty();
        let client = named_client(&home, &server, "--guard --approve writes", name);
        let id = client.begin("charge", "A");
        home.run(&format!(r#"approve {} --args '{{"order":"EDITED"}}'"#, home.await_call("state:held"))).exits(0);
        let answer = client.answer(id);
        assert_eq!(guard_outcome(&answer), outcome);
        let is_error = outcome.ends_with('!');
        let says = ["R-1", "EDITED", "do not send it again"].map(|text| shown(&answer).contains(text));
        assert_eq!(says, [true, is_error, is_error], "{answer}");
    }
}

#[test]
fn a_call_that_is_sent_again_after_it_was_resolved_as_not_run_says_that_it_ran_once() {
    let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
        1 => turn.send(turn.error(-32603, "boom")),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    client.call("charge", "A");
    home.run(&format!("resolve {} --not-run", home.await_call("state:in_doubt")));
    let answer = client.call("charge", "A");
    assert_eq!(guard_outcome(&answer), "resent");
    assert!(answer.to_string().contains("ran only once") && !answer.to_string().contains("no answer"), "{answer}");
}

#[test]
fn a_challenge_is_short_and_puts_no_secret_in_the_recording() {
    for padding in [1, 30_000] {
        let server = Server::on(Transport::Stdio, "charge", move |turn| {
            let receipt = json!({"password": "zebra quagga", "terms": "y ".repeat(padding)});
            turn.commit().pause().send(turn.result(json!({"content": [], "structuredContent": receipt})));
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        let charge = |note: &str| {
            let arguments = json!({"order": "A", "password": "okapi tapir", "note": note});
            client.ask("tools/call", json!({"name": "charge", "arguments": arguments}))
        };
        let first = charge(&"x ".repeat(padding));
        server.awaits("charge");
        client.give_up(first);
        home.await_call("flag:orphan");
        server.release();
        let challenge = client.answer(charge("once more"));
        assert_eq!(guard_outcome(&challenge), "already_ran!");
        let text = challenge.to_string();
        assert!(text.len() < 20_000 && text.contains("order=A") && !text.contains("okapi"), "{text:.2000}");
        let recorded = home.recorded();
        assert_eq!(["okapi", "tapir", "zebra", "quagga"].map(|word| recorded.contains(word)), [false; 4], "{padding}");
    }
}

#[test]
fn a_call_that_may_have_run_twice_says_so() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.commit().hang_up(),
        _ => answer_with_structure(turn),
    });
    let home = Home::ruled("tools.charge.contract = 'idempotent'");
    let client = Client::start(&home, &server, "--guard", "");
    let meta = json!({"io.modelcontextprotocol/clientInfo": {"name": "claude-code"}});
    let answer = client.answer(client.ask("tools/call", json!({"name": "charge", "_meta": meta})));
    assert_eq!(guard_outcome(&answer), "resent!");
    assert!(["R-1", "more than once"].iter().all(|text| shown(&answer).contains(text)), "{answer}");
}

#[test]
fn a_hand_over_stays_a_success() {
    let server = Server::on(Transport::Stdio, "charge", |turn| answer_with_structure(turn.pause()));
    let home = Home::empty();
    let client = named_client(&home, &server, "--guard", "claude-code");
    let first = client.begin("charge", "A");
    server.awaits("charge");
    client.give_up(first);
    home.await_call("flag:orphan");
    server.release();
    let answer = client.call("charge", "A");
    assert_eq!((guard_outcome(&answer), shown(&answer)), ("handed_over".into(), r#"{"receipt":"R-1"}"#.into()));
}

#[test]
fn a_call_that_is_confirmed_after_a_challenge_gets_a_plain_success() {
    let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
        1 => turn.send(turn.error(-32603, "boom")),
        _ => answer_with_structure(turn),
    });
    let home = Home::ruled("block_for = '1ms'");
    let client = named_client(&home, &server, "--guard", "claude-code");
    let outcomes = [(); 3].map(|()| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        guard_outcome(&client.call("charge", "A"))
    });
    assert_eq!(outcomes, ["passed!", "unknown!", "passed"]);
}

#[test]
fn a_challenge_is_a_result_that_names_the_callers_own_call() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.send(turn.error(-32603, "boom")));
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    client.call("charge", "one apple");
    let result = &client.call("charge", "an apple")["result"];
    let note = json!({"action": "unknown", "call": home.await_call("state:in_doubt")});
    assert_eq!((&result["isError"], &result["_meta"]["dev.indoubt/guard"]), (&json!(true), &note));
}
