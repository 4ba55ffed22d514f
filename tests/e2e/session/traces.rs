//! The spans of Claude Code, Logfire and the Python SDK, and the downloads of Jaeger and Langfuse.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Home, verdict};

const START_SECS: u64 = 1_790_000_000;

fn home_with(trace: &Value) -> Home {
    let home = Home::empty();
    fs::write(home.cwd().join("trace"), format!("{trace:#}")).unwrap();
    home
}

/// Checks each call's peer, name and verdict, and returns the calls.
#[track_caller]
fn expect(trace: &Value, expected: &[&str]) -> Vec<Value> {
    let run = home_with(trace).run("calls trace").exits(0);
    let brief = |call: &Value| {
        format!("{} {}: {}", call["peer"].as_str().unwrap(), call["name"].as_str().unwrap(), verdict(call))
    };
    assert_eq!(run.rows().iter().map(brief).collect::<Vec<String>>(), expected);
    assert_eq!(run.stderr, "");
    run.rows()
}

/// A span that starts `id` seconds into the trace, and fails if `error` is not empty.
fn span(id: u64, parent: u64, name: &str, attributes: Value, error: &str) -> Value {
    let attribute = |(key, value)| json!({"key": key, "value": {"stringValue": value}});
    let start = (START_SECS + id) * 1_000_000_000;
    json!({
        "traceId": "ab", "spanId": id.to_string(), "parentSpanId": parent.to_string(), "name": name,
        "startTimeUnixNano": start.to_string(), "endTimeUnixNano": (start + 500_000_000).to_string(),
        "attributes": attributes.as_object().unwrap().iter().map(attribute).collect::<Vec<Value>>(),
        "status": if error.is_empty() { json!({}) } else { json!({"code": 2, "message": error}) },
    })
}

fn otlp(services: &[(&str, &[Value])]) -> Value {
    let resource = |(service, spans): &(&str, &[Value])| {
        let attributes = json!([{"key": "service.name", "value": {"stringValue": service}}]);
        json!({"resource": {"attributes": attributes}, "scopeSpans": [{"spans": spans}]})
    };
    json!({"resourceSpans": services.iter().map(resource).collect::<Vec<Value>>()})
}

#[test]
fn a_claude_code_tool_takes_its_outcome_from_its_child_spans() {
    let [tool, permission, execution] =
        ["claude_code.tool", "claude_code.tool.blocked_on_user", "claude_code.tool.execution"];
    let charge = json!({"tool_name": "mcp__my_shop__charge", "gen_ai.tool.name": "charge", "anthropic.mcp.server.name": "my.shop"});
    let spans = [
        span(2, 1, execution, json!({}), r#"MCP server "my.shop" tool "charge" timed out after 3s"#),
        span(1, 0, tool, charge.clone(), ""),
        span(3, 0, tool, charge, ""),
        span(4, 3, permission, json!({"decision": "reject", "source": "hook"}), ""),
        span(5, 0, tool, json!({"tool_name": "Bash", "full_command": "gh pr create"}), ""),
        span(6, 5, execution, json!({"success": "true"}), ""),
        span(7, 0, tool, json!({"tool_name": "mcp__bank__pay"}), ""),
        span(8, 7, execution, json!({"success": "false", "error": "no such account"}), ""),
        // The agent was killed, so this tool's own span was never exported.
        span(10, 9, permission, json!({"decision": "accept", "tool_name": "mcp__bank__close"}), ""),
    ];
    let calls = expect(
        &otlp(&[("renamed", &spans)]),
        &[
            "my.shop charge: in_doubt 0-1",
            "my.shop charge: not_run 0",
            "claude-code Bash: done 1",
            "bank pay: failed 0-1",
            "bank close: in_doubt 0-1",
        ],
    );
    assert_eq!(
        (&calls[2]["protocol"], &calls[2]["arguments"]),
        (&json!("builtin"), &json!({"command": "gh pr create"}))
    );
}

#[test]
fn logfires_client_and_server_spans_are_one_attempt() {
    let request = json!({"method": "tools/call", "params": {"name": "pay", "arguments": {"order": "A"}}}).to_string();
    let asked = json!({"request": request});
    let answered = json!({"request": request, "response": r#"{"content":[{"type":"text","text":"paid"}]}"#});
    let client = [
        span(1, 0, "MCP request: tools/call pay", asked, "McpError: Timed out"),
        span(3, 0, "MCP request: tools/call pay", answered.clone(), ""),
        span(5, 3, "MCP request: tools/call pay", json!({"logfire.span_type": "pending_span"}), ""),
        span(6, 0, "MCP request: tools/call cancelled", json!({}), ""),
    ];
    let server = [(2, 1), (4, 3)]
        .map(|(id, parent)| span(id, parent, "MCP server handle request: tools/call", answered.clone(), ""));
    let trace = otlp(&[("bot", &client), ("shop", &server)]);
    let calls = expect(&trace, &["shop pay: done 2", "bot cancelled: in_doubt 0-1"]);
    assert_eq!(calls[0]["result"]["content"][0]["text"], "paid");
}

#[test]
fn the_python_sdks_spans_name_their_tool_in_their_title() {
    let attributes = json!({"mcp.method.name": "tools/call", "error.type": "-32001"});
    let spans = [span(1, 0, "MCP send tools/call pay", attributes, "Request timed out")];
    expect(&otlp(&[("bot", &spans)]), &["bot pay: in_doubt 0-1"]);
}

#[test]
fn a_jaeger_trace_keeps_its_services_parents_and_errors() {
    let span = |id: u64, parent: u64, process: &str, tags: Value| {
        let tags = tags.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": value}));
        let method = json!({"key": "mcp.method.name", "value": "tools/call"});
        json!({
            "traceID": "ab", "spanID": id.to_string(), "operationName": "tools/call pay", "processID": process,
            "references": [{"refType": "CHILD_OF", "spanID": parent.to_string()}],
            "startTime": (START_SECS + id) * 1_000_000, "duration": 5000, "tags": tags.chain([method]).collect::<Vec<Value>>(),
        })
    };
    let spans = [
        span(1, 0, "p1", json!({"span.kind": "client", "error": true, "otel.status_description": "Request timed out"})),
        span(2, 0, "p1", json!({"span.kind": "client"})),
        span(3, 2, "p2", json!({"span.kind": "server"})),
    ];
    let processes = json!({"p1": {"serviceName": "bot"}, "p2": {"serviceName": "shop"}});
    let trace = json!({"traceID": "ab", "spans": spans, "processes": processes});
    for file in [json!({"data": [trace]}), json!([trace]), trace] {
        let calls = expect(&file, &["shop pay: in_doubt 0-1", "shop pay: done 1"]);
        assert_eq!(calls[1]["attempts"][0]["duration_ms"].as_f64(), Some(5.0));
    }
}

#[test]
fn a_langfuse_observation_counts_once_with_its_input() {
    let bare = |id: u32, kind: &str, level: &str| {
        json!({
            "id": id.to_string(), "traceId": "t", "type": kind, "name": "pay", "level": level,
            "statusMessage": (level == "ERROR").then_some("Request timed out"),
            "startTime": format!("2026-09-01T09:00:0{id}Z"), "endTime": format!("2026-09-01T09:00:0{id}.5Z"),
        })
    };
    let listed = [bare(1, "TOOL", "ERROR"), bare(2, "GENERATION", "DEFAULT"), bare(3, "TOOL", "DEFAULT")];
    let whole = listed.clone().map(|mut observation| {
        observation["input"] = json!(r#"{"args": [], "kwargs": {"order": "A"}}"#);
        observation["metadata"] = json!(r#"{"resourceAttributes": {"service.name": "bot"}}"#);
        observation
    });
    let download = json!({"trace": {"id": "t", "observations": listed}, "observations": whole});
    for file in [download, json!({"data": whole}), json!(whole)] {
        assert_eq!(expect(&file, &["bot pay: done 1-2"])[0]["arguments"], json!({"order": "A"}));
    }
}

#[test]
fn a_file_that_only_resembles_a_download_is_refused() {
    for file in [
        json!({"data": [{"id": 1, "spans": [{"start": 0, "end": 4}]}]}),
        json!({"trace": {"id": "t"}, "observations": [{"id": "o", "type": "TOOL", "value": 3}]}),
    ] {
        home_with(&file).run("calls trace").exits(2).says("Jaeger and Langfuse");
    }
}
