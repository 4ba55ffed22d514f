//! OAuth: logging in and out, new tokens in the middle of a call, and where tokens never go.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{
    A2aPeer, BINARY, Dialect, Generation, Home, Issuer, MARK, Run, Running, Server, Transport, browse, eventually,
};

const MACHINE: &str = "grant = 'client_credentials', client_id = 'known', client_secret = '${SECRET}'";

/// A home whose `$BROWSER` only notes the page that it was given.
fn home(server: &Server, rules: &str) -> Home {
    let mut home = Home::with(server, rules);
    fs::write(home.cwd().join("browser.sh"), "echo \"$1\" >opening; mv opening opened").unwrap();
    home.export("BROWSER", "no-such-browser:sh browser.sh");
    home.export("SECRET", &format!("{MARK}-known"));
    home
}

fn opened(home: &Home) -> String {
    let page = eventually("the browser to open", || fs::read_to_string(home.cwd().join("opened")).ok());
    fs::remove_file(home.cwd().join("opened")).unwrap();
    page.trim().to_owned()
}

/// Runs a command that opens the browser once, and agrees there.
#[track_caller]
fn agreeing(home: &Home, line: &str) -> Run {
    let running = home.spawn(line);
    assert_eq!(browse(&browse(&opened(home))), "200");
    running.wait()
}

fn said(running: &Running, start: &str) -> String {
    eventually(start, || {
        let text = String::from_utf8(running.so_far()[1].clone()).unwrap();
        Some(format!("{start}{}", text.split_once(start)?.1.split_once('\n')?.0))
    })
}

fn logins(home: &Home) -> Vec<PathBuf> {
    home.files().into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "json")).collect()
}

fn ends(run: &Run) -> Vec<String> {
    run.call()["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["end"].as_str().unwrap().to_owned())
        .collect()
}

/// Checks these runs, and every file in the home but the login itself.
#[track_caller]
fn assert_hidden(home: &Home, runs: &[Run]) {
    for run in runs {
        assert!(!format!("{run:?}").contains(MARK), "{run:?}");
    }
    for file in home.files().iter().filter(|file| !logins(home).contains(file)) {
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains(MARK), "{}", file.display());
    }
}

#[test]
fn a_login_lasts_until_the_logout() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let issuer = Issuer::new();
        let shop = issuer.shop(generation, "read");
        let home = home(&shop, "");
        home.run("call shop charge").ends("not_run 0").says("run `indoubt login shop`");
        assert!(!issuer.was_contacted());

        let login = agreeing(&home, "login shop").exits(0);
        assert_eq!((&login.call()["scopes"], &login.call()["issuer"]), (&json!(["read"]), &json!(issuer.url())));
        assert_eq!(format!("{}/mcp", issuer.state().requests[0]["resource"]), shop.target());
        assert_eq!(fs::metadata(&logins(&home)[0]).unwrap().permissions().mode() & 0o777, 0o600);
        let call = home.run("call shop charge").ends("done 1");
        assert_eq!((ends(&call), shop.charges()), (vec!["answered".to_owned()], (1, 1)));
        assert_hidden(&home, &[login, call]);

        assert_eq!(home.run("logout shop").exits(0).call()["had_login"], true);
        assert!(logins(&home).is_empty());
        home.run("call shop charge").ends("not_run 0");
        home.plain("logout shop").exits(0).says("no login");
    }
}

#[test]
fn a_process_that_is_running_stops_using_a_token_at_the_logout() {
    let issuer = Issuer::new();
    let gate = issuer.clone();
    let shop = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        if gate.admits(turn, "read") {
            if turn.name() == "charge" { turn.pause() } else { turn }.handle_normally();
        }
    });
    let home = home(&shop, "");
    agreeing(&home, "login shop").exits(0);
    let step = |id: &str| format!("[[step]]\nid = '{id}'\npeer = 'shop'\ntool = 'charge'\nargs.order = '{id}'\n");
    fs::write(home.cwd().join("two.toml"), step("a") + &step("b")).unwrap();
    let run = home.spawn("run two.toml");
    shop.awaits("charge");
    home.run("logout shop").exits(0);
    shop.release();
    run.wait().exits(4).says("it needs a login");
    assert_eq!(shop.ran(), 1);
}

#[test]
fn a_pasted_address_finishes_a_login_and_a_wrong_one_does_not_end_it() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let home = home(&shop, "");
    let login = home.spawn_reading(BINARY, "login shop --no-browser", Stdio::piped());
    let back = browse(&said(&login, "http://"));
    let forged = back.replace("state=", "state=x");
    assert_eq!(browse(&forged), "400");
    login.feed(format!("what\n{forged}\n {back}\r\n"));
    let login = login.wait().exits(0).says("not the whole address").says("does not belong").says("Logged in to shop");
    assert!(!home.cwd().join("opened").exists());
    assert_hidden(&home, &[login, home.run("call shop charge").ends("done 1")]);
}

#[test]
fn an_expired_token_is_refreshed_once_however_many_processes_need_it() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Modern, "read");
    let home = home(&shop, "");
    issuer.state().life = Some(0);
    agreeing(&home, "login shop").exits(0);
    let before = shop.arrivals().len();
    let calls: Vec<Running> = (0..4).map(|n| home.spawn(&format!("call shop charge order={n}"))).collect();
    for call in calls {
        call.wait().ends("done 1");
    }
    assert_eq!(issuer.grants(), ["authorization_code", "refresh_token"]);
    assert!(
        shop.arrivals()[before..]
            .iter()
            .all(|arrival| arrival.headers.get("authorization").is_none_or(|token| token.ends_with('2')))
    );
}

#[test]
fn a_resend_after_a_401_is_an_attempt_of_its_own_and_no_echo_of_a_token_is_recorded() {
    let issuer = Issuer::new();
    let revoker = issuer.clone();
    let shop = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        if turn.name() == "charge" && turn.nth != 2 {
            revoker.state().access.clear();
        }
        if !revoker.admits(turn, "read") {
            return;
        }
        if turn.name() == "charge" {
            turn.commit().send(turn.text(&turn.headers["authorization"]));
        } else {
            turn.handle_normally();
        }
    });
    let home = home(&shop, "");
    agreeing(&home, "login shop").exits(0);
    let call = home.run("call shop charge").ends("done 1").says("[secret:access_token");
    assert_eq!((ends(&call).join(" "), shop.charges()), ("refused answered".into(), (2, 1)));

    // Now no token works, and the refreshes do not go on.
    let refused = home.run("call shop charge --attempts 9").ends("not_run 0").says("indoubt login shop");
    assert_eq!((ends(&refused).len(), issuer.grants().len(), shop.ran()), (2, 3, 1));
    assert_hidden(&home, &[call, refused]);
}

#[test]
fn a_refresh_token_that_is_rejected_is_not_tried_again() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let home = home(&shop, "");
    agreeing(&home, "login shop").exits(0);
    issuer.state().access.clear();
    issuer.state().refresh.clear();
    for _ in 0..2 {
        home.run("call shop charge").ends("not_run 0").says("it needs a login");
    }
    assert_eq!(issuer.grants(), ["authorization_code", "refresh_token"]);
}

#[test]
fn a_call_that_lacks_a_scope_says_how_to_get_it() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "write");
    let home = home(&shop, "");
    agreeing(&home, "login shop").exits(0);
    home.run("call shop charge").ends("not_run 0").says("run `indoubt login shop --scope write`");
    assert_eq!(agreeing(&home, "login shop --scope write").exits(0).call()["scopes"], json!(["read", "write"]));
    home.run("call shop charge").ends("done 1");
}

#[test]
fn a_call_that_may_prompt_steps_up_and_can_be_cancelled_meanwhile() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Modern, "write");
    let home = home(&shop, "oauth.prompt = 'always'");
    agreeing(&home, "tools shop").exits(0);

    let cancelled = home.spawn("call shop charge");
    opened(&home);
    cancelled.signal(Signal::SIGINT);
    cancelled.wait().ends("not_run 0");

    let call = agreeing(&home, "call shop charge").ends("done 1");
    assert_eq!((ends(&call).join(" "), shop.ran()), ("refused answered".into(), 1));
    assert_eq!(issuer.state().visits[1]["scope"], "read write");
    assert!(home.recorded().contains(r#""begins":true"#));
}

#[test]
fn a_call_on_a_terminal_prompts_unless_that_is_turned_off() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    assert_eq!(home(&shop, "oauth.prompt = 'never'").spawn_on_terminal("call shop charge").wait(), 4);
    let home = home(&shop, "");
    let call = home.spawn_on_terminal("call shop charge");
    browse(&browse(&opened(&home)));
    assert_eq!((call.wait(), shop.charges()), (0, (1, 1)));
}

#[test]
fn a_token_goes_only_to_the_peer_that_it_was_issued_for() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let other = Server::standard(Transport::Http);
    let home = home(&shop, "");
    agreeing(&home, "login shop").exits(0);
    home.configure(&format!("[peers.shop]\n{}\n[peers.twin]\n{}", other.address(), shop.address()));
    home.run("call shop charge").ends("done 1");
    assert!(other.arrivals().iter().all(|arrival| !arrival.headers.contains_key("authorization")));
    home.run("call twin charge").ends("not_run 0");
}

#[test]
fn a_configured_client_is_shown_only_to_its_own_issuer() {
    let first = Issuer::new();
    let second = Issuer::new();
    let before = first.clone();
    let after = second.clone();
    let shop = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        let has_moved = !before.grants().is_empty();
        _ = if has_moved { &after } else { &before }.admits(turn, "read");
    });
    let client = "oauth = { client_id = 'known', client_secret = '${SECRET}'";
    let pinned = home(&shop, &format!("{client}, issuer = '{}' }}", first.url()));
    let unpinned = home(&shop, &format!("{client} }}"));
    agreeing(&unpinned, "login shop").exits(0);
    assert_eq!(first.state().registrations, 0);
    assert!(!fs::read_to_string(&logins(&unpinned)[0]).unwrap().contains(&format!("{MARK}-known")));

    unpinned.run("call shop charge").ends("not_run 0");
    for home in [pinned, unpinned] {
        home.run("login shop").exits(4).says("`oauth.issuer`").says(&second.url());
    }
    assert!(second.grants().is_empty());
}

#[test]
fn an_unsuitable_authorization_server_opens_no_browser() {
    for (metadata, why) in [
        (json!({"authorization_endpoint": "file:///\x1b[2J"}), "not an http(s) URL"),
        (json!({"code_challenge_methods_supported": null}), "PKCE"),
        (json!({"code_challenge_methods_supported": ["plain"]}), "PKCE"),
        (json!({"registration_endpoint": null}), "`oauth.client_id`"),
        (json!({"issuer": "https://other.example"}), "issuer mismatch"),
    ] {
        let issuer = Issuer::new();
        issuer.state().metadata = metadata;
        let shop = issuer.shop(Generation::Legacy, "read");
        let run = home(&shop, "").plain("login shop").exits(4).says(why);
        assert!(!run.stderr.contains("To log in"), "{run:?}");
        assert!(!run.stderr.contains('\x1b'), "{run:?}");
    }
}

#[test]
fn a_login_that_is_rejected_or_cannot_be_says_why() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let user = home(&shop, "");
    let login = user.spawn("login shop");
    browse(&format!("{}&error=access_denied&error_description=%1B[2Jno", browse(&opened(&user))));
    login.wait().exits(4).says("access_denied (␛[2Jno)");
    assert!(issuer.grants().is_empty());
    assert!(logins(&user).is_empty());

    home(&Server::standard(Transport::Stdio), "").run("login shop").exits(2).says("`env`");
    home(&shop, "headers.Authorization = 'Bearer x'").run("login shop").exits(2).says("in its config");
    let open = Server::on(Transport::Http, "GET", |turn| turn.respond(404, "text/plain", ""));
    home(&open, "").run("login shop").exits(4).says("no sign of OAuth");
}

#[test]
fn a_damaged_login_is_reported_without_its_content_and_can_be_replaced() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let home = home(&shop, "");
    agreeing(&home, "login shop").exits(0);
    fs::write(&logins(&home)[0], format!("\"{MARK}\"")).unwrap();
    assert_hidden(&home, &[home.run("call shop charge").ends("not_run 0").says("damaged")]);
    agreeing(&home, "login shop").exits(0);
    home.run("call shop charge").ends("done 1");
}

#[test]
fn without_a_keyring_the_usual_home_keeps_a_login_in_a_file() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let mut home = home(&shop, "");
    let path = home.path().display().to_string();
    home.export("INDOUBT_HOME", "");
    home.export("HOME", &path);
    home.export("DBUS_SESSION_BUS_ADDRESS", &format!("unix:path={path}/no-bus"));
    // Elsewhere, this would reach the keyring of whoever runs the tests.
    if cfg!(target_os = "linux") {
        let login = agreeing(&home, &format!("login {}", shop.target())).exits(0);
        assert_eq!(login.call()["file"], json!(logins(&home)[0]));
        home.run(&format!("call {} charge", shop.target())).ends("done 1");
    }
}

#[test]
fn a_client_gets_its_own_token_and_more_scope_with_nobody_there() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "write");
    let mut home = home(&shop, &format!("oauth = {{ {MACHINE} }}"));
    let mut runs: Vec<Run> = (0..2).map(|_| home.run("call shop charge").ends("done 1")).collect();
    let scopes: Vec<String> = issuer.state().requests.iter().map(|form| form["scope"].clone()).collect();
    assert_eq!(scopes, ["read", "read write"]);
    assert_eq!(format!("{}/mcp", issuer.state().requests[0]["resource"]), shop.target());

    home.run("logout shop").exits(0);
    home.export("SECRET", &format!("{MARK}-wrong"));
    runs.push(home.plain("call shop charge").exits(4).says("invalid_client"));
    assert!(!runs[2].stdout.contains('\x1b'));
    assert!(!runs[2].stderr.contains('\x1b'));
    assert_hidden(&home, &runs);
}

#[test]
fn an_agent_gets_a_new_token_for_a_send_and_for_a_poll() {
    let issuer = Issuer::new();
    let gate = issuer.clone();
    let courier = A2aPeer::scripted(Dialect::Rpc, move |request| {
        if matches!(request.op, "send" | "get") && request.nth == 1 {
            gate.state().access.clear();
        }
        if gate.admits(request.turn, "ship") {
            request.handle_normally();
        }
    });
    let oauth = format!("oauth = {{ {MACHINE}, scopes = ['ship'], token_url = '{}/token' }}", issuer.url());
    let mut home = courier.home(&format!("streaming = false\n{oauth}"));
    home.export("SECRET", &format!("{MARK}-known"));
    let send = home.run("send courier ship").ends("done 1");
    assert_eq!((ends(&send).join(" "), courier.sends()), ("refused answered".into(), (2, 1)));
    assert_eq!((courier.got("card").len(), issuer.grants().len()), (1, 3));
    assert_hidden(&home, &[send]);
}

#[test]
fn an_agents_card_cannot_send_its_token_elsewhere() {
    let issuer = Issuer::new();
    let elsewhere = A2aPeer::standard(Dialect::Old);
    let url = elsewhere.url();
    let courier = A2aPeer::on(Dialect::Old, "card", move |request| request.turn.send(json!({"name": "C", "url": url})));
    let mut home = courier.home(&format!("oauth = {{ {MACHINE}, issuer = '{}' }}", issuer.url()));
    home.export("SECRET", &format!("{MARK}-known"));
    home.run("send courier ship").ends("not_run 0").says("not for that origin");
    assert_eq!((issuer.grants().len(), elsewhere.sends()), (1, (0, 0)));
}
