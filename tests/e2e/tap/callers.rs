//! Whose call it is: what one caller gets of another's call, and in whose name the operator acts.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use serde_json::{Value, json};

use crate::harness::playbook;
use crate::support::{
    A2aPeer, Client, Dialect, Generation, Home, Server, Transport, Turn, VERIFY, eventually, guard_outcome, jwt,
    message,
};

const ANN: &str = "authorization: Bearer opaque-token-of-ann";
const BOB: &str = "authorization: Bearer opaque-token-of-bob";

/// The header with a subject's JWT. Each `serial` gives another token.
fn bearer(subject: &str, serial: u32) -> String {
    format!("authorization: Bearer {}", jwt(json!({"iss": "https://idp.test", "sub": subject, "jti": serial})))
}

fn receipt(turn: &Turn) -> Value {
    turn.text(&format!("receipt {}", turn.nth))
}

fn is_invalid(token: &str) -> bool {
    token.ends_with("AAAA")
}

/// A shop that refuses invalid tokens and one of Ann's, and gives its first charge to `first`.
fn shop(transport: Transport, first: fn(&Turn)) -> Server {
    let revoked = bearer("ann", 401);
    Server::scripted(transport, Generation::Legacy, move |turn| {
        if turn.headers.get("authorization").is_some_and(|token| revoked.ends_with(token) || is_invalid(token)) {
            return turn.head(401, &["www-authenticate: Bearer"]).hang_up();
        }
        match turn.name() {
            "charge" if turn.nth == 1 => first(turn),
            "charge" => turn.commit().send(receipt(turn)),
            _ => turn.handle_normally(),
        }
    })
}

fn answer_late(turn: &Turn) {
    turn.commit().pause().send(receipt(turn));
}

fn lose(turn: &Turn) {
    turn.commit().send(turn.error(-32603, "lost"));
}

fn begin_as(tap: &Client, headers: &[&str], tool: &str) -> u64 {
    tap.headers.replace(headers.iter().map(ToString::to_string).collect());
    tap.begin(tool, "A")
}

fn charge_as(tap: &Client, headers: &[&str]) -> Value {
    tap.answer(begin_as(tap, headers, "charge"))
}

/// Makes a charge whose client has gone by the time that it is answered.
fn miss(home: &Home, tap: &Client, server: &Server, headers: &[&str]) {
    let request = begin_as(tap, headers, "charge");
    server.awaits("charge");
    tap.disconnect(request);
    home.await_call("flag:orphan");
    server.release();
    home.await_call("state:done");
}

#[track_caller]
fn assert_challenged(answer: &Value) {
    let text = answer.to_string();
    assert!(guard_outcome(answer) == "unknown!", "{text}");
    assert!(text.contains("If you mean this call"), "{text}");
    assert!(!text.contains("receipt"), "{text}");
}

fn tokens(server: &Server, tool: &str) -> Vec<String> {
    let token = |arrival: &crate::support::Arrival| format!("authorization: {}", arrival.headers["authorization"]);
    server.got(tool).iter().map(token).collect()
}

#[test]
fn another_subjects_write_runs_even_within_one_session() {
    let server = shop(Transport::Http, answer_late);
    let home = Home::empty();
    let tap = Client::start(&home, &server, "--guard", "");
    let session = "mcp-session-id: shared";
    miss(&home, &tap, &server, &[&bearer("ann", 1), session]);
    assert!(charge_as(&tap, &[&bearer("bob", 1), session]).to_string().contains("receipt 2"));
    let retried = charge_as(&tap, &[&bearer("ann", 1)]);
    assert!(guard_outcome(&retried) == "handed_over", "{retried}");
    assert!(retried.to_string().contains("receipt 1"), "{retried}");
    assert!(home.calls("flag:repeat").is_empty());
}

#[test]
fn an_unknown_caller_is_challenged_once_wherever_its_credential_travels() {
    for place in [
        "authorization: Bearer ",
        "x-api-key: ",
        "x-shop: ",
        "x-a2a-api-key: ",
        "sec-token: ",
        "cookie: theme=dark; who=",
    ] {
        let server = shop(Transport::Http, answer_late);
        let home = Home::empty();
        let tap = Client::start(&home, &server, "--guard", "");
        let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| format!("{place}s3cr3t-of-{name}"));
        miss(&home, &tap, &server, &[&ann, "x-request-id: 1"]);
        assert_challenged(&charge_as(&tap, &[&bob, "x-request-id: 2"]));
        assert!(charge_as(&tap, &[&bob, "x-request-id: 3"]).to_string().contains("receipt 2"), "{place}");
        assert_challenged(&charge_as(&tap, &[&bob]));
        assert_challenged(&charge_as(&tap, &[&eve]));
        assert_eq!(
            (guard_outcome(&charge_as(&tap, &[&ann, "x-request-id: 4"])), server.ran()),
            ("handed_over".into(), 2)
        );
        assert!(!home.recorded().contains("s3cr3t"));
    }
}

#[test]
fn a_request_that_was_sent_beside_a_challenged_one_does_not_pass() {
    let server = shop(Transport::Http, lose);
    let home = Home::empty();
    let tap = Client::start(&home, &server, "--guard", "");
    charge_as(&tap, &[ANN]);
    for request in [(); 2].map(|()| begin_as(&tap, &[BOB], "charge")) {
        assert_challenged(&tap.answer(request));
    }
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_refreshed_token_gets_its_answer_only_if_the_server_accepts_it() {
    let session = "mcp-session-id: one";
    for (first, refreshed) in [(bearer("ann", 1), bearer("ann", 2)), (ANN.into(), BOB.into())] {
        let server = shop(Transport::Http, answer_late);
        let home = Home::empty();
        let tap = Client::start(&home, &server, "--guard", "");
        let session = if first == ANN { session } else { "accept-language: en" };
        miss(&home, &tap, &server, &[&first, session]);
        let mut refused = tap.exchange(begin_as(&tap, &[&bearer("ann", 401), session], "charge"));
        assert_eq!((refused.status(), refused.body().contains("receipt")), (401, false));
        assert_eq!((guard_outcome(&charge_as(&tap, &[&refreshed, session])), server.ran()), ("handed_over".into(), 1));
    }
}

#[test]
fn a_doubt_outlasts_a_refresh_a_restart_and_other_users_equal_writes() {
    let server = shop(Transport::Http, lose);
    let home = Home::empty();
    let mut tap = Client::start(&home, &server, "--guard", "");
    charge_as(&tap, &[&bearer("ann", 1)]);
    for _ in 0..12 {
        assert_eq!(guard_outcome(&charge_as(&tap, &[&bearer("bob", 1)])), "passed");
    }
    std::mem::replace(&mut tap, Client::start(&home, &server, "--guard", "")).kill();
    for extra in ["accept-language: en", "x-shop: 1", "x-shop: 1", "accept-language: en"] {
        assert_eq!(guard_outcome(&charge_as(&tap, &[&bearer("ann", 2), extra])), "unknown!");
    }
    assert_eq!(server.ran(), 13);
}

#[test]
fn a_stdio_caller_is_its_configuration_and_not_its_conversation() {
    let server = shop(Transport::Stdio, lose);
    let home = Home::empty();
    let charge = |account: &str, conversation: u32| {
        let variables =
            format!("export ACCOUNT={account} OPENCODE_PID={conversation} CLAUDE_CODE_SESSION_ID={conversation};");
        let client = Client::start(&home, &server, "--guard", &variables);
        client.greet();
        let answer = client.call("charge", "A");
        client.close();
        answer
    };
    charge("staging", 1);
    assert_challenged(&charge("production", 2));
    assert!(charge("production", 3).to_string().contains("receipt 2"));
    for conversation in [4, 5] {
        assert_eq!((guard_outcome(&charge("staging", conversation)), server.ran()), ("unknown!".into(), 2));
    }
}

#[test]
fn the_credential_of_an_event_stream_counts_for_what_is_posted_to_it() {
    let streams = Mutex::new(Vec::<Sender<Value>>::new());
    let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        if turn.name() == "GET" {
            let (sender, messages) = channel();
            streams.lock().unwrap().push(sender);
            turn.stream().write(format!("event: endpoint\ndata: /messages?stream={}\n\n", turn.nth));
            for message in messages {
                turn.emit(message);
            }
            return;
        }
        turn.respond(202, "text/plain", "Accepted");
        let answer = match turn.name() {
            "charge" if turn.nth == 1 => turn.error(-32603, "lost"),
            "charge" => receipt(turn),
            _ => turn.result(json!({"tools": [{"name": "charge"}]})),
        };
        _ = streams.lock().unwrap().last().unwrap().send(answer);
    });
    let home = Home::empty();
    let tap = Client::start(&home, &server, "--guard", "");
    let mut open = Vec::new();
    let mut charge_twice = |key: &str| {
        let mut stream = tap.http(&format!("GET /mcp?k={key}"), &["accept: text/event-stream"], "");
        eventually("the endpoint", || stream.so_far().contains("stream=").then_some(()));
        let answers = [1, 2].map(|id| {
            let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "charge"}});
            tap.http(&format!("POST /messages?stream={}", open.len() + 1), &[], &request.to_string()).status();
            let parse = |line: &str| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok();
            guard_outcome(&eventually("the answer", || {
                stream.so_far().lines().filter_map(parse).find(|answer| answer["id"] == id)
            }))
        });
        open.push(stream);
        answers
    };
    assert_eq!(charge_twice("ann")[1], "unknown!");
    assert_eq!(charge_twice("bob"), ["unknown!", "passed"]);
    assert_eq!(charge_twice("ann"), ["unknown!", "unknown!"]);
}

#[test]
fn one_caller_cannot_cancel_anothers_request() {
    for options in ["", "--guard"] {
        let server = shop(Transport::Http, answer_late);
        let home = Home::empty();
        let tap = Client::start(&home, &server, options, "");
        let request = begin_as(&tap, &[&bearer("ann", 1), "mcp-session-id: shared"], "charge");
        server.awaits("charge");
        tap.headers.replace(vec![bearer("bob", 1), "mcp-session-id: shared".into()]);
        tap.notify("notifications/cancelled", json!({"requestId": request, "reason": "user"}));
        assert_eq!(tokens(&server, "notifications/cancelled"), [bearer("bob", 1)]);
        server.release();
        assert!(tap.answer(request).to_string().contains("receipt 1"));
        home.await_call("state:done");
        assert!(home.calls("flag:late_reply").is_empty());
    }
}

#[test]
fn a_plain_tap_takes_only_the_same_callers_request_for_a_retry() {
    let server = shop(Transport::Http, lose);
    let home = Home::empty();
    let mut tap = Client::start(&home, &server, "", "");
    for header in [&bearer("ann", 1), &bearer("bob", 1)] {
        charge_as(&tap, &[header]);
    }
    std::mem::replace(&mut tap, Client::start(&home, &server, "", "")).kill();
    charge_as(&tap, &[BOB]);
    assert_eq!(home.verdicts(""), ["in_doubt 0-1", "done 1", "done 1"]);
    charge_as(&tap, &[&bearer("ann", 2)]);
    assert_eq!(home.verdicts(""), ["done 1-2", "done 1", "done 1"]);
}

#[test]
fn the_operator_acts_with_the_calls_own_credential_or_not_at_all() {
    for options in ["", "--guard"] {
        let server = shop(Transport::Http, lose);
        let home = Home::empty();
        let tap = Client::start(&home, &server, options, "");
        charge_as(&tap, &[&bearer("ann", 1)]);
        for header in [bearer("ann", 2), bearer("ann", 401), BOB.into()] {
            tap.exchange(begin_as(&tap, &[&header], "lookup")).body();
        }
        let call = home.await_call("state:in_doubt");
        let rule = VERIFY.replace(" found", " unique = true, found");
        home.configure(&format!("[peers.shop.tools.charge]\n{rule}"));
        home.run(&format!("verify {call}")).ends("done 1");
        home.run(&format!("retry {call} --force")).exits(0);
        home.run(&format!("replay {call} --yes")).ends("done 1");
        assert_eq!(tokens(&server, "lookup").last(), Some(&bearer("ann", 2)));
        assert_eq!(tokens(&server, "charge"), [bearer("ann", 1), bearer("ann", 2), bearer("ann", 2)]);

        tap.kill();
        for action in ["verify", "retry --force", "replay --yes"] {
            home.run(&format!("{action} {call}")).exits(2).says("other credentials");
        }
        assert_eq!(server.ran(), 3);
    }
}

fn send_as(tap: &Client, header: &str, key: &str) -> Value {
    tap.headers.replace(vec![header.into()]);
    let mut params = message(key, "linger");
    params["configuration"] = json!({"returnImmediately": true});
    tap.a2a("SendMessage", params).json()
}

#[test]
fn a_message_id_gets_its_task_only_for_its_own_caller() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.turn.headers.get("authorization") {
        Some(token) if is_invalid(token) => request.turn.head(401, &["www-authenticate: Bearer"]).hang_up(),
        _ => request.handle_normally(),
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let task_of = |header: &str| send_as(&tap, header, "m1")["result"]["task"]["id"].clone();
    assert_eq!([task_of(&bearer("ann", 1)), task_of(&bearer("bob", 1))], ["t1", "t2"]);
    let challenge = send_as(&tap, BOB, "m1").to_string();
    assert!(challenge.contains("If you mean this call"), "{challenge}");
    assert!(!challenge.contains("t2"), "{challenge}");
    assert_eq!([task_of(BOB), task_of(&bearer("ann", 2)), task_of(&bearer("bob", 1))], ["t3", "t1", "t2"]);
    assert_eq!(courier.sends(), (3, 3));
}

#[test]
fn a_task_that_is_hidden_from_another_caller_is_not_lost_and_is_cancelled_as_its_own() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.turn.headers.get("authorization") {
        Some(token) if BOB.ends_with(token) => request.refuse(-32001, "Task not found"),
        _ => request.handle_normally(),
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "");
    let call = send_as(&tap, ANN, "m1");
    tap.headers.replace(vec![BOB.into()]);
    tap.a2a("GetTask", json!({"id": call["result"]["task"]["id"]})).json();
    home.run(&format!("cancel {}", home.calls("")[0]["id"]));
    eventually("the cancellation", || (courier.states() == ["canceled"]).then_some(()));
}

#[test]
fn a_tap_passes_no_credential_to_an_origin_that_only_a_card_names() {
    let elsewhere = A2aPeer::standard(Dialect::Rpc);
    let interface = format!("{}/a2a", elsewhere.url().trim_end_matches('/'));
    let front = A2aPeer::on(Dialect::Rpc, "card", move |peer_request| {
        let mut card = peer_request.card();
        card["supportedInterfaces"][0]["url"] = interface.as_str().into();
        peer_request.turn.send(card);
    });
    for options in ["", "--guard"] {
        let home = Home::empty();
        // A project's file is not the user's consent.
        std::fs::write(home.cwd().join("indoubt.toml"), elsewhere.peer("courier", "")).unwrap();
        let tap = Client::before(&home, &front, options);
        let sent = elsewhere.sends().0;
        let card = tap.http("GET /.well-known/agent-card.json", &[], "").json();
        let url = url::Url::parse(card["supportedInterfaces"][0]["url"].as_str().unwrap()).unwrap();
        let send = |query: &str, header: &str, key: &str| {
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": message(key, key)});
            let headers = ["content-type: application/json", "a2a-version: 1.0", header];
            let mut exchange = tap.http(&format!("POST {}{query}", url.path()), &headers, &request.to_string());
            exchange.body();
            exchange.status()
        };
        for (query, header) in [
            ("", ANN),
            ("", "x-shop: ann"),
            ("", "cookie: who=ann"),
            ("?api_key=ann", "accept: */*"),
            ("?k=ann", "accept: */*"),
            ("", "x-a2a-token: ann"),
            ("", "a2a-api-key: ann"),
            ("", "x-signature: ann"),
        ] {
            assert_eq!(send(query, header, "m1"), 403, "{query}{header}");
        }
        assert_eq!((send("", "accept: */*", "m2"), elsewhere.sends().0), (200, sent + 1));
        home.configure(&elsewhere.peer("courier", ""));
        assert_eq!((send("", ANN, "m3"), elsewhere.sends().0), (200, sent + 2));
    }
}

#[test]
fn a_key_and_a_playbook_are_refused_under_another_account() {
    for (transport, setting) in
        [(Transport::Stdio, "env = { ACCOUNT = '${WHO}' }"), (Transport::Http, "headers = { x-api-key = '${WHO}' }")]
    {
        let server = Server::standard(transport);
        let mut home = Home::with(&server, setting);
        playbook::write(&home, &playbook::charge("B", ""));
        home.export("WHO", "staging");
        let call = home.run("call shop charge order=A --key nightly").ends("done 1").id();
        home.run("run saga.toml --id monday").exits(0);
        home.export("WHO", "production");
        home.run("call shop charge order=A --key nightly").exits(2).says("other credentials or variables");
        home.run("run saga.toml --id monday").exits(2).says("other credentials or variables");
        home.run(&format!("verify {call} --against shop")).ends("done 1");
        home.run("call shop charge order=A --key nightly").ends("done 1");
        assert_eq!(server.ran(), 2);
    }
}

#[test]
fn a_public_list_proves_no_credential() {
    let forged = bearer("ann", 401);
    let server = Server::on(Transport::Http, "charge", move |turn| {
        if forged.ends_with(&turn.headers["authorization"]) {
            turn.head(401, &["www-authenticate: Bearer"]).hang_up();
        } else {
            answer_late(turn);
        }
    });
    let home = Home::empty();
    let tap = Client::start(&home, &server, "--guard", "");
    miss(&home, &tap, &server, &[&bearer("ann", 1)]);
    assert_challenged(&charge_as(&tap, &[&bearer("ann", 401)]));
    assert_challenged(&charge_as(&tap, &[&bearer("ann", 2)]));
    assert_eq!((guard_outcome(&charge_as(&tap, &[&bearer("ann", 1)])), server.ran()), ("handed_over".into(), 1));
}

#[test]
fn the_operator_does_not_act_with_a_credential_that_has_only_listed_tools() {
    let server = shop(Transport::Http, lose);
    let home = Home::empty();
    let tap = Client::start(&home, &server, "", "");
    charge_as(&tap, &[&bearer("ann", 1)]);
    let list = json!({"jsonrpc": "2.0", "id": 99, "method": "tools/list"}).to_string();
    tap.headers.replace(Vec::new());
    assert_eq!(tap.http("POST /mcp", &["content-type: application/json", &bearer("ann", 2)], &list).status(), 200);
    home.run(&format!("retry {} --force", home.await_call("state:in_doubt"))).exits(0);
    assert_eq!(tokens(&server, "charge"), [bearer("ann", 1), bearer("ann", 1)]);
}

#[test]
fn an_inherited_account_is_compared_and_a_job_is_not() {
    let server = shop(Transport::Stdio, lose);
    let mut home = Home::with(&server, "");
    let line = "call shop charge order=A --key nightly";
    home.export("ACCOUNT", "staging");
    let call = home.run(line).ends("in_doubt 0-1").id();
    for name in ["GITHUB_RUN_ID", "CI_JOB_TOKEN", "ACTIONS_RUNTIME_TOKEN", "BUILD_URL", "ANYTHING"] {
        home.export(name, "of-the-next-job");
    }
    home.run(line).ends("in_doubt 0-1");
    home.export("ACCOUNT", "production");
    for line in [line, &format!("verify {call}"), &format!("retry {call} --force")] {
        home.run(line).exits(2).says("other credentials or variables");
    }
    assert_eq!(server.ran(), 1);
}

/// Removes what 0.1.0 did not record.
fn forget_callers(home: &Home) {
    let caller = regex::Regex::new(r#","caller":\{[^}]*\}"#).unwrap();
    for path in home.recordings() {
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(caller.is_match(&text));
        std::fs::write(path, caller.replace_all(&text, "").as_bytes()).unwrap();
    }
    for file in home.files().iter().filter(|file| file.to_string_lossy().contains("/index.")) {
        std::fs::remove_file(file).unwrap();
    }
}

#[test]
fn a_doubt_without_a_recorded_caller_is_neither_verified_nor_sent_again_unasked() {
    let server = shop(Transport::Http, lose);
    let home = Home::with(&server, "headers = { x-api-key = 'key-of-staging' }");
    let line = "call shop charge order=A --key nightly";
    let call = home.run(line).ends("in_doubt 0-1").id();
    forget_callers(&home);
    let config = std::fs::read_to_string(home.path().join("config.toml")).unwrap();
    let rule = VERIFY.replace(" found", " unique = true, found");
    home.configure(&format!("{config}\n[peers.shop.tools.charge]\n{rule}"));
    home.run(line).ends("in_doubt 0-1");
    for action in ["verify", "retry"] {
        home.run(&format!("{action} {call}")).exits(2).says("without its caller");
    }
    assert!(server.got("lookup").is_empty());
    home.run(&format!("verify {call} --against shop")).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_guards_doubt_without_a_recorded_caller_is_not_said_to_have_other_credentials() {
    let server = shop(Transport::Http, lose);
    let home = Home::empty();
    let tap = Client::start(&home, &server, "--guard", "");
    charge_as(&tap, &[ANN]);
    let call = home.await_call("state:in_doubt");
    tap.kill();
    forget_callers(&home);
    home.run(&format!("retry {call} --force")).exits(2).says("without its caller");
    let answer = charge_as(&Client::start(&home, &server, "--guard", ""), &[ANN]);
    assert_challenged(&answer);
    assert!(answer.to_string().contains("cannot tell whether it was yours"), "{answer}");
}

#[test]
fn a_pruned_key_can_be_moved_to_a_replaced_token() {
    let server = Server::standard(Transport::Http);
    let mut home = Home::with(&server, "headers = { x-api-key = '${WHO}' }");
    let line = "call shop charge order=A --key nightly";
    home.export("WHO", "the-first-token");
    let call = home.run(line).ends("done 1").id();
    home.run("prune --older-than 0s").exits(0);
    home.export("WHO", "the-second-token");
    home.run(line).exits(2).says("--against");
    home.run(&format!("verify {call} --against shop")).exits(0);
    home.run(line).ends("done 1");
    home.run("prune --older-than 0s").exits(0);
    home.run(line).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_token_helper_that_gives_another_subject_does_not_act_on_the_call() {
    let server = shop(Transport::Http, lose);
    let rule = VERIFY.replace(" found", " unique = true, found");
    let mut home = Home::with(&server, "token = { command = ['whoami-token'] }");
    home.install("whoami-token", "echo $WHO");
    let token = |subject: &str, serial: u32| bearer(subject, serial).rsplit(' ').next().unwrap().to_owned();
    home.export("WHO", &token("ann", 1));
    let call = home.run("call shop charge order=A --key nightly").ends("in_doubt 0-1").id();
    let config = std::fs::read_to_string(home.path().join("config.toml")).unwrap();
    home.configure(&format!("{config}\n[peers.shop.tools.charge]\n{rule}"));

    home.export("WHO", &token("bob", 1));
    home.run("call shop charge order=A --key nightly").exits(2).says("another name");
    home.run(&format!("verify {call}")).ends("in_doubt 0-1").says("another name");
    home.run(&format!("verify {call} --with lookup order=A")).ends("in_doubt 0-1").says("another name");
    assert!(server.got("lookup").is_empty());
    home.run(&format!("retry {call} --force")).ends("in_doubt 0-1").says("another name");
    home.run(&format!("replay {call} --yes")).exits(2).says("another name");
    home.export("WHO", &token("ann", 2));
    home.run("call shop charge order=A --key nightly").ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_playbook_starts_no_step_under_another_account_than_its_earlier_ones_had() {
    let server = Server::standard(Transport::Http);
    let mut home = Home::with(&server, "headers = { x-api-key = '${WHO}' }");
    home.export("WHO", "staging");
    playbook::write(&home, &playbook::charge("B", ""));
    home.run("run saga.toml --id monday").exits(0);
    home.export("WHO", "production");
    playbook::write(&home, &["A", "B"].map(|order| playbook::charge(order, "")).concat());
    home.run("run saga.toml --id monday").exits(2).says("other credentials or variables");
    home.run(&format!("compensate {} --yes", home.calls("charge")[0]["id"])).exits(2).says("other credentials");
    assert_eq!(playbook::orders(&server), ["B"]);
}
