//! The disk in use, the limits on it, and what `prune` frees besides settled sessions.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::{Client, Home, Server, Transport, VERIFY, eventually};

const PRUNE: &str = "prune --older-than 0s";

fn session_ids(home: &Home) -> Vec<String> {
    home.run("sessions").exits(0).column("id")
}

fn disk(home: &Home) -> Value {
    let rows = home.run("doctor shop").rows();
    rows.into_iter().find_map(|row| row.get("disk").cloned()).unwrap()
}

fn append_to_config(home: &Home, text: &str) {
    let path = home.path().join("config.toml");
    fs::write(&path, format!("{}\n{text}\n", fs::read_to_string(&path).unwrap())).unwrap();
}

/// Makes every session look as if it had last changed two days ago.
fn age_sessions(home: &Home) {
    for path in home.recordings() {
        File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(2 * 86_400)).unwrap();
    }
}

fn server_that_loses_its_first_reply() -> Server {
    Server::on(Transport::Http, "charge", |turn| if turn.nth == 1 { turn.hang_up() } else { turn.handle_normally() })
}

fn failing_server() -> Server {
    Server::on(Transport::Http, "charge", |turn| {
        turn.send(turn.result(serde_json::json!({"content": [{"type": "text", "text": "declined"}], "isError": true})));
    })
}

#[test]
fn doctor_and_the_list_of_sessions_show_the_disk_in_use() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A").ends("done 1");
    home.run(PRUNE).exits(0);
    home.run("call shop charge order=B").ends("done 1");
    let [marker, session] = &home.recordings()[..] else { panic!("{:?}", home.recordings()) };
    let sizes = [session, marker].map(|path| path.metadata().unwrap().len());
    home.plain("sessions").says("1 session in").says("done-markers in").says("on disk");

    let disk = disk(&home);
    assert_eq!([&disk["session_bytes"], &disk["marker_bytes"]], sizes);
    assert_eq!(disk["total_bytes"], sizes[0] + sizes[1] + disk["index_bytes"].as_u64().unwrap());
    home.plain("doctor shop").says("on disk");
}

#[test]
fn a_size_limit_removes_the_oldest_sessions_that_can_go() {
    let server = server_that_loses_its_first_reply();
    let home = Home::with(&server, "");
    home.run("call shop charge order=A").ends("in_doubt 0-1");
    for order in ["B", "C", "D"] {
        home.run(&format!("call shop charge order={order}")).ends("done 1");
    }
    let ids = session_ids(&home);
    let total: u64 = home.recordings().iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(home.run(&format!("prune --max-size {total}B")).exits(0).rows().is_empty());
    home.run(&format!("prune --max-size {}B", total - 1)).exits(0);
    assert_eq!(session_ids(&home), [0, 2, 3].map(|position| ids[position].clone()));
    home.run("prune --max-size 1B").exits(0);
    assert_eq!(session_ids(&home), [0, 3].map(|position| ids[position].clone()));
    home.run("prune --max-size 500").exits(2).says("a number and a unit");
}

#[test]
fn the_users_age_limit_applies_by_itself_and_spares_doubts_and_live_sessions() {
    let server = server_that_loses_its_first_reply();
    let home = Home::with(&server, "");
    home.run("call shop charge order=A").ends("in_doubt 0-1");
    let _agent = Client::new(&home, &server, "");
    let kept = session_ids(&home);
    home.run("call shop charge order=B --key B").ends("done 1");
    let settled = home.recordings().pop().unwrap();
    age_sessions(&home);

    append_to_config(&home, "[retention]\nmax_age = '1d'");
    home.run("call shop charge order=C").ends("done 1");
    eventually("the settled session to be pruned", || (!settled.exists()).then_some(()));
    assert_eq!(session_ids(&home)[..2], kept);
    home.run("call shop charge order=B --key B").ends("done 1");
    assert_eq!(server.got("charge").len(), 3);
    home.plain("doctor shop").says("sessions older than 1day are pruned");
}

#[test]
fn nothing_is_pruned_by_default_or_on_a_projects_word() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    fs::write(home.cwd().join("indoubt.toml"), "[retention]\nmax_age = '0s'\nmax_size = '1B'").unwrap();
    for order in ["A", "B"] {
        home.run(&format!("call shop charge order={order}")).ends("done 1").says("`retention` is ignored");
        home.plain("trust --yes").exits(0);
        age_sessions(&home);
    }
    home.plain("--config indoubt.toml tap -- true");
    home.plain("--config indoubt.toml prune --retention").exits(0).says("no `[retention]` limit");
    // The log is made before the process that prunes is started.
    assert!(!home.path().join("prune.log").exists());
    home.plain("prune --retention").exits(0).says("no `[retention]` limit");
    home.plain("prune").exits(0).says("No session is older than 30days");
    assert_eq!(session_ids(&home).len(), 3);
}

#[test]
fn a_limit_with_a_mistake_removes_nothing() {
    let home = Home::empty();
    home.configure("[retention]\nmax_size = 'large'");
    home.plain("prune").exits(2).says("config.toml:2").says("`max_size`");
    home.configure("[retention]\nmax_size = 100");
    home.plain("prune").exits(2).says("a number and a unit");
    home.configure("[retention]\nmax_age = '6m'");
    home.plain("prune").exits(2).says("`m` means minutes");
}

#[test]
fn beside_a_session_that_cannot_be_read_no_answer_looks_whole_and_no_write_is_pruned() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A").ends("done 1");
    let header = r#"{"indoubt":99,"session":"newer","started":"2030-01-01T00:00:00Z","version":"9.0.0"}"#;
    fs::write(home.recordings()[0].with_file_name("newer.jsonl"), format!("{header}\n")).unwrap();
    for command in ["calls", "stats", "sessions", "cancel --orphans"] {
        home.run(command).exits(2).says("newer.jsonl");
    }
    assert_eq!(home.run(PRUNE).exits(2).column("kept_for"), ["rival"]);
}

#[test]
fn an_old_ordinary_failure_goes_and_keeps_its_key() {
    let server = failing_server();
    let home = Home::with(&server, "");
    let call = "call shop charge order=A --key A";
    home.run(call).ends("failed 0-1");
    home.run("call shop lookup order=A").ends("done 1");
    assert_eq!(home.run("prune --max-size 1B").column("kept_for"), ["unsettled"]);
    home.run(PRUNE).exits(0);
    assert!(session_ids(&home).is_empty());
    home.run(call).ends("failed 0-1");
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn a_failure_stays_while_it_can_be_verified_or_a_client_may_retry_it() {
    let server = failing_server();
    let home = Home::with(&server, VERIFY);
    home.run("call shop charge order=A").ends("failed 0-1");
    assert_eq!(home.run(PRUNE).column("kept_for"), ["unsettled"]);

    let home = Home::with(&server, "");
    let agent = Client::new(&home, &server, "--guard");
    agent.call("charge", "B");
    agent.kill();
    assert_eq!(home.run(PRUNE).column("kept_for"), ["unsettled"]);
}

#[test]
fn pruning_shrinks_the_index() {
    let server = Server::standard(Transport::Http);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A --key A").ends("done 1");
    let index = home.path().join("index.sqlite");
    let db = rusqlite::Connection::open(&index).unwrap();
    db.execute_batch("CREATE TABLE gone AS SELECT zeroblob(4000000); DROP TABLE gone").unwrap();
    drop(db);
    assert!(index.metadata().unwrap().len() > 4_000_000);
    home.run(PRUNE).exits(0);
    assert!(index.metadata().unwrap().len() < 1_000_000);
    home.run("call shop charge order=A --key A").ends("done 1");
    assert_eq!(server.charges(), (1, 1));
}
