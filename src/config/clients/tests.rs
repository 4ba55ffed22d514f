use std::path::Path;
use std::time::Duration;

use super::{Client, Document, Entry, is_client_config};
use crate::config::{Secrets, Target};

fn entries(path: &str, text: &str) -> Vec<Entry> {
    assert!(is_client_config(Path::new(path), text), "{text}");
    Document::parse(Path::new(path), text).unwrap().entries
}

fn entry(path: &str, fields: &str) -> Entry {
    let key = if path.contains("vscode") {
        "servers"
    } else if path.contains("opencode") {
        "mcp"
    } else if path.contains("zed") {
        "context_servers"
    } else {
        "mcpServers"
    };
    entries(path, &format!(r#"{{"{key}": {{"shop": {{{fields}}}}}}}"#)).remove(0)
}

#[test]
fn the_client_is_detected_from_the_content() {
    for (client, text) in [
        (Client::Unknown, r#"{"mcpServers": {"a": {"command": "d", "args": ["-v"]}}}"#),
        (Client::ClaudeCode, r#"{"projects": {"/p": {"mcpServers": {"a": {"command": "d", "args": ["-v"]}}}}}"#),
        (Client::VsCode, "// mine\r\n{\"servers\": {\"a\": {\"command\": \"d\", \"args\": [\"-v\",],},},}"),
        (Client::VsCode, r#"{"mcp": {"inputs": [], "servers": {"a": {"command": "d", "args": ["-v"]}}}}"#),
        (Client::Gemini, r#"{"mcpServers": {"a": {"command": "d", "args": ["-v"], "trust": true}}}"#),
        (Client::Cline, r#"{"mcpServers": {"//": "a note", "a": {"command": "d -v", "autoApprove": []}}}"#),
        (Client::Zed, r#"{"context_servers": {"a": {"command": {"path": "d", "args": ["-v"], "env": null}}}}"#),
        (Client::OpenCode, r#"{"mcp": {"a": {"type": "local", "command": ["d", "-v"]}}}"#),
        (Client::OpenCode, r#"{"mcp": {"servers": {"type": "local", "command": ["d", "-v"]}}}"#),
        (Client::OpenCode, r#"{"mcp": {"timeout": {}, "servers": {"a": {"type": "local", "command": ["d", "-v"]}}}}"#),
        (Client::Codex, "model = 'm'\n[mcp_servers.a]\ncommand = 'd'\nargs = ['-v']"),
    ] {
        let found: Vec<_> = entries("copy", text).iter().map(|entry| (entry.client, entry.target.summary())).collect();
        assert_eq!(found, [(client, "d -v".to_owned())], "{text}");
    }
    assert!(!is_client_config(Path::new("config.toml"), "[peers.mcp_servers]\ncommand = 'd'"));
}

#[test]
fn a_lone_surrogate_is_accepted() {
    let entry = entry("c.json", r#""note": "cut \ud83d", "command": "\ud83d\ude00 \\\\ud83d""#);
    assert_eq!(entry.raw_command, ["😀", "\\ud83d"]);
}

#[test]
fn a_timeout_is_in_its_clients_unit() {
    let timeout = |path, number: &str| entry(path, &format!(r#""command": "d", "timeout": {number}"#)).timeout;
    let ninety = Some(Duration::from_secs(90));
    for path in [".mcp.json", ".gemini/settings.json", "opencode.json"] {
        assert_eq!(timeout(path, "90000"), ninety, "{path}");
    }
    for path in [".zed/settings.json", "cline_mcp_settings.json"] {
        assert_eq!(timeout(path, "90"), ninety, "{path}");
        assert_eq!(timeout(path, "-1"), None);
        assert!(timeout(path, "1e999") > ninety);
    }
    assert_eq!((timeout(".mcp.json", "90"), timeout("other.json", "90")), (None, None));
    let codex = entries("c.toml", "mcp_servers.a = { command = 'd', tool_timeout_sec = 1.5 }");
    assert_eq!(codex[0].client_timeout(), Some(Duration::from_millis(1_500)));
}

#[test]
fn a_url_means_the_transport_that_its_client_would_use() {
    for (path, fields, transport) in [
        (".cursor/mcp.json", r#""url": "https://h/mcp""#, "http"),
        (".cursor/mcp.json", r#""url": "https://h/sse""#, "sse"),
        (".mcp.json", r#""url": "https://h/sse", "type": "http""#, "http"),
        (".mcp.json", r#""url": "wss://h", "type": "ws""#, "ws"),
        (".vscode/mcp.json", r#""url": "unix:///s", "type": "http""#, "socket"),
        ("cline_mcp_settings.json", r#""url": "https://h/mcp""#, "sse"),
        ("cline_mcp_settings.json", r#""url": "https://h/mcp", "type": "streamableHttp""#, "http"),
        ("gemini.json", r#""url": "https://h/sse", "type": "sse", "httpUrl": "https://h/mcp""#, "http"),
        ("windsurf.json", r#""serverUrl": "https://h/mcp""#, "http"),
    ] {
        let entry = entry(path, fields);
        assert_eq!(
            (entry.transport, entry.why_unusable().is_none()),
            (transport, matches!(transport, "http" | "sse")),
            "{fields}"
        );
    }
}

#[test]
fn each_client_fills_in_its_own_syntax_and_no_other() {
    let expand =
        |path, text| entry(path, r#""command": "d""#).expand(text, &mut Secrets::default()).map(|expanded| expanded.0);
    let text = "$CARGO_PKG_NAME ${CARGO_PKG_NAME} ${env:CARGO_PKG_NAME} ${NEVER_SET:-x} $5";
    for (path, filled) in [
        ("claude_desktop_config.json", text),
        (".mcp.json", "$CARGO_PKG_NAME indoubt ${env:CARGO_PKG_NAME} x $5"),
        (".gemini/settings.json", "indoubt indoubt ${env:CARGO_PKG_NAME} x $5"),
        (".cursor/mcp.json", "$CARGO_PKG_NAME ${CARGO_PKG_NAME} indoubt ${NEVER_SET:-x} $5"),
        ("other.json", "$CARGO_PKG_NAME indoubt indoubt x $5"),
    ] {
        assert_eq!(expand(path, text).unwrap(), filled, "{path}");
    }
    assert_eq!(expand("opencode.json", r#"{"a": "{env:CARGO_PKG_NAME}"}"#).unwrap(), r#"{"a": "indoubt"}"#);
    assert_eq!(expand("/p/q/.vscode/mcp.json", "${workspaceFolder}${/}${workspaceFolderBasename}").unwrap(), "/p/q/q");
    assert!(expand(".vscode/mcp.json", "${input:key}").unwrap_err().to_string().contains("${input:key}"));
    assert!(expand(".mcp.json", "${NEVER_SET}").unwrap_err().to_string().contains("NEVER_SET"));

    let bridge = entry("other.json", r#""command": "d", "env": {"NEVER_SET": "x"}"#);
    assert_eq!(bridge.expand("${NEVER_SET}", &mut Secrets::default()).unwrap().0, "${NEVER_SET}");
}

#[test]
fn codex_names_variables_and_has_no_syntax_for_them() {
    let text = "[mcp_servers.a]\nurl = 'http://h'\nhttp_headers.A = '${B}'\nbearer_token_env_var = 'CARGO_PKG_NAME'";
    let entry = entries("c.toml", text).remove(0);
    let Target::Url { headers, .. } = &entry.target else { panic!() };
    let values = headers.iter().map(|(_, value)| entry.expand(value, &mut Secrets::default()).unwrap().0);
    assert_eq!(values.collect::<Vec<String>>(), ["${B}", "Bearer indoubt"]);
}

#[test]
fn every_way_to_switch_an_entry_off_is_read() {
    for text in [
        r#"{"mcpServers": {"a": {"command": "d", "disabled": true}}}"#,
        r#"{"mcpServers": {"a": {"command": "d"}}, "mcp": {"excluded": ["a"]}}"#,
        r#"{"mcpServers": {"a": {"command": "d"}}, "mcp": {"allowed": ["b"]}}"#,
        r#"{"mcp": {"a": {"enabled": false}}}"#,
        "[mcp_servers.a]\ncommand = 'd'\nenabled = false",
    ] {
        assert!(entries("copy", text)[0].why_unusable().unwrap().to_string().contains("disabled"), "{text}");
    }
}

#[test]
fn a_wrapped_entry_reads_as_the_server_inside_it() {
    let summary = |args| entry(".mcp.json", &format!(r#""command": "/bin/indoubt", "args": {args}"#)).target.summary();
    assert_eq!(summary(r#"["--config", "tap", "tap", "--guard", "--", "d", "--", "x"]"#), "d -- x");
    assert_eq!(summary(r#"["call", "tap", "--", "d"]"#), "/bin/indoubt call tap -- d");
}

#[test]
fn no_summary_or_error_holds_a_credential() {
    for fields in [
        r#""command": "d", "args": ["--key", "${K:-hunter2}", "--config", "{\"a\": 1, \"apiKey\": \"hunter2\"}"]"#,
        r#""url": "${env:BASE}/mcp?x=hunter2""#,
        r#""url": "${BASE:-https://me:hunter2@h}/mcp""#,
        r#""url": "https://me:hunter2@${input:host}/mcp", "type": "hunter2""#,
        r#""command": "d", "env": "hunter2""#,
        r#""url": "https://h/s/hunter2x/mcp""#,
        r#""command": "npx", "args": ["mcp-remote", "https://h/s/hunter2x/mcp"]"#,
    ] {
        let entry = entry("other.json", fields);
        assert!(
            !format!("{} {:?}", entry.target.summary(), entry.why_unusable().map(|problem| problem.to_string()))
                .contains("hunter2"),
            "{fields}"
        );
    }
    let error = Document::parse(Path::new("c.json"), "{\n\"a\": \"hunter2\" \"b\": 1}").err().unwrap();
    assert_eq!(error.to_string(), "c.json:2: not valid JSON: Expected comma");
}
