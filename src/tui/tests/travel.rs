//! Time travel, stats and waterfalls, on recordings.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use super::snapshots::snapshot;
use super::{COURIER, SHOP, TestApp};
use crate::session::{Filter, Stats};
use crate::tui::keymap::{BINDINGS, Group};
use crate::tui::overlays::picker::Choice;
use crate::tui::views::call_list::CallList;

const DEMO: &str = include_str!("../../../recordings/demo.jsonl");

fn mouse(tui: &mut TestApp, kind: MouseEventKind, column: u16, row: u16) {
    tui.app.handle_event(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
    tui.settle();
}

#[test]
fn screens() {
    let cases = [
        ("recording", "g"),
        ("travel_start", "0"),
        ("travel_trouble", "} } }"),
        ("travel_attention", "0 > > > 2"),
        ("stats", "5"),
        ("stats_past", "0 > > 5 j j"),
        ("waterfall", "g j tab tab tab z"),
    ];
    std::thread::scope(|scope| {
        for (name, keys) in cases {
            scope.spawn(move || snapshot(name, TestApp::on_files(&[DEMO]).press(keys)));
        }
    });
}

#[test]
fn after_any_move_every_list_and_sum_equals_a_fresh_one() {
    let mut tui = TestApp::on_files(&[SHOP, COURIER, DEMO]);
    let keys = [".", ".", ",", ",", ">", "<", "}", "{", "H", "L", "0", "$"];
    let mut random = fastrand::Rng::with_seed(3);
    tui.press("5");
    for _ in 0..300 {
        tui.press(random.choice(keys).unwrap());
        let app = &tui.app;
        let timeline = &tui.app.shared.sessions.timeline;
        for (list, mut fresh) in [
            (&app.panes.views.calls.list, CallList::of_all()),
            (&app.panes.views.attention.unfiltered, CallList::of_attention()),
        ] {
            fresh.restart();
            while fresh.advance(timeline, Instant::now()) {}
            assert!(list.rows.iter().map(|row| row.call_ref).eq(fresh.rows.iter().map(|row| row.call_ref)));
        }
        let sums = |stats: &Stats| stats.groups().map(|group| stats.tally(group).json()).collect::<Vec<_>>();
        assert_eq!(sums(&app.panes.views.stats.stats), sums(&Stats::of(timeline, &Filter::default())));
    }
}

#[test]
fn steps_pass_every_record_and_every_call_in_both_directions() {
    let mut tui = TestApp::on_files(&[SHOP, COURIER]);
    let known = |tui: &TestApp| {
        tui.app.shared.sessions.timeline.sessions.iter().map(|session| session.rows().count()).sum::<usize>()
    };
    let records = known(&tui);
    let calls = tui.app.panes.views.calls.list.rows.len();
    for count in (1..records).rev() {
        assert_eq!(known(tui.press(",")), count);
    }
    for count in 2..=records {
        assert_eq!(known(tui.press(".")), count);
    }
    assert!(!tui.press(".").app.shared.is_past());
    for count in (0..calls).rev() {
        assert_eq!(tui.press("<").app.panes.views.calls.list.rows.len(), count);
    }
    for count in 1..=calls {
        assert_eq!(tui.press(">").app.panes.views.calls.list.rows.len(), count);
    }
}

#[test]
fn problems_are_found_in_both_directions() {
    let mut tui = TestApp::on_files(&[DEMO]);
    let mut tour = |start: &str, key: &str| {
        let mut stops = vec![tui.press(start).app.shared.sessions.timeline.shown];
        while tui.press(key).app.feedback.toast.is_none() {
            stops.push(tui.app.shared.sessions.timeline.shown);
        }
        stops.split_off(1)
    };
    let forward = tour("0", "}");
    let mut backward = tour("$", "{");
    backward.reverse();
    assert!(forward.len() >= 4);
    assert_eq!(forward, backward);
}

#[test]
fn the_catalog_and_the_wire_know_nothing_of_the_future() {
    let mut tui = TestApp::on_files(&[DEMO]);
    tui.press("3").shows("courier").press("0").shows("Nothing of this kind had happened yet");
    assert!(!tui.press(">").shows("charge_card").screen().contains("courier"));
    tui.press("4 0").shows("1 of 1 ").press(". .").shows("3 of 3 ").press("$ 3").shows("courier");
}

#[test]
fn nothing_is_done_to_a_call_or_a_peer_in_the_past() {
    let mut tui = TestApp::with(SHOP);
    let actions = BINDINGS.iter().filter(|binding| matches!(binding.group, Group::Call | Group::Task | Group::Peers));
    for action in
        actions.filter(|binding| !["save", "view", "copy key", "copy rule", "linked", "turn"].contains(&binding.name))
    {
        for place in ["1 G", "1 g j", "3 j"] {
            tui.press("$ ,").press(place).app.panes.selection_moved_at = None;
            match action.keys.first() {
                Some(key) => tui.press(key),
                None => tui.press(":").paste(action.name).press("enter"),
            };
            tui.shows("This is the past");
            assert!(tui.app.feedback.overlays.is_empty(), "{}", action.name);
            assert!(tui.requests().is_empty(), "{}", action.name);
        }
    }
    tui.press("enter").shows("This is the past");
}

#[test]
fn what_is_recorded_meanwhile_stays_out_of_the_past() {
    let mut tui = TestApp::with(SHOP);
    let rows = tui.press("0 >").app.panes.views.calls.list.rows.len();
    tui.begin(COURIER);
    assert_eq!(tui.app.panes.views.calls.list.rows.len(), rows);
    tui.press("$").shows("courier");
}

#[test]
fn playing_skips_idle_time_and_ends_in_the_present() {
    let mut tui = TestApp::on_files(&[SHOP, DEMO]);
    let deadline = Instant::now() + Duration::from_secs(60);
    tui.press("+ + + + +").app.handle_event(super::key("space"));
    assert!(tui.app.shared.is_past());
    while tui.app.player.is_playing() {
        assert!(Instant::now() < deadline);
        tui.app.advance(Instant::now());
    }
    assert!(!tui.app.shared.is_past());
}

#[test]
fn the_mouse_scrubs_for_as_long_as_it_holds_the_timeline() {
    let mut tui = TestApp::on_files(&[DEMO]);
    let track = tui.app.hits.track().unwrap();
    mouse(&mut tui, MouseEventKind::Down(MouseButton::Left), track.x + 20, track.y);
    let later = tui.app.shared.sessions.timeline.shown.unwrap();
    mouse(&mut tui, MouseEventKind::Drag(MouseButton::Left), track.x + 5, 3);
    let earlier = tui.app.shared.sessions.timeline.shown.unwrap();
    mouse(&mut tui, MouseEventKind::Up(MouseButton::Left), track.x + 5, 3);
    mouse(&mut tui, MouseEventKind::Drag(MouseButton::Left), track.x + 30, track.y);
    assert!(earlier < later);
    assert!(tui.app.shared.sessions.timeline.shown == Some(earlier));
}

#[test]
fn a_picked_session_is_travelled_by_itself() {
    let mut tui = TestApp::with(SHOP);
    tui.begin(COURIER);
    tui.app.choose(Choice::Session(tui.app.shared.sessions.timeline.sessions[1].path().to_owned()));
    tui.settle();
    tui.press("0 >").shows("1 of 1 ").shows("courier").shows("space play");
    tui.app.choose(Choice::Session(tui.app.shared.sessions.timeline.sessions[0].path().to_owned()));
    tui.settle();
    tui.press("g j").shows("2 of 4 ").press("l").shows("2 of 10 ");
}

#[test]
fn stats_follow_the_filter_and_lead_to_their_calls() {
    let mut tui = TestApp::on_files(&[DEMO]);
    tui.press("5 /").paste("peer:courier").press("enter").shows("Stats 4 calls");
    tui.press("esc G enter").shows("1 of 1 / peer:shop name:refund");
}

#[test]
fn huge_and_deep_bodies_can_be_seen_in_every_view() {
    let bodies = [
        format!(r#"{{"text":"{}"}}"#, "x ".repeat(1 << 20)),
        format!(r#"{{"a":{}{}}}"#, "[".repeat(10_000), "]".repeat(10_000)),
    ];
    let mut recording = SHOP.lines().next().unwrap().to_owned();
    for (id, body) in bodies.iter().enumerate() {
        let request = format!(r#"{{"id":{id},"method":"tools/call","params":{{"name":"big","arguments":{body}}}}}"#);
        recording += &format!("\n{{\"t\":{id},\"send\":{{\"link\":1,\"json\":{request}}}}}");
        recording += &format!("\n{{\"t\":{id},\"recv\":{{\"link\":1,\"json\":{{\"id\":{id},\"result\":{body}}}}}}}");
    }
    let mut tui = TestApp::on_files(&[&(recording + "\n")]);
    tui.press("g").shows("2 MiB; see the Result tab").press("tab tab").shows("\"x x x");
    tui.press("j").shows(r#""a": ["#).press("enter G h g h esc tab tab 4 k k k 5 , , , $");
}
