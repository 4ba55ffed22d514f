//! What a story says besides the verdict: an identity, and content that was withheld.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Tui;
use crate::support::{A2aPeer, Dialect, Home, Server, Transport, eventually, jwt};

fn clipboard(tui: &Tui) -> String {
    let written = tui.written();
    let encoded = written.rsplit("\x1b]52;c;").next().unwrap().split(['\x1b', '\x07']).next().unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

#[test]
fn a_story_and_its_copy_name_the_identity_that_was_used() {
    let server = Server::standard(Transport::Http);
    let token = jwt(json!({"sub": "u-17", "upn": "ana@example.com", "aud": "shop", "act": {"sub": "bot\u{1b}[2J"}}));
    let home = Home::with(&server, &format!("headers.Authorization = 'Bearer {token}'"));
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press("A\t40\r").sees("✓ done").sees("identity   user: ana@example.com (u-17)");
    tui.sees("acting     bot␛[2J").sees("audience   shop").press("y").sees("Copied");
    assert_eq!(serde_json::from_str::<Value>(&clipboard(&tui)).unwrap()["identity"]["subject"], "u-17");
}

#[test]
fn withheld_content_is_named_as_that_and_is_typed_again_for_a_replay() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "record = 'hash'");
    home.run("call shop charge order=A").ends("done 1");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("charge (withheld)").sees("answer     (withheld)").sees("only the size and a hash");
    tui.press("3").sees("lookup").press("1R").sees("type all of them again").sees("already run");
    assert!(!tui.screen().contains("[withheld:"), "{}", tui.screen());
    tui.press("B\r").sees("charge order=B");
    eventually("the replay", || (server.got("charge").len() == 2).then_some(()));
    assert_eq!(server.got("charge")[1].arguments(), &json!({"order": "B"}));
}

#[test]
fn a_peer_that_has_only_rules_is_not_taken_for_one_that_is_down() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "[peers.tapped]\ncontract = 'read'");
    Tui::start(&home, &[]).press("3").sees("shop ✓ connected").sees("tapped ○ only rules");
}

#[test]
fn a_withheld_send_has_nothing_to_save_and_is_typed_again() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = courier.home("record = 'hash'");
    home.run("send courier first").ends("done 1");
    let mut tui = Tui::start(&home, &[]);
    assert!(!tui.sees("send (withheld)").sees("f follow up").screen().contains("w save"), "{}", tui.screen());
    assert!(!tui.press("\t").sees("[Arguments]").screen().contains("w save"), "{}", tui.screen());
    tui.press("e").sees("Its message was withheld").sees("What to tell the agent").press("second\r");
    let sent = eventually("the replay", || courier.got("send").into_iter().nth(1));
    assert_eq!(sent.params["message"]["parts"], json!([{"text": "second"}]));
}

#[test]
fn a_url_that_served_no_card_leaves_no_heading() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let cardless = A2aPeer::on(Dialect::Rpc, "card", |request| request.hang_up());
    let home = courier.home("");
    home.run(&format!("send {} hello", cardless.url())).ends("not_run 0");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("not run").press("3").sees("Ships orders.");
    assert!(!tui.screen().contains("as it was recorded"), "{}", tui.screen());
}

#[test]
fn the_demo_asks_for_no_key_that_the_past_refuses() {
    let mut home = Home::empty();
    home.export("TMPDIR", home.cwd().to_str().unwrap());
    let mut tui = Tui::start(&home, &["demo"]);
    tui.sees("list_orders").press(",").sees("Press $ to go on with the demo").press("$").sees("● live");
    assert!(!tui.screen().contains("Press $"), "{}", tui.screen());
}
