//! `export`: each format, masking, and reading a trace back.

use std::fs;

use serde_json::{Value, json};

use crate::support::{A2aPeer, Client, Dialect, Home, Server, Transport, VERIFY};

const FORMATS: [&str; 4] = ["otlp", "har", "markdown", "jsonl"];
const TOKEN: &str = "ghp_0123456789abcdefghij";

#[track_caller]
fn export(home: &Home, options: &str) -> String {
    home.plain(&format!("export '{}' {options}", home.recordings()[0].display())).exits(0).stdout
}

pub fn spans(trace: &Value) -> Vec<Value> {
    trace["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().cloned().unwrap_or_default()
}

pub fn attribute(span: &Value, key: &str) -> String {
    let found = span["attributes"].as_array().unwrap().iter().find(|attribute| attribute["key"] == key);
    let value = found.and_then(|attribute| attribute["value"].as_object()?.values().next()?.as_str());
    value.unwrap_or_default().to_owned()
}

#[test]
fn a_playbooks_span_lasts_until_its_last_step_has_ended() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/recordings/order.jsonl");
    let trace = Home::empty().plain(&format!("export '{file}' --format otlp")).exits(0).stdout;
    let spans = spans(&serde_json::from_str(&trace).unwrap());
    let end = |span: &Value| span["endTimeUnixNano"].as_str().unwrap().parse::<u64>().unwrap();
    let (run, steps) = spans.split_first().unwrap();
    assert_eq!(run["name"], "indoubt/run");
    assert!(end(run) >= steps.iter().map(end).max().unwrap());
}

#[test]
fn a_verified_write_is_a_span_with_its_lookups_under_it() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().hang_up());
    let home = Home::with(&server, VERIFY);
    home.run("call shop charge order=A --key k1").ends("done 1");
    let spans = spans(&serde_json::from_str(&export(&home, "--format otlp")).unwrap());
    let (charge, lookups) = spans.split_first().unwrap();
    assert_eq!((&charge["name"], &charge["kind"], lookups.len()), (&json!("tools/call charge"), &json!(3), 2));
    let told = ["mcp.method.name", "gen_ai.tool.name", "indoubt.key", "indoubt.state", "indoubt.runs.max"];
    assert_eq!(told.map(|key| attribute(charge, key)), ["tools/call", "charge", "k1", "done", "1"]);
    assert!(
        lookups
            .iter()
            .all(|lookup| (&lookup["traceId"], &lookup["parentSpanId"]) == (&charge["traceId"], &charge["spanId"]))
    );
}

#[test]
fn a_span_joins_the_trace_that_its_call_carried() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("");
    let courier = A2aPeer::standard(Dialect::Rpc);
    let client = Client::new(&home, &server, "");
    let trace = "ab".repeat(8) + &"12".repeat(8);
    let parent = "cd".repeat(8);
    let meta = json!({"traceparent": format!("00-{trace}-{parent}-01")});
    client.answer(client.ask("tools/call", json!({"name": "charge", "_meta": meta})));
    let span = spans(&serde_json::from_str(&export(&home, "--format otlp")).unwrap()).remove(0);
    assert_eq!((&span["traceId"], &span["parentSpanId"]), (&json!(trace), &json!(parent)));

    let home = courier.home("");
    home.run("send courier done").ends("done 1");
    let span = spans(&serde_json::from_str(&export(&home, "--format otlp")).unwrap()).remove(0);
    let ids = ["traceId", "spanId"].map(|id| span[id].as_str().unwrap().to_owned());
    assert_eq!(span["name"], "invoke_agent courier");
    assert!(home.recorded().contains(&format!("00-{}-01", ids.join("-"))));
}

#[test]
fn an_archive_has_an_entry_for_each_attempt() {
    let server =
        Server::on(
            Transport::Stdio,
            "charge",
            |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() },
        );
    let home = Home::with(&server, "contract = 'idempotent'");
    home.run("call shop charge order=A").ends("done 1-2");
    let har: Value = serde_json::from_str(&export(&home, "--format har")).unwrap();
    let [lost, answered] = &har["log"]["entries"].as_array().unwrap()[..] else { panic!("{har}") };
    assert_eq!((&lost["response"]["status"], &answered["response"]["status"]), (&json!(0), &json!(200)));
    let body = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
    let request = body(&answered["request"]["postData"]["text"]);
    let response = body(&answered["response"]["content"]["text"]);
    assert_eq!((&request["id"], &request["params"]["arguments"]), (&response["id"], &json!({"order": "A"})));
}

#[test]
fn no_format_lets_a_secret_out_unless_it_is_told_to() {
    let said = format!("no: hunter22 is wrong for {TOKEN}, ACC-4711 {}", json!({"api_key": "inner-one"}));
    let server = Server::on(Transport::Http, "charge", move |turn| turn.send(turn.error(-32603, &said)));
    let home = Home::with(&server, "[mask]\nnames = ['e*mail']");
    let line = "call shop charge password=hunter22 email=ann@shop.example pin=tiny-pin --key sk-key-0123456789";
    home.run(line).ends("in_doubt 0-1");
    // Format 1 recorded these as they were.
    let mut recording = home.recorded();
    for (name, secret) in [("password", "hunter22"), ("token", TOKEN), ("api_key", "inner-one")] {
        let masks = regex::Regex::new(&format!(r"\[secret:{name}:[0-9a-f]+\]")).unwrap();
        recording = masks.replace_all(&recording, secret).into_owned();
    }
    std::fs::write(&home.recordings()[0], recording).unwrap();
    for format in FORMATS {
        let masked = export(&home, &format!(r"--format {format} --mask pin --mask-pattern 'ACC-\d+'"));
        let plain = export(&home, &format!("--format {format} --no-mask"));
        for secret in ["hunter22", TOKEN, "inner-one", "ann@shop", "tiny-pin", "ACC-4711"] {
            assert!(!masked.contains(secret), "{secret} in {masked}");
            assert!(plain.contains(secret), "{secret} in {masked}");
        }
        assert!(masked.contains("sk-key-0123456789"), "{masked}");
    }
    let check = format!("check {}", home.recordings()[0].display());
    for run in [home.plain(&check), home.run(&check), home.plain(&format!("{check} --junit -"))] {
        let found = run.exits(1).stdout;
        assert!(["hunter22", TOKEN, "inner-one", "ann@shop"].iter().all(|secret| !found.contains(secret)), "{found}");
    }
}

#[test]
fn a_peers_text_stays_text_in_a_report() {
    let said = "<img src=x> [a](b) @all |\x1b[2J\n```\n# Owned";
    let server = Server::on(Transport::Http, "charge", move |turn| turn.send(turn.error(-32603, said)));
    let home = Home::with(&server, "");
    let id = home.run("call shop charge order='`|<b>'").ends("in_doubt 0-1").id();
    let report = export(&home, "--format markdown");
    assert!(report.contains("1 write may or may not have run"));
    assert!(report.contains(&format!("indoubt resolve {id}")));
    assert!(!report.contains('\x1b'), "{report}");
    assert!(!report.contains("\n# Owned"), "{report}");
    assert!(report.contains("`(<img`"), "{report}");
    assert_eq!(report.lines().find(|line| line.contains(&format!("| `{id}` |"))).unwrap().matches('|').count(), 10);
}

#[test]
fn a_session_is_named_by_its_id_filtered_and_never_overwritten() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("");
    let client = Client::new(&home, &server, "");
    for tool in ["charge", "lookup"] {
        client.call(tool, "A");
    }
    let id = home.run("sessions").column("id").remove(0);
    let file = home.recordings().remove(0);
    assert_eq!(home.run(&format!("export {id} --format jsonl --filter name:charge")).rows(), home.calls("name:charge"));
    assert_eq!(home.run(&format!("export {id:.8} --format otlp -o trace.json")).exits(0).call()["calls"], 2);
    assert_eq!(spans(&serde_json::from_slice(&fs::read(home.cwd().join("trace.json")).unwrap()).unwrap()).len(), 2);
    home.run(&format!("export {id} --format har -o '{}'", file.display())).exits(2).says("is a recording");
    home.run(&format!("export {id} --format har -o no/such.har")).exits(2).says("no/such.har");
    home.plain(&format!("export {id} --format har --mask-pattern '('")).exits(2).says("unclosed group");
    home.plain("export 1999 --format har").exits(2).says("indoubt sessions");
}

#[test]
fn a_trace_reads_back_with_every_verdict() {
    let home = Home::empty();
    let root = env!("CARGO_MANIFEST_DIR");
    let files =
        ["recordings/demo", "recordings/order", "recordings/tapped", "src/tui/tests/shop", "src/tui/tests/courier"]
            .map(String::from);
    for file in
        files.into_iter().chain(["a2a", "http", "stdio"].map(|fixture| format!("tests/fixtures/format-1-{fixture}")))
    {
        let file = format!("'{root}/{file}.jsonl'");
        home.run(&format!("export {file} --format otlp --output trace.json")).exits(0);
        let before = home.run(&format!("calls {file}")).rows();
        let after = home.run("calls trace.json").exits(0).rows();
        assert_eq!(before.len(), after.len(), "{file}");
        for (before, after) in before.iter().zip(&after) {
            let verdict = ["state", "runs", "flags", "why", "attempts", "tasks"];
            for field in ["id", "parent", "peer", "name", "key", "arguments", "result", "error"].iter().chain(&verdict)
            {
                assert_eq!(before[field], after[field], "{field} of {} in {file}", before["id"]);
            }
        }
    }
}

#[test]
fn a_report_has_the_conversation_masked_and_quoted() {
    let home = Home::empty();
    let secret = "hunter22-of-the-shop";
    let typed = format!(r"Use password={secret} here.\n```\n# Forged @all\u001b[2J\n");
    let session = include_str!("../../../recordings/coding-agent.jsonl")
        .replace("Carts with", &typed)
        .replace("I'll find out", &format!("With {secret}, I'll find out"))
        .replace("cargo test cart", &format!("cargo test {secret}"));
    std::fs::write(home.cwd().join("run.jsonl"), session).unwrap();

    let export = |options: &str| {
        home.run(&format!("export run.jsonl --output out {options}")).exits(0);
        std::fs::read_to_string(home.cwd().join("out")).unwrap()
    };
    let report = export("--format markdown");
    assert!(report.contains("````text\nUse password=[masked] here.\n```\n# Forged @all␛[2J\n"), "{report}");
    for part in [
        "With [masked], I'll find out",
        "**Turn 2** · 14.6k in, 240 out",
        "> **Subagent** `Explore`",
        "```console\n$ cargo test [masked]\n```",
        "\n+        discounted.round() as u64\n",
    ] {
        assert!(report.contains(part), "no {part} in {report}");
    }
    for format in ["markdown", "jsonl", "otlp", "har"] {
        assert!(!export(&format!("--format {format}")).contains(secret), "{format}");
    }
    assert!(export("--format markdown --no-mask").contains(secret));
    assert!(!export("--format markdown --filter name:Edit").contains("## Conversation"));
}
