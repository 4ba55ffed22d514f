//! `wrap` installs a coding agent's hook, `unwrap` removes it, and both `wrap` and `doctor` name what stays unguarded.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::wrap::{read, user, write};
use crate::support::BINARY;

const SETTINGS: &str = ".claude/settings.json";
const OWN_HOOK: &str = r#"{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint hook"}]}"#;

fn read_json(path: &Path) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

/// The last handler of an event.
fn handler(path: &Path, event: &str) -> Value {
    read_json(path)["hooks"][event].as_array().unwrap().last().unwrap()["hooks"][0].clone()
}

#[test]
fn each_agent_gets_its_hook_with_no_config_and_unwrap_removes_the_file() {
    for (client, file, events, timeout) in [
        ("claude-code", SETTINGS, "PreToolUse PostToolUse PostToolUseFailure Stop", 600),
        ("codex", ".codex/hooks.json", "PreToolUse PostToolUse Stop Interrupt", 600),
        ("gemini", ".gemini/settings.json", "BeforeTool AfterTool AfterAgent", 600_000),
    ] {
        let (home, user) = user();
        let path = user.join(file);
        home.plain(&format!("wrap {client} --guard --dry-run")).exits(0).says("would be installed");
        assert!(!user.exists());
        let row = home.run(&format!("wrap {client} --guard --approve writes")).exits(0).rows().remove(0);
        assert_eq!([&row["kind"], &row["action"]], ["hook", "wrapped"]);
        let events: Vec<&str> = events.split(' ').collect();
        assert_eq!(read_json(&path)["hooks"].as_object().unwrap().keys().collect::<Vec<_>>(), events);
        let handler = handler(&path, events[0]);
        let words = shlex::split(handler["command"].as_str().unwrap()).unwrap();
        assert_eq!(words[1..7], ["hook", client, "--approve", "writes", "--timeout", "600s"]);
        assert_eq!(handler["timeout"], timeout);
        assert_eq!(home.run(&format!("unwrap {client}")).exits(0).column("action"), ["unwrapped"]);
        assert!(!path.exists());
    }
}

#[test]
fn unwrap_restores_the_bytes_of_any_file() {
    let own =
        format!("{{\n\t\"hooks\": {{\n\t\t\"PreToolUse\": [{OWN_HOOK},], // mine\n\t\t\"Stop\": [ ]\n\t}},\n}}\n");
    let texts = [
        "",
        "\n",
        "// nothing yet\n",
        "{}",
        "{ /* none */ }\n",
        "{\n}\n",
        r#"{"hooks":{}}"#,
        r#"{"hooks":{"Stop":[]}}"#,
        "{\n    \"model\": \"é\" // why\n}",
        &own,
    ];
    let (home, user) = user();
    for text in texts.into_iter().flat_map(|text| [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))])
    {
        let path = write(&user, SETTINGS, &text);
        assert_eq!(home.run("wrap claude-code --guard").exits(0).column("action"), ["wrapped"], "{text:?}");
        let wrapped = read(&path);
        assert!(!text.contains('\r') || !wrapped.replace("\r\n", "").contains('\n'), "{wrapped:?}");
        assert_eq!(home.run("wrap claude-code --guard").exits(0).column("action"), ["unchanged"]);
        assert_eq!(read(&path), wrapped);
        assert_eq!(home.run("wrap claude-code --guard --approve always").exits(0).column("action"), ["rewrapped"]);
        assert_eq!(read(&path).matches("--approve always").count(), 4);
        home.run("unwrap claude-code").exits(0);
        assert_eq!(read(&path), text);
    }
}

#[test]
fn the_users_hooks_keep_their_positions_and_later_edits_survive() {
    let (home, user) = user();
    let own: Value = serde_json::from_str(OWN_HOOK).unwrap();
    let path = write(&user, ".codex/hooks.json", json!({"hooks": {"PreToolUse": [own]}}));
    home.run("wrap codex --guard").exits(0);
    let mut edited = read_json(&path);
    edited["hooks"]["PreToolUse"].as_array_mut().unwrap().push(own.clone());
    edited["hooks"]["Stop"][0]["hooks"].as_array_mut().unwrap().push(own["hooks"][0].clone());
    fs::write(&path, edited.to_string()).unwrap();

    home.run("wrap codex --guard --approve writes").exits(0);
    let groups = &read_json(&path)["hooks"]["PreToolUse"];
    assert_eq!([&groups[0], &groups[2]], [&own, &own]);
    home.run("unwrap codex").exits(0);
    assert_eq!(read_json(&path), json!({"hooks": {"PreToolUse": [own, own], "Stop": [{"hooks": own["hooks"]}]}}));
}

#[test]
fn only_a_guard_for_a_whole_client_installs_a_hook() {
    let (mut home, user) = user();
    home.export("GEMINI_CLI_HOME", user.join("moved").to_str().unwrap());
    let text = r#"{"mcpServers": {"shop": {"command": "shopd"}, "far": {"httpUrl": "https://far.example/mcp", "oauth": {"clientId": "c"}}}}"#;
    let path = write(&user, "moved/.gemini/settings.json", text);
    let by_file = format!("{} --guard", path.display());
    for arguments in ["gemini", "gemini --guard --no-hooks", "gemini --guard --only shop", &by_file] {
        let run = home.plain(&format!("wrap {arguments}")).exits(arguments.contains("--guard").into());
        run.says("`far` is unguarded").says("`run_shell_command`").says("it has no hook");
        assert!(!read(&path).contains("hooks"));
    }
    assert_eq!(home.run("wrap gemini --guard").exits(0).column("guarded_by"), ["tap", "hook", "hook"]);
    home.plain("doctor").exits(0).says("a tap guards `shop`; the hook guards `far`, its shell");
    home.run("unwrap gemini").exits(0);
    assert_eq!(read(&path), text);
}

#[test]
fn a_file_that_cannot_take_the_hook_is_left_alone() {
    let (home, user) = user();
    let servers = write(&user, ".claude.json", r#"{"mcpServers": {"shop": {"command": "shopd"}}}"#);
    let path = write(&user, SETTINGS, "{\n,");
    home.run("wrap claude-code --guard").exits(2).says("settings.json:2");
    assert!(!read(&servers).contains("tap"));
    home.run("unwrap claude-code").exits(0);

    fs::write(&path, r#"{"hooks": {"Stop": 3}}"#).unwrap();
    home.plain("wrap claude-code --guard").exits(0).says("`hooks.Stop` in this file is not a list").says("unguarded");
    assert_eq!(read(&path), r#"{"hooks": {"Stop": 3}}"#);
}

#[test]
fn opencodes_plugin_never_replaces_a_file_of_the_users() {
    let (home, user) = user();
    let path = write(&user, ".config/opencode/plugins/indoubt.js", "// a hook of mine\n");
    write(&user, ".config/opencode/opencode.json", "{}");
    home.plain("wrap opencode --guard").exits(0).says("did not write this file").says("(`bash`)");
    home.run("unwrap opencode").exits(0);
    assert_eq!(read(&path), "// a hook of mine\n");

    fs::remove_file(&path).unwrap();
    assert_eq!(home.run("wrap opencode --guard --approve writes").exits(0).column("guarded_by"), ["hook"]);
    assert!(read(&path).contains(r#","hook","opencode","--approve","writes","--timeout","600s""#));
    assert_eq!(home.run("wrap opencode --guard").exits(0).column("action"), ["unchanged"]);
    home.run("unwrap opencode").exits(0);
    assert!(!path.exists());
}

#[test]
fn a_shell_runs_the_hook_from_any_path_and_doctor_notices_when_it_is_gone() {
    let (home, user) = user();
    let program = write(&user, "my \"own\" $HOME's/indoubt", "");
    fs::remove_file(&program).unwrap();
    fs::hard_link(BINARY, &program).or_else(|_| fs::copy(BINARY, &program).map(drop)).unwrap();
    home.spawn_program(&program, "wrap claude-code --guard").wait().exits(0);
    fs::remove_file(&program).unwrap();
    home.plain("doctor").exits(0).says("which is gone");

    fs::write(user.join("script"), "#!/bin/sh\necho \"$1 $2\"\n").unwrap();
    fs::set_permissions(user.join("script"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(user.join("script"), &program).unwrap();
    let command = handler(&user.join(SETTINGS), "Stop")["command"].as_str().unwrap().to_owned();
    assert_eq!(Command::new("sh").args(["-c", &command]).output().unwrap().stdout, b"hook claude-code\n");
    assert_eq!(home.run("wrap claude-code").exits(0).column("action"), ["rewrapped"]);
}

#[test]
fn a_hook_that_the_agent_will_not_run_guards_nothing() {
    let (home, user) = user();
    write(&user, SETTINGS, r#"{"disableAllHooks": true}"#);
    home.plain("wrap claude-code --guard").exits(0).says("`disableAllHooks`").says("unguarded");
    assert_eq!(read_json(&user.join(SETTINGS))["disableAllHooks"], true);

    let config = write(&user, ".codex/config.toml", "");
    home.plain("wrap codex --guard").exits(0).says("until you trust it");
    assert_eq!(read(&config), "");
    let hooks = user.join(".codex/hooks.json");
    let trust = |(event, key): (&str, &str)| {
        let handler = handler(&hooks, event);
        let (command, timeout) = (&handler["command"], &handler["timeout"]);
        let hashed = json!({"event_name": key, "hooks": [{"async": false, "command": command, "timeout": timeout, "type": "command"}]});
        let hash: String = Sha256::digest(hashed.to_string()).iter().map(|byte| format!("{byte:02x}")).collect();
        format!("[hooks.state.'{}:{key}:0:0']\ntrusted_hash = 'sha256:{hash}'\n", hooks.display())
    };
    let events = [
        ("PreToolUse", "pre_tool_use"),
        ("PostToolUse", "post_tool_use"),
        ("Stop", "stop"),
        ("Interrupt", "interrupt"),
    ];
    fs::write(&config, events.map(trust).concat()).unwrap();
    home.plain("doctor").exits(0).says("the hook guards its shell (`exec_command`)");
    home.plain("wrap codex --guard --approve writes").exits(0).says("until you trust it");
}
