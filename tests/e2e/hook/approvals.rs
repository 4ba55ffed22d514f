//! Holding a call in a hook.

use super::*;

fn approving(home: &Home) -> Agent<'_> {
    Agent { options: "--approve writes", ..Agent::new(home) }
}

fn hold(agent: &Agent<'_>, id: &str, line: &str) -> (Running, String) {
    let hook = agent.send(&agent.event("PreToolUse", id, "Bash", &json!({"command": line})));
    (hook, agent.home.await_call("state:held"))
}

#[test]
fn an_approved_call_keeps_its_id_and_gets_no_permission() {
    let home = Home::empty();
    let agent = approving(&home);
    let (hook, id) = hold(&agent, "a", "git push");
    agent.run("b", "ls && ./build.sh", None);
    home.run(&format!("approve {id}")).exits(0);
    assert_eq!(reply(hook), Value::Null);
    let mut after = agent.event("PostToolUse", "a", "Bash", &json!({"command": "git push"}));
    after["tool_response"] = json!({"stdout": "pushed"});
    reply(agent.send(&after));
    assert_eq!(home.verdicts("push"), ["done 1"]);
    assert_eq!(home.show(&id)["state"], "done");
}

#[test]
fn a_denial_gives_its_reason_to_the_model() {
    let home = Home::empty();
    let (hook, id) = hold(&approving(&home), "a", POST);
    home.run(&format!("deny {id} --reason 'wrong customer'")).exits(0);
    assert!(denial(&reply(hook)).unwrap().contains("wrong customer"));
    assert_eq!(home.verdicts("curl"), ["not_run 0"]);
}

#[test]
fn a_hold_denies_before_the_agent_would_run_the_tool() {
    let home = Home::empty();
    let agent = Agent { options: "--approve writes --timeout 1s", ..Agent::new(&home) };
    assert!(agent.ask_to_run("a", POST).unwrap().contains("did not run"));
    assert_eq!(home.verdicts("curl"), ["not_run 0"]);
}

#[test]
fn approving_always_lasts_for_the_agents_session() {
    let home = Home::empty();
    let agent = approving(&home);
    let (hook, id) = hold(&agent, "a", "git push");
    home.run(&format!("approve {id} --always")).exits(0);
    assert_eq!(reply(hook), Value::Null);
    agent.run("b", POST, None);
    hold(&Agent { session: "s-2", ..agent }, "c", "gh pr create");
}

#[test]
fn an_edit_replaces_the_input_without_a_permission_and_the_model_is_told() {
    let home = Home::empty();
    let agent = approving(&home);
    let (hook, id) = hold(&agent, "a", "gh issue close 7");
    let edited = json!({"command": "gh issue close 8"});
    home.run(&format!("approve {id} --args '{edited}'")).exits(0);
    assert_eq!(reply(hook), json!({"hookSpecificOutput": {"updatedInput": edited, "hookEventName": "PreToolUse"}}));
    let told = reply(agent.send(&agent.event("PostToolUse", "a", "Bash", &edited)));
    assert!(told["hookSpecificOutput"]["additionalContext"].as_str().unwrap().contains("close 8"));
}

#[test]
fn codex_is_asked_to_send_an_edited_call_itself() {
    let home = Home::empty();
    let event = |id, line| Agent::new(&home).event("PreToolUse", id, "Bash", &json!({"command": line}));
    let hook = start(&home, "codex --approve writes", &event("a", "gh issue close 7"));
    home.run(&format!("approve {} --args '{{\"command\": \"gh issue close 8\"}}'", home.await_call("state:held")))
        .exits(0);
    assert!(denial(&reply(hook)).unwrap().contains("gh issue close 8"));
    assert_eq!(reply(start(&home, "codex --approve writes", &event("b", "gh issue close 8"))), Value::Null);
}
