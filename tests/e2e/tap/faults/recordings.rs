//! What the other commands make of a recording with faults in it.

use serde_json::json;

use super::{await_fault, summaries};
use crate::support::{Client, Generation, Home, Server, Transport, eventually};

/// A client that retries blindly when its first request and then its first answer are lost.
fn record(transport: Transport, guard: &str) -> (Home, String) {
    let server = Server::on(transport, "charge", |turn| turn.send(turn.commit().text(&format!("charge {}", turn.nth))));
    let home = Home::empty();
    let client = Client::new(&home, &server, &format!("{guard} --fault charge:drop-request --fault charge:drop-reply"));
    for detail in ["stopped", "kept"] {
        let id = client.begin("charge", "A");
        await_fault(&home, detail);
        client.give_up(id);
    }
    client.call("charge", "A");
    // This client reads an answer before its body has ended, and a tap records a body at its end.
    eventually("the last answer", || {
        summaries(&home, "").iter().all(|summary| !summary.contains("awaited")).then_some(())
    });
    drop(client);
    let path = home.recordings()[0].display().to_string();
    (home, path)
}

#[test]
fn check_fails_a_blind_retry_and_passes_a_guarded_one() {
    for transport in Transport::BOTH {
        let (home, path) = record(transport, "");
        home.plain(&format!("check {path}")).exits(1).says("duplicate").says("an injected fault (drop-reply)");
        let (home, path) = record(transport, "--guard");
        home.plain(&format!("check {path}")).exits(0);
    }
}

#[test]
fn show_and_every_export_tell_of_the_faults() {
    let (home, path) = record(Transport::Stdio, "");
    let call = home.calls("").remove(0);
    let faults = json!([
        {"kind": "drop-request", "attempt": 0, "detail": "stopped the request at the tap"},
        {"kind": "drop-reply", "attempt": 1, "detail": "kept the answer from the agent"},
    ]);
    assert_eq!(call["faults"], faults);
    home.plain(&format!("show {}", call["id"])).says("drop-reply · kept the answer from the agent");
    for format in ["jsonl", "markdown", "har", "otlp"] {
        home.plain(&format!("export {path} --format {format}")).exits(0).says("drop-reply");
    }
    std::fs::write(home.cwd().join("trace.json"), home.plain(&format!("export {path} --format otlp")).stdout).unwrap();
    let copy = home.run("calls trace.json").call();
    for field in ["faults", "runs", "flags", "why"] {
        assert_eq!(copy[field], call[field]);
    }
}

#[test]
fn a_mock_peer_gives_the_answers_that_the_server_gave() {
    let (home, path) = record(Transport::Stdio, "");
    let client = Client::served(&home, Transport::Stdio, Generation::Legacy, &path);
    client.greet();
    let answers = [(); 2].map(|()| client.call("charge", "A")["result"]["content"][0]["text"].take());
    assert_eq!(answers, ["charge 1", "charge 2"]);
}

#[test]
fn a_recording_cut_at_any_line_never_claims_more_runs_than_there_were() {
    for (guard, runs) in [("", 2), ("--guard", 1)] {
        let (home, _) = record(Transport::Http, guard);
        let whole = home.recorded();
        let mut cut = String::new();
        for line in whole.split_inclusive('\n') {
            cut += line;
            std::fs::write(home.cwd().join("cut.jsonl"), &cut).unwrap();
            let calls = home.run("calls cut.jsonl").exits(0).rows();
            let sum = |bound: &str| calls.iter().map(|call| call["runs"][bound].as_u64().unwrap()).sum::<u64>();
            let sent =
                cut.lines().filter(|line| line.contains(r#""send":"#) && line.contains("tools/call")).count() as u64;
            assert!(sum("min") <= runs.min(sent), "{line}");
            assert!(sum("max") == sent, "{line}");
        }
    }
}

#[test]
fn a_stopped_request_keeps_its_credentials_out_of_the_recording() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--fault charge:status=503");
    client.headers.borrow_mut().push("authorization: Bearer Hunter2-Hunter2".into());
    assert_eq!(client.exchange(client.begin("charge", "A")).status(), 503);
    assert!(home.recorded().contains(r#""ask":"#));
    assert!(!home.recorded().contains("Hunter2"));
}
