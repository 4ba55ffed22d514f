//! Breakpoints in playbooks and guards, steered from another process.

use serde_json::{Value, json};

use super::playbook::{charge, orders, write};
use crate::support::{Client, Generation, Home, Server, Transport, eventually, guard_outcome};

/// Waits for a call to be stopped at this point, and returns it.
#[track_caller]
pub fn paused(home: &Home, point: &str) -> Value {
    eventually(point, || home.run("calls").rows().into_iter().find(|call| call["paused"] == point))
}

#[test]
fn a_playbook_stops_steps_and_takes_edits() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let last = charge("C", "").replacen("order = 'C'", "order = '{{steps.B.json.next}}'", 1);
    write(&home, &[charge("A", ""), charge("B", ""), last].concat());
    let run = home.spawn("run saga.toml --id monday --break 'name:charge B'");
    assert_eq!((&paused(&home, "call")["state"], orders(&server)), (&json!("held"), vec!["A".into()]));
    home.run("step --result no").exits(2).says("has no result to edit");
    home.run(r#"step --args '{"order": "edited"}'"#).exits(0);

    let stopped = paused(&home, "result");
    assert_eq!((&stopped["state"], orders(&server).len()), (&json!("done"), 2));
    home.run(r#"continue --result '{"next": "Z"}'"#).exits(0);
    let rows = run.wait().exits(0).rows();
    assert_eq!(rows[1]["result"]["content"][0]["text"], "charged");
    assert_eq!(rows[1]["edited_result"]["structuredContent"]["next"], "Z");
    assert!(rows[3]["waited_ms"].as_u64() >= rows[1]["waited_ms"].as_u64());
    assert!(rows[1]["waited_ms"] != 0);

    // The edits belong to the run, so resuming it finds nothing new to send.
    home.run("run saga.toml --id monday").exits(0);
    assert_eq!(orders(&server), ["A", "edited", "Z"]);
}

#[test]
fn going_on_from_a_breakpoint_approves_nothing() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "approve = 'writes'");
    write(&home, &charge("A", ""));
    let run = home.spawn("run saga.toml --step");
    paused(&home, "call");
    home.run("continue").exits(0);
    run.wait().exits(4);
    assert_eq!(server.ran(), 0);
}

#[test]
fn a_running_playbook_can_be_paused_and_its_step_denied() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.pause().handle_normally());
    let home = Home::with(&server, "");
    write(&home, &(charge("A", "") + &charge("B", "")));
    home.run("pause").exits(2).says("is running");
    let run = home.spawn("run saga.toml");
    server.awaits("charge");
    home.run("pause").exits(0);
    server.release();
    paused(&home, "result");
    home.run("step").exits(0);
    home.run(&format!("deny {}", paused(&home, "call")["id"].as_str().unwrap())).exits(0);
    paused(&home, "result");
    home.run("continue").exits(0);
    run.wait().exits(4);
    assert_eq!(orders(&server), ["A", "undo-A"]);
}

#[test]
fn a_guard_stops_reads_and_writes_once_it_has_breakpoints() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = Server::scripted(transport, generation, |turn| turn.handle_normally());
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard");
        assert_eq!(guard_outcome(&client.call("lookup", "A")), "passed");
        home.run("break name:charge").exits(0);
        assert_eq!(home.run("break name:lookup --result").exits(0).call()["calls"], json!(["name:charge"]));

        let id = client.begin("charge", "A");
        paused(&home, "call");
        assert_eq!(server.ran(), 0);
        home.run("continue").exits(0);
        assert_eq!((guard_outcome(&client.answer(id)), server.ran()), ("passed".into(), 1));

        let id = client.begin("lookup", "A");
        let read = paused(&home, "result");
        home.run(&format!("continue {} --result 'nothing here'", read["id"].as_str().unwrap())).exits(0);
        let told = client.answer(id);
        assert_eq!(told["result"]["content"][0]["text"], "nothing here");
        assert_eq!(told["result"]["resultType"] == "complete", generation == Generation::Modern);

        home.run("break --clear").exits(0);
        assert_eq!(client.call("lookup", "A")["result"]["structuredContent"]["charges"][0]["order"], "A");
    }
}

#[test]
fn a_client_that_gives_up_on_a_paused_result_gets_it_on_its_retry() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard --break-result name:charge");
    let first = client.begin("charge", "A");
    paused(&home, "result");
    client.give_up(first);
    eventually("the pause to end", || home.calls("name:charge")[0]["paused"].is_null().then_some(()));
    home.run("break --clear").exits(0);
    assert_eq!((guard_outcome(&client.call("charge", "A")), server.ran()), ("handed_over".into(), 1));
}

#[test]
fn a_guard_knows_an_edited_write_by_its_new_arguments_too() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().hang_up());
    let home = Home::empty();
    let client = Client::new(&home, &server, "--guard --step");
    let id = client.begin("charge", "A");
    paused(&home, "call");
    home.run(r#"continue --args '{"order": "B"}'"#).exits(0);
    client.answer(id);
    assert_eq!(["A", "B"].map(|order| guard_outcome(&client.call("charge", order))), ["unknown!"; 2]);
    let restarted = Client::new(&home, &server, "--guard");
    assert_eq!((guard_outcome(&restarted.call("charge", "B")), server.ran()), ("unknown!".into(), 1));
}

#[test]
fn a_plain_tap_and_a_bad_filter_are_refused() {
    let home = Home::empty();
    home.run("tap --step -- true").exits(2).says("add --guard");
    home.run("tap --guard --break nmae:x -- true").exits(2).says("try `name:`");
}
