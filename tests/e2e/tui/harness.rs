//! Playbooks, conversations, breakpoints and faults, from the screen.

use super::{CTRL_S, Tui};
use crate::harness::playbook::{charge, orders, write};
use crate::support::{Api, Client, Home, Model, Server, Transport, VERIFY};

const CTRL_U: &str = "\x15";

#[test]
fn a_playbook_stops_at_a_breakpoint_takes_edits_and_is_compensated() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let last = charge("C", "").replacen("order = 'C'", "order = '{{steps.B.text}}'", 1);
    write(&home, &[charge("A", ""), charge("B", ""), last].concat());
    let mut tui = Tui::start(&home, &[]);
    tui.press("bstate:nonsense\r").sees("nonsense").press(CTRL_U).press("name:charge B\r").sees("breakpoints set");
    tui.sees("Calls · ◉ name:charge B").press("Bname:charge edited\r").sees("breakpoints set");
    tui.press(":run playbook\r").sees("its file").press("saga.toml\r").sees("◉ paused").sees("◉ name:charge B");
    assert_eq!(orders(&server), ["A"]);
    tui.press("gX").sees("Press x to stop it");
    tui.press("G").sees("◉ paused   It is stopped at a breakpoint");

    tui.press("Ga").sees("Press p to continue").press("e").sees("Edit and continue");
    tui.press(CTRL_U).press("edited\r").sees("before its result was passed on");
    tui.press("e").sees("Edit the result").sees("\"charged\"");
    // To the end of the line that holds the text, and back over it.
    tui.press("\x1b[B\x1b[B\x1b[B\x1b[B\x05\x7f-up\"").press(CTRL_S).sees("All 3 steps are done");
    assert_eq!(orders(&server), ["A", "edited", "charged-up"]);

    tui.press("gjU").sees("Compensate charge").press("y").sees("undo-A");
    server.awaits("refund");
    tui.press("gjU").sees("Compensate charge").press("y").sees("already compensates it");
    assert_eq!(server.got("refund").len(), 1);
}

#[test]
fn a_playbook_with_a_mistake_sends_nothing() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    write(&home, &(charge("A", "") + &charge("B", "tol = 1")));
    Tui::start(&home, &[]).press(":run playbook\rsaga.toml\r").sees("Nothing was sent").sees("saga.toml:");
    assert_eq!(server.arrivals().len(), 0);
}

#[test]
fn a_probe_says_what_it_will_send_and_waits_for_a_yes() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    home.configure(&format!(
        "[peers.shop]\n{}\n[peers.shop.tools.invoice]\n{VERIFY}\nsettle = '50ms'",
        server.address()
    ));
    let mut tui = Tui::start(&home, &[]);
    tui.press("3").sees("lookup").press("gjj!").sees("Probe shop invoice").press("A\r").sees("real writes:");
    assert_eq!(server.ran(), 0);
    tui.press("W").sees("broken");
    assert_eq!(server.ran(), 2);
}

#[test]
fn a_conversation_is_approved_followed_up_forked_and_cancelled() {
    let server = Server::standard(Transport::Stdio);
    let model = Model::scripted(Api::Anthropic, |request| match request.nth {
        1 | 4 => request.call(&[("shop__charge", r#"{"order": "A"}"#), ("shop__charg", "{")]),
        2 => request.say("It is paid.\x1b]0;title\x07"),
        3 => request.say("You are welcome."),
        _ => _ = request.play(&request.events("Let me think about it", &[])[..4]).await_disconnect(),
    });
    let home = model.with("", &server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.press("6").sees("Press M").press("MCharge A\r").sees("‖ held").sees("○ not sent").sees("a approve");
    assert_eq!(server.ran(), 0);
    tui.press("gjjaG").sees("It is paid.␛]0;title").sees("↳ charged").sees("u prompt").sees("tokens in");
    tui.press("uThanks\r").sees("You are welcome.").sees("K fork");
    assert!(model.latest().to_string().contains("It is paid."));

    tui.press("gjK").sees("fork at turn 1").press("\r").sees("fork of").sees("It was not run again");
    tui.sees("Let me thi").press("Gx").sees("It was cancelled").press("o").sees("Conversations");
    tui.press("\x1b[B\r").sees("You are welcome.").press("0").sees("had happened yet").press("$q").leaves();
    assert_eq!(server.charges(), (1, 1));
    assert!(!tui.written().contains("\x1b]0"));
}

#[test]
fn a_live_guard_is_given_faults_paused_and_stepped() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.press("F").sees("No tap is live");
    let client = Client::new(&home, &server, "--guard");
    client.call("charge", "A");
    tui.sees("F faults").press("Fcharge:vanish\r").sees("vanish").press(CTRL_U).press("charge:error=-32000\r");
    tui.sees("↯ charge:error=-32000:1");
    assert_eq!(client.call("charge", "B")["error"]["code"], -32000);

    tui.press("P").sees("◉ stepping");
    let asked = client.begin("charge", "C");
    tui.sees("◉ paused").press("GN").sees("before its result was passed on").press("Gp");
    assert_eq!(client.answer(asked)["result"]["content"][0]["text"], "charged");
    assert_eq!(orders(&server), ["A", "C"]);
}
