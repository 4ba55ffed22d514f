//! Faults 20 to 31 and 38: processes, ids, paging, fidelity and the terminal.

use std::process::Command;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::{Generation, Home, Server, Transport, Turn, eventually};

#[test]
fn fault_20_logging_on_stdout_is_recorded_as_noise() {
    let server = Server::on(Transport::Stdio, "initialize", |turn| {
        turn.write("starting v1\n{\"level\":\"info\"}\n").handle_normally();
    });
    let home = Home::with(&server, "");
    home.run("call shop charge").ends("done 1").says("belongs on stderr");
    assert!(["starting v1", r#"{"level":"info"}"#].iter().all(|line| home.recorded().contains(line)));
}

#[test]
fn fault_21_a_long_line_arrives_and_so_does_the_next() {
    let server = Server::on(Transport::Stdio, "tools/list", |turn| {
        let tools = json!({"tools": [{"name": "charge", "description": "x".repeat(5 << 20)}]});
        for chunk in format!("{}\n", turn.result(tools)).as_bytes().chunks(4_096) {
            turn.write(chunk);
        }
    });
    let home = Home::with(&server, "");
    assert_eq!(home.run("tools shop").exits(0).column("description")[0].len(), 5 << 20);
    home.run("call shop charge").ends("done 1");
}

#[test]
fn fault_21_a_frame_over_the_limit_is_cut_and_the_next_line_arrives() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| match turn.nth {
            1 => turn.send(turn.text("huge").to_string().replace("huge", &"x".repeat(65 << 20))),
            _ => turn.handle_normally(),
        });
        let home = Home::with(&server, "");
        let id = home.run("call shop charge").ends("in_doubt 0-1").says("limit of 64 MiB").id();
        let recorded = home.recorded();
        assert!(recorded.contains(r#""shape":"cut""#));
        assert!(recorded.len() < 1 << 20);
        home.run(&format!("retry {id} --force")).ends("done 1-2");
    }
}

#[test]
fn fault_22_bytes_that_are_not_utf8_are_kept_and_the_answer_still_counts() {
    let frame = |turn_id: &Value| {
        [format!(r#"{{"jsonrpc":"2.0","id":{turn_id},"result":{{"x":""#).as_bytes(), b"\xb0\xa1\"}}"].concat()
    };
    let server =
        Server::on(Transport::Stdio, "charge", move |turn| _ = turn.write(frame(&turn.json["id"])).write("\n"));
    let home = Home::with(&server, "");
    home.run("call shop charge").ends("done 1").says("not valid UTF-8");
    assert!(home.recorded().contains(&BASE64_STANDARD.encode(frame(&server.awaits("charge").json["id"]))));
}

#[test]
fn fault_22_a_character_split_over_two_reads_is_no_fault() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        let line = format!("{}\n", turn.text("🦀"));
        let (first, second) = line.as_bytes().split_at(line.find('🦀').unwrap() + 2);
        turn.write(first);
        std::thread::sleep(Duration::from_millis(50));
        turn.write(second);
    });
    assert_eq!(Home::with(&server, "").run("call shop charge").ends("done 1").says("🦀").call()["notes"], json!([]));
}

#[test]
fn fault_23_stderr_is_drained_and_a_silent_probe_falls_back_to_initialize() {
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| {
        turn.log(&"unknown method\n".repeat((256 << 10) / 15));
        if turn.name() != "server/discover" {
            turn.handle_normally();
        }
    });
    let home = Home::with(&server, "");
    home.run("call shop charge").ends("done 1");
    assert!(home.recorded().contains("unknown method"));
    assert!(server.got("notifications/cancelled").is_empty());
}

#[test]
fn fault_23_a_slow_starters_late_answer_to_the_probe_is_accepted() {
    let server = Server::scripted(Transport::Stdio, Generation::Modern, |turn| match turn.name() {
        "server/discover" => turn.after("initialize").handle_normally(),
        "initialize" => {}
        _ => turn.handle_normally(),
    });
    Home::with(&server, "").run("call shop charge").ends("done 1");
    assert!(server.got("notifications/initialized").is_empty());
}

#[test]
fn fault_24_a_grandchild_that_ignores_eof_and_sigterm_is_ended() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    // The grandchild holds a pipe open for as long as it lives, and `cat` reports the end of that.
    assert!(Command::new("mkfifo").arg(home.cwd().join("life")).status().unwrap().success());
    let pipe_reader = home.spawn_program("cat", "life");
    let launcher = format!("exec 9>life; trap '' TERM; sleep 100 & exec {}", server.target());
    std::fs::write(home.cwd().join("launcher.sh"), launcher).unwrap();
    let mut bystander = Command::new("sleep").arg("100").spawn().unwrap();
    let run = home.run("call - charge -- sh launcher.sh");
    let was_spared = bystander.try_wait().unwrap().is_none();
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
    assert!(was_spared);
    run.ends("done 1");
    pipe_reader.wait().exits(0);
}

#[test]
fn fault_25_an_id_of_another_type_is_matched_and_flagged() {
    for spelling in ["\"ID\"", "ID.0"] {
        let server = Server::on(Transport::Stdio, "charge", move |turn| {
            let id = spelling.replace("ID", &turn.json["id"].to_string());
            turn.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[]}}}}"#));
        });
        Home::with(&server, "").run("call shop charge").ends("done 1").says("the answer's id is");
    }
}

#[test]
fn fault_26_the_runtime_numbers_from_one_and_answers_any_id() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        for id in [json!(0), json!("")] {
            turn.send(json!({"jsonrpc": "2.0", "id": id, "method": "ping"}));
        }
        turn.pause().succeed();
    });
    let home = Home::with(&server, "");
    let host = home.spawn("call shop charge");
    let pongs = eventually("both answers", || Some(server.got("")).filter(|pongs| pongs.len() == 2));
    assert_eq!([&pongs[0].json["id"], &pongs[1].json["id"]], [&json!(0), &json!("")]);
    server.release();
    host.wait().ends("done 1");
    let requests = server.arrivals().into_iter().filter(|arrival| arrival.json["method"].is_string());
    assert_eq!(requests.filter_map(|request| request.json["id"].as_u64()).collect::<Vec<u64>>(), [1, 2, 3, 4]);
}

#[test]
fn fault_27_an_id_that_differs_above_32_bits_settles_nothing() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        let mut answer = turn.text("ok");
        answer["id"] = (turn.json["id"].as_u64().unwrap() + (1 << 32)).into();
        turn.send(answer);
        turn.hang_up();
    });
    Home::with(&server, "").run("call shop charge").ends("in_doubt 0-1").says("cut to 32 bits");
}

#[test]
fn fault_28_large_integers_keep_every_digit() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        turn.send(turn.result(json!({"content": [], "structuredContent": turn.arguments()})));
    });
    let home = Home::with(&server, "");
    let exact = r#"{"amount":9007199254740993,"n":123456789012345678901234567890.10}"#;
    let run = home.run("call shop charge amount=9007199254740993 n:=123456789012345678901234567890.10");
    let id = run.ends("done 1").says(&format!(r#""structuredContent":{exact}"#)).id();
    home.plain(&format!("show {id}")).says(r#""amount": 9007199254740993"#);
    home.run(&format!("call shop charge '{}'", exact.replace("993", "992"))).ends("done 1");
    assert!(home.calls("flag:repeat").is_empty());
    home.run(&format!("replay {id} --yes")).ends("done 1");
    assert!([0, 2].iter().all(|nth| server.got("charge")[*nth].text.contains(exact)));
}

#[test]
fn fault_29_unknown_fields_and_key_order_survive_and_a_bare_tool_is_a_write() {
    const RESULT: &str = r#"{"z":1e3,"a":"\u00e9","structuredContent":{"z":1,"a":2},"_meta":{},"content":[]}"#;
    let frame = |id: &Value| format!(r#"{{ "result":{RESULT}, "id":{id},"jsonrpc":"2.0"}}"#);
    let server = Server::on(Transport::Stdio, "charge", move |turn| turn.send(frame(&turn.json["id"])));
    let home = Home::with(&server, "");
    let run = home.run(r#"call shop charge '{"z":1,"a":2}'"#).ends("done 1").says(RESULT);
    assert_eq!(run.call()["contract"], "unsafe");
    assert!(server.awaits("charge").text.contains(r#"{"z":1,"a":2}"#));
    assert!(home.recorded().contains(&frame(&server.awaits("charge").json["id"])));
}

fn page(turn: &Turn, tool: &str, cursor: Option<String>) {
    turn.send(turn.result(json!({"tools": [{"name": tool}], "nextCursor": cursor})));
}

#[test]
fn fault_30_paging_stops_at_a_repeated_cursor_and_at_a_cap() {
    let stuck = Server::on(Transport::Stdio, "tools/list", |turn| page(turn, "one", Some("x".into())));
    assert_eq!(Home::with(&stuck, "").run("tools shop").exits(0).says("repeats a cursor").column("name"), ["one"]);
    assert_eq!(stuck.got("tools/list").len(), 2);

    let endless = Server::on(Transport::Stdio, "tools/list", |turn| page(turn, "one", Some(turn.nth.to_string())));
    assert_eq!(Home::with(&endless, "").run("tools shop").exits(0).says("1000 pages").column("name"), ["one"]);
}

#[test]
fn fault_31_an_empty_cursor_works_whether_it_means_more_or_done() {
    let more = Server::on(Transport::Stdio, "tools/list", |turn| match turn.json["params"]["cursor"].as_str() {
        None => page(turn, "one", Some(String::new())),
        Some(_) => page(turn, "two", None),
    });
    assert_eq!(Home::with(&more, "").run("tools shop").exits(0).column("name"), ["one", "two"]);

    let done = Server::on(Transport::Stdio, "tools/list", |turn| page(turn, "one", Some(String::new())));
    let run = Home::with(&done, "").run("tools shop").exits(0);
    assert_eq!((run.column("name"), run.stderr.as_str()), (vec!["one".to_owned()], ""));
}

#[test]
fn fault_38_no_control_character_from_a_server_reaches_the_output() {
    const CONTROL_TEXT: &str = "a\r\n\x1b[2J\x1b]0;title\x07\rb\u{9b}1m\u{202e}";
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match turn.log(CONTROL_TEXT).name() {
        "tools/list" => {
            let tool = json!({"name": CONTROL_TEXT, "description": CONTROL_TEXT, "inputSchema": {"properties": {CONTROL_TEXT: {}}}});
            turn.write(format!("{CONTROL_TEXT}\n")).send(turn.result(json!({"tools": [tool]})));
        }
        "charge" if turn.nth == 1 => turn.send(turn.text(CONTROL_TEXT)),
        "charge" if turn.nth == 2 => turn.send(turn.error(1, CONTROL_TEXT)),
        "charge" => turn.hang_up(),
        _ => turn.handle_normally(),
    });
    let mut home = Home::with(&server, "");
    // With colour off, the printer strips every escape, and would hide one that was let through.
    home.export("CLICOLOR_FORCE", "1");
    let mut runs = vec![home.plain("tools shop"), home.run("tools shop")];
    runs.extend([(); 3].map(|()| home.plain("call shop charge")));
    runs.extend(home.run("calls").column("id").iter().map(|id| home.plain(&format!("show {id} --wire"))));
    runs.extend([home.plain("calls --all"), home.run("calls --all")]);
    for run in &runs {
        for control in ["\r", "\x1b[2J", "\x1b]", "\x07", "\u{9b}", "\u{202e}"] {
            assert!(!run.stdout.contains(control), "{control:?} in {run:?}");
            assert!(!run.stderr.contains(control), "{control:?} in {run:?}");
        }
    }
    assert!(runs[2].stdout.contains("␛[2J"));
    assert_eq!(home.calls("state:done")[0]["result"]["content"][0]["text"], CONTROL_TEXT);
}
