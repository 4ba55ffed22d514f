//! `v` on a doubt that has no verify rule.

use super::Tui;
use crate::lookup::shop;
use crate::support::{Home, Transport, Turn};

#[test]
fn the_operator_points_at_the_effect_and_the_rule_settles_the_next_doubt() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::with(&server, "# keep this");
    home.run("call shop charge order=A-17").ends("in_doubt 0-1");
    let mut tui = Tui::start(&home, &[]);
    tui.press("2").sees("one of the peer's reads").press("v").sees("Look for its effect with").sees("order=A-17");
    assert!(!tui.screen().contains("get_refund"));
    tui.press("\r").sees("Look for the effect with lookup").press("\r").sees("[0] {order: A-17}");
    tui.press("k\r").sees("that is a whole list").press("n").sees("another read");
    tui.press("j\r").sees("[peers.shop.tools.charge]").sees("save the rule");
    assert_eq!(home.verdicts("name:charge"), ["in_doubt 0-1"]);
    tui.press("y").sees("The rule is saved").sees("Nothing needs you.").press("q").leaves();

    assert!(std::fs::read_to_string(home.path().join("config.toml")).unwrap().contains("# keep this"));
    home.run("call shop charge order=B-20").ends("done 1");
    assert_eq!((home.verdicts("name:charge"), server.charges()), (vec!["done 1".to_owned(); 2], (2, 2)));
}

#[test]
fn the_operator_edits_the_read_and_marks_the_call_as_not_run() {
    let server = shop(Transport::Stdio, Turn::hang_up);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A-17").ends("in_doubt 0-1");
    let mut tui = Tui::start(&home, &[]);
    tui.press("2").sees("v verify").press("v").sees("Look for its effect with");
    tui.press("\r").sees("Look for the effect with lookup").press("0\r").sees("charges: 0 items").sees("no proof");
    assert_eq!(server.awaits("lookup").arguments()["order"], "A-170");
    tui.press("m").sees("rest on your word").press("N").sees("marked as not run").press("q").leaves();
    assert_eq!(home.verdicts("name:charge"), ["not_run 0"]);
}
