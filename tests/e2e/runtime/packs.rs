//! Rule packs, and the parts of the rule language that they need, against a server that poses as GitLab's.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Client, Generation, Home, Server, Transport, Turn, guard_outcome};

const PACKED: &str = "zereight-gitlab-mcp-server";
const CREATE: &str = "call shop create_issue project_id=p title=Fix";

#[derive(Clone, Copy)]
struct Tracker {
    name: &'static str,
    generation: Generation,
    is_list_a_read: bool,
    old_issues: usize,
    /// Whether the write takes effect, and the result that it gets. With none, it gets a 504.
    commits: bool,
    result: Option<&'static str>,
}

const TRACKER: Tracker = Tracker {
    name: PACKED,
    generation: Generation::Legacy,
    is_list_a_read: true,
    old_issues: 0,
    commits: true,
    result: None,
};

impl Tracker {
    fn serve(self) -> Server {
        let old = (0..self.old_issues).map(|id| json!({"id": id, "title": if id == 105 { "Fix" } else { "Old" }}));
        let issues = Arc::new(Mutex::new(Vec::from_iter(old)));
        Server::scripted(Transport::Stdio, self.generation, move |turn| match turn.name() {
            "initialize" | "server/discover" if (turn.name() == "initialize") == self.is_legacy() => self.greet(turn),
            "tools/list" => turn.send(turn.result(self.tools())),
            "create_issue" => {
                if self.commits {
                    let mut issues = issues.lock().unwrap();
                    let issue = json!({"id": issues.len(), "title": format!("*{}*", turn.arguments()["title"])});
                    issues.push(issue);
                    turn.commit();
                }
                turn.send(self.result.map_or(turn.error(-32603, "504 Gateway Timeout"), |text| turn.text(text)));
            }
            "list_issues" => {
                let page = turn.arguments()["page"].as_u64().unwrap_or(1) as usize;
                let listed = json!(issues.lock().unwrap().chunks(100).nth(page - 1).unwrap_or_default());
                turn.send(turn.text(&listed.to_string()));
            }
            _ => turn.handle_normally(),
        })
    }

    fn is_legacy(self) -> bool {
        self.generation == Generation::Legacy
    }

    fn greet(self, turn: &Turn) {
        let info = json!({"name": self.name, "version": "1"});
        let mut result = json!({"capabilities": {"tools": {}}});
        if self.is_legacy() {
            (result["protocolVersion"], result["serverInfo"]) = ("2025-11-25".into(), info);
        } else {
            result["supportedVersions"] = json!(["2026-07-28"]);
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": info});
        }
        turn.send(turn.result(result));
    }

    fn tools(self) -> Value {
        let schema =
            |names: &str| json!({"properties": Value::from_iter(names.split(' ').map(|name| (name, json!({}))))});
        json!({"tools": [
            {"name": "create_issue", "inputSchema": schema("project_id title description")},
            {
                "name": "list_issues",
                "inputSchema": schema("project_id scope created_after page per_page"),
                "annotations": {"readOnlyHint": self.is_list_a_read},
            },
        ]})
    }
}

fn lookups(server: &Server) -> usize {
    server.got("list_issues").len()
}

#[test]
fn a_pack_settles_a_lost_reply_on_a_later_page_and_is_named() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = Tracker { generation, old_issues: 200, ..TRACKER }.serve();
        let home = Home::with(&server, "");
        let call = home.run(CREATE).ends("done 1").call();
        assert_eq!((call["pack"].as_str(), server.ran(), lookups(&server)), (Some("gitlab"), 1, 6));
        home.plain(&format!("show {}", call["id"].as_str().unwrap())).says("gitlab, with its verify rule");
        home.plain("tools shop").says("pack gitlab");
    }
}

#[test]
fn an_older_effect_is_not_this_calls_and_no_settle_makes_a_pack_prove_absence() {
    let server = Tracker { old_issues: 110, commits: false, ..TRACKER }.serve();
    let home = Home::with(&server, "settle = '10ms'");
    home.run(CREATE).ends("in_doubt 0-1").says("cannot show that a call did not run");
    assert_eq!(server.got("create_issue").len(), 1);
}

#[test]
fn a_pack_makes_no_lookup_that_the_user_or_the_server_has_not_cleared() {
    let own_rule =
        "[peers.shop.tools.create_issue]\nverify = { tool = 'lookup', found = '$.charges[*]', unique = true }";
    for (tracker, rules) in [
        (Tracker { name: "my-tracker", ..TRACKER }, ""),
        (Tracker { is_list_a_read: false, ..TRACKER }, ""),
        (TRACKER, "packs = false"),
        (TRACKER, "hints = 'ignore'"),
        (TRACKER, "[peers.shop.tools.list_issues]\napprove = 'always'"),
        (TRACKER, "[peers.shop.tools.list_issues]\ncontract = 'unsafe'"),
        (TRACKER, own_rule),
    ] {
        let server = Tracker { commits: false, ..tracker }.serve();
        Home::with(&server, &format!("budget = '1s'\n{rules}")).run(CREATE).ends("in_doubt 0-1");
        assert_eq!(lookups(&server), 0, "{rules}");
    }
}

#[test]
fn a_guard_asks_about_a_repeat_unless_the_user_allows_repeats() {
    for (rules, second, effects) in [("", "already_ran!", 1), ("repeats = 'allow'", "passed", 2)] {
        let server = Tracker { result: Some("created"), ..TRACKER }.serve();
        let home = Home::empty();
        home.configure(&format!("[defaults]\n{rules}"));
        let client = Client::new(&home, &server, "--guard");
        let create = json!({"name": "create_issue", "arguments": {"project_id": "p", "title": "Fix"}});
        let outcomes = [(); 2].map(|()| guard_outcome(&client.answer(client.ask("tools/call", create.clone()))));
        assert_eq!((outcomes, server.ran()), (["passed".to_owned(), second.to_owned()], effects));
    }
}

#[test]
fn a_users_error_pattern_reads_a_result_with_no_mark() {
    let rules = "errors = [{ when = { code = [7, 8] }, in_doubt = true }, { with = ['code'] }]";
    for record in ["full", "hash"] {
        for (result, verdict) in
            [(r#"{"code": 7}"#, "in_doubt 0-1"), (r#"{"code": 9}"#, "failed 0-1"), (r#"{"id": 7}"#, "done 1")]
        {
            let server = Tracker { name: "my-tracker", result: Some(result), ..TRACKER }.serve();
            Home::with(&server, &format!("record = '{record}'\n{rules}")).run(CREATE).ends(verdict);
        }
    }
}

#[test]
fn a_case_applies_only_to_its_arguments() {
    let rules = r#"
        [[peers.shop.tools.create_issue.cases]]
        when = { title = "Fix" }
        verify.tool = "list_issues"
        verify.args = { scope = "title = {{args.title | quoted}}", created_after = "{{started}}", label = "{{args.label?}}" }
        verify.found = "$[*]"
        verify.where = { title = "{{args.title}}" }
    "#;
    let server = Tracker { name: "my-tracker", ..TRACKER }.serve();
    let home = Home::with(&server, rules);
    home.run("call shop create_issue title=Other").ends("in_doubt 0-1");
    assert_eq!(lookups(&server), 0);
    home.run(CREATE).ends("done 1");
    let [baseline, check] = &server.got("list_issues")[..] else { panic!("two lookups") };
    assert_eq!(baseline.arguments(), check.arguments());
    let since: jiff::Timestamp = check.arguments()["created_after"].as_str().unwrap().parse().unwrap();
    assert_eq!(*check.arguments(), json!({"scope": "title = \"Fix\"", "created_after": since.to_string()}));
    assert!((300..900).contains(&(jiff::Timestamp::now().as_second() - since.as_second())));
}

#[test]
fn on_error_looks_once_and_looks_again_for_a_retry() {
    let rules = r#"
        [peers.shop.tools.create_issue]
        errors = [{ contains = "sorry" }]
        verify = { tool = "list_issues", found = "$[*]", on_error = "at_once" }
    "#;
    let tracker = Tracker { name: "my-tracker", result: Some("sorry"), ..TRACKER };
    Home::with(&tracker.serve(), rules).run(CREATE).ends("done 1");

    let server = Tracker { commits: false, ..tracker }.serve();
    let home = Home::empty();
    home.configure(rules);
    let client = Client::new(&home, &server, "--guard");
    // Each attempt has a baseline and one check. The retry's own checks come between them.
    for expected_lookups in [2..3, 5..20] {
        let answer = client.answer(client.ask("tools/call", json!({"name": "create_issue", "arguments": {}})));
        assert_eq!(guard_outcome(&answer), "passed");
        assert!(expected_lookups.contains(&lookups(&server)), "{}", lookups(&server));
    }
}

#[test]
fn on_doubt_challenge_lets_the_retry_after_the_challenge_through() {
    let server = Tracker { name: "my-tracker", ..TRACKER }.serve();
    let home = Home::empty();
    home.configure("[defaults]\non_doubt = 'challenge'");
    let client = Client::new(&home, &server, "--guard");
    for effects in [1, 1, 2] {
        client.answer(client.ask("tools/call", json!({"name": "create_issue", "arguments": {}})));
        assert_eq!(server.ran(), effects);
    }
}

#[test]
fn a_title_with_other_punctuation_is_a_retry_and_another_title_is_not() {
    let server = Tracker { commits: false, ..TRACKER }.serve();
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard");
    for (title, sent) in [("Fix the login", 1), ("Fix login.", 1), ("Fix the logout", 2)] {
        let create = json!({"name": "create_issue", "arguments": {"project_id": "p", "title": title}});
        client.answer(client.ask("tools/call", create));
        assert_eq!(server.got("create_issue").len(), sent, "{title}");
    }
}

#[test]
fn a_corrected_retry_passes_if_its_lookup_finds_nothing() {
    let server = Tracker { commits: false, result: Some("bad label"), ..TRACKER }.serve();
    let home = Home::empty();
    home.configure("[defaults]\nerrors = [{ contains = 'bad label' }]");
    let client = Client::new(&home, &server, "--guard");
    for description in ["first try", "second try"] {
        let arguments = json!({"project_id": "p", "title": "Fix", "description": description});
        let answer = client.answer(client.ask("tools/call", json!({"name": "create_issue", "arguments": arguments})));
        assert_eq!(guard_outcome(&answer), "passed");
    }
}
