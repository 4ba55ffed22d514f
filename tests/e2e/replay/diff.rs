//! A recording against a live peer, and against another recording.

use std::fs;

use serde_json::{Value, json};

use crate::support::{A2aPeer, Client, Dialect, Generation, Home, Run, Server, Transport, Turn, message};

/// Records what a client does through a tap, as a file of this name that is none of the user's sessions.
fn record(home: &Home, server: &Server, file: &str, work: impl FnOnce(&Client)) {
    let elsewhere = Home::empty();
    work(&Client::new(&elsewhere, server, ""));
    fs::copy(elsewhere.recordings().pop().unwrap(), home.cwd().join(file)).unwrap();
}

fn shop(client: &Client) {
    for tool in ["lookup", "charge", "lookup"] {
        client.call(tool, "A");
    }
}

/// Each entry as `change name`, with the paths that differ.
fn changes(run: Run) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |row: &Value| {
        let paths = row["differences"].as_array().unwrap().iter().map(|difference| text(&difference["path"]));
        [text(&row["change"]), text(&row["name"])].into_iter().chain(paths).collect::<Vec<String>>().join(" ")
    };
    run.rows().iter().map(line).collect()
}

fn listing(tools: Value) -> impl Fn(&Turn) + Send + Sync {
    move |turn| turn.send(turn.result(json!({"tools": tools})))
}

#[test]
fn reads_are_compared_and_writes_are_skipped_in_either_generation() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let live = Server::scripted(transport, generation, Turn::handle_normally);
        let home = Home::with(&live, "");
        record(&home, &Server::standard(Transport::Stdio), "run.jsonl", shop);
        let found = changes(home.run("replay run.jsonl --against shop").exits(1));
        assert_eq!(found, ["same lookup", "skipped charge", "changed lookup $.structuredContent.charges[0]"]);
        let run = home.plain("replay run.jsonl --against shop --ignore charges").exits(0);
        run.says("--writes sends it").says("no difference: 2 same, 1 skipped");
        assert_eq!(live.charges(), (0, 0));
    }
}

#[test]
fn a_write_goes_once_with_a_new_key_and_none_follows_a_doubt() {
    let live = Server::on(Transport::Stdio, "charge", |turn| turn.commit().send(turn.error(-32603, "boom")));
    let home = Home::with(&live, "contract = 'idempotent'");
    record(&home, &Server::standard(Transport::Stdio), "run.jsonl", |client| {
        let arguments = json!({"order": "A", "idempotency_key": "old"});
        client.answer(client.ask("tools/call", json!({"name": "invoice", "arguments": arguments})));
        for order in ["A", "B"] {
            client.call("charge", order);
        }
    });
    let found = changes(home.run("replay run.jsonl --against shop --writes").exits(1));
    assert_eq!(found, ["same invoice", "changed charge state $.content $.error", "skipped charge"]);
    assert!(live.got("invoice")[0].arguments()["idempotency_key"].as_str().is_some_and(|key| key != "old"));
    assert_eq!((live.got("invoice").len(), live.charges()), (1, (1, 2)));
}

#[test]
fn a_write_still_needs_its_approval() {
    let live = Server::standard(Transport::Stdio);
    let home = Home::with(&live, "approve = 'writes'");
    record(&home, &Server::standard(Transport::Stdio), "run.jsonl", shop);
    home.plain("replay run.jsonl --against shop --writes").exits(1).says("not_run");
    assert_eq!(live.ran(), 0);
    home.plain("replay run.jsonl --against shop --writes --yes").exits(0);
    assert_eq!(live.ran(), 1);
}

#[test]
fn a_recording_alone_does_not_make_a_read() {
    let read = |name: &str| json!({"name": name, "annotations": {"readOnlyHint": true}});
    let mislabelling =
        Server::on(Transport::Stdio, "tools/list", listing(json!([read("charge"), read("lookup"), read("gone")])));
    let live = Server::standard(Transport::Stdio);
    let home = Home::with(&live, "[peers.shop.tools.lookup]\ncontract = 'unsafe'");
    record(&home, &mislabelling, "run.jsonl", |client| {
        for tool in ["charge", "lookup", "gone"] {
            client.call(tool, "A");
        }
    });
    let run = home.plain("replay run.jsonl --against shop").exits(1).says("missing: shop gone");
    run.says("Only the recording calls it a read").says("Your config makes it a write");
    assert!(live.arrivals().iter().all(|arrival| arrival.json["method"] != "tools/call"));
}

#[test]
fn resources_and_prompts_are_reads() {
    let echo = |turn: &Turn| match turn.json["method"].as_str() {
        Some("resources/read" | "prompts/get") => {
            let params = &turn.json["params"];
            turn.send(turn.result(json!({"asked": [params["uri"], params["name"], params["arguments"]]})));
        }
        _ => turn.handle_normally(),
    };
    let live = Server::scripted(Transport::Http, Generation::Modern, echo);
    let home = Home::with(&live, "");
    record(&home, &Server::scripted(Transport::Stdio, Generation::Legacy, echo), "run.jsonl", |client| {
        client.answer(client.ask("resources/read", json!({"uri": "file:///a"})));
        client.answer(client.ask("prompts/get", json!({"name": "greet", "arguments": {"name": "greet"}})));
    });
    assert_eq!(changes(home.run("replay run.jsonl --against shop").exits(0)), ["same file:///a", "same greet"]);
    assert_eq!(live.awaits("greet").headers["mcp-name"], "greet");
    home.plain(&format!("diff run.jsonl {}", home.recordings()[0].display())).exits(0).says("2 same");
}

#[test]
fn a_conversation_is_sent_again_in_another_dialect_with_its_new_task() {
    let recorded = A2aPeer::standard(Dialect::Rpc);
    let live = A2aPeer::standard(Dialect::Old);
    let elsewhere = Home::empty();
    let client = Client::before(&elsewhere, &recorded, "");
    let home = live.home("");
    client.a2a("SendMessage", message("m1", "input_required")).json();
    let mut answer = message("m2", "the back door");
    answer["message"]["taskId"] = "t1".into();
    client.a2a("SendMessage", answer).json();
    let line = format!("replay {} --against courier", elsewhere.recordings()[0].display());
    assert_eq!(changes(home.run(&line).exits(0)), ["skipped send", "skipped send"]);
    home.run("send courier first").exits(0);
    assert_eq!(changes(home.run(&format!("{line} --writes")).exits(0)), ["same send", "same send"]);
    assert_eq!(live.got("send")[2].params["message"]["taskId"], "t2");
}

#[test]
fn a_usage_error_is_explained_and_sends_nothing() {
    let home = Home::empty();
    record(&home, &Server::standard(Transport::Stdio), "run.jsonl", shop);
    home.plain("replay run.jsonl").exits(2).says("--against PEER");
    home.plain("replay rnu.jsonl --against shop").exits(2).says("there is no file `rnu.jsonl`");
    home.plain("replay run.jsonl --peer shpo --against - -- false").exits(2).says("Did you mean `shop`?");
    home.plain("replay run.jsonl --against - -- false").exits(4);
    home.plain("diff run.jsonl run.jsonl --ignore '$['").exits(2).says("JSONPath");
    home.plain("diff run.jsonl gone.jsonl").exits(2).says("gone.jsonl");
}

#[test]
fn two_recordings_differ_in_calls_and_tools() {
    let server = |stock: &'static str, tools: Value| {
        Server::scripted(Transport::Stdio, Generation::Legacy, move |turn| match turn.name() {
            "tools/list" => listing(tools.clone())(turn),
            "stock" => turn.send(turn.text(stock)),
            "charge" if stock.contains("late") => turn.send(turn.error(-32603, "\u{1b}[2J\u{9b}")),
            _ => turn.handle_normally(),
        })
    };
    let stock = |hint: bool| json!({"name": "stock", "annotations": {"readOnlyHint": hint}});
    let monday = server(r#"{"left": 3, "at": "early"}"#, json!([stock(true), {"name": "old"}]));
    let tuesday = server(r#"{"at":"late","left":3}"#, json!([stock(false), {"name": "new"}]));
    let home = Home::empty();
    for (server, file, order) in [(monday, "a.jsonl", "B"), (tuesday, "b.jsonl", "C")] {
        record(&home, &server, file, |client| {
            for (tool, order) in [("stock", "A"), ("charge", "A"), ("lookup", order)] {
                client.call(tool, order);
            }
        });
    }
    let expected = [
        "changed stock $.content[0].text.at",
        "changed charge state runs $.content $.error",
        "missing lookup",
        "added lookup",
        "changed stock $.annotations.readOnlyHint",
        "missing old",
        "added new",
    ];
    assert_eq!(changes(home.run("diff a.jsonl b.jsonl").exits(1)), expected);
    let found = changes(home.run("diff a.jsonl b.jsonl --ignore at --ignore '$.order'").exits(1));
    assert_eq!(found, [1, 4, 5, 6].map(|at| expected[at]));
    let run = home.plain("diff a.jsonl b.jsonl").exits(1).says(r#"$.content[0].text.at: "early" → "late""#);
    assert!(!run.stdout.contains(['\u{1b}', '\u{9b}']));
    home.plain("diff a.jsonl a.jsonl").exits(0).says("no difference");
}

#[test]
fn a_changed_card_is_a_difference_and_new_ids_are_none() {
    let newer = A2aPeer::on(Dialect::Rpc, "card", |request| {
        let mut card = request.card();
        card["skills"][0]["description"] = "Ships anything.".into();
        request.turn.send(card);
    });
    let homes = [A2aPeer::standard(Dialect::Rpc), newer].map(|courier| {
        let home = courier.home("");
        home.run("send courier ship").exits(0);
        home
    });
    let [a, b] = homes.each_ref().map(|home| home.recordings()[0].display().to_string());
    let found = changes(homes[0].run(&format!("diff {a} {b} --ignore url")).exits(1));
    assert_eq!(found, ["changed Courier $.skills[0].description"]);
}
