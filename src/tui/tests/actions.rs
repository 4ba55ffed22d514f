//! A key acts on the call that the user saw, and nothing sends a write again without asking.

use std::time::{Duration, Instant};

use super::{SHOP, TestApp, key};
use crate::tui::keymap::ViewId;
use crate::tui::worker::reply::Reply;
use crate::tui::worker::request::Request;

/// Two held refunds in the queue, of which the selected one has just gone.
fn with_moved_selection() -> TestApp {
    let mut tui = TestApp::with(SHOP);
    tui.begin(SHOP);
    tui.press("2 G k");
    tui.sessions[0].unlock().unwrap();
    tui.app.advance(Instant::now() + Duration::from_secs(60));
    tui
}

#[test]
fn a_key_is_refused_just_after_the_selection_has_moved_by_itself() {
    let mut tui = with_moved_selection();
    for _ in 0..3 {
        tui.app.handle_event(key("a"));
    }
    assert!(tui.requests().is_empty());
    tui.app.panes.selection_moved_at = Instant::now().checked_sub(Duration::from_secs(1));
    tui.settle();
    assert!(
        matches!(&tui.press("a").requests()[..], [Request::Act { locator, .. }] if locator.path.ends_with("1.jsonl"))
    );
}

#[test]
fn a_move_behind_the_palette_is_never_taken_as_seen() {
    let mut tui = with_moved_selection();
    tui.app.handle_event(key(":"));
    tui.app.panes.selection_moved_at = Instant::now().checked_sub(Duration::from_secs(1));
    assert!(tui.paste("approve").press("enter").shows("has just moved").requests().is_empty());
}

#[test]
fn a_write_that_may_have_run_is_sent_only_on_the_key_that_says_so() {
    for (keys, answer) in [("r r r", "F"), ("R R R", "y"), ("R enter R", "y")] {
        let mut tui = TestApp::with(SHOP);
        assert!(tui.press("g j").press(keys).shows("may already have run").paste(answer).requests().is_empty());
        assert_eq!(tui.press(answer).press(answer).requests().len(), 1);
    }
}

#[test]
fn a_form_that_equals_a_write_in_doubt_asks_first() {
    let mut tui = TestApp::with(SHOP);
    tui.press("3 /").paste("charge_card").press("enter enter").paste("A-17").press("tab 4 0 enter");
    assert!(tui.shows("asked for exactly this").press("enter").requests().is_empty());
    assert_eq!(tui.press("enter y").requests().len(), 1);
    assert!(tui.app.feedback.overlays.is_empty());
}

#[test]
fn a_form_that_resembles_a_recent_write_in_doubt_asks_first() {
    let header: serde_json::Value = serde_json::from_str(SHOP.lines().next().unwrap()).unwrap();
    let recent = SHOP.replacen(header["started"].as_str().unwrap(), &jiff::Timestamp::now().to_string(), 1);
    let recent: String = recent.split_inclusive('\n').filter(|line| !line.contains(r#""clock":"#)).collect();
    for (order, is_asked) in [("A-17", true), ("A-18", false)] {
        let mut tui = TestApp::empty("[peers.shop]\ncommand = 'shop'\nidentity = ['order']");
        tui.begin(&recent);
        tui.press("3 /").paste("charge_card").press("enter enter").paste(order).press("tab 4 1 enter");
        assert_eq!(tui.screen().contains("is similar"), is_asked, "{}", tui.screen());
        assert_eq!(tui.requests().is_empty(), is_asked);
    }
}

#[test]
fn an_enter_that_repeats_sends_a_form_once() {
    let mut tui = TestApp::with(SHOP);
    let sent = tui.press("3 /").paste("list_orders").press("enter enter enter").requests();
    tui.app.prepare_for_request(&sent[0]);
    assert!(tui.press("enter enter enter enter").requests().is_empty());
    assert_eq!(tui.app.panes.view, ViewId::Calls);
}

#[test]
fn typing_neither_closes_a_notice_nor_gets_past_it() {
    let mut tui = TestApp::with(SHOP);
    tui.press("G").app.handle_reply(Reply::Failed("the disk is full".into()));
    assert!(tui.press("b a d").shows("the disk is full").requests().is_empty());
}

#[test]
fn no_key_acts_on_a_screen_too_small_to_show_the_call() {
    let mut tui = TestApp::with(SHOP);
    tui.press("G").resize(30, 5);
    assert!(tui.press("a").requests().is_empty());
    assert_eq!(tui.press("q").app.feedback.effects.len(), 1);
}
