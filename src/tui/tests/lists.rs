//! A list that is kept up to date piece by piece equals one that is built afresh.

use std::io::Write;
use std::time::Instant;

use super::{SHOP, TestApp};
use crate::session::CallRef;
use crate::tui::views::call_list::CallList;

fn call_refs(list: &CallList) -> Vec<CallRef> {
    list.rows.iter().map(|row| row.call_ref).collect()
}

#[test]
fn lists_are_right_after_every_line_of_two_growing_sessions() {
    let (header, records) = SHOP.split_at(SHOP.find('\n').unwrap() + 1);
    let mut tui = TestApp::with(header);
    tui.begin(header);
    let mut random = fastrand::Rng::with_seed(1);
    let mut rest = [(); 2].map(|()| records.split_inclusive('\n'));
    let mut picked = None;
    for _ in 0..3 * records.lines().count() {
        let session = random.usize(..2);
        tui.sessions[session].write_all(rest[session].next().unwrap_or_default().as_bytes()).unwrap();
        tui.settle();
        for (list, mut fresh) in
            [(&tui.app.views.calls.list, CallList::of_all()), (&tui.app.views.attention.list, CallList::of_attention())]
        {
            fresh.restart();
            while fresh.advance(&tui.app.shared.sessions.timeline, Instant::now()) {}
            assert_eq!(call_refs(list), call_refs(&fresh));
        }
        if picked.is_none() && tui.app.views.calls.list.rows.len() >= 3 {
            picked = tui.press("G k").app.selected();
        }
        assert!(picked.is_none() || picked == tui.app.selected());
    }
    assert_eq!((tui.app.views.calls.list.rows.len(), tui.app.views.attention.list.rows.len()), (8, 4));
}

#[test]
fn a_list_built_in_slices_keeps_its_selection() {
    let mut tui = TestApp::with(SHOP);
    for _ in 0..12 {
        tui.begin(SHOP);
    }
    let selected = tui.press("G k k").app.selected();
    let rows = call_refs(&tui.app.views.calls.list);
    let app = &mut tui.app;
    let mut slices = 0;
    app.views.calls.list.restart();
    while app.views.calls.list.advance(&app.shared.sessions.timeline, Instant::now()) {
        slices += 1;
        assert_eq!(app.selected(), selected);
    }
    assert!(slices > 1);
    assert_eq!(call_refs(&app.views.calls.list), rows);
}

#[test]
fn a_filter_does_not_hide_how_many_calls_wait() {
    TestApp::with(SHOP).press("/").paste("state:done").press("enter").shows("Attention (2)");
}

#[test]
fn leaving_a_search_keeps_the_tool_that_was_found() {
    TestApp::with(SHOP).press("3 /").paste("refund").press("enter esc esc").shows("5 tools").shows("▌  refund");
}

#[test]
fn the_wire_opens_on_the_selected_call() {
    let mut tui = TestApp::with(SHOP);
    let selected = tui.press("g j").app.selected();
    assert_eq!(tui.press("4").app.selected(), selected);
}
