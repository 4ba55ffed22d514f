//! Answers that are too much to hold or to write at once. `benches/stress.py` tries every limit at its full size.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{
    A2aPeer, Api, BINARY, Client, Dialect, Generation, Home, Model, Run, Server, Transport, VERIFY, eventually,
    guard_outcome, message,
};

/// The JSON with millions of values in place of `MANY`.
fn with_many_values(json: &Value) -> String {
    let many = "0,".repeat(3_000_000) + "0";
    json.to_string().replace(r#""MANY""#, "[MANY]").replace("MANY", &many)
}

/// Runs a command in too little memory to parse those.
fn run_with_memory_limit(home: &Home, line: &str) -> Run {
    home.spawn_program("sh", &format!(r#"-c 'ulimit -d 200000; exec "$0" {line}' '{BINARY}'"#)).wait()
}

#[test]
fn an_answer_of_millions_of_values_is_printed_in_little_memory() {
    for (result, exit) in [
        (json!({"content": [{"type": "text", "text": "[MANY]"}]}), 0),
        (json!({"content": [], "structuredContent": {"all": "MANY"}, "isError": true}), 1),
    ] {
        let server = Server::on(Transport::Http, "charge", move |turn| {
            turn.send(with_many_values(&turn.result(result.clone())));
        });
        let run = run_with_memory_limit(&Home::with(&server, ""), "call shop charge");
        assert!(run.stdout.contains("0,0,0]"), "{}", run.stderr);
        run.exits(exit);
    }
}

#[test]
fn a_model_is_told_of_millions_of_values_in_little_memory() {
    let result = json!({"content": [], "structuredContent": {"status": "MANY"}});
    let server =
        Server::on(Transport::Http, "charge", move |turn| turn.send(with_many_values(&turn.result(result.clone()))));
    let model = Model::calling(Api::OpenAi, &[&[("shop__charge", r#"{"order":"A"}"#)]]);
    run_with_memory_limit(&model.with("", &server, ""), "agent Go --yes").exits(0);
    assert!(model.tool_results()[0].contains("0,0,0]"));
}

#[test]
fn a_task_of_millions_of_values_is_followed_in_little_memory() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| {
        let state = match request.op {
            "send" => "TASK_STATE_WORKING",
            "get" => "TASK_STATE_COMPLETED",
            _ => return request.handle_normally(),
        };
        let task = json!({"id": "t1", "status": {"state": state}, "artifacts": [{"parts": [{"data": "MANY"}]}]});
        let result = if request.op == "send" { json!({"task": task}) } else { task };
        request.turn.send(with_many_values(&request.turn.result(result)));
    });
    let run = run_with_memory_limit(&courier.home(""), "send courier go");
    assert!(run.stdout.contains("0,0,0]"), "{}", run.stderr);
    run.exits(0);
}

#[test]
fn a_list_of_tools_or_a_lookup_of_millions_of_values_is_refused_with_the_limit_named() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| match turn.name() {
        "charge" => turn.commit().hang_up(),
        "lookup" => {
            turn.send(with_many_values(&turn.result(json!({"content": [], "structuredContent": {"charges": "MANY"}}))));
        }
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, &format!("[peers.shop.tools.charge]\n{VERIFY}"));
    run_with_memory_limit(&home, "call shop charge order=A").exits(3).says("limit of 2,000,000");
    assert_eq!(server.ran(), 1);
    let server = Server::on(Transport::Http, "tools/list", |turn| {
        turn.send(with_many_values(&turn.result(json!({"tools": "MANY"}))));
    });
    run_with_memory_limit(&Home::with(&server, ""), "tools shop").exits(4).says("limit of 2,000,000");
}

#[test]
fn arguments_of_millions_of_values_pass_a_tap_and_are_refused_by_the_runtime_and_a_guard() {
    let server = Server::standard(Transport::Http);
    let arguments = json!({"order": "A", "all": "MANY"});
    let home = Home::with(&server, "");
    fs::write(home.cwd().join("many.json"), with_many_values(&arguments)).unwrap();
    run_with_memory_limit(&home, "call shop charge @many.json").exits(2).says("limit of 2,000,000");
    let ask = |options: &str| {
        let client = Client::start(&home, &server, options, "ulimit -d 200000;");
        client.greet();
        let params = json!({"name": "charge", "arguments": arguments});
        let id = client.ask_as(|id| with_many_values(&json!({"id": id, "method": "tools/call", "params": params})));
        client.exchange(id).body()
    };
    assert!(ask("--guard").contains("limit of 2,000,000"));
    assert_eq!(server.ran(), 0);
    ask("");
    assert_eq!(server.ran(), 1);
    run_with_memory_limit(&home, "calls").exits(0).says("done");
}

#[test]
fn a_result_of_millions_of_values_stops_only_a_step_that_looks_into_it_and_a_save() {
    let result = json!({"content": [], "structuredContent": {"all": "MANY"}});
    let server =
        Server::on(Transport::Http, "charge", move |turn| turn.send(with_many_values(&turn.result(result.clone()))));
    let home = Home::with(&server, "");
    let step = |id: &str, tool: &str, order: &str| {
        format!("[[step]]\nid = '{id}'\npeer = 'shop'\ntool = '{tool}'\nargs = {{ order = '{order}' }}\n")
    };
    let steps = [step("a", "charge", "A"), step("b", "lookup", "A"), step("c", "lookup", "{{steps.a.result.content}}")];
    fs::write(home.cwd().join("many.toml"), steps.concat()).unwrap();
    run_with_memory_limit(&home, "run many.toml").exits(2).says("limit of 2,000,000");
    assert_eq!(server.got("lookup").len(), 1);
    let charge = home.await_call("name:charge");
    run_with_memory_limit(&home, &format!("save {charge}")).exits(2).says("limit of 2,000,000");
}

#[test]
fn a_card_or_a_list_of_millions_of_values_is_refused_with_the_limit_named() {
    let courier =
        A2aPeer::on(Dialect::Rpc, "card", |request| request.turn.send(with_many_values(&json!({"skills": "MANY"}))));
    run_with_memory_limit(&courier.home(""), "card courier").exits(4).says("limit of 2,000,000");
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "send" => request.hang_up(),
        "list" => request.turn.send(with_many_values(&request.turn.result(json!({"tasks": "MANY"})))),
        _ => request.handle_normally(),
    });
    run_with_memory_limit(&courier.home(""), "send courier go").exits(3).says("limit of 2,000,000");
}

#[test]
fn a_handshake_of_millions_of_values_is_refused_with_the_limit_named() {
    for (generation, method) in [(Generation::Modern, "server/discover"), (Generation::Legacy, "initialize")] {
        let result =
            json!({"supportedVersions": ["2026-07-28"], "protocolVersion": "2025-11-25", "capabilities": "MANY"});
        let server = Server::of(Transport::Http, generation, method, move |turn| {
            turn.send(with_many_values(&turn.result(result.clone())));
        });
        run_with_memory_limit(&Home::with(&server, ""), "call shop charge order=A").exits(4).says("limit of 2,000,000");
        assert_eq!(server.ran(), 0);
    }
}

#[test]
fn a_task_that_cannot_be_parsed_passes_a_guard_as_it_came() {
    for data in [with_many_values(&json!("MANY")), "[".repeat(200) + &"]".repeat(200)] {
        let task =
            json!({"id": "t1", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"parts": [{"data": 7}]}]});
        let task = task.to_string().replace('7', &data);
        let result = format!(r#"{{"task":{task}}}"#);
        let sent = result.clone();
        let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| {
            request.turn.send(request.turn.result(json!("RESULT")).to_string().replace(r#""RESULT""#, &sent));
        });
        let home = Home::empty();
        let tap = Client::towards(&home, &courier.url(), Generation::Legacy, "--guard", "ulimit -d 200000;");
        assert!(tap.a2a("SendMessage", message("m1", "go")).body().contains(&result));
        run_with_memory_limit(&home, "calls").exits(0).says("done");
    }
}

#[test]
fn a_card_without_an_end_is_refused_with_the_limit_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = client.read(&mut [0; 4_096]);
            _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n");
            _ = io::copy(&mut io::repeat(b' '), &mut client);
        }
    });
    Home::empty().run(&format!("card http://{address}")).exits(4).says("limit of 64 MiB");
}

#[test]
fn a_write_whose_answer_a_killed_guard_was_still_writing_does_not_run_again() {
    // It is more than a socket holds, and the client reads none of it.
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().send(turn.text(&"x".repeat(6 << 20))));
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    client.begin("charge", "A");
    eventually("the guard to answer", || home.recorded().contains(r#""told""#).then_some(()));
    client.kill();
    let answer = Client::new(&home, &server, "--guard").call("charge", "A");
    assert_eq!((guard_outcome(&answer).as_str(), server.charges()), ("already_ran!", (1, 1)));
}
