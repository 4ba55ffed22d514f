//! Other tools' traces, wherever a FILE is taken.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{BINARY, Home, verdict};

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/fixtures/import/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn home_with(text: &str) -> Home {
    let home = Home::empty();
    fs::write(home.cwd().join("trace"), text).unwrap();
    home
}

/// Checks each call's peer, name, verdict and flags, and returns the calls.
#[track_caller]
fn expect(name: &str, expected: &[&str]) -> Vec<Value> {
    let run = home_with(&fixture(name)).run("calls trace").exits(0);
    assert_eq!(run.stderr, "");
    assert!(!run.stdout.contains("hunter2"), "{}", run.stdout);
    let brief = |call: &Value| {
        let flags = call["flags"].as_array().unwrap().iter().map(|flag| format!(" {}", flag.as_str().unwrap()));
        let peer = call["peer"].as_str().unwrap();
        let name = call["name"].as_str().unwrap();
        format!("{peer} {name}: {}{}", verdict(call), flags.collect::<String>())
    };
    assert_eq!(run.rows().iter().map(brief).collect::<Vec<String>>(), expected);
    run.rows()
}

#[test]
fn a_claude_code_transcript_shows_its_doubts() {
    let calls = expect(
        "claude.jsonl",
        &[
            "claude-code Read: done 1",
            "bank pay: done 1-2 maybe_duplicate overlap",
            "claude-code Bash: done 1",
            "claude-code Bash: failed 0-1",
            "bank refund: in_doubt 0-1",
            "claude-code Write: not_run 0",
            "bank close: failed 0-1",
            "bank audit: done 1",
            "plugin_post_mail send: in_doubt 0-2 maybe_duplicate overlap",
        ],
    );
    assert_eq!([&calls[0]["protocol"], &calls[0]["contract"], &calls[1]["protocol"]], ["builtin", "read", "mcp"]);
    assert_eq!(calls[1]["arguments"]["cents"].to_string(), "9007199254740993");
    assert_eq!(calls[1]["attempts"][0]["end"], "timed_out");
    assert_eq!(calls[7]["result"]["content"][0]["text"], "clean");
}

#[test]
fn a_codex_rollout_is_merged_by_call_id() {
    let calls = expect(
        "codex.jsonl",
        &[
            "my-bank pay: in_doubt 0-1",
            "my-bank pay: done 1-2 maybe_duplicate overlap",
            "my-bank balance: failed 0-1",
            "codex shell: done 1",
            "codex shell: failed 0-1",
            "codex apply_patch: not_run 0",
            "codex deploy: in_doubt 0-1",
            "codex deploy: in_doubt 0-1",
        ],
    );
    assert_eq!(calls[2]["contract"], "read");
    assert!(calls[2]["attempts"][0]["duration_ms"].is_null());
    assert!(calls[6]["arguments"].is_null());
}

#[test]
fn an_mcpsnoop_recording_is_matched_within_each_connection() {
    expect(
        "mcpsnoop.jsonl",
        &[
            "shop charge: done 2 duplicate late_reply overlap",
            "shop refund: not_run 0",
            "shop login: in_doubt 0-1",
            "shop login: in_doubt 0-1",
            "shop upload: done 1",
        ],
    );
}

#[test]
fn the_spans_of_one_call_are_one_call() {
    expect(
        "otlp.jsonl",
        &[
            "bank pay: done 2 duplicate late_reply overlap",
            "post.example ship: in_doubt 0-1",
            "post.example ship: done 1",
            "post.example gone: failed 0-1",
            "agent note: failed 0-1",
        ],
    );
}

#[test]
fn a_body_that_was_not_captured_is_no_lost_reply() {
    expect(
        "archive.har",
        &[
            "shop.example charge: done 1-2 maybe_duplicate overlap",
            "shop.example refund: done 1",
            "shop.example tip: in_doubt 0-1",
            "shop.example tip: in_doubt 0-1 repeat",
            "shop.example void: not_run 0",
            "old.example ship: done 1",
            "courier.example send: done 1",
            "snooped pay: done 1-2 maybe_duplicate late_reply overlap",
        ],
    );
}

#[test]
fn a_trace_without_times_shows_none() {
    let home = home_with(&fixture("claude.jsonl").replace("timestamp", "was"));
    let calls = home.run("calls trace").exits(0).rows();
    assert_eq!(verdict(&calls[1]), "done 1-2");
    assert!(calls[1]["attempts"][0]["started"].is_null());
    home.plain("calls trace").says("unknown");
}

#[test]
fn a_pipe_gives_the_same_calls_as_the_file() {
    let home = home_with(&fixture("codex.jsonl"));
    let mut piped = home.spawn_reading(BINARY, "--json calls -", Stdio::piped());
    piped.feed(fixture("codex.jsonl"));
    piped.close_input();
    assert_eq!(piped.wait().exits(0).rows(), home.run("calls trace").rows());
}

#[test]
fn damage_is_named_by_its_line_and_an_unknown_file_by_its_name() {
    let home = home_with(&format!("\n{{\"type\":\"user\" oops}}\n{}", fixture("claude.jsonl")));
    assert_eq!(home.run("calls trace").exits(0).says("trace: line 2 is damaged").rows().len(), 9);
    home.plain("check trace --fail-on damage").exits(1);
    for text in ["shopping list\n", r#"{"mcpServers": {}}"#, "[1, 2]"] {
        home_with(text).plain("calls trace").exits(2).says("trace: this is not");
    }
}

#[test]
fn unknown_arguments_stay_unknown_through_an_export() {
    let archive = home_with(&fixture("codex.jsonl")).plain("export trace --format har").exits(0).stdout;
    let calls = home_with(&archive).run("calls trace --filter name:deploy").exits(0).rows();
    assert!(calls.len() == 2, "{calls:?}");
    assert!(calls.iter().all(|call| call["arguments"].is_null()), "{calls:?}");
}

#[test]
fn a_call_made_again_with_no_result_between_is_a_retry() {
    let line = |second: u8, id: &str| {
        let call = json!({"type": "tool_use", "id": id, "name": "mcp__shop__pay", "input": {"n": 1}});
        json!({"type": "assistant", "timestamp": format!("2026-01-01T00:00:{second}Z"), "message": {"content": [call]}})
    };
    let home = home_with(&format!("{}\n{}\n", line(10, "a"), line(41, "b")));
    assert_eq!(verdict(&home.run("calls trace").exits(0).call()), "in_doubt 0-2");
}

fn exported_statuses(trace: &str) -> Vec<Value> {
    let archive = home_with(trace).plain("export trace --format har").exits(0).stdout;
    let archive: Value = serde_json::from_str(&archive).unwrap();
    archive["log"]["entries"].as_array().unwrap().iter().map(|entry| entry["response"]["status"].clone()).collect()
}

#[test]
fn a_har_export_has_the_status_that_each_attempt_got() {
    let entry = |(second, status): (u8, u16)| {
        let request = json!({"jsonrpc": "2.0", "id": second, "method": "tools/call", "params": {"name": "pay"}});
        json!({
            "startedDateTime": format!("2026-01-01T00:00:0{second}Z"), "time": 5,
            "request": {"method": "POST", "url": "http://shop.test/mcp", "postData": {"text": request.to_string()}},
            "response": {"status": status, "content": {}},
        })
    };
    let statuses = [502, 0, 503, 401, 200];
    let entries: Vec<Value> = (1..).zip(statuses).map(entry).collect();
    assert_eq!(exported_statuses(&json!({"log": {"entries": entries}}).to_string()), statuses);
}

#[test]
fn a_number_that_an_error_only_quotes_is_not_exported_as_a_status() {
    for status in [401, 502] {
        let call = json!({"type": "tool_use", "id": "a", "name": "mcp__shop__pay", "input": {}});
        let text = format!("Error POSTing to endpoint (HTTP {status})");
        let result = json!({"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": text});
        let asked = json!({"type": "assistant", "message": {"content": [call]}});
        let answered = json!({"type": "user", "message": {"content": [result]}});
        assert_eq!(exported_statuses(&format!("{asked}\n{answered}\n")), [0]);
    }
}

#[test]
fn a_duplicate_survives_an_export_as_har() {
    let home = home_with(&fixture("mcpsnoop.jsonl"));
    home.plain("export trace --format har --output trace.har").exits(0);
    assert_eq!(verdict(&home.run("calls trace.har --filter flag:duplicate").exits(0).call()), "done 2");
}
