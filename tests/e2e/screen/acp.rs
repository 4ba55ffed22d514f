//! An ACP server, from the screen.

use super::Tui;
use crate::acp::office;
use crate::support::Home;

#[test]
fn a_message_goes_to_the_agent_that_is_chosen_in_the_catalog() {
    let server = office();
    let home = Home::with(&server, "protocol = 'acp'");
    let mut tui = Tui::start(&home, &[]);
    tui.press("3").sees("shop").press("\r").sees("clerk").press("G").sees("Files.");
    tui.press("\r").sees("Send to shop: clerk").press("go\r").sees("✓ done").sees("this is clerk");
    tui.press("4").sees("create run").sees("list agents").press("q").leaves();
}
