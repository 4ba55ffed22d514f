//! What helps a new user along: `doctor`, the rule that a doubt suggests, completions and the man page.

use std::fs;

use crate::support::{Home, Server, Transport, VERIFY};

#[test]
fn a_correct_setup_passes_and_no_tool_is_called() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, &format!("[peers.shop.tools.charge]\n{VERIFY}"));
    home.plain("doctor").exits(0).says("with 3 tools").says("in doubt: invoice");
    assert!(server.arrivals().iter().all(|arrival| arrival.json["method"] != "tools/call"));
    let mut home = Home::empty();
    home.export("HOME", home.cwd().to_str().unwrap());
    assert_eq!(home.run("doctor").exits(0).column("status"), ["ok"; 3]);
}

#[test]
fn each_fault_is_named_with_its_remedy() {
    let server = Server::standard(Transport::Http);
    for (rules, said) in [
        ("[peers.shop.tools.chrage]\ncontract = 'read'", "did you mean `charge`"),
        ("[peers.shop.tools.charge]\ncontract = 'at-most-once'", "set `key_arg`"),
        ("[peers.gone]\ncommand = 'no-such-program'", "cannot start"),
        ("[peers.locked]\nurl = 'http://127.0.0.1:1'\nheaders = { A = '${UNSET}' }", "UNSET"),
        ("budgett = '1s'", "budget"),
    ] {
        Home::with(&server, rules).run("doctor").exits(1).says(said);
    }
    let home = Home::empty();
    fs::write(home.path().join("sessions"), "").unwrap();
    home.plain("doctor").exits(1).says("cannot record");
}

#[test]
fn a_projects_peer_is_started_only_when_it_is_named() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    fs::write(home.cwd().join("indoubt.toml"), format!("[peers.shop]\n{}", server.address())).unwrap();
    home.plain("doctor").exits(0).says("not started unless");
    assert!(server.arrivals().is_empty());
    home.plain("doctor shop").exits(0).says("with 3 tools");
}

#[test]
fn a_suggested_command_quotes_the_peers_name() {
    let home = Home::empty();
    let peers = "[peers.'x; touch y']\ncommand = 'true'\n[peers.'--config=z']\ncommand = 'true'";
    fs::write(home.cwd().join("indoubt.toml"), peers).unwrap();
    home.plain("doctor").says("`indoubt doctor 'x; touch y'`").says("`indoubt doctor PEER`");
    home.configure("[peers.'$(id)']\nprotocol = 'a2a'\nurl = 'http://127.0.0.1:1'");
    home.plain("call '$(id)' charge").exits(2).says("`indoubt send '$(id)' TEXT`");
}

#[test]
fn completions_and_man_pages_cover_the_commands_and_their_options() {
    let home = Home::empty();
    for shell in ["bash", "zsh", "fish"] {
        home.plain(&format!("completions {shell}")).exits(0).says("compensate").says("fail-on");
    }
    home.plain("man").exits(0).says(".TH indoubt 1");
    home.plain("man --to pages").exits(0);
    assert!(fs::read_to_string(home.cwd().join("pages/indoubt-retry.1")).unwrap().contains("force"));
}
