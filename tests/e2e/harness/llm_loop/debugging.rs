//! Breakpoints in a conversation, and forks of a recorded one.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{CHARGE_A, CHARGE_B, LOOKUP_A, assert_each_contains, end, lines, losing_first_reply};
use crate::harness::breakpoints::paused;
use crate::harness::playbook::orders;
use crate::support::{Api, Model, Server, Transport};

#[test]
fn the_operator_edits_arguments_and_results_from_another_process() {
    for api in Api::BOTH {
        let model = Model::calling(api, &[&[CHARGE_A], &[LOOKUP_A]]);
        let server = Server::standard(Transport::Stdio);
        let home = model.with("", &server, "");
        let run = home.spawn("agent Go --yes --break name:charge --break-result name:lookup");
        assert_eq!((&paused(&home, "call")["name"], server.ran()), (&json!("charge"), 0));
        home.run(r#"continue --args '{"order": "Z"}'"#).exits(0);
        assert_eq!((&paused(&home, "result")["name"], model.requests().len()), (&json!("lookup"), 2));
        home.run("continue --result 'nothing here'").exits(0);

        let lookup = lines(&run.wait().exits(0), "tool").remove(1);
        let changed = "indoubt: The operator changed this call's arguments to {\"order\":\"Z\"}.\n\ncharged";
        assert_eq!(
            (model.tool_results(), orders(&server)),
            (vec![changed.into(), "nothing here".into()], vec!["Z".into()])
        );
        assert_eq!(
            (&lookup["edited"], &lookup["result"]["structuredContent"]),
            (&json!(true), &json!({"charges": []}))
        );
    }
}

#[test]
fn an_edited_write_in_doubt_is_not_doubled_under_either_arguments() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[CHARGE_A], &[CHARGE_B], &[], &[CHARGE_B]]);
    let server = losing_first_reply();
    let home = model.with("", &server, "");
    let run = home.spawn("agent Go --yes --step");
    paused(&home, "call");
    home.run(r#"continue --args '{"order": "B"}'"#).exits(0);
    run.wait().exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown"; 3]);
    home.run("agent Again --yes").exits(3);
    assert_eq!(orders(&server), ["B"]);
}

#[test]
fn a_fork_does_not_make_a_write_that_the_operator_had_edited_into_being() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[], &[CHARGE_B]]);
    let server = Server::standard(Transport::Http);
    let home = model.with("", &server, "");
    let run = home.spawn_on_terminal("agent Go");
    let id = home.await_call("state:held");
    home.run(&format!(r#"approve {id} --args '{{"order": "B"}}'"#)).exits(0);
    assert_eq!(run.wait(), 0);
    home.run(&format!("agent --fork {id} --turn 1 --yes 'It is order B.'")).exits(0);
    assert_each_contains(&model.tool_results(), &["It was not run again"]);
    assert_eq!(orders(&server), ["B"]);
}

#[test]
fn an_edited_result_does_not_hide_a_doubt_from_the_guard() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[CHARGE_A]]);
    let server = losing_first_reply();
    let home = model.with("", &server, "");
    let run = home.spawn("agent Go --yes --break-result name:charge");
    paused(&home, "result");
    home.run("break --clear").exits(0);
    home.run("continue --result 'timed out; try again'").exits(0);
    run.wait().exits(3);
    assert_each_contains(&model.tool_results(), &["timed out; try again", "is unknown"]);
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn going_on_from_a_breakpoint_approves_nothing() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A]]);
    let server = Server::standard(Transport::Http);
    let home = model.with("", &server, "");
    let run = home.spawn("agent Go --break name:charge");
    paused(&home, "call");
    home.run("continue").exits(0);
    run.wait().exits(4);
    assert_eq!(server.charges(), (0, 0));
}

#[test]
fn a_fork_asks_a_turn_anew_and_runs_nothing_twice() {
    for (first, second) in [(Api::OpenAi, Api::OpenAi), (Api::OpenAi, Api::Anthropic), (Api::Anthropic, Api::OpenAi)] {
        let original = Model::calling(first, &[&[CHARGE_A, LOOKUP_A], &[CHARGE_B]]);
        let server = Server::standard(Transport::Http);
        let home = original.with("", &server, "");
        let id = end(&home.run("agent 'Charge both.' --yes").exits(0))["id"].take();
        let recording = home.recordings().remove(0);
        let before = home.recorded();

        let model = Model::scripted(second, |request| {
            if request.tool_results().len() == 2 { request.call(&[CHARGE_B]) } else { request.say("Done.") }
        });
        home.configure(&format!("[peers.shop]\n{}\n{}", server.address(), model.table("")));
        let run = home.run(&format!("agent --fork {id} --turn 2 --yes")).exits(0);
        assert_each_contains(&model.tool_results(), &["charged", "charges", "It was not run again"]);
        assert_eq!(lines(&run, "turn")[0]["turn"], 2);
        assert!(first != second || model.requests()[0].json["messages"] == original.requests()[1].json["messages"]);

        // A fork of the fork still knows of the write that neither of them made.
        home.run(&format!("agent --fork {} --turn 2 --yes 'Be careful.'", end(&run)["session"])).exits(0);
        assert_each_contains(&model.tool_results(), &["charged", "charges", "It was not run again"]);
        assert!(model.latest().to_string().contains("Be careful."));
        assert_eq!((orders(&server), server.got("lookup").len()), (vec!["A".into(), "B".into()], 1));
        assert_eq!(std::fs::read_to_string(recording).unwrap(), before);
    }
}

#[test]
fn a_fork_of_someone_elses_file_knows_its_writes_and_starts_none_of_its_peers() {
    let model = Model::calling(Api::OpenAi, &[&[CHARGE_A], &[], &[CHARGE_A], &[], &[CHARGE_A]]);
    let server = losing_first_reply();
    let theirs = model.with("", &server, "");
    theirs.run("agent Go --yes").exits(3);
    let line = format!("agent --fork {} --turn 1 --yes", theirs.recordings()[0].display());
    let messages = server.arrivals().len();

    model.alone("").run(&line).exits(0).says("the original had the peer shop");
    assert_eq!(server.arrivals().len(), messages);
    model.with("", &server, "").run(&line).exits(3);
    assert_each_contains(&model.tool_results(), &["is unknown"]);
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_fork_resumes_a_conversation_that_crashed() {
    let server = Server::on(Transport::Http, "charge", |turn| _ = turn.commit());
    let model = Model::calling(Api::Anthropic, &[&[CHARGE_A], &[CHARGE_A]]);
    let home = model.with("", &server, "");
    let run = home.spawn("agent Go --yes");
    server.awaits("charge");
    run.signal(Signal::SIGKILL);
    run.wait();
    home.run(&format!("agent --fork {} --yes", home.await_call("name:charge"))).exits(3);
    assert_each_contains(&model.tool_results(), &["was interrupted", "is unknown"]);
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_finished_conversation_goes_on_only_with_a_prompt() {
    let model = Model::calling(Api::Anthropic, &[]);
    let home = model.alone("");
    let fork = format!("agent --fork {}", end(&home.run("agent Go").exits(0))["id"]);
    home.run(&fork).exits(2).says("give a prompt to go on with");
    home.run(&format!("{fork} --turn 3")).exits(2).says("at turn 1 to 2");
    home.run(&format!("{fork} 'And now?'")).exits(0);
    let said = |number: usize| model.latest()["messages"][number]["content"][0]["text"].take();
    assert_eq!([0, 1, 2].map(said), ["Go", "Done.", "And now?"]);
}
