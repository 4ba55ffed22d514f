//! The catalog that a model is offered, and what comes of its tool calls.

use serde_json::{Value, json};

use super::{CHARGE_A, CHARGE_B, LOOKUP_A, assert_each_contains, end, lines};
use crate::harness::playbook::orders;
use crate::support::{A2aPeer, Api, Dialect, Generation, Home, Model, Server, Transport};

#[test]
fn parallel_calls_run_at_once_and_their_results_keep_their_order() {
    for api in Api::BOTH {
        // The first is answered only once the second has arrived.
        let server = Server::on(Transport::Stdio, "charge", |turn| turn.after("lookup").commit().succeed());
        let model = Model::calling(api, &[&[CHARGE_A, ("shop__lookup", "")]]);
        model.with("", &server, "").run("agent Go --yes").exits(0);
        assert_eq!(model.tool_results(), ["charged", r#"{"charges":[]}"#]);
    }
}

#[test]
fn a_call_that_cannot_be_sent_gets_an_error_and_the_others_run() {
    const CALLS: &[(&str, &str)] = &[
        ("shop__charge", r#"{"order": "A""#),
        ("shop__charge", r#"{"order": "A"}{"order": "B"}"#),
        ("shop__charge", r#"["A"]"#),
        ("shop.charg", "{}"),
        ("", "{}"),
        ("indoubt__verify", r#"{"call": 7}"#),
        CHARGE_B,
    ];
    for api in Api::BOTH {
        let model = Model::calling(api, &[CALLS]);
        let server = Server::standard(Transport::Http);
        let run = model.with("", &server, "").run("agent Go --yes").exits(0);
        let bad = "not valid JSON";
        let unknown = "no tool named";
        let told = [bad, bad, "not a JSON object", "nearest is `shop__charge`", unknown, "must be the id", "charged"];
        assert_each_contains(&model.tool_results(), &told);
        let errors = lines(&run, "tool").into_iter().filter(|line| line["is_error"] == true && line["call"].is_null());
        assert_eq!((errors.count(), orders(&server)), (6, vec!["B".into()]));
    }
}

#[test]
fn a_tools_own_error_is_passed_on_as_one() {
    let declined = json!({"isError": true, "content": [{"type": "text", "text": "card declined"}]});
    let server = Server::on(Transport::Http, "charge", move |turn| turn.send(turn.result(declined.clone())));
    let model = Model::calling(Api::Anthropic, &[&[CHARGE_A]]);
    model.with("", &server, "").run("agent Go --yes").exits(0);
    assert_each_contains(&model.tool_results(), &["does not mean that nothing happened.\n\ncard declined"]);
    assert_eq!((&model.latest()["messages"][2]["content"][0]["is_error"], server.charges()), (&json!(true), (1, 0)));
}

#[test]
fn a_write_is_denied_when_there_is_nobody_to_ask() {
    for api in Api::BOTH {
        let model = Model::calling(api, &[&[CHARGE_A, LOOKUP_A], &[CHARGE_A]]);
        let server = Server::standard(Transport::Http);
        let home = model.with("", &server, "");
        home.run("agent Go").exits(4).says("Add --yes");
        assert_each_contains(&model.tool_results(), &["was denied", "charges", "was denied"]);
        assert_eq!((home.verdicts("name:charge"), server.charges()), (vec!["not_run 0".to_owned(); 2], (0, 0)));
    }
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A]]);
    let server = Server::standard(Transport::Http);
    model.with("", &server, "approve = 'never'").run("agent Go").exits(0);
    assert_eq!(server.ran(), 1);
}

#[test]
fn the_operator_approves_one_write_and_denies_another() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[CHARGE_B]]);
    let server = Server::standard(Transport::Http);
    let home = model.with("", &server, "");
    let run = home.spawn_on_terminal("agent Go");
    home.run(&format!("deny {} --reason 'not today'", home.await_call("state:held"))).exits(0);
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    assert_eq!((run.wait(), orders(&server)), (4, vec!["B".into()]));
    assert_each_contains(&model.tool_results(), &["not today", "charged"]);
}

#[test]
fn names_and_schemas_are_made_to_fit_and_calls_reach_the_real_tools() {
    let long = "x".repeat(70);
    let names = ["a.b".to_owned(), "a_b".into(), "a/b".into(), "支払い".into(), format!("{long}1"), format!("{long}2")];
    for api in Api::BOTH {
        let schema = json!({"oneOf": [{"properties": {"page[size]": {"type": "integer"}}}, {"properties": {"n": {}}}]});
        let tools = Value::from_iter(names.iter().map(|name| json!({"name": name, "inputSchema": schema})));
        let server =
            Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.json["method"].as_str() {
                Some("tools/list") => turn.send(turn.result(json!({"tools": tools}))),
                Some("tools/call") => turn.send(turn.text(&format!("{} {}", turn.name(), turn.arguments()))),
                _ => turn.handle_normally(),
            });
        let model = Model::scripted(api, |request| {
            let names = request.tool_names();
            let calls = Vec::from_iter(names[..6].iter().map(|name| (name.as_str(), r#"{"page_size_": 5}"#)));
            if request.nth == 1 { request.call(&calls) } else { request.say("Done.") }
        });
        model.with("", &server, "").run("agent Go --yes").exits(0);
        assert_eq!(model.tool_results(), names.each_ref().map(|name| format!(r#"{name} {{"page[size]":5}}"#)));
        assert_eq!(model.tools()[1].0, "shop__a_b");
    }
}

#[test]
fn only_the_chosen_peers_are_offered_and_one_that_is_down_is_left_out() {
    let model = Model::calling(Api::OpenAi, &[]);
    let server = Server::standard(Transport::Http);
    let home = model.with("", &server, "[peers.gone]\ncommand = 'false'");
    let local = Server::standard(Transport::Http);
    std::fs::write(home.cwd().join("indoubt.toml"), format!("[peers.local]\n{}", local.address())).unwrap();
    let offered = || Vec::from_iter(model.tools().into_iter().map(|(name, _)| name));

    home.run("agent Go").exits(0).says("The peer gone is down");
    assert_eq!(offered(), ["shop__charge", "shop__invoice", "shop__lookup", "indoubt__verdict", "indoubt__verify"]);
    assert!(local.arrivals().is_empty());
    home.run("agent Go --peer local --peer local").exits(0);
    assert_each_contains(&offered(), &["local__", "local__", "local__", "indoubt__", "indoubt__"]);
}

fn home_with_peer(model: &Model, courier: &A2aPeer) -> Home {
    courier.home(&model.table(""))
}

#[test]
fn an_agent_is_one_tool_and_its_question_can_be_answered() {
    const TURNS: &[&[(&str, &str)]] = &[
        &[("courier__send", r#"{"text": "input_required", "task": "", "context": null}"#)],
        &[("courier__send", r#"{"text": "The red one", "task": "t1"}"#)],
        &[("courier__send", r#"{"text": "Read this", "file": "notes.txt"}"#)],
    ];
    for (api, dialect) in [(Api::OpenAi, Dialect::Rpc), (Api::Anthropic, Dialect::Rest), (Api::OpenAi, Dialect::Old)] {
        let model = Model::calling(api, TURNS);
        let courier = A2aPeer::standard(dialect);
        home_with_peer(&model, &courier).run("agent Go --yes").exits(0);
        assert_each_contains(&model.tool_results(), &["Which door?", "shipped", "no `file`"]);
        assert_eq!((courier.sends(), courier.states()), ((2, 1), vec!["completed".into()]));
        assert!(model.requests()[0].text.contains("ship: Ships an order."));
    }
}

#[test]
fn a_task_that_is_left_waiting_shows_in_the_exit_code() {
    let model = Model::calling(Api::OpenAi, &[&[("courier__send", r#"{"text": "input_required"}"#)]]);
    let courier = A2aPeer::standard(Dialect::Rpc);
    assert_eq!(end(&home_with_peer(&model, &courier).run("agent Go --yes").exits(5))["state"], "needs_input");
}

#[test]
fn a_lost_message_starts_one_task_however_often_it_is_asked_for() {
    const SHIP: &[(&str, &str)] = &[("courier__send", r#"{"text": "ship A"}"#)];
    let lose = |dialect| {
        A2aPeer::on(dialect, "send", |request| {
            request.finish(&request.start());
            request.hang_up();
        })
    };
    let model = Model::calling(Api::Anthropic, &[SHIP]);
    let courier = lose(Dialect::Rpc);
    home_with_peer(&model, &courier).run("agent Go --yes").exits(0);
    assert_each_contains(&model.tool_results(), &["shipped"]);
    assert_eq!(courier.sends(), (1, 1));

    let model = Model::calling(Api::OpenAi, &[SHIP, SHIP]);
    let courier = lose(Dialect::Old);
    home_with_peer(&model, &courier).run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown"; 2]);
    assert_eq!(courier.sends(), (1, 1));
}
