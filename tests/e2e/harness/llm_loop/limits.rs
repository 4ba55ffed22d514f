//! Limits on turns, calls and time, and fitting the context window.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{CHARGE_A, CHARGE_B, LOOKUP_A, assert_each_contains, end, lines};
use crate::harness::playbook::orders;
use crate::support::{Api, Model, ModelRequest, Server, Transport, eventually};

/// A shop whose lookups answer with their number, and so many bytes.
fn long_lookups(bytes: usize) -> Server {
    Server::on(Transport::Http, "lookup", move |turn| {
        turn.send(turn.text(&format!("#{} {}$", turn.nth, "é".repeat(bytes / 2))));
    })
}

#[test]
fn turns_and_calls_are_limited() {
    for api in Api::BOTH {
        let model = Model::scripted(api, |request| request.call(&[LOOKUP_A; 2]));
        let server = Server::standard(Transport::Http);
        let run =
            model.with("max_turns = 9", &server, "").run("agent Go --max-turns 2").exits(1).says("limit of 2 turns");
        assert_eq!((&end(&run)["stop"], model.requests().len(), server.got("lookup").len()), (&json!("turns"), 2, 4));

        let run = model.with("max_calls = 3", &server, "").run("agent Go").exits(1).says("limit of 3 tool calls");
        assert_each_contains(&model.tool_results(), &["charges", "charges", "charges", "answer with what you have"]);
        assert_eq!((&end(&run)["stop"], server.got("lookup").len()), (&json!("calls"), 4 + 3));
    }
}

#[test]
fn the_budget_ends_a_turn_or_a_write_that_hangs() {
    let model = Model::scripted(Api::OpenAi, |request| _ = request.await_disconnect());
    assert_eq!(end(&model.alone("budget = '300ms'").run("agent Go").exits(1).says("ran out"))["stop"], "budget");

    let model = Model::calling(Api::Anthropic, &[&[CHARGE_A]]);
    let server = Server::on(Transport::Http, "charge", |turn| _ = turn.commit());
    let run = model.with("", &server, "").run("agent Go --yes --budget 4s").exits(3);
    assert_eq!((&end(&run)["stop"], model.requests().len()), (&json!("budget"), 1));
    assert!(server.awaits("charge").json["params"]["_meta"]["budgetMs"].as_u64().is_some_and(|left| left <= 4_000));
}

#[test]
fn an_interruption_cancels_what_is_out_and_says_what_is_in_doubt() {
    let server = Server::on(Transport::Stdio, "charge", |turn| _ = turn.commit());
    let model = Model::scripted(Api::OpenAi, |request| {
        if request.nth == 1 { request.call(&[CHARGE_A]) } else { _ = request.await_disconnect() }
    });
    let home = model.with("", &server, "");
    let run = home.spawn("agent Go --yes");
    server.awaits("charge");
    run.signal(Signal::SIGINT);
    assert_eq!(end(&run.wait().exits(3))["stop"], "cancelled");
    server.awaits("notifications/cancelled");

    let run = home.spawn("agent Go");
    eventually("the turn", || (model.requests().len() == 2).then_some(()));
    run.signal(Signal::SIGINT);
    assert_eq!(end(&run.wait().exits(1))["state"], "canceled");
}

#[test]
fn no_call_of_a_reply_that_was_cut_off_or_refused_is_sent() {
    for api in Api::BOTH {
        let cut = (api.pick("length", "max_tokens"), "truncated", 2);
        for (reason, stop, requests) in [cut, (api.pick("content_filter", "refusal"), "refused", 1)] {
            let model = Model::scripted(api, move |request| {
                let member = request.api.pick("finish_reason", "stop_reason");
                let [old, new] = [request.api.pick("tool_calls", "tool_use"), reason]
                    .map(|value| format!(r#""{member}":"{value}""#));
                request.play(&[request.events("", &[CHARGE_A]).concat().replace(&old, &new)]).hang_up();
            });
            let server = Server::standard(Transport::Http);
            let run = model.with("", &server, "").run("agent Go --yes").exits(1);
            assert_eq!((&end(&run)["stop"], model.requests().len(), server.ran()), (&json!(stop), requests, 0));
        }
    }
}

#[test]
fn a_long_result_keeps_its_ends_and_is_whole_in_the_recording() {
    let model = Model::calling(Api::OpenAi, &[&[LOOKUP_A]]);
    let server = long_lookups(9_000);
    let run = model.with("max_result_bytes = 1000", &server, "").run("agent Go").exits(0);
    let told = &model.tool_results()[0];
    assert!(told.len() < 1_100, "{told}");
    assert!(told.starts_with("#1"), "{told}");
    assert!(told.contains("left out"), "{told}");
    assert!(told.ends_with('$'), "{told}");
    assert!(lines(&run, "tool")[0]["result"]["content"][0]["text"].as_str().unwrap().len() > 9_000);
}

/// Charges, reads six times, and then charges again as a model would that has forgotten.
fn repeat_write_after_reads(request: &ModelRequest<'_>, turn: usize) {
    match turn {
        1 => request.call(&[CHARGE_A]),
        2..=7 => request.call(&[LOOKUP_A]),
        8 => request.call(&[CHARGE_A, CHARGE_B]),
        _ => request.say("Done."),
    }
}

#[test]
fn old_turns_are_dropped_with_their_results_and_their_writes_are_not_made_again() {
    for (api, is_declared) in Api::BOTH.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let turns = AtomicUsize::new(1);
        let model = Model::scripted(api, move |model_request| {
            if model_request.text.len() <= 8_000 {
                repeat_write_after_reads(model_request, turns.fetch_add(1, SeqCst));
            } else if model_request.api == Api::OpenAi {
                model_request.refuse(400, &[], "context_length_exceeded", "Too long.");
            } else {
                model_request.refuse(
                    400,
                    &[],
                    "invalid_request_error",
                    "prompt is too long: 2100 tokens > 2000 maximum",
                );
            }
        });
        let server = long_lookups(1_500);
        let home = model.with(if is_declared { "context_tokens = 2000\nmax_tokens = 100" } else { "" }, &server, "");
        home.plain("agent 'Mind the shop.' --yes").exits(0).says("To fit the context window, turns 1 to");

        let requests = model.requests();
        let told = model.tool_results();
        assert_eq!(requests.iter().all(|request| request.text.len() <= 8_000), is_declared);
        let last = &requests.last().unwrap().text;
        assert!(last.contains("Mind the shop."));
        assert!(last.contains("You made these writes"));
        assert!(!last.contains("#1 "));
        assert_each_contains(&told[told.len() - 2..], &["so this one was not sent", "charged"]);
        assert_eq!((orders(&server), server.got("lookup").len()), (vec!["A".into(), "B".into()], 6));
    }
}

#[test]
fn results_are_cut_when_no_turn_can_go_and_then_it_gives_up() {
    let model = Model::calling(Api::Anthropic, &[&[LOOKUP_A; 2]]);
    let server = long_lookups(20_000);
    let home = model.with("context_tokens = 2000", &server, "");
    home.plain("agent Go").exits(0).says("results are cut to");
    assert_each_contains(&model.tool_results(), &["left out here"; 2]);
    assert!(model.requests()[1].text.len() <= 8_000);

    let model =
        Model::scripted(Api::OpenAi, |request| request.refuse(400, &[], "context_length_exceeded", "Too long."));
    model.alone("").run("agent Go").exits(1).says("Nothing more can be left out");
    assert_eq!(model.requests().len(), 1);
}
