//! A2A sends and their tasks: what is shown, and what each key asks of the worker.

use std::io::Write;

use serde_json::{Value, json};

use super::snapshots::snapshot;
use super::{COURIER, TestApp};
use crate::engine::Goal;
use crate::runtime::{Action, ActionReply, ArgumentInput};
use crate::tui::effect::Effect;
use crate::tui::worker::reply::Reply;
use crate::tui::worker::request::Request;
use crate::util::text::is_terminal_control;

const ORPHAN: &str = "emtnpaph";

fn courier(recording: &str) -> TestApp {
    let mut tui = TestApp::empty("[peers.courier]\nprotocol = 'a2a'\nurl = 'http://127.0.0.1:46207/'");
    tui.begin(recording);
    tui.app.panes.selection_moved_at = None;
    tui
}

/// The recording, with one more step for a task of the orphan's.
fn with_step(task: &str, step: &str) -> String {
    format!("{COURIER}{}\n", json!({"t": 20_000_000, "task": {"call": ORPHAN, "task": task, "step": step}}))
}

#[track_caller]
fn sent(tui: &mut TestApp) -> Value {
    match &tui.requests()[..] {
        [Request::Call(new)] if let ArgumentInput::Json(message) = &new.input => {
            assert!(new.peer.is_agent());
            assert!(new.tool == "send");
            message.clone().into()
        }
        _ => panic!("not exactly one send in\n{}", tui.screen()),
    }
}

#[track_caller]
fn action(tui: &mut TestApp) -> Action {
    match &tui.requests()[..] {
        [Request::Act { action, .. }] => action.clone(),
        _ => panic!("not exactly one action in\n{}", tui.screen()),
    }
}

#[test]
fn views_and_overlays() {
    let cases = [
        ("agent_artifact", COURIER.to_owned(), "g"),
        ("agent_question", COURIER.to_owned(), "g j i"),
        ("agent_orphans", COURIER.to_owned(), "2 G O"),
        ("agent_skill", COURIER.to_owned(), "3 g j"),
        ("agent_form", COURIER.to_owned(), "3 g j enter"),
        ("agent_cancel_requested", with_step("job-3", "cancel"), "G"),
        ("agent_spare_task", with_step("job-4", "found"), "G x"),
    ];
    std::thread::scope(|scope| {
        for (name, recording, keys) in cases {
            scope.spawn(move || snapshot(name, courier(&recording).press(keys)));
        }
    });
}

#[test]
fn an_agents_heading_shows_its_card() {
    courier(COURIER).press("3 g").shows("JSON-RPC 1.0 at http://127.0.0.1:46207/").shows("can do     streaming");
}

#[test]
fn a_skills_form_sends_a_message_unless_it_is_empty() {
    let mut tui = courier(COURIER);
    assert!(tui.press("3 g j enter enter").shows("the message is empty").requests().is_empty());
    tui.press("esc").paste("Ship B-1").press("tab").paste(r#"{"kg": 2}"#).press("enter");
    assert_eq!(sent(&mut tui)["parts"], json!([{"text": "Ship B-1"}, {"data": {"kg": 2}}]));
}

#[test]
fn a_message_that_equals_a_send_in_doubt_asks_first() {
    let mut tui = courier(COURIER);
    tui.press("3 g j enter").paste("Collect A-09").press("enter");
    assert!(tui.shows("asked for exactly this").requests().is_empty());
}

#[test]
fn a_question_is_announced_once_and_is_answered_and_never_retried() {
    let mut tui = courier(COURIER);
    tui.press("g j");
    assert_eq!(tui.app.feedback.effects.iter().filter(|effect| matches!(effect, Effect::Alert(_))).count(), 1);
    assert!(tui.press("r").shows("nothing to retry").press("i enter").shows("Type what").requests().is_empty());
    assert_eq!(sent(tui.paste("Next door").press("enter"))["taskId"], "job-2");
}

#[test]
fn an_ended_task_is_continued_verified_and_edited() {
    let mut tui = courier(COURIER);
    assert_eq!(sent(tui.press("g f").paste("And another").press("enter"))["taskId"], "job-1");
    assert!(matches!(action(tui.press("v")), Action::Order { goal: Goal::Verify, .. }));
    let requests = tui.press("e").shows("has already run").paste("0").press("enter").requests();
    let [Request::Replay { edit: Some(edit), .. }] = &requests[..] else { panic!("no replay") };
    assert_eq!(Value::from(edit.clone()), json!({"role": "ROLE_USER", "parts": [{"text": "Ship A-170"}]}));
}

#[test]
fn an_orphan_is_attached_to_cancelled_or_marked() {
    let mut tui = courier(COURIER);
    assert!(matches!(action(tui.press("G t")), Action::Order { goal: Goal::Attach, .. }));
    assert!(matches!(action(tui.press("x")), Action::Cancel));
    assert!(matches!(action(tui.press("m N r")), Action::Resolve { ran: true }));
    assert!(matches!(&tui.press("g O y").requests()[..], [Request::CancelAll(all)] if all.len() == 1));
}

#[test]
fn only_the_spare_task_can_be_cancelled() {
    let action = action(courier(&with_step("job-4", "found")).press("G x s"));
    assert!(matches!(action, Action::CancelTasks { only: Some(id), .. } if id == "job-4"));
}

#[test]
fn a_cancellation_that_is_not_confirmed_is_never_shown_as_one() {
    let mut tui = courier(&with_step("job-3", "cancel"));
    let Some(Request::Act { locator, attempts, action }) = tui.press("G x").requests().pop() else { panic!() };
    tui.app.handle_reply(Reply::Acted {
        locator,
        attempts,
        action,
        message: ActionReply::new("cancel requested".into()),
    });
    tui.settle();
    tui.shows("Cancel requested, and not confirmed").shows("⊘ requested");
}

#[test]
fn no_control_character_from_an_agent_reaches_a_cell() {
    let tail = r"\u001b[2J\u0007\u009b\u202e";
    let words = ["job-", "label", "Leith", "Nobody", "Moves", "Ships", "text/pl"];
    // In an event, the JSON may itself be inside a string.
    let add_controls = |line: &str| {
        let tail = if line.contains(r#"\"jsonrpc\""#) { tail.replace('\\', r"\\") } else { tail.into() };
        words.iter().fold(format!("{line}\n"), |text, word| text.replace(word, &format!("{word}{tail}")))
    };
    let mut tui = courier(&COURIER.lines().map(add_controls).collect::<String>());
    tui.resize(180, 40);
    tui.press("g").shows("Leith␛[2J").press("j").shows("Nobody␛[2J");
    for name in "g f esc e esc j i esc j m esc O esc 3 g j enter".split_whitespace() {
        let screen = tui.press(name).screen();
        assert!(!screen.contains(|character| character != '\n' && is_terminal_control(character)), "{screen:?}");
    }
}

#[test]
fn a_heading_says_what_was_found_out_about_the_card() {
    let cases = [
        (json!({"signature": "verified"}), "✓ signature verified"),
        (json!({"signature": "invalid", "changed": ["skills"]}), "✗ signature invalid  ⚑ card changed"),
        (json!({"signature": "unsigned"}), "signature  unsigned"),
    ];
    for (mut card, shown) in cases {
        card["peer"] = "79429024a33d02e148e68f6294fb0400".into();
        let mut lines: Vec<_> = COURIER.lines().map(str::to_owned).collect();
        lines.insert(2, format!(r#"{{"t":3447484,"card":{card}}}"#));
        courier(&(lines.join("\n") + "\n")).press("3 g").shows(shown);
    }
}

#[test]
fn a_signature_that_is_checked_after_its_card_was_shown_is_marked() {
    let mut tui = TestApp::with(COURIER);
    assert!(!tui.press("3 g j").shows("can do     streaming").screen().contains("signature"));
    let card = json!({"peer": "79429024a33d02e148e68f6294fb0400", "signature": "invalid"});
    writeln!(tui.sessions[0], r#"{{"t":20000000,"card":{card}}}"#).unwrap();
    tui.settle();
    tui.shows("✗ signature invalid").shows("signature  invalid");
}

#[test]
fn a_heading_gives_up_its_status_before_a_mark() {
    let card = json!({"peer": "79429024a33d02e148e68f6294fb0400", "signature": "unchecked", "changed": ["skills"]});
    let mut tui = courier(&format!("{COURIER}{}\n", json!({"t": 20_000_000, "card": card})));
    tui.press("3 g").resize(120, 36);
    tui.shows("courier ✓  ? signature unchecked  ⚑ card changed");
}

#[test]
fn every_http_reply_in_a_calls_wire_tab_has_its_request() {
    let mut tui = courier(COURIER);
    tui.press("g shift-tab z").resize(120, 80);
    let screen = tui.shows("→ SendStreamingMessage").screen();
    let mut is_asked = false;
    for line in screen.lines().filter(|line| line.contains('→') || line.contains("← HTTP")) {
        assert!(std::mem::replace(&mut is_asked, line.contains('→')) || is_asked, "{line} in\n{screen}");
    }
    assert!(screen.contains("← HTTP 200"), "{screen}");
}
