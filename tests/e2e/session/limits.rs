//! Answers that are too much to hold or to write at once. `benches/stress.py` tries every limit at its full size.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{
    Agent, Api, BINARY, Courier, Era, Home, Model, Run, Server, Speech, VERIFY, Wire, eventually, message, said,
};

/// The JSON with millions of values in place of `MANY`.
fn crowded(json: &Value) -> String {
    let many = "0,".repeat(3_000_000) + "0";
    json.to_string().replace(r#""MANY""#, "[MANY]").replace("MANY", &many)
}

/// Runs a command in too little memory to parse those.
fn capped(home: &Home, line: &str) -> Run {
    home.spawn_program("sh", &format!(r#"-c 'ulimit -d 200000; exec "$0" {line}' '{BINARY}'"#)).wait()
}

#[test]
fn an_answer_of_millions_of_values_is_printed_in_little_memory() {
    for (result, exit) in [
        (json!({"content": [{"type": "text", "text": "[MANY]"}]}), 0),
        (json!({"content": [], "structuredContent": {"all": "MANY"}, "isError": true}), 1),
    ] {
        let server = Server::on(Wire::Http, "charge", move |turn| turn.send(crowded(&turn.result(result.clone()))));
        let run = capped(&Home::with(&server, ""), "call shop charge");
        assert!(run.stdout.contains("0,0,0]"), "{}", run.stderr);
        run.exits(exit);
    }
}

#[test]
fn a_model_is_told_of_millions_of_values_in_little_memory() {
    let result = json!({"content": [], "structuredContent": {"status": "MANY"}});
    let server = Server::on(Wire::Http, "charge", move |turn| turn.send(crowded(&turn.result(result.clone()))));
    let model = Model::calling(Api::OpenAi, &[&[("shop__charge", r#"{"order":"A"}"#)]]);
    capped(&model.with("", &server, ""), "agent Go --yes").exits(0);
    assert!(model.told()[0].contains("0,0,0]"));
}

#[test]
fn a_task_of_millions_of_values_is_followed_in_little_memory() {
    let courier = Courier::scripted(Speech::Rpc, |errand| {
        let state = match errand.op {
            "send" => "TASK_STATE_WORKING",
            "get" => "TASK_STATE_COMPLETED",
            _ => return errand.behave(),
        };
        let task = json!({"id": "t1", "status": {"state": state}, "artifacts": [{"parts": [{"data": "MANY"}]}]});
        let result = if errand.op == "send" { json!({"task": task}) } else { task };
        errand.turn.send(crowded(&errand.turn.result(result)));
    });
    let run = capped(&courier.home(""), "send courier go");
    assert!(run.stdout.contains("0,0,0]"), "{}", run.stderr);
    run.exits(0);
}

#[test]
fn a_list_of_tools_or_a_lookup_of_millions_of_values_is_refused_with_the_limit_named() {
    let server = Server::scripted(Wire::Http, Era::Legacy, |turn| match turn.name() {
        "charge" => turn.commit().hang_up(),
        "lookup" => turn.send(crowded(&turn.result(json!({"content": [], "structuredContent": {"charges": "MANY"}})))),
        _ => turn.behave(),
    });
    let home = Home::with(&server, &format!("[peers.shop.tools.charge]\n{VERIFY}"));
    capped(&home, "call shop charge order=A").exits(3).says("limit of 2,000,000");
    assert_eq!(server.ran(), 1);
    let server =
        Server::on(Wire::Http, "tools/list", |turn| turn.send(crowded(&turn.result(json!({"tools": "MANY"})))));
    capped(&Home::with(&server, ""), "tools shop").exits(4).says("limit of 2,000,000");
}

#[test]
fn arguments_of_millions_of_values_pass_a_tap_and_are_refused_by_the_host_and_a_guard() {
    let server = Server::sound(Wire::Http);
    let arguments = json!({"order": "A", "all": "MANY"});
    let home = Home::with(&server, "");
    fs::write(home.cwd().join("many.json"), crowded(&arguments)).unwrap();
    capped(&home, "call shop charge @many.json").exits(2).says("limit of 2,000,000");
    let ask = |options: &str| {
        let agent = Agent::start(&home, &server, options, "ulimit -d 200000;");
        agent.greet();
        let params = json!({"name": "charge", "arguments": arguments});
        let id = agent.ask_as(|id| crowded(&json!({"id": id, "method": "tools/call", "params": params})));
        agent.exchange(id).body()
    };
    assert!(ask("--guard").contains("limit of 2,000,000"));
    assert_eq!(server.ran(), 0);
    ask("");
    assert_eq!(server.ran(), 1);
    capped(&home, "calls").exits(0).says("done");
}

#[test]
fn a_result_of_millions_of_values_stops_only_a_step_that_looks_into_it_and_a_save() {
    let result = json!({"content": [], "structuredContent": {"all": "MANY"}});
    let server = Server::on(Wire::Http, "charge", move |turn| turn.send(crowded(&turn.result(result.clone()))));
    let home = Home::with(&server, "");
    let step = |id: &str, tool: &str, order: &str| {
        format!("[[step]]\nid = '{id}'\npeer = 'shop'\ntool = '{tool}'\nargs = {{ order = '{order}' }}\n")
    };
    let steps = [step("a", "charge", "A"), step("b", "lookup", "A"), step("c", "lookup", "{{steps.a.result.content}}")];
    fs::write(home.cwd().join("many.toml"), steps.concat()).unwrap();
    capped(&home, "run many.toml").exits(2).says("limit of 2,000,000");
    assert_eq!(server.got("lookup").len(), 1);
    let charge = home.await_call("name:charge");
    capped(&home, &format!("save {charge}")).exits(2).says("limit of 2,000,000");
}

#[test]
fn a_card_or_a_list_of_millions_of_values_is_refused_with_the_limit_named() {
    let courier = Courier::on(Speech::Rpc, "card", |errand| errand.turn.send(crowded(&json!({"skills": "MANY"}))));
    capped(&courier.home(""), "card courier").exits(4).says("limit of 2,000,000");
    let courier = Courier::scripted(Speech::Rpc, |errand| match errand.op {
        "send" => errand.hang_up(),
        "list" => errand.turn.send(crowded(&errand.turn.result(json!({"tasks": "MANY"})))),
        _ => errand.behave(),
    });
    capped(&courier.home(""), "send courier go").exits(3).says("limit of 2,000,000");
}

#[test]
fn a_handshake_of_millions_of_values_is_refused_with_the_limit_named() {
    for (era, method) in [(Era::Modern, "server/discover"), (Era::Legacy, "initialize")] {
        let result =
            json!({"supportedVersions": ["2026-07-28"], "protocolVersion": "2025-11-25", "capabilities": "MANY"});
        let server = Server::of(Wire::Http, era, method, move |turn| turn.send(crowded(&turn.result(result.clone()))));
        capped(&Home::with(&server, ""), "call shop charge order=A").exits(4).says("limit of 2,000,000");
        assert_eq!(server.ran(), 0);
    }
}

#[test]
fn a_task_that_cannot_be_taken_apart_passes_a_guard_as_it_came() {
    for data in [crowded(&json!("MANY")), "[".repeat(200) + &"]".repeat(200)] {
        let task =
            json!({"id": "t1", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"parts": [{"data": 7}]}]});
        let task = task.to_string().replace('7', &data);
        let result = format!(r#"{{"task":{task}}}"#);
        let sent = result.clone();
        let courier = Courier::on(Speech::Rpc, "send", move |errand| {
            errand.turn.send(errand.turn.result(json!("RESULT")).to_string().replace(r#""RESULT""#, &sent));
        });
        let home = Home::empty();
        let tap = Agent::towards(&home, &courier.url(), Era::Legacy, "--guard", "ulimit -d 200000;");
        assert!(tap.a2a("SendMessage", message("m1", "go")).body().contains(&result));
        capped(&home, "calls").exits(0).says("done");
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
    // It is more than a socket holds, and the agent reads none of it.
    let server = Server::on(Wire::Http, "charge", |turn| turn.commit().send(turn.text(&"x".repeat(6 << 20))));
    let home = Home::empty();
    let agent = Agent::new(&home, &server, "--guard");
    agent.begin("charge", "A");
    eventually("the guard to answer", || home.recorded().contains(r#""told""#).then_some(()));
    agent.kill();
    let answer = Agent::new(&home, &server, "--guard").call("charge", "A");
    assert_eq!((said(&answer).as_str(), server.charges()), ("already_ran!", (1, 1)));
}
