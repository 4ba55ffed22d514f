//! Clients that make up a part of each request anew, or that spell their key in their own way.

use serde_json::{Value, json};

use crate::support::{A2aPeer, Client, Dialect, Home, Server, Transport, Turn, eventually, guard_outcome, message};

const RECORD_MODES: [&str; 2] = ["", "record = 'hash'"];

fn outcome(client: &Client, arguments: Value) -> String {
    guard_outcome(&client.answer(client.ask("tools/call", json!({"name": "charge", "arguments": arguments}))))
}

fn fail_first_in_doubt(turn: &Turn) {
    if turn.nth == 1 { turn.commit().send(turn.error(-32603, "boom")) } else { turn.handle_normally() }
}

#[test]
fn a_request_with_a_new_nonce_confirms_a_challenge_and_one_with_new_words_does_not() {
    for mode in RECORD_MODES {
        let server = Server::on(Transport::Stdio, "charge", fail_first_in_doubt);
        let home = Home::ruled(mode);
        let client = Client::new(&home, &server, "--guard");
        let send = |nonce: u32, reason: &str| {
            let meta = json!({"traceId": format!("t{nonce}")});
            outcome(&client, json!({"order": "A", "nonce": nonce, "meta": meta, "retry_reason": reason}))
        };
        send(0, "none so far");
        let outcomes = [send(1, "it failed"), send(2, "no answer"), send(3, "it failed"), send(4, "it failed")];
        assert_eq!(outcomes, ["unknown!", "unknown!", "passed", "unknown!"], "{mode}");
        assert_eq!(server.ran(), 2);
    }
}

#[test]
fn a_message_with_a_new_context_confirms_a_challenge() {
    for mode in RECORD_MODES {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        home.configure(&format!("[peers.courier]\n{mode}"));
        let tap = Client::before(&home, &courier, "--guard");
        let send = |number: u32, text: &str| {
            let mut params = message(&format!("m{number}"), text);
            params["message"]["contextId"] = format!("made-up-{number}").into();
            tap.a2a("SendMessage", params)
        };
        let waiting = send(1, "linger");
        eventually("the task", || courier.task("t1"));
        drop(waiting);
        home.await_call("flag:orphan");
        courier.finish("t1");
        home.await_call("state:done");
        let is_refused = [2, 3].map(|number| send(number, "say hello").json()["error"].is_object());
        assert_eq!((is_refused, courier.tasks().len()), ([true, false], 2), "{mode}");
    }
}

#[test]
fn a_key_in_any_spelling_gets_the_first_answer() {
    for mode in RECORD_MODES {
        let server = Server::on(Transport::Stdio, "charge", |turn| turn.handle_normally());
        let home = Home::ruled(mode);
        let client = Client::new(&home, &server, "--guard");
        for name in ["idempotency-key", "Idempotency-Key", "IdempotencyKey", "IDEMPOTENCY_KEY"] {
            let outcomes = [(); 2].map(|()| outcome(&client, json!({"order": name, name: format!("key-of-{name}")})));
            assert_eq!(outcomes, ["passed", "handed_over"], "{name} {mode}");
        }
        assert_eq!(server.ran(), 4);
    }
}

#[test]
fn check_reports_a_reworded_write_after_a_slow_answer() {
    let slow_first = |turn: &Turn| if turn.nth == 1 { turn.commit().pause().succeed() } else { turn.handle_normally() };
    for (rules, exit_code, rule) in [("client_timeout = '500ms'", 1, "maybe_duplicate"), ("", 0, "possible_retry")] {
        let server = Server::on(Transport::Http, "charge", slow_first);
        let home = Home::ruled(rules);
        let client = Client::new(&home, &server, "");
        let first = client.ask("tools/call", json!({"name": "charge", "arguments": {"order": "A", "note": "a b"}}));
        server.awaits("charge");
        std::thread::sleep(std::time::Duration::from_millis(1_300));
        outcome(&client, json!({"order": "A", "note": "c d"}));
        server.release();
        client.answer(first);
        let run = home.run(&format!("check {}", home.recordings()[0].display())).exits(exit_code);
        let row: Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(row[if exit_code == 0 { "warnings" } else { "findings" }], json!([rule]));
        assert_eq!(row["links"][0]["kind"], "follows");
    }
}
