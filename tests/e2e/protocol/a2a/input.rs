//! A task that waits for us is answered, and one that has ended is continued.

use serde_json::json;

use crate::support::{A2aPeer, Dialect, Home, eventually, output};

#[test]
fn an_interrupted_task_is_answered_from_another_process_and_never_retried() {
    for (dialect, state) in Dialect::ALL.into_iter().zip(["input_required", "auth_required", "input_required"]) {
        for rules in ["settle = '1ms'", "streaming = false"] {
            let courier = A2aPeer::standard(dialect);
            let home = courier.home(rules);
            let id = home.run(&format!("send courier {state}")).ends("needs_input 1").says("Which door?").id();
            home.plain(&format!("retry {id}")).exits(5).says("send courier TEXT --task t1");
            assert!(home.calls("flag:orphan").is_empty());
            let answer = home.run("send courier 'the back' --task t1").ends("done 1").call();
            assert_eq!((output(&answer).as_str(), courier.sends()), ("shipped", (2, 1)));
            let sent = courier.got("send");
            assert_eq!(sent[1].params["message"]["contextId"], sent[0].params["message"]["contextId"]);
            assert_eq!(home.show(&id)["tasks"][0]["answered_by"], answer["id"]);
            assert_eq!(home.verdicts(""), ["done 1"; 2]);
        }
    }
}

#[test]
fn the_old_question_at_the_head_of_a_stream_is_no_new_one() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| match request.nth {
        1 => request.handle_normally(),
        _ => request
            .open("t1")
            .emit(request.chunk(&request.start(), "ok"))
            .emit(request.set("t1", "completed"))
            .hang_up(),
    });
    let home = courier.home("");
    home.run("send courier input_required").ends("needs_input 1");
    assert_eq!(output(&home.run("send courier back --task t1").ends("done 1").call()), "ok");
}

#[test]
fn a_second_question_is_asked_as_the_first_was() {
    let courier = A2aPeer::standard(Dialect::Rest);
    let home = courier.home("");
    home.run("send courier input_required").ends("needs_input 1");
    home.run("send courier auth_required --task t1").ends("needs_input 1").says("asks for authorization");
    home.run("send courier done --task t1").ends("done 1");
    assert_eq!((home.calls("state:needs_input").len(), courier.sends()), (0, (3, 1)));
}

#[test]
fn a_lost_answer_is_looked_for_in_the_history_of_its_task() {
    for arrives in [true, false] {
        let courier = A2aPeer::on(Dialect::Old, "send", move |request| match request.nth {
            2 => {
                if arrives {
                    request.finish(&request.start());
                }
                request.hang_up();
            }
            _ => request.handle_normally(),
        });
        let home = courier.home("settle = '1ms'");
        home.run("send courier input_required").ends("needs_input 1");
        home.run("send courier back --task t1").ends("done 1");
        assert_eq!(courier.task("t1").unwrap()["history"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_task_that_has_ended_is_continued_by_a_new_one_in_its_context() {
    for dialect in Dialect::ALL {
        let courier = A2aPeer::standard(dialect);
        let home = courier.home("");
        home.run("send courier failed").ends("failed 1");
        for _ in 0..2 {
            assert_eq!(home.run("send courier again --task t1 --key k").ends("done 1").call()["task"], "t2");
        }
        let message = &courier.got("send")[1].params["message"];
        assert_eq!((&message["referenceTaskIds"], &message["taskId"]), (&json!(["t1"]), &json!(null)));
        assert_eq!((&message["contextId"], courier.sends()), (&courier.tasks()[0]["contextId"], (2, 2)));
        assert_eq!(home.verdicts(""), ["failed 1", "done 1"]);
    }
}

#[test]
fn a_task_that_works_or_is_unknown_is_sent_nothing() {
    let courier = A2aPeer::standard(Dialect::Rest);
    let home = courier.home("");
    let _sending = home.spawn("send courier linger");
    eventually("the task", || courier.task("t1"));
    home.run("send courier more --task t1").ends("not_run 0").says("still working");
    home.run("send courier more --task t9").ends("not_run 0").says("does not know task t9");
    assert_eq!(courier.sends(), (1, 1));
}

#[test]
fn a_question_can_be_cancelled_and_an_authorization_can_resume_by_itself() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("");
    let ids = ["input_required", "auth_required"].map(|state| home.run(&format!("send courier {state}")).exits(5).id());
    home.run(&format!("cancel {}", ids[0])).exits(0);
    courier.finish("t2");
    home.run(&format!("attach {}", ids[1])).ends("done 1");
    assert_eq!((home.verdicts(""), courier.sends()), (vec!["canceled 1".into(), "done 1".into()], (2, 2)));
}

#[test]
fn the_command_that_a_question_suggests_answers_it() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let asked = home.plain(&format!("send {} input_required", courier.url())).exits(5).stdout;
    let command = asked.lines().find_map(|line| line.trim().strip_prefix("indoubt send")?.split("  ").next());
    home.run(&format!("send {}", command.unwrap())).ends("done 1");
    assert_eq!(home.verdicts(""), ["done 1"; 2]);
}
