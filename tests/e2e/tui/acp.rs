//! An ACP server, from the screen.

use super::Tui;
use crate::protocol::acp::two_agent_server;
use crate::support::Home;

#[test]
fn a_message_goes_to_the_agent_that_is_chosen_in_the_catalog() {
    let server = two_agent_server();
    let home = Home::with(&server, "protocol = 'acp'");
    let mut tui = Tui::start(&home, &[]);
    tui.press("3").sees("shop").press("\r").sees("clerk").press("G").sees("Files.");
    tui.press("\r").sees("Send to shop: clerk").press("go\r").sees("✓ done").sees("this is clerk");
    tui.press("4").sees("create run").sees("list agents").press("q").leaves();
}

#[test]
fn a_session_that_has_ended_is_still_told_in_acps_words() {
    let server = two_agent_server();
    let home = Home::with(&server, "protocol = 'acp'");
    home.run("send shop go --agent clerk").ends("done 1");
    let recording = home.recordings().remove(0);
    let mut tui = Tui::start(&home, &["open", recording.to_str().unwrap()]);
    tui.sees("send to shop").press("4").sees("→ create run").sees("← run ").sees("/agents");
    tui.press("3").sees("2 agents");
}

#[test]
fn a_withheld_message_is_typed_again_with_its_agent() {
    let server = two_agent_server();
    let home = Home::with(&server, "protocol = 'acp'\nrecord = 'hash'");
    home.run("send shop go --agent clerk").ends("done 1");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("send (withheld)").press("e").sees("if the server has several");
    tui.press("again\t\t\t\t\tcourier\r").sees("this is courier");
}
