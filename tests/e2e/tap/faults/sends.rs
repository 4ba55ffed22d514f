//! Each kind of fault on a send to an A2A agent, in each dialect, streamed or not.

use serde_json::json;

use super::await_fault;
use crate::support::{A2aPeer, Client, Dialect, Home, eventually, message};

struct Fixture {
    dialect: Dialect,
    is_streamed: bool,
    courier: A2aPeer,
    home: Home,
    tap: Client,
}

/// A send with this key, which stays open for as long as the result is kept.
macro_rules! send {
    ($fixture:expr, $key:expr) => {{
        let Fixture { dialect, is_streamed, tap, .. } = $fixture;
        let old = json!({"message": {"messageId": $key, "role": "user", "parts": [{"kind": "text", "text": "go"}]}});
let verb = if *is_streamed { "stream" } else { "send" };
let new = message($key, "go");
        match dialect {
            Dialect::Rpc => tap.a2a(if *is_streamed { "SendStreamingMessage" } else { "SendMessage" }, new),
            Dialect::Old => tap.a2a(&format!("message/{verb}"), old),
            Dialect::Rest => tap.http(&format!("POST /a2a/message:{verb}"), &["a2a-version: 1.0"], &new.to_string()),
        }
    }};
}

fn in_each_setup(options: &str, test: impl Fn(&Fixture) + Sync) {
    std::thread::scope(|scope| {
        for (dialect, is_streamed) in Dialect::ALL.into_iter().flat_map(|dialect| [(dialect, false), (dialect, true)]) {
            let test = &test;
            let name = format!("{dialect:?} streamed={is_streamed} {options}");
            let run = move || {
                let courier = A2aPeer::standard(dialect);
                let home = Home::empty();
                let tap = Client::before(&home, &courier, options);
                test(&Fixture { dialect, is_streamed, courier, home, tap });
            };
            std::thread::Builder::new().name(name).spawn_scoped(scope, run).unwrap();
        }
    });
}

impl Fixture {
    /// Waits for its calls' verdicts, and checks how many tasks there really are.
    #[track_caller]
    fn ends(&self, verdicts: &[&str], tasks: usize) {
        eventually(verdicts[0], || (self.home.verdicts("") == verdicts).then_some(()));
        assert_eq!(self.courier.tasks().len(), tasks);
    }
}

#[test]
fn a_retry_of_a_lost_answer_starts_a_second_task_unless_it_is_guarded() {
    for kind in ["drop-reply", "disconnect", "error-after=-32603", "status-after=502"] {
        for (guard, verdict, tasks, last) in [("", "done 2", 2, "t2"), ("--guard", "done 1", 1, "t1")] {
            in_each_setup(&format!("{guard} --fault send:{kind}"), |fixture| {
                let mut first = send!(fixture, "m1");
                await_fault(&fixture.home, "kept the answer");
                let retry = send!(fixture, "m2").body();
                assert!(retry.contains(last), "{retry}");
                assert!(retry.contains("shipped"), "{retry}");
                fixture.ends(&[verdict], tasks);
                let seen = if kind == "drop-reply" { first.so_far() } else { first.body() };
                assert!(!seen.contains("t1"), "{seen}");
                assert!(seen.contains("injected") == kind.contains('='), "{seen}");
            });
        }
    }
}

#[test]
fn a_send_that_is_stopped_starts_no_task() {
    for guard in ["", "--guard"] {
        let rules = "--fault send:drop-request --fault '*:error=-32001' --fault send:status=503";
        in_each_setup(&format!("{guard} {rules}"), |fixture| {
            let _first = send!(fixture, "m1");
            assert_eq!(await_fault(&fixture.home, "stopped")["arguments"]["messageId"], "m1");
            let mut second = send!(fixture, "m1");
            let status = second.status();
            let error = second.json()["error"].take();
            match fixture.dialect {
                Dialect::Rest => assert_eq!((status, &error["details"][0]["reason"]), (404, &json!("TASK_NOT_FOUND"))),
                _ => assert_eq!((status, &error["code"]), (200, &json!(-32001))),
            }
            assert_eq!(send!(fixture, "m2").status(), 503);
            fixture.ends(&["not_run 0"], 0);
            assert!(send!(fixture, "m1").body().contains("shipped"));
            fixture.ends(&["done 1"], 1);
        });
    }
}

#[test]
fn a_duplicate_has_the_same_key() {
    for (guard, verdict, tasks) in [("", "done 2", 2), ("--guard", "done 1", 1)] {
        in_each_setup(&format!("{guard} --fault send:duplicate"), |fixture| {
            let body = send!(fixture, "m1").body();
            assert!(body.contains(&format!("t{tasks}")), "{body}");
            assert!(body.contains("shipped"), "{body}");
            fixture.ends(&[verdict], tasks);
            assert!(fixture.courier.got("send").iter().all(|send| send.params["message"]["messageId"] == "m1"));
        });
    }
}

#[test]
fn a_delayed_task_is_seen_so_an_equal_send_is_a_new_one() {
    for guard in ["", "--guard"] {
        in_each_setup(&format!("{guard} --fault send:delay=50ms"), |fixture| {
            assert!(send!(fixture, "m1").body().contains("shipped"));
            await_fault(&fixture.home, "held the answer back for");
            assert!(send!(fixture, "m2").body().contains("t2"));
            fixture.ends(&["done 1", "done 1"], 2);
        });
    }
}

#[test]
fn a_task_whose_id_was_dropped_is_an_orphan() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let tap = Client::before(&home, &courier, "--fault send:disconnect");
    tap.a2a("SendStreamingMessage", message("m1", "linger")).body();
    let call = await_fault(&home, "kept the answer");
    assert_eq!((crate::support::verdict(&call).as_str(), &call["flags"]), ("in_doubt 1", &json!(["orphan"])));
    // The tap goes on listening, so the recording has the end that the client never saw.
    courier.finish("t1");
    eventually("the task's end", || (home.verdicts("") == ["done 1"]).then_some(()));
}
