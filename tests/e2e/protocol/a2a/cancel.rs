//! Budgets, orphans and duplicates, and what becomes of a request to cancel.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{A2aPeer, Dialect, Home, eventually, output, verdict};

/// Sends `linger`, and kills the process once it knows of its task. Returns the call's id.
fn orphan(home: &Home, peer: &str, key: &str) -> String {
    let sending = home.spawn(&format!("send {peer} linger --key {key}"));
    let id = await_task(home, key);
    sending.signal(Signal::SIGKILL);
    sending.wait();
    id
}

fn await_task(home: &Home, key: &str) -> String {
    let call = eventually("a task", || home.calls(&format!("key:{key}")).pop().filter(|call| call["task"].is_string()));
    call["id"].as_str().unwrap().to_owned()
}

fn cancels(call: &Value) -> Vec<&str> {
    call["tasks"].as_array().unwrap().iter().map(|task| task["cancel"].as_str().unwrap_or("none")).collect()
}

#[test]
fn a_spent_budget_cancels_the_task_and_that_undoes_nothing() {
    for dialect in Dialect::ALL {
        let courier = A2aPeer::standard(dialect);
        let call =
            courier.home("").run("send courier linger --budget 1s").ends("canceled 1").says("undoes nothing").call();
        assert_eq!((cancels(&call), &call["flags"]), (vec!["confirmed"], &json!(["over_budget"])));
        assert_eq!((courier.states(), courier.got("cancel").len()), (vec!["canceled".into()], 1));
    }
}

#[test]
fn a_task_that_was_never_named_is_found_in_order_to_cancel_it() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| _ = request.start());
    courier.home("").run("send courier go --budget 1s").ends("canceled 1");
    assert_eq!(courier.states(), ["canceled"]);
}

#[test]
fn an_interruption_cancels_the_task() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let courier = A2aPeer::standard(Dialect::Rest);
        let home = courier.home("");
        let sending = home.spawn("send courier linger --key k");
        await_task(&home, "k");
        sending.signal(signal);
        sending.wait().ends("canceled 1");
        assert_eq!(courier.states(), ["canceled"]);
    }
}

#[test]
fn another_process_can_cancel_a_live_send() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("");
    let sending = home.spawn("send courier linger --key k");
    let id = await_task(&home, "k");
    assert_eq!(cancels(&home.run(&format!("cancel {id}")).exits(0).call()), ["confirmed"]);
    sending.wait().ends("canceled 1");
    home.run(&format!("cancel {id}")).exits(2);
}

#[test]
fn orphans_are_listed_at_the_next_start_and_the_same_id_on_two_peers_is_two_tasks() {
    let east = A2aPeer::standard(Dialect::Rpc);
    let west = A2aPeer::standard(Dialect::Old);
    let home = Home::empty();
    home.configure(&(east.peer("east", "") + &west.peer("west", "")));
    let ids = [orphan(&home, "east", "e"), orphan(&home, "west", "w")];
    assert_eq!(home.verdicts("flag:orphan"), ["in_doubt 1"; 2]);
    home.run("send east go").ends("done 1").says("2 orphans").says(&ids[0]).says(&ids[1]);
    home.run(&format!("cancel {}", ids[1])).exits(0);
    assert_eq!((&east.states()[0][..], &west.states()[0][..]), ("working", "canceled"));
    assert_eq!(home.run("cancel --orphans").exits(0).id(), ids[0]);
    assert_eq!(east.states(), ["canceled", "completed"]);
    home.run("cancel --orphans").exits(0).says("no orphans");
}

#[test]
fn an_orphan_is_rejoined_by_attach_or_by_its_key() {
    for line in ["attach nightly", "retry nightly", "send courier linger --key nightly"] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = courier.home("settle = '1ms'");
        orphan(&home, "courier", "nightly");
        let rejoined = home.spawn(line);
        courier.awaits("subscribe");
        courier.finish("t1");
        assert_eq!((output(&rejoined.wait().ends("done 1").call()).as_str(), courier.sends()), ("shipped", (1, 1)));
        assert!(home.calls("flag:orphan").is_empty());
    }
}

#[test]
fn leaving_an_attached_task_does_not_cancel_it() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("");
    let attached = home.spawn(&format!("attach {}", orphan(&home, "courier", "k")));
    courier.awaits("subscribe");
    attached.signal(Signal::SIGINT);
    attached.wait().ends("in_doubt 1");
    assert_eq!((courier.states(), home.calls("flag:orphan").len()), (vec!["working".into()], 1));
}

#[test]
fn a_crash_before_the_first_reply_leaves_an_orphan_that_can_be_cancelled() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| _ = request.start());
    let home = courier.home("");
    let sending = home.spawn("send courier go");
    eventually("the task", || courier.task("t1"));
    sending.signal(Signal::SIGKILL);
    sending.wait();
    assert_eq!(verdict(&home.run("cancel --orphans").exits(0).call()), "canceled 1");
    assert_eq!(courier.states(), ["canceled"]);
}

#[test]
fn requested_confirmed_and_too_late_are_kept_apart() {
    for (scenario, code, expected, cancel) in [
        ("late", 0, "done 1", "too_late"),
        ("slow", 0, "canceled 1", "confirmed"),
        ("lost", 0, "canceled 1", "confirmed"),
        ("deaf", 3, "in_doubt 1", "requested"),
        ("refused", 3, "in_doubt 1", "requested"),
    ] {
        let courier = A2aPeer::on(Dialect::Rpc, "cancel", move |request| {
            let working = request.task("t1").unwrap();
            match scenario {
                "late" => _ = request.finish("t1"),
                "slow" | "lost" => _ = request.set("t1", "canceled"),
                _ => {}
            }
            match scenario {
                "slow" | "deaf" => request.answer(working),
                "lost" => request.hang_up(),
                _ => request.refuse(-32002, "Task cannot be canceled"),
            }
        });
        let home = courier.home("");
        let call = home.run(&format!("cancel {}", orphan(&home, "courier", "k"))).exits(code).call();
        assert_eq!((verdict(&call).as_str(), cancels(&call)), (expected, vec![cancel]), "{scenario}");
        assert_eq!(home.calls("flag:orphan").len(), usize::from(code == 3), "{scenario}");
    }
}

#[test]
fn a_task_that_its_agent_has_forgotten_is_no_orphan_and_is_not_sent_again() {
    let courier = A2aPeer::standard(Dialect::Rest);
    let home = courier.home("settle = '1ms'");
    let id = orphan(&home, "courier", "k");
    courier.forget();
    home.run(&format!("retry {id}")).ends("in_doubt 1").says("no longer known");
    assert_eq!((courier.got("send").len(), home.calls("flag:orphan").len()), (1, 0));
}

#[test]
fn two_tasks_for_one_key_are_a_duplicate_and_one_can_be_cancelled() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.open(&request.start());
        request.edit(&request.start(), |task| task["id"] = "t12".into());
    });
    let home = courier.home("");
    let id = orphan(&home, "courier", "k");
    eventually("the second task", || courier.task("t12"));
    home.plain(&format!("verify {id}")).exits(3).says("duplicate").says(&format!("cancel {id} --task t12"));
    home.run(&format!("cancel {id} --task t")).exits(2).says("not exactly one");
    assert_eq!(cancels(&home.run(&format!("cancel {id} --task t1")).exits(0).call()), ["confirmed", "none"]);
    assert_eq!(courier.states(), ["canceled", "working"]);
    courier.finish("t12");
    assert_eq!(home.run(&format!("attach {id}")).ends("done 2").call()["flags"], json!(["duplicate"]));
}

#[test]
fn an_orphan_can_be_reached_by_its_bare_url_or_under_another_name() {
    for against in ["", "--against courier"] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = courier.home("");
        let id = orphan(&home, &courier.url(), "k");
        assert_eq!(cancels(&home.run(&format!("cancel {id} {against}")).exits(0).call()), ["confirmed"]);
    }
}

#[test]
fn a_stream_that_never_pauses_does_not_outlast_the_budget() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        let chunk = request.open(&request.start()).chunk("t1", "more");
        while request.states() == ["working"] {
            request.emit(chunk.clone());
        }
    });
    courier.home("").run("send courier go --budget 1s").ends("canceled 1");
}

#[test]
fn a_cancellation_is_confirmed_by_asking_when_it_is_never_answered() {
    let courier = A2aPeer::on(Dialect::Rest, "cancel", |request| _ = request.set("t1", "canceled"));
    let home = courier.home("");
    assert_eq!(cancels(&home.run(&format!("cancel {}", orphan(&home, "courier", "k"))).exits(0).call()), ["confirmed"]);
}

#[test]
fn an_agent_that_is_down_keeps_its_orphan_and_spares_no_other() {
    let down =
        A2aPeer::on(
            Dialect::Rpc,
            "card",
            |request| if request.nth == 1 { request.handle_normally() } else { request.hang_up() },
        );
    let up = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    home.configure(&(down.peer("down", "") + &up.peer("up", "")));
    let ids = [orphan(&home, "down", "d"), orphan(&home, "up", "u")];
    home.run("cancel --orphans").exits(3).says("cancelling it failed");
    assert_eq!((up.states(), home.await_call("flag:orphan")), (vec!["canceled".into()], ids[0].clone()));
}
