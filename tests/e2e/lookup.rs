//! Settling a doubt that has no verify rule, and saving one from a read's result.

use std::fs;

use serde_json::json;

use crate::support::{Client, Generation, Home, Server, Transport, Turn, guard_outcome};

const RULE: &str = "[peers.shop.tools.charge]\n\
    verify = { tool = \"lookup\", args = { order = \"{{args.order}}\" }, found = \"$.charges[?@.order == '{{args.order}}']\", proves = \"ran\" }\n";

/// A server whose `lookup` takes an order, and whose charges run and then end as `after_commit` says.
pub fn shop(transport: Transport, after_commit: fn(&Turn)) -> Server {
    Server::scripted(transport, Generation::Legacy, move |turn| match turn.name() {
        "charge" => after_commit(turn.commit()),
        "tools/list" => {
            let order = json!({"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]});
            let read = json!({"readOnlyHint": true});
            turn.send(turn.result(json!({"tools": [
                {"name": "balance", "inputSchema": {"type": "object"}, "annotations": read},
                {"name": "charge", "inputSchema": order},
                {"name": "get_refund", "inputSchema": order},
                {"name": "lookup", "inputSchema": order, "annotations": read},
            ]})));
        }
        _ => turn.handle_normally(),
    })
}

fn fail(turn: &Turn) {
    turn.send(turn.error(-32603, "boom"));
}

fn config(home: &Home) -> String {
    fs::read_to_string(home.path().join("config.toml")).unwrap_or_default()
}

#[test]
fn a_rule_saved_from_one_doubt_settles_the_next_by_itself() {
    for transport in Transport::BOTH {
        let server = shop(transport, Turn::hang_up);
        let home = Home::empty();
        let before = format!("# My servers\n[peers.shop]   # the test shop\n{}\n# attempts = 2\n", server.address());
        home.configure(&before);
        let id = home.run("call shop charge order=A-17").ends("in_doubt 0-1").id();
        home.plain(&format!("show {id}")).says(&format!("indoubt verify {id}  looks for its effect"));

        let offer = home.run(&format!("verify {id}")).ends("in_doubt 0-1").says("no verify rule").call();
        assert_eq!(offer["reads"].as_array().unwrap().len(), 2, "a name does not make `get_refund` a read");
        assert_eq!(offer["reads"][0]["arguments"], json!({"order": "A-17"}));
        home.plain(&format!("verify {id}")).exits(3).says(&format!("indoubt verify {id} --with lookup"));
        assert!(server.got("lookup").is_empty());

        home.plain(&format!("verify {id} --with lookup")).exits(3).says(&format!("indoubt verify {id} --effect 2"));
        let tried = home.run(&format!("verify {id} --effect 2")).ends("in_doubt 0-1").call();
        assert_eq!((&tried["rule"]["toml"], &tried["rule"]["saved"]), (&json!(RULE), &json!(false)));
        assert_eq!(home.show(tried["lookup"]["id"].as_str().unwrap())["parent"], id);
        assert_eq!((config(&home), server.got("lookup").len()), (before.clone(), 1));

        let saved = home.run(&format!("verify {id} --effect 2 --save")).ends("done 1").call();
        assert!(saved["rests_on"].to_string().contains("operator"), "{saved}");
        assert_eq!(config(&home), format!("{before}\n{RULE}"));
        home.run("call shop charge order=B-20").ends("done 1");
        assert_eq!(server.charges(), (2, 2));
        home.run(&format!("verify {id} --effect 2 --save")).exits(2).says("already has a verify rule");
    }
}

#[test]
fn a_running_guard_makes_the_read_and_uses_the_saved_rule() {
    for transport in Transport::BOTH {
        let server = shop(transport, fail);
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        assert_eq!(guard_outcome(&client.call("charge", "A-17")), "passed!");
        let id = home.await_call("state:in_doubt");
        let saved = home.run(&format!("verify {id} --with lookup --effect '$.charges[0]' --save")).ends("done 1");
        assert_eq!((config(&home).as_str(), saved.stderr.as_str()), (RULE, ""));
        assert_eq!(server.got("initialize").len(), 1, "the read went on the client's connection");

        client.call("charge", "B-20");
        assert_eq!(home.verdicts("name:charge"), ["done 1", "done 1"]);
        assert_eq!(server.charges(), (2, 2));
    }
}

#[test]
fn a_rule_that_compares_free_text_still_stops_a_reworded_retry() {
    let server = shop(Transport::Stdio, fail);
    let home = Home::empty();
    home.configure(RULE);
    let client = Client::new(&home, &server, "--guard");
    let first = client.begin("charge", "the blue kettle");
    client.answer(first);
    client.give_up(first);
    client.call("charge", "the kettle in blue");
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn an_earlier_settle_does_not_let_a_derived_rule_prove_absence() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::with(&server, "settle = '1ms'");
    let id = home.run("call shop charge order=A-17").id();
    home.run(&format!("verify {id} --with lookup --effect 2 --save")).ends("done 1");
    // The rule now misses every effect, as it would if the server changed a value.
    home.configure(&config(&home).replace("@.order ==", "@.order !="));
    home.run("call shop charge order=B-20").ends("in_doubt 0-1");
    assert_eq!(server.charges(), (2, 2));
}

#[test]
fn the_notes_name_an_equal_call_that_ran_and_a_rule_that_is_overridden() {
    let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
        1 => turn.handle_normally(),
        _ => turn.hang_up(),
    });
    let home = Home::with(&server, "tools.'ch*'.verify = { tool = 'lookup', contains = 'never' }");
    let earlier = home.run("call shop charge order=A-17").ends("done 1").id();
    let id = home.run("call shop charge order=A-17").ends("in_doubt 0-1").id();
    home.plain(&format!("verify {id} --with lookup order=A-17 --effect 2"))
        .says(&format!("the equal call {earlier}"))
        .says("overrides the `verify`");
}

#[test]
fn a_tap_that_cannot_have_the_rule_is_named() {
    let server = shop(Transport::Stdio, fail);
    let home = Home::empty();
    let client = Client::towards(&home, &server.target(), server.generation(), "--guard", "");
    client.greet();
    client.call("charge", "A-17");
    let id = home.await_call("state:in_doubt");
    home.run(&format!("verify {id} --with lookup --effect 2 --save")).ends("done 1").says("Start it with `--name sh`");
}

#[test]
fn an_ended_taps_server_is_read_only_with_the_variables_that_it_had() {
    let server = shop(Transport::Stdio, fail);
    let mut home = Home::empty();
    let client = Client::start(&home, &server, "", "export STORE=live;");
    client.greet();
    client.call("charge", "A-17");
    client.kill();
    let id = home.await_call("state:in_doubt");
    home.run(&format!("verify {id} --with lookup")).exits(2).says("differ: STORE.");
    assert!(server.got("lookup").is_empty());

    // The client never listed the tools, so the server is asked for them.
    home.export("STORE", "live");
    assert_eq!(home.run(&format!("verify {id}")).ends("in_doubt 0-1").call()["reads"][0]["tool"], "lookup");
    home.run(&format!("verify {id} --with lookup --effect 2 --save")).ends("done 1");
    assert_eq!(config(&home), RULE);
}

#[test]
fn only_a_known_read_is_sent() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::with(&server, "");
    let id = home.run("call shop charge order=A-17").id();
    for tool in ["charge", "get_refund"] {
        home.run(&format!("verify {id} --with {tool} order=A-17")).exits(2).says("not known to be a read");
    }
    home.run(&format!("verify {id} --with nope")).exits(2).says("lists no tool `nope`");
    let ignoring = format!("[peers.shop]\n{}\nhints = 'ignore'\n", server.address());
    home.configure(&ignoring);
    home.plain(&format!("verify {id}")).exits(3).says("contract = \"read\"");
    home.run(&format!("verify {id} --with lookup order=A-17")).exits(2).says("not known to be a read");
    home.configure(&format!("{ignoring}tools.lookup.contract = 'read'"));
    home.run(&format!("verify {id} --with lookup")).ends("in_doubt 0-1");
    assert_eq!((server.ran(), server.got("lookup").len()), (1, 1));
}

#[test]
fn a_refused_rule_changes_neither_the_config_nor_the_call() {
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match turn.name() {
        "charge" => turn.commit().hang_up(),
        "lookup" => turn
            .send(turn.text(["Open for business", "Charged A-17", "Charged B-20\nCharged A-17"][turn.nth.min(3) - 1])),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    let before = config(&home);
    let id = home.run("call shop charge order=A-17").id();
    home.run(&format!("verify {id} --effect 1")).exits(2).says("no read has been made");
    home.run(&format!("verify {id} --with lookup --effect 1 --save")).exits(2).says("nothing ties it to this call");
    home.run(&format!("verify {id} --effect 9")).exits(2).says("no place `9`");
    home.run(&format!("verify {id} --with lookup")).ends("in_doubt 0-1");
    home.run(&format!("verify {id} --with lookup --effect 1 --save")).exits(2).says("no longer what it was");
    assert_eq!((config(&home), home.verdicts("name:charge")), (before, vec!["in_doubt 0-1".to_owned()]));
}

#[test]
fn a_projects_file_gets_the_rule_only_if_it_is_trusted() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::empty();
    let project = home.cwd().join("indoubt.toml");
    let before = format!("[peers.shop]\n{}\n", server.address());
    fs::write(&project, &before).unwrap();
    let id = home.run("call shop charge order=A-17").id();
    home.plain(&format!("verify {id} --with lookup --effect 2 --save"))
        .exits(2)
        .says("have not trusted")
        .says("found =");
    assert_eq!((config(&home), fs::read_to_string(&project).unwrap()), (String::new(), before.clone()));

    home.run("trust --yes").exits(0);
    home.run(&format!("verify {id} --effect 2 --save")).ends("done 1").says("stays trusted");
    assert_eq!((config(&home), fs::read_to_string(&project).unwrap()), (String::new(), format!("{before}\n{RULE}")));
    let client = Client::new(&home, &shop(Transport::Stdio, fail), "--guard");
    assert!(!String::from_utf8_lossy(&client.tap.so_far()[1]).contains("trust"));
}

#[test]
fn a_clients_file_is_never_written() {
    let server = shop(Transport::Http, Turn::hang_up);
    let home = Home::empty();
    let before = json!({"mcpServers": {"shop": {"type": "http", "url": server.target()}}}).to_string();
    fs::write(home.cwd().join("mcp.json"), &before).unwrap();
    let id = home.run("--config mcp.json call shop charge order=A-17").id();
    let save = format!("--config mcp.json verify {id} --with lookup --effect 2 --save");
    home.run(&save).exits(2).says("another client's config");
    assert_eq!(fs::read_to_string(home.cwd().join("mcp.json")).unwrap(), before);
}

#[test]
fn a_peer_from_the_command_line_is_saved_with_its_address() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::empty();
    let id = home.run(&format!("call - charge order=A-17 -- {}", server.target())).id();
    home.run(&format!("verify {id} --with lookup --effect 2 --save")).ends("done 1").says("by the name `sh`");
    home.run("call sh charge order=B-20").ends("done 1");
}

#[test]
fn withheld_content_reaches_neither_the_recording_nor_the_rule() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::with(&server, "tools.charge.record = 'hash'");
    let id = home.run("call shop charge order=A-17").id();
    home.run(&format!("verify {id} --with lookup")).exits(2).says("needs `order`");
    home.run(&format!("verify {id} --with lookup order=A-17")).ends("in_doubt 0-1").says("order: A-17");
    home.run(&format!("verify {id} --with lookup order=A-17 --effect 2 --save")).exits(2).says("nothing ties");
    assert!(!home.recorded().contains("A-17") && !config(&home).contains("A-17"));
}

#[test]
fn a_rule_written_after_the_call_settles_it_only_if_it_is_unique() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::with(&server, "");
    let id = home.run("call shop charge order=A-17").ends("in_doubt 0-1").id();
    let with_rule = config(&home) + RULE;
    home.configure(&with_rule);
    home.plain(&format!("verify {id}")).exits(3).says("add `unique = true`");
    home.configure(&with_rule.replace("found", "unique = true, found"));
    home.run(&format!("verify {id}")).ends("done 1");
}
