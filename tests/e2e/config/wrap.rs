//! Other clients' configs: reading them as peers, finding them, and putting taps into them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{BINARY, Home, Server, Transport};

const SHOP: &str = r#"{"mcpServers": {"shop": {"command": "shopd", "args": ["-v"]}}}"#;

/// A home whose commands see no client's config but those in the directory that is returned.
pub fn user() -> (Home, PathBuf) {
    let mut home = Home::empty();
    let user = home.path().with_file_name("user");
    home.export("HOME", user.to_str().unwrap());
    (home, user)
}

pub fn write(directory: &Path, name: &str, text: impl ToString) -> PathBuf {
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text.to_string()).unwrap();
    path
}

pub fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn stdio_entry(server: &Server) -> Value {
    let words = shlex::split(&server.target()).unwrap();
    json!({"command": words[0], "args": words[1..]})
}

#[test]
fn a_clients_config_gives_peers_and_a_bad_one_matters_only_when_used() {
    let (mut home, _) = user();
    let local = Server::standard(Transport::Stdio);
    let remote = Server::standard(Transport::Http);
    home.export("SHOP_KEY", "Sekret-0001");
    let servers = json!({
        "local": stdio_entry(&local),
        "remote": {"url": remote.target(), "headers": {"X-Shop": "${env:SHOP_KEY}", "X-Other": "Sekret-0002"}},
        "asks": {"command": "shopd", "env": {"KEY": "${input:key}"}},
        "unset": {"url": "${env:NEVER_SET}"},
        "old": {"type": "sse", "url": remote.target()},
    });
    write(&home.cwd(), "c.json", format!("\u{feff}// mine\r\n{{\"servers\": {servers},}}\r\n"));
    assert_eq!(
        home.run("peers --config c.json").exits(0).column("transport"),
        ["stdio", "http", "stdio", "http", "sse"]
    );
    for (peer, why) in [("asks", "${input:key}"), ("unset", "NEVER_SET")] {
        home.run(&format!("--config c.json call {peer} charge")).exits(2).says("c.json").says(why);
    }
    home.run("--config c.json call remote charge").ends("done 1");
    home.run("--config c.json call old charge").ends("done 1");
    home.run("wrap c.json").exits(0);
    home.run("--config c.json call local charge").ends("done 1");
    assert_eq!((local.ran(), remote.ran(), home.recordings().len()), (1, 2, 3));
    assert!(!home.recorded().contains("Sekret"));
}

#[test]
fn a_server_gets_its_directory_and_env_file_and_the_recording_gets_no_credential() {
    let (home, _) = user();
    let server = Server::standard(Transport::Stdio);
    let script = format!("echo $PORT $TOKEN $0 | tee seen >&2; exec {}", server.target());
    let shop = json!({
        "command": "sh", "args": ["-c", script, r#"{"a":1,"apiKey":"Sekret-0002"}"#],
        "env": {"PORT": 80}, "envFile": ".env", "cwd": "${workspaceFolder}/.vscode",
    });
    write(&home.cwd(), "app/.vscode/mcp.json", json!({"servers": {"shop": shop}}));
    write(&home.cwd(), "app/.env", "# mine\nPORT=1\nexport TOKEN='Sekret-0001'\n");
    home.run("--config app/.vscode/mcp.json call shop charge").ends("done 1");
    assert!(read(&home.cwd().join("app/.vscode/seen")).starts_with("80 Sekret-0001"));
    assert!(!home.recorded().contains("Sekret"));
}

#[test]
fn discovery_lists_what_applies_here_and_starts_nothing() {
    let (home, user) = user();
    let here = home.cwd().display().to_string();
    let touch = json!({"command": "touch", "args": ["started"]});
    let projects = json!({
        here: {"mcpServers": {"both": touch}, "disabledMcpServers": ["off"]},
        "/elsewhere": {"mcpServers": {"theirs": touch}},
    });
    write(&user, ".claude.json", json!({"mcpServers": {"both": touch, "off": touch}, "projects": projects}));
    write(&user, ".cursor/mcp.json", "{ broken");
    write(&user, ".codex/config.toml", "[mcp_servers.shop]\ncommand = 'shopd'");
    write(&home.cwd(), ".mcp.json", json!({"mcpServers": {"both": touch}}));

    let rows = home.run("peers --discover").exits(0).says("mcp.json:1").rows();
    let brief = |row: &Value| json!([row["name"], row["client"], row["scope"], row["overridden"], row["disabled"]]);
    assert_eq!(
        rows.iter().filter(|row| row["scope"] != "system").map(brief).collect::<Value>(),
        json!([
            ["both", "claude-code", "user", true, false],
            ["off", "claude-code", "user", false, true],
            ["both", "claude-code", "local", false, false],
            ["shop", "codex", "user", false, false],
            ["both", "claude-code", "project", true, false],
        ])
    );
    home.plain("peers --discover").exits(0).says("~/.codex/config.toml");
    assert_eq!(home.run("peers --config ../user/.claude.json").column("scope"), ["user", "local"]);
    assert!(!home.cwd().join("started").exists());
}

#[test]
fn unwrap_gives_back_the_original_with_the_edits_made_since() {
    let (home, _) = user();
    let original = "\u{feff}{\r\n  // mine\r\n  \"mcpServers\": {\"shop\": {\"command\": \"shopd\",},},\r\n}\r\n";
    let file = write(&home.cwd(), "c.json", original);
    home.plain("wrap c.json --dry-run").exits(0).says("- shopd").says("would be wrapped");
    assert_eq!((read(&file).as_str(), home.files().len()), (original, 0));

    assert_eq!(home.run("wrap c.json").exits(0).column("action"), ["wrapped"]);
    let plain = read(&file);
    assert_eq!(home.run("wrap c.json").exits(0).column("action"), ["unchanged"]);
    assert_eq!((read(&file), home.files().len()), (plain, 1));
    assert_eq!(home.run("wrap c.json --guard").exits(0).column("action"), ["rewrapped"]);
    assert_eq!(home.run("peers --config c.json").column("tap"), ["guard"]);

    fs::write(&file, read(&file).replace("mine", "still mine")).unwrap();
    assert_eq!(home.run("unwrap c.json").exits(0).column("action"), ["unwrapped"]);
    assert_eq!(read(&file), original.replace("mine", "still mine"));
}

#[test]
fn a_link_and_a_mode_are_kept_and_the_backup_is_private() {
    let (home, user) = user();
    let real = write(&user, "dotfiles/c.json", SHOP);
    let link = home.cwd().join("c.json");
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).unwrap();
    let backup = PathBuf::from(&home.run("wrap c.json").exits(0).column("backup")[0]);
    assert!(link.is_symlink());
    assert!(read(&real).contains("\"tap\""));
    assert_eq!((mode(&real), mode(&backup), read(&backup).as_str()), (0o640, 0o600, SHOP));
    assert_eq!(fs::read_dir(user.join("dotfiles")).unwrap().count(), 1);
}

#[test]
fn the_tap_is_told_its_name_home_and_config_by_absolute_paths() {
    let (home, _) = user();
    let file = write(&home.cwd(), "c.json", SHOP);
    let rules = write(&home.cwd(), "rules.toml", "");
    home.run("--config rules.toml wrap c.json --guard --approve writes").exits(0);
    let program = fs::canonicalize(BINARY).unwrap();
    let rules = rules.canonicalize().unwrap();
    let args = json!([
        "tap",
        "--name",
        "shop",
        "--guard",
        "--approve",
        "writes",
        "--home",
        home.path(),
        "--config",
        rules,
        "--",
        "shopd",
        "-v"
    ]);
    let config: Value = serde_json::from_str(&read(&file)).unwrap();
    assert_eq!(config["mcpServers"]["shop"], json!({"command": program, "args": args}));

    write(&home.cwd(), "other/config.toml", "[peers.other]\ncommand = 'd'");
    assert_eq!(home.run("peers --home other").column("name"), ["other"]);
}

#[test]
fn a_clients_name_means_the_users_file_and_the_projects() {
    let (home, user) = user();
    home.run("wrap cursor").exits(2).says(".cursor/mcp.json");
    home.run("wrap cursr").exits(2).says("cursor, vscode");
    let files = [write(&user, ".cursor/mcp.json", SHOP), write(&home.cwd(), ".cursor/mcp.json", "{ broken")];
    home.run("wrap cursor").exits(2).says("not valid JSON");
    fs::write(&files[1], SHOP.replace("\"shop\"", "\"till\"")).unwrap();
    home.run("wrap cursor --only shop --only til").exits(2).says("Did you mean `till`");
    assert_eq!(read(&files[0]), SHOP);

    assert_eq!(home.run("wrap cursor").exits(0).says("before you commit").column("scope"), ["user", "project"]);
    home.run("unwrap cursor --only shop").exits(0);
    assert!(read(&files[0]) == SHOP);
    assert!(read(&files[1]).contains("\"tap\""));
}

#[test]
fn the_change_is_shown_without_credentials_and_a_server_with_its_own_login_gets_a_listener() {
    let (home, _) = user();
    let servers = json!({
        "local": {"command": "shopd", "args": ["--token", "Sekret-0001"], "env": {"A": "Sekret-0002"}},
        "remote": {"url": "https://shop.example/mcp?k=Sekret-0003", "headers": {"A": "Sekret-0004"}},
        "own": {"url": "https://shop.example/sk-Sekret-0005-0005/mcp", "auth": {"CLIENT_SECRET": "Sekret-0006"}},
    });
    write(&home.cwd(), ".cursor/mcp.json", json!({"mcpServers": servers}));
    home.plain("wrap cursor --dry-run").says("indoubt tap --name own").says("--listen 127.0.0.1:7701 --to");
    for line in ["wrap cursor", "peers --discover", "unwrap cursor"] {
        for run in [home.plain(line), home.run(&line.replace("unwrap", "wrap --guard"))] {
            assert!(run.stdout.contains("own") && !format!("{run:?}").contains("Sekret"), "{line}");
        }
    }
}
