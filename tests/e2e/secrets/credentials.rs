//! Credentials reach the server and nothing else, and hiding them never changes what is sent.

use std::fs;

use crate::support::{Home, Run, Server, Transport, Turn};

const SECRET: &str = "Hunter2-Hunter2";

/// Checks the runs, every command that reads the home back, and every file in it but the config.
#[track_caller]
fn assert_hidden(home: &Home, mut runs: Vec<Run>) {
    runs.extend(home.run("calls --all").column("id").iter().map(|id| home.plain(&format!("show {id} --wire"))));
    runs.extend(["peers", "sessions", "calls --all"].iter().flat_map(|line| [home.run(line), home.plain(line)]));
    for run in runs {
        assert!(!run.stdout.contains(SECRET), "{run:?}");
        assert!(!run.stderr.contains(SECRET), "{run:?}");
    }
    for file in home.files().iter().filter(|file| !file.ends_with("config.toml")) {
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains(SECRET), "{}", file.display());
    }
}

#[test]
fn a_header_reaches_the_server_and_its_echo_is_masked() {
    let server = Server::on(Transport::Http, "charge", |turn| {
        let token = &turn.headers["authorization"];
        turn.head(401, &[&format!("www-authenticate: {token}"), &format!("set-cookie: id={SECRET}x")]);
        turn.write(turn.error(1, &format!("bad token {token}")).to_string()).hang_up();
    });
    for value in ["${SHOP}", SECRET] {
        let mut home = Home::with(&server, &format!("headers = {{ Authorization = 'Bearer {value}' }}"));
        home.export("SHOP", SECRET);
        assert_hidden(&home, vec![home.run("call shop charge").ends("not_run 0")]);
        assert!(!home.recorded().contains("session-1"));
    }
    assert_eq!(server.awaits("charge").headers["authorization"], format!("Bearer {SECRET}"));
}

#[test]
fn a_url_keeps_its_credentials_to_itself() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.respond(500, "text/plain", &turn.request_line));
    let url = server.target();
    let home = Home::empty();
    let urls = [format!("{url}?api_key={SECRET}"), url.replace("//", &format!("//me:{SECRET}@"))];
    let mut runs: Vec<Run> = urls.iter().map(|url| home.run(&format!("call {url} charge")).exits(3)).collect();
    runs.push(home.run(&format!("call http://me:{SECRET}@[ charge")).exits(2));
    runs.push(home.run(&format!("call htp://me:{SECRET}@127.0.0.1 charge")).exits(2));
    home.configure(&format!("[peers.a]\nurl = '{}'\n[peers.b]\nurl = '{}'", urls[0], urls[1]));
    assert_hidden(&home, runs);
    assert!(server.awaits("charge").request_line.contains(SECRET));
}

#[test]
fn a_command_line_and_its_echo_on_stderr_are_masked() {
    let home = Home::empty();
    fs::write(home.cwd().join("echo.sh"), "echo \"Error: $*\" >&2").unwrap();
    let words = ["--token X", "--api-key=X", "--header 'Authorization: Bearer X'", "postgres://me:X@db/shop"];
    let call = |words: &str| format!("call - charge --attempts 1 -- sh echo.sh {}", words.replace('X', SECRET));
    assert_hidden(&home, words.iter().map(|words| home.run(&call(words)).exits(4).says("Error:")).collect());
}

#[test]
fn a_variable_is_masked_whether_configured_or_inherited_and_whatever_its_shape() {
    for value in [SECRET.to_owned(), format!("/{SECRET}"), format!("{SECRET}\n"), format!("-----BEGIN\n{SECRET}\nEND")]
    {
        for env in ["", "env = { SHOP_TOKEN = '${SHOP}' }"] {
            let mut home = Home::empty();
            home.export(if env.is_empty() { "SHOP_TOKEN" } else { "SHOP" }, &value);
            fs::write(home.cwd().join("echo.sh"), "echo \"$SHOP_TOKEN\"; echo Error: $SHOP_TOKEN >&2").unwrap();
            home.configure(&format!("[peers.shop]\ncommand = 'sh'\nargs = ['echo.sh']\n{env}"));
            assert_hidden(&home, vec![home.run("call shop charge --attempts 1").exits(4).says("[secret:SHOP_TOKEN")]);
        }
    }
}

#[test]
fn a_config_error_does_not_quote_a_credential() {
    let home = Home::empty();
    for line in ["headers = 'X'", "headers = { Authorization = X }", r#"headers = { Authorization = "X\nb" }"#] {
        home.configure(&format!("[peers.shop]\nurl = 'http://127.0.0.1:0'\n{}", line.replace('X', SECRET)));
        assert!(!home.run("call shop charge").exits(2).stderr.contains(SECRET));
    }
}

#[test]
fn a_credential_in_the_arguments_is_sent_and_is_not_recorded() {
    let server = Server::on(Transport::Stdio, "charge", Turn::hang_up);
    let mut home = Home::with(&server, "");
    home.export("SHOP_TOKEN", SECRET);
    let run = home.run(&format!("call shop charge order={SECRET}")).ends("in_doubt 0-1");
    let retried = home.run(&format!("retry {} --force", run.id())).ends("in_doubt 0-2");
    assert!(server.got("charge").iter().all(|arrival| arrival.arguments()["order"] == SECRET));
    assert_hidden(&home, vec![run, retried]);
}

#[test]
fn a_call_is_not_sent_again_with_another_value_behind_its_mask() {
    let server = Server::on(Transport::Stdio, "charge", Turn::hang_up);
    let mut home = Home::with(&server, "");
    home.export("ORDER_KEY", "order-A-17");
    let id = home.run("call shop charge order=order-A-17").ends("in_doubt 0-1").id();
    for other in ["order-B-99", ""] {
        home.export("ORDER_KEY", other);
        home.run(&format!("retry {id} --force --against shop")).exits(2).says("[secret:ORDER_KEY]");
        home.run(&format!("replay {id} --yes --against shop")).exits(2).says("[secret:ORDER_KEY]");
    }
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn a_key_or_a_tools_name_from_a_variable_that_looks_secret_stays_as_it_is() {
    let server = Server::standard(Transport::Stdio);
    let mut home = Home::with(&server, "");
    home.export("IDEMPOTENCY_KEY", "nightly-A-17");
    home.export("TOOL_KEY", "charge_card");
    for _ in 0..2 {
        assert_eq!(home.run("call shop charge_card --key nightly-A-17").ends("done 1").call()["key"], "nightly-A-17");
    }
    assert_eq!(server.ran(), 1);
    assert_eq!(server.awaits("charge_card").json["params"]["_meta"]["dev.indoubt/key"], "nightly-A-17");
}
