//! `stats`, and the waterfall in `show`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::breakpoints::paused;
use crate::harness::playbook::{charge, write};
use crate::support::{BINARY, Home, Server, Transport};

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recordings/demo.jsonl");

fn printed(arguments: &[&str]) -> String {
    let home = Home::empty();
    let output = Command::new(BINARY).args(arguments).env_clear().envs(home.env()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn objects(arguments: &[&str]) -> Vec<Value> {
    printed(arguments).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_sums_agree_with_the_calls() {
    let calls = objects(&["calls", DEMO, "--json"]);
    let sums = objects(&["stats", DEMO, "--json"]);
    assert_eq!((&sums[0]["peer"], &sums[0]["calls"]), (&Value::Null, &json!(calls.len())));
    for sum in &sums {
        let is_in =
            |call: &&Value| ["peer", "name"].iter().all(|field| sum[field].is_null() || sum[field] == call[field]);
        for (state, count) in sum["states"].as_object().unwrap() {
            assert_eq!(*count, calls.iter().filter(is_in).filter(|call| call["state"] == **state).count(), "{sum}");
        }
        let bars = sum["histogram"].as_array().unwrap().iter();
        assert_eq!(sum["calls"], bars.map(|bar| bar["calls"].as_u64().unwrap()).sum::<u64>());
    }
    let invoices = objects(&["stats", DEMO, "--json", "--filter", "name:create_invoice"]);
    assert_eq!((invoices.len(), &invoices[2]["retries"]), (3, &json!(1)));
    assert!(printed(&["stats", DEMO]).contains("  charge_card"));
}

#[test]
fn a_steps_pause_counts_once_in_its_playbook() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    write(&home, &charge("A", ""));
    let run = home.spawn("run saga.toml --break name:charge");
    paused(&home, "call");
    home.run("continue").exits(0);
    let playbook = run.wait().exits(0).rows().pop().unwrap();
    let story = home.plain(&format!("show {}", playbook["id"].as_str().unwrap())).exits(0).stdout.clone();
    assert_eq!(story.lines().filter(|line| line.trim_start().starts_with("held ")).count(), 1, "{story}");
}

#[test]
fn show_says_where_the_time_went() {
    let call = &objects(&["calls", DEMO, "--json", "--filter", "name:refund"])[0];
    let story = printed(&["show", call["id"].as_str().unwrap(), "--in", DEMO]);
    assert!(story.contains(" in all"), "{story}");
    assert!(story.contains("‖‖‖"), "{story}");
}
