//! A write that follows a missed outcome is flagged and linked, and `check` reports it, as it does repeats and loops.

use serde_json::{Value, json};

use crate::support::{A2aPeer, Client, Dialect, Home, Server, Transport, eventually, message};

const FIRST: &str = "Please ship this today";
const REWORDED: &str = "Ship it today, please";

/// A server that carries out its first charge, and never answers that.
fn forgetful_server() -> Server {
    Server::on(
        Transport::Stdio,
        "charge",
        |turn| if turn.nth == 1 { _ = turn.commit() } else { turn.handle_normally() },
    )
}

fn charge(client: &Client, note: &str) -> u64 {
    client.ask("tools/call", json!({"name": "charge", "arguments": {"order": "A", "note": note}}))
}

/// Gives up on a charge, and returns its call's id.
fn miss(home: &Home, client: &Client, server: &Server) -> String {
    let request = charge(client, FIRST);
    server.awaits("charge");
    client.notify("notifications/cancelled", json!({"requestId": request, "reason": "AbortError: user-cancel"}));
    home.await_call("state:in_doubt")
}

fn check(home: &Home, options: &str) -> String {
    let files = Vec::from_iter(home.recordings().iter().map(|path| path.display().to_string()));
    format!("check {} {options}", files.join(" "))
}

fn link_of(call: &Value) -> [&Value; 3] {
    ["kind", "likeness", "call"].map(|field| &call["links"][0][field])
}

#[test]
fn a_reworded_retry_is_flagged_and_shown_beside_the_first_even_across_sessions() {
    for is_restarted in [false, true] {
        let (server, home) = (forgetful_server(), Home::empty());
        let mut client = Client::new(&home, &server, "");
        let first = miss(&home, &client, &server);
        if is_restarted {
            client.kill();
            client = Client::new(&home, &server, "");
        }
        client.answer(charge(&client, REWORDED));
        let second = home.await_call("flag:maybe_duplicate state:done");

        assert_eq!(link_of(&home.show(&first)), [&json!("followed_by"), &json!("similar"), &json!(second)]);
        assert_eq!(link_of(&home.show(&second)), [&json!("follows"), &json!("similar"), &json!(first)]);
        for (call, other) in [(&first, &second), (&second, &first)] {
            let story = home.plain(&format!("show {call}")).exits(0).says(&format!("Call {other}"));
            story.says(&format!("≠ note  │ \"{FIRST}\" │ \"{REWORDED}\"")).says("  order │ \"A\"");
        }
        let recording = home.recordings().pop().unwrap();
        let report = home.plain(&format!("export {} --format markdown", recording.display())).exits(0);
        report
            .says("1 write may have run more than once")
            .says(&format!("| ≠ | `note` | `\"{FIRST}\"` | `\"{REWORDED}\"` |"));
        assert_eq!(home.run("stats").rows()[0]["maybe_duplicates"], 1);

        home.run(&format!("resolve {first} --ran")).exits(0);
        home.plain(&check(&home, "")).exits(1).says("✗ maybe_duplicate: shop charge").says(&format!("Call {first}"));
    }
}

#[test]
fn a_retry_of_a_write_that_did_not_run_is_no_finding() {
    let (server, home) = (forgetful_server(), Home::empty());
    let client = Client::new(&home, &server, "");
    let first = miss(&home, &client, &server);
    client.answer(charge(&client, REWORDED));
    home.run(&format!("resolve {first} --not-run"));
    assert!(home.calls("flag:maybe_duplicate").is_empty());
    home.plain(&check(&home, "")).exits(0);
}

#[test]
fn a_resend_that_the_contract_allows_is_no_finding() {
    let (server, home) = (forgetful_server(), Home::ruled("contract = 'idempotent'"));
    let client = Client::new(&home, &server, "");
    miss(&home, &client, &server);
    client.answer(charge(&client, FIRST));
    home.await_call("flag:maybe_duplicate state:done");
    assert!(home.run(&check(&home, "")).exits(0).stdout.is_empty());
}

#[test]
fn what_a_guard_has_stopped_is_in_the_earlier_calls_story() {
    let (server, home) = (forgetful_server(), Home::empty());
    let client = Client::new(&home, &server, "--guard");
    let first = miss(&home, &client, &server);
    for note in [FIRST, REWORDED] {
        assert_eq!(client.answer(charge(&client, note))["result"]["isError"], true);
    }
    assert_eq!(link_of(&home.show(&first)), [&json!("challenged"), &json!("similar"), &Value::Null]);
    let story = home.plain(&format!("show {first}")).says("blocked · the guard").says("the guard did not send it");
    story.says(&format!("≠ note  │ \"{FIRST}\" │ \"{REWORDED}\""));
    home.plain("stats").says("A guard challenged or blocked 2 requests.");
    home.plain("sessions").says("2 stopped");
    assert_eq!(server.ran(), 1);

    client.answer(charge(&client, REWORDED));
    home.await_call("flag:maybe_duplicate state:done");
}

#[test]
fn a_message_that_a_guard_challenged_is_shown_beside_the_missed_one() {
    let (courier, home) = (A2aPeer::standard(Dialect::Rpc), Home::empty());
    let tap = Client::before(&home, &courier, "--guard");
    let waiting = tap.a2a("SendMessage", message("m1", "linger"));
    eventually("the task", || courier.task("t1"));
    drop(waiting);
    let first = home.await_call("flag:orphan");
    courier.finish("t1");
    home.await_call("state:done");
    assert!(tap.a2a("SendMessage", message("m2", "linger once more")).json()["error"].is_object());
    home.plain(&format!("show {first}")).says("≠ parts[0].text │ \"linger\"").says("│ \"linger once more\"");
}

#[test]
fn a_new_key_after_a_miss_is_a_second_write_that_may_be_a_duplicate() {
    for options in ["", "--guard"] {
        let server = Server::on(Transport::Stdio, "invoice", |turn| {
            if turn.nth > 1 {
                turn.handle_normally();
            }
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let invoice = |key: &str| {
            client.ask("tools/call", json!({"name": "invoice", "arguments": {"order": "A", "idempotency_key": key}}))
        };
        let first = invoice("k-1");
        server.awaits("invoice");
        client.notify("notifications/cancelled", json!({"requestId": first, "reason": "AbortError: user-cancel"}));
        home.await_call("state:in_doubt");
        if !options.is_empty() {
            assert_eq!(client.answer(invoice("k-2"))["result"]["isError"], true);
        }
        client.answer(invoice("k-2"));
        let second = home.await_call("state:done");
        assert_eq!(home.await_call("flag:maybe_duplicate"), second, "{options}");
        assert_eq!(home.verdicts(""), ["in_doubt 0-1", "done 1"], "{options}");
    }
}

#[test]
fn a_reworded_retry_in_an_imported_transcript_is_flagged() {
    let home = Home::empty();
    let exchange = |id: &str, note: &str, answer: &str, is_error: bool| {
        let tool_use =
            json!({"type": "tool_use", "id": id, "name": "mcp__shop__charge", "input": {"order": "A", "note": note}});
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": answer, "is_error": is_error});
        [("assistant", tool_use), ("user", result)].map(|(role, block)| {
            let message = json!({"role": role, "content": [block]});
            format!("{}\n", json!({"type": role, "sessionId": "s", "uuid": format!("{id}-{role}"), "message": message}))
        })
    };
    let lines =
        [exchange("t1", FIRST, "MCP error -32001: Request timed out", true), exchange("t2", REWORDED, "ok", false)];
    std::fs::write(home.cwd().join("trace"), lines.concat().concat()).unwrap();
    let findings = Vec::from_iter(home.run("check trace").exits(1).rows().iter().map(|row| row["findings"][0].clone()));
    assert_eq!(findings, ["in_doubt", "maybe_duplicate"]);
}

#[test]
fn withheld_arguments_are_neither_compared_nor_shown() {
    let (server, home) = (forgetful_server(), Home::ruled("record = 'hash'"));
    let client = Client::new(&home, &server, "--guard");
    let first = miss(&home, &client, &server);
    for _ in 0..2 {
        client.answer(charge(&client, REWORDED));
    }
    home.plain(&format!("show {first}")).says("The arguments were not kept");
    assert!(home.calls("flag:maybe_duplicate").is_empty());
    assert!(!home.recorded().contains("today"));
}

#[test]
fn repeats_and_loops_are_warnings_unless_they_are_named() {
    let (server, home) = (Server::standard(Transport::Stdio), Home::empty());
    let client = Client::new(&home, &server, "");
    for tool in ["charge"; 3].into_iter().chain(["lookup"; 12]) {
        client.call(tool, "A");
    }
    eventually("the last answer", || (home.calls("flag:loop").len() == 3).then_some(()));

    let text = home.plain(&check(&home, "")).exits(0).says("passed: 15 calls in 1 file, with 2 warnings");
    text.says("! repeat: shop charge order=A").says("! loop: shop lookup order=A").says("and 2 more");
    let rows = home.run(&check(&home, "")).exits(0).rows();
    let brief = Vec::from_iter(rows.iter().map(|row| json!([row["findings"], row["warnings"], row["count"]])));
    assert_eq!(brief, [json!([[], ["repeat"], 2]), json!([[], ["loop"], 3])]);
    let junit = home.plain(&check(&home, "--junit -")).exits(0).says("warning, loop: ").says(r#"failures="0""#);
    assert!(!junit.stdout.contains("no duplicate"));
    let report = home.plain(&format!("export {} --format markdown", home.recordings()[0].display()));
    assert!(!report.says("2 writes repeated a recent one. 3 calls went on in a loop.").stdout.contains("No duplicate"));

    home.plain(&check(&home, "--fail-on repeat")).exits(1).says("failed: 2 of 15 calls in 1 file, with 1 warning");
    home.plain(&check(&home, "--fail-on loop")).exits(1).says("failed: 3 of 15 calls");
}

#[test]
fn tools_shows_an_identity_and_doctor_checks_it() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "[peers.shop.tools.charge]\nidentity = ['ordre']\nrepeats = 'confirm'");
    home.plain("tools shop").exits(0).says("unsafe, identity ordre, repeats confirm");
    let charge = home.run("tools shop").rows().remove(0);
    assert_eq!((&charge["identity"], &charge["repeats"]), (&json!(["ordre"]), &json!("confirm")));
    home.plain("doctor").says("`charge` has no argument `ordre`, which its `identity` names; did you mean `order`?");
}
