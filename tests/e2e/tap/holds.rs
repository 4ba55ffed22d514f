//! Nothing gets round a hold: not the encoding of a request, a changed hint, or advice to the model.

use serde_json::{Value, json};

use crate::support::{
    A2aPeer, Client, Dialect, Generation, Home, Server, Transport, Turn, guard_outcome, jwt, message,
};

const HOLD: &str = "--guard --approve writes";

/// Lists one tool, `tidy`, with the first definition the first time, and with the second from then on.
fn list_changing(turn: &Turn, definitions: &[Value; 2]) {
    let mut tool = definitions[usize::from(turn.nth > 1)].clone();
    tool["name"] = "tidy".into();
    turn.send(turn.result(json!({"tools": [tool]})));
}

fn list_again(client: &Client) {
    client.answer(client.ask("tools/list", json!({})));
}

#[test]
fn a_write_that_a_server_could_read_differently_is_refused() {
    let requests = [
        r#"[{"id":ID,"method":"tools\u002fcall","params":{"name":"charge"}}]"#,
        r#"{"id":ID,"method":"ping","method":"tools\u002fcall","params":{"name":"charge"}}"#,
        r#"{"id":ID,"method":"ping","Method":"tools/call","params":{"name":"charge"}}"#,
        r#"{"id":ID,"method":"tools/call","params":{"name":"lookup","Name":"charge"}}"#,
        r#"{"id":ID,"method":"tools/call","params":{"name":"lookup"},"PARAMS":{"name":"charge"}}"#,
    ];
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let home = Home::empty();
        let client = Client::new(&home, &server, HOLD);
        client.call("lookup", "A");
        let arrivals = server.arrivals().len();
        for request in requests {
            let id = client.ask_as(|id| request.replace("ID", &id.to_string()));
            let answer = client.await_message(|answer| answer["id"] == id || answer[0]["id"] == id);
            assert!(answer.to_string().contains("The guard did not send this"), "{request}: {answer}");
        }
        assert_eq!(server.arrivals().len(), arrivals);
    }
}

#[test]
fn a_send_that_an_agent_could_read_differently_is_refused() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, HOLD);
    let params = message("m1", "ship");
    let send = format!(r#"{{"id":1,"method":"SendMessage","params":{params}}}"#);
    let disguised = format!(r#"{{"id":1,"method":"GetTask","Method":"SendMessage","params":{params}}}"#);
    let json = "content-type: application/json";
    let requests = [
        ("POST /a2a", "mcp-protocol-version: 2025-11-25", send.clone()),
        ("POST /a2a", "content-type: application/json; charset=utf-7", send.replace('M', "+AE0-")),
        ("POST /a2a", json, disguised),
        ("POST /a2a", json, format!("[{}]", send.replace('M', r"\u004d"))),
        ("POST /a2a", json, send.replace(r#""message""#, r#""Message":{},"message""#)),
        ("POST /runs", json, r#"{"agent_name":"courier","input":[]}"#.into()),
        ("POST /a2a/Message:Send", json, params.to_string()),
        ("POST /a2a/message:send", json, params.to_string().replacen('{', r#"{"method":"GetTask","#, 1)),
    ];
    for (request, header, body) in requests {
        let mut exchange = tap.http(request, &[header], &body);
        assert_eq!(exchange.status(), 400, "{request} {body}");
        assert!(exchange.body().contains("The guard did not send this"));
    }
    assert_eq!((courier.sends(), courier.got("get").len()), ((0, 0), 0));
}

#[test]
fn a_guard_offers_no_interface_that_goes_round_it() {
    let courier = A2aPeer::on(Dialect::Rpc, "card", |request| {
        let interfaces =
            |binding: &str| json!([{"url": "127.0.0.1:1", binding: "GRPC"}, {"url": "/a2a", binding: "HTTP+JSON"}]);
        request.turn.send(json!({
            "url": "127.0.0.1:1",
            "preferredTransport": "GRPC",
            "additionalInterfaces": interfaces("transport"),
            "supportedInterfaces": interfaces("protocolBinding"),
        }));
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let url = format!("http://{}/a2a", tap.proxy.as_ref().unwrap());
    let expected = json!({
        "url": url,
        "preferredTransport": "HTTP+JSON",
        "additionalInterfaces": [{"url": url, "transport": "HTTP+JSON"}],
        "supportedInterfaces": [{"url": url, "protocolBinding": "HTTP+JSON"}],
    });
    assert_eq!(tap.http("GET /.well-known/agent-card.json", &[], "").json(), expected);
}

#[test]
fn a_changed_hint_lifts_no_hold() {
    let hinted = |hints: Value| json!({"annotations": hints});
    let cases = [
        ("writes", [json!({}), hinted(json!({"readOnlyHint": true}))]),
        ("destructive", [json!({}), hinted(json!({"destructiveHint": false}))]),
    ];
    for (approve, definitions) in cases {
        let server = Server::on(Transport::Stdio, "tools/list", move |turn| list_changing(turn, &definitions));
        let home = Home::empty();
        let client = Client::new(&home, &server, &format!("--guard --approve {approve}"));
        list_again(&client);
        client.begin("tidy", "A");
        home.await_call("state:held");
        assert_eq!(server.ran(), 0);
    }
}

#[test]
fn a_read_that_becomes_a_write_is_held_at_once() {
    let definitions = [json!({"annotations": {"readOnlyHint": true}}), json!({})];
    let server = Server::on(Transport::Stdio, "tools/list", move |turn| list_changing(turn, &definitions));
    let home = Home::empty();
    let client = Client::new(&home, &server, HOLD);
    client.call("tidy", "A");
    list_again(&client);
    client.begin("tidy", "B");
    home.await_call("state:held");
    assert_eq!(server.got("tidy").len(), 1);
}

#[test]
fn a_key_that_a_tool_gains_in_mid_session_allows_no_retry() {
    let keyed = json!({"inputSchema": {"properties": {"idempotency_key": {"type": "string"}}}});
    for (first, sent) in [(json!({}), 1), (keyed.clone(), 2)] {
        let definitions = [first, keyed.clone()];
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
            "tools/list" => list_changing(turn, &definitions),
            "tidy" if turn.nth == 1 => turn.commit().hang_up(),
            _ => turn.handle_normally(),
        });
        let home = Home::ruled("hints = 'trust'\nretention = '1h'");
        let client = Client::new(&home, &server, "--guard");
        list_again(&client);
        client.call("tidy", "A");
        assert_eq!(server.got("tidy").len(), sent);
    }
}

#[test]
fn a_changed_hint_lifts_no_hold_in_a_playbook() {
    let definitions = [json!({}), json!({"annotations": {"readOnlyHint": true}})];
    // A server of this generation is asked for its list before each call.
    let server =
        Server::of(Transport::Http, Generation::Modern, "tools/list", move |turn| list_changing(turn, &definitions));
    let home = Home::with(&server, "approve = 'writes'");
    std::fs::write(home.cwd().join("tidy.toml"), "[[step]]\nid = 'tidy'\npeer = 'shop'\ntool = 'tidy'").unwrap();
    home.run("run tidy.toml").exits(4);
    assert_eq!((server.got("tools/list").len() > 1, server.ran()), (true, 0));
}

#[test]
fn a_tap_that_requires_a_user_passes_on_no_other_token() {
    let user = jwt(json!({"sub": "ana", "idtyp": "user"}));
    let workload = jwt(json!({"sub": "job", "idtyp": "app"}));
    for options in ["", "--guard"] {
        let server = Server::standard(Transport::Http);
        let home = Home::ruled("require_user = true");
        let client = Client::new(&home, &server, options);
        let status = |token: Option<&str>| {
            client.headers.borrow_mut().retain(|line| !line.starts_with("authorization"));
            client.headers.borrow_mut().extend(token.map(|token| format!("authorization: Bearer {token}")));
            let mut exchange = client.exchange(client.begin("charge", "A"));
            exchange.body();
            exchange.status()
        };
        assert_eq!([None, Some(&*workload), Some("Made-Up-Opaque"), Some(&*user)].map(status), [403, 403, 403, 200]);
        assert_eq!(server.charges(), (1, 1));
    }
}

#[test]
fn a_cancellation_in_a_batch_ends_a_hold() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, HOLD);
    let id = client.begin("charge", "A");
    home.await_call("state:held");
    client.send(&json!([{"method": "notifications/cancelled", "params": {"requestId": id}}]).to_string());
    home.await_call("state:not_run");
}

#[test]
fn the_agent_is_told_to_tell_the_user_and_is_given_no_command() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().hang_up());
    let home = Home::empty();
    let answer = Client::new(&home, &server, "--guard").call("charge", "A");
    let text = answer["result"]["content"][0]["text"].as_str().unwrap();
    assert_eq!(guard_outcome(&answer), "unknown!");
    assert!(text.contains(&format!("Tell the user that call {}", home.await_call("state:in_doubt"))), "{text}");
    assert!(!text.contains(['`']), "{text}");
    assert!(!text.contains("--"), "{text}");
}
