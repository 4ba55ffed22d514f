//! A server's questions: when their forms open, and the one answer that comes of them.

use serde_json::{Value, json};

use super::snapshots::snapshot;
use super::{LIBRARY, TestApp};
use crate::runtime::Action;
use crate::tui::overlays::Overlay;
use crate::tui::worker::reply::Reply;
use crate::tui::worker::request::Request;
use crate::util::text::is_terminal_control;

impl TestApp {
    /// Lets the operator have looked at a form that opened by itself.
    fn acknowledge_form(&mut self) -> &mut TestApp {
        let Some(Overlay::Form(form)) = self.app.feedback.overlays.last_mut() else {
            panic!("no form in\n{}", self.screen())
        };
        form.opened_at = None;
        self
    }

    /// Keeps a form as fresh as when it opened, however slowly the test runs.
    fn keep_form_fresh(&mut self) -> &mut TestApp {
        let Some(Overlay::Form(form)) = self.app.feedback.overlays.last_mut() else {
            panic!("no form in\n{}", self.screen())
        };
        form.opened_at = form.opened_at.map(|since| since + std::time::Duration::from_secs(3_600));
        self
    }
}

#[track_caller]
fn answer(tui: &mut TestApp) -> Value {
    match &tui.requests()[..] {
        [Request::Act { action: Action::Answer { question: 0, responses: Some(all), .. }, .. }] => all.clone().into(),
        _ => panic!("not exactly one answer in\n{}", tui.screen()),
    }
}

/// The library's session as one of this process's own, whose question comes after `before` has been done.
fn owned(before: impl FnOnce(&mut TestApp)) -> TestApp {
    let mut tui = TestApp::empty("");
    tui.app.shared.sessions.owned = vec![tui.app.shared.loader.home.sessions().join("0.jsonl")];
    before(&mut tui);
    tui.begin(LIBRARY);
    tui
}

#[test]
fn views_and_overlays() {
    let cases = [
        ("question_story", "2 G"),
        ("question_form", "G i 9 9 enter"),
        ("question_url", "G i 7 enter"),
        ("question_sampling", "G i 7 enter x enter"),
    ];
    std::thread::scope(|scope| {
        for (name, keys) in cases {
            scope.spawn(move || snapshot(name, TestApp::closed_library().press(keys)));
        }
    });
}

#[test]
fn every_input_request_is_gathered_into_one_answer() {
    for mut tui in [TestApp::library(LIBRARY), TestApp::closed_library()] {
        tui.press("G i 7 tab right tab space right space enter").acknowledge_form().press("enter");
        assert!(tui.shows("3 of 3").requests().is_empty());
        let given = answer(tui.paste("A match.").press("enter"));
        assert_eq!(
            given["terms"],
            json!({"action": "accept", "content": {"days": 7, "branch": "s", "extras": ["map"]}})
        );
        assert_eq!(
            (&given["fee"], &given["blurb"]["content"]["text"]),
            (&json!({"action": "accept"}), &json!("A match."))
        );
    }
}

#[test]
fn each_input_request_can_be_declined() {
    let given = answer(
        TestApp::library(LIBRARY)
            .press("G i ctrl-x")
            .acknowledge_form()
            .press("ctrl-x")
            .acknowledge_form()
            .press("ctrl-x"),
    );
    assert_eq!(given, json!({"terms": {"action": "decline"}, "fee": {"action": "decline"}, "blurb": null}));
}

#[test]
fn an_answer_that_does_not_fit_is_not_sent_even_on_insisting() {
    TestApp::library(LIBRARY).press("G i 9 9 ctrl-s ctrl-s").shows("1 of 3").shows("maximum of 28");
}

#[test]
fn closing_a_form_sends_nothing_and_loses_nothing() {
    let mut tui = TestApp::library(LIBRARY);
    tui.press("G i 1 esc i 4 enter esc g G i")
        .shows("2 of 3")
        .acknowledge_form()
        .press("enter")
        .paste("A mat")
        .press("esc i");
    assert!(tui.requests().is_empty());
    let given = answer(tui.paste("ch.").press("enter"));
    assert_eq!(
        (&given["terms"]["content"]["days"], &given["blurb"]["content"]["text"]),
        (&json!(14), &json!("A match."))
    );
}

#[test]
fn a_repeated_enter_does_not_accept_the_next_input_request() {
    TestApp::library(LIBRARY)
        .press("G i 7 enter")
        .keep_form_fresh()
        .press("enter")
        .shows("only just opened")
        .shows("2 of 3");
}

#[test]
fn the_model_sees_a_transcript_only_on_the_key_for_that_and_may_fail() {
    let mut tui = TestApp::library(LIBRARY);
    assert!(tui.press("G i 7 enter x enter x ctrl-g esc").requests().is_empty());
    tui.app.shared.has_model = true;
    for result in [Err(anyhow::anyhow!("it is down")), Ok(json!({"model": "m"}))] {
        let Some(Request::Sample { question_ref, .. }) = tui.press("esc i x ctrl-g").requests().pop() else { panic!() };
        assert!(tui.press("i").shows("still writing").requests().is_empty());
        tui.app.handle_reply(Reply::Sampled(question_ref, result));
    }
    assert_eq!(answer(&mut tui)["blurb"], json!({"model": "m"}));
}

#[test]
fn a_form_opens_by_itself_only_for_our_own_call_and_an_idle_keyboard() {
    owned(|_| {}).keep_form_fresh().press("ctrl-x").shows("only just opened").shows("1 of 3");
    assert!(TestApp::library(LIBRARY).app.feedback.overlays.is_empty());
    let is_typing = |tui: &mut TestApp| {
        tui.app.typing.last_key_at = Some(std::time::Instant::now() + std::time::Duration::from_secs(3_600));
    };
    assert!(owned(is_typing).app.feedback.overlays.is_empty());
    assert!(matches!(
        owned(|tui| tui.press("/").app.typing.last_key_at = None).app.feedback.overlays[..],
        [Overlay::Prompt(_)]
    ));
}

#[test]
fn a_long_url_can_be_read_to_its_end() {
    let mut tui = TestApp::library(&LIBRARY.replace("loan=7", &format!("{}THE-END", "x".repeat(2_000))));
    assert!(!tui.press("G i 7 enter").shows("pgdn and pgup scroll").screen().contains("-END"));
    tui.press("pgdn pgdn pgdn").shows("-END").shows("That page is at pay.example.");
}

#[test]
fn no_control_character_from_a_server_reaches_a_cell() {
    let words = ["lent?", "Days", "North", "A bag", "loan=7", "Emma", "Rules", "book://", "covers.", "image/", "1.2"];
    let add_controls = |text: String, word: &&str| text.replace(word, &format!(r"{word}\u001b[2J\u0007\u009b\u202e注"));
    let (header, records) = LIBRARY.split_once('\n').unwrap();
    let mut tui = TestApp::library(&format!("{header}\n{}", words.iter().fold(records.to_owned(), add_controls)));
    tui.press("G i").shows("lent?␛[2J").shows("North␛[2J").shows("A bag␛[2J");
    for name in "7 enter x enter esc g e esc j j j 3 g G k k enter".split_whitespace() {
        let screen = tui.press(name).screen();
        assert!(!screen.contains(|character| character != '\n' && is_terminal_control(character)), "{screen:?}");
    }
}

#[test]
fn every_form_can_be_drawn_on_the_smallest_screen() {
    let mut tui = TestApp::library(LIBRARY);
    tui.resize(40, 12);
    tui.press("G i").shows("Days").press("7 tab tab").shows("[x]").press("enter").shows("Pay the fee");
    tui.press("x enter").shows("reply");
}
