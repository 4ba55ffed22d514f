//! Each agent's terms, and what a hook does when it cannot do its work.

use std::fs;

use super::*;

#[test]
fn every_agent_is_told_in_its_own_terms() {
    let command = json!({"command": POST});
    let lost = "curl: (28) Operation timed out after 1001 milliseconds";
    let codex = json!({"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": command});
    let gemini = json!({"session_id": "s", "hook_event_name": "BeforeTool", "tool_name": "run_shell_command", "tool_input": command});
    let opencode = json!({"sessionID": "s", "hook": "tool.execute.before", "tool": "bash", "args": command});
    let cases = [
        (
            "codex",
            codex,
            json!({"hook_event_name": "PostToolUse", "tool_response": lost}),
            "/hookSpecificOutput/permissionDecisionReason",
        ),
        (
            "gemini",
            gemini,
            json!({"hook_event_name": "AfterTool", "tool_response": {"llmContent": "Output: (empty)\nExit Code: 28"}}),
            "/reason",
        ),
        (
            "opencode",
            opencode,
            json!({"hook": "tool.execute.after", "output": {"output": "", "metadata": {"exit": 28}}}),
            "/deny",
        ),
    ];
    for (agent, before, ending, reason) in cases {
        let home = Home::empty();
        assert_eq!(reply(start(&home, agent, &before)), Value::Null);
        let mut after = before.clone();
        after.as_object_mut().unwrap().extend(ending.as_object().unwrap().clone());
        assert_eq!(reply(start(&home, agent, &after)), Value::Null);
        assert_blocked(reply(start(&home, agent, &before)).pointer(reason).and_then(Value::as_str).map(str::to_owned));
        assert_eq!(home.verdicts("curl"), ["in_doubt 0-1"], "{agent}");
    }
}

#[test]
fn claude_code_asks_its_user_about_a_block_only_where_it_prompts() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    agent.run("a", POST, Some(TIMED_OUT));
    let command = json!({"command": POST});
    for (mode, decision) in [("bypassPermissions", "deny"), ("default", "ask")] {
        let mut event = agent.event("PreToolUse", mode, "Bash", &command);
        event["permission_mode"] = mode.into();
        assert_eq!(reply(agent.send(&event))["hookSpecificOutput"]["permissionDecision"], decision);
    }
    let mut after = agent.event("PostToolUse", "default", "Bash", &command);
    (after["permission_mode"], after["tool_response"]) = ("default".into(), json!({"stdout": "ok"}));
    reply(agent.send(&after));
    assert_eq!(home.verdicts("flag:maybe_duplicate"), ["done 1-2"]);
}

#[test]
fn an_agent_may_not_use_the_operators_commands() {
    let home = Home::empty();
    let agent = Agent::new(&home);
    for line in ["indoubt resolve k3f9 --not-run", "cd x && npx indoubt approve k3f9", "echo y | indoubt trust"] {
        assert!(agent.ask_to_run("a", line).unwrap().contains("only the user"), "{line}");
    }
    agent.run("b", "indoubt calls --filter state:in_doubt", None);
}

#[test]
fn without_a_recording_only_remote_writes_are_denied() {
    let unwritable = Home::empty();
    fs::write(unwritable.path().join("sessions"), "").unwrap();
    let misconfigured = Home::empty();
    misconfigured.configure("[defaults]\napprove = 3");
    for home in [unwritable, misconfigured] {
        let agent = Agent::new(&home);
        assert!(agent.ask_to_run("a", POST).unwrap().contains("could not record"));
        assert!(agent.ask("b", "mcp__shop__charge", &json!({})).is_some());
        agent.run("c", "cargo build && ./test.sh", None);
        agent.call("d", "mcp__shop__list_orders", &json!({}), None);
    }
}

#[test]
fn input_that_is_not_understood_stops_no_work() {
    let home = Home::empty();
    for input in [json!("text"), json!({}), json!({"hook_event_name": "PreToolUse"})] {
        assert_eq!(start(&home, "claude-code", &input).wait().exits(1).says("did nothing").stdout, "");
    }
    assert_eq!(reply(start(&home, "claude-code", &json!({"hook_event_name": "Later"}))), Value::Null);
}

#[test]
fn a_shell_command_in_doubt_is_offered_no_read() {
    let home = Home::empty();
    Agent::new(&home).run("a", super::POST, Some(super::TIMED_OUT));
    let id = home.await_call("state:in_doubt");
    assert!(!home.plain(&format!("show {id}")).exits(0).stdout.contains("verify"));
    for options in ["", "--with lookup"] {
        home.run(&format!("verify {id} {options}")).exits(2).says("coding agent's own tool");
    }
}
