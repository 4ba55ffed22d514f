//! A plain tap in front of an A2A agent, and what the operator can do through either kind of tap.

use serde_json::json;

use crate::support::{A2aPeer, Client, Dialect, Home, Server, Transport, eventually, message, output};

const BOTH: [&str; 2] = ["", "--guard"];

fn url(tap: &Client) -> String {
    format!("http://{}", tap.proxy.as_ref().unwrap())
}

#[test]
fn no_byte_changes_but_the_urls_of_the_card() {
    const CARD: &str = "{ \"url\" : \"HERE/a2a\", \"n\": 1.50,\r\n \"provider\": {\"url\": \"http://maker.test\"},
        \"supportedInterfaces\": [{\"url\": \"HERE/rest?v=1\", \"protocolBinding\": \"HTTP+JSON\"}] }";
    const EVENTS: &str =
        ": ping\r\n\r\ndata: {\"id\": 7, \"result\":\ndata: {\"task\": {\"id\": \"t\", \"n\": 1e3}}}\n\ndata: [";
    const REQUEST: &str = r#"{"id":7, "method":"SendStreamingMessage", "params":{"message":{"n":9007199254740993}}}"#;
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "card" => request.turn.send(CARD.replace("HERE", &format!("http://{}", request.turn.headers["host"]))),
        _ => request.turn.stream().write(EVENTS).hang_up(),
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "");
    assert_eq!(tap.http("GET /.well-known/agent-card.json", &[], "").body(), CARD.replace("HERE", &url(&tap)));
    assert_eq!(tap.http("POST /a2a", &[], REQUEST).body(), EVENTS);
    assert_eq!(courier.awaits("send").arrival.text, REQUEST);
}

#[test]
fn a_whole_conversation_passes_in_every_dialect() {
    for (dialect, options) in Dialect::ALL.into_iter().flat_map(|dialect| BOTH.map(|options| (dialect, options))) {
        for rules in ["", "streaming = false"] {
            let courier = A2aPeer::standard(dialect);
            let home = Home::empty();
            let client = Home::empty();
            let tap = Client::before(&home, &courier, options);
            client.configure(&format!("[peers.it]\nprotocol = 'a2a'\nurl = '{}'\n{rules}", url(&tap)));
            client.run("send it input_required").ends("needs_input 1");
            assert_eq!(output(&client.run("send it back --task t1").ends("done 1").call()), "shipped");
            client.run("send it failed").ends("failed 1");
            eventually("the tap's verdicts", || (home.verdicts("") == ["done 1", "done 1", "failed 1"]).then_some(()));
            assert_eq!((output(&home.calls("")[1]).as_str(), courier.sends()), ("shipped", (3, 2)));
        }
    }
}

#[test]
fn an_interface_on_another_origin_stays_behind_the_tap_and_that_is_said() {
    let other = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let elsewhere = other.url();
    let courier = A2aPeer::on(Dialect::Old, "card", move |request| {
        request.turn.send(json!({"supportedInterfaces": [{"url": format!("{elsewhere}/a2a")}]}));
    });
    let tap = Client::before(&home, &courier, "");
    Home::empty().run(&format!("send {} go", url(&tap))).ends("done 1");
    assert_eq!((home.verdicts(""), other.sends()), (vec!["done 1".into()], (1, 1)));
    assert!(String::from_utf8_lossy(&tap.tap.so_far()[1]).contains(&other.url()));
}

#[test]
fn a_retry_under_a_new_key_is_linked_and_the_operator_finds_both_tasks() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| match request.nth {
        1 => _ = request.start(),
        _ => request.handle_normally(),
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "");
    tap.headers.borrow_mut().push("authorization: Bearer Hunter2-Hunter2".into());
    let first = tap.a2a("SendMessage", message("m1", "go"));
    eventually("the task", || courier.task("t1"));
    drop(first);
    let id = home.await_call("state:in_doubt");
    tap.a2a("SendMessage", message("m2", "go")).json();
    assert_eq!(home.verdicts("flag:maybe_duplicate"), ["done 1-2"]);
    home.run(&format!("verify {id}")).ends("done 2");
    home.run(&format!("cancel {id} --task t1")).exits(0);
    assert_eq!(courier.states(), ["canceled", "completed"]);
    assert_eq!(courier.awaits("cancel").arrival.headers["authorization"], "Bearer Hunter2-Hunter2");
    assert!(!home.recorded().contains("Hunter2"));
}

#[test]
fn the_same_key_is_a_retry_and_a_new_key_after_an_answer_is_a_new_call() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "");
    for key in ["m1", "m1", "m2"] {
        tap.a2a("SendMessage", message(key, "go")).json();
    }
    assert_eq!([home.verdicts("flag:duplicate"), home.verdicts("flag:repeat")], [["done 2"], ["done 1"]]);
}

#[test]
fn the_operator_cancels_and_replays_through_a_live_tap() {
    for options in BOTH {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let tap = Client::before(&home, &courier, options);
        tap.headers.borrow_mut().push("x-api-key: Hunter2-Hunter2".into());
        let mut stream = tap.a2a("SendStreamingMessage", message("m1", "linger"));
        eventually("the task", || stream.so_far().contains("t1").then_some(()));
        let id = home.await_call("state:running");
        home.run(&format!("cancel {id}")).exits(0).says("confirmed");
        assert!(stream.body().contains("TASK_STATE_CANCELED"), "{options}");
        let replay = home.spawn(&format!("replay {id} --yes"));
        eventually("the second task", || courier.task("t2"));
        courier.finish("t2");
        replay.wait().ends("done 1");
        let sent = &courier.got("send")[1];
        assert!(sent.params["message"]["messageId"] != "m1");
        assert!(sent.arrival.headers.contains_key("x-api-key"));
    }
}

#[test]
fn a_task_that_its_client_dropped_is_an_orphan_also_once_the_tap_is_gone() {
    for options in BOTH {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let tap = Client::before(&home, &courier, options);
        let mut stream = tap.a2a("SendStreamingMessage", message("m1", "linger"));
        eventually("the task", || stream.so_far().contains("t1").then_some(()));
        drop(stream);
        home.await_call("flag:orphan");
        drop(tap);
        home.run("cancel --orphans").exits(0);
        assert_eq!(courier.states(), ["canceled"], "{options}");
    }
}

#[test]
fn the_secrets_of_a_webhook_reach_the_agent_and_no_recording() {
    for options in BOTH {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let tap = Client::before(&home, &courier, options);
        let mut params = message("m1", "go");
        let authentication = json!({"scheme": "Bearer", "credentials": "Hunter2-second"});
        params["configuration"]["taskPushNotificationConfig"] =
            json!({"token": "Hunter2-first", "authentication": authentication});
        tap.a2a("SendMessage", params.clone()).json();
        assert_eq!(courier.awaits("send").params["configuration"], params["configuration"]);
        assert!(!home.recorded().contains("Hunter2"), "{options}");
    }
}

#[test]
fn a_send_and_the_tool_calls_of_its_agent_form_one_tree_that_can_be_cancelled() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let shop = Server::on(Transport::Stdio, "charge", |_| {});
    let home = courier.home("");
    let tools = Client::new(&home, &shop, "");
    let sending = home.spawn("send courier linger");
    let trace = &courier.awaits("send").arrival.headers["traceparent"];
    let trace = format!("{}-00f067aa0ba902b7-01", &trace[..35]);
    let charge = tools.ask("tools/call", json!({"name": "charge", "arguments": {}, "_meta": {"traceparent": trace}}));
    shop.awaits("charge");
    eventually("the task", || home.calls("name:send").pop().filter(|call| call["task"].is_string()));
    let root = home.await_call("name:send");
    assert_eq!(home.calls("name:charge")[0]["parent"], root);
    assert_eq!(home.run(&format!("cancel {root} --tree")).exits(0).rows().len(), 2);
    sending.wait().ends("canceled 1");
    shop.awaits("notifications/cancelled");
    assert!(tools.answer(charge)["error"].is_object());
}

#[test]
fn a_card_that_names_the_address_it_is_bound_to_means_its_own_origin() {
    let courier =
        A2aPeer::on(Dialect::Rpc, "card", |request| request.turn.send(json!({"url": "http://0.0.0.0:80/a2a"})));
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "");
    assert_eq!(tap.http("GET /.well-known/agent-card.json", &[], "").json()["url"], format!("{}/a2a", url(&tap)));
}
