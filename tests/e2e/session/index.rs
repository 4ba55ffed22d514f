//! A guard's memory of earlier calls is complete, and outlasts damage, suspended processes and a lack of descriptors.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use rusqlite::Connection;
use serde_json::json;

use crate::support::{Client, Home, Server, Transport, eventually, guard_outcome};

/// Answers a charge of an order that starts with `slow` only once it is released.
fn shop(transport: Transport) -> Server {
    Server::on(transport, "charge", |turn| {
        turn.commit();
        if turn.arguments()["order"].as_str().is_some_and(|order| order.starts_with("slow")) {
            turn.pause();
        }
        turn.succeed();
    })
}

fn guard(home: &Home, server: &Server) -> Client {
    Client::new(home, server, "--guard")
}

fn charge(client: &Client, order: &str) -> String {
    guard_outcome(&client.call("charge", order))
}

/// Kills a tap while its charge of `slow` is out.
fn leave_doubt(home: &Home, server: &Server, options: &str) {
    let before = server.ran();
    let client = Client::new(home, server, options);
    client.begin("charge", "slow");
    eventually("the charge", || (server.ran() > before).then_some(()));
    client.kill();
}

fn exit(mut client: Client) {
    client.tap.close_input();
    client.tap.wait().exits(0);
}

fn index(home: &Home) -> PathBuf {
    home.path().join("index.sqlite")
}

/// Takes the lock of the one peer that has been written to, as a guard that is then suspended would.
fn lock_peer(home: &Home) -> File {
    let is_peers = |file: &PathBuf| file.starts_with(home.path().join("locks")) && !file.ends_with("index");
    let lock = File::open(home.files().into_iter().find(is_peers).unwrap()).unwrap();
    lock.lock().unwrap();
    lock
}

/// Zeroes the first page of each table and index whose name matches a pattern.
fn damage(home: &Home, pattern: &str) {
    let db = Connection::open(index(home)).unwrap();
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let sql = "SELECT rootpage FROM sqlite_master WHERE rootpage > 1 AND name LIKE ?1";
    let pages: Vec<u32> =
        db.prepare(sql).unwrap().query_map([pattern], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert!(!pages.is_empty());
    // A change makes every other connection drop its cached pages.
    db.execute_batch("CREATE TABLE IF NOT EXISTS test (n); INSERT INTO test VALUES (1)").unwrap();
    drop(db);
    let file = File::options().write(true).open(index(home)).unwrap();
    for page in pages {
        file.write_all_at(&[0; 4_096], u64::from(page - 1) * 4_096).unwrap();
    }
}

#[test]
fn simultaneous_retries_after_a_restart_are_all_blocked() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    leave_doubt(&home, &server, "--guard");
    let guards = [guard(&home, &server), guard(&home, &server)];
    let retries = [0, 1, 0, 1].map(|which| (&guards[which], guards[which].begin("charge", "slow")));
    assert_eq!(retries.map(|(client, id)| guard_outcome(&client.answer(id))), ["unknown!"; 4]);
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn each_of_many_equal_writes_is_handed_to_its_own_retry_after_a_restart() {
    const WRITES: usize = 12;
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    let first = guard(&home, &server);
    let requests = [(); WRITES].map(|()| first.begin("charge", "slow"));
    eventually("the charges", || (server.ran() == WRITES).then_some(()));
    for id in requests {
        first.give_up(id);
    }
    first.call("lookup", "slow");
    eventually("the answers", || {
        server.release();
        (home.calls("name:charge state:done").len() == WRITES).then_some(())
    });
    exit(first);

    let second = guard(&home, &server);
    assert_eq!([(); WRITES].map(|()| charge(&second, "slow")), ["handed_over"; WRITES]);
    assert_eq!(server.ran(), WRITES);
}

#[test]
fn a_later_tap_finds_a_doubt_between_large_results_and_behind_many_sessions() {
    for (options, effects) in [("", 2), ("--guard", 1)] {
        let server = Server::on(Transport::Stdio, "charge", |turn| match turn.arguments()["order"].as_str() {
            Some("large") => turn.send(turn.text(&"x ".repeat(400_000))),
            Some("lost") if turn.nth == 2 => _ = turn.commit(),
            _ => turn.commit().succeed(),
        });
        let home = Home::empty();
        let first = Client::new(&home, &server, "");
        first.call("charge", "large");
        let lost = first.begin("charge", "lost");
        eventually("the charge", || (server.ran() == 1).then_some(()));
        first.give_up(lost);
        first.call("charge", "large");
        exit(first);
        for _ in 0..9 {
            exit(Client::new(&home, &server, ""));
        }

        Client::new(&home, &server, options).call("charge", "lost");
        assert_eq!((server.ran(), home.calls("name:charge").len()), (effects, 3), "the retry is no call of its own");
    }
}

#[test]
fn a_first_guard_finds_a_doubt_among_many_recordings_that_are_new_to_the_index() {
    let (server, other_peer) = (shop(Transport::Stdio), shop(Transport::Http));
    let home = Home::empty();
    let (same, other) = (Client::new(&home, &server, ""), Client::new(&home, &other_peer, ""));
    same.call("charge", "A");
    other.call("charge", "A");
    exit(same);
    other.kill();
    let models = home.recordings();
    leave_doubt(&home, &server, "");
    // The recordings on both sides of the doubt fill several batches, and some cannot be read.
    for number in 0..300 {
        let path = models[0].with_file_name(format!("{}-{number}.jsonl", if number < 150 { "1" } else { "3" }));
        match number % 50 {
            0 => fs::write(path, "").unwrap(),
            1 => fs::write(path, "no recording\n").unwrap(),
            _ => _ = fs::copy(&models[number % 2], path).unwrap(),
        }
    }

    let client = guard(&home, &server);
    assert_eq!((charge(&client, "slow"), server.ran()), ("unknown!".into(), 2));
    assert_eq!(charge(&client, "B"), "passed");
}

#[test]
fn a_running_guard_sees_a_plain_tap_and_a_command_that_began_after_it() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    leave_doubt(&home, &server, "");
    assert_eq!(charge(&running, "slow"), "unknown!");

    let server = shop(Transport::Http);
    let home = Home::with(&server, "");
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    home.run("call shop charge order=slow --timeout 200ms").ends("in_doubt 0-1");
    assert_eq!((charge(&running, "slow"), server.ran()), ("unknown!".into(), 2));
}

#[test]
fn a_running_guard_sees_a_doubt_that_a_command_adds_to_an_ended_session() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        3 => _ = turn.commit().pause(),
        _ => turn.commit().succeed(),
    });
    let home = Home::with(&server, "timeout = '300ms'");
    let id = home.run("call shop charge order=A").ends("done 1").id();
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "B"), "passed");
    // Once the sessions' directory has been quiet for a moment, the guard stops listing it.
    std::thread::sleep(std::time::Duration::from_millis(50));
    running.call("invoice", "B");

    home.run(&format!("retry {id} --force"));
    assert_eq!(server.got("charge").len(), 3);
    assert_ne!(charge(&running, "A"), "passed");
    assert_eq!(server.got("charge").len(), 3);
}

#[test]
fn a_doubt_whose_recording_was_deleted_blocks_nothing() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    leave_doubt(&home, &server, "--guard");
    let old = home.recordings().remove(0);
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    fs::remove_file(old).unwrap();
    running.begin("charge", "slow");
    eventually("the charge", || (server.ran() == 3).then_some(()));
}

#[test]
fn pruning_keeps_a_write_in_the_index_and_drops_what_was_derived_from_its_arguments() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    let first = guard(&home, &server);
    let params = json!({"name": "charge", "arguments": {"order": "A", "gift_note": "Happy birthday"}});
    first.answer(first.ask("tools/call", params));
    assert_eq!(charge(&first, "B"), "passed");
    exit(first);
    let count = |condition: &str| -> u32 {
        let sql = format!("SELECT count(*) FROM prior_calls WHERE {condition}");
        Connection::open(index(&home)).unwrap().query_row(&sql, [], |row| row.get(0)).unwrap()
    };
    assert_eq!(count("call LIKE '%gift_note%'"), 1);

    home.run("prune --older-than 0s").exits(0);
    assert!(!String::from_utf8_lossy(&fs::read(index(&home)).unwrap()).contains("gift_note"));
    let second = guard(&home, &server);
    assert_eq!([charge(&second, "C"), charge(&second, "D")], ["passed"; 2]);
    assert_eq!((count("call LIKE '%gift_note%'"), count("source = (SELECT min(name) FROM recordings)")), (0, 2));
}

#[test]
fn a_guard_sends_no_write_once_its_recording_is_deleted() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    fs::remove_file(home.recordings().remove(0)).unwrap();
    let answer = running.call("charge", "B");
    assert_eq!(guard_outcome(&answer), "not_run!");
    assert!(answer.to_string().contains("has been deleted"), "{answer}");
    assert_eq!(guard_outcome(&running.call("lookup", "A")), "passed");
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_guard_rebuilds_a_damaged_or_deleted_index_without_failing_a_write() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    leave_doubt(&home, &server, "--guard");
    let guards = [guard(&home, &server), guard(&home, &server)];
    let faults: [&dyn Fn(); 6] = [
        &|| {},
        &|| damage(&home, "%"),
        &|| damage(&home, "challenges%"),
        &|| damage(&home, "prior_calls_for_%"),
        &|| Connection::open(index(&home)).unwrap().execute_batch("UPDATE prior_calls SET call = 'x'").unwrap(),
        &|| fs::remove_file(index(&home)).unwrap(),
    ];
    for (round, fault) in faults.into_iter().enumerate() {
        fault();
        for (which, client) in guards.iter().enumerate() {
            assert_eq!(charge(client, &format!("{round}-{which}")), "passed");
            assert_eq!(charge(client, "slow"), "unknown!");
        }
        let check = Connection::open(index(&home)).unwrap().query_row("PRAGMA quick_check", [], |row| row.get(0));
        assert_eq!(check, Ok("ok".to_owned()), "round {round}");
    }
    assert_eq!(server.ran(), 13);
}

#[test]
fn a_guard_keeps_its_lock_on_the_index_while_it_verifies() {
    let server = shop(Transport::Stdio);
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{}", crate::support::VERIFY));
    leave_doubt(&home, &server, "--guard");
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "slow"), "verified");
    // A connection can leave WAL mode only if no other has the file open.
    let db = Connection::open(index(&home)).unwrap();
    db.busy_timeout(std::time::Duration::ZERO).unwrap();
    let changed = db.query_row("PRAGMA journal_mode = DELETE", [], |row| row.get::<_, String>(0));
    assert_eq!(changed.unwrap_err().sqlite_error_code(), Some(rusqlite::ErrorCode::DatabaseBusy));
}

#[test]
fn guards_and_commands_go_on_while_a_transaction_never_ends() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    let suspended = Connection::open(index(&home)).unwrap();
    suspended.execute_batch("BEGIN IMMEDIATE").unwrap();

    leave_doubt(&home, &server, "--guard");
    assert_eq!([charge(&running, "B"), charge(&running, "slow")], ["passed", "unknown!"]);
    let id = home.await_call("state:in_doubt");
    assert_eq!(home.show(&id)["state"], "in_doubt");
    home.run("sessions").exits(0);

    suspended.execute_batch("ROLLBACK").unwrap();
    let sql = "SELECT count(DISTINCT id) FROM prior_calls";
    eventually("the guard to return to the index", || {
        assert_eq!(charge(&running, "slow"), "unknown!");
        (suspended.query_row(sql, [], |row| row.get(0)) == Ok(3)).then_some(())
    });
    assert_eq!(server.ran(), 3);
}

#[test]
fn a_held_lock_stops_only_the_writes_to_its_peer_and_only_while_it_is_held() {
    let server = shop(Transport::Http);
    let home = Home::empty();
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    let lock = lock_peer(&home);

    let waiting = running.begin("charge", "B");
    let other = Client::towards(&home, &server.target(), server.generation(), "--name other --guard", "");
    other.greet();
    assert_eq!(charge(&other, "C"), "passed");
    assert_eq!(guard_outcome(&running.call("lookup", "A")), "passed");
    let answer = running.answer(waiting);
    assert_eq!(guard_outcome(&answer), "not_run!");
    assert!(answer.to_string().contains("suspended"), "{answer}");

    lock.unlock().unwrap();
    assert_eq!((charge(&running, "B"), server.ran()), ("passed".into(), 3));
}

#[test]
fn a_retry_that_meets_a_held_lock_before_its_attempt_leaves_its_call_to_the_operator() {
    let server = Server::on(Transport::Http, "charge", |turn| match turn.nth {
        1 => turn.pause().respond(413, "text/plain", ""),
        _ => turn.handle_normally(),
    });
    let home = Home::empty();
    let running = guard(&home, &server);
    let first = running.begin("charge", "A");
    server.awaits("charge");
    running.give_up(first);
    let id = home.await_call("flag:orphan");
    let retry = running.begin("charge", "A");
    eventually("the retry to join its call", || home.recorded().contains(r#""visit":1"#).then_some(()));
    let lock = lock_peer(&home);
    server.release();
    let answer = running.answer(retry);
    assert!(answer.to_string().contains("suspended"), "{answer}");

    lock.unlock().unwrap();
    home.run(&format!("retry {id}")).ends("done 1");
    assert_eq!(server.ran(), 1);
}

#[test]
fn a_held_lock_on_keys_stops_only_the_commands_that_claim_one() {
    let server = shop(Transport::Http);
    let home = Home::with(&server, "");
    let id = home.run("call shop charge order=A --key first").ends("done 1").id();
    let lock = File::open(home.path().join("index.lock")).unwrap();
    lock.lock().unwrap();

    let keyed = home.spawn("call shop charge order=B --key second");
    assert_eq!(home.show(&id)["state"], "done");
    home.run("sessions").exits(0);
    assert_eq!(charge(&guard(&home, &server), "C"), "passed");
    keyed.wait().exits(2).says("index.lock").says("suspended");
    assert_eq!(server.ran(), 2);
}

#[test]
fn nobody_waits_for_ever_for_a_suspended_call_or_run() {
    let server = shop(Transport::Http);
    let home = Home::with(&server, "");
    let playbook = "[[step]]\nid = 'pay'\npeer = 'shop'\ntool = 'charge'\nargs = { order = 'slow-step' }\n";
    fs::write(home.cwd().join("pay.toml"), playbook).unwrap();
    let commands = ["call shop charge order=slow --key nightly", "run pay.toml --id monday"];
    let owners = commands.map(|command| home.spawn(command));
    eventually("the charges", || (server.ran() == 2).then_some(()));
    for owner in &owners {
        owner.signal(Signal::SIGSTOP);
    }

    let [call, run] = commands.map(|command| home.spawn(command));
    call.wait().says("may be suspended").exits(3);
    run.wait().says("may be suspended").exits(2);
    server.release();
    for owner in owners {
        owner.signal(Signal::SIGCONT);
        owner.wait().exits(0);
    }
    assert_eq!(server.ran(), 2);
}

#[test]
fn a_write_whose_client_left_while_the_lock_was_held_is_not_sent() {
    let server = shop(Transport::Stdio);
    let home = Home::empty();
    let running = guard(&home, &server);
    assert_eq!(charge(&running, "A"), "passed");
    let lock = lock_peer(&home);
    running.give_up(running.begin("charge", "B"));
    running.call("lookup", "B");
    lock.unlock().unwrap();
    assert_eq!((charge(&running, "C"), server.charges()), ("passed".into(), (2, 2)));
}

#[test]
fn a_key_that_only_the_index_of_the_first_release_knows_stays_used() {
    let server = shop(Transport::Http);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A --key first").ends("done 1");
    let peer: String =
        Connection::open(index(&home)).unwrap().query_row("SELECT peer FROM calls", [], |row| row.get(0)).unwrap();
    fs::remove_file(index(&home)).unwrap();
    let old = Connection::open(index(&home)).unwrap();
    old.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE scans (file TEXT PRIMARY KEY, bytes INTEGER NOT NULL);
         CREATE TABLE calls (
             id TEXT NOT NULL, file TEXT NOT NULL, peer TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (id, file)
         );
         CREATE TABLE writes (request TEXT, file TEXT, id TEXT, peer TEXT, at INTEGER);
         INSERT INTO calls VALUES ('k3f9x2ab', 'gone.jsonl', '{peer}', 'nightly');"
    ))
    .unwrap();
    drop(old);

    for order in ["B", "C"] {
        assert_eq!(charge(&guard(&home, &server), order), "passed");
        home.run("call shop charge order=D --key nightly").exits(2).says("recording is gone");
        damage(&home, "prior_calls%");
    }
    assert_eq!(server.ran(), 3);
}

#[test]
fn a_guard_works_again_after_it_has_run_out_of_descriptors() {
    let server = shop(Transport::Http);
    let home = Home::empty();
    let running = Client::start(&home, &server, "--guard", "ulimit -n 64;");
    running.greet();
    let connect = || TcpStream::connect(running.proxy.as_ref().unwrap()).unwrap();
    let mut early = connect();
    let burst: Vec<TcpStream> = (0..64).map(|_| connect()).collect();

    // The password is the first secret of this home, so masking it has to create a key.
    let params = json!({"name": "charge", "arguments": {"order": "A", "password": "correct-horse-battery"}});
    let body = json!({"jsonrpc": "2.0", "id": 900, "method": "tools/call", "params": params}).to_string();
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nConnection: close";
    std::thread::sleep(std::time::Duration::from_millis(500));
    write!(early, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut response = String::new();
    early.read_to_string(&mut response).unwrap();
    assert!(response.contains("Too many open files"), "{response}");
    assert_eq!(server.ran(), 0);

    drop(burst);
    eventually("a write to pass", || (charge(&running, "B") == "passed").then_some(()));
    assert_eq!(server.ran(), 1);
    assert!(!home.recorded().contains("correct-horse"));
}
