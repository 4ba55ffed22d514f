//! Errors that may follow the effect: those that leave a doubt, those that ask for a retry, and those that are verified.

use serde_json::{Value, json};

use crate::harness::playbook;
use crate::support::{
    A2aPeer, Client, Dialect, Generation, Home, RETRY_GAP, Server, Transport, Turn, VERIFY, eventually, guard_outcome,
    message, verdict,
};

const CHARGE: &str = "call shop charge order=A";
const RECORD_MODES: [&str; 2] = ["", "record = 'hash'"];

fn tool_error(text: &str) -> Value {
    json!({"isError": true, "content": [{"type": "text", "text": text}]})
}

fn decline(turn: &Turn) {
    turn.send(turn.result(tool_error("card declined")));
}

/// A server that gives its first `charge` to `script`.
fn first(transport: Transport, script: impl Fn(&Turn) + Send + Sync + 'static) -> Server {
    Server::on(transport, "charge", move |turn| if turn.nth == 1 { script(turn) } else { turn.handle_normally() })
}

#[test]
fn an_error_has_one_verdict_whether_or_not_its_text_is_recorded() {
    let result = |result: Value| json!({"result": result});
    let error = |code: i64, message: &str| json!({"error": {"code": code, "message": message}});
    let with_data =
        |code: i64, message: &str, data: Value| json!({"error": {"code": code, "message": message, "data": data}});
    let answers = [
        (result(tool_error("PRIVATE: Read timed out. (read timeout=6)")), "in_doubt 0-1"),
        (result(tool_error(r#"{"PRIVATE": 1, "status": 502}"#)), "in_doubt 0-1"),
        (result(json!({"isError": true, "structuredContent": {"PRIVATE": "socket hang up"}})), "in_doubt 0-1"),
        (result(tool_error(&format!("PRIVATE{}\nfetch failed", " trace".repeat(50_000)))), "in_doubt 0-1"),
        (result(tool_error("PRIVATE: fetch failed: connect ECONNREFUSED 127.0.0.1:504")), "failed 0-1"),
        (result(tool_error("PRIVATE: timeout must be under 504")), "failed 0-1"),
        (result(tool_error("PRIVATE: HTTP 503, Retry-After: 3")), "failed 0-1"),
        (result(json!({"content": [{"type": "text", "text": "PRIVATE: Read timed out"}]})), "done 1"),
        (error(-32602, "PRIVATE: 504 Gateway Timeout"), "in_doubt 0-1"),
        (with_data(-32602, "failed", json!("PRIVATE: 504 Gateway Timeout")), "in_doubt 0-1"),
        (with_data(-32602, "failed", json!({"PRIVATE": 1, "status": 504})), "in_doubt 0-1"),
        (with_data(-32602, "failed", json!({"PRIVATE": 504, "timeout": 30})), "failed 0-1"),
        (with_data(-32602, "Invalid params", json!({"PRIVATE": "socket hang up"})), "failed 0-1"),
        (with_data(-32603, "failed", json!({"PRIVATE": "404 Not Found"})), "in_doubt 0-1"),
        (error(-32603, "PRIVATE: fetch failed"), "in_doubt 0-1"),
        (error(-32603, "PRIVATE"), "in_doubt 0-1"),
        (error(-32603, "PRIVATE: 404 Not Found"), "failed 0-1"),
        (error(-32603, "PRIVATE: 429 Too Many Requests"), "failed 0-1"),
    ];
    let bodies = answers.clone();
    let server = Server::on(Transport::Stdio, "charge", move |turn| {
        let mut answer = bodies[turn.arguments()["amount"].as_u64().unwrap() as usize].0.clone();
        (answer["jsonrpc"], answer["id"]) = ("2.0".into(), turn.json["id"].clone());
        turn.send(answer);
    });
    for mode in RECORD_MODES {
        let home = Home::with(&server, mode);
        for (index, (_, verdict)) in answers.iter().enumerate() {
            home.run(&format!("call shop charge amount={index}")).ends(verdict);
        }
        assert_eq!(home.verdicts(""), answers.each_ref().map(|(_, verdict)| *verdict));
        assert_eq!(home.recorded().contains("PRIVATE"), mode.is_empty());
    }
    assert_eq!(server.got("charge").len(), 2 * answers.len());
}

#[test]
fn a_task_that_failed_on_a_lost_reply_is_in_doubt() {
    let cases = [
        ("failed", tool_error("PRIVATE: Read timed out"), "in_doubt 0-1"),
        ("PRIVATE: 502 Bad Gateway", json!({"content": []}), "in_doubt 0-1"),
        ("PRIVATE: disk full", tool_error("disk full"), "failed 0-1"),
    ];
    for (status_message, result, verdict) in cases {
        let server = Server::scripted(Transport::Stdio, Generation::Legacy, move |turn| {
            let tool = json!({"name": "charge", "inputSchema": {}, "execution": {"taskSupport": "required"}});
            let failed = json!({"taskId": "t1", "status": "failed", "statusMessage": status_message});
            match turn.name() {
                "initialize" => turn.offer(json!({"tasks": {"requests": {"tools": {"call": {}}}}})),
                "tools/list" => turn.send(turn.result(json!({"tools": [tool]}))),
                "charge" => {
                    turn.send(turn.result(json!({"task": {"taskId": "t1", "status": "working", "pollInterval": 1}})));
                }
                "tasks/get" => turn.send(turn.result(failed)),
                "tasks/result" => turn.send(turn.result(result.clone())),
                _ => turn.handle_normally(),
            }
        });
        for mode in RECORD_MODES {
            let home = Home::with(&server, mode);
            home.run(CHARGE).ends(verdict);
            assert_eq!(home.recorded().contains("PRIVATE"), mode.is_empty());
        }
    }
}

#[test]
fn a_send_whose_task_failed_on_a_lost_reply_is_challenged_once() {
    for mode in RECORD_MODES {
        for (reason, tasks_after_retry) in [("PRIVATE: Read timed out", 1), ("PRIVATE: no such address", 2)] {
            let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| {
                let status = json!({"state": "TASK_STATE_FAILED", "message": {"parts": [{"text": reason}]}});
                request.answer(json!({"task": request.edit(&request.start(), |task| task["status"] = status)}));
            });
            let home = Home::empty();
            home.configure(&format!("[peers.courier]\n{mode}"));
            let tap = Client::before(&home, &courier, "--guard");
            let send = |key: &str| {
                tap.a2a("SendMessage", message(key, "go")).json();
                courier.tasks().len()
            };
            assert_eq!([send("m1"), send("m2"), send("m3")], [1, tasks_after_retry, tasks_after_retry + 1]);
            assert_eq!(home.recorded().contains("PRIVATE"), mode.is_empty());
        }
    }
}

const REQUESTS_TO_RETRY: [fn(&Turn); 6] = [
    |turn| turn.head(429, &[]).hang_up(),
    |turn| turn.head(503, &["retry-after: 0"]).hang_up(),
    |turn| turn.respond(429, "application/json", turn.error(-32000, "slow down")),
    |turn| turn.send(turn.error(-32042, "log in first")),
    |turn| turn.send(turn.error(-32603, "Request failed with status code 429")),
    |turn| turn.send(turn.result(tool_error("503 Service Unavailable, Retry-After: 1"))),
];

#[test]
fn a_request_to_retry_blocks_nothing_and_its_retry_is_no_duplicate() {
    for script in REQUESTS_TO_RETRY {
        for options in ["", "--guard"] {
            let server = first(Transport::Http, script);
            let home = Home::empty();
            let client = Client::new(&home, &server, options);
            client.exchange(client.begin("charge", "A")).body();
            assert_eq!(server.charges(), (1, 0));
            assert_eq!((guard_outcome(&client.call("charge", "A")).as_str(), server.charges()), ("passed", (2, 1)));
            home.await_call("state:done");
            assert_eq!(home.verdicts(""), ["failed 0-1", "done 1"]);
            home.run(&format!("check {}", home.recordings()[0].display())).exits(0);
        }
    }
}

#[test]
fn call_sends_an_unsafe_write_once_whatever_the_server_asks_for() {
    for script in REQUESTS_TO_RETRY {
        let server = first(Transport::Http, move |turn| script(turn.commit()));
        Home::with(&server, "attempts = 5").run(CHARGE).ends("failed 0-1");
        assert_eq!(server.charges(), (1, 1));
    }
}

#[test]
fn call_follows_a_request_to_retry_where_that_is_safe() {
    for (rules, verdict) in
        [("contract = 'idempotent'".to_owned(), "done 1-2"), (format!("{VERIFY}\nsettle = '50ms'"), "done 1")]
    {
        let server = first(Transport::Http, REQUESTS_TO_RETRY[0]);
        Home::with(&server, &rules).run(CHARGE).ends(verdict);
        assert_eq!(server.charges(), (2, 1));
    }
}

#[test]
fn the_operators_retry_of_a_failure_finds_its_effect_first() {
    for contract in ["", "contract = 'idempotent'"] {
        for by_key in [false, true] {
            let server = first(Transport::Stdio, |turn| decline(turn.commit()));
            let home = Home::with(&server, &format!("[peers.shop.tools.charge]\n{VERIFY}\n{contract}"));
            let keyed = format!("{CHARGE} --key k1");
            let id = home.run(&keyed).ends("failed 0-1").id();
            let again = if by_key { keyed } else { format!("retry {id}") };
            home.run(&again).ends("done 1").says("(card declined), but your verify rule found its effect");
            assert_eq!(server.charges(), (1, 1));
        }
    }
}

#[test]
fn the_operators_retry_of_a_failure_is_sent_once_its_effect_is_known_to_be_absent() {
    for (settle, verdict, charges) in [("settle = '50ms'", "done 1", (2, 1)), ("", "failed 0-1", (1, 0))] {
        let server = first(Transport::Stdio, decline);
        let home = Home::with(&server, &format!("{VERIFY}\n{settle}"));
        home.run(&format!("{CHARGE} --key k1")).ends("failed 0-1");
        home.run(&format!("{CHARGE} --key k1")).ends(verdict);
        assert_eq!(server.charges(), charges);
    }
}

#[test]
fn a_resumed_playbook_goes_on_from_a_failed_step_that_took_effect() {
    let server = first(Transport::Stdio, |turn| decline(turn.commit()));
    let home = Home::with(&server, VERIFY);
    playbook::write(&home, &["A", "B"].map(|order| playbook::charge(order, "")).concat());
    home.run("run saga.toml --id r1").exits(1);
    home.run("run saga.toml --id r1").exits(0);
    assert_eq!(playbook::orders(&server), ["A", "B"]);
}

/// Sends a charge that is declined and then its retry, and returns what the guard did with the retry.
fn retry_after_error(server: &Server, note: &str, restarts: bool) -> (String, Vec<String>) {
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}\nsettle = '50ms'"));
    let charge = |client: &Client, note: &str| {
        let arguments = json!({"order": "A", "note": note});
        guard_outcome(&client.answer(client.ask("tools/call", json!({"name": "charge", "arguments": arguments}))))
    };
    let mut client = Client::new(&home, server, "--guard");
    assert_eq!(charge(&client, "first try"), "passed!");
    if restarts {
        client.tap.close_input();
        client.tap.wait();
        client = Client::new(&home, server, "--guard");
    }
    (charge(&client, note), home.verdicts("name:charge"))
}

#[test]
fn a_guard_does_not_send_the_retry_of_a_failure_that_took_effect() {
    for restarts in [false, true] {
        for (note, outcome) in [("first try", "verified"), ("second try", "already_ran!")] {
            let server = first(Transport::Stdio, |turn| decline(turn.commit()));
            let expected = (outcome.to_owned(), vec!["done 1".to_owned()]);
            assert_eq!(retry_after_error(&server, note, restarts), expected, "{note}, {restarts}");
            assert_eq!(server.charges(), (1, 1));
        }
    }
}

#[test]
fn a_retry_waits_while_another_guard_verifies_the_failure() {
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match (turn.name(), turn.nth) {
        ("charge", 1) => decline(turn.commit()),
        ("lookup", 2) => turn.pause().handle_normally(),
        _ => turn.handle_normally(),
    });
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    let [verifier, other] = [(); 2].map(|()| Client::new(&home, &server, "--guard"));
    verifier.call("charge", "A");
    let first_retry = verifier.begin("charge", "A");
    eventually("the verification", || (server.got("lookup").len() == 2).then_some(()));
    let second_retry = other.begin("charge", "A");
    std::thread::sleep(RETRY_GAP);
    server.release();
    verifier.answer(first_retry);
    other.answer(second_retry);
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_guard_sends_the_retry_of_a_failure_that_had_no_effect() {
    for restarts in [false, true] {
        for note in ["first try", "second try"] {
            let server = first(Transport::Stdio, decline);
            assert_eq!(retry_after_error(&server, note, restarts).0, "passed", "{note}, {restarts}");
            assert_eq!(server.charges(), (2, 1));
        }
    }
}

#[test]
fn a_tool_that_says_that_it_writes_is_no_presumed_read() {
    for (hints, sent) in [(json!({}), 2), (json!({"readOnlyHint": false}), 1), (json!({"destructiveHint": true}), 1)] {
        let server = Server::scripted(Transport::Stdio, Generation::Legacy, move |turn| {
            let tool = json!({"name": "get_ticket", "inputSchema": {}, "annotations": hints});
            match turn.name() {
                "tools/list" => turn.send(turn.result(json!({"tools": [tool]}))),
                "get_ticket" => turn.commit().send(turn.result(tool_error("fetch failed"))),
                _ => turn.handle_normally(),
            }
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        for _ in 0..3 {
            client.call("get_ticket", "A");
        }
        assert_eq!(server.ran(), sent);
    }
}

#[test]
fn an_imported_error_is_read_like_one_on_the_wire() {
    let claude = |tool: &str, text: &str| {
        let line = |kind: &str, block: Value| json!({"type": kind, "timestamp": "2026-03-01T09:00:00Z", "message": {"content": [block]}});
        let call = line("assistant", json!({"type": "tool_use", "id": "1", "name": tool, "input": {}}));
        let result =
            line("user", json!({"type": "tool_result", "tool_use_id": "1", "content": text, "is_error": true}));
        format!("{call}\n{result}\n")
    };
    let otlp = |text: &str| {
        let span = json!({"traceId": "ab".repeat(16), "spanId": "01".repeat(8), "name": "execute_tool pay",
            "startTimeUnixNano": "1000000000", "endTimeUnixNano": "2000000000", "status": {"code": 2, "message": text}});
        json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).to_string()
    };
    let home = Home::empty();
    let verdict_of = |trace: String| {
        std::fs::write(home.cwd().join("trace"), trace).unwrap();
        verdict(&home.run("calls trace").call())
    };
    for (text, verdict) in [
        ("API request failed: 504 Gateway Timeout", "in_doubt 0-1"),
        ("Read timed out. (read timeout=6)", "in_doubt 0-1"),
        ("fetch failed: connect ECONNREFUSED 127.0.0.1:80", "failed 0-1"),
        ("Error POSTing to endpoint (HTTP 429): slow down", "failed 0-1"),
        ("timeout must be a positive number", "failed 0-1"),
        ("the order is already cancelled", "failed 0-1"),
    ] {
        assert_eq!([verdict_of(claude("mcp__bank__pay", text)), verdict_of(otlp(text))], [verdict; 2], "{text}");
    }
    assert_eq!(verdict_of(claude("Bash", "Exit code 1\ntest socket hang up failed\n1 of 9 failed")), "failed 0-1");
}
