//! Rules: what they match, how they are refused, and how they are switched in a live tap.

use serde_json::json;

use crate::support::{Client, Home, Server, Transport};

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
fn only_work_of_a_matching_name_gets_a_fault_and_a_rule_that_never_matched_is_named() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let mut client = Client::new(&home, &server, "--fault 'a:*:error=-1:always' --fault '*list*:drop-request'");
    let code = |tool: &str| client.call(tool, "A")["error"]["code"].as_i64();
    assert_eq!(["a:b", "a", "a:c:d", "a:b"].map(code), [Some(-1), None, Some(-1), Some(-1)]);
    assert_eq!(client.answer(client.ask("resources/read", json!({"uri": "a://b"})))["error"]["code"], -1);
    client.tap.close_input();
    let run = client.tap.wait().says("`*list*:drop-request` never struck");
    assert_eq!(run.stderr.lines().count(), 1);
}

#[test]
fn a_live_taps_rules_are_set_listed_and_cleared_from_outside() {
    for (transport, guard) in
        Transport::BOTH.into_iter().flat_map(|transport| [(transport, ""), (transport, "--guard")])
    {
        let server = Server::standard(transport);
        let home = Home::empty();
        let client = Client::new(&home, &server, guard);
        let rules = |line: &str| home.run(line).exits(0).call()["rules"].take();
        assert_eq!(rules("fault"), json!([]));
        assert!(!home.recorded().contains(r#""faults""#));

        let set = rules("fault charge:error=-7:2 'x:delay=1s:always'");
        let other = json!({"tools": "x", "kind": "delay=1s", "left": null});
        assert_eq!(set, json!([{"tools": "charge", "kind": "error=-7", "left": 2}, other]));
        assert_eq!(client.call("charge", "A")["error"]["code"], -7);
        assert_eq!(rules("fault --session shop")[0]["left"], 1);
        home.plain("fault").says("charge:error=-7").says("always");

        assert_eq!(rules("fault --clear"), json!([]));
        assert!(client.call("charge", "A")["result"].is_object());
        assert_eq!((home.verdicts(""), server.ran()), (vec!["done 1".into()], 1));
    }
}

#[test]
fn a_switch_that_cannot_apply_changes_nothing() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    home.run("fault").exits(0).says("No tap is live");
    home.run("fault charge:duplicate").exits(2).says("no tap is live");
    let _first = Client::new(&home, &server, "--fault charge:duplicate");
    home.run("fault charge:status=503").exits(2).says("needs HTTP");
    home.run("fault --clear --session bank").exits(2).says("`bank`");
    let _second = Client::new(&home, &server, "");
    home.run("fault --clear").exits(2).says("choose one with --session");

    let second = home.run("fault").column("session").remove(1);
    home.run(&format!("fault charge:disconnect --session {second}")).exits(0);
    let kinds: Vec<_> = home.run("fault").rows().iter().map(|tap| tap["rules"][0]["kind"].clone()).collect();
    assert_eq!(kinds, ["duplicate", "disconnect"]);
}

#[test]
fn no_escape_in_a_rule_reaches_the_terminal() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let mut client = Client::new(&home, &server, "--fault 'a\x1b[2J:duplicate'");
    assert!(!home.plain("fault").says("a␛[2J").stdout.contains('\x1b'));
    client.tap.close_input();
    assert!(!client.tap.wait().says("never struck").stderr.contains('\x1b'));
}

#[test]
fn a_held_answer_outlives_the_end_of_input_but_does_not_keep_the_tap() {
    for (delay, is_delivered) in [("200ms", true), ("1h", false)] {
        let server = Server::standard(Transport::Stdio);
        let home = Home::empty();
        let mut client = Client::new(&home, &server, &format!("--fault charge:delay={delay}"));
        client.begin("charge", "A");
        client.tap.close_input();
        assert_eq!(client.tap.wait().exits(0).stdout.contains("charged"), is_delivered);
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}
