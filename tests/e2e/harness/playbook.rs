//! Playbooks: their order, their templates, resuming and unwinding.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{A2aPeer, BINARY, Dialect, Generation, Home, Server, Transport, Turn, VERIFY, eventually};

/// A step that charges an order, and that `refund` undoes.
pub fn charge(order: &str, more: &str) -> String {
    format!(
        "[[step]]\nid = '{order}'\npeer = 'shop'\ntool = 'charge'\nargs = {{ order = '{order}' }}\n\
         compensate = {{ tool = 'refund', args = {{ order = 'undo-{{{{args.order}}}}' }} }}\n{more}\n"
    )
}

pub fn write(home: &Home, text: &str) {
    std::fs::write(home.cwd().join("saga.toml"), text).unwrap();
}

/// A shop on which `script` decides what becomes of the calls for one order.
fn shop(order: &'static str, script: impl Fn(&Turn) + Send + Sync + 'static) -> Server {
    Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
        if turn.arguments()["order"] == order && turn.name() != "lookup" {
            script(turn);
        } else {
            turn.handle_normally();
        }
    })
}

fn decline(turn: &Turn) {
    turn.send(turn.result(json!({"isError": true, "content": [{"type": "text", "text": "card declined"}]})));
}

/// The order of every write that arrived.
pub fn orders(server: &Server) -> Vec<String> {
    let writes = server.arrivals().into_iter().filter(|arrival| arrival.name() != "lookup");
    writes.filter_map(|write| write.arguments()["order"].as_str().map(String::from)).collect()
}

fn saga(server: &Server, rules: &str) -> Home {
    let home = Home::with(server, rules);
    write(&home, &["A", "B", "C"].map(|order| charge(order, "")).concat());
    home
}

fn why(rows: Vec<Value>) -> String {
    rows.last().unwrap()["why"].as_str().unwrap().to_owned()
}

#[test]
fn results_fill_later_steps_and_keep_their_types() {
    let server = Server::on(Transport::Stdio, "lookup", |turn| {
        let data = json!({"total": 12345678901234567890u64, "note": "\"}, {{key}}"});
        turn.send(turn.result(json!({"content": [{"type": "text", "text": "[7]"}], "structuredContent": data})));
    });
    let courier = A2aPeer::standard(Dialect::ALL[0]);
    let home = Home::empty();
    home.configure(&format!("[peers.shop]\n{}\n{}", server.address(), courier.peer("courier", "")));
    write(
        &home,
        "\u{feff}# A comment\r\n[[step]]\r\nid = 'look'\r\npeer = 'shop'\r\ntool = 'lookup'\r\n\r\n\
         [[step]]\nid = 'pay'\npeer = 'shop'\ntool = 'charge'\n\
         args = { amount = '{{steps.look.result.structuredContent.total}}', on = 2026-12-25, \
         order = '{{run}}-{{steps.look.json.0}}', note = '{{steps.look.result.structuredContent.note}}' }\n\
         [[step]]\nid = 'ship'\npeer = 'courier'\nsend = 'ship {{steps.pay.args.order}}, {{steps.pay.text}}'\n",
    );
    let rows = home.run("run saga.toml --id monday").exits(0).rows();
    let sent =
        json!({"amount": 12345678901234567890u64, "on": "2026-12-25", "order": "monday-7", "note": "\"}, {{key}}"});
    assert_eq!(*server.awaits("charge").arguments(), sent);
    assert_eq!(rows[2]["arguments"]["parts"][0]["text"], "ship monday-7, charged");
    for row in &rows[..3] {
        assert!(row["parent"] == rows[3]["id"], "{rows:?}");
        assert!(row["run"] == "monday", "{rows:?}");
    }
    assert_eq!((&rows[1]["step"], &rows[3]["method"]), (&json!("pay"), &json!("indoubt/run")));

    home.run("run saga.toml --id monday").exits(0);
    assert_eq!((server.charges(), courier.sends()), ((1, 1), (1, 1)));
    home.run("run saga.toml").exits(0);
    assert_eq!(server.ran(), 2);
}

#[test]
fn a_mistake_anywhere_in_the_file_sends_nothing() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    let step = |rest: &str| format!("[[step]]\nid = 'x'\n{rest}\n");
    let uses = |name: &str| step(&format!("peer = 'shop'\ntool = 'charge'\nargs = {{ a = '{name}' }}"));
    let cases = [
        (charge("A", ""), "saga.toml:8: step `A` has the id of an earlier step"),
        (step("peer = 'shp'\ntool = 'charge'"), "Did you mean `shop`"),
        (
            step("peer = 'shop'\ntol = 'charge'"),
            "saga.toml:11: unknown key `tol`; the nearest valid key here is `tool`",
        ),
        (step("peer = 'shop'\nsend = 'hi'"), "which is an MCP server"),
        (step("tool = 'charge'"), "needs a `peer`"),
        (step("peer = 'shop'\ntool = 'chrage'"), "the nearest is `charge`"),
        (uses("{{steps.x.result}}"), "no step `x` comes before it"),
        (uses("{{steps.A.reslt.id}}"), "a step has args, key, result"),
        (uses("{{args.order}}"), "it can use steps.ID.result.PATH"),
        (uses("{steps.A.text}"), "without two braces"),
        (charge("B", "group = 'g'") + &uses("{{steps.B.text}}") + "group = 'g'", "runs at the same time"),
        ([("B", "group = 'g'"), ("C", ""), ("D", "group = 'g'")].map(|(a, b)| charge(a, b)).concat(), "stands apart"),
        (step("peer = 'shop'\ntool = 'charge'\ncompensate = { args = {} }"), "the compensation of step `x`"),
        (step("peer = 'shop'\ntool = 'charge'\nargs = { n = nan }"), "JSON has no number"),
    ];
    for (rest, said) in cases {
        write(&home, &(charge("A", "") + &rest));
        home.run("run saga.toml").exits(2).says(said);
    }
    write(&home, "budget = '1s'");
    home.run("run saga.toml").exits(2).says("[[step]]");
    assert_eq!(orders(&server), [""; 0]);
}

#[test]
fn a_failure_unwinds_backwards_once_and_says_what_may_stand() {
    let server = shop("C", decline);
    let home = saga(&server, &format!("[peers.shop.tools.refund]\n{VERIFY}"));
    for _ in 0..2 {
        let why = why(home.run("run saga.toml --id monday").exits(1).rows());
        assert!(why.contains("`C` failed, and may itself have had an effect"), "{why}");
        assert!(why.contains("(`B`, `A`), which verification confirms"), "{why}");
    }
    assert_eq!(orders(&server), ["A", "B", "C", "undo-B", "undo-A"]);
    let charges = home.calls("name:charge");
    let refunds = home.calls("name:refund");
    assert_eq!(refunds[0]["compensates"], charges[1]["id"]);
}

#[test]
fn a_run_that_is_unwinding_only_finishes_compensating() {
    let server =
        shop("C", |turn| if turn.nth == 3 { turn.respond(401, "text/plain", "no") } else { turn.handle_normally() });
    let home = saga(&server, "[peers.shop.tools.refund]\napprove = 'always'");
    let first = why(home.run("run saga.toml --id monday").exits(4).rows());
    assert!(first.contains("The compensation of `B` did not run"), "{first}");
    let attention =
        || home.run("sessions").rows().iter().map(|session| session["attention"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(attention(), 2);

    let second = why(home.run("run saga.toml --id monday --yes").exits(4).rows());
    assert!(second.contains("by the peer's claim"), "{second}");
    assert_eq!((orders(&server), attention()), (["A", "B", "C", "undo-B", "undo-A"].map(String::from).into(), 0));
}

#[test]
fn a_run_that_is_killed_resumes_and_repeats_nothing() {
    for stuck in ["B", "undo-B"] {
        let server = Server::scripted(Transport::Http, Generation::Legacy, move |turn| {
            if turn.name() == "lookup" {
                return turn.handle_normally();
            }
            match turn.arguments()["order"].as_str() {
                Some(order) if order == stuck => _ = turn.commit(),
                Some("C") => decline(turn),
                _ => turn.handle_normally(),
            }
        });
        let home = saga(&server, VERIFY);
        let run = home.spawn("run saga.toml --id monday");
        eventually(stuck, || (server.ran() == if stuck == "B" { 2 } else { 3 }).then_some(()));
        run.signal(Signal::SIGKILL);
        run.wait();
        assert_eq!(home.verdicts("method:indoubt/run"), ["in_doubt 1"]);
        home.run("run saga.toml --id monday").exits(1);
        assert_eq!(orders(&server), ["A", "B", "C", "undo-B", "undo-A"]);
    }
}

#[test]
fn a_group_runs_at_once_and_its_doubt_outweighs_its_failure() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.arguments()["order"].as_str() {
        Some("B") => turn.pause().commit().hang_up(),
        Some("C") => decline(turn.pause()),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    write(
        &home,
        &[("A", ""), ("B", "group = 'g'"), ("C", "group = 'g'"), ("D", "")].map(|(a, b)| charge(a, b)).concat(),
    );
    let run = home.spawn("run saga.toml --id monday");
    eventually("both steps to be out", || (server.got("charge").len() == 3).then_some(()));
    server.release();
    run.wait().exits(3);
    assert_eq!(orders(&server).len(), 3);

    home.run(&format!("resolve {} --ran", home.await_call("state:in_doubt name:charge"))).exits(0);
    home.run("run saga.toml --id monday").exits(1);
    assert_eq!(orders(&server)[3..], ["undo-B", "undo-A"]);
}

#[test]
fn steps_share_one_budget_and_compensation_has_its_own() {
    let server = shop("B", decline);
    let home = Home::with(&server, "");
    write(&home, &format!("budget = '100s'\ncompensation_budget = '1h'\n{}{}", charge("A", ""), charge("B", "")));
    home.run("run saga.toml").exits(1);
    let budgets = |name: &str| {
        let budget = |arrival: &crate::support::Arrival| arrival.json["params"]["_meta"]["budgetMs"].as_u64().unwrap();
        server.got(name).iter().map(budget).collect::<Vec<u64>>()
    };
    assert!(budgets("charge")[0] <= 100_000, "{:?}", budgets("charge"));
    assert!(budgets("charge").is_sorted_by(|a, b| a >= b), "{:?}", budgets("charge"));
    assert!(budgets("refund")[0] > 200_000);
}

#[test]
fn a_cancelled_run_compensates_nothing() {
    for is_signal in [true, false] {
        let server = shop("B", |turn| _ = turn.commit());
        let home = saga(&server, "");
        let run = home.spawn("run saga.toml");
        eventually("B to run", || (server.ran() == 2).then_some(()));
        if is_signal {
            run.signal(Signal::SIGINT);
        } else {
            home.run(&format!("cancel {}", home.await_call("method:indoubt/run"))).exits(0);
        }
        run.wait().exits(3);
        assert_eq!((orders(&server).len(), home.verdicts("method:indoubt/run")), (2, vec!["canceled 1".into()]));
    }
}

#[test]
fn a_path_that_a_result_lacks_stops_the_run_until_it_is_fixed() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    let second = |path: &str| charge("B", "").replacen("order = 'B'", &format!("order = '{{{{steps.A.{path}}}}}'"), 1);
    write(&home, &(charge("A", "") + &second("result.id")));
    home.run("run saga.toml --id monday").exits(2).says("steps.A.result.id");
    write(&home, &(charge("A", "") + &second("text")));
    home.run("run saga.toml --id monday").exits(0);
    assert_eq!(orders(&server), ["A", "charged"]);
}

#[test]
fn a_run_is_not_resumed_against_a_peer_that_would_take_its_keys_for_new() {
    let first = shop("B", |turn| turn.hang_up());
    let second = Server::standard(Transport::Http);
    let home = saga(&first, "");
    home.run("run saga.toml --id monday").exits(3);
    home.configure(&format!("[peers.shop]\n{}", second.address()));
    home.run("run saga.toml --id monday").exits(2).says("another address");
    assert_eq!(second.arrivals().len(), 0);
}

#[test]
fn racing_runs_of_one_id_send_each_step_once() {
    let server = Server::standard(Transport::Http);
    let home = saga(&server, "");
    let runs = [(); 4].map(|()| home.spawn("run saga.toml --id monday"));
    for run in runs {
        run.wait().exits(0);
    }
    assert_eq!(orders(&server), ["A", "B", "C"]);
}

#[test]
fn compensating_by_hand_happens_once_and_only_for_what_ran() {
    let server = shop("lost", |turn| turn.hang_up());
    let home = saga(
        &server,
        "[peers.shop.tools.charge]\ncompensate = { tool = 'void', args = { order = 'void-{{args.order}}' } }",
    );
    let call = |line: &str| home.run(&format!("call shop {line}")).id();
    let charged = call("charge order=X");
    for _ in 0..2 {
        let undone = home.run(&format!("compensate {charged}")).ends("done 1").says("the peer's claim").call();
        assert_eq!(undone["compensates"], *charged);
    }
    assert_eq!(home.calls("name:void")[0]["parent"], *charged);
    home.plain(&format!("show {charged}")).says("its compensation");
    home.run(&format!("compensate {}", call("charge order=lost"))).exits(3).says("may not have run");
    home.run(&format!("compensate {}", call("invoice order=Y"))).exits(2).says("[peers.\"shop\".tools.\"invoice\"]");

    // A step's own rule comes before its tool's, and its run is over once it has been used.
    let steps = home.run("run saga.toml --id monday").exits(0).column("id");
    home.run(&format!("compensate {}", steps[2])).exits(0);
    home.run("run saga.toml --id monday").exits(1).says("goes no further");
    assert_eq!(orders(&server), ["X", "void-X", "lost", "Y", "A", "B", "C", "undo-C", "undo-B", "undo-A"]);
}

#[test]
fn the_example_runs_against_the_demo_as_its_recording_shows() {
    let home = Home::empty();
    let recordings = concat!(env!("CARGO_MANIFEST_DIR"), "/recordings");
    home.spawn_program(BINARY, &format!("run '{recordings}/order.toml' --demo --record now.jsonl")).wait().exits(0);
    let story = |file: &str| {
        let rows = home.run(&format!("calls '{file}' --filter -name:list_charges")).exits(0).rows();
        let mut story: Vec<String> =
            rows.iter().map(|row| format!("{} {}", row["name"], crate::support::verdict(row))).collect();
        story.sort();
        story
    };
    assert_eq!(story("now.jsonl"), story(&format!("{recordings}/order.jsonl")));
    assert_eq!(story("now.jsonl").len(), 5);
}
