//! Peers without a config, arguments, filters and the demo.

use std::fs;

use serde_json::json;

use crate::support::{Home, Server, Transport};

#[test]
fn a_url_or_a_command_needs_no_config_and_can_be_reached_again() {
    for transport in Transport::BOTH {
        let server =
            Server::on(transport, "charge", |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() });
        let home = Home::empty();
        let target = server.target();
        let (peer, command) =
            if transport == Transport::Http { (&*target, String::new()) } else { ("-", format!("-- {target}")) };
        assert_eq!(home.run(&format!("tools {peer} {command}")).column("name"), ["charge", "invoice", "lookup"]);
        let id = home.run(&format!("call {peer} charge order=A {command}")).ends("in_doubt 0-1").id();
        home.run(&format!("retry {id} --force")).ends("done 1-2");
    }
}

#[test]
fn pairs_are_typed_by_the_schema_and_are_otherwise_strings() {
    let server = Server::standard(Transport::Stdio);
    let line = r#"call shop charge order=007 amount=40 rush=true 'tags=["a"]' other=1 note=a=b raw:=null"#;
    Home::with(&server, "").run(line).ends("done 1");
    let typed =
        json!({"order": "007", "amount": 40, "rush": true, "tags": ["a"], "other": "1", "note": "a=b", "raw": null});
    assert_eq!(server.awaits("charge").arguments(), &typed);
}

#[test]
fn bad_arguments_are_refused_and_nothing_is_sent() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    fs::write(home.cwd().join("deep.json"), format!("{}1{}", r#"{"a":"#.repeat(9_999), "}".repeat(9_999))).unwrap();
    fs::File::create(home.cwd().join("huge.json")).unwrap().set_len(65 << 20).unwrap();
    home.run("call shop charge @huge.json").exits(2).says("64 MiB");
    let bad = ["amount=1.5", "a=1 a=2", "a:=oops", "bare", "[1]", "{", "@absent", "@deep.json", "-", "--key ''"];
    for arguments in bad {
        home.run(&format!("call shop charge {arguments}")).exits(2);
    }
    // A plain word is held against the schema only once its call has begun.
    for word in ["amount=forty", "rush=False"] {
        let line = format!("call shop charge {word} --key {word}");
        home.run(&line).ends("not_run 0").says("must be of type");
        home.run(&line).exits(2).says("must be of type");
    }
    assert_eq!(server.charges(), (0, 0));
}

#[test]
fn a_file_of_arguments_may_have_a_byte_order_mark() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    fs::write(home.cwd().join("args.json"), "\u{feff}{\r\n\"order\": \"é\"\r\n}\r\n").unwrap();
    assert_eq!(home.run("call shop charge @args.json").ends("done 1").call()["arguments"], json!({"order": "é"}));
}

#[test]
fn every_word_of_a_filter_must_hold() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.hang_up());
    let home = Home::with(&server, "");
    for call in ["charge order=Apple --key a", "invoice 'order=big pear' --key b", "invoice 'order=big pear' --key c"] {
        home.run(&format!("call shop {call}"));
    }
    for (filter, keys) in [
        ("", "abc"),
        ("state:in_doubt", "a"),
        ("-state:in_doubt", "bc"),
        ("state:done,in_doubt peer:shop", "abc"),
        ("name:inv* -flag:repeat", "b"),
        ("peer:other", ""),
        ("apple", "a"),
        ("in_doubt", "a"),
        ("repeat", "c"),
        ("\"big pear\" key:c", "c"),
        ("took:>1h", ""),
        ("took:<1h tries:1", "abc"),
    ] {
        assert_eq!(home.run(&format!("calls --filter '{filter}'")).exits(0).column("key").concat(), keys, "{filter}");
    }
    for (filter, advice) in [("stat:done", "`state:`"), ("state:lost", "in_doubt"), ("took:>2", "duration")] {
        home.run(&format!("calls --filter '{filter}'")).exits(2).says(advice);
    }
    assert!(home.run("calls --all").column("method").contains(&"tools/list".to_owned()));
}

#[test]
fn a_sessions_id_stands_for_its_file() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let call = home.run("call shop charge order=A").ends("done 1").call();
    let id = call["id"].as_str().unwrap();
    let session = &call["session"].as_str().unwrap()[..13];
    for line in ["calls @", "stats @", "check @", "diff @ @", "serve @", "export @ --format jsonl"] {
        home.plain(&line.replace('@', session)).exits(0);
        home.plain(&line.replace('@', "1999")).exits(2).says("`indoubt sessions` lists them");
    }
    home.run(&format!("show {id} --in {session} --against shop")).exits(0).says(id);
}

const DEMO_STATES: [&str; 8] = ["done", "done", "done", "done", "done", "done", "canceled", "done"];

#[test]
fn the_headless_demo_tells_its_story_and_leaves_the_home_untouched() {
    let home = Home::empty();
    home.plain("demo --headless --record demo.jsonl").exits(0).says("in doubt").says("LEDGER");
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
    let calls = home.run("calls demo.jsonl --filter -name:list_charges").exits(0);
    assert_eq!(
        calls.column("name"),
        ["list_orders", "charge_card", "create_invoice", "refund", "send", "send", "send", "send"]
    );
    assert_eq!(calls.column("state"), DEMO_STATES);
}

#[test]
fn the_shipped_recording_of_the_demo_opens() {
    let home = Home::empty();
    let recording = include_str!("../../../recordings/demo.jsonl");
    fs::write(home.cwd().join("demo.jsonl"), recording).unwrap();
    assert_eq!(home.run("calls demo.jsonl --filter -name:list_charges").exits(0).column("state"), DEMO_STATES);
    home.plain("calls demo.jsonl").exits(0).says("Ship A-17");
}
