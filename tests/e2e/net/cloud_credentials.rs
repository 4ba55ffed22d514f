//! A token from a command: when it is asked for, where it may go, and whom it speaks for.

use std::fs;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{A2aPeer, Client, Dialect, Home, Issuer, MARK, Server, Transport, VERIFY, eventually, jwt};

const MINT: &str = "token.command = ['mint']";
const COUNTING: &str = "echo Hunter2-token-$n";

fn with_mint(mut home: Home, script: &str) -> Home {
    home.install("mint", script);
    home
}

fn user() -> String {
    let act = json!({"sub": "planner\u{1b}[2J", "act": {"sub": "gateway"}});
    jwt(json!({"sub": "u-17", "upn": "ana@example.com", "aud": ["shop"], "iss": "https://id.example", "act": act}))
}

fn workload() -> String {
    jwt(json!({"sub": "ci", "client_id": "ci"}))
}

#[test]
fn a_401_runs_the_command_once_more_and_the_write_runs_once() {
    for (rules, header, wanted) in [
        ("", "authorization", "Bearer Hunter2-token-2"),
        ("token.header = 'X-Pass'\ntoken.prefix = 'v1 '", "x-pass", "v1 Hunter2-token-2"),
    ] {
        let server = Server::on(Transport::Http, "charge", move |turn| {
            if turn.header(header) == wanted {
                turn.commit().send(turn.text(wanted));
            } else {
                turn.respond(401, "text/plain", turn.header(header));
            }
        });
        let home = with_mint(Home::with(&server, &format!("{MINT}\n{rules}")), COUNTING);
        home.run("call shop charge").ends("done 1").says("[secret:token");
        assert_eq!((server.charges(), home.runs_of("mint").len()), ((2, 1), 2));
        assert!(!home.recorded().contains(MARK));

        let courier = A2aPeer::scripted(Dialect::Rpc, move |request| {
            let is_let_in = request.op == "card" || request.turn.header(header) == wanted;
            if is_let_in { request.handle_normally() } else { request.turn.respond(401, "text/plain", "") }
        });
        with_mint(courier.home(&format!("{MINT}\n{rules}")), COUNTING).run("send courier go").ends("done 1");
        assert_eq!(courier.sends(), (2, 1));
    }
}

#[test]
fn a_token_that_is_refused_again_or_has_not_changed_ends_the_call() {
    for (script, sent, says) in [(COUNTING, 2, "also refused"), ("echo Hunter2-same", 1, "same credential")] {
        let server = Server::on(Transport::Http, "charge", |turn| turn.respond(401, "text/plain", ""));
        let home = with_mint(Home::with(&server, MINT), script);
        home.run("call shop charge --attempts 9").ends("not_run 0").says(says);
        assert_eq!((server.got("charge").len(), home.runs_of("mint").len()), (sent, 2));
    }
}

#[test]
fn a_token_that_expires_is_replaced_while_a_task_runs() {
    let expired = format!("echo {}$n", jwt(json!({"exp": 1})));
    let stated = r#"echo "{\"accessToken\": \"Hunter2-$n\", \"expires_on\": 1}""#;
    for (script, rules) in [(expired.as_str(), ""), (stated, ""), (COUNTING, "token.lifetime = '1ms'")] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = with_mint(courier.home(&format!("streaming = false\n{MINT}\n{rules}")), script);
        let sending = home.spawn("send courier linger");
        let first = courier.awaits("send").arrival.header("authorization").to_owned();
        eventually("a new token", || {
            courier.got("get").into_iter().find(|get| get.arrival.header("authorization") != first)
        });
        courier.finish("t1");
        sending.wait().ends("done 1");
    }
}

#[test]
fn a_command_that_fails_sends_nothing_and_is_never_quoted() {
    let server = Server::standard(Transport::Http);
    for (script, says) in [
        ("echo Hunter2-out; echo Hunter2-err >&2; exit 3", "exit status: 3"),
        ("echo Hunter2 and more", "more than one word"),
        ("echo '{\"Hunter2\": 1}'", "no `accessToken`"),
        ("printf 'Hunter2\\377'", "not UTF-8"),
        ("yes Hunter2", "64 KiB"),
        ("", "no token"),
    ] {
        let home = with_mint(Home::with(&server, MINT), script);
        let run = home.run("call shop charge").ends("not_run 0").says("`mint`").says(says);
        assert!(![run.stdout, run.stderr, home.recorded()].concat().contains(MARK), "{script}");
    }
    Home::with(&server, "token.command = ['./absent']")
        .run("call shop charge")
        .ends("not_run 0")
        .says("cannot be started");
    assert!(server.arrivals().is_empty());
}

#[test]
fn a_command_that_hangs_is_killed_at_its_timeout_or_when_the_call_is_interrupted() {
    let server = Server::standard(Transport::Http);
    let script = "echo $$ >pid; exec sleep 600";
    let home = with_mint(Home::with(&server, &format!("{MINT}\ntoken.timeout = '50ms'")), script);
    home.run("call shop charge").ends("not_run 0").says("did not finish within 50ms");

    let home = with_mint(Home::with(&server, &format!("{MINT}\ntoken.timeout = '1h'")), script);
    let calling = home.spawn("call shop charge");
    let pid = eventually("the command", || fs::read_to_string(home.cwd().join("pid")).ok()?.trim().parse().ok());
    calling.signal(nix::sys::signal::Signal::SIGINT);
    calling.wait().ends("not_run 0");
    let is_zombie = || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z"));
    eventually("its end", || (kill(Pid::from_raw(pid), None).is_err() || is_zombie()).then_some(()));
}

#[test]
fn no_shell_reads_the_command_and_a_project_may_not_run_one() {
    let server = Server::standard(Transport::Http);
    let home = with_mint(Home::empty(), COUNTING);
    let peer = format!("[peers.shop]\n{}\n", server.address());
    for more in ["sigv4 = { region = 'r', service = 's' }", "token.command = ['mint', '$(id); *']"] {
        fs::write(home.cwd().join("indoubt.toml"), format!("{peer}{more}")).unwrap();
        home.run("peers").exits(0);
        home.run("call shop charge").exits(2).says("--config");
    }
    assert_eq!((home.runs_of("mint").len(), server.arrivals().len()), (0, 0));
    home.run("--config indoubt.toml call shop charge").ends("done 1");
    assert_eq!(home.runs_of("mint"), ["$(id); *"]);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let server = Server::standard(Transport::Http);
    for (rules, says) in [
        ("token.command = 'mint --now'", "list of words"),
        ("token.command = []", "list of words"),
        ("token.header = 'X-Pass'", "needs the `command`"),
        ("token.command = ['mint']\nheaders.Authorization = 'Bearer x'", "`authorization` twice"),
        ("session_header = 'X-Run'\nheaders.x-run = 'x'", "`x-run` twice"),
        ("session_header = 'X-Run: 1'", "name of a header"),
        ("token.command = ['mint']\noauth = {}", "only one of"),
        ("sigv4.region = 'us-west-2'", "`service`"),
        ("sigv4 = { region = 'us west', service = 's' }", "`sigv4.region`"),
        ("sigv4 = { region = 'r', service = 's' }\nrequire_user = true", "can never be met"),
    ] {
        Home::with(&server, rules).run("call shop charge").exits(2).says("config.toml").says(says);
    }
    assert!(server.arrivals().is_empty());
}

#[test]
fn credentials_go_to_no_origin_that_only_a_card_or_a_redirect_names() {
    for rules in [MINT, "sigv4 = { region = 'r', service = 's' }"] {
        for is_redirected in [false, true] {
            let other = A2aPeer::standard(Dialect::Rpc);
            let url = other.url();
            let courier = A2aPeer::on(Dialect::Old, "card", move |request| {
                if is_redirected {
                    request.turn.head(307, &[&format!("location: {url}/card")]).hang_up();
                } else {
                    request.turn.send(json!({"name": "Courier", "url": url}));
                }
            });
            let mut home = with_mint(courier.home(&format!("card = '/cards/mine'\n{rules}")), COUNTING);
            for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
                home.export(name, MARK);
            }
            home.run("send courier go").ends("not_run 0").says("not for that origin");
            let asked = courier.awaits("card").arrival;
            assert!(asked.target() == "/cards/mine");
            assert!(asked.header("authorization").contains(MARK));
            assert_eq!((other.got("card").len(), other.sends()), (usize::from(is_redirected), (0, 0)));
            assert!(!other.got("card").iter().any(|card| format!("{:?}", card.arrival.headers).contains(MARK)));
        }
    }
}

#[test]
fn a_call_shows_each_identity_that_it_used_and_never_the_token() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.respond(401, "text/plain", ""),
        _ => turn.handle_normally(),
    });
    let home = with_mint(Home::with(&server, MINT), &format!("[ $n = 1 ] && echo {} || echo {}", workload(), user()));
    let call = home.run("call shop charge").ends("done 1").call();
    let expected = json!({"kind": "user", "credential": "jwt", "subject": "u-17", "name": "ana@example.com",
        "issuer": "https://id.example", "audience": ["shop"], "actors": ["planner\u{1b}[2J", "gateway"]});
    assert_eq!((&call["identity"], &call["earlier_identities"][0]["kind"]), (&expected, &json!("workload")));
    let shown = home.plain(&format!("show {}", call["id"].as_str().unwrap())).says("identity   workload: ci");
    let shown = shown.says("user: ana@example.com (u-17)").says("[2J, for gateway").says("audience   shop");
    assert!(!shown.stdout.contains('\x1b'));
    assert!(!home.recorded().contains("eyJ"));
    assert_eq!(Home::with(&server, "").run("call shop charge").call()["identity"], Value::Null);
}

#[test]
fn a_tap_shows_its_agents_identity_and_runs_no_command() {
    const CHARGE: &str = r#"{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"charge","arguments":{}}}"#;
    for options in ["", "--guard"] {
        let server = Server::standard(Transport::Http);
        let home = with_mint(Home::with(&server, MINT), COUNTING);
        let client = Client::new(&home, &server, options);
        client.http("POST /mcp", &[&format!("authorization: Bearer {}", workload())], CHARGE).body();
        assert_eq!(home.show(&home.await_call("name:charge state:done"))["identity"]["kind"], "workload");
        assert!(home.runs_of("mint").is_empty());
        assert!(!home.recorded().contains(MARK));
    }
}

#[test]
fn a_peer_that_requires_a_user_gets_nothing_without_one() {
    let server = Server::standard(Transport::Http);
    let courier = A2aPeer::standard(Dialect::Rpc);
    let run = |rules: &str, token: &str| {
        let rules = format!("require_user = true\n{rules}");
        [(Home::with(&server, &rules), "call shop charge"), (courier.home(&rules), "send courier go")]
            .map(|(home, line)| with_mint(home, &format!("echo {token}")).run(line))
    };
    let fixed = |token: String| format!("headers.Authorization = 'Bearer {token}'");
    for (rules, token, says) in [
        (MINT.into(), workload(), "workload: ci"),
        (MINT.into(), "Hunter2-opaque".into(), "does not say"),
        (fixed(workload()), String::new(), "workload: ci"),
        (String::new(), String::new(), "no token"),
    ] {
        for run in run(&rules, &token) {
            run.ends("not_run 0").says("`require_user`").says(says);
        }
    }
    assert_eq!((server.arrivals().len(), courier.got("card").len(), courier.sends()), (0, 0, (0, 0)));
    for run in [run(MINT, &user()), run(&fixed(user()), "")].into_iter().flatten() {
        run.ends("done 1");
    }
}

#[test]
fn a_workloads_token_does_not_take_the_place_of_a_users() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.respond(401, "text/plain", ""));
    let script = format!("[ $n = 1 ] && echo {} || echo {}", user(), workload());
    let home = with_mint(Home::with(&server, &format!("{MINT}\nrequire_user = true")), &script);
    home.run("call shop charge").ends("not_run 0").says("workload: ci");
    assert!(server.arrivals().iter().all(|arrival| arrival.header("authorization").ends_with(&user())));
}

#[test]
fn a_server_is_asked_in_the_same_session_by_a_later_verification() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.commit().hang_up());
    let rules = "session_header = 'X-Run'";
    let home = Home::with(&server, rules);
    let id = home.run("call shop charge order=A").ends("in_doubt 0-1").id();
    let verify = VERIFY.replace(" found", " unique = true, found");
    home.configure(&format!("[peers.shop]\n{}\n{rules}\ntools.charge.{verify}", server.address()));
    home.run(&format!("verify {id}")).ends("done 1");
    let [sent, looked] = ["charge", "lookup"].map(|name| server.awaits(name).header("x-run").to_owned());
    assert_eq!((sent.len(), &sent), (44, &looked));
}

#[test]
fn a_list_of_tasks_for_another_caller_or_session_proves_nothing() {
    let ana = format!("headers.Authorization = 'Bearer {}'", user());
    let ci = MINT.to_owned();
    for (later, expected) in
        [(ci, "in_doubt 0-1"), (format!("{ana}\nsession_header = 'X-Run'"), "in_doubt 0-1"), (ana.clone(), "not_run 0")]
    {
        let courier = A2aPeer::on(Dialect::Rpc, "send", |request| request.hang_up());
        let home = with_mint(courier.home(&ana), &format!("echo {}", workload()));
        let id = home.run("send courier go").ends("in_doubt 0-1").id();
        home.configure(&courier.peer("courier", &format!("settle = '1ms'\n{later}")));
        if later == MINT {
            home.run(&format!("verify {id}")).exits(2).says("other credentials");
            home.run(&format!("verify {id} --against courier")).ends(expected);
        } else {
            home.run(&format!("verify {id}")).ends(expected);
        }
    }
}

#[test]
fn client_credentials_ask_for_the_audience_and_the_resource_that_are_set() {
    let issuer = Issuer::new();
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    for audience in ["urn:a b&c", "urn:other"] {
        let oauth = format!(
            "oauth = {{ grant = 'client_credentials', client_id = 'known', client_secret = '{MARK}-known', \
             token_url = '{}/token', audience = '{audience}', resource = 'api://courier' }}",
            issuer.url()
        );
        home.configure(&courier.peer("courier", &oauth));
        home.run("send courier go").ends("done 1");
        let request = issuer.state().requests.last().cloned().unwrap();
        assert_eq!([&request["audience"], &request["resource"]], [audience, "api://courier"]);
    }
}
