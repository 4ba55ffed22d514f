//! A coding agent's session in the Agent view.

use std::io::Write;

use serde_json::{Value, json};

use super::snapshots::snapshot;
use super::{Effect, TestApp};
use crate::tui::keymap::ViewId;
use crate::util::text::is_terminal_control;

pub const SESSION: &str = include_str!("../../../recordings/coding-agent.jsonl");

/// The header, the agent and its link.
fn opening() -> String {
    SESSION.split_inclusive('\n').take(4).collect()
}

fn message(thread: &str, part: Value) -> String {
    format!("{}\n", json!({"t": 1, "message": {"thread": thread, "part": part}}))
}

fn text(thread: &str, text: &str) -> String {
    message(thread, json!({"type": "text", "text": text}))
}

fn call(thread: &str, id: &str, parent: Option<&str>) -> String {
    let observed = json!({"link": 1, "id": id, "source_id": id, "thread": thread, "parent": parent,
        "method": "tools/call", "name": id, "arguments": {"json": {}}, "is_read": true});
    let outcome = json!({"link": 1, "id": id, "how": "success"});
    format!("{}\n{}\n", json!({"t": 1, "observed": observed}), json!({"t": 1, "outcome": outcome}))
}

fn opened(recording: &str) -> TestApp {
    let mut tui = TestApp::on_files(&[recording]);
    tui.press("6");
    tui
}

fn selected_name(tui: &TestApp) -> Option<String> {
    tui.selected().map(|call_ref| tui.app.shared.get(call_ref).1.target.name.to_string())
}

#[test]
fn the_start_the_end_and_a_subagent() {
    snapshot("transcript_start", &mut opened(SESSION));
    snapshot("transcript_end", opened(SESSION).press("G k k k k"));
    snapshot("transcript_subagent", opened(SESSION).press("j j j j l j j enter"));
}

#[test]
fn one_key_goes_from_a_call_into_its_subagent_and_back() {
    let mut tui = TestApp::on_files(&[SESSION]);
    tui.press("/ n a m e : G r e p enter Z").shows("▾ Explore").shows("List every place");
    assert_eq!((tui.app.panes.view, selected_name(&tui).as_deref()), (ViewId::Agent, Some("Grep")));
    tui.press("j Z");
    assert_eq!((tui.app.panes.view, selected_name(&tui).as_deref()), (ViewId::Calls, Some("Read")));
    tui.press("Z h").shows("▸ Explore");
    assert!(!tui.screen().contains("List every place"));
}

#[test]
fn the_past_has_only_what_had_been_said() {
    let mut tui = opened(SESSION);
    tui.press("0")
        .press(&". ".repeat(12))
        .shows("running")
        .shows("▾ Explore  1 turn · 0 calls")
        .shows("tokens 20.3k in, 256 out");
    assert!(!tui.screen().contains("Grep") && !tui.screen().contains("turn 2"), "{}", tui.screen());
    tui.press("$").shows("without checking.");
}

#[test]
fn a_live_session_is_followed_until_the_user_scrolls_away() {
    let mut tui = TestApp::with(&(opening() + &(0..40).map(|n| text("", &format!("line {n}."))).collect::<String>()));
    let append = |tui: &mut TestApp, words: &str| {
        tui.sessions[0].write_all(text("", words).as_bytes()).unwrap();
        tui.settle();
    };
    tui.press("6").shows("line 39.");
    append(&mut tui, "first news");
    tui.shows("first news").press("k");
    append(&mut tui, "second news");
    assert!(!tui.screen().contains("second news"));
    tui.shows("G follows").press("G").shows("second news");
}

#[test]
fn a_reply_that_is_taller_than_the_screen_is_scrolled_and_copied() {
    let reply = (0..100).map(|n| format!("- row {n}.\n")).collect::<String>();
    let mut tui = opened(&(opening() + &text("", &reply) + &text("", "the next")));
    tui.shows("row 0.").press("j").shows("row 20.").press("pgdn pgdn pgdn").shows("… 40 more lines").shows("the next");
    tui.press("k l pgdn pgdn y").shows("row 80.");
    assert!(matches!(&tui.app.feedback.effects[..], [Effect::Copy(copied)] if *copied == reply));
}

#[test]
fn a_subagent_moves_under_its_call_whichever_comes_first_and_never_under_itself() {
    let started_by =
        |thread: &str, id: &str| message(thread, json!({"type": "subagent", "started_by": id, "name": thread}));
    let records = [
        started_by("early", "Spawn"),
        text("", "between"),
        call("", "Spawn", None),
        call("circle", "Own", None),
        started_by("circle", "Own"),
        call("", "Script", None),
        call("", "Step", Some("Script")),
    ];
    let screen = opened(&(opening() + &records.concat())).screen();
    let rows = ["● between", "│ ✓ Spawn", "│   ▸ early", "│ ▸ circle", "│ ✓ Script", "│   ✓ Step"];
    assert!(screen.lines().skip(2).zip(rows).all(|(shown, row)| shown.contains(row)), "{screen}");
}

#[test]
fn no_control_character_from_a_transcript_reaches_a_cell() {
    let words = ["cent", "round", "Explore", "claude-haiku", "shop", "cargo", "running 4"];
    let hostile = words
        .iter()
        .fold(SESSION.to_owned(), |text, word| text.replace(word, &format!(r"{word}\u001b[2J\r\u009b\u202e注文")));
    let mut tui = opened(&hostile);
    for (width, height) in [(40, 12), (180, 40)] {
        tui.resize(width, height);
        tui.press("g");
        for _ in 0..30 {
            let screen = tui.press("l j").screen();
            assert!(!screen.contains(|character| character != '\n' && is_terminal_control(character)), "{screen:?}");
        }
    }
    tui.press("g").shows("␛[2J");
}

#[test]
fn a_command_is_shown_without_its_colour_codes_and_cannot_be_replayed() {
    let mut tui = opened(&SESSION.replace("running 4", r"\u001b[1;32mrunning\u001b[0m 4"));
    tui.press("1 / c a r g o enter Z").shows("$ cargo test cart").shows("↳ running 4 tests");
    tui.press("R").shows("only the agent can run");
    assert!(tui.requests().is_empty() && tui.app.feedback.overlays.is_empty());
}
