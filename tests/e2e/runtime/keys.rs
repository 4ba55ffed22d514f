//! Where a key travels, keys as done-markers, and verification across processes.

use std::fs;

use serde_json::json;

use crate::support::{Generation, Home, Server, Transport, Turn, VERIFY};

const KEYED: &str = "call shop charge order=A --key nightly-A";

fn lose_first(turn: &Turn) {
    if turn.nth == 1 { turn.commit().hang_up() } else { turn.handle_normally() }
}

#[test]
fn the_key_travels_in_every_carrier_that_the_peer_has() {
    let server = Server::on(Transport::Http, "initialize", |turn| turn.greet(json!({"idempotency": {}})));
    let key = Home::with(&server, "").run("call shop invoice order=A").ends("done 1").call()["key"].clone();
    let sent = server.awaits("invoice");
    let params = &sent.json["params"];
    let header = json!(sent.headers["idempotency-key"]);
    assert_eq!([&params["idempotencyKey"], &params["_meta"]["dev.indoubt/key"], &header], [&key; 3]);
    assert_eq!(params["arguments"], json!({"order": "A", "idempotency_key": key}));
}

#[test]
fn no_carrier_is_made_up() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "[peers.shop.tools.invoice]\nkey_arg = 'request_id'");
    for tool in ["charge", "invoice"] {
        home.run(&format!("call shop {tool} --key {tool}-1")).ends("done 1");
    }
    assert_eq!(server.awaits("charge").arguments(), &json!({}));
    assert_eq!(server.awaits("invoice").arguments(), &json!({"request_id": "invoice-1"}));
    assert!(!server.awaits("invoice").text.contains("idempotencyKey"));
}

#[test]
fn at_most_once_is_sent_again_with_its_key_and_never_without_one() {
    let server =
        Server::on(
            Transport::Stdio,
            "invoice",
            |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() },
        );
    let home = Home::with(&server, "contract = 'at-most-once'");
    home.run("call shop invoice order=A").ends("done 1");
    assert_eq!(server.got("invoice")[0].arguments(), server.got("invoice")[1].arguments());
    home.run("call shop charge order=A").exits(2).says("key_arg");
    assert!(server.got("charge").is_empty());
}

#[test]
fn a_servers_claim_allows_a_retry_only_if_it_is_trusted() {
    for (hints, sent) in [("ignore", 1), ("classify", 1), ("trust", 2)] {
        let server = Server::on(Transport::Http, "lookup", lose_first);
        Home::with(&server, &format!("hints = '{hints}'")).run("call shop lookup");
        assert_eq!(server.got("lookup").len(), sent, "{hints}");
    }
}

#[test]
fn a_used_key_returns_its_outcome_and_refuses_other_arguments() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let first = home.run(KEYED).ends("done 1").call();
    assert_eq!(home.run(KEYED).ends("done 1").call(), first);
    home.run("call shop charge order=B --key nightly-A").exits(2);
    home.run("call shop invoice order=A --key nightly-A").exits(2);
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_key_in_the_arguments_is_a_done_marker_too() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    let id = home.run("call shop invoice order=A idempotency_key=k1").ends("done 1").id();
    assert_eq!(home.run("call shop invoice order=A idempotency_key=k1").id(), id);
    assert_eq!(home.run("call shop invoice order=A --key k1").id(), id);
    home.run("call shop invoice order=A idempotency_key=k1 --key k2").exits(2);
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_used_key_returns_its_outcome_while_the_server_is_down() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| {
        if turn.has_seen("DELETE") {
            turn.respond(401, "text/plain", "gone");
        } else {
            turn.handle_normally();
        }
    });
    let home = Home::with(&server, "");
    let id = home.run("call shop charge order=7 amount=40 --key k").ends("done 1").id();
    server.awaits("DELETE");
    assert_eq!(home.run("call shop charge order=7 amount=40 --key k").ends("done 1").id(), id);
    home.run("call shop charge order=7 amount=41 --key k").exits(2);
    home.run("call shop charge order=7 amount=40 --key new").exits(4).says("Nothing was sent");
}

#[test]
fn a_key_in_doubt_is_not_sent_again_and_one_that_was_not_run_is() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.respond(401, "text/plain", "no"),
        _ => turn.commit().hang_up(),
    });
    let home = Home::with(&server, "");
    let id = home.run(KEYED).ends("not_run 0").id();
    for _ in 0..2 {
        assert_eq!(home.run(KEYED).ends("in_doubt 0-1").id(), id);
    }
    assert_eq!(server.charges(), (2, 1));
}

#[test]
fn of_processes_that_race_on_a_key_exactly_one_sends() {
    for was_refused in [false, true] {
        let server = Server::on(Transport::Http, "charge", move |turn| match turn.nth {
            1 if was_refused => turn.respond(401, "text/plain", "no"),
            _ => turn.handle_normally(),
        });
        let home = Home::with(&server, "");
        if was_refused {
            home.run(KEYED).ends("not_run 0");
        }
        let racers: Vec<_> = (0..8).map(|_| home.spawn(KEYED)).collect();
        let ids: Vec<String> = racers.into_iter().map(|racer| racer.wait().ends("done 1").id()).collect();
        assert!(ids.iter().all(|id| *id == ids[0]));
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn a_key_outlives_the_loss_or_corruption_of_the_index() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    let id = home.run(KEYED).ends("done 1").id();
    let index = home.path().join("index.sqlite");
    let corruptions: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.fill(b'x'),
        |bytes| bytes.truncate(5_000),
        |bytes| bytes[4_096..].fill(0xff),
        |bytes| bytes[4_096..].fill(0),
    ];
    for corrupt in corruptions {
        let mut bytes = fs::read(&index).unwrap();
        corrupt(&mut bytes);
        fs::write(&index, bytes).unwrap();
        assert_eq!(home.run(KEYED).ends("done 1").id(), id);
    }
    fs::remove_file(&index).unwrap();
    assert_eq!(home.run(KEYED).ends("done 1").id(), id);
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_key_whose_recording_was_deleted_is_refused() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run(KEYED).ends("done 1");
    for file in home.recordings() {
        fs::remove_file(file).unwrap();
    }
    home.run(KEYED).exits(2).says("recording is gone");
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_key_belongs_to_one_peer() {
    let first = Server::standard(Transport::Http);
    let second = Server::standard(Transport::Http);
    let home = Home::empty();
    for server in [&first, &second] {
        home.configure(&format!("[peers.shop]\n{}", server.address()));
        home.run(KEYED).ends("done 1");
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn an_effect_that_is_found_is_not_sent_again_and_an_older_one_does_not_count() {
    let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
        1 => turn.commit().hang_up(),
        2 => turn.hang_up(),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, &format!("[peers.shop.tools.charge]\nsettle = '50ms'\n{VERIFY}"));
    home.run("call shop charge order=A").ends("done 1");
    assert_eq!(server.charges(), (1, 1));
    home.run("call shop charge order=A").ends("done 1");
    assert_eq!(server.charges(), (3, 2));
}

#[test]
fn absence_proves_nothing_without_settle_or_with_a_typo_in_the_path() {
    for rules in [VERIFY.to_owned(), format!("settle = '10ms'\n{}", VERIFY.replace("charges", "chargs"))] {
        let server = Server::on(Transport::Http, "charge", Turn::hang_up);
        Home::with(&server, &rules).run("call shop charge order=A").ends("in_doubt 0-1");
        assert_eq!(server.charges(), (1, 0));
    }
}

#[test]
fn an_equal_writes_effect_in_another_process_is_not_taken_for_ours() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.pause().hang_up(),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, &format!("[peers.shop.tools.charge]\nsettle = '50ms'\n{VERIFY}"));
    let ours = home.spawn("call shop charge order=A amount=1");
    server.awaits("charge");
    let rival = home.run("call shop charge order=A amount=2").ends("done 1").id();
    server.release();
    ours.wait().ends("in_doubt 0-1").says(&rival);
    assert_eq!(server.charges(), (2, 1));
}

#[test]
fn a_write_that_may_have_our_value_by_default_or_in_another_form_is_a_rival() {
    let rule = "tools.charge.verify = { tool = 'lookup', args = { order = '{{args.order}}' }, \
        found = '$.charges[?@.amount == {{args.amount}}]' }";
    for amount in ["", "amount:=40.0"] {
        let charges = std::sync::Mutex::new(Vec::new());
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match (turn.name(), turn.nth) {
            ("charge", 1) => turn.pause().hang_up(),
            ("charge", _) => {
                charges.lock().unwrap().push(json!({"amount": 40}));
                turn.handle_normally();
            }
            ("lookup", _) => turn.send(turn.text(&json!({"charges": *charges.lock().unwrap()}).to_string())),
            _ => turn.handle_normally(),
        });
        let home = Home::with(&server, rule);
        let ours = home.spawn("call shop charge order=A amount:=40");
        server.awaits("charge");
        let rival = home.run(&format!("call shop charge order=A {amount}")).ends("done 1").id();
        server.release();
        ours.wait().ends("in_doubt 0-1").says(&rival);
    }
}
