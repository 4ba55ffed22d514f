//! Each kind of fault on MCP, over each transport and in each generation, in a plain tap and in a guard.

use serde_json::{Value, json};

use super::{await_fault, summaries};
use crate::support::{Client, Generation, Home, Server, Transport, Turn, eventually, guard_outcome};

/// How a server's answers travel.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    Lines,
    Bodies,
    /// Event streams that report progress first.
    Events,
}

fn progress(turn: &Turn) -> Value {
    let token = &turn.json["params"]["_meta"]["progressToken"];
    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": token, "progress": 1}})
}

fn shop(framing: Framing, generation: Generation) -> Server {
    Server::of(
        if framing == Framing::Lines { Transport::Stdio } else { Transport::Http },
        generation,
        "charge",
        move |turn| {
            let answer = turn.commit().text(&format!("charge {}", turn.nth));
            match framing {
                Framing::Events => {
                    turn.stream().write(format!(": hi\n\ndata: {}\n\ndata: {answer}\n\n", progress(turn))).hang_up();
                }
                _ => turn.send(answer),
            }
        },
    )
}

/// Runs a test with every framing and generation, in front of a tap with these options.
fn in_each_setup(framings: &[Framing], options: &str, test: impl Fn(&Client, &Server, &Home) + Sync) {
    std::thread::scope(|scope| {
        for (framing, generation) in
            framings.iter().flat_map(|framing| [(*framing, Generation::Legacy), (*framing, Generation::Modern)])
        {
            let test = &test;
            let thread = std::thread::Builder::new().name(format!("{framing:?} {generation:?} {options}"));
            let run = move || {
                let server = shop(framing, generation);
                let home = Home::empty();
                test(&Client::new(&home, &server, options), &server, &home);
            };
            thread.spawn_scoped(scope, run).unwrap();
        }
    });
}

const ALL: [Framing; 3] = [Framing::Lines, Framing::Bodies, Framing::Events];
const HTTP: [Framing; 2] = [Framing::Bodies, Framing::Events];

fn begin(client: &Client) -> u64 {
    client.ask("tools/call", json!({"name": "charge", "arguments": {"order": "A"}, "_meta": {"progressToken": "p"}}))
}

fn text(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"].as_str().unwrap_or_default()
}

fn has_answer(client: &Client, id: u64) -> bool {
    client.messages().iter().any(|message| message["id"] == id)
}

#[test]
fn a_dropped_reply_has_run_and_even_an_instant_retry_is_a_duplicate() {
    in_each_setup(&ALL, "--fault 'ch*:drop-reply'", |client, server, home| {
        let first = begin(client);
        let call = await_fault(home, "kept the answer");
        assert_eq!(summaries(home, ""), ["done 1 lost"]);
        assert!(
            call["why"].as_str().unwrap().contains("an injected fault (drop-reply) kept the answer from the agent")
        );
        assert_eq!(text(&client.answer(begin(client))), "charge 2");
        assert_eq!(summaries(home, ""), ["done 2 lost,answered duplicate"]);
        // The client has seen an outcome now, so it means the next one.
        client.answer(begin(client));
        home.await_call("state:done tries:1");
        assert_eq!((home.verdicts(""), server.ran()), (vec!["done 2".into(), "done 1".into()], 3));
        assert!(!has_answer(client, first));
    });
}

#[test]
fn a_dropped_reply_was_not_late_and_what_came_before_it_passes() {
    in_each_setup(&[Framing::Events], "--fault charge:drop-reply", |client, _, home| {
        let first = begin(client);
        client.await_message(|message| message["method"] == "notifications/progress");
        await_fault(home, "kept the answer");
        client.give_up(first);
        eventually("the agent to leave", || (summaries(home, "") == ["done 1 abandoned"]).then_some(()));
    });
}

#[test]
fn a_dropped_request_adds_no_run() {
    in_each_setup(&ALL, "--fault charge:drop-request:2", |client, server, home| {
        let first = begin(client);
        let call = await_fault(home, "stopped the request");
        assert_eq!(call["why"], "Nothing was sent: an injected fault (drop-request) stopped the request at the tap.");
        assert_eq!(
            (&call["arguments"], summaries(home, "")),
            (&json!({"order": "A"}), vec!["not_run 0 not_sent".into()])
        );
        client.give_up(first);
        let second = begin(client);
        eventually("the second strike", || (summaries(home, "") == ["not_run 0 not_sent,not_sent"]).then_some(()));
        assert_eq!(text(&client.answer(begin(client))), "charge 1");
        assert_eq!((summaries(home, ""), server.charges()), (vec!["done 1 not_sent,not_sent,answered".into()], (1, 1)));
        assert!(!has_answer(client, first));
        assert!(!has_answer(client, second));
    });
}

#[test]
fn a_delayed_answer_comes_and_is_then_seen() {
    for guard in ["", "--guard"] {
        in_each_setup(&ALL, &format!("{guard} --fault charge:delay=50ms"), |client, _, home| {
            assert_eq!(text(&client.answer(begin(client))), "charge 1");
            await_fault(home, "held the answer back for");
            assert_eq!(text(&client.answer(begin(client))), "charge 2");
            assert_eq!(summaries(home, ""), ["done 1 answered", "done 1 answered repeat"]);
        });
    }
}

#[test]
fn a_client_that_gives_up_on_a_delayed_answer_retries() {
    in_each_setup(&ALL, "--fault charge:delay=1h", |client, _, home| {
        let first = begin(client);
        await_fault(home, "held the answer back");
        client.give_up(first);
        eventually("the agent to leave", || (summaries(home, "") == ["done 1 abandoned late_reply"]).then_some(()));
        client.answer(begin(client));
        assert_eq!(summaries(home, ""), ["done 2 abandoned,answered duplicate,late_reply"]);
    });
}

#[test]
fn a_duplicate_arrives_twice_and_is_answered_once() {
    in_each_setup(&ALL, "--fault charge:duplicate", |client, server, home| {
        let id = begin(client);
        assert_eq!(text(&client.answer(id)), "charge 2");
        assert_eq!(client.messages().iter().filter(|message| message["id"] == id).count(), 1);
        let arrivals = server.got("charge");
        assert_eq!((&arrivals[0].text, &arrivals[0].headers), (&arrivals[1].text, &arrivals[1].headers));
        assert_eq!(summaries(home, ""), ["done 2 lost,answered duplicate"]);
    });
}

#[test]
fn nothing_is_duplicated_for_a_client_that_has_cancelled() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| turn.commit().after("notifications/cancelled").succeed());
        let home = Home::empty();
        let client = Client::new(&home, &server, "--fault charge:duplicate");
        let id = begin(&client);
        server.awaits("charge");
        client.give_up(id);
        client.answer(id);
        assert_eq!((summaries(&home, ""), server.charges()), (vec!["done 1 abandoned late_reply".into()], (1, 1)));
    }
}

#[test]
fn an_error_stands_in_for_the_call_or_for_its_answer() {
    in_each_setup(&ALL, "--fault charge:error=-32000 --fault charge:error-after=-32603", |client, server, home| {
        assert_eq!(client.answer(begin(client))["error"]["code"], -32000);
        assert_eq!((summaries(home, ""), server.charges()), (vec!["not_run 0 not_sent".into()], (0, 0)));
        assert_eq!(client.answer(begin(client))["error"]["code"], -32603);
        assert_eq!((summaries(home, ""), server.charges()), (vec!["done 1 not_sent,lost".into()], (1, 1)));
        client.answer(begin(client));
        assert_eq!(summaries(home, ""), ["done 2 not_sent,lost,answered duplicate"]);
        assert_eq!(home.recorded().matches(r#""tell":"#).count(), 2);
    });
}

#[test]
fn a_status_stands_in_for_the_call_or_for_its_answer() {
    in_each_setup(&HTTP, "--fault charge:status=429 --fault charge:status-after=504", |client, server, home| {
        assert_eq!((client.exchange(begin(client)).status(), server.ran()), (429, 0));
        assert_eq!((client.exchange(begin(client)).status(), server.ran()), (504, 1));
        client.answer(begin(client));
        assert_eq!(summaries(home, ""), ["done 2 not_sent,lost,answered duplicate"]);
    });
}

#[test]
fn a_disconnect_breaks_the_exchange_after_the_call_has_run() {
    for (guard, expected) in [("", "done 2 lost,answered duplicate"), ("--guard", "done 1 answered,absorbed")] {
        in_each_setup(&HTTP, &format!("{guard} --fault charge:disconnect"), |client, server, home| {
            assert!(!client.exchange(begin(client)).body().contains("result"));
            assert_eq!(server.ran(), 1);
            client.answer(begin(client));
            assert_eq!(summaries(home, ""), [expected]);
        });
    }
}

#[test]
fn on_stdio_a_disconnect_ends_the_tap_and_spares_the_retry_in_the_next() {
    for (guard, expected) in [("", "done 2 lost,answered duplicate"), ("--guard", "done 1 answered,absorbed")] {
        for generation in [Generation::Legacy, Generation::Modern] {
            let server = shop(Framing::Lines, generation);
            let home = Home::empty();
            let options = format!("{guard} --fault charge:disconnect");
            let client = Client::new(&home, &server, &options);
            begin(&client);
            assert!(!client.tap.wait().exits(1).stdout.contains("charge 1"));
            let client = Client::new(&home, &server, &options);
            client.answer(begin(&client));
            eventually("one story", || (summaries(&home, "") == [expected]).then_some(()));
            assert_eq!(home.calls("")[0]["faults"][0]["kind"], "disconnect");
            let taps = eventually("one live tap", || Some(home.run("fault").rows()).filter(|taps| taps.len() == 1));
            assert_eq!(taps[0]["rules"][0]["left"], 0);
        }
    }
}

#[test]
fn the_guard_answers_a_retry_of_any_lost_answer() {
    for (kind, detail) in [("drop-reply", "kept"), ("error-after=-32603", "kept"), ("delay=1h", "held")] {
        in_each_setup(&ALL, &format!("--guard --fault charge:{kind}"), |client, server, home| {
            let first = begin(client);
            await_fault(home, detail);
            if detail == "held" {
                client.give_up(first);
                let steps = [r#""step":"left""#, r#""step":{"left""#];
                eventually("the agent to leave", || steps.iter().find(|step| home.recorded().contains(*step)));
            }
            let answer = client.answer(begin(client));
            assert_eq!((guard_outcome(&answer).as_str(), text(&answer)), ("handed_over", "charge 1"));
            assert_eq!((summaries(home, ""), server.charges()), (vec!["done 1 answered,absorbed".into()], (1, 1)));
        });
    }
}

#[test]
fn the_guard_absorbs_a_duplicate() {
    in_each_setup(&ALL, "--guard --fault charge:duplicate", |client, server, home| {
        assert_eq!(text(&client.answer(begin(client))), "charge 1");
        assert_eq!((summaries(home, ""), server.charges()), (vec!["done 1 answered,absorbed".into()], (1, 1)));
    });
}

#[test]
fn requests_that_never_reached_the_guard_join_the_call_that_did() {
    let options = "--guard --fault charge:error=-1:2 --fault charge:drop-reply --fault charge:drop-request";
    in_each_setup(&ALL, options, |client, server, home| {
        for _ in 0..2 {
            assert_eq!(client.answer(begin(client))["error"]["code"], -1);
        }
        assert_eq!(summaries(home, ""), ["not_run 0 not_sent,not_sent"]);
        begin(client);
        await_fault(home, "kept the answer");
        begin(client);
        await_fault(home, "drop-request");
        assert_eq!(guard_outcome(&client.answer(begin(client))), "handed_over");
        assert_eq!((summaries(home, ""), server.charges()), (vec!["done 1 answered,absorbed".into()], (1, 1)));
        assert_eq!(home.calls("")[0]["faults"].as_array().unwrap().len(), 4);
    });
}

#[test]
fn a_stopped_retry_does_not_hide_the_call_that_an_earlier_guard_ran() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    let mut first = Client::new(&home, &server, "--guard --fault charge:error-after=-32603");
    first.call("charge", "A");
    first.tap.close_input();
    first.tap.wait();
    let second = Client::new(&home, &server, "--guard --fault charge:error=-32000");
    assert_eq!(second.call("charge", "A")["error"]["code"], -32000);
    assert_eq!((guard_outcome(&second.call("charge", "A")).as_str(), server.charges()), ("handed_over", (1, 1)));
}

#[test]
fn a_read_that_the_guard_forwards_gets_the_fault_too() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let home = Home::empty();
        let client = Client::new(&home, &server, "--guard --fault lookup:error=-1 --fault lookup:error-after=-2:2");
        let codes = [(); 4].map(|()| client.call("lookup", "A")["error"]["code"].as_i64());
        assert_eq!(codes, [Some(-1), Some(-2), Some(-2), None]);
        assert_eq!(summaries(&home, ""), ["done 3 not_sent,lost,lost,answered"]);
    }
}

#[test]
fn a_response_that_holds_no_answer_passes_and_uses_up_no_fault() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.head(401, &["www-authenticate: Bearer"]).hang_up(),
        2 => turn.stream().write(": only this\n\n").hang_up(),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--fault charge:error-after=-1");
    assert_eq!(client.exchange(client.begin("charge", "A")).status(), 401);
    assert_eq!(client.exchange(client.begin("charge", "B")).body(), ": only this\n\n");
    assert_eq!(client.call("charge", "C")["error"]["code"], -1);
    let faults: Vec<bool> = home.calls("").iter().map(|call| call["faults"].is_array()).collect();
    assert_eq!(faults, [false, false, true]);
}

#[test]
fn an_answer_that_the_client_gets_by_resuming_counts_as_seen() {
    let answer = json!({"jsonrpc": "2.0", "id": 3, "result": {"content": []}});
    let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| match turn.name() {
        "GET" => _ = turn.stream().write(format!("id: 2\ndata: {answer}\n\n")),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let client = Client::new(&home, &server, "--fault charge:disconnect");
    client.exchange(begin(&client)).body();
    let _stream = client.http("GET /mcp", &["last-event-id: 1"], "");
    await_fault(&home, "got on another stream");
    client.answer(begin(&client));
    assert_eq!(summaries(&home, ""), ["done 1 answered", "done 1 answered repeat"]);
}
