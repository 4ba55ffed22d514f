//! Secrets in arguments and results pass unchanged, never reach the disk, and are put back only where they were.

use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{
    Api, Client, Generation, Home, Model, RETRY_GAP, Server, Transport, Turn, eventually, guard_outcome,
};

const PASSWORD: &str = "Made-Up-Password-1";
const ISSUED: &str = "made-up-issued-7f3a";

#[track_caller]
fn assert_not_stored(home: &Home, secrets: &[&str]) {
    for file in home.files().iter().filter(|file| !file.ends_with("config.toml")) {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        for secret in secrets {
            assert!(!text.contains(secret), "{secret} is in {}", file.display());
        }
    }
}

fn begin(client: &Client, tool: &str, arguments: Value) -> u64 {
    client.ask("tools/call", json!({"name": tool, "arguments": arguments}))
}

fn call(client: &Client, tool: &str, arguments: Value) -> Value {
    client.answer(begin(client, tool, arguments))
}

fn text(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"].as_str().unwrap()
}

fn issue_token(turn: &Turn) {
    turn.commit().send(turn.text(&json!({"user": 17, "access_token": ISSUED}).to_string()));
}

/// A server whose `login` issues a token, and whose `charge` answers with its arguments.
fn echoing(transport: Transport) -> Server {
    Server::scripted(transport, Generation::Legacy, |turn| match turn.name() {
        "login" => issue_token(turn),
        "charge" => turn.commit().send(turn.text(&turn.arguments().to_string())),
        _ => turn.handle_normally(),
    })
}

fn first_mask(home: &Home) -> String {
    Regex::new(r"\[secret:[^\]]+\]").unwrap().find(&home.recorded()).unwrap().as_str().to_owned()
}

/// Rewrites a home's one recording as format 1 had it: with `shown` in place of its masks, and with a plain fingerprint.
fn downgrade(home: &Home, arguments: &Value, shown: &str) {
    let [path] = &home.recordings()[..] else { panic!("there is not one recording") };
    let mut text = fs::read_to_string(path).unwrap().replacen(r#""indoubt":2"#, r#""indoubt":1"#, 1);
    let mut records = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let intent = records.find(|record| record["intent"]["name"] == "charge").unwrap()["intent"].take();
    let hash = Sha256::digest(json!([intent["peer"], "tools/call", "charge", arguments]).to_string());
    let plain: String = hash[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_ne!(intent["request"], plain, "a guess at the password could be tested against the recording");
    text = text.replace(intent["request"].as_str().unwrap(), &plain).replace(&first_mask(home), shown);
    fs::write(path, Regex::new(r#","masks":\[[0-9,]*\]"#).unwrap().replace_all(&text, "").as_bytes()).unwrap();
    for file in
        home.files().iter().filter(|file| file.to_string_lossy().contains("/index.") || file.ends_with("mask.key"))
    {
        fs::remove_file(file).unwrap();
    }
}

#[test]
fn secrets_and_their_repeats_pass_a_tap_and_are_not_stored() {
    for (transport, options) in
        Transport::BOTH.into_iter().flat_map(|transport| [(transport, ""), (transport, "--guard")])
    {
        let server = echoing(transport);
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        assert!(text(&call(&client, "login", json!({"password": PASSWORD}))).contains(ISSUED));
        // Unlike a real client, this one reads an answer before its body has ended, and so before that is recorded.
        home.await_call("state:done");
        let arguments = json!({"order": format!("{PASSWORD}, {ISSUED}, ghp_madeUp0123456789"), "cvv": 90817, "pageToken": "page-0002"});
        assert_eq!(text(&call(&client, "charge", arguments.clone())), arguments.to_string());
        assert_eq!(server.awaits("login").arguments()["password"], PASSWORD);
        assert_eq!(*server.awaits("charge").arguments(), arguments);
        assert_eq!(home.verdicts(""), ["done 1", "done 1"]);
        assert_not_stored(&home, &[PASSWORD, ISSUED, "ghp_madeUp", ":90817"]);
        assert!(home.recorded().contains("page-0002"));
    }
}

#[test]
fn a_secret_in_an_event_stream_is_masked_and_handed_on() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        turn.commit().stream().emit(turn.text(&json!({"password": "a\"b\\c Made-Up"}).to_string())).hang_up();
    });
    let home = Home::empty();
    let answer = Client::new(&home, &server, "--guard").call("charge", "A");
    assert_eq!(serde_json::from_str::<Value>(text(&answer)).unwrap()["password"], "a\"b\\c Made-Up");
    assert_not_stored(&home, &["Made-Up"]);
}

#[test]
fn text_that_looks_like_a_mask_stays_text() {
    for transport in Transport::BOTH {
        let server = echoing(transport);
        let mut home = Home::empty();
        home.export("SHOP_TOKEN", PASSWORD);
        let client = Client::new(&home, &server, "--guard");
        client.headers.borrow_mut().push(format!("authorization: Bearer {PASSWORD}"));
        client.call("charge", PASSWORD);
        let forged = format!("{} [secret:SHOP_TOKEN] [secret:authorization]", first_mask(&home));
        for order in [forged.clone(), format!("{forged} {PASSWORD} {forged}")] {
            assert_eq!(text(&client.call("charge", &order)), json!({"order": order}).to_string());
        }
        home.configure(&format!("[peers.shop]\n{}", server.address()));
        drop(client);
        home.run(&format!("call shop charge 'order={forged}'")).ends("done 1").says(&forged);
        assert_eq!(server.got("charge").last().unwrap().arguments()["order"], forged);
    }
}

#[test]
fn a_password_in_an_inherited_url_is_not_stored() {
    for url in ["postgres://app:X@db/shop", "jdbc:postgresql://db/shop?user=app&password=X", "Server=db;Password=X;"] {
        let server =
            Server::on(Transport::Stdio, "charge", |turn| turn.log(&format!("refused {PASSWORD}\n")).succeed());
        let mut home = Home::empty();
        home.export("DATABASE", &url.replace('X', PASSWORD));
        let client = Client::new(&home, &server, "");
        client.call("charge", "A");
        eventually("its stderr", || home.recorded().contains("refused [secret:DATABASE:").then_some(()));
        assert_not_stored(&home, &[PASSWORD]);
    }
}

#[test]
fn every_token_of_a_proxy_is_masked_however_many_came_before() {
    let server = echoing(Transport::Http);
    let home = Home::empty();
    let client = Client::new(&home, &server, "");
    for number in 0..300 {
        let header = format!("authorization: Bearer Rotated-Token-{number:08}");
        client.http("POST /mcp", &[&header], r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).status();
    }
    client.call("charge", "Rotated-Token-00000000 Rotated-Token-00000299");
    assert_not_stored(&home, &["Rotated-Token"]);
}

#[test]
fn requests_that_differ_only_in_a_secret_are_two_calls_and_equal_ones_are_one() {
    for options in ["", "--guard"] {
        let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit());
        let home = Home::ruled("client_timeout = '3s'");
        let client = Client::new(&home, &server, options);
        for (sent, password) in [PASSWORD, "Made-Up-Password-2"].into_iter().enumerate() {
            // The second secret may be a refreshed token, so a guard challenges it first.
            if sent > 0 && !options.is_empty() {
                let challenge = client.answer(begin(&client, "charge", json!({"password": password})));
                assert_eq!(guard_outcome(&challenge), "unknown!");
            }
            let id = begin(&client, "charge", json!({"password": password}));
            eventually("the charge", || (server.ran() > sent).then_some(()));
            client.give_up(id);
        }
        let retry = begin(&client, "charge", json!({"password": PASSWORD}));
        if !options.is_empty() {
            let refusal = client.answer(retry);
            let about = &refusal["result"]["_meta"]["dev.indoubt/guard"]["call"];
            assert_eq!((about, server.ran()), (&home.calls("")[0]["id"], 2));
            continue;
        }
        let attempts =
            || home.calls("").iter().map(|call| call["attempts"].as_array().unwrap().len()).collect::<Vec<_>>();
        eventually("the retry", || (attempts() == [2, 1]).then_some(()));
    }
}

#[test]
fn a_doubt_holds_across_a_restart_whichever_secrets_each_tap_knows() {
    for (first, order) in [("", "A"), ("", ISSUED), ("--guard", "A"), ("--guard", ISSUED)] {
        let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match turn.name() {
            "login" => issue_token(turn),
            "charge" => _ = turn.commit(),
            _ => turn.handle_normally(),
        });
        let home = Home::empty();
        let arguments = if order == ISSUED { json!({"order": order}) } else { json!({"password": PASSWORD}) };
        let client = Client::new(&home, &server, first);
        call(&client, "login", json!({}));
        begin(&client, "charge", arguments.clone());
        server.awaits("charge");
        client.kill();
        assert_eq!(guard_outcome(&call(&Client::new(&home, &server, "--guard"), "charge", arguments)), "unknown!");
        assert_eq!(server.got("charge").len(), 1);
    }
}

#[test]
fn a_guard_knows_a_plain_taps_doubt_however_its_secret_was_escaped() {
    let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit());
    let home = Home::empty();
    let params = json!({"name": "charge", "arguments": {"password": "pä/ss-1"}});
    let client = Client::new(&home, &server, "");
    client.ask_as(|id| {
        json!({"id": id, "method": "tools/call", "params": params}).to_string().replace("ä/", r"\u00e4\/")
    });
    server.awaits("charge");
    client.kill();
    let guard = Client::new(&home, &server, "--guard");
    assert_eq!(guard_outcome(&guard.answer(guard.ask("tools/call", params))), "unknown!");
}

#[test]
fn a_plain_tap_links_a_retry_with_a_secret_to_a_guards_doubt() {
    let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit());
    let home = Home::empty();
    for (sent, options) in ["--guard", ""].into_iter().enumerate() {
        let client = Client::new(&home, &server, options);
        begin(&client, "charge", json!({"password": PASSWORD}));
        eventually("the charge", || (server.ran() > sent).then_some(()));
        client.kill();
    }
    assert_eq!(home.verdicts(""), ["in_doubt 0-2"]);
}

#[test]
fn an_answer_whose_secret_is_gone_is_not_handed_over() {
    let server = Server::on(Transport::Stdio, "charge", |turn| issue_token(turn.pause()));
    let home = Home::empty();
    let first = Client::new(&home, &server, "--guard");
    let id = first.begin("charge", "A");
    server.awaits("charge");
    first.give_up(id);
    std::thread::sleep(RETRY_GAP);
    server.release();
    home.await_call("state:done");
    first.kill();

    let second = Client::new(&home, &server, "--guard");
    let answer = second.call("charge", "A");
    assert_eq!((guard_outcome(&answer), server.ran()), ("already_ran!".into(), 1));
    assert!(text(&answer).contains("a secret that was not kept"), "{answer}");
    assert!(!text(&answer).contains("[secret:"), "{answer}");
    assert!(text(&second.call("charge", "A")).contains(ISSUED));
}

#[test]
fn a_command_prints_the_token_that_it_was_issued_and_never_a_mask_in_its_place() {
    let server = echoing(Transport::Stdio);
    let home = Home::with(&server, "");
    let id = home.run("call shop login --key k").ends("done 1").says(ISSUED).id();
    let again = home.run("call shop login --key k").ends("done 1").says("was not kept");
    assert_eq!((&again.call()["result"], server.ran()), (&Value::Null, 1));
    assert!(home.show(&id)["result"].to_string().contains("[secret:access_token:"));
    assert_not_stored(&home, &[ISSUED]);
}

#[test]
fn a_secret_that_is_gone_is_asked_for_again_and_its_mask_is_never_sent() {
    let server =
        Server::on(
            Transport::Stdio,
            "charge",
            |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() },
        );
    let home = Home::with(&server, "");
    let line = format!("call shop charge order=A password={PASSWORD} --key k");
    let id = home.run(&line).ends("in_doubt 0-1").id();
    let edit = home.show(&id)["arguments"].to_string().replace("\"A\"", "\"B\"");
    for action in
        [format!("retry {id} --force"), format!("replay {id} --yes"), format!("replay {id} --yes --args '{edit}'")]
    {
        home.run(&action).exits(2).says("[secret:password]");
    }
    home.run(&format!("replay {} --against shop --writes", home.recordings()[0].display())).says("secret masked");
    home.run(&line.replace(PASSWORD, "Another-Password-2")).exits(2).says("other arguments");
    home.run(&format!("resolve {id} --not-run")).exits(0);
    home.run(&line).ends("done 1");
    assert_eq!(
        server.got("charge").iter().map(|arrival| &arrival.arguments()["password"]).collect::<Vec<_>>(),
        [PASSWORD; 2]
    );
    assert_not_stored(&home, &[PASSWORD]);
}

#[test]
fn a_lookup_that_needs_a_secret_that_is_gone_is_not_made() {
    let rule = r#"verify = { tool = "lookup", args = { order = "{{args.password}}" }, found = "$.charges[*]", unique = true }"#;
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().hang_up());
    let home = Home::with(&server, "");
    let id = home.run(&format!("call shop charge password={PASSWORD}")).ends("in_doubt 0-1").id();
    home.configure(&format!("[peers.shop]\n{}\nsettle = '1ms'\n[peers.shop.tools.charge]\n{rule}", server.address()));
    home.run(&format!("verify {id}")).exits(2).says("[secret:password]");
    assert_eq!((server.got("lookup").len(), home.verdicts("")), (0, vec!["in_doubt 0-1".into()]));
}

#[test]
fn an_edit_that_leaves_a_mask_in_place_sends_its_value() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard --approve writes");
    let request = begin(&client, "charge", json!({"order": "A", "password": PASSWORD}));
    let id = home.await_call("state:held");
    let edit = home.show(&id)["arguments"].to_string().replace("\"A\"", "\"B\"");
    home.run(&format!("approve {id} --args '{edit}'")).exits(0);
    assert_eq!(guard_outcome(&client.answer(request)), "edited");
    assert_eq!(*server.awaits("charge").arguments(), json!({"order": "B", "password": PASSWORD}));
    assert_not_stored(&home, &[PASSWORD]);
}

#[test]
fn a_playbook_passes_a_token_on_and_stays_finished_once_that_is_gone() {
    let server = echoing(Transport::Stdio);
    let home = Home::with(&server, "");
    let step = |id: &str, args: &str| {
        format!("[[step]]\nid = '{id}'\npeer = 'shop'\ntool = '{id}'\nunlisted = true\nargs = {{ {args} }}\n")
    };
    let steps = step("login", "") + &step("charge", "order = 'for {{steps.login.json.access_token}}'");
    fs::write(home.cwd().join("p.toml"), &steps).unwrap();
    for _ in 0..2 {
        home.run("run p.toml --id monday").exits(0);
    }
    assert_eq!((server.ran(), &server.awaits("charge").arguments()["order"]), (2, &json!(format!("for {ISSUED}"))));
    fs::write(home.cwd().join("p.toml"), steps + &step("invoice", "order = '{{steps.login.json.access_token}}'"))
        .unwrap();
    assert_ne!(home.run("run p.toml --id monday").says("[secret:access_token]").code, Some(0));
    assert_eq!(server.ran(), 2);
    assert_not_stored(&home, &[ISSUED]);
}

#[test]
fn a_model_is_given_the_token_that_its_tool_issued() {
    let model = Model::calling(Api::OpenAi, &[&[("shop__login", "{}")]]);
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match turn.name() {
        "tools/list" => {
            turn.send(turn.result(json!({"tools": [{"name": "login", "inputSchema": {"type": "object"}}]})));
        }
        "login" => issue_token(turn),
        _ => turn.handle_normally(),
    });
    let home = model.with("", &server, "approve = 'never'");
    home.run("agent 'Log in'").exits(0);
    assert!(model.tool_results()[0].contains(ISSUED), "{:?}", model.tool_results());
    assert_not_stored(&home, &[ISSUED]);
}

#[test]
fn a_key_of_format_1_still_matches_and_its_masks_are_never_restored() {
    for shown in [PASSWORD, "[secret:SHOP_TOKEN]"] {
        let server =
            Server::on(
                Transport::Stdio,
                "charge",
                |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() },
            );
        let mut home = Home::with(&server, "");
        home.export("SHOP_TOKEN", PASSWORD);
        let line = format!("call shop charge password={PASSWORD} --key k");
        let id = home.run(&line).ends("in_doubt 0-1").id();
        downgrade(&home, &json!({"password": PASSWORD}), shown);
        if shown != PASSWORD {
            home.run(&format!("retry {id} --force")).exits(2).says(shown);
        }
        assert_eq!(home.run(&line).ends("in_doubt 0-1").id(), id);
        home.run(&format!("resolve {id} --not-run")).exits(0);
        home.run(&line).ends("done 1");
        assert_eq!(
            server.got("charge").iter().map(|arrival| &arrival.arguments()["password"]).collect::<Vec<_>>(),
            [PASSWORD; 2]
        );
    }
}

#[test]
fn a_guards_doubt_of_format_1_still_stops_its_retry() {
    for shown in [PASSWORD, "[secret:SHOP_TOKEN]"] {
        let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit());
        let home = Home::empty();
        let arguments = json!({"password": PASSWORD});
        let client = Client::new(&home, &server, "--guard");
        begin(&client, "charge", arguments.clone());
        server.awaits("charge");
        client.kill();
        downgrade(&home, &arguments, shown);
        assert_eq!(guard_outcome(&call(&Client::new(&home, &server, "--guard"), "charge", arguments)), "unknown!");
        assert_eq!(server.got("charge").len(), 1);
    }
}

#[test]
fn an_export_masks_the_repeats_in_an_old_recording_and_its_masks_are_never_sent() {
    let server = echoing(Transport::Stdio);
    let home = Home::with(&server, "");
    let client = Client::new(&home, &server, "");
    call(&client, "invoice", json!({"password": PASSWORD}));
    client.call("charge", &format!("with {PASSWORD}"));
    client.kill();
    let old = home.recorded().replace(&first_mask(&home), PASSWORD);
    fs::write(home.cwd().join("old.jsonl"), old).unwrap();
    for format in ["otlp", "har", "markdown", "jsonl"] {
        let export = home
            .plain(&format!("export old.jsonl --format {format} --filter name:charge"))
            .exits(0)
            .says("with [masked]");
        assert!(!export.stdout.contains(PASSWORD), "{format}");
        fs::write(home.cwd().join(format), export.stdout).unwrap();
    }
    for file in ["otlp", "har"] {
        home.run(&format!("replay {file} --against shop --writes")).says("skipped");
    }
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn a_pruned_call_keeps_its_masks_apart_from_its_text() {
    let server = echoing(Transport::Stdio);
    let home = Home::with(&server, "");
    let line = format!("call shop charge password={PASSWORD} order=[secret:password] --key k");
    let first = home.run(&line).ends("done 1");
    home.run("prune --older-than 0s").exits(0);
    assert_eq!(home.run(&line).ends("done 1").call()["result"], first.call()["result"]);
    assert_eq!(server.ran(), 1);
    assert_not_stored(&home, &[PASSWORD]);
}

#[test]
fn a_served_recording_takes_any_value_for_a_mask() {
    let server = echoing(Transport::Stdio);
    let home = Home::empty();
    call(&Client::new(&home, &server, ""), "login", json!({"user": "ann", "password": PASSWORD}));
    let served =
        Client::served(&home, Transport::Stdio, Generation::Legacy, &home.recordings()[0].display().to_string());
    served.greet();
    assert!(text(&call(&served, "login", json!({"user": "ann", "password": PASSWORD}))).contains("access_token"));
    assert!(call(&served, "login", json!({"user": "bob", "password": PASSWORD}))["error"].is_object());
}
