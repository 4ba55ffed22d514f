//! A recording stands in for its peer: the same answers, the same losses, and no effects.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    A2aPeer, Client, Dialect, Generation, Home, Server, Transport, Turn, VERIFY, eventually, message, output,
};

fn latest(home: &Home) -> String {
    home.recordings().pop().unwrap().display().to_string()
}

fn greeted(home: &Home, transport: Transport, generation: Generation) -> Client {
    let client = Client::served(home, transport, generation, &latest(home));
    client.greet();
    client
}

fn charges(answer: &Value) -> usize {
    answer["result"]["structuredContent"]["charges"].as_array().unwrap().len()
}

/// A home whose peer `courier` is the mock peer.
fn client_of(served: &Client, rules: &str) -> Home {
    let home = Home::empty();
    let address = served.proxy.as_ref().unwrap();
    home.configure(&format!("[peers.courier]\nprotocol = 'a2a'\nurl = 'http://{address}'\n{rules}"));
    home
}

#[test]
fn equal_requests_are_answered_in_order_in_either_generation() {
    for (recorded, options) in [(Generation::Legacy, ""), (Generation::Modern, ""), (Generation::Legacy, "--guard")] {
        let server = Server::scripted(Transport::Stdio, recorded, Turn::handle_normally);
        // The guard's own baseline is a lookup too, and one that the client never made.
        let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
        let client = Client::new(&home, &server, options);
        for tool in ["lookup", "charge", "lookup"] {
            client.call(tool, "A");
        }
        let arrivals = server.arrivals().len();
        for (transport, generation) in Transport::IN_EACH_GENERATION {
            let client = greeted(&home, transport, generation);
            assert_eq!([(); 3].map(|()| charges(&client.call("lookup", "A"))), [0, 1, 1]);
            let result = client.call("charge", "A")["result"].take();
            assert_eq!(
                (&result["content"][0]["text"], result["resultType"].is_string()),
                (&json!("charged"), generation == Generation::Modern)
            );
        }
        assert_eq!(server.arrivals().len(), arrivals);
    }
}

#[test]
fn keys_and_meta_are_ignored_and_a_miss_names_the_nearest() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "key_arg = 'request_id'");
    home.run("call shop invoice order=A-17").exits(0);
    let client = greeted(&home, Transport::Stdio, Generation::Legacy);
    let call = |tool: &str, order: &str| {
        let arguments = json!({"request_id": "another", "order": order});
        client.answer(client.ask("tools/call", json!({"name": tool, "arguments": arguments, "_meta": {"a": 1}})))
    };
    assert!(call("invoice", "A-17")["result"].is_object());
    let error = call("invoice", "A-18\u{9b}")["error"].take();
    assert!(error["message"].as_str().unwrap().contains("The nearest is `invoice order=A-17`"), "{error}");
    assert_eq!(call("invoyce", "A-17")["error"]["data"]["nearest"]["name"], "invoice");
    assert_eq!(client.answer(client.ask("no/such", json!({})))["error"]["code"], -32601);
    client.send("not json");
    client.await_message(|message| message["error"]["code"] == -32700);
    client.send(r#"[{"id": "a", "method": "ping"}, {"method": "notifications/x"}]"#);
    client.await_message(|message| message[0]["id"] == "a");
    assert!(!String::from_utf8_lossy(&client.tap.so_far().concat()).contains('\u{9b}'));
}

#[test]
fn a_reply_that_came_too_late_is_lost_again() {
    for options in ["", "--guard"] {
        let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().pause().succeed());
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let first = client.begin("charge", "A");
        server.awaits("charge");
        client.give_up(first);
        eventually("the cancellation", || home.recorded().contains("Request timed out").then_some(()));
        let retry = client.begin("charge", "A");
        server.release();
        client.answer(retry);

        let client = greeted(&home, Transport::Stdio, Generation::Legacy);
        let first = client.begin("charge", "A");
        assert_eq!(client.call("charge", "A")["result"]["content"][0]["text"], "charged");
        assert!(client.messages().iter().all(|message| message["id"] != first), "{options}");
    }
}

#[test]
fn the_runtime_gets_the_same_outcome_attempt_by_attempt() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.commit().hang_up(),
        2 => turn.send(turn.error(-32603, "boom")),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "contract = 'idempotent'");
    let ends =
        |call: Value| Vec::from_iter(call["attempts"].as_array().unwrap().iter().map(|attempt| attempt["end"].clone()));
    let recorded = ends(home.run("call shop charge order=A").exits(0).call());
    let served = Client::served(&home, Transport::Http, Generation::Modern, &latest(&home));
    home.configure(&format!(
        "[peers.shop]\nurl = 'http://{}/mcp'\ncontract = 'idempotent'",
        served.proxy.as_ref().unwrap()
    ));
    assert_eq!(ends(home.run("call shop charge order=A").exits(0).call()), recorded);
    assert_eq!((recorded[0].as_str(), server.got("charge").len()), (Some("lost"), 3));
}

#[test]
fn a_handshake_and_a_list_are_made_up_where_there_are_none() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    Client::start(&home, &server, "", "").call("charge", "A");
    let line = format!("- -- {} serve {}", crate::support::BINARY, latest(&home));
    assert_eq!(home.run(&format!("tools {line}")).exits(0).column("name"), ["charge"]);
    home.run(&format!("call {}", line.replacen('-', "- charge order=A", 1))).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn only_an_allowed_host_and_origin_are_served() {
    let home = Home::with(&Server::standard(Transport::Stdio), "");
    fs::write(home.cwd().join("run.jsonl"), include_str!("../../../recordings/demo.jsonl")).unwrap();
    home.plain("serve run.jsonl").exits(2).says("several peers (courier, shop); choose one with --peer");
    home.plain("serve run.jsonl --peer courier").exits(2).says("add --listen");
    let client =
        Client::served(&home, Transport::Http, Generation::Legacy, "run.jsonl --peer shop --allow-host ci.test");
    let status = |header: &str| client.http("POST /mcp", &[header], r#"{"id":1,"method":"ping"}"#).status();
    assert_eq!(["host: a.test", "origin: https://a.test", "host: ci.test"].map(status), [403, 403, 200]);
    assert_eq!(client.http("GET /mcp", &[], "").status(), 405);
}

#[test]
fn a_send_is_served_in_every_dialect_whichever_was_recorded() {
    for dialect in Dialect::ALL {
        let courier = A2aPeer::standard(dialect);
        let home = courier.home("");
        home.run("send courier ship").exits(0);
        let served = Client::served(&home, Transport::Http, Generation::Legacy, &latest(&home));
        for (version, binding) in [("1.0", "jsonrpc"), ("1.0", "http+json"), ("0.3", "jsonrpc"), ("0.3", "http+json")] {
            for streaming in [true, false] {
                let client = client_of(
                    &served,
                    &format!("version = '{version}'\nbinding = '{binding}'\nstreaming = {streaming}"),
                );
                assert_eq!(output(&client.run("send courier ship").ends("done 1").call()), "shipped");
            }
        }
        client_of(&served, "").plain("send courier shipp").says("The nearest is `send ship`");
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn a_task_waits_for_the_answer_or_the_cancel_that_was_recorded() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let state = |task: &Value| task["status"]["state"].as_str().unwrap().replace("TASK_STATE_", "");
    let play = |client: &Client| {
        let mut answer = message("m2", "the back door");
        let mut linger = message("m3", "linger");
        (answer["message"]["taskId"], linger["configuration"]) = ("t1".into(), json!({"returnImmediately": true}));
        let sends = [message("m1", "input_required"), answer, linger];
        let mut states =
            sends.map(|params| state(&client.a2a("SendMessage", params).json()["result"]["task"])).to_vec();
        let about = |method: &str| state(&client.a2a(method, json!({"id": "t2"})).json()["result"]);
        states.extend(["GetTask", "CancelTask", "GetTask"].map(about));
        states
    };
    let recorded = play(&Client::before(&home, &courier, ""));
    assert_eq!(recorded, ["INPUT_REQUIRED", "COMPLETED", "WORKING", "WORKING", "CANCELED", "CANCELED"]);
    let served = Client::served(&home, Transport::Http, Generation::Legacy, &latest(&home));
    assert_eq!(served.a2a("GetTask", json!({"id": "t1"})).json()["error"]["code"], -32001);
    assert_eq!(play(&served), recorded);
    assert_eq!(served.a2a("CancelTask", json!({"id": "t1"})).json()["error"]["code"], -32002);
}

#[test]
fn the_task_of_a_lost_send_can_be_found_again() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.finish(&request.start());
        request.hang_up();
    });
    let home = courier.home("");
    let recorded = home.run("send courier ship").call();
    let served = Client::served(&home, Transport::Http, Generation::Legacy, &latest(&home));
    let again = client_of(&served, "").run("send courier ship").ends("done 1").call();
    assert_eq!((&again["attempts"][0]["end"], &again["task"]), (&json!("lost"), &recorded["task"]));
}

#[test]
fn a_trace_without_arguments_or_answers_is_served_by_name() {
    let live = Server::standard(Transport::Stdio);
    let text = |key: &str, text: &str| json!({"key": key, "value": {"stringValue": text}});
    let span = |second: u64, status: u8| {
        json!({"traceId": "1".repeat(32), "spanId": format!("{second:016}"), "name": "tools/call charge", "kind": 3,
            "startTimeUnixNano": format!("17000000{second}000000000"), "endTimeUnixNano": format!("17000000{second}500000000"),
            "status": {"code": status}, "attributes": [text("mcp.method.name", "tools/call"), text("gen_ai.tool.name", "charge")]})
    };
    let home = Home::with(&live, "");
    let trace = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span(10, 1), span(20, 2)]}]}]});
    fs::write(home.cwd().join("trace.json"), trace.to_string()).unwrap();
    let client = Client::served(&home, Transport::Stdio, Generation::Legacy, "trace.json");
    client.greet();
    let answers = ["A", "B"].map(|order| client.call("charge", order));
    assert_eq!(answers.each_ref().map(crate::support::guard_outcome), ["passed", "passed!"]);
    assert!(answers[0].to_string().contains("does not hold this answer"));
    home.plain("replay trace.json --against shop --writes").exits(0).says("does not hold its arguments");
    assert_eq!(live.ran(), 0);
}
