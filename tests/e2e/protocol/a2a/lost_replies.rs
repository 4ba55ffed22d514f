//! A send whose answer is lost or is an error: what that proves, and when it may be sent again.

use serde_json::{Value, json};

use crate::support::{A2aPeer, Dialect, Home, PeerRequest, eventually, output};

/// An agent that does the work of a send, hangs up, and gives its lists to `list`.
fn losing_reply(dialect: Dialect, list: impl Fn(&PeerRequest<'_>) + Send + Sync + 'static) -> A2aPeer {
    A2aPeer::scripted(dialect, move |request| match request.op {
        "send" => {
            request.finish(&request.start());
            request.hang_up();
        }
        "list" => list(request),
        _ => request.handle_normally(),
    })
}

fn page(tasks: Vec<Value>, next: &str) -> Value {
    json!({"tasks": tasks, "nextPageToken": next})
}

#[test]
fn a_lost_first_reply_is_found_by_its_context_and_key() {
    for dialect in Dialect::NEW {
        let courier = losing_reply(dialect, |request| match request.nth {
            1 => request.answer(json!({})),
            _ => request.handle_normally(),
        });
        let call = courier.home("settle = '1m'").run("send courier go").ends("done 1").call();
        assert_eq!((output(&call).as_str(), courier.sends()), ("shipped", (1, 1)));
        assert_eq!(courier.awaits("list").params["contextId"], courier.awaits("send").params["message"]["contextId"]);
    }
}

#[test]
fn only_a_refusal_before_dispatch_proves_that_no_task_started() {
    let doubts = [307, 400, 401, 403, 404, 405, 408, 415, 500, 502, 503, 504];
    let statuses =
        [(413, "not_run 0"), (429, "failed 0-1")].into_iter().chain(doubts.map(|status| (status, "in_doubt 0-1")));
    let codes = [-32001, -32003, -32004, -32005, -32009, -32600, -32601, -32602].map(|code| (code, "failed 0-1"));
    let others = [(-32603, "in_doubt 0-1"), (-32006, "in_doubt 0-1"), (-32700, "in_doubt 0-1")];
    for (code, verdict) in statuses.chain(codes).chain(others) {
        let courier = A2aPeer::on(Dialect::Rpc, "send", move |request| match code {
            -32700 => {
                request.turn.send(json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": "no"}}));
            }
            ..0 => request.refuse(code, "no"),
            _ => request.turn.head(code as u16, &["location: /a2a"]).hang_up(),
        });
        let home = courier.home("settle = '1h'");
        // The budget leaves no room to wait for `settle`.
        let budget = if verdict.starts_with("in_doubt") || code == 429 { "--budget 1s" } else { "" };
        home.run(&format!("send courier go {budget}")).ends(verdict).says(&code.to_string());
        assert_eq!(courier.got("send").len(), 1, "{code}");
    }
}

#[test]
fn an_error_that_a_read_gets_as_well_came_before_dispatch() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "card" => request.handle_normally(),
        _ => request.refuse(-32009, "Version not supported"),
    });
    courier.home("").run("send courier go").ends("not_run 0").says("`version`");
}

#[test]
fn a_send_whose_card_is_refused_for_lack_of_credentials_names_their_settings() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| request.turn.respond(401, "text/plain", "no"));
    courier.home("").run("send courier go").ends("not_run 0").says("The agent wants credentials");
}

/// Fails as the Python SDK does when an agent raises an `HTTPException` or a `JSONDecodeError`.
fn raise(request: &PeerRequest<'_>, error: i64) {
    match u16::try_from(error) {
        Ok(status) => request.turn.respond(status, "text/plain", if status == 403 { "" } else { "no" }),
        Err(_) => request.turn.send(json!({"jsonrpc": "2.0", "id": null, "error": {"code": error, "message": "no"}})),
    }
}

#[test]
fn what_an_agent_can_raise_is_a_refusal_only_if_a_read_fails_alike() {
    for error in [401, 403, 404, 405, 415, -32700] {
        let closed = A2aPeer::scripted(Dialect::Rpc, move |request| match request.op {
            "card" => request.handle_normally(),
            _ => raise(request, error),
        });
        closed.home("").run("send courier go").ends("not_run 0").says("to a read as well");

        let raising = A2aPeer::on(Dialect::Rpc, "send", move |request| {
            request.set(&request.start(), "failed");
            raise(request, error);
        });
        let home = raising.home("");
        for _ in 0..2 {
            home.run("send courier go --key k").ends("failed 1");
        }
        assert_eq!(raising.sends(), (1, 1), "{error}");
    }
}

#[test]
fn a_challenge_is_a_refusal_by_itself() {
    let courier =
        A2aPeer::on(Dialect::Rest, "send", |request| request.turn.head(403, &["www-authenticate: Bearer"]).hang_up());
    courier.home("").run("send courier go").ends("not_run 0");
}

#[test]
fn an_agent_that_has_answered_with_a_bare_message_proves_nothing_by_an_empty_list() {
    for is_pruned in [false, true] {
        let courier = A2aPeer::on(Dialect::Rpc, "send", |request| match request.nth {
            1 => {
                request.answer(json!({"message": {"messageId": "a", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]}}));
            }
            _ => request.hang_up(),
        });
        let home = courier.home("settle = '1ms'");
        home.run("send courier first").ends("done 1");
        if is_pruned {
            assert_eq!(home.run("prune --older-than 0s").call()["removed"], true);
        }
        home.run("send courier second").ends("in_doubt 0-1").says("bare message");
        assert_eq!(courier.sends(), (2, 0));
    }
}

#[test]
fn a_bare_message_is_remembered_under_any_name_of_the_agent() {
    for is_by_url in [false, true] {
        let courier = A2aPeer::on(Dialect::Rpc, "send", |request| match request.nth {
            1 => {
                request.answer(json!({"message": {"messageId": "a", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]}}));
            }
            _ => request.hang_up(),
        });
        let home = courier.home(&format!("settle = '1ms'\n{}", courier.peer("alias", "")));
        let first = if is_by_url { courier.url() } else { "alias".to_owned() };
        home.run(&format!("send {first} first")).ends("done 1");
        home.run("send courier second").ends("in_doubt 0-1").says("bare message");
        assert_eq!(courier.sends(), (2, 0));
    }
}

#[test]
fn a_task_in_a_swapped_context_is_found_beyond_the_first_page() {
    let courier = losing_reply(Dialect::Rpc, |request| {
        request.edit("t1", |task| task["contextId"] = "mine".into());
        request.answer(match (request.params["contextId"].is_null(), request.params["pageToken"].is_null()) {
            (false, _) => page(Vec::new(), ""),
            (true, true) => page(Vec::new(), "next"),
            (true, false) => page(request.tasks(), ""),
        });
    });
    courier.home("settle = '1ms'").run("send courier go").ends("done 1");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_task_that_works_on_after_its_stream_raised_is_waited_for_only_so_long() {
    let courier = A2aPeer::on(Dialect::Old, "send", |request| {
        request.open(&request.start()).turn.emit(request.turn.error(-32603, "boom")).hang_up();
    });
    let home = courier.home("timeout = '1s'");
    let id = home.run("send courier go").ends("in_doubt 1").says("has not ended since").id();
    courier.finish("t1");
    home.run(&format!("attach {id}")).ends("done 1");
}

#[test]
fn an_error_after_the_work_shows_the_task_that_it_left() {
    for code in [-32602, -32603] {
        let courier = A2aPeer::on(Dialect::Rest, "send", move |request| {
            request.set(&request.start(), "failed");
            request.refuse(code, "no");
        });
        assert_eq!(courier.home("settle = '1ms'").run("send courier go").ends("failed 1").call()["task"], "t1");
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn an_empty_list_is_no_proof_until_settle_is_declared() {
    let courier =
        A2aPeer::on(
            Dialect::Rpc,
            "send",
            |request| if request.nth == 1 { request.hang_up() } else { request.handle_normally() },
        );
    let home = courier.home("");
    let id = home.run("send courier go --key k").ends("in_doubt 0-1").says("an empty list is no proof").id();
    home.run(&format!("cancel {id}")).exits(3).says("nothing was cancelled");
    assert_eq!(courier.sends(), (1, 0));
    home.configure(&courier.peer("courier", "settle = '1ms'"));
    home.run(&format!("verify {id}")).ends("not_run 0");
    home.run(&format!("retry {id}")).ends("done 1");
    let sent = courier.got("send");
    assert_eq!((&sent[0].params["message"], courier.sends()), (&sent[1].params["message"], (2, 1)));
}

#[test]
fn a_task_on_a_later_page_is_found() {
    for dialect in Dialect::NEW {
        let courier = losing_reply(dialect, |request| {
            let stranger = json!({"id": "x", "contextId": "other", "history": [{"messageId": "other"}]});
            request.answer(match request.params["pageToken"].as_str() {
                None => page(vec![stranger], "a+b/="),
                Some("a+b/=") => page(Vec::new(), "last"),
                Some(_) => page(request.tasks(), ""),
            });
        });
        courier.home("settle = '1ms'").run("send courier go").ends("done 1");
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn a_task_that_jumps_ahead_of_the_cursor_is_found() {
    let courier = losing_reply(Dialect::Rpc, |request| match request.nth {
        1 => request.answer(page(Vec::new(), "next")),
        2 => request.answer(page(Vec::new(), "")),
        _ => request.handle_normally(),
    });
    courier.home("settle = '0ms'").run("send courier go").ends("done 1");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_task_that_was_listed_counts_even_if_the_list_then_breaks() {
    let courier = losing_reply(Dialect::Rpc, |request| {
        if request.params["pageToken"].is_null() {
            request.answer(page(request.tasks(), "next"));
        } else {
            request.refuse(-32602, "bad token");
        }
    });
    courier.home("settle = '1ms'").run("send courier go").ends("done 1");
}

#[test]
fn a_list_that_cannot_be_trusted_never_reads_as_absent() {
    type Script = fn(&PeerRequest<'_>);
    let scripts: [(Script, &str); 6] = [
        (|request| request.answer(json!({"tasks": [], "totalSize": 3})), "more tasks than it lists"),
        (|request| request.answer(page(Vec::new(), "same")), "did not end"),
        (|request| request.answer(page(Vec::new(), &request.nth.to_string())), "did not end within 200 pages"),
        (|request| request.answer(json!({"items": []})), "not a list of tasks"),
        (|request| request.turn.send("<html>"), "not a JSON object"),
        (|request| request.refuse(-32601, "Method not found"), "-32601"),
    ];
    for (script, said) in scripts {
        let courier = losing_reply(Dialect::Rpc, script);
        courier.home("settle = '1ms'").run("send courier go").ends("in_doubt 0-1").says(said);
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn a_task_with_no_history_is_ours_only_in_a_context_of_our_own() {
    for (option, verdict) in [("", "done 1"), ("--context shared", "in_doubt 0-1")] {
        let courier = losing_reply(Dialect::Rpc, |request| {
            request.edit("t1", |task| task["history"] = json!([]));
            request.handle_normally();
        });
        courier.home("settle = '1ms'").run(&format!("send courier go {option}")).ends(verdict);
        assert_eq!(courier.sends(), (1, 1));
    }
}

#[test]
fn an_old_agent_has_no_list_and_that_is_said() {
    let courier = losing_reply(Dialect::Old, |request| request.answer(page(Vec::new(), "")));
    let home = courier.home("settle = '1ms'");
    let id = home.run("send courier go").ends("in_doubt 0-1").says("speaks 0.3").id();
    home.run(&format!("retry {id}")).ends("in_doubt 0-1").says("Not sent again");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn an_agent_that_keeps_its_contexts_is_searched_by_key_alone() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        if request.params["message"]["contextId"].is_null() {
            request.finish(&request.start());
            request.hang_up();
        } else {
            request.refuse(-32602, "unknown contextId");
        }
    });
    courier.home("").run("send courier go").ends("failed 0-1").says("mint_context = false");
    let home = courier.home("mint_context = false");
    for task in ["t1", "t2"] {
        assert_eq!(home.run("send courier go").ends("done 1").call()["task"], task);
    }
}

#[test]
fn a_key_sends_once_however_many_processes_race_and_is_then_remembered() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("");
    let racers = [(); 4].map(|()| home.spawn("send courier linger --key k"));
    eventually("the task", || courier.task("t1"));
    courier.finish("t1");
    let ids = racers.map(|racer| racer.wait().ends("done 1").id());
    assert_eq!(ids.to_vec(), vec![home.run("send courier linger --key k").ends("done 1").id(); 4]);
    home.run("send courier other --key k").exits(2);
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_replay_is_a_new_task_with_a_key_and_a_context_of_its_own() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("");
    let id = home.run("send courier go").ends("done 1").id();
    home.run(&format!("replay {id}")).ends("not_run 0");
    assert_eq!(home.run(&format!("replay {id} --yes")).ends("done 1").call()["task"], "t2");
    let sent = courier.got("send");
    for name in ["messageId", "contextId"] {
        assert_ne!(sent[0].params["message"][name], sent[1].params["message"][name]);
    }
}

#[test]
fn a_send_to_a_url_can_be_verified_with_no_config() {
    let courier = losing_reply(Dialect::Rest, |request| request.turn.respond(503, "text/plain", ""));
    let home = Home::empty();
    let id = home.run(&format!("send {} go --budget 1s", courier.url())).ends("in_doubt 0-1").id();
    let before = courier.got("list").len();
    home.run(&format!("verify {id} --budget 1s")).ends("in_doubt 0-1");
    assert!(courier.got("list").len() > before);
    assert!(courier.sends() == (1, 1));
}

#[test]
fn a_task_is_found_and_streamed_even_if_its_agent_swapped_the_context() {
    let courier = A2aPeer::on(Dialect::Rest, "send", |request| {
        request.edit(&request.start(), |task| task["contextId"] = "mine".into());
        request.hang_up();
    });
    let home = courier.home("settle = '1ms'");
    let sending = home.spawn("send courier go");
    courier.awaits("subscribe");
    courier.finish("t1");
    sending.wait().ends("done 1");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_crash_with_the_send_out_leaves_a_doubt_that_its_key_does_not_send_again() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| _ = request.finish(&request.start()));
    let home = courier.home("settle = '1ms'");
    let sending = home.spawn("send courier go --key k");
    eventually("the task", || courier.task("t1"));
    drop(sending);
    home.run("send courier go --key k").ends("done 1");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_forced_retry_whose_first_task_turns_up_is_a_duplicate() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match (request.op, request.sends().0) {
        ("send", 1) => {
            request.start();
            request.hang_up();
        }
        ("list", 1) => request.refuse(-32603, "index is behind"),
        _ => request.handle_normally(),
    });
    let home = courier.home("settle = '1ms'");
    let id = home.run("send courier go").ends("in_doubt 0-1").id();
    home.run(&format!("retry {id} --force")).ends("done 1-2");
    home.plain(&format!("verify {id}")).exits(0).says("duplicate").says(&format!("cancel {id} --task t1"));
}

#[test]
fn an_agent_that_is_declared_to_honour_the_key_is_simply_asked_again() {
    let courier = A2aPeer::on(Dialect::Old, "send", |request| match request.nth {
        1 => {
            request.finish(&request.start());
            request.hang_up();
        }
        _ => request.open("t1").hang_up(),
    });
    courier.home("contract = 'at-most-once'\nretention = '1h'").run("send courier go").ends("done 1");
    assert_eq!(courier.sends(), (2, 1));
}

#[test]
fn another_message_with_the_same_key_in_another_context_is_not_taken_for_ours() {
    let courier =
        A2aPeer::on(
            Dialect::Rpc,
            "send",
            |request| if request.nth == 2 { request.hang_up() } else { request.handle_normally() },
        );
    courier.home("").run("send courier theirs --key k").ends("done 1");
    assert_eq!(courier.home("settle = '1ms'").run("send courier ours --key k").ends("done 1").call()["task"], "t2");
}
