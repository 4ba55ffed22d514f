//! A plain tap changes nothing, and tells what became of each call.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{BINARY, Client, Generation, Home, Server, Transport, eventually, guard_outcome, verdict};

#[test]
fn every_byte_comes_back_through_cat() {
    let odd: &[u8] = b"{\"z\":1, \"a\":9007199254740993}\r\n\n  \nnot json \xb0\xa1\x00\n[]\n";
    let load = (0..5_000).map(|id| format!("{{\"id\":{id},\"method\":\"ping\"}}\n")).collect::<String>();
    let bytes = [odd, load.as_bytes(), &vec![b'x'; 3 << 20], b"\nno line feed"].concat();
    for options in ["", "--guard"] {
        let home = Home::empty();
        let mut tap = home.spawn_reading(BINARY, &format!("tap {options} -- cat"), Stdio::piped());
        tap.feed(&bytes);
        tap.close_input();
        eventually("the last byte", || (tap.so_far()[0].len() >= bytes.len()).then_some(()));
        assert!(tap.so_far()[0] == bytes, "{options}");
        tap.wait().exits(0);
    }
}

#[test]
fn stderr_and_the_exit_code_are_the_servers() {
    let home = Home::empty();
    let run = home.plain("tap -- sh -c 'printf half >&2; exit 7'").exits(7);
    assert_eq!((&*run.stdout, &*run.stderr), ("", "half"));
    assert!(home.recorded().contains(r#""text":"half""#));
    home.plain("tap --guard -- sh -c 'kill -9 $$'").exits(137);
    home.plain("tap -- ./missing").exits(2).says("cannot start `./missing`");
}

#[test]
fn a_slow_reader_gets_all_of_stderr() {
    let script = r#"{ "$0" tap -- sh -c "yes | head -c 100000 >&2" 2>&1; } | { sleep 1; wc -c; }"#;
    let run = Home::empty().spawn_program("sh", &format!("-c '{script}' '{BINARY}'")).wait();
    assert_eq!(run.stdout.trim(), "100000");
}

#[test]
fn a_process_that_the_server_left_behind_does_not_keep_the_tap() {
    let home = Home::empty();
    let line = "tap -- sh -c 'exec 3<&0; cat <&3 2>/dev/null & exit 3'";
    home.spawn_reading(BINARY, line, Stdio::piped()).wait().exits(3);
}

#[test]
fn a_signal_reaches_the_server() {
    let home = Home::empty();
    let server = r#"sh -c 'trap "echo bye; exit 9" TERM; echo up; read line'"#;
    let tap = home.spawn_reading(BINARY, &format!("tap -- {server}"), Stdio::piped());
    eventually("the server to start", || (!tap.so_far()[0].is_empty()).then_some(()));
    tap.signal(Signal::SIGTERM);
    assert_eq!(tap.wait().exits(9).stdout, "up\nbye\n");
}

#[test]
fn the_client_sees_the_end_of_a_living_servers_output() {
    let home = Home::empty();
    let script = r#""$0" tap -- sh -c "exec >&-; read line" <&3 | { cat; echo ended; }"#;
    let mut tap = home.spawn_reading("sh", &format!("-c 'exec 3<&0; {script}' '{BINARY}'"), Stdio::piped());
    eventually("the end of the output", || (tap.so_far()[0] == b"ended\n").then_some(()));
    tap.close_input();
    tap.wait().exits(0);
}

#[test]
fn a_blind_retry_is_one_call_that_may_have_run_twice() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = Server::of(transport, generation, "charge", |turn| {
            if turn.nth == 1 { _ = turn.commit() } else { turn.handle_normally() }
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, "");
        let first = client.begin("charge", "A");
        server.awaits("charge");
        client.give_up(first);
        home.await_call("state:in_doubt");
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
        client.call("charge", "A");

        let calls = home.calls("");
        assert_eq!(
            calls.iter().map(verdict).collect::<Vec<_>>(),
            ["done 1-2", "done 1"],
            "{transport:?} {generation:?}"
        );
        assert_eq!((&calls[0]["flags"][0], &calls[1]["flags"]), (&json!("maybe_duplicate"), &json!(["repeat"])));
        assert_eq!((&calls[0]["key_sent"], &calls[0]["budget"]), (&json!(false), &json!(null)));
    }
}

#[test]
fn a_retry_after_a_restart_is_the_same_call_unless_it_has_another_key() {
    let server =
        Server::on(
            Transport::Stdio,
            "charge",
            |turn| if turn.nth == 1 { _ = turn.commit() } else { turn.handle_normally() },
        );
    let home = Home::empty();
    let charge = |key: &str| json!({"name": "charge", "_meta": {"dev.indoubt/key": key}});
    let client = Client::new(&home, &server, "");
    client.ask("tools/call", charge("one"));
    server.awaits("charge");
    drop(client);

    let client = Client::new(&home, &server, "");
    client.answer(client.ask("tools/call", charge("two")));
    assert_eq!(home.verdicts(""), ["in_doubt 0-1", "done 1"]);
    client.answer(client.ask("tools/call", charge("one")));
    assert_eq!(home.verdicts(""), ["done 1-2", "done 1"]);
}

#[test]
fn a_round_of_input_belongs_to_its_attempt() {
    for (transport, options) in
        Transport::BOTH.into_iter().flat_map(|transport| [(transport, ""), (transport, "--guard")])
    {
        let server = Server::of(transport, Generation::Modern, "invoice", |turn| {
            match turn.json["params"]["requestState"].as_str() {
                Some("2") => turn.handle_normally(),
                _ => turn
                    .send(turn.result(json!({"resultType": "input_required", "requestState": turn.nth.to_string()}))),
            }
        });
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let mut answer = client.call("invoice", "A");
        for _ in 0..2 {
            assert_eq!(home.verdicts(""), ["needs_input 0-1"]);
            let state = &answer["result"]["requestState"];
            let params = json!({"name": "invoice", "arguments": {"order": "A"}, "requestState": state});
            answer = client.answer(client.ask("tools/call", params));
        }
        assert_eq!((guard_outcome(&answer), server.ran()), ("passed".into(), 1));
        let calls = home.calls("");
        let rounds = server.got("invoice");
        assert_eq!((calls.len(), verdict(&calls[0]), &calls[0]["flags"]), (1, "done 1".into(), &json!([])));
        assert_eq!(calls[0]["attempts"].as_array().unwrap().len(), 1);
        assert_eq!(rounds[0].arguments(), rounds[2].arguments());
    }
}

#[test]
fn the_operator_cancels_one_stuck_call() {
    for ((transport, generation), options) in
        Transport::IN_EACH_GENERATION.into_iter().flat_map(|pair| [(pair, ""), (pair, "--guard")])
    {
        let server = Server::of(transport, generation, "charge", move |turn| _ = turn.await_disconnect().commit());
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let stuck = client.begin("charge", "A");
        let sent = server.awaits("charge");
        home.run(&format!("cancel {}", home.await_call("state:running"))).exits(0);

        assert_eq!(guard_outcome(&client.answer(stuck)), if options.is_empty() { "passed!" } else { "unknown!" });
        match (transport, generation) {
            (Transport::Http, Generation::Modern) => eventually("the disconnect", || (server.ran() == 1).then_some(())),
            _ => assert_eq!(server.awaits("notifications/cancelled").json["params"]["requestId"], sent.json["id"]),
        }
        assert_eq!(guard_outcome(&client.call("lookup", "A")), "passed");
        assert_eq!(home.verdicts("name:charge"), ["in_doubt 0-1"]);
    }
}

#[test]
fn a_replay_goes_through_the_live_tap_unseen_by_the_client() {
    for ((transport, generation), options) in
        Transport::IN_EACH_GENERATION.into_iter().flat_map(|pair| [(pair, ""), (pair, "--guard")])
    {
        let server = Server::scripted(transport, generation, |turn| turn.handle_normally());
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        client.headers.borrow_mut().push("authorization: Bearer s3cr3t-T0KEN".into());
        client.call("invoice", "A");
        let id = home.await_call("name:invoice");

        home.run(&format!("replay {id}")).ends("not_run 0");
        let replay = home.run(&format!("replay {id} --yes")).ends("done 1").call();
        let sent = server.got("invoice");
        assert_eq!(
            (sent.len(), &sent[1].arguments()["idempotency_key"]),
            (2, &replay["key"]),
            "{transport:?} {options}"
        );
        assert_eq!(sent[0].headers.get("authorization"), sent[1].headers.get("authorization"));
        assert_eq!(sent[0].headers.get("mcp-session-id"), sent[1].headers.get("mcp-session-id"));
        assert_eq!(
            (home.recordings().len(), server.got("initialize").len()),
            (1, usize::from(generation == Generation::Legacy))
        );
        client.call("lookup", "A");
        assert!(client.messages().iter().all(|message| message["id"].is_u64()));
    }
}

#[test]
fn a_trace_nests_the_calls_of_two_taps() {
    let outer_server = Server::on(Transport::Stdio, "charge", |turn| turn.pause().handle_normally());
    let inner_server = Server::standard(Transport::Http);
    let home = Home::empty();
    let outer = Client::new(&home, &outer_server, "");
    let inner = Client::new(&home, &inner_server, "--guard");
    let traced = |name: &str, trace: u8| json!({"name": name, "_meta": {"traceparent": format!("00-{trace:032x}-00f067aa0ba902b7-01")}});
    outer.ask("tools/call", traced("charge", 1));
    outer_server.awaits("charge");
    inner.answer(inner.ask("tools/call", traced("invoice", 1)));
    inner.answer(inner.ask("tools/call", traced("refund", 2)));
    let calls = home.calls("");
    assert_eq!((&calls[1]["parent"], &calls[2]["parent"]), (&calls[0]["id"], &json!(null)));
}

#[test]
fn with_nowhere_to_record_a_tap_forwards_and_a_guard_sends_no_write() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let home = Home::ruled("tools.lookup.contract = 'read'");
        std::fs::write(home.path().join("sessions"), "in the way").unwrap();
        let plain = Client::new(&home, &server, "");
        let guarded = Client::new(&home, &server, "--guard");
        assert_eq!(guard_outcome(&plain.call("charge", "A")), "passed");
        assert!(String::from_utf8_lossy(&plain.tap.so_far()[1]).contains("without recording"));
        assert_eq!(guard_outcome(&guarded.call("charge", "B")), "not_run!");
        assert_eq!(guard_outcome(&guarded.call("lookup", "A")), "passed");
        assert_eq!(server.charges(), (1, 1));
    }
}
