//! Trusting a project's file from the screen.

use std::fs;

use super::Tui;
use crate::support::Home;

#[test]
fn the_file_is_reviewed_trusted_and_revoked() {
    let home = Home::empty();
    let check_out = |text: &str| fs::write(home.cwd().join("indoubt.toml"), text).unwrap();
    let is_trusted = || home.run("trust --dry-run").call()["trusted"] == true;
    check_out("[peers.shop]\ncontract = 'read'");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("Taps ignore parts").press(":trust\r").sees("contract = \"read\"").sees("a trust");
    check_out("[peers.shop]\nhints = 'trust'");
    tui.press("a").sees("is trusted until");
    assert!(!is_trusted(), "only what was shown is trusted");

    tui.press(":trust\r").sees("hints = \"trust\"").press("a").sees("is trusted until");
    assert!(is_trusted());
    tui.press(":untrust\r").sees("no longer trusted");
    assert!(!is_trusted());
}
