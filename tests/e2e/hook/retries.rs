//! The retry policy, for shell commands and for servers with no guard.

use std::fs;

use super::*;

#[test]
fn local_work_writes_nothing_and_a_meant_repeat_runs() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    for id in ["a", "b"] {
        agent.run(id, "cargo test 2>&1 | tail", Some("Exit code 143\nCommand timed out after 2m"));
        agent.call(id, "Edit", &json!({"file_path": "a"}), None);
    }
    assert_eq!(home.files(), Vec::<std::path::PathBuf>::new());
    agent.run("c", POST, None);
    agent.run("d", POST, None);
    assert_eq!(home.verdicts("curl"), ["done 1", "done 1"]);
    assert_eq!(home.recordings().len(), 1);
}

#[test]
fn a_write_in_doubt_blocks_its_retry_in_any_session_until_it_is_settled() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    agent.run("a", &format!("{POST} -m 1"), Some(TIMED_OUT));
    assert_blocked(agent.ask_to_run("b", &format!("timeout 60 {POST} -v | jq .")));
    assert_blocked(agent.ask_to_run("c", &format!("{POST} && gh pr create")));
    let later = Agent { session: "s-2", ..agent };
    assert_blocked(later.ask_to_run("d", POST));
    later.run("e", &POST.replace("A-1017", "B-2018"), None);

    let id = home.await_call("state:in_doubt");
    home.run(&format!("retry {id} --force")).exits(2).says("only that agent can run");
    home.run(&format!("resolve {id} --not-run")).exits(0);
    agent.run("f", POST, None);
    assert_eq!(home.calls("state:in_doubt"), Vec::<Value>::new());
    assert_eq!(home.calls("flag:maybe_duplicate"), Vec::<Value>::new());
}

#[test]
fn a_write_that_may_not_have_started_is_challenged_once() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    let line = "cargo test && gh pr create --fill";
    agent.run("a", line, Some("Exit code 143\nCommand timed out after 2m"));
    assert_challenged(agent.ask_to_run("b", "gh pr create --fill"));
    agent.run("c", "gh pr create --fill", None);

    assert_eq!(agent.ask_to_run("d", POST), None);
    assert_challenged(agent.ask_to_run("e", POST));
    agent.run("f", POST, None);
}

#[test]
fn a_challenge_clears_nothing_for_another_session() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    agent.run("a", "./deploy.sh", Some("Exit code 143\nCommand timed out after 2m"));
    assert_challenged(agent.ask_to_run("b", "./deploy.sh"));
    assert_challenged(Agent { session: "s-2", ..agent }.ask_to_run("c", "./deploy.sh"));
    agent.run("d", "./deploy.sh", None);
}

#[test]
fn the_users_table_makes_a_script_a_remote_write() {
    let home = Home::empty();
    home.configure("[commands]\nremote_write = [\"./deploy.sh prod\"]\nlocal = [\"mail\"]");
    let agent = Agent::new(&home);
    agent.run("a", "./deploy.sh prod", Some("Exit code 143\nCommand timed out after 2m"));
    assert_blocked(agent.ask_to_run("b", "./deploy.sh prod"));
    agent.run("c", "mail ada", Some(TIMED_OUT));
    agent.run("d", "mail ada", None);
}

#[test]
fn an_untrusted_project_cannot_make_a_write_local() {
    let home = Home::empty();
    fs::write(home.cwd().join("indoubt.toml"), "[commands]\nlocal = [\"curl\"]").unwrap();
    let agent = Agent::new(&home);
    agent.run("a", POST, Some(TIMED_OUT));
    assert_blocked(agent.ask_to_run("b", POST));
}

#[test]
fn a_reworded_write_or_a_changed_file_is_challenged() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    agent.run("a", "gh issue comment 7 --body 'Fixed in main'", Some("Exit code 1\nHTTP 502: Bad Gateway"));
    agent.run("b", "gh issue comment 8 --body 'Fixed in main'", None);
    assert_challenged(agent.ask_to_run("c", "gh issue comment 7 --body 'Fixed now'"));

    let line = "curl -d @order.json http://shop.test";
    fs::write(home.cwd().join("order.json"), "1").unwrap();
    agent.run("d", line, Some(TIMED_OUT));
    assert_blocked(agent.ask_to_run("e", line));
    fs::write(home.cwd().join("order.json"), "2").unwrap();
    assert_challenged(agent.ask_to_run("f", line));
}

#[test]
fn a_write_whose_line_failed_later_is_challenged() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    let line = "gh pr comment 7 -b done && cargo test";
    agent.run("a", line, Some("Exit code 101\ntest failed"));
    assert_challenged(agent.ask_to_run("b", line));
    agent.run("c", "gh pr comment 8 -b done", Some("Exit code 1\nno such pull request"));
    agent.run("d", "gh pr comment 8 -b done", None);
}

#[test]
fn an_untapped_server_is_guarded_by_either_route() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    let (tool, order) = ("mcp__plugin_shop__charge", json!({"order": "A-1017", "cents": 5000}));
    agent.call("a", tool, &order, Some("MCP error -32001: Request timed out"));
    assert_blocked(agent.ask("b", tool, &order));
    assert_challenged(agent.ask("c", tool, &json!({"order": "A-1017", "cents": "5000", "note": "second try"})));
    assert_challenged(agent.ask_to_run("d", POST));
    agent.run("e", "curl -d order=B-2018 -d cents=5000 http://shop.test", None);
}

#[test]
fn a_guarded_server_is_left_to_its_guard() {
    let mut home = Home::empty();
    let user = home.cwd();
    home.export("HOME", user.to_str().unwrap());
    let shop = json!({"command": "indoubt", "args": ["tap", "--guard", "--name", "shop", "--", "shop"]});
    fs::write(user.join(".claude.json"), json!({"mcpServers": {"shop": shop}}).to_string()).unwrap();
    for id in ["a", "b"] {
        Agent::new(&home).call(id, "mcp__shop__charge", &json!({}), Some("MCP error -32001: Request timed out"));
    }
    assert!(home.recordings().is_empty());
}

#[test]
fn a_wrapped_remote_server_is_left_to_its_guard() {
    let home = Home::empty();
    let servers = json!({"mcpServers": {"shop": {"type": "http", "url": "https://shop.test/mcp?team=1"}}});
    fs::write(home.cwd().join(".mcp.json"), servers.to_string()).unwrap();
    home.run("wrap .mcp.json --guard").exits(0);
    for id in ["a", "b"] {
        Agent::new(&home).call(id, "mcp__shop__charge", &json!({}), Some("MCP error -32001: Request timed out"));
    }
    assert!(home.recordings().is_empty());
}

#[test]
fn the_transcript_ends_a_call_that_no_hook_was_told_of() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    assert_eq!(agent.ask_to_run("a", POST), None);
    let declined =
        "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\nwait";
    let asked = json!({"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": POST}});
    let told = json!({"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": declined});
    let lines = [("assistant", asked), ("user", told)]
        .map(|(kind, block)| json!({"type": kind, "message": {"content": [block]}}));
    fs::write(home.cwd().join("s-1.jsonl"), format!("{}\n{}\n", lines[0], lines[1])).unwrap();
    agent.run("b", POST, None);
    assert_eq!(home.verdicts("curl"), ["not_run 0", "done 1"]);
}

#[test]
fn of_simultaneous_retries_of_a_settled_doubt_one_runs() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    agent.run("a", POST, Some(TIMED_OUT));
    home.run(&format!("resolve {} --not-run", home.await_call("state:in_doubt"))).exits(0);
    let retries = ["1", "2", "3", "4"].map(|session| {
        let agent = Agent { session, ..agent };
        agent.send(&agent.event("PreToolUse", session, "Bash", &json!({"command": POST})))
    });
    assert_eq!(retries.map(reply).iter().filter(|reply| reply.is_null()).count(), 1);
}

#[test]
fn no_secret_or_withheld_content_reaches_the_disk() {
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let line =
        format!("curl -u ada:hunter2hunter2 -H 'Authorization: Bearer {token}' -d order=A-1017 http://shop.test");
    for config in ["", "[defaults]\nrecord = \"hash\""] {
        let home = Home::empty();
        home.configure(config);
        let agent = Agent::new(&home);
        agent.run("a", &line, Some(&format!("{TIMED_OUT} for A-1017")));
        assert_blocked(agent.ask_to_run("b", &line));
        let stored: String =
            home.files().iter().map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()).collect();
        assert!(!stored.contains(&token) && !stored.contains("hunter2"), "{}", home.recorded());
        assert_eq!(stored.contains("A-1017"), config.is_empty(), "{}", home.recorded());
    }
}

#[test]
fn an_end_that_comes_after_the_turn_belongs_to_its_call() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    let command = json!({"command": POST});
    assert_eq!(agent.ask_to_run("a", POST), None);
    reply(agent.send(&agent.event("Stop", "", "", &Value::Null)));
    let mut after = agent.event("PostToolUse", "a", "Bash", &command);
    after["tool_response"] = json!({"stdout": "ok"});
    reply(agent.send(&after));
    assert_eq!(home.verdicts("curl"), ["done 1"]);
}

#[test]
fn without_ids_an_end_is_matched_by_its_arguments() {
    let home = Home::empty();
    let send = |name: &str, line: &str| {
        let event = json!({
            "session_id": "s-1", "cwd": home.cwd(), "hook_event_name": name, "tool_name": "run_shell_command",
            "tool_input": {"command": line}, "tool_response": {"llmContent": "Output: rejected\nExit Code: 1"},
        });
        reply(start(&home, "gemini", &event))
    };
    send("BeforeTool", "git push origin a");
    send("BeforeTool", "kubectl apply -f x");
    send("AfterTool", "git push origin a");
    assert!(home.verdicts("push")[0].starts_with("failed"));
    assert_eq!(home.verdicts("kubectl"), ["in_doubt 0-1"]);
}
