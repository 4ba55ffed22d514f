//! `record = "hash"`: no byte of a call's content reaches the data directory, and its verdict is as good.

use serde_json::{Value, json};

use crate::protocol::mcp::elicitation::asking;
use crate::support::{
    A2aPeer, Api, Client, Dialect, Generation, Home, Model, Server, Transport, Turn, VERIFY, eventually, guard_outcome,
    message, output,
};

pub const HASH: &str = "record = 'hash'";
pub const CANARY: &str = "zq7planted";
const CHARGE: &str = "call shop charge order=zq7planted";

/// Searches every file in the home.
#[track_caller]
pub fn assert_clean(home: &Home) {
    assert!(home.recorded().contains("[withheld:"));
    for file in home.files() {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).into_owned();
        let leak = text.lines().find(|line| line.contains(CANARY));
        assert_eq!(leak, None, "in {}", file.display());
    }
}

/// Echoes the canary value wherever a server can.
fn echo_canary(turn: &Turn) -> &Turn {
    let token = &turn.json["params"]["_meta"]["progressToken"];
    let progress = json!({"progressToken": token, "progress": 1, "message": CANARY});
    let note = |method: &str, params: Value| json!({"jsonrpc": "2.0", "method": method, "params": params});
    turn.log(CANARY).begin().emit(note("notifications/progress", progress));
    turn.emit(note("notifications/message", json!({"data": {CANARY: CANARY}}))).emit(json!(CANARY))
}

fn echoing_server(transport: Transport, generation: Generation) -> Server {
    Server::of(transport, generation, "charge", |turn| _ = echo_canary(turn.commit()).emit(turn.text(CANARY)))
}

fn lossy(transport: Transport) -> Server {
    Server::on(transport, "charge", |turn| {
        if turn.nth == 1 { turn.commit().log(CANARY).hang_up() } else { turn.handle_normally() }
    })
}

fn text(result: &Value) -> &Value {
    &result["result"]["content"][0]["text"]
}

#[test]
fn a_caller_sees_its_result_and_no_file_or_span_does() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let collector =
            Server::scripted(Transport::Http, Generation::Legacy, |turn| turn.respond(200, "application/json", "{}"));
        let server = echoing_server(transport, generation);
        let home = Home::with(&server, &format!("{HASH}\n[otlp]\nendpoint = '{}'", collector.target()));
        let call = home.run(&format!("{CHARGE} --key k1")).ends("done 1").call();
        assert_eq!((text(&call), &server.awaits("charge").arguments()["order"]), (&json!(CANARY), &json!(CANARY)));
        assert!(!collector.arrivals().is_empty());
        assert!(collector.arrivals().iter().all(|arrival| !arrival.text.contains(CANARY)));

        home.run("prune --older-than 0s --dry-run").exits(0);
        assert!(!home.run(&format!("{CHARGE} --key k1")).ends("done 1").call()["result"].to_string().contains(CANARY));
        home.run("call shop charge order=other --key k1").exits(2).says("other arguments");
        assert_eq!(server.charges(), (1, 1));
        assert_clean(&home);

        home.run("prune --older-than 0s").exits(0);
        home.run(&format!("{CHARGE} --key k1")).ends("done 1");
        home.run(CHARGE).ends("done 1");
        assert_eq!(server.charges(), (2, 2));
        assert_clean(&home);
    }
}

#[test]
fn each_answer_gets_the_verdict_that_it_gets_in_full() {
    let scripts: [fn(&Turn); 11] = [
        |turn| {
            let content = json!([{"type": "text", "text": format!("{CANARY}: Connection closed")}]);
            turn.send(turn.result(json!({"isError": true, "content": content})));
        },
        |turn| turn.send(turn.result(json!({"isError": true, "content": [{"type": "text", "text": CANARY}]}))),
        |turn| turn.send(turn.error(-32602, CANARY)),
        |turn| turn.send(turn.error(-32601, CANARY)),
        |turn| turn.send(turn.error(-32603, CANARY)),
        |turn| turn.send(json!({"jsonrpc": "2.0", "id": turn.json["id"], "result": [CANARY]})),
        |turn| turn.send(turn.result(json!({"resultType": CANARY, "id": CANARY, "status": CANARY}))),
        |turn| turn.respond(400, "application/json", turn.error(-32000, &format!("no session for {CANARY}"))),
        |turn| turn.head(502, &[&format!("x-order: {CANARY}")]).write(CANARY).hang_up(),
        |turn| turn.respond(403, "application/json", json!({"error": "insufficient_scope", "for": CANARY})),
        |turn| turn.stream().write(format!("data: {{\"result\": \"{CANARY}")).hang_up(),
    ];
    for script in scripts {
        let server = Server::on(Transport::Http, "charge", script);
        let [full, hashed] = ["", HASH].map(|rule| Home::with(&server, rule));
        let verdict = |home: &Home| (home.run(&format!("{CHARGE} --attempts 1")).code, home.verdicts(""));
        assert_eq!(verdict(&hashed), verdict(&full));
        assert!(full.recorded().contains(CANARY));
        assert_clean(&hashed);
    }
}

#[test]
fn a_tools_rule_covers_its_lookups_and_no_other_tool() {
    for transport in Transport::BOTH {
        let server = lossy(transport);
        let home = Home::with(&server, &format!("[peers.shop.tools.charge]\n{HASH}\n{VERIFY}"));
        home.run(CHARGE).ends("done 1");
        let id = home.run("call shop invoice order=open").ends("done 1").id();
        assert_eq!((&home.show(&id)["arguments"]["order"], text(&home.show(&id))), (&json!("open"), &json!("charged")));
        assert_clean(&home);
    }
}

#[test]
fn headers_that_repeat_arguments_are_withheld() {
    let server = Server::scripted(Transport::Http, Generation::Modern, |turn| match turn.name() {
        "tools/list" => {
            let schema = json!({"properties": {"order": {"type": "string", "x-mcp-header": "Order"}}});
            turn.send(turn.result(json!({"tools": [{"name": "charge", "inputSchema": schema}]})));
        }
        _ => {
            if turn.json["method"] == "resources/read" || turn.json["method"] == "prompts/get" {
                turn.send(turn.result(json!({"contents": [{"uri": CANARY, "text": CANARY}]})));
            } else {
                turn.handle_normally();
            }
        }
    });
    let home = Home::with(&server, HASH);
    home.run(CHARGE).ends("done 1");
    assert_eq!(server.awaits("charge").headers["mcp-param-order"], CANARY);
    home.run(&format!("read shop note://{CANARY}")).ends("done 1").says(CANARY);
    assert_eq!(server.arrivals().pop().unwrap().headers["mcp-name"], format!("note://{CANARY}"));
    home.run(&format!("prompt shop review file={CANARY}")).ends("done 1");
    assert_clean(&home);
}

#[test]
fn once_the_arguments_are_gone_only_giving_them_again_sends_them() {
    let server = lossy(Transport::Http);
    let undo = r#"compensate = { tool = "refund", args = { order = "{{args.order}}" } }"#;
    let home = Home::with(&server, &format!("{HASH}\n{undo}"));
    let id = home.run(&format!("{CHARGE} --key k1")).ends("in_doubt 0-1").id();
    home.run(&format!("retry {id} --force")).exits(2).says("--key k1");
    home.run(&format!("replay {id} --yes")).exits(2).says("replay --args");
    home.run(&format!("call shop charge '{}'", home.show(&id)["arguments"])).exits(2).says("marker");
    home.run(&format!("resolve {id} --not-run")).exits(0);
    home.run(&format!("retry {id}")).exits(2).says("were not kept");
    assert_eq!(home.run(&format!("{CHARGE} --key k1")).ends("done 1").id(), id);
    home.run(&format!("compensate {id} --yes")).exits(2).says("by hand");
    let sent: Vec<Value> = server.got("charge").iter().map(|arrival| arrival.arguments().clone()).collect();
    assert_eq!((sent, server.got("refund").len()), (vec![json!({"order": CANARY}); 2], 0));
    assert_clean(&home);
}

#[test]
fn a_later_verification_needs_the_key_alone_or_the_arguments_again() {
    let server = Server::scripted(Transport::Http, Generation::Legacy, |turn| match turn.name() {
        "invoice" => turn.commit().hang_up(),
        "find" => turn.send(turn.text(&json!({"found": [CANARY]}).to_string())),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, HASH);
    let invoice = |key: &str| format!("call shop invoice order={CANARY} --key {key}");
    let ids = ["k1", "k2"].map(|key| home.run(&invoice(key)).ends("in_doubt 0-1").id());
    // The rule that withholds them has gone too, and they stay withheld.
    let look_by = |by: &str| {
        let rule =
            format!("verify = {{ tool = 'find', args = {{ by = '{by}' }}, found = '$.found[*]', unique = true }}");
        home.configure(&format!("[peers.shop]\n{}\ntools.invoice.{rule}", server.address()));
    };
    look_by("{{key}}");
    home.run(&format!("verify {}", ids[0])).ends("done 1");
    look_by("{{args.order}}");
    home.run(&format!("verify {}", ids[1])).exits(2).says("--key k2");
    home.run(&invoice("k2")).ends("done 1");
    let asked: Vec<Value> = server.got("find").iter().map(|arrival| arrival.arguments()["by"].clone()).collect();
    assert_eq!((asked, server.ran()), (vec![json!("k1"), json!(CANARY)], 2));
    assert_clean(&home);
}

#[test]
fn a_question_and_its_answer_are_withheld() {
    let form = || json!({"message": CANARY, "requestedSchema": {"properties": {"pin": {"type": "string"}}}});
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = asking(transport, generation, "elicitation/create", form);
        let home = Home::with(&server, HASH);
        let call = home.run(&format!("{CHARGE} --answer pin={CANARY}")).ends("done 1").call();
        assert!(text(&call).as_str().unwrap().contains(CANARY));
        assert!(server.arrivals().iter().all(|arrival| !arrival.text.contains("withheld")));
        assert_clean(&home);
    }
}

#[test]
fn a_round_whose_state_is_gone_is_not_answered_with_a_placeholder() {
    let server =
        asking(Transport::Http, Generation::Modern, "elicitation/create", crate::protocol::mcp::elicitation::form);
    let home = Home::with(&server, HASH);
    home.run(&format!("{CHARGE} --key k1")).exits(5);
    assert_ne!(home.run(&format!("{CHARGE} --key k1 --decline")).code, Some(0));
    assert_eq!(server.charges(), (1, 0));
    assert_clean(&home);
}

#[test]
fn a_tool_calls_task_is_followed() {
    let server = Server::scripted(Transport::Stdio, Generation::Modern, |turn| {
        let task =
            |status: &str| json!({"taskId": "t1", "status": status, "statusMessage": CANARY, "pollIntervalMs": 1});
        let mut started = task("working");
        let mut ended = task("completed");
        (started["resultType"], ended["result"]) = (json!("task"), turn.text(CANARY)["result"].take());
        match turn.name() {
            "server/discover" => turn.offer(json!({"extensions": {"io.modelcontextprotocol/tasks": {}}})),
            "charge" => turn.send(turn.result(started)),
            "tasks/get" => turn.send(turn.result(ended)),
            _ => turn.handle_normally(),
        }
    });
    let home = Home::with(&server, HASH);
    let call = home.run(CHARGE).ends("done 1").call();
    assert_eq!((text(&call), &call["task"]), (&json!(CANARY), &json!("t1")));
    assert_clean(&home);
}

#[test]
fn a_playbook_passes_results_on_within_its_process_only() {
    let server = echoing_server(Transport::Http, Generation::Legacy);
    let home = Home::with(&server, HASH);
    let first = format!("[[step]]\nid = 'a'\npeer = 'shop'\ntool = 'charge'\nargs = {{ order = '{CANARY}' }}\n");
    let undo = "compensate = { tool = 'invoice', args = { order = '{{text}}' } }\n";
    let next = |id: &str| {
        format!("[[step]]\nid = '{id}'\npeer = 'shop'\ntool = 'invoice'\nargs = {{ order = '{{{{steps.a.text}}}}' }}\n")
    };
    std::fs::write(home.cwd().join("p.toml"), format!("{first}{undo}{}", next("b"))).unwrap();
    home.run("run p.toml --id r1").exits(0);
    home.run(&format!("compensate {} --yes", home.await_call("name:charge"))).exits(2).says("by hand");
    std::fs::write(home.cwd().join("p.toml"), format!("{first}{}", next("c"))).unwrap();
    home.run("run p.toml --id r1").exits(2).says("record = hash");
    let orders: Vec<Value> = server.got("invoice").iter().map(|arrival| arrival.arguments()["order"].clone()).collect();
    assert_eq!(orders, [CANARY]);
    assert_clean(&home);
}

#[test]
fn a_send_is_followed_and_a_lost_one_is_found() {
    for dialect in Dialect::ALL {
        let courier = A2aPeer::on(dialect, "send", |request| match request.nth {
            1 => {
                let id = request.start();
                request.open(&id).emit(request.chunk(&id, CANARY));
                request.emit(request.set(&id, "completed")).hang_up();
            }
            2 => request.refuse(-32602, CANARY),
            _ => {
                request.finish(&request.start());
                request.hang_up();
            }
        });
        let home = courier.home(HASH);
        let send = format!("send courier {CANARY}");
        assert_eq!(output(&home.run(&send).ends("done 1").call()), CANARY);
        assert!(home.run(&send).call()["state"] == "failed");
        home.run(&format!("{send} --budget 2s")).ends(if dialect == Dialect::Old { "in_doubt 0-1" } else { "done 1" });
        assert_clean(&home);
    }
}

#[test]
fn a_send_that_did_not_run_goes_again_with_its_key_and_its_text() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| match request.nth {
        1 => request.turn.head(403, &["www-authenticate: Bearer"]).hang_up(),
        _ => request.handle_normally(),
    });
    let home = courier.home(HASH);
    let send = format!("send courier {CANARY} --key k1");
    home.run(&send).ends("not_run 0");
    home.run(&send).ends("done 1");
    let sent = courier.got("send");
    assert_eq!(sent[0].params["message"], sent[1].params["message"]);
    assert_clean(&home);
}

#[test]
fn a_tap_forwards_everything_and_keeps_none_of_it() {
    for ((transport, generation), guard) in
        Transport::IN_EACH_GENERATION.into_iter().flat_map(|pair| [(pair, ""), (pair, "--guard")])
    {
        let server = echoing_server(transport, generation);
        let home = Home::ruled(HASH);
        let client = Client::new(&home, &server, guard);
        assert_eq!(text(&client.call("charge", CANARY)), CANARY);
        assert_eq!(client.call("lookup", CANARY)["result"]["structuredContent"]["charges"][0]["order"], CANARY);
        if transport == Transport::Http {
            client.http(&format!("POST /orders/{CANARY}?q={CANARY}"), &[&format!("x-id: {CANARY}")], "").status();
        }
        eventually("both calls", || (home.verdicts("") == ["done 1"; 2]).then_some(()));
        assert_clean(&home);
    }
}

#[test]
fn a_plain_tap_links_a_retry_across_a_restart_even_with_a_broken_config() {
    let server = Server::on(Transport::Stdio, "charge", |turn| {
        if turn.nth > 1 {
            turn.handle_normally();
        }
    });
    let home = Home::ruled(HASH);
    let first = Client::new(&home, &server, "");
    first.begin("charge", CANARY);
    server.awaits("charge");
    drop(first);
    home.await_call("state:in_doubt");
    home.configure(&format!("[peers.shop]\n{HASH}\nslip = 1"));
    let second = Client::new(&home, &server, "");
    for order in ["other", CANARY] {
        second.call("charge", order);
    }
    home.configure("");
    eventually("the link", || (home.verdicts("flag:maybe_duplicate") == ["done 1-2"]).then_some(()));
    assert_clean(&home);
}

#[test]
fn a_guard_hands_over_what_it_remembers_and_otherwise_says_that_the_call_ran() {
    for (transport, restarts) in
        [(Transport::Stdio, false), (Transport::Stdio, true), (Transport::Http, false), (Transport::Http, true)]
    {
        let server = Server::on(transport, "charge", |turn| turn.commit().pause().send(turn.text(CANARY)));
        let home = Home::ruled(HASH);
        let mut client = Client::new(&home, &server, "--guard");
        let first = client.begin("charge", CANARY);
        server.awaits("charge");
        client.give_up(first);
        home.await_call("flag:orphan");
        server.release();
        home.await_call("state:done");
        if restarts {
            drop(client);
            client = Client::new(&home, &server, "--guard");
        }
        let answer = client.call("charge", CANARY);
        let (action, words) = if restarts { ("withheld", "This call ran") } else { ("handed_over", CANARY) };
        assert_eq!((guard_outcome(&answer).as_str(), server.charges()), (action, (1, 1)));
        assert!(text(&answer).as_str().unwrap().contains(words));
        assert!(!answer.to_string().contains("[withheld"));
        assert_clean(&home);
    }
}

#[test]
fn a_guard_knows_a_doubt_whichever_rule_it_was_recorded_under() {
    for (before, after) in [(HASH, HASH), (HASH, ""), ("", HASH)] {
        let server = Server::on(Transport::Stdio, "charge", |turn| match turn.nth {
            1 => turn.send(turn.error(-32603, CANARY)),
            _ => turn.handle_normally(),
        });
        let home = Home::ruled(before);
        assert_eq!(guard_outcome(&Client::new(&home, &server, "--guard").call("charge", CANARY)), "passed!");
        home.configure(&format!("[peers.shop]\n{after}"));
        let client = Client::new(&home, &server, "--guard");
        assert_eq!((guard_outcome(&client.call("charge", CANARY)), server.charges()), ("unknown!".into(), (1, 0)));
        home.run(&format!("resolve {} --not-run", home.await_call("state:in_doubt"))).exits(0);
        assert_eq!(guard_outcome(&client.call("charge", CANARY)), "resent");
        assert_eq!(server.got("charge")[1].arguments(), &json!({"order": CANARY}));
        if before == after {
            assert_clean(&home);
        }
    }
}

#[test]
fn a_tapped_send_is_withheld_and_a_guard_names_the_task_that_it_cannot_hand_over() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    home.configure(&format!("[peers.courier]\n{HASH}"));
    for guard in ["", "--guard"] {
        let answer = Client::before(&home, &courier, guard).a2a("SendMessage", message(guard, CANARY)).json();
        assert!(answer.to_string().contains("shipped"), "{answer}");
    }
    let tap = Client::before(&home, &courier, "--guard");
    let again = tap.a2a("SendMessage", message("--guard", CANARY)).json().to_string();
    assert!(again.contains("This call ran"), "{again}");
    assert!(again.contains("task t2"), "{again}");
    assert!(!again.contains("[withheld"), "{again}");
    assert_eq!((courier.sends(), home.verdicts("")), ((2, 2), vec!["done 1".to_owned(); 2]));
    assert!(!home.recorded().contains("shipped"));
    assert_clean(&home);
}

#[test]
fn a_recording_serves_replays_and_probes_no_placeholder() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, HASH);
    home.run(&format!("call shop lookup order={CANARY}")).ends("done 1");
    home.run("call shop lookup").ends("done 1");
    let [first, second] = [0, 1].map(|at| home.recordings()[at].display().to_string());
    home.run(&format!("check {first}")).exits(0);
    home.run(&format!("replay {first} --against shop")).says("were not kept");
    home.run("probe shop invoice order=A --yes").exits(2).says("record = ");
    let client = Client::served(&home, Transport::Stdio, Generation::Legacy, &second);
    client.greet();
    let answer = client.answer(client.ask("tools/call", json!({"name": "lookup", "arguments": {}})));
    assert!(answer["error"]["message"].as_str().unwrap().contains("was not kept"), "{answer}");
    assert_eq!(server.got("lookup").len(), 2);
    assert_clean(&home);
}

#[test]
fn no_model_is_given_a_withheld_peer_or_its_questions() {
    let sampling = || json!({"messages": [{"role": "user", "content": {"type": "text", "text": CANARY}}]});
    let server = asking(Transport::Http, Generation::Modern, "sampling/createMessage", sampling);
    let model = Model::scripted(Api::OpenAi, |request| request.say("No."));
    let home = model.with("", &server, HASH);
    home.run(&format!("{CHARGE} --sample-model")).says("write the reply yourself");
    assert_eq!(model.requests().len(), 0);
    home.run("agent Go --yes").says("goes without it");
    assert!(!model.latest().to_string().contains("shop__charge"));
    assert_clean(&home);
}

#[test]
fn an_agents_question_is_answered_from_another_process() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home(HASH);
    home.run("send courier input_required").exits(5);
    assert_eq!(output(&home.run(&format!("send courier {CANARY} --task t1")).ends("done 1").call()), "shipped");
    assert_clean(&home);
}

#[test]
fn an_edit_at_approval_is_sent_and_withheld() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled(HASH);
    let client = Client::new(&home, &server, "--guard --approve always");
    let asked = client.begin("invoice", "A");
    let edit = json!({"order": CANARY});
    home.run(&format!("approve {} --args '{edit}'", home.await_call("state:held"))).exits(0);
    assert_eq!(guard_outcome(&client.answer(asked)), "edited");
    let sent = server.awaits("invoice");
    assert_eq!(
        (&sent.arguments()["order"], &sent.arguments()["idempotency_key"]),
        (&edit["order"], &home.calls("")[0]["key"])
    );
    assert_clean(&home);
}
