//! What only a proxy has: headers, sessions, streams and other paths.

use serde_json::json;

use crate::support::{Client, Generation, Home, Server, Transport, eventually, guard_outcome};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

#[test]
fn an_unknown_host_or_origin_is_refused_unless_allowed() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let client = Client::start(&home, &server, "--allow-host box.test --allow-origin https://app.test", "");
    let status = |header: &str| client.http("POST /mcp", &[header], PING).status();
    let refused = ["host: other.test", "origin: https://other.test", "origin: null", "origin: http://app.test"];
    assert_eq!((refused.map(status), server.arrivals().len()), ([403; 4], 0));
    let allowed = ["host: box.test:80", "host: localhost", "origin: https://app.test", "origin: http://localhost:3000"];
    assert_eq!(allowed.map(status), [200; 4]);
}

#[test]
fn statuses_headers_and_bodies_pass_as_they_are() {
    const BODY: &str = "{ \"z\": 1.0,\r\n \"a\": 9007199254740993 }";
    let server = Server::on(Transport::Http, "ping", |turn| turn.head(418, &["x-odd: yes"]).write(BODY).hang_up());
    let home = Home::empty();
    let client = Client::new(&home, &server, "");
    let mut exchange = client.http("POST /", &["x-mine: 1", "accept-encoding: gzip"], PING);
    assert_eq!((exchange.status(), exchange.header("x-odd"), exchange.body()), (418, Some("yes".into()), BODY.into()));
    let sent = server.awaits("ping");
    assert_eq!((&*sent.request_line, &*sent.text), ("POST /mcp HTTP/1.1", PING));
    let headers =
        ["x-mine", "mcp-session-id", "accept-encoding"].map(|name| sent.headers.get(name).map(String::as_str));
    assert_eq!(headers, [Some("1"), Some("session-1"), None]);
    assert_eq!(client.http("DELETE /mcp", &[], "").status(), 202);
}

#[test]
fn a_get_stream_is_not_buffered_and_its_end_is_passed_upstream() {
    const START: &str = "id: 0\r\ndata:\r\n\r\n: comment\n\ndata: {\"half\":";
    for options in ["", "--guard"] {
        let server =
            Server::on(Transport::Http, "GET", |turn| _ = turn.stream().write(START).await_disconnect().commit());
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let mut stream = client.http("GET /mcp", &["accept: text/event-stream"], "");
        eventually("the start of the stream", || (stream.so_far() == START).then_some(()));
        drop(stream);
        eventually("the disconnect", || (server.ran() == 1).then_some(()));
    }
}

#[test]
fn each_hop_that_can_lose_a_call_is_told_apart() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        if turn.nth == 1 { turn.hang_up() } else { _ = turn.await_disconnect().commit() }
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "");
    assert_eq!(client.exchange(client.begin("charge", "A")).body(), "");
    let second = client.begin("charge", "B");
    eventually("the second charge", || (server.got("charge").len() == 2).then_some(()));
    client.disconnect(second);
    eventually("the disconnect", || (server.ran() == 1 && home.calls("state:running").is_empty()).then_some(()));
    let ends: Vec<_> = home.calls("state:in_doubt").iter().map(|call| call["attempts"][0]["end"].clone()).collect();
    assert_eq!(ends, ["lost", "abandoned"]);
}

#[test]
fn clients_that_share_ids_keep_their_own_calls() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.pause().handle_normally());
    let home = Home::empty();
    let client = Client::start(&home, &server, "--guard", "");
    let post = |session: &str, body: serde_json::Value| {
        client.http("POST /mcp", &[&format!("mcp-session-id: {session}")], &body.to_string())
    };
    let charge = |order: &str| json!({"id": 1, "method": "tools/call", "params": {"name": "charge", "arguments": {"order": order}}});
    let mut kept = post("one", charge("A"));
    let _dropped = post("two", charge("B"));
    eventually("both charges", || (server.got("charge").len() == 2).then_some(()));
    post("two", json!({"method": "notifications/cancelled", "params": {"requestId": 1, "reason": "user"}})).status();
    assert_eq!(server.awaits("notifications/cancelled").headers["mcp-session-id"], "two");
    server.release();
    assert!(kept.body().contains("charged"));
}

#[test]
fn a_refusal_keeps_the_status_that_makes_a_client_log_in() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.head(401, &["www-authenticate: Bearer realm=shop"]).hang_up(),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    let mut refused = client.exchange(client.begin("charge", "A"));
    assert_eq!((refused.status(), refused.header("www-authenticate")), (401, Some("Bearer realm=shop".into())));
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("passed".into(), (2, 1)));
}

#[test]
fn the_client_learns_that_its_session_is_over() {
    for is_json_rpc in [true, false] {
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
            let is_expired = turn.has_seen("charge")
                && turn.headers.get("mcp-session-id").is_some_and(|session| session == "session-1");
            if !is_expired {
                turn.handle_normally();
            } else if is_json_rpc {
                turn.respond(404, "application/json", turn.error(-32001, "Session not found"));
            } else {
                turn.respond(404, "text/plain", "not found");
            }
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        if !is_json_rpc {
            assert_eq!(client.exchange(client.begin("charge", "A")).status(), 404);
            assert_eq!(home.verdicts(""), ["in_doubt 0-1"]);
        }
        assert_eq!(client.exchange(client.begin("charge", "B")).status(), 404);
        client.greet();
        assert_eq!((guard_outcome(&client.call("charge", "B")), server.charges()), ("passed".into(), (2, 1)));
    }
}

#[test]
fn a_redirect_keeps_the_client_behind_the_tap() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| {
        if turn.request_line.contains("/mcp/") {
            turn.handle_normally();
        } else {
            turn.head(307, &[&format!("location: http://{}/mcp/", turn.headers["host"])]).hang_up();
        }
    });
    let home = Home::empty();
    let client = Client::start(&home, &server, "--guard", "");
    assert_eq!(client.http("POST /mcp", &[], PING).header("location").as_deref(), Some("/mcp/"));
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("passed".into(), (1, 1)));
}

#[test]
fn no_credential_of_the_clients_is_recorded() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| match turn.name() {
        "POST" => turn.respond(200, "application/json", json!({"access_token": "fresh-s3cr3t"})),
        "charge" => turn.send(turn.text(&format!("{} {}", turn.headers["authorization"], turn.request_line))),
        _ => turn.handle_normally(),
    });
    for options in ["", "--guard"] {
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let charge = r#"{"id":9,"method":"tools/call","params":{"name":"charge"}}"#;
        let headers = ["authorization: Bearer header-s3cr3t", "cookie: id=cookie-s3cr3t"];
        let answer = client.http("POST /mcp?api_key=query-s3cr3t", &headers, charge).body();
        assert!(answer.contains("header-s3cr3t"), "{answer}");
        assert!(answer.contains("query-s3cr3t"), "{answer}");
        assert!(client.http("POST /token", &[], "refresh_token=old-s3cr3t").body().contains("fresh-s3cr3t"));
        let recorded = home.recorded();
        assert!(!recorded.contains("s3cr3t"), "{recorded}");
        assert!(!recorded.contains("session-1"), "{recorded}");
    }
}

#[test]
fn a_cancellation_that_may_have_crossed_an_answer_ends_no_other_clients_request() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        if turn.arguments()["order"] == "slow" { turn.pause().handle_normally() } else { turn.handle_normally() }
    });
    let home = Home::empty();
    let client = Client::start(&home, &server, "", "");
    let charge = |order: &str| {
        let params = json!({"name": "charge", "arguments": {"order": order}});
        client.send(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string()).unwrap()
    };
    let mut slow = charge("slow");
    server.awaits("charge");
    charge("quick").body();
    client.notify("notifications/cancelled", json!({"requestId": 1}));
    assert_eq!(home.verdicts(""), ["running 0-1", "done 1"]);
    server.release();
    slow.body();
    assert_eq!(home.calls("")[0]["flags"], json!([]));
}

#[test]
fn a_client_that_reads_late_gets_every_event_and_so_does_the_recording() {
    // Together they are more than the buffers of a socket hold.
    const EVENTS: usize = 500;
    let padding = "progress ".repeat(2_000);
    let event = |number| {
        let params = json!({"level": "info", "data": format!("event {number}. {padding}")});
        format!("data: {}\n\n", json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params}))
    };
    let events: String = (0..EVENTS).map(event).collect();
    for options in ["", "--guard"] {
        let script = events.clone();
        let server = Server::on(Transport::Http, "charge", move |turn| {
            turn.stream().write(&script).write(format!("data: {}\n\n", turn.text("done"))).hang_up();
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let mut exchange = client.exchange(client.begin("charge", "A"));
        eventually("the stream to be under way", || home.recorded().contains("event 10.").then_some(()));
        let body = exchange.body();
        assert!(body.strip_prefix(&events).is_some_and(|answer| answer.contains("done")), "{options}");
        assert_eq!(home.recorded().matches("notifications/message").count(), EVENTS);
    }
}
