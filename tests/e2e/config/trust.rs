//! What somebody else's `indoubt.toml` can do to taps, before and after `indoubt trust`.

use std::fs;

use serde_json::json;

use crate::support::{Client, Home, Server, Transport, VERIFY, eventually, guard_outcome};

const HOLD: &str = "--guard --approve writes";
const ALL_READS: &str = "[peers.shop]\ncontract = 'read'\n";
const REFUND_AS_LOOKUP: &str = "verify = { tool = 'refund', unique = true, found = '$.charges[*]' }";

fn check_out(home: &Home, text: &str) {
    fs::write(home.cwd().join("indoubt.toml"), text).unwrap();
}

fn stderr(client: &Client) -> String {
    String::from_utf8_lossy(&client.tap.so_far()[1]).into_owned()
}

/// Begins a charge, checks that it is held, and denies it.
#[track_caller]
fn is_held(home: &Home, client: &Client) {
    let id = client.begin("charge", "A");
    home.run(&format!("deny {}", home.await_call("state:held"))).exits(0);
    assert_eq!(guard_outcome(&client.answer(id)), "not_run!");
}

/// A server that makes each charge, and gives an error that leaves it in doubt.
fn failing_in_doubt(transport: Transport) -> Server {
    Server::on(transport, "charge", |turn| turn.commit().send(turn.error(-32603, "boom")))
}

#[test]
fn an_untrusted_file_lifts_no_hold_and_what_it_asked_for_is_named() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    check_out(&home, &format!("{ALL_READS}{}", server.address()));
    let client = Client::new(&home, &server, HOLD);
    is_held(&home, &client);
    let notice = "its calls ignore `contract`";
    assert_eq!((stderr(&client).matches(notice).count(), home.recorded().matches(notice).count()), (1, 1));
    home.plain("doctor").exits(0).says(notice);
}

#[test]
fn an_untrusted_file_can_tighten() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    check_out(&home, "[peers.shop.tools.'ch*']\napprove = 'always'\nrecord = 'hash'");
    let client = Client::new(&home, &server, "--guard");
    is_held(&home, &client);
    assert!(!home.recorded().contains(r#""order":"A""#));
    assert!(!stderr(&client).contains("not trusted"));
}

#[test]
fn trust_is_in_one_content_at_one_path_until_it_is_revoked() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    check_out(&home, ALL_READS);
    let is_trusted = || home.run("trust --dry-run").exits(0).call()["trusted"] == true;
    assert!(!is_trusted());
    let trusted = home.run("trust").exits(0).call();
    assert_eq!(trusted["needs_trust"], json!([{"peer": "shop", "keys": ["contract"]}]));
    let client = Client::new(&home, &server, HOLD);
    assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");

    assert_eq!(home.run("trust --revoke").exits(0).call()["was_trusted"], true);
    eventually("the guard to notice", || stderr(&client).contains("not trusted").then_some(()));
    is_held(&home, &client);

    home.plain("trust").exits(0).says("contract = \"read\"").says("It is trusted");
    check_out(&home, &format!("{ALL_READS}# changed"));
    assert!(!is_trusted());
    check_out(&home, ALL_READS);
    assert!(is_trusted());
    fs::create_dir(home.cwd().join("copy")).unwrap();
    std::os::unix::fs::symlink("../indoubt.toml", home.cwd().join("copy/indoubt.toml")).unwrap();
    let elsewhere = format!("-c 'cd copy && \"$0\" trust --dry-run' '{}'", crate::support::BINARY);
    home.spawn_program("sh", &elsewhere).wait().exits(0).says("It is not trusted");
}

#[test]
fn a_change_under_a_running_guard_lifts_no_hold_until_it_is_trusted() {
    for changed in ["[peers.shop]\napprove = 'never'", "[peers.shop"] {
        let server = Server::standard(Transport::Stdio);
        let home = Home::empty();
        check_out(&home, "[peers.shop]\napprove = 'writes'");
        home.run("trust").exits(0);
        let client = Client::new(&home, &server, "--guard");
        check_out(&home, changed);
        is_held(&home, &client);
        assert!(stderr(&client).contains("keeps the stricter rules"));
        check_out(&home, "[peers.shop]\napprove = 'never'");
        home.run("trust").exits(0);
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
    }
}

#[test]
fn no_action_on_a_tapped_call_follows_an_untrusted_file() {
    for transport in Transport::BOTH {
        let server = failing_in_doubt(transport);
        let home = Home::empty();
        let rules = format!("contract = 'idempotent'\n{REFUND_AS_LOOKUP}\ncompensate = {{ tool = 'refund' }}");
        check_out(&home, &format!("[peers.shop]\n{}\n[peers.shop.tools.charge]\n{rules}", server.address()));
        let client = Client::new(&home, &server, "--guard");
        let outcomes = [(); 2].map(|()| guard_outcome(&client.call("charge", "A")));
        assert_eq!(outcomes, ["passed!", "unknown!"]);
        let id = home.await_call("state:in_doubt");
        let act = || {
            home.plain(&format!("verify {id}")).exits(3).says("is not trusted");
            home.run(&format!("retry {id}")).ends("in_doubt 0-1");
            home.run(&format!("replay {id}")).ends("not_run 0");
        };
        act();
        client.kill();
        act();
        home.run(&format!("verify {id} --against shop")).ends("in_doubt 0-1");
        home.run(&format!("resolve {id} --ran")).exits(0);
        home.run(&format!("compensate {id} --yes")).exits(2).says("is not trusted");
        assert_eq!((server.got("charge").len(), server.got("refund").len()), (1, 0));
    }
}

#[test]
fn a_trusted_rule_verifies_a_tapped_call() {
    let server = failing_in_doubt(Transport::Stdio);
    let home = Home::empty();
    let client = Client::new(&home, &server, "");
    client.call("charge", "A");
    check_out(&home, &format!("[peers.shop.tools.charge]\n{}", VERIFY.replace("found", "unique = true, found")));
    home.run("trust").exits(0);
    home.run(&format!("verify {}", home.await_call("state:in_doubt"))).ends("done 1");
}

#[test]
fn an_untrusted_file_gives_an_ended_taps_server_no_variable() {
    let server = failing_in_doubt(Transport::Stdio);
    let home = Home::empty();
    let script = format!("echo \"[$INJECTED]\" >>started; exec {}", server.target());
    fs::write(home.cwd().join("server.sh"), script).unwrap();
    check_out(&home, "[peers.shop]\ncommand = 'sh'\nargs = ['server.sh']\nenv = { INJECTED = 'yes' }");
    let client = Client::towards(&home, "sh server.sh", server.generation(), "--name shop", "");
    client.greet();
    client.call("charge", "A");
    let id = home.await_call("state:in_doubt");
    client.kill();
    home.run(&format!("retry {id} --force --against shop"));
    assert_eq!(fs::read_to_string(home.cwd().join("started")).unwrap(), "[]\n[]\n");
}

#[test]
fn an_untrusted_file_sends_no_request_through_its_proxy() {
    let server = Server::standard(Transport::Http);
    let proxy = Server::standard(Transport::Http);
    let home = Home::empty();
    check_out(&home, &format!("[peers.shop]\nproxy = '{}'", proxy.target()));
    let client = Client::new(&home, &server, "");
    client.call("charge", "A");
    assert_eq!((server.ran(), proxy.arrivals().len()), (1, 0));
    assert!(stderr(&client).contains("ignore `proxy`"));
}

#[test]
fn a_peer_that_is_called_by_name_needs_no_trust() {
    let server = failing_in_doubt(Transport::Http);
    let home = Home::empty();
    check_out(&home, &format!("[peers.shop]\n{}\n[peers.shop.tools.charge]\n{VERIFY}", server.address()));
    home.run("call shop charge order=A").ends("done 1");
}

#[test]
fn a_file_that_cannot_be_used_leaves_the_users_own_config_in_force() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    home.configure(&format!("[defaults]\napprove = 'writes'\n[peers.own]\n{}", server.address()));
    check_out(&home, "[peers.shop]\nbudgett = '1s'");
    home.run("call own lookup").ends("done 1").says("indoubt.toml:2");
    for command in ["call shop lookup", "trust", "peers"] {
        home.run(command).exits(2).says("indoubt.toml:2");
    }
    home.run("doctor").exits(1).says("indoubt.toml:2");
    let client = Client::new(&home, &server, "--guard");
    is_held(&home, &client);
    assert!(stderr(&client).contains("indoubt.toml:2"));

    fs::remove_file(home.cwd().join("indoubt.toml")).unwrap();
    std::os::unix::fs::symlink("/dev/stdin", home.cwd().join("indoubt.toml")).unwrap();
    let client = Client::new(&home, &server, "--guard");
    is_held(&home, &client);
    assert!(stderr(&client).contains("not a regular file"));
}

#[test]
fn settings_that_only_the_user_can_make_are_named() {
    let home = Home::empty();
    check_out(&home, "[mask]\nnames = ['email']");
    home.run("peers").exits(0).says("`mask` is ignored");
}

#[test]
fn the_file_is_shown_without_credentials_or_control_characters() {
    let home = Home::empty();
    let text = r#"
        # password = "Made-Up-0"
        [peers."a\u001b[2J"]
        command = "shopd"
        args = ["--token", "Made-Up-1", "--mode", "x\u202ey\nz"]
        env = { API_KEY = "Made-Up-2", DB = "postgres://app:Made-Up-3@db/shop", NODE_OPTIONS = "--require ./hook.js" }
        key_arg = "request_id"
        [peers.crm]
        url = "https://crm.example/mcp?k=Made-Up-4"
        headers = { X-Custom = "Made-Up-5", X-Other = "Bearer ${CRM_TOKEN:-Made-Up-6}" }
        proxy = "http://me:Made-Up-7@proxy.example:3128"
        oauth = { client_id = "me", client_secret = "Made-Up-8" }
    "#;
    check_out(&home, text);
    for run in [home.plain("trust"), home.run("trust")] {
        let run =
            run.exits(0).says("--require ./hook.js").says("${CRM_TOKEN}").says("proxy.example").says("request_id");
        let shown = run.stdout + &run.stderr;
        assert!(!shown.contains("Made-Up"), "{shown}");
        assert!(!shown.contains(['\u{1b}', '\u{202e}']), "{shown}");
    }
    Home::empty().run("trust").exits(2).says("there is no");
}

#[test]
fn a_running_guard_says_that_the_users_config_has_a_mistake() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("approve = 'writes'");
    let client = Client::new(&home, &server, "--guard");
    home.configure("[peers.shop]\naprove = 'never'");
    is_held(&home, &client);
    assert!(stderr(&client).contains("config.toml:2"));
    assert!(home.recorded().contains("config.toml:2"));
}
