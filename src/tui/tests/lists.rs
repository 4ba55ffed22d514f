//! A list that is kept up to date piece by piece equals one that is built afresh.

use std::io::Write;
use std::time::Instant;

use super::{SHOP, TestApp};
use crate::session::CallRef;
use crate::tui::effect::Effect;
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
        for (list, mut fresh) in [
            (&tui.app.panes.views.calls.list, CallList::of_all()),
            (&tui.app.panes.views.attention.list, CallList::of_attention()),
        ] {
            fresh.restart();
            while fresh.advance(&tui.app.shared.sessions.timeline, Instant::now()) {}
            assert_eq!(call_refs(list), call_refs(&fresh));
        }
        if picked.is_none() && tui.app.panes.views.calls.list.rows.len() >= 3 {
            picked = tui.press("G k").selected();
        }
        assert!(picked.is_none() || picked == tui.selected());
    }
    assert_eq!((tui.app.panes.views.calls.list.rows.len(), tui.app.panes.views.attention.list.rows.len()), (8, 4));
}

#[test]
fn a_list_built_in_slices_keeps_its_selection() {
    let mut tui = TestApp::with(SHOP);
    for _ in 0..12 {
        tui.begin(SHOP);
    }
    let selected = tui.press("G k k").selected();
    let rows = call_refs(&tui.app.panes.views.calls.list);
    let app = &mut tui.app;
    let mut slices = 0;
    app.panes.views.calls.list.restart();
    while app.panes.views.calls.list.advance(&app.shared.sessions.timeline, Instant::now()) {
        slices += 1;
        assert_eq!(app.panes.selected(&app.shared), selected);
    }
    assert!(slices > 1);
    assert_eq!(call_refs(&app.panes.views.calls.list), rows);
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
fn copying_takes_a_catalog_item_only_while_the_catalog_is_on_screen() {
    let mut tui = TestApp::with(SHOP);
    let copies = |tui: &mut TestApp| {
        let text = |effect| if let Effect::Copy(text) = effect { Some(text) } else { None };
        tui.press("y").app.feedback.effects.drain(..).filter_map(text).collect::<Vec<_>>()
    };
    let definitions = copies(tui.press("3 /").paste("refund").press("enter"));
    assert!(matches!(&definitions[..], [definition] if definition.contains("inputSchema")), "{definitions:?}");

    tui.press("1 /").paste("name:no_such_tool").press("enter").shows("Nothing matches");
    for view in ["1", "2", "5", "6"] {
        assert_eq!(tui.press(view).selected(), None);
        assert_eq!(copies(&mut tui), Vec::<String>::new(), "view {view}");
    }
}

#[test]
fn the_wire_opens_on_the_selected_call() {
    let mut tui = TestApp::with(SHOP);
    let selected = tui.press("g j").selected();
    assert_eq!(tui.press("4").selected(), selected);
}
