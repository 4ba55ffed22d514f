//! Faults 10 to 19: gateways, sessions and event streams.

use std::time::Duration;

use serde_json::json;

use crate::support::{Generation, Home, Run, Server, Transport, Turn, verdict};

/// Charges once on a server that commits and then follows `script`, and checks that it got one POST.
#[track_caller]
fn charge(options: &str, script: impl Fn(&Turn) + Send + Sync + 'static) -> (Home, Run) {
    let server = Server::on(Transport::Http, "charge", move |turn| script(turn.commit()));
    let home = Home::with(&server, "timeout = '1h'");
    let run = home.run(&format!("call shop charge order=A {options}"));
    assert_eq!(server.charges(), (1, 1));
    (home, run)
}

#[test]
fn fault_10_an_http_error_ends_the_attempt_at_once() {
    charge("", |turn| turn.respond(500, "text/plain", "")).1.ends("in_doubt 0-1").says("HTTP 500");
    charge("", |turn| _ = turn.head(500, &[]).write("never ends")).1.ends("in_doubt 0-1").says("HTTP 500");
}

#[test]
fn fault_11_a_gateways_page_is_unknown_with_or_without_a_commit() {
    for (status, commits) in [(502, true), (504, false)] {
        let server = Server::on(Transport::Http, "charge", move |turn| {
            if commits {
                turn.commit();
            }
            turn.head(status, &["content-type: text/html", "x-edge: fra1"]);
            turn.write(format!("<h1>Gateway</h1>{}", "x".repeat(4 << 20))).hang_up();
        });
        let home = Home::with(&server, "");
        let run = home.run("call shop charge order=A").ends("in_doubt 0-1").says(&format!("HTTP {status}"));
        assert!(!run.stdout.contains("parse"));
        let recorded = home.recorded();
        assert!(recorded.contains("<h1>Gateway</h1>"));
        assert!(recorded.contains("fra1"));
        assert!(recorded.len() < 1 << 20);
        assert_eq!(server.charges(), (1, usize::from(commits)));
    }
}

#[test]
fn fault_11_a_gateways_json_rpc_error_is_no_refusal() {
    charge("", |turn| turn.respond(502, "application/json", turn.error(-32600, "upstream"))).1.ends("in_doubt 0-1");
}

#[test]
fn fault_12_a_result_of_the_wrong_content_type_counts_and_is_noted() {
    charge("", |turn| turn.respond(200, "text/plain", turn.text("ok"))).1.ends("done 1").says("strict clients");
}

#[test]
fn fault_13_an_expired_session_is_opened_again_once() {
    for (status, id) in [(404, json!(null)), (404, json!("")), (400, json!(null))] {
        let server = Server::on(Transport::Http, "charge", move |turn| match turn.headers["mcp-session-id"].as_str() {
            "session-1" => {
                let error = json!({"code": -32001, "message": "Session not found"});
                turn.respond(status, "application/json", json!({"jsonrpc": "2.0", "id": id, "error": error}));
            }
            _ => turn.handle_normally(),
        });
        let call = Home::with(&server, "").run("call shop charge order=A").ends("done 1").call();
        assert_eq!(call["attempts"][0]["end"], "refused");
        assert_eq!((server.got("initialize").len(), server.charges()), (2, (2, 1)));
    }
}

#[test]
fn fault_13_a_bare_400_names_the_session_as_the_likely_cause() {
    charge("", |turn| turn.respond(400, "text/plain", "Bad")).1.ends("in_doubt 0-1").says("session has expired");
}

#[test]
fn fault_14_an_answer_under_another_id_ends_its_own_attempt_and_proves_nothing() {
    for answer in [json!({"error": {"code": -32600, "message": "no"}}), json!({"result": {"content": []}})] {
        let (_, run) = charge("", move |turn| {
            let mut answer = answer.clone();
            (answer["jsonrpc"], answer["id"]) = (json!("2.0"), json!(777));
            turn.send(answer);
        });
        run.ends("in_doubt 0-1").says("the answer's id is 777");
    }
}

#[test]
fn fault_15_an_empty_opening_event_raises_no_warning() {
    let (_, run) = charge("", |turn| _ = turn.stream().write(format!("id: 0\ndata:\n\ndata: {}\n\n", turn.text("ok"))));
    let run = run.ends("done 1");
    assert_eq!((&run.call()["notes"], run.stderr.as_str()), (&json!([]), ""));
}

#[test]
fn fault_16_data_lines_are_joined_whatever_their_endings_and_wherever_reads_split() {
    for ending in ["\n", "\r\n", "\r"] {
        let (_, run) = charge("", move |turn| {
            let event = format!("data: {}\n\n", turn.text("ok").to_string().replacen(',', ",\ndata: ", 1));
            turn.stream();
            for piece in event.replace('\n', ending).split_inclusive(['\r', '\n']) {
                turn.write(piece);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        assert_eq!(run.ends("done 1").call()["result"]["content"][0]["text"], "ok");
    }
}

#[test]
fn fault_17_an_unterminated_event_is_kept_as_evidence_and_is_no_answer() {
    let (home, run) = charge("--timeout 1s", |turn| {
        turn.stream().write(format!("data: {}\n", turn.text("nearly"))).after("notifications/cancelled").hang_up();
    });
    let call = home.show(&run.ends("in_doubt 0-1").id());
    assert!(call["notes"].to_string().contains("unterminated event"), "{call}");
    assert!(home.recorded().contains("nearly"));
}

#[test]
fn fault_18_a_stream_that_dies_and_cannot_be_resumed_is_unknown_and_never_posted_again() {
    let (_, run) = charge("", |turn| {
        turn.head(200, &["content-type: text/event-stream", "transfer-encoding: chunked"]);
        turn.write("d\r\nid: 1\ndata:\n\n\r\n").hang_up();
    });
    assert_eq!(run.ends("in_doubt 0-1").call()["attempts"][0]["end"], "lost");
}

#[test]
fn fault_19_empty_streams_make_no_loop() {
    charge("", |turn| turn.stream().write("id: 1\nretry: 0\ndata:\n\n").hang_up()).1.ends("in_doubt 0-1");

    let server = Server::on(Transport::Http, "lookup", |turn| turn.stream().hang_up());
    Home::with(&server, "contract = 'read'").run("call shop lookup").ends("in_doubt 0-3");
    assert_eq!(server.got("lookup").len(), 3);
}

#[test]
fn a_modern_call_is_cancelled_by_closing_its_response() {
    let server = Server::scripted(Transport::Http, Generation::Modern, |turn| match turn.name() {
        "charge" => _ = turn.stream(),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    let call = home.show(&home.run("call shop charge --timeout 1s").id());
    assert_eq!((verdict(&call).as_str(), &call["attempts"][0]["cancel_requested"]), ("in_doubt 0-1", &json!(true)));
    assert!(server.got("notifications/cancelled").is_empty());
}

#[test]
fn a_retry_after_beyond_the_budget_ends_the_call() {
    for pause in ["3600", "1e18", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let header = format!("retry-after: {pause}");
        let server = Server::on(Transport::Http, "lookup", move |turn| turn.head(429, &[&header]).hang_up());
        Home::with(&server, "contract = 'read'").run("call shop lookup").ends("failed 0-1").says("over_budget");
    }
}
