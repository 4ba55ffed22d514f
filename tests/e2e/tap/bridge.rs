//! A tap between a client on stdio and a server on HTTP.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::{Value, json};

use crate::support::{BINARY, Client, Generation, Home, Server, Transport, Turn, VERIFY, eventually, guard_outcome};

const GENERATIONS: [Generation; 2] = [Generation::Legacy, Generation::Modern];
const TAPS: [&str; 2] = ["", "--guard"];

fn greeted(home: &Home, server: &Server, options: &str) -> Client {
    let client = Client::bridged(home, server, options);
    client.greet();
    client
}

/// A rule for `charge` that needs no baseline, which a plain tap does not take.
pub fn verify_rule() -> String {
    format!("[peers.shop.tools.charge]\n{}", VERIFY.replace("found", "unique = true, found"))
}

#[track_caller]
fn error_text(answer: &Value) -> &str {
    answer["error"]["message"].as_str().unwrap_or_else(|| panic!("not an error: {answer}"))
}

fn session_of(turn: &Turn) -> &str {
    turn.headers.get("mcp-session-id").map_or("", String::as_str)
}

/// A server whose first `charge` runs, and gets no answer.
fn losing_a_reply(generation: Generation) -> Server {
    Server::of(Transport::Http, generation, "charge", |turn| {
        if turn.nth == 1 { turn.commit().hang_up() } else { turn.handle_normally() }
    })
}

#[test]
fn a_session_is_joined_listened_to_and_deleted() {
    for options in TAPS {
        let server = Server::standard(Transport::Http);
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
        client.close();
        for name in ["notifications/initialized", "GET", "charge", "DELETE"] {
            let headers = server.awaits(name).headers;
            assert_eq!([&headers["mcp-session-id"], &headers["mcp-protocol-version"]], ["session-1", "2025-11-25"]);
        }
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}

#[test]
fn a_modern_request_gets_its_headers_even_if_the_client_never_listed_the_tools() {
    for options in TAPS {
        let server = Server::of(Transport::Http, Generation::Modern, "tools/list", |turn| {
            let schema = json!({"properties": {"order": {"type": "string", "x-mcp-header": "Order"}}});
            turn.send(turn.result(json!({"tools": [{"name": "charge", "inputSchema": schema}]})));
        });
        let home = Home::empty();
        let client = Client::bridged(&home, &server, options);
        assert_eq!(guard_outcome(&client.call("charge", "Zürich")), "passed");
        let headers = server.awaits("charge").headers;
        assert_eq!(
            ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-order"].map(|name| &*headers[name]),
            ["2026-07-28", "tools/call", "charge", "=?base64?WsO8cmljaA==?="]
        );
        assert_eq!((client.messages().len(), server.arrivals().len()), (1, 2));
    }
}

#[test]
fn the_servers_requests_and_notifications_reach_the_client() {
    for options in TAPS {
        let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| match turn.name() {
            "GET" => _ = turn.stream().emit(json!({"jsonrpc": "2.0", "method": "notifications/message"})),
            "charge" => {
                let reply = turn.stream().asks("q", "roots/list", json!({}));
                turn.emit(turn.text(&reply["result"].to_string())).hang_up();
            }
            _ => turn.handle_normally(),
        });
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        client.await_message(|message| message["method"] == "notifications/message");
        let id = client.begin("charge", "A");
        client.await_message(|message| message["id"] == "q");
        client.send(r#"{"jsonrpc":"2.0","id":"q","result":{"roots":[]}}"#);
        assert_eq!(client.answer(id)["result"]["content"][0]["text"], r#"{"roots":[]}"#);
    }
}

#[test]
fn a_slow_request_holds_up_no_other() {
    for generation in GENERATIONS {
        let server = Server::of(Transport::Http, generation, "charge", |turn| turn.pause().handle_normally());
        let home = Home::empty();
        let client = greeted(&home, &server, "--guard");
        let slow = client.begin("charge", "A");
        server.awaits("charge");
        assert_eq!(guard_outcome(&client.call("invoice", "B")), "passed");
        server.release();
        assert_eq!(guard_outcome(&client.answer(slow)), "passed");
    }
}

#[test]
fn an_abort_closes_a_modern_stream_and_is_posted_in_a_session() {
    for (generation, options) in GENERATIONS.into_iter().flat_map(|generation| TAPS.map(|tap| (generation, tap))) {
        let server = Server::of(Transport::Http, generation, "charge", |turn| _ = turn.await_disconnect().commit());
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        let id = client.begin("charge", "A");
        let sent = server.awaits("charge");
        client.notify("notifications/cancelled", json!({"requestId": id, "reason": "user"}));
        if generation == Generation::Modern {
            eventually("the stream to close", || (server.ran() == 1).then_some(()));
            assert!(server.got("notifications/cancelled").is_empty());
        } else {
            assert_eq!(server.awaits("notifications/cancelled").json["params"]["requestId"], sent.json["id"]);
        }
        home.await_call("state:in_doubt");
        client.answer(client.ask("tools/list", json!({})));
        assert!(client.messages().iter().all(|message| message["id"] != id));
    }
}

#[test]
fn a_retry_after_a_timeout_gets_the_first_result() {
    for generation in GENERATIONS {
        let server = Server::of(Transport::Http, generation, "charge", |turn| turn.pause().handle_normally());
        let home = Home::empty();
        let client = greeted(&home, &server, "--guard");
        let id = client.begin("charge", "A");
        server.awaits("charge");
        client.give_up(id);
        let retry = client.begin("charge", "A");
        eventually("the retry", || (home.calls("")[0]["attempts"].as_array()?.len() == 2).then_some(()));
        server.release();
        assert_eq!((guard_outcome(&client.answer(retry)), server.charges()), ("handed_over".into(), (1, 1)));
    }
}

#[test]
fn an_equal_write_after_a_seen_result_is_sent_even_by_a_later_tap() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    for _ in 0..2 {
        let client = greeted(&home, &server, "--guard");
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
        client.close();
    }
    assert_eq!(server.charges(), (2, 2));
}

#[test]
fn an_answer_that_could_not_be_written_is_handed_to_the_retry() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(BINARY);
    command.args(["tap", "--name", "shop", "--guard", "--to", &server.target()]).env_clear().envs(home.env());
    let mut tap = command.current_dir(home.cwd()).stdin(Stdio::piped()).stdout(writer).spawn().unwrap();
    let mut input = tap.stdin.take().unwrap();
    let params = json!({"name": "charge", "arguments": {"order": "A"}});
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})).unwrap();
    assert!(tap.wait().unwrap().success());
    let client = greeted(&home, &server, "--guard");
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("handed_over".into(), (1, 1)));
}

#[test]
fn a_failed_connect_did_not_run() {
    for options in TAPS {
        let server = Server::scripted(Transport::Http, Generation::Modern, Turn::handle_normally);
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        let address = server.target().replace("http://", "").replace("/mcp", "");
        drop(server);
        eventually("the port to close", || std::net::TcpStream::connect(&address).err());
        let answer = client.call("charge", "A").to_string();
        assert!(answer.contains("cannot reach") && !answer.contains("may or may not"), "{answer}");
        assert_eq!(home.verdicts(""), ["not_run 0"]);
    }
}

#[test]
fn a_lost_reply_or_a_gateways_error_is_a_doubt_and_is_not_sent_again() {
    let failures: [fn(&Turn); 4] = [
        Turn::hang_up,
        |turn| turn.respond(502, "text/html", "<p>Bad gateway"),
        |turn| turn.stream().hang_up(),
        |turn| turn.head(307, &["location: /mcp/"]).hang_up(),
    ];
    for (fail, options) in failures.into_iter().flat_map(|fail| TAPS.map(|tap| (fail, tap))) {
        let server = Server::on(Transport::Http, "charge", move |turn| fail(turn.commit()));
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        let answer = client.call("charge", "A");
        assert!(guard_outcome(&answer) == "unknown!" || error_text(&answer).contains("may or may not have run"));
        if options == "--guard" {
            assert_eq!(guard_outcome(&client.call("charge", "A")), "unknown!");
        }
        assert_eq!((home.verdicts(""), server.charges()), (vec!["in_doubt 0-1".into()], (1, 1)));
    }
}

#[test]
fn an_http_errors_body_reaches_the_client_only_as_an_answer_under_its_own_id() {
    let server = Server::on(Transport::Http, "ping", |turn| match turn.nth {
        1 => turn.respond(
            400,
            "application/json",
            "{\"jsonrpc\":\"2.0\",\"id\":null,\n\"error\":{\"code\":7,\n\"message\":\"no\"}}",
        ),
        2 => turn.respond(500, "application/json", json!({"error": "upstream"})),
        _ => turn.respond(200, "text/html", "<p>Sign in"),
    });
    let home = Home::empty();
    let client = greeted(&home, &server, "");
    let codes = [(); 3].map(|()| client.answer(client.ask("ping", json!({})))["error"]["code"].clone());
    assert_eq!(codes, [7, -32603, -32603]);
    let output = String::from_utf8(client.tap.so_far()[0].clone()).unwrap();
    assert_eq!((output.lines().count(), client.messages().len()), (5, 5), "{output}");
}

#[test]
fn an_expired_session_is_replaced_and_a_write_is_sent_again_only_if_it_was_refused() {
    for (is_refusal, options) in [true, false].into_iter().flat_map(|is_refusal| TAPS.map(|tap| (is_refusal, tap))) {
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
            if !turn.has_seen("charge") || session_of(turn) != "session-1" {
                turn.handle_normally();
            } else if is_refusal {
                turn.respond(404, "application/json", turn.error(-32001, "Session not found"));
            } else {
                turn.respond(404, "text/plain", "not found");
            }
        });
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        let answer = client.call("charge", "A");
        if is_refusal {
            assert_eq!((guard_outcome(&answer), server.charges()), ("passed".into(), (2, 1)));
            assert_eq!(home.verdicts("state:done"), ["done 1"]);
        } else {
            assert!(error_text(&answer).contains("may or may not have run"));
            assert_eq!((home.verdicts(""), server.charges()), (vec!["in_doubt 0-1".into()], (1, 0)));
        }
        assert_eq!(guard_outcome(&client.call("charge", "B")), "passed");
        assert_eq!(server.got("charge").pop().unwrap().headers["mcp-session-id"], "session-2");
        assert_eq!(client.messages().len(), 4, "the second handshake is the tap's own");
    }
}

#[test]
fn a_bare_400_replaces_the_session_and_its_write_is_not_sent_again() {
    let rules = [String::new(), verify_rule(), format!("[peers.shop.tools.charge]\n{VERIFY}")];
    for (rules, options) in rules.iter().flat_map(|rules| TAPS.map(|tap| (rules, tap))) {
        let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| {
            if turn.has_seen("charge") && session_of(turn) == "session-1" {
                turn.respond(400, "text/plain", "Bad Request: No valid session ID provided");
            } else {
                turn.handle_normally();
            }
        });
        let home = Home::ruled(rules);
        let client = greeted(&home, &server, options);
        client.call("charge", "A");
        assert_eq!(guard_outcome(&client.call("charge", "B")), "passed", "{rules} {options}");
        assert_eq!(server.charges(), (2, 1), "{rules} {options}");
    }
}

#[test]
fn a_redirected_write_is_not_sent_again_and_the_next_goes_to_its_target() {
    for (rules, options) in [String::new(), verify_rule()].iter().flat_map(|rules| TAPS.map(|tap| (rules, tap))) {
        let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| {
            if turn.has_seen("charge") && !turn.request_line.contains("/mcp/") {
                turn.head(307, &["location: /mcp/"]).hang_up();
            } else {
                turn.handle_normally();
            }
        });
        let home = Home::ruled(rules);
        let client = greeted(&home, &server, options);
        client.call("charge", "A");
        assert_eq!(guard_outcome(&client.call("charge", "B")), "passed", "{rules} {options}");
        assert_eq!(server.charges(), (2, 1), "{rules} {options}");
    }
}

#[test]
fn a_redirect_to_another_origin_moves_no_later_write() {
    for options in TAPS {
        let other = Server::standard(Transport::Http);
        let location = format!("location: {}", other.target());
        let server = Server::on(Transport::Http, "charge", move |turn| turn.head(307, &[&location]).hang_up());
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        for order in ["A", "B"] {
            client.call("charge", order);
        }
        assert_eq!((server.charges(), other.arrivals().len()), ((2, 0), 0));
    }
}

#[test]
fn an_http_error_tells_the_client_what_the_server_said_without_a_credential() {
    for options in TAPS {
        let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
            1 => turn.respond(413, "text/html", "<p>Too large"),
            2 => turn.respond(400, "text/plain", format!("no team for {}", turn.headers["authorization"])),
            _ => turn.head(429, &["retry-after: 3600"]).hang_up(),
        });
        let mut home = Home::empty();
        home.export("TOKEN", "made-up-s3cr3t");
        let client = greeted(&home, &server, &format!("{options} --bearer-env TOKEN"));
        let texts = ["A", "B", "C"].map(|order| error_text(&client.call("charge", order)).to_owned());
        assert!(texts[0].contains("did not run") && !texts[0].contains("<p>"), "{texts:?}");
        assert!(texts[1].contains("no team for") && !texts[1].contains("s3cr3t"), "{texts:?}");
        assert!(texts[2].contains("Retry-After: 3600"), "{texts:?}");
        assert_eq!(home.verdicts("")[0], "not_run 0");
    }
}

#[test]
fn no_part_of_a_url_in_a_variable_that_may_be_a_credential_is_shown_or_recorded() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.send(turn.text(&turn.request_line)));
    for secret in ["3f2b8c1e-9a4d-4e7b-b6c2-1d5e8f0a7c39", "Ab12Cd34Ef5", "kqzjwpxmvbtrhgdn", "kqzjwpXMVBTR"] {
        let mut home = Home::empty();
        home.export("URL", &format!("{}/{secret}?k={secret}", server.target()));
        let client = Client::on_stdio(&home, Generation::Legacy, "--to-env URL");
        client.greet();
        assert!(client.call("charge", "A").to_string().contains(secret));
        client.close();

        let listener = home.spawn("tap --to-env URL --listen 0");
        let said = eventually("the port", || {
            String::from_utf8(listener.so_far()[1].clone()).ok().filter(|text| text.contains('\n'))
        });
        listener.signal(nix::sys::signal::Signal::SIGTERM);
        listener.wait();
        assert!(said.contains("listening on") && !said.contains(secret), "{said}");

        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        home.export("URL", &format!("http://{closed}/{secret}/mcp"));
        for options in TAPS {
            let client = Client::on_stdio(&home, Generation::Modern, &format!("{options} --to-env URL"));
            let answer = client.call("charge", "B").to_string();
            assert!(answer.contains("cannot reach") && !answer.contains(secret), "{answer}");
        }
        assert!(!home.recorded().contains(secret));
    }
}

#[test]
fn a_write_that_is_lost_with_its_session_is_verified_in_a_new_one() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| match turn.name() {
        "charge" => turn.commit().hang_up(),
        _ if turn.has_seen("charge") && session_of(turn) == "session-1" => {
            turn.respond(404, "application/json", turn.error(-32001, "Session not found"));
        }
        _ => turn.handle_normally(),
    });
    let home = Home::ruled(&verify_rule());
    let client = greeted(&home, &server, "--guard");
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("verified".into(), (1, 1)));
    assert_eq!(guard_outcome(&client.call("invoice", "B")), "passed");
}

#[test]
fn a_stream_that_ends_early_is_resumed() {
    for options in TAPS {
        let answer = Mutex::new(Value::Null);
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
            "charge" => {
                *answer.lock().unwrap() = turn.commit().text("charged");
                turn.stream().write("id: 1\nretry: 10\ndata:\n\n").hang_up();
            }
            "GET" if turn.headers.contains_key("last-event-id") => {
                _ = turn.stream().emit(answer.lock().unwrap().clone());
            }
            _ => turn.handle_normally(),
        });
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("passed".into(), (1, 1)));
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}

#[test]
fn a_redirect_of_the_handshake_is_followed_within_the_origin() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| {
        if turn.request_line.contains("/mcp/") {
            turn.handle_normally();
        } else {
            turn.head(307, &["location: /mcp/"]).hang_up();
        }
    });
    let home = Home::empty();
    let client = greeted(&home, &server, "--guard");
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("passed".into(), (1, 1)));
}

/// A server of the HTTP+SSE transport. A `charge` of the order `cut` ends its stream.
fn sse_server() -> Server {
    let latest: Arc<Mutex<Option<mpsc::Sender<Value>>>> = Arc::default();
    Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        if turn.name() == "GET" {
            let (sender, messages) = mpsc::channel();
            latest.lock().unwrap().replace(sender);
            turn.stream().write(format!("event: endpoint\ndata: /messages?session={}\n\n", turn.nth));
            for message in messages {
                turn.emit(message);
            }
            return turn.hang_up();
        }
        let stream = latest.lock().unwrap().clone();
        let Some(stream) = stream.filter(|_| turn.request_line.contains("/messages")) else {
            return turn.respond(404, "text/plain", "");
        };
        turn.head(202, &[]).hang_up();
        _ = match turn.name() {
            "initialize" => stream.send(turn.result(json!({"protocolVersion": "2024-11-05", "capabilities": {}}))),
            "tools/list" => stream.send(turn.result(json!({"tools": [{"name": "charge"}]}))),
            "charge" if turn.commit().arguments()["order"] == "cut" => return drop(latest.lock().unwrap().take()),
            "charge" => stream.send(turn.text("charged")),
            _ => Ok(()),
        };
    })
}

#[test]
fn the_old_transport_is_found_and_its_lost_stream_is_replaced() {
    for options in ["", "--guard", "--guard --transport sse"] {
        let server = sse_server();
        let home = Home::empty();
        let client = greeted(&home, &server, options);
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
        assert!(guard_outcome(&client.call("charge", "cut")).ends_with('!'));
        assert_eq!(guard_outcome(&client.call("charge", "B")), "passed");
        assert_eq!(
            (home.verdicts(""), server.charges()),
            (["done 1", "in_doubt 0-1", "done 1"].map(Into::into).into(), (3, 3))
        );
        assert_eq!(server.arrivals()[0].name(), if options.contains("sse") { "GET" } else { "initialize" });
    }
    let (server, home) = (sse_server(), Home::empty());
    let client = Client::bridged(&home, &server, "--transport http");
    assert!(error_text(&client.answer(client.ask("initialize", json!({})))).contains("404"));
    assert_eq!(server.arrivals().len(), 1);
}

#[test]
fn a_doubt_is_verified_through_the_live_tap_or_after_it_has_ended() {
    for (generation, is_live) in
        GENERATIONS.into_iter().flat_map(|generation| [(generation, true), (generation, false)])
    {
        let server = losing_a_reply(generation);
        let mut home = Home::ruled(&verify_rule());
        home.export("SHOP_URL", &format!("{}?project=7", server.target()));
        home.export("SHOP_TOKEN", "made-up-token-1");
        let client = Client::on_stdio(&home, generation, "--name shop --to-env SHOP_URL --bearer-env SHOP_TOKEN");
        client.greet();
        client.call("charge", "A");
        let verify = format!("verify {}", home.await_call("state:in_doubt"));
        if !is_live {
            client.close();
            home.export("SHOP_TOKEN", "made-up-token-2");
            home.run(&verify).exits(2).says("other credentials");
            home.export("SHOP_TOKEN", "");
            home.run(&verify).exits(2).says("SHOP_TOKEN");
            home.export("SHOP_TOKEN", "made-up-token-1");
        }
        home.run(&verify).ends("done 1");
        let lookup = server.awaits("lookup");
        assert_eq!(lookup.request_line, "POST /mcp?project=7 HTTP/1.1");
        assert_eq!(lookup.headers["authorization"], "Bearer made-up-token-1");
    }
}

#[test]
fn a_call_that_did_not_run_is_retried_after_its_tap_has_ended() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        if turn.nth == 1 { turn.respond(413, "text/plain", "") } else { turn.handle_normally() }
    });
    let home = Home::empty();
    let client = greeted(&home, &server, "--guard");
    client.call("charge", "A");
    client.close();
    home.run(&format!("retry {}", home.await_call("state:not_run"))).ends("done 1");
}

#[test]
fn a_held_write_waits_for_approval_and_is_never_sent_once_its_client_has_left() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let client = greeted(&home, &server, "--guard --approve writes");
    let id = client.begin("charge", "A");
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    assert_eq!(guard_outcome(&client.answer(id)), "passed");
    client.begin("charge", "B");
    home.await_call("state:held");
    client.tap.signal(nix::sys::signal::Signal::SIGTERM);
    client.close();
    assert_eq!((home.verdicts(""), server.charges()), (vec!["done 1".into(), "not_run 0".into()], (1, 1)));
}

#[test]
fn an_injected_status_never_makes_the_tap_send_again() {
    for fault in ["status-after=401", "status-after=404", "disconnect"] {
        let server = Server::standard(Transport::Http);
        let home = Home::empty();
        let client = greeted(&home, &server, &format!("--guard --fault charge:{fault}"));
        assert!(error_text(&client.call("charge", "A")).contains("may or may not have run"));
        assert_eq!((server.charges(), server.got("initialize").len()), ((1, 1), 1));
        assert_eq!((guard_outcome(&client.call("charge", "A")), server.charges()), ("handed_over".into(), (1, 1)));
    }
}

#[test]
fn a_script_that_closes_its_input_gets_every_answer() {
    for options in TAPS {
        let server = Server::standard(Transport::Http);
        let home = Home::empty();
        let lines = [
            json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}),
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
            json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "charge"}}),
        ];
        std::fs::write(home.cwd().join("script"), lines.map(|line| format!("{line}\n")).concat()).unwrap();
        let script = std::fs::File::open(home.cwd().join("script")).unwrap();
        let line = format!("tap {options} --to {}", server.target());
        let run = home.spawn_reading(BINARY, &line, script.into()).wait().exits(0);
        assert_eq!(run.rows().iter().map(guard_outcome).collect::<Vec<_>>(), ["passed", "passed"]);
        assert_eq!(server.awaits("charge").headers["mcp-session-id"], "session-1");
        assert_eq!(home.calls("")[0]["flags"], json!([]));
    }
}

#[test]
fn headers_come_from_variables_and_the_config_and_no_credential_is_recorded() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        turn.send(turn.text(&format!("{} {:?}", turn.request_line, turn.headers)));
    });
    let mut home = Home::ruled("url = '${URL}'\nheaders = { x-api-key = '${KEY}' }");
    home.export("URL", &format!("{}/path-s3cr3t-1?k=query-s3cr3t-2", server.target()));
    home.export("KEY", "key-s3cr3t");
    home.export("A", "bearer-s3cr3t");
    home.export("B", "header-s3cr3t");
    home.export("INDOUBT_LOG", home.path().join("log").to_str().unwrap());
    let options = "--name shop --guard --to-env URL --bearer-env A --header-env X-Shop=B --header-env X-None=C?";
    let client = Client::on_stdio(&home, Generation::Legacy, options);
    client.greet();
    assert_eq!(client.call("charge", "A").to_string().matches("s3cr3t").count(), 5);
    client.close();
    assert!(!server.awaits("charge").headers.contains_key("x-none"));
    for file in home.files() {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).into_owned();
        assert!(!text.contains("s3cr3t"), "{}: {text}", file.display());
    }
}

#[test]
fn a_configured_peers_headers_go_only_to_its_own_url() {
    let server = Server::standard(Transport::Http);
    let home = Home::ruled(&format!("url = '{}/other'\nheaders = {{ x-api-key = 'mine' }}", server.target()));
    greeted(&home, &server, "");
    assert!(!server.awaits("initialize").headers.contains_key("x-api-key"));
}

#[test]
fn a_missing_variable_is_named_and_a_value_is_never_quoted() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let tap = |options: &str| home.plain(&format!("tap {options} --to {}", server.target())).exits(2);
    tap("--header-env X-Shop=SHOP").says("the variable SHOP for its header `X-Shop`");
    home.plain("tap --to-env SHOP_URL").exits(2).says("SHOP_URL");
    for options in
        ["--header-env 'Authorization=Bearer s3cr3t'", "--header-env 'X-Key: s3cr3t'", "--bearer-env a-s3cr3t"]
    {
        assert!(!tap(options).stderr.contains("s3cr3t"));
    }
    assert!(server.arrivals().is_empty());
}
