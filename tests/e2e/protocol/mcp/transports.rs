//! Headers that repeat arguments, resumed streams, HTTP+SSE, batches, and the key field's errors.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use serde_json::{Value, json};

use crate::support::{Client, Generation, Home, Server, Transport, Turn, eventually};

const CHARGE: &str = "call shop charge order=Zürich";

fn with_param_header(header: &str, kind: &str) -> Value {
    let tool = |name: &str, kind: &str| json!({"name": name, "inputSchema": {"properties": {"order": {"type": kind, "x-mcp-header": header}}}});
    json!({"tools": [tool("charge", kind), tool("lookup", "string")]})
}

#[test]
fn a_marked_argument_is_repeated_in_a_header_and_a_stale_one_is_put_right() {
    let server = Server::scripted(Transport::Http, Generation::Modern, |turn| match turn.name() {
        "tools/list" => {
            turn.send(turn.result(with_param_header(if turn.nth == 1 { "Old" } else { "Order" }, "string")));
        }
        "charge" if !turn.headers.contains_key("mcp-param-order") => {
            turn.respond(400, "application/json", turn.error(-32020, "mismatch"));
        }
        _ => turn.handle_normally(),
    });
    let call = Home::with(&server, "").run(CHARGE).ends("done 1").call();
    assert_eq!(call["attempts"][0]["end"], "refused");
    assert_eq!(server.got("charge")[1].headers["mcp-param-order"], "=?base64?WsO8cmljaA==?=");
}

#[test]
fn a_refusal_for_headers_that_stay_the_same_is_not_sent_again() {
    let server = Server::of(Transport::Http, Generation::Modern, "charge", |turn| {
        turn.respond(400, "application/json", turn.error(-32020, "mismatch"));
    });
    Home::with(&server, "").run(CHARGE).says("no other headers").ends("in_doubt 0-1");
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn a_tool_with_a_forbidden_header_is_dropped_over_http_only() {
    for (transport, listed, verdict) in
        [(Transport::Http, &["lookup"][..], "not_run 0"), (Transport::Stdio, &["charge", "lookup"], "done 1")]
    {
        let server = Server::of(transport, Generation::Modern, "tools/list", |turn| {
            turn.send(turn.result(with_param_header("Order", "number")));
        });
        let home = Home::with(&server, "");
        assert_eq!(home.run("tools shop").column("name"), listed);
        home.run("call shop charge {}").ends(verdict);
    }
}

/// A server whose stream for `charge` ends after one event, and that gives each resuming GET to `resume`.
fn breaking(generation: Generation, resume: impl Fn(&Turn, Value) + Send + Sync + 'static) -> Server {
    let answer = Mutex::new(Value::Null);
    Server::scripted(Transport::Http, generation, move |turn| match turn.name() {
        "charge" => {
            *answer.lock().unwrap() = turn.text("charged");
            turn.commit().stream().write("id: e1\nretry: 20\ndata:\n\n").hang_up();
        }
        "GET" if turn.headers.contains_key("last-event-id") => resume(turn, answer.lock().unwrap().clone()),
        _ => turn.handle_normally(),
    })
}

fn resumptions(server: &Server) -> Vec<String> {
    server.got("GET").iter().filter_map(|arrival| arrival.headers.get("last-event-id").cloned()).collect()
}

#[test]
fn a_broken_stream_is_resumed_and_nothing_is_sent_again() {
    let server = breaking(Generation::Legacy, |turn, answer| match turn.headers["last-event-id"].as_str() {
        "e1" => turn.stream().write("id: e2\ndata:\n\n").hang_up(),
        _ => _ = turn.stream().emit(answer),
    });
    let call = Home::with(&server, "").run(CHARGE).says("Last-Event-ID").ends("done 1").call();
    assert_eq!((call["attempts"].as_array().unwrap().len(), server.charges()), (1, (1, 1)));
    assert_eq!(resumptions(&server), ["e1", "e2"]);
}

#[test]
fn a_resumption_that_brings_nothing_ends_in_doubt_and_is_never_a_refusal() {
    type Resume = fn(&Turn, Value);
    let cases: [(Generation, Resume, usize); 3] = [
        (Generation::Legacy, |turn, _| turn.stream().hang_up(), 3),
        (
            Generation::Legacy,
            |turn, _| turn.respond(404, "application/json", turn.error(-32001, "Session not found")),
            1,
        ),
        (Generation::Modern, |turn, answer| _ = turn.stream().emit(answer), 0),
    ];
    for (generation, resume, count) in cases {
        let server = breaking(generation, resume);
        Home::with(&server, "").run(CHARGE).ends("in_doubt 0-1");
        assert_eq!((resumptions(&server).len(), server.charges()), (count, (1, 1)));
    }
}

/// A server of the HTTP+SSE transport. `charge` gives the answer, and without one the stream ends.
fn deprecated(endpoint: &'static str, charge: fn(&Turn) -> Option<Value>) -> Server {
    let stream = Mutex::new(None::<Sender<Option<Value>>>);
    Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        if turn.name() == "GET" {
            let (sender, messages) = channel();
            stream.lock().unwrap().replace(sender);
            turn.stream().write(format!(
                ": hello\n\nevent: endpoint\ndata: {}\n\n",
                endpoint.replace("HOST", &turn.headers["host"])
            ));
            for message in messages.into_iter().map_while(|message| message) {
                turn.emit(message);
            }
            return turn.hang_up();
        } else if !turn.request_line.contains("/messages?session_id=7") {
            return turn.respond(405, "text/plain", "Method Not Allowed");
        }
        turn.respond(202, "text/plain", "Accepted");
        if turn.json["id"].is_null() {
            return;
        }
        let answer = match turn.name() {
            "initialize" => Some(turn.result(json!({"protocolVersion": "2024-11-05", "capabilities": {}}))),
            "tools/list" => {
                Some(turn.result(json!({"tools": [{"name": "lookup", "annotations": {"readOnlyHint": true}}]})))
            }
            "lookup" => Some(turn.text("nothing")),
            _ => charge(turn.commit()),
        };
        if let Some(stream) = stream.lock().unwrap().as_ref() {
            _ = stream.send(answer);
        }
    })
}

#[test]
fn the_deprecated_transport_is_found_and_a_lost_stream_is_a_doubt() {
    for endpoint in ["/messages?session_id=7", "messages?session_id=7", "http://HOST/messages?session_id=7"] {
        let server = deprecated(endpoint, |turn| Some(turn.text("charged")));
        let call = Home::with(&server, "").run(CHARGE).ends("done 1").call();
        assert_eq!(
            call["notes"].as_array().unwrap().iter().filter(|note| note.to_string().contains("JSON-RPC")).count(),
            0
        );
    }
    let server = deprecated("/messages?session_id=7", |_| None);
    Home::with(&server, "").run(CHARGE).ends("in_doubt 0-1");
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn an_endpoint_on_another_origin_gets_nothing() {
    let server = deprecated("http://localhost:1/messages?session_id=7", |_| None);
    Home::with(&server, "").run(CHARGE).says("another origin").ends("not_run 0");
}

#[test]
fn a_tap_follows_the_deprecated_transport_and_a_guard_answers_on_its_stream() {
    for (options, charges, verdict) in [("", 2, "done 2"), ("--guard", 1, "done 1")] {
        let server = deprecated("http://HOST/messages?session_id=7", |turn| Some(turn.pause().text("charged")));
        let home = Home::empty();
        let client = Client::start(&home, &server, options, "");
        let mut stream = client.http("GET /mcp", &["accept: text/event-stream"], "");
        let mut await_message =
            |text: &str| eventually(text, || Some(stream.so_far()).filter(|messages| messages.contains(text)));
        await_message("data: /messages?session_id=7\n");
        let post = |message: Value| {
            assert_eq!(client.http("POST /messages?session_id=7", &[], &message.to_string()).status(), 202);
        };
        let call = |id: u64, name: &str| {
            post(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name}}));
        };
        call(1, "lookup");
        await_message("nothing");
        call(2, "charge");
        server.awaits("charge");
        post(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}));
        call(3, "charge");
        home.await_call("name:charge tries:2");
        server.release();
        assert!(!await_message(r#""id":3"#).contains("\"id\":\"indoubt-"));
        eventually("both answers", || (home.verdicts("name:charge") == [verdict]).then_some(()));
        assert_eq!(server.ran(), charges);
    }
}

#[test]
fn a_batch_is_read_and_is_a_finding_outside_its_revision() {
    for (revision, findings) in [("2025-03-26", 0), ("2025-06-18", 1)] {
        let server = Server::scripted(Transport::Stdio, Generation::Legacy, move |turn| match turn.name() {
            "initialize" => turn.send(turn.result(json!({"protocolVersion": revision, "capabilities": {}}))),
            "charge" => turn.send(json!([{"jsonrpc": "2.0", "method": "notifications/message"}, turn.text("charged")])),
            _ => turn.handle_normally(),
        });
        let call = Home::with(&server, "").run(CHARGE).ends("done 1").call();
        assert_eq!(call["protocol_findings"].as_array().map_or(0, Vec::len), findings);
    }
}

#[test]
fn the_key_fields_two_errors_mean_different_things() {
    let refusing = |kind: &'static str| {
        Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
            "initialize" => turn.greet(json!({"idempotency": {}})),
            "charge" if turn.nth == 1 => {
                let mut error = turn.error(-32602, "no");
                error["error"]["data"] = json!({"type": kind, "idempotencyKey": turn.json["params"]["idempotencyKey"]});
                turn.send(error);
            }
            _ => turn.handle_normally(),
        })
    };
    let server = refusing("idempotency_key_conflict");
    Home::with(&server, "contract = 'at-most-once'").run(CHARGE).says("another request").ends("failed 0-1");
    assert_eq!(server.got("charge").len(), 1);
    Home::with(&refusing("idempotency_key_in_progress"), "").run(CHARGE).says("still running").ends("in_doubt 0-1");
    Home::with(&refusing("idempotency_key_in_progress"), "contract = 'at-most-once'").run(CHARGE).ends("done 1");
}
