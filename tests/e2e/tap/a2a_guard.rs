//! What a guard gives a client that sends a message to an A2A agent again.

use serde_json::{Value, json};

use crate::support::{A2aPeer, Client, Dialect, Home, PeerRequest, eventually, message};

/// The task in an answer, if there is one, and what the guard says that it did.
fn said(answer: &Value) -> String {
    let task = &answer["result"]["task"];
    let notes = [&task["metadata"], &answer["error"]["data"][0], &answer["error"]["details"][0]];
    let action = notes.into_iter().find_map(|note| note["dev.indoubt/guard"]["action"].as_str()).unwrap_or("passed");
    format!("{action} {}", task["id"].as_str().unwrap_or("error"))
}

fn send(tap: &Client, key: &str, text: &str) -> String {
    said(&tap.a2a("SendMessage", message(key, text)).json())
}

fn at_once(key: &str, text: &str) -> Value {
    let mut params = message(key, text);
    params["configuration"] = json!({"returnImmediately": true});
    params
}

/// An agent that gives its first send to `script`.
fn first(dialect: Dialect, script: fn(&PeerRequest<'_>)) -> A2aPeer {
    A2aPeer::on(
        dialect,
        "send",
        move |request| if request.nth == 1 { script(request) } else { request.handle_normally() },
    )
}

/// Sends `linger`, and hangs up once its task has started.
fn give_up(home: &Home, tap: &Client, courier: &A2aPeer) {
    let waiting = tap.a2a("SendMessage", message("m1", "linger"));
    eventually("the task", || courier.task("t1"));
    drop(waiting);
    home.await_call("flag:orphan");
}

/// A guard whose client gave up on `linger`, and whose task has ended since.
fn ended_unseen(home: &Home, courier: &A2aPeer) -> Client {
    let tap = Client::before(home, courier, "--guard");
    give_up(home, &tap, courier);
    courier.finish("t1");
    home.await_call("state:done");
    tap
}

#[test]
fn after_a_missed_send_another_message_is_challenged_unless_it_goes_on_with_another_conversation() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let send_in = |context: &str, key: &str, text: &str| {
        let mut params = message(key, text);
        params["message"]["contextId"] = context.into();
        tap.a2a("SendMessage", params)
    };
    assert_eq!(said(&send_in("known", "m1", "say hello").json()), "passed t1");
    let waiting = send_in("first", "m2", "linger");
    eventually("the task", || courier.task("t2"));
    drop(waiting);
    home.await_call("flag:orphan");
    assert_eq!(said(&send_in("known", "m3", "say goodbye").json()), "passed t3");
    courier.finish("t2");
    for (context, key) in [("made-up", "m4"), ("first", "m5")] {
        assert_eq!(said(&send_in(context, key, "linger a while").json()), "already_ran error");
    }
}

#[test]
fn a_lost_reply_is_found_again_and_the_client_never_notices() {
    let courier = first(Dialect::Rpc, |request| {
        request.finish(&request.start());
        request.hang_up();
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    assert_eq!((send(&tap, "m1", "go").as_str(), courier.sends()), ("verified t1", (1, 1)));
    assert_eq!(send(&tap, "m2", "go"), "passed t2");
}

#[test]
fn a_retry_gets_the_task_that_is_running_or_has_ended_meanwhile() {
    for has_ended in [true, false] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let tap = Client::before(&home, &courier, "--guard");
        give_up(&home, &tap, &courier);
        if has_ended {
            courier.finish("t1");
            home.await_call("state:done");
        }
        let mut retry = tap.a2a("SendMessage", message("m2", "linger"));
        if !has_ended {
            home.await_call("state:running");
            courier.finish("t1");
        }
        let answer = retry.json();
        assert_eq!((said(&answer).as_str(), courier.sends()), ("handed_over t1", (1, 1)));
        assert_eq!(answer["result"]["task"]["status"]["state"], "TASK_STATE_COMPLETED");
    }
}

#[test]
fn a_retry_that_wants_only_the_id_gets_it_while_the_first_attempt_is_still_silent() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    give_up(&home, &tap, &courier);
    assert_eq!(said(&tap.a2a("SendMessage", at_once("m2", "linger")).json()), "handed_over t1");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn the_same_key_never_starts_a_second_task() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let answers = ["m1", "m1", "m2"].map(|key| said(&tap.a2a("SendMessage", at_once(key, "linger")).json()));
    assert_eq!((answers.join(", ").as_str(), courier.sends()), ("passed t1, handed_over t1, passed t2", (2, 2)));
    assert!(home.calls("flag:orphan").is_empty());
}

#[test]
fn the_key_of_a_retry_that_was_absorbed_is_remembered_too() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    give_up(&home, &tap, &courier);
    courier.finish("t1");
    assert_eq!(
        [send(&tap, "m2", "linger"), said(&tap.a2a("SendMessage", at_once("m2", "linger")).json())],
        ["handed_over t1"; 2]
    );
}

#[test]
fn after_another_message_a_retry_may_be_meant_and_is_told_what_happened() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = ended_unseen(&home, &courier);
    assert_eq!([send(&tap, "m2", "other"), send(&tap, "m3", "linger")], ["passed t2", "already_ran error"]);
    assert_eq!(said(&tap.a2a("SendMessage", at_once("m4", "linger")).json()), "passed t3");
}

#[test]
fn a_doubt_blocks_the_retry_until_the_operator_settles_it() {
    let courier = first(Dialect::Old, |request| request.hang_up());
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let old = |key: &str| json!({"message": {"kind": "message", "messageId": key, "role": "user", "parts": []}});
    for key in ["m1", "m2"] {
        assert_eq!(said(&tap.a2a("message/send", old(key)).json()), "unknown error");
    }
    assert_eq!(courier.sends(), (1, 0));
    home.run(&format!("resolve {} --not-run", home.await_call("state:in_doubt"))).exits(0);
    assert_eq!(tap.a2a("message/send", old("m3")).json()["result"]["status"]["state"], "completed");
    assert_eq!((home.verdicts(""), courier.sends()), (vec!["done 1".into()], (2, 1)));
}

#[test]
fn a_send_that_is_known_absent_goes_again_with_its_first_key() {
    let courier = first(Dialect::Rpc, |request| request.hang_up());
    let home = courier.home("settle = '1ms'");
    let tap = Client::before(&home, &courier, "--guard");
    assert_eq!(send(&tap, "m1", "go"), "passed t1");
    assert_eq!(courier.got("send")[1].params["message"]["messageId"], "m1");
}

#[test]
fn a_stream_that_breaks_behind_the_guard_reaches_the_client_whole() {
    let courier = A2aPeer::scripted(Dialect::Rest, |request| match request.op {
        "send" => {
            request.open(&request.start()).emit(request.chunk("t1", "<1>")).chunk("t1", "<2>");
            request.hang_up();
        }
        "get" if request.nth == 2 => {
            _ = [request.chunk("t1", "<3>"), request.set("t1", "completed")];
            request.handle_normally();
        }
        _ => request.handle_normally(),
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let events = tap.http("POST /a2a/message:stream", &["a2a-version: 1.0"], &message("m1", "go").to_string()).body();
    assert_eq!(["<1>", "<2>", "<3>", "COMPLETED"].map(|text| events.matches(text).count()), [1; 4], "{events}");
}

#[test]
fn the_refusals_and_errors_of_the_agent_pass_as_they_came() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| match request.nth {
        1 => request.turn.head(401, &["www-authenticate: Bearer"]).write("log in").hang_up(),
        _ => request.refuse(-32005, "text only"),
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let mut refusal = tap.a2a("SendMessage", message("m1", "go"));
    let header = refusal.header("www-authenticate");
    assert_eq!((refusal.status(), header, refusal.body()), (401, Some("Bearer".into()), "log in".into()));
    let error = json!({"jsonrpc": "2.0", "id": 7, "error": {"code": -32005, "message": "text only"}});
    assert_eq!(tap.a2a("SendMessage", message("m1", "go")).json(), error);
}

#[test]
fn a_held_send_goes_only_when_approved_and_while_its_client_waits() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard --approve writes");
    let mut denied = tap.a2a("SendStreamingMessage", message("m1", "one"));
    home.run(&format!("deny {} --reason 'wrong van'", home.await_call("state:held"))).exits(0);
    assert!(denied.body().contains("wrong van"));
    let left = tap.a2a("SendMessage", message("m2", "two"));
    let id = home.await_call("state:held");
    drop(left);
    home.await_call("state:not_run two");
    home.run(&format!("approve {id}")).exits(2);
    assert_eq!(courier.sends(), (0, 0));
    let mut approved = tap.a2a("SendMessage", message("m3", "three"));
    home.run(&format!("approve {}", home.await_call("state:held"))).exits(0);
    assert_eq!((said(&approved.json()).as_str(), courier.sends()), ("passed t1", (1, 1)));
}

#[test]
fn a_send_that_the_guard_cannot_parse_does_not_slip_past_it() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard --approve writes");
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": message("m1", "go")}).to_string();
    for body in [format!("[{request}]"), request.replace("\"go\"", "NaN"), request.replace("\"role\"", "\"roll\"")] {
        assert!(tap.http("POST /a2a", &[], &body).body().contains("error"), "{body}");
    }
    assert!(courier.got("other").is_empty());
    assert!(courier.sends() == (0, 0));
}

#[test]
fn the_budget_of_the_client_is_passed_on_and_cancels_the_task() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let mut params = message("m1", "linger");
    params["metadata"] = json!({"budgetMs": 1_000, "mine": true});
    let answer = tap.a2a("SendMessage", params).json();
    assert_eq!(answer["result"]["task"]["status"]["state"], "TASK_STATE_CANCELED", "{answer}");
    let metadata = &courier.awaits("send").params["metadata"];
    assert!(metadata["mine"] == true);
    assert!(metadata["budgetMs"].as_u64().is_some_and(|left| left <= 1_000));
}

#[test]
fn a_guard_that_was_killed_leaves_its_memory_to_the_next() {
    for (method, key) in [("SendMessage", "m1"), ("SendMessage", "m2"), ("SendStreamingMessage", "m2")] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let tap = Client::before(&home, &courier, "--guard");
        let mut waiting = tap.a2a(method, message("m1", "linger"));
        eventually("the task", || {
            let task = courier.task("t1")?;
            (method == "SendMessage" || waiting.so_far().contains("t1")).then_some(task)
        });
        drop(tap);
        courier.finish("t1");
        let tap = Client::before(&home, &courier, "--guard");
        let answer = tap.a2a(method, message(key, "linger")).body();
        assert!(answer.contains("shipped"), "{method} {key}: {answer}");
        assert!(courier.sends() == (1, 1), "{method} {key}: {answer}");
        assert_eq!(home.verdicts(""), ["done 1"]);
    }
}

#[test]
fn a_sender_that_has_followed_its_task_to_the_end_may_send_the_same_again() {
    for has_ended in [true, false] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let tap = Client::before(&home, &courier, "--guard");
        let stream = tap.a2a("SendStreamingMessage", message("m1", "linger"));
        eventually("the task", || home.recorded().contains("TASK_STATE_").then_some(()));
        drop(stream);
        home.await_call("flag:orphan");
        if has_ended {
            courier.finish("t1");
        }
        tap.a2a("GetTask", json!({"id": "t1"})).json();
        let again = said(&tap.a2a("SendMessage", at_once("m2", "linger")).json());
        assert_eq!(again, if has_ended { "passed t2" } else { "already_ran error" });
    }
}

#[test]
fn a_poll_is_not_by_a_sender_that_never_had_its_tasks_id() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = ended_unseen(&home, &courier);
    tap.a2a("GetTask", json!({"id": "t1"})).json();
    assert_eq!((send(&tap, "m2", "linger").as_str(), courier.sends()), ("already_ran error", (1, 1)));
}

#[test]
fn a_sender_is_told_of_the_operators_edit() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard --approve writes");
    let mut waiting = tap.a2a("SendMessage", message("m1", "go"));
    let edit = json!({"role": "ROLE_USER", "parts": [{"text": "stay"}]});
    home.run(&format!("approve {} --args '{edit}'", home.await_call("state:held"))).exits(0);
    assert_eq!(said(&waiting.json()), "edited t1");
}

#[test]
fn a_401_without_a_challenge_reaches_the_client_once_a_read_has_got_it_too() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| request.turn.respond(401, "text/plain", "log in"));
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    let mut refusal = tap.a2a("SendMessage", message("m1", "go"));
    assert_eq!((refusal.status(), refusal.body(), home.verdicts("")), (401, "log in".into(), vec!["not_run 0".into()]));
}

#[test]
fn a_task_that_its_client_follows_through_a_later_tap_is_no_orphan() {
    for (options, method) in [("--guard", "GetTask"), ("--guard", "SubscribeToTask"), ("", "GetTask")] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = Home::empty();
        let first = Client::before(&home, &courier, options);
        first.a2a("SendMessage", at_once("m1", "linger")).json();
        first.kill();

        let second = Client::before(&home, &courier, options);
        let id = home.await_call("flag:orphan");
        let mut following = second.a2a(method, json!({"id": "t1"}));
        eventually("the task", || following.so_far().contains("WORKING").then_some(()));
        home.run("cancel --orphans").exits(0).says("no orphans");
        assert_eq!((home.verdicts(""), courier.got("cancel").len()), (vec!["running 1".into()], 0));

        courier.finish("t1");
        second.a2a("GetTask", json!({"id": "t1"})).json();
        eventually("the call to move", || (home.show(&id)["state"] == "done").then_some(()));
        if !options.is_empty() {
            assert_eq!(said(&second.a2a("SendMessage", at_once("m1", "linger")).json()), "handed_over t1");
        }
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn a_message_whose_task_was_followed_is_still_known_after_another_restart() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let first = Client::before(&home, &courier, "--guard");
    first.a2a("SendMessage", at_once("m1", "linger")).json();
    first.kill();
    let second = Client::before(&home, &courier, "--guard");
    second.a2a("GetTask", json!({"id": "t1"})).json();
    eventually("the call to move", || home.recorded().contains(r#""move":"#).then_some(()));
    second.kill();
    for file in home.files().iter().filter(|file| file.to_string_lossy().contains("index.")) {
        std::fs::remove_file(file).unwrap();
    }
    let third = Client::before(&home, &courier, "--guard");
    assert_eq!(said(&third.a2a("SendMessage", at_once("m1", "linger")).json()), "handed_over t1");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_task_that_is_too_old_to_take_over_is_not_cancelled_while_it_is_followed() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let first = Client::before(&home, &courier, "--guard");
    first.a2a("SendMessage", at_once("m1", "linger")).json();
    first.kill();
    let recording = std::fs::File::options().append(true).open(&home.recordings()[0]).unwrap();
    recording.set_modified(std::time::UNIX_EPOCH).unwrap();
    let second = Client::before(&home, &courier, "--guard");
    second.a2a("GetTask", json!({"id": "t1"})).json();
    home.run("cancel --orphans").exits(0).says("no orphans");
    second.kill();
    home.run("cancel --orphans").exits(0);
    assert_eq!(courier.states(), ["canceled"]);
}
