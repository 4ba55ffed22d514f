//! A model's retries: what it is told of a doubt, and that it cannot double a write by accident.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{CHARGE_A, CHARGE_B, LOOKUP_A, assert_each_contains, end, lines, losing_first_reply};
use crate::harness::playbook::orders;
use crate::support::{Api, Generation, Model, Server, Transport, VERIFY};

#[test]
fn a_doubt_is_told_and_blocks_the_retries_of_this_and_later_conversations() {
    const A: (&str, &str) = ("shop__charge", r#"{"order": "A", "amount": 40}"#);
    const REWORDED: (&str, &str) = ("shop__charge", r#"{ "amount":40, "order":"\u0041" }"#);
    for api in Api::BOTH {
        let model = Model::calling(api, &[&[A], &[CHARGE_B], &[REWORDED], &[], &[A]]);
        let server = losing_first_reply();
        let home = model.with("", &server, "");
        let run = home.run("agent Go --yes").exits(3).says("may have run");
        let id = home.await_call("state:in_doubt name:charge");
        let unknown = format!("The outcome of call {id} is unknown");
        assert_each_contains(&model.tool_results(), &[&unknown, "charged", &unknown]);
        assert_eq!(end(&run)["in_doubt"], json!([id]));

        assert_eq!(end(&home.run("agent Again --yes").exits(3))["in_doubt"], json!([id]));
        assert_each_contains(&model.tool_results(), &[&unknown]);
        assert_eq!(orders(&server), ["A", "B"]);
    }
}

#[test]
fn a_reworded_retry_is_challenged_until_the_model_has_read_that_and_asks_again() {
    const FIRST: (&str, &str) = ("shop__charge", r#"{"order": "A", "tags": ["as agreed"]}"#);
    const REWORDED: (&str, &str) = ("shop__charge", r#"{"order": "A", "tags": ["second try"], "rush": true}"#);
    let model = Model::calling(Api::OpenAi, &[&[FIRST], &[REWORDED, REWORDED], &[REWORDED]]);
    let server = losing_first_reply();
    model.with("", &server, "").run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown", "a similar call", "a similar call", "charged"]);
    assert_eq!(server.charges(), (2, 2));
}

#[test]
fn a_challenge_quotes_no_secret_of_the_earlier_call() {
    const FIRST: (&str, &str) = ("shop__charge", r#"{"order": "A", "password": "okapi tapir", "note": "as agreed"}"#);
    const REWORDED: (&str, &str) = ("shop__charge", r#"{"order": "A", "note": "second try"}"#);
    let model = Model::calling(Api::OpenAi, &[&[FIRST], &[REWORDED]]);
    let server = losing_first_reply();
    model.with("", &server, "").run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown", "order=A"]);
    assert!(!model.tool_results().concat().contains("tapir"), "{:?}", model.tool_results());
}

#[test]
fn a_retry_with_a_new_nonce_confirms_its_challenge() {
    const FIRST: (&str, &str) = ("shop__charge", r#"{"order": "A", "nonce": "n1"}"#);
    const SECOND: (&str, &str) = ("shop__charge", r#"{"order": "A", "nonce": "n2"}"#);
    const THIRD: (&str, &str) = ("shop__charge", r#"{"order": "A", "nonce": "n3"}"#);
    let model = Model::calling(Api::OpenAi, &[&[FIRST], &[SECOND], &[THIRD]]);
    let server = losing_first_reply();
    model.with("", &server, "").run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown", "a similar call", "charged"]);
    assert_eq!(server.charges(), (2, 2));
}

#[test]
fn the_model_is_not_given_the_operators_command() {
    // The first charge ends the session, and the next one needs a login.
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| {
        if turn.name() == "charge" {
            turn.head(404, &[]).hang_up();
        } else if turn.has_seen("charge") {
            turn.head(401, &["www-authenticate: Bearer"]).hang_up();
        } else {
            turn.handle_normally();
        }
    });
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[CHARGE_B]]);
    let home = model.with("", &server, "");
    home.run("agent Go --yes");
    let unsent = home.show(&home.await_call("name:charge state:not_run"));
    assert!(unsent["why"].as_str().unwrap().contains("`indoubt login shop`"), "{unsent}");
    assert_each_contains(&model.tool_results(), &["is unknown", "it needs a login. The user has to see to that."]);
    assert!(!model.tool_results().concat().contains("indoubt login"));
}

#[test]
fn a_write_that_is_found_is_told_as_done_and_one_that_is_absent_is_sent_again() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A]]);
    let server = losing_first_reply();
    model.with("", &server, &format!("[peers.shop.tools.charge]\n{VERIFY}")).run("agent Go --yes").exits(0);
    assert_each_contains(&model.tool_results(), &["This call ran, though its answer was lost"]);
    assert_eq!(server.charges(), (1, 1));

    let server =
        Server::on(
            Transport::Http,
            "charge",
            |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() },
        );
    let model = Model::calling(Api::Anthropic, &[&[CHARGE_A]]);
    let rules = format!("[peers.shop.tools.charge]\nsettle = '50ms'\n{VERIFY}");
    model.with("", &server, &rules).run("agent Go --yes").exits(0);
    assert_eq!((model.tool_results(), server.charges()), (vec!["charged".into()], (2, 1)));
}

#[test]
fn the_model_can_look_a_call_up_and_have_it_verified() {
    for api in Api::BOTH {
        // The shop's lookups fail from the charge on, until the model's third turn.
        let is_open = Arc::new(AtomicBool::new(false));
        let opens = is_open.clone();
        let model = Model::scripted(api, move |request| {
            opens.store(request.nth >= 3, SeqCst);
            // It takes the id from what it was told, as a model would.
            let told =
                request.tool_results().first().and_then(|text| Some(text.split_once("call ")?.1[..8].to_owned()));
            let about = json!({"call": told}).to_string();
            match request.nth {
                1 => request.call(&[CHARGE_A]),
                2 => request.call(&[("indoubt__verdict", &about), ("indoubt__verdict", r#"{"call": "call_1_0"}"#)]),
                3 => request.call(&[("indoubt__verify", &about)]),
                _ => request.say("Done."),
            }
        });
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
            "charge" => turn.commit().hang_up(),
            "lookup" if turn.has_seen("charge") && !is_open.load(SeqCst) => turn.send(turn.error(-32602, "closed")),
            _ => turn.handle_normally(),
        });
        let home = model.with("", &server, &format!("[peers.shop.tools.charge]\nsettle = '50ms'\n{VERIFY}"));
        home.run("agent Go --yes").exits(0);
        let open = "state in_doubt, runs 0 to 1";
        assert_each_contains(&model.tool_results(), &["is unknown", open, open, "state done, runs 1"]);
        assert_eq!((server.charges(), home.verdicts("name:charge")), ((1, 1), vec!["done 1".into()]));
    }
}

#[test]
fn a_call_with_no_rule_cannot_be_verified_and_another_conversations_is_not_shown() {
    let server = losing_first_reply();
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[("indoubt__verify", r#"{"call": "call_1_0"}"#)]]);
    let home = model.with("", &server, "");
    home.run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown", "It could not be verified"]);
    assert!(!model.tool_results()[1].contains(home.path().to_str().unwrap()));

    let about = json!({"call": home.await_call("name:charge")}).to_string();
    let other_model = Model::scripted(Api::OpenAi, move |request| match request.nth {
        1 => request.call(&[("indoubt__verdict", &about)]),
        _ => request.say("Done."),
    });
    home.configure(&other_model.table(""));
    home.run("agent Go").exits(0);
    assert_each_contains(&other_model.tool_results(), &["must be the id of a call in this conversation"]);
}

#[test]
fn equal_writes_in_one_turn_run_once_and_a_knowing_repeat_runs_again() {
    let model = Model::calling(Api::Anthropic, &[&[CHARGE_A, CHARGE_A, LOOKUP_A, LOOKUP_A], &[CHARGE_A]]);
    let server = Server::standard(Transport::Http);
    model.with("", &server, "").run("agent Go --yes").exits(0);
    assert_each_contains(
        &model.tool_results(),
        &["charged", "so this one was not sent", "charges", "charges", "charged"],
    );
    assert_eq!((server.ran(), server.got("lookup").len()), (2, 2));
}

#[test]
fn a_key_that_the_model_makes_up_does_not_get_it_round_a_doubt() {
    const FIRST: (&str, &str) = ("shop__invoice", r#"{"order": "A", "idempotency_key": "one"}"#);
    const SECOND: (&str, &str) = ("shop__invoice", r#"{"order": "A", "idempotency_key": "two"}"#);
    let server = Server::on(Transport::Http, "invoice", |turn| turn.commit().hang_up());
    let model = Model::calling(Api::OpenAi, &[&[FIRST], &[SECOND]]);
    let run = model.with("", &server, "").run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown"; 2]);
    assert_eq!(
        (server.ran(), &server.awaits("invoice").arguments()["idempotency_key"]),
        (1, &lines(&run, "tool")[0]["key"])
    );
    assert!(model.tools()[1].1["properties"].get("idempotency_key").is_none());
}

#[test]
fn after_a_crash_the_same_write_waits_for_the_operators_resolution() {
    for (word, ran, told) in [("--ran", 1, "so this one was not sent"), ("--not-run", 2, "charged")] {
        let server = Server::on(Transport::Http, "charge", |turn| {
            if turn.nth == 1 { _ = turn.commit() } else { turn.handle_normally() }
        });
        let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[CHARGE_A], &[], &[CHARGE_A]]);
        let home = model.with("", &server, "");
        let run = home.spawn("agent Go --yes");
        server.awaits("charge");
        run.signal(Signal::SIGKILL);
        run.wait();
        home.run("agent Go --yes").exits(3);
        assert_each_contains(&model.tool_results(), &["is unknown"]);

        home.run(&format!("resolve {} {word}", home.await_call("name:charge state:in_doubt"))).exits(0);
        home.run("agent Go --yes").exits(0);
        assert_each_contains(&model.tool_results(), &[told]);
        assert_eq!(server.ran(), ran);
    }
}

#[test]
fn a_doubt_that_a_plain_call_left_blocks_the_model_too() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A]]);
    let server = losing_first_reply();
    let home = model.with("", &server, "");
    home.run("call shop charge order=A").ends("in_doubt 0-1");
    home.run("agent Go --yes").exits(3);
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_write_that_is_under_way_in_another_conversation_is_not_sent_again() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.pause().handle_normally());
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[CHARGE_A]]);
    let home = model.with("", &server, "");
    let first = home.spawn("agent Go --yes");
    server.awaits("charge");
    home.run("agent Go --yes").exits(3);
    assert_each_contains(&model.tool_results(), &["under way in another session"]);
    server.release();
    first.wait().exits(0);
    assert_eq!(server.charges(), (1, 1));
}
