//! Faults 1 to 9: whether a write ran, and timeouts, cancels and hangs.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;

use crate::support::{Client, Generation, Home, Server, Transport, Turn, VERIFY, guard_outcome, verdict};

const CANCELLED: &str = "notifications/cancelled";

#[test]
fn fault_01_a_timeout_is_unknown_and_verification_settles_it() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| turn.commit().after(CANCELLED).hang_up());
        let home = Home::with(&server, "");
        let run = home.run("call shop charge order=A --timeout 1s").ends("in_doubt 0-1").says("timed_out");
        assert_eq!(server.awaits(CANCELLED).json["params"]["requestId"], server.awaits("charge").json["id"]);

        home.configure(&format!(
            "[peers.shop]\n{}\n{}",
            server.address(),
            VERIFY.replace("found", "unique = true, found")
        ));
        home.run(&format!("verify {}", run.id())).ends("done 1");
        assert_eq!(server.charges(), (1, 1));
    }
}

#[test]
fn fault_02_a_broken_connection_is_unknown_and_the_write_is_not_sent_again() {
    for (transport, generation) in Transport::BOTH
        .into_iter()
        .flat_map(|transport| [(transport, Generation::Legacy), (transport, Generation::Modern)])
    {
        let lose = |turn: &Turn| if turn.name() == "charge" { turn.commit().hang_up() } else { turn.handle_normally() };
        let server = Server::scripted(transport, generation, lose);
        Home::with(&server, "attempts = 9").run("call shop charge order=A").ends("in_doubt 0-1");
        assert_eq!(server.charges(), (1, 1));
    }
}

#[test]
fn fault_02_a_refused_connection_is_not_sent_and_is_tried_again() {
    // Nothing listens on the port of a connection's near end, and nobody else can take it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let held = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let line = format!("call http://{}/mcp charge order=A --attempts 2", held.local_addr().unwrap());
    let call = Home::empty().run(&line).ends("not_run 0").call();
    assert_eq!([&call["attempts"][0]["end"], &call["attempts"][1]["end"]], ["not_sent"; 2]);
}

#[test]
fn fault_02_all_attempts_share_one_key_and_one_budget() {
    for transport in Transport::BOTH {
        let server =
            Server::on(transport, "charge", |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() });
        let run = Home::with(&server, "contract = 'idempotent'").run("call shop charge order=A").ends("done 1-2");
        let metas: Vec<_> =
            server.got("charge").iter().map(|arrival| arrival.json["params"]["_meta"].clone()).collect();
        assert_eq!([&metas[0]["dev.indoubt/key"], &metas[1]["dev.indoubt/key"]], [&run.call()["key"]; 2]);
        assert!(metas[1]["budgetMs"].as_u64() <= metas[0]["budgetMs"].as_u64());
        assert!(metas[1]["budgetMs"].as_u64().unwrap() < 300_000);
    }
}

#[test]
fn fault_03_a_bare_404_is_unknown_and_session_recovery_does_not_resend() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.commit().respond(404, "text/plain", "no such session"),
        _ => turn.handle_normally(),
    });
    Home::with(&server, "").run("call shop charge order=A").ends("in_doubt 0-1");
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn fault_03_a_tools_own_error_about_some_session_is_no_refusal() {
    for (status, code) in [(404, 4040), (400, -32603)] {
        let server = Server::on(Transport::Http, "charge", move |turn| {
            turn.commit().respond(status, "application/json", turn.error(code, "Checkout session not found"));
        });
        Home::with(&server, "").run("call shop charge order=A").ends("in_doubt 0-1");
        assert_eq!(server.charges(), (1, 1));
    }
}

#[test]
fn fault_04_an_equal_write_is_sent_and_flagged_as_a_repeat() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    for arguments in [r#"{"order":"A","amount":1}"#, r#"{"amount":1,"order":"A"}"#, r#"{"order":"B","amount":1}"#] {
        home.run(&format!("call shop charge '{arguments}'")).ends("done 1");
    }
    let flags: Vec<_> = home.calls("").iter().map(|call| call["flags"].to_string()).collect();
    assert_eq!(flags, ["[]", r#"["repeat"]"#, "[]"]);
    assert_eq!(server.ran(), 3);
}

#[test]
fn fault_05_an_error_reply_does_not_prove_that_there_was_no_effect() {
    let server = Server::on(Transport::Stdio, "charge", |turn| match turn.commit().arguments()["amount"].as_i64() {
        Some(code) => turn.send(turn.error(code, "no")),
        None => turn.send(turn.result(json!({"content": [], "isError": true}))),
    });
    let home = Home::with(&server, "");
    for code in [-32603, -32800, -32021, -32000, 0, 7] {
        home.run(&format!("call shop charge amount={code}")).ends("in_doubt 0-1");
    }
    home.run("call shop charge amount=-32602").ends("failed 0-1");
    home.run("call shop charge").ends("failed 0-1");
    assert_eq!(server.charges(), (8, 8));
}

#[test]
fn fault_05_only_a_check_ahead_of_dispatch_proves_not_run() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.arguments()["amount"].as_i64().unwrap() {
        code @ ..0 => turn.send(turn.error(code, "no")),
        status => turn.respond(status as u16, "text/plain", "no"),
    });
    let home = Home::with(&server, "");
    let refusals = [401, 405, 406, 413, 415];
    let doubts = [-32700, -32600, -32601, -32020, -32022, 202, 400, 403, 408, 503];
    for amount in refusals {
        home.run(&format!("call shop charge amount={amount}")).ends("not_run 0");
    }
    for amount in doubts {
        home.run(&format!("call shop charge amount={amount}")).ends("in_doubt 0-1");
    }
    assert_eq!(server.got("charge").len(), refusals.len() + doubts.len());
}

#[test]
fn fault_05_a_handlers_error_proves_nothing_under_any_status() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = Server::of(Transport::Http, generation, "charge", |turn| {
            let code = turn.commit().arguments()["amount"].as_i64().unwrap();
            let status = if code == -32601 { 404 } else { 400 };
            turn.respond(status, "application/json", turn.error(code, "the checkout session has expired"));
        });
        let home = Home::with(&server, "");
        let codes = [-32700, -32600, -32601, -32602, -32020, -32022];
        for code in codes.into_iter().flat_map(|code| [code; 2]) {
            let verdict = if code == -32602 { "failed 0-1" } else { "in_doubt 0-1" };
            home.run(&format!("call shop charge amount={code} --key k{code}")).ends(verdict);
        }
        assert_eq!(server.ran(), codes.len());
    }
}

#[test]
fn fault_05_a_version_that_is_refused_for_a_list_too_did_not_run() {
    let server = Server::scripted(Transport::Http, Generation::Modern, |turn| {
        turn.respond(400, "application/json", turn.error(-32022, "Unsupported protocol version"));
    });
    let home = Home::empty();
    Client::new(&home, &server, "").call("charge", "A");
    assert_eq!(home.verdicts(""), ["not_run 0"]);
}

/// A shop that loses its reply to each charge, and whose lookup answers with `page` of whether there has been one.
fn paged_shop(page: impl Fn(bool) -> serde_json::Value + Send + Sync + 'static) -> Server {
    Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
        "tools/list" => {
            let lookup = json!({"name": "lookup", "inputSchema": {"properties": {"limit": {"default": 3}}}});
            turn.send(turn.result(json!({"tools": [lookup, {"name": "charge", "inputSchema": {}}]})));
        }
        "charge" => turn.commit().hang_up(),
        "lookup" => turn.send(turn.result(page(turn.has_seen("charge")))),
        _ => turn.handle_normally(),
    })
}

const BY_PATH: &str = r#"found = "$.charges[?@.order == 'A']""#;

fn paged_home(server: &Server, matcher: &str, more: &str) -> Home {
    Home::with(server, &format!("settle = '1ms'\nverify = {{ tool = 'lookup', {matcher} }}\n{more}"))
}

#[test]
fn one_page_of_a_longer_list_proves_no_absence() {
    let text = |text: &str| json!({"content": [{"type": "text", "text": text}]});
    let cases = [
        (json!({"structuredContent": {"charges": [], "has_more": true}}), BY_PATH, "says that there is more"),
        (json!({"structuredContent": {"charges": []}, "_meta": {"nextCursor": "c"}}), BY_PATH, "another page"),
        (json!({"structuredContent": {"charges": [1, 2, 3]}}), BY_PATH, "a full page"),
        (text(r#"{"charges": [], "total": 7}"#), BY_PATH, "a total above"),
        (text("B, C and 4 more"), "contains = 'A'", "says that there is more"),
    ];
    for (page, matcher, why) in cases {
        let server = paged_shop(move |_| page.clone());
        for rule in ["", "record = 'hash'"] {
            let home = paged_home(&server, matcher, rule);
            let id = home.run("call shop charge order=A").ends("in_doubt 0-1").id();
            home.run(&format!("show {id}")).says(why);
        }
        assert_eq!(server.ran(), 2);
    }
}

#[test]
fn a_match_beyond_a_partial_baseline_counts_only_if_it_is_new() {
    for (later, verdict) in [(["A", "C"], "done 1"), (["B", "A"], "in_doubt 0-1")] {
        let server = paged_shop(move |has_charged| {
            let charges = if has_charged { later } else { ["C", "B"] }.map(|order| json!({"order": order}));
            json!({"structuredContent": {"charges": charges, "has_more": true}})
        });
        paged_home(&server, BY_PATH, "").run("call shop charge order=A").ends(verdict);
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn fault_05_a_request_that_could_not_be_read_did_not_run() {
    for code in [-32700, -32600] {
        let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": "no"}});
        let server = Server::on(Transport::Http, "charge", move |turn| turn.respond(400, "application/json", &error));
        Home::with(&server, "").run("call shop charge").ends("not_run 0");
    }
}

#[test]
fn fault_05_a_tool_that_is_not_listed_may_run_all_the_same() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "unlisted", |turn| {
            if turn.nth == 1 {
                return turn.send(turn.error(-32601, "Unknown tool"));
            }
            turn.begin().asks("q", "roots/list", json!({}));
            turn.emit(turn.error(-32601, "Method not found"));
        });
        let home = Home::with(&server, "");
        home.run("call shop unlisted").ends("failed 0-1");
        for _ in 0..2 {
            home.run("call shop unlisted --key k").ends("in_doubt 0-1");
        }
        assert_eq!(server.got("unlisted").len(), 2);
    }
}

#[test]
fn fault_05_a_reply_that_a_bridge_lost_is_a_doubt_and_a_guard_blocks_its_retry() {
    for text in ["MCP error -32000: Connection closed", "SSE stream ended without a response"] {
        let result = json!({"isError": true, "content": [{"type": "text", "text": text}]});
        let server =
            Server::on(Transport::Stdio, "charge", move |turn| turn.commit().send(turn.result(result.clone())));
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        client.call("charge", "A");
        assert_eq!((guard_outcome(&client.call("charge", "A")).as_str(), server.charges()), ("unknown!", (1, 1)));
        assert_eq!(home.verdicts(""), ["in_doubt 0-1"]);
    }
}

/// Calls `charge` until it times out, and is then kept alive by a lookup until the late reply is in.
fn answer_late(reply: fn(&Turn)) -> (Server, serde_json::Value) {
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, move |turn| match turn.name() {
        "charge" => reply(turn.commit().after(CANCELLED)),
        "lookup" if turn.nth > 1 => turn.send(turn.text("no JSON, so no evidence")),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, &format!("settle = '500ms'\n{VERIFY}"));
    let call = home.show(&home.run("call shop charge order=A --timeout 1s").id());
    assert_eq!((server.got("initialize").len(), server.charges()), (1, (1, 1)));
    assert!(call["flags"].to_string().contains("late_reply"), "{call}");
    (server, call)
}

#[test]
fn fault_06_a_late_result_settles_the_doubt() {
    assert_eq!(verdict(&answer_late(Turn::succeed).1), "done 1");
}

#[test]
fn fault_06_a_late_cancelled_error_settles_nothing_and_the_connection_lives() {
    let (server, call) = answer_late(|turn| turn.send(turn.error(0, "Request cancelled")));
    assert_eq!(verdict(&call), "in_doubt 0-1");
    assert!(server.got("lookup").len() > 2);
}

#[test]
fn fault_07_progress_holds_off_the_timeout_and_a_result_after_the_budget_is_kept() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        let params = json!({"progressToken": turn.json["params"]["_meta"]["progressToken"], "progress": 1});
        for _ in (0..1_000).take_while(|_| !turn.has_seen(CANCELLED)) {
            turn.send(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}));
            std::thread::sleep(Duration::from_millis(20));
        }
        turn.commit().succeed();
    });
    let home = Home::with(&server, "");
    let call = home.show(&home.run("call shop charge order=A --timeout 2s --budget 3s").id());
    assert_eq!((verdict(&call).as_str(), &call["flags"]), ("done 1", &json!(["over_budget", "late_reply"])));
}

#[test]
fn fault_08_a_stuck_call_has_a_finite_budget_and_can_be_cancelled() {
    let server = Server::on(Transport::Stdio, "charge", |_| {});
    let home = Home::with(&server, "");
    let stuck = home.spawn("call shop charge order=A");
    server.awaits("charge");
    let id = home.await_call("state:running");
    assert_eq!(home.show(&id)["budget"]["total_ms"], 300_000);
    home.run("call shop lookup order=A").ends("done 1");
    home.run(&format!("cancel {id}")).exits(0);
    stuck.wait().ends("in_doubt 0-1").says(r#""cancel_requested":true"#);
    server.awaits(CANCELLED);
}

#[test]
fn fault_09_the_last_good_list_stands_when_a_refresh_fails() {
    // A modern list with no `ttlMs` is stale at once, so each order asks for it again.
    let server = Server::scripted(Transport::Http, Generation::Modern, |turn| match turn.name() {
        "tools/list" if turn.nth > 1 => turn.send(turn.error(-32601, "busy")),
        "lookup" => turn.respond(401, "text/plain", "no"),
        "invoice" => turn.pause().handle_normally(),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, &format!("[peers.shop.tools.invoice]\n{VERIFY}"));
    let host = home.spawn("call shop invoice order=A");
    server.awaits("invoice");
    // The baseline was refused, and its retry goes to the live runtime through the control socket.
    let baseline = home.await_call("name:lookup state:not_run");
    let retried = home.run(&format!("retry {baseline}")).ends("not_run 0").call();
    assert_eq!((server.got("server/discover").len(), server.got("tools/list").len()), (1, 2));
    assert_eq!((&retried["contract"], &retried["contract_source"]), (&json!("read"), &json!("claimed")));
    server.release();
    host.wait().ends("done 1");
}

#[test]
fn fault_09_cancelled_work_that_the_server_ignores_is_an_orphan() {
    let server = Server::on(Transport::Stdio, "charge", |_| {});
    let home = Home::with(&server, &format!("settle = '1h'\n{VERIFY}"));
    let host = home.spawn("call shop charge order=A --timeout 1s");
    server.awaits(CANCELLED);
    // The runtime is alive, and still verifying, when another process tells it to stop.
    home.run(&format!("cancel {}", home.await_call("name:charge"))).exits(0);
    host.wait().ends("in_doubt 0-1");

    let run = Home::with(&server, "").run("call shop charge order=B --timeout 1s").ends("in_doubt 0-1");
    assert_eq!(run.call()["flags"], json!(["orphan"]));
}
