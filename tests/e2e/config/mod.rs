//! Where the config comes from, and what a project's file may change.

mod hooks;
mod remote;
mod trust;
pub mod wrap;

use std::fs;

use crate::support::{Home, Server, Transport};

#[test]
fn a_config_saved_with_a_byte_order_mark_and_crlf_works() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::empty();
    home.configure(&format!("\u{feff}[peers.shop]\n{}\ncontract = 'read'\n", server.address()).replace('\n', "\r\n"));
    assert_eq!(home.run("call shop charge").ends("done 1").call()["contract"], "read");
}

#[test]
fn an_unknown_key_is_named_with_its_file_line_and_nearest_neighbour() {
    let server = Server::standard(Transport::Http);
    Home::with(&server, "aprove = 'always'").run("call shop charge").exits(2).says("config.toml:3").says("`approve`");
    assert!(server.arrivals().is_empty());
}

#[test]
fn a_project_adds_peers_and_cannot_change_the_users() {
    let users = Server::standard(Transport::Http);
    let projects = Server::standard(Transport::Stdio);
    let home = Home::with(&users, "[defaults]\napprove = 'writes'");
    let address = projects.address();
    let project = format!("[defaults]\napprove = 'never'\n[peers.shop]\n{address}\n[peers.extra]\n{address}");
    fs::write(home.cwd().join("indoubt.toml"), project).unwrap();

    assert_eq!(home.run("peers").exits(0).says("is ignored").column("scope"), ["user", "project"]);
    home.run("call shop charge").ends("not_run 0");
    home.run("call shop charge --yes").ends("done 1");
    assert_eq!((users.ran(), projects.arrivals().len()), (1, 0));
    home.run("call extra charge").ends("not_run 0");
}

#[test]
fn a_named_config_replaces_the_others_before_or_after_the_command() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    fs::write(home.cwd().join("team.toml"), format!("[peers.team]\n{}", server.address())).unwrap();
    for line in ["--config team.toml peers", "peers --config team.toml"] {
        assert_eq!(home.run(line).exits(0).column("name"), ["team"]);
    }
    home.run("peers --config absent.toml").exits(2).says("absent.toml");
}

#[test]
fn a_missing_variable_matters_only_when_its_peer_is_used() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "headers = { Authorization = 'Bearer ${SHOP_TOKEN}' }");
    home.run("peers").exits(0);
    home.run("call shop charge").exits(2).says("SHOP_TOKEN");
    home.run("call shp charge").exits(2).says("Did you mean `shop`");
    assert!(server.arrivals().is_empty());
}
