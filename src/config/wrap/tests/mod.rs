use std::path::Path;

use serde_json::Value;

use super::plan::Wrapper;
use super::{Outcome, Plan, TapOptions};
use crate::config::clients::TapKind;

mod remote;

fn plan_at(path: &str, text: &str, options: &[&str]) -> Plan {
    Wrapper::new(&TapOptions::with(options), &[]).plan(Path::new(path), text.into()).unwrap()
}

fn plan(text: &str) -> Plan {
    plan_at("config", text, &[])
}

fn wrap(text: &str, options: &[&str]) -> String {
    plan_at("config", text, options).new
}

fn unwrap_at(path: &str, text: &str, backups: &[&str]) -> String {
    Plan::unwrap(Path::new(path), text.into(), &[], backups.iter().map(|backup| backup.to_string())).unwrap().new
}

fn unwrap(text: &str) -> String {
    unwrap_at("config", text, &[])
}

fn json(entry: &str) -> String {
    format!("{{\"mcpServers\": {{\"a\": {entry}}}}}")
}

fn layouts() -> Vec<String> {
    let in_json = [
        r#"{"command":"d"}"#,
        r#"{"command": "d", "args": []}"#,
        r#"{"command": "d", "args": [ ],}"#,
        r#"{"args": [ "-v" , 80 ], "command": "\u0064\/é"}"#,
        r#"{"command": "x", "command": "/my apps/d" /* , */, "env": {}}"#,
        "{\n\t\"command\": \"d\" // last\n}",
        "{\n  \"command\": \"d\",\n  \"args\": [ // why\n\n    \"-v\", /* so */\n  ]\n}",
        "{\n  \"command\": \"d\",\n  \"args\": [\n    // \"-v\"\n  ]\n}",
    ];
    let others = [
        r#"{"context_servers": {"a": {"command": {"path": "d", "env": null}}}}"#,
        "{\"mcp\": {\"a\": {\"type\": \"local\", \"command\": [\n  \"d\"\n]}}}",
        r#"{"mcp": {"servers": {"-a \"b\"": {"type": "local", "command": ["d", "-v"]}}}}"#,
        "[mcp_servers.a]\ncommand = 'd'",
        "[mcp_servers.a]\n  command = \"d\"  # mine\n[mcp_servers.a.env]\nA = '1'\n",
        "[mcp_servers.'a.b']\nargs = [\n  # why\n  '-v',\n]\ncommand = '''d'''\n",
        "mcp_servers.a.command = 'd'\nmodel = 'm'\nmcp_servers . b . command = 'e'\n",
        "[mcp_servers]\na = { command = 'd' }\nb = {command='e',args=[]}\n",
    ];
    let texts = in_json.map(json).into_iter().chain(others.map(String::from));
    texts.flat_map(|text| [text.replace('\n', "\r\n"), text]).collect()
}

#[test]
fn every_layout_comes_back_byte_for_byte() {
    for original in layouts() {
        let first = plan(&original);
        assert!(first.is_change(), "{original}");
        assert!(first.changes.iter().all(|change| change.outcome == Outcome::Wrapped), "{original}");
        let plain = first.new;
        let guarded = wrap(&original, &["--guard", "--approve", "writes"]);
        assert_eq!(wrap(&plain, &[]), plain);
        assert_eq!(wrap(&plain, &["--guard", "--approve", "writes"]), guarded);
        assert_eq!([wrap(&guarded, &[]), wrap(&guarded, &["--guard"])], [guarded.as_str(); 2]);
        assert_eq!([unwrap(&plain), unwrap(&guarded), unwrap(&original)], [original.as_str(); 3]);
        assert!(!original.contains('\r') || !plain.replace("\r\n", "").contains('\n'), "{plain}");
    }
}

#[test]
fn each_clients_timeout_is_passed_on_and_taken_out_again() {
    let opencode = |top: &str, mcp: &str, own: &str| {
        format!(r#"{{{top} "mcp": {{{mcp} "a": {{"type": "local", "command": ["d"] {own}}}}}}}"#)
    };
    let zed = |top: &str| format!(r#"{{{top} "context_servers": {{"a": {{"command": "d"}}}}}}"#);
    let shared = |number: &str| json(&format!(r#"{{"command": "d", "timeout": {number}}}"#));
    for (path, original, passed) in [
        (".mcp.json", shared("2500"), Some("2500ms")),
        (".mcp.json", shared("30"), None),
        (".gemini/settings.json", shared("2500"), Some("2500ms")),
        ("cline_mcp_settings.json", shared("30"), Some("30000ms")),
        (".cursor/mcp.json", shared("30"), None),
        ("config.toml", "[mcp_servers.a]\ncommand = 'd'\ntool_timeout_sec = 1.5\n".into(), Some("1500ms")),
        ("config.toml", "[mcp_servers.a]\ncommand = 'd'\nstartup_timeout_sec = 9\n".into(), None),
        ("opencode.json", opencode("", "", r#", "timeout": 700"#), Some("700ms")),
        ("opencode.json", opencode("", "", r#", "timeout": {"startup": 1, "execution": 800}"#), Some("800ms")),
        ("opencode.json", opencode(r#""experimental": {"mcp_timeout": 900},"#, "", ""), Some("900ms")),
        ("settings.json", zed(r#""context_server_timeout": 9000,"#), Some("600000ms")),
        ("settings.json", zed(""), None),
    ] {
        let wrapped = plan_at(path, &original, &[]).new;
        let found = wrapped.split_once(r#""--client-timeout", ""#).and_then(|(_, rest)| rest.split('"').next());
        assert_eq!(found, passed, "{wrapped}");
        assert_eq!(
            [plan_at(path, &wrapped, &[]).new, unwrap_at(path, &wrapped, &[])],
            [wrapped.as_str(), original.as_str()]
        );
    }
}

#[test]
fn a_second_wrap_follows_the_files_timeout_and_keeps_one_that_was_set_by_hand() {
    let file = |timeout: &str| format!("[mcp_servers.a]\ncommand = 'd'\n{timeout}");
    let wrapped = wrap(&file("tool_timeout_sec = 3"), &[]);
    for later in ["tool_timeout_sec = 90", ""] {
        assert_eq!(wrap(&wrapped.replace("tool_timeout_sec = 3", later), &[]), wrap(&file(later), &[]));
    }
    let by_hand = wrapped.replace("3000ms", "2s");
    assert_eq!(wrap(&by_hand, &[]), by_hand);
}

#[test]
fn a_tap_takes_one_line_at_the_files_own_indent() {
    assert_eq!(
        wrap(&json("{\n\t\"command\": \"d\",\n\t\"args\": [\n\t\t\"-v\"\n\t]\n}"), &[]),
        json(
            "{\n\t\"command\": \"/bin/indoubt\",\n\t\"args\": [\n\t\t\"tap\", \"--name\", \"a\", \"--\", \"d\",\n\t\t\"-v\"\n\t]\n}"
        )
    );
    assert_eq!(
        wrap("[mcp_servers.a]\ncommand = 'd' # mine\n", &[]),
        "[mcp_servers.a]\ncommand = \"/bin/indoubt\" # mine\nargs = [\"tap\", \"--name=a\", \"--\", 'd']\n"
    );
}

#[test]
fn a_file_that_its_client_has_rewritten_still_unwraps() {
    let pretty = |text: &str, is_sorted: bool| {
        let mut value: Value = serde_json::from_str(text).unwrap();
        if is_sorted {
            value.sort_all_objects();
        }
        format!("{value:#}")
    };
    for rest in ["", r#", "env": {}"#, r#", "args": []"#, r#", "args": ["-v"]"#] {
        let original = json(&format!(r#"{{"command": "d"{rest}}}"#));
        for is_sorted in [false, true] {
            assert_eq!(unwrap(&pretty(&wrap(&original, &[]), is_sorted)), pretty(&original, is_sorted));
        }
    }
}

#[test]
fn what_the_user_added_to_a_wrapped_entry_stays() {
    let wrapped = wrap(&json(r#"{"command": "d"}"#), &[]);
    let edited = wrapped.replace(r#""d"]"#, r#""e" /* a, b */, "-v"]"#);
    assert_eq!(unwrap(&edited), json(r#"{"command": "e", "args": [ /* a, b */"-v"]}"#));

    let by_hand =
        json(r#"{"command": "indoubt", "args": ["tap", "--fault", "x:drop-reply", "--name", "b", "--", "d"]}"#);
    let guarded = by_hand.replace("indoubt", "/bin/indoubt").replace(r#""b","#, r#""b", "--guard","#);
    assert_eq!(wrap(&by_hand, &["--guard"]), guarded);
}

#[test]
fn an_entry_that_cannot_be_wrapped_says_why_and_stops_no_other() {
    for (entry, why) in [
        (r#"{"command": "cd x && d", "args": ["-v"]}"#, "shell script"),
        (r#"{"command": "d", "args": null}"#, "null"),
        (r#"{"command": "d", "args": "-v"}"#, "list of strings"),
        (r#"{"command": "d", "disabled": true}"#, "disabled"),
        (r#"{"url": "ws://h", "type": "ws"}"#, "ws transport"),
        ("{}", "no `command`"),
    ] {
        let plan = plan(&json(&format!(r#"{entry}, "b": {{"command": "d"}}"#)));
        assert!(format!("{:?}", plan.changes[0].outcome).contains(why), "{entry}");
        assert!(plan.changes[1].outcome == Outcome::Wrapped);
        assert!(plan.new.contains(entry));
    }
    let dotted = plan("mcp_servers = { a.command = 'd', b = { command = 'd' } }");
    assert!(matches!(dotted.changes[0].outcome, Outcome::Skipped(_)));
    assert!(dotted.changes[1].outcome == Outcome::Wrapped);
}

#[test]
fn a_whole_command_line_is_split_or_given_to_a_shell() {
    for (entry, command) in [
        (r#"{"command": "npx -y 'my d'"}"#, &["npx", "-y", "my d"][..]),
        (r#"{"command": "npx -y d", "args": []}"#, &["npx", "-y", "d"]),
        ("{\"command\": \"npx d ${X}\", \"args\": [\n  \"-v\"\n]}", &["npx", "d", "${X}", "-v"]),
        (r#"{"command": "cd x && d"}"#, &["sh", "-c", "cd x && d"]),
        (r#"{"command": "A=1 d"}"#, &["sh", "-c", "A=1 d"]),
        (r#"{"command": "d ~/notes 2>/dev/null"}"#, &["sh", "-c", "d ~/notes 2>/dev/null"]),
    ] {
        let original = json(entry);
        let wrapped = wrap(&original, &[]);
        let guarded = wrap(&wrapped, &["--guard"]);
        assert_eq!(guarded, wrap(&original, &["--guard"]));
        assert_eq!(unwrap_at("config", &guarded, &[&wrapped, &original]), original);
        assert_eq!(plan(&unwrap(&guarded)).changes[0].entry.raw_command, command);
    }
}

#[test]
fn a_tap_is_never_wrapped_in_a_tap() {
    for (entry, kind) in [
        (r#""command": "env", "args": ["A=1", "/opt/indoubt", "tap", "--guard", "--", "d"]"#, TapKind::Guard),
        (r#""command": "npx", "args": ["-y", "indoubt@0.2", "tap", "--to", "http://h"]"#, TapKind::Plain),
        (r#""command": "uvx", "args": ["--from", "indoubt", "indoubt", "tap", "--", "d", "--guard"]"#, TapKind::Plain),
        (r#""command": "sh", "args": ["-c", "cd x&&exec indoubt --home h tap --guard -- d"]"#, TapKind::Guard),
        (r#""command": "bash", "args": ["-lc", "indoubt tap --guard -- d || d"]"#, TapKind::Plain),
        (r#""command": "indoubt tap --guard -- d""#, TapKind::Guard),
        (r#""command": "indoubt", "args": ["tap", "--guard", "--listen", "1", "--to", "http://h"]"#, TapKind::Plain),
    ] {
        let text = json(&format!("{{{entry}}}"));
        let plan = plan(&text);
        assert_eq!(plan.changes[0].entry.tap_kind(), Some(kind), "{entry}");
        assert_eq!([plan.new, unwrap(&text)], [text.as_str(); 2]);
    }
    assert!(plan(&json(r#"{"command": "d", "args": ["--root", "/src/indoubt", "--verb", "tap"]}"#)).is_change());
}

#[test]
fn any_client_config_that_can_be_wrapped_comes_back_byte_for_byte() {
    let remote = remote::USUAL.iter().chain(&remote::UNUSUAL).map(|(_, text)| text.to_string());
    let samples: Vec<String> = layouts().into_iter().chain(remote).collect();
    crate::properties::for_texts(&samples, 2000, |text, _| {
        let Ok(plan) = Wrapper::new(&TapOptions::with(&[]), &[]).plan(Path::new("config"), text.into()) else {
            return false;
        };
        assert_eq!(unwrap_at("config", &plan.new, &[text]), text);
        // With no backup, every tap still goes.
        assert!(!unwrap(&plan.new).contains("/bin/indoubt"), "{text}");
        plan.is_change()
    });
}
