//! A server's questions and tasks, from the screen.

use std::fs;

use serde_json::json;

use super::{CTRL_X, RIGHT, Tui};
use crate::protocol::mcp::elicitation::{asking, form, sampling};
use crate::protocol::mcp::tasks::Shop;
use crate::support::{Api, Client, Generation, Home, Model, Transport, eventually};

const CTRL_G: &str = "\x07";
const CTRL_T: &str = "\x14";

#[test]
fn a_form_opens_by_itself_and_its_answer_belongs_to_the_one_attempt() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = asking(transport, generation, "elicitation/create", form);
        let home = Home::with(&server, "");
        let mut tui = Tui::start(&home, &[]);
        tui.open_charge().press("A\r").sees("Answer shop charge").sees("Charge ␛[2J it?");
        tui.press(RIGHT).press("\r").sees("✓ done").sees(r#""depot": "Oslo""#).sees(r#""ok": true"#);
        assert_eq!((server.ran(), home.verdicts("")), (1, vec!["done 1".to_owned()]));
    }
}

#[test]
fn a_url_is_opened_only_on_its_key() {
    let page = || json!({"mode": "url", "message": "Pay here", "url": "https://pay.example/a17"});
    for (key, action) in [(CTRL_X, r#""decline""#), ("\r", r#""accept""#), (CTRL_T, r#""accept""#)] {
        let server = asking(Transport::Stdio, Generation::Legacy, "elicitation/create", page);
        let mut home = Home::with(&server, "");
        fs::write(home.cwd().join("browser.sh"), "echo \"$1\" >opening; mv opening opened").unwrap();
        home.export("BROWSER", "sh browser.sh");
        let mut tui = Tui::start(&home, &[]);
        tui.open_charge().press("A\r").sees("That page is at pay.example").press(RIGHT).press(key).sees(action);
        tui.press("q").leaves();
        let opened = || fs::read_to_string(home.cwd().join("opened")).ok();
        match key {
            CTRL_T => assert_eq!(eventually("the browser", opened), "https://pay.example/a17\n"),
            _ => assert_eq!(opened(), None),
        }
    }
}

#[test]
fn the_model_replies_once_it_is_allowed_to() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = asking(Transport::Http, generation, "sampling/createMessage", sampling);
        let model = Model::scripted(Api::OpenAi, |request| request.say("Hardly."));
        let home = model.with("", &server, "");
        let mut tui = Tui::start(&home, &[]);
        tui.open_charge().press("A\r").sees("ctrl-g model").sees("user: Is A-17 fraud?");
        assert!(model.requests().is_empty());
        tui.press(RIGHT).press(CTRL_G).sees(r#""text": "Hardly.""#);
        assert_eq!((model.requests().len(), server.ran()), (1, 1));
    }
}

#[test]
fn a_question_that_an_ended_session_left_is_answered() {
    let server = asking(Transport::Http, Generation::Modern, "elicitation/create", form);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A").ends("needs_input 0-1");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("i answer").press("i").sees("Answer shop charge").press(RIGHT).press("\r").sees("✓ done");
    assert_eq!(server.charges(), (2, 1));
}

#[test]
fn a_tapped_clients_question_is_only_shown() {
    let server = asking(Transport::Stdio, Generation::Legacy, "elicitation/create", form);
    let home = Home::with(&server, "");
    let client = Client::new(&home, &server, "");
    client.begin("charge", "A");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("waits for your agent to answer").sees("(ok, depot)").press("i").sees("Its question is for your agent");
}

#[test]
fn a_task_asks_and_is_answered() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let shop = Shop::new(generation, "input_required");
        let home = Home::with(&shop.server, "");
        let mut tui = Tui::start(&home, &[]);
        tui.press("3").sees("invoice").press("gj\r").sees("Call shop charge").press("\r").sees("Answer shop charge");
        tui.press(RIGHT).press("\r").sees("✓ done").sees("charged");
        assert_eq!(shop.server.got("charge").len(), 1);
    }
}

#[test]
fn an_orphaned_task_is_attached_to() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let shop = Shop::new(generation, "working");
        let home = Home::with(&shop.server, "");
        let call = home.spawn("call shop charge order=A");
        shop.server.awaits("tasks/get");
        call.signal(nix::sys::signal::Signal::SIGKILL);
        let mut tui = Tui::start(&home, &[]);
        tui.sees("⚑ orphan").press("t").sees(" running");
        shop.set("completed");
        tui.sees("✓ done").sees("charged");
        assert_eq!(shop.server.got("charge").len(), 1);
    }
}
