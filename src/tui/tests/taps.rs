//! What the screen says of a tapped client, and of calls that are held while the user looks elsewhere.

use serde_json::json;

use super::{SHOP, TestApp};
use crate::tui::effect::Effect;

const TAPPED: &str = include_str!("../../../recordings/tapped.jsonl");

#[test]
fn a_tap_is_shown_before_its_first_call() {
    let opening: String = TAPPED.split_inclusive('\n').take_while(|line| !line.contains("tools/call")).collect();
    let mut tui = TestApp::empty("");
    tui.begin(&opening);
    assert!(!tui.shows("Tapping shop").screen().contains("new call"));
    tui.end(0);
    tui.shows("indoubt wrap");
}

#[test]
fn a_tapped_call_says_who_made_it_and_that_its_budget_is_assumed() {
    TestApp::with(TAPPED).press("g").shows("your agent, forwarded as it was").shows("limits nothing)");
}

/// A charge that timed out, and then the same charge in other words.
fn reworded_retry() -> String {
    let charge = |id: u32, note: &str| {
        let params = json!({"name": "charge", "arguments": {"order": "A-17", "note": note}});
        ("send", json!({"id": id, "method": "tools/call", "params": params}))
    };
    let frames = [
        charge(1, "Please ship this today"),
        ("send", json!({"method": "notifications/cancelled", "params": {"requestId": 1, "reason": "timed out"}})),
        charge(2, "Ship it today, please"),
        ("recv", json!({"id": 2, "result": {"content": []}})),
    ];
    let records = (1..).zip(frames).map(|(second, (kind, message))| {
        format!("{}\n", json!({"t": second * 1_000_000, kind: {"link": 1, "json": message}}))
    });
    TAPPED.split_inclusive('\n').take(4).map(str::to_owned).chain(records).collect()
}

#[test]
fn a_reworded_retry_is_shown_beside_the_call_that_one_key_goes_to() {
    let mut tui = TestApp::on_files(&[&reworded_retry()]);
    let table = r#"≠ note  │ "Please ship this today" │ "Ship it today, please""#;
    let retry = tui.press("G").shows("⚑ maybe dup").shows("follows ").shows(table).selected();
    assert_ne!(tui.press("J").shows("resent ").shows(table).selected(), retry);
    assert_eq!(tui.press("/").paste("state:in_doubt").press("enter J").selected(), retry);
    assert!(!tui.press("<").screen().contains("was sent with"));
}

#[test]
fn a_hold_that_is_not_selected_is_pointed_to() {
    let mut tui = TestApp::with(TAPPED);
    tui.press("g").begin(SHOP);
    tui.shows("Press 2: shop refund waits for your approval.");
    assert!(matches!(tui.app.feedback.effects[..], [Effect::Alert(_)]));
}
