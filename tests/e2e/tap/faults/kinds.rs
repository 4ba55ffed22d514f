//! Each kind of fault on MCP, over each wire and in each era, in a plain tap and in a guard.

use serde_json::{Value, json};

use super::{stories, struck};
use crate::support::{Agent, Era, Home, Server, Turn, Wire, eventually, said};

/// How a server's answers travel.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Lines,
    Bodies,
    /// Event streams that report progress first.
    Events,
}

fn progress(turn: &Turn) -> Value {
    let token = &turn.json["params"]["_meta"]["progressToken"];
    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": token, "progress": 1}})
}

fn shop(way: Way, era: Era) -> Server {
    Server::of(if way == Way::Lines { Wire::Stdio } else { Wire::Http }, era, "charge", move |turn| {
        let answer = turn.commit().text(&format!("charge {}", turn.nth));
        match way {
            Way::Events => {
                turn.stream().write(format!(": hi\n\ndata: {}\n\ndata: {answer}\n\n", progress(turn))).hang_up()
            }
            _ => turn.send(answer),
        }
    })
}

/// Runs a test in every way and era, in front of a tap with these options.
fn everywhere(ways: &[Way], options: &str, test: impl Fn(&Agent, &Server, &Home) + Sync) {
    std::thread::scope(|scope| {
        for (way, era) in ways.iter().flat_map(|way| [(*way, Era::Legacy), (*way, Era::Modern)]) {
            let test = &test;
            let thread = std::thread::Builder::new().name(format!("{way:?} {era:?} {options}"));
            let run = move || {
                let server = shop(way, era);
                let home = Home::empty();
                test(&Agent::new(&home, &server, options), &server, &home);
            };
            thread.spawn_scoped(scope, run).unwrap();
        }
    });
}

const ALL: [Way; 3] = [Way::Lines, Way::Bodies, Way::Events];
const HTTP: [Way; 2] = [Way::Bodies, Way::Events];

fn begin(agent: &Agent) -> u64 {
    agent.ask("tools/call", json!({"name": "charge", "arguments": {"order": "A"}, "_meta": {"progressToken": "p"}}))
}

fn text(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"].as_str().unwrap_or_default()
}

fn has_answer(agent: &Agent, id: u64) -> bool {
    agent.heard().iter().any(|message| message["id"] == id)
}

#[test]
fn a_dropped_reply_has_run_and_even_an_instant_retry_is_a_duplicate() {
    everywhere(&ALL, "--fault 'ch*:drop-reply'", |agent, server, home| {
        let first = begin(agent);
        let call = struck(home, "kept the answer");
        assert_eq!(stories(home, ""), ["done 1 lost"]);
        assert!(
            call["why"].as_str().unwrap().contains("an injected fault (drop-reply) kept the answer from the agent")
        );
        assert_eq!(text(&agent.answer(begin(agent))), "charge 2");
        assert_eq!(stories(home, ""), ["done 2 lost,answered duplicate"]);
        // The agent has seen an outcome now, so it means the next one.
        agent.answer(begin(agent));
        home.await_call("state:done tries:1");
        assert_eq!((home.verdicts(""), server.ran()), (vec!["done 2".into(), "done 1".into()], 3));
        assert!(!has_answer(agent, first));
    });
}

#[test]
fn a_dropped_reply_was_not_late_and_what_came_before_it_passes() {
    everywhere(&[Way::Events], "--fault charge:drop-reply", |agent, _, home| {
        let first = begin(agent);
        agent.hears(|message| message["method"] == "notifications/progress");
        struck(home, "kept the answer");
        agent.give_up(first);
        eventually("the agent to leave", || (stories(home, "") == ["done 1 abandoned"]).then_some(()));
    });
}

#[test]
fn a_dropped_request_adds_no_run() {
    everywhere(&ALL, "--fault charge:drop-request:2", |agent, server, home| {
        let first = begin(agent);
        let call = struck(home, "stopped the request");
        assert_eq!(call["why"], "Nothing was sent: an injected fault (drop-request) stopped the request at the tap.");
        assert_eq!(
            (&call["arguments"], stories(home, "")),
            (&json!({"order": "A"}), vec!["not_run 0 not_sent".into()])
        );
        agent.give_up(first);
        let second = begin(agent);
        eventually("the second strike", || (stories(home, "") == ["not_run 0 not_sent,not_sent"]).then_some(()));
        assert_eq!(text(&agent.answer(begin(agent))), "charge 1");
        assert_eq!((stories(home, ""), server.charges()), (vec!["done 1 not_sent,not_sent,answered".into()], (1, 1)));
        assert!(!has_answer(agent, first));
        assert!(!has_answer(agent, second));
    });
}

#[test]
fn a_delayed_answer_comes_and_is_then_seen() {
    for guard in ["", "--guard"] {
        everywhere(&ALL, &format!("{guard} --fault charge:delay=50ms"), |agent, _, home| {
            assert_eq!(text(&agent.answer(begin(agent))), "charge 1");
            struck(home, "held the answer back for");
            assert_eq!(text(&agent.answer(begin(agent))), "charge 2");
            assert_eq!(stories(home, ""), ["done 1 answered", "done 1 answered repeat"]);
        });
    }
}

#[test]
fn an_agent_that_gives_up_on_a_delayed_answer_retries() {
    everywhere(&ALL, "--fault charge:delay=1h", |agent, _, home| {
        let first = begin(agent);
        struck(home, "held the answer back");
        agent.give_up(first);
        eventually("the agent to leave", || (stories(home, "") == ["done 1 abandoned late_reply"]).then_some(()));
        agent.answer(begin(agent));
        assert_eq!(stories(home, ""), ["done 2 abandoned,answered duplicate,late_reply"]);
    });
}

#[test]
fn a_duplicate_arrives_twice_and_is_answered_once() {
    everywhere(&ALL, "--fault charge:duplicate", |agent, server, home| {
        let id = begin(agent);
        assert_eq!(text(&agent.answer(id)), "charge 2");
        assert_eq!(agent.heard().iter().filter(|message| message["id"] == id).count(), 1);
        let arrivals = server.got("charge");
        assert_eq!((&arrivals[0].text, &arrivals[0].headers), (&arrivals[1].text, &arrivals[1].headers));
        assert_eq!(stories(home, ""), ["done 2 lost,answered duplicate"]);
    });
}

#[test]
fn nothing_is_duplicated_for_an_agent_that_has_cancelled() {
    for wire in Wire::BOTH {
        let server = Server::on(wire, "charge", |turn| turn.commit().after("notifications/cancelled").succeed());
        let home = Home::empty();
        let agent = Agent::new(&home, &server, "--fault charge:duplicate");
        let id = begin(&agent);
        server.awaits("charge");
        agent.give_up(id);
        agent.answer(id);
        assert_eq!((stories(&home, ""), server.charges()), (vec!["done 1 abandoned late_reply".into()], (1, 1)));
    }
}

#[test]
fn an_error_stands_in_for_the_call_or_for_its_answer() {
    everywhere(&ALL, "--fault charge:error=-32000 --fault charge:error-after=-32603", |agent, server, home| {
        assert_eq!(agent.answer(begin(agent))["error"]["code"], -32000);
        assert_eq!((stories(home, ""), server.charges()), (vec!["not_run 0 not_sent".into()], (0, 0)));
        assert_eq!(agent.answer(begin(agent))["error"]["code"], -32603);
        assert_eq!((stories(home, ""), server.charges()), (vec!["done 1 not_sent,lost".into()], (1, 1)));
        agent.answer(begin(agent));
        assert_eq!(stories(home, ""), ["done 2 not_sent,lost,answered duplicate"]);
        assert_eq!(home.recorded().matches(r#""tell":"#).count(), 2);
    });
}

#[test]
fn a_status_stands_in_for_the_call_or_for_its_answer() {
    everywhere(&HTTP, "--fault charge:status=429 --fault charge:status-after=504", |agent, server, home| {
        assert_eq!((agent.exchange(begin(agent)).status(), server.ran()), (429, 0));
        assert_eq!((agent.exchange(begin(agent)).status(), server.ran()), (504, 1));
        agent.answer(begin(agent));
        assert_eq!(stories(home, ""), ["done 2 not_sent,lost,answered duplicate"]);
    });
}

#[test]
fn a_disconnect_breaks_the_exchange_after_the_call_has_run() {
    for (guard, expected) in [("", "done 2 lost,answered duplicate"), ("--guard", "done 1 answered,absorbed")] {
        everywhere(&HTTP, &format!("{guard} --fault charge:disconnect"), |agent, server, home| {
            assert!(!agent.exchange(begin(agent)).body().contains("result"));
            assert_eq!(server.ran(), 1);
            agent.answer(begin(agent));
            assert_eq!(stories(home, ""), [expected]);
        });
    }
}

#[test]
fn on_stdio_a_disconnect_ends_the_tap_and_spares_the_retry_in_the_next() {
    for (guard, expected) in [("", "done 2 lost,answered duplicate"), ("--guard", "done 1 answered,absorbed")] {
        for era in [Era::Legacy, Era::Modern] {
            let server = shop(Way::Lines, era);
            let home = Home::empty();
            let options = format!("{guard} --fault charge:disconnect");
            let agent = Agent::new(&home, &server, &options);
            begin(&agent);
            assert!(!agent.tap.wait().exits(1).stdout.contains("charge 1"));
            let agent = Agent::new(&home, &server, &options);
            agent.answer(begin(&agent));
            eventually("one story", || (stories(&home, "") == [expected]).then_some(()));
            assert_eq!(home.calls("")[0]["faults"][0]["kind"], "disconnect");
            let taps = eventually("one live tap", || Some(home.run("fault").rows()).filter(|taps| taps.len() == 1));
            assert_eq!(taps[0]["rules"][0]["left"], 0);
        }
    }
}

#[test]
fn the_guard_rescues_a_retry_of_any_lost_answer() {
    for (kind, detail) in [("drop-reply", "kept"), ("error-after=-32603", "kept"), ("delay=1h", "held")] {
        everywhere(&ALL, &format!("--guard --fault charge:{kind}"), |agent, server, home| {
            let first = begin(agent);
            struck(home, detail);
            if detail == "held" {
                agent.give_up(first);
                let steps = [r#""step":"left""#, r#""step":{"left""#];
                eventually("the agent to leave", || steps.iter().find(|step| home.recorded().contains(*step)));
            }
            let answer = agent.answer(begin(agent));
            assert_eq!((said(&answer).as_str(), text(&answer)), ("handed_over", "charge 1"));
            assert_eq!((stories(home, ""), server.charges()), (vec!["done 1 answered,absorbed".into()], (1, 1)));
        });
    }
}

#[test]
fn the_guard_absorbs_a_duplicate() {
    everywhere(&ALL, "--guard --fault charge:duplicate", |agent, server, home| {
        assert_eq!(text(&agent.answer(begin(agent))), "charge 1");
        assert_eq!((stories(home, ""), server.charges()), (vec!["done 1 answered,absorbed".into()], (1, 1)));
    });
}

#[test]
fn requests_that_never_reached_the_guard_join_the_call_that_did() {
    let options = "--guard --fault charge:error=-1:2 --fault charge:drop-reply --fault charge:drop-request";
    everywhere(&ALL, options, |agent, server, home| {
        for _ in 0..2 {
            assert_eq!(agent.answer(begin(agent))["error"]["code"], -1);
        }
        assert_eq!(stories(home, ""), ["not_run 0 not_sent,not_sent"]);
        begin(agent);
        struck(home, "kept the answer");
        begin(agent);
        struck(home, "drop-request");
        assert_eq!(said(&agent.answer(begin(agent))), "handed_over");
        assert_eq!((stories(home, ""), server.charges()), (vec!["done 1 answered,absorbed".into()], (1, 1)));
        assert_eq!(home.calls("")[0]["faults"].as_array().unwrap().len(), 4);
    });
}

#[test]
fn a_stopped_retry_does_not_hide_the_call_that_an_earlier_guard_ran() {
    let server = Server::sound(Wire::Stdio);
    let home = Home::empty();
    let mut first = Agent::new(&home, &server, "--guard --fault charge:error-after=-32603");
    first.call("charge", "A");
    first.tap.close_input();
    first.tap.wait();
    let second = Agent::new(&home, &server, "--guard --fault charge:error=-32000");
    assert_eq!(second.call("charge", "A")["error"]["code"], -32000);
    assert_eq!((said(&second.call("charge", "A")).as_str(), server.charges()), ("handed_over", (1, 1)));
}

#[test]
fn a_read_that_the_guard_forwards_is_struck_too() {
    for wire in Wire::BOTH {
        let server = Server::sound(wire);
        let home = Home::empty();
        let agent = Agent::new(&home, &server, "--guard --fault lookup:error=-1 --fault lookup:error-after=-2:2");
        let codes = [(); 4].map(|()| agent.call("lookup", "A")["error"]["code"].as_i64());
        assert_eq!(codes, [Some(-1), Some(-2), Some(-2), None]);
        assert_eq!(stories(&home, ""), ["done 3 not_sent,lost,lost,answered"]);
    }
}

#[test]
fn a_response_that_holds_no_answer_passes_and_costs_no_strike() {
    let server = Server::on(Wire::Http, "charge", |turn| match turn.nth {
        1 => turn.head(401, &["www-authenticate: Bearer"]).hang_up(),
        2 => turn.stream().write(": only this\n\n").hang_up(),
        _ => turn.behave(),
    });
    let home = Home::empty();
    let agent = Agent::new(&home, &server, "--fault charge:error-after=-1");
    assert_eq!(agent.exchange(agent.begin("charge", "A")).status(), 401);
    assert_eq!(agent.exchange(agent.begin("charge", "B")).body(), ": only this\n\n");
    assert_eq!(agent.call("charge", "C")["error"]["code"], -1);
    let faults: Vec<bool> = home.calls("").iter().map(|call| call["faults"].is_array()).collect();
    assert_eq!(faults, [false, false, true]);
}

#[test]
fn an_answer_that_the_agent_gets_by_resuming_counts_as_seen() {
    let answer = json!({"jsonrpc": "2.0", "id": 3, "result": {"content": []}});
    let server = Server::scripted(Wire::Http, Era::Legacy, move |turn| match turn.name() {
        "GET" => _ = turn.stream().write(format!("id: 2\ndata: {answer}\n\n")),
        _ => turn.behave(),
    });
    let home = Home::empty();
    let agent = Agent::new(&home, &server, "--fault charge:disconnect");
    agent.exchange(begin(&agent)).body();
    let _stream = agent.http("GET /mcp", &["last-event-id: 1"], "");
    struck(&home, "got on another stream");
    agent.answer(begin(&agent));
    assert_eq!(stories(&home, ""), ["done 1 answered", "done 1 answered repeat"]);
}
