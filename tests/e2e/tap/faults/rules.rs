//! Rules: what they match, how they are refused, and how they are switched in a live tap.

use serde_json::json;

use crate::support::{Agent, Home, Server, Wire};

#[test]
fn a_bad_rule_starts_nothing() {
    let home = Home::empty();
    home.run("tap --fault charge:drop-replay -- touch started").exits(2).says("did you mean `drop-reply`");
    home.run("tap --fault drop-reply -- touch started").exits(2).says("TOOL:KIND");
    home.run("tap --fault charge:status=503 -- touch started").exits(2).says("Use error=CODE");
    assert!(!home.cwd().join("started").exists());
    assert!(home.recordings().is_empty());
}

#[test]
fn only_work_of_a_matching_name_is_struck_and_a_rule_that_never_struck_is_named() {
    let server = Server::sound(Wire::Stdio);
    let home = Home::empty();
    let mut agent = Agent::new(&home, &server, "--fault 'a:*:error=-1:always' --fault '*list*:drop-request'");
    let code = |tool: &str| agent.call(tool, "A")["error"]["code"].as_i64();
    assert_eq!(["a:b", "a", "a:c:d", "a:b"].map(code), [Some(-1), None, Some(-1), Some(-1)]);
    assert_eq!(agent.answer(agent.ask("resources/read", json!({"uri": "a://b"})))["error"]["code"], -1);
    agent.tap.close_input();
    let run = agent.tap.wait().says("`*list*:drop-request` never struck");
    assert_eq!(run.stderr.lines().count(), 1);
}

#[test]
fn a_live_taps_rules_are_set_listed_and_cleared_from_outside() {
    for (wire, guard) in Wire::BOTH.into_iter().flat_map(|wire| [(wire, ""), (wire, "--guard")]) {
        let server = Server::sound(wire);
        let home = Home::empty();
        let agent = Agent::new(&home, &server, guard);
        let rules = |line: &str| home.run(line).exits(0).call()["rules"].take();
        assert_eq!(rules("fault"), json!([]));
        assert!(!home.recorded().contains(r#""faults""#));

        let set = rules("fault charge:error=-7:2 'x:delay=1s:always'");
        let other = json!({"tools": "x", "kind": "delay=1s", "left": null});
        assert_eq!(set, json!([{"tools": "charge", "kind": "error=-7", "left": 2}, other]));
        assert_eq!(agent.call("charge", "A")["error"]["code"], -7);
        assert_eq!(rules("fault --session shop")[0]["left"], 1);
        home.plain("fault").says("charge:error=-7").says("always");

        assert_eq!(rules("fault --clear"), json!([]));
        assert!(agent.call("charge", "A")["result"].is_object());
        assert_eq!((home.verdicts(""), server.ran()), (vec!["done 1".into()], 1));
    }
}

#[test]
fn a_switch_that_cannot_apply_changes_nothing() {
    let server = Server::sound(Wire::Stdio);
    let home = Home::empty();
    home.run("fault").exits(0).says("No tap is live");
    home.run("fault charge:duplicate").exits(2).says("no tap is live");
    let _first = Agent::new(&home, &server, "--fault charge:duplicate");
    home.run("fault charge:status=503").exits(2).says("needs HTTP");
    home.run("fault --clear --session bank").exits(2).says("`bank`");
    let _second = Agent::new(&home, &server, "");
    home.run("fault --clear").exits(2).says("choose one with --session");

    let second = home.run("fault").column("session").remove(1);
    home.run(&format!("fault charge:disconnect --session {second}")).exits(0);
    let kinds: Vec<_> = home.run("fault").rows().iter().map(|tap| tap["rules"][0]["kind"].clone()).collect();
    assert_eq!(kinds, ["duplicate", "disconnect"]);
}

#[test]
fn no_escape_in_a_rule_reaches_the_terminal() {
    let server = Server::sound(Wire::Stdio);
    let home = Home::empty();
    let mut agent = Agent::new(&home, &server, "--fault 'a\x1b[2J:duplicate'");
    assert!(!home.plain("fault").says("a␛[2J").stdout.contains('\x1b'));
    agent.tap.close_input();
    assert!(!agent.tap.wait().says("never struck").stderr.contains('\x1b'));
}

#[test]
fn a_held_answer_outlives_the_end_of_input_but_does_not_keep_the_tap() {
    for (delay, is_delivered) in [("200ms", true), ("1h", false)] {
        let server = Server::sound(Wire::Stdio);
        let home = Home::empty();
        let mut agent = Agent::new(&home, &server, &format!("--fault charge:delay={delay}"));
        agent.begin("charge", "A");
        agent.tap.close_input();
        assert_eq!(agent.tap.wait().exits(0).stdout.contains("charged"), is_delivered);
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}
