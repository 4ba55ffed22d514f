//! A guard that does not act gives its client the same bytes as a plain tap.

use std::sync::Mutex;
use std::sync::mpsc::channel;

use serde_json::{Value, json};

use crate::support::{
    A2aPeer, Client, Dialect, Generation, Home, Server, Transport, Turn, VERIFY, eventually, guard_outcome, message,
};

const HEADERS: [&str; 4] =
    ["set-cookie: node=cookie-s3cr3t", "x-ratelimit-remaining: 3", "retry-after: 1", "mcp-session-id: next-s3cr3t"];

/// Returns what a client observes through a guard, after checking that a plain tap shows it the same.
#[track_caller]
fn same_as_plain<T: PartialEq + std::fmt::Debug>(observe: impl Fn(&str) -> T) -> T {
    let (plain, guarded) = (observe(""), observe("--guard"));
    assert_eq!(guarded, plain);
    guarded
}

fn charge_with_progress(client: &Client) -> u64 {
    client.ask("tools/call", json!({"name": "charge", "arguments": {"order": "A"}, "_meta": {"progressToken": 7}}))
}

/// A call's messages, in a spelling that no serialiser of ours would choose.
fn odd_messages(turn: &Turn, notifications: usize) -> Vec<String> {
    let (id, token) = (&turn.json["id"], &turn.json["params"]["_meta"]["progressToken"]);
    let mut messages = vec![r#"{"method": "roots/list", "id": 1, "jsonrpc": "2.0"}"#.to_owned()];
    for number in 0..notifications {
        messages.push(format!(
            r#"{{"params": {{"progress": {}.0, "progressToken": {token}}}, "method": "notifications/progress", "x": 1}}"#,
            number / 2
        ));
        messages.push(format!(r#"{{"method": "notifications/message", "params": {{"data": {number}}}}}"#));
    }
    messages.push(format!(r#"{{ "result": {{"z": 1e400, "a": [NaN, "\u00e9"], "id": 1}}, "x": 1, "id" : {id} }}"#));
    messages.push(r#"{"method": "notifications/resources/list_changed"}"#.to_owned());
    messages
}

fn response_to(client: &Client, id: u64) -> (u16, Vec<Option<String>>, String) {
    let mut exchange = client.exchange(id);
    let names = HEADERS.iter().map(|header| header.split_once(':').unwrap().0).chain(["content-type"]);
    (exchange.status(), names.map(|name| exchange.header(name)).collect(), exchange.body())
}

#[test]
fn the_lines_of_a_call_keep_their_bytes_and_their_order() {
    let output = same_as_plain(|options| {
        let server = Server::on(Transport::Stdio, "charge", |turn| {
            _ = turn.write(odd_messages(turn, 1_500).join("\r\n") + "\n");
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        charge_with_progress(&client);
        let output = || String::from_utf8(client.tap.so_far()[0].clone()).unwrap();
        eventually("every line", || (output().lines().count() == 3_005).then(output))
    });
    assert!(output.contains("1e400"));
}

#[test]
fn a_stream_keeps_its_head_and_every_event() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let (_, headers, body) = same_as_plain(|options| {
            let server = Server::of(Transport::Http, generation, "charge", |turn| {
                turn.head(200, &[&["content-type: text/event-stream"], &HEADERS[..]].concat());
                turn.write(": hello\n\nid: 0\nretry: 50\ndata:\n\n");
                for (number, message) in odd_messages(turn, 1_500).iter().enumerate() {
                    turn.write(format!("id: e{number}\r\ndata:{}\r\n\r\n", message.replacen(' ', "\r\ndata:", 1)));
                }
                turn.hang_up();
            });
            let home = Home::empty();
            let client = Client::new(&home, &server, options);
            let response = response_to(&client, charge_with_progress(&client));
            assert!(!home.recorded().contains("s3cr3t"));
            response
        });
        assert!(headers.iter().all(Option::is_some));
        assert!(body.contains("id: e3002"));
    }
}

#[test]
fn any_first_response_passes_and_is_not_sent_again() {
    const JSON: &str = "content-type: application/json";
    let responses = [
        (200, JSON, "{\n \"id\": ID,\n \"result\": {\"content\": []}\n}\n"),
        (200, JSON, r#"{"id": ID, "error": {"code": -32603, "message": "starting", "data": {"retry_in": 1}}}"#),
        (
            200,
            JSON,
            r#"{"id": ID, "result": {"isError": true, "content": [{"type": "text", "text": "Connection closed"}]}}"#,
        ),
        (400, JSON, r#"{"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": "no"}}"#),
        (401, JSON, r#"{"error": "invalid_token"}"#),
        (404, "content-type: text/plain", "gone"),
        (429, JSON, ""),
        (503, "content-type: text/plain", "later"),
        (502, "content-type: text/html", "<h1>Bad Gateway</h1>"),
    ];
    for generation in [Generation::Legacy, Generation::Modern] {
        for (status, kind, body) in responses {
            let seen = same_as_plain(|options| {
                let server = Server::of(Transport::Http, generation, "charge", move |turn| {
                    let body = body.replace("ID", &turn.json["id"].to_string());
                    turn.head(status, &[&[kind], &HEADERS[..]].concat()).write(body).hang_up();
                });
                let home = Home::ruled("tools.charge.contract = 'idempotent'");
                let client = Client::new(&home, &server, options);
                let response = response_to(&client, client.begin("charge", "A"));
                assert!(!home.recorded().contains("s3cr3t"));
                (response, server.got("charge").len())
            });
            assert_eq!((seen.0.0, seen.1), (status, 1));
        }
    }
}

#[test]
fn an_error_that_leaves_a_doubt_passes_unless_a_verify_rule_settles_it() {
    for (rules, outcomes) in [("", ["passed!", "unknown!"]), (VERIFY, ["verified", "passed!"])] {
        let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
            1 => turn.commit().send(turn.error(-32603, "boom")),
            _ => turn.send(turn.error(-32602, "a second call")),
        });
        let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{rules}"));
        let client = Client::new(&home, &server, "--guard");
        assert_eq!([(); 2].map(|()| guard_outcome(&client.call("charge", "A"))), outcomes);
    }
}

#[test]
fn the_clients_own_retry_goes_through_after_a_request_to_retry() {
    for (status, rules) in [(429, ""), (503, ""), (200, ""), (429, VERIFY), (200, VERIFY)] {
        let server = Server::on(Transport::Http, "charge", move |turn| match (turn.nth, status) {
            (1, 200) => turn.send(turn.error(-32042, "Visit a page first")),
            (1, _) => turn.head(status, &["retry-after: 0"]).hang_up(),
            _ => turn.handle_normally(),
        });
        let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{rules}"));
        let client = Client::new(&home, &server, "--guard");
        assert_eq!((client.exchange(client.begin("charge", "A")).status(), server.charges()), (status, (1, 0)));
        let retry = client.call("charge", "A");
        assert_eq!((guard_outcome(&retry), server.charges()), ("passed".into(), (2, 1)), "{status} {rules}: {retry}");
    }
    for (dialect, method) in [(Dialect::Rpc, "SendMessage"), (Dialect::Old, "message/send")] {
        let courier = A2aPeer::on(dialect, "send", |request| match request.nth {
            1 => request.turn.head(429, &["retry-after: 0"]).hang_up(),
            _ => request.handle_normally(),
        });
        let home = Home::empty();
        let tap = Client::before(&home, &courier, "--guard");
        assert_eq!(tap.a2a(method, message("m1", "go")).status(), 429);
        let retry = tap.a2a(method, message("m1", "go")).body();
        assert_eq!((retry.contains("shipped"), courier.sends()), (true, (2, 1)), "{retry}");
    }
}

#[test]
fn a_servers_error_is_no_challenge() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.hang_up(),
        _ => turn.commit().send(turn.error(-32603, "boom")),
    });
    let home = Home::ruled("block_for = '1ms'");
    let client = Client::new(&home, &server, "--guard");
    client.call("charge", "A");
    home.run(&format!("resolve {} --not-run", home.await_call("state:in_doubt"))).exits(0);
    assert_eq!([(); 2].map(|()| guard_outcome(&client.call("charge", "A"))), ["passed!", "unknown!"]);
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_request_changes_only_by_its_id_and_its_key() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    let request = r#"{"params":{"x":1.10,"name":"charge"},"trace":"t","method":"tools/call","id":9}"#;
    client.http("POST /mcp", &["accept: application/json"], request).body();
    let sent = server.awaits("charge");
    let meta = format!(r#""charge","_meta":{{"dev.indoubt/key":{}}}"#, home.calls("")[0]["key"]);
    assert_eq!(sent.text, request.replace(":9", &format!(":{}", sent.json["id"])).replace("\"charge\"", &meta));
    assert_eq!(sent.headers["accept"], "application/json");
}

#[test]
fn ids_and_tokens_have_the_clients_types() {
    for transport in Transport::BOTH {
        for (id, token) in [(json!(5), json!("t")), (json!("five"), json!(6))] {
            let server = Server::standard(transport);
            let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
            let client = Client::start(&home, &server, "--guard", "");
            let params = json!({"name": "charge", "arguments": {"order": "A"}, "_meta": {"progressToken": token}});
            client.ask_as(|_| json!({"id": id, "method": "tools/call", "params": params}).to_string());
            assert_eq!(guard_outcome(&client.await_message(|message| message["id"] == id)), "passed");
            let types = ["tools/list", "lookup", "charge"].map(|name| server.awaits(name).json["id"].is_string());
            assert_eq!(types, [id.is_string(); 3]);
            assert_eq!(server.awaits("charge").json["params"]["_meta"]["progressToken"].is_string(), token.is_string());
            assert_eq!(home.verdicts("name:charge"), ["done 1"]);
        }
    }
}

#[test]
fn no_id_is_both_the_clients_and_the_guards() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.pause().handle_normally());
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    let ping = |id: u64| {
        client.send(&json!({"id": id, "method": "ping"}).to_string());
        client.answer(id)["error"]["code"].as_i64()
    };
    let first = client.begin("charge", "A");
    let own = server.awaits("charge").json["id"].as_u64().unwrap();
    client.give_up(first);
    assert_eq!([first, own + 1, own].map(ping), [Some(-32601), Some(-32601), Some(-32600)]);
    let second = client.begin("charge", "B");
    server.release();
    assert_eq!(guard_outcome(&client.answer(second)), "passed");
    assert_eq!(server.got("charge")[1].json["id"], own + 2);
}

#[test]
fn the_progress_of_a_task_goes_on_after_its_answer() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        let params = json!({"progressToken": turn.json["params"]["_meta"]["progressToken"], "progress": 1});
        turn.emit(turn.result(json!({"task": {"taskId": "t1", "status": "working"}}))).pause();
        turn.emit(json!({"method": "notifications/progress", "params": params}));
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    assert_eq!(client.answer(charge_with_progress(&client))["result"]["task"]["taskId"], "t1");
    server.release();
    client.await_message(|message| message["params"]["progressToken"] == 7);
}

#[test]
fn a_client_that_resumes_its_stream_gets_its_answer_once() {
    let answer = Mutex::new(Value::Null);
    let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match (turn.name(), turn.nth) {
        ("charge", 1) => {
            *answer.lock().unwrap() = turn.commit().text("charged");
            turn.stream().write("id: e1\ndata:\n\n");
        }
        ("GET", _) => turn.stream().emit(answer.lock().unwrap().clone()).hang_up(),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    let id = client.begin("charge", "A");
    let mut broken = client.exchange(id);
    eventually("the event's id", || broken.so_far().contains("id: e1").then_some(()));
    drop(broken);
    home.await_call("flag:orphan");
    let replayed = client.http("GET /mcp", &["last-event-id: e1"], "").body();
    assert!(replayed.contains(&format!(r#""id":{id},"#)), "{replayed}");
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.ran()), ("passed".into(), 2));
}

#[test]
fn http_with_sse_keeps_the_status_of_a_post_and_the_events_of_its_stream() {
    let (statuses, events) = same_as_plain(|options| {
        let (to_stream, for_stream) = channel::<String>();
        let for_stream = Mutex::new(for_stream);
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match (turn.name(), turn.nth) {
            ("GET", _) => {
                turn.stream().write("event: endpoint\ndata: /messages?s=1\n\n");
                for message in for_stream.lock().unwrap().iter().take_while(|message| !message.contains("changed")) {
                    turn.write(format!("event: message\r\ndata: {message}\r\n\r\n"));
                }
            }
            ("tools/list", _) => turn.head(403, &[]).hang_up(),
            ("charge", 1) => turn.head(401, &HEADERS).write("log in").hang_up(),
            _ => {
                turn.head(202, &HEADERS).write("Accepted").hang_up();
                for message in odd_messages(turn, 200) {
                    to_stream.send(message).unwrap();
                }
            }
        });
        let home = Home::empty();
        let client = Client::start(&home, &server, options, "");
        let mut stream = client.http("GET /mcp", &["accept: text/event-stream"], "");
        eventually("the endpoint", || stream.so_far().contains("/messages").then_some(()));
        let params = json!({"name": "charge", "_meta": {"progressToken": 7}});
        let statuses = [1, 2].map(|id| {
            let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
            let mut post = client.http("POST /messages?s=1", &[], &request.to_string());
            (post.status(), post.header("set-cookie"), post.body())
        });
        (statuses, eventually("the answer", || Some(stream.so_far()).filter(|events| events.contains("1e400"))))
    });
    assert_eq!(statuses.map(|(status, ..)| status), [401, 202]);
    assert!(events.ends_with("\"id\" : 2 }\r\n\r\n"));
}

#[test]
fn an_agents_first_response_passes() {
    const TASK: &str =
        r#"{ "id": 7, "x": 1e400, "result": {"task": {"id": "t1", "status": {"state": "TASK_STATE_WORKING"}}}}"#;
    const ERROR: &str = r#"{"id": 7, "error": {"code": -32603, "message": "busy", "data": {"retry_in": 1}}}"#;
    for (status, body) in [(200, TASK), (200, ERROR), (429, "slow down"), (502, "<h1>Bad Gateway</h1>")] {
        let seen = same_as_plain(|options| {
            let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| {
                request.turn.head(status, &HEADERS).write(body).hang_up();
            });
            let home = Home::empty();
            let tap = Client::before(&home, &courier, options);
            let mut response = tap.a2a("SendMessage", message("m1", "go"));
            (response.status(), response.header("set-cookie"), response.body(), courier.got("send").len())
        });
        assert_eq!((seen.0, seen.2.as_str(), seen.3), (status, body, 1));
    }
}

#[test]
fn an_agents_stream_keeps_its_head_and_every_event() {
    for last in ["completed", "auth_required"] {
        let (cookie, events) = same_as_plain(|options| {
            let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| {
                request.start();
                request.edit("t1", |task| *task = json!({"id": "t1", "contextId": "c", "status": task["status"]}));
                request.turn.head(200, &["content-type: text/event-stream", HEADERS[0]]).write(": hello\n\nid: 1\n");
                request.emit(json!({"task": request.task("t1")})).emit(request.chunk("t1", "<1>"));
                request.emit(json!({"message": {"messageId": "a", "role": "ROLE_AGENT", "parts": []}}));
                request.emit(json!({"statusUpdate": {"taskId": "sub", "status": {"state": "TASK_STATE_FAILED"}}}));
                request.emit(request.set("t1", last));
                std::thread::sleep(std::time::Duration::from_millis(if last == "completed" { 0 } else { 1_500 }));
                request.turn.write(": bye\n\n").hang_up();
            });
            let home = Home::empty();
            let tap = Client::before(&home, &courier, options);
            let mut response = tap.a2a("SendStreamingMessage", message("m1", "go"));
            (response.header("set-cookie"), response.body())
        });
        assert!(cookie.is_some());
        assert!(events.ends_with(": bye\n\n"));
    }
}
