//! Logging in and out, from the screen.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{CTRL_X, RIGHT, Tui};
use crate::support::{Generation, Home, Issuer, MARK, browse, eventually};

const CTRL_Y: &str = "\x19";

impl Tui {
    /// Copies the URL of the login form's page.
    fn copies_page(&mut self) -> String {
        let copies = |tui: &Tui| Vec::from_iter(tui.written().split("\x1b]52;c;").skip(1).map(str::to_owned));
        let before = copies(self).len();
        self.sees("Log in at this page").press(CTRL_Y);
        let copy = eventually("the copy", || Some(copies(self).get(before)?.split_once('\x1b')?.0.to_owned()));
        String::from_utf8(BASE64_STANDARD.decode(copy).unwrap()).unwrap()
    }
}

#[test]
fn a_login_is_finished_by_pasting_and_a_call_waits_for_more_scope() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Modern, "write");
    let home = Home::with(&shop, "");
    let mut tui = Tui::start(&home, &[]);
    // While an overlay is open, no form opens by itself.
    tui.press("3/").sees("waits for a login").sees("live  shop …");
    tui.press("\r@").sees("ctrl-x cancel");
    let address = browse(&tui.copies_page());
    tui.press("nonsense\r").sees("not the whole address").press("\x15").press(&address).press("\r").sees("lookup");

    tui.press("gj\r").sees("Call shop charge").press("A\r");
    let page = tui.copies_page();
    tui.press("\x1b").sees("@ opens or copies that page").sees("· … shop waits for a login");
    assert_eq!((shop.ran(), browse(&browse(&page))), (0, "200".into()));
    tui.sees("✓ done");
    assert_eq!(shop.ran(), 1);
    assert!(!home.recorded().contains(MARK));
}

#[test]
fn a_login_on_request_opens_the_browser_and_can_be_cancelled_or_undone() {
    let issuer = Issuer::new();
    let shop = issuer.shop(Generation::Legacy, "read");
    let mut home = Home::with(&shop, "oauth = { prompt = 'never' }");
    fs::write(home.cwd().join("browser.sh"), "echo \"$1\" >opening; mv opening opened").unwrap();
    home.export("BROWSER", "sh browser.sh");
    let opened = || eventually("the browser", || fs::read_to_string(home.cwd().join("opened")).ok());
    let mut tui = Tui::start(&home, &[]);
    tui.press("3").sees("needs a login").press("@").sees("Your browser is opening it");
    opened();
    fs::remove_file(home.cwd().join("opened")).unwrap();
    tui.press(RIGHT).press(CTRL_X).sees("the login was cancelled").press("\r@");
    assert_eq!(browse(&browse(opened().trim())), "200");
    tui.sees("lookup").press(":log out\r").sees("Log out of shop?").press("y").sees("Logged out of shop");
    home.run("call shop charge").ends("not_run 0");
}
