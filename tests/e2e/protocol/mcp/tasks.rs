//! Tool calls that go on as tasks, in the core design of the older generation and in the extension.

use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::elicitation::form;
use crate::support::{
    Client, Generation, Home, RETRY_GAP, Server, Transport, Turn, VERIFY, eventually, guard_outcome, verdict,
};

const CHARGE: &str = "call shop charge order=A-17";
const GENERATIONS: [Generation; 2] = [Generation::Legacy, Generation::Modern];

/// A shop whose one task stands wherever the test puts it.
pub struct Shop {
    pub server: Server,
    status: Arc<Mutex<&'static str>>,
}

impl Shop {
    pub fn new(generation: Generation, status: &'static str) -> Shop {
        Shop::with(Transport::Http, generation, status, |_| false)
    }

    /// `intercept` is shown each message first, and says whether it has dealt with it.
    fn with(transport: Transport, generation: Generation, status: &'static str, intercept: fn(&Turn) -> bool) -> Shop {
        let status = Arc::new(Mutex::new(status));
        let shared = status.clone();
        let server = Server::scripted(transport, generation, move |turn| {
            let set = |status: &'static str| *shared.lock().unwrap() = status;
            let now = *shared.lock().unwrap();
            if intercept(turn) {
                return;
            }
            match (turn.name(), generation) {
                ("initialize", Generation::Legacy) => {
                    turn.offer(json!({"tasks": {"requests": {"tools": {"call": {}}}}}));
                }
                ("server/discover", Generation::Modern) => {
                    turn.offer(json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}));
                }
                ("tools/list", _) => {
                    let tool = |name: &str, support: &str| json!({"name": name, "inputSchema": {}, "execution": {"taskSupport": support}});
                    turn.send(turn.result(json!({"tools": [tool("charge", "required"), tool("invoice", "optional")]})));
                }
                ("charge", Generation::Legacy) => turn.send(turn.result(json!({"task": task(generation, "working")}))),
                ("charge", Generation::Modern) => {
                    let mut handle = task(generation, "working");
                    (handle["resultType"], handle["content"]) = (json!("task"), json!([]));
                    turn.send(turn.result(handle));
                }
                ("tasks/get", _) if now == "unknown" => turn.send(turn.error(-32602, "no such task")),
                ("tasks/get", _) => turn.send(turn.result(task(generation, now))),
                ("tasks/cancel", _) => {
                    set("cancelled");
                    turn.send(turn.result(if generation == Generation::Legacy {
                        task(generation, "cancelled")
                    } else {
                        json!({})
                    }));
                }
                ("tasks/update", _) => {
                    set("completed");
                    turn.send(turn.result(json!({})));
                }
                ("tasks/result", _) if now == "input_required" => {
                    let mut params = form();
                    params["_meta"] = json!({"io.modelcontextprotocol/related-task": {"taskId": "t1"}});
                    turn.begin().asks(&format!("q{}", turn.nth), "elicitation/create", params);
                    set("completed");
                    turn.emit(turn.text("charged"));
                }
                ("tasks/result", _) => turn.send(turn.result(outcome(now))),
                _ => turn.handle_normally(),
            }
        });
        Shop { server, status }
    }

    pub fn set(&self, status: &'static str) {
        *self.status.lock().unwrap() = status;
    }
}

/// Runs `handle` if the message has this name, and returns whether it did.
fn handle_if_named(turn: &Turn, name: &str, handle: impl FnOnce()) -> bool {
    let is_named = turn.name() == name;
    if is_named {
        handle();
    }
    is_named
}

fn outcome(status: &str) -> Value {
    json!({"content": [{"type": "text", "text": if status == "failed" { "declined" } else { "charged" }}], "isError": status == "failed"})
}

fn task(generation: Generation, status: &str) -> Value {
    let mut task = json!({"taskId": "t1", "status": status, "createdAt": "2026-01-01T00:00:00Z"});
    task[if generation == Generation::Legacy { "pollInterval" } else { "pollIntervalMs" }] = json!(20);
    match (generation, status) {
        (Generation::Modern, "completed" | "failed") => {
            (task["result"], task["status"]) = (outcome(status), json!("completed"));
        }
        (Generation::Modern, "input_required") => {
            task["inputRequests"] = json!({"go": {"method": "elicitation/create", "params": form()}});
        }
        _ => {}
    }
    task
}

#[test]
fn a_task_is_polled_to_its_result_within_one_attempt() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let shop = Shop::with(transport, generation, "working", |_| false);
        let home = Home::with(&shop.server, "");
        let call = home.spawn(CHARGE);
        eventually("three polls", || (shop.server.got("tasks/get").len() > 2).then_some(()));
        let running = &home.calls("")[0];
        assert_eq!((verdict(running).as_str(), &running["task"]), ("running 0-1", &json!("t1")));
        shop.set("completed");
        let call = call.wait().ends("done 1").call();
        assert_eq!((&call["result"], call["attempts"].as_array().unwrap().len()), (&outcome("completed"), 1));
        assert_eq!(shop.server.awaits("charge").json["params"]["task"].is_object(), generation == Generation::Legacy);
        assert_eq!(
            shop.server.awaits("tasks/get").headers.contains_key("mcp-name"),
            (transport, generation) == (Transport::Http, Generation::Modern)
        );
        assert_eq!(home.calls("").len(), 1);
    }
}

#[test]
fn an_optional_task_is_asked_for_only_by_a_rule() {
    for (rules, is_asked) in [("", false), ("task = true", true)] {
        let shop = Shop::new(Generation::Legacy, "working");
        Home::with(&shop.server, rules).run("call shop invoice").ends("done 1");
        assert_eq!(shop.server.awaits("invoice").json["params"]["task"].is_object(), is_asked);
    }
}

#[test]
fn a_tools_error_in_a_task_is_a_failure() {
    for generation in GENERATIONS {
        let shop = Shop::new(generation, "failed");
        Home::with(&shop.server, "contract = 'idempotent'").run(CHARGE).says("declined").ends("failed 0-1");
        assert_eq!(shop.server.got("charge").len(), 1);
    }
}

#[test]
fn a_task_gets_its_input_at_once_or_later() {
    for generation in GENERATIONS {
        let shop = Shop::new(generation, "input_required");
        Home::with(&shop.server, "").run(&format!("{CHARGE} --answer ok=true")).ends("done 1");

        let shop = Shop::new(generation, "input_required");
        let home = Home::with(&shop.server, "");
        let id = home.run(CHARGE).says("Charge").ends("needs_input 0-1").id();
        home.run(&format!("answer {id} --answer ok=false")).ends("done 1");
        assert_eq!(shop.server.arrivals().iter().filter(|arrival| arrival.text.contains(r#""ok":false"#)).count(), 1);
        assert_eq!((shop.server.got("charge").len(), shop.server.got("tasks/cancel").len()), (1, 0));
    }
}

#[test]
fn a_task_outlives_a_crash_as_an_orphan_that_can_be_attached_or_cancelled() {
    for (generation, ending) in
        GENERATIONS.into_iter().flat_map(|generation| [(generation, "attach"), (generation, "cancel")])
    {
        let shop = Shop::new(generation, "working");
        let home = Home::with(&shop.server, &format!("settle = '1ms'\n{VERIFY}"));
        let call = home.spawn(CHARGE);
        shop.server.awaits("tasks/get");
        call.signal(Signal::SIGKILL);
        call.wait();
        let id = home.await_call("flag:orphan state:in_doubt");
        // However short `settle` is, absence proves nothing while the task works.
        home.run(&format!("verify {id}")).ends("in_doubt 0-1");
        home.run(&format!("resolve {id} --not-run")).exits(2);
        if ending == "attach" {
            shop.set("completed");
            home.run(&format!("attach {id}")).ends("done 1");
        } else {
            assert_eq!(verdict(&home.run("cancel --orphans").exits(0).call()), "canceled 0-1");
        }
        assert_eq!((home.calls("flag:orphan").len(), shop.server.got("charge").len()), (0, 1));
    }
}

#[test]
fn a_spent_budget_cancels_the_task_and_not_its_request() {
    for generation in GENERATIONS {
        let shop = Shop::new(generation, "working");
        Home::with(&shop.server, "").run(&format!("{CHARGE} --budget 3s")).ends("canceled 0-1");
        let request = shop.server.awaits("charge").json["id"].clone();
        assert!(
            shop.server
                .got("notifications/cancelled")
                .iter()
                .all(|arrival| arrival.json["params"]["requestId"] != request)
        );
    }
}

#[test]
fn a_task_that_the_server_forgets_or_confuses_is_a_doubt() {
    let shop = Shop::new(Generation::Modern, "unknown");
    Home::with(&shop.server, "").run(CHARGE).says("no longer known").ends("in_doubt 0-1");

    let shop = Shop::with(Transport::Http, Generation::Modern, "completed", |turn| {
        let mut other = task(Generation::Modern, "completed");
        other["createdAt"] = json!("2026-02-02T00:00:00Z");
        handle_if_named(turn, "tasks/get", || turn.send(turn.result(other)))
    });
    Home::with(&shop.server, "").run(CHARGE).says("no longer known").ends("in_doubt 0-1");
}

#[test]
fn a_lost_handle_is_a_doubt_and_the_story_says_why_it_stays_one() {
    for generation in GENERATIONS {
        let shop = Shop::with(Transport::Http, generation, "working", |turn| {
            handle_if_named(turn, "charge", || turn.hang_up())
        });
        Home::with(&shop.server, "").run(CHARGE).says("cannot be looked up").ends("in_doubt 0-1");
        assert_eq!(shop.server.got("charge").len(), 1);
    }
}

#[test]
fn a_tap_takes_the_clients_polls_for_part_of_its_call() {
    for (generation, options) in
        GENERATIONS.into_iter().flat_map(|generation| [(generation, ""), (generation, "--guard")])
    {
        let shop = Shop::with(Transport::Stdio, generation, "working", |_| false);
        let home = Home::empty();
        let client = Client::new(&home, &shop.server, options);
        let handle = client.answer(client.ask("tools/call", json!({"name": "charge", "arguments": {}, "task": {}})));
        assert!(handle["result"].to_string().contains("\"taskId\":\"t1\""), "{handle}");
        home.await_call("state:running");
        assert!(shop.server.got("tasks/get").is_empty());
        shop.set("completed");
        client.answer(client.ask("tasks/get", json!({"taskId": "t1"})));
        client.answer(client.ask("tasks/result", json!({"taskId": "t1"})));
        home.await_call("state:done");
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}

#[test]
fn an_equal_call_while_a_task_is_owed_may_be_its_retry() {
    for (generation, options) in
        GENERATIONS.into_iter().flat_map(|generation| [(generation, ""), (generation, "--guard")])
    {
        let shop = Shop::with(Transport::Stdio, generation, "working", |_| false);
        let home = Home::empty();
        let client = Client::new(&home, &shop.server, options);
        let call = || client.answer(client.ask("tools/call", json!({"name": "charge", "arguments": {}, "task": {}})));
        call();
        std::thread::sleep(RETRY_GAP);
        let again = call();
        assert_eq!(home.calls("").len(), 1, "{options}");
        if !options.is_empty() {
            assert_eq!((guard_outcome(&again).as_str(), shop.server.got("charge").len()), ("already_ran!", 1));
            assert!(again.to_string().contains("as task t1"), "{again}");
            call();
            assert_eq!(shop.server.got("charge").len(), 2);
        }
    }
}

#[test]
fn a_client_has_not_seen_the_end_of_a_task_that_only_the_operator_followed() {
    let shop = Shop::with(Transport::Stdio, Generation::Modern, "working", |_| false);
    let home = Home::empty();
    let client = Client::new(&home, &shop.server, "--guard");
    client.call("charge", "A");
    shop.set("completed");
    home.run(&format!("attach {}", home.await_call("name:charge"))).ends("done 1");
    std::thread::sleep(RETRY_GAP);
    assert_eq!(
        (guard_outcome(&client.call("charge", "A")).as_str(), shop.server.got("charge").len()),
        ("already_ran!", 1)
    );
}

#[test]
fn a_failed_task_is_no_success_whatever_its_result_holds() {
    type Intercept = fn(&Turn) -> bool;
    let bare: Intercept = |turn| handle_if_named(turn, "tasks/result", || turn.send(turn.result(json!({"_meta": {}}))));
    let plain: Intercept = |turn| handle_if_named(turn, "tasks/result", || turn.send(turn.text("no")));
    let cases =
        [("failed", bare, "failed 0-1"), ("failed", plain, "failed 0-1"), ("input_required", bare, "in_doubt 0-1")];
    for ((status, intercept, verdict), rule) in
        cases.into_iter().flat_map(|case| [(case, ""), (case, "record = 'hash'")])
    {
        let shop = Shop::with(Transport::Http, Generation::Legacy, status, intercept);
        Home::with(&shop.server, rule).run(CHARGE).ends(verdict);
    }
}

#[test]
fn a_tasks_result_is_no_success_until_its_status_is_known() {
    for (status, verdict) in [("failed", "failed 0-1"), ("completed", "done 1")] {
        let plain = |turn: &Turn| handle_if_named(turn, "tasks/result", || turn.send(turn.text("over")));
        let shop = Shop::with(Transport::Stdio, Generation::Legacy, status, plain);
        let home = Home::empty();
        let client = Client::new(&home, &shop.server, "");
        client.answer(client.ask("tools/call", json!({"name": "charge", "arguments": {}, "task": {}})));
        client.answer(client.ask("tasks/result", json!({"taskId": "t1"})));
        assert_eq!((home.verdicts(""), &home.calls("")[0]["flags"]), (vec!["in_doubt 0-1".into()], &json!([])));
        client.answer(client.ask("tasks/get", json!({"taskId": "t1"})));
        assert_eq!(home.verdicts(""), [verdict]);

        home.plain(&format!("export {} --format har --output run.har", home.recordings()[0].display())).exits(0);
        assert_eq!(home.run("calls run.har").call()["state"] == "done", status == "completed");
    }
}

#[test]
fn a_task_that_its_client_polls_through_a_later_tap_goes_on_there() {
    for (generation, options) in
        GENERATIONS.into_iter().flat_map(|generation| [(generation, ""), (generation, "--guard")])
    {
        let shop = Shop::new(generation, "working");
        let home = Home::empty();
        let first = Client::new(&home, &shop.server, options);
        first.answer(first.ask("tools/call", json!({"name": "charge", "arguments": {}, "task": {}})));
        // This client reads the body before its end, which is when a body with no length is recorded.
        eventually("the task's record", || home.run("calls --json").stdout.contains(r#""task":"t1""#).then_some(()));
        first.kill();
        let second = Client::new(&home, &shop.server, options);
        let ask = |method: &str| second.answer(second.ask(method, json!({"taskId": "t1"})));
        ask("tasks/get");
        home.run("cancel --orphans").exits(0).says("no orphans");
        assert_eq!(home.verdicts(""), ["running 0-1"]);
        shop.set("completed");
        ask("tasks/get");
        ask("tasks/result");
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}
