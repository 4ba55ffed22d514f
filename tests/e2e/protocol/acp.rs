//! ACP against a scripted server: what each answer proves, and what a session does and does not show.

use serde_json::{Value, json};

use crate::secrets::hashing::{CANARY, HASH, assert_clean};
use crate::support::{Api, BINARY, Generation, Home, Model, Server, Transport, Turn, eventually};

type Script = fn(&Turn);

fn run(status: &str, output: &str) -> Value {
    json!({"run_id": "r1", "status": status, "error": null, "output": [{"role": "agent", "parts": [{"content": output}]}]})
}

fn refuse(turn: &Turn, status: u16, message: &str) {
    turn.respond(status, "application/json", json!({"code": "not_found", "message": message}));
}

fn last_segment(turn: &Turn) -> &str {
    turn.request_line.split(' ').nth(1).unwrap().rsplit('/').next().unwrap()
}

/// A server with one agent, whose one run has completed.
fn server(post: impl Fn(&Turn) + Send + Sync + 'static, session: Script) -> Server {
    Server::scripted(Transport::Http, Generation::Modern, move |turn| match &turn.request_line {
        line if line.starts_with("POST") => post(turn),
        line if line.contains("/sessions/") => session(turn),
        line if line.contains("/runs/r1") => turn.send(run("completed", "one two")),
        _ => turn.send(json!({"agents": [{"name": "courier", "description": "Ships."}]})),
    })
}

/// A server with two agents, each of which says its own name.
pub fn two_agent_server() -> Server {
    Server::scripted(Transport::Http, Generation::Modern, |turn| match turn.json["agent_name"].as_str() {
        Some(name) => turn.send(run("completed", &format!("this is {name}"))),
        None => turn.send(json!({"agents": [{"name": "courier"}, {"name": "clerk", "description": "Files."}]})),
    })
}

fn present(turn: &Turn) {
    turn.send(json!({"id": last_segment(turn), "history": []}));
}

fn absent(turn: &Turn) {
    refuse(turn, 404, &format!("Session {} not found", last_segment(turn)));
}

fn home(server: &Server, rules: &str) -> Home {
    Home::with(server, &format!("protocol = 'acp'\n{rules}"))
}

#[test]
fn only_a_refusal_before_dispatch_proves_that_no_run_started() {
    let cases =
        [(401, "not_run 0"), (403, "not_run 0"), (404, "failed 0-1"), (422, "failed 0-1"), (500, "in_doubt 0-1")];
    for (status, verdict) in cases {
        let server = server(move |turn| refuse(turn, status, "no"), absent);
        assert_eq!(home(&server, "").run("send shop go").ends(verdict).call()["protocol"], "acp");
        assert_eq!(server.got("POST").len(), 1, "{status}");
    }
}

#[test]
fn a_session_shows_a_start_and_not_an_end() {
    let server = server(|turn| if turn.nth == 1 { turn.hang_up() } else { turn.send(run("completed", "")) }, present);
    let home = home(&server, "settle = '1ms'");
    let id = home.run("send shop go").ends("in_doubt 1").says("cannot be followed or cancelled").id();
    home.run(&format!("cancel {id}")).exits(2).says("cannot be cancelled");
    home.run(&format!("retry {id}")).ends("in_doubt 1");
    assert_eq!(server.got("POST").len(), 1);
    home.run(&format!("retry {id} --force")).ends("done 2").says("duplicate");
}

#[test]
fn a_forced_run_that_comes_to_nothing_does_not_settle_the_one_that_is_out_of_reach() {
    let server = server(|turn| if turn.nth == 1 { turn.hang_up() } else { turn.send(run("cancelled", "")) }, present);
    let home = home(&server, "");
    let id = home.run("send shop go").ends("in_doubt 1").id();
    home.run(&format!("retry {id} --force")).ends("in_doubt 2");
}

#[test]
fn only_the_absence_of_its_own_session_lets_a_send_go_again() {
    let cases: [(Script, &str); 5] = [
        (|turn| refuse(turn, 404, "Not Found"), ""),
        (|turn| turn.respond(404, "text/html", last_segment(turn)), ""),
        (|turn| turn.send(json!({"id": "another"})), ""),
        (absent, "--context 7d444840-9dc0-41d1-b245-5ffdce74fad2"),
        (present, "--context 7d444840-9dc0-41d1-b245-5ffdce74fad2"),
    ];
    for (session, flags) in cases {
        let server = server(Turn::hang_up, session);
        home(&server, "settle = '1ms'").run(&format!("send shop go {flags}")).ends("in_doubt 0-1");
        assert_eq!(server.got("POST").len(), 1);
    }
    let server = server(Turn::hang_up, absent);
    home(&server, "settle = '1ms'").run("send shop go --attempts 2").ends("not_run 0");
    assert_eq!(server.got("POST").len(), 2);
}

#[test]
fn a_run_is_followed_once_anything_has_named_it() {
    let posts: [Script; 4] = [
        |turn| turn.head(200, &["run-id: r1"]).write("{").hang_up(),
        |turn| turn.stream().emit(json!({"type": "run.created", "run": run("created", "one ")})).hang_up(),
        |turn| _ = turn.stream().emit(json!({"type": "run.created", "run": run("created", "")})).write("data: [\n\n"),
        |turn| turn.respond(202, "application/json", run("created", "")),
    ];
    for post in posts {
        let server = server(post, absent);
        let call = home(&server, "").run("send shop go").ends("done 1").call();
        assert_eq!((&call["result"], server.got("POST").len()), (&run("completed", "one two"), 1));
    }
}

#[test]
fn output_is_printed_as_it_streams() {
    let post = |turn: &Turn| {
        turn.stream().emit(json!({"type": "generic", "generic": {}}));
        turn.emit(json!({"type": "run.in-progress", "run": run("in-progress", "one ")}));
        turn.emit(json!({"type": "message.part", "part": {"content": "two"}})).pause();
        turn.emit(json!({"type": "run.completed", "run": run("completed", "one two")})).hang_up();
    };
    let server = Server::scripted(Transport::Http, Generation::Modern, move |turn| match &turn.request_line {
        line if line.starts_with("POST") => post(turn),
        line if line.contains("/agents") => turn.send(json!({"agents": [{"name": "courier"}]})),
        _ => _ = turn.await_disconnect(),
    });
    let home = home(&server, "");
    let sending = home.spawn_program(BINARY, "send shop go");
    eventually("the output", || sending.so_far()[0].starts_with(b"one two").then_some(()));
    server.release();
    assert_eq!(sending.wait().exits(0).stdout.matches("one two").count(), 1);
}

#[test]
fn a_malformed_answer_is_no_success() {
    for body in [
        "<html>",
        "{}",
        r#"{"run_id": "r1"}"#,
        r#"{"run_id": "..", "status": "created"}"#,
        r#"{"type": "message.part", "part": {}}"#,
    ] {
        let server = server(move |turn| turn.send(body), |turn| refuse(turn, 500, "down"));
        home(&server, "").run("send shop go --budget 2s").ends("in_doubt 0-1").says("malformed");
        assert_eq!(server.got("POST").len(), 1);
    }
}

#[test]
fn a_lost_resume_is_never_sent_again() {
    let server = Server::scripted(Transport::Http, Generation::Modern, |turn| match &turn.request_line {
        line if line.starts_with("POST") => turn.hang_up(),
        line if line.contains("/runs/r1") => turn.send(run("awaiting", "")),
        _ => turn.send(json!({"agents": [{"name": "courier"}]})),
    });
    home(&server, "settle = '1ms'").run("send shop yes --task r1").ends("in_doubt 0-1").says("asks for input");
    assert_eq!(server.got("POST").len(), 1);
}

#[test]
fn what_acp_cannot_do_is_refused_before_anything_is_sent() {
    let server = server(Turn::hang_up, absent);
    home(&server, "").run("send shop go --context main").ends("not_run 0").says("has to be a UUID");
    home(&server, "contract = 'at-most-once'").run("send shop go").exits(2).says("`key_header = true`");
    home(&server, "binding = 'grpc'").run("send shop go").exits(2).says("`binding`");
    home(&server, "mode = 'later'").run("send shop go").exits(2).says("async");
    assert_eq!(server.got("POST").len(), 0);
}

#[test]
fn a_playbook_sends_to_it_as_to_any_agent() {
    let server = server(|turn| turn.send(run("completed", "shipped")), absent);
    let home = home(&server, "mode = 'sync'");
    let steps = "[[step]]\nid = 'a'\npeer = 'shop'\nsend = 'go'\n\
        [[step]]\nid = 'b'\npeer = 'shop'\nsend = 'after {{steps.a.result.run_id}}'";
    std::fs::write(home.cwd().join("book.toml"), steps).unwrap();
    home.run("run book.toml").exits(0);
    let second = &server.got("POST")[1].json;
    assert_eq!((&second["agent_name"], &second["mode"]), (&json!("courier"), &json!("sync")));
    assert_eq!(second["input"][0]["parts"][0]["content"], "after r1");
}

#[test]
fn a_model_chooses_among_the_agents() {
    let model = Model::calling(Api::OpenAi, &[&[("shop__send", r#"{"text": "go", "agent": "clerk"}"#)]]);
    let server = two_agent_server();
    model.with("", &server, "protocol = 'acp'").run("agent Go --yes").exits(0);
    assert!(model.requests()[0].text.contains(r#""enum":["courier","clerk"]"#));
    assert!(model.tool_results()[0].contains("task: r1 (completed)\nthis is clerk"), "{:?}", model.tool_results());
}

#[test]
fn a_withheld_run_gets_the_verdict_that_it_gets_in_full() {
    let cases: [(Script, Script, &str); 8] = [
        (|turn| turn.send(run("completed", CANARY)), absent, "done 1"),
        (|turn| turn.send(run("cancelled", CANARY)), absent, "canceled 1"),
        (|turn| turn.head(200, &["run-id: r1"]).write(format!("{{\"{CANARY}")).hang_up(), absent, "done 1"),
        (
            |turn| {
                turn.stream().emit(json!({"type": "run.in-progress", "run": run("in-progress", CANARY)}));
                turn.emit(json!({"type": "message.part", "part": {"content": CANARY}})).hang_up();
            },
            absent,
            "done 1",
        ),
        (|turn| refuse(turn, 404, CANARY), |turn| refuse(turn, 500, "down"), "failed 0-1"),
        (|turn| refuse(turn, 403, CANARY), absent, "not_run 0"),
        (Turn::hang_up, present, "in_doubt 1"),
        (Turn::hang_up, absent, "not_run 0"),
    ];
    for (post, session, verdict) in cases {
        let server = server(post, session);
        let [full, hashed] = ["", HASH].map(|rule| home(&server, &format!("settle = '1ms'\n{rule}")));
        for home in [&full, &hashed] {
            home.run(&format!("send shop {CANARY} --attempts 1")).ends(verdict);
            assert_eq!(home.verdicts(""), [verdict]);
        }
        assert_clean(&hashed);
    }
}
