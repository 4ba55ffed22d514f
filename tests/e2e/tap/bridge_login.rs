//! indoubt's own OAuth login, in a tap between a client on stdio and a server on HTTP.

use std::fs;

use serde_json::{Value, json};

use super::bridge::verify_rule;
use crate::support::{
    Client, Generation, Home, Issuer, MARK, Server, Transport, browse, eventually, guard_outcome, jwt,
};

/// Gives a home a `$BROWSER` that only notes each page.
fn add_browser(home: &mut Home) {
    fs::write(home.cwd().join("browser.sh"), "echo \"$1\" >>opened").unwrap();
    home.export("BROWSER", "sh browser.sh");
}

fn pages(home: &Home) -> Vec<String> {
    let text = fs::read_to_string(home.cwd().join("opened")).unwrap_or_default();
    text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(Into::into).collect()
}

fn agree(home: &Home, nth: usize) {
    assert_eq!(browse(&browse(&eventually("the browser to open", || pages(home).get(nth).cloned()))), "200");
}

/// Runs `indoubt login ARGUMENTS`, and agrees in the browser.
pub fn log_in(home: &Home, arguments: &str) {
    let running = home.spawn(&format!("login {arguments} --no-browser"));
    let page = eventually("the page", || {
        let text = String::from_utf8(running.so_far()[1].clone()).unwrap();
        Some(text.split_once("  http")?.1.split_once('\n')?.0.to_owned())
    });
    browse(&browse(&format!("http{page}")));
    running.wait().exits(0);
}

/// The arguments of the `indoubt login` that an error names.
#[track_caller]
fn advised(answer: &Value) -> &str {
    let command = answer["error"]["message"].as_str().and_then(|text| text.split_once("`indoubt login "));
    command.unwrap_or_else(|| panic!("no advice: {answer}")).1.split('`').next().unwrap()
}

fn logged_in(server: &Server, rules: &str) -> Home {
    let home = Home::ruled(rules);
    log_in(&home, &format!("--name shop {}", server.target()));
    home
}

#[test]
fn without_a_browser_the_client_is_told_a_command_whose_login_the_running_tap_finds() {
    for generation in [Generation::Legacy, Generation::Modern] {
        for options in
            ["--guard --name shop --to URL", "--to URL?project=7", "--name shop --to-env SHOP --header-env X-A=A?"]
        {
            let server = Issuer::new().shop(generation, "read");
            let mut home = Home::empty();
            home.export("SHOP", &server.target());
            let client = Client::on_stdio(&home, generation, &options.replace("URL", &server.target()));
            let first = if generation == Generation::Legacy { "initialize" } else { "server/discover" };
            let refusal = client.answer(client.ask(first, json!({})));
            log_in(&home, advised(&refusal));
            assert_eq!((guard_outcome(&client.call("charge", "A")), server.ran()), ("passed".into(), 1));
            assert!(!home.recorded().contains(MARK));

            home.run(&format!("logout {}", advised(&refusal).replace("--header-env 'X-A=A?'", ""))).exits(0);
            assert_eq!(advised(&client.call("charge", "B")), advised(&refusal));
            assert_eq!(home.verdicts("charge"), ["done 1", "not_run 0"]);
        }
    }
}

#[test]
fn a_configured_peers_login_and_oauth_settings_are_the_taps() {
    let issuer = Issuer::new();
    let server = issuer.shop(Generation::Legacy, "read");
    let mut home = Home::with(
        &server,
        &format!("oauth = {{ client_id = 'known', client_secret = '{MARK}-known', prompt = 'never' }}"),
    );
    add_browser(&mut home);
    let client = Client::bridged(&home, &server, "");
    assert_eq!(
        advised(&client.answer(client.ask("initialize", json!({})))),
        format!("shop --home {}", home.path().display())
    );
    log_in(&home, "shop");
    client.greet();
    assert_eq!((guard_outcome(&client.call("charge", "A")), issuer.state().registrations), ("passed".into(), 0));
    assert!(pages(&home).is_empty());
}

#[test]
fn taps_that_start_together_open_one_page_and_share_each_refresh() {
    let issuer = Issuer::new();
    let server = issuer.shop(Generation::Legacy, "read");
    let mut home = Home::empty();
    add_browser(&mut home);
    let clients = ["", "--guard", "--guard"].map(|options| Client::bridged(&home, &server, options));
    let hellos = clients.each_ref().map(|client| client.ask("initialize", json!({})));
    eventually("each refusal", || (server.got("initialize").len() == 3).then_some(()));
    agree(&home, 0);
    for (client, hello) in clients.iter().zip(hellos) {
        assert!(client.answer(hello)["result"].is_object());
    }

    issuer.state().access.clear();
    let calls: Vec<u64> =
        clients.iter().zip(["A", "B", "C"]).map(|(client, order)| client.begin("charge", order)).collect();
    for (client, call) in clients.iter().zip(calls) {
        assert_eq!(guard_outcome(&client.answer(call)), "passed");
    }
    assert_eq!((pages(&home).len(), server.ran()), (1, 3));
    assert_eq!(issuer.grants(), ["authorization_code", "refresh_token"]);
    assert_eq!(home.verdicts(""), ["done 1"; 3]);
    assert!(!home.recorded().contains(MARK));
}

#[test]
fn a_write_does_not_wait_for_a_login_and_is_not_sent_after_it() {
    for options in ["", "--guard"] {
        let server = Issuer::new().shop(Generation::Legacy, "pay");
        let mut home = logged_in(&server, "");
        add_browser(&mut home);
        let client = Client::bridged(&home, &server, options);
        client.greet();
        let refusal = client.call("charge", "A");
        assert!(advised(&refusal).ends_with("--scope pay") && refusal.to_string().contains("did not run"), "{refusal}");
        agree(&home, 0);
        eventually("the new login", || (guard_outcome(&client.call("charge", "A")) == "passed").then_some(()));
        assert_eq!((server.ran(), pages(&home).len()), (1, 1));
    }
}

#[test]
fn a_login_in_the_terminal_ends_the_wait_for_the_browser() {
    let server = Issuer::new().shop(Generation::Legacy, "read");
    let mut home = Home::empty();
    add_browser(&mut home);
    let client = Client::bridged(&home, &server, "");
    let hello = client.ask("initialize", json!({}));
    eventually("the browser to open", || pages(&home).pop());
    log_in(&home, &format!("--name shop {}", server.target()));
    assert!(client.answer(hello)["result"].is_object());
}

#[test]
fn a_user_who_turns_the_login_down_gets_no_second_page() {
    let server = Issuer::new().shop(Generation::Legacy, "read");
    let mut home = Home::empty();
    add_browser(&mut home);
    let client = Client::bridged(&home, &server, "");
    let hello = client.ask("initialize", json!({}));
    browse(&browse(&eventually("the browser to open", || pages(&home).pop())).replace("code=", "error=no&code="));
    assert!(client.answer(hello).to_string().contains("turned down"));
    advised(&client.answer(client.ask("initialize", json!({}))));
    assert_eq!(pages(&home).len(), 1);
}

#[test]
fn a_doubt_outlasts_a_refresh_and_a_restart_and_is_verified_with_the_login() {
    let issuer = Issuer::new();
    let admitting = issuer.clone();
    let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
        _ if !admitting.admits(turn, "read") => {}
        "charge" => turn.commit().hang_up(),
        _ => turn.handle_normally(),
    });
    let home = logged_in(&server, "");
    for _ in 0..2 {
        let client = Client::bridged(&home, &server, "--guard");
        client.greet();
        for _ in 0..2 {
            assert_eq!(guard_outcome(&client.call("charge", "A")), "unknown!");
            issuer.state().access.clear();
        }
        client.close();
    }
    home.configure(&verify_rule());
    home.run(&format!("verify {}", home.await_call("state:in_doubt"))).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn the_operators_lookup_through_a_live_tap_refreshes_the_token() {
    let issuer = Issuer::new();
    let admitting = issuer.clone();
    let server = Server::scripted(Transport::Http, Generation::Modern, move |turn| match turn.name() {
        _ if !admitting.admits(turn, "read") => {}
        "charge" => turn.commit().hang_up(),
        _ => turn.handle_normally(),
    });
    let home = logged_in(&server, &verify_rule());
    let client = Client::bridged(&home, &server, "");
    client.call("charge", "A");
    issuer.state().access.clear();
    home.run(&format!("verify {}", home.await_call("state:in_doubt"))).ends("done 1");
}

#[test]
fn a_lookup_in_the_account_of_a_later_login_settles_nothing() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().hang_up());
    let home = Home::with(&server, &format!("token = {{ command = ['cat', 'token'] }}\n{}", verify_rule()));
    let become_user =
        |home: &Home, user: &str| fs::write(home.cwd().join("token"), jwt(json!({"iss": "id", "sub": user}))).unwrap();
    become_user(&home, "ann");
    let client = Client::bridged(&home, &server, "");
    client.greet();
    client.call("charge", "A");
    client.close();
    become_user(&home, "bob");
    home.run(&format!("verify {}", home.await_call("state:in_doubt"))).ends("in_doubt 0-1").says("another name");
}

#[test]
fn a_login_that_lapses_while_a_write_is_held_is_asked_for_before_the_next_hold() {
    let issuer = Issuer::new();
    let server = issuer.shop(Generation::Legacy, "read");
    let home = logged_in(&server, "");
    let client = Client::bridged(&home, &server, "--guard --approve writes");
    client.greet();
    let id = client.ask("tools/call", json!({"name": "charge", "_meta": {"progressToken": 1}}));
    client.await_message(|message| message["method"] == "notifications/progress");
    issuer.state().access.clear();
    issuer.state().refresh.clear();
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    assert_eq!((guard_outcome(&client.answer(id)), server.ran()), ("not_run!".into(), 0));
    log_in(&home, advised(&client.call("charge", "A")));
    let id = client.begin("charge", "A");
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    assert_eq!((guard_outcome(&client.answer(id)), server.ran()), ("passed".into(), 1));
}

#[test]
fn a_refusal_of_a_second_attempt_does_not_hide_that_the_first_was_lost() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        if turn.nth == 1 { turn.commit().hang_up() } else { turn.head(401, &[]).hang_up() }
    });
    let home = Home::ruled("[peers.shop.tools.charge]\ncontract = 'idempotent'");
    let client = Client::bridged(&home, &server, "--guard");
    client.greet();
    let answer = client.call("charge", "A").to_string();
    assert!(answer.contains("may or may not have run"), "{answer}");
}

#[test]
fn a_refused_fixed_token_is_reported_and_opens_nothing() {
    let issuer = Issuer::new();
    let server = issuer.shop(Generation::Legacy, "read");
    let mut home = Home::empty();
    add_browser(&mut home);
    home.export("TOKEN", &format!("{MARK}-stale"));
    let client = Client::bridged(&home, &server, "--bearer-env TOKEN");
    let refusal = client.answer(client.ask("initialize", json!({}))).to_string();
    assert!(refusal.contains("HTTP 401") && !refusal.contains(MARK), "{refusal}");
    assert!(!issuer.was_contacted() && !home.recorded().contains(MARK));
}
