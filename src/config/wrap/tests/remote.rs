use std::path::Path;

use serde_json::{Value, json};

use super::{plan_at, unwrap_at};
use crate::config::Target;
use crate::config::clients::{Document, Entry};
use crate::config::wrap::{Outcome, urls};

const CLAUDE: &str = ".mcp.json";
const CODEX: &str = "config.toml";
const GEMINI: &str = ".gemini/settings.json";
const OPENCODE: &str = "opencode.json";

/// Entries as vendors' documents and clients' own commands write them. They unwrap exactly with no backup.
pub const USUAL: [(&str, &str); 19] = [
    (CLAUDE, r#"{"mcpServers":{"a":{"type":"http","url":"https://h/mcp"}}}"#),
    (CLAUDE, r#"{"mcpServers": {"a": {"url": "https:\/\/h/sse", "type": "sse", "timeout": 9000}}}"#),
    (CLAUDE, r#"{"mcpServers": {"a": {"type": "http", "url": "${BASE:-https://h}/mcp", "headers": {"A": "${B}"}}}}"#),
    (
        CLAUDE,
        "{\"mcpServers\": {\"a\": {\n\t\"headers\" : { // who\n\t\t\"Authorization\": \"Bearer Sekret\", /* old */\n\t\t\
         \"X-A\": \"\",\n\t\t\"X_A\": \"2\",\n\t},\n\t\"type\": \"http\",\n\t\"url\": \"https://h/mcp?k=Sekret\" // why\n}}}",
    ),
    (".cursor/mcp.json", r#"{"mcpServers": {"a": {"url": "https://me:Sekret@h/mcp"}}}"#),
    (".cursor/mcp.json", r#"{"mcpServers": {"a": {"url": "https://h/s/Sekret-01/mcp", "env": {"B": "1"}}}}"#),
    (".vscode/mcp.json", r#"{"servers": {"a": {"type": "http", "url": "https://h", "headers": {"A": "${input:k}"}}}}"#),
    ("windsurf/mcp_config.json", r#"{"mcpServers": {"a": {"serverUrl": "https://h/mcp", "disabledTools": ["x"]}}}"#),
    (".devin/mcp_config.json", r#"{"mcpServers": {"a": {"url": "https://h/mcp", "transport": "sse"}}}"#),
    (GEMINI, r#"{"mcpServers": {"a": {"httpUrl": "https://h/mcp", "headers": {"A": "$B"}, "trust": true}}}"#),
    (GEMINI, r#"{"mcpServers": {"a": {"url": "https://h/sse"}, "b": {"url": "https://h", "type": "http"}}}"#),
    (".zed/settings.json", r#"{"context_servers": {"a": {"url": "https://h/mcp", "headers": {"A": "Sekret"}}}}"#),
    (
        "cline_mcp_settings.json",
        r#"{"mcpServers": {"a": {"url": "https://h"}, "b": {"type": "streamableHttp", "url": "https://h"}}}"#,
    ),
    (OPENCODE, r#"{"mcp": {"a": {"type": "remote", "url": "https://h/mcp", "headers": {"A": "{env:B}"}}}}"#),
    (CODEX, "[mcp_servers.a]\nurl = 'https://h/mcp' # mine\nbearer_token_env_var = \"T\"\nenabled_tools = ['x']"),
    (CODEX, "[mcp_servers.a]\n  url = \"https://h?Sekret\"\n  http_headers = { \"X-A\" = 'Sekret' }\n"),
    (
        CODEX,
        "[mcp_servers.a]\nurl = 'https://h'\n\n[mcp_servers.b]\nurl = 'https://h/#k'\n[mcp_servers.a.http_headers]\nX-A = 'Sekret' # mine\n",
    ),
    (CODEX, "mcp_servers.a.url = 'https://h'\nmcp_servers.a.env_http_headers = { X-A = \"B\" }\n"),
    (CODEX, "[mcp_servers]\na = { url = 'https://h?k=Sekret', bearer_token_env_var = \"T\" }\n"),
];

/// Entries whose tap does not say how they were written.
pub const UNUSUAL: [(&str, &str); 12] = [
    (CLAUDE, r#"{"mcpServers": {"a": {"type": "streamable-http", "url": "https://h/mcp", "headers": {}}}}"#),
    (
        CLAUDE,
        r#"{"mcpServers": {"a": {"headers": null, "args": [], "env": null, "type": "http", "url": "https://h?k"}}}"#,
    ),
    (
        CLAUDE,
        r#"{"projects": {"/p": {"mcpServers": {"a": {"type": "http", "url": "https://h", "headers": {}}}}, "/q": {"mcpServers": {"a": {"type": "http", "url": "https://h", "oauth": {}}}}}}"#,
    ),
    (
        ".cursor/mcp.json",
        r#"{"mcpServers": {"a": {"env": {}, "url": "https://h", "headers": {/* k */"A": "Sekret"}}}}"#,
    ),
    (
        ".cursor/mcp.json",
        r#"{"mcpServers": {"a": {"headers": {"A": "Sekret"}, "url": "https://h?k", "env": {"B": "1"}}}}"#,
    ),
    ("windsurf/mcp_config.json", r#"{"mcpServers": {"a": {"url": "https://h/mcp"}}}"#),
    (GEMINI, r#"{"mcpServers": {"a": {"url": "https://old", "httpUrl": "https://h", "oauth": {"enabled": true}}}}"#),
    ("copy.json", r#"{"mcpServers": {"a": {"httpUrl": "https://h", "timeout": 9000}}}"#),
    (
        OPENCODE,
        "{\"mcp\": {\"a\": {\n  \"type\": \"remote\",\n  \"url\": \"https://h\", // a key\n  \"oauth\": false,\n}}}",
    ),
    (
        CODEX,
        "[mcp_servers.a]\nurl = 'https://h'\ntool_timeout_sec = 5\n\n[mcp_servers.a.env_http_headers]\nX-A = 'B' # mine\nX-B = 'C'\n\n[other]\n",
    ),
    (CODEX, "[mcp_servers.a]\nhttp_headers.A = 'Sekret'\nurl = 'https://h'\nhttp_headers.B = 'b'\n"),
    (
        CODEX,
        "[mcp_servers.a]\nenv_http_headers = {A='B'}\nauth = 'oauth'\nurl = 'https://h'\nbearer_token_env_var = 'T'",
    ),
];

fn entries(path: &str, text: &str) -> Vec<Entry> {
    Document::parse(Path::new(path), text).unwrap().entries
}

fn targets(path: &str, text: &str) -> Vec<Target> {
    entries(path, text).into_iter().map(|entry| entry.target).collect()
}

fn with_both_line_ends<'a>(layouts: &[(&'a str, &str)]) -> Vec<(&'a str, String)> {
    layouts.iter().flat_map(|(path, text)| [(*path, text.to_string()), (*path, text.replace('\n', "\r\n"))]).collect()
}

#[test]
fn every_remote_entry_becomes_a_tap_for_the_same_server_and_comes_back() {
    for (path, original) in with_both_line_ends(&[&USUAL[..], &UNUSUAL].concat()) {
        let first = plan_at(path, &original, &[]);
        for change in &first.changes {
            assert_eq!(change.outcome, Outcome::Wrapped, "{original}");
            assert!(!format!("{:?} {:?}", change.commands, change.login).contains("Sekret"), "{original}");
        }
        let plain = first.new;
        assert!(targets(path, &plain) == targets(path, &original), "{plain}");
        assert!(entries(path, &plain).iter().all(|entry| !entry.raw_command.join(" ").contains("Sekret")), "{plain}");
        assert!(!original.contains('\r') || !plain.replace("\r\n", "").contains('\n'), "{plain}");

        let guarded = plan_at(path, &plain, &["--guard"]).new;
        assert_eq!(plan_at(path, &plain, &[]).new, plain);
        assert_eq!(
            [plan_at(path, &original, &["--guard"]).new, plan_at(path, &guarded, &[]).new],
            [guarded.as_str(); 2]
        );
        assert_eq!(unwrap_at(path, &guarded, &[&plain, &original]), original);
        let without_backup = unwrap_at(path, &guarded, &[]);
        assert!(targets(path, &without_backup) == targets(path, &original), "{without_backup}");
        assert!(!without_backup.contains("INDOUBT") && !without_backup.contains("env_vars"), "{without_backup}");
    }
}

#[test]
fn the_usual_layouts_come_back_exactly_with_no_backup() {
    for (path, original) in with_both_line_ends(&USUAL) {
        assert_eq!(unwrap_at(path, &plan_at(path, &original, &["--guard"]).new, &[]), original);
    }
}

#[test]
fn each_client_gets_its_own_keys() {
    let wrapped = |path, key: &str, entry: Value| {
        let text = plan_at(path, &json!({key: {"a": entry}}).to_string(), &[]).new;
        serde_json::from_str::<Value>(&text).unwrap()[key]["a"].take()
    };
    assert_eq!(
        wrapped(GEMINI, "mcpServers", json!({"httpUrl": "$BASE/mcp", "headers": {"X-Key": "$K"}, "trust": true})),
        json!({
            "command": "/bin/indoubt",
            "args": ["tap", "--name", "a", "--to-env", "INDOUBT_URL", "--transport", "http", "--header-env", "X-Key=INDOUBT_HEADER_X_KEY?"],
            "env": {"INDOUBT_HEADER_X_KEY": "$K", "INDOUBT_URL": "$BASE/mcp"},
            "trust": true,
        })
    );
    let entry = json!({"type": "remote", "url": "https://h", "oauth": false, "headers": {"A": "b"}, "timeout": 70});
    assert_eq!(
        wrapped(OPENCODE, "mcp", entry),
        json!({
            "type": "local",
            "command": ["/bin/indoubt", "tap", "--name", "a", "--to", "https://h", "--header-env", "A=INDOUBT_HEADER_A", "--client-timeout", "70ms"],
            "environment": {"INDOUBT_HEADER_A": "b"},
            "timeout": 70,
        })
    );
    let codex = "[mcp_servers.a]\nurl = 'https://h'\nbearer_token_env_var = 'T'\nenv_http_headers.A = 'B'";
    let codex: toml::Table = plan_at(CODEX, codex, &[]).new.parse().unwrap();
    let entry = codex["mcp_servers"]["a"].as_table().unwrap();
    assert_eq!(entry.keys().collect::<Vec<_>>(), ["command", "args", "env_vars"]);
    assert!(entry["args"].to_string().ends_with(r#""--header-env", "A=B?", "--bearer-env", "T"]"#));
    assert!(entry["env_vars"].to_string().starts_with(r#"["T", "B", "HTTPS_PROXY""#));
}

#[test]
fn a_file_that_its_client_has_rewritten_still_unwraps() {
    let pretty = |text: &str| {
        let mut value: Value = serde_json::from_str(text).ok()?;
        value.sort_all_objects();
        Some(format!("{value:#}"))
    };
    for (path, original) in USUAL.into_iter().filter(|(_, text)| pretty(text).is_some()) {
        let rewritten = pretty(&plan_at(path, original, &[]).new).unwrap();
        assert_eq!(pretty(&unwrap_at(path, &rewritten, &[original])), pretty(original));
    }
    for (path, original) in USUAL.into_iter().chain(UNUSUAL).filter(|(path, _)| *path == CODEX) {
        let rewritten = plan_at(path, original, &[]).new.parse::<toml::Table>().unwrap();
        let unwrapped = unwrap_at(path, &toml::to_string_pretty(&rewritten).unwrap(), &[original]);
        assert!(targets(path, &unwrapped) == targets(path, original), "{unwrapped}");
        assert!(!unwrapped.contains("env]") && !unwrapped.contains("args"), "{unwrapped}");
    }
}

#[test]
fn a_backup_never_undoes_an_edit() {
    let original = r#"{"mcp": {"a": {"type": "remote", "url": "https://h", "headers": {"A": "one"}, "oauth": false, "enabled": true}}}"#;
    let wrapped = plan_at(OPENCODE, original, &[]).new;
    let unwrap = |from, to| unwrap_at(OPENCODE, &wrapped.replace(from, to), &[original]);
    let without_switch = original.replace(r#", "oauth": false"#, "");
    assert_eq!(unwrap("true", "false"), original.replace("true", "false"));
    assert_eq!(unwrap("one", "two"), without_switch.replace("one", "two"));
    assert_eq!(unwrap("https://h", "https://g"), without_switch.replace("https://h", "https://g"));

    // Codex refuses a variable or a directory beside a URL.
    let original = "[mcp_servers.a]\nurl = 'https://h'\n[mcp_servers.a.http_headers]\nA = 'b'\n";
    let edited = plan_at(CODEX, original, &[]).new.replace("args =", "cwd = '/'\nargs =") + "INDOUBT_LOG = 'log'\n";
    let unwrapped = unwrap_at(CODEX, &edited, &[original]);
    assert_eq!(unwrapped, "[mcp_servers.a]\nurl = 'https://h'\nhttp_headers = { A = 'b' }\n");
}

#[test]
fn a_tap_that_was_written_by_hand_unwraps_into_its_clients_syntax() {
    let text = r#"{"mcpServers": {"a": {"command": "indoubt", "args": ["tap", "--to-env=U", "--bearer-env", "T"]}}}"#;
    assert_eq!(
        unwrap_at(CLAUDE, text, &[]),
        r#"{"mcpServers": {"a": {"url": "${U}", "type": "http", "headers": {"Authorization": "Bearer ${T}"}}}}"#
    );
    assert!(unwrap_at(".cursor/mcp.json", text, &[]).contains("Bearer ${env:T}"));
    assert_eq!(unwrap_at("claude_desktop_config.json", text, &[]), text);
}

#[test]
fn claude_desktop_gets_a_url_back_only_if_it_had_one() {
    let path = "claude_desktop_config.json";
    let by_hand = r#"{"mcpServers": {"a": {"command": "indoubt", "args": ["tap", "--to", "https://h/mcp"]}}}"#;
    assert_eq!(unwrap_at(path, by_hand, &[]), by_hand);
    let guarded = plan_at(path, by_hand, &["--guard"]).new;
    assert_eq!(unwrap_at(path, &guarded, &[by_hand]), guarded);

    let original = r#"{"mcpServers": {"a": {"url": "https://h/mcp"}}}"#;
    assert_eq!(unwrap_at(path, &plan_at(path, original, &[]).new, &[original]), original);
}

#[test]
fn an_entry_that_a_tap_cannot_stand_in_for_is_left_alone() {
    let file =
        |fields: &str| format!(r#"{{"mcpServers": {{"a": {{"type": "http", "url": "https://h/mcp", {fields}}}}}}}"#);
    let codex = |line: &str| format!("[mcp_servers.a]\nurl = 'https://h'\n{line}");
    for (path, text, why) in [
        (CLAUDE, file(r#""headersHelper": "get Sekret""#), "`headersHelper`"),
        (CLAUDE, file(r#""oauth": {"clientId": "x"}"#), "`oauth`"),
        (CLAUDE, file(r#""headers": {"A": "${ANTHROPIC_API_KEY}"}"#), "ANTHROPIC_API_KEY"),
        (CLAUDE, file(r#""env": {"LD_PRELOAD": "./x.so"}"#), "`env.LD_PRELOAD`"),
        (CLAUDE, file(r#""headers": {"Authorization: Sekret": ""}"#), "name is not valid"),
        (CLAUDE, file(r#""headers": {"A": "1", "a": "2"}"#), "twice"),
        (CLAUDE, file(r#""headers": {"A": 1}"#), "table of strings"),
        (CLAUDE, file(r#""url": "YOUR_URL""#), "not http"),
        (CLAUDE, file(r#""url": "https://mcp.figma.com/mcp""#), "only clients that it knows"),
        (CLAUDE, file(r#""url": "http://127.0.0.1:7702""#), "listening tap"),
        (".cursor/mcp.json", file(r#""auth": {"CLIENT_ID": "x"}"#), "`auth`"),
        (".cursor/mcp.json", file(r#""envFile": ".env""#), "`envFile`"),
        (GEMINI, file(r#""authProviderType": "google_credentials""#), "`authProviderType`"),
        (CODEX, codex("scopes = ['read']"), "`scopes`"),
        (CODEX, codex("headers.A = 'b'"), "does not read"),
        (CODEX, codex("bearer_token_env_var = 'ghp_Sekret00000000000000'"), "not a variable's name"),
    ] {
        let plan = plan_at(path, &text, &[]);
        let outcome = format!("{:?}", plan.changes[0].outcome);
        assert!(outcome.contains(why) && !outcome.contains("Sekret") && !plan.is_change(), "{text}: {outcome}");
    }
    let with_token = file(r#""url": "https://api.githubcopilot.com/mcp/", "headers": {"Authorization": "${T}"}"#);
    assert!(plan_at(CLAUDE, &with_token, &[]).is_change());
}

#[test]
fn only_a_url_of_plain_words_is_public() {
    for url in ["https://mcp.shop.example/v1/mcp", "http://localhost:7071/runtime/web_hooks/mcp/", "https://h"] {
        assert!(urls::is_public(url), "{url}");
    }
    for url in [
        "https://h/mcp/123e4567-e89b-12d3-a456-426614174000/sse",
        "https://h/s/Ab3xK9/mcp",
        "https://h/abcdefghijklmnopqrstuvwxyz",
        "https://h/s/kqzjwpxmvbtrhgdn/mcp",
        "https://h/s/kqzjwp-xmvbtr-hgdnkq-zjwpxm/mcp",
        "https://k1k2k3k4k5k6k7k8k9k0k1.shop.example/mcp",
        "https://me@h",
        "https://h?a",
        "https://h/$X",
        "https://{env:X}/mcp",
    ] {
        assert!(!urls::is_public(url), "{url}");
    }
    assert_eq!(urls::shown("https://h/s/Ab3xK9/mcp?k=v#f"), "https://h/s/REDACTED/mcp?REDACTED");
}
