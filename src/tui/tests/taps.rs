//! What the screen says of a tapped client, and of calls that are held while the user looks elsewhere.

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

#[test]
fn a_hold_that_is_not_selected_is_pointed_to() {
    let mut tui = TestApp::with(TAPPED);
    tui.press("g").begin(SHOP);
    tui.shows("Press 2: shop refund waits for your approval.");
    assert!(matches!(tui.app.feedback.effects[..], [Effect::Alert(_)]));
}
