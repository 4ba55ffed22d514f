//! The sessions that coding agents write by themselves: finding them, their verdicts, and joining them with hooks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{BINARY, Home, verdict};

const POST: &str = "curl -sS -d order=A-1017 http://shop.test";
const TIMED_OUT: &str = "MCP error -32001: Request timed out";

/// A home whose user keeps their agents' files in the project's directory.
fn home() -> Home {
    let mut home = Home::empty();
    home.export("HOME", home.cwd().to_str().unwrap());
    home
}

/// Lines a second apart.
struct Lines {
    now: Timestamp,
    text: String,
}

impl Lines {
    fn since(now: Timestamp) -> Lines {
        Lines { now, text: String::new() }
    }

    fn new() -> Lines {
        Lines::since("2026-09-01T09:00:00Z".parse().unwrap())
    }

    fn add(mut self, mut line: Value) -> Lines {
        self.now += SignedDuration::from_secs(1);
        line["timestamp"] = json!(self.now);
        self.text += &format!("{line}\n");
        self
    }

    fn claude(self, kind: &str, content: Value) -> Lines {
        self.add(json!({"type": kind, "sessionId": "s-1", "cwd": "/p", "message": {"content": content}}))
    }

    fn call(self, id: &str, tool: &str, input: Value, text: &str, is_error: bool) -> Lines {
        self.claude("assistant", json!([{"type": "tool_use", "id": id, "name": tool, "input": input}]))
            .claude("user", json!([{"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error}]))
    }

    fn run(self, id: &str, line: &str, text: &str, is_error: bool) -> Lines {
        self.call(id, "Bash", json!({"command": line}), text, is_error)
    }

    fn notify(self, id: &str, status: &str, summary: &str) -> Lines {
        let fields = format!("<tool-use-id>{id}</tool-use-id><status>{status}</status><summary>{summary}</summary>");
        self.claude("user", json!(format!("<task-notification>{fields}</task-notification>")))
    }

    fn codex(self, kind: &str, payload: Value) -> Lines {
        self.add(json!({"type": kind, "payload": payload}))
    }

    fn codex_call(self, id: &str, name: &str, arguments: Value, output: &str) -> Lines {
        self.codex(
            "response_item",
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
        )
        .codex("response_item", json!({"type": "function_call_output", "call_id": id, "output": output}))
    }

    fn save(&self, home: &Home, path: impl AsRef<Path>) -> PathBuf {
        let path = home.cwd().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &self.text).unwrap();
        path
    }

    /// Each call's verdict and flags, and the exit code of `check`.
    #[track_caller]
    fn expect(&self, expected: &[&str], code: i32) {
        let home = home();
        self.save(&home, "t.jsonl");
        assert_eq!(verdicts(&home, "calls t.jsonl"), expected);
        home.run("check t.jsonl").exits(code);
    }
}

#[track_caller]
fn verdicts(home: &Home, line: &str) -> Vec<String> {
    let brief = |call: &Value| {
        let flags = call["flags"].as_array().unwrap().iter().map(|flag| format!(" {}", flag.as_str().unwrap()));
        let under = if call["parent"].is_null() { "" } else { "└ " };
        format!("{under}{}{}", verdict(call), String::from_iter(flags.filter(|flag| flag.contains("dup"))))
    };
    home.run(line).exits(0).rows().iter().map(brief).collect()
}

fn gemini_chat(home: &Home) {
    let response = json!({"output": "<untrusted_context>\nOutput: (empty)\nExit Code: 28\n</untrusted_context>"});
    let call = |status| {
        let call = json!({"id": "c", "name": "run_shell_command", "args": {"command": POST}, "status": status,
            "result": [{"functionResponse": {"response": response}}]});
        json!({"id": "m", "type": "gemini", "content": "Posting", "toolCalls": [call]})
    };
    Lines::new()
        .add(json!({"sessionId": "g-1", "projectHash": "0", "startTime": "2026-09-01T09:00:00Z"}))
        .add(json!({"id": "u", "type": "user", "content": [{"text": "Order a teapot"}]}))
        .add(call("scheduled"))
        .add(call("success"))
        .save(home, ".gemini/tmp/p/chats/session-1.jsonl");
}

fn opencode_database(home: &Home) -> PathBuf {
    let path = home.cwd().join(".local/share/opencode/opencode.db");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let tool = |name, state| json!({"type": "tool", "tool": name, "callID": name, "state": state});
    let task =
        tool("task", json!({"status": "completed", "input": {}, "output": "ok", "metadata": {"sessionId": "ses_2"}}));
    let charge = tool("shop_charge", json!({"status": "error", "input": {"order": "B"}, "error": TIMED_OUT}));
    let sql = format!(
        r#"PRAGMA journal_mode = WAL;
        CREATE TABLE session (id, parent_id, directory, title, time_created, time_updated);
        CREATE TABLE message (id, session_id, time_created, time_updated, data);
        CREATE TABLE part (id, message_id, session_id, time_created, time_updated, data);
        INSERT INTO session VALUES ('ses_1', NULL, '/p', '', 1788000000000, 1788000009000), ('ses_2', 'ses_1', '/p', '', 1, 1);
        INSERT INTO message VALUES ('u', 'ses_1', 1, 1, '{{"role":"user"}}'), ('a', 'ses_1', 2, 2, '{{"role":"assistant"}}'),
            ('b', 'ses_2', 3, 3, '{{"role":"assistant"}}');
        INSERT INTO part VALUES ('1', 'u', 'ses_1', 1788000001000, 1, '{{"type":"text","text":"Buy a mug"}}'),
            ('2', 'a', 'ses_1', 1788000002000, 1, '{task}'), ('3', 'b', 'ses_2', 1788000003000, 1, '{charge}');"#
    );
    rusqlite::Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
    path
}

#[test]
fn every_agents_sessions_are_found_and_only_read() {
    let home = home();
    let healthy = Lines::new().claude("user", json!("Refund the kettle")).run("a", "ls", "a.txt", false);
    healthy.save(&home, ".claude/projects/-p/s-1.jsonl");
    Lines::new().save(&home, ".claude/projects/-p/empty.jsonl");
    fs::write(home.cwd().join(".claude/projects/-p/junk.jsonl"), "junk").unwrap();
    Lines::new()
        .codex("session_meta", json!({"id": "c-1", "cwd": "/p"}))
        .codex("response_item", json!({"type": "message", "role": "user", "content": [{"text": "Ship the lamp"}]}))
        .save(&home, ".codex/sessions/2026/09/01/c-1.jsonl");
    gemini_chat(&home);
    let database = opencode_database(&home);

    for _ in ["read", "cached"] {
        let rows = home.run("sessions --agents").exits(0).says("junk.jsonl").rows();
        let brief = |row: &Value| {
            format!("{} {} {} {} {}", row["agent"], row["id"], row["prompt"], row["calls"], row["in_doubt"])
        };
        let mut found = Vec::from_iter(rows.iter().map(|row| brief(row).replace('"', "")));
        found.sort();
        let expected = [
            "claude-code s-1 Refund the kettle 1 0",
            "codex c-1 Ship the lamp 0 0",
            "gemini g-1 Order a teapot 1 1",
            "opencode ses_1 Buy a mug 2 1",
        ];
        assert_eq!(found, expected);
    }
    assert_eq!(home.run("sessions --agents --filter lamp").column("id"), ["c-1"]);
    assert_eq!(home.run("sessions --agents --filter name:charge").column("id"), ["ses_1"]);
    assert_eq!(home.run("calls --agents --filter teapot").column("peer"), ["gemini"]);
    assert_eq!(verdicts(&home, "calls ses_1"), ["done 1", "└ in_doubt 0-1"]);
    home.run("check s-1").exits(0);
    assert_eq!(home.run("check --agents").exits(1).rows().len(), 2);
    assert_eq!(home.run("stats .").exits(0).rows()[0]["calls"], 4);
    assert_eq!(home.show(&home.run("calls g-1").id())["peer"], "gemini");
    assert_eq!(fs::read_dir(database.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_named_file_that_cannot_be_read_stops_no_other_and_shows_in_the_exit_code() {
    let home = home();
    Lines::new().run("a", "ls", "a.txt", false).save(&home, "good.jsonl");
    fs::write(home.cwd().join("junk.jsonl"), "junk").unwrap();
    assert_eq!(home.run("calls junk.jsonl good.jsonl").exits(2).says("junk.jsonl").rows().len(), 1);
    home.run("check good.jsonl missing.jsonl").exits(2);
}

#[test]
fn more_sessions_than_open_files_are_all_read() {
    let home = home();
    for number in 0..300 {
        Lines::new()
            .run(&number.to_string(), &format!("echo {number}"), "ok", false)
            .save(&home, format!("p/{number}.jsonl"));
    }
    let run = home.spawn_program("sh", &format!("-c 'ulimit -n 128 && {BINARY} --json calls p'")).wait().exits(0);
    let commands = run.rows().into_iter().map(|call| call["arguments"]["command"].to_string());
    assert_eq!(std::collections::HashSet::<String>::from_iter(commands).len(), 300);
}

#[test]
fn a_background_command_ends_as_its_notification_says() {
    let moved = "Command did not complete within its 2s timeout and was moved to the background (ID: b1).";
    let open = || Lines::new().run("a", POST, moved, false);
    open().expect(&["in_doubt 0-1"], 1);
    open().notify("a", "failed", "failed with exit code 7").expect(&["failed 0-1"], 0);
    let twice = open().run("b", POST, "charged", false).notify("a", "completed", "completed (exit code 0)");
    twice.expect(&["done 2 duplicate"], 1);
}

#[test]
fn only_a_remote_write_fails_a_check() {
    let timed_out = "Exit code 143\nCommand timed out after 2m";
    Lines::new()
        .run("a", "git push", timed_out, true)
        .run("b", "git push", "ok", false)
        .expect(&["in_doubt 0-1", "done 1"], 0);
    Lines::new()
        .run("a", "./ship", timed_out, true)
        .run("b", "./ship", "ok", false)
        .expect(&["done 1-2 maybe_duplicate"], 0);
    Lines::new().call("a", "mcp__shop__list_orders", json!({}), TIMED_OUT, true).expect(&["in_doubt 0-1"], 0);
    let by_shell = Lines::new().call("a", "mcp__shop__charge", json!({"order": "A-1017"}), TIMED_OUT, true);
    by_shell.run("b", POST, "charged", false).expect(&["in_doubt 0-1", "done 1 maybe_duplicate"], 1);
}

#[test]
fn a_guards_words_give_its_verdict() {
    let retried = |text, is_error| {
        let first = Lines::new().call("a", "mcp__shop__charge", json!({}), TIMED_OUT, true);
        first.call("b", "mcp__shop__charge", json!({}), text, is_error)
    };
    retried("charged\nindoubt: This request repeats one whose answer you did not get. This is", false)
        .expect(&["done 1"], 0);
    retried("indoubt: An equal call already ran, so this one was not sent. Its outcome", true).expect(&["done 1"], 0);
    let unknown =
        "indoubt: The outcome of this call is unknown, and it was not sent again. MCP error -32001: timed out";
    retried(unknown, true).expect(&["in_doubt 0-1"], 1);
    retried("The log says: indoubt: This call did not run.", false).expect(&["done 1-2 maybe_duplicate"], 1);
}

#[test]
fn a_resumed_sessions_copies_are_one_call() {
    let home = home();
    let first = Lines::new().run("a", POST, "charged", false);
    first.save(&home, "p/1.jsonl");
    first.run("b", "ls", "a.txt", false).save(&home, "p/2.jsonl");
    assert_eq!(verdicts(&home, "calls p"), ["done 1", "done 1"]);
}

#[test]
fn of_two_copies_the_one_with_the_retry_is_shown() {
    let home = home();
    let first = Lines::new().run("a", POST, "Exit code 28\ncurl: (28) Operation timed out", true);
    first.save(&home, "p/1.jsonl");
    first.run("b", POST, "charged", false).save(&home, "p/2.jsonl");
    assert_eq!(verdicts(&home, "calls p"), ["done 1-2 maybe_duplicate"]);
}

#[test]
fn a_hooks_call_does_not_hide_that_of_another_server() {
    let home = home();
    let (order, started) = (json!({"order": "A-1"}), Timestamp::now() - SignedDuration::from_secs(2));
    for name in ["PreToolUse", "PostToolUse"] {
        let event = json!({"hook_event_name": name, "session_id": "s-2", "tool_name": "mcp__shop__charge",
            "tool_input": order, "tool_response": [{"type": "text", "text": "ok"}]});
        let mut hook = home.spawn_reading(BINARY, "hook claude-code", Stdio::piped());
        hook.feed(event.to_string());
        hook.close_input();
        hook.wait().exits(0);
    }
    let lines =
        Lines::since(started).call("a", "mcp__bank__charge", order, "MCP error -32001: Request timed out", true);
    lines.save(&home, ".claude/projects/-p/s-1.jsonl");
    home.run("check --agents").exits(1);
}

#[test]
fn codex_ends_a_running_command_by_a_later_item_and_knows_its_refusals() {
    let running = Lines::new().codex_call(
        "a",
        "exec_command",
        json!({"cmd": POST}),
        "Process running with session ID 7\nOutput:\n",
    );
    running.expect(&["in_doubt 0-1"], 1);
    running
        .codex_call("b", "write_stdin", json!({"session_id": 7}), "Process exited with code 7\nOutput:\n")
        .codex_call("c", "mcp__shop__pay", json!({}), "Tool call blocked by PreToolUse hook: no")
        .codex_call(
            "d",
            "mcp__shop__pay",
            json!({}),
            "tool call error: interactive approval is unavailable in exec mode",
        )
        .expect(&["failed 0-1", "failed 0-1", "not_run 0", "not_run 0"], 0);
}

#[test]
fn a_scripts_calls_are_under_it_even_if_one_never_ended() {
    let code = "await tools.mcp__shop__list({}); await tools.mcp__shop__charge({order: 'A'})";
    let listed = json!({"type": "McpToolCall", "id": "exec-1", "server": "shop", "tool": "list", "arguments": {}, "status": "completed"});
    let lines = Lines::new()
        .codex("response_item", json!({"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": code}))
        .codex("event_msg", json!({"type": "item_completed", "item": listed}))
        .codex(
            "response_item",
            json!({"type": "custom_tool_call_output", "call_id": "a", "output": "Script running with cell ID 1"}),
        );
    lines.expect(&["in_doubt 0-1", "└ in_doubt 0-1", "└ done 1"], 1);
}

#[test]
fn only_a_poll_that_states_an_exit_ends_a_running_command() {
    for (chars, output) in [
        ("", "failed to parse function arguments: invalid type"),
        ("y", "write_stdin failed: stdin is closed for this session"),
        ("\u{3}", "Process exited with code 1\nOutput:\n^C"),
    ] {
        let home = home();
        Lines::new()
            .codex_call("a", "exec_command", json!({"cmd": POST}), "Process running with session ID 7\nOutput:\n")
            .codex_call("b", "write_stdin", json!({"session_id": 7, "chars": chars}), output)
            .save(&home, "t.jsonl");
        assert_eq!(verdicts(&home, "calls t.jsonl")[0], "in_doubt 0-1", "{output}");
    }
}

#[test]
fn a_call_that_a_script_may_have_left_open_is_in_doubt() {
    let both = "await Promise.all([tools.mcp__shop__charge({order: 'A'}), tools.mcp__shop__charge({order: 'B'})])";
    let each = "for (const order of orders) await tools.mcp__shop__charge({order})";
    let blocked = "Script failed\nOutput:\nScript error:\nTool call blocked by PreToolUse hook: no";
    let charged = json!({"type": "McpToolCall", "id": "exec-1", "server": "shop", "tool": "charge", "arguments": {"order": "B"}, "status": "completed"});
    for (code, item, output, open) in [
        (both, &charged, "aborted by user", json!(["A"])),
        (both, &charged, "Script failed\nOutput:\nScript error:\nx", json!(["A"])),
        (both, &Value::Null, blocked, json!(["A", "B"])),
        (each, &charged, "aborted by user", json!([null])),
        (each, &charged, "Script completed\nOutput:\n", json!([])),
    ] {
        let home = home();
        let lines = Lines::new()
            .codex("response_item", json!({"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": code}))
            .codex("event_msg", json!({"type": "item_completed", "item": item}))
            .codex("response_item", json!({"type": "custom_tool_call_output", "call_id": "a", "output": output}));
        let later =
            |lines: Lines, id: i32| lines.codex_call(&id.to_string(), "exec", json!({"input": id}), "Script completed");
        (0..300).fold(lines, later).save(&home, "t.jsonl");
        let rows = home.run("calls t.jsonl").exits(0).rows();
        let in_doubt = rows.iter().filter(|call| call["name"] == "charge" && call["state"] == "in_doubt");
        assert_eq!(Value::from_iter(in_doubt.map(|call| call["arguments"]["order"].clone())), open, "{code}: {output}");
    }
}

#[test]
fn a_tools_own_error_is_not_taken_for_a_refusal_or_a_guards_verdict() {
    for (error, state) in [
        ("Command contains 3 statements, and the last failed", "failed"),
        ("Step 1 charged. Step 2 failed: indoubt: This call was not sent.", "in_doubt"),
        ("504\nindoubt: This request repeats one whose answer you did not get", "in_doubt"),
        ("Error: MCP tool \"pay\" response (30000 tokens) exceeds maximum allowed tokens (25000).", "in_doubt"),
        ("Error: MCP error -32000: indoubt: This call was not sent.", "not_run"),
    ] {
        let home = home();
        Lines::new().call("a", "mcp__shop__pay", json!({}), error, true).save(&home, "t.jsonl");
        assert_eq!(home.run("calls t.jsonl").column("state"), [state], "{error}");
    }
    let denied = format!("Permission to use Bash with command {POST}/{} has been denied.", "x".repeat(500));
    Lines::new().run("a", POST, &denied, true).expect(&["not_run 0"], 0);
}

#[test]
fn a_background_commands_output_can_show_a_lost_reply() {
    let home = home();
    let task = json!({"task_id": "b1", "status": "failed", "exitCode": 1, "output": "HTTP 502: Bad Gateway"});
    let result = json!([{"type": "tool_result", "tool_use_id": "b", "content": ""}]);
    Lines::new()
        .run("a", "gh pr comment 1 -b hi", "Command running in background with ID: b1.", false)
        .claude("assistant", json!([{"type": "tool_use", "id": "b", "name": "TaskOutput", "input": {}}]))
        .add(json!({"type": "user", "message": {"content": result}, "toolUseResult": {"task": task}}))
        .save(&home, "t.jsonl");
    assert_eq!(verdicts(&home, "calls t.jsonl")[0], "in_doubt 0-1");
}

#[test]
fn an_opencode_row_is_read_from_a_blob_and_counts_as_damage_if_it_is_cut() {
    let home = home();
    let database = rusqlite::Connection::open(opencode_database(&home)).unwrap();
    let whole = verdicts(&home, "calls --agents");
    database.execute_batch("UPDATE part SET data = cast(data AS blob)").unwrap();
    assert_eq!(verdicts(&home, "calls --agents"), whole);
    database.execute_batch("UPDATE part SET data = substr(data, 1, 20) WHERE id = '3'").unwrap();
    home.run("check --agents").exits(0);
    home.run("check --agents --fail-on damage").exits(1);
}

#[test]
fn a_codex_subagent_is_read_without_its_spawning_call_and_under_an_archived_parent() {
    let home = home();
    let [parent, child] = ["1", "2"].map(|digit| digit.repeat(36));
    Lines::new()
        .codex("session_meta", json!({"id": parent}))
        .save(&home, format!(".codex/archived_sessions/rollout-{parent}.jsonl"));
    Lines::new()
        .codex("session_meta", json!({"id": child, "parent_thread_id": parent}))
        .codex_call("b", "exec_command", json!({"cmd": POST}), "Process exited with code 28\nOutput:\n")
        .save(&home, format!(".codex/sessions/2026/09/02/rollout-{child}.jsonl"));
    for line in ["calls --agents", "calls .codex", "calls .codex/sessions"] {
        assert_eq!(verdicts(&home, line), ["in_doubt 0-1"], "{line}");
    }
}

#[test]
fn a_codex_subagent_is_part_of_its_parents_session() {
    let home = home();
    let [parent, child] = ["1", "2"].map(|digit| digit.repeat(36));
    let spawned =
        Lines::new().codex("session_meta", json!({"id": parent})).codex_call("a", "spawn_agent", json!({}), "{}");
    spawned.save(&home, format!(".codex/sessions/2026/09/01/rollout-{parent}.jsonl"));
    Lines::since(spawned.now)
        .codex(
            "session_meta",
            json!({"id": child, "source": {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}}),
        )
        .codex_call("b", "exec_command", json!({"cmd": POST}), "Process exited with code 28\nOutput:\n")
        .save(&home, format!(".codex/sessions/2026/09/02/rollout-{child}.jsonl"));
    assert_eq!(verdicts(&home, "calls --agents"), ["done 1", "└ in_doubt 0-1"]);
    assert_eq!(home.run("sessions --agents").column("id"), [parent]);
}

#[test]
fn a_call_that_a_hook_saw_too_is_one_row_with_the_operators_word() {
    let home = home();
    let lost = "Exit code 28\ncurl: (28) Operation timed out";
    let started = Timestamp::now() - SignedDuration::from_secs(3);
    for name in ["PreToolUse", "PostToolUseFailure"] {
        let event = json!({"hook_event_name": name, "session_id": "s-1", "tool_use_id": "a", "tool_name": "Bash",
            "tool_input": {"command": POST}, "error": lost});
        let mut hook = home.spawn_reading(BINARY, "hook claude-code", Stdio::piped());
        hook.feed(event.to_string());
        hook.close_input();
        hook.wait().exits(0);
    }
    let lines = Lines::since(started).claude("user", json!("Pay for the kettle")).run("a", POST, lost, true);
    lines.save(&home, ".claude/projects/-p/s-1.jsonl");
    let id = home.run("calls --agents --filter 'kettle session:s-1'").id();
    assert_eq!(home.run("sessions --agents").call()["in_doubt"], 1);
    home.run("check --agents").exits(1);

    home.run(&format!("resolve {id} --ran")).exits(0);
    assert_eq!(verdicts(&home, "calls --agents"), ["done 1"]);
    assert_eq!(home.run("sessions --agents").call()["in_doubt"], 0);
    home.run("check s-1").exits(0);
}

#[test]
fn a_list_of_calls_masks_the_secrets_in_an_agents_file() {
    let home = home();
    let token = format!("ghp_{}", "MadeUp0123".repeat(4));
    let path = Lines::new().run("t1", &format!("t {token}"), &token, false).save(&home, "session.jsonl");
    let line = format!("calls {}", path.display());
    for run in [home.run(&line), home.plain(&line)] {
        assert!(run.stdout.contains("Bash") && !run.stdout.contains("MadeUp"), "{}", run.stdout);
    }
}

#[test]
fn a_call_in_an_agents_file_has_no_peer_to_read() {
    let home = home();
    gemini_chat(&home);
    let id = home.run("calls --agents").exits(0).id();
    assert!(!home.plain(&format!("show {id}")).exits(0).stdout.contains("verify"));
    for options in ["", "--with lookup"] {
        home.run(&format!("verify {id} {options}")).exits(2).says("no peer to read");
    }
}
