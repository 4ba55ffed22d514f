use serde_json::{Map, Value, json};

use super::*;
use crate::engine::Contract;

struct Server(&'static str, Vec<Value>);

impl ListedServer for Server {
    fn name(&self) -> Option<&str> {
        Some(self.0)
    }

    fn definition(&self, tool: &str) -> Option<&Value> {
        self.1.iter().find(|definition| definition["name"] == tool)
    }
}

/// A name that ends in `*` is required.
fn tool(name: &str, arguments: &str, is_read: bool) -> Value {
    let names = || arguments.split_whitespace();
    let properties: Map<String, Value> = names().map(|name| (name.replace('*', ""), json!({}))).collect();
    let required: Vec<&str> = names().filter_map(|name| name.strip_suffix('*')).collect();
    let schema = json!({"properties": properties, "required": required});
    json!({"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": is_read}})
}

fn layers(table: &Table) -> impl Iterator<Item = &RuleOverrides> {
    let cases = table.rules.cases.as_deref().unwrap_or_default();
    cases.iter().map(|case| &case.rules).chain([&table.rules])
}

#[test]
fn no_pack_lifts_an_approval_or_promises_a_time() {
    for pack in &PACKS {
        let tables = pack.parse().unwrap_or_else(|error| panic!("{error}"));
        assert!(tables.iter().any(|table| !table.arguments.is_empty()), "{} fits any server", pack.name);
        for (table, rules) in tables.iter().flat_map(|table| layers(table).map(move |rules| (table, rules))) {
            assert!(matches!(rules.contract, None | Some(Contract::Unsafe | Contract::Idempotent)), "{}", table.tools);
            let allowed = RuleOverrides {
                contract: None,
                identity: None,
                repeats: None,
                on_doubt: None,
                verify: None,
                errors: None,
                cases: None,
                ..rules.clone()
            };
            assert_eq!(format!("{allowed:?}"), format!("{:?}", RuleOverrides::default()), "{}", table.tools);
            assert!(rules.verify.as_ref().is_none_or(|verify| !verify.spec().unique), "{}", table.tools);
        }
    }
}

#[test]
fn a_rule_that_no_longer_fits_is_dropped() {
    let commit = || tool("git_commit", "repo_path* message*", false);
    let has_lookup = |server: &'static str, commit: Value, log: Value| {
        rules_for(&Server(server, vec![commit, log]), "git_commit", None).map(|(_, rules)| rules.verify.is_some())
    };
    let log = |arguments, is_read| tool("git_log", arguments, is_read);
    assert_eq!(has_lookup("mcp-git", commit(), log("repo_path* max_count since", true)), Some(true));
    assert_eq!(has_lookup("mcp-git", commit(), log("repo_path* max_count", false)), Some(false));
    assert_eq!(has_lookup("mcp-git", commit(), log("repo_path* limit", true)), Some(false));
    assert_eq!(has_lookup("mcp-git", commit(), log("repo_path* max_count branch*", true)), Some(false));
    assert_eq!(has_lookup("my-git", commit(), log("repo_path* max_count", true)), None);
    assert_eq!(has_lookup("mcp-git", tool("git_commit", "path* message*", false), log("repo_path*", true)), None);
}

#[test]
fn a_new_argument_ends_an_idempotent_contract() {
    let contract = |arguments| {
        let server = Server("secure-filesystem-server", vec![tool("write_file", arguments, false)]);
        rules_for(&server, "write_file", None).and_then(|(_, rules)| rules.contract)
    };
    assert_eq!(contract("path* content*"), Some(Contract::Idempotent));
    assert_eq!(contract("path* content* append"), None);
}

#[test]
fn a_glob_applies_only_beside_a_tool_that_the_pack_knows() {
    let click = || tool("browser_click", "target", false);
    assert!(rules_for(&Server("Playwright", vec![click()]), "browser_click", None).is_none());
    let server = Server("Playwright", vec![click(), tool("browser_navigate", "url*", false)]);
    assert!(rules_for(&server, "browser_click", None).is_some());
}

/// Counts a write's effects in a result, for the servers that no test can run. Their tools are as they are published.
fn count(server: &'static str, write: (&str, Value), read: (&str, &str), result: &str) -> Option<u32> {
    let (name, arguments) = write;
    let pack = PACKS.iter().find(|pack| pack.server == server)?;
    let own = pack.tables().iter().find(|table| table.tools == name)?.arguments.join(" ");
    let server = Server(server, vec![tool(name, &own, false), tool(read.0, read.1, true)]);
    let lookup = rules_for(&server, name, Some(&arguments))?.1.verify?.lookup(&arguments, None).unwrap();
    let content = crate::config::Content { structured: None, texts: &[result], envelope: &Value::Null };
    lookup.read(&content, &Value::Null).finding.matches()
}

#[test]
fn githubs_writes_are_found_in_its_lists() {
    let count = |write, read, result: Value| count("github-mcp-server", write, read, &result.to_string());
    let issues = ("list_issues", "owner* repo* after direction labels orderBy perPage since state");
    let listed = json!({"issues": [{"title": "Don&#39;t &lt;crash&gt;"}, {"title": "Crash"}], "totalCount": 2});
    let issue = |method| json!({"method": method, "owner": "o", "repo": "r", "title": "Don't > crash"});
    assert_eq!(count(("issue_write", issue("create")), issues, listed.clone()), Some(1));
    assert_eq!(count(("issue_write", issue("update")), issues, listed), None);

    let comment = json!({"owner": "o", "repo": "r", "issue_number": 1, "pullNumber": 1, "body": "Looks **good**"});
    let comments = json!([{"id": 1, "body": "Looks good to me"}, {"id": 2, "body": "Looks **good**"}]);
    let read = ("issue_read", "method* owner* repo* issue_number* page perPage");
    assert_eq!(count(("add_issue_comment", comment.clone()), read, comments.clone()), Some(1));
    let read = ("pull_request_read", "method* owner* repo* pullNumber* after page perPage");
    let threads = json!({"review_threads": [{"comments": comments}]});
    assert_eq!(count(("add_reply_to_pull_request_comment", comment), read, threads), Some(1));

    let push = json!({"owner": "o", "repo": "r", "branch": "b", "base": "b", "message": "Fix", "title": "Fix"});
    let read = ("list_commits", "owner* repo* author page path perPage sha since until");
    assert_eq!(count(("push_files", push.clone()), read, json!([{"commit": {"message": "Fix"}}])), Some(1));
    let read = ("list_pull_requests", "owner* repo* base direction head page perPage sort state");
    assert_eq!(count(("create_pull_request", push), read, json!([{"title": "Fix"}])), Some(1));
    let gists = json!([{"files": {"a.txt": {"filename": "a.txt"}}}]);
    let read = ("list_gists", "page perPage since username");
    assert_eq!(count(("create_gist", json!({"filename": "a.txt"})), read, gists), Some(1));
}

#[test]
fn a_slack_message_is_found_only_as_a_whole_row() {
    let history = "MsgID,Text,Cursor\n1,\"Its done, thanks\",\n2,done,\n3,not done,\n";
    for (text, expected) in [("It's done, thanks!", 1), ("done", 1), ("thanks", 0)] {
        let write = ("conversations_add_message", json!({"channel_id": "C1", "text": text}));
        let read = ("conversations_history", "channel_id* cursor limit");
        assert_eq!(count("Slack MCP Server", write, read, history), Some(expected), "{text}");
    }
}

#[test]
fn a_search_that_repeats_its_query_shows_no_mail() {
    let count = |result| {
        let write = ("send_gmail_message", json!({"to": "a@example.com", "subject": "Invoice"}));
        count("google_workspace", write, ("search_gmail_messages", "query* page_size include_headers"), result)
    };
    assert_eq!(count("No messages found for query: 'Subject: Invoice'"), Some(0));
    assert_eq!(
        count("  1. Message ID: 1\n     Subject: Invoice\n  2. Message ID: 2\n     Subject: Invoice 2"),
        Some(1)
    );
}
