//! Following a task to its end, whatever becomes of its stream.

use serde_json::json;

use crate::support::{A2aPeer, BINARY, Client, Dialect, Home, eventually, output};

#[test]
fn every_dialect_is_streamed_or_polled_to_its_end() {
    let dialects = [("1.0", "JSONRPC"), ("1.0", "HTTP+JSON"), ("0.3", "JSONRPC")];
    for (dialect, (version, binding)) in Dialect::ALL.into_iter().zip(dialects) {
        for (rules, polls) in [("", 0), ("streaming = false", 1)] {
            let courier = A2aPeer::standard(dialect);
            let call = courier.home(rules).run("send courier 'ship A' --key k --budget 1h").ends("done 1").call();
            assert_eq!((output(&call).as_str(), courier.sends(), courier.got("get").len()), ("shipped", (1, 1), polls));
            let facts = ["protocol", "task", "protocol_version", "binding"].map(|name| call[name].clone());
            assert_eq!(facts, ["a2a", "t1", version, binding]);
            let sent = courier.awaits("send");
            assert_eq!(
                (&sent.params["message"]["messageId"], &*sent.arrival.headers["a2a-version"]),
                (&json!("k"), version)
            );
            assert!(sent.params["metadata"]["budgetMs"].as_u64().is_some_and(|left| left <= 3_600_000));
        }
    }
}

#[test]
fn a_bare_message_is_a_success_with_no_task() {
    for dialect in Dialect::ALL {
        let reply = json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Hello there"}]}});
        let courier = A2aPeer::on(dialect, "send", move |request| request.answer(reply.clone()));
        assert!(courier.home("").run("send courier hi").ends("done 1").call()["task"].is_null());
        courier.home("").plain("send courier hi").exits(0).says("Hello there");
    }
}

#[test]
fn a_failed_or_rejected_task_ran_and_is_not_sent_again() {
    for state in ["failed", "rejected"] {
        let courier = A2aPeer::standard(Dialect::Rpc);
        let home = courier.home("settle = '1ms'");
        let id = home.run(&format!("send courier {state}")).ends("failed 1").says("does not mean that nothing").id();
        home.run(&format!("retry {id}")).ends("failed 1");
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn a_stream_that_closes_early_is_taken_up_with_no_chunk_lost_or_doubled() {
    for dialect in Dialect::NEW {
        let courier = A2aPeer::scripted(dialect, |request| match request.op {
            "send" => {
                request.open(&request.start()).emit(request.chunk("t1", "1 ")).chunk("t1", "2 ");
                request.hang_up();
            }
            "subscribe" => {
                request.chunk("t1", "3 ");
                request.open("t1").emit(request.chunk("t1", "4")).emit(request.set("t1", "completed")).hang_up();
            }
            _ => request.handle_normally(),
        });
        let home = courier.home("");
        let run = home.plain("send courier go").exits(0);
        assert_eq!((run.stdout.matches("1 2").count(), run.stdout.matches("1 2 3 4").count()), (1, 1), "{run:?}");
        assert_eq!((output(&home.calls("")[0]).as_str(), courier.sends()), ("1 2 3 4", (1, 1)));
    }
}

#[test]
fn a_subscription_that_opens_with_an_update_leaves_no_gap() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "send" => request.open(&request.start()).emit(request.chunk("t1", "1")).hang_up(),
        "subscribe" => {
            request.turn.stream();
            request.chunk("t1", "2");
            request.emit(request.chunk("t1", "3")).emit(request.set("t1", "completed")).hang_up();
        }
        _ => request.handle_normally(),
    });
    assert_eq!(output(&courier.home("").run("send courier go").ends("done 1").call()), "123");
}

#[test]
fn a_chunk_that_a_subscription_repeats_is_in_the_result_once() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "send" => request.open(&request.start()).emit(request.chunk("t1", "1")).hang_up(),
        "subscribe" => {
            let second = request.chunk("t1", "2");
            request.open("t1").emit(second).emit(request.set("t1", "completed")).hang_up();
        }
        _ => request.handle_normally(),
    });
    assert_eq!(output(&courier.home("").run("send courier go").ends("done 1").call()), "12");
}

#[test]
fn the_end_of_a_subscription_stands_if_its_task_is_gone_at_once() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "send" => request.open(&request.start()).emit(request.chunk("t1", "1")).hang_up(),
        "subscribe" => request.open("t1").emit(request.chunk("t1", "2")).emit(request.set("t1", "completed")).hang_up(),
        "get" if request.nth > 1 => request.refuse(-32001, "Task not found"),
        _ => request.handle_normally(),
    });
    assert_eq!(output(&courier.home("").run("send courier go").ends("done 1").call()), "12");
}

#[test]
fn a_stream_that_ends_with_a_message_is_not_waited_for_without_end() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        let message = json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "All done"}]}});
        request.open(&request.start()).emit(message).hang_up();
    });
    courier.home("").run("send courier go").ends("in_doubt 1").says("All done");
}

#[test]
fn a_subscription_that_is_refused_or_silent_falls_back_to_asking() {
    for is_silent in [false, true] {
        let courier = A2aPeer::scripted(Dialect::Rest, move |request| match request.op {
            "send" => request.open(&request.start()).emit(request.chunk("t1", "all ")).hang_up(),
            "subscribe" => {
                request.finish("t1");
                if is_silent { _ = request.turn.stream() } else { request.handle_normally() }
            }
            _ => request.handle_normally(),
        });
        assert_eq!(output(&courier.home("").run("send courier go").ends("done 1").call()), "all shipped");
    }
}

#[test]
fn a_stream_that_lags_behind_a_poll_doubles_nothing() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.open(&request.start()).emit(request.chunk("t1", "1"));
        let held = request.chunk("t1", "2");
        eventually("two polls", || request.got("get").get(1).cloned());
        request.emit(held).emit(request.chunk("t1", "3")).emit(request.set("t1", "completed"));
    });
    assert_eq!(output(&courier.home("").run("send courier go").ends("done 1").call()), "123");
}

#[test]
fn a_response_that_a_proxy_holds_back_whole_is_overtaken() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| _ = request.finish(&request.start()));
    let call = courier.home("").run("send courier go").ends("done 1").call();
    assert_eq!((output(&call).as_str(), courier.sends()), ("shipped", (1, 1)));
}

#[test]
fn output_is_printed_as_it_arrives() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.open(&request.start()).emit(request.chunk("t1", "first \u{1b}[2J")).turn.pause();
        request.emit(request.chunk("t1", "second")).emit(request.set("t1", "completed"));
    });
    let home = courier.home("");
    let sending = home.spawn_program(BINARY, "send courier go");
    eventually("the first chunk", || sending.so_far()[0].starts_with(b"first").then_some(()));
    courier.release();
    let printed = sending.wait().exits(0).stdout;
    assert_eq!(["first", "second", "\u{1b}"].map(|text| printed.matches(text).count()), [1, 1, 0], "{printed}");
}

#[test]
fn a_chunk_out_of_order_is_kept_and_noted() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.open(&request.start());
        for (id, text, append, last) in [("a", "1", true, true), ("a", "2", true, false), ("b", "x", false, false)] {
            let artifact = json!({"artifactId": id, "parts": [{"text": text}]});
            request.emit(
                json!({"artifactUpdate": {"taskId": "t1", "artifact": artifact, "append": append, "lastChunk": last}}),
            );
        }
        request.emit(request.set("t1", "completed"));
    });
    let call = courier.home("").run("send courier go").ends("done 1").call();
    assert_eq!((output(&call).as_str(), call["notes"].as_array().unwrap().len()), ("12x", 2), "{call}");
}

#[test]
fn a_malformed_event_is_recorded_and_leaves_no_gap() {
    for event in ["{\"result\": {\"artifactUpd", "[1]", r#"{"result": {"artifactUpdate": {"taskId": "t1"}}}"#] {
        let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| {
            request.open(&request.start()).chunk("t1", "all ");
            let rest = request.finish("t1");
            request.turn.write(format!("data: {event}\n\n"));
            for event in rest {
                request.emit(event);
            }
        });
        let home = courier.home("");
        let call = home.run("send courier go").ends("done 1").says("is malformed").call();
        assert_eq!(output(&call), "all shipped");
        assert!(home.recorded().contains(&format!("data: {}", event.replace('"', "\\\""))));
    }
}

#[test]
fn an_error_in_the_middle_of_a_stream_does_not_end_the_task() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.open(&request.start()).finish("t1");
        request.turn.write(format!("event: error\ndata: {}\n\n", request.turn.error(-32603, "queue broke"))).hang_up();
    });
    courier.home("").run("send courier go").ends("done 1").says("queue broke");
}

#[test]
fn the_events_of_another_task_are_no_second_run() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        let other = json!({"statusUpdate": {"taskId": "sub", "status": {"state": "TASK_STATE_FAILED"}}});
        request.open(&request.start()).emit(other).emit(request.set("t1", "completed"));
    });
    courier.home("").run("send courier go").ends("done 1");
}

#[test]
fn a_task_that_cannot_be_followed_ends_in_doubt_and_is_not_sent_again() {
    for (trouble, said) in
        [("down", "503"), ("strange", "PONDERING"), ("junk", "not a JSON"), ("gone", "no longer known")]
    {
        let courier = A2aPeer::on(Dialect::Rpc, "get", move |request| match trouble {
            "down" => request.turn.respond(503, "text/plain", "later"),
            "strange" => request.answer(json!({"id": "t1", "status": {"state": "PONDERING"}})),
            "junk" => request.turn.send("<html>"),
            _ => request.refuse(-32001, "Task not found"),
        });
        let timeout = if trouble == "gone" { "1m" } else { "1s" };
        let home = courier.home(&format!("streaming = false\nsettle = '1ms'\ntimeout = '{timeout}'"));
        home.run("send courier linger").ends("in_doubt 1").says(said);
        assert!(courier.sends() == (1, 1));
        assert!(courier.got("get").len() < 40);
    }
}

#[test]
fn thousands_of_chunks_come_out_in_order_through_a_guard_too() {
    let words = || (0..3_000).map(|number| format!("{number} "));
    let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| {
        let id = request.start();
        request.open(&id);
        for (number, word) in words().enumerate() {
            let artifact = json!({"artifactId": "a", "parts": [{"text": word}]});
            request.emit(json!({"artifactUpdate": {"taskId": id, "artifact": artifact, "append": number > 0}}));
        }
        request.emit(request.set(&id, "completed")).hang_up();
    });
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--guard");
    for url in [courier.url(), format!("http://{}", tap.proxy.as_ref().unwrap())] {
        assert!(output(&home.run(&format!("send {url} go")).ends("done 1").call()) == words().collect::<String>());
    }
}

#[test]
fn artifacts_that_were_stored_and_never_streamed_are_fetched() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        let id = request.start();
        request.open(&id);
        let [_chunk, end] = request.finish(&id);
        request.emit(end);
    });
    let call = courier.home("").run("send courier go").ends("done 1").call();
    assert_eq!((output(&call).as_str(), courier.sends()), ("shipped", (1, 1)));
}
