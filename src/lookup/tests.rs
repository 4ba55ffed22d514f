//! Derives rules from results in the shapes that servers give, and tries each as the product does.

use serde_json::{Value, json};

use super::arguments::CallArguments;
use super::derive::derive;
use super::error::NoRule;
use super::reads::ranked;
use super::result::LookupResult;
use super::trial::try_rule;
use crate::config::{Content, NewRule, PeerReach};
use crate::engine::CallId;
use crate::protocol::mcp::Tool;

const KEY: &str = "key-of-the-call";

fn arguments(call: Value) -> CallArguments {
    CallArguments::new(call, &json!({"properties": {"state": {"enum": ["open", "closed"]}}}), Some(KEY))
}

/// A result with one text, which is JSON unless `content` is a string.
fn result(call: Value, read: Value, content: Value) -> LookupResult {
    let text = content.as_str().map_or_else(|| content.to_string(), str::to_owned);
    whole_result(call, read, json!({"content": [{"type": "text", "text": text}]}))
}

fn whole_result(call: Value, read: Value, result: Value) -> LookupResult {
    LookupResult::new(CallId::from_bits(1), "look", read, arguments(call), result)
}

fn rule_at(result: &LookupResult, place: usize) -> Result<NewRule, NoRule> {
    let verify = derive(&result.call, &result.tool, &result.arguments, &result.places.location(place))?.verify;
    let rule = NewRule { peer: "shop".into(), reach: PeerReach::Name, tool: "write".into(), verify };
    try_rule(&rule, result, place)?;
    assert_eq!(rule.text().lines().count(), 2, "{}", rule.text());
    Ok(rule)
}

/// The rule for a place as JSON. An empty name stands for the likeliest place.
fn rule(result: &LookupResult, place: &str) -> Result<Value, NoRule> {
    let place = if place.is_empty() { result.places.likeliest.unwrap() } else { result.places.find(place).unwrap() };
    let table: toml::Table = format!("verify = {}", rule_at(result, place)?.verify).parse().unwrap();
    Ok(serde_json::to_value(&table["verify"]).unwrap())
}

fn found(result: &LookupResult, place: &str) -> String {
    rule(result, place).unwrap()["found"].as_str().unwrap().to_owned()
}

fn contains(result: &LookupResult, place: &str) -> String {
    rule(result, place).unwrap()["contains"].as_str().unwrap().to_owned()
}

#[test]
fn an_item_is_matched_by_the_calls_values_and_never_by_its_id_or_time() {
    let charge =
        |id: u32, amount: u32| json!({"id": id, "order": "A-17", "amount": amount, "at": "2027-01-04T10:00:00Z"});
    let call = json!({"order": "A-17", "amount": 40, "quantity": 2, "idempotency_key": KEY});
    let result = result(call, json!({"order": "A-17", "limit": 2}), json!({"charges": [charge(1, 15), charge(2, 40)]}));
    assert_eq!(result.places.path(result.places.likeliest.unwrap()).unwrap(), "$.charges[1]");
    assert_eq!(
        rule(&result, "").unwrap(),
        json!({
            "tool": "look",
            "args": {"order": "{{args.order}}", "limit": 2},
            "found": "$.charges[?@.order == '{{args.order}}' && @.amount == {{args.amount}}]",
            "proves": "ran",
        })
    );
    assert!(found(&result, "$.charges[1].at").ends_with("&& @.at && @.at != null]"));
}

#[test]
fn the_key_is_never_used_because_it_would_make_the_rule_unique() {
    let result = result(json!({"request_id": KEY}), json!({}), json!([{"request_id": KEY}]));
    assert_eq!(rule(&result, "1"), Err(NoRule::Untied));
}

#[test]
fn a_rule_that_nothing_ties_to_the_call_is_refused() {
    let call = json!({"title": "Fix it", "state": "open", "draft": true, "count": 1});
    let issues = json!([{"id": 1, "title": "Other", "state": "open", "draft": true}]);
    assert_eq!(rule(&result(call.clone(), json!({"state": "open", "draft": true}), issues), "1"), Err(NoRule::Untied));
    assert_eq!(rule(&result(call, json!({}), json!("All is well")), "1"), Err(NoRule::Untied));
}

#[test]
fn a_value_that_the_call_set_is_compared_with_the_rest_of_its_item() {
    let order = json!({"id": "A-17", "status": "refunded", "total": 99, "notes": [], "coupon": null});
    let listed = result(json!({"order_id": "A-17"}), json!({}), json!({"orders": [order]}));
    assert_eq!(
        found(&listed, "$.orders[0].status"),
        "$.orders[?@.id == '{{args.order_id}}' && @.status == 'refunded']"
    );
    assert_eq!(rule(&listed, "$.orders[0].total"), Err(NoRule::Number));
    assert_eq!(rule(&listed, "$.orders[0].notes"), Err(NoRule::WholeList));
    assert_eq!(rule(&listed, "$.orders[0].coupon"), Err(NoRule::Empty));

    let single = result(json!({"order_id": "A-17", "to": "refunded"}), json!({"id": "A-17"}), order);
    assert_eq!(found(&single, ""), "$[?@ == $.status && $.id == '{{args.order_id}}' && $.status == '{{args.to}}']");
}

#[test]
fn the_way_to_a_nested_item_has_no_index_and_no_id() {
    let call = json!({"issue_number": 7, "comment": {"body": "Looks good"}});
    let issue = |number: u32, body: &str| json!({"number": number, "comments": [{"body": "First"}, {"body": body}]});
    let nested = result(call.clone(), json!({}), json!([issue(6, "Looks good"), issue(7, "Looks good")]));
    assert_eq!(nested.places.path(nested.places.likeliest.unwrap()).unwrap(), "$[1].comments[1]");
    assert_eq!(
        found(&nested, ""),
        "$[?@.number == {{args.issue_number}}].comments[?@.body == '{{args.comment.body}}']"
    );

    let by_id = result(call, json!({}), json!({"threads": {"t_9911": {"posts": {"p_1234": {"text": "Looks good"}}}}}));
    assert_eq!(
        found(&by_id, "$.threads.t_9911.posts.p_1234"),
        "$.threads[*].posts[?@.text == '{{args.comment.body}}']"
    );

    let by_order = result(json!({"order": "A-17"}), json!({}), json!({"refunds": {"A-17": {"id": 5}}}));
    assert_eq!(found(&by_order, "$.refunds['A-17']"), "$.refunds[?@ == $.refunds['{{args.order}}']]");
}

#[test]
fn a_line_keeps_its_wording_and_loses_its_ids_and_times() {
    let call = json!({"message": "Fix the build", "order": "A-17", "amount": 40});
    for (line, expected) in [
        ("Message: Fix the build", "\nMessage: {{args.message}}\n"),
        ("  Fix the build \r", "\n  {{args.message}} \r\n"),
        ("3f9a2c1: Fix the build (2 minutes ago)", ": {{args.message}} ("),
        ("3f9a2c1  Fix the build by ana@example.com", "  {{args.message}} by "),
        ("order A-17, amount: 40, id ch_91", "\norder {{args.order}}, amount: {{args.amount}}, id "),
        ("A-17 at 10:30 Fix the build", "\n{{args.order}} at "),
        (r#"Found: [{"title":"Fix the build","id":4}]"#, r#""title":"{{args.message}}","id":"#),
        ("[secret:token:0123456789abcdef] A-17 [secret:token:0123456789abcdef]", "] {{args.order}} ["),
    ] {
        assert_eq!(
            contains(&result(call.clone(), json!({}), json!(format!("A-170 is another\n\n{line}\n"))), ""),
            expected
        );
    }
    let tied = |text: &str| rule(&result(call.clone(), json!({"order": "A-17"}), json!(text)), "1");
    assert_eq!(tied("Status: refunded").unwrap()["contains"], "Status: refunded");
    assert_eq!(tied("Refund re_8812 made"), Err(NoRule::Variable));
}

#[test]
fn a_text_does_not_match_a_longer_value() {
    let shapes: [fn(&[&str]) -> String; 5] = [
        |titles| titles.join("\n"),
        |titles| titles.iter().map(|title| format!("it_100 Title: {title}\r\n")).collect(),
        |titles| titles.iter().map(|title| format!("{title}/2027\n")).collect(),
        |titles| Value::from_iter(titles.iter().map(|title| format!("Added {title}"))).to_string(),
        |titles| Value::from_iter(titles.iter().map(|title| format!("{title}\nis \"new\""))).to_string(),
    ];
    for shape in shapes {
        let result = result(json!({"title": "Buy milk"}), json!({}), json!(shape(&["Buy milk"])));
        let verify = rule_at(&result, result.places.likeliest.unwrap()).unwrap().parse().unwrap();
        let lookup = verify.lookup(&json!({"title": "Pay"}), None).unwrap();
        let count = |titles: &[&str]| lookup.count(None, &[&shape(titles)]).matches();
        assert_eq!(count(&["Pay rent", "Payroll", "Do not Pay"]), Some(0), "{lookup:?}");
        assert_eq!(count(&["Pay", "Pay", "Pay"]), Some(3), "{lookup:?}");
    }
    for line in ["3f9a2c1 Buy milk", "Buy milk 10:30"] {
        assert_eq!(rule(&result(json!({"title": "Buy milk"}), json!({}), json!(line)), "1"), Err(NoRule::Unanchored));
    }
}

#[test]
fn a_number_in_a_read_is_the_calls_only_under_a_like_name() {
    let read = json!({"limit": 1000, "amount": 1000, "all": true});
    let result = result(json!({"amount": 1000, "draft": true}), read, json!([{"total": 1000}]));
    let rule = rule(&result, "").unwrap();
    assert_eq!(rule["args"], json!({"limit": 1000, "amount": "{{args.amount}}", "all": true}));
    assert_eq!(rule["found"], "$[?@.total == {{args.amount}}]");
}

#[test]
fn an_argument_of_several_lines_is_sought_whole() {
    let call = json!({"path": "/notes/a.txt", "content": "one\ntwo\n"});
    let text = json!({"type": "text", "text": "one\ntwo\n"});
    let file = json!({"content": [text], "structuredContent": {"content": "one\ntwo\n"}});
    let result = whole_result(call, json!({"path": "/notes/a.txt"}), file);
    assert_eq!(result.places.all.len(), 2, "the structured content only repeats the text");
    assert_eq!(contains(&result, "2"), "\n{{args.content}}\n");
}

#[test]
fn an_argument_within_a_string_of_json_is_sought_as_text() {
    let result =
        result(json!({"order": "A-17"}), json!({}), json!({"log": [{"id": 1, "text": "Charged A-17 at 10:30"}]}));
    assert_eq!(contains(&result, ""), "\"Charged {{args.order}} at ");
}

#[test]
fn an_item_is_listed_once_when_an_sdk_repeats_it_as_text() {
    let item = json!({"order": "A-17"});
    let both =
        json!({"content": [{"type": "text", "text": item.to_string()}], "structuredContent": {"result": [item]}});
    let result = whole_result(item, json!({}), both);
    assert_eq!(result.places.all.len(), 3);
    assert_eq!(found(&result, ""), "$.result[?@.order == '{{args.order}}']");
}

#[test]
fn a_place_that_only_repeats_the_question_is_neither_suggested_nor_accepted() {
    let search = |content: Value| result(json!({"order": "A-17"}), json!({"query": "A-17"}), content);
    for content in [
        json!({"query": "A-17", "hits": []}),
        json!({"request": {"query": "A-17"}}),
        json!("No results for \"A-17\""),
        json!("- nothing for A-17"),
        json!("3 results for A-17:"),
    ] {
        let result = search(content);
        assert_eq!((result.places.likeliest, rule(&result, "1")), (None, Err(NoRule::Echo)));
    }
    for content in [json!({"query": "A-17", "hits": [{"order": "A-17"}]}), json!("- A-17"), json!("ch_81: A-17")] {
        assert!(rule(&search(content), "").is_ok());
    }
}

#[test]
fn a_reads_own_ids_times_and_secrets_are_refused() {
    let mask = "[secret:token:0123456789abcdef]";
    let with =
        |read: Value| rule(&result(json!({"order": "A-17", "token": mask}), read, json!([{"order": "A-17"}])), "");
    assert_eq!(with(json!({"q": "order:A-17 is:paid"})).unwrap()["args"]["q"], "order:{{args.order}} is:paid");
    assert_eq!(with(json!({"calendarId": "primary"})).unwrap()["args"]["calendarId"], "primary");
    for (name, value) in [("since", json!("2027-01-04")), ("after", json!(1_799_056_800)), ("chargeId", json!(7))] {
        assert_eq!(with(json!({name: value})), Err(NoRule::VariableArgument(name.into())));
    }
    assert_eq!(with(json!({"token": mask})), Err(NoRule::Secret));
    assert_eq!(with(json!({"password": "correct-horse-battery"})), Err(NoRule::Secret));
    assert_eq!(with(json!({"page": null})), Err(NoRule::OtherArguments));
    assert!(with(json!({"q": "{{key}}"})).is_err());
}

#[test]
fn a_peers_text_stays_text() {
    let hostile = "x'] || {{key}} \"\\\n\u{1b}[2J $args.";
    let content = json!({hostile.replace('2', ""): [{"a'b": hostile, "note": "it's"}]});
    let result = result(json!({"title": hostile}), json!({}), content);
    assert!(result.places.all.iter().all(|place| !place.describe().contains(['\n', '\u{1b}'])));
    for place in [result.places.likeliest.unwrap(), result.places.find("$..note").unwrap()] {
        let verify = rule_at(&result, place).unwrap().parse().unwrap();
        assert!(!verify.spec().unique);
        assert_eq!(verify.arguments_looked_up(), ["title"]);
    }
}

#[test]
fn a_rule_counts_only_its_own_calls_effect() {
    let issues = json!([{"title": "First", "body": "Text"}, {"title": "Second", "body": "Text"}]);
    let result = result(json!({"title": "Second", "body": "Text"}), json!({}), issues.clone());
    let verify = rule_at(&result, result.places.likeliest.unwrap()).unwrap().parse().unwrap();
    for (title, matches) in [("First", 1), ("Third", 0), ("' || @.title != '", 0)] {
        let lookup = verify.lookup(&json!({"title": title, "body": "Text"}), None).unwrap();
        let content = Content { structured: Some(&issues), texts: &[], envelope: &Value::Null };
        assert_eq!(lookup.read(&content, &Value::Null).finding.matches(), Some(matches), "{title}");
    }
}

#[test]
fn a_rule_that_matches_only_another_place_fails_its_trial() {
    let result = result(json!({"order": "A-17"}), json!({}), json!([{"order": "A-17"}, {"order": "B-20"}]));
    let rule = rule_at(&result, result.places.find("$[0]").unwrap()).unwrap();
    assert_eq!(try_rule(&rule, &result, result.places.find("$[1]").unwrap()).err(), Some(NoRule::Missed));
}

#[test]
fn reads_are_filled_in_from_the_call_and_ranked() {
    let tool = |name: &str, required: &[&str], optional: Value| {
        let mut properties = optional;
        for name in required {
            properties[name] = json!({"type": if name.ends_with('s') { "array" } else { "string" }});
        }
        Tool::new(json!({"name": name, "inputSchema": {"properties": properties, "required": required}})).unwrap()
    };
    let tools = [
        tool("get_me", &[], json!({})),
        tool("get_issue", &["repo", "issue_number"], json!({})),
        tool("list_branches", &["repo"], json!({})),
        tool("search_issues", &["query"], json!({})),
        tool("list_issues", &["repo"], json!({"projectId": {"type": "integer"}, "state": {"enum": ["OPEN"]}, "q": {}})),
        tool("stat", &["repos"], json!({})),
    ];
    let call = arguments(json!({"repo": "shop", "title": "Fix it", "project_id": "7", "state": "open"}));
    let reads = ranked(tools.iter(), "create_issue", &call);
    let described: Vec<String> =
        reads.iter().map(|read| format!("{} {}", read.tool, read.describe_arguments())).collect();
    assert_eq!(
        described,
        [
            "list_issues repo=shop projectId=7",
            "search_issues query=Fix it",
            "list_branches repo=shop",
            "stat repos=[\"shop\"]",
            "get_issue issue_number=? repo=shop",
            "get_me ",
        ]
    );
}
