//! Every view and overlay, at the least size that is meant to look right and at a wide one.

use super::{SHOP, TestApp};
use crate::tui::actions::session_list;
use crate::tui::worker::reply::{ListPurpose, Reply};

/// Hides what the time zone changes: the hour and minute of a time, and a date before it.
fn without_zone(screen: &str) -> String {
    let mut characters: Vec<char> = screen.chars().collect();
    for (shape, mask) in [
        ("0000-00-00 00:00:", "yyyy-mm-dd hh:mm:"),
        (" 00:00:", " hh:mm:"),
        ("▌00:00:", "▌hh:mm:"),
        (" 00:00  │", " hh:mm  │"),
        (" 00:00  ┃", " hh:mm  ┃"),
    ] {
        let len = shape.chars().count();
        for at in 0..characters.len().saturating_sub(len) {
            if characters[at..].iter().zip(shape.chars()).all(|(a, b)| *a == b || (b == '0' && a.is_ascii_digit())) {
                characters.splice(at..at + len, mask.chars());
            }
        }
    }
    characters.into_iter().collect()
}

pub fn snapshot(name: &str, tui: &mut TestApp) {
    let screens = [(80, 24), (180, 30)].map(|(width, height)| {
        tui.resize(width, height);
        without_zone(&tui.screen())
    });
    assert!(!screens.concat().contains(tui.home.path().to_str().unwrap()));
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, screens.join("\n"));
    });
}

#[test]
fn views_and_overlays() {
    let cases = [
        ("calls", "g j"),
        ("calls_unfolded", "g j l"),
        ("calls_filtered", "/ i n v o i c e enter"),
        ("filter_mistake", "/ s t a t : x"),
        ("filter_no_match", "/ z z z enter"),
        ("arguments", "G tab enter j"),
        ("result_zoomed", "g tab tab z"),
        ("frames", "g j shift-tab"),
        ("attention", "2"),
        ("catalog", "3 j"),
        ("catalog_search", "3 / r e f u n d enter tab"),
        ("wire", "4 g j j j"),
        ("viewer", "g j shift-tab enter enter"),
        ("help", "g j ?"),
        ("palette", "g j : r e"),
        ("themes", "g j T"),
        ("retry", "g j r"),
        ("resolve", "g j m"),
        ("replay", "g j R"),
        ("deny", "G tab d"),
        ("connect", "g j c"),
        ("form_edit", "g j e"),
        ("form_raw", "g j e ctrl-r"),
        ("form_refused", "3 / r e f u n d enter enter enter"),
    ];
    // With a thread each, one case that fails does not hide the others.
    std::thread::scope(|scope| {
        for (name, keys) in cases {
            scope.spawn(move || snapshot(name, TestApp::with(SHOP).press(keys)));
        }
    });
}

#[test]
fn the_first_screen() {
    let mut tui = TestApp::empty("");
    tui.app.shared.loader.file = Some("config.toml".into());
    snapshot("welcome", &mut tui);
    snapshot("attention_empty", tui.press("2"));
}

#[test]
fn a_notice_and_the_sessions() {
    let mut tui = TestApp::with(SHOP);
    tui.end(0);
    tui.press("g j").app.handle_reply(Reply::Failed("cannot start `shop`: there is no such program".into()));
    snapshot("notice", &mut tui);
    let listings = tui.press("esc").app.shared.sessions.store.list(drop).unwrap();
    session_list::apply(listings, ListPurpose::Picker, &mut tui.app.shared, &mut tui.app.feedback);
    snapshot("sessions", &mut tui);
}
