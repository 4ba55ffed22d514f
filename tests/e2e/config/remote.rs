//! `wrap` puts a stdio tap in the place of a remote entry, and finds every server that a client has.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::wrap::{read, user, write};
use crate::support::{BINARY, Client, Generation, Issuer, Server, Transport, browse, eventually};

const APP: &str = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

/// Each client with its file and a remote entry, whose `URL`, `HEADERS` and `APP` are to be filled in.
const CLIENTS: [(&str, &str, &str); 11] = [
    ("claude-desktop", "APP/Claude/claude_desktop_config.json", r#"{"mcpServers": {"shop": {"url": "URL", HEADERS}}}"#),
    ("claude-code", ".claude.json", r#"{"mcpServers": {"shop": {"type": "http", "url": "URL", HEADERS}}}"#),
    ("cursor", ".cursor/mcp.json", r#"{"mcpServers": {"shop": {HEADERS, "url": "URL", "env": {}}}}"#),
    ("vscode", "APP/Code/User/mcp.json", "// mine\r\n{\"servers\": {\"shop\": {\"url\": \"URL\", HEADERS,},}}\r\n"),
    ("windsurf", ".codeium/windsurf/mcp_config.json", r#"{"mcpServers": {"shop": {"serverUrl": "URL", HEADERS}}}"#),
    (
        "devin",
        ".config/devin/mcp_config.json",
        r#"{"mcpServers": {"shop": {"transport": "http", "url": "URL", HEADERS}}}"#,
    ),
    ("gemini", ".gemini/settings.json", r#"{"mcpServers": {"shop": {"httpUrl": "URL", HEADERS, "trust": true}}}"#),
    ("codex", ".codex/config.toml", "[mcp_servers.shop]\nurl = 'URL'\nhttp_headers.X-Key = 'Sekret-0002'\n"),
    ("zed", ".config/zed/settings.json", "\u{feff}{\"context_servers\": {\"shop\": {\"url\": \"URL\", HEADERS}}}"),
    (
        "cline",
        ".cline/data/settings/cline_mcp_settings.json",
        r#"{"mcpServers": {"shop": {"type": "streamableHttp", "url": "URL", HEADERS, "autoApprove": []}}}"#,
    ),
    (
        "opencode",
        ".config/opencode/opencode.json",
        r#"{"mcp": {"shop": {"type": "remote", "url": "URL", "oauth": false, HEADERS}}}"#,
    ),
];

/// The entry `shop` in any client's file.
fn shop(text: &str) -> Value {
    let text = text.trim_start_matches('\u{feff}');
    let file: Value = toml::from_str(text).unwrap_or_else(|_| {
        jsonc_parser::cst::CstRootNode::parse(text, &Default::default()).unwrap().to_serde_value().unwrap()
    });
    file.as_object().unwrap().values().find_map(|servers| servers.get("shop")).unwrap().clone()
}

fn command(entry: &Value) -> Vec<String> {
    let words = entry["command"].as_array().cloned().unwrap_or_else(|| vec![entry["command"].clone()]);
    let args = entry["args"].as_array().cloned().unwrap_or_default();
    words.iter().chain(&args).map(|word| word.as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_clients_remote_entry_is_guarded_and_restored() {
    for (client, file, template) in CLIENTS {
        let (mut home, user) = user();
        let server = Server::standard(Transport::Http);
        let original = template
            .replace("URL", &format!("{}?key=Sekret-0001", server.target()))
            .replace("HEADERS", r#""headers": {"X-Key": "Sekret-0002"}"#);
        let path = write(&user, &file.replace("APP", APP), &original);
        let listed = home.run("peers --discover").column("target");

        let run = home.run(&format!("wrap {client} --guard --no-hooks")).exits(0);
        assert_eq!([run.column("action"), run.column("guarded_by")], [["wrapped"], ["tap"]], "{client}");
        assert!(server.arrivals().is_empty() && !format!("{run:?}").contains("Sekret"));
        assert_eq!(home.run(&format!("wrap {client}")).exits(0).column("action"), ["unchanged"]);
        let found = home.run("peers --discover");
        assert_eq!([found.column("target"), found.column("tap")], [listed, vec!["guard".into()]]);
        home.plain("doctor").exits(0).says("a tap guards `shop`");
        home.run(&format!("--config '{}' call shop charge", path.display())).ends("done 1");

        let entry = shop(&read(&path));
        assert!(!command(&entry).concat().contains("Sekret"), "{entry}");
        for (name, value) in entry.get("env").or(entry.get("environment")).and_then(Value::as_object).unwrap() {
            home.export(name, value.as_str().unwrap());
        }
        let agent = Client::of_entry(&home, &command(&entry), server.generation());
        agent.call("charge", "A-17");
        agent.close();
        assert_eq!(server.ran(), 2, "{client}");
        for arrival in server.got("charge") {
            assert!(arrival.request_line.contains("?key=Sekret-0001") && arrival.headers["x-key"] == "Sekret-0002");
        }
        assert!(!home.recorded().contains("Sekret"));

        let wrapped = read(&path);
        assert_eq!(home.run(&format!("unwrap {client}")).exits(0).column("action"), ["unwrapped"]);
        assert_eq!(read(&path), original);

        fs::write(&path, wrapped).unwrap();
        fs::remove_dir_all(home.path()).unwrap();
        let run = home.run(&format!("unwrap {client}"));
        if client == "claude-desktop" {
            assert_eq!(run.column("action"), ["skipped"]);
            continue;
        }
        run.exits(0);
        assert!(shop(&read(&path)).get("command").is_none());
        home.run(&format!("--config '{}' call shop charge", path.display())).ends("done 1");
        assert_eq!(server.got("charge")[2].headers["x-key"], "Sekret-0002");
    }
}

#[test]
fn each_file_is_restored_from_its_own_backup() {
    let (home, _) = user();
    let file = |kind: &str| format!(r#"{{"mcpServers": {{"shop": {{"type": "{kind}", "url": "https://h.test"}}}}}}"#);
    let files = [("a/.mcp.json", file("streamable-http")), ("b/.mcp.json", file("http"))];
    for (name, text) in &files {
        write(&home.cwd(), name, text);
        home.run(&format!("wrap {name}")).exits(0);
    }
    for (name, text) in &files {
        home.run(&format!("wrap {name} --guard")).exits(0);
        home.run(&format!("unwrap {name}")).exits(0);
        assert_eq!(read(&home.cwd().join(name)), *text);
    }
}

#[test]
fn only_a_server_without_a_credential_may_need_a_login() {
    let (home, _) = user();
    let servers = json!({
        "open": {"url": "https://h.test/mcp"},
        "hidden": {"url": "https://h.test/Sekret-01/mcp"},
        "asks": {"url": "https://${input:host}/mcp"},
        "keyed": {"url": "https://h.test/mcp", "headers": {"X-Api-Key": "${input:key}"}},
    });
    let file = write(&home.cwd(), ".vscode/mcp.json", json!({"servers": servers}));
    let run = home.plain("wrap vscode").exits(0).says("may need a login");
    let run = run.says("login --name open https://h.test/mcp").says("login --name asks URL");
    let run = run.says(&format!("--config {} login hidden", file.canonicalize().unwrap().display()));
    assert!(!run.stdout.contains("Sekret"));
    let rows = home.run("wrap vscode").rows();
    assert_eq!(rows.iter().map(|row| row["login"].is_array()).collect::<Vec<bool>>(), [true, true, true, false]);
}

#[test]
fn the_login_that_wrap_prints_is_the_one_that_the_tap_uses() {
    for query in ["", "?team=blue"] {
        let (mut home, _) = user();
        let server = Issuer::new().shop(Generation::Legacy, "read");
        let url = format!("{}{query}", server.target());
        let path = write(&home.cwd(), ".mcp.json", json!({"mcpServers": {"shop": {"type": "http", "url": url}}}));
        let login = home.run("wrap .mcp.json --guard").exits(0).call()["login"].take();
        let words = login.as_array().unwrap()[1..].iter().map(|word| word.as_str().unwrap());

        write(&home.cwd(), "browser.sh", "echo \"$1\" >opening; mv opening opened");
        home.export("BROWSER", "sh browser.sh");
        let running = home.spawn(&shlex::try_join(words).unwrap());
        let page = eventually("the browser to open", || fs::read_to_string(home.cwd().join("opened")).ok());
        assert_eq!(browse(&browse(page.trim())), "200");
        running.wait().exits(0);

        home.export("INDOUBT_URL", &url);
        Client::of_entry(&home, &command(&shop(&read(&path))), server.generation()).call("charge", "A-17");
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn a_guard_that_leaves_a_server_out_fails_and_still_wraps_the_others() {
    let (home, _) = user();
    let mut servers = json!({"shop": {"command": "shopd"}, "live": {"type": "ws", "url": "wss://h.test"}});
    let path = write(&home.cwd(), ".mcp.json", json!({"mcpServers": servers}));
    home.plain("wrap claude-code --guard --no-hooks").exits(1).says("`live` is unguarded");
    assert!(read(&path).contains("--guard"));
    home.run("wrap claude-code").exits(0);
    home.run("wrap claude-code --guard").exits(0);

    servers["live"]["disabled"] = json!(true);
    write(&home.cwd(), ".cursor/mcp.json", json!({"mcpServers": servers}));
    home.run("wrap cursor --guard").exits(0);
}

#[test]
fn a_remote_entry_that_other_files_apply_to_is_left_alone() {
    let (home, user) = user();
    let elsewhere = user.join("work");
    let servers = "[mcp_servers.a]\nurl = 'https://h.test'\n[mcp_servers.b]\nurl = 'https://h.test'\n";
    write(&user, ".codex/config.toml", format!("{servers}[projects.'{}']", elsewhere.display()));
    write(&elsewhere, ".codex/config.toml", "mcp_servers.a.bearer_token_env_var = 'T'\nmcp_servers.b.enabled = false");
    assert_eq!(home.run("wrap codex").says("merges the two").column("action"), ["skipped", "wrapped"]);

    write(&user, ".claude.json", json!({"mcpServers": {"a": {"type": "http", "url": "https://h.test"}}}));
    write(&user, ".claude/settings.json", json!({"deniedMcpServers": [{"serverUrl": "https://h.test/*"}]}));
    assert_eq!(home.run("wrap claude-code").says("`serverUrl` rules").column("action"), ["skipped"]);
}

#[test]
fn a_listening_tap_and_a_linked_one_are_not_wrapped_again() {
    let (home, _) = user();
    let server = Server::standard(Transport::Http);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let tap = home.spawn(&format!("tap --guard --listen {address} --to {}", server.target()));
    eventually("the tap to start", || (!tap.so_far()[1].is_empty()).then_some(()));
    let link = home.cwd().join("guard");
    symlink(BINARY, &link).unwrap();
    let servers = json!({
        "near": {"url": format!("http://{address}/mcp")},
        "linked": {"command": link, "args": ["tap", "--guard", "--", "shopd"]},
    });
    let path = write(&home.cwd(), ".cursor/mcp.json", json!({"mcpServers": servers}));
    let run = home.run("wrap cursor --guard").exits(0);
    assert_eq!([run.column("action"), run.column("guarded_by")], [["skipped", "rewrapped"], ["tap", "tap"]]);
    assert_eq!(read(&path).matches("\"tap\"").count(), 1);
}

#[test]
fn claude_codes_plugins_and_a_file_above_the_repository_are_found() {
    let (home, user) = user();
    let shop = json!({"command": "shopd"});
    fs::create_dir(home.cwd().join(".git")).unwrap();
    let above = write(home.cwd().parent().unwrap(), ".mcp.json", json!({"mcpServers": {"above": shop}}));
    write(home.cwd().parent().unwrap(), ".cursor/mcp.json", json!({"mcpServers": {"unread": shop}}));
    let flat = write(&user, "flat/.mcp.json", json!({"a": shop}));
    write(&user, "rich/.claude-plugin/plugin.json", json!({"mcpServers": ["./more.json", {"b": shop}]}));
    write(&user, "rich/more.json", json!({"mcpServers": {"c": shop}}));
    let plugins = json!({
        "flat@m": [{"scope": "user", "installPath": user.join("flat")}],
        "rich@m": [{"scope": "project", "projectPath": home.cwd(), "installPath": user.join("rich")}],
        "theirs@m": [{"scope": "project", "projectPath": user, "installPath": user.join("flat")}],
        "off@m": [{"scope": "user", "installPath": user.join("flat")}],
    });
    write(&user, ".claude/plugins/installed_plugins.json", json!({"version": 2, "plugins": plugins}));
    let enabled = json!({"flat@m": true, "rich@m": true, "theirs@m": true, "off@m": true});
    write(&user, ".claude/settings.json", json!({"enabledPlugins": enabled}));
    write(&home.cwd(), ".claude/settings.local.json", json!({"enabledPlugins": {"off@m": false}}));

    assert_eq!(
        home.run("peers --discover").column("name"),
        ["above", "plugin:flat:a", "plugin:rich:c", "plugin:rich:b"]
    );
    home.plain("wrap claude-code --guard --no-hooks").exits(1).says("`plugin:flat:a` is unguarded");
    home.plain("wrap claude-code --guard").exits(0).says("a tap guards `above`; the hook guards `plugin:flat:a`");
    assert!(read(&above).contains("--guard") && !read(&flat).contains("tap"));
}

#[test]
fn the_commands_that_a_wrapped_tap_advises_work_without_its_clients_variables() {
    let (mut home, _) = user();
    let server = Issuer::new().shop(Generation::Legacy, "read");
    let url = format!("{}?team=blue", server.target());
    let path = write(&home.cwd(), ".mcp.json", json!({"mcpServers": {"shop": {"type": "http", "url": url}}}));
    home.run("wrap .mcp.json --guard --no-hooks").exits(0);
    let options = shlex::try_join(command(&shop(&read(&path)))[2..].iter().map(String::as_str)).unwrap();
    home.export("INDOUBT_URL", &url);
    let agent = Client::on_stdio(&home, Generation::Legacy, &options);
    let refusal = agent.answer(agent.ask("initialize", json!({})));
    let advised = |text: &str, start: &str| text.split_once(start).unwrap().1.split('`').next().unwrap().to_owned();

    home.export("INDOUBT_URL", "");
    let arguments = advised(refusal["error"]["message"].as_str().unwrap(), "`indoubt login ");
    assert!(arguments.ends_with(&format!("--home {}", home.path().display())), "{arguments}");
    crate::tap::bridge_login::log_in(&home, &arguments);
    agent.call("charge", "A");
    agent.close();

    let verify = format!("verify {} --with lookup", home.await_call("charge"));
    let refused = home.plain(&verify).exits(2).says("INDOUBT_URL").says("the client's file");
    home.plain(&format!("{verify} {}", advised(&refused.stderr, "or add `")));
    assert!(!server.got("lookup").is_empty());
}
