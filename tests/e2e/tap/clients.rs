//! What a tap makes of each client's habits: its cancellations, its hang-ups and its variables.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    BINARY, Client, Generation, Home, RETRY_GAP, Server, Transport, VERIFY, eventually, guard_outcome,
};

const ABORTED: &str = "AbortError: The operation was aborted.";
const CANCELLED: &str = "notifications/cancelled";

fn named(home: &Home, server: &Server, options: &str, name: &str) -> Client {
    let client = Client::start(home, server, options, "");
    client.name.replace(Some(name.into()));
    client.greet();
    client
}

fn cancel(client: &Client, id: u64, reason: &str) {
    client.notify(CANCELLED, json!({"requestId": id, "reason": reason}));
}

/// Charges the order A, reads the answer, and then cancels the request.
fn charge_and_cancel(client: &Client, reason: &str) -> String {
    let id = client.begin("charge", "A");
    let outcome = guard_outcome(&client.answer(id));
    cancel(client, id, reason);
    outcome
}

#[test]
fn a_cancellation_after_every_answer_means_nothing() {
    for transport in Transport::BOTH {
        for generation in [Generation::Legacy, Generation::Modern] {
            for (options, rules) in [("", ""), ("--guard", ""), ("", "record = 'hash'"), ("--guard", "record = 'hash'")]
            {
                let server = Server::scripted(transport, generation, |turn| turn.handle_normally());
                let home = Home::ruled(rules);
                let client = named(&home, &server, options, "opencode");
                let outcomes = [(); 3].map(|()| charge_and_cancel(&client, ABORTED));
                let case = format!("{transport:?} {generation:?} {options} {rules}");
                assert_eq!(outcomes, ["passed"; 3], "{case}");
                assert_eq!(home.verdicts("name:charge"), ["done 1"; 3], "{case}");
            }
        }
    }
}

#[test]
fn only_a_timeout_that_crosses_the_answer_gets_it_handed_over() {
    for (name, reason, outcome) in [
        ("opencode", "McpError: MCP error -32001: Request timed out", "handed_over"),
        ("claude-code", "AbortError: user-cancel", "already_ran!"),
        ("mcp", ABORTED, "already_ran!"),
    ] {
        let server = Server::standard(Transport::Stdio);
        let home = Home::empty();
        let client = named(&home, &server, "--guard", name);
        charge_and_cancel(&client, reason);
        assert_eq!((guard_outcome(&client.call("charge", "A")).as_str(), server.ran()), (outcome, 1), "{name}");
    }
}

#[test]
fn a_plain_tap_tells_a_timeout_from_a_routine_cancellation_without_its_text() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("record = 'hash'");
    let client = named(&home, &server, "", "opencode");
    charge_and_cancel(&client, "Made-Up request timed out");
    client.call("charge", "A");
    assert_eq!(home.verdicts("name:charge"), ["done 2"]);
    assert!(!home.recorded().contains("Made-Up"));
}

#[test]
fn a_routine_cancellation_withdraws_no_challenge() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("repeats = 'confirm'");
    let client = named(&home, &server, "--guard", "opencode");
    let is_error = [(); 3].map(|()| charge_and_cancel(&client, ABORTED).ends_with('!'));
    assert_eq!((is_error, server.ran()), ([false, true, false], 2));
}

#[test]
fn the_abort_that_follows_a_timeout_is_held_back_with_it() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().pause().succeed());
    let home = Home::empty();
    let client = named(&home, &server, "--guard", "opencode");
    let id = client.begin("charge", "A");
    server.awaits("charge");
    client.give_up(id);
    home.await_call("flag:orphan");
    cancel(&client, id, ABORTED);
    let retry = client.begin("charge", "A");
    client.call("lookup", "A");
    server.release();
    assert_eq!((guard_outcome(&client.answer(retry)), server.got(CANCELLED).len()), ("handed_over".into(), 0));
}

#[test]
fn an_open_call_is_possibly_missed_only_by_a_client_that_can_give_up_silently() {
    for (name, runs) in [("claude-code", 2), ("gemini-cli-mcp-client", 1)] {
        let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().pause().succeed());
        let home = Home::empty();
        let client = named(&home, &server, "--guard", name);
        client.begin("charge", "A");
        server.awaits("charge");
        sleep(RETRY_GAP);
        let second = client.begin("charge", "A");
        client.call("lookup", "A");
        server.release();
        client.answer(second);
        assert_eq!(server.ran(), runs, "{name}");
    }
}

#[test]
fn a_retry_waits_no_longer_than_the_timeout_that_its_client_passed_on() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().pause().succeed());
    let mut home = Home::empty();
    home.export("MCP_TOOL_TIMEOUT", "500");
    let client = named(&home, &server, "--guard", "claude-code");
    let first = client.begin("charge", "A");
    server.awaits("charge");
    client.give_up(first);
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.ran()), ("unknown!".into(), 1));
    assert!(home.calls("name:charge")[0]["budget"].is_null());
    server.release();
}

#[test]
fn each_http_session_has_its_own_client() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| match turn.name() {
        "initialize" => {
            let result = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}});
            let headers = ["content-type: application/json", &format!("mcp-session-id: session-{}", turn.nth)];
            turn.head(200, &headers).write(turn.result(result).to_string()).hang_up();
        }
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = named(&home, &server, "--guard", "opencode");
    let first_session = client.headers.borrow().clone();
    client.name.replace(Some("codex-mcp-client".into()));
    client.greet();
    client.call("charge", "B");
    client.headers.replace(first_session);
    client.call("charge", "A");
    for call in home.calls("name:charge") {
        let name = if call["arguments"]["order"] == "A" { "opencode" } else { "codex-mcp-client" };
        let story = home.plain(&format!("show {}", call["id"])).stdout;
        assert!(story.lines().any(|line| line.split_whitespace().eq(["client", name])), "{story}");
    }
}

/// Starts a tap as a script does: with one request on its input, and nothing after it.
fn pipe_charge(home: &Home, server: &Server, options: &str) -> std::process::Child {
    let params = json!({"name": "charge", "arguments": {"order": "A"},
        "_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}});
    let mut input = tempfile::NamedTempFile::new().unwrap();
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})).unwrap();
    let mut command = Command::new(BINARY);
    command.args(shlex::split(&format!("tap --name shop {options} -- {}", server.target())).unwrap());
    command.env_clear().envs(home.env()).current_dir(home.cwd());
    command.stdin(input.reopen().unwrap()).stdout(Stdio::piped()).spawn().unwrap()
}

fn outcome_of(script: std::process::Child) -> String {
    guard_outcome(&serde_json::from_slice::<Value>(&script.wait_with_output().unwrap().stdout).unwrap())
}

fn paused_shop() -> Server {
    Server::of(Transport::Stdio, Generation::Modern, "charge", |turn| turn.commit().pause().succeed())
}

#[test]
fn a_script_that_reads_its_answer_has_seen_it_however_slow_it_was() {
    let server = Server::of(Transport::Stdio, Generation::Modern, "charge", |turn| {
        sleep(Duration::from_millis(200));
        turn.handle_normally();
    });
    let home = Home::ruled("client_timeout = '100ms'");
    assert_eq!([(); 2].map(|()| outcome_of(pipe_charge(&home, &server, "--guard"))), ["passed"; 2]);
    assert_eq!(home.verdicts("name:charge"), ["done 1"; 2]);
}

#[test]
fn a_plain_tap_does_not_take_a_script_for_a_client_that_left() {
    let server = paused_shop();
    let home = Home::empty();
    let script = pipe_charge(&home, &server, "");
    server.awaits("charge");
    eventually("the hang-up", || home.recorded().contains("hangup").then_some(()));
    server.release();
    script.wait_with_output().unwrap();
    assert!(!home.plain(&format!("show {}", home.await_call("name:charge"))).stdout.contains("disconnected"));
}

#[test]
fn two_scripts_in_parallel_are_not_handed_each_others_results() {
    let server = paused_shop();
    let home = Home::empty();
    let first = pipe_charge(&home, &server, "--guard");
    server.awaits("charge");
    sleep(RETRY_GAP);
    let second = pipe_charge(&home, &server, "--guard");
    eventually("both hang-ups", || (home.recorded().matches("hangup").count() == 2).then_some(()));
    server.release();
    assert_eq!(([first, second].map(outcome_of), server.ran()), (["passed", "already_ran!"].map(String::from), 1));
}

#[test]
fn a_script_that_stops_reading_has_missed_its_answer() {
    let server = paused_shop();
    let home = Home::empty();
    let mut first = pipe_charge(&home, &server, "--guard");
    server.awaits("charge");
    first.stdout.take();
    server.release();
    first.wait().unwrap();
    assert_eq!((outcome_of(pipe_charge(&home, &server, "--guard")), server.ran()), ("handed_over".into(), 1));
}

#[test]
fn what_a_server_merely_inherits_from_its_agent_stops_no_verification_and_makes_no_other_caller() {
    let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit().pause());
    let mut home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    home.export("HOME", &home.cwd().display().to_string());
    let arguments = shlex::split(&format!("tap --name shop --guard -- {}", server.target())).unwrap();
    let entry = json!({"command": BINARY, "args": arguments, "env": {"COLOUR": "red"}});
    std::fs::write(home.cwd().join(".mcp.json"), json!({"mcpServers": {"shop": entry}}).to_string()).unwrap();
    let start = |home: &Home, run: u32| {
        let inherited = format!("CLAUDECODE=1 ANTHROPIC_API_KEY=key-{run} NEW_IN_RELEASE_{run}=1 ACCOUNT=staging");
        let client = Client::start(home, &server, "--guard", &format!("export COLOUR=red {inherited};"));
        client.greet();
        client
    };
    let first = start(&home, 1);
    first.begin("charge", "A");
    server.awaits("charge");
    first.kill();
    let call = home.await_call("state:in_doubt");

    home.export("ANTHROPIC_API_KEY", "another-key");
    home.run(&format!("verify {call}")).exits(2).says("differ: ACCOUNT, COLOUR.");
    home.export("ACCOUNT", "staging");
    home.export("COLOUR", "red");
    home.run(&format!("verify {call}")).ends("done 1");
    assert_eq!((guard_outcome(&start(&home, 2).call("charge", "A")), server.ran()), ("verified".into(), 1));
}
