use std::time::Duration;

use serde_json::{Value, json};

use super::rules::template;
use super::*;
use crate::engine::{Contract, EffectCount};

fn parse(text: &str) -> Result<Config, String> {
    file::parse(text, Origin::User("c.toml".into()), &RuleOverrides::default()).map_err(|error| error.to_string())
}

fn shop(rules: &str) -> Peer {
    parse(&format!("[peers.shop]\ncommand = 'shopd'\n{rules}")).unwrap().peers.remove(0)
}

fn lookup(matcher: &str, args: Value) -> Lookup {
    let rules = shop(&format!("verify = {{ tool = 'lookup', {matcher} }}")).rules("charge", &RuleOverrides::default());
    rules.verify.unwrap().lookup(&args, Some(&"k".parse().unwrap())).unwrap()
}

#[test]
fn an_error_names_the_line_and_the_fix() {
    let error = |text| parse(text).err().unwrap();
    assert_eq!(
        error("[peers.shop]\nurl = 'http://x'\n\n[peers.shop.tools.pay]\ncontrct = 'read'"),
        "c.toml:5: unknown key `contrct`; the nearest valid key here is `contract`"
    );
    assert!(error("[defaults]\ntimeout = 30").starts_with("c.toml:2: `timeout`: a duration is a string"));
    assert!(error("[defaults]\nhints = 'trusty'").contains("`trust`"));
    assert!(error("[peers.a]\ncomand = 'x'").contains("`command`"));
    assert!(error("[peers.a]\nurl = 'http://x'\nverify = { tool = 'l', found = 'charges' }").contains("JSONPath"));
    assert!(error("[defaults]\nverify = { tool = 'l', contains = '{{arg.x}}' }").contains("{{arg.x}}"));
}

#[test]
fn an_oauth_table_that_cannot_work_is_refused() {
    for (keys, why) in [
        ("client_secret = 's'", "needs a `client_id`"),
        ("grant = 'client_credentials', client_id = 'c'", "`client_secret` or a `private_key`"),
        ("grant = 'client_credentials', client_id = 'c', private_key = 'k'", "`signing_algorithm`"),
        ("client_id = 'c', token_url = 'https://h/t'", "`authorization_url`"),
        ("redirect_uri = 'http://0.0.0.0:80/'", "loopback"),
        ("scope = ['a']", "`scopes`"),
    ] {
        let error = parse(&format!("[peers.a]\nurl = 'http://x'\noauth = {{ {keys} }}")).err().unwrap();
        assert!(error.starts_with("c.toml:3:"), "{error}");
        assert!(error.contains(why), "{error}");
    }
    assert!(parse("[peers.a]\ncommand = 'x'\noauth = {}").err().unwrap().contains("go with a `url`"));
    let both = parse("[peers.a]\nurl = 'http://x'\noauth = {}\nheaders.authorization = 'x'").unwrap();
    assert!(both.peers[0].address().err().unwrap().to_string().contains("keep one"));
}

#[test]
fn an_error_never_quotes_a_value() {
    for text in ["[peers.a]\nheaders = 'Bearer hunter2'", "[peers.a]\nenv = { T = \"hunter2 }"] {
        assert!(!parse(text).err().unwrap().contains("hunter2"));
    }
}

#[test]
fn the_most_specific_rule_wins_whatever_the_order() {
    let peer = shop(
        "timeout = '1s'\ntools.delete_all.contract = 'unsafe'\ntools.'delete_*' = { contract = 'idempotent', \
         timeout = '2s' }\ntools.'*'.contract = 'read'",
    );
    let rules = |tool| peer.rules(tool, &RuleOverrides::default()).rules;
    assert_eq!(rules("delete_all").contract, Some(Contract::Unsafe));
    assert_eq!(rules("delete_all").timeout, Some(Duration::from_secs(2)));
    assert_eq!(rules("delete_one").contract, Some(Contract::Idempotent));
    assert_eq!((rules("get").contract, rules("get").timeout), (Some(Contract::Read), Some(Duration::from_secs(1))));
}

#[test]
fn a_template_fills_values_and_splices_nothing() {
    let args = json!({"n": 7, "s": "x\", \"admin\": true"});
    let filled = lookup("contains = 'x', args = { n = '{{args.n}}', s = '<{{ args.s }}>', k = ['{{key}}'] }", args);
    assert_eq!(filled.args, json!({"n": 7, "s": "<x\", \"admin\": true>", "k": ["k"]}));

    let hostile = "a' || @.id != 'b\\";
    let result = json!({"rows": [{"id": "c"}, {"id": hostile}]});
    for path in [r#""$.rows[?@.id == '{{args.id}}']""#, "'$.rows[?@.id == {{args.id}}]'"] {
        let lookup = lookup(&format!("found = {path}"), json!({"id": hostile}));
        assert_eq!(lookup.count(Some(&result), &[]), EffectCount::Effects(1));
    }
}

#[test]
fn nothing_but_an_empty_list_reads_as_absent() {
    let count = |path: &str, result: Value| lookup(&format!("found = \"{path}\""), json!({})).count(Some(&result), &[]);
    assert_eq!(count("$.a.b[*]", json!({"a": {"b": []}})), EffectCount::Effects(0));
    assert_eq!(count("$['a*'].*", json!({"a*": [1, 2]})), EffectCount::Effects(2));
    assert_eq!(count("$.a", json!({"a": [1, 2]})), EffectCount::Signs(1));
    for (path, result) in [("$.a.c[*]", json!({"a": {}})), ("$.a[*]", json!({"a": "down"})), ("$.a", json!({"a": []}))]
    {
        assert!(matches!(count(path, result), EffectCount::Failed(_)), "{path}");
    }
    let in_text = lookup("found = '$.a[*]'", json!({}));
    assert_eq!(in_text.count(Some(&json!({"result": "…"})), &["Found:", r#"{"a": [1]}"#]), EffectCount::Effects(1));
    assert_eq!(in_text.count(None, &["no such order"]), EffectCount::Failed("the result is not JSON".into()));
}

#[test]
fn a_count_that_cannot_move_is_never_exact() {
    let count =
        |path: &str, result: Value| lookup(&format!("found = '{path}'"), json!({})).count(Some(&result), &["[]"]);
    assert_eq!(count("$[*]", json!({"result": "[]"})), EffectCount::Effects(0));
    assert_eq!(count("$[*]", json!({"result": [1, 2]})), EffectCount::Effects(2));
    assert_eq!(count("$[*]", json!({"charges": [1, 2]})), EffectCount::Signs(1));
    assert_eq!(count("$.a[*].charges", json!({"a": [{"charges": [1, 2]}]})), EffectCount::Signs(1));
    assert_eq!(count("$.a[*].id", json!({"a": []})), EffectCount::Effects(0));
    assert_eq!(
        count("$.a[*].di", json!({"a": [{"id": 1}]})),
        EffectCount::Failed("the result has no $.a[*].di".into())
    );
}

#[test]
fn a_rule_that_would_mislead_is_refused() {
    let error = |rule: &str| parse(&format!("[peers.a]\nurl = 'http://x'\ntools.pay.verify = {rule}")).err().unwrap();
    assert!(error("{ tool = 'pay', found = '$[*]' }").contains("must name a read"));
    for typo in ["{args.id}", "${args.id}", "{{args.id}", "args.id", "{key}"] {
        assert!(
            error(&format!("{{ tool = 'l', args.id = '{typo}', found = '$[*]' }}")).contains("two braces"),
            "{typo}"
        );
    }
}

#[test]
fn a_command_line_is_shown_without_its_credentials() {
    let words = [
        "srv",
        "--api-key",
        "Sekret-01",
        "--token=Sekret-02",
        "DB_PASSWORD=Sekret-03",
        "-H",
        "Authorization: Bearer Sekret-04",
        "postgres://me:Sekret-05@db/x",
        "--url=https://h/mcp?a=1&key=Sekret-06",
        "sk-Sekret-07aaaaaaaaaa",
        "X-Api-Key:Sekret-08",
        "export TOKEN='Sekret-09'; run",
        "--port",
        "80",
        "/srv/a.py",
    ];
    let mut secrets = Secrets::default();
    let shown = secrets.hide_command(&words.map(String::from)).join(" ");
    assert!(!shown.contains("Sekret"), "{shown}");
    assert!(shown.contains("a=1"), "{shown}");
    assert!(shown.ends_with("--port 80 /srv/a.py"), "{shown}");
    assert_eq!(secrets.mask_text("said Sekret-04 and Sekret-05"), "said [secret:Authorization] and [secret:password]");
}

#[test]
fn a_new_credential_is_still_the_same_peer() {
    let identity = |url: &str| Config::default().choose(url, &[]).unwrap().address().unwrap().identity;
    assert_eq!(identity("https://h/mcp?t=a&token=one"), identity("https://h/mcp?t=a&token=two"));
    assert_ne!(identity("https://h/mcp?t=a&token=one"), identity("https://h/mcp?t=b&token=one"));
}

#[test]
fn a_launcher_does_not_name_the_peer() {
    let name = |line: &str| Target::command(line.split(' ').map(String::from).collect(), None).default_name();
    assert_eq!(name("npx -y @scope/server-filesystem@1.2 /tmp"), "server-filesystem");
    assert_eq!(name("/usr/bin/python3.11 shop.py"), "shop");
    assert_eq!(name("node /opt/server-memory/dist/index.js"), "server-memory");
    assert_eq!(name("node"), "node");
}

#[test]
fn every_config_in_the_manual_loads() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pending = vec![root.join("docs"), root.join("README.md")];
    let mut loaded = 0;
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(std::fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        if path.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let page = std::fs::read_to_string(&path).unwrap();
        // Playbooks and themes are loaded by tests of their own.
        let is_config = |example: &&str| !example.contains("[[step]]") && !example.contains("extends =");
        for example in page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).filter(is_config) {
            let config = parse(example).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            assert_eq!(config.peers.is_empty(), !example.contains("[peers."));
            loaded += 1;
        }
    }
    assert!(loaded > 10);
}

#[test]
fn a_template_never_reads_a_value_as_a_template() {
    let arguments = json!({"order": "{{key}}\"", "lines": [{"n": 1}]});
    let scope = [("args", &arguments)];
    crate::properties::for_texts(&["{{args.order}}", "é {{ args.lines.0.n }} {{args.order}}"], 1_000, |text, _| {
        let template = Value::from(text);
        let names = template::placeholders(&template);
        let filled = template::Scope(&scope).fill(&template);
        assert_eq!(filled.is_ok(), names.iter().all(|name| template::Scope(&scope).get(name).is_ok()));
        let Ok(filled) = filled else { return false };
        assert!(!names.is_empty() || filled == template);
        assert!(!names.contains(&"args.order") || template::plain(&filled).contains("{{key}}\""));
        !names.is_empty()
    });
}
